"""Kernels that multiply through shared memory, with the fragments as the PTX manual gives them."""

# ruff: noqa: E501  (CUDA source)

from typing import NamedTuple

ROWS, COLS, DEPTH = 32, 16, 64  # of C, and of K


class Shape(NamedTuple):
    dtype: str
    ptx: str
    m: int
    k: int

    @property
    def name(self):
        return f"{self.dtype}_m{self.m}n8k{self.k}"

    @property
    def bits(self):
        return int(self.dtype[1:])

    @property
    def accumulator(self):
        return {"f64": "f64", "i8": "i32", "i4": "i32"}.get(self.dtype, "f32")


SHAPES = [
    *(Shape("f16", "f32.f16.f16.f32", 16, k) for k in (8, 16)),
    *(Shape("f32", "f32.tf32.tf32.f32", 16, k) for k in (4, 8)),
    *(Shape("f64", "f64.f64.f64.f64", m, k) for m, k in ((8, 4), (16, 4), (16, 8), (16, 16))),
    *(Shape("i8", "s32.s8.s8.s32", m, k) for m, k in ((8, 16), (16, 16), (16, 32))),
    *(Shape("i4", "s32.s4.s4.s32", m, k) for m, k in ((8, 32), (16, 32), (16, 64))),
]

PRELUDE = """
template <class T> struct alignas(2 * sizeof(T)) Pair { T x, y; };
template <class T> __device__ T load(const char* tile, int bit) {
  return *reinterpret_cast<const volatile T*>(tile + bit / 8);
}
__device__ void copy(char* to, const char* from, int bytes) {
  for (int i = threadIdx.x; i < bytes; i += blockDim.x) to[i] = from[i];
}
"""


def multiply_source(shape):
    """A is row-major, and B is column-major. The copies in and out are of single bytes."""
    register, constraint = ("double", "d") if shape.bits == 64 else ("unsigned", "r")
    total, letter = {"f64": ("double", "d"), "f32": ("float", "f"), "i32": ("int", "r")}[
        shape.accumulator
    ]
    run, halves = max(32 // shape.bits, 1), shape.m // 8
    steps = shape.k // (4 * run)
    a = [
        f"load<{register}>(a, ((m + group + {8 * (i % halves)}) * {DEPTH} + k + "
        f"(quad + {4 * (i // halves)}) * {run}) * {shape.bits})"
        for i in range(halves * steps)
    ]
    b = [
        f"load<{register}>(b, ((n + group) * {DEPTH} + k + (quad + {4 * i}) * {run}) * {shape.bits})"
        for i in range(steps)
    ]
    numbers = iter(range(99))
    d, x, y = (
        "{" + ", ".join(f"%{next(numbers)}" for _ in range(n)) + "}"
        for n in (2 * halves, len(a), len(b))
    )
    outputs = ", ".join(f'"+{letter}"(d[{i}])' for i in range(2 * halves))
    inputs = ", ".join(f'"{constraint}"({each})' for each in a + b)
    return f"""
extern "C" __global__ void {shape.name}(const char* left, const char* right, char* out) {{
  __shared__ __align__(128) char a[{ROWS * DEPTH * shape.bits // 8}], b[{COLS * DEPTH * shape.bits // 8}];
  __shared__ __align__(128) Pair<{total}> c[{ROWS * COLS // 2}];
  copy(a, left, sizeof a), copy(b, right, sizeof b);
  __syncthreads();
  const int group = threadIdx.x / 4, quad = threadIdx.x % 4;
#pragma unroll 1
  for (int block = 0; block < {ROWS // shape.m * COLS // 8}; ++block) {{
    const int m = block / {COLS // 8} * {shape.m}, n = block % {COLS // 8} * 8;
    {total} d[4] = {{}};
#pragma unroll 1
    for (int k = 0; k < {DEPTH}; k += {shape.k})
      asm volatile("mma.sync.aligned.m{shape.m}n8k{shape.k}.row.col.{shape.ptx} {d}, {x}, {y}, {d};" : {outputs} : {inputs});
    for (int i = 0; i < {halves}; ++i) c[(m + group + 8 * i) * {COLS // 2} + n / 2 + quad] = {{d[2 * i], d[2 * i + 1]}};
  }}
  __syncthreads();
  copy(out, reinterpret_cast<char*>(c), sizeof c);
}}
"""


# One warpgroup multiplies 64x16 by 16x32. A is in registers, and B is in 8x8 core matrices.
WGMMA = """
extern "C" __global__ void warpgroup(const char* left, const char* right, char* out) {
  __shared__ __align__(128) char a[64 * 16 * 2], b[32 * 16 * 2];
  __shared__ __align__(128) Pair<float> c[64 * 16];
  copy(a, left, sizeof a);
  for (int i = threadIdx.x; i < sizeof b; i += blockDim.x) b[i / 16 % 2 * 512 + i / 32 * 16 + i % 16] = right[i];
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
  unsigned x[4];
  for (int i = 0; i < 4; ++i) x[i] = load<unsigned>(a, ((row + i % 2 * 8) * 16 + i / 2 * 8 + quad * 2) * 16);
  const unsigned long long descriptor = (__cvta_generic_to_shared(b) & 0x3ffff) >> 4 | 32ull << 16 | 8ull << 32;
  float d[16] = {};
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "
               "%12, %13, %14, %15}, {%16, %17, %18, %19}, %20, 1, 1, 1, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]),
                 "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15])
               : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "l"(descriptor)
               : "memory");
  for (int i = 0; i < 8; ++i) c[(row + i % 2 * 8) * 16 + i / 2 * 4 + quad] = {d[2 * i], d[2 * i + 1]};
  __syncthreads();
  copy(out, reinterpret_cast<char*>(c), sizeof c);
}
"""

SOURCE = PRELUDE + "".join(map(multiply_source, SHAPES)) + WGMMA
