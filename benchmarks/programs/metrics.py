"""Launches kernels of known cost, for a comparison of Nsight Compute's shared-memory metrics."""

import cupy

BLOCKS, THREADS, ROUNDS = 528, 256, 256

KERNEL = """
extern "C" __global__ void NAME(const uint4* matrix, unsigned* sink, unsigned zero) {
  __shared__ __align__(128) uint4 tile[512];
  const unsigned lane = threadIdx.x % 32, base = __cvta_generic_to_shared(tile);
  unsigned sum = 0;
#pragma unroll 4
  for (unsigned k = 0; k < ROUNDS; ++k) {
    const uint4* source = matrix + (k * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    const unsigned start = base + k * zero;
    unsigned a = k, b = 0, c = 0, d = 0;
    BODY
    sum ^= a ^ b ^ c ^ d;
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  if (sum == 0x12345678) *sink = sum;
}
"""
LOAD = 'asm volatile("ld.volatile.shared.b32 %0, [%1];" : "=r"(a) : "r"(start + {}));'
DOUBLE = (
    'asm volatile("ld.volatile.shared.v2.b32 {{%0, %1}}, [%2];"'
    ': "=r"(a), "=r"(b) : "r"(start + {}));'
)
WIDE = (
    'asm volatile("ld.volatile.shared.v4.b32 {{%0, %1, %2, %3}}, [%4];"'
    ': "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(start + {}));'
)
MATRIX = WIDE.replace("ld.volatile.shared.v4.b32", "ldmatrix.sync.aligned.m8n8.x4.shared.b16")
STORE = 'asm volatile("st.volatile.shared.b32 [%1], %0;" :: "r"(a), "r"(start + {}));'
ATOMIC = 'asm volatile("atom.shared.add.u32 %0, [%1], %0;" : "+r"(a) : "r"(start + {}));'
COPY = 'asm volatile("cp.async.{}.shared.global [%0], [%1], 16;" :: "r"(start + {}), "l"(source));'
FROM_L2 = """const uint4 v = __ldcg(matrix + (source - matrix) % (1 << 19));
    sum ^= v.x ^ v.y ^ v.z ^ v.w;"""

# What each warp does in a round.
CASES = {
    "`ld` of a row": LOAD.format("4 * lane"),
    "`ld` of a column": LOAD.format("128 * lane"),
    "`ld` of a row, 16 bytes a lane": WIDE.format("16 * lane"),
    "The same, beside a load from L2": FROM_L2 + WIDE.format("16 * lane"),
    "`ldmatrix.x4` of a column": MATRIX.format("128 * lane"),
    "`ld` of 16 bytes: lanes 0-16 at one address, and 17-31 at another": (
        WIDE.format("(lane > 16) * 32")
    ),
    "`ld` of 16 bytes: lanes 3-5 and 7-9, in a row": (
        "if (0x3b8 >> lane & 1) " + WIDE.format("16 * lane")
    ),
    "`ld` of 8 bytes: lanes 10 and 13 in one bank, and 27": (
        "if (0x8002400 >> lane & 1) " + DOUBLE.format("(lane < 16 ? 128 * lane : 16)")
    ),
    "`st` of a column": STORE.format("128 * lane"),
    "`atom.add` on one word": ATOMIC.format("zero * lane"),
    "`cp.async.cg` to dense rows": COPY.format("cg", "16 * lane"),
    "`cp.async.cg` to padded rows": COPY.format("cg", "16 * (lane + lane / 8)"),
    "`cp.async.ca` to a column": COPY.format("ca", "128 * lane"),
    "A shuffle": "a = __shfl_xor_sync(~0u, sum + lane + k, 1);",
}

if __name__ == "__main__":
    matrix = cupy.ones(16 * BLOCKS * THREADS * ROUNDS, "u1")
    for number, body in enumerate(CASES.values()):
        source = KERNEL.replace("NAME", f"case_{number}").replace("BODY", body)
        kernel = cupy.RawKernel(source, f"case_{number}", (f"-DROUNDS={ROUNDS}",))
        kernel((BLOCKS,), (THREADS,), (matrix, cupy.empty(1, "u4"), cupy.uint32(0)))
    cupy.cuda.Device().synchronize()
