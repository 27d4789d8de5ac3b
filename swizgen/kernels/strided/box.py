"""The boxes that a block of the gather kernel could copy, and each one's layout in the tile.

A run is a sequence of elements that is contiguous in the input, or in the output.
"""

from collections.abc import Iterable, Iterator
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
    full_axes: tuple[Axis, ...]
    reads: tuple[Axis, ...]  # the full axes that start each run of the input
    writes: tuple[Axis, ...]
    read_split: Axis
    write_split: Axis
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
        """These are the numbers of blocks along each split axis."""
        reads = 1 if self.one_split else ceil_div(self.read_split.extent, self.read_size)
        return reads, ceil_div(self.write_split.extent, self.write_size)

    @property
    def write_axes(self) -> list[Axis]:
        """These axes make up a run of the output."""
        return _with_split(self.writes, self.write_split)

    @property
    def read_runs(self) -> list[Axis]:
        """These axes index the input's runs."""
        others = [axis for axis in self.full_axes if axis not in self.reads]
        return others if self.one_split else _with_split(others, self.write_split)

    @property
    def write_runs(self) -> list[Axis]:
        others = [axis for axis in self.full_axes if axis not in self.writes]
        return others if self.one_split else _with_split(others, self.read_split)

    def position(self, index: int) -> int:
        """Return the tile offset of the element at `index` along a run of the output."""
        *inner, last = self.write_axes
        place, strides = 0, self.tile_layout[0]
        for axis in inner:
            index, step = divmod(index, axis.extent)
            place += step * strides[axis]
        return place + index * strides[last]

    @property
    def read_axes(self) -> list[Axis]:
        """These axes make up a run of the input."""
        return _with_split(self.reads, self.read_split)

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
        vector, along = self.problem.types.vectors[1], self.write_axes
        return sum(volume(along[:count]) < vector for count in range(1, len(along)))

    @cached_property
    def spacing(self) -> int:
        """This is the largest power of two that divides an octet's lane stride, in vectors."""
        source_vector, target_vector = self.problem.types.vectors
        distance = self.position(target_vector)
        return 1 if distance % source_vector else (distance & -distance) // source_vector

    @cached_property
    def mean_run_bytes(self) -> tuple[float, float]:
        """These are the mean sizes of the input's runs and of the output's, over all blocks."""
        source, target, *_ = self.problem.types
        across, along = self.counts
        read = volume(self.read_axes) / (along if self.one_split else across)
        return source.bytes * read, target.bytes * volume(self.write_axes) / along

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
        reads = NO_SPLIT if self.one_split else self.read_split
        x = split_axis(self._axes_of(reads), self.read_size, reads[1:], is_read=True)
        y = split_axis(
            self._axes_of(self.write_split), self.write_size, self.write_split[1:], is_read=False
        )
        return grid_axes(self.problem, self.write_axes + self.write_runs, x, y)

    def _axes_of(self, split: Axis) -> tuple[Axis, ...]:
        return (split,)

    @cached_property
    def tile_layout(self) -> tuple[dict[Axis, int], int]:
        """This is each axis's stride in the tile, with the size that the tile needs.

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
    """This box flattens several axes into each split axis, so a split can fall anywhere in them."""

    flat_read_axes: tuple[Axis, ...] = ()
    flat_write_axes: tuple[Axis, ...] = ()

    @property
    def write_axes(self) -> list[Axis]:
        return list(self.flat_write_axes)

    @property
    def read_axes(self) -> list[Axis]:
        return list(self.flat_read_axes)

    @property
    def read_runs(self) -> list[Axis]:
        return self.write_axes

    @property
    def write_runs(self) -> list[Axis]:
        return list(self.flat_read_axes)

    def _axes_of(self, split: Axis) -> tuple[Axis, ...]:
        return self.flat_read_axes if split == self.read_split else self.flat_write_axes

    @cached_property
    def tile_layout(self) -> tuple[dict[Axis, int], int]:
        """Runs have one pitch, with a small gap wherever an axis wraps around."""
        sector, steps = self.source_sector, self.write_size + self.halo - 1
        strides = {axis: axis.source for axis in self.flat_read_axes}
        stride = self._pitch(self.flat_write_axes[0], self.read_length)
        span = self.read_length + steps * stride
        for k, axis in enumerate(self.flat_write_axes):
            gap = (axis.source - stride) % sector
            span += gap * ceil_div(steps, volume(self.flat_write_axes[:k]))
            strides[axis] = stride + gap
            stride = strides[axis] * axis.extent
        return strides, span + sector - 1


def boxes(problem: Problem, capacity: int) -> Iterator[Box]:
    """Yield boxes of up to `capacity` elements: none, unless both arrays have contiguous runs."""
    for box in _unsized_boxes(problem):
        if volume(box.full_axes) <= capacity:
            yield from _fit_splits(box, capacity)


def _unsized_boxes(problem: Problem) -> Iterator[Box]:
    source_axes, target_axes = map(tuple, problem.contiguous_axes())
    if not (source_axes and target_axes):
        return
    prefixes = list(product(range(len(source_axes) + 1), range(len(target_axes) + 1)))
    for full in dict.fromkeys(frozenset(source_axes[:p] + target_axes[:q]) for p, q in prefixes):
        reads, writes = (tuple(takewhile(full.__contains__, c)) for c in (source_axes, target_axes))
        splits = [*source_axes, NO_SPLIT][len(reads)], [*target_axes, NO_SPLIT][len(writes)]
        yield Box(problem, tuple(a for a in problem.axes if a in full), reads, writes, *splits)
    for p, q in prefixes:
        reads, writes = source_axes[:p], target_axes[:q]
        if (
            p * q > 1
            and not set(reads) & set(writes)
            and max(volume(reads), volume(writes)) < MAX_INDEX // 2
        ):
            splits = Axis(volume(reads), 1, 0), Axis(volume(writes), 0, 1)
            yield FlattenedBox(
                problem, (), (), (), *splits, flat_read_axes=reads, flat_write_axes=writes
            )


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
    for size in dict.fromkeys(
        _balanced_size(box.write_split.extent, size, write_unit) for size in sizes
    ):
        trial = replace(box, write_size=size)
        yield from fit(trial, box.read_split, read_unit, budget // size)


def _with_split(axes: Iterable[Axis], split: Axis) -> list[Axis]:
    return list(axes) if split == NO_SPLIT else [*axes, split]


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
