"""Read a layout as CuTe prints it, in C++ or in CuTe DSL."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from swizgen.arch import WORD
from swizgen.arithmetic import ceil_log2
from swizgen.errors import InputError
from swizgen.expr.evaluate import evaluate_constant
from swizgen.layout.cute import CuteLayout, Step, operand_atom
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.layout import Layout
from swizgen.layout.strides import Strides, coalesce
from swizgen.layout.tile import MAX_RANK, Tile
from swizgen.layout.tma import ATOM_32B, MODES, Mode
from swizgen.text import format_shape

_MAX_TEXT, _MAX_BRACKETS, _MAX_REORDERINGS = 4000, 200, 2
_MMA_K_BYTES = 32, 64  # of one tcgen05.mma, dense or sparse
_MAX_REPEATS = 4  # of that instruction along M or N; a larger second mode is a tile's columns

_SWIZZLE = r"(?:cute::)?s(?:w|wizzle)?\s*<(?P<numbers>.*)>\s*(?:\{\})?"
_ON_BYTES = re.compile(r"(?is)bytes?\s*:\s*(sw.*)|(.*>)[\s,:]*\(?(?:(?:on|in)\s+)?bytes?\)?")
_POINTER = re.compile(r"(?i)smem_ptr(?:\[(\d{1,3})b\])?(?:\(\w*\))?")
_ATOM = re.compile(
    r"(?i)(?:\w+::)*Layout_(K|MN)_(?:SW(32|64|128)(_32B)?|INTER)_Atom(?:<([\w: ]*)>)?(?:\{\})?"
)
_COMPOSED = re.compile(r"\so\s(?![^<>]*>)|(?<=>)_(?=smem_ptr)")
STRIDED = re.compile(r"([\d\s_(),]+):([\d\s_(),]+)")
_DSL_SWIZZLE = re.compile(r"S\s*<")  # C++ prints Sw<B,M,S>
_CPP = re.compile(r"\b(composition|tile_to_shape|ComposedLayout|Shape)\s*[(<]\s*[\w:]+\s*[<{,]")


class _Printed(NamedTuple):
    steps: tuple[Step, ...]
    alignment: int  # more than 1 if the swizzle is on byte addresses
    modes: list[Any] | None  # the shape and the strides of each, nested; None for a bare swizzle


def unwrap_printed(text: str) -> str:
    """Return the layout alone, out of a labelled line, a tensor or a type. Other text is kept.

    >>> unwrap_printed("sA: smem_ptr[16b](0x400) o (_8,_64):(_64,_1)")
    '(_8,_64):(_64,_1)'
    >>> unwrap_printed("tensor<ptr<f16, smem, align<1024>, S<3,4,3>> o (8,64):(64,1)>")
    'S<3,4,3> bytes o (8,64):(64,1)'
    """
    if not re.search(r"\d\)+:\(+_?\d", text):
        return text
    text = re.sub(r"(?i)^(?!bytes?\b)[a-z_][\w .]{0,99}[:=] ?(?=S|\(|!|tensor<)", "", text)
    text = re.sub(r'^!cute\.\w*layout<"(.*)">$', r"\1", text)
    if tensor := re.fullmatch(r"tensor<ptr<(.{0,200}?)> o (.*)>", text):
        swizzle = re.search(r"S<[\d, ]*>", tensor[1])
        return f"{swizzle[0]} bytes o {tensor[2]}" if swizzle else tensor[2]
    text = re.sub(r"^smem_ptr\S* o ", "", text)
    return re.sub(r"\bSW_(\d+)_(\d+)_(-?\d+)", r"Sw<\1,\2,\3>", text)  # as pycute prints it


def read_cute(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout | None:
    """Return the layout that `text` gives in one of CuTe's forms, or None if it is in none."""
    if atom := _ATOM.fullmatch(text):
        return _read_atom(atom, tile)
    if (printed := _read_printed(text, tile.dtype, constants)) is None:
        return None
    if printed.modes is None:
        strides, stage = Strides.row_major(tile.shape).coalesce(), None
    else:
        strides, stage = _split_stage(printed, tile.dtype, tile.shape)
    layout = _on_tile(CuteLayout(strides, printed.steps), tile, printed.alignment)
    return _with_stage_mode(layout, CuteLayout(strides, printed.steps), *stage) if stage else layout


