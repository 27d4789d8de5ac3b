"""This module writes the C macro that applies a layout, and reads one that was pasted in."""

import re
from contextlib import suppress
from itertools import count
from math import prod
from typing import NamedTuple

from swizgen.errors import InputError
from swizgen.expr.parse import parse
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Cast, Const, Expr, Named, Op, Var, fold
from swizgen.layout.gf2 import LinearMap
from swizgen.layout.layout import Layout, opaque, row_major
from swizgen.layout.strides import Strides
from swizgen.trace.arrays import SharedArray
from swizgen.trace.kernel import Kernel

_COMMENT = re.compile(r"(?s)/\*.*?\*/|//[^\n]*")

Dims = tuple[int, ...]


class Macro(NamedTuple):
    name: str
    in_use: bool = False  # the kernel's accesses already go through it
    definition: str | None = None  # the text after its name, if it is defined just once


def format_macro(
    macro: str, array: SharedArray, tile_dims: Dims, layout: Layout, run: int = 1
) -> str:
    """Return a macro with a parameter for each subscript, which lays out the last `tile_dims`.

    The offset in each `run` of elements is added last, or the compiler would stop merging them.
    """
    dims, variable = array.dims or tile_dims, array.variable or array.name
    names = [*(f"i{k}" for k in range(len(dims) - 2)), "row", "col"] if len(dims) > 1 else ["i"]
    names = [f"{name}_" if name in re.findall(r"\w+", variable) else name for name in names]
    outer, inner = names[: -len(tile_dims)], names[-len(tile_dims) :]
    row, col = _linearize(inner[:-1], tile_dims[:-1]), Var(f"({inner[-1]})")

    def apply(expr: Expr) -> Expr:
        if run == 1:
            return _substitute(expr, row, col)
        low = Op("&", (col, Const(run - 1)))
        return Op("+", (_substitute(expr, row, Op("-", (col, low))), low))

    offset = apply(layout.tree)
    if array.view_offset is not None:  # it is declared as something else
        at = array.view_offset
        start = f"((char*)&{variable} + {at})" if at else f"&{variable}"
        if tile_index := _linearize(outer, dims):
            offset = Op("+", (Op("*", (tile_index, Const(prod(tile_dims)))), offset))
        result = f"(({array.type}*){start})[{to_c(offset)}]"
    elif row is None:
        result = _subscript(variable, *outer, to_c(offset))
    elif new_col := layout.column_expression():
        result = _subscript(variable, *names[:-1], to_c(apply(new_col)))
    else:
        result = f"(&{_subscript(variable, *outer, *('0' for _ in inner))})[{to_c(offset)}]"
    return f"#define {macro}({', '.join(names)}) {result}"


def _subscript(variable: str, *indices: str) -> str:
    return variable + "".join(f"[{index}]" for index in indices)


def _linearize(names: list[str], dims: Dims) -> Expr | None:
    """Return the row-major index for these subscripts, or None if there are none."""
    index: Expr | None = None
    for name, dim in zip(names, dims, strict=False):
        term = Var(f"({name})")
        index = Op("+", (Op("*", (index, Const(dim))), term)) if index else term
    return index


def _substitute(expr: Expr, row: Expr | None, col: Expr) -> Expr:
    """Replace the variables `row` and `col`. With no `row`, there is only row 0."""
    match expr:
        case Op("+", (Op("*", (Var("row"), _)), rest)) if row is None:
            return _substitute(rest, row, col)
        case Var(name):
            return col if name == "col" else row or Const(0)
        case Named(_, value):
            return _substitute(value, row, col)
        case Cast(kind, value):
            return Cast(kind, _substitute(value, row, col))
        case Op(op, operands):
            return Op(op, tuple(_substitute(each, row, col) for each in operands))
    return expr


def find_macro(array: SharedArray, kernel: Kernel) -> Macro:
    """Return the macro that the kernel's lines use for the array, or else an unused name."""
    stem, sources = f"{array.name.replace('.', '_')}_at", kernel.build.sources
    texts = {
        file: _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text)
        for file, text in sources.items()
    }
    lines = {file: text.split("\n") for file, text in texts.items()}
    compiled = {line for instr in kernel.code for line in instr.lines if line.file in lines}
    own = "\n".join(line for file, number in compiled for line in lines[file][number - 1 : number])
    whole = "\n".join(texts.values()).replace("\\\n", "")
    if used := re.findall(rf"\b({re.escape(stem)}\d*)\s*\(", own):
        found = set(re.findall(rf"(?m)^\s*#\s*define\s+{re.escape(min(used))}(\(.*)", whole))
        return Macro(min(used), True, found.pop() if len(found) == len(set(used)) == 1 else None)
    names = (f"{stem}{k}" if k > 1 else stem for k in count(1))
    return Macro(next(name for name in names if not re.search(rf"\b{re.escape(name)}\b", whole)))


def compose_with_macro(
    macro: Macro, array: SharedArray, tile_dims: Dims, layout: Layout
) -> Layout | None:
    """Return the macro's map followed by `layout`, or None if the macro cannot be parsed."""
    tile = layout.tile
    with suppress(InputError):
        if first := _parse_macro(macro.definition or "", array.dims or tile_dims, tile_dims):
            row, col = (Op(op, (first, Const(tile.cols))) for op in "/%")
            tree = _substitute(layout.tree, *((row, col) if tile.rows > 1 else (None, first)))
            both = opaque(tile, tree, tile.elements)
            linear = row_major(tile).with_swizzle(LinearMap(both.index_bases))
            return linear if both.is_same_map(linear) else both
    return None


def _parse_macro(definition: str, dims: Dims, tile_dims: Dims) -> Expr | None:
    """Return the offset in the tile's `row` and `col`, for any macro that --solve has written."""
    head, _, body = definition[1:].partition(")")
    parameters, subscripts = re.findall(r"\w+", head), re.findall(r"\[([^][]+)\]", body)
    subscripts = subscripts or re.findall(r"&\s*[\w.]+\s*\+(.*)\)\s*$", body)  # an address
    if len(parameters) != len(dims) or len(subscripts) not in (1, len(dims), len(dims) + 1):
        return None
    values: list[Expr] = [Const(0) for _ in dims[len(tile_dims) :]]
    for k, dim in enumerate(tile_dims[:-1]):
        split = Op("%", (Op("/", (Var("row"), Const(prod(tile_dims[k + 1 : -1])))), Const(dim)))
        values.append(Var("row") if len(tile_dims) == 2 else split)
    scope = dict(zip(parameters, [*values, Var("col")], strict=True))
    indices = [parse(subscript, scope) for subscript in subscripts]
    if len(indices) == 1:
        return indices[0]
    return fold("+", [Strides.row_major(dims).crd2idx(indices[: len(dims)]), *indices[len(dims) :]])
