"""The layouts that TMA writes, and the tensor maps that go with them.

TMA writes a dense box at any multiple of 128 bytes, and swizzles it by the address. So a layout
has a tensor map if, with the swizzle undone, it is made of such boxes in any order.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import LINE
from swizgen.arithmetic import Array, ceil_div, ceil_log2
from swizgen.errors import InexpressibleError, InputError
from swizgen.layout.dtypes import DType
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.layout import MAX_ENUMERATED, Layout, row_major, segmented, slabs
from swizgen.layout.strides import Strides
from swizgen.layout.tile import Tile
from swizgen.results import json_fields
from swizgen.text import format_shape

TMA_MODES = (128, 64, 32)
CHUNK_BYTES = 16  # what the hardware moves whole
PATTERN_ROWS = 8
MAX_BOX = 256  # of a tensor map's elements, along each side

_SAMPLED = 8 * MAX_BOX  # positions along each axis, from which a box is chosen
_PADDED_WIDTH = 128  # the elements in a box's row, for fp6 and padded fp4

# TMA only moves bits, so a type that it lacks goes as unsigned integers.
_DATA_TYPES = {"f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "f64": "FLOAT64"}
_DATA_TYPES |= {"i32": "INT32", "i64": "INT64"}

# In the order of CUtensorMapDataType.
_DATA_TYPE_ENUM = """UINT8 UINT16 UINT32 INT32 UINT64 INT64 FLOAT16 FLOAT32 FLOAT64 BFLOAT16
    FLOAT32_FTZ TFLOAT32 TFLOAT32_FTZ 16U4_ALIGN8B 16U4_ALIGN16B 16U6_ALIGN16B"""
_DATA_TYPE_PREFIX = "CU_TENSOR_MAP_DATA_TYPE_"


class Mode(NamedTuple):
    """A mode XORs the chunks of each `span` bytes with the number of their 128-byte line."""

    span: int  # 0 for no swizzle
    chunk: int = CHUNK_BYTES

    @property
    def suffix(self) -> str:
        return f"_ATOM_{self.chunk}B" if self.chunk > CHUNK_BYTES else ""

    @property
    def title(self) -> str:
        atoms = f" with {self.chunk}-byte atoms" if self.suffix else ""
        return f"{self.span}-byte swizzle{atoms}"

    @property
    def alignment(self) -> int:
        """Return where a tile must start, since the hardware swizzles addresses and not offsets."""
        return max(self.span // self.chunk, 1) * LINE

    def swizzle(self, element_bits: int) -> Swizzle:
        sizes = self.alignment // LINE, self.chunk * 8 // element_bits, LINE // self.chunk
        return Swizzle(*map(ceil_log2, sizes))


UNSWIZZLED, ATOM_32B = Mode(0), Mode(128, 32)
HOPPER_MODES = tuple(map(Mode, TMA_MODES))
MODES = (*HOPPER_MODES, ATOM_32B)  # all that swizzle; the last is Blackwell's
_SWIZZLE_ENUM = (UNSWIZZLED, Mode(32), Mode(64), Mode(128), ATOM_32B)  # CUtensorMapSwizzle


@dataclass(frozen=True)
class TensorMap:
    """A tensor map fills a layout with boxes of one size.

    >>> tensor_map = next(tensor_maps(Tile(DType("f16", 16), shape=(512, 128))))
    >>> tensor_map.swizzle, tensor_map.box_dim, tensor_map.boxes
    ('CU_TENSOR_MAP_SWIZZLE_128B', (64, 256), 4)
    """

    layout: Layout
    swizzle_mode: Mode
    box_shape: tuple[int, ...]  # along each of the tile's axes, in its elements
    axes: tuple[int, ...]  # the tile's axis for each of the map's dimensions, the contiguous first

    @property
    def mode(self) -> int | None:
        return self.swizzle_mode.span or None

    @property
    def swizzle(self) -> str:
        name = f"{self.mode}B{self.swizzle_mode.suffix}" if self.mode else "NONE"
        return f"CU_TENSOR_MAP_SWIZZLE_{name}"

    @property
    def data_type(self) -> str:
        dtype = self.layout.tile.dtype
        if dtype.packed_bits:
            return f"{_DATA_TYPE_PREFIX}16U{dtype.packed_bits}_ALIGN16B"
        return _DATA_TYPE_PREFIX + _DATA_TYPES.get(dtype.name, f"UINT{8 * self.unit_bytes}")

    @property
    def needs_blackwell(self) -> bool:
        return bool(self.swizzle_mode.suffix or self.layout.tile.dtype.packed_bits)

    @property
    def unit_bytes(self) -> int:
        """Return the size of the tensor map's element, which is 1 to 8 bytes for any type."""
        return min(self.layout.tile.dtype.bytes, 8)

    @property
    def row_bytes(self) -> int:
        return self.layout.tile.dtype.bytes_in(self.box_shape[self.axes[0]])

    @property
    def box_dim(self) -> tuple[int, ...]:
        """Return the box in the tensor map's elements, with the inner side first."""
        return self.row_bytes // self.unit_bytes, *(self.box_shape[k] for k in self.axes[1:])

    @property
    def encoding(self) -> tuple[int, ...]:
        """Return `data_type` and `swizzle` as the driver's enums, followed by `box_dim`."""
        data_type = _DATA_TYPE_ENUM.split().index(self.data_type.removeprefix(_DATA_TYPE_PREFIX))
        return data_type, _SWIZZLE_ENUM.index(self.swizzle_mode), *self.box_dim

    @property
    def grid(self) -> tuple[int, ...]:
        """Return how many boxes there are along each of the tile's axes."""
        return tuple(map(ceil_div, self.layout.tile.shape, self.box_shape))

    @property
    def boxes(self) -> int:
        return prod(self.grid)

    @property
    def box_bytes(self) -> int:
        return self.layout.tile.dtype.bytes_in(prod(self.box_shape))

    @property
    def starts(self) -> Array:
        """Return each box's offset. They are numbered along the outer dimensions first."""
        tile = self.layout.tile
        corners = (np.arange(0, n, box) for n, box in zip(tile.shape, self.box_shape, strict=True))
        starts = _unswizzle(self.layout, self.swizzle_mode, self.layout.offset(*np.ix_(*corners)))
        return starts.transpose(self.axes[0], *self.axes[:0:-1]).ravel()

    @property
    def is_in_order(self) -> bool:
        """Say whether each box follows the last in shared memory."""
        return bool((self.starts == np.arange(self.boxes) * prod(self.box_shape)).all())

    @property
    def is_on_pattern(self) -> bool:
        """Say whether every box of a dense layout starts where the swizzle's pattern does."""
        return self.boxes == 1 or self.box_bytes % self.alignment == 0

    @property
    def overhangs(self) -> bool:
        """Say whether the last slab's boxes reach past the end of the contiguous axis."""
        return bool(self.layout.tile.shape[self.axes[0]] % self.box_shape[self.axes[0]])

    @property
    def has_whole_atoms(self) -> bool:
        """Say whether the boxes are made of the groups of lines that a tensor core reads.

        With no swizzle, those lines are 16 bytes long.
        """
        tile, group = self.layout.tile, LINE // self.swizzle_mode.chunk
        lines = tile.elements // tile.shape[self.axes[0]]
        is_grouped = self.box_shape[self.axes[1]] % group == 0 or self.is_in_order
        return lines % group == 0 and is_grouped and self.row_bytes == (self.mode or CHUNK_BYTES)

    def __str__(self) -> str:
        tile = self.layout.tile
        boxes = f"{self.boxes} boxes" if self.boxes > 1 else "one box"
        is_by_rows = self.axes[0] == len(tile.shape) - 1
        order = "" if is_by_rows else f" of an array that is contiguous along axis {self.axes[0]}"
        return (
            f"{self.swizzle}, {boxes} of {format_shape(self.box_shape)}{order}, "
            f"base aligned to {self.alignment:,} bytes"
        )

    @property
    def alignment(self) -> int:
        return self.swizzle_mode.alignment

    def to_dict(self) -> dict[str, Any]:
        keys = "swizzle data_type box_dim box_shape axes boxes box_bytes alignment"
        return json_fields(self, keys)