def find_extents(
    text: str, dtype: DType, constants: Mapping[str, int], shape: tuple[int, ...] | None
) -> tuple[tuple[int, ...], int | None] | None:
    """Return the shape of a printed layout, and its stages if it has a mode for them.

    >>> find_extents("((8,16),64,3):((64,512),1,8192)", DType("f16", 16), {}, shape=None)
    ((128, 64), 3)
    """
    printed = _read_printed(text, dtype, constants)
    if printed is None or printed.modes is None:
        return None
    strides, stage = _split_stage(printed, dtype, shape)
    if len(strides.axes) > MAX_RANK:
        raise InputError(f"{len(strides.axes)} modes is past the limit of {MAX_RANK} and a stage.")
    inferred = strides.shape if len(strides.axes) > 1 else (1, *strides.shape)
    return shape or inferred, stage[0] if stage else None


def note_units(text: str, dtype: DType, constants: Mapping[str, int]) -> str | None:
    """Return a note if a layout's one swizzle may as well be meant on bytes as on elements."""
    parts = [part.strip() for part in _COMPOSED.split(re.split(r"(?i)\bthen\b", text)[-1])]
    swizzles = [found for part in parts if (found := _read_numbers(part, constants))]
    has_pointer = any(map(_POINTER.fullmatch, parts))
    if len(swizzles) != 1 or has_pointer or dtype.bits == 8 or not swizzles[0].bits:
        return None
    [swizzle], is_dsl = swizzles, any(map(_DSL_SWIZZLE.match, parts))
    numbers = ",".join(map(str, swizzle))
    if (mode := _name_mode(swizzle)) and is_dsl:
        return (
            f"CuTe DSL prints a swizzle of bytes just as one of elements. S<{numbers}> is read on "
            f"bytes, where it is the hardware's {mode}. If it is on elements, write {swizzle}."
        )
    if mode:
        return (
            f"{swizzle} is read on elements, where it is not what the hardware does. On bytes it "
            f"is the {mode}: if that is meant, write `{swizzle} bytes`."
        )
    if is_dsl and (mode := _name_mode(swizzle.on_bytes(dtype.bits))):
        return (
            f"CuTe DSL prints a swizzle of bytes just as one of elements. S<{numbers}> is read on "
            f"elements, where it is the hardware's {mode}. If it is on bytes, write "
            f"`{swizzle} bytes`."
        )
    return None


def _name_mode(on_bytes: Swizzle | None) -> str | None:
    return next((mode.title for mode in MODES if mode.swizzle(8) == on_bytes), None)


def _read_printed(text: str, dtype: DType, constants: Mapping[str, int]) -> _Printed | None:
    if _CPP.search(text):
        raise InputError(
            "C++ is not read. Give what cute::print shows of it, as in Sw<3,3,3> o (8,64):(64,1)."
        )
    if re.search(r"\)\s*:\s*\([\d\s_(),]*-[\d\s_(),-]*$", text) and "?" not in text:
        raise InputError("a stride cannot be negative. Write such a layout as a C expression.")
    parts = [part.strip() for part in _COMPOSED.split(text)]
    if not STRIDED.fullmatch(parts[0]) and not read_swizzle(parts[0], dtype, constants):
        return None
    if len(text) > _MAX_TEXT:
        raise InputError(f"a CuTe layout may have {_MAX_TEXT:,} characters at most.")
    last = STRIDED.fullmatch(parts[-1])
    steps, alignment = _read_steps(parts[:-1] if last else parts, dtype, constants)
    return _Printed(steps, alignment, _read_modes(last) if last else None)


def _split_stage(
    printed: _Printed, dtype: DType, shape: tuple[int, ...] | None
) -> tuple[Strides, tuple[int, int] | None]:
    """Return the strides of the tile's axes, and the extent and the stride of any stage mode.

    With no shape, the last of three or more modes is the stage if it steps past all the others.
    """
    assert printed.modes is not None
    strides, rank = _to_strides(printed.modes), len(printed.modes)
    *axes, ((count, stride), *more) = strides.axes
    rest = Strides(tuple(axes))
    is_stage = rank > 2 and not more and (count == 1 or stride >= rest.cosize)
    has_operand = rank == 3 or (rank == 4 and is_stage)
    operand = _join_operand(printed.modes, dtype) if has_operand else None
    if operand and shape in (None, operand.shape):
        return operand, (count, stride) if rank == 4 else None
    if is_stage and (shape is None or len(shape) == rank - 1):
        return rest, (count, stride)
    return strides, None


