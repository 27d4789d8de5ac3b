"""C's integer expressions as trees: the one form in which an offset is proved, counted, printed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

# Casts, as they are printed, and the NumPy type that behaves the same.
C_TYPES = {
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned": "uint32",
    "long long": "int64",
    "unsigned long long": "uint64",
}

# Binary operators, from the loosest to the tightest.
_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"]
PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS, 1) for op in ops.split()}

# Functions, and how many arguments each takes.
FUNCTIONS = {"min": 2, "max": 2, "__brev": 1, "__popc": 1}


@dataclass(frozen=True)
class Const:
    value: int  # never negative, as in C
    type: str = "int"
    hex: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Var:
    name: str


@dataclass(frozen=True)
class Named:
    """An `int` subexpression that a printer may give a line of its own."""

    name: str
    value: "Expr"


@dataclass(frozen=True)
class Cast:
    type: str
    value: "Expr"


@dataclass(frozen=True)
class Op:
    """An operator or a function applied to its operands. The conditional is `?:`."""

    op: str
    operands: tuple["Expr", ...]


Expr = Const | Var | Named | Cast | Op


def walk(expr: Expr) -> Iterator[Expr]:
    """Yield every node of `expr`, each operand before its user."""
    match expr:
        case Named(value=value) | Cast(value=value):
            yield from walk(value)
        case Op(operands=operands):
            for operand in operands:
                yield from walk(operand)
    yield expr


def variables(expr: Expr) -> set[str]:
    """Return the names that `expr` depends on."""
    return {node.name for node in walk(expr) if isinstance(node, Var)}


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """Return `expr` with each variable that is named in `values` replaced."""
    match expr:
        case Var(name):
            return values.get(name, expr)
        case Named(name, value) | Cast(name, value):
            return type(expr)(name, substitute(value, values))
        case Op(op, operands):
            return Op(op, tuple(substitute(operand, values) for operand in operands))
    return expr


def fold(op: str, terms: Iterable[Expr]) -> Expr:
    """Return the sum or the XOR of `terms`, which is 0 if there are none."""
    first, *rest = [*terms] or [Const(0)]
    return reduce(lambda left, right: Op(op, (left, right)), rest, first)