def tma_layout(tile: Tile, mode: Mode) -> Layout:
    """Return slabs as wide as a swizzle mode, one after another, in that mode."""
    if mode not in MODES:
        atoms = " Only the 128-byte swizzle has 32-byte atoms." if mode.suffix else ""
        raise InputError(f"TMA swizzles 32, 64 or 128 bytes, not {mode.span}.{atoms}")
    segment, name = tile.dtype.elements_in(mode.span), f"tma:{mode.span}{mode.suffix.lower()}"
    if tile.cols < segment:
        narrower = [each for each in TMA_MODES if tile.dtype.elements_in(each) <= tile.cols]
        fix = f"\nUse tma:{narrower[0]}." if narrower else ""
        raise InputError(
            f"{name} needs rows of at least {mode.span} bytes, since it stands for boxes that "
            f"wide, and these have {tile.dtype.bytes_in(tile.cols)}.{fix}"
        )
    layout = segmented(tile, segment, mode.swizzle(tile.dtype.bits).to_map(), name)
    return replace(layout, address_alignment=mode.alignment)


def tensor_maps(tile: Tile, modes: tuple[Mode, ...] = HOPPER_MODES) -> Iterator[TensorMap]:
    """Yield each way to fill `tile` slab by slab: swizzled and then not, the widest first."""
    dtype, last = tile.dtype, len(tile.shape) - 1
    for mode in modes:
        with suppress(InputError):  # the tile does not suit this mode
            yield from _choose_box(tma_layout(tile, mode), mode, last, dtype.elements_in(mode.span))
    chunk, widest = dtype.elements_in(CHUNK_BYTES), _widest_box(tile)
    if tile.cols % chunk == 0 and tile.cols <= widest:
        yield from _choose_box(row_major(tile), UNSWIZZLED, last, tile.cols)
    for bit in reversed(range(ceil_log2(chunk), min(ceil_log2(tile.cols), widest.bit_length()))):
        with suppress(InputError):  # rounded up, it is too large
            yield from _choose_box(slabs(tile, 1 << bit), UNSWIZZLED, last, 1 << bit)


