"""Triton's shared layouts, and their conversion to and from a Layout."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, permutations, product
from typing import Any

from swizgen.arch import LINE
from swizgen.arithmetic import ceil_div, ceil_log2, is_power_of_two, round_up
from swizgen.errors import InexpressibleError, InputError
from swizgen.expr.tree import Const, Named, Op, fold
from swizgen.layout.gf2 import IDENTITY, LinearMap
from swizgen.layout.layout import Layout, opaque, slabs, strided
from swizgen.layout.strides import Strides
from swizgen.layout.tile import Tile
from swizgen.layout.tma import MAX_BOX, PATTERN_ROWS, TMA_MODES, Mode, tma_layout
from swizgen.text import format_shape

SWIZZLED, NVMMA = "SwizzledSharedLayout", "NVMMASharedLayout"
LINEAR, PADDED = "SharedLinearLayout", "PaddedSharedLayout.with_identity_for"
ELEMENT_BITS = (8, 16, 32, 64)

# Each constructor's parameters, in order, with their defaults. None is for one that is required.
PARAMETERS: dict[str, dict[str, Any]] = {
    SWIZZLED: {"vec": None, "per_phase": None, "max_phase": None, "order": [1, 0]},
    NVMMA: {
        "swizzle_byte_width": None,
        "element_bitwidth": None,
        "rank": 2,
        "transposed": False,
        "fp4_padded": False,
    },
    LINEAR: {"offset_bases": None, "block_bases": [], "alignment": 16},
    PADDED: {"interval_padding_pairs": None, "shape": None, "order": None},
}
_MAX_PAIRS = 8

# The arguments that spread any layout over a cluster, in lower case and without underscores.
CLUSTER_ARGUMENTS = ("cgalayout", "ctaspercga", "ctasplitnum", "ctaorder")


@dataclass(frozen=True)
class GluonLayout:
    """A constructor's call, and the shape of the subtile that it lays out.

    The sides of Triton's tiles are powers of two. Any other tile is covered with several subtiles,
    down it first and then across, which Gluon allocates along a leading dimension.

    >>> print(GluonLayout(SWIZZLED, {"vec": 8, "per_phase": 2, "max_phase": 4}, subtile=(64, 32)))
    SwizzledSharedLayout(vec=8, per_phase=2, max_phase=4)
    """

    kind: str
    arguments: Mapping[str, Any]
    subtile: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.kind}({self.arguments_text})"

    @property
    def arguments_text(self) -> str:
        return ", ".join(
            f"{name}={value}"
            for name, value in self.arguments.items()
            if (name, value) != ("fp4_padded", False)
        )

    def grid(self, tile: Tile) -> tuple[int, ...]:
        """Return how many subtiles go down `tile`, and how many across."""
        return tuple(map(ceil_div, tile.shape, self.subtile))

    def notation(self, tile: Tile, bare: bool = False) -> str:
        """Return text that `--layout` reads. If `bare`, the constructor's name is left out."""
        call = self.arguments_text if bare else str(self)
        return call if self.subtile == tile.shape else f"{call} on {format_shape(self.subtile)}"

    def to_layout(self, tile: Tile) -> Layout:
        subtile = Tile(tile.dtype, self.subtile)
        arguments = {**PARAMETERS[self.kind], **self.arguments}
        if self.kind == PADDED:
            layout = _padded_layout(tile, subtile, **arguments)
        else:
            bases = _INDEX_BASES[self.kind](subtile, **arguments)
            placement = strided(tile, Strides.row_major(self.subtile).tile_to_shape(tile.shape))
            layout = placement.with_swizzle(LinearMap(bases + IDENTITY.bases[len(bases) :]))
        mode = arguments.get("swizzle_byte_width")
        alignment = 1 if mode is None else Mode(mode).alignment
        notation = self.notation(tile)
        return replace(layout, notation=notation, address_alignment=alignment, swizzle_unit=None)


