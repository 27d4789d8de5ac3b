"""Placements as shapes and strides: a coordinate is cut into digits, and each has a stride."""

from collections.abc import Iterable
from math import prod

from swizgen.arithmetic import ceil_div, ceil_log2, is_power_of_two
from swizgen.expr.parse import parse
from swizgen.expr.tree import Expr
from swizgen.layout.layout import COL, ROW, Layout, Tile, row_major

Modes = tuple[tuple[int, int], ...]  # the extent and the stride of each digit, fastest first


def size_of(modes: Modes) -> int:
    return prod(extent for extent, _ in modes)


def cosize_of(modes: Modes) -> int:
    """One more than the largest offset."""
    return 1 + sum((extent - 1) * stride for extent, stride in modes)


def room_for(modes: Modes) -> int:
    """The gap after the last row counts, as it does for `pad:N`."""
    return max([cosize_of(modes), *(extent * stride for extent, stride in modes if extent > 1)])


def coalesced(modes: Iterable[tuple[int, int]]) -> Modes:
    """The same function with the fewest digits.

    >>> coalesced([(2, 1), (1, 7), (4, 2), (3, 64)])
    ((8, 1), (3, 64))
    """
    merged: list[tuple[int, int]] = []
    for extent, stride in modes:
        if merged and stride == prod(merged[-1]):
            merged[-1] = merged[-1][0] * extent, merged[-1][1]
        elif extent > 1:
            merged.append((extent, stride))
    return tuple(merged) or ((1, 0),)


def covering(modes: Iterable[tuple[int, int]], extent: int) -> Modes:
    """`modes`, with the last digit cut down to what `extent` needs."""
    *rest, (_, stride) = coalesced(modes)
    return coalesced([*rest, (ceil_div(extent, size_of(tuple(rest))), stride)])


def repeated(tile: Tile, rows: Modes, cols: Modes, down_first: bool = True) -> tuple[Modes, Modes]:
    """Copies of a piece with these modes, one after another, that cover `tile`."""
    down, across = ceil_div(tile.rows, size_of(rows)), ceil_div(tile.cols, size_of(cols))
    size = cosize_of(rows + cols)
    below, beside = (size, down * size) if down_first else (across * size, size)
    return coalesced([*rows, (down, below)]), coalesced([*cols, (across, beside)])


def strided(tile: Tile, rows: Modes, cols: Modes, notation: str) -> Layout:
    if (coalesced(rows), coalesced(cols)) == row_major_modes(tile):
        return row_major(tile)
    return Layout(tile, weighed((ROW, rows), (COL, cols)), room_for(rows + cols), notation)


def row_major_modes(tile: Tile) -> tuple[Modes, Modes]:
    return coalesced([(tile.rows, tile.cols)]), coalesced([(tile.cols, 1)])


def weighed(*words: tuple[Expr, Modes]) -> Expr:
    """The sum of each word's digits times their strides, the largest stride first."""
    terms, scope = [], {f"w{number}": word for number, (word, _) in enumerate(words)}
    for name, (_, modes) in zip(scope, words, strict=True):
        below, digits = 1, coalesced(modes)
        for extent, stride in digits:
            text = name
            if below > 1:
                text += f" >> {ceil_log2(below)}" if is_power_of_two(below) else f" / {below}"
            if below * extent < size_of(digits):
                rest = f"& {extent - 1:#x}" if is_power_of_two(extent) else f"% {extent}"
                text = f"({text}) {rest}"
            terms += [(stride, f"({text})" + f" * {stride}" * (stride > 1))] * bool(stride)
            below *= extent
    return parse(" + ".join(text for _, text in sorted(terms, reverse=True)) or "0", scope)
