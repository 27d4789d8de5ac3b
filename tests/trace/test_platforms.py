"""`trace` with the compilers and the paths of other installations."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import swizgen
from swizgen.sass.decoder import decode
from swizgen.sass.lines import SourceLine
from swizgen.sass.tools import disassemble
from swizgen.trace import compiling as front_end
from swizgen.trace import headers as header_finder
from tests.support import tool
from tests.traces import CASES, KERNELS, RECORDED

pytestmark = pytest.mark.usefixtures("nvrtc")


@pytest.mark.parametrize("case", ["stencils.cu bodies", "tensor_cores.cu matmul_wmma<0>"])
def test_any_nvrtc_gives_the_profilers_total_through_generic_pointers_and_wmma(monkeypatch, case):
    monkeypatch.setattr(front_end, "find_tool", lambda name: None)
    file, kernel = case.split()
    launch = {key: CASES[case].get(key) for key in ("block", "args")}
    found = swizgen.trace(KERNELS / file, kernel=kernel, **launch)
    assert (found.compiler, found.wavefronts) == ("NVRTC", json.loads(RECORDED.read_text())[case])


def test_nvrtc_12_gets_its_own_headers_beside_those_of_cuda_13(tmp_path, monkeypatch):
    library = tmp_path / "nvidia" / "cuda_nvrtc" / "lib" / "libnvrtc.so.12"
    (headers := tmp_path / "nvidia" / "cuda_runtime" / "include").mkdir(parents=True)
    (headers / "cuda_fp8.h").write_text("#define PITCH 8")
    (later := tmp_path / "nvidia" / "cu13" / "include").mkdir(parents=True)
    for name in ("cuda_fp8.h", "mma.h"):
        (later / name).write_text("#define PITCH 4")
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_header_directory", lambda name: str(later))
    monkeypatch.setattr(front_end, "find_tool", lambda name: None)
    monkeypatch.setattr(header_finder, "load_nvrtc", lambda: SimpleNamespace(_name=str(library)))
    kernel = "__global__ void k() { volatile __shared__ int t[32][PITCH]; t[threadIdx.x][0] = 1; }"
    (path := tmp_path / "k.cu").write_text(f"#include <cuda_fp8.h>\n{kernel}")
    assert swizgen.trace(path, block=32).wavefronts == 8
    path.write_text(f"#include <mma.h>\n{kernel}")
    with pytest.raises(swizgen.InputError, match="brings the CUDA headers"):
        swizgen.trace(path, block=32)


@pytest.mark.parametrize("compiler", ["nvcc", "NVRTC"])
def test_an_inherited_array_is_named_as_in_the_source(tmp_path, monkeypatch, compiler):
    monkeypatch.setattr(front_end, "find_tool", tool if compiler == "nvcc" else lambda name: None)
    (path := tmp_path / "k.cu").write_text("""struct Base { int keys[32][32]; };
        struct Storage : Base { int counts[32]; };
        __global__ void k(int* out) {
          __shared__ Storage s;
          s.keys[threadIdx.x][0] = s.counts[threadIdx.x] = *out;
          __syncthreads();
          *out = s.keys[0][threadIdx.x] + s.counts[0];
        }""")
    assert {each.array for each in swizgen.trace(path, block=32).accesses} == {"s.keys", "s.counts"}


@pytest.mark.parametrize(("has_cl", "compiler"), [(True, "nvcc"), (False, "NVRTC")])
def test_windows_needs_no_links_and_no_flag_of_gccs(tmp_path, monkeypatch, has_cl, compiler):
    """Only the front end takes this for Windows. The compilers are this machine's."""
    tools, commands, run_tool = {"nvcc": tool("nvcc"), "cl": has_cl}, [], front_end.run_tool

    def record(*command, cwd):
        commands.extend(command)
        return run_tool(*command, cwd=cwd)

    monkeypatch.setattr(front_end, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(front_end, "find_tool", tools.get)
    monkeypatch.setattr(front_end, "run_tool", record)
    monkeypatch.delattr(Path, "symlink_to")
    (own := tmp_path / "My Documents").mkdir()
    (other := tmp_path / "a,b (x86)").mkdir()
    (own / "put.cuh").write_text("__device__ void put(volatile int* to) { *to = 1; }")
    (other / "pitch.h").write_text("#define PITCH 32")
    (own / "k.cu").write_text("""#include "put.cuh"
        #include <pitch.h>
        __global__ void k() { __shared__ int t[32][PITCH]; put(t[threadIdx.x]); }""")
    found = swizgen.trace(own / "k.cu", block=32, include=other)
    [access] = found.accesses
    assert (found.compiler, access.wavefronts, access.file) == (compiler, 32, str(own / "put.cuh"))
    assert not [word for word in commands if "Xcompiler" in word]


@pytest.mark.parametrize(
    "header",
    [
        r"C:\\Program Files\\NVIDIA GPU Computing Toolkit\\CUDA\\v12.8\\include/crt\\mma.hpp",
        r"C:\Users\a\venv\Lib\site-packages\nvidia\cu13\include\crt\mma.hpp",
        r"C:\miniforge3\Library\include\crt\mma.hpp",
    ],
)
def test_the_toolkits_headers_on_windows_are_not_the_users_lines(header):
    own = SourceLine(r"C:\work\k.cu", 7)
    assert decode("LDS R0, [R1]", {}, lines=(SourceLine(header, 1), own)).user_lines == (own,)


def test_on_macos_no_extra_is_suggested(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CUDA_HOME", raising=False)
    with pytest.raises(swizgen.UnavailableError, match="do not exist for macOS"):
        disassemble(b"")
