"""The boxes that a block of the gather kernel could copy, and each one's layout in the tile.

A run is a sequence of elements that is contiguous in the input, or in the output.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product, takewhile
from math import gcd

from swizgen.arch import LINE, SECTOR
from swizgen.arithmetic import ceil_div
from swizgen.kernels.strided.geometry import MAX_INDEX, GridAxis, grid_axes, split_axis
from swizgen.kernels.strided.problem import Axis, Problem, volume

OCTET = 8  # lanes, a quarter of a warp, that write 128 bytes of one run
NO_SPLIT = Axis(1, 0, 0)  # a placeholder where an array's runs are not split


@dataclass(frozen=True)
class Box:
    """A box has some axes in full, and up to two that are split among blocks.

    Those are the outermost axes of the input's runs and of the output's. They are the same axis
    where a dimension is narrow, or the matrices are small.
    """

    problem: Problem
    full_axes: list[Axis]
    reads: list[Axis]  # the full axes that start each run of the input
    writes: list[Axis]
    read_split: Axis
    write_split: Axis
    read_axes: list[Axis]  # those that make up a run of the input
    write_axes: list[Axis]
    read_runs: list[Axis]  # those that index the input's runs
    write_runs: list[Axis]
    read_size: int = 1  # indices of that axis in a block; 1 if both split axes are the same
    write_size: int = 1

    @property
    def one_split(self) -> bool:
        return self.read_split == self.write_split

    @property
    def sector(self) -> int:
        return self.problem.types.target.elements_in(SECTOR)

    @property
    def source_sector(self) -> int:
        return self.problem.types.source.elements_in(SECTOR)

    @cached_property
    def counts(self) -> tuple[int, int]:
        """The grid has this many blocks along each split axis."""
        reads = 1 if self.one_split else ceil_div(self.read_split.extent, self.read_size)
        return reads, ceil_div(self.write_split.extent, self.write_size)

    def position(self, index: int) -> int:
        """Return the tile offset of the element at `index` along a run of the output."""
        *inner, last = self.write_axes
        offset, strides = 0, self.tile_layout[0]
        for axis in inner:
            index, step = divmod(index, axis.extent)
            offset += step * strides[axis]
        return offset + index * strides[last]

    @cached_property
    def read_alignment(self) -> int:
        """Each block's runs of the input start on a multiple of this many elements."""
        starts = [2 * LINE, *(axis.source for axis in self.problem.other_axes(self.read_axes))]
        if self.one_split and self.counts[1] > 1:
            starts.append(volume(self.reads) * gcd(self.write_size, self.halo))
        elif self.counts[0] > 1:
            starts.append(volume(self.reads) * self.read_size)
        return gcd(self.problem.source_skew, *starts)

    @property
    def max_read_skew(self) -> int:
        """A block's run of the input starts at most this many elements into a sector."""
        return self.source_sector - gcd(self.source_sector, self.read_alignment)

    @cached_property
    def row_alignment(self) -> int:
        """Unsplit output runs start on a multiple of this many elements, up to a sector."""
        others = (axis.target for axis in self.problem.other_axes(self.write_axes))
        return gcd(self.sector, self.problem.target_skew, *others)

    @property
    def alignment(self) -> int:
        """Each block's part of an output run starts on a multiple of this many elements."""
        length = volume(self.writes) * self.write_size
        return gcd(self.row_alignment, length) if self.counts[1] > 1 else self.row_alignment

    @property
    def max_skew(self) -> int:
        """A block's run of the output starts at most this many elements into a sector."""
        return self.sector - self.alignment

    @cached_property
    def halo(self) -> int:
        """To write whole sectors, a block reads this many indices before its own."""
        each = volume(self.writes)
        if self.counts[1] == 1 or each * self.write_size < self.sector:
            return 0
        return ceil_div(self.max_skew, each)

    @property
    def read_length(self) -> int:
        size = self.write_size + self.halo if self.one_split else self.read_size
        return volume(self.reads) * size

    @property
    def read_vectors(self) -> int:
        """A run of the input may touch sectors that hold this many vectors."""
        return 2 * ceil_div(self.read_length + self.max_read_skew, self.source_sector)

    @cached_property
    def read_count(self) -> int:
        """A block reads this many runs of the input, with its halo."""
        runs = volume(self.full_axes) // volume(self.reads)
        return runs if self.one_split else runs * (self.write_size + self.halo)

    @cached_property
    def write_count(self) -> int:
        return volume(self.full_axes) // volume(self.writes) * self.read_size

    @property
    def is_ragged(self) -> bool:
        """A ragged run of the output may start or end inside a vector."""
        return (self.alignment | volume(self.write_axes)) % self.problem.types.vectors[1] != 0

    @cached_property
    def short_modes(self) -> int:
        """This many of the output's inner axes are together shorter than a vector."""
        vector, axes = self.problem.types.vectors[1], self.write_axes
        return sum(volume(axes[:count]) < vector for count in range(1, len(axes)))

    @cached_property
    def spacing(self) -> int:
        """An octet's lanes are an odd multiple of this many vectors apart in the tile."""
        source_vector, target_vector = self.problem.types.vectors
        distance = self.position(target_vector)
        return 1 if distance % source_vector else (distance & -distance) // source_vector

    @cached_property
    def mean_run_bytes(self) -> tuple[float, float]:
        """The input's runs and the output's have these mean sizes, over all blocks."""
        source, target, *_ = self.problem.types
        read_blocks, write_blocks = self.counts
        read = volume(self.read_axes) / (write_blocks if self.one_split else read_blocks)
        return source.bytes * read, target.bytes * volume(self.write_axes) / write_blocks

    @property
    def mean_elements(self) -> float:
        return volume(self.write_axes + self.write_runs) / (self.counts[0] * self.counts[1])

    @cached_property
    def mean_bytes(self) -> float:
        """A block copies this many bytes, as the mean over both arrays."""
        source, target, *_ = self.problem.types
        return self.mean_elements * (source.bytes + target.bytes) / 2

    @property
    def shared_sectors(self) -> float:
        """For each byte of the output, this many sectors are written by two blocks."""
        runs = self.counts[1] if self.halo else 1
        alignment = self.row_alignment if self.halo else self.alignment
        return 1 / (self.mean_run_bytes[1] * runs) if alignment < self.sector else 0

    def grid_axes(self) -> list[GridAxis]:
        reads, writes = self._split_axes()
        read_strides = (0, 0) if self.one_split else self.read_split[1:]
        x = split_axis(reads, self.read_size, read_strides, is_read=True)
        y = split_axis(writes, self.write_size, self.write_split[1:], is_read=False)
        return grid_axes(self.problem, self.write_axes + self.write_runs, x, y)

    def _split_axes(self) -> tuple[list[Axis], list[Axis]]:
        return [NO_SPLIT if self.one_split else self.read_split], [self.write_split]

    @cached_property
    def tile_layout(self) -> tuple[dict[Axis, int], int]:
        """Each axis has this stride in the tile, and the tile needs this many elements.

        A stride equals the input's modulo a sector. So a run lies as far from a sector's start in
        the tile as in the input, and aligned sectors can be copied as they are.
        """
        strides = {axis: axis.source for axis in (*self.reads, self.read_split)}
        span = self.read_length
        for axis in self.read_runs:
            strides[axis] = self._pitch(axis, span)
            extent = self.write_size + self.halo if axis == self.write_split else axis.extent
            span += (extent - 1) * strides[axis]
        return strides, span + self.source_sector - 1

    def _pitch(self, axis: Axis, span: int) -> int:
        vector, sector = self.problem.types.vectors[0], self.source_sector
        pitch = span + vector - 1  # so that no two runs share a vector
        pitch += (axis.source - pitch) % sector
        return pitch if pitch % (2 * sector) else pitch + sector  # fewer kernels, fewer conflicts


