"""Any box of the array through a flat tile: unaligned rows, narrow sides, many small matrices.

The input's runs are copied in as aligned vectors, wherever they start. Each aligned vector of the
output is then gathered from the tile, an element at a time.
"""

from ctypes import Structure, c_int, c_longlong
from dataclasses import dataclass
from itertools import product

from swizgen.arithmetic import pieces
from swizgen.banks.access import Access
from swizgen.banks.instructions import parse_op
from swizgen.banks.walks import row_walk
from swizgen.description.model import Description
from swizgen.kernels.move.box import UNCUT, Box, Sheet
from swizgen.kernels.move.boxes import boxes
from swizgen.kernels.move.estimate import estimate
from swizgen.kernels.move.launch import (
    Axes,
    Divider,
    Grid,
    Kernel,
    Launch,
    divider,
    grid,
    steps,
)
from swizgen.kernels.move.problem import Problem, reach, volume
from swizgen.layout.layout import Tile

# Bytes in the tile, and threads.
_BLOCKS = {16384: (512, 256), 24576: (384,), 32768: (512,), 49152: (512,)}
_GOOD_ENOUGH = 1.05  # times a copy's time
_FEWEST = 256  # elements that make a block worth its while
_OCTET = 8  # lanes that write a line of one run
_TABLE = 32


@dataclass(frozen=True)
class Gather(Kernel):
    design = "gather"
    capacity: int  # elements
    spacing: int  # the power of two in the distance between lanes, counted in the tile's vectors
    periodic: bool  # the output's inner axes are shorter than a vector
    ranks: tuple[int, int, int]  # of `read_runs`, `write_runs` and `along`
    one_cut: bool
    sheet: bool
    halo: bool

    @property
    def wraps(self) -> bool:
        """Whether a vector may run past the end of the axis after the short ones."""
        return self.ranks[2] > 1

    def tile(self) -> Description:
        """The lanes' true distance is an odd multiple of `spacing`, and conflicts no more."""
        tile, vector = Tile(self.types.source, 1, self.capacity), self.types.vectors[0]
        line = _OCTET * self.spacing * vector
        index = f"{line} * turn + lane % {_OCTET} * {line // _OCTET} + lane / {_OCTET} % {vector}"
        loop = {"turn": range(min(self.capacity // line, _OCTET))}
        accesses = (
            row_walk("fill", "cp.async.cg", tile, vector, self.threads),
            Access("gather", parse_op("ld"), tile.dtype.bytes, {"index": index}, loop),
        )
        shape = tile.rows, tile.cols
        return Description(tile.dtype, shape, threads=(self.threads, 1, 1), accesses=accesses)


class Cut(Structure):
    _fields_ = (
        ("extent", c_longlong),
        ("in", c_longlong),
        ("out", c_longlong),
        ("size", c_int),
    )


class Geometry(Structure):
    _fields_ = (
        ("lowest", c_longlong),
        ("highest", c_longlong),
        ("grid", Grid),
        ("read_cut", Cut),
        ("write_cut", Cut),
        ("halo", c_int),
        ("slack", c_int),
        ("read_length", c_int),
        ("read_count", c_int),
        ("write_length", c_int),
        ("write_count", c_int),
        ("read_vectors", Divider),
        ("write_runs_most", Divider),
        ("period", Divider),
        ("table", c_int * _TABLE),
        ("read_runs", Axes),
        ("write_runs", Axes),
        ("along", Axes),
    )


def plan(problem: Problem) -> Launch | None:
    best: tuple[float, Gather, Box] | None = None
    for size, counts in _BLOCKS.items():
        capacity = problem.types.source.elements_in(size)
        for box, threads in product(boxes(problem, capacity), counts):
            kernel = _kernel(box, capacity, threads)
            time = estimate(box, kernel)
            if best is None or time < best[0]:
                best = time, kernel, box
        if best and (best[0] < _GOOD_ENOUGH or problem.elements < capacity):
            break
    if best is None:
        return None
    _, kernel, box = best
    runs = volume(box.whole) // volume(box.reads) * (1 if box.one_cut else box.write_size)
    order, blocks = grid(problem, box.along + box.write_runs, *box.counts, runs)
    if blocks > 1 and problem.elements < blocks * _FEWEST:
        return None
    return Launch(kernel, _geometry(box, order), blocks)


def _kernel(box: Box, capacity: int, threads: int) -> Gather:
    types, short = box.problem.types, _short_axes(box)
    vector, distance = types.vectors[0], box.position(types.vectors[1])
    spacing = 1 if distance % vector else (distance & -distance) // vector
    widest = 1 << (capacity // vector // _OCTET).bit_length() - 1
    ranks = len(box.read_runs), len(box.write_runs), len(box.along) - short
    form = box.one_cut, isinstance(box, Sheet), box.halo > 0
    return Gather(types, threads, capacity, min(spacing, widest), short > 0, ranks, *form)


def _short_axes(box: Box) -> int:
    """How many of the output's inner axes together are shorter than a vector."""
    vector, along = box.problem.types.vectors[1], box.along
    return sum(volume(along[:count]) < vector for count in range(1, len(along)))


def _geometry(box: Box, order: Grid) -> Geometry:
    problem, strides, whole = box.problem, box.placed[0], volume(box.whole)
    lowest, highest = reach((a.extent for a in problem.axes), (a.source for a in problem.axes))
    vector, short = problem.types.vectors[0], _short_axes(box)
    write_count, period = whole // volume(box.writes), volume(box.along[:short])
    table = [
        box.position(k % period) + k // period * strides[box.along[short]]
        for k in range(_TABLE if short else 0)
    ]
    return Geometry(
        lowest=lowest,
        highest=highest,
        grid=order,
        read_cut=Cut(*(UNCUT if box.one_cut else box.read_cut), box.read_size),
        write_cut=Cut(*box.write_cut, box.write_size),
        halo=box.halo,
        slack=0 if box.aligned else box.sector - 1,
        read_length=volume(box.reads),
        read_count=whole // volume(box.reads),
        write_length=volume(box.writes),
        write_count=write_count,
        read_vectors=divider(pieces(box.read_length + vector - 1, vector)),
        write_runs_most=divider(write_count * box.read_size),
        period=divider(period),
        table=(c_int * _TABLE)(*table),
        read_runs=steps(box.read_runs, strides),
        write_runs=steps(box.write_runs, strides),
        along=steps(box.along[short:], strides),
    )
