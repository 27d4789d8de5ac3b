"""A transpose of aligned runs: 16-byte loads, a block turned in registers, 16-byte stores.

The matrix's sides are not single axes. Each is as many as are contiguous in that array, so short
axes still fill a tile.
"""

from ctypes import Structure, c_int
from dataclasses import dataclass
from itertools import product

from swizgen.arithmetic import pieces
from swizgen.description.model import Description
from swizgen.hardware import SECTOR
from swizgen.kernels.move.launch import (
    MAX_INDEX,
    Axes,
    Grid,
    Kernel,
    Launch,
    grid,
    steps,
)
from swizgen.kernels.move.problem import Problem, volume
from swizgen.kernels.transpose import turned_accesses
from swizgen.layout.layout import Tile

# 16-byte vectors along the input's runs and along the output's; a thread for each pair.
SHAPES = ((16, 16), (8, 32), (32, 8))
LEAST_USE = 0.6  # of the tiles' area


@dataclass(frozen=True)
class Turn(Kernel):
    design = "tile"
    rows: int  # of the tile, which is a piece of the output
    cols: int
    ranks: tuple[int, int]  # the axes down the matrix, and across it

    def tile(self) -> Description:
        dtype, shape = self.types.target, (self.rows, self.cols)
        accesses = turned_accesses(Tile(dtype, *shape), self.types.vectors[0], self.threads)
        return Description(dtype, shape, threads=(self.threads, 1, 1), accesses=accesses)


class Geometry(Structure):
    _fields_ = (
        ("height", c_int),
        ("width", c_int),
        ("grid", Grid),
        ("rows", Axes),
        ("cols", Axes),
    )


def plan(problem: Problem) -> Launch | None:
    inward, outward = problem.chains()
    source_vector, target_vector = problem.types.vectors
    # Two blocks that share a sector of the output would each cost a read of it.
    sector = problem.types.target.elements_in(SECTOR)
    options = []
    for p, q in product(range(len(inward), 0, -1), range(len(outward), 0, -1)):
        down, across = inward[:p], outward[:q]
        height, width = volume(down), volume(across)
        if set(down) & set(across) or max(height, width) > MAX_INDEX // 2:
            continue
        if height % source_vector or not problem.source_aligned(down, source_vector):
            continue
        if width % target_vector or not problem.target_aligned(across, sector):
            continue
        for a, b in SHAPES:
            rows, cols = a * source_vector, b * target_vector
            use = height * width / (pieces(height, rows) * rows * pieces(width, cols) * cols)
            score = use * (1 if a == b else 0.85)
            options.append(
                (
                    round(score, 1),
                    -p - q,
                    down,
                    across,
                    Turn(problem.types, a * b, rows, cols, (p, q)),
                )
            )
    if not options:
        return None
    score, _, down, across, kernel = max(options, key=lambda option: option[:2])
    if score < LEAST_USE:
        return None
    height, width = volume(down), volume(across)
    tiles = pieces(height, kernel.rows), pieces(width, kernel.cols)
    order, blocks = grid(problem, down + across, *tiles, runs=kernel.cols)
    return Launch(kernel, Geometry(height, width, order, steps(down), steps(across)), blocks)
