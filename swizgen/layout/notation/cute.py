"""Reading a layout as CuTe prints it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from swizgen.arithmetic import ceil_log2
from swizgen.errors import InputError
from swizgen.expr.evaluate import constant
from swizgen.layout.cute import CuteLayout, Xor, hopper_atom, is_xor
from swizgen.layout.dtypes import parse_dtype
from swizgen.layout.layout import Layout, Tile
from swizgen.layout.strides import (
    Modes,
    coalesced,
    covering,
    repeated,
    room_for,
    row_major_modes,
    size_of,
)
from swizgen.layout.swizzle import Swizzle

_MAX_TEXT, _MAX_BRACKETS, _MAX_REORDERINGS = 4000, 200, 2
_SWIZZLE = r"(?:cute::)?s(?:w|wizzle)?\s*<(?P<numbers>.*)>\s*(?:\{\})?"
_ON_BYTES = re.compile(r"(?is)bytes?\s*:\s*(sw.*)|(.*>)[\s,:]*\(?(?:(?:on|in)\s+)?bytes?\)?")
_POINTER = re.compile(r"(?i)smem_ptr(?:\[(\d{1,3})b\])?(?:\(\w*\))?")
_ATOM = re.compile(
    r"(?i)(?:\w+::)*Layout_(K|MN)_(?:SW(32|64|128)|INTER)_Atom(?:<([\w: ]*)>)?(?:\{\})?"
)
_COMPOSED = re.compile(r"\so\s(?![^<>]*>)|(?<=>)_(?=smem_ptr)")
_STRIDED = re.compile(r"([\d\s_(),]+):([\d\s_(),]+)")


def read_cute(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout | None:
    """The layout that `text` gives in one of CuTe's forms; None if it is in none."""
    if atom := _ATOM.fullmatch(text):
        text = _atom_text(atom, tile)
    if re.search(
        r"\b(composition|tile_to_shape|ComposedLayout|Shape)\s*[(<]\s*[\w:]+\s*[<{,]", text
    ):
        raise InputError(
            "C++ is not read. Give what cute::print shows of it, as in Sw<3,3,3> o (8,64):(64,1)."
        )
    if re.search(r"\)\s*:\s*\([\d\s_(),]*-[\d\s_(),-]*$", text) and "?" not in text:
        raise InputError("a stride cannot be negative. Write such a layout as a C expression.")
    parts = [part.strip() for part in _COMPOSED.split(text)]
    if not _STRIDED.fullmatch(parts[0]) and not read_swizzle(parts[0], tile, constants):
        return None
    if len(text) > _MAX_TEXT:
        raise InputError(f"a CuTe layout may have {_MAX_TEXT:,} characters at most.")
    placed = _STRIDED.fullmatch(parts[-1])
    steps, alignment = _steps(parts[:-1] if placed else parts, tile, constants)
    modes = _fitted(_modes(placed), tile, steps) if placed else row_major_modes(tile)
    cute = CuteLayout(*modes, steps)
    layout = cute.layout(tile)
    if alignment == 1:
        return layout
    return replace(
        layout, notation=str(cute.on_bytes(tile.dtype.bits)), address_alignment=alignment
    )


def read_swizzle(text: str, tile: Tile, constants: Mapping[str, int]) -> tuple[Xor, int] | None:
    """One swizzle, on elements, and the alignment that it asks for if it was given on bytes."""
    on_bytes = _ON_BYTES.fullmatch(text)
    match = re.fullmatch(_SWIZZLE, (on_bytes[1] or on_bytes[2]) if on_bytes else text, re.I)
    if not match or _COMPOSED.search(text) or text.partition("<")[0].strip() in constants:
        return None
    numbers = [constant(part, constants) for part in match["numbers"].split(",")]
    if len(numbers) != 3:
        raise InputError(f"Swizzle<B,M,S> takes three numbers, not {len(numbers)}.")
    Swizzle.from_cute(*numbers)
    return _from_bytes(Xor(*numbers), tile) if on_bytes else (Xor(*numbers), 1)


def _from_bytes(xor: Xor, tile: Tile) -> tuple[Xor, int]:
    """A swizzle of addresses is one of offsets only if the tile starts where the pattern does."""
    base = xor.base + 3 - ceil_log2(tile.dtype.bits)
    if base < 0:
        raise InputError(
            f"on byte addresses, {xor} would split the {tile.dtype.bytes}-byte elements.\n"
            f"Its second number must be at least {xor.base - base}."
        )
    return xor._replace(base=base), max(xor.period, 2)


