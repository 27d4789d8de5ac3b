"""These fix a kernel in the current folder."""

import shutil
from pathlib import Path

import swizgen

KERNELS = Path(__file__).with_name("kernels")
TRANSPOSE = """\
__global__ void k(float* out, const float* in) {
  __shared__ float tile[32][32];
  for (int i = 0; i < 32; ++i) tile[i][threadIdx.x] = in[i * 32 + threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x][5];
}
"""


def copy_kernel(name):
    return Path(shutil.copy(KERNELS / name, name))


def fix_text(source, **options):
    """Return the result, and the patched source."""
    (path := Path("k.cu")).write_text(source)
    found = swizgen.fix(path, **{"block": 32, "write": True, "no_gpu": True} | options)
    return found, path.read_text()
