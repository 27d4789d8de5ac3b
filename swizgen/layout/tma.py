"""The layouts that TMA writes and wgmma reads, and the tensor maps that go with them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from swizgen.arch import LINE
from swizgen.arithmetic import ceil_div, ceil_log2
from swizgen.errors import InexpressibleError, InputError
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.layout import Layout, Tile, row_major, segmented, slabs
from swizgen.results import json_fields

TMA_MODES = (128, 64, 32)
CHUNK_BYTES = 16  # what the hardware moves whole
PATTERN_ROWS = 8
MAX_BOX = 256  # of a tensor map's elements, along each side

# TMA only moves bits, so a type that it lacks goes as unsigned integers.
_DATA_TYPES = {"f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT32", "f64": "FLOAT64"}
_DATA_TYPES |= {"i32": "INT32", "i64": "INT64"}

# In the order of CUtensorMapDataType and of CUtensorMapSwizzle.
_DATA_TYPE_ENUM = ["UINT8", "UINT16", "UINT32", "INT32", "UINT64", "INT64"]
_DATA_TYPE_ENUM += ["FLOAT16", "FLOAT32", "FLOAT64", "BFLOAT16"]
_SWIZZLE_ENUM = (0, 32, 64, 128)


@dataclass(frozen=True)
class TensorMap:
    """Boxes of one size that fill a layout: down each slab, and then slab by slab.

    >>> from swizgen.layout.dtypes import DType
    >>> tensor_map = next(tensor_maps(Tile(DType("f16", 16), shape=(512, 128))))
    >>> tensor_map.swizzle, tensor_map.box_dim, tensor_map.boxes
    ('CU_TENSOR_MAP_SWIZZLE_128B', (64, 256), 4)
    """

    layout: Layout
    mode: int | None  # None for no swizzle
    box_rows: int
    box_cols: int  # in the tile's elements

    @property
    def swizzle(self) -> str:
        return f"CU_TENSOR_MAP_SWIZZLE_{f'{self.mode}B' if self.mode else 'NONE'}"

    @property
    def data_type(self) -> str:
        name = _DATA_TYPES.get(self.layout.tile.dtype.name, f"UINT{8 * self.unit_bytes}")
        return f"CU_TENSOR_MAP_DATA_TYPE_{name}"

    @property
    def unit_bytes(self) -> int:
        """Return the size of the tensor map's element, which is 1 to 8 bytes for any type."""
        return min(self.layout.tile.dtype.bytes, 8)

    @property
    def row_bytes(self) -> int:
        return self.layout.tile.dtype.bytes_in(self.box_cols)

    @property
    def box_dim(self) -> tuple[int, int]:
        """Return the box in the tensor map's elements, with the inner side first."""
        return self.row_bytes // self.unit_bytes, self.box_rows

    @property
    def encoding(self) -> tuple[int, ...]:
        """Return `data_type` and `swizzle` as the driver's enums, followed by `box_dim`."""
        data_type = _DATA_TYPE_ENUM.index(self.data_type.rpartition("_")[2])
        return data_type, _SWIZZLE_ENUM.index(self.mode or 0), *self.box_dim

    @property
    def boxes(self) -> int:
        tile = self.layout.tile
        return tile.rows // self.box_rows * ceil_div(tile.cols, self.box_cols)

    @property
    def box_bytes(self) -> int:
        return self.box_rows * self.row_bytes

    @property
    def overhangs(self) -> bool:
        """The last slab's boxes overhang if they reach past the tile's columns."""
        return bool(self.layout.tile.cols % self.box_cols)

    @property
    def feeds_wgmma(self) -> bool:
        """wgmma reads groups of 8 rows, which with no swizzle are 16 bytes wide."""
        whole = self.layout.tile.rows % PATTERN_ROWS == 0
        return whole and self.row_bytes == (self.mode or CHUNK_BYTES)

    def __str__(self) -> str:
        boxes = f"{self.boxes} boxes" if self.boxes > 1 else "one box"
        return (
            f"{self.swizzle}, {boxes} of {self.box_rows}x{self.box_cols}, "
            f"base aligned to {self.alignment:,} bytes"
        )

    @property
    def box_shape(self) -> tuple[int, int]:
        return self.box_rows, self.box_cols

    @property
    def alignment(self) -> int:
        return self.layout.address_alignment

    def to_dict(self) -> dict[str, Any]:
        return json_fields(self, "swizzle data_type box_dim box_shape boxes box_bytes alignment")


