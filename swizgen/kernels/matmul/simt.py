"""A matrix product in fp32 on the CUDA cores.

The tile is a slice of either operand: a row for each k, and a column for each row of A or column
of B. So both have one layout, and there are four stages: two operands, double-buffered. An operand
that is contiguous along k is turned as it is stored. The counts are for one slice of each, both
row-major; the other three cases are made of the same accesses.
"""

from dataclasses import replace

from swizgen.arch import VECTOR_BYTES
from swizgen.banks.model import parse_op
from swizgen.description.access import Access, row_walk
from swizgen.description.model import Description
from swizgen.kernels.launch import Call, LaunchSpec, ceil_div_text
from swizgen.kernels.matmul.problem import EMPTY, MAJOR_ORDERS, aligned, call_of, each_way
from swizgen.kernels.plan import Case
from swizgen.layout.dtypes import DType
from swizgen.layout.layout import Tile

DTYPES = ("f32",)

# On an H100, slices of 16 and squares of 8x8 for each thread were both slower.
SIDE = 128  # of a block's square of the result
SLICE = 8  # values of k in a stage
HELD = (16, 8)  # rows and columns of the result in a thread's registers
BLOCKS_PER_SM = 2
THREADS = SIDE * SIDE // (HELD[0] * HELD[1])

_V = 4  # floats in a vector
_LANES = (4, 8)  # down and across a warp

PARAMETERS = {"parts": ("simt",), "threads": THREADS, "held": HELD, "lanes": _LANES}


def call(dtype: DType) -> Call:
    blocks = f"{ceil_div_text('m', SIDE)} * {ceil_div_text('n', SIDE)}"
    template_args = MAJOR_ORDERS | {"aligned": aligned(dtype)}
    return call_of(
        dtype,
        LaunchSpec("multiply", (blocks,), THREADS, template_args, min_blocks_per_sm=BLOCKS_PER_SM),
    )


def tiled(description: Description) -> Description:
    accesses = _accesses(Tile(description.element, (SLICE, SIDE)), THREADS)
    return replace(
        description, shape=(SLICE, SIDE), stages=4, threads=(THREADS, 1, 1), accesses=accesses
    )


def _accesses(tile: Tile, threads: int) -> tuple[Access, ...]:
    vector, along = f"(tid + {threads} * turn)", SLICE // _V
    turned = Access(
        "turned fill",
        parse_op("st"),
        tile.dtype.bytes,
        {"row": f"{vector} % {along} * {_V} + i", "col": f"{vector} / {along}"},
        loop={"turn": range(tile.elements // _V // threads), "i": range(_V)},
    )
    # Lanes agree in pairs, on A by one bit and on B by another, which halves the wavefronts.
    warps_across = SIDE // (_LANES[1] * HELD[1])
    places = (
        ("read A", f"warp / {warps_across}", "(lane / 2 % 2 + lane / 16 * 2)"),
        ("read B", f"warp % {warps_across}", "(lane % 2 + lane / 4 % 4 * 2)"),
    )
    reads = (
        Access(
            name,
            parse_op("ld"),
            VECTOR_BYTES,
            {"row": "k", "col": f"{warp} * {lanes * held} + ({lane} + {lanes} * i) * {_V}"},
            loop={"k": range(SLICE), "i": range(held // _V)},
        )
        for (name, warp, lane), lanes, held in zip(places, _LANES, HELD, strict=True)
    )
    return turned, row_walk("straight fill", "st", tile, _V, threads), *reads


def cases() -> tuple[Case, ...]:
    """Each way round, on each side of a vector, a slice and a block; then with every extra."""
    shapes = [(1, 1, 1), (_V, _V, _V), (SIDE, SIDE, SLICE), (SIDE + 4, SIDE - 4, 3 * SLICE + 4)]
    shapes += [(SIDE - 1, 2 * SIDE + 1, SLICE - 1), (3, 130, 1001), (2200, 260, 40), (5, 7, 0)]
    return *each_way(shapes), *EMPTY