def operand_modes(unit: str, dtype: DType) -> tuple[Mode, ...]:
    """Return the modes that a tensor core reads. tcgen05.trans has M or N contiguous."""
    if unit == "tcgen05.trans" and dtype.bits == 32:
        return (ATOM_32B,)
    return (*HOPPER_MODES, UNSWIZZLED)


def to_tma_mode(layout: Layout) -> int | None:
    """Return the widest of Hopper's swizzle modes that equals `layout`, if there is one."""
    for mode in TMA_MODES:
        with suppress(InputError):  # the tile does not suit this mode
            candidate = tma_layout(layout.tile, Mode(mode))
            if candidate.slots == layout.slots and layout.is_same_map(candidate):
                return mode
    return None


def to_tensor_map(layout: Layout) -> TensorMap:
    """Return a tensor map that fills `layout`, or raise InexpressibleError."""
    tile = layout.tile
    for named in tensor_maps(tile, MODES):
        if named.layout.slots <= layout.slots and layout.is_same_map(named.layout):
            return named
    if tile.elements <= MAX_ENUMERATED:
        guesses = sorted(_guess_tensor_maps(layout), key=lambda each: each.boxes)
        if found := next(filter(_fills, guesses), None):
            return found
    reason = (
        "No boxes of one size were found that cover it, each starting on a multiple of 128 bytes "
        "and either unswizzled or exactly as wide as a swizzle mode."
    )
    if tile.dtype.packed_bits:
        reason += f" A box of {tile.dtype.name} is {_PADDED_WIDTH} elements wide."
    for widest in islice(tensor_maps(tile), 1):
        if element := layout.first_difference(widest.layout):
            reason += (
                f" The widest mode for these rows, {widest.layout.notation}, puts {element} at "
                f"{widest.layout.offset(*element)} and not at {layout.offset(*element)}."
            )
    raise InexpressibleError(reason)


