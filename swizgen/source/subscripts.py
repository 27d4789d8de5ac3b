"""This module finds the subscript that a swizzle must change for each access, or why there is none.

A swizzle moves whole chunks. An access survives it if one subscript picks its chunk, and all that
is added afterwards stays inside that chunk.
"""

import re
from collections.abc import Sequence
from functools import reduce
from math import inf
from operator import add
from typing import NamedTuple

from swizgen.arch import LINE
from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.source.ranges import ZERO, Range, exactly
from swizgen.source.syntax import Node, ObstacleError
from swizgen.source.uses import Access, Offset, Region, Uses

MAX_CHUNK = LINE // 2

_EFFECTS = "update_expression", "assignment_expression"
_LOADS = "subscript_expression", "pointer_expression"
_PURE_CALL = re.compile(r"min|max|int|unsigned|static_cast")


class Subscript(NamedTuple):
    """A subscript picks a chunk. With no row, `column` counts from the array, or from a stage."""

    column: Offset
    row: Offset | None
    period: float  # the stages before it are multiples of so many bytes
    first_row: Offset | None = None  # the `[0]` before it, if it is known to stay in that row

    @property
    def nodes(self) -> tuple[Node, Node | None]:
        assert self.column.amount
        return self.column.amount, self.row.amount if self.row else None

    @property
    def may_leave_row(self) -> bool:
        """This is true if the column has known bounds, and they pass the end of its row."""
        column = self.column.bytes
        return bool(self.row and (self.row.target.bytes <= column.high < inf or column.high < 0))

    @property
    def key(self) -> tuple[object, ...]:
        row = self.row or self.first_row
        return self.nodes, self.column.target.bytes, row and row.target.bytes


class Subscripts(NamedTuple):
    found: list[Subscript]
    chunk: int  # bytes that must stay together
    widest: Node | None  # an access that needs that many
    is_cast: bool  # some access is of another size than the rest
    period: float  # a swizzle must repeat after so many bytes

    @property
    def forms(self) -> set[tuple[Node, Node | None, bool]]:
        return {(*each.nodes, bool(each.first_row)) for each in self.found}


def find_subscripts(uses: Uses, region: Region) -> Subscripts:
    """Return the subscripts that a swizzle of a region must change, or raise ObstacleError."""
    accesses = uses.select(region)
    chosen = [_choose(each) for each in accesses]
    by_index = {x.column.amount: x for x, _ in chosen if x}
    for access, (own, _) in zip(accesses, chosen, strict=True):
        if own and own.row and _adds_rows(uses, own.nodes[0], own):
            raise ObstacleError(access.node, "runs past the end of a row")
        for position, offset in enumerate(access.path.offsets):
            if other := by_index.get(offset.amount):
                if not own or own.key != other.key:
                    raise ObstacleError(
                        access.node, "shares a subscript with an access of another kind"
                    )
                uses.require_only_source(access.path, position)
    sizes = [(size, access.node) for access, (_, size) in zip(accesses, chosen, strict=True)]
    chunk, widest = max(sizes, key=lambda each: each[0], default=(1, None))
    period, found = min((x.period for x, _ in chosen if x), default=inf), [*by_index.values()]
    is_cast = (
        len({chunk, *(size for size, _ in sizes), *(x.column.target.bytes for x in found)}) > 1
    )
    return Subscripts(found, chunk, widest, is_cast, period)


def _adds_rows(uses: Uses, term: Node, subscript: Subscript) -> bool:
    """Return whether a column adds whole rows. C++ forbids `a[i][j + WIDTH]`, but it works."""
    assert subscript.row
    node, column, pitch = term.bare, subscript.column, subscript.row.target.bytes
    value = uses.types.integers.evaluate(node, column.frame) * exactly(column.target.bytes)
    if value != ZERO and value.multiple % pitch == 0:
        return True
    terms = node.operands if node.kind == "binary_expression" and node.operator == "+" else []
    return any(_adds_rows(uses, each, subscript) for each in terms)


def require_repeatable(node: Node, may_read: bool = False) -> None:
    """Raise ObstacleError unless a subscript has no effect, and unless `may_read` no load."""
    for each in node.walk():
        is_call = each.kind == "call_expression" and not _PURE_CALL.fullmatch(each.words[0])
        if is_call or each.kind in _EFFECTS or (each.kind in _LOADS and not may_read):
            raise ObstacleError(node, "has a subscript that cannot be evaluated twice")


def add_up(offsets: Sequence[Offset]) -> Range:
    return reduce(add, (each.bytes for each in offsets), ZERO)


def _choose(access: Access) -> tuple[Subscript | None, int]:
    """Return the subscript, which is None at the very start of the array, and the chunk's bytes."""
    offsets = access.path.offsets
    if access.footprint.ldm:
        raise ObstacleError(access.node, "passes it to wmma, which steps through its rows")
    options = []
    for position, column in enumerate(offsets):
        chunk = _find_chunk(access, column.bytes, offsets[position + 1 :])
        if chunk and (subscript := _read_prefix(offsets[:position], column)):
            options.append((subscript, chunk))
    if not options and (chunk := _find_chunk(access, ZERO, offsets)):
        return None, chunk
    if not options:
        size = access.footprint.bytes
        if offsets and not _find_chunk(access, offsets[-1].bytes, ()):
            raise ObstacleError(
                access.node, f"accesses {size} bytes at once, which may lie in two chunks"
            )
        raise ObstacleError(
            access.node,
            "adds to a pointer into the middle of it, so no one subscript picks the element",
        )
    varying = [each for each in options if each[0].column.bytes.value is None]
    own = [x for x in options if x[0].column.expression and x[0].column.expression in access.node]
    return (varying[-1:] or own or options)[0]


def _find_chunk(access: Access, start: Range, later: Sequence[Offset]) -> int | None:
    """Return the least power of two such that an aligned block of that size holds the access."""
    size, rest = access.footprint.bytes, add_up(later)
    if rest.low < 0 or rest.high + size > MAX_CHUNK:
        return None
    chunk = 1 << ceil_log2(int(rest.high) + size)
    is_aligned = start.multiple % chunk == 0 or (rest == ZERO and access.footprint.is_aligned)
    return chunk if is_aligned else None


def _read_prefix(earlier: Sequence[Offset], column: Offset) -> Subscript | None:
    """Return the subscript if all that comes before it is a row, whole stages, or nothing."""
    if column.target.dims or not column.expression or not is_power_of_two(column.target.bytes):
        return None
    moving = [each for each in earlier if each.bytes != ZERO]
    row, period = None, inf
    if moving and len((last := moving[-1]).target.dims) == 1:
        if not (last.expression and last.expression in column.expression):
            return None
        row = moving.pop()
        is_next = any(each.bare is last.expression for each in column.expression.operands)
        if not (is_next or 0 <= column.bytes.low <= column.bytes.high < row.target.bytes):
            return None  # as in `(&a[i][0])[j]`, which people use to go on into the next row
    for each in moving:
        is_stage = len(each.target.dims) > 1
        multiple = each.target.bytes if is_stage else each.bytes.multiple & -each.bytes.multiple
        if multiple <= LINE and not is_stage:
            return None
        period = min(period, multiple)
    first = earlier[-1] if earlier and not row and len(earlier[-1].target.dims) == 1 else None
    is_written = first and first.expression and first.expression in column.expression
    is_inside = first and column.bytes.low >= 0 and column.bytes.high < first.target.bytes
    return Subscript(column, row, period, first if is_written and is_inside else None)
