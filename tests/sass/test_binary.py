"""These find the CUDA toolkit's programs, with and without cuda-pathfinder."""

import sys

import pytest

from swizgen import InputError, UnavailableError
from swizgen.sass.binary import read_cubin
from swizgen.sass.tools import disassemble, find_tool, require_tool
from tests.traces import load_case


@pytest.fixture
def _no_pathfinder(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_HOME", raising=False)


@pytest.mark.usefixtures("_no_pathfinder")
@pytest.mark.parametrize(("variable", "folder"), [("PATH", "bin"), ("CUDA_HOME", "")])
def test_an_installed_toolkit_is_found_without_pathfinder(tmp_path, monkeypatch, variable, folder):
    (tmp_path / "bin").mkdir()
    (program := tmp_path / "bin" / "nvdisasm").touch(0o755)
    monkeypatch.setenv(variable, str(tmp_path / folder))
    assert find_tool("nvdisasm") == require_tool("nvdisasm") == str(program)


@pytest.mark.usefixtures("_no_pathfinder")
def test_a_missing_disassembler_names_the_extra():
    with pytest.raises(UnavailableError, match=r"\[nvrtc\]"):
        disassemble(b"")


@pytest.mark.usefixtures("tools")
def test_a_truncated_cubin_is_bad_input():
    content = load_case("scores_triton.ptx scores").cubin.content
    for length in (20, 64, 1000, len(content) // 2):
        with pytest.raises(InputError, match="damaged or truncated"):
            read_cubin(content[:length])