@dataclass(frozen=True)
class FlattenedBox(Box):
    """A flattened box merges several axes into each split axis, so a split can fall anywhere."""

    def _split_axes(self) -> tuple[list[Axis], list[Axis]]:
        return self.read_axes, self.write_axes

    @cached_property
    def tile_layout(self) -> tuple[dict[Axis, int], int]:
        """Runs have one pitch, with a small gap wherever an axis wraps around."""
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
    """Yield boxes of up to `capacity` elements: none, unless both arrays have contiguous runs."""
    source_axes, target_axes = problem.contiguous_axes()
    if not (source_axes and target_axes):
        return
    prefixes = list(product(range(len(source_axes) + 1), range(len(target_axes) + 1)))
    for full in dict.fromkeys(frozenset(source_axes[:p] + target_axes[:q]) for p, q in prefixes):
        if volume(full) <= capacity:
            full_axes = [axis for axis in problem.axes if axis in full]
            yield from _fit_splits(_make_box(problem, full_axes), capacity)
    for p, q in prefixes:
        reads, writes = source_axes[:p], target_axes[:q]
        is_indexable = max(volume(reads), volume(writes)) < MAX_INDEX // 2
        if p * q > 1 and is_indexable and not set(reads) & set(writes):
            splits = Axis(volume(reads), 1, 0), Axis(volume(writes), 0, 1)
            box = FlattenedBox(problem, [], [], [], *splits, reads, writes, writes, reads)
            yield from _fit_splits(box, capacity)


