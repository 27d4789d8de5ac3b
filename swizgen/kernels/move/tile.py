"""A transpose of aligned runs: 16-byte loads, a block transposed in registers, 16-byte stores.

The matrix's sides are not single axes. Each is as many as are contiguous in that array, so short
axes still fill a tile.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from swizgen.arch import LINE, SECTOR, VECTOR_BYTES
from swizgen.arithmetic import ceil_div
from swizgen.banks.model import parse_op
from swizgen.description.access import Access, row_walk
from swizgen.description.model import Description
from swizgen.kernels.move.geometry import MAX_INDEX, Kernel, Move, modes, struct
from swizgen.kernels.move.grid import (
    L2_RUNS,
    block_count,
    cut_axis,
    grid_axes,
    grid_rank,
    grid_struct,
    order_blocks,
)
from swizgen.kernels.move.problem import Axis, Problem, volume
from swizgen.layout.layout import Tile

# 16-byte vectors along the input's runs and along the output's; a thread for each pair.
SHAPES = ((16, 16), (8, 32), (32, 8))
LEAST_USE = 0.6  # of the tiles' area

# A small array has too few of those to fill the GPU. Here up to four threads share each pair.
_SMALL_SHAPES, _SMALL_SPLIT = ((8, 8),), 4


@dataclass(frozen=True)
class Tiled(Kernel):
    design = "tile"
    rows: int  # of the tile, which is a piece of the output
    cols: int
    vector: int  # elements that a thread loads at once
    ranks: tuple[int, int]  # the axes down the matrix, and across it
    grid_rank: int

    def tile(self) -> Description:
        dtype, shape = self.types.target, (self.rows, self.cols)
        accesses = tile_accesses(Tile(dtype, shape), self.vector, self.threads)
        return Description(dtype, shape, threads=(self.threads, 1, 1), accesses=accesses)


def tile_accesses(tile: Tile, height: int, threads: int) -> tuple[Access, Access]:
    """Threads fill `tile` with blocks of `height` vectors, going down it; then drain its rows."""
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


def plan(
    problem: Problem, shapes: Sequence[tuple[int, int]] = SHAPES, split: int = 1
) -> Move | None:
    source_vector, target_vector = problem.types.vectors
    options = []
    for (down, across), (a, b) in product(_matrices(problem), shapes):
        rows, cols = a * source_vector, b * target_vector
        height, width = volume(down), volume(across)
        use = height * width / (ceil_div(height, rows) * rows * ceil_div(width, cols) * cols)
        score = round(use * (1 if a == b else 0.85), 1)
        options.append((score, -len(down) - len(across), down, across, rows, cols, a * b * split))
    if not options:
        return None
    score, _, down, across, rows, cols, threads = max(options, key=lambda option: option[:2])
    if score < LEAST_USE:
        return None

    cuts = cut_axis(down, rows, (1, 0), is_read=True), cut_axis(across, cols, (0, 1), is_read=False)
    # Where blocks share the input's lines and L2 could not hold them, narrow bands are fastest.
    whole_lines = problem.source_aligned(down, problem.types.source.elements_in(LINE))
    runs = L2_RUNS if whole_lines or down[0].target <= L2_RUNS else 1024
    order = order_blocks(grid_axes(problem, down + across, *cuts), runs // cols)
    ranks = len(down), len(across)
    kernel = Tiled(
        problem.types, threads, rows, cols, source_vector // split, ranks, grid_rank(order)
    )
    geometry = struct(
        height=volume(down),
        width=volume(across),
        grid=grid_struct(order),
        rows=modes(down),
        cols=modes(across),
    )
    return Move(kernel, geometry, block_count(order))


def plan_small(problem: Problem) -> Move | None:
    return plan(problem, _SMALL_SHAPES, min(_SMALL_SPLIT, problem.types.vectors[0]))


def _matrices(problem: Problem) -> Iterator[tuple[list[Axis], list[Axis]]]:
    """Yield each way to take `problem` as aligned matrices: the axes down them, and across."""
    inward, outward = problem.chains()
    source_vector, target_vector = problem.types.vectors
    # Two blocks that share a sector of the output would each cost a read of it.
    sector = problem.types.target.elements_in(SECTOR)
    for p, q in product(range(len(inward), 0, -1), range(len(outward), 0, -1)):
        down, across = inward[:p], outward[:q]
        height, width = volume(down), volume(across)
        if set(down) & set(across) or max(height, width) > MAX_INDEX // 2:
            continue
        if height % source_vector or not problem.source_aligned(down, source_vector):
            continue
        if width % target_vector == 0 and problem.target_aligned(across, sector):
            yield down, across