def _join_operand(modes: list[Any], dtype: DType) -> Strides | None:
    """Return the rows and columns of ((MMA_M, MMA_K), M, K), as Blackwell's kernels print them."""
    if not isinstance(modes[0][0], list) or len(modes[0][0]) != 2:
        return None
    instruction = _to_strides(list(zip(*modes[0], strict=True)))
    repeats = _to_strides(modes[1:3])
    if dtype.bytes_in(instruction.shape[1]) not in _MMA_K_BYTES or repeats.shape[0] > _MAX_REPEATS:
        return None
    return Strides(
        tuple(coalesce(a + b) for a, b in zip(instruction.axes, repeats.axes, strict=True))
    )


def _with_stage_mode(layout: Layout, cute: CuteLayout, stages: int, stride: int) -> Layout:
    if stages == 1:
        return layout
    tile, staged = layout.tile, cute.with_stages(stages, stride)
    if cute.strides.shape != tile.shape:
        size = format_shape(cute.strides.shape)
        raise InputError(f"a stage of this layout is {size}, and the tile is {tile}.")
    if staged is None or tile.dtype.bits * stride % (8 * WORD):
        raise InputError(
            f"stages that are {stride} elements apart differ in their swizzle or within a bank.\n"
            f"Take the last mode as an axis, with --tile {format_shape((*tile.shape, stages))}."
        )
    on_bytes = layout.swizzle_unit == "bytes" and staged.text_on_bytes(tile.dtype.bits)
    return replace(
        layout,
        slots=min(layout.slots, stride),
        notation=on_bytes or str(staged),
        stages=stages,
        stage_stride=stride,
    )


def read_swizzle(
    text: str, dtype: DType, constants: Mapping[str, int]
) -> tuple[Swizzle, int] | None:
    """Return one swizzle on elements, and the alignment that it needs if it was given on bytes."""
    marked = _ON_BYTES.fullmatch(text)
    swizzle = _read_numbers((marked[1] or marked[2]) if marked else text, constants)
    if swizzle is None:
        return None
    is_hardware_mode = _DSL_SWIZZLE.match(text) and _name_mode(swizzle) and dtype.bits != 8
    return from_byte_swizzle(swizzle, dtype) if marked or is_hardware_mode else (swizzle, 1)


def _read_numbers(text: str, constants: Mapping[str, int]) -> Swizzle | None:
    match = re.fullmatch(_SWIZZLE, text, re.IGNORECASE)
    if not match or _COMPOSED.search(text) or text.partition("<")[0].strip() in constants:
        return None
    numbers = [evaluate_constant(part, constants) for part in match["numbers"].split(",")]
    if len(numbers) != 3:
        raise InputError(f"Swizzle<B,M,S> takes three numbers, not {len(numbers)}.")
    swizzle = Swizzle(*numbers)
    swizzle.validate()
    return swizzle


def from_byte_swizzle(swizzle: Swizzle, dtype: DType) -> tuple[Swizzle, int]:
    """Return a swizzle of byte addresses as one of elements, and the alignment that this needs."""
    base = swizzle.base + 3 - ceil_log2(dtype.bits)
    if base < 0:
        raise InputError(
            f"on byte addresses, {swizzle} would split the {dtype.bytes}-byte elements.\n"
            f"Its second number must be at least {swizzle.base - base}."
        )
    return swizzle._replace(base=base), max(swizzle.period, 2)


def _read_atom(match: re.Match[str], tile: Tile) -> Layout:
    """Read an atom by name. An unknown element type, such as a template's `T`, is the tile's."""
    bits = tile.dtype.bits
    with suppress(InputError):
        bits = parse_dtype(match[4] or "").bits
    if bits != tile.dtype.bits:
        raise InputError(f"this atom is for {bits}-bit elements, not {tile.dtype.name}.")
    major, mode = match[1].upper(), Mode(int(match[2] or 0), 32 if match[3] else 16)
    if match[3] and (major, mode) != ("MN", ATOM_32B):
        raise InputError("the only atom with 32-byte chunks is Layout_MN_SW128_32B_Atom.")
    atom = operand_atom(major, mode, tile.dtype)
    return _on_tile(replace(atom, strides=atom.strides.coalesce()), tile, mode.alignment)


