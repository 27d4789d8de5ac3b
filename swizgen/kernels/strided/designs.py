"""The designs of a strided copy, and the choice among them. Its limits were measured on an H100.

copy      Both arrays are dense and in the same order: one pass of vectors, and a tail of elements.
rows      The inner axis is kept, and each thread finds its own vector in both arrays.
channels  Converts between a few planes and interleaved pixels, in registers.
tile      Transposes aligned runs through a shared tile. Each dimension of the matrix is as many
          axes as are contiguous in that array, so short axes still fill a tile.
gather    Takes unaligned runs, and has a module of its own.
elements  Is `rows`, an element at a time. It is correct for any strides.
"""

from collections.abc import Iterator, Sequence
from ctypes import c_longlong
from dataclasses import dataclass
from itertools import product

from swizgen.arch import LINE, SECTOR, VECTOR_BYTES
from swizgen.arithmetic import ceil_div
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.description.walks import row_walk
from swizgen.kernels.strided.gather import plan_gather
from swizgen.kernels.strided.geometry import (
    L2_RUNS,
    MAX_INDEX,
    CopyKernel,
    CopyPlan,
    block_count,
    grid_axes,
    grid_rank,
    grid_struct,
    modes,
    order_blocks,
    split_axis,
    struct,
)
from swizgen.kernels.strided.problem import Axis, Problem, Types, volume
from swizgen.layout.dtypes import BITS
from swizgen.layout.tile import Tile

COPY_THREADS = 1024
ROWS_THREADS = 512
SMALL_THREADS = 256
MAX_CHANNELS = 4


@dataclass(frozen=True)
class Copy(CopyKernel):
    design = "copy"
    vector: int  # elements


@dataclass(frozen=True)
class Rows(CopyKernel):
    design = "rows"
    vector: int  # elements
    iterations: int
    rank: int
    wide: bool  # vectors are numbered in 64 bits


@dataclass(frozen=True)
class Channels(CopyKernel):
    design = "channels"
    channels: int
    interleaves: bool  # from planes to pixels, and not the other way
    rank: int


def plan_copy(problem: Problem) -> CopyPlan | None:
    types, count, vector = problem.types, problem.elements, min(problem.types.vectors)
    if problem.axes != ((count, 1, 1),) or (problem.source_skew | problem.target_skew) % vector:
        return None
    if not types.converts:  # so that one kernel takes every element size
        count, vector = count * types.source.bytes, vector * types.source.bytes
        types = Types(BITS[1], BITS[1])
    kernel = Copy(types, COPY_THREADS, vector)
    return CopyPlan(kernel, struct(count=c_longlong(count)), ceil_div(count, COPY_THREADS * vector))


