"""Thread layouts: which elements each thread holds. Triton's and CuTe's convert to this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple, Self

import numpy as np

from swizgen.arch import MAX_THREADS
from swizgen.arithmetic import Array, ceil_div, is_power_of_two
from swizgen.errors import InputError

MAX_VALUES = 2**21  # that all threads hold between them


class Factor(NamedTuple):
    """A factor is the next mode of a thread's or a value's number, and steps along one axis."""

    owner: Literal["thread", "value"]
    extent: int
    axis: int | None  # None if it moves nowhere, so that several threads hold one element


@dataclass(frozen=True, eq=False)
class ThreadLayout:
    """`coordinates[thread, value]` is an element of a tile of this `shape`, or lies past its end.

    Two threads hold two neighbours each, and the pattern is repeated to cover two rows:

    >>> pairs = ThreadLayout.from_factors([Factor("value", 2, 1), Factor("thread", 2, 1)], rank=2)
    >>> pairs.cover((2, 4), order=(1, 0)).coordinates.tolist()
    [[[0, 0], [0, 1], [1, 0], [1, 1]], [[0, 2], [0, 3], [1, 2], [1, 3]]]
    """

    coordinates: Array  # threads x values x rank
    shape: tuple[int, ...]

    @classmethod
    def from_factors(cls, factors: Sequence[Factor], rank: int) -> Self:
        """Return the layout in which each factor steps over those before it on its axis."""
        check_size(*(prod(x.extent for x in factors if x.owner == k) for k in ("thread", "value")))
        layout = cls(np.zeros((1, 1, rank), np.int32), (1,) * rank)
        for factor in factors:
            layout = layout._extend(factor)
        return layout

    @property
    def threads(self) -> int:
        return len(self.coordinates)

    def cover(self, shape: Sequence[int], order: Iterable[int]) -> Self:
        """Repeat this in more values to cover `shape`. `order` starts with the fastest axis."""
        layout, copies = self, list(map(ceil_div, shape, self.shape))
        check_size(self.threads, self.coordinates.shape[1] * prod(copies))
        for axis in order:
            layout = layout._extend(Factor("value", copies[axis], axis))
        return layout

    def broadcast(self, shape: Sequence[int]) -> Self:
        """Wrap around sides that are powers of two, as Triton does, and drop repeated values."""
        sides = [
            n if is_power_of_two(n) else ours for n, ours in zip(shape, self.shape, strict=True)
        ]
        wrapped = self.coordinates % np.array(sides, np.int32)
        _, firsts = np.unique(np.ravel_multi_index(wrapped[0].T, sides), return_index=True)
        return replace(self, coordinates=wrapped[:, np.sort(firsts)], shape=tuple(sides))

    def with_rank(self, rank: int) -> Self:
        """Return this with more axes in front, each of extent 1."""
        more = rank - len(self.shape)
        coordinates = np.pad(self.coordinates, ((0, 0), (0, 0), (more, 0)))
        return replace(self, coordinates=coordinates, shape=(1,) * more + self.shape)

    def transpose(self) -> Self:
        """Return this with its last two axes exchanged."""
        axes = list(range(len(self.shape)))
        axes[-2:] = reversed(axes[-2:])
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, coordinates=self.coordinates[..., axes], shape=shape)

    def _extend(self, factor: Factor) -> Self:
        step, shape = np.zeros(len(self.shape), np.int32), list(self.shape)
        if factor.axis is not None:
            step[factor.axis] = shape[factor.axis]
            shape[factor.axis] *= factor.extent
        copies = (
            self.coordinates + np.arange(factor.extent, dtype=np.int32)[:, None, None, None] * step
        )
        threads, values, rank = self.coordinates.shape
        if factor.owner == "thread":
            return replace(self, coordinates=copies.reshape(-1, values, rank), shape=tuple(shape))
        coordinates = copies.swapaxes(0, 1).reshape(threads, -1, rank)
        return replace(self, coordinates=coordinates, shape=tuple(shape))


def check_size(threads: int, values: int) -> None:
    if threads > MAX_THREADS:
        raise InputError(f"a block has at most {MAX_THREADS} threads, not {threads:,}.")
    if threads * values > MAX_VALUES:
        raise InputError(
            f"{threads * values:,} values is past the limit of {MAX_VALUES:,} for a thread layout."
        )


def fragment(along: int, across: int, run: int, length: int, lines: int) -> list[Factor]:
    """Return one warp's fragment of an `mma`, which has `lines` lines of `length` elements.

    A lane holds `run` neighbours, four lanes are side by side `along` a line, and eight such groups
    go `across` the lines. Further registers repeat that across, and then along.
    """
    return [
        Factor("value", run, along),
        Factor("thread", 4, along),
        Factor("thread", 8, across),
        Factor("value", lines // 8, across),
        Factor("value", length // (4 * run), along),
    ]
