"""How much memory a user's expression asks for: padding asks for room, and XOR never does."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from swizgen.arithmetic import Array, round_up
from swizgen.expr.evaluate import evaluate
from swizgen.expr.tree import Cast, Expr, Op
from swizgen.layout.layout import Tile

_MAX_READINGS = 64


def storage(tile: Tile, tree: Expr) -> int:
    """The span of the offsets with the XORs taken out, in whole rows; at least the tile's size.

    So `row * 33 + col` gets 33 elements for each row, while an XOR that strays past the end is
    caught. Of an XOR's two sides, the one being swizzled is the one that keeps elements apart.
    Only the tile's corners are sampled, which is safe: the proof holds every offset to this size.
    """
    corners = {"row": _ends(tile.rows, 16)[:, None], "col": _ends(tile.cols, 256)}
    unchecked = np.array([False])  # the proof reports what is undefined
    readings = islice(_without_xor(tree), _MAX_READINGS)
    plain = max(
        (evaluate(reading, corners, unchecked) for reading in readings),
        key=lambda offsets: (len(np.unique(offsets)), -_span(offsets)),
    )
    if _span(plain) <= tile.elements:
        return tile.elements
    row_ends = plain[:2].max(axis=1)
    return round_up(_span(plain), max(_span(row_ends) - 1, 1))


def _ends(extent: int, count: int) -> Array:
    """The first and the last `count` numbers below `extent`."""
    first = np.arange(min(count, extent), dtype=np.int32)
    return np.union1d(first, extent - 1 - first)


def _span(offsets: Array) -> int:
    return int(offsets.max()) - int(offsets.min()) + 1


def _without_xor(expr: Expr) -> Iterator[Expr]:
    """Each way to replace every XOR in `expr` by one of its sides."""
    match expr:
        case Op("^", sides):
            for side in sides:
                yield from _without_xor(side)
        case Op(op, operands):
            choices = (islice(_without_xor(operand), _MAX_READINGS) for operand in operands)
            yield from (Op(op, chosen) for chosen in product(*choices))
        case Cast(name, inner):
            yield from (Cast(name, chosen) for chosen in _without_xor(inner))
        case _:
            yield expr
