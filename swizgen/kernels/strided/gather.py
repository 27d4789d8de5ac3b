"""The gather design copies any box through a flat tile: unaligned, narrow or small matrices.

The input's runs are copied in as aligned vectors, wherever they start. Each aligned vector of the
output is then gathered from the tile, an element at a time.
"""

from collections.abc import Iterator, Sequence
from ctypes import Structure, c_int, c_longlong, c_uint
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import Any, NamedTuple

from swizgen.arch import VECTOR_BYTES, WARP
from swizgen.arithmetic import ceil_div, ceil_log2
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.description.walks import row_walk
from swizgen.kernels.strided.box import NO_SPLIT, OCTET, Box, FlattenedBox, boxes
from swizgen.kernels.strided.cost import estimate_time, estimate_time_in_l2
from swizgen.kernels.strided.geometry import (
    L2_RUNS,
    MAX_INDEX,
    CopyKernel,
    CopyPlan,
    GridAxis,
    block_count,
    fast_divmod,
    grid_rank,
    grid_struct,
    modes,
    order_blocks,
    struct,
)
from swizgen.kernels.strided.problem import Axis, Problem, offset_range, volume
from swizgen.layout.dtypes import DType
from swizgen.layout.tile import Tile

_THREADS = 256, 512
_TILE_BYTES = 16384, 24576, 36864, 49152, 65536
_TILE_BYTES_IN_L2 = 8192, 12288, 16384, 24576, 32768
_SHORTLIST = 4  # the best boxes, whose block orders are compared
_MIN_BLOCK_ELEMENTS = 256


@dataclass(frozen=True)
class Gather(CopyKernel):
    design = "gather"
    capacity: int  # elements
    spacing: int  # see Box.spacing
    splits: str
    ranks: tuple[int, int, int]  # of `read_runs`, `write_runs` and `write_axes`
    short_modes: int
    grid_rank: int

    def tile(self) -> Description:
        return describe_gather_tile(self.types.source, self.capacity, self.threads, self.spacing)


@dataclass(frozen=True)
class GatherPlan(CopyPlan):
    kernel: Gather
    problem: Problem

    def tile(self) -> Description:
        accesses = _first_block_accesses(self.problem, self.kernel, self.geometry.box)
        tile = replace(self.kernel.tile(), accesses=tuple(accesses))
        pairs = zip(tile.accesses, tile.requests, strict=True)
        return replace(tile, accesses=tuple(access for access, x in pairs if len(x.indices)))


class Candidate(NamedTuple):
    box: Box
    threads: int
    tile_bytes: int


class Split(Structure):
    _fields_ = (("blocks", c_uint), ("size", c_int), ("last_size", c_int))


def plan_gather(problem: Problem) -> CopyPlan | None:
    found = list(_candidates(problem))
    if not found:
        return None
    if problem.fits_l2:
        best = min(found, key=lambda each: estimate_time_in_l2(*each))
        order = order_blocks(best.box.grid_axes(), MAX_INDEX)
    else:
        shortlist = nsmallest(_SHORTLIST, found, key=lambda each: estimate_time(*each))
        ordered = ((each, order) for each in shortlist for order in _block_orders(each.box))
        best, order = min(ordered, key=lambda pair: estimate_time(*pair[0], order=pair[1]))
    return _plan_candidate(best, order)


def _candidates(problem: Problem) -> Iterator[Candidate]:
    for size in _TILE_BYTES_IN_L2 if problem.fits_l2 else _TILE_BYTES:
        for box in boxes(problem, problem.types.source.elements_in(size)):
            if box.mean_elements >= min(_MIN_BLOCK_ELEMENTS, problem.elements):
                yield from (Candidate(box, threads, size) for threads in _THREADS)


