"""The matrix transpose. A block's shared tile holds a piece of the output.

vector   A thread loads a V x V square as V 16-byte vectors, turns it in registers, and stores it in
         the tile. The tile's rows then go out as vectors.
classic  A thread moves one element in, and another out.

The vector design also carries an element-wise kernel, for matrices whose rows are not aligned.
"""

from dataclasses import replace
from itertools import product
from operator import attrgetter

from swizgen.arithmetic import pieces, round_up
from swizgen.banks.access import Access
from swizgen.banks.instructions import parse_op
from swizgen.banks.walks import column_walk, row_walk
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.hardware import MAX_THREADS, VECTOR_BYTES, WARP
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.layout.dtypes import DType
from swizgen.layout.layout import Tile

# Squares along each side of the default tile, one for each thread. On an H100, no tile of 8 to 64
# squares a side and up to 64 KiB was more than 0.5% faster, for any element size.
SQUARES = 16

_GRID_LIMIT = 65535
_MAX_CASE_BYTES = 2**29


def plan(description: Description, design: str | None) -> Plan:
    return (_classic if design == "classic" else _vector)(description)


def _classic(description: Description) -> Plan:
    description = replace(description, shape=description.shape or (WARP, WARP))
    tile = description.tile
    threads = _threads(tile.elements, most=MAX_THREADS)
    accesses = (
        column_walk("fill", "st", tile, 1, threads),
        row_walk("drain", "ld", tile, 1, threads),
    )
    return Plan(
        FAMILY,
        "classic",
        replace(description, threads=(threads, 1, 1), accesses=accesses),
        {"vector_threads": None, "element_threads": threads},
        _cases(tile, 1),
        tile.dtype,
        attrgetter("T"),
    )


def _vector(description: Description) -> Plan:
    v = VECTOR_BYTES // description.element.bytes
    description = replace(
        description,
        shape=description.shape or (SQUARES * v, SQUARES * v),
        chunk=description.chunk or VECTOR_BYTES,
    )
    tile = description.tile
    with description.at("chunk"):
        if description.chunk_bytes < VECTOR_BYTES:
            raise InputError(
                f"{description.chunk}-byte chunks would split this kernel's 16-byte vectors.\n"
                "Use --chunk 16, or --design classic."
            )
    with description.at("shape"):
        if tile.rows % v or tile.cols % v:
            raise InputError(
                f"this kernel turns {v}x{v} squares, and they do not fill a {tile} tile.\n"
                f"Use --tile {round_up(tile.rows, v)}x{round_up(tile.cols, v)} or --design classic."
            )
    threads = _threads(tile.elements // v**2, most=SQUARES**2)
    # Narrow loads need more threads to keep memory busy. 16-byte elements are always aligned.
    element_threads = _threads(max(tile.elements // 16, threads), most=MAX_THREADS)
    return Plan(
        FAMILY,
        "vector",
        replace(description, threads=(threads, 1, 1), accesses=turned_accesses(tile, v, threads)),
        {"vector_threads": threads, "element_threads": element_threads if v > 1 else None},
        _cases(tile, v),
        tile.dtype,
        attrgetter("T"),
    )


def turned_accesses(tile: Tile, height: int, threads: int) -> tuple[Access, Access]:
    """Threads fill `tile` with blocks of `height` vectors, going down it; then drain its rows."""
    v = tile.dtype.elements_in(VECTOR_BYTES)
    down, blocks = tile.rows // height, tile.elements // (height * v)
    block = f"(tid + {threads} * turn)"
    fill = Access(
        "fill",
        parse_op("st"),
        VECTOR_BYTES,
        {"row": f"{block} % {down} * {height} + k", "col": f"{block} / {down} * {v}"},
        loop={"turn": range(pieces(blocks, threads)), "k": range(height)},
        when=f"{block} < {blocks}",
    )
    return fill, row_walk("drain", "ld", tile, v, threads)


def _threads(jobs: int, most: int) -> int:
    return min(round_up(jobs, WARP), most)


def _cases(tile: Tile, v: int) -> tuple[Case, ...]:
    """Sizes on each side of a vector and of a tile, misaligned arrays, and very long grids."""

    def edges(side: int) -> list[int]:
        return sorted({0, 1, v, side - 1, side, side + 1, side + v, 3 * side - v, 3 * side + 1})

    whole = 2 * tile.cols, 3 * tile.rows
    beyond = _GRID_LIMIT + 2
    cases = [
        *(Case(shape) for shape in product(edges(tile.cols), edges(tile.rows))),
        Case(whole, input_skew=1),
        Case(whole, output_skew=1),
        Case((v, beyond * tile.rows + v)),
        Case((2, beyond * tile.rows + 1)),
        Case((beyond * tile.cols + 1, 1)),
    ]
    limit = _MAX_CASE_BYTES // tile.dtype.bytes
    return tuple(case for case in cases if case.shape[0] * case.shape[1] <= limit)


def _caveat(size: tuple[int, ...], dtype: DType) -> str | None:
    if any(side * dtype.bytes % VECTOR_BYTES for side in size):
        return "These rows are not aligned; the wavefronts are those of aligned rows."
    return None


_STANDARD = tuple((dtype, None) for dtype in ("u8", "f16", "bf16", "f32", "f64", "c128"))

FAMILY = Family(
    "transpose", ("vector", "classic"), plan, rank=2, standard=_STANDARD, caveat=_caveat
)
