"""With no swizzle in `L`, this takes 4,224 wavefronts, where 256 would do."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def k(src, dst, L: gl.constexpr):
    A: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    B: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
    smem = gl.allocate_shared_memory(gl.float32, [64, 64], L)
    row, col = gl.arange(0, 64, gl.SliceLayout(1, A)), gl.arange(0, 64, gl.SliceLayout(0, A))
    smem.store(gl.load(src + row[:, None] * 64 + col[None, :]))
    y, x = gl.arange(0, 64, gl.SliceLayout(1, B)), gl.arange(0, 64, gl.SliceLayout(0, B))
    gl.store(dst + y[:, None] + x[None, :] * 64, smem.load(B))
