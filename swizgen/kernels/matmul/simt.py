"""The simt design: fp32 on the CUDA cores.

For large results, the tile is a K-slice of either operand, with a row for each k, so both operands
have one layout. Its four stages are the two operands, double-buffered. The kernels for smaller
block tiles keep everything in square tiles.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

from swizgen.arithmetic import ceil_div
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.description.walks import row_walk
from swizgen.kernels.call import LaunchSpec
from swizgen.kernels.matmul.common import (
    BATCHES,
    EMPTY_CASES,
    K_MAJOR,
    REDUCE_PARAMETERS,
    TILE_GRID,
    Kernel,
    access,
    cases_of,
    make_call,
    reference,
)
from swizgen.kernels.matmul.cost import Split, Traits
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.layout.dtypes import DType
from swizgen.layout.tile import Tile

_V = 4  # floats in a vector

# The large kernel. On an H100, K-slices of 16 and thread tiles of 8x8 were both slower.
_DIM, _DEPTH = 128, 8  # its block tile is square
_THREAD_TILE = (16, 8)  # the rows and columns of the result in a thread's registers
_WARP_LANES = (4, 8)  # along M and along N
_THREADS = _DIM**2 // prod(_THREAD_TILE)

_SQUARE = 32  # the side of the small kernels' tile
_MAX_SHARED_BYTES = 64 << 10  # sm_75 has no more
_MAX_SLOTS = 4
_BLOCKS_PER_SM = 3  # which limits the registers


class _Shape(NamedTuple):
    """A shape is that of a small kernel's block tile and K-slice, and of a thread's results."""

    height: int
    width: int
    depth: int
    thread_m: int
    thread_n: int

    @property
    def name(self) -> str:
        return f"simt_{self.height}x{self.width}"

    @property
    def groups(self) -> int:
        """This many groups of threads share each K-slice."""
        return _THREADS * self.thread_m * self.thread_n // (self.height * self.width)

    @property
    def slot_bytes(self) -> int:
        return _tiled_bytes(self.height, self.depth) + _tiled_bytes(self.width, self.depth)

    @property
    def slots(self) -> int:
        return min(_MAX_SHARED_BYTES // self.slot_bytes, _MAX_SLOTS)

    @property
    def kernel(self) -> Kernel:
        sums = _tiled_bytes(self.groups * self.height, self.width)  # these go over the slots
        launch = LaunchSpec(
            self.name,
            TILE_GRID,
            _THREADS,
            K_MAJOR,
            shared_bytes=str(max(self.slots * self.slot_bytes, sums)),
            cluster_dims=("1", "cluster_k", "1"),
            min_blocks_per_sm=_BLOCKS_PER_SM,
            pdl=True,
        )
        return Kernel(
            launch, Traits(self.height, self.width, self.depth, _BLOCKS_PER_SM, max_cluster=8)
        )


def _tiled_bytes(rows: int, cols: int) -> int:
    return ceil_div(rows, _SQUARE) * ceil_div(cols, _SQUARE) * _SQUARE**2 * 4


_SMALL = (
    _Shape(4, 32, 64, 4, 4),
    _Shape(4, 128, 32, 4, 4),
    _Shape(8, 32, 64, 8, 4),
    _Shape(8, 128, 32, 8, 4),
    _Shape(16, 32, 64, 8, 4),
    _Shape(16, 128, 32, 8, 8),
    _Shape(32, 32, 64, 8, 4),
    _Shape(32, 128, 32, 8, 8),
    _Shape(64, 64, 32, 8, 8),
    _Shape(64, 128, 32, 8, 8),
    _Shape(128, 32, 32, 8, 8),
)
_SPLITS = (
    *(Split(cluster_k=size) for size in (1, 2, 3, 4, 8)),
    *(Split(fill=fill) for fill in (1, 2, 3, 4, 6)),
    Split(cluster_k=4, fill=2),
)


def plan_simt(family: Family, description: Description) -> Plan:
    dtype = description.element
    accesses = tuple(_large_accesses(dtype))
    tile = replace(
        description, shape=(_DEPTH, _DIM), stages=4, threads=(_THREADS, 1, 1), accesses=accesses
    )
    parameters = {"threads": _THREADS, "thread_tile": _THREAD_TILE, "lanes": _WARP_LANES}
    parameters |= {"small": _SMALL, **REDUCE_PARAMETERS}
    template_args = K_MAJOR | {"aligned": "is_aligned"}
    launch = LaunchSpec(
        "multiply", TILE_GRID, _THREADS, template_args, min_blocks_per_sm=2, pdl=True
    )
    large = Kernel(launch, Traits(_DIM, _DIM, _DEPTH, blocks_per_sm=2))
    call = make_call(dtype, [large, *(each.kernel for each in _SMALL)], _SPLITS)

    # The shapes are just below and above a vector, a K-slice and a block tile.
    shapes = [(1, 1, 1), (_V, _V, _V), (_DIM, _DIM, _DEPTH), (_DIM + 4, _DIM - 4, 3 * _DEPTH + 4)]
    shapes += [(_DIM - 1, 2 * _DIM + 1, _DEPTH - 1), (3, 130, 1001), (2200, 260, 40), (5, 7, 0)]
    # On an H100 the first of these reaches each entry of the large kernel, and the rest the others.
    shapes.append((1276, 1532, 3 * _DEPTH + 4))
    rest = [(4, 16, 12224), (112, 136, 112), (1816, 72, 32), (136, 248, 120), (4672, 72, 16)]
    rest += [(2296, 24, 8), (136, 6184, 24), (864, 456, 8), (4312, 368, 56), (2576, 152, 288)]
    cases = *cases_of(shapes), *cases_of(shapes[3:6], BATCHES), *map(Case, rest), *EMPTY_CASES
    others = {"SquareTile": _square_tile(dtype)}
    return Plan(family, "simt", tile, parameters, cases, dtype, reference, call, other_tiles=others)


def _large_accesses(dtype: DType) -> Iterator[Access]:
    # A K-major operand is transposed as it is stored.
    vector, per_slice = f"(tid + {_THREADS} * turn)", _DEPTH // _V
    row, col = f"{vector} % {per_slice} * {_V} + i", f"{vector} / {per_slice}"
    count, across = _DEPTH * _DIM // _V // _THREADS, _DIM // _V
    yield access("turned fill", "st", row, col, dtype.bytes, turn=range(count), i=range(_V))
    row, col = f"tid / {across} * {count} + turn", f"tid % {across} * {_V}"
    yield access("straight fill", "st", row, col, turn=range(count))

    # Lanes share addresses in pairs, of A by one lane bit and of B by another: half the wavefronts.
    warps_n = _DIM // (_WARP_LANES[1] * _THREAD_TILE[1])
    reads = (
        ("read A", f"warp / {warps_n}", "(lane / 2 % 2 + lane / 16 * 2)"),
        ("read B", f"warp % {warps_n}", "(lane % 2 + lane / 4 % 4 * 2)"),
    )
    for (name, warp, lane), lanes, count in zip(reads, _WARP_LANES, _THREAD_TILE, strict=True):
        col = f"{warp} * {lanes * count} + ({lane} + {lanes} * i) * {_V}"
        yield access(name, "ld", "k", col, k=range(_DEPTH), i=range(count // _V))


def _square_tile(dtype: DType) -> Description:
    """Describe the small kernels' tile, by the accesses of one warp.

    The lanes of a phase stay in one tile, so coordinates are taken modulo its size.
    """
    tile = Tile(dtype, (_SQUARE, _SQUARE))
    found = [row_walk("fill, and read sums", "ld", tile, _V, 32)]
    for shape in _SMALL:
        found += _small_accesses(shape)
    distinct = {tuple(each.position.values()): each for each in found}
    return Description(dtype, tile.shape, threads=(32, 1, 1), accesses=tuple(distinct.values()))


def _small_accesses(shape: _Shape) -> Iterator[Access]:
    threads_m, threads_n = shape.height // shape.thread_m, shape.width // shape.thread_n
    pair, group = min(threads_m, 2), f"tid / {threads_m * threads_n}"
    rest = f"tid / {2 * pair}"
    m = f"(tid / 2 % {pair} + {rest} / {threads_n // 2} % {threads_m // pair} * {pair}) * {_V}"
    n = f"(tid % 2 + {rest} % {threads_n // 2} * 2) * {_V}"
    k = f"{group} * {shape.depth // shape.groups}"

    def wrapped(name: str, op: str, row: str, col: str) -> Access:
        row, col = f"({row} + i) % {_SQUARE}", f"{col} % {_SQUARE}"
        return access(f"{shape.name}: {name}", op, row, col, i=range(_V))

    for operand, mn in (("A", m), ("B", n)):
        yield wrapped(f"read K-major {operand}", "ld", mn, k)
        yield wrapped(f"read {operand}", "ld", k, mn)
    yield wrapped("write sums", "st", f"{group} * {shape.height} + {m}", n)