def _make_box(problem: Problem, full_axes: list[Axis]) -> Box:
    """Return the box that has these axes in full, and splits the next axis of each array."""
    source_axes, target_axes = problem.contiguous_axes()
    reads = list(takewhile(full_axes.__contains__, source_axes))
    writes = list(takewhile(full_axes.__contains__, target_axes))
    read_axes, write_axes = source_axes[: len(reads) + 1], target_axes[: len(writes) + 1]
    # Each of these has one axis, or none.
    read_split, write_split = read_axes[len(reads) :], write_axes[len(writes) :]
    read_runs = [axis for axis in full_axes if axis not in reads]
    write_runs = [axis for axis in full_axes if axis not in writes]
    if read_split != write_split:
        read_runs, write_runs = read_runs + write_split, write_runs + read_split
    splits = (read_split or [NO_SPLIT])[0], (write_split or [NO_SPLIT])[0]
    runs = read_axes, write_axes, read_runs, write_runs
    return Box(problem, full_axes, reads, writes, *splits, *runs)


def _fit_splits(box: Box, capacity: int) -> Iterator[Box]:
    """Yield `box` with the largest splits that fit. Two splits can share the tile in a few ways."""
    types, budget = box.problem.types, capacity // volume(box.full_axes)
    read_unit = _items_per_line(volume(box.reads) * types.source.bytes)
    write_unit = _items_per_line(written := volume(box.writes) * types.target.bytes)

    def fit(box: Box, split: Axis, unit: int, size: int) -> Iterator[Box]:
        while size:
            size = _balanced_size(split.extent, size, unit)
            writes = split == box.write_split
            trial = replace(box, write_size=size) if writes else replace(box, read_size=size)
            if (needed := trial.tile_layout[1]) <= capacity:
                yield trial
                return
            size = min(size - 1, size * capacity // needed)

    if box.one_split or box.read_split == NO_SPLIT:
        yield from fit(box, box.write_split, write_unit, budget)
        return
    others = box.problem.other_axes(box.read_axes)
    if any(axis.source * types.source.bytes % SECTOR for axis in others):
        read_unit = max(read_unit * SECTOR // LINE, 1)
    widest = budget // box.read_split.extent * 7 // 8
    sizes = (max(lines * LINE // written, widest, 1) for lines in (1, 2, 4, 8))
    extent = box.write_split.extent
    for size in dict.fromkeys(_balanced_size(extent, size, write_unit) for size in sizes):
        trial = replace(box, write_size=size)
        yield from fit(trial, box.read_split, read_unit, budget // size)


def _items_per_line(size: int) -> int:
    """Return the fewest items of `size` bytes that make whole cache lines."""
    return LINE // min(size & -size, LINE)


def _balanced_size(extent: int, most: int, unit: int) -> int:
    """Return a size up to `most` that splits `extent` evenly, if possible a multiple of `unit`."""
    if extent <= most:
        return extent
    while unit > most:
        unit //= 2
    return ceil_div(ceil_div(extent, ceil_div(extent, most - most % unit)), unit) * unit
