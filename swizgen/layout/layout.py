"""A layout says where each element of a tile is stored, as one expression in `row` and `col`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from swizgen.errors import InputError
from swizgen.layout.c_syntax import to_c
from swizgen.layout.dtypes import DType
from swizgen.layout.evaluate import Array, evaluate
from swizgen.layout.expr import Expr, Named, Var
from swizgen.layout.formula import ChunkFormula
from swizgen.layout.parse import parse
from swizgen.layout.swizzle import Swizzle, is_power_of_two, shifted_terms, width, xor_of

MAX_BYTES = 2**30

ROW, COL = Var("row"), Var("col")


@dataclass(frozen=True)
class Tile:
    dtype: DType
    rows: int
    cols: int

    def __post_init__(self) -> None:
        _check_size(self.elements * self.dtype.bytes)

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols} {self.dtype.name}"

    @property
    def elements(self) -> int:
        return self.rows * self.cols


@dataclass(frozen=True)
class Layout:
    """A placement (rows at a pitch, or column slabs) followed by a swizzle; or a user's expression.

    >>> tile = Tile(DType("f32", 4), rows=4, cols=4)
    >>> layout = swizzled(tile, Swizzle.from_cute(bits=2, base=0, shift=2))
    >>> layout.expression
    'row * 4 + (col ^ row)'
    >>> print(layout.offsets())
    [[ 0  1  2  3]
     [ 5  4  7  6]
     [10 11  8  9]
     [15 14 13 12]]
    """

    tile: Tile
    tree: Expr  # the offset, in elements
    size: int  # elements of storage, gaps included
    notation: str  # what a user would call it
    swizzle: Swizzle | None = None  # set where the layout is this map of the row-major index
    formula: ChunkFormula | None = None  # set where it was asked for by swizzle size
    alignment: int = 1  # bytes that the notation itself asks of the tile's address

    def __post_init__(self) -> None:
        _check_size(self.bytes)

    @property
    def bytes(self) -> int:
        """The shared memory to allocate."""
        return self.size * self.tile.dtype.bytes

    @property
    def spare_bytes(self) -> int:
        return (self.size - self.tile.elements) * self.tile.dtype.bytes

    @property
    def expression(self) -> str:
        """The offset as a C expression in `row` and `col`."""
        return to_c(self.tree)

    def offset(self, row: Any, col: Any) -> Any:
        """The offset of one element, or an array of them for arrays of coordinates."""
        rows, cols = np.asarray(row), np.asarray(col)
        for values, extent in ((rows, self.tile.rows), (cols, self.tile.cols)):
            if values.dtype.kind not in "iu" or ((values < 0) | (values >= extent)).any():
                raise InputError(f"({row}, {col}) is not an element of a {self.tile} tile.")
        point = {"row": np.array(rows, np.int32, ndmin=1), "col": np.array(cols, np.int32, ndmin=1)}
        offsets = evaluate(self.tree, point)
        return offsets if rows.ndim or cols.ndim else int(offsets[0])

    def offsets(self) -> Array:
        """Every offset, as a rows x cols array."""
        return np.asarray(self.offset(*np.ogrid[: self.tile.rows, : self.tile.cols]))


def row_major(tile: Tile) -> Layout:
    return Layout(tile, _pitched(tile.cols), tile.elements, "row-major")


def padded(tile: Tile, pad: int) -> Layout:
    """Rows with `pad` unused elements after each."""
    pitch = tile.cols + pad
    if pad == 0:
        return row_major(tile)
    return Layout(tile, _pitched(pitch), tile.rows * pitch, f"pad:{pad}")


def swizzled(tile: Tile, swizzle: Swizzle) -> Layout:
    """`swizzle` applied to the row-major index."""
    images = swizzle.images[: width(tile.elements)]
    col_bits = width(tile.cols)
    own, borrowed = images[:col_bits], [image ^ 1 << k for k, image in enumerate(images)][col_bits:]
    if is_power_of_two(tile.cols) and all(image < tile.cols for image in [*own, *borrowed]):
        # Rows stay where they are, so the XOR can act on the column alone.
        col = xor_of(shifted_terms(COL, own) + shifted_terms(ROW, borrowed))
        tree = _pitched(tile.cols, col)
    else:
        tree = _swizzle_of(_pitched(tile.cols), images)
    notation = swizzle.cute or ("row-major" if tree == _pitched(tile.cols) else to_c(tree))
    return Layout(tile, tree, tile.elements, notation, swizzle)


def segmented(tile: Tile, segment: int, swizzle: Swizzle, notation: str) -> Layout:
    """`swizzle` applied to segments of `segment` elements, a power of two.

    Wider rows are cut into column slabs, stored one after another. Narrower rows share a segment.
    The last slab or segment is rounded up.
    """
    if tile.cols <= segment:
        size = round_up(tile.elements, segment)
        return replace(swizzled(tile, swizzle), size=size, notation=notation)
    size = tile.rows * round_up(tile.cols, segment)
    slabs = parse(
        f"(col >> {width(segment)}) * {tile.rows * segment} + row * {segment}"
        f" + (col & {segment - 1:#x})",
        {"row": ROW, "col": COL},
    )
    return Layout(tile, _swizzle_of(slabs, swizzle.images[: width(size)]), size, notation)


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _pitched(pitch: int, col: Expr = COL) -> Expr:
    return parse("row * pitch + col", {"row": ROW, "pitch": pitch, "col": col})


def _swizzle_of(placement: Expr, images: tuple[int, ...]) -> Expr:
    if all(image == 1 << bit for bit, image in enumerate(images)):
        return placement
    return xor_of(shifted_terms(Named("i", placement), images))


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{size_bytes:,} bytes is past the limit of 1 GiB for a tile.")
