"""The manual's examples run, and print what it says. Blocks marked `py` need a GPU."""

import doctest
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    fence = re.compile(f"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in fence.findall(page.read_text("utf-8"))]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.split()[2])
def test_commands_print_what_is_shown(block):
    command, shown = block.split("\n", 1)
    shutil.copytree(ROOT / "examples", "examples")
    result = CliRunner().invoke(app, shlex.split(command)[2:])
    if result.exit_code == swizgen.UnavailableError.exit_status:
        pytest.skip(result.stderr)
    printed = result.stdout
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize("block", blocks("python"), ids=lambda block: f"{len(block)}-bytes")
def test_python_examples_hold_their_own_assertions(block):
    assert "assert " in block
    exec(block, {})


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: f"{len(block)}-bytes")
def test_the_descriptions_shown_are_solved(block):
    assert swizgen.solve(tomllib.loads(block)).conflict_free


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda p: p.stem)
def test_every_example_is_emitted_with_an_optimal_layout(path):
    emission = swizgen.emit(path, layout="swizzled", out="out")
    assert emission.optimal and emission.files[0].exists()


def test_the_dialects_shown_side_by_side_are_what_is_emitted():
    page = (ROOT / "docs" / "dialects.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| `(\w+)` \| `(tile\S+)` \| (.*) \|$", page)
    assert len(rows) == 5
    for target, file, shown in rows:
        swizgen.emit(dtype="f16", tile="64x64", access="tma,ldmatrix", target=target, out=".")
        assert [line for line in shown.split("`")[1::2] if line not in Path(file).read_text()] == []


def test_the_walk_through_quotes_the_source_as_it_is():
    page = (ROOT / "docs" / "families.md").read_text("utf-8")
    paths = "swizgen/kernels/sum.py", "templates/cuda/sum.cu.j2", "swizgen/ops/compute.py"
    source = "".join((ROOT / path).read_text() for path in paths)
    quoted = "".join(re.findall(r"(?s)```(?:py|cpp|text)\n(.*?)```", page)).splitlines()
    assert len(quoted) > 10
    assert [line for line in quoted if line.strip() not in source] == []