def _swizzled_bases(
    subtile: Tile, vec: int, per_phase: int, max_phase: int, order: list[int]
) -> tuple[int, ...]:
    _require_powers_of_two(vec=vec, per_phase=per_phase, max_phase=max_phase)
    inner, outer, *_ = order = _check_order(order, subtile)
    bases = list(strided(subtile, Strides.in_order(subtile.shape, order)).bases)
    length = subtile.shape[inner]
    bases[outer] = tuple(
        basis + vec * (basis // length // per_phase % max_phase) % length for basis in bases[outer]
    )
    return sum(reversed(bases), ())


def _nvmma_bases(
    subtile: Tile,
    swizzle_byte_width: int,
    element_bitwidth: int,
    rank: int,
    transposed: bool,
    fp4_padded: bool,
) -> tuple[int, ...]:
    dtype, needed = subtile.dtype, len(subtile.shape)
    if element_bitwidth != dtype.bits or rank not in (2, needed):
        raise InputError(
            f"a {subtile} tile has element_bitwidth={dtype.bits} and rank={needed}, "
            f"and this layout has {element_bitwidth} and {rank}."
        )
    if fp4_padded and dtype.packed_bits != 4:
        raise InputError(
            "with fp4_padded, give the type as f4e2m1_padded. Triton's shape counts pairs of "
            "elements, so double its contiguous side."
        )
    if needed > 2 and (transposed or max(subtile.shape[:-1]) > MAX_BOX):
        raise InputError(f"above rank 2, it is read only untransposed, with sides up to {MAX_BOX}.")
    if transposed and (not swizzle_byte_width or subtile.cols > MAX_BOX):
        raise InputError(f"transposed, it is read only with a swizzle and up to {MAX_BOX} columns.")
    stored = Tile(dtype, subtile.shape[::-1]) if transposed else subtile
    if not swizzle_byte_width:
        return slabs(stored, min(stored.cols, MAX_BOX)).index_bases
    if stored.rows < PATTERN_ROWS:
        raise InputError(f"it needs at least {PATTERN_ROWS} {'columns' if transposed else 'rows'}.")
    layout = tma_layout(stored, Mode(swizzle_byte_width))
    return sum(layout.bases, ()) if transposed else layout.index_bases


def _linear_bases(
    subtile: Tile, offset_bases: list[Any], block_bases: list[Any], alignment: int
) -> tuple[int, ...]:
    """Invert Triton's bases, which give the element that each bit of the offset holds."""
    _require_powers_of_two(alignment=alignment)
    if block_bases:
        raise InputError("block_bases are for a cluster, which is not supported.")
    bases = _require_lists("offset_bases", offset_bases, len(subtile.shape))
    inside = all(all(map(int.__lt__, basis, subtile.shape)) for basis in bases)
    if len(bases) == ceil_log2(subtile.elements) and inside:
        indices = tuple(map(Strides.row_major(subtile.shape).offset, bases))
        if inverse := LinearMap(indices).inverse():
            return inverse.bases
    raise InputError(
        f"a {subtile} tile needs {ceil_log2(subtile.elements)} offset_bases that lie inside it, "
        "with none the XOR of others."
    )


# Each gives the offset of every bit of a subtile's row-major index.
_INDEX_BASES: dict[str, Callable[..., tuple[int, ...]]] = {
    SWIZZLED: _swizzled_bases,
    NVMMA: _nvmma_bases,
    LINEAR: _linear_bases,
}


def _padded_layout(
    tile: Tile, subtile: Tile, interval_padding_pairs: list[Any], shape: list[int], order: list[int]
) -> Layout:
    if (
        shape not in (list(subtile.shape), [subtile.elements])
        or subtile.cols != tile.cols
        or subtile.rows < tile.rows
    ):
        raise InputError(f"the shape {shape!r:.60} is not that of a {tile} tile.")
    pairs = _require_lists("interval_padding_pairs", interval_padding_pairs, 2)
    if not 0 < len({interval for interval, _ in pairs}) == len(pairs) <= _MAX_PAIRS:
        raise InputError(f"it takes 1 to {_MAX_PAIRS} pairs, with different intervals.")
    for interval, padding in pairs:
        _require_powers_of_two(interval=interval, padding=padding)
    strides = Strides.in_order(subtile.shape, _check_order(order, subtile))
    index = Named("index", strided(subtile, strides).tree)
    pairs = [[interval, padding] for interval, padding in pairs if interval <= subtile.elements]
    slots = subtile.elements + sum(subtile.elements // interval * pad for interval, pad in pairs)
    gaps = (Op("*", (Op(">>", (index, Const(ceil_log2(n)))), Const(pad))) for n, pad in pairs)
    return opaque(tile, fold("+", [index, *gaps]), slots)


def _check_order(order: list[int], tile: Tile) -> list[int]:
    if order == [0] and tile.shape[:-1] == (1,):  # Triton's rank 1 is a tile of one row
        return [1, 0]
    by_rows = list(reversed(range(len(tile.shape))))
    if len(order) != len(by_rows) or any(axis not in order for axis in by_rows):
        raise InputError(
            f"order is {by_rows} for rows or {by_rows[::-1]} for columns, not {order!r:.60}."
        )
    return order


def require_one_block(key: str, written: str, value: object) -> None:
    """Refuse one of CLUSTER_ARGUMENTS, unless its value keeps the layout within one block."""
    is_ones = isinstance(value, list) and all(each == 1 for each in value)
    if not (key == "ctaorder" or value in (None, []) or (is_ones and key != "cgalayout")):
        raise InputError(f"{written} is for a cluster, which is not supported.")


def _require_lists(name: str, lists: list[Any], length: int) -> list[list[int]]:
    if not all(isinstance(each, list) and [*map(type, each)] == [int] * length for each in lists):
        kind = "pairs of" if length == 2 else f"lists of {length}"
        raise InputError(f"{name} must be a list of {kind} numbers.")
    return lists


def _require_powers_of_two(**numbers: int) -> None:
    for name, number in numbers.items():
        if not is_power_of_two(number):
            raise InputError(f"{name} must be a power of two, and {number} is not.")


def to_gluon(layout: Layout) -> tuple[GluonLayout, ...]:
    """Return each Gluon layout that is checked to be the same map, the most specific first.

    They are all for the best subtile that has any. Raise InexpressibleError if none has.
    """
    tile = layout.tile
    if tile.dtype.bits not in ELEMENT_BITS:
        raise InexpressibleError(f"Gluon has no {tile.dtype.bits}-bit elements.")
    if tile.dtype.packed_bits:
        raise InexpressibleError(
            f"Gluon has no {tile.dtype.name}. It holds fp4 in pairs, with fp4_padded=True."
        )
    if len(tile.shape) > 2 and not is_power_of_two(tile.elements):
        raise InexpressibleError(
            "The sides of Gluon's tiles are powers of two, and only a tile of rank 2 is cut into "
            "such subtiles."
        )
    for subtile in candidate_subtiles(tile):
        found = []
        for kind, arguments in _candidate_calls(layout, subtile):
            candidate = GluonLayout(kind, arguments, subtile.shape)
            with suppress(InputError):  # the arguments do not suit the subtile
                if layout.is_same_map(candidate.to_layout(tile)):
                    found.append(candidate)
        if found:
            return tuple(found)
    if is_power_of_two(tile.elements):
        raise InexpressibleError(
            "Gluon has XORs of the bits of row and col, and padding by powers of two. "
            "None was found that equals it."
        )
    raise InexpressibleError(
        "The sides of Gluon's tiles are powers of two, and this layout does not cut "
        f"{format_shape(tile.shape)} into such subtiles with the same XOR map in each."
    )


def candidate_subtiles(tile: Tile) -> list[Tile]:
    """Return the subtiles worth cutting `tile` into: by the memory needed, then largest first."""
    if len(tile.shape) > 2:
        return [tile] if is_power_of_two(tile.elements) else []

    def rank(shape: tuple[int, int]) -> tuple[int, int]:
        rows, cols = shape
        return round_up(tile.rows, rows) * round_up(tile.cols, cols), -rows * cols

    tallest, widest = 1 << ceil_log2(tile.rows), 1 << ceil_log2(tile.cols)
    heights = {tallest, *(1 << k for k in range(ceil_log2(PATTERN_ROWS), ceil_log2(tile.rows)))}
    widths = [1 << k for k in range(ceil_log2(tile.cols) + 1)]
    found = []
    for rows, cols in sorted(product(sorted(heights), widths), key=rank):
        if tile.dtype.bytes_in(rows * cols) >= LINE or (rows, cols) == (tallest, widest):
            with suppress(InputError):  # rounded up, it is too large
                found.append(Tile(tile.dtype, (rows, cols)))
    return found


def _candidate_calls(layout: Layout, subtile: Tile) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each constructor with the arguments that the layout's bases call for."""
    shape, rank = subtile.shape, len(subtile.shape)
    bases = [each[: ceil_log2(n)] for each, n in zip(layout.bases, shape, strict=True)]
    orders = [list(order) for order in permutations(reversed(range(rank)))]
    if subtile.rows >= layout.tile.rows and subtile.cols == layout.tile.cols:
        for order in orders[0], orders[-1]:
            # Each bit of the index is worth twice the last, plus any padding that starts there.
            images = (image for axis in order for image in bases[axis])
            gaps = (image - 2 * previous for previous, image in pairwise(images))
            pairs = [[2 << bit, gap] for bit, gap in enumerate(gaps) if gap]
            yield PADDED, {"interval_padding_pairs": pairs, "shape": [*shape], "order": order}
    if (inverse := LinearMap(sum(reversed(bases), ())).inverse()) is None:
        return
    fixed = {"element_bitwidth": subtile.dtype.bits} | ({"rank": rank} if rank > 2 else {})
    for transposed, mode in product(({}, {"transposed": True}), TMA_MODES):
        yield NVMMA, {"swizzle_byte_width": mode, **fixed, **transposed}
    for order in orders:
        xors = [offset % shape[order[0]] for offset in bases[order[1]]]
        yield SWIZZLED, {**_infer_phases(xors), "order": order}
    yield NVMMA, {"swizzle_byte_width": 0, **fixed}
    yield LINEAR, {"offset_bases": [list(subtile.coordinate(index)) for index in inverse.bases]}


def _infer_phases(xors: Sequence[int]) -> dict[str, int]:
    """Return SwizzledSharedLayout's arguments, given what each row bit XORs into the column."""
    first = next((bit for bit, xor in enumerate(xors) if xor), None)
    if first is None:
        return {"vec": 1, "per_phase": 1, "max_phase": 1}
    return {"vec": xors[first], "per_phase": 1 << first, "max_phase": 1 << sum(map(bool, xors))}
