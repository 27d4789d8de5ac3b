"""A matrix product in fp32 on the CUDA cores.

The tile is a slice of either operand: a row for each k, and a column for each row of A or column
of B. So both have one layout, and there are four stages: two operands, double-buffered. An operand
that is contiguous along k is turned as it is stored. The counts are for one slice of each, both
row-major; the other three cases are made of the same accesses.
"""

from dataclasses import replace
from itertools import product
from typing import Any

from swizgen.banks.access import Access
from swizgen.banks.ops import parse_op
from swizgen.banks.walks import row_walk
from swizgen.description import Description
from swizgen.description.model import VECTOR_BYTES
from swizgen.kernels.call import Call, Operand, Step
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.layout.layout import Tile

# On an H100, slices of 16 and squares of 8x8 for each thread were both slower.
SIDE = 128  # of a block's square of the result
SLICE = 8  # values of k in a stage
HELD = (16, 8)  # rows and columns of the result in a thread's registers
RESIDENT = 2  # blocks on an SM

_V = 4  # floats in a vector
_LANES = (4, 8)  # down and across a warp


def plan(description: Description, design: str | None) -> Plan:
    dtype, threads = description.element, SIDE * SIDE // (HELD[0] * HELD[1])
    aligned = " | ".join(
        f"{name}_skew | {name}_pitch % {_V} | ({name}_by_columns ? {rows} : {cols}) % {_V}"
        for name, rows, cols in ("amk", "bkn")
    )
    switches = {
        "a_along_k": "!a_by_columns",
        "b_along_k": "b_by_columns",
        "aligned": f"({aligned}) == 0",
    }
    blocks = f"((m + {SIDE - 1}) / {SIDE}) * ((n + {SIDE - 1}) / {SIDE})"
    call = Call(
        "out = a @ b, plus the bias in each row, and then with relu no less than zero",
        inputs=(
            Operand("a", dtype, ("m", "k"), pitched=True),
            Operand("b", dtype, ("k", "n"), pitched=True),
            Operand("bias", dtype, ("n",), optional=True),
        ),
        out=Operand("out", dtype, ("m", "n")),
        options=("relu",),
        steps=(Step("multiply", blocks, threads, switches, RESIDENT),),
        typical=(4096, 4096, 4096),
        peers={"CuPy": _reference, "PyTorch": _reference},  # both call cuBLAS, with TF32 off
        flops="2 * m * n * k",
    )
    tile = Tile(dtype, SLICE, SIDE)
    planned = replace(description, shape=(SLICE, SIDE), stages=4, threads=(threads, 1, 1))
    return Plan(
        FAMILY,
        "simt",
        replace(planned, accesses=_accesses(tile, threads)),
        {"threads": threads, "held": HELD, "lanes": _LANES},
        _cases(),
        dtype,
        _reference,
        call=call,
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


def _cases() -> tuple[Case, ...]:
    """Each way round, on each side of a vector, a slice and a block; then with every extra."""
    shapes = [(1, 1, 1), (_V, _V, _V), (SIDE, SIDE, SLICE), (SIDE + 4, SIDE - 4, 3 * SLICE + 4)]
    shapes += [(SIDE - 1, 2 * SIDE + 1, SLICE - 1), (3, 130, 1001), (2200, 260, 40), (5, 7, 0)]
    turns = [(), ("a_by_columns",), ("b_by_columns",), ("a_by_columns", "b_by_columns")]
    extras = [
        Case((), 0, 0),
        Case((), 0, 0, ("bias", "relu", "a_pitch")),
        Case((), 1, 0, ("bias",)),
        Case((), 0, 1, ("relu", "b_pitch")),
    ]
    return (
        *(
            replace(case, shape=shape, extras=(*turn, *case.extras))
            for shape, turn, case in product(shapes, turns, extras)
        ),
        Case((0, 4, 4)),
        Case((4, 0, 4)),
    )


def _reference(library: Any, a: Any, b: Any, bias: Any = None, relu: bool = False) -> Any:
    result = a @ b if bias is None else a @ b + bias
    return result.clip(0, None) if relu else result


FAMILY = Family("matmul", ("simt",), plan, dtypes=("f32",), standard=(("f32", None),))
