"""What a block's requests cost under a layout, and where the cost comes from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from swizgen.arithmetic import Array
from swizgen.banks.access import Requests, batches
from swizgen.banks.model import busiest, costs
from swizgen.layout.layout import Layout

_ELEMENTS_AT_ONCE = 2**18


@dataclass(frozen=True)
class RequestCost:
    """One request, and the lanes that meet in the busiest bank of its busiest phase."""

    request: int | None  # among the access's, turn by turn and then warp by warp; None if traced
    warp: int
    loop: Mapping[str, int]
    wavefronts: int
    ideal: int
    phase: int
    bank: int  # the first, for lanes that cover several
    lanes: tuple[int, ...]
    elements: tuple[tuple[int, ...], ...]  # each one's row and column; if traced, its subscripts


@dataclass(frozen=True)
class AccessCost:
    """One access, summed over all warps and loop turns of a block."""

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


def count(
    layout: Layout, accesses: Sequence[Requests], *, one_to_one: bool = True
) -> tuple[AccessCost, ...]:
    """The cost of each access. A layout that is not `one_to_one` is checked but not counted."""
    return tuple(_cost(layout, requests, one_to_one) for requests in accesses)


def totals(access_costs: Sequence[AccessCost]) -> tuple[int | None, int]:
    """The block's wavefronts and their ideal, without weights."""
    counted = [cost.wavefronts for cost in access_costs if cost.wavefronts is not None]
    wavefronts = sum(counted) if len(counted) == len(access_costs) else None
    return wavefronts, sum(cost.ideal for cost in access_costs)


def weighted(access_costs: Sequence[AccessCost]) -> float:
    """What the solver minimises. It is infinite for a layout that cannot be counted."""
    if any(cost.wavefronts is None for cost in access_costs):
        return float("inf")
    return sum(cost.weight * (cost.wavefronts or 0) for cost in access_costs)


def ranked(layouts: Iterable[Layout], accesses: Sequence[Requests]) -> list[Layout]:
    """The cheapest first, and then the smallest. Equals keep their order."""
    return sorted(layouts, key=lambda layout: (weighted(count(layout, accesses)), layout.slots))


def addresses(layout: Layout, requests: Requests, indices: Array) -> Array:
    """The byte addresses of some of the `indices` of `requests`."""
    return requests.addresses(indices, layout.at(np.maximum(indices, 0)))


def request_costs(layout: Layout, requests: Requests) -> Array:
    """The wavefronts of each request. The layout must keep the access's vectors whole."""
    instruction, size = requests.access.instruction, requests.access.bytes
    parts = (addresses(layout, requests, batch) for batch in batches(requests.indices))
    return np.concatenate([costs(instruction, size, part) for part in parts])


def explain(layout: Layout, requests: Requests, request: int) -> RequestCost:
    instruction, size = requests.access.instruction, requests.access.bytes
    indices = requests.indices[request]
    placed = addresses(layout, requests, indices)
    phase, bank, lanes = busiest(instruction, size, placed)
    return RequestCost(
        request,
        *requests.origin(request),
        wavefronts=int(costs(instruction, size, placed[None])[0]),
        ideal=int(requests.ideals[request]),
        phase=phase,
        bank=bank,
        lanes=tuple(lanes),
        elements=tuple(divmod(int(indices[lane]), layout.tile.cols) for lane in lanes),
    )


def _cost(layout: Layout, requests: Requests, one_to_one: bool) -> AccessCost:
    access = requests.access
    misaligned, outside = _faults(layout, requests)
    fault = misaligned or outside
    wavefronts = worst = None
    if one_to_one and not fault:
        each = request_costs(layout, requests)
        wavefronts = int(each.sum())
        if len(each):
            worst = explain(layout, requests, int((each - requests.ideals).argmax()))
    return AccessCost(
        access.name,
        access.instruction.name,
        access.weight,
        requests=len(requests.indices),
        wavefronts=wavefronts,
        ideal=int(requests.ideals.sum()),
        bytes=access.bytes,
        aligned=not misaligned,
        in_bounds=not outside,
        fault=fault,
        worst=worst,
    )


def _faults(layout: Layout, requests: Requests) -> tuple[str | None, str | None]:
    """The first lane whose vector the layout splits or misaligns, and the first it sends astray."""
    vector, starts = requests.vector, requests.starts
    step, found = _ELEMENTS_AT_ONCE // vector, []
    for part in range(0, len(starts) or 1, step):
        offsets = layout.at(starts[part : part + step, None] + np.arange(vector))
        outside = (offsets.min(axis=1) < 0) | (offsets.max(axis=1) >= layout.slots)
        found.append([offsets[:, 0] % vector != 0, (np.diff(offsets) != 1).any(axis=1), outside])
    misaligned, split, astray = np.concatenate(found, axis=1)

    def first(wrong: Array, fault: str) -> str | None:
        if not wrong.any():
            return None
        who, element = requests.first(np.isin(requests.indices, starts[wrong]))
        what = f"the {requests.access.bytes}-byte access at {element}"
        return f"at {who}, {what} starts at offset {layout.offset(*element)} and {fault}."

    return (
        first(misaligned, "is misaligned") or first(split, "is split"),
        first(astray, f"leaves the tile's {layout.slots} slots"),
    )
