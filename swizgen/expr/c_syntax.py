"""Expression trees back to C text. Parsing the text gives the same tree."""

from swizgen.expr.tree import FUNCTIONS, PRECEDENCE, Cast, Const, Expr, Named, Op, Var, walk

_SUFFIXES = {"int": "", "unsigned": "u", "long long": "ll", "unsigned long long": "ull"}


def to_c(expr: Expr, *, names: bool = False) -> str:
    """`expr` in C. With `names`, a named subexpression is printed as its name.

    >>> from swizgen.expr.parse import parse
    >>> to_c(parse("((a * 32)) + (a ^ a >> 3 & 0x18)", {"a": Var("a")}))
    'a * 32 + (a ^ ((a >> 3) & 0x18))'
    """

    def operand(child: Expr, parent: str = "", *, left: bool = False) -> str:
        while isinstance(child, Named) and not names:
            child = child.value
        text = to_c(child, names=names)
        return text if _stands_bare(child, parent, left) else f"({text})"

    match expr:
        case Const(value, name, in_hex):
            return f"{value:{'#x' if in_hex else 'd'}}{_SUFFIXES[name]}"
        case Var(name):
            return name
        case Named(name, inner):
            return name if names else to_c(inner)
        case Cast(name, inner):
            return f"({name}){operand(inner)}"
        case Op(op, arguments) if op in FUNCTIONS:
            return f"{op}({', '.join(to_c(argument, names=names) for argument in arguments)})"
        case Op(op, (only,)):
            return op + operand(only)
        case Op(op, (left, right)):
            return f"{operand(left, op, left=True)} {op} {operand(right, op)}"
        case Op(_, operands):
            condition, then, otherwise = operands
            chained = isinstance(otherwise, Op) and otherwise.op == "?:"
            rest = to_c(otherwise, names=names) if chained else operand(otherwise)
            return f"{operand(condition)} ? {operand(then)} : {rest}"


def definitions(expr: Expr) -> dict[str, str]:
    """The C text of each named subexpression, in an order in which they can be declared."""
    named = (node for node in walk(expr) if isinstance(node, Named))
    return {node.name: to_c(node.value, names=True) for node in named}


def _stands_bare(child: Expr, parent: str, left: bool) -> bool:
    """Only arithmetic leans on precedence: nobody remembers how `^` ranks against `>>`."""
    if not isinstance(child, Op) or child.op in FUNCTIONS:
        return True
    if len(child.operands) == 1:
        return bool(parent) and child.op != "!"
    if child.op == "?:" or not parent:
        return False
    if PRECEDENCE[parent] >= PRECEDENCE["+"]:
        return PRECEDENCE[child.op] + left > PRECEDENCE[parent]
    return left and child.op == parent and parent in ("^", "&", "|", "&&", "||")
