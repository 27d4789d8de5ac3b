"""The line of C through which a traced array takes on a layout."""

from math import prod

import numpy as np

from swizgen.expr.printers import to_c
from swizgen.expr.tree import Cast, Const, Expr, Named, Op, Var
from swizgen.layout.layout import ROW, Layout
from swizgen.tracer.arrays import Shared


def macro_for(macro: str, array: Shared, sides: tuple[int, ...], layout: Layout) -> str:
    """It has an argument for each subscript. The layout is of the last `sides`; others repeat it.

    It gives an element. For an array with no type it gives an address, which cannot pass for one.
    """
    dims, variable = array.dims or sides, array.variable or array.name
    names = [*(f"i{k}" for k in range(len(dims) - 2)), "row", "col"]
    names = names if len(dims) > 1 else ["i" if array.type else "byte"]
    names = [name + "_" * (name in variable.split(".")) for name in names]
    outer, inner = names[: -len(sides)], names[-len(sides) :]
    row, col = _flattened(inner[:-1], sides[:-1]), Var(f"({inner[-1]})")
    offset = substituted(layout.tree, row, col)

    if not array.type:
        result = f"((char*)&{variable} + ({to_c(offset)}))"
    elif array.skip is not None:  # it is declared as something else
        start = f"((char*)&{variable} + {array.skip})" if array.skip else f"&{variable}"
        if piece := _flattened(outer, dims):
            offset = Op("+", (Op("*", (piece, Const(prod(sides)))), offset))
        result = f"(({array.type}*){start if array.variable else variable})[{to_c(offset)}]"
    elif row is None:
        result = f"{variable}{_subscripts(*outer, to_c(offset))}"
    elif within := _within_rows(layout):
        result = variable + _subscripts(*names[:-1], to_c(substituted(within, row, col)))
    else:
        result = f"(&{variable}{_subscripts(*outer, *'0' * len(inner))})[{to_c(offset)}]"
    return f"#define {macro}({', '.join(names)}) {result}"


def _subscripts(*texts: str) -> str:
    return "".join(f"[{text}]" for text in texts)


def _flattened(names: list[str], sides: tuple[int, ...]) -> Expr | None:
    """The row-major index for these arguments; None if there are none."""
    index: Expr | None = None
    for name, side in zip(names, sides, strict=False):
        term = Var(f"({name})")
        index = Op("+", (Op("*", (index, Const(side))), term)) if index else term
    return index


def _within_rows(layout: Layout) -> Expr | None:
    """The new column, if every element keeps to its row."""
    rows, cols = layout.tile.rows, layout.tile.cols
    match layout.tree:
        case Op("+", (start, within)) if start == Op("*", (ROW, Const(cols))):
            return within if (layout.offsets() // cols == np.arange(rows)[:, None]).all() else None
    return None


def substituted(expr: Expr, row: Expr | None, col: Expr) -> Expr:
    """With no `row` there is only row 0."""
    match expr:
        case Op("+", (Op("*", (Var("row"), _)), rest)) if row is None:
            return substituted(rest, row, col)
        case Var(name):
            return col if name == "col" else row or Const(0)
        case Named(_, value):
            return substituted(value, row, col)
        case Cast(kind, value):
            return Cast(kind, substituted(value, row, col))
        case Op(op, operands):
            return Op(op, tuple(substituted(each, row, col) for each in operands))
    return expr
