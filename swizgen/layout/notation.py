"""The ways to write a layout: `row-major`, `pad:N`, `Swizzle<B,M,S>`, `tma:N`, or C."""

import re
from collections.abc import Mapping
from dataclasses import replace

from swizgen.errors import InputError, unknown
from swizgen.layout.c_syntax import to_c
from swizgen.layout.evaluate import UndefinedError, constant
from swizgen.layout.expr import Cast, Expr, Named, Op, variables
from swizgen.layout.formula import ChunkFormula
from swizgen.layout.layout import (
    COL,
    ROW,
    Layout,
    Tile,
    padded,
    round_up,
    row_major,
    segmented,
    swizzled,
)
from swizgen.layout.parse import parse
from swizgen.layout.swizzle import Swizzle, width

TMA_MODES = (128, 64, 32)

_FORMS = ["row-major", "swizzled", "padded", "pad:N", "Swizzle<B,M,S>", "tma:128"]


def parse_layout(text: str, tile: Tile, constants: Mapping[str, int], chunk: int = 1) -> Layout:
    """The layout that `text` describes. Padding must keep runs of `chunk` elements aligned."""
    text = text.strip()
    if re.fullmatch(r"row[-_ ]?major", text, re.IGNORECASE):
        return _aligned_rows(tile, 0, chunk)
    if match := re.fullmatch(r"pad\s*:(.*)", text, re.IGNORECASE):
        return _aligned_rows(tile, constant(match[1], constants), chunk)
    if match := re.fullmatch(r"tma\s*:(.*?)b?", text, re.IGNORECASE):
        return tma(tile, constant(match[1], constants))
    if match := re.fullmatch(r"(?:cute::)?sw(?:izzle)?\s*<(.*)>(?:\{\})?", text, re.IGNORECASE):
        numbers = [constant(part, constants) for part in match[1].split(",")]
        if len(numbers) != 3:
            raise InputError(f"Swizzle<B,M,S> takes three numbers, not {len(numbers)}.")
        return swizzled(tile, Swizzle.from_cute(*numbers))
    misspelt = re.match(r"(swi|pad|tma)\w*|(row|col|column)[-_ ]maj", text, re.IGNORECASE)
    if misspelt and misspelt[0] not in constants:
        raise unknown("layout", text, _FORMS)
    return from_expression(text, tile, constants)


def from_formula(tile: Tile, formula: ChunkFormula) -> Layout:
    """The chunk formula on a tile of any shape."""
    size, chunk = formula.nx * tile.dtype.bytes, formula.v * tile.dtype.bytes
    notation = f"{size}-byte swizzle of {chunk}-byte chunks"
    return replace(segmented(tile, formula.nx, formula.swizzle, notation), formula=formula)


def tma(tile: Tile, mode: int) -> Layout:
    """A TMA swizzle mode: 16-byte chunks, XORed with the number of their 128-byte line."""
    if mode not in TMA_MODES:
        raise InputError(f"TMA swizzles 32, 64 or 128 bytes, not {mode}.")
    segment = mode // tile.dtype.bytes
    if tile.cols < segment:
        raise InputError(
            f"tma:{mode} needs rows of at least {mode} bytes, "
            f"and these have {tile.cols * tile.dtype.bytes}."
        )
    if tile.cols > segment and tile.rows % 8:
        raise InputError(f"tma:{mode} aligns each slab only if the rows are a multiple of 8.")
    swizzle = Swizzle.from_cute(width(mode // 16), width(16 // tile.dtype.bytes), 3)
    return segmented(tile, segment, swizzle, f"tma:{mode}")


def from_expression(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout:
    """A user's C expression in `row`, `col` and `index`."""
    index = Named("index", row_major(tile).tree)
    extents = {"rows": tile.rows, "cols": tile.cols}
    tree = parse(text, {**extents, **constants, "row": ROW, "col": COL, "index": index})
    return Layout(tile, tree, _storage(tile, tree), to_c(tree, names=True))


def _aligned_rows(tile: Tile, pad: int, chunk: int) -> Layout:
    if pad < 0:
        raise InputError(f"padding cannot be negative, and {pad} is.")
    pitch = tile.cols + pad
    if pitch % chunk and tile.rows > 1:
        size = tile.dtype.bytes
        raise InputError(
            f"rows {pitch * size} bytes apart would misalign the {chunk * size}-byte vectors.\n"
            f"Use pad:{round_up(pitch, chunk) - tile.cols}."
        )
    return padded(tile, pad)


def _storage(tile: Tile, tree: Expr) -> int:
    """The elements that an expression may use: padding asks for room, and XOR never does.

    That is the span from the first element to the last with the XORs taken out, in whole rows.
    So `row * 33 + col` gets 33 for each row, while an XOR that strays past the end is caught.
    """
    plain = replace(row_major(tile), tree=_without_xor(tree))
    try:
        first, last = plain.offset(0, 0), plain.offset(tile.rows - 1, tile.cols - 1)
        pitch = max(plain.offset(min(1, tile.rows - 1), 0) - first, 1)
    except UndefinedError:  # the proof says where
        return tile.elements
    span: int = last - first + 1
    return tile.elements if span <= tile.elements else round_up(span, pitch)


def _without_xor(expr: Expr) -> Expr:
    """`expr` with each XOR replaced by the side that is being swizzled."""
    match expr:
        case Op("^", sides):
            return _without_xor(max(sides, key=_swizzled_side))
        case Op(op, operands):
            return Op(op, tuple(map(_without_xor, operands)))
        case Cast(name, inner):
            return Cast(name, _without_xor(inner))
    return expr


def _swizzled_side(side: Expr) -> tuple[bool, bool]:
    """A key is masked, and seldom involves the column; what it swizzles is the other way round."""
    masked = isinstance(side, Op) and side.op in ("&", ">>", "<<")
    return "col" in variables(side), not masked
