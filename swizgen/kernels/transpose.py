"""The matrix transpose, of any size at run time.

vector   The designs of `permute`. Aligned matrices go through the header's tile, which holds a
         part of the output. All others go to `gather`, with a box that the launcher computes.
classic  A thread stores one element into the tile, and loads another from it.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

from swizgen.arch import LINE, MAX_THREADS, SECTOR, VECTOR_BYTES, WARP
from swizgen.arithmetic import ceil_log2, round_up
from swizgen.description.model import Description
from swizgen.description.walks import column_walk, row_walk
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels.call import Call, LaunchSpec, Operand, ceil_div_text
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.kernels.strided.box import OCTET
from swizgen.kernels.strided.designs import tile_accesses
from swizgen.kernels.strided.gather import describe_gather_tile
from swizgen.kernels.strided.geometry import L2_RUNS
from swizgen.kernels.strided.problem import Types
from swizgen.layout.dtypes import BITS, DType
from swizgen.layout.tile import Tile
from swizgen.proof.prover import prove_small_tile
from swizgen.solver.solution import solve_description

# Squares along each side of the default tile, one for each thread. On an H100, no tile of 8 to 64
# squares a side and up to 64 KiB was more than 0.5% faster, for any element size.
SQUARES = 16
GATHER_THREADS = 512

_GRID_LIMIT = 65535
_MAX_CASE_BYTES = 2**29
_MAX_SHARED_BYTES = 65536  # which every architecture has
_IN_L2_BYTES = 2**24  # of a matrix

# Measured on an H100, for each size of element: the most columns that a block of gather takes
# whole; and the bytes down and across any other box, in a usual matrix and in a tall one.
_BOXES = {
    1: (384, (128, 192), (256, 128)),
    2: (256, (128, 256), (256, 192)),
    4: (160, (384, 192), (256, 256)),
    8: (128, (512, 256), (512, 256)),
    16: (96, (512, 512), (512, 512)),
}


class GluonBox(NamedTuple):
    """A block of the Gluon kernel for unaligned rows transposes this part of the output."""

    rows: int
    cols: int
    warps: int
    loads: tuple[int, int]  # the rows and columns that a thread has
    alignment: int  # of each row's first store, in bytes
    prefetch: int  # how many bytes ahead in each row of the input, if any


# Measured on an H100, for each size of element.
_GLUON_BOXES = {
    1: GluonBox(32, 128, 8, (1, 16), 4, 256),
    2: GluonBox(64, 64, 8, (2, 8), 16, 256),
    4: GluonBox(64, 64, 8, (4, 4), 32, 0),
    8: GluonBox(32, 32, 8, (1, 2), 32, 0),
}


def plan(description: Description, design: str | None) -> Plan:
    return (_plan_classic if design == "classic" else _plan_vector)(description)


def _plan_classic(description: Description) -> Plan:
    description = replace(description, shape=description.shape or (WARP, WARP))
    tile = description.tile
    threads = _block_size(tile.elements, most=MAX_THREADS)
    accesses = (
        column_walk("fill", "st", tile, 1, threads),
        row_walk("drain", "ld", tile, 1, threads),
    )
    launch = LaunchSpec("elements", _tile_grid("n"), threads, arguments=("m", "n"))
    planned = replace(description, threads=(threads, 1, 1), accesses=accesses)
    parameters = {"vector_threads": None, "element_threads": threads}
    call = _call(tile.dtype, (launch,), _tile_terms(tile))
    return Plan(
        FAMILY, "classic", planned, parameters, _cases(tile, 1), tile.dtype, _reference, call
    )


def _plan_vector(description: Description) -> Plan:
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
                f"this kernel transposes {v}x{v} squares, and they do not fill a {tile} tile.\n"
                f"Use --tile {round_up(tile.rows, v)}x{round_up(tile.cols, v)} or --design classic."
            )
    threads, bits = _block_size(tile.elements // v**2, most=SQUARES**2), BITS[tile.dtype.bytes]
    element_threads = _block_size(max(tile.elements // 16, threads), most=MAX_THREADS)
    launches = [
        LaunchSpec("vectors", _tile_grid("tiled"), threads, arguments=("m", "n"), pdl=True),
        *_gather_launches(tile.dtype),
    ]
    if v > 1:
        launches.append(LaunchSpec("elements", (), element_threads, arguments=("m", "n")))
    parameters = {
        "types": Types(bits, bits),
        "vector_threads": threads,
        "element_threads": element_threads if v > 1 else None,
        "gather_threads": GATHER_THREADS,
        "gather_swizzles": partial(gather_swizzles, bits),
        "gluon_box": _GLUON_BOXES.get(tile.dtype.bytes),
    }
    accesses = tile_accesses(tile, v, threads)
    planned = replace(description, threads=(threads, 1, 1), accesses=accesses)
    cases = *_cases(tile, v), *_gather_cases(tile.dtype)
    call = _call(tile.dtype, tuple(launches), _tile_terms(tile) | _selection_terms(tile))
    return Plan(FAMILY, "vector", planned, parameters, cases, tile.dtype, _reference, call)


def _reference(x: Any) -> Any:
    return x.T


def _call(dtype: DType, launches: tuple[LaunchSpec, ...], terms: dict[str, str]) -> Call:
    return Call(
        f"out = the transpose of the m x n matrix x, of any {dtype.bytes}-byte type",
        (Operand("x", dtype, ("m", "n")),),
        Operand("out", dtype, ("n", "m"), skew_modulus=SECTOR),
        launches,
        terms=terms,
        moves_bits=True,
    )


def _tile_terms(tile: Tile) -> dict[str, str]:
    return {
        "m_tiles": ceil_div_text("m", tile.cols),
        "n_tiles": ceil_div_text("n", tile.rows),
        "layers": f"max({ceil_div_text('n_tiles', _GRID_LIMIT)}, 1)",
    }


def _tile_grid(when: str) -> tuple[str, ...]:
    return f"{when} ? m_tiles : 0", ceil_div_text("n_tiles", "layers"), "layers"


def _selection_terms(tile: Tile) -> dict[str, str]:
    """Return the terms that choose the kernel and its box. Their comments go into the launchers."""
    size = tile.dtype.bytes
    v, sector, line = VECTOR_BYTES // size, SECTOR // size, LINE // size
    max_columns, *boxes = _BOXES[size]
    height, width = (
        f"{usual // size}" if usual == tall else f"tall ? {tall // size} : {usual // size}"
        for usual, tall in zip(*boxes, strict=True)
    )
    lines = f"max({24576 // LINE} / m, 1)"
    few_rows = (
        f"m <= 256 || m % {sector} != 0 && fit_width >= {line // 2}" if size <= 2 else "m <= 256"
    )
    return {
        "empty": "m == 0 || n == 0",
        "aligned": (
            f"(x_skew | out_skew % {VECTOR_BYTES} | m % {v} | n % {v}) == 0"
            f" && (m * n <= {_IN_L2_BYTES // size} || (out_skew | m % {line} | n % {line}) == 0)"
            " // Rows are whole vectors; and whole 128-byte lines, unless L2 holds both matrices."
        ),
        "tiled": (
            f"!empty && aligned && 4 * m >= {3 * tile.cols} * m_tiles"
            f" && 4 * n >= {3 * tile.rows} * n_tiles"
            " // The header's tile takes those that fill three quarters of it in each dimension."
        ),
        "gap": (
            f"n % {sector} == 0 ? {2 * sector} : {v - 1} + (n + {sector - v + 1}) % {sector}"
            " // Rows of gather's tile share no vector, and are offset in a sector as in x."
        ),
        "fit_width": (
            f"max({_MAX_SHARED_BYTES // size - sector} / max(m, 1), gap) - gap"
            " // The columns of a box of all m rows that fit in 64 KiB."
        ),
        "narrow": f"!empty && !tiled && n <= {max_columns} && n <= m",
        "flat": f"!empty && !tiled && !narrow && ({few_rows})",
        "general": "!empty && !tiled && !narrow && !flat",
        "tall": (
            f"m > {L2_RUNS}"
            " // L2 would evict the lines that columns of blocks share, so blocks go along rows."
        ),
        "max_height": f"narrow ? {ceil_div_text(str(16384 // LINE), 'n')} * {line} : {height}",
        "max_width": f"flat ? min({lines} * {line}, fit_width / {sector} * {sector}) : {width}",
        "down": f"max({ceil_div_text('m', 'max_height')}, 1) // Blocks have equal sizes.",
        "height": f"{ceil_div_text(ceil_div_text('m', 'down'), line)} * {line}",
        "parts": (
            "max((n + (!flat && n < 8 * max_width ? max_width / 2 : max_width - 1))"
            " / max_width, 1)"
            " // Where a row has few boxes, widen them instead of adding a nearly empty one."
        ),
        "width": f"max({ceil_div_text(ceil_div_text('n', 'parts'), sector)}, 1) * {sector}",
        "across": ceil_div_text("n", "width"),
        "pitch": f"width + gap - (n % {sector} == 0 && width % {2 * sector} == 0 ? {sector} : 0)",
    }


def _gather_launches(dtype: DType) -> list[LaunchSpec]:
    size, sector = dtype.bytes, dtype.elements_in(SECTOR)

    def launch(kernel: str, blocks: str, even: str, elements: str, *arguments: str) -> LaunchSpec:
        return LaunchSpec(
            kernel,
            (blocks,),
            GATHER_THREADS,
            {"swizzled": even},
            ("m", "n", *arguments),
            shared_bytes=f"{ceil_div_text(elements, LINE // size)} * {LINE}",
            pdl=True,
        )

    even = "n % 2 == 0"
    with_halo, box = f"(height + {sector})", ("height", "width", "pitch", "down", "across", "tall")
    return [
        launch("unaligned", "general ? down * across : 0", even, f"{with_halo} * pitch", *box),
        launch("few_columns", "narrow ? down : 0", even, f"{with_halo} * n + {sector}", "height"),
        launch(
            "few_rows",
            "flat ? across : 0",
            f"{even} && m > {sector // 2}",
            f"(m - 1) * pitch + width + {sector}",
            "width",
            "pitch",
        ),
    ]


@cache
def gather_swizzles(dtype: DType) -> dict[int, tuple[int, int]]:
    """Solve and prove gather's tile for each power of two in its pitch, up to a sector.

    Each layout is returned as the shift and the mask of `index ^ (index >> shift & mask)`.
    """
    swizzles, capacity = {}, dtype.elements_in(_MAX_SHARED_BYTES)
    for spacing in (2 << k for k in range(ceil_log2(max(dtype.elements_in(SECTOR), OCTET)))):
        tile = describe_gather_tile(dtype, capacity, GATHER_THREADS, spacing)
        layout = solve_description(tile).layout
        terms = layout.swizzle.xor_terms if layout.swizzle else {}
        if len(terms) != 1 or not prove_small_tile(layout, tile.vector).proved:
            raise SwizgenError(f"gather cannot use the solver's layout, {layout.notation}.")
        [swizzles[spacing]] = terms.items()
    return swizzles


def _block_size(work_items: int, most: int) -> int:
    return min(round_up(work_items, WARP), most)


def _cases(tile: Tile, v: int) -> tuple[Case, ...]:
    """Return sizes around a vector and around a tile, misaligned arrays, and very long grids."""

    def edges(side: int) -> list[int]:
        return sorted({0, 1, v, side - 1, side, side + 1, side + v, 3 * side - v, 3 * side + 1})

    whole = 2 * tile.cols, 3 * tile.rows
    beyond = _GRID_LIMIT + 2
    cases = [
        *(Case(shape) for shape in product(edges(tile.cols), edges(tile.rows))),
        Case(whole, input_skew=1),
        Case(whole, output_skew=1),
        Case((tile.cols, beyond * tile.rows)),
        Case((2, beyond * tile.rows + 1)),
        Case((beyond * tile.cols + 1, 1)),
    ]
    limit = _MAX_CASE_BYTES // tile.dtype.bytes
    return tuple(case for case in cases if case.shape[0] * case.shape[1] <= limit)


def _gather_cases(dtype: DType) -> list[Case]:
    """Return cases with several blocks of each box, odd and even pitches, and misalignment."""
    shapes = [(20011, 3), (9001, 12), (1201, 96), (3, 20011), (7, 9000), (45, 2048), (201, 999)]
    shapes += [(777, 1001), (645, 1024), (1025, 385), (L2_RUNS + 7, 387)]
    return [Case(shape, *skews) for shape in shapes for skews in ((0, 0), (3, 1))]


def _bench_note(plan: Plan, size: tuple[int, ...], target: str) -> str | None:
    numbers = {"m": size[0], "n": size[1], "x_skew": 0, "out_skew": 0}
    others = [spec.kernel for spec, _ in plan.call.select_launches(numbers) if spec.shared_bytes]
    if target == "triton" and plan.design == "vector":
        is_aligned = all(side * plan.dtype.bytes % VECTOR_BYTES == 0 for side in size)
        others = [] if is_aligned else ["unaligned_kernel"]
    if not others:
        return None
    return (
        f"At this size the vector design runs `{others[0]}`, which has a tile of its own. "
        "So its rows all time that kernel, and show the layouts and wavefronts of another."
    )


_STANDARD = tuple((dtype, None) for dtype in ("u8", "f16", "bf16", "f32", "f64", "c128"))

FAMILY = Family("transpose", plan, rank=2, standard=_STANDARD, bench_note=_bench_note)
