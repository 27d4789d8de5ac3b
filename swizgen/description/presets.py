"""The presets: accesses that cover a whole tile, and need no expressions."""

import re
from dataclasses import replace
from math import prod

from swizgen.arch import VECTOR_BYTES, WARP, WORD
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.lowering import choose, lower
from swizgen.description.model import Description
from swizgen.description.walks import (
    column_walk,
    count_matrices,
    fragment_walk,
    row_walk,
    unit_access,
)
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.layout.dtypes import DType
from swizgen.layout.threads import Factor, ThreadLayout, fragment
from swizgen.text import join_words

FILL_COLUMNS = "fill.columns"

_WALKS = {"rows": "st", "columns": "ld", "fill": "cp.async", FILL_COLUMNS: "cp.async"}
_MATRICES = ("ldmatrix", "stmatrix")
_UNITS = ("tma", "wgmma", "tcgen05", "tcgen05.trans")
_ALIASES = {"row": "rows", "col": "columns", "cols": "columns", "column": "columns"}

# The M and the K of each shape of mma, by the bits of A and B. N is 8. The first is the default.
_MMA_SHAPES = {
    4: [(16, 64), (16, 32), (8, 32)],
    8: [(16, 32), (16, 16), (8, 16)],
    16: [(16, 16), (16, 8)],
    32: [(16, 8), (16, 4)],
    64: [(8, 4), (16, 4), (16, 8), (16, 16)],
}
_OPERANDS = {"a": "a", "b": "b", "c": "c", "d": "c", "acc": "c", "accumulator": "c"}
_WARPGROUP = 4  # warps
_FRAGMENT = re.compile(r"mma(\..*)?|wgmma(\..*)?\.([acd]|acc|accumulator)")


def is_fragment(name: str) -> bool:
    """Say whether a preset is a fragment of mma or wgmma."""
    return bool(_FRAGMENT.fullmatch(name.strip().lower()))


def read_preset(text: str, op: str | None, size: int | None, description: Description) -> Access:
    """Return the access that `text` names, with another instruction or width if one is given."""
    name = _ALIASES.get(text.lower(), text.lower())
    if is_fragment(name):
        return _fragment_preset(name, op, size, description)
    if name == "wgmma.trans" and description.element.bits != 16:
        raise InputError(f"wgmma transposes only 16-bit elements, not {description.element.name}.")
    if name.startswith(("wgmma.", "tcgen05.", "umma")):
        name = parse_op(name).name
    if name.startswith("cp.async"):
        name, op = "fill", op or name
    if name.partition(".")[0] in _MATRICES:
        if op:
            raise InputError(
                f"this preset takes no op. Name a form, as in {name.partition('.')[0]}.x2."
            )
        access = _matrix_preset(name, description)
        access.instruction.check_width(size or access.bytes)
        return access
    if name in _UNITS:
        if op or size:
            raise InputError(f"{name} has no lanes, so it takes no op and no bytes.")
        return unit_access(name, name, description.element)
    if name not in _WALKS:
        raise unknown_name_error("preset", text, [*_WALKS, *_MATRICES, "mma", *_UNITS])
    tile, instruction = description.view, parse_op(op or _WALKS[name])
    walk = dict(zip(("rows", "columns"), description.walks, strict=True)).get(name, row_walk)
    if name == FILL_COLUMNS and tile.swapped != len(tile.shape) - 2:
        raise InputError(f"{name} needs vectors down the columns, and these run along the rows.")
    if instruction.matrix or not instruction.lanes:
        raise InputError(f"{instruction.name} has a preset of its own. Give it as the preset.")
    if size is None:
        size = min(description.chunk_bytes, VECTOR_BYTES)
        if name.startswith("fill"):  # the widest vector that the rows are made of
            size = VECTOR_BYTES
            while size > max(WORD, tile.dtype.bytes) and tile.cols % tile.dtype.elements_in(size):
                size //= 2
    with error_context("bytes"):
        instruction.check_width(size)
        vector = tile.dtype.elements_in(size)
        if not vector or tile.cols % vector:
            lines = "the rows" if tile.swapped is None else f"axis {tile.swapped}"
            raise InputError(f"{size}-byte vectors do not fill {lines} of a {tile} tile.")
    threads = prod(description.threads)
    if vector == 1 and name in ("rows", "columns") and tile.swapped is not None:
        # Single elements are walked as in the tile itself, whichever way vectors run.
        walk = row_walk if name == "rows" else column_walk
        access = walk(name, instruction.name, description.tile, 1, threads)
        index = f"({access.position['row']}) * {description.tile.cols} + {access.position['col']}"
        return replace(access, position={"index": index}, is_walk=False)
    return walk(name, instruction.name, tile, vector, threads)


