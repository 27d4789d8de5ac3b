"""A layout says where each element of a tile is stored. Every notation converts to and from it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from swizgen.arch import LINE, VECTOR_BYTES
from swizgen.arithmetic import Array, ceil_div, ceil_log2, is_power_of_two, round_up
from swizgen.errors import InputError
from swizgen.expr.evaluate import evaluate
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Const, Expr, Named, Op, Var, fold, substitute
from swizgen.layout.dtypes import DType
from swizgen.layout.formula import ChunkFormula
from swizgen.layout.gf2 import IDENTITY, LinearMap, shifted_terms
from swizgen.layout.linear_form import LinearForm, NotLinearError, find_linear_form
from swizgen.layout.strides import Strides
from swizgen.layout.tile import Coordinate, Tile, check_size

MAX_ENUMERATED = 2**22  # elements whose offsets may all be computed

_MAX_TABLE = 2**19  # elements whose offsets are worth caching
_BATCH = 2**16  # elements to compare at once


@dataclass(frozen=True, repr=False)
class Layout:
    """A layout maps a tile's coordinates to offsets, in elements.

    A structured layout is `swizzle(strides(coordinate)) ^ xor_constant`. An opaque one has no
    strides, only an expression: a user's own, or a composition that has no such structure.

    >>> from swizgen.layout.gf2 import Swizzle
    >>> tile = Tile(DType("f32", 32), shape=(4, 4))
    >>> layout = row_major(tile).with_swizzle(Swizzle(bits=2, base=0, shift=2).to_map())
    >>> print(layout.strides, layout.bases, layout.expression)
    (4,4):(4,1) ((5, 10), (1, 2)) row * 4 + (col ^ row)
    >>> print(layout.offsets())
    [[ 0  1  2  3]
     [ 5  4  7  6]
     [10 11  8  9]
     [15 14 13 12]]
    """

    tile: Tile
    slots: int  # elements of storage for one stage, padding included
    notation: str  # what a user would call it; for display, and for `--layout` to read back
    strides: Strides | None = None
    swizzle: LinearMap = IDENTITY
    xor_constant: int = 0
    opaque: Expr | None = None  # the offset, where there are no strides
    stages: int = 1  # copies of the tile, one after another
    stage_stride: int | None = None  # in elements, where the notation has a stage mode
    address_alignment: int = 1  # bytes that the notation itself asks of the tile's address
    formula: ChunkFormula | None = None  # set where it was asked for by swizzle size
    swizzle_unit: Literal["elements", "bytes"] | None = None  # where it is named Swizzle<B,M,S>

    def __post_init__(self) -> None:
        if (self.strides is None) == (self.opaque is None):
            raise ValueError("A layout has either strides or an opaque expression.")
        check_size(self.bytes)

    def __repr__(self) -> str:
        return f"<Layout {self.tile}, {self.notation}>"

    @property
    def stage_bytes(self) -> int:
        """Return the pitch of the stages. Unless it is given, each starts in bank 0, aligned."""
        size = self.tile.dtype.bytes_in(self.stage_stride or self.slots)
        is_rounded = self.stages > 1 and not self.stage_stride
        return round_up(size, max(LINE, self.address_alignment)) if is_rounded else size

    @property
    def stage_size(self) -> int:
        """Return the pitch of the stages, in elements."""
        return self.tile.dtype.elements_in(self.stage_bytes) if self.stages > 1 else self.slots

    @property
    def bytes(self) -> int:
        """Return the shared memory to allocate, for all stages."""
        return self.stages * self.stage_bytes

    @property
    def size(self) -> int:
        """Return the number of elements to allocate, for all stages."""
        return self.stages * self.stage_size

    @property
    def extra_bytes(self) -> int:
        return self.bytes - self.stages * self.tile.bytes

    @cached_property
    def has_row_major_strides(self) -> bool:
        return self.strides == Strides.row_major(self.tile.shape)

    @cached_property
    def tree(self) -> Expr:
        """Return the offset as an expression: the one that is proved, counted and emitted."""
        if self.strides is None:
            assert self.opaque is not None
            return self.opaque
        *outer, col = map(Var, self.tile.axes)
        if swizzled_column := self.column_expression():
            return self.strides.crd2idx([*outer, swizzled_column])
        index = self.strides.crd2idx([*outer, col])
        offset = apply_bases(self._used_swizzle.bases, index, "index")
        if self.xor_constant:
            return Op("^", (offset, Const(self.xor_constant, hex=True)))
        return offset

    @property
    def expression(self) -> str:
        """Return the offset as a C expression in the tile's coordinates."""
        return to_c(self.tree)

    @cached_property
    def bases(self) -> tuple[tuple[int, ...], ...]:
        """`bases[axis][k]` is the offset where that coordinate is 2^k and the others are 0."""
        shape = self.tile.shape
        return tuple(
            tuple(
                self._offset_of([1 << bit if other == axis else 0 for other in range(len(shape))])
                for bit in range(ceil_log2(extent))
            )
            for axis, extent in enumerate(shape)
        )

    @cached_property
    def index_bases(self) -> tuple[int, ...]:
        """`index_bases[k]` is the offset of the element whose row-major index is 2^k."""
        bits = range(ceil_log2(self.tile.elements))
        return tuple(self._offset_of(self.tile.coordinate(1 << bit)) for bit in bits)

    def offset(self, *coordinate: Any, **by_name: Any) -> Any:
        """Return an element's offset within its stage, or an array of them for arrays."""
        tile = self.tile
        given = dict(zip(tile.axes, coordinate, strict=False)) | by_name
        if given.keys() != set(tile.axes) or len(coordinate) + len(by_name) != len(given):
            raise TypeError(f"offset() takes {', '.join(tile.axes)}.")
        values = {axis: np.asarray(given[axis]) for axis in tile.axes}
        for each, extent in zip(values.values(), tile.shape, strict=True):
            if each.dtype.kind not in "iu" or ((each < 0) | (each >= extent)).any():
                element = ", ".join(str(given[axis]) for axis in tile.axes)
                raise InputError(f"({element}) is not an element of a {tile} tile.")
        as_ints = {axis: np.array(each, np.int32, ndmin=1) for axis, each in values.items()}
        offsets = evaluate(self.tree, as_ints)
        return offsets if any(each.ndim for each in values.values()) else int(offsets[0])

    def offsets(self) -> Array:
        """Return every offset, in an array of the tile's shape."""
        return np.asarray(self.offset(*np.indices(self.tile.shape, sparse=True)))

    def offsets_at(self, indices: Array) -> Array:
        """Return the offsets of the elements with these row-major indices."""
        if self.tile.elements <= min(4 * indices.size, _MAX_TABLE):
            return np.asarray(self._table[indices])
        coordinate: list[Array] = []
        for extent in reversed(self.tile.shape[1:]):
            indices, position = np.divmod(indices, extent)
            coordinate.insert(0, position)
        return np.asarray(self.offset(indices, *coordinate))

    def column_expression(self) -> Expr | None:
        """Return the swizzled column, if the swizzle only moves elements within their rows."""
        tile, bases = self.tile, self._used_swizzle.bases
        if not self.has_row_major_strides or self.xor_constant or not is_power_of_two(tile.cols):
            return None
        col_bits = ceil_log2(tile.cols)
        from_col = bases[:col_bits]
        from_row = [image ^ 1 << bit for bit, image in enumerate(bases)][col_bits:]
        if any(image >= tile.cols for image in [*from_col, *from_row]) or not col_bits:
            return None
        terms = shifted_terms(Var("col"), from_col) + shifted_terms(tile.flat_row(), from_row)
        return fold("^", terms)

    def offsets_along(self, axis: int, most: int) -> Array:
        """Return the first offsets along one axis, where the other coordinates are 0."""
        line = np.arange(min(self.tile.shape[axis], most))
        return np.asarray(self.offset(*(line * (k == axis) for k in range(len(self.tile.shape)))))

    @property
    def contiguous_axis(self) -> int | None:
        """Return the last axis along which neighbouring elements are stored next to each other."""
        axes = reversed(range(len(self.tile.shape)))
        return next((k for k in axes if np.diff(self.offsets_along(k, 2)).tolist() == [1]), None)

    @cached_property
    def vector_bytes(self) -> int:
        """Return the widest vector that is whole and aligned at every multiple of it in a row."""
        dtype, offsets, size = self.tile.dtype, self.offsets(), VECTOR_BYTES
        while size > dtype.bytes:
            within = np.arange(self.tile.cols) % dtype.elements_in(size)
            starts = offsets[..., np.arange(self.tile.cols) - within]
            if not (starts % dtype.elements_in(size)).any() and (offsets == starts + within).all():
                break
            size //= 2
        return size

    def on(self, tile: Tile) -> "Layout":
        """Return the same map, on a view of this layout's tile or on the tile of this view.

        >>> view = Tile(DType("f32", 32), (8, 16)).swap(0)
        >>> padded(view, 1).on(view.described)
        <Layout 8x16 f32, (8,16):(1,9)>
        """
        if tile.swapped == self.tile.swapped:
            return self
        view = self.tile if tile.swapped is None else tile
        if self.strides is None:
            names = dict(zip(view.axes, map(Var, view.reorder(view.axes)), strict=True))
            moved = opaque(tile, substitute(self.tree, names), self.slots)
        else:
            strides = Strides(view.reorder(self.strides.axes)).coalesce()
            is_by_columns = strides == column_major(tile).strides
            placement = strided(tile, strides, "column-major" if is_by_columns else None)
            placement = replace(placement, slots=self.slots)
            moved = placement.with_swizzle(self.swizzle, self.xor_constant)
        return replace(moved, stages=self.stages, address_alignment=self.address_alignment)

    def flatten(self) -> "Layout":
        """Return the same map on a tile of rank 2, whose rows are all of this tile's."""
        tile = self.tile
        if len(tile.shape) == 2:
            return self
        coordinates = {
            name: Op("%", (Op("/", (Var("row"), Const(prod(tile.shape[k + 1 : -1])))), Const(n)))
            for k, (name, n) in enumerate(zip(tile.axes[:-1], tile.shape, strict=False))
        }
        flat = Tile(tile.dtype, (tile.rows, tile.cols))
        return opaque(flat, substitute(self.tree, coordinates), self.slots)

    def with_swizzle(self, swizzle: LinearMap, xor_constant: int = 0) -> "Layout":
        """Return this placement, which has no swizzle yet, followed by `swizzle`."""
        if self.xor_constant or not self.swizzle.is_identity or (self.opaque and xor_constant):
            raise ValueError(f"{self.notation} is not a placement.")
        if self.opaque:
            bases = swizzle.bases[: ceil_log2(self.slots)]
            layout = replace(self, opaque=apply_bases(bases, self.opaque, "index"))
        else:
            layout = replace(self, swizzle=swizzle, xor_constant=xor_constant)
        named = None if xor_constant else swizzle.as_swizzle()
        if layout.tree == self.tree and not (named and self.has_row_major_strides):
            return self
        notation = self.notation_then(str(named or to_c(layout.tree, names=True)))
        return replace(layout, notation=notation, swizzle_unit="elements" if named else None)

    def with_expression(self, tree: Expr) -> "Layout":
        """Return this placement followed by `tree`, in which `index` is the placement's offset."""
        notation = self.notation_then(to_c(tree, names=True))
        return Layout(self.tile, self.slots, notation, opaque=tree)

    def notation_then(self, step: str) -> str:
        return step if self.has_row_major_strides else f"{self.notation} then {step}"

    def upcast(self, dtype: DType) -> "Layout":
        """Return the same map of bytes for a wider element type, which this must keep whole.

        >>> wide = padded(Tile(DType("f32", 32), (8, 16)), 4).upcast(DType("f64", 64))
        >>> print(wide.tile, wide.expression)
        8x8 f64 row * 10 + col
        """
        factor = dtype.bits // self.tile.dtype.bits
        tile = Tile(dtype, (*self.tile.shape[:-1], self.tile.cols // factor))
        if self.strides is None:
            spread = substitute(self.tree, {"col": Op("*", (Var("col"), Const(factor)))})
            return opaque(tile, Op("/", (spread, Const(factor))), self.slots // factor)
        low = ceil_log2(factor)
        bases = tuple(image >> low for image in self.swizzle.bases[low:])
        placement = strided(tile, self.strides.upcast(factor))
        layout = placement.with_swizzle(LinearMap(bases), self.xor_constant >> low)
        return replace(layout, slots=self.slots // factor)

    def linear_form(self) -> LinearForm:
        """Return what kind of map the emitted expression is, or raise NotLinearError."""
        return find_linear_form(self.tree, self.tile.extents)

    def is_same_map(self, other: "Layout") -> bool:
        """Compare the offsets. Past MAX_ENUMERATED elements, only an equal form counts."""
        if self.index_bases != other.index_bases:
            return False
        if self.tile.elements > MAX_ENUMERATED:
            return self._has_same_form(other)
        return self.first_difference(other) is None

    def first_difference(self, other: "Layout") -> Coordinate | None:
        """Return the first element, in row-major order, that the two layouts place differently."""
        tile = self.tile
        if self.tree == other.tree or (tile.elements > _BATCH and self._has_same_form(other)):
            return None
        for start in range(0, tile.elements, _BATCH):
            indices = np.arange(start, min(start + _BATCH, tile.elements))
            batch = np.unravel_index(indices, tile.shape)
            if (differs := self.offset(*batch) != other.offset(*batch)).any():
                return tile.coordinate(start + differs.argmax())
        return None

    def _has_same_form(self, other: "Layout") -> bool:
        with suppress(NotLinearError):
            return self.linear_form() == other.linear_form()
        return False

    def _offset_of(self, coordinate: Sequence[int]) -> int:
        if self.strides is None:
            return int(self.offset(*coordinate))
        return int(self.swizzle(self.strides.offset(coordinate))) ^ self.xor_constant

    @property
    def _used_swizzle(self) -> LinearMap:
        """Return the swizzle, cut to the bits that the strides can set."""
        bits = ceil_log2(self.strides.footprint) if self.strides else 0
        return LinearMap(self.swizzle.bases[:bits])

    @cached_property
    def _table(self) -> Array:
        return self.offsets().ravel()


def row_major(tile: Tile) -> Layout:
    return Layout(tile, tile.elements, "row-major", Strides.row_major(tile.shape))


def column_major(tile: Tile) -> Layout:
    strides = Strides.in_order(tile.shape, range(len(tile.shape)))
    return Layout(tile, tile.elements, "column-major", strides.coalesce())


def strided(tile: Tile, strides: Strides, notation: str | None = None) -> Layout:
    """Return the placement with these strides. By default it is named as CuTe prints them."""
    coalesced = strides.coalesce()
    if coalesced == Strides.row_major(tile.shape).coalesce():
        return row_major(tile)
    return Layout(tile, coalesced.footprint, notation or str(strides), coalesced)


def padded(tile: Tile, pad: int) -> Layout:
    """Return rows with `pad` unused elements after each."""
    if pad == 0:
        return row_major(tile)
    *outer, _ = Strides.row_major((*tile.shape[:-1], tile.cols + pad)).axes
    strides = Strides((*outer, ((tile.cols, 1),)))
    return Layout(tile, tile.rows * (tile.cols + pad), f"pad:{pad}", strides)


def slabs(tile: Tile, columns: int) -> Layout:
    """Return slabs of `columns` columns, one after another. The last is rounded up."""
    *outer, within = Strides.row_major((*tile.shape[:-1], columns)).axes
    across = (ceil_div(tile.cols, columns), tile.rows * columns)
    strides = Strides((*outer, (*within, across) if columns > 1 else (across,)))
    notation = f"slabs:{columns}" if columns > 1 or len(tile.shape) > 2 else "column-major"
    return Layout(tile, strides.footprint, notation, strides)


def segmented(tile: Tile, segment: int, swizzle: LinearMap, notation: str) -> Layout:
    """Return `swizzle` applied to segments of `segment` elements, a power of two.

    Wider rows are cut into column slabs, stored one after another. Narrower rows share a segment.
    The last slab or segment is rounded up.
    """
    placement = row_major(tile) if tile.cols <= segment else slabs(tile, segment)
    return Layout(tile, round_up(placement.slots, segment), notation, placement.strides, swizzle)


def opaque(tile: Tile, tree: Expr, slots: int) -> Layout:
    return Layout(tile, slots, to_c(tree, names=True), opaque=tree)


def apply_bases(bases: tuple[int, ...], offset: Expr, name: str) -> Expr:
    """Return the linear map with these bases applied to `offset`, which is given `name`."""
    if LinearMap(bases).is_identity:
        return offset
    return fold("^", shifted_terms(Named(name, offset), bases))
