"""Each extra can be installed beside each PyTorch, and on each platform.

This asks a package index, so `make test` leaves it out and `make test-extras` runs it.
"""

import re
import sys

import pytest

from tests.support import ROOT, run

EXTRAS = ["nvrtc", "cuda12", "cuda13"]
PYTORCH = [f"2.{minor}.*" for minor in range(6, 17)]
LINUX = "x86_64-manylinux_2_28"


def resolve(extras, platform, beside=""):
    """Return the version of each package that would be installed, from wheels alone."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--only-binary=:all:"]
    command += [ROOT / "pyproject.toml", "-", *(f"--extra={each}" for each in extras)]
    output = run(*command, f"--python-platform={platform}", "--python-version=3.11", input=beside)
    return dict(re.findall(r"(?m)^([\w-]+)==(\S+)", output))


@pytest.mark.parametrize("version", PYTORCH)
@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_resolves_beside_pytorch(extra, version):
    found = resolve([extra], LINUX, f"torch=={version}")
    assert found["torch"].startswith(version.removesuffix("*"))
    assert f"nvidia-cuda-nvrtc{'-cu12' if extra == 'cuda12' else ''}" in found


@pytest.mark.parametrize("platform", [LINUX, "aarch64-manylinux_2_28", "windows"])
@pytest.mark.parametrize("extra", EXTRAS[1:])
def test_an_extra_for_a_gpu_brings_all_but_the_driver(extra, platform):
    names = {name.removesuffix("-cu12") for name in resolve([extra], platform)}
    needed = {"cublas", "curand", "cuda-nvrtc", "cuda-runtime", "cuda-nvdisasm", "nvjitlink"}
    assert {f"nvidia-{name}" for name in needed} <= names


@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-apple-darwin"])
def test_what_make_installs_on_macos_has_nothing_from_nvidia(platform):
    names = resolve(["nvrtc", "dev", "references"], platform)
    assert "sympy" in names and not [name for name in names if re.match("nvidia|cuda", name)]
