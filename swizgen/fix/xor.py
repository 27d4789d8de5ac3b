"""This module finds XOR swizzles for a pattern of requests, and writes them on subscripts."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import inf
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, LINE, VECTOR_BYTES
from swizgen.arithmetic import Array, ceil_log2, is_power_of_two, round_up
from swizgen.banks.requests import Workload
from swizgen.errors import InputError
from swizgen.expr.tree import Const, Expr, Op, Var, fold
from swizgen.fix.candidates import Pattern
from swizgen.layout.dtypes import BITS
from swizgen.layout.gf2 import IDENTITY, LinearMap, Swizzle
from swizgen.layout.tile import Tile
from swizgen.solver.solution import solve_in_subtiles

_MAX_ROW_SHIFT = 4


class XorMap(NamedTuple):
    """This is a linear map of byte offsets, as if each row were rounded up to a power of two."""

    map: LinearMap
    pitch: int  # bytes in a row; or 1, where the offset is not cut into rows
    chunk: int  # bytes that it keeps together

    def apply(self, offsets: Array) -> Array:
        bits, (row, column) = ceil_log2(self.pitch), np.divmod(offsets, self.pitch)
        row, column = np.divmod(self.map(row << bits | column), 1 << bits)
        return np.asarray(row * self.pitch + column)

    def describe(self, element_bytes: int) -> str:
        low = ceil_log2(element_bytes)
        on_elements = LinearMap(tuple(image >> low for image in self.map.bases[low:]))
        named = on_elements.as_swizzle() if is_power_of_two(self.pitch) else None
        return str(named or "an XOR swizzle")

    def list_terms(self, element_bytes: int, row_bytes: int | None) -> dict[str, list[Expr]]:
        """Return what to XOR into `row` and `col`, or where there are no rows into `index`."""
        low, high = ceil_log2(element_bytes), ceil_log2(row_bytes) if row_bytes else inf

        def find_axis(bit: int) -> tuple[str, int]:
            return (
                ("row", bit - int(high))
                if bit >= high
                else ("col" if row_bytes else "index", bit - low)
            )

        masks = defaultdict[tuple[str, str, int], int](int)
        for source, image in enumerate(self.map.bases):
            for target in (x for x in range(len(self.map.bases)) if (image ^ 1 << source) >> x & 1):
                (into, to), (name, start) = find_axis(target), find_axis(source)
                masks[into, name, start - to] |= 1 << to
        terms = defaultdict(list)
        for (into, name, shift), mask in masks.items():
            terms[into].append(_make_term(Var(name), shift, mask))
        return terms


def _make_term(value: Var, shift: int, mask: int) -> Expr:
    if shift < 0:
        return Op("<<", (Op("&", (value, Const(mask >> -shift))), Const(-shift)))
    return Op("&", (Op(">>", (value, Const(shift))) if shift else value, Const(mask)))


def apply_terms(name: str, terms: dict[str, list[Expr]]) -> Expr:
    return fold("^", [Var(name), *terms[name]])


def find_maps(
    pattern: Pattern, size: int, pitch: int, period: float, chunk: int
) -> list[tuple[int, XorMap]]:
    """Return the best map for each size of chunk from `chunk` up, and the wavefronts that it saves.

    The array has `size` bytes in rows of `pitch`, and the map must repeat after `period`.
    """
    found = dict[LinearMap, tuple[int, XorMap]]()
    least = max(chunk, pattern.indivisible)
    for own in (1 << k for k in range(ceil_log2(least), ceil_log2(max(least, VECTOR_BYTES)) + 1)):
        search = _solve_linear if is_power_of_two(pitch) else _list_row_terms
        maps = (XorMap(each, pitch, own) for each in search(pattern, size, pitch, period, own))
        fitting = (
            x for x in maps if (size if is_power_of_two(pitch) else pitch) % x.map.block == 0
        )
        counted = [(pattern.wavefronts - pattern.count(each.apply, own), each) for each in fitting]
        if counted and (best := max(counted, key=lambda each: each[0]))[0] > 0:
            found[best[1].map] = best
    # Of those that save as much, take the widest chunks that the code has now, and no wider.
    return sorted(found.values(), key=lambda x: (-x[0], abs(x[1].chunk - pattern.widest)))


def _solve_linear(
    pattern: Pattern, size: int, _pitch: int, period: float, chunk: int
) -> Iterator[LinearMap]:
    """Yield the solver's map for rows whose length is a power of two."""
    span = 1 << ceil_log2(size) if period == inf else int(period) & -int(period)
    narrowed = pattern.narrow(chunk)
    unit = min(chunk, *(each.bytes for each in narrowed))
    if span <= LINE or size % chunk:
        return
    tile = Tile(BITS[unit], (1, round_up(span, chunk) // unit))
    accesses = tuple(
        replace(
            x,
            name=str(k),
            tile=tile,
            indices=np.where(x.indices == INACTIVE, INACTIVE, x.indices % span // unit),
        )
        for k, x in enumerate(narrowed)
    )
    with suppress(InputError):
        layout = solve_in_subtiles(Workload(tile, accesses, chunk // unit), tile)
        if layout and layout.strides:
            low = ceil_log2(unit)
            bases = (*IDENTITY.bases[:low], *(each << low for each in layout.index_bases))
            solved = LinearMap((*bases, *IDENTITY.bases[len(bases) :]))
            if not solved.is_identity:
                yield solved
    if size % span:  # the solver's may move an element past the end, so also try what cannot
        base, top = ceil_log2(chunk), ceil_log2(min(size & -size, LINE))
        for bits, shift in product(range(1, top - base + 1), range(1, ceil_log2(span))):
            if shift >= bits and top + shift <= ceil_log2(span):
                yield Swizzle(bits, top - bits, shift).to_map()


def _list_row_terms(
    _: Pattern, size: int, pitch: int, period: float, chunk: int
) -> Iterator[LinearMap]:
    """Yield each way to XOR bits of the row into the column, that keeps it in the row."""
    rows = int(period) // pitch if period < inf else 1 << ceil_log2(size // pitch)
    first, top = ceil_log2(chunk), ceil_log2(min(pitch & -pitch, LINE))
    row_bits = ceil_log2(rows & -rows)
    for base, shift in product(range(first, top), range(_MAX_ROW_SHIFT)):
        for bits in range(1, min(top - base, row_bits - shift) + 1):
            yield Swizzle(bits, base, ceil_log2(pitch) + shift - base).to_map()
