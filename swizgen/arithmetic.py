"""Small facts about whole numbers, which every room needs."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def pieces(extent: int, size: int) -> int:
    """How many of `size` it takes to cover `extent`."""
    return -(-extent // size)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def width(count: int) -> int:
    """The bits needed to number `count` things: log2 of a power of two."""
    return (count - 1).bit_length()


def is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1
