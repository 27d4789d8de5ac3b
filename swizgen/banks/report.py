"""What a block's requests cost under a layout, and where the cost comes from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from swizgen.arch import LINE
from swizgen.arithmetic import Array
from swizgen.banks.copies import bound_bypassing
from swizgen.banks.model import count_wavefronts, explain_sources, find_busiest_bank
from swizgen.banks.requests import BATCH, Requests, batches
from swizgen.layout.layout import Layout

_ELEMENTS_AT_ONCE = 2**18

# A count is exact unless it is of a cp.async whose sources are not known.
Accuracy = Literal["exact", "lower bound", "estimate"]


@dataclass(frozen=True)
class RequestCost:
    """One request's cost, and the lanes that conflict in the busiest bank of its busiest phase."""

    request: int | None  # among the access's, by iteration and then by warp; None if traced
    warp: int
    loop: Mapping[str, int]
    wavefronts: int
    ideal: int
    phase: int
    bank: int  # the first, for lanes that cover several
    lanes: tuple[int, ...]
    elements: tuple[tuple[int, ...], ...]  # each one's coordinates; if traced, its subscripts
    reason: str | None  # for a cp.async whose sources change its cost, a clause that says how


@dataclass(frozen=True)
class AccessCost:
    """One access's cost, summed over all warps and loop iterations of a block."""

    name: str
    op: str
    weight: float
    requests: int
    wavefronts: int | None  # None where the layout loses data or fails this access
    ideal: int
    bytes: int  # for each lane
    aligned: bool  # each lane's bytes are together, in order, and on a multiple of their size
    in_bounds: bool
    fault: str | None  # the first lane that is not
    worst: RequestCost | None  # the first request with the most wavefronts over its ideal
    accuracy: Accuracy

    @property
    def has_weighted_conflict(self) -> bool:
        """Say whether the solver cares about this access, and it misses its ideal."""
        return bool(self.weight) and self.wavefronts != self.ideal


def count_accesses(
    layout: Layout, accesses: Sequence[Requests], *, one_to_one: bool = True
) -> tuple[AccessCost, ...]:
    """Return each access's cost. A layout that is not `one_to_one` is checked but not counted."""
    viewed = layout.on(accesses[0].tile) if accesses else layout
    return tuple(_count_access(viewed, requests, one_to_one) for requests in accesses)


def total_wavefronts(access_costs: Sequence[AccessCost]) -> tuple[int | None, int]:
    """Return the block's wavefronts and their ideal, without weights."""
    counted = [cost.wavefronts for cost in access_costs if cost.wavefronts is not None]
    wavefronts = sum(counted) if len(counted) == len(access_costs) else None
    return wavefronts, sum(cost.ideal for cost in access_costs)


def weighted_wavefronts(access_costs: Sequence[AccessCost]) -> float:
    """Return what the solver minimises. It is infinite for a layout that cannot be counted."""
    if any(cost.wavefronts is None for cost in access_costs):
        return float("inf")
    return sum(cost.weight * (cost.wavefronts or 0) for cost in access_costs)


def rank_layouts(layouts: Iterable[Layout], accesses: Sequence[Requests]) -> list[Layout]:
    """Sort by cost and then by size. Ties keep their order."""
    return sorted(
        layouts,
        key=lambda layout: (weighted_wavefronts(count_accesses(layout, accesses)), layout.slots),
    )


def byte_addresses(layout: Layout, requests: Requests, indices: Array) -> Array:
    """Return the byte addresses of some of the `indices` of `requests`."""
    return requests.addresses(indices, layout.on(requests.tile).offsets_at(np.maximum(indices, 0)))


def request_wavefronts(layout: Layout, requests: Requests) -> Array:
    """Return the wavefronts of each request. The layout must keep the vectors whole."""
    return requests.count(layout.on(requests.tile).offsets_at)


def find_accuracy(layout: Layout, requests: Requests, wavefronts: int | None) -> Accuracy:
    """Return how `wavefronts`, the count of these requests, stands to what a GPU takes."""
    if not requests.instruction.is_copy or requests.sources is not None:
        return "exact"
    if wavefronts is None or not requests.instruction.bypasses_l1(requests.bytes):
        return "lower bound"
    # `.cg` has no phases, so lanes that conflict in every phase can still cost little.
    parts = (byte_addresses(layout, requests, batch) for batch in batches(requests.indices))
    least = np.concatenate(list(map(bound_bypassing, parts))) @ requests.repeats
    is_bound = wavefronts <= least or _is_bound_at_any_pitch(layout, requests, wavefronts)
    return "lower bound" if is_bound else "estimate"


