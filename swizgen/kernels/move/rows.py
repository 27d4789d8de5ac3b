"""Each thread finds its own place in both arrays, with no shared memory.

That is fast where the inner axis is kept and long, and it is right for any strides at all.
"""

from ctypes import Structure, c_longlong
from dataclasses import dataclass

from swizgen.arithmetic import pieces
from swizgen.kernels.move.launch import MAX_INDEX, Axes, Kernel, Launch, steps
from swizgen.kernels.move.problem import Axis, Problem

THREADS = 512
SHORTEST = 256  # bytes in a row


@dataclass(frozen=True)
class Rows(Kernel):
    design = "rows"
    vector: int  # elements
    turns: int
    rank: int
    wide: bool  # vectors are numbered in 64 bits


class Geometry(Structure):
    _fields_ = (("count", c_longlong), ("vectors", Axes))


def plan(problem: Problem) -> Launch | None:
    row, vector = problem.axes[0], min(problem.types.vectors)
    aligned = problem.source_aligned([row], vector) and problem.target_aligned([row], vector)
    if row[1:] != (1, 1) or row.extent % vector or not aligned:
        return None
    if row.extent * problem.types.source.bytes < SHORTEST:
        return None
    return _launch(problem, [Axis(row.extent // vector, vector, vector), *problem.axes[1:]], vector)


def plan_elements(problem: Problem) -> Launch:
    return _launch(problem, list(problem.axes), 1)


def _launch(problem: Problem, axes: list[Axis], vector: int) -> Launch:
    count = problem.elements // vector
    turns = min(problem.types.vectors[0] // vector, 4)  # for about 16 bytes in flight
    kernel = Rows(problem.types, THREADS, vector, turns, len(axes), wide=count > MAX_INDEX)
    return Launch(kernel, Geometry(count, steps(axes)), pieces(count, THREADS * turns))