def _matrix_preset(name: str, description: Description) -> Access:
    """Return an ldmatrix or stmatrix walk. By default it takes the most matrices that go evenly."""
    tile, op = description.view, name
    if not re.search(r"\.x\d", name):
        kind, dot, suffix = name.partition(".")
        count = next(count for count in (4, 2, 1) if count_matrices(tile) % count == 0)
        count = max(count // 2, 1) if "m16n16" in name else count
        op = f"{kind}.x{count}{dot}{suffix}"
    return fragment_walk(name, op, tile, prod(description.threads))


def _fragment_preset(
    name: str, op: str | None, size: int | None, description: Description
) -> Access:
    """Return a fragment's access. Consecutive warps go down M, or for B along N."""
    view, tile = description.view, description.tile
    kind, *words = name.split(".")
    operand = _OPERANDS.get(name.rpartition(".")[2], "a")
    asked = re.search(r"\.m(\d{1,3})n(\d{1,3})k(\d{1,3})\b", name)
    known = asked and asked[0][1:], *_OPERANDS
    if odd := [x for x in words if x not in known and "sync" not in name]:
        raise InputError(
            f"{odd[0]!r:.40} is neither a shape nor an operand. Write it as in mma.m16n8k16.a."
        )
    sides = (int(asked[1]), int(asked[2]), int(asked[3])) if asked else None
    m, n, k = _find_shape(kind, operand, sides, tile.dtype)
    rank, warps = len(tile.shape), max(prod(description.threads) // WARP, 1)
    along, across = (rank - 2, rank - 1) if operand == "b" else (rank - 1, rank - 2)
    lines, length = {"a": (m, k), "b": (n, k), "c": (m, n)}[operand]
    if tile.shape[across] % lines or tile.shape[along] % length:
        extents = f"{length}x{lines}" if operand == "b" else f"{lines}x{length}"
        axes = {"a": "MxK", "b": "KxN", "c": "MxN"}[operand]
        raise InputError(f"fragments of {extents} ({axes}) do not fill a {tile} tile.")
    if kind == "wgmma":
        lines, warps = m // _WARPGROUP, max(warps - warps % _WARPGROUP, _WARPGROUP)
    run = 2 if operand == "c" else max(tile.dtype.elements_in(WORD), 1)
    factors = [*fragment(along, across, run, length, lines), Factor("thread", warps, across)]
    order = [along, across, *reversed(range(rank - 2))]
    layout = ThreadLayout.from_factors(factors, rank).cover(tile.shape, order)
    choice = choose(op or ("st" if operand == "c" else "ld"), size, tile.dtype)
    shape = f".m{m}n{n}k{k}" if asked or (kind == "mma" and operand != "c") else ""
    letter = "d" if (kind, operand) == ("wgmma", "c") else operand
    return lower(f"{kind}{shape}.{letter}", layout, view, choice)


def _find_shape(
    kind: str, operand: str, asked: tuple[int, int, int] | None, dtype: DType
) -> tuple[int, int, int]:
    """Return the instruction's M, N and K. An accumulator's type says nothing of A's and B's."""
    if operand == "c":
        operand_bits = [64 if dtype.bits == 64 else 16, *_MMA_SHAPES]
    elif dtype.bits in _MMA_SHAPES:
        operand_bits = [dtype.bits]
    else:
        raise InputError(f"{kind} has no operands of {dtype.name}.")
    shapes = [*dict.fromkeys((m, 8, k) for bits in operand_bits for m, k in _MMA_SHAPES[bits])]
    if kind == "wgmma":
        depths = (16, 8, 32) if operand == "c" else (256 // dtype.bits,)
        m, n, k = asked or (64, 8, depths[0])
        if m != 64 or n % 8 or not 8 <= n <= 256 or k not in depths or not 8 <= dtype.bits <= 32:
            raise InputError(
                f"wgmma has elements of 8 to 32 bits, and here the shapes m64nNk{depths[0]}, "
                "with N a multiple of 8 up to 256."
            )
        return m, n, k
    if asked and asked not in shapes:
        names = join_words((f"m{m}n{n}k{k}" for m, n, k in shapes))
        raise InputError(f"on {dtype.name}, the shapes of mma are {names}.")
    return asked or shapes[0]
