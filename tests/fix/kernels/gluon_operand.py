"""This loads an operand of mma. Triton 3.9 gives ldmatrix's rows to other lanes in each `L`."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def k(src, dst, L: gl.constexpr):
    A: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0])
    B: gl.constexpr = gl.DotOperandLayout(1, gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8]), 2)
    smem = gl.allocate_shared_memory(gl.float16, [32, 128], L)
    row, col = gl.arange(0, 32, gl.SliceLayout(1, A)), gl.arange(0, 128, gl.SliceLayout(0, A))
    smem.store(gl.load(src + row[:, None] * 128 + col[None, :]))
    y, x = gl.arange(0, 32, gl.SliceLayout(1, B)), gl.arange(0, 128, gl.SliceLayout(0, B))
    gl.store(dst + y[:, None] * 128 + x[None, :], smem.load(B))
