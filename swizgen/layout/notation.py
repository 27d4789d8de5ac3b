"""Read a layout from text: a placement, TMA's, CuTe's, Triton's, C, or one `then` another."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product

import numpy as np

from swizgen.arithmetic import Array, is_power_of_two, round_up
from swizgen.errors import InputError, unknown_name_error
from swizgen.expr.evaluate import evaluate, evaluate_constant
from swizgen.expr.parse import Scope, parse, strip_comments
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Cast, Expr, Named, Op, Var
from swizgen.layout.cute_text import read_cute, read_swizzle
from swizgen.layout.formula import ChunkFormula
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.gluon_text import read_gluon
from swizgen.layout.layout import Layout, column_major, opaque, padded, row_major, segmented, slabs
from swizgen.layout.tile import Tile
from swizgen.layout.tma import Mode, tma_layout

_MAX_READINGS = 64  # of an expression without its XORs

_PLACEMENTS = ["row-major", "column-major", "pad:N", "slabs:N"]
_FORMS = [*_PLACEMENTS, "swizzled", "padded", "Swizzle<B,M,S>", "tma:128", "triton:8,1,8"]


def parse_layout(text: str, tile: Tile, constants: Mapping[str, int], chunk: int = 1) -> Layout:
    """Return the layout that `text` gives. Padding must keep runs of `chunk` elements aligned."""
    text = strip_comments(text)
    if stray := re.search(r"[^ -~]", text):
        raise InputError(f"{stray[0]!a} has no meaning here. Type the layout in plain ASCII.")
    if re.search(r"(?i)(:|\bthen)$", text) and "then" not in constants:
        raise InputError(f"something must follow {text!r:.60}.")
    first, *rest = re.split(r"(?i)\bthen\b", text, maxsplit=1)
    if rest and "then" not in constants:
        placement = _read_placement(first.strip(" ,"), tile, constants, chunk)
        if placement is None and first.startswith("("):
            placement = read_cute(first.strip(), tile, constants)
        if placement is None or placement.stages > 1:
            raise unknown_name_error("placement", first.strip(), _PLACEMENTS)
        if swizzle := read_swizzle(rest[0].strip(), tile.dtype, constants):
            return _apply_swizzle(placement, *swizzle)
        return placement.with_expression(_parse_offset(rest[0], placement, constants))
    if placement := _read_placement(text, tile, constants, chunk):
        return placement
    if match := re.fullmatch(r"tma\s*:(.*?)b?(_atom_32b)?", text, re.IGNORECASE):
        span = evaluate_constant(match[1], constants)
        return tma_layout(tile, Mode(span, 32 if match[2] else 16))
    if swizzle := read_swizzle(text, tile.dtype, constants):
        return _apply_swizzle(row_major(tile), *swizzle)
    if layout := read_gluon(text, tile, constants) or read_cute(text, tile, constants):
        return layout
    misspelt = re.match(r"(?i)(swi|pad|tma|sla|nvmma|triton)\w*|(row|col|column)[-_ ]maj", text)
    is_unknown_name = text.isidentifier() and text not in (*tile.axes, "index", *constants)
    if is_unknown_name or (misspelt and misspelt[0] not in constants):
        raise unknown_name_error("layout", text, _FORMS)
    return from_expression(_parse_offset(text, row_major(tile), constants), tile)


def _read_placement(
    text: str, tile: Tile, constants: Mapping[str, int], chunk: int
) -> Layout | None:
    if re.fullmatch(r"row[-_ ]?major", text, re.IGNORECASE):
        return _padded_rows(tile, 0, chunk)
    if re.fullmatch(r"col(umn)?[-_ ]?major", text, re.IGNORECASE):
        return slabs(tile, 1) if len(tile.shape) == 2 else column_major(tile)
    if match := re.fullmatch(r"pad\s*:(.*)", text, re.IGNORECASE):
        return _padded_rows(tile, evaluate_constant(match[1], constants), chunk)
    if match := re.fullmatch(r"slabs?\s*:(.*)", text, re.IGNORECASE):
        columns = evaluate_constant(match[1], constants)
        if not is_power_of_two(columns):
            raise InputError(f"a slab is a power of two of columns wide, and {columns} is not.")
        return slabs(tile, columns)
    return None


def _apply_swizzle(placement: Layout, swizzle: Swizzle, alignment: int) -> Layout:
    layout = placement.with_swizzle(swizzle.to_map())
    if alignment == 1:
        return layout
    notation = placement.notation_then(f"{swizzle.on_bytes(placement.tile.dtype.bits)} bytes")
    return replace(layout, notation=notation, address_alignment=alignment, swizzle_unit="bytes")


def from_formula(tile: Tile, formula: ChunkFormula) -> Layout:
    """Return the chunk formula's layout, on a tile of any shape."""
    size, chunk = tile.dtype.bytes_in(formula.nx), tile.dtype.bytes_in(formula.v)
    notation = f"{size}-byte swizzle of {chunk}-byte chunks"
    layout = segmented(tile, formula.nx, formula.swizzle.to_map(), notation)
    return replace(layout, formula=formula, address_alignment=chunk)


