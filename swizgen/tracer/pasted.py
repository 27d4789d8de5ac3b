"""A macro that a kernel's accesses already go through, so that a new layout can go on top of it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from math import prod

from swizgen.errors import InputError
from swizgen.expr.parse import Scope, parse
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Const, Expr, Op
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.layout import COL, ROW, Layout, swizzled
from swizgen.tracer.arrays import Shared
from swizgen.tracer.macro import substituted
from swizgen.tracer.program import Kernel

_COMMENT = re.compile(r"(?s)/\*.*?\*/|//[^\n]*")
_SUBSCRIPT = r"\[([^][]+)\]"


@dataclass(frozen=True)
class Macro:
    name: str
    in_use: bool = False
    definition: str | None = None  # after its name, if there is just one


def macro_of(array: Shared, kernel: Kernel) -> Macro:
    """The one that the kernel's lines use for the array; or else a name that is still free."""
    stem, sources = f"{array.name.replace('.', '_')}_at", kernel.program.built.sources
    texts = {file: _COMMENT.sub(_line_ends, text) for file, text in sources.items()}
    lines = {file: text.split("\n") for file, text in texts.items()}
    places = {place for instr in kernel.code for place in instr.places if place.file in lines}
    own = "\n".join(line for file, number in places for line in lines[file][number - 1 : number])
    whole = "\n".join(texts.values()).replace("\\\n", "")
    if used := re.findall(rf"\b({re.escape(stem)}\d*)\s*\(", own):
        found = set(re.findall(rf"(?m)^\s*#\s*define\s+{re.escape(min(used))}(\(.*)", whole))
        return Macro(min(used), True, found.pop() if len(found) == len(set(used)) == 1 else None)
    names = (stem + str(k) * (k > 1) for k in count(1))
    return Macro(next(name for name in names if not re.search(rf"\b{re.escape(name)}\b", whole)))


def on_top(macro: Macro, array: Shared, sides: tuple[int, ...], layout: Layout) -> Layout | None:
    """The macro's map, and then `layout`. None if its definition cannot be read."""
    from swizgen.proof.equality import same_map  # it needs SymPy, which is slow to import

    tile = layout.tile
    with suppress(InputError):
        if first := _offset_in(macro.definition or "", array.dims or sides, sides):
            row, col = (Op(op, (first, Const(tile.cols))) for op in "/%")
            tree = substituted(layout.tree, *((row, col) if tile.rows > 1 else (None, first)))
            both = Layout(tile, tree, tile.elements, to_c(tree))
            neat = swizzled(tile, Swizzle(both.images))
            return neat if same_map(both, neat) else both
    return None


def _offset_in(definition: str, dims: tuple[int, ...], sides: tuple[int, ...]) -> Expr | None:
    """In `row` and `col` of the last `sides`, for any of the forms that `macro_for` writes."""
    listed, _, body = definition[1:].partition(")")
    parameters, subscripts = re.findall(r"\w+", listed), re.findall(_SUBSCRIPT, body)
    subscripts = subscripts or re.findall(r"&\s*[\w.]+\s*\+(.*)\)\s*$", body)  # an address
    if len(parameters) != len(dims) or len(subscripts) not in (1, len(dims), len(dims) + 1):
        return None
    strides = [prod(dims[k + 1 :]) for k in range(len(dims))] if subscripts[1:] else []
    pairs = zip(subscripts, [*strides, 1], strict=False)
    text = " + ".join(f"({each})" + f" * {stride}" * (stride > 1) for each, stride in pairs)
    digits = [f"row / {prod(sides[k + 1 : -1])} % {side}" for k, side in enumerate(sides[:-1])]
    values = [*["0"] * (len(dims) - len(sides)), *(["row"] if len(sides) == 2 else digits), "col"]
    scope: Scope = {
        name: parse(value, {"row": ROW, "col": COL})
        for name, value in zip(parameters, values, strict=True)
    }
    return parse(text, scope)


def _line_ends(comment: re.Match[str]) -> str:
    return " " + "\n" * comment[0].count("\n")
