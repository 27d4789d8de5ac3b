"""What a block's requests cost under a layout."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from swizgen.banks.access import Requests
from swizgen.banks.model import INACTIVE, costs, ideal_costs
from swizgen.layout.layout import Layout


@dataclass(frozen=True)
class AccessCost:
    """One access, summed over all warps and loop turns of a block."""

    name: str
    op: str
    weight: float
    requests: int
    wavefronts: int
    ideal: int


def count(layout: Layout, accesses: Sequence[Requests]) -> tuple[AccessCost, ...]:
    """The cost of each access. The layout must keep each access's vectors whole."""
    return tuple(_cost(layout, requests) for requests in accesses)


def totals(access_costs: Sequence[AccessCost]) -> tuple[int, int]:
    """The block's wavefronts and their ideal, without weights."""
    return sum(cost.wavefronts for cost in access_costs), sum(cost.ideal for cost in access_costs)


def weighted(access_costs: Sequence[AccessCost]) -> float:
    """What a search for a layout minimises."""
    return sum(cost.weight * cost.wavefronts for cost in access_costs)


def _cost(layout: Layout, requests: Requests) -> AccessCost:
    access = requests.access
    offsets = layout.offset(requests.rows, requests.cols)
    addresses = np.where(requests.active, offsets * layout.tile.dtype.bytes, INACTIVE)
    return AccessCost(
        access.name,
        access.instruction.name,
        access.weight,
        requests=len(addresses),
        wavefronts=int(costs(access.instruction, access.bytes, addresses).sum()),
        ideal=int(ideal_costs(access.instruction, access.bytes, addresses).sum()),
    )
