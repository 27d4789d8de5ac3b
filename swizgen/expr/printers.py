"""Printers from expression trees to C and to Python."""

from collections.abc import Mapping

from swizgen.errors import InputError
from swizgen.expr.tree import FUNCTIONS, PRECEDENCE, Cast, Const, Expr, Named, Op, Var, walk

_SUFFIXES = {"int": "", "unsigned": "u", "long long": "ll", "unsigned long long": "ull"}

_LOGIC = {"&&": " and ", "||": " or "}


def to_c(expr: Expr, *, names: bool = False, functions: Mapping[str, str] = {}) -> str:
    """Return `expr` in C. With `names`, a named subexpression is printed as its name.

    `functions` gives other names to call functions by.

    >>> from swizgen.expr.parse import parse
    >>> to_c(parse("((a * 32)) + (a ^ a >> 3 & 0x18)", {"a": Var("a")}))
    'a * 32 + (a ^ ((a >> 3) & 0x18))'
    """

    def operand(child: Expr, parent: str = "", *, left: bool = False) -> str:
        while isinstance(child, Named) and not names:
            child = child.value
        text = to_c(child, names=names, functions=functions)
        return text if _needs_no_parentheses(child, parent, left) else f"({text})"

    match expr:
        case Const(value, name, in_hex):
            return f"{value:{'#x' if in_hex else 'd'}}{_SUFFIXES[name]}"
        case Var(name):
            return name
        case Named(name, inner):
            return name if names else to_c(inner, functions=functions)
        case Cast(name, inner):
            return f"({name}){operand(inner)}"
        case Op(op, arguments) if op in FUNCTIONS:
            texts = (to_c(argument, names=names, functions=functions) for argument in arguments)
            return f"{functions.get(op, op)}({', '.join(texts)})"
        case Op(op, (only,)):
            return op + operand(only)
        case Op(op, (left, right)):
            return f"{operand(left, op, left=True)} {op} {operand(right, op)}"
        case Op(_, operands):
            condition, then, otherwise = operands
            chained = isinstance(otherwise, Op) and otherwise.op == "?:"
            rest = (
                to_c(otherwise, names=names, functions=functions) if chained else operand(otherwise)
            )
            return f"{operand(condition)} ? {operand(then)} : {rest}"


def definitions(expr: Expr, functions: Mapping[str, str]) -> dict[str, str]:
    """Return the C text of each named subexpression, in an order that they can be declared in."""
    named = (node for node in walk(expr) if isinstance(node, Named))
    return {node.name: to_c(node.value, names=True, functions=functions) for node in named}


def _needs_no_parentheses(child: Expr, parent: str, left: bool) -> bool:
    """Rely on precedence only in arithmetic: nobody remembers how `^` ranks against `>>`."""
    if not isinstance(child, Op) or child.op in FUNCTIONS:
        return True
    if len(child.operands) == 1:
        return bool(parent) and child.op != "!"
    if child.op == "?:" or not parent:
        return False
    if PRECEDENCE[parent] >= PRECEDENCE["+"]:
        return PRECEDENCE[child.op] + left > PRECEDENCE[parent]
    return left and child.op == parent and parent in ("^", "&", "|", "&&", "||")


def to_python(expr: Expr) -> str:
    """Return `expr` in Python. It means the same as in C as long as no value is negative.

    >>> from swizgen.expr.parse import parse
    >>> to_python(parse("n < 64 ? n / 8 + 1 : 8", {"n": Var("n")}))
    '((n // 8) + 1) if (n < 64) else 8'
    """

    def operand(child: Expr, parent: str = "") -> str:
        bare = not isinstance(child, Op) or child.op in ("min", "max", parent)
        return to_python(child) if bare else f"({to_python(child)})"

    def condition_text(child: Expr, parent: str) -> str:
        """Print a value that is only tested, so that `and` and `or` need no `bool`."""
        if not (isinstance(child, Op) and child.op in _LOGIC):
            return operand(child)
        text = _LOGIC[child.op].join(condition_text(each, child.op) for each in child.operands)
        return text if child.op == parent else f"({text})"

    match expr:
        case Const(value) | Var(value):
            return str(value)
        case Op("?:", (condition, then, otherwise)):
            return f"{operand(then)} if {operand(condition)} else {operand(otherwise)}"
        case Op("min" | "max" as function, operands):
            return f"{function}({', '.join(map(to_python, operands))})"
        case Op("&&" | "||" as op):
            return f"bool({condition_text(expr, op)})"
        case Op("!" | "~" | "-" | "+" as op, (only,)):
            return f"{op.replace('!', 'not ')}{operand(only)}"
        case Op(op, (left, right)):
            chained = op if op in "+*|" else ""
            return f"{operand(left, chained)} {op.replace('/', '//')} {operand(right)}"
    raise launcher_error(expr)


def launcher_error(expr: Expr) -> InputError:
    return InputError(f"a launcher cannot compute {to_c(expr)}. Do without casts and intrinsics.")
