"""Expressions as Python. They mean what they do in C as long as no value is negative."""

from swizgen.errors import InputError
from swizgen.expr.c_syntax import to_c
from swizgen.expr.tree import Const, Expr, Op, Var

_LOGIC = {"&&": " and ", "||": " or "}


def to_python(expr: Expr) -> str:
    """For C's operators, `min` and `max`.

    >>> from swizgen.expr.parse import parse
    >>> to_python(parse("n < 64 ? n / 8 + 1 : 8", {"n": Var("n")}))
    '((n // 8) + 1) if (n < 64) else 8'
    """

    def operand(child: Expr, parent: str = "") -> str:
        bare = not isinstance(child, Op) or child.op in ("min", "max", parent)
        return to_python(child) if bare else f"({to_python(child)})"

    def truth(child: Expr, parent: str) -> str:
        """Where only that counts, `and` and `or` need no `bool`."""
        if not (isinstance(child, Op) and child.op in _LOGIC):
            return operand(child)
        text = _LOGIC[child.op].join(truth(each, child.op) for each in child.operands)
        return text if child.op == parent else f"({text})"

    match expr:
        case Const(value) | Var(value):
            return str(value)
        case Op("?:", (condition, then, otherwise)):
            return f"{operand(then)} if {operand(condition)} else {operand(otherwise)}"
        case Op("min" | "max" as function, operands):
            return f"{function}({', '.join(map(to_python, operands))})"
        case Op("&&" | "||" as op):
            return f"bool({truth(expr, op)})"
        case Op("!" | "~" | "-" | "+" as op, (only,)):
            return f"{op.replace('!', 'not ')}{operand(only)}"
        case Op(op, (left, right)):
            return f"{operand(left, op * (op in '+*|'))} {op.replace('/', '//')} {operand(right)}"
    raise InputError(f"a launcher cannot compute {to_c(expr)}. Do without casts and intrinsics.")