def _block_orders(box: Box) -> list[list[GridAxis]]:
    """Return the orders worth comparing: from the input's to the output's, as far as L2 allows."""
    axes, page = box.grid_axes(), box.problem.types.source.elements_in(4096)
    limits = (0, 0), (0, box.problem.elements), (8192, 0), (20_000, page), (L2_RUNS, 0)
    return [order_blocks(axes, runs // box.read_count, min_run) for runs, min_run in limits]


def _plan_candidate(candidate: Candidate, order: Sequence[GridAxis]) -> GatherPlan:
    box, threads, size = candidate
    types = box.problem.types
    kernel = Gather(
        types,
        threads,
        capacity=types.source.elements_in(size),
        spacing=min(box.spacing, 1 << (size // VECTOR_BYTES // OCTET).bit_length() - 1),
        splits="flattened" if isinstance(box, FlattenedBox) else "one" if box.one_split else "two",
        ranks=(len(box.read_runs), len(box.write_runs), len(box.write_axes)),
        short_modes=box.short_modes,
        grid_rank=grid_rank(order),
    )
    geometry = struct(grid=grid_struct(order), box=_box_struct(box, threads))
    return GatherPlan(kernel, geometry, block_count(order), box.problem)


def describe_gather_tile(dtype: DType, capacity: int, threads: int, spacing: int) -> Description:
    """Describe a flat tile whose lanes gather from `spacing` vectors apart.

    Within an octet, any odd multiple of that distance has the same conflicts. So this is what a
    layout is solved for where one kernel must handle many sizes.
    """
    tile, vector = Tile(dtype, (1, capacity)), dtype.elements_in(VECTOR_BYTES)
    line = OCTET * spacing * vector
    index = f"{line} * iteration + lane % {OCTET} * {line // OCTET} + lane / {OCTET} % {vector}"
    loop = {"iteration": range(min(capacity // line, OCTET))}
    accesses = (
        replace(row_walk("fill", "cp.async.cg", tile, vector, threads), source="index"),
        Access("gather", parse_op("ld"), dtype.bytes, {"index": index}, loop),
    )
    return Description(dtype, (1, capacity), threads=(threads, 1, 1), accesses=accesses)


def _box_struct(box: Box, threads: int) -> Any:
    problem, strides = box.problem, box.tile_layout[0]
    extents, source_strides, _ = zip(*problem.axes, strict=True)
    lowest, highest = offset_range(extents, source_strides)
    spread, flip = _octet_order(box, threads)
    return struct(
        lowest=c_longlong(lowest),
        highest=c_longlong(highest),
        read_split=_split_struct(NO_SPLIT if box.one_split else box.read_split, box.read_size),
        write_split=_split_struct(box.write_split, box.write_size),
        halo_in=c_longlong(box.halo * box.write_split.source),
        halo=box.halo,
        max_skew=box.max_skew,
        ragged=int(box.is_ragged),
        read_length=volume(box.reads),
        read_count=volume(box.full_axes) // volume(box.reads),
        write_length=volume(box.writes),
        write_count=volume(box.full_axes) // volume(box.writes),
        spread=spread,
        flip=flip,
        read_vectors=fast_divmod(box.read_vectors),
        max_write_runs=fast_divmod(box.write_count),
        read_runs=modes(box.read_runs, strides),
        write_runs=modes(box.write_runs, strides),
        write_axes=modes(box.write_axes, strides),
    )


def _split_struct(axis: Axis, size: int) -> Split:
    blocks = ceil_div(axis.extent, size)
    return Split(blocks, size, axis.extent - (blocks - 1) * size)


def _octet_order(box: Box, threads: int) -> tuple[int, int]:
    """Return the `spread` and the `flip` that keep a warp's four octets in different banks.

    An octet reads the same word of each of eight vectors of the tile. From one run to the next,
    that word moves by `drift` bytes, so runs that are 2^spread apart can be an odd number of words
    apart. With no drift all are at one word, unless every other octet starts half way along. In a
    single run, it is lines that are spread, until they are about a word apart.
    """
    runs, strides, inner = box.write_runs, box.tile_layout[0], box.write_axes[0]
    if not runs:
        # 23 is 32 / sqrt(2), so this rounds to the nearest power of two.
        distance = inner.extent // 23 if len(box.write_axes) > 1 else 0
        return min((distance | 1).bit_length() - 1, ceil_log2(threads // WARP)), 0
    if box.write_count < 16:
        return 0, 0
    drift = strides[runs[0]] - runs[0].target * strides[inner]
    drift = drift * box.problem.types.source.bytes % VECTOR_BYTES
    return 2 if drift % 2 else 1 if drift % 4 else 0, int(drift == 0)


def _first_block_accesses(problem: Problem, kernel: Gather, box: Any) -> Iterator[Access]:
    """Yield what block 0 does to the tile. This follows the template's `copy_box` loop by loop."""
    source_vector, vector = problem.types.vectors
    threads, size = kernel.threads, problem.types.source.bytes
    sector, one_split, x, y = 2 * vector, kernel.splits == "one", box.read_split, box.write_split
    start, load = problem.source_skew, parse_op("ld")

    def offset(name: str, field: str, index: str, modulus: int = 2**32) -> str:
        """Return an expression for one of the offsets that the Modes of that name give an index."""
        steps = (
            (m.period.divisor, getattr(m.step, field) % modulus) for m in getattr(box, name).mode
        )
        total = " + ".join(f"{index} / {period}u * {step}u" for period, step in steps if step)
        return f"({total or 0})"

    # Reading.
    read_length = box.read_length * (y.size if one_split else x.size)
    per_run = box.read_vectors.divisor
    vectors = box.read_count * (1 if one_split else y.size) * per_run
    item, loop = f"(tid + {threads} * iteration)", {"iteration": range(ceil_div(vectors, threads))}
    run_start = f"({start} + {offset('read_runs', 'tile', f'({item} / {per_run})')})"
    position = f"({item} % {per_run} * {source_vector} - (int)({run_start} % {2 * source_vector}))"
    needed = f"{item} < {vectors} && {position} > -{source_vector} && {position} < {read_length}"
    index = f"{run_start} + {position}"
    source = f"(int){offset('read_runs', 'source', f'({item} / {per_run})')} + {position}"
    out_of_bounds = "0"
    if (box.highest + start + 1) % source_vector and box.highest < 2**30:
        out_of_bounds = f"{source} + {source_vector - 1} > {box.highest}"
    when = f"{needed} && !({out_of_bounds})"
    fill = Access("fill", parse_op("cp.async.cg"), VECTOR_BYTES, {"index": index}, loop, when)
    yield replace(fill, source=f"{start}ll + {source}")
    if out_of_bounds != "0":
        when, loop = f"{needed} && {out_of_bounds}", loop | {"k": range(source_vector)}
        element = f"(max(-{position}, 0) + k)"
        when += f" && {element} < min({read_length} - {position}, {source_vector})"
        index += f" + {element}"
        yield Access("fill end", parse_op("st"), size, {"index": index}, loop, when)

    # Writing whole vectors.
    length, runs, writes_tail = box.write_length * y.size, box.max_write_runs.divisor, not box.halo
    lines = ceil_div(length + box.max_skew if writes_tail else length, OCTET * vector)
    octet, apart = f"tid / {OCTET}", 1 << box.spread
    item = f"({octet} / {4 * apart} * {4 * apart} + {octet} % 4 * {apart} + warp % {apart}"
    item += f" + {threads // OCTET} * iteration)"

    def skew_of(run: str, modulus: int) -> str:
        target = offset("write_runs", "target", run, modulus)
        return f"(int)(({problem.target_skew} + {target}) % {modulus})"

    def index_of(run: str, position: str) -> str:
        within = offset("write_axes", "tile", position)
        return f"{start} + {offset('write_runs', 'tile', run)} + {within}"

    run = f"({item} % {runs})"
    skew = skew_of(run, sector)
    position = f"(({item} / {runs} * {OCTET} + lane % {OCTET}) * {vector} - {skew})"
    end = length if writes_tail else f"({skew} + {length}) / {sector} * {sector} - {skew}"
    flips = box.flip and kernel.ranks[2] == 1 and (size, vector) == (1, 16)
    element = f"(k ^ {octet} % 2 * 8)" if flips else "k"
    loop = {"iteration": range(ceil_div(lines * runs, threads // OCTET)), "k": range(vector)}
    when = f"{position} >= 0 && {position} + {vector} <= {end}"
    index = index_of(run, f"({position} + {element})")
    yield Access("gather", load, size, {"index": index}, loop, when)

    # Writing the ends of runs.
    if box.ragged:
        slot = f"(tid + {threads} * iteration)"
        run, is_tail = f"({slot} / {2 * vector})", f"{slot} / {vector} % 2"
        skew = skew_of(run, vector)
        first = f"(({is_tail} ? ({skew} + {length}) / {vector} * {vector} : 0) - {skew})"
        position = f"({first} + {slot} % {vector})"
        when = f"{run} < {runs} && {position} < {length}"
        is_head = f"{first} < 0 && {position} >= 0"
        when += f" && ({is_tail} ? {int(writes_tail)} && {first} >= 0 : {is_head})"
        loop = {"iteration": range(ceil_div(runs * 2 * vector, threads))}
        yield Access("gather ends", load, size, {"index": index_of(run, position)}, loop, when)
