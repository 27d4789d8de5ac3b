"""These compile with NVRTC, whether or not nvcc is on the path."""

from importlib import import_module

import pytest

import swizgen
from tests.traces import skip_without_tools

KERNEL = """
__global__ void k(float* out) {
  __shared__ float s[1024];
  s[threadIdx.x * STRIDE] = 1;
  __syncthreads();
  out[threadIdx.x] = s[threadIdx.x];
}
"""


@pytest.fixture(autouse=True)
def without_nvcc(monkeypatch, tmp_path):
    skip_without_tools()
    monkeypatch.setattr(import_module("swizgen.trace.compiling"), "_find_nvcc", lambda: None)
    monkeypatch.chdir(tmp_path)


def test_a_header_in_the_working_folder_does_not_hide_the_one_beside_the_file(tmp_path):
    (folder := tmp_path / "src").mkdir()
    (tmp_path / "stride.h").write_text("#define STRIDE 1\n")
    (folder / "stride.h").write_text("#define STRIDE 32\n")
    (folder / "k.cu").write_text(f'#include "stride.h"{KERNEL}')
    assert swizgen.trace(folder / "k.cu", block=32).wavefronts == 32 + 1


@pytest.mark.parametrize("order", [1, -1])
def test_cstdint_may_be_included_with_that_of_libcudacxx(order, tmp_path):
    includes = ["#include <cstdint>\n", "#include <cuda/std/cstdint>\n"][::order]
    (tmp_path / "k.cu").write_text("".join(includes) + "constexpr int64_t STRIDE = 2;" + KERNEL)
    assert swizgen.trace("k.cu", block=32).wavefronts == 2 + 1