def tma_layout(tile: Tile, mode: int) -> Layout:
    """Return a TMA swizzle mode: 16-byte chunks, XORed with the number of their 128-byte line."""
    if mode not in TMA_MODES:
        raise InputError(f"TMA swizzles 32, 64 or 128 bytes, not {mode}.")
    segment = tile.dtype.elements_in(mode)
    if tile.cols < segment:
        narrower = [each for each in TMA_MODES if tile.dtype.elements_in(each) <= tile.cols]
        raise InputError(
            f"tma:{mode} needs rows of at least {mode} bytes, "
            f"and these have {tile.dtype.bytes_in(tile.cols)}."
            + "".join(f"\nUse tma:{each}." for each in narrower[:1])
        )
    if tile.cols > segment and tile.rows % PATTERN_ROWS:
        raise InputError(f"tma:{mode} aligns each slab only if the rows are a multiple of 8.")
    chunk = tile.dtype.elements_in(CHUNK_BYTES)
    swizzle = Swizzle(ceil_log2(mode // CHUNK_BYTES), ceil_log2(chunk), 3).to_map()
    return replace(
        segmented(tile, segment, swizzle, f"tma:{mode}"), address_alignment=alignment_for(mode)
    )


def alignment_for(mode: int) -> int:
    """Return where a tile must start, since the hardware swizzles addresses and not offsets."""
    return max(PATTERN_ROWS * mode, LINE)


def tensor_maps(tile: Tile) -> Iterator[TensorMap]:
    """Yield each way for TMA to fill `tile`: swizzled and then not, with the widest box first."""
    for mode in TMA_MODES:
        with suppress(InputError):  # the tile does not suit this mode
            yield from _with_tallest_box(tma_layout(tile, mode), mode, tile.dtype.elements_in(mode))
    chunk = tile.dtype.elements_in(CHUNK_BYTES)
    widest = tile.dtype.elements_in(MAX_BOX * min(tile.dtype.bytes, 8))
    if tile.cols % chunk == 0 and tile.cols <= widest:
        yield from _with_tallest_box(
            replace(row_major(tile), address_alignment=LINE), None, tile.cols
        )
    for bit in reversed(range(ceil_log2(chunk), min(ceil_log2(tile.cols), widest.bit_length()))):
        with suppress(InputError):  # rounded up, it is too large
            yield from _with_tallest_box(
                replace(slabs(tile, 1 << bit), address_alignment=LINE), None, 1 << bit
            )


def to_tma_mode(layout: Layout) -> int | None:
    """Return the widest TMA swizzle mode that equals `layout`, if there is one."""
    for mode in TMA_MODES:
        with suppress(InputError):  # the tile does not suit this mode
            candidate = tma_layout(layout.tile, mode)
            if candidate.slots == layout.slots and layout.is_same_map(candidate):
                return mode
    return None


def to_tensor_map(layout: Layout) -> TensorMap:
    """Return a tensor map that fills `layout`, or raise InexpressibleError."""
    tile = layout.tile
    for candidate in tensor_maps(tile):
        if candidate.layout.slots <= layout.slots and layout.is_same_map(candidate.layout):
            return candidate
    if mode := to_tma_mode(layout):
        raise InexpressibleError(
            f"It is tma:{mode}, but a box has at most 256 rows, and no multiple of 8 up to that "
            f"divides {tile.rows}."
        )
    reason = "It is none of TMA's modes, taken along rows and slab after slab."
    for widest in islice(tensor_maps(tile), 1):
        if element := layout.first_difference(widest.layout):
            reason += (
                f" The widest for these rows, {widest.layout.notation}, puts {element} at "
                f"{widest.layout.offset(*element)} and not at {layout.offset(*element)}."
            )
    if tile.rows > 1 and layout.offset(1, 0) == 1:
        reason += " For a column-major matrix, describe the transposed tile."
    raise InexpressibleError(reason)


def _with_tallest_box(layout: Layout, mode: int | None, cols: int) -> Iterator[TensorMap]:
    """Yield the tensor map with the tallest aligned box that divides the rows, if there is one."""
    for rows in range(min(layout.tile.rows, MAX_BOX), 0, -1):
        found = TensorMap(layout, mode, rows, cols)
        aligned = found.boxes == 1 or found.box_bytes % layout.address_alignment == 0
        if layout.tile.rows % rows == 0 and aligned:
            yield found
            return