def from_expression(tree: Expr, tile: Tile) -> Layout:
    """Return the opaque layout of an expression, with the storage that it needs."""
    return opaque(tile, tree, _storage_needed(tile, tree))


def _parse_offset(text: str, placement: Layout, constants: Mapping[str, int]) -> Expr:
    index = Named("index", placement.tree)
    extents = {"rows": placement.tile.rows, "cols": placement.tile.cols}
    coordinates = {axis: Var(axis) for axis in placement.tile.axes}
    scope: Scope = {**extents, **constants, **coordinates, "index": index}
    tree = parse(text, scope)
    # Emitted files quote it with more parentheses, and that text must be within the limits too.
    parse(to_c(tree, names=True), scope)
    return tree


def _padded_rows(tile: Tile, pad: int, chunk: int) -> Layout:
    """Return padded rows, or refuse them if they would misalign runs of `chunk` elements."""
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


def _storage_needed(tile: Tile, tree: Expr) -> int:
    """Return the span of the offsets without their XORs, in whole rows, or the tile's size if more.

    So `row * 33 + col` gets 33 elements for each row, while an XOR that strays past the end is
    caught. Of an XOR's two sides, the one being swizzled is the one that keeps elements apart.
    Only the tile's corners are sampled, which is safe: the proof holds every offset to this size.
    """
    counts = (*(2 for _ in tile.shape), 16, 256)[-len(tile.shape) :]
    samples = list(map(_first_and_last, tile.shape, counts))
    corners = dict(zip(tile.axes, np.ix_(*samples), strict=True))
    no_checks = np.array([False])  # the proof reports what is undefined
    readings = islice(_without_xor(tree), _MAX_READINGS)
    plain = max(
        (evaluate(reading, corners, no_checks) for reading in readings),
        key=lambda offsets: (len(np.unique(offsets)), -_span(offsets)),
    )
    if _span(plain) <= tile.elements:
        return tile.elements
    row_ends = plain.reshape(-1, plain.shape[-1])[:2].max(axis=1)
    return round_up(_span(plain), max(_span(row_ends) - 1, 1))


def _first_and_last(extent: int, count: int) -> Array:
    """Return the first and the last `count` numbers below `extent`."""
    first = np.arange(min(count, extent), dtype=np.int32)
    return np.union1d(first, extent - 1 - first)


def _span(offsets: Array) -> int:
    return int(offsets.max()) - int(offsets.min()) + 1


def _without_xor(expr: Expr) -> Iterator[Expr]:
    """Yield each way to replace every XOR in `expr` by one of its operands."""
    match expr:
        case Op("^", sides):
            for side in sides:
                yield from _without_xor(side)
        case Op(op, operands):
            choices = (islice(_without_xor(operand), _MAX_READINGS) for operand in operands)
            yield from (Op(op, chosen) for chosen in product(*choices))
        case Cast(name, inner):
            yield from (Cast(name, chosen) for chosen in _without_xor(inner))
        case _:
            yield expr
