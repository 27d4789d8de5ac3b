"""A 2-D convolution with zeros outside the image. The design is the filter's size.

A block's tile is its part of the image, with a halo. Each thread computes a few rows of one vector
of the output, and reuses each row of the tile for all of them.
"""

import re
from dataclasses import replace
from importlib import import_module
from typing import Any

from swizgen.arch import VECTOR_BYTES, WARP
from swizgen.arithmetic import round_up
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.description.walks import row_walk
from swizgen.errors import InputError
from swizgen.kernels.call import Call, LaunchSpec, Operand, ceil_div_text
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.layout.tile import Tile
from swizgen.text import format_shape

MAX_FILTER_DIM = 15
HEIGHT = 16  # rows of the output for each block

# Rows of the output for each thread. The taps are unrolled, and on an H100 long code runs slower.
_THREAD_ROWS, _FEWER_ROWS, _MANY_TAPS = 4, 2, 150
_V = 4  # floats in a vector


def plan(description: Description, design: str | None) -> Plan:
    dtype, dims = description.element, _parse_filter(design or FAMILY.designs[0])
    filter_h, filter_w = dims
    thread_rows = _FEWER_ROWS if filter_h * filter_w >= _MANY_TAPS else _THREAD_ROWS
    height, width, halo = HEIGHT, WARP * _V, round_up(filter_w // 2, _V)
    tile = Tile(dtype, (height + filter_h - 1, width + 2 * halo))
    threads = height // thread_rows * WARP
    window = Access(
        "window",
        parse_op("ld"),
        VECTOR_BYTES,
        {"row": f"warp * {thread_rows} + y", "col": f"(lane + x) * {_V}"},
        loop={"y": range(thread_rows + filter_h - 1), "x": range(1 + 2 * halo // _V)},
    )
    images = ("*batch", "height", "width")
    blocks = f"batch * {ceil_div_text('height', height)} * {ceil_div_text('width', width)}"
    aligned = f"(x_skew | out_skew | width % {_V}) == 0"
    call = Call(
        'out = scipy.signal.convolve2d(x, w, mode="same"), for each image of x',
        inputs=(Operand("x", dtype, images), Operand("w", dtype, (filter_h, filter_w))),
        out=Operand("out", dtype, images),
        launches=(LaunchSpec("convolve", (blocks,), threads, {"aligned": aligned}),),
        bench_sizes=(1, 8192, 8192),
        baselines={"CuPy": _convolve_with_cupy, "PyTorch": _convolve_with_torch},
        flops=f"batch * height * width * {2 * filter_h * filter_w}",
    )
    heights = (1, 2, height - 1, height, 2 * height + 1)
    widths = (1, 3, _V, width - 1, width, width + _V, 2 * width + 1)
    cases = [Case((1 + rows % 3, rows, cols)) for rows in heights for cols in widths]
    cases += [Case((2, 40, width), *skews) for skews in ((1, 0), (0, 1))]
    planned = replace(
        description,
        shape=(tile.rows, tile.cols),
        threads=(threads, 1, 1),
        accesses=(row_walk("fill", "st", tile, _V, threads), window),
        name=description.name or f"convolve2d_{filter_h}x{filter_w}",
    )
    cases += [Case((0, 5, 5)), Case((2, 0, 5)), Case((70_000, 2, 3))]
    parameters = {"filter": dims, "halo": halo, "thread_rows": thread_rows, "threads": threads}
    return Plan(
        FAMILY, format_shape(dims), planned, parameters, tuple(cases), dtype, _reference, call
    )


def _design_for(_: tuple[int, ...], w: tuple[int, ...] | None) -> str:
    if w is None or len(w) != 2:
        raise InputError("w must be a matrix.")
    return f"{int(w[0])}x{int(w[1])}"


def _parse_filter(design: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:x\s*(\d{1,9})\s*)?", design)
    dims = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(dim % 2 and dim <= MAX_FILTER_DIM for dim in dims):
        raise InputError(
            f"a filter's dimensions are odd and at most {MAX_FILTER_DIM}, as in 5x5 or 1x7, "
            f"and {design!r:.40} is not."
        )
    return dims


def _reference(library: Any, x: Any, w: Any) -> Any:
    (filter_h, filter_w), (height, width) = w.shape, x.shape[-2:]
    padded = library.pad(x, [(0, 0)] * (x.ndim - 2) + [(filter_h // 2,) * 2, (filter_w // 2,) * 2])
    taps = ((y, z) for y in range(filter_h) for z in range(filter_w))
    return sum(w[~y, ~z] * padded[..., y : y + height, z : z + width] for y, z in taps)


def _convolve_with_cupy(cupy: Any, x: Any, w: Any) -> Any:
    convolve = import_module("cupyx.scipy.ndimage").convolve
    if len(x) == 1:
        return convolve(x[0], w, mode="constant")[None]
    return convolve(x, w[None], mode="constant")


def _convolve_with_torch(torch: Any, x: Any, w: Any) -> Any:
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return torch.conv2d(x[:, None], w.flip(0, 1)[None, None], padding="same")[:, 0]


FAMILY = Family(
    "convolve2d",
    plan,
    dtypes=("f32",),
    standard=(("f32", "3x3"), ("f32", "5x5"), ("f32", "7x7")),
    design_for=_design_for,
)
