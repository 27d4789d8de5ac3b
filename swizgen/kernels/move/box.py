"""The boxes that a block of the gather kernel could take, and how each lies in the tile."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product, takewhile
from math import gcd

from swizgen.arch import LINE, SECTOR
from swizgen.arithmetic import ceil_div
from swizgen.kernels.move.geometry import MAX_INDEX
from swizgen.kernels.move.grid import GridAxis, cut_axis, grid_axes
from swizgen.kernels.move.problem import Axis, Problem, volume

OCTET = 8  # lanes that write a line of one run
UNCUT = Axis(1, 0, 0)  # stands in where an array's runs need no cut


@dataclass(frozen=True)
class Box:
    """Some axes whole, and a part of up to two others: the last of each array's runs.

    The two cuts are one axis where a side is narrow, or the matrices are small.
    """

    problem: Problem
    whole: tuple[Axis, ...]
    reads: tuple[Axis, ...]  # the whole axes that start each run of the input
    writes: tuple[Axis, ...]
    read_cut: Axis
    write_cut: Axis
    read_size: int = 1  # indices of that cut in a block; 1 if it is also the other
    write_size: int = 1

    @property
    def one_cut(self) -> bool:
        return self.read_cut == self.write_cut

    @property
    def sector(self) -> int:
        return self.problem.types.target.elements_in(SECTOR)

    @property
    def source_sector(self) -> int:
        return self.problem.types.source.elements_in(SECTOR)

    @cached_property
    def counts(self) -> tuple[int, int]:
        """Of blocks along each cut."""
        reads = 1 if self.one_cut else ceil_div(self.read_cut.extent, self.read_size)
        return reads, ceil_div(self.write_cut.extent, self.write_size)

    @property
    def along(self) -> list[Axis]:
        """The axes of a run of the output."""
        return [*self.writes, *[self.write_cut] * (self.write_cut != UNCUT)]

    @property
    def read_runs(self) -> list[Axis]:
        """The axes that number the input's runs."""
        others = [axis for axis in self.whole if axis not in self.reads]
        return others + [self.write_cut] * (not self.one_cut and self.write_cut != UNCUT)

    @property
    def write_runs(self) -> list[Axis]:
        others = [axis for axis in self.whole if axis not in self.writes]
        return others + [self.read_cut] * (not self.one_cut and self.read_cut != UNCUT)

    def position(self, index: int) -> int:
        """Where the element at `index` along a run of the output is in the tile."""
        *inner, last = self.along
        place, strides = 0, self.placed[0]
        for axis in inner:
            index, step = divmod(index, axis.extent)
            place += step * strides[axis]
        return place + index * strides[last]

    @property
    def down(self) -> list[Axis]:
        """The axes of a run of the input."""
        return [*self.reads, *[self.read_cut] * (self.read_cut != UNCUT)]

    @cached_property
    def read_alignment(self) -> int:
        """The elements on a multiple of which each block's runs of the input start."""
        starts = [2 * LINE, *(axis.source for axis in self.problem.beside(self.down))]
        if self.one_cut:
            starts += [volume(self.reads) * gcd(self.write_size, self.halo)] * (self.counts[1] > 1)
        elif self.counts[0] > 1:
            starts.append(volume(self.reads) * self.read_size)
        return gcd(self.problem.source_skew, *starts)

    @property
    def read_slack(self) -> int:
        """How far into a sector a block's run of the input may start."""
        return self.source_sector - gcd(self.source_sector, self.read_alignment)

    @cached_property
    def row_alignment(self) -> int:
        """The elements, up to a sector, on a multiple of which the output's uncut runs start."""
        others = (axis.target for axis in self.problem.beside(self.along))
        return gcd(self.sector, self.problem.target_skew, *others)

    @property
    def alignment(self) -> int:
        """The same, for each block's part of a run."""
        length = volume(self.writes) * self.write_size
        return gcd(self.row_alignment, length) if self.counts[1] > 1 else self.row_alignment

    @property
    def slack(self) -> int:
        """How far into a sector a block's run of the output may start."""
        return self.sector - self.alignment

    @cached_property
    def halo(self) -> int:
        """Indices of the write cut that a block reads before its own, to write whole sectors."""
        each = volume(self.writes)
        if self.counts[1] == 1 or each * self.write_size < self.sector:
            return 0
        return ceil_div(self.slack, each)

    @property
    def read_length(self) -> int:
        size = self.write_size + self.halo if self.one_cut else self.read_size
        return volume(self.reads) * size

    @property
    def read_vectors(self) -> int:
        """The vectors in the sectors that a run of the input may touch."""
        return 2 * ceil_div(self.read_length + self.read_slack, self.source_sector)

    @cached_property
    def read_count(self) -> int:
        """The input's runs in a block, with its halo."""
        runs = volume(self.whole) // volume(self.reads)
        return runs if self.one_cut else runs * (self.write_size + self.halo)

    @cached_property
    def write_count(self) -> int:
        return volume(self.whole) // volume(self.writes) * self.read_size

    @property
    def is_ragged(self) -> bool:
        """Whether a run of the output may start or end inside a vector."""
        return (self.alignment | volume(self.along)) % self.problem.types.vectors[1] != 0

    @cached_property
    def short_modes(self) -> int:
        """How many of the output's inner axes are together shorter than a vector."""
        vector, along = self.problem.types.vectors[1], self.along
        return sum(volume(along[:count]) < vector for count in range(1, len(along)))

    @cached_property
    def spacing(self) -> int:
        """The power of two in the distance between an octet's lanes, in vectors of the tile."""
        source_vector, target_vector = self.problem.types.vectors
        distance = self.position(target_vector)
        return 1 if distance % source_vector else (distance & -distance) // source_vector

    @cached_property
    def mean_run_bytes(self) -> tuple[float, float]:
        """Of the input's runs and of the output's, over all blocks."""
        source, target, *_ = self.problem.types
        across, along = self.counts
        read = volume(self.down) / (along if self.one_cut else across)
        return source.bytes * read, target.bytes * volume(self.along) / along

    @property
    def mean_elements(self) -> float:
        return volume(self.along + self.write_runs) / (self.counts[0] * self.counts[1])

    @cached_property
    def mean_bytes(self) -> float:
        """What a block moves, as the mean of both arrays."""
        source, target, *_ = self.problem.types
        return self.mean_elements * (source.bytes + target.bytes) / 2

    @property
    def seams(self) -> float:
        """Sectors of the output that two blocks write, for each byte."""
        runs = self.counts[1] if self.halo else 1
        alignment = self.row_alignment if self.halo else self.alignment
        return (alignment < self.sector) / (self.mean_run_bytes[1] * runs)

    def grid_axes(self) -> list[GridAxis]:
        reads = UNCUT if self.one_cut else self.read_cut
        x = cut_axis(self._axes_of(reads), self.read_size, reads[1:], is_read=True)
        y = cut_axis(
            self._axes_of(self.write_cut), self.write_size, self.write_cut[1:], is_read=False
        )
        return grid_axes(self.problem, self.along + self.write_runs, x, y)

    def _axes_of(self, cut: Axis) -> tuple[Axis, ...]:
        return (cut,)

    @cached_property
    def placed(self) -> tuple[dict[Axis, int], int]:
        """Each axis's stride in the tile, and the elements that the tile must have.

        A stride equals the input's modulo a sector. So a run lies as far from a sector's start in
        the tile as in the input, and aligned sectors can be copied as they are.
        """
        strides = {axis: axis.source for axis in (*self.reads, self.read_cut)}
        span = self.read_length
        for axis in self.read_runs:
            strides[axis] = self._pitch(axis, span)
            extent = self.write_size + self.halo if axis == self.write_cut else axis.extent
            span += (extent - 1) * strides[axis]
        return strides, span + self.source_sector - 1

    def _pitch(self, axis: Axis, span: int) -> int:
        vector, sector = self.problem.types.vectors[0], self.source_sector
        pitch = span + vector - 1  # so that no two runs share a vector
        pitch += (axis.source - pitch) % sector
        return pitch + sector * (pitch % (2 * sector) == 0)  # fewer classes, and fewer conflicts


