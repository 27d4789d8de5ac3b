"""Integer helpers."""

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]


def ceil_div(extent: int, size: int) -> int:
    return -(-extent // size)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def ceil_log2(count: int) -> int:
    """Return the bits needed to number `count` things."""
    return (count - 1).bit_length()


def is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...] | None:
    """Return `axes` with negative ones counted from the end, or None unless it is a permutation.

    >>> normalize_axes([-1, 0, 1], 3), normalize_axes([0, 0], 2)
    ((2, 0, 1), None)
    """
    try:
        order = tuple([index(axis) + rank if axis < 0 else index(axis) for axis in axes[:]])
    except (KeyError, TypeError):  # a dict or a set, too, which has no order
        return None
    return order if sorted(order) == [*range(rank)] else None
