"""Tabulate an access that Python code gives as a function or as an array."""

import inspect
from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from swizgen.arch import INACTIVE, MAX_THREADS, WARP
from swizgen.arithmetic import Array
from swizgen.banks.requests import Loops, describe_lane
from swizgen.description.model import Description
from swizgen.errors import InputError, unknown_name_error
from swizgen.layout.tile import Tile
from swizgen.text import format_shape

MAX_LANES = 2**20  # in one such access


def is_python(key: str, value: object) -> bool:
    """Say whether a position is a function or an array, and not an expression."""
    is_array = hasattr(value, "tolist") and np.ndim(value) > 0  # type: ignore[arg-type]
    return callable(value) or (
        key != "at" and (is_array or isinstance(value, list | tuple | range))
    )


def tabulate(key: str, given: Any, loop: Loops, description: Description) -> Array:
    """Return an index of the tile's view for each iteration and thread.

    `key` says what is given: coordinates for "at", a row-major "index", or "addresses" in bytes.
    """
    if key in ("row", "col"):
        raise InputError("a function or an array goes under at, index or addresses.")
    view, tile = description.view, description.tile
    if callable(given):
        threads, lanes = prod(description.threads), _call(given, loop, description)
    elif loop:
        raise InputError("an array has a row for each iteration. Leave out loop.")
    else:
        threads, lanes = _read_array(given)
    indices = []
    for scope, value in lanes:
        try:
            indices.append(INACTIVE if value is None else _to_index(key, value, tile))
        except InputError as error:
            warp, lane = divmod(len(indices) % threads, WARP)
            raise InputError(f"at {describe_lane(warp, scope, lane)}, {error}") from None
    table = np.array(indices, np.int32).reshape(-1, threads)
    position = view.reorder(np.unravel_index(table.clip(0), tile.shape))
    return np.where(table == INACTIVE, INACTIVE, np.ravel_multi_index(position, view.shape))


def _call(
    function: Callable[..., Any], loop: Loops, description: Description
) -> Iterator[tuple[dict[str, int], Any]]:
    """Yield what `function` returns for each thread. It gets the variables that it names."""
    threads = prod(description.threads)
    _check_count(threads * prod(map(len, loop.values())))
    known = ["tid", "lane", "warp", *loop, *description.constants]
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise InputError("give a function whose parameters have names, such as lane.") from None
    for each in parameters:
        has_value = each.name in known or each.default is not each.empty
        if not has_value or each.kind is each.POSITIONAL_ONLY:
            raise unknown_name_error("parameter", each.name, known)
    wanted = [each.name for each in parameters if each.name in known]
    for iteration in product(*loop.values()):
        scope = dict(zip(loop, iteration, strict=True))
        for tid in range(threads):
            ids = {"tid": tid, "lane": tid % WARP, "warp": tid // WARP}
            variables = {**description.constants, **scope, **ids}
            yield scope, function(**{name: variables[name] for name in wanted})


def _read_array(given: Any) -> tuple[int, Iterator[tuple[dict[str, int], Any]]]:
    """Return the number of threads, which is the last side, and each one's value."""
    _check_count(_count_items(given))
    try:
        array = np.array(given.tolist() if hasattr(given, "tolist") else given, object)
    except ValueError:
        raise InputError("the array's rows differ in length.") from None
    if not array.size or not array.ndim or array.shape[-1] > MAX_THREADS:
        raise InputError(
            f"expected a function, or an array whose last side is 1 to {MAX_THREADS} threads."
        )
    rows = array.reshape(-1, array.shape[-1])
    return rows.shape[1], (
        ({"i": i}, None if isinstance(value, Integral) and value == INACTIVE else value)
        for i, row in enumerate(rows)
        for value in row
    )


def _count_items(given: Any) -> int:
    if isinstance(given, range):
        return len(given[: MAX_LANES + 1])
    if isinstance(given, list | tuple):
        return sum(map(_count_items, given))
    return prod(getattr(given, "shape", ()))


def _check_count(lanes: int) -> None:
    if lanes > MAX_LANES:
        raise InputError(f"more than {MAX_LANES:,} lanes is past the limit for one access.")


def _to_index(key: str, value: Any, tile: Tile) -> int:
    numbers = list(value) if key == "at" and np.iterable(value) else [value]
    if not all(isinstance(each, Integral) for each in numbers):
        raise InputError(f"{value!r:.60} is not made of whole numbers, and is not None.")
    if key == "at":
        if tile.rows == 1:  # its one row need not be given
            numbers = [0] * (len(tile.shape) - len(numbers)) + numbers
        sides = tile.shape
    else:
        if key == "addresses" and numbers[0] % tile.dtype.bytes:
            raise InputError(f"address {value} is inside a {tile.dtype.bytes}-byte element.")
        numbers = [tile.dtype.elements_in(int(value))] if key == "addresses" else numbers
        sides = (tile.elements,)
    is_inside = all(0 <= x < n for x, n in zip(numbers, sides, strict=False))
    if len(numbers) != len(sides) or not is_inside:
        raise InputError(f"{value!r:.60} is not in the {format_shape(tile.shape)} tile.")
    index = 0
    for number, side in zip(numbers, sides, strict=True):
        index = index * side + int(number)
    return index
