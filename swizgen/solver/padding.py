"""The best padding, which is the baseline that a swizzle is measured against."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, LINE, WORD
from swizgen.arithmetic import ceil_div, round_up
from swizgen.banks.requests import Requests, batches
from swizgen.expr.tree import Named
from swizgen.layout.layout import Layout, padded, row_major
from swizgen.layout.notation import from_expression
from swizgen.layout.strides import Strides
from swizgen.layout.tile import MAX_BYTES, Tile

_MAX_COSTED = 2**17  # requests times paddings; past it, a sample of the requests picks finalists
_FINALISTS = 3
_PERIODS = 4  # of one line, two, four and eight


class Padding(NamedTuple):
    layout: Layout | None
    exhaustive: bool  # every padding was costed on every request


class _Option(NamedTuple):
    cost: float
    extra_elements: int
    period: int  # elements from one gap to the next
    pad: int
    is_sampled: bool  # it was chosen on a sample of the requests


def find_best_padding(
    tile: Tile, vector: int, accesses: Sequence[Requests], extra_bytes: int = MAX_BYTES
) -> Padding:
    """Return the cheapest padding that keeps vectors aligned. Ties go to the smallest.

    It goes after each row, or in a tile of one row after each line or few. There is none if all
    take more than `extra_bytes` bytes, or if vectors run across the ends of rows.
    """
    if any(requests.crosses_rows for requests in accesses):
        return Padding(None, True)
    line = tile.dtype.elements_in(LINE)
    periods = [
        line << k for k in range(_PERIODS) if tile.rows == 1 and vector <= line << k < tile.cols
    ]
    extra_bytes = min(extra_bytes, MAX_BYTES - tile.bytes)
    options = [
        option
        for period in [*periods, tile.cols]
        for option in _cost_paddings(tile, period, vector, accesses, extra_bytes)
    ]
    if not options:
        return Padding(None, True)
    best, exhaustive = min(options), not any(each.is_sampled for each in options)
    period, pad = best.period, best.pad
    if period == tile.cols:
        return Padding(padded(tile, pad), exhaustive)
    lines = Strides((((period, 1), (ceil_div(tile.cols, period), period + pad)),))
    tree = lines.crd2idx([Named("index", row_major(tile).tree)])
    return Padding(from_expression(tree, tile), exhaustive)


def _cost_paddings(
    tile: Tile, period: int, vector: int, accesses: Sequence[Requests], extra_bytes: int
) -> Iterator[_Option]:
    """Cost each padding that goes after every `period` elements, or the best few of a sample."""
    gaps = tile.rows if period == tile.cols else (tile.cols - 1) // period
    first = round_up(period + 1, vector) - period
    pads = range(first, first + tile.dtype.elements_in(LINE), vector)
    pads = pads[: sum(tile.dtype.bytes_in(pad * gaps) <= extra_bytes for pad in pads)]
    patterns = [_translate_to_origin(each, period, vector) for each in accesses if each.weight]

    def cost(pad: int, stride: int = 1) -> float:
        total = 0.0
        for pattern in patterns:
            sample = pattern.select(np.s_[::stride])
            counts = sample.count(lambda indices: indices + indices // period * np.int64(pad))
            total += sample.weight * int(counts @ sample.repeats)
        return total

    stride = len(pads) * sum(len(each.indices) for each in patterns) // _MAX_COSTED + 1
    finalists = sorted(pads, key=lambda pad: cost(pad, stride))[:_FINALISTS] if stride > 1 else pads
    return (_Option(cost(pad), pad * gaps, period, pad, stride > 1) for pad in finalists)


def _translate_to_origin(requests: Requests, period: int, vector: int) -> Requests:
    """Move requests towards (0, 0) by whole words and vectors, and merge the equal ones."""
    if requests.sources is not None:  # the cost of a copy depends on where its lines start
        return requests.merge_equal()
    word = max(requests.tile.dtype.elements_in(WORD), 1)
    moved = []
    for indices in batches(requests.indices):
        active = indices != INACTIVE
        filled = np.where(active, indices, indices.max(axis=1, keepdims=True))
        rows, cols = np.divmod(filled, period)
        top, left = rows.min(axis=1, keepdims=True), cols.min(axis=1, keepdims=True)
        corner = (top - top % word) * period + left - left % max(word, vector)
        moved.append(np.where(active, indices - corner, INACTIVE))
    return replace(requests, indices=np.concatenate(moved)).merge_equal()
