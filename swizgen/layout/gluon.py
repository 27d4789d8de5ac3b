"""Triton's shared layouts, as Gluon constructs them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from swizgen.arch import LINE
from swizgen.arithmetic import ceil_div, ceil_log2, is_power_of_two, round_up
from swizgen.errors import InputError
from swizgen.expr.parse import parse
from swizgen.expr.tree import Named
from swizgen.layout.layout import Layout, Tile, mapped, row_major, slabs
from swizgen.layout.strides import repeated, row_major_modes, strided
from swizgen.layout.swizzle import IDENTITY, Swizzle
from swizgen.layout.tma import MAX_BOX, PATTERN_ROWS, alignment_for, tma

SWIZZLED, NVMMA = "SwizzledSharedLayout", "NVMMASharedLayout"
LINEAR, PADDED = "SharedLinearLayout", "PaddedSharedLayout.with_identity_for"
ELEMENT_BITS = (8, 16, 32, 64)

# Each constructor's parameters, in order, with their defaults. None is for one that is required.
PARAMETERS: dict[str, dict[str, Any]] = {
    SWIZZLED: {"vec": None, "per_phase": None, "max_phase": None, "order": [1, 0]},
    NVMMA: {"swizzle_byte_width": None, "element_bitwidth": None, "rank": 2, "transposed": False},
    LINEAR: {"offset_bases": None, "block_bases": [], "alignment": 16},
    PADDED: {"interval_padding_pairs": None, "shape": None, "order": None},
}
_MAX_PAIRS = 8


@dataclass(frozen=True)
class GluonLayout:
    """A constructor's call, and the `piece` that it lays out.

    The sides of Triton's tiles are powers of two. Any other tile is covered with several pieces,
    down it first and then across, which Gluon allocates along a leading dimension.

    >>> print(GluonLayout(SWIZZLED, {"vec": 8, "per_phase": 2, "max_phase": 4}, piece=(64, 32)))
    SwizzledSharedLayout(vec=8, per_phase=2, max_phase=4)
    """

    kind: str
    arguments: Mapping[str, Any]
    piece: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(f'{k}={v}' for k, v in self.arguments.items())})"

    def grid(self, tile: Tile) -> tuple[int, int]:
        """How many pieces go down `tile`, and how many across."""
        return ceil_div(tile.rows, self.piece[0]), ceil_div(tile.cols, self.piece[1])

    def notation(self, tile: Tile) -> str:
        whole = self.piece == (tile.rows, tile.cols)
        return str(self) if whole else f"{self} on {self.piece[0]}x{self.piece[1]}"

    def layout(self, tile: Tile) -> Layout:
        piece, arguments = (
            Tile(tile.dtype, *self.piece),
            PARAMETERS[self.kind] | {**self.arguments},
        )
        if self.kind == PADDED:
            layout = _padded(tile, piece, **arguments)
        else:
            images = _IMAGES[self.kind](piece, **arguments)
            modes = repeated(tile, *row_major_modes(piece))
            swizzle = Swizzle(images + IDENTITY.images[len(images) :])
            layout = mapped(strided(tile, *modes, "pieces"), swizzle)
        mode = arguments.get("swizzle_byte_width")
        alignment = 1 if mode is None else alignment_for(mode)
        return replace(layout, notation=self.notation(tile), address_alignment=alignment)


def pieces_of(tile: Tile) -> list[Tile]:
    """Those worth cutting `tile` into: by the memory that they take, and then the fewest first."""

    def rank(shape: tuple[int, int]) -> tuple[int, int]:
        rows, cols = shape
        return round_up(tile.rows, rows) * round_up(tile.cols, cols), -rows * cols

    tallest, widest = 1 << ceil_log2(tile.rows), 1 << ceil_log2(tile.cols)
    heights = {tallest, *(1 << k for k in range(ceil_log2(PATTERN_ROWS), ceil_log2(tile.rows)))}
    shapes = [
        (rows, cols)
        for rows, cols in product(
            sorted(heights), (1 << k for k in range(ceil_log2(tile.cols) + 1))
        )
        if tile.dtype.bytes_in(rows * cols) >= LINE or (rows, cols) == (tallest, widest)
    ]
    found = []
    for shape in sorted(shapes, key=rank):
        with suppress(InputError):  # rounded up, it is too large
            found.append(Tile(tile.dtype, *shape))
    return found


# Each of the three below gives the offset of each bit of a piece's row-major index.


def _swizzled(
    piece: Tile, vec: int, per_phase: int, max_phase: int, order: list[int]
) -> tuple[int, ...]:
    _require_powers_of_two(vec=vec, per_phase=per_phase, max_phase=max_phase)
    inner, outer = (piece.cols, piece.rows) if _by_rows(order) else (piece.rows, piece.cols)
    along = [1 << bit for bit in range(ceil_log2(inner))]
    lines = [1 << bit for bit in range(ceil_log2(outer))]
    across = [line * inner + vec * (line // per_phase % max_phase) % inner for line in lines]
    return (*along, *across) if _by_rows(order) else (*across, *along)


def _nvmma(
    piece: Tile, swizzle_byte_width: int, element_bitwidth: int, rank: int, transposed: bool
) -> tuple[int, ...]:
    if (element_bitwidth, rank) != (piece.dtype.bits, 2):
        raise InputError(f"a {piece} tile has element_bitwidth={piece.dtype.bits} and rank=2.")
    if transposed and (not swizzle_byte_width or piece.cols > MAX_BOX):
        raise InputError(f"transposed, it is read only with a swizzle and up to {MAX_BOX} columns.")
    stored = Tile(piece.dtype, piece.cols, piece.rows) if transposed else piece
    if not swizzle_byte_width:
        return slabs(stored, min(stored.cols, MAX_BOX)).images
    if stored.rows < PATTERN_ROWS:
        raise InputError(f"it needs at least {PATTERN_ROWS} {'columns' if transposed else 'rows'}.")
    images, turn = tma(stored, swizzle_byte_width).images, ceil_log2(stored.cols) * bool(transposed)
    return images[turn:] + images[:turn]


def _linear(
    piece: Tile, offset_bases: list[Any], block_bases: list[Any], alignment: int
) -> tuple[int, ...]:
    """The bases go the other way: each is the element that a bit of the offset holds."""
    _require_powers_of_two(alignment=alignment)
    if block_bases:
        raise InputError("block_bases spread a tile over a cluster. Give one block's part.")
    bases = _pairs("offset_bases", offset_bases)
    inside = all(row < piece.rows and col < piece.cols for row, col in bases)
    inverse = Swizzle(tuple(row * piece.cols + col for row, col in bases)).inverse()
    if len(bases) == ceil_log2(piece.elements) and inside and inverse:
        return inverse.images
    raise InputError(
        f"a {piece} tile needs {ceil_log2(piece.elements)} offset_bases that lie inside it, "
        "with none the XOR of others."
    )


_IMAGES: dict[str, Callable[..., tuple[int, ...]]] = {
    SWIZZLED: _swizzled,
    NVMMA: _nvmma,
    LINEAR: _linear,
}


def _padded(
    tile: Tile, piece: Tile, interval_padding_pairs: list[Any], shape: list[int], order: list[int]
) -> Layout:
    if shape != [piece.rows, piece.cols] or piece.cols != tile.cols or piece.rows < tile.rows:
        raise InputError(f"the shape {shape!r:.60} is not that of a {tile} tile.")
    pairs = _pairs("interval_padding_pairs", interval_padding_pairs)
    if not 0 < len(dict(pairs)) == len(pairs) <= _MAX_PAIRS:
        raise InputError(f"it takes 1 to {_MAX_PAIRS} pairs, with different intervals.")
    for interval, padding in pairs:
        _require_powers_of_two(interval=interval, padding=padding)
    index = Named("index", (row_major(piece) if _by_rows(order) else slabs(piece, 1)).tree)
    pairs = [(interval, padding) for interval, padding in pairs if interval <= piece.elements]
    size = piece.elements + sum(piece.elements // interval * pad for interval, pad in pairs)
    gaps = "".join(f" + (index >> {ceil_log2(interval)}) * {pad}" for interval, pad in pairs)
    return Layout(tile, parse(f"index{gaps}", {"index": index}), size, "")


def _by_rows(order: list[int]) -> bool:
    if order not in ([1, 0], [0, 1]):
        raise InputError(f"order is [1, 0] for rows or [0, 1] for columns, not {order!r:.60}.")
    return order == [1, 0]


def _pairs(name: str, lists: list[Any]) -> list[tuple[int, int]]:
    if not all(isinstance(pair, list) and [*map(type, pair)] == [int, int] for pair in lists):
        raise InputError(f"{name} must be a list of pairs of numbers.")
    return [(first, second) for first, second in lists]


def _require_powers_of_two(**numbers: int) -> None:
    for name, number in numbers.items():
        if not is_power_of_two(number):
            raise InputError(f"{name} must be a power of two, and {number} is not.")