def _read_steps(
    parts: list[str], dtype: DType, constants: Mapping[str, int]
) -> tuple[tuple[Step, ...], int]:
    steps: list[Step] = []
    alignment = 1
    for part in parts:
        pointer = _POINTER.fullmatch(part)
        if swizzle := read_swizzle(part, dtype, constants):
            steps.append(swizzle[0])
            alignment = max(alignment, swizzle[1])
        elif match := STRIDED.fullmatch(part):
            steps.append(Strides((coalesce(read_strides(match).modes),)))
        elif pointer and isinstance(steps[-1], Swizzle):
            if int(pointer[1] or dtype.bits) != dtype.bits:
                raise InputError(f"{part} points to {pointer[1]}-bit elements, not {dtype.name}.")
            if alignment == 1:
                steps[-1], alignment = from_byte_swizzle(steps[-1], dtype)
        elif part not in ("0", "_0"):
            raise InputError(
                f"expected Swizzle<B,M,S>, smem_ptr, 0 or SHAPE:STRIDE, found {part!r:.60}."
            )
    if alignment > 1 and len(steps) > 1:
        raise InputError("a swizzle of byte addresses stands alone. Give several on elements.")
    if sum(isinstance(step, Strides) for step in steps) > _MAX_REORDERINGS:
        raise InputError(f"at most {_MAX_REORDERINGS + 1} SHAPE:STRIDE layouts can be composed.")
    return tuple(reversed(steps)), alignment


def read_strides(match: re.Match[str]) -> Strides:
    """Read a match of STRIDED. Each top-level mode is an axis."""
    return _to_strides(_read_modes(match))


def _read_modes(match: re.Match[str]) -> list[Any]:
    def read_tuple(text: str) -> Any:
        if text.count("(") > _MAX_BRACKETS or re.search(r"\b_\d+_", text):  # _6_4 is not 64
            raise ValueError
        text = re.sub(r",\s*\)", ")", text.replace("_", ""))  # Python ends a 1-tuple with a comma
        value = json.loads(text.replace("(", "[").replace(")", "]"))
        return value if isinstance(value, list) else [value]

    try:
        modes = list(zip(read_tuple(match[1]), read_tuple(match[2]), strict=True))
        strides = _to_strides(modes)
        if not modes:
            raise ValueError
    except ValueError:
        raise InputError(
            f"{match[0]!r:.60} is not SHAPE:STRIDE. Each extent is positive and has a stride, "
            "as in (8,64):(64,1)."
        ) from None
    if strides.footprint > 2**30 or strides.size > 2**31:
        raise InputError(f"{match[0]!r:.60} is past the limit of 2^30 elements for a tile.")
    return modes


def _to_strides(modes: list[Any]) -> Strides:
    def flatten(extent: Any, stride: Any) -> Iterator[tuple[int, int]]:
        if isinstance(extent, list) and isinstance(stride, list):
            for pair in zip(extent, stride, strict=True):
                yield from flatten(*pair)
        elif isinstance(extent, list) or isinstance(stride, list) or not extent:
            raise ValueError
        else:
            yield extent, stride

    return Strides(tuple(coalesce(flatten(*pair)) for pair in modes))


def _on_tile(cute: CuteLayout, tile: Tile, alignment: int) -> Layout:
    """Convert a layout that was read. An atom is repeated, as `tile_to_shape` does by default."""
    strides = cute.strides
    is_one_row = tile.shape[:-1] == (1,)
    if is_one_row and strides.size >= tile.cols and strides.shape[0] > 1:
        strides = Strides((((1, 0),), coalesce(strides.modes)))
    if (rank := len(strides.axes)) != len(tile.shape):
        raise InputError(
            f"a {tile} tile takes {len(tile.shape)} modes, and may have one more that steps over "
            f"whole stages. This layout has {rank}, with the shape {format_shape(strides.shape)}."
        )
    if not _covers(strides, tile):
        divides = all(n % atom == 0 for n, atom in zip(tile.shape, strides.shape, strict=True))
        if not divides or any(isinstance(step, Strides) for step in cute.steps):
            size = format_shape(strides.shape)
            raise InputError(f"a {size} layout cannot be repeated to make a {tile} tile.")
        strides = strides.tile_to_shape(tile.shape)
    cute = replace(cute, strides=strides)
    layout = cute.to_layout(tile)
    if alignment == 1:
        return layout
    notation = str(cute.text_on_bytes(tile.dtype.bits))
    return replace(layout, notation=notation, address_alignment=alignment, swizzle_unit="bytes")


def _covers(strides: Strides, tile: Tile) -> bool:
    """Say whether the shape is the tile's, rounded up to whole modes or to a power of two."""
    axes = zip(strides.axes, strides.fit(tile.shape).axes, strides.shape, tile.shape, strict=True)
    return all(
        size >= extent and (modes == fitted or size <= 1 << ceil_log2(extent))
        for modes, fitted, size, extent in axes
    )
