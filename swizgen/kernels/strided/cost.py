"""A cost model of the gather kernel, with which its planner compares boxes and block orders.

A time is relative to that of a device copy. It is about the larger of the memory time and the
instruction time. Each of those is a weighted sum of terms, with weights fitted on an H100.
"""

from collections.abc import Sequence
from itertools import starmap
from math import sqrt
from operator import mul

from swizgen.arch import LINE, VECTOR_BYTES, WARP
from swizgen.arithmetic import ceil_div
from swizgen.kernels.strided.box import OCTET, Box
from swizgen.kernels.strided.geometry import L2_RUNS, GridAxis
from swizgen.kernels.strided.problem import Axis, volume

_SMS, _SM_THREADS, _SM_BYTES = 132, 2048, 224 * 1024
_IN_FLIGHT_BYTES, _L2_BYTES = 8e6, 12e6  # of each array

# The weights of each function's terms.
_BOX = 0.9212, 0.0036, 0.0169, 0.0296, 0.2644, 0.0306, 0.0295, 0.0235, 0.0474
_ORDER = 0.1217, 0.1189, 0.0012, 0.142, 0.0745
_INSTRUCTIONS = 0.6779, 0.0343, 0.0412, 0.0182, 0.0078, 0.0058, 0.0052, 0.232
_CACHED = 0.4703, 0.2372, 0.0265, 0.8533, 1.9685, 0.2842, 0.4336, 0.0231, 0.0381


def estimate_time(
    box: Box, threads: int, shared_bytes: int, *, order: Sequence[GridAxis] | None = None
) -> float:
    """Estimate the time of a large problem. With no `order`, what that costs is left out."""
    memory = _dot(_BOX, box_terms(box, threads, shared_bytes))
    memory += 0 if order is None else _dot(_ORDER, order_terms(box, order))
    return float((memory**6 + _dot(_INSTRUCTIONS, instruction_terms(box, threads)) ** 6) ** (1 / 6))


def estimate_time_in_l2(box: Box, threads: int, shared_bytes: int) -> float:
    """Estimate the time of a problem that fits in L2, less what every box would take."""
    return _dot(_CACHED, cached_terms(box, threads, shared_bytes))


def box_terms(box: Box, threads: int, shared_bytes: int) -> list[float]:
    """Return what costs memory time in any order."""
    read, written = box.mean_run_bytes
    blocks_per_sm = _blocks_per_sm(threads, shared_bytes)
    in_flight = blocks_per_sm * box.mean_bytes
    return [
        1,
        LINE / read,
        LINE / written,
        LINE / read if box.max_read_skew > 0 else 0,
        LINE * box.shared_sectors,
        box.halo / box.write_size,
        in_flight / 65536,
        65536 / in_flight,
        1 / blocks_per_sm,
    ]


def order_terms(box: Box, order: Sequence[GridAxis]) -> list[float]:
    """Return what costs memory time in this order of the blocks."""
    source_axes, target_axes = box.problem.contiguous_axes()
    source, target, *_ = box.problem.types
    running = _covered(box, order, _IN_FLIGHT_BYTES / box.mean_bytes)
    cached = _covered(box, order, min(L2_RUNS / box.read_count, _L2_BYTES / box.mean_bytes))
    read, reread = (source.bytes * _contiguous(source_axes, each) for each in (running, cached))
    written, merged = (target.bytes * _contiguous(target_axes, each) for each in (running, cached))
    halo_lost = box.halo * volume(box.writes) / _contiguous(box.write_axes, cached)
    return [
        sqrt(LINE / read),
        (LINE / written) ** 0.25,
        LINE / reread if box.read_alignment < 2 * LINE // source.bytes else 0,
        LINE / merged if box.row_alignment < box.sector else 0,
        halo_lost,
    ]


def instruction_terms(box: Box, threads: int) -> list[float]:
    """Return how often a warp runs each part of the kernel, for each 512 bytes that are moved."""
    vector = box.problem.types.vectors[1]
    fills = ceil_div(box.read_count * box.read_vectors, WARP)
    length = volume(box.writes) * box.write_size + (0 if box.halo else box.max_skew)
    gathers = ceil_div(box.write_count * ceil_div(length, OCTET * vector) * OCTET, WARP)
    loads, levels = gathers * vector, min(len(box.write_axes) - 1, box.short_modes + 1)
    ends = box.write_count * vector / 16 / (box.counts[1] if box.halo else 1)
    counts = (
        threads / WARP,
        fills,
        fills * len(box.read_runs),
        gathers * (len(box.write_runs) + len(box.write_axes)),
        loads,
        loads * levels,
        loads if box.spacing > 1 else 0,
        ends if box.is_ragged else 0,
    )
    return [count * WARP * VECTOR_BYTES / box.mean_bytes for count in counts]


def cached_terms(box: Box, threads: int, shared_bytes: int) -> list[float]:
    """Return what costs time where both arrays fit in L2, and there are few blocks for each SM."""
    blocks, terms = round(box.problem.bytes / 2 / box.mean_bytes), instruction_terms(box, threads)
    busiest = ceil_div(blocks, _SMS)
    blocks_per_sm = _blocks_per_sm(threads, shared_bytes)
    waves = ceil_div(busiest, blocks_per_sm)
    # A launch that overlaps the last starts in the slots that are free. If they are too few, its
    # other blocks go to the SMs that finish first, and may fill those.
    is_crowded = busiest <= blocks_per_sm < 2 * busiest
    crowding = (blocks_per_sm - busiest) * _SMS / blocks if is_crowded else 0
    work = _dot(_INSTRUCTIONS[1:], terms[1:])
    serial = work * waves / threads * _SMS / blocks * 1024
    imbalance, (read, written) = busiest * _SMS / blocks, box.mean_run_bytes
    warps, fills, *_, spaced_loads, _ = terms
    return [
        warps,
        fills,
        spaced_loads,
        imbalance * work,
        crowding * work,
        _SMS / blocks,
        serial,
        LINE / read,
        LINE / written,
    ]


def _blocks_per_sm(threads: int, shared_bytes: int) -> int:
    return min(_SM_THREADS // threads, _SM_BYTES // shared_bytes)


def _dot(weights: Sequence[float], terms: Sequence[float]) -> float:
    return float(sum(starmap(mul, zip(weights, terms, strict=True))))


def _covered(box: Box, order: Sequence[GridAxis], blocks: float) -> dict[Axis, float]:
    """Return how many indices of each axis so many consecutive blocks cover."""
    covered: dict[Axis, float] = {axis: axis.extent for axis in box.write_axes + box.write_runs}
    counts = dict.fromkeys((axis.axes for axis in order), 1.0)
    for axis in order:
        counts[axis.axes] *= min(max(blocks, 1), axis.extent)
        blocks /= axis.extent
        indices = counts[axis.axes] * axis.size
        for each in axis.axes:
            covered[each] = min(max(indices, 1), each.extent)
            indices /= each.extent
    return covered


def _contiguous(chain: Sequence[Axis], covered: dict[Axis, float]) -> float:
    length = 1.0
    for axis in chain:
        length *= covered[axis]
        if covered[axis] < axis.extent:
            break
    return length
