"""The ways to write a layout: a placement, TMA's, CuTe's, Triton's, C, or one `then` another."""

import re
from collections.abc import Mapping
from dataclasses import replace

from swizgen.arithmetic import is_power_of_two, round_up
from swizgen.errors import InputError, unknown
from swizgen.expr.c_syntax import to_c
from swizgen.expr.evaluate import constant
from swizgen.expr.parse import Scope, parse, uncommented
from swizgen.expr.tree import Expr, Named
from swizgen.layout.cute import Xor
from swizgen.layout.formula import ChunkFormula
from swizgen.layout.layout import (
    COL,
    ROW,
    Layout,
    Tile,
    followed_by,
    mapped,
    padded,
    row_major,
    segmented,
    slabs,
)
from swizgen.layout.notation.cute import read_cute, read_swizzle
from swizgen.layout.notation.gluon import read_gluon
from swizgen.layout.storage import storage
from swizgen.layout.tma import tma

_PLACEMENTS = ["row-major", "column-major", "pad:N", "slabs:N"]
_FORMS = [*_PLACEMENTS, "swizzled", "padded", "Swizzle<B,M,S>", "tma:128", "triton:8,1,8"]


def parse_layout(text: str, tile: Tile, constants: Mapping[str, int], chunk: int = 1) -> Layout:
    """The layout that `text` describes. Padding must keep runs of `chunk` elements aligned."""
    text = uncommented(text).replace("\N{RING OPERATOR}", "o")
    if stray := re.search(r"[^ -~]", text):
        raise InputError(f"{stray[0]!a} has no meaning here. Type the layout in plain ASCII.")
    if re.search(r"(?i)(:|\bthen)$", text) and "then" not in constants:
        raise InputError(f"something must follow {text!r:.60}.")
    first, *rest = re.split(r"(?i)\bthen\b", text, maxsplit=1)
    if rest and "then" not in constants:
        placement = _placement(first.strip(" ,"), tile, constants, chunk)
        if placement is None and first.startswith("("):
            placement = read_cute(first.strip(), tile, constants)
        if placement is None:
            raise unknown("placement", first.strip(), _PLACEMENTS)
        if swizzle := read_swizzle(rest[0].strip(), tile, constants):
            return _swizzled(placement, *swizzle)
        return followed_by(placement, _expression(rest[0], placement, constants))
    if placement := _placement(text, tile, constants, chunk):
        return placement
    if match := re.fullmatch(r"tma\s*:(.*?)b?", text, re.IGNORECASE):
        return tma(tile, constant(match[1], constants))
    if swizzle := read_swizzle(text, tile, constants):
        return _swizzled(row_major(tile), *swizzle)
    if layout := read_gluon(text, tile, constants) or read_cute(text, tile, constants):
        return layout
    misspelt = re.match(
        r"(swi|pad|tma|sla|nvmma|triton)\w*|(row|col|column)[-_ ]maj", text, re.IGNORECASE
    )
    stranger = text.isidentifier() and text not in ("row", "col", "index", *constants)
    if stranger or (misspelt and misspelt[0] not in constants):
        raise unknown("layout", text, _FORMS)
    return from_expression(text, tile, constants)


def _placement(text: str, tile: Tile, constants: Mapping[str, int], chunk: int) -> Layout | None:
    if re.fullmatch(r"row[-_ ]?major", text, re.IGNORECASE):
        return aligned_rows(tile, 0, chunk)
    if re.fullmatch(r"col(umn)?[-_ ]?major", text, re.IGNORECASE):
        return slabs(tile, 1)
    if match := re.fullmatch(r"pad\s*:(.*)", text, re.IGNORECASE):
        return aligned_rows(tile, constant(match[1], constants), chunk)
    if match := re.fullmatch(r"slabs?\s*:(.*)", text, re.IGNORECASE):
        columns = constant(match[1], constants)
        if not is_power_of_two(columns):
            raise InputError(f"a slab is a power of two of columns wide, and {columns} is not.")
        return slabs(tile, columns)
    return None


def _swizzled(placement: Layout, xor: Xor, alignment: int) -> Layout:
    layout = mapped(placement, xor.swizzle)
    if alignment == 1:
        return layout
    notation = f"{placement.notation} then {xor.on_bytes(placement.tile.dtype.bits)} bytes"
    return replace(
        layout, notation=notation.removeprefix("row-major then "), address_alignment=alignment
    )


def from_formula(tile: Tile, formula: ChunkFormula) -> Layout:
    """The chunk formula on a tile of any shape."""
    size, chunk = tile.dtype.bytes_in(formula.nx), tile.dtype.bytes_in(formula.v)
    notation = f"{size}-byte swizzle of {chunk}-byte chunks"
    layout = segmented(tile, formula.nx, formula.swizzle, notation)
    return replace(layout, formula=formula, address_alignment=chunk)


def from_expression(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout:
    """A user's C expression in `row`, `col` and `index`."""
    tree = _expression(text, row_major(tile), constants)
    return Layout(tile, tree, storage(tile, tree), to_c(tree, names=True))


def _expression(text: str, placement: Layout, constants: Mapping[str, int]) -> Expr:
    index = Named("index", placement.tree)
    extents = {"rows": placement.tile.rows, "cols": placement.tile.cols}
    scope: Scope = {**extents, **constants, "row": ROW, "col": COL, "index": index}
    # Printed, it may have more parentheses. Emitted files quote that form, so it must read back.
    return parse(to_c(parse(text, scope), names=True), scope)


def aligned_rows(tile: Tile, pad: int, chunk: int) -> Layout:
    """Padded rows, refused if they would misalign runs of `chunk` elements."""
    if pad < 0:
        raise InputError(f"padding cannot be negative, and {pad} is.")
    pitch = tile.cols + pad
    if pitch % chunk and tile.rows > 1:
        raise InputError(
            f"rows {pitch * tile.dtype.bits / 8:.12g} bytes apart would misalign the "
            f"{tile.dtype.bytes_in(chunk)}-byte vectors.\n"
            f"Use pad:{round_up(pitch, chunk) - tile.cols}."
        )
    return padded(tile, pad)
