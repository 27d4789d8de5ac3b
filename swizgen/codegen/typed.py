"""An offset with C's conversions spelt out, for the languages that do not make them by themselves.

Each part is evaluated on the whole tile. So it is known exactly where 32 signed bits are enough,
where a division can be a shift, and which masks clear nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import Array, ceil_log2, is_power_of_two
from swizgen.errors import InputError
from swizgen.expr.evaluate import balance, unchecked
from swizgen.expr.tree import C_TYPES, Cast, Const, Expr, Named, Op, Var
from swizgen.layout.layout import Layout

INT = "int32"
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
MAX_ELEMENTS = 2**22


@dataclass(frozen=True)
class Node:
    """An operation whose operands have its `type`, and which wraps around.

    The exceptions: a `cast` takes any type, a shift's count is an int, `__popc` gives one, and a
    comparison stands only as the first operand of `?:`.
    """

    op: str
    type: str  # as NumPy and Triton name it
    operands: tuple["Value", ...]
    name: str | None = field(default=None, compare=False)


Value = Node | int | str  # an int is a constant, and a str is `row` or `col`


def type_of(value: Value) -> str:
    return value.type if isinstance(value, Node) and value.op != "__popc" else INT


def nodes(value: Value) -> Iterator[Node]:
    """Each different node once, operands before what uses them."""
    seen: set[Node] = set()

    def visit(each: Value) -> Iterator[Node]:
        if isinstance(each, Node) and each not in seen:
            seen.add(each)
            for operand in each.operands:
                yield from visit(operand)
            yield each

    return visit(value)


def typed(layout: Layout) -> Value:
    """It equals `layout.tree` on every element of the tile."""
    tile = layout.tile
    if tile.elements > MAX_ELEMENTS:
        raise InputError(f"this target takes tiles of up to {MAX_ELEMENTS:,} elements, not {tile}.")
    rows, cols = np.ogrid[: tile.rows, : tile.cols]
    return _known(layout.tree, {"row": rows.astype(INT), "col": cols.astype(INT)}).value


class _Known(NamedTuple):
    """`points` have C's type. So has `value`, unless they fit an int: then it is one."""

    value: Value
    points: Array


def _known(expr: Expr, variables: dict[str, Array]) -> _Known:
    match expr:
        case Const(number, name):
            return _constant(number, C_TYPES[name])
        case Var(name):
            return _settled(name, variables[name])
        case Named(name, inner):
            value, points = _known(inner, variables)
            return _Known(replace(value, name=name) if isinstance(value, Node) else value, points)
        case Cast(name, inner):
            return _converted(_known(inner, variables), C_TYPES[name])
        case Op(op, operands):
            return _applied(op, *(_known(operand, variables) for operand in operands))


def _applied(op: str, *operands: _Known) -> _Known:
    """First, each operator that is not a single instruction is put in terms of those that are."""
    zero, one = _constant(0), _constant(1)
    match op, operands:
        case "+", (only,):
            return only
        case "-", (only,):
            return _applied("-", zero, only)
        case "~", (only,):
            return _applied("^", only, _constant(-1))
        case "!", (only,):
            return _applied("==", only, zero)
        case "&&", (left, right):
            return _applied("?:", left, _applied("!=", right, zero), zero)
        case "||", (left, right):
            return _applied("?:", left, one, _applied("!=", right, zero))
        case "?:", (condition, then, otherwise):
            return _selected(condition, then, otherwise)
        case "/" | "%", (left, right):
            return _divided(op, left, right)
        case "__brev" | "__popc", (only,):
            word = _converted(only, "uint32")
            return _settled(Node(op, "uint32", (_as(word, "uint32"),)), _points(op, word))
    return _binary(op, *operands)


def _binary(op: str, left: _Known, right: _Known) -> _Known:
    points, shifts = _points(op, left, right), op in ("<<", ">>")
    if not shifts:
        common = balance(left.points, right.points)[0].dtype.name
        left, right = _converted(left, common), _converted(right, common)
    for operand in () if op in COMPARISONS else (left, right):
        if (points == operand.points).all():  # the operation changes nothing
            return _Known(operand.value, points)
    narrow = all(map(_fits, (left.points, right.points, points)))
    kind = INT if narrow and not (shifts and right.points.max() >= 32) else left.points.dtype.name
    node = Node(op, kind, (_as(left, kind), _as(right, INT if shifts else kind)))
    return _settled(Node("?:", INT, (node, 1, 0)) if op in COMPARISONS else node, points)


def _divided(op: str, left: _Known, right: _Known) -> _Known:
    by, points = right.value, _points(op, left, right)
    if isinstance(by, int) and is_power_of_two(by) and left.points.min() >= 0:
        left = _converted(left, points.dtype.name)
        if op == "/":
            return _binary(">>", left, _constant(ceil_log2(by)))
        return _binary("&", left, _constant(by - 1, points.dtype.name))
    if not right.points.all():  # in a branch that is not taken; but both will be computed
        right = _selected(right, right, _constant(1))
    return _binary(op, left, right)


def _selected(condition: _Known, then: _Known, otherwise: _Known) -> _Known:
    points = _points("?:", condition, then, otherwise)
    then, otherwise = (_converted(side, points.dtype.name) for side in (then, otherwise))
    for side in (then, otherwise):
        if (points == side.points).all():
            return _settled(side.value, points)
    kind = INT if _fits(then.points) and _fits(otherwise.points) else points.dtype.name
    match condition.value:
        case Node("?:", _, (test, 1, 0)):
            pass
        case value:
            test = Node("!=", type_of(value), (value, 0))
    return _settled(Node("?:", kind, (test, _as(then, kind), _as(otherwise, kind))), points)


def _converted(known: _Known, kind: str) -> _Known:
    """C's conversion. To a char or a short it keeps the low bits, and gives an int."""
    points = known.points.astype(kind)
    if points.itemsize < 4:
        sign = _constant(-np.iinfo(kind).min)
        low = _binary("&", _converted(known, INT), _constant(256**points.itemsize - 1))
        return reduce(lambda value, op: _binary(op, value, sign), "^-", low)
    return _settled(_as(known, INT if _fits(points) else kind), points)


def _as(known: _Known, kind: str) -> Value:
    if isinstance(known.value, int):
        return int(known.points.astype(kind).flat[0])
    return _cast(known.value, kind)


def _cast(value: Value, kind: str) -> Value:
    return value if type_of(value) == kind else Node("cast", kind, (value,))


def _settled(value: Value, points: Array) -> _Known:
    if points.min() == points.max():
        return _Known(int(points.min()), points)
    return _Known(_cast(value, INT) if _fits(points) else value, points)


def _constant(number: int, kind: str = INT) -> _Known:
    return _Known(number, np.array([number], kind))


def _points(op: str, *operands: _Known) -> Array:
    values = {str(number): operand.points for number, operand in enumerate(operands)}
    return unchecked(Op(op, tuple(map(Var, values))), values)


def _fits(points: Array) -> bool:
    return int(points.min()) >= -(2**31) and int(points.max()) < 2**31
