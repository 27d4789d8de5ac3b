"""Evaluation of expressions, exactly as C computes them.

A NumPy array's dtype is the C type of its value. What C leaves undefined is an error here.
"""

import operator
import re
from collections.abc import Callable, Mapping

import numpy as np

from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.expr.parse import Scope, parse
from swizgen.expr.printers import launcher_error
from swizgen.expr.tree import C_TYPES, Cast, Const, Expr, Named, Op, Var

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply}
_ALWAYS_DEFINED: dict[str, Callable[[Array, Array], Array]] = {
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}

_SCALAR_FUNCTIONS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "!": operator.not_,
    "min": min,
    "max": max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class UndefinedError(InputError):
    """The expression divides by zero, overflows or shifts too far at some point."""


def evaluate(expr: Expr, values: Mapping[str, Array], where: Array | None = None) -> Array:
    """Return `expr` at each point of the broadcast `values`, as int64.

    Points outside the mask `where` are never undefined, and their values mean nothing.

    >>> evaluate(parse("-7 / x", {"x": Var("x")}), {"x": np.int32([2, 7])}).tolist()
    [-3, -1]
    """
    shape = np.broadcast_shapes((1,), *(value.shape for value in values.values()))
    live = np.array([True]) if where is None else where
    return np.broadcast_to(_evaluate_typed(expr, values, shape, live), shape).astype(np.int64)


def evaluate_unchecked(expr: Expr, values: Mapping[str, Array]) -> Array:
    """Return `expr` in its C type. Where it is undefined, its value means nothing."""
    return _evaluate_typed(expr, values, (), np.array([False]))


def evaluate_constant(text: str, scope: Scope) -> int:
    """Return the value of an expression that has no variables, such as `D / 16`."""
    if re.fullmatch(r"\s*0\d+\s*", text):
        raise InputError(f"C reads {text.strip():.40} as octal. Leave out the leading zero.")
    return int(_evaluate_typed(parse(text, scope), {}, (1,), np.array([True]))[0])


def _evaluate_typed(
    expr: Expr, values: Mapping[str, Array], shape: tuple[int, ...], live: Array
) -> Array:
    with np.errstate(over="ignore"):
        return _Evaluator(values, shape).value(expr, live)


def _promote(value: Array) -> Array:
    return value.astype(np.int32) if value.itemsize < 4 else value


def convert_to_common_type(left: Array, right: Array) -> tuple[Array, Array]:
    """Apply C's usual arithmetic conversions: the wider type wins, then the unsigned one."""
    dtype = max(left.dtype, right.dtype, key=lambda dtype: (dtype.itemsize, dtype.kind == "u"))
    return left.astype(dtype, copy=False), right.astype(dtype, copy=False)


def reverse_bits(word: Array) -> Array:
    """Reverse the low 32 bits of `word`, and keep its type."""
    return sum(((word >> k & 1) << 31 - k for k in range(32)), np.zeros_like(word))


