"""CuTe's thread-value layouts, alone or in a printed TiledCopy."""

import re
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import Array, ceil_div
from swizgen.errors import InputError, error_context
from swizgen.expr.parse import check_length
from swizgen.layout.cute_text import STRIDED, read_strides
from swizgen.layout.dtypes import parse_dtype
from swizgen.layout.strides import Strides
from swizgen.layout.threads import MAX_VALUES, ThreadLayout, check_size
from swizgen.text import format_shape, split_outside_brackets

# Each field as C++ labels it, or else as CuTe DSL does.
_FIELDS = {
    "Tiler_MN": "Tiler[_ ]MN",
    "TiledLayout_TV": "TiledLayout_TV|TV Layout tiled",
    "ValLayoutSrc": "ValLayoutSrc|TV Layout Src",
    "ValLayoutDst": "ValLayoutDst|TV Layout Dst",
}
# What touches a digit is kept in the field, so that 16x64 is refused and not read as 16.
_FIELD = r"(?:[\d\s_(),:]|(?<=\d).)+"
_VALUE_TYPE = re.compile(r"(?i)Value ?Type\s*:\s*(?:(\d{1,3})b\b|(\w+))")


class CopyAtom(NamedTuple):
    """An atom says what one instruction of a TiledCopy moves."""

    threads: int
    values: int  # in each thread's registers
    element_bits: int | None
    may_vectorize: bool  # it prints as one value with no stride, and may move any number
    transposes: bool | None  # known only of a warp's copy of 16-bit elements


def is_cute_text(text: str) -> bool:
    return bool(STRIDED.fullmatch(text) or re.search(_FIELDS["Tiler_MN"], text))


def read_thread_values(
    text: str, thread_tile: Sequence[int] | None, shape: Sequence[int]
) -> tuple[ThreadLayout, CopyAtom | None]:
    """Return a layout on a tile, and the atom if `text` is a TiledCopy.

    >>> layout, _ = read_thread_values("(4,2):(2,1)", thread_tile=(2, 4), shape=(2, 4))
    >>> layout.coordinates[3].tolist()
    [[0, 3], [1, 3]]
    """
    check_length(text)
    if STRIDED.fullmatch(text):
        values, atom = _read_two_modes(text), None
        if thread_tile is None and values.cosize != prod(shape):
            raise InputError(
                f"it covers {values.cosize:,} elements, and the tile has {prod(shape):,}. "
                "Paste the whole TiledCopy; or give its Tiler_MN as thread_tile, or in a flag as "
                "`LAYOUT on RxC`."
            )
        tiler = [Strides.row_major([n]) for n in thread_tile or shape]
    elif thread_tile:
        raise InputError("a TiledCopy has its own Tiler_MN. Leave out thread_tile.")
    else:
        values, tiler, atom = _read_tiled_copy(text)
    return _tile(values, tiler, shape), atom


def _read_two_modes(text: str) -> Strides:
    match = STRIDED.fullmatch(text.strip())
    if not match or len((strides := read_strides(match)).axes) != 2:
        raise InputError(
            f"expected two modes, threads and values, as in (32,4):(4,1), found {text!r:.60}."
        )
    return strides


def _read_tiled_copy(text: str) -> tuple[Strides, list[Strides], CopyAtom]:
    fields = {}
    for name, label in _FIELDS.items():
        if not (found := re.findall(rf"(?:{label})\s*:({_FIELD})", text)):
            raise InputError(f"{name} is missing. Paste all that CuTe prints of the TiledCopy.")
        if len(found) > 1:
            raise InputError(f"{name} is given twice. Paste one TiledCopy for each access.")
        fields[name] = found[0].strip()
    with error_context("Tiler_MN"):
        modes = re.sub(r"(?s)^\((.*)\)$", r"\1", fields.pop("Tiler_MN"))
        tiler = [_read_tiler_mode(each) for each in split_outside_brackets(modes)]
    layouts = []
    for name, field in fields.items():
        with error_context(name):
            layouts.append(_read_two_modes(field))
    values, source, target = layouts
    kind = _VALUE_TYPE.search(text)
    bits = kind and (int(kind[1]) if kind[1] else parse_dtype(kind[2]).bits)
    is_auto = re.sub(r"[\s_]", "", fields["ValLayoutSrc"]) == "(1,1):(0,0)"
    # Lanes of ldmatrix give whole rows, of which each thread receives a part.
    threads, held = source.shape[0], min(source.shape[1], target.shape[1])
    transposes = None
    if bits == 16 and threads > 1 and held > 1:  # .trans parts the two halves of a register
        transposes = any(side.offsets_along(1)[1] != 1 for side in (source, target))
    return values, tiler, CopyAtom(threads, held, bits, is_auto, transposes)


def _read_tiler_mode(text: str) -> Strides:
    if not (match := STRIDED.fullmatch(text if ":" in text else f"{text}:1")):
        raise InputError(f"expected a size or SHAPE:STRIDE, found {text!r:.60}.")
    return Strides((read_strides(match).modes,))


def _tile(values: Strides, tiler: list[Strides], shape: Sequence[int]) -> ThreadLayout:
    """Apply `values` to each copy of the tiler, as CuTe's `zipped_divide` and `compose` do."""
    if not 1 <= len(tiler) <= len(shape):
        raise InputError(f"it is over {len(tiler)} axes, and the tile is {format_shape(shape)}.")
    if len(tiler) == 1 and prod(shape[:-1]) == 1:
        tiler = [Strides.row_major([1])] * (len(shape) - 1) + tiler
    sides = [each.size for each in tiler]
    if values.cosize > prod(sides):
        raise InputError(
            f"it reaches {values.cosize:,} elements of {format_shape(sides)}, "
            f"in a {format_shape(shape)} tile. They do not fit."
        )
    if max(each.footprint for each in tiler) > MAX_VALUES or prod(sides) > MAX_VALUES:
        raise InputError(f"{format_shape(sides)} is past the limit of {MAX_VALUES:,} elements.")
    tiler += [Strides.row_major([1])] * (len(shape) - len(tiler))
    rests = [_complement(each, n) for each, n in zip(tiler, shape, strict=True)]
    check_size(values.shape[0], values.shape[1] * prod(each.size for each in rests))
    indices = np.add.outer(values.offsets_along(0), values.offsets_along(1))
    within = np.unravel_index(indices, [each.size for each in tiler], order="F")
    firsts = _stack([x.offsets_along(0)[at] for x, at in zip(tiler, within, strict=True)])
    copies = _stack(np.meshgrid(*(each.offsets_along(0) for each in rests), indexing="ij"))
    copies = copies.reshape(-1, 1, len(shape), order="F")
    coordinates = (firsts[:, None] + copies).reshape(len(firsts), -1, len(shape))
    return ThreadLayout(coordinates, tuple((coordinates.max(axis=(0, 1)) + 1).tolist()))


def _stack(axes: Sequence[Array]) -> Array:
    return np.stack(axes, axis=-1).astype(np.int32)


def _complement(mode: Strides, extent: int) -> Strides:
    """Return where the copies of `mode` start that together cover `extent`, as in CuTe.

    >>> print(_complement(Strides((((2, 1), (2, 4)),)), 16))
    (2,2):(2,8)
    """
    modes, covered = [], 1
    for count, stride in sorted((each for each in mode.modes if each[0] > 1), key=lambda x: x[1]):
        if not stride or stride % covered:
            raise InputError(f"copies of the tiler {mode} would overlap.")
        modes.append((stride // covered, covered))
        covered = count * stride
    return Strides(((*modes, (ceil_div(extent, covered), covered)),)).coalesce()