def _is_bound_at_any_pitch(layout: Layout, requests: Requests, wavefronts: int) -> bool:
    """Return whether a copy from every row-major matrix takes at least `wavefronts`."""
    tile, size, vector = requests.tile, requests.bytes, requests.vector
    distinct = requests.merge_equal()
    if tile.rows == 1 or requests.crosses_rows or len(distinct.indices) > BATCH:
        return False
    rows, cols = np.divmod(distinct.indices.clip(0).astype(np.int64), tile.cols)
    # After a gap of a line no two rows share one, and another line brings every alignment.
    pitches = tile.cols // vector + np.arange(2 * LINE // size)
    copies = (replace(distinct, sources=(rows * x + cols // vector) * size) for x in pitches)
    return all(wavefronts <= each.count(layout.offsets_at) @ each.repeats for each in copies)


def explain_request(layout: Layout, requests: Requests, request: int) -> RequestCost:
    instruction, size = requests.instruction, requests.bytes
    indices = requests.indices[request]
    addresses = byte_addresses(layout, requests, indices)
    phase, bank, lanes = find_busiest_bank(instruction, size, addresses)
    [shared_side] = count_wavefronts(instruction, size, addresses[None])
    wavefronts, reason = shared_side, None
    if requests.sources is not None:
        sources = requests.sources[request]
        [wavefronts] = count_wavefronts(instruction, size, addresses[None], sources[None])
        has_excess = wavefronts > requests.ideals[request]
        if wavefronts != shared_side or (has_excess and instruction.bypasses_l1(size)):
            reason = explain_sources(instruction, size, addresses, sources)
    return RequestCost(
        request,
        *requests.origin(request),
        wavefronts=int(wavefronts),
        ideal=int(requests.ideals[request]),
        phase=phase,
        bank=bank,
        lanes=tuple(lanes),
        elements=tuple(requests.tile.element(indices[lane]) for lane in lanes),
        reason=reason,
    )


def _count_access(layout: Layout, requests: Requests, one_to_one: bool) -> AccessCost:
    misaligned, outside = _find_faults(layout, requests)
    fault = misaligned or outside
    wavefronts = worst = None
    if one_to_one and not fault:
        each = request_wavefronts(layout, requests)
        wavefronts = int(each @ requests.repeats)
        if len(each):
            worst = explain_request(layout, requests, int((each - requests.ideals).argmax()))
    return AccessCost(
        requests.name,
        requests.instruction.name,
        requests.weight,
        requests=int(requests.repeats.sum()),
        wavefronts=wavefronts,
        ideal=requests.ideal,
        bytes=requests.bytes,
        aligned=not misaligned,
        in_bounds=not outside,
        fault=fault,
        worst=worst,
        accuracy=find_accuracy(layout, requests, wavefronts),
    )


def _find_faults(layout: Layout, requests: Requests) -> tuple[str | None, str | None]:
    """Describe the first lane that is split or misaligned, and the first that is out of bounds."""
    vector, starts = requests.vector, requests.starts
    step, found = _ELEMENTS_AT_ONCE // vector, []
    for part in range(0, len(starts) or 1, step):
        offsets = layout.offsets_at(starts[part : part + step, None] + np.arange(vector))
        outside = (offsets.min(axis=1) < 0) | (offsets.max(axis=1) >= layout.slots)
        found.append([offsets[:, 0] % vector != 0, (np.diff(offsets) != 1).any(axis=1), outside])
    misaligned, split, out_of_bounds = np.concatenate(found, axis=1)

    def describe(wrong: Array, fault: str) -> str | None:
        if not wrong.any():
            return None
        lane, element = requests.first_lane(np.isin(requests.indices, starts[wrong]))
        what = f"the {requests.bytes}-byte access at {element}"
        start = layout.offset(*layout.tile.reorder(element))
        return f"at {lane}, {what} starts at offset {start} and {fault}."

    return (
        describe(misaligned, "is misaligned") or describe(split, "is split"),
        describe(out_of_bounds, f"leaves the tile's {layout.slots} slots"),
    )