class _Evaluator:
    def __init__(self, values: Mapping[str, Array], shape: tuple[int, ...]) -> None:
        self.values = values
        self.shape = shape

    def value(self, expr: Expr, live: Array) -> Array:
        match expr:
            case Const(value, name):
                return np.array([value], C_TYPES[name])
            case Var(name):
                return self.values[name]
            case Named(_, inner):
                return self.value(inner, live)
            case Cast(name, inner):
                return _promote(self.value(inner, live).astype(C_TYPES[name]))
            case Op("?:", (condition, then, otherwise)):
                holds = self.value(condition, live) != 0
                sides = self.value(then, live & holds), self.value(otherwise, live & ~holds)
                return np.where(holds, *convert_to_common_type(*sides))
            case Op("&&", (left, right)):
                holds = self.value(left, live) != 0
                return _promote(holds & (self.value(right, live & holds) != 0))
            case Op("||", (left, right)):
                holds = self.value(left, live) != 0
                return _promote(holds | (self.value(right, live & ~holds) != 0))
            case Op(op, (operand,)):
                return self.unary(op, self.value(operand, live), live)
            case Op(op, operands):
                left, right = operands
                return self.binary(op, self.value(left, live), self.value(right, live), live)

    def unary(self, op: str, value: Array, live: Array) -> Array:
        match op:
            case "-":
                return self.binary("-", np.zeros(1, value.dtype), value, live)
            case "~":
                return ~value
            case "!":
                return _promote(value == 0)
            case "__popc":
                return _promote(np.bitwise_count(value.astype(np.uint32)))
            case "__brev":
                return reverse_bits(value.astype(np.uint32))
        return value

    def binary(self, op: str, left: Array, right: Array, live: Array) -> Array:
        if op in ("<<", ">>"):
            return self.shift(op, left, right, live)
        left, right = convert_to_common_type(left, right)
        if op in _ALWAYS_DEFINED:
            return _promote(_ALWAYS_DEFINED[op](left, right))
        if op in _ARITHMETIC:
            result: Array = _ARITHMETIC[op](left, right)
            self.forbid_overflow(result, _ARITHMETIC[op](left.astype(float), right), live)
            return result
        self.forbid(live & (right == 0), "divides by zero")
        right = np.where(right == 0, 1, right)
        if min(left.min(initial=0), right.min(initial=0)) >= 0:  # where C and NumPy agree
            return np.asarray(left // right if op == "/" else left - left // right * right)
        remainder: Array = np.fmod(left, right)
        quotient: Array = (left - remainder) // right
        self.forbid_overflow(quotient, left / right, live)
        return quotient if op == "/" else remainder

    def shift(self, op: str, left: Array, count: Array, live: Array) -> Array:
        width = 8 * left.itemsize
        too_far = (count < 0) | (count >= width)
        self.forbid(live & too_far, f"shifts by a count outside 0 to {width - 1}")
        count = np.where(too_far, 0, count).astype(left.dtype)
        if op == ">>":
            return np.asarray(left >> count)
        self.forbid(live & (left < 0), "shifts a negative value left")
        result: Array = left << count
        self.forbid_overflow(result, left * 2.0**count, live)
        return result

    def forbid_overflow(self, result: Array, estimate: Array, live: Array) -> None:
        """Refuse a signed result that wrapped, and so is about 2^width from its float estimate."""
        if result.dtype.kind == "i":
            wrapped = abs(result - estimate) > np.iinfo(result.dtype).max
            self.forbid(live & wrapped, f"overflows a signed {8 * result.itemsize}-bit integer")

    def forbid(self, bad: Array, what: str) -> None:
        if not bad.any():
            return
        point = np.unravel_index(np.broadcast_to(bad, self.shape).argmax(), self.shape)
        at = [f"{k} = {np.broadcast_to(v, self.shape)[point]}" for k, v in self.values.items()]
        raise UndefinedError(f"the expression {what}{' at ' if at else ''}{', '.join(at)}.")


def evaluate_scalar(expr: Expr, values: Mapping[str, int]) -> int:
    """Return `expr` at one point, quickly. This is C's value if nothing is negative or overflows.

    >>> evaluate_scalar(parse("n && 64 / n > 8 ? n : 8", {"n": Var("n")}), {"n": 0})
    8
    """
    if isinstance(expr, Var):
        return values[expr.name]
    if isinstance(expr, Const):
        return expr.value
    if isinstance(expr, Op):
        op, (first, *rest) = expr.op, expr.operands
        if op == "?:":
            return evaluate_scalar(rest[not evaluate_scalar(first, values)], values)
        if op in ("&&", "||"):
            holds = bool(evaluate_scalar(first, values))
            return int(holds if holds == (op == "||") else bool(evaluate_scalar(rest[0], values)))
        if op in _SCALAR_FUNCTIONS and (rest or op == "!"):
            operands = [evaluate_scalar(each, values) for each in expr.operands]
            return int(_SCALAR_FUNCTIONS[op](*operands))
    raise launcher_error(expr)
