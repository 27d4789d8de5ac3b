"""A layout says where each element of a tile is stored, as one expression in `row` and `col`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from swizgen.arch import LINE
from swizgen.arithmetic import Array, ceil_log2, is_power_of_two, round_up
from swizgen.errors import InputError
from swizgen.expr.c_syntax import to_c
from swizgen.expr.evaluate import evaluate
from swizgen.expr.parse import parse
from swizgen.expr.tree import Const, Expr, Named, Var
from swizgen.layout.dtypes import DType
from swizgen.layout.formula import ChunkFormula
from swizgen.layout.swizzle import Swizzle, shifted_terms, xor_of

MAX_BYTES = 2**30

_MAX_TABLE = 2**19  # elements whose offsets are worth listing once

ROW, COL = Var("row"), Var("col")


@dataclass(frozen=True)
class Tile:
    dtype: DType
    rows: int
    cols: int

    def __post_init__(self) -> None:
        _check_size(self.bytes)
        if self.elements > MAX_BYTES:
            raise InputError(f"{self.elements:,} elements is past the limit of 2^30 for a tile.")

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols} {self.dtype.name}"

    @property
    def elements(self) -> int:
        return self.rows * self.cols

    @property
    def bytes(self) -> int:
        return self.dtype.bytes_in(self.elements)


@dataclass(frozen=True, repr=False)
class Layout:
    """A placement (rows at a pitch, or column slabs) followed by a swizzle; or a user's expression.

    >>> tile = Tile(DType("f32", 32), rows=4, cols=4)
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
    slots: int  # elements of storage for one stage, gaps included
    notation: str  # what a user would call it
    swizzle: Swizzle | None = None  # set where the layout is this map of the row-major index
    formula: ChunkFormula | None = None  # set where it was asked for by swizzle size
    address_alignment: int = 1  # bytes that the notation itself asks of the tile's address
    stages: int = 1  # copies of the tile, one after another

    def __post_init__(self) -> None:
        _check_size(self.bytes)

    def __repr__(self) -> str:
        return f"<Layout {self.tile}, {self.notation}>"

    @property
    def stage_bytes(self) -> int:
        """From one stage to the next. Each starts in bank 0, and where the notation asks."""
        size = self.tile.dtype.bytes_in(self.slots)
        return round_up(size, max(LINE, self.address_alignment)) if self.stages > 1 else size

    @property
    def bytes(self) -> int:
        """The shared memory to allocate, for all stages."""
        return self.stages * self.stage_bytes

    @property
    def stage_size(self) -> int:
        """Elements from one stage to the next."""
        return self.tile.dtype.elements_in(self.stage_bytes) if self.stages > 1 else self.slots

    @property
    def size(self) -> int:
        """The elements to allocate, for all stages."""
        return self.stages * self.stage_size

    @property
    def spare_bytes(self) -> int:
        return self.bytes - self.stages * self.tile.bytes

    @property
    def expression(self) -> str:
        """The offset as a C expression in `row` and `col`."""
        return to_c(self.tree)

    def offset(self, row: Any, col: Any) -> Any:
        """Within its stage: of one element, or an array of them for arrays of coordinates."""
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

    def at(self, indices: Array) -> Array:
        """The offsets of the elements with these row-major indices."""
        if self.tile.elements <= min(4 * indices.size, _MAX_TABLE):
            return np.asarray(self._table[indices])
        return np.asarray(self.offset(*np.divmod(indices, self.tile.cols)))

    @property
    def images(self) -> tuple[int, ...]:
        """The offset of each bit of the row-major index. They decide a linear layout."""
        indices = 1 << np.arange(ceil_log2(self.tile.elements))
        return tuple(self.offset(*np.divmod(indices, self.tile.cols)).tolist())

    @cached_property
    def _table(self) -> Array:
        return self.offsets().ravel()


def row_major(tile: Tile) -> Layout:
    return Layout(tile, _pitched(tile.cols), tile.elements, "row-major")


