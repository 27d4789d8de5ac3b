"""Matrix multiplication, in three designs.

simt   fp32 on the CUDA cores. The tile is a K-slice of either operand, with a row for each k, so
       both operands have one layout. Its four stages are the two operands, double-buffered.
mma    fp16 and bf16 by cp.async, ldmatrix and mma.sync, for sm_80 and later. Shared memory holds
       only square tiles of one layout: K-slices of A and B, and then the result.
wgmma  fp16 and bf16 by TMA and wgmma, for sm_90a, with the mma kernel as a fallback. The same tile
       is also the box of each tensor map.

Accesses are declared for one K-slice of row-major operands and one block tile of the result;
stmatrix, for one tile. Column-major operands make the same accesses.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import HOPPER, VECTOR_BYTES, WARP, Arch
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.description.walks import row_walk, unit_access
from swizgen.errors import InputError
from swizgen.kernels.plan import (
    Call,
    Case,
    Family,
    LaunchSpec,
    Operand,
    Plan,
    ceil_div_text,
    gives_layout,
)
from swizgen.layout.dtypes import DType
from swizgen.layout.tile import Tile
from swizgen.layout.tma import Mode, tma_layout

_DTYPES = {"simt": ("f32",), "mma": ("f16", "bf16"), "wgmma": ("f16", "bf16")}
_K_MAJOR = {"a_k_major": "!a_by_columns", "b_k_major": "b_by_columns"}  # as template arguments

# The extent of each operand's contiguous dimension.
_INNER_EXTENTS = {"a": "(a_by_columns ? m : k)", "b": "(b_by_columns ? k : n)"}

# `verify` runs each shape with its operands in each order, and with each of these variations.
_ORDERS = [(), ("a_by_columns",), ("b_by_columns",), ("a_by_columns", "b_by_columns")]
_VARIATIONS = (
    Case((), 0, 0),
    Case((), 0, 0, ("bias", "relu", "a_pitch")),
    Case((), 1, 0, ("bias",)),
    Case((), 0, 1, ("relu", "b_pitch")),
)
_EMPTY_CASES = Case((0, 8, 8)), Case((8, 0, 8))


def plan(description: Description, design: str | None) -> Plan:
    assert design is not None
    return {"simt": _plan_simt, "mma": _plan_mma, "wgmma": _plan_wgmma}[design](description)


def _call(dtype: DType, *launches: LaunchSpec) -> Call:
    return Call(
        "out = a @ b, with an optional bias added to each row, and then an optional ReLU",
        inputs=(
            Operand("a", dtype, ("m", "k"), pitched=True),
            Operand("b", dtype, ("k", "n"), pitched=True),
            Operand("bias", dtype, ("n",), optional=True),
        ),
        out=Operand("out", dtype, ("m", "n")),
        options=("relu",),
        launches=launches,
        bench_sizes=(4096, 4096, 4096),
        baselines={"PyTorch": _reference},  # like CuPy, it calls cuBLAS with TF32 off
        uses_cublas=True,
        flops="2 * m * n * k",
    )


def _reference(library: Any, a: Any, b: Any, bias: Any = None, relu: bool = False) -> Any:
    result = a @ b if bias is None else a @ b + bias
    return result.clip(0, None) if relu else result


def _launch_per_tile(kernel: str, dtype: DType, rows: int, cols: int, threads: int) -> LaunchSpec:
    """Return a launch with a block for each `rows` x `cols` of the result."""
    blocks = f"{ceil_div_text('m', rows)} * {ceil_div_text('n', cols)}"
    v = dtype.elements_in(VECTOR_BYTES)
    remainders = (f"{x}_skew | {x}_pitch % {v} | {n} % {v}" for x, n in _INNER_EXTENTS.items())
    template_args = _K_MAJOR | {"aligned": f"({' | '.join(remainders)}) == 0"}
    return LaunchSpec(kernel, (blocks,), threads, template_args, min_blocks_per_sm=2)


def _access(
    name: str, op: str, row: str, col: str, size: int = VECTOR_BYTES, **loop: range
) -> Access:
    return Access(name, parse_op(op), size, {"row": row, "col": col}, loop)


def _cases(
    shapes: Iterable[tuple[int, ...]], variations: Iterable[Case] = _VARIATIONS
) -> Iterator[Case]:
    for shape, order, case in product(shapes, _ORDERS, variations):
        yield replace(case, shape=shape, extras=(*order, *case.extras))


# The simt design. On an H100, K-slices of 16 and thread tiles of 8x8 were both slower.

_SIMT_DIM, _SIMT_K = 128, 8  # a block tile is square
_THREAD_TILE = (16, 8)  # the rows and columns of the result in a thread's registers
_WARP_LANES = (4, 8)  # along M and along N
_V = 4  # floats in a vector


def _plan_simt(description: Description) -> Plan:
    dtype, dim, threads = description.element, _SIMT_DIM, _SIMT_DIM**2 // prod(_THREAD_TILE)
    accesses = tuple(_simt_accesses(Tile(dtype, (_SIMT_K, dim)), threads))
    tile = replace(
        description, shape=(_SIMT_K, dim), stages=4, threads=(threads, 1, 1), accesses=accesses
    )
    parameters = {"threads": threads, "thread_tile": _THREAD_TILE, "lanes": _WARP_LANES}
    # The shapes are just below and above a vector, a K-slice and a block tile.
    shapes = [(1, 1, 1), (_V, _V, _V), (dim, dim, _SIMT_K), (dim + 4, dim - 4, 3 * _SIMT_K + 4)]
    shapes += [(dim - 1, 2 * dim + 1, _SIMT_K - 1), (3, 130, 1001), (2200, 260, 40), (5, 7, 0)]
    cases = *_cases(shapes), *_EMPTY_CASES
    call = _call(dtype, _launch_per_tile("multiply", dtype, dim, dim, threads))
    return Plan(FAMILY, "simt", tile, parameters, cases, dtype, _reference, call)


def _simt_accesses(tile: Tile, threads: int) -> Iterator[Access]:
    # A K-major operand is transposed as it is stored.
    vector, per_slice = f"(tid + {threads} * turn)", _SIMT_K // _V
    row, col = f"{vector} % {per_slice} * {_V} + i", f"{vector} / {per_slice}"
    iterations = range(tile.elements // _V // threads)
    yield _access("turned fill", "st", row, col, tile.dtype.bytes, turn=iterations, i=range(_V))
    yield row_walk("straight fill", "st", tile, _V, threads)

    # Lanes share addresses in pairs, of A by one lane bit and of B by another: half the wavefronts.
    warps_n = _SIMT_DIM // (_WARP_LANES[1] * _THREAD_TILE[1])
    reads = (
        ("read A", f"warp / {warps_n}", "(lane / 2 % 2 + lane / 16 * 2)"),
        ("read B", f"warp % {warps_n}", "(lane % 2 + lane / 4 % 4 * 2)"),
    )
    for (name, warp, lane), lanes, count in zip(reads, _WARP_LANES, _THREAD_TILE, strict=True):
        col = f"{warp} * {lanes * count} + ({lane} + {lanes} * i) * {_V}"
        yield _access(name, "ld", "k", col, k=range(_SIMT_K), i=range(count // _V))


# The mma design. On an H100, blocks of 2x4 tiles and a fourth pipeline slot were no faster, and
# these sizes fit in sm_86's 99 KiB.

_MMA_MIN_ARCH = 80
_DIM = 64  # of a square tile. Each warp computes one tile of the result
_MMA_TILES = (2, 2)  # in a block tile, along M and along N
_MMA_SLOTS = 3  # K-slices in shared memory


def _plan_mma(description: Description) -> Plan:
    dtype, threads = description.element, WARP * prod(_MMA_TILES)
    stages, (rows, cols) = _MMA_SLOTS * sum(_MMA_TILES), (_DIM * count for count in _MMA_TILES)
    by_16, by_8 = range(0, _DIM, 16), range(0, _DIM, 8)
    fills: dict[str, Any] = {"tile": range(sum(_MMA_TILES)), "down": range(0, _DIM, threads // 8)}
    fill = _access("fill", "cp.async.cg", "down + tid / 8", "tid % 8 * 8", **fills)
    accesses = (
        replace(fill, source=f"row * {_DIM} + col"),  # as for any rows that start on 128 bytes
        _access("read A", "ldmatrix.x4", "m + lane % 16", "k + lane / 16 * 8", k=by_16, m=by_16),
        _access(
            "read B", "ldmatrix.x4.trans", "k + lane % 16", "n + lane / 16 * 8", k=by_16, n=by_16
        ),
        _access("write result", "st", "m + lane / 4", "n + lane % 4 * 2", 4, n=by_8, m=by_8),
        _access("read result", "ld", "m + lane / 8", "lane % 8 * 8", m=range(0, _DIM, 4)),
    )
    tile = replace(
        description, shape=(_DIM, _DIM), stages=stages, threads=(threads, 1, 1), accesses=accesses
    )
    launch = _launch_per_tile(f"mma_{rows}x{cols}", dtype, rows, cols, threads)
    launch = replace(launch, stages=stages, min_arch=_MMA_MIN_ARCH)
    parameters = {"mma_kernel": launch.kernel, "block_tile": _MMA_TILES, "slots": _MMA_SLOTS}
    # The shapes are just below and above a vector, a tile and a block tile, and wrap the pipeline.
    shapes = [(1, 1, 1), (8, 8, 8), (128, 128, 64), (136, 120, 456), (127, 257, 63)]
    cases = *_cases([*shapes, (3, 136, 1001), (1096, 264, 40), (5, 8, 0)]), *_EMPTY_CASES
    call = replace(_call(dtype, launch), inspectable=True)
    return Plan(FAMILY, "mma", tile, parameters, cases, dtype, _reference, call)


# The wgmma design.

_WARPGROUP = 128
_MAX_TILES_N = 4  # across a block tile, for wgmma's largest N of 256
_WGMMA_STAGES = (
    28  # all that fit: four K-slices of the largest block tile, and two for each consumer
)
_MAX_EXTENT = 2**30  # so that TMA's coordinates fit in an int, even a little past the edge


class _Variant(NamedTuple):
    """A variant is a wgmma kernel of one height and cluster size."""

    when: str  # the term that selects it
    tiles_m: int  # down a block tile, each with a consumer warpgroup
    cluster: int = 1

    @property
    def name(self) -> str:
        suffix = "_paired" if self.cluster > 1 else ""
        return f"wgmma_{self.tiles_m * _DIM}x{_MAX_TILES_N * _DIM}{suffix}"

    @property
    def launch(self) -> LaunchSpec:
        """The grid is persistent: it fills the GPU, unless the result has too few tiles."""
        most = f"{ceil_div_text('m', self.tiles_m * self.cluster * _DIM)} * tiles_n"
        blocks = f"min({most}, sms)"
        if self.cluster > 1:
            blocks = f"min({most}, max(sms / {self.cluster}, 1)) * {self.cluster}"
        return LaunchSpec(
            self.name,
            (f"{self.when} ? {blocks} : 0",),
            _WARPGROUP * (1 + self.tiles_m),
            _K_MAJOR,
            cluster=self.cluster,
            min_blocks_per_sm=1,
            pdl=True,
            sm_90a=True,
        )


_VARIANTS = _Variant("one_consumer", 1), _Variant("unpaired", 2), _Variant("paired", 2, cluster=2)

_TERMS = {
    **{
        f"{x}_suits_tma": f"{x}_skew == 0 && {x}_pitch % 8 == 0 && {x}_pitch >= {extent}"
        for x, extent in _INNER_EXTENTS.items()
    },
    "out_suits_tma": "out_skew == 0 && n % 8 == 0",
    "max_extent": "max(max(m, n), max(k, max(a_pitch, b_pitch)))",
    "sizes_suit_tma": f"min(m, min(n, k)) > 0 && max_extent <= {_MAX_EXTENT}",
    "use_tma": "sm_90a && sizes_suit_tma && a_suits_tma && b_suits_tma && out_suits_tma",
    "tiles_n": ceil_div_text("n", _DIM),
    "tiles": f"{ceil_div_text('m', _DIM)} * tiles_n",
    "blocks_m": ceil_div_text("m", 2 * _DIM),
    # A second consumer would have no rows, or would leave half of the SMs idle.
    "one_consumer": f"use_tma && (m <= {_DIM} || tiles <= sms)",
    # On an H100, multicasting B gains up to 2% on a large problem and loses as much on a small one.
    # It gains far more where rows start within a 32-byte sector. An odd last row idles one block.
    "large": f"k >= 2048 && tiles > {2 * _MAX_TILES_N} * sms",
    "pairs_evenly": "blocks_m % 2 == 0 || blocks_m > 32",
    "splits_sectors": "(a_pitch | b_pitch) % 16 != 0 && blocks_m > 1",
    "paired": "use_tma && !one_consumer && (large && pairs_evenly || splits_sectors)",
    "unpaired": "use_tma && !one_consumer && !paired",
}

_TMA_RULE = "must start on multiples of 16 bytes, and must not overlap"
_REASONS = {
    "sm_90a": "wgmma needs a GPU of compute capability 9.0.",
    "sizes_suit_tma": f"For TMA, m, n, k and the pitches must be from 1 to {_MAX_EXTENT:,}.",
    **{f"{x}_suits_tma": f"For TMA, the rows or columns of {x} {_TMA_RULE}." for x in "ab"},
    "out_suits_tma": "For TMA, the rows of out must start on multiples of 16 bytes.",
}


def _plan_wgmma(description: Description) -> Plan:
    mma, by_16 = _plan_mma(description), range(0, _DIM, 16)
    accesses = (
        unit_access("load and store", "tma", mma.dtype),
        unit_access("multiply", "wgmma", mma.dtype),
        _access(
            "write result", "stmatrix.x4", "warp * 16 + lane % 16", "n + lane / 16 * 8", n=by_16
        ),
        *(replace(each, name=f"mma: {each.name}") for each in mma.description.accesses),
    )
    tile = replace(mma.description, stages=_WGMMA_STAGES, accesses=accesses)
    parameters = {**mma.parameters, "max_tiles_n": _MAX_TILES_N, "variants": _VARIANTS}

    [fallback] = mma.call.launches
    fallback = replace(fallback, grid=(f"use_tma ? 0 : {fallback.grid[0]}",))
    launches = *(each.launch for each in _VARIANTS), fallback
    call = replace(
        mma.call, launches=launches, terms=_TERMS, reasons=_REASONS, mapped=("a", "b", "out")
    )

    # On an H100 these reach each variant with block tiles of each width, in one wave and in more.
    shapes = [(40, 13000, 72), (56, 30000, 8), (1104, 528, 592), (1100, 1032, 457)]
    large = [(8, 34000, 8), (1168, 2064, 16), (1040, 6032, 80), (1160, 2056, 72), (1160, 6024, 136)]
    plain, pitched = Case(()), Case((), 0, 0, ("bias", "relu", "a_pitch", "b_pitch"))
    cases = *mma.cases, *_cases(shapes, (plain, pitched)), *_cases(large, (plain,))
    return Plan(FAMILY, "wgmma", tile, parameters, cases, mma.dtype, _reference, call)


def _why_unsupported(design: str, description: Description, arch: Arch) -> str | None:
    if (dtype := description.element.name) not in _DTYPES[design]:
        return f"takes --dtype {' or '.join(_DTYPES[design])}, not {dtype}."
    if design == "mma" and arch.number < _MMA_MIN_ARCH:
        return f"needs sm_{_MMA_MIN_ARCH} or later, not {arch.name}."
    if design == "wgmma" and not arch.supports("wgmma"):
        return f"is for {HOPPER.name} alone, not {arch.name}."
    if design == "wgmma" and gives_layout(description) and not _is_tma_128(description):
        return "takes each tile as one box, so its layout must equal tma:128."
    return None


def _is_tma_128(description: Description) -> bool:
    from swizgen.solver.solution import choose_layout

    tile = _plan_wgmma(description).description
    with suppress(InputError):  # planning the mma design reports what is wrong with the layout
        layout, _ = choose_layout(tile, tile.vector)
        return np.array_equal(layout.offsets(), tma_layout(tile.tile, Mode(128)).offsets())
    return False


def _bench_note(plan: Plan, size: tuple[int, ...], _target: str) -> str | None:
    if plan.design != "simt" and any(plan.dtype.bytes_in(n) % VECTOR_BYTES for n in size[1:]):
        return "TMA cannot take rows of these lengths, so every design runs the mma kernel."
    return None


FAMILY = Family(
    "matmul",
    plan,
    dtypes=("f32", "f16", "bf16"),
    default_dtype="f32",
    standard=(("f32", None), ("f16", None), ("bf16", None)),
    why_unsupported=_why_unsupported,
    bench_note=_bench_note,
)
