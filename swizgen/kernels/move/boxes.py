"""The boxes that fit a tile."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product, takewhile
from math import isqrt

from swizgen.arithmetic import pieces
from swizgen.hardware import LINE
from swizgen.kernels.move.box import UNCUT, Box, Sheet
from swizgen.kernels.move.launch import MAX_INDEX
from swizgen.kernels.move.problem import Axis, Problem, volume


def boxes(problem: Problem, capacity: int) -> Iterator[Box]:
    """Within `capacity` elements. There is none unless both arrays have contiguous runs."""
    for box in _shapes(problem):
        if volume(box.whole) <= capacity:
            yield from filter(_is_countable, _fitted(box, capacity))


def _is_countable(box: Box) -> bool:
    """A sheet's places in the tile are counted from the start of its axes, in an int."""
    last = box.along[-1]
    return not isinstance(box, Sheet) or last.extent * box.placed[0][last] < MAX_INDEX // 2


def _shapes(problem: Problem) -> Iterator[Box]:
    inward, outward = map(tuple, problem.chains())
    if not (inward and outward):
        return
    prefixes = list(product(range(len(inward) + 1), range(len(outward) + 1)))
    for whole in dict.fromkeys(frozenset(inward[:p] + outward[:q]) for p, q in prefixes):
        reads, writes = (tuple(takewhile(whole.__contains__, c)) for c in (inward, outward))
        cuts = [*inward, UNCUT][len(reads)], [*outward, UNCUT][len(writes)]
        yield Box(problem, tuple(a for a in problem.axes if a in whole), reads, writes, *cuts)
    for p, q in prefixes:
        reads, writes = inward[:p], outward[:q]
        if p * q > 1 and not set(reads) & set(writes) and volume(reads) < MAX_INDEX:
            cuts = Axis(volume(reads), 1, 0), Axis(volume(writes), 0, 1)
            yield Sheet(problem, (), (), (), *cuts, read_axes=reads, write_axes=writes)


def _fitted(box: Box, capacity: int) -> Iterator[Box]:
    """`box` with its cuts as long as fit. Two cuts share the room in a few ways."""
    types, room = box.problem.types, capacity // volume(box.whole)
    read_unit = _unit(volume(box.reads) * types.source.bytes)
    write_unit = _unit(volume(box.writes) * types.target.bytes)

    def grown(box: Box, cut: Axis, unit: int, size: int) -> Iterator[Box]:
        while size:
            size = _evened(cut.extent, size, unit)
            writes = cut == box.write_cut
            trial = replace(box, write_size=size) if writes else replace(box, read_size=size)
            if (needed := trial.placed[1]) <= capacity:
                yield trial
                return
            size = min(size - 1, size * capacity // needed)

    if box.one_cut or box.read_cut == UNCUT:
        yield from grown(box, box.write_cut, write_unit, room)
        return
    square = isqrt(room * volume(box.reads) // volume(box.writes))
    widest = room // box.read_cut.extent * 7 // 8
    sizes = (max(size, widest, 1) for size in (square, square * 3 // 2, square * 2))
    for size in dict.fromkeys(_evened(box.write_cut.extent, size, write_unit) for size in sizes):
        trial = replace(box, write_size=size)
        yield from grown(trial, box.read_cut, read_unit, room // size)


def _unit(size: int) -> int:
    """How many of `size` bytes make whole lines."""
    return LINE // min(size & -size, LINE)


def _evened(extent: int, most: int, unit: int) -> int:
    """At most `most`, to cut `extent` about evenly: a multiple of `unit` if it can be."""
    if extent <= most:
        return extent
    while unit > most:
        unit //= 2
    return pieces(pieces(extent, pieces(extent, most - most % unit)), unit) * unit
