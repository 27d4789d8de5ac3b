"""The piece of a problem that a block of the gather kernel takes, and how it lies in the tile."""

from dataclasses import dataclass
from functools import cached_property

from swizgen.arithmetic import pieces
from swizgen.hardware import SECTOR
from swizgen.kernels.move.problem import Axis, Problem, volume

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

    @cached_property
    def counts(self) -> tuple[int, int]:
        """Of blocks along each cut."""
        reads = 1 if self.one_cut else pieces(self.read_cut.extent, self.read_size)
        return reads, pieces(self.write_cut.extent, self.write_size)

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

    @cached_property
    def rows_aligned(self) -> bool:
        """Whether the output's runs start a sector, before they are cut."""
        return self.problem.target_aligned(self.along, self.sector)

    @property
    def aligned(self) -> bool:
        uneven = self.counts[1] > 1 and volume(self.writes) * self.write_size % self.sector
        return self.rows_aligned and not uneven

    @cached_property
    def halo(self) -> int:
        """Indices of the write cut that a block reads before its own, to write whole sectors."""
        each = volume(self.writes)
        if self.aligned or self.counts[1] == 1 or each * self.write_size < self.sector:
            return 0
        return pieces(self.sector - 1, each)

    @property
    def read_length(self) -> int:
        size = self.write_size + self.halo if self.one_cut else self.read_size
        return volume(self.reads) * size

    @cached_property
    def placed(self) -> tuple[dict[Axis, int], int]:
        """Each axis's stride in the tile, and the elements that the tile must have.

        A stride equals the input's modulo a vector. So a run lies as far from a vector's start in
        the tile as in the input, and aligned vectors can be copied as they are.
        """
        strides = {axis: axis.source for axis in (*self.reads, self.read_cut)}
        span = self.read_length
        for axis in self.read_runs:
            strides[axis] = self._pitch(axis, span)
            extent = self.write_size + self.halo if axis == self.write_cut else axis.extent
            span += (extent - 1) * strides[axis]
        return strides, span + self.problem.types.vectors[0] - 1

    def _pitch(self, axis: Axis, span: int) -> int:
        vector = self.problem.types.vectors[0]
        pitch = span + vector - 1  # so that no two runs share a vector
        pitch += (axis.source - pitch) % vector
        return pitch + vector * (pitch % (2 * vector) == 0)  # fewer classes, and fewer conflicts


@dataclass(frozen=True)
class Sheet(Box):
    """Each cut is of several axes taken as one, so that it can fall anywhere in them."""

    read_axes: tuple[Axis, ...] = ()
    write_axes: tuple[Axis, ...] = ()

    @property
    def along(self) -> list[Axis]:
        return list(self.write_axes)

    @property
    def read_runs(self) -> list[Axis]:
        return self.along

    @property
    def write_runs(self) -> list[Axis]:
        return list(self.read_axes)

    @cached_property
    def placed(self) -> tuple[dict[Axis, int], int]:
        """Runs lie at one pitch, and a little further on wherever an axis starts again."""
        vector, steps = self.problem.types.vectors[0], self.write_size + self.halo - 1
        strides = {axis: axis.source for axis in self.read_axes}
        stride = self._pitch(self.write_axes[0], self.read_length)
        span = self.read_length + steps * stride
        for k, axis in enumerate(self.write_axes):
            gap = (axis.source - stride) % vector
            span += gap * pieces(steps, volume(self.write_axes[:k]))
            strides[axis] = stride + gap
            stride = strides[axis] * axis.extent
        return strides, span + vector - 1