@dataclass(frozen=True)
class Sheet(Box):
    """Each cut is of several axes taken as one, so that it can fall anywhere in them."""

    read_axes: tuple[Axis, ...] = ()
    write_axes: tuple[Axis, ...] = ()

    @property
    def along(self) -> list[Axis]:
        return list(self.write_axes)

    @property
    def down(self) -> list[Axis]:
        return list(self.read_axes)

    @property
    def read_runs(self) -> list[Axis]:
        return self.along

    @property
    def write_runs(self) -> list[Axis]:
        return list(self.read_axes)

    def _axes_of(self, cut: Axis) -> tuple[Axis, ...]:
        return self.read_axes if cut == self.read_cut else self.write_axes

    @cached_property
    def placed(self) -> tuple[dict[Axis, int], int]:
        """Runs lie at one pitch, and a little further on wherever an axis starts again."""
        sector, steps = self.source_sector, self.write_size + self.halo - 1
        strides = {axis: axis.source for axis in self.read_axes}
        stride = self._pitch(self.write_axes[0], self.read_length)
        span = self.read_length + steps * stride
        for k, axis in enumerate(self.write_axes):
            gap = (axis.source - stride) % sector
            span += gap * ceil_div(steps, volume(self.write_axes[:k]))
            strides[axis] = stride + gap
            stride = strides[axis] * axis.extent
        return strides, span + sector - 1


def boxes(problem: Problem, capacity: int) -> Iterator[Box]:
    """Within `capacity` elements. There is none unless both arrays have contiguous runs."""
    for box in _shapes(problem):
        if volume(box.whole) <= capacity:
            yield from _fitted(box, capacity)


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
        if (
            p * q > 1
            and not set(reads) & set(writes)
            and max(volume(reads), volume(writes)) < MAX_INDEX // 2
        ):
            cuts = Axis(volume(reads), 1, 0), Axis(volume(writes), 0, 1)
            yield Sheet(problem, (), (), (), *cuts, read_axes=reads, write_axes=writes)


def _fitted(box: Box, capacity: int) -> Iterator[Box]:
    """`box` with its cuts as long as fit. Two cuts share the tile in a few ways."""
    types, room = box.problem.types, capacity // volume(box.whole)
    read_unit = _unit(volume(box.reads) * types.source.bytes)
    write_unit = _unit(written := volume(box.writes) * types.target.bytes)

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
    others = box.problem.beside(box.down)
    if any(axis.source * types.source.bytes % SECTOR for axis in others):
        read_unit = max(read_unit * SECTOR // LINE, 1)
    widest = room // box.read_cut.extent * 7 // 8
    sizes = (max(lines * LINE // written, widest, 1) for lines in (1, 2, 4, 8))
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
    return ceil_div(ceil_div(extent, ceil_div(extent, most - most % unit)), unit) * unit