def _widest_box(tile: Tile) -> int:
    return tile.dtype.elements_in(MAX_BOX * min(tile.dtype.bytes, 8))


def _unswizzle(layout: Layout, mode: Mode, offsets: Array) -> Array:
    return np.asarray(mode.swizzle(layout.tile.dtype.bits).to_map()(offsets))


def _guess_tensor_maps(layout: Layout) -> Iterator[TensorMap]:
    """Yield the largest box of each mode that agrees with the layout along the tile's edges."""
    tile = layout.tile
    chunk = tile.dtype.elements_in(CHUNK_BYTES)
    for mode, axis in product((UNSWIZZLED, *MODES), reversed(range(len(tile.shape)))):
        if mode.span:
            yield from _choose_box(layout, mode, axis, tile.dtype.elements_in(mode.span))
            continue
        breaks = np.flatnonzero(np.diff(layout.offsets_along(axis, _SAMPLED)) != 1)
        run = int(breaks[0]) + 1 if len(breaks) else tile.shape[axis]
        widths = (n for n in range(_widest_box(tile), 0, -chunk) if run % n == 0)
        yield from islice((x for n in widths for x in _choose_box(layout, mode, axis, n)), 1)


def _choose_box(layout: Layout, mode: Mode, inner: int, width: int) -> Iterator[TensorMap]:
    """Yield the largest box that has `width` elements along axis `inner`, if there is one.

    Boxes that start where the swizzle's pattern does come first, as wgmma's descriptors need.
    """
    tile, rank = layout.tile, len(layout.tile.shape)
    if tile.dtype.packed_bits and width != _PADDED_WIDTH:
        return
    edges = [_unswizzle(layout, mode, layout.offsets_along(k, _SAMPLED)) for k in range(rank)]

    def fits(axis: int, extent: int, stride: int, alignment: int) -> bool:
        edge, within = edges[axis], np.arange(len(edges[axis])) % extent
        starts = edge[np.arange(len(edge)) - within]
        is_aligned = not (starts % tile.dtype.elements_in(alignment)).any()
        return is_aligned and bool((edge == starts + within * stride).all())

    def step(axis: int) -> int:
        return int(np.diff(edges[axis][:2]).sum())

    outer = sorted((k for k in reversed(range(rank)) if k != inner), key=lambda k: abs(step(k)))
    for alignment in dict.fromkeys((mode.alignment, LINE)):
        box = {inner: width if fits(inner, width, 1, alignment) else 0}
        for axis in outer:
            stride, length = prod(box.values()), tile.shape[axis]
            extents = (n for n in range(min(length, MAX_BOX), 0, -1) if stride and length % n == 0)
            box[axis] = next((n for n in extents if fits(axis, n, stride, alignment)), 0)
        if all(box.values()):
            aligned = replace(layout, address_alignment=mode.alignment)
            yield TensorMap(aligned, mode, tuple(box[k] for k in range(rank)), (inner, *outer))
            return


def _fills(tensor_map: TensorMap) -> bool:
    """Check every element, and that the boxes are aligned, apart and inside the layout's size."""
    layout, box = tensor_map.layout, tensor_map.box_shape
    tile, starts = layout.tile, np.sort(tensor_map.starts)
    plain = _unswizzle(layout, tensor_map.swizzle_mode, layout.offsets())
    positions = np.indices(tile.shape, sparse=True)
    within = [position % extent for position, extent in zip(positions, box, strict=True)]
    corners = plain[tuple(a - b for a, b in zip(positions, within, strict=True))]
    strides = (stride for _, stride in Strides.in_order(box, tensor_map.axes).modes)
    return bool(
        (plain == corners + sum(a * b for a, b in zip(within, strides, strict=True))).all()
        and not (starts % tile.dtype.elements_in(LINE)).any()
        and (np.diff(starts, append=layout.slots) >= prod(box)).all()
    )
