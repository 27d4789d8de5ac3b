"""Times cp.async into tiles of several layouts, to show what its excess wavefronts cost."""

from functools import partial

import numpy as np

from benchmarks.markers import rewrite, table, times
from swizgen import analyze
from swizgen.runtime.device import Device, current_device, median_seconds

ROWS, THREADS, BLOCKS_PER_SM, TILES_PER_BLOCK, STAGES = 64, 128, 4, 400, 3
L2_BYTES, DRAM_BYTES = 2**23, 2**32

# Each tile's columns of fp16, and its layouts. The first has no excess.
TILES = {96: ["Swizzle<2,3,3>", "tma:64", "pad:8"], 64: ["Swizzle<3,3,3>", "pad:8"]}

# Each block streams tiles through a pipeline. With READS, it also runs that many conflict-free
# ldmatrix.x4 for each copy, at the same addresses whatever the layout.
KERNEL = """
extern "C" __global__ void fill(const int* targets, const char* matrix, unsigned* sink, int tiles) {
  extern __shared__ __align__(1024) char stages[];
  const unsigned base = __cvta_generic_to_shared(stages);
  unsigned target[COPIES], sum = 0;
  for (int k = 0; k < COPIES; ++k) target[k] = base + targets[THREADS * k + threadIdx.x];
  for (int step = 0; step < TILES_PER_BLOCK; ++step) {
    const size_t tile = (step * gridDim.x + blockIdx.x + step) % tiles;
    const char* source = matrix + (tile * COPIES * THREADS + threadIdx.x) * 16;
    const unsigned stage = step % STAGES * STAGE_BYTES;
#pragma unroll
    for (int k = 0; k < COPIES; ++k) {
      asm volatile(OP ".shared.global [%0], [%1], 16;" ::"r"(target[k] + stage),
                   "l"(source + k * THREADS * 16) : "memory");
    }
    asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
#pragma unroll
    for (int k = 0; k < COPIES * READS; ++k) {
      unsigned a, b, c, d;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(base + stage / 2 + threadIdx.x % 32 * 16 + k * 512) : "memory");
      sum ^= a ^ b ^ c ^ d;
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  sink[threadIdx.x] = sum;
}
"""
STAGE_BYTES = 14 * 1024
# Where the tiles come from, and the reads for each copy.
CONDITIONS = {"DRAM": (DRAM_BYTES, 0), "L2": (L2_BYTES, 0), "L2, and read 8 times": (L2_BYTES, 8)}


def measure(device: Device, op: str, cols: int) -> list[list[object]]:
    """Return a row for each layout, with its time relative to that of the first."""
    cupy, copies = device.cupy, ROWS * cols // 8 // THREADS
    matrix = cupy.random.default_rng(0).integers(256, size=DRAM_BYTES, dtype="u1")
    fill = {"preset": "fill", "op": op, "source_pitch": cols}
    found = [analyze(dtype="f16", tile=(ROWS, cols), layout=x, access=fill) for x in TILES[cols]]
    targets = [cupy.asarray(2 * each.layout.offsets()[:, ::8].ravel(), "i4") for each in found]
    rows = [[f"`{op}`", times(f"{ROWS}x{cols}"), f"`{each}`"] for each in TILES[cols]]
    for row, each in zip(rows, found, strict=True):
        row.append(each.wavefronts)
    for size, reads in CONDITIONS.values():
        macros = {"OP": f'"{op}"', "COPIES": copies, "READS": reads, "THREADS": THREADS}
        macros |= {"TILES_PER_BLOCK": TILES_PER_BLOCK, "STAGES": STAGES, "STAGE_BYTES": STAGE_BYTES}
        source = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + KERNEL
        [kernel] = device.load_kernels(source, {}, ["fill"], STAGES * STAGE_BYTES)
        launch = partial(kernel, BLOCKS_PER_SM * device.context.sms, THREADS)
        rest = matrix, cupy.empty(THREADS, "u4"), size // (2 * ROWS * cols)
        seconds = median_seconds(device, [partial(launch, each, *rest) for each in targets])
        for row, ratio in zip(rows, np.divide(seconds, seconds[0]), strict=True):
            row.append(f"{ratio:.2f}")
    return rows


if __name__ == "__main__":
    device, ops = current_device(), ("cp.async.cg", "cp.async.ca")
    rows = [row for op in ops for cols in TILES for row in measure(device, op, cols)]
    header = ["op", "tile", "layout", "wavefronts", *(f"time from {each}" for each in CONDITIONS)]
    rewrite({"cp.async": table(header, rows)})
