"""Choosing a layout: the best single swizzle, or the best padding, for a description's accesses."""

from collections.abc import Iterator, Sequence

import numpy as np

from swizgen.banks.access import Requests
from swizgen.banks.model import INACTIVE, LINE, costs
from swizgen.banks.report import count, weighted
from swizgen.description import Description
from swizgen.errors import InputError
from swizgen.layout.evaluate import Array
from swizgen.layout.layout import Layout, Tile, padded, round_up, swizzled
from swizgen.layout.notation import aligned_rows, from_formula, parse_layout
from swizgen.layout.swizzle import Swizzle, width


def layout_for(description: Description) -> Layout:
    """The layout that `description` gives, or the one that it leaves to a search."""
    tile, vector = description.tile, description.vector
    if description.formula:
        return from_formula(tile, description.formula)
    text = description.layout or "swizzled"
    search = {"swizzled": best_swizzle, "padded": best_padding}.get(text.lower())
    requests = description.requests if search else ()
    with description.at("layout"):
        if search is None:
            return parse_layout(text, tile, description.constants, vector)
        if tile.cols < vector:
            raise InputError(f"the rows of a {tile} tile cannot hold a chunk of {vector} elements.")
        if not requests:
            raise InputError(f"a {tile} tile is too large to search. Give a layout.")
        return search(tile, vector, requests)


def best_swizzle(tile: Tile, vector: int, accesses: Sequence[Requests]) -> Layout:
    """The cheapest `Swizzle<B,M,S>` that keeps vectors whole and takes no extra memory.

    Among equals it is the one with the fewest bits, so row-major where no swizzle helps.
    """
    row_major = aligned_rows(tile, 0, vector)
    distinct = [(requests.access, *_distinct(requests, tile)) for requests in accesses]

    def cost(swizzle: Swizzle) -> float:
        total = 0.0
        for access, indices, repeats in distinct:
            addresses = np.where(indices == INACTIVE, INACTIVE, swizzle(indices) * tile.dtype.bytes)
            total += access.weight * (costs(access.instruction, access.bytes, addresses) @ repeats)
        return total

    best = min(_swizzles(tile, vector), key=cost)
    return swizzled(tile, best) if best.cute else row_major


def best_padding(tile: Tile, vector: int, accesses: Sequence[Requests]) -> Layout:
    """The cheapest padding that keeps vectors aligned, and the least among equals."""
    first = round_up(tile.cols + 1, vector) - tile.cols
    pads = range(first, first + LINE // tile.dtype.bytes, vector)
    layouts = (padded(tile, pad) for pad in pads)
    return min(layouts, key=lambda layout: weighted(count(layout, accesses)))


def _swizzles(tile: Tile, vector: int) -> Iterator[Swizzle]:
    """Every swizzle that changes only bank bits, and permutes blocks that divide the tile."""
    yield Swizzle.from_cute(0, 0, 0)
    bank_bits = width(LINE // tile.dtype.bytes)
    for bits in range(1, bank_bits + 1):
        for base in range(width(vector), bank_bits - bits + 1):
            if tile.elements % (1 << base + bits) == 0:
                for shift in range(bits, width(tile.elements) - base - bits + 1):
                    yield Swizzle.from_cute(bits, base, shift)


def _distinct(requests: Requests, tile: Tile) -> tuple[Array, Array]:
    """The requests that a linear map can tell apart, as row-major indices, and how often each is.

    XORing every lane with one index only renames the banks, so each request is moved to start at 0.
    """
    indices = requests.rows * tile.cols + requests.cols
    first = np.take_along_axis(indices, requests.active.argmax(axis=1)[:, None], axis=1)
    moved = np.where(requests.active, indices ^ first, INACTIVE)
    return np.unique(moved, axis=0, return_counts=True)
