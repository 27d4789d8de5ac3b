"""A traced array as a description of a tile, for the solver."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import Array, round_up
from swizgen.banks.model import INACTIVE, Instruction
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.layout.dtypes import BITS
from swizgen.tracer.arrays import Shared
from swizgen.tracer.tally import Site


class Tiled(NamedTuple):
    description: Description
    sides: tuple[int, ...]  # the array's last, which the tile covers; any before them repeat it
    parts: int  # the tile's elements in one of the array's, whose members are accessed singly


def tiled(array: Shared, sites: Sequence[Site], widest_unseen: int) -> Tiled:
    """Raises InputError, with words that follow "since", if the solver cannot take it."""
    size = array.element_bytes
    if size not in BITS:
        raise InputError(f"its elements are {size} bytes, and not 1, 2, 4, 8 or 16.")
    recorded = [(site, site.requests) for site in sites if site.requests]
    offsets = [
        np.where(x.addresses == INACTIVE, INACTIVE, x.addresses - array.start) for _, x in recorded
    ]
    widest = max(size, *(site.touch.bytes for site in sites))
    if array.start % widest:
        raise InputError(f"it does not start on a multiple of its {widest}-byte accesses.")
    dims = array.dims or (round_up(max(int(each.max()) for each in offsets) + 1, widest) // size,)
    sides = dims[-2:] if all(_keep_to_one(x, size * prod(dims[-2:])) for x in offsets) else dims
    unit, span = min(size, *(site.touch.bytes for site in sites)), size * prod(sides)

    groups: dict[tuple[Instruction, int, int], list[Array]] = {}
    for (site, requests), each in zip(recorded, offsets, strict=True):
        indices = np.where(each == INACTIVE, INACTIVE, each % span // unit).astype(np.int32)
        for repeats in np.unique(requests.repeats).tolist():
            assert site.touch.model is not None
            key = site.touch.model, site.touch.bytes, repeats
            groups.setdefault(key, []).append(indices[requests.repeats == repeats])
    accesses = tuple(
        Access(
            f"{model.name} of {width}", model, width, {}, weight=weight, recorded=np.vstack(parts)
        )
        for (model, width, weight), parts in groups.items()
    )
    shape = prod(sides[:-1]), sides[-1] * size // unit
    chunk = max(size, widest_unseen)
    return Tiled(Description(BITS[unit], shape, chunk, accesses=accesses), sides, size // unit)


def _keep_to_one(offsets: Array, span: int) -> bool:
    """Whether each request stays in one piece of that size. They all then have the same banks."""
    last = offsets.max(axis=1, keepdims=True)
    return span % 16 == 0 and bool(
        ((offsets == INACTIVE) | (offsets // span == last // span)).all()
    )
