"""Whether two layouts are the same map, and so which other names a layout goes by."""

from contextlib import suppress

import numpy as np

from swizgen.errors import InputError
from swizgen.layout.layout import Layout, swizzled
from swizgen.layout.notation import TMA_MODES, tma
from swizgen.layout.swizzle import Swizzle, width
from swizgen.proof.enumeration import MAX_ELEMENTS
from swizgen.proof.form import NotLinearError, form_of
from swizgen.proof.symbolic import tile_space


def same_map(one: Layout, other: Layout) -> bool:
    """Equal forms prove it. Otherwise the offsets decide, on a tile small enough to list them."""
    probes = _probes(one)
    if not np.array_equal(one.offset(*probes), other.offset(*probes)):
        return False
    with suppress(NotLinearError):
        if form_of(one.tree, tile_space(one)) == form_of(other.tree, tile_space(other)):
            return True
    return one.tile.elements <= MAX_ELEMENTS and np.array_equal(one.offsets(), other.offsets())


def cute_name(layout: Layout) -> str | None:
    """The `Swizzle<B,M,S>` of the row-major index that equals `layout`, if there is one."""
    if layout.swizzle:
        return layout.swizzle.cute
    guess = Swizzle(tuple(layout.offset(*_probes(layout)).tolist()))
    if min(guess.images, default=0) <= 0 or not guess.cute:
        return None
    return guess.cute if same_map(layout, swizzled(layout.tile, guess)) else None


def tma_mode(layout: Layout) -> int | None:
    """The widest TMA mode that equals `layout`, if there is one."""
    for mode in TMA_MODES:
        with suppress(InputError):  # the tile does not suit this mode
            candidate = tma(layout.tile, mode)
            if candidate.size == layout.size and same_map(layout, candidate):
                return mode
    return None


def _probes(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The elements whose row-major index is a single bit."""
    return np.divmod(1 << np.arange(width(layout.tile.elements)), layout.tile.cols)
