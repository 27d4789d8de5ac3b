"""A tile is an element type and a shape, before anything says where its elements are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TypeVar

import numpy as np

from swizgen.errors import InputError
from swizgen.expr.tree import Expr, Var
from swizgen.layout.dtypes import DType
from swizgen.layout.strides import Strides
from swizgen.text import format_shape

MAX_BYTES = 2**30
MAX_RANK = 5

Coordinate = tuple[int, ...]
T = TypeVar("T")


@dataclass(frozen=True)
class Tile:
    """A tile is an array in shared memory. Its last axis is `col`, and the one before is `row`.

    Requests and the solver take vectors to run along the last axis. Where a kernel's run along
    another, those two work on a view of the tile in which the two axes are swapped.

    >>> view = Tile(DType("f16", 16), (64, 32)).swap(0)
    >>> view.shape, view.element(1), str(view)
    ((32, 64), (1, 0), '64x32 f16')
    """

    dtype: DType
    shape: tuple[int, ...]
    swapped: int | None = None  # in such a view, the axis that has changed places with the last

    def __post_init__(self) -> None:
        check_size(self.bytes)
        if self.elements > MAX_BYTES:
            raise InputError(f"{self.elements:,} elements is past the limit of 2^30 for a tile.")

    def __str__(self) -> str:
        return f"{format_shape(self.reorder(self.shape))} {self.dtype.name}"

    def swap(self, axis: int) -> "Tile":
        """Return the view whose rows run along `axis`."""
        if axis in (-1, len(self.shape) - 1):
            return self
        return Tile(self.dtype, _swap_with_last(self.shape, axis), axis)

    @property
    def described(self) -> "Tile":
        """Return the tile that this is a view of."""
        return Tile(self.dtype, self.reorder(self.shape))

    def reorder(self, by_axis: Sequence[T]) -> tuple[T, ...]:
        """Take one value for each axis from a view's order to its tile's, or back."""
        return _swap_with_last(by_axis, -1 if self.swapped is None else self.swapped)

    @property
    def axes(self) -> tuple[str, ...]:
        """Return the names of the coordinates in an expression."""
        rank = len(self.shape)
        return (*(f"i{k}" for k in range(rank - 2)), "row", "col")[-rank:]

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def rows(self) -> int:
        return prod(self.shape[:-1])

    @property
    def cols(self) -> int:
        return self.shape[-1]

    @cached_property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.dtype.bytes_in(self.elements)

    def coordinate(self, index: int | np.integer) -> Coordinate:
        """Return the coordinate of the element with this row-major index."""
        return tuple(map(int, np.unravel_index(index, self.shape)))

    def element(self, index: int | np.integer) -> Coordinate:
        """Return an index's coordinate as a report gives it: in the tile that was described."""
        return self.reorder(self.coordinate(index))

    def flat_row(self) -> Expr:
        """Return the number of an element's row, among all of the tile's."""
        return Strides.row_major(self.shape[:-1]).crd2idx(list(map(Var, self.axes[:-1])))


def _swap_with_last(items: Sequence[T], axis: int) -> tuple[T, ...]:
    swapped = list(items)
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    return tuple(swapped)


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{size_bytes:,} bytes is past the limit of 1 GiB for a tile.")