def _steps(
    parts: list[str], tile: Tile, constants: Mapping[str, int]
) -> tuple[tuple[Xor | Modes, ...], int]:
    steps: list[Xor | Modes] = []
    alignment = 1
    for part in parts:
        if swizzle := read_swizzle(part, tile, constants):
            steps.append(swizzle[0])
            alignment = max(alignment, swizzle[1])
        elif match := _STRIDED.fullmatch(part):
            steps.append(coalesced(mode for modes in _modes(match) for mode in modes))
        elif (
            (pointer := _POINTER.fullmatch(part)) and isinstance(steps[-1], Xor) and alignment == 1
        ):
            if int(pointer[1] or tile.dtype.bits) != tile.dtype.bits:
                raise InputError(
                    f"{part} points to {pointer[1]}-bit elements, not {tile.dtype.name}."
                )
            steps[-1], alignment = _from_bytes(steps[-1], tile)
        elif part not in ("0", "_0"):
            raise InputError(
                f"expected Swizzle<B,M,S>, smem_ptr, 0 or SHAPE:STRIDE, found {part!r:.60}."
            )
    if alignment > 1 and len(steps) > 1:
        raise InputError("a swizzle of byte addresses stands alone. Give several on elements.")
    if len(steps) - sum(map(is_xor, steps)) > _MAX_REORDERINGS:
        raise InputError(f"at most {_MAX_REORDERINGS + 1} SHAPE:STRIDE layouts can be composed.")
    return tuple(reversed(steps)), alignment


def _modes(match: re.Match[str]) -> list[Modes]:
    """The digits of each top-level mode of `SHAPE:STRIDE`."""

    def nested(text: str) -> Any:
        if text.count("(") > _MAX_BRACKETS:
            raise ValueError
        value = json.loads(text.replace("_", "").replace("(", "[").replace(")", "]"))
        return value if isinstance(value, list) else [value]

    def digits(extent: Any, stride: Any) -> Iterator[tuple[int, int]]:
        if isinstance(extent, list) and isinstance(stride, list):
            for pair in zip(extent, stride, strict=True):
                yield from digits(*pair)
        elif isinstance(extent, list) or isinstance(stride, list) or not extent:
            raise ValueError
        else:
            yield extent, stride

    try:
        pairs = zip(nested(match[1]), nested(match[2]), strict=True)
        modes = [coalesced(digits(*pair)) for pair in pairs]
    except ValueError:
        raise InputError(
            f"{match[0]!r:.60} is not SHAPE:STRIDE. Each extent is positive and has a stride, "
            "as in (8,64):(64,1)."
        ) from None
    if room_for(sum(modes, ())) > 2**30 or size_of(sum(modes, ())) > 2**31:
        raise InputError(f"{match[0]!r:.60} is past the limit of 2^30 elements for a tile.")
    return modes


def _fitted(modes: list[Modes], tile: Tile, steps: tuple[Xor | Modes, ...]) -> tuple[Modes, Modes]:
    """An atom that is smaller than the tile is repeated, as `tile_to_shape` does by default."""
    if tile.rows == 1 and size_of(sum(modes, ())) >= tile.cols and size_of(modes[0]) > 1:
        modes = [((1, 0),), coalesced(sum(modes, ()))]
    if len(modes) != 2:
        mend = " Give the first two, and a third as stages." * (len(modes) > 2)
        raise InputError(f"a tile has two modes, rows and columns, not {len(modes)}.{mend}")
    rows, cols = modes
    if size_of(rows) >= tile.rows and size_of(cols) >= tile.cols and _rounds_up(rows, cols, tile):
        return rows, cols
    if tile.rows % size_of(rows) or tile.cols % size_of(cols) or not all(map(is_xor, steps)):
        raise InputError(
            f"a {size_of(rows)}x{size_of(cols)} layout cannot be repeated to make a {tile} tile."
        )
    return repeated(tile, rows, cols)


def _rounds_up(rows: Modes, cols: Modes, tile: Tile) -> bool:
    """Whether each mode is the tile's side: in whole digits, or up to the next power of two."""
    sides = (rows, tile.rows), (cols, tile.cols)
    return all(
        covering(modes, n) == modes or size_of(modes) <= 1 << ceil_log2(n) for modes, n in sides
    )


def _atom_text(match: re.Match[str], tile: Tile) -> str:
    """An element type that swizgen does not know, such as a template's `T`, is the tile's."""
    bits = tile.dtype.bits
    with suppress(InputError):
        bits = parse_dtype(match[3] or "").bits
    if bits != tile.dtype.bits:
        raise InputError(f"this atom is for {bits}-bit elements, not {tile.dtype.name}.")
    return str(hopper_atom(match[1].upper(), int(match[2] or 16), tile.dtype).on_bytes(bits))
