"""Whether two layouts are the same map, and where they first differ if not."""

from contextlib import suppress

import numpy as np

from swizgen.layout.layout import Layout
from swizgen.proof.enumeration import MAX_ELEMENTS
from swizgen.proof.form import NotLinearError, form_of
from swizgen.proof.steps import Element
from swizgen.proof.symbolic import tile_space

_AT_ONCE = 2**16  # elements


def same_map(one: Layout, other: Layout) -> bool:
    """On a tile too large to list, layouts whose forms differ are taken to differ."""
    if one.images != other.images:
        return False
    if one.tile.elements > MAX_ELEMENTS:
        return _same_form(one, other)
    return first_difference(one, other) is None


def first_difference(one: Layout, other: Layout) -> Element | None:
    """In row-major order. Equal forms prove that there is none; otherwise the offsets decide."""
    tile = one.tile
    if tile.elements > _AT_ONCE and _same_form(one, other):
        return None
    for start in range(0, tile.elements, _AT_ONCE):
        elements = np.divmod(np.arange(start, min(start + _AT_ONCE, tile.elements)), tile.cols)
        if (differs := one.offset(*elements) != other.offset(*elements)).any():
            return divmod(start + int(differs.argmax()), tile.cols)
    return None


def _same_form(one: Layout, other: Layout) -> bool:
    with suppress(NotLinearError):
        return form_of(one.tree, tile_space(one)) == form_of(other.tree, tile_space(other))
    return False
