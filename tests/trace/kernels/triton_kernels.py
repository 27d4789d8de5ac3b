"""These are the Triton and Gluon kernels that `trace` is tested on."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def transpose(src, dst, repeats, LAYOUT: gl.constexpr):
    """Store each of `repeats` tiles of 32x32 by rows, and load it by columns."""
    ROWS: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [gl.num_warps(), 1], [1, 0])
    COLS: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, gl.num_warps()], [0, 1])
    tile = gl.allocate_shared_memory(src.dtype.element_ty, [32, 32], LAYOUT)
    row, col = gl.arange(0, 32, gl.SliceLayout(1, ROWS)), gl.arange(0, 32, gl.SliceLayout(0, ROWS))
    x, y = gl.arange(0, 32, gl.SliceLayout(1, COLS)), gl.arange(0, 32, gl.SliceLayout(0, COLS))
    for k in range(repeats):
        tile.store(gl.load(src + k * 1024 + row[:, None] * 32 + col[None, :]))
        gl.store(dst + k * 1024 + x[:, None] + y[None, :] * 32, tile.load(COLS))


@triton.jit
def add_up(values):
    return tl.sum(values)


@triton.jit
def total(x, out, n, stride, scale, bias=None, BLOCK: tl.constexpr = 512):
    at = tl.arange(0, BLOCK)
    value = add_up(tl.load(x + at * stride, at < n, 0).to(tl.float32)) * scale
    if bias is not None:
        value += tl.load(bias)
    tl.store(out, value)


@triton.autotune(
    [triton.Config({"BLOCK": 256}, num_warps=2), triton.Config({"BLOCK": 1024}, num_warps=8)], ["n"]
)
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def tuned(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out, add_up(tl.load(x + at) if EVEN else tl.load(x + at, at < n, 0)))


@triton.jit
def annotated(x: tl.pointer_type(tl.float16), out: tl.pointer_type(tl.float32), n: tl.int64):
    at = tl.arange(0, 512)
    tl.store(out, add_up(tl.load(x + at, at < n, 0).to(tl.float32)))


@triton.jit
def skip(flag, x, out):
    if tl.load(flag) == 0:
        return
    tl.store(out, add_up(tl.load(x + tl.arange(0, 512))))


@triton.jit
def described(tiles, pair):
    out, first = pair
    tl.store(out, add_up(tiles.load([first, 0]).to(tl.float32)))


@triton.jit
def pipelined(a, b, c, depth, SPECIALIZE: tl.constexpr):
    product = tl.full(c.block_shape, 0, tl.float32)
    for k in tl.range(0, depth, 64, warp_specialize=SPECIALIZE):
        product = tl.dot(a.load([0, k]), b.load([0, k]).T, product)
    c.store([0, 0], product.to(tl.float16))
