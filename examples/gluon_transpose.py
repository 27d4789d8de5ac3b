"""A transpose in Gluon, whose shared tile is not swizzled. n is a multiple of 64."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def transpose(x, out, n):
    along_rows: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    down_columns: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
    shared: gl.constexpr = gl.SwizzledSharedLayout(vec=1, per_phase=1, max_phase=1, order=[1, 0])
    tile = gl.allocate_shared_memory(gl.float32, [64, 64], shared)

    row, col = coordinates(along_rows)
    tile.store(gl.load(x + row * n + col))
    row, col = coordinates(down_columns)
    gl.store(out + col * n + row, tile.load(down_columns))


@gluon.jit
def coordinates(layout: gl.constexpr):
    row = gl.program_id(0) * 64 + gl.arange(0, 64, gl.SliceLayout(1, layout))
    col = gl.program_id(1) * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))
    return row[:, None], col[None, :]