def padded(tile: Tile, pad: int) -> Layout:
    """Rows with `pad` unused elements after each."""
    pitch = tile.cols + pad
    if pad == 0:
        return row_major(tile)
    return Layout(tile, _pitched(pitch), tile.rows * pitch, f"pad:{pad}")


def slabs(tile: Tile, columns: int) -> Layout:
    """Slabs of `columns` columns, a power of two, one after another. The last is rounded up."""
    scope = {"row": ROW, "col": COL}
    if columns == 1:
        return Layout(tile, parse(f"col * {tile.rows} + row", scope), tile.elements, "column-major")
    text = (
        f"(col >> {ceil_log2(columns)}) * {tile.rows * columns} + row * {columns}"
        f" + (col & {columns - 1:#x})"
    )
    size = tile.rows * round_up(tile.cols, columns)
    return Layout(tile, parse(text, scope), size, f"slabs:{columns}")


def swizzled(tile: Tile, swizzle: Swizzle) -> Layout:
    """`swizzle` applied to the row-major index."""
    images = swizzle.images[: ceil_log2(tile.elements)]
    col_bits = ceil_log2(tile.cols)
    own, borrowed = images[:col_bits], [image ^ 1 << k for k, image in enumerate(images)][col_bits:]
    if is_power_of_two(tile.cols) and all(image < tile.cols for image in [*own, *borrowed]):
        # Rows stay where they are, so the XOR can act on the column alone.
        col = xor_of(shifted_terms(COL, own) + shifted_terms(ROW, borrowed))
        tree = _pitched(tile.cols, col if col_bits else COL)
    else:
        tree = swizzle_of(_pitched(tile.cols), images, "i" if swizzle.cute else "index")
    plain = tree == _pitched(tile.cols)
    notation = swizzle.cute or ("row-major" if plain else to_c(tree, names=True))
    return Layout(tile, tree, tile.elements, notation, swizzle)


def mapped(placement: Layout, swizzle: Swizzle, flip: int = 0) -> Layout:
    """`swizzle` applied to the offsets of `placement`, and the result XORed with `flip`."""
    if placement.notation == "row-major" and not flip:
        return swizzled(placement.tile, swizzle)
    tree = swizzle_of(placement.tree, swizzle.images[: ceil_log2(placement.slots)], "index")
    if flip:
        return followed_by(placement, xor_of([tree, Const(flip, hex=True)]))
    return placement if tree == placement.tree else followed_by(placement, tree, swizzle.cute)


def followed_by(placement: Layout, tree: Expr, name: str | None = None) -> Layout:
    """The layout `tree`, whose `index` is the offset in `placement`, in the room that has."""
    notation = name or to_c(tree, names=True)
    if placement.notation != "row-major":
        notation = f"{placement.notation} then {notation}"
    return Layout(placement.tile, tree, placement.slots, notation)


def segmented(tile: Tile, segment: int, swizzle: Swizzle, notation: str) -> Layout:
    """`swizzle` applied to segments of `segment` elements, a power of two.

    Wider rows are cut into column slabs, stored one after another. Narrower rows share a segment.
    The last slab or segment is rounded up.
    """
    if tile.cols <= segment:
        size = round_up(tile.elements, segment)
        return replace(swizzled(tile, swizzle), slots=size, notation=notation)
    placed = slabs(tile, segment)
    tree = swizzle_of(placed.tree, swizzle.images[: ceil_log2(placed.slots)], "i")
    return Layout(tile, tree, placed.slots, notation)


def _pitched(pitch: int, col: Expr = COL) -> Expr:
    return parse("row * pitch + col", {"row": ROW, "pitch": pitch, "col": col})


def swizzle_of(placement: Expr, images: tuple[int, ...], name: str) -> Expr:
    """The linear map with these `images`, of an offset that is given `name`."""
    if all(image == 1 << bit for bit, image in enumerate(images)):
        return placement
    return xor_of(shifted_terms(Named(name, placement), images))


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{size_bytes:,} bytes is past the limit of 1 GiB for a tile.")
