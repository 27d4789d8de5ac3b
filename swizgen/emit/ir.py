"""A typed IR for an offset, with C's implicit conversions made explicit. PTX and Triton print it.

Each part is evaluated on the whole tile. So it is lowered exactly where 32 signed bits are enough,
where a division can be a shift, and which masks clear nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import Array, ceil_log2, is_power_of_two
from swizgen.errors import InputError
from swizgen.expr.evaluate import convert_to_common_type, evaluate_unchecked
from swizgen.expr.tree import C_TYPES, Cast, Const, Expr, Named, Op, Var
from swizgen.layout.layout import MAX_ENUMERATED, Layout

INT = "int32"
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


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


Value = Node | int | str  # an int is a constant, and a str is a coordinate such as `row`


def type_of(value: Value) -> str:
    return value.type if isinstance(value, Node) and value.op != "__popc" else INT


def walk_nodes(value: Value) -> Iterator[Node]:
    """Yield each different node once, each operand before its user."""
    seen: set[Node] = set()

    def visit(each: Value) -> Iterator[Node]:
        if isinstance(each, Node) and each not in seen:
            seen.add(each)
            for operand in each.operands:
                yield from visit(operand)
            yield each

    return visit(value)


def lower(layout: Layout) -> Value:
    """Return IR that equals `layout.tree` on every element of the tile."""
    tile = layout.tile
    if tile.elements > MAX_ENUMERATED:
        raise InputError(
            f"this target takes tiles of up to {MAX_ENUMERATED:,} elements, not {tile}."
        )
    coordinates = np.indices(tile.shape, INT, sparse=True)
    return _lower(layout.tree, dict(zip(tile.axes, coordinates, strict=True))).value


class _Lowered(NamedTuple):
    """`points` are the value at each element, in C's type. `value` is an int where they fit one."""

    value: Value
    points: Array


def _lower(expr: Expr, variables: dict[str, Array]) -> _Lowered:
    match expr:
        case Const(number, name):
            return _constant(number, C_TYPES[name])
        case Var(name):
            return _simplify(name, variables[name])
        case Named(name, inner):
            value, points = _lower(inner, variables)
            return _Lowered(replace(value, name=name) if isinstance(value, Node) else value, points)
        case Cast(name, inner):
            return _convert(_lower(inner, variables), C_TYPES[name])
        case Op(op, operands):
            return _lower_op(op, *(_lower(operand, variables) for operand in operands))


def _lower_op(op: str, *operands: _Lowered) -> _Lowered:
    """Lower an operator, rewriting any that is not one instruction in terms of those that are."""
    zero, one = _constant(0), _constant(1)
    match op, operands:
        case "+", (only,):
            return only
        case "-", (only,):
            return _lower_op("-", zero, only)
        case "~", (only,):
            return _lower_op("^", only, _constant(-1))
        case "!", (only,):
            return _lower_op("==", only, zero)
        case "&&", (left, right):
            return _lower_op("?:", left, _lower_op("!=", right, zero), zero)
        case "||", (left, right):
            return _lower_op("?:", left, one, _lower_op("!=", right, zero))
        case "?:", (condition, then, otherwise):
            return _lower_select(condition, then, otherwise)
        case "/" | "%", (left, right):
            return _lower_division(op, left, right)
        case "__brev" | "__popc", (only,):
            word = _convert(only, "uint32")
            return _simplify(
                Node(op, "uint32", (_as_type(word, "uint32"),)), _evaluate_op(op, word)
            )
    return _lower_binary(op, *operands)


def _lower_binary(op: str, left: _Lowered, right: _Lowered) -> _Lowered:
    points, shifts = _evaluate_op(op, left, right), op in ("<<", ">>")
    if not shifts:
        common = convert_to_common_type(left.points, right.points)[0].dtype.name
        left, right = _convert(left, common), _convert(right, common)
    for operand in () if op in COMPARISONS else (left, right):
        if (points == operand.points).all():  # the operation changes nothing
            return _Lowered(operand.value, points)
    narrow = all(map(_fits_int, (left.points, right.points, points)))
    kind = INT if narrow and not (shifts and right.points.max() >= 32) else left.points.dtype.name
    node = Node(op, kind, (_as_type(left, kind), _as_type(right, INT if shifts else kind)))
    return _simplify(Node("?:", INT, (node, 1, 0)) if op in COMPARISONS else node, points)


def _lower_division(op: str, left: _Lowered, right: _Lowered) -> _Lowered:
    by, points = right.value, _evaluate_op(op, left, right)
    if isinstance(by, int) and is_power_of_two(by) and left.points.min() >= 0:
        left = _convert(left, points.dtype.name)
        if op == "/":
            return _lower_binary(">>", left, _constant(ceil_log2(by)))
        return _lower_binary("&", left, _constant(by - 1, points.dtype.name))
    if not right.points.all():  # in a branch that is not taken; but both will be computed
        right = _lower_select(right, right, _constant(1))
    return _lower_binary(op, left, right)


def _lower_select(condition: _Lowered, then: _Lowered, otherwise: _Lowered) -> _Lowered:
    points = _evaluate_op("?:", condition, then, otherwise)
    then, otherwise = (_convert(side, points.dtype.name) for side in (then, otherwise))
    for side in (then, otherwise):
        if (points == side.points).all():
            return _simplify(side.value, points)
    kind = INT if _fits_int(then.points) and _fits_int(otherwise.points) else points.dtype.name
    match condition.value:
        case Node("?:", _, (test, 1, 0)):
            pass
        case value:
            test = Node("!=", type_of(value), (value, 0))
    return _simplify(
        Node("?:", kind, (test, _as_type(then, kind), _as_type(otherwise, kind))), points
    )


def _convert(lowered: _Lowered, kind: str) -> _Lowered:
    """Apply C's conversion. To a char or a short it keeps the low bits, and gives an int."""
    points = lowered.points.astype(kind)
    if points.itemsize < 4:
        sign = _constant(-np.iinfo(kind).min)
        low = _lower_binary("&", _convert(lowered, INT), _constant(256**points.itemsize - 1))
        return reduce(lambda value, op: _lower_binary(op, value, sign), "^-", low)
    return _simplify(_as_type(lowered, INT if _fits_int(points) else kind), points)


def _as_type(lowered: _Lowered, kind: str) -> Value:
    if isinstance(lowered.value, int):
        return int(lowered.points.astype(kind).flat[0])
    return _cast(lowered.value, kind)


def _cast(value: Value, kind: str) -> Value:
    return value if type_of(value) == kind else Node("cast", kind, (value,))


def _simplify(value: Value, points: Array) -> _Lowered:
    if points.min() == points.max():
        return _Lowered(int(points.min()), points)
    return _Lowered(_cast(value, INT) if _fits_int(points) else value, points)


def _constant(number: int, kind: str = INT) -> _Lowered:
    return _Lowered(number, np.array([number], kind))


def _evaluate_op(op: str, *operands: _Lowered) -> Array:
    values = {str(number): operand.points for number, operand in enumerate(operands)}
    return evaluate_unchecked(Op(op, tuple(map(Var, values))), values)


def _fits_int(points: Array) -> bool:
    return int(points.min()) >= -(2**31) and int(points.max()) < 2**31
