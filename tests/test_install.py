"""The package works away from the checkout, where templates/ and generated/ lie inside it."""

import os

import pytest

from tests.support import ROOT, python, tool

pytest.importorskip("hatchling", reason="building needs hatchling, from the dev extra")


def wheel(folder):
    python("-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def git_url(_):
    tool("git")
    return f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else pytest.skip("not a git checkout")


@pytest.mark.parametrize("origin", [wheel, git_url])
def test_an_installed_copy_emits_and_imports_kernels(tmp_path, origin):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    python("-m", "pip", "install", *offline, "--target", site, origin(tmp_path))
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    python(
        site / "bin" / "swizgen", "emit", "--kernel=transpose", "--dtype=f16", "-o", "out", **away
    )
    for file in ("transpose_f16.cuh", "transpose_f16.cu", "transpose_f16.py"):
        shipped = site / "swizgen" / "generated" / file
        assert (tmp_path / "out" / file).read_text() == shipped.read_text()
    code = "import swizgen; print(swizgen.generated.transpose_f32.__file__)"
    assert python("-c", code, **away).startswith(str(site))
    (tmp_path / "swizgen").mkdir()  # the user's own, which a child process must not import
    (tmp_path / "swizgen" / "__init__.py").write_text("raise SystemExit('the wrong package')")
    code = "from swizgen.runtime import child; print(child.call_in_child(abs, -2))"
    assert python("-P", "-c", code, **away) == "2\n"
