"""The block that is traced: its size, its place, the grid around it, and how long it may run."""

from collections.abc import Sequence
from math import prod

from swizgen.arch import Threads
from swizgen.description import values
from swizgen.errors import InputError, error_context

STEPS = 1_000_000  # the most instructions that it may run, by default

Sizes = int | str | Sequence[int]


def block_of(given: Sizes | None, required: Threads | None, most: int | None) -> Threads:
    if given is None:
        if required is None:
            raise InputError("the block's size is missing. Give it, such as --block 32,8.")
        return required
    with error_context("block"):
        threads = values.threads(given, {})
        if required and prod(required) != prod(threads):
            raise InputError(f"the kernel was compiled for {prod(required)} threads.")
        if most and prod(threads) > most:
            raise InputError(f"the kernel's launch bounds allow at most {most} threads.")
    return threads


def index_of(given: Sizes) -> Threads:
    with error_context("block_index"):
        x, y, z, *rest = *values.axes(given, {}), 0, 0, 0
        if len(rest) > 3 or min(x, y, z) < 0:
            raise InputError("expected X, X,Y or X,Y,Z, counting from 0.")
    return x, y, z


def grid_of(given: Sizes | None, index: Threads) -> Threads:
    """By default the least that has the block."""
    if given is None:
        return index[0] + 1, index[1] + 1, index[2] + 1
    with error_context("grid"):
        x, y, z, *_ = *values.sizes(given, {}, most=3), 1, 1
        if any(at >= side for at, side in zip(index, (x, y, z), strict=True)):
            raise InputError(f"it has no block {','.join(map(str, index))}.")
    return x, y, z
