"""The ways to write a layout: `row-major`, `pad:N`, `Swizzle<B,M,S>`, `tma:N`, or C."""

import re
from collections.abc import Mapping
from dataclasses import replace

from swizgen.errors import InputError, unknown
from swizgen.layout.c_syntax import to_c
from swizgen.layout.evaluate import constant
from swizgen.layout.expr import Named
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
from swizgen.layout.storage import storage
from swizgen.layout.swizzle import Swizzle, width

TMA_MODES = (128, 64, 32)

_FORMS = ["row-major", "swizzled", "padded", "pad:N", "Swizzle<B,M,S>", "tma:128"]


def parse_layout(text: str, tile: Tile, constants: Mapping[str, int], chunk: int = 1) -> Layout:
    """The layout that `text` describes. Padding must keep runs of `chunk` elements aligned."""
    text = text.strip()
    if re.fullmatch(r"row[-_ ]?major", text, re.IGNORECASE):
        return aligned_rows(tile, 0, chunk)
    if match := re.fullmatch(r"pad\s*:(.*)", text, re.IGNORECASE):
        return aligned_rows(tile, constant(match[1], constants), chunk)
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
    layout = segmented(tile, formula.nx, formula.swizzle, notation)
    return replace(layout, formula=formula, alignment=chunk)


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
    # The hardware swizzles addresses, so the tile must start where the pattern does.
    return replace(segmented(tile, segment, swizzle, f"tma:{mode}"), alignment=8 * mode)


def from_expression(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout:
    """A user's C expression in `row`, `col` and `index`."""
    index = Named("index", row_major(tile).tree)
    extents = {"rows": tile.rows, "cols": tile.cols}
    tree = parse(text, {**extents, **constants, "row": ROW, "col": COL, "index": index})
    return Layout(tile, tree, storage(tile, tree), to_c(tree, names=True))


def aligned_rows(tile: Tile, pad: int, chunk: int) -> Layout:
    """Padded rows, refused if they would misalign runs of `chunk` elements."""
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
