"""The mma and wgmma designs: fp16 and bf16 on the tensor cores.

The tile is square. Shared memory holds several: K-slices of A and B, and then the result. For wgmma
it is also the box of a tensor map. Accesses are declared for row-major operands, and column-major
ones make the same accesses.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import WARP
from swizgen.description.model import Description
from swizgen.description.walks import unit_access
from swizgen.errors import InputError
from swizgen.kernels.call import LaunchSpec, TensorMapSpec, ceil_div_text
from swizgen.kernels.matmul.common import (
    BATCHES,
    EMPTY_CASES,
    INNER_EXTENTS,
    K_MAJOR,
    OUTER_EXTENTS,
    PITCHED,
    REDUCE_PARAMETERS,
    TILE_GRID,
    Kernel,
    access,
    cases_of,
    make_call,
    reference,
)
from swizgen.kernels.matmul.cost import HEIGHT_STEP, Split, Traits
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.layout.tma import Mode, tma_layout

# The mma design. On an H100, blocks of 2x4 tiles and a fourth pipeline slot were no faster, and
# these sizes fit in sm_86's 99 KiB.

MMA_MIN_ARCH = 80
_DIM = 64  # of a square tile. Each warp computes one tile of the result
_MMA_TILES = (2, 2)  # in a block tile, along M and along N
_MMA_SLOTS = 3  # K-slices in shared memory
_WORKSPACE_SPLITS = Split(), Split(fill=1), Split(fill=2)
_MMA_THREADS, _MMA_STAGES = WARP * prod(_MMA_TILES), _MMA_SLOTS * sum(_MMA_TILES)


def _mma_tile(description: Description) -> Description:
    threads = _MMA_THREADS
    by_16, by_8 = range(0, _DIM, 16), range(0, _DIM, 8)
    fills: dict[str, Any] = {"tile": range(sum(_MMA_TILES)), "down": range(0, _DIM, threads // 8)}
    fill = access("fill", "cp.async.cg", "down + tid / 8", "tid % 8 * 8", **fills)
    accesses = (
        replace(fill, source=f"row * {_DIM} + col"),  # as for any rows that start on 128 bytes
        access("read A", "ldmatrix.x4", "m + lane % 16", "k + lane / 16 * 8", k=by_16, m=by_16),
        access(
            "read B", "ldmatrix.x4.trans", "k + lane % 16", "n + lane / 16 * 8", k=by_16, n=by_16
        ),
        access("write result", "st", "m + lane / 4", "n + lane % 4 * 2", 4, n=by_8, m=by_8),
        access("read result", "ld", "m + lane / 8", "lane % 8 * 8", m=range(0, _DIM, 4)),
    )
    return replace(
        description,
        shape=(_DIM, _DIM),
        stages=_MMA_STAGES,
        threads=(threads, 1, 1),
        accesses=accesses,
    )


def _mma_kernel() -> Kernel:
    height, width = (_DIM * count for count in _MMA_TILES)
    launch = LaunchSpec(
        f"mma_{height}x{width}",
        TILE_GRID,
        _MMA_THREADS,
        K_MAJOR | {"aligned": "is_aligned"},
        stages=_MMA_STAGES,
        min_blocks_per_sm=2,
        min_arch=MMA_MIN_ARCH,
        pdl=True,
    )
    return Kernel(launch, Traits(height, width, _DIM, blocks_per_sm=2))


def plan_mma(family: Family, description: Description) -> Plan:
    dtype, kernel = description.element, _mma_kernel()
    parameters = {"mma_kernel": kernel.launch.kernel, "block_tile": _MMA_TILES, **REDUCE_PARAMETERS}
    parameters["slots"] = _MMA_SLOTS
    # The shapes are just below and above a vector, a tile and a block tile, and wrap the pipeline.
    shapes = [(1, 1, 1), (8, 8, 8), (128, 128, 64), (136, 120, 456), (127, 257, 63)]
    shapes += [(3, 136, 1001), (1096, 264, 40), (5, 8, 0)]
    cases = *cases_of(shapes), *cases_of(shapes[3:6], BATCHES), *EMPTY_CASES
    call = make_call(dtype, [kernel], _WORKSPACE_SPLITS)
    return Plan(family, "mma", _mma_tile(description), parameters, cases, dtype, reference, call)


# The wgmma design.

_WARPGROUP = 128
_MAX_TILES_N = 4  # across a block tile, for wgmma's largest N of 256
_WGMMA_STAGES = (
    28  # all that fit: four K-slices of the largest block tile, and two for each consumer
)
_MAX_EXTENT = 2**30  # so that TMA's coordinates fit in an int, even a little past the edge


def _tensor_maps(boxes: Mapping[str, tuple[str, str]] = {}) -> tuple[TensorMapSpec, ...]:
    """By default a box is a tile. An operand that is broadcast has a map of one matrix."""
    boxes = dict.fromkeys(("a", "b", "out"), (str(_DIM), str(_DIM))) | dict(boxes)
    inputs = (
        TensorMapSpec(
            x,
            (f"{x}_batch_stride ? matrices : 1", OUTER_EXTENTS[x], INNER_EXTENTS[x]),
            (f"{x}_batch_stride ? {x}_batch_stride : {x}_pitch", f"{x}_pitch"),
            boxes[x],
        )
        for x in "ab"
    )
    return (*inputs, TensorMapSpec("out", ("matrices", "m", "n"), ("m * n", "n"), boxes["out"]))


class _Persistent(NamedTuple):
    """A persistent kernel has one height and cluster size, and adapts its width."""

    tiles_m: int  # down a block tile, each with a consumer warpgroup
    cluster: int = 1

    @property
    def name(self) -> str:
        suffix = "_paired" if self.cluster > 1 else ""
        return f"wgmma_{self.tiles_m * _DIM}x{_MAX_TILES_N * _DIM}{suffix}"

    @property
    def kernel(self) -> Kernel:
        """The grid fills the GPU, unless the result has too few tiles."""
        rows = f"matrices * {ceil_div_text('m', self.tiles_m * self.cluster * _DIM)}"
        most = f"{rows} * {ceil_div_text('n', _DIM)}"
        blocks = f"min({most}, sms)"
        if self.cluster > 1:
            blocks = f"min({most}, max(sms / {self.cluster}, 1)) * {self.cluster}"
        launch = LaunchSpec(
            self.name,
            (blocks,),
            _WARPGROUP * (1 + self.tiles_m),
            K_MAJOR,
            cluster=self.cluster,
            min_blocks_per_sm=1,
            pdl=True,
            tensor_maps=_tensor_maps(),
        )
        sizes = self.tiles_m * _DIM, _MAX_TILES_N * _DIM, _DIM
        traits = Traits(
            *sizes, blocks_per_sm=1, paired=self.cluster - 1, adapts_width=1, takes_tma=1
        )
        return Kernel(launch, traits)


class _Swapped(NamedTuple):
    """A swapped kernel has a consumer warpgroup for each tile across, and adapts its height."""

    max_height: int
    consumers: int
    blocks_per_sm: int  # which limits the registers and the shared memory
    max_cluster: int = 8  # adding the sums of a larger one takes more registers

    @property
    def name(self) -> str:
        return f"wgmma_swapped_{self.max_height}x{self.consumers * _DIM}"

    @property
    def kernel(self) -> Kernel:
        a_cols = f"a_by_columns && height <= {_DIM // 2} ? height : {_DIM}"
        boxes = {
            "a": (f"(a_by_columns ? {_DIM} : height) / cluster_n", a_cols),
            "b": (f"{_DIM} / cluster_m", str(_DIM)),
            "out": ("height", str(_DIM)),
        }
        launch = LaunchSpec(
            self.name,
            ("count_m", "splits", "matrices * count_n"),
            _WARPGROUP * self.consumers + WARP,
            K_MAJOR,
            stages=_WGMMA_STAGES // self.blocks_per_sm,
            cluster_dims=("cluster_m", "cluster_k", "cluster_n"),
            min_blocks_per_sm=self.blocks_per_sm,
            pdl=True,
            tensor_maps=_tensor_maps(boxes),
        )
        sizes = self.max_height, self.consumers * _DIM, _DIM, self.blocks_per_sm
        return Kernel(launch, Traits(*sizes, self.max_cluster, adapts_height=1, takes_tma=1))


_PERSISTENT = _Persistent(1), _Persistent(2), _Persistent(2, cluster=2)
_SWAPPED = (
    _Swapped(128, 1, 2),
    _Swapped(32, 2, 3),
    _Swapped(128, 2, 2),
    _Swapped(256, 2, 1),
    _Swapped(192, 3, 1),
    _Swapped(96, 5, 1),
    _Swapped(32, 4, 2, max_cluster=4),
)
_SPLITS = (
    *_WORKSPACE_SPLITS,
    *(Split(cluster_k=size) for size in (2, 4, 8)),
    Split(cluster_k=4, fill=1),
    Split(cluster_m=2),
    *(Split(cluster_n=2, cluster_k=size) for size in (1, 2)),
    *(
        Split(cluster_m, cluster_k, cluster_n, fill)
        for cluster_m, cluster_n in ((2, 2), (4, 1))
        for cluster_k, fill in ((1, 0), (2, 0), (1, 1))
    ),
)

_TERMS = {
    **{
        f"{x}_suits_tma": f"{x}_skew == 0 && ({x}_pitch | {x}_batch_stride) % 8 == 0"
        f" && {x}_pitch >= {extent}"
        for x, extent in INNER_EXTENTS.items()
    },
    "out_suits_tma": "out_skew == 0 && n % 8 == 0",
    "max_extent": "max(max(m, n), max(k, max(a_pitch, b_pitch)))",
    "sizes_suit_tma": f"min(m, min(n, k)) > 0 && max_extent <= {_MAX_EXTENT}",
    "use_tma": "sm_90a && sizes_suit_tma && a_suits_tma && b_suits_tma && out_suits_tma",
}

_TMA_RULE = "must start on multiples of 16 bytes, and must not overlap"
_REASONS = {
    "sm_90a": "wgmma needs a GPU of compute capability 9.0.",
    "sizes_suit_tma": f"For TMA, m, n, k and the pitches must be from 1 to {_MAX_EXTENT:,}.",
    **{f"{x}_suits_tma": f"For TMA, the rows or columns of {x} {_TMA_RULE}." for x in "ab"},
    "out_suits_tma": "For TMA, the rows of out must start on multiples of 16 bytes.",
}


def _wgmma_tile(description: Description) -> Description:
    mma, dtype, by_16 = _mma_tile(description), description.element, range(0, _DIM, 16)
    accesses = (
        unit_access("load and store", "tma", dtype),
        unit_access("multiply", "wgmma", dtype),
        access(
            "write result", "stmatrix.x4", "warp * 16 + lane % 16", "n + lane / 16 * 8", n=by_16
        ),
        access(
            "write swapped result",
            "stmatrix.x4.trans",
            "m + lane / 16 * 8 + lane % 8",
            "warp * 16 + lane / 8 % 2 * 8",
            m=by_16,
        ),
        *(replace(each, name=f"mma: {each.name}") for each in mma.accesses),
    )
    return replace(mma, stages=_WGMMA_STAGES, accesses=accesses)


def _other_tiles(dtype: DType) -> dict[str, Description]:
    """Describe the swapped kernels' narrow tiles of a column-major A, and their tile of sums."""
    units = unit_access("load", "tma", dtype), unit_access("multiply", "wgmma", dtype)
    row, col = "lane % 4 * 2 + i % 2", "warp * 16 + lane / 4 + i / 2 * 8"
    sums = (
        access("write sums", "st", row, col, 4, i=range(4)),
        access("read sums", "ld", "tid / 16", "tid % 16 * 4"),
    )
    threads = (_WARPGROUP, 1, 1)
    return {
        "HalfTile": Description(dtype, (_DIM, _DIM // 2), accesses=units),
        "QuarterTile": Description(dtype, (_DIM, _DIM // 4), accesses=units),
        "SumsTile": Description(parse_dtype("f32"), (8, _DIM), threads=threads, accesses=sums),
    }


def plan_wgmma(family: Family, description: Description) -> Plan:
    mma, dtype = plan_mma(family, description), description.element
    widths = range(HEIGHT_STEP, _MAX_TILES_N * _DIM + 1, HEIGHT_STEP)
    parameters = {**mma.parameters, "max_tiles_n": _MAX_TILES_N, "wgmma_widths": widths}
    parameters |= {"persistent": _PERSISTENT, "swapped": _SWAPPED, "height_step": HEIGHT_STEP}
    kernels = [*(each.kernel for each in (*_PERSISTENT, *_SWAPPED)), _mma_kernel()]
    call = replace(
        make_call(dtype, kernels, _SPLITS, _TERMS), reasons=_REASONS, mapped=("a", "b", "out")
    )

    # On an H100 these reach each kernel, and each kind of cluster.
    large = [(368, 13064, 8), (1192, 2328, 256), (272, 11640, 8)]
    rest = [(8, 16, 936), (384, 296, 544), (16, 24, 18440), (8, 16, 19696)]
    rest += [
        (8, 16, 8928),
        (16, 128, 200),
        (160, 8568, 352),
        (752, 2184, 528),
        (8, 16, 8),
        (160, 17544, 184),
        (8, 51208, 200),
    ]
    cases = *mma.cases, *cases_of(large, (PITCHED,)), *map(Case, (*large, *rest))
    tile, others = _wgmma_tile(description), _other_tiles(dtype)
    return Plan(
        family, "wgmma", tile, parameters, cases, dtype, reference, call, other_tiles=others
    )


def is_tma_128(description: Description) -> bool:
    from swizgen.solver.solution import choose_layout

    tile = _wgmma_tile(description)
    with suppress(InputError):  # planning the mma design reports what is wrong with the layout
        layout, _ = choose_layout(tile, tile.vector)
        return np.array_equal(layout.offsets(), tma_layout(tile.tile, Mode(128)).offsets())
    return False
