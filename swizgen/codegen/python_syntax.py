"""Expressions as Python. They mean what they do in C as long as no value is negative."""

from swizgen.layout.expr import FUNCTIONS, Const, Expr, Op, Var


def to_python(expr: Expr) -> str:
    """For arithmetic, comparisons, `!` and `?:`.

    >>> from swizgen.layout.parse import parse
    >>> to_python(parse("n < 64 ? n / 8 + 1 : 8", {"n": Var("n")}))
    '((n // 8) + 1) if (n < 64) else 8'
    """

    def operand(child: Expr, parent: str = "") -> str:
        bare = not isinstance(child, Op) or child.op == parent
        return to_python(child) if bare else f"({to_python(child)})"

    match expr:
        case Const(value) | Var(value):
            return str(value)
        case Op("?:", (condition, then, otherwise)):
            return f"{operand(then)} if {operand(condition)} else {operand(otherwise)}"
        case Op("!", (only,)):
            return f"not {operand(only)}"
        case Op(op, (left, right)) if op not in ("&&", "||", *FUNCTIONS):
            return f"{operand(left, op * (op in '+*|'))} {op.replace('/', '//')} {operand(right)}"
    raise ValueError(f"{expr} has no form in Python here.")