def plan_rows(problem: Problem) -> CopyPlan | None:
    row, vector = problem.axes[0], min(problem.types.vectors)
    aligned = problem.source_aligned([row], vector) and problem.target_aligned([row], vector)
    if row[1:] != (1, 1) or row.extent % vector or not aligned:
        return None
    return _plan_vectors(
        problem, [Axis(row.extent // vector, vector, vector), *problem.axes[1:]], vector
    )


def plan_channels(problem: Problem) -> CopyPlan | None:
    types, (source_axes, target_axes) = problem.types, problem.contiguous_axes()
    vector, sector = types.vectors[0], types.target.elements_in(SECTOR)
    if types.converts or problem.elements >= MAX_INDEX * vector:
        return None
    for interleaves, pixels, planes in (
        (False, source_axes[:2], target_axes),
        (True, target_axes[:2], source_axes),
    ):
        if len(pixels) < 2 or pixels[1:] != planes[:1]:
            continue
        channel, pixel = pixels
        reads, writes = ([pixel], pixels) if interleaves else (pixels, [pixel])
        if channel.extent > MAX_CHANNELS or pixel.extent % sector or pixel.extent < 8 * vector:
            continue
        if problem.source_aligned(reads, vector) and problem.target_aligned(writes, sector):
            groups = Axis(pixel.extent // vector, pixel.source * vector, pixel.target * vector)
            axes = [groups, *problem.other_axes(pixels)]
            count, plane = volume(axes), channel.source if interleaves else channel.target
            kernel = Channels(types, SMALL_THREADS, channel.extent, interleaves, len(axes))
            geometry = struct(count=c_longlong(count), plane=c_longlong(plane), groups=modes(axes))
            threads = count * channel.extent if interleaves else count
            return CopyPlan(kernel, geometry, ceil_div(threads, SMALL_THREADS))
    return None


def plan_elements(problem: Problem) -> CopyPlan:
    return _plan_vectors(problem, list(problem.axes), 1)


def _plan_vectors(problem: Problem, axes: list[Axis], vector: int) -> CopyPlan:
    count = problem.elements // vector
    iterations = min(problem.types.vectors[0] // vector, 4)  # for about 16 bytes in flight
    threads = SMALL_THREADS if problem.fits_l2 else ROWS_THREADS
    kernel = Rows(problem.types, threads, vector, iterations, len(axes), count > MAX_INDEX)
    geometry = struct(count=c_longlong(count), vectors=modes(axes))
    return CopyPlan(kernel, geometry, ceil_div(count, threads * iterations))


# 16-byte vectors along the input's runs and along the output's; a thread for each pair.
_TILE_SHAPES = ((16, 16), (8, 32), (32, 8))
_MIN_UTILIZATION = 0.6  # of the tiles' area

# A small array has too few of those to fill the GPU. Here up to four threads share each pair.
_SMALL_SHAPES, _SMALL_SPLIT = ((8, 8),), 4


@dataclass(frozen=True)
class Tiled(CopyKernel):
    design = "tile"
    rows: int  # of the tile, which is a part of the output
    cols: int
    vector: int  # elements that a thread loads at once
    ranks: tuple[int, int]  # the axes down the matrix, and across it
    grid_rank: int

    def tile(self) -> Description:
        dtype, shape = self.types.target, (self.rows, self.cols)
        accesses = tile_accesses(Tile(dtype, shape), self.vector, self.threads)
        return Description(dtype, shape, threads=(self.threads, 1, 1), accesses=accesses)


def tile_accesses(tile: Tile, height: int, threads: int) -> tuple[Access, Access]:
    """Return the stores that fill `tile`, `height` vectors at a time, and the loads of its rows."""
    v = tile.dtype.elements_in(VECTOR_BYTES)
    down, blocks = tile.rows // height, tile.elements // (height * v)
    block = f"(tid + {threads} * turn)"
    fill = Access(
        "fill",
        parse_op("st"),
        VECTOR_BYTES,
        {"row": f"{block} % {down} * {height} + k", "col": f"{block} / {down} * {v}"},
        loop={"turn": range(ceil_div(blocks, threads)), "k": range(height)},
        when=f"{block} < {blocks}",
    )
    return fill, row_walk("drain", "ld", tile, v, threads)


def plan_tile(
    problem: Problem, shapes: Sequence[tuple[int, int]] = _TILE_SHAPES, split: int = 1
) -> CopyPlan | None:
    source_vector, target_vector = problem.types.vectors
    options = []
    for (down, across), (a, b) in product(_matrix_views(problem), shapes):
        rows, cols = a * source_vector, b * target_vector
        height, width = volume(down), volume(across)
        utilization = (
            height * width / (ceil_div(height, rows) * rows * ceil_div(width, cols) * cols)
        )
        score = round(utilization * (1 if a == b else 0.85), 1)
        options.append((score, -len(down) - len(across), down, across, rows, cols, a * b * split))
    if not options:
        return None
    score, _, down, across, rows, cols, threads = max(options, key=lambda option: option[:2])
    if score < _MIN_UTILIZATION:
        return None

    splits = (
        split_axis(down, rows, (1, 0), is_read=True),
        split_axis(across, cols, (0, 1), is_read=False),
    )
    # Where blocks share the input's lines and L2 could not hold them, narrow bands are fastest.
    whole_lines = problem.source_aligned(down, problem.types.source.elements_in(LINE))
    runs = L2_RUNS if whole_lines or down[0].target <= L2_RUNS else 1024
    order = order_blocks(grid_axes(problem, down + across, *splits), runs // cols)
    ranks = len(down), len(across)
    kernel = Tiled(
        problem.types, threads, rows, cols, source_vector // split, ranks, grid_rank(order)
    )
    height, width, grid = volume(down), volume(across), grid_struct(order)
    geometry = struct(height=height, width=width, grid=grid, rows=modes(down), cols=modes(across))
    return CopyPlan(kernel, geometry, block_count(order))


def plan_small_tile(problem: Problem) -> CopyPlan | None:
    return plan_tile(problem, _SMALL_SHAPES, min(_SMALL_SPLIT, problem.types.vectors[0]))


def _matrix_views(problem: Problem) -> Iterator[tuple[list[Axis], list[Axis]]]:
    """Yield each way to take `problem` as aligned matrices: the axes down them, and across."""
    source_axes, target_axes = problem.contiguous_axes()
    source_vector, target_vector = problem.types.vectors
    # Two blocks that share a sector of the output would each cost a read of it.
    sector = problem.types.target.elements_in(SECTOR)
    for p, q in product(range(len(source_axes), 0, -1), range(len(target_axes), 0, -1)):
        down, across = source_axes[:p], target_axes[:q]
        height, width = volume(down), volume(across)
        if set(down) & set(across) or max(height, width) > MAX_INDEX // 2:
            continue
        if height % source_vector or not problem.source_aligned(down, source_vector):
            continue
        if width % target_vector == 0 and problem.target_aligned(across, sector):
            yield down, across


# Fastest first. Each returns None for a problem that it cannot take, and the last takes anything.
PLANNERS = {
    "copy": plan_copy,
    "rows": plan_rows,
    "channels": plan_channels,
    "small-tile": plan_small_tile,
    "tile": plan_tile,
    "gather": plan_gather,
    "elements": plan_elements,
}

_SMALL_BYTES = 24 * 2**20  # of both arrays


def fastest_design(problem: Problem) -> tuple[str, CopyPlan]:
    """Return the name of the design that `ops` uses, and its plan."""
    is_small = problem.bytes <= _SMALL_BYTES and problem.types.source.bytes <= 4
    excluded = [] if is_small else ["small-tile"]
    return _first_design(problem, excluded, min_row_bytes=64 if problem.fits_l2 else 256)


def default_design(problem: Problem) -> tuple[str, CopyPlan]:
    """Return the design of `--kernel permute`, which keeps to those of the first release.

    A command or a program that found a shared tile for some size must go on finding one.
    """
    return _first_design(problem, ["channels", "small-tile"], min_row_bytes=256)


def _first_design(
    problem: Problem, excluded: list[str], min_row_bytes: int
) -> tuple[str, CopyPlan]:
    if problem.axes[0].extent * problem.types.source.bytes < min_row_bytes:
        excluded = [*excluded, "rows"]
    names = (name for name in PLANNERS if name not in excluded)
    return next((name, plan) for name in names if (plan := PLANNERS[name](problem)))
