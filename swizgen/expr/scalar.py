"""An expression's value at one point, far sooner than `evaluate` gives it.

It is C's value as long as no operand is negative and nothing overflows.
"""

import operator
from collections.abc import Callable, Mapping

from swizgen.errors import InputError
from swizgen.expr.c_syntax import to_c
from swizgen.expr.tree import Const, Expr, Op, Var

_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "floordiv", "%": "mod", "&": "and_", "|": "or_"}
_NAMES |= {"^": "xor", "<<": "lshift", ">>": "rshift", "!": "not_"}
_NAMES |= {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_FUNCTIONS: dict[str, Callable[..., int]] = {"min": min, "max": max}
_FUNCTIONS |= {op: getattr(operator, name) for op, name in _NAMES.items()}


def scalar(expr: Expr, values: Mapping[str, int]) -> int:
    """
    >>> from swizgen.expr.parse import parse
    >>> scalar(parse("n && 64 / n > 8 ? n : 8", {"n": Var("n")}), {"n": 0})
    8
    """
    if isinstance(expr, Var):
        return values[expr.name]
    if isinstance(expr, Const):
        return expr.value
    if isinstance(expr, Op):
        op, (first, *rest) = expr.op, expr.operands
        if op == "?:":
            return scalar(rest[not scalar(first, values)], values)
        if op in ("&&", "||"):
            holds = bool(scalar(first, values))
            return int(holds if holds == (op == "||") else bool(scalar(rest[0], values)))
        if op in _FUNCTIONS and (rest or op == "!"):
            return int(_FUNCTIONS[op](*[scalar(each, values) for each in expr.operands]))
    raise InputError(f"a launcher cannot compute {to_c(expr)}. Do without casts and intrinsics.")
