"""What a layout is called in each dialect. Each name is read back, and found to be the same map."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from swizgen.errors import InputError
from swizgen.layout.layout import Layout, swizzled
from swizgen.layout.swizzle import Swizzle
from swizgen.layout.tma import TMA_MODES, TensorMap, tensor_maps, tma
from swizgen.proof.equality import first_difference, same_map
from swizgen.proof.in_cute import in_cute
from swizgen.proof.in_gluon import in_gluon
from swizgen.proof.names import InexpressibleError, Names

T = TypeVar("T")


def names_of(layout: Layout) -> Names:
    """For a layout that is one-to-one and in bounds."""
    obstacles: dict[str, str] = {}

    def found(dialect: str, finder: Callable[[Layout], T]) -> T | None:
        try:
            return finder(layout)
        except InexpressibleError as obstacle:
            obstacles[dialect] = str(obstacle)
            return None

    cute, gluon = found("cute", in_cute), found("gluon", in_gluon)
    return Names(cute, gluon or (), found("tma", _tensor_map), obstacles)


def cute_name(layout: Layout) -> str | None:
    """The `Swizzle<B,M,S>` of the row-major index that equals `layout`, if there is one."""
    if layout.swizzle:
        return layout.swizzle.cute
    guess = Swizzle(layout.images)
    if min(guess.images, default=0) <= 0 or not guess.cute:
        return None
    return guess.cute if same_map(layout, swizzled(layout.tile, guess)) else None


def tma_mode(layout: Layout) -> int | None:
    """The widest TMA mode that equals `layout`, if there is one."""
    for mode in TMA_MODES:
        with suppress(InputError):  # the tile does not suit this mode
            candidate = tma(layout.tile, mode)
            if candidate.slots == layout.slots and same_map(layout, candidate):
                return mode
    return None


def _tensor_map(layout: Layout) -> TensorMap:
    fitting = (each for each in tensor_maps(layout.tile) if each.layout.slots <= layout.slots)
    if found := next((each for each in fitting if same_map(layout, each.layout)), None):
        return found
    if mode := tma_mode(layout):
        raise InexpressibleError(
            f"It is tma:{mode}, but a box has at most 256 rows, and no multiple of 8 up to that "
            f"divides {layout.tile.rows}."
        )
    reason = "It is none of TMA's modes, taken along rows and slab after slab."
    for each in islice(tensor_maps(layout.tile), 1):
        if element := first_difference(layout, each.layout):
            reason += (
                f" The widest for these rows, {each.layout.notation}, puts {element} at "
                f"{each.layout.offset(*element)} and not at {layout.offset(*element)}."
            )
    if layout.tile.rows > 1 and layout.offset(1, 0) == 1:
        reason += " For a column-major matrix, describe the transposed tile."
    raise InexpressibleError(reason)
