"""The manual's examples run, and print what it says. Blocks marked `py` need a GPU."""

import doctest
import os
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from tests.support import ROOT, python, run, tool

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    fence = re.compile(f"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in fence.findall(page.read_text("utf-8"))]


def prose(page):
    """Without code that looks like a link."""
    return re.sub(r"(?s)```.*?```|`[^`\n]*\][(][^`\n]*`", "", page.read_text("utf-8"))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.split()[2])
def test_commands_print_what_is_shown(block):
    command, shown = block.split("\n", 1)
    result = CliRunner().invoke(app, shlex.split(command)[2:])
    if result.exit_code == swizgen.UnavailableError.exit_status:
        pytest.skip(result.stderr)
    printed = result.output
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def commands():
    """Of the `sh` blocks. The others are `make` and `pip`, which run these tests."""
    lines = (line for block in blocks("sh") for line in block.splitlines())
    for words in (shlex.split(line, comments=True) for line in dict.fromkeys(lines)):
        if words[0] == "swizgen":
            marks = [pytest.mark.gpu] * (words[1] in ("verify", "bench"))
            yield pytest.param(words[1:], id=" ".join(words[1:]), marks=marks)


@pytest.mark.parametrize("words", [*commands()])
def test_commands_succeed(words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    if result.exit_code == swizgen.UnavailableError.exit_status:
        pytest.skip(result.stderr)
    assert result.exit_code == 0, result.output


def emit_as_on_the_page_of(block):
    [page] = (text for page in PAGES if block in (text := page.read_text("utf-8")))
    for line in re.findall(r"(?m)^swizgen (emit .*)", page):
        assert CliRunner().invoke(app, shlex.split(line, comments=True)).exit_code == 0


@pytest.mark.gpu
@pytest.mark.parametrize("block", blocks("py"), ids=lambda block: f"{len(block)}-bytes")
def test_examples_on_a_gpu_hold_their_own_assertions(block):
    assert "assert " in block
    for module in re.findall(r"(?m)^(?:import|from) (torch|triton)", block):
        pytest.importorskip(module)
    emit_as_on_the_page_of(block)
    Path("example.py").write_text(block)
    python("example.py", env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])})


def test_the_cpp_examples_compile():
    nvcc, examples = tool("nvcc"), blocks("cpp")
    emit_as_on_the_page_of(next(block for block in examples if "out/" in block))
    Path("all.cu").write_text("\n".join(examples))
    assert run(nvcc, "-arch=sm_90", "-std=c++20", f"-I{ROOT / 'generated'}", "-c", "all.cu") == ""


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for link, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)(?:#([^)]+))?\)", prose(page)):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            headings = re.findall(r"(?m)^#+ (.*)", prose(target)) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert not anchor or anchor in slugs, (page.name, link, anchor)


@pytest.mark.parametrize("block", blocks("python"), ids=lambda block: f"{len(block)}-bytes")
def test_python_examples_hold_their_own_assertions(block):
    assert "assert " in block
    try:
        exec(block, {})
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: f"{len(block)}-bytes")
def test_the_descriptions_shown_are_solved(block):
    assert swizgen.solve(tomllib.loads(block)).conflict_free


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda p: p.stem)
def test_every_example_is_emitted_with_an_optimal_layout(path):
    emission = swizgen.emit(path, layout="swizzled", out="out")
    assert all(each.optimal for each in getattr(emission, "arrays", [emission]))
    assert emission.files[0].exists()


def test_the_targets_shown_side_by_side_are_what_is_emitted():
    page = (ROOT / "docs" / "reference" / "targets.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| `(\w+)` \| `(tile\S+)` \| (.*) \|$", page)
    assert len(rows) == 5
    for target, file, shown in rows:
        swizgen.emit(dtype="f16", tile="64x64", access="tma,ldmatrix", target=target, out=".")
        assert [line for line in shown.split("`")[1::2] if line not in Path(file).read_text()] == []


def test_the_manual_quotes_the_header_that_it_emits():
    [block] = blocks("cuda")
    emit_as_on_the_page_of(block)
    path, quoted = block.removeprefix("// ").split("\n", 1)
    assert quoted in Path(path).read_text()


def test_the_walk_through_quotes_the_source_as_it_is():
    page = (ROOT / "docs" / "reference" / "families.md").read_text("utf-8")
    paths = "swizgen/kernels/sum.py", "templates/cuda/sum.cu.j2", "swizgen/ops/__init__.py"
    source = "".join((ROOT / path).read_text() for path in (*paths, "swizgen/ops/operators.py"))
    quoted = "".join(re.findall(r"(?s)```text\n(.*?)```", page)).splitlines()
    assert len(quoted) > 10
    assert [line for line in quoted if line.strip() not in source] == []
