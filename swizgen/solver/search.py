"""The search for a layout: the fewest weighted wavefronts, then bytes, then address instructions.

It climbs from the cheapest kinds of expression to the dearest, and stops at the first layout that
meets the lower bound. Only if none does are all linear maps searched.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from swizgen.banks.access import Requests, row_vector
from swizgen.banks.report import request_costs
from swizgen.layout.layout import Layout, Tile
from swizgen.solver import maps
from swizgen.solver.budget import Budget
from swizgen.solver.frame import MAX_BITS, Frame
from swizgen.solver.maps import Found
from swizgen.solver.padding import best_padding
from swizgen.solver.placements import Placement, placements
from swizgen.solver.problem import Problem
from swizgen.solver.workload import Workload

_TERM = 2  # instructions: a shift, then a mask and an XOR in one
_ANY_COST = 2**54
_PLACED_LANES = 2**23  # past this many lanes times placements, the less likely ones are left out


@dataclass(frozen=True, order=True)
class Rank:
    cost: int  # weighted wavefronts
    slots: int
    instructions: int


@dataclass
class Search:
    """One question, and the best answer so far."""

    tile: Tile
    chunk: int  # elements of a row that stay together, whatever the accesses
    accesses: Sequence[Requests]
    weights: Sequence[int]
    workload: Workload
    budget: Budget
    allowance: int = 0  # bytes
    rank: Rank = Rank(_ANY_COST, 0, 0)
    best: Layout | None = None
    exhaustive: bool = False  # no linear map of any placement is cheaper than `rank`
    _problems: dict[Frame, Problem] = field(default_factory=dict)
    _cheapest: dict[Frame, Found] = field(default_factory=dict)

    @cached_property
    def vector(self) -> int:
        """The elements that move as one."""
        return max([self.chunk, *(requests.vector for requests in self.accesses)])

    @cached_property
    def flat(self) -> bool:
        return any(requests.flat for requests in self.accesses)

    @cached_property
    def floor(self) -> int:
        return sum(weight * self.floor_of(requests) for weight, requests in self._steering)

    @cached_property
    def ideal(self) -> int:
        return sum(weight * int(requests.ideals.sum()) for weight, requests in self._steering)

    @cached_property
    def caveat(self) -> str:
        """Chunks stay whole throughout the tile. Empty if the accesses themselves require that."""
        size = self.tile.dtype.bytes_in(self.vector)
        widest = [each.starts for each in self.accesses if each.vector == self.vector]
        starts = np.sort(np.concatenate([[-1], *widest]))
        covered = np.count_nonzero(np.diff(starts)) * self.vector == self.tile.elements
        return "" if covered or size == self.tile.dtype.bytes else f"{size}-byte chunks whole"

    @property
    def family(self) -> str:
        """What is searched."""
        others = " or slabs" + ", and padding" * bool(self.allowance)
        keeping = f", keeping {self.caveat}" * bool(self.caveat)
        return f"linear maps of rows{'' if self.flat else others}{keeping}"

    def floor_of(self, requests: Requests) -> int:
        return self.workload.floor(requests, self.vector, self.flat)

    @cached_property
    def placements(self) -> list[Placement]:
        vector = row_vector(self.chunk, self.accesses)
        return list(placements(self.tile, vector, self.flat, self.allowance))

    def offer(self, layout: Layout, cost: int, instructions: int) -> None:
        if (rank := Rank(cost, layout.slots, instructions)) < self.rank:
            self.rank, self.best = rank, layout

    def run(self) -> None:
        """Find the best layout."""
        if not self._steering:
            self.offer(self.placements[0].layout, 0, 0)
            return
        lanes = sum(requests.indices.size for _, requests in self._steering)
        tried = self.placements[: max(_PLACED_LANES // lanes, 2)]
        rungs = [(placement, terms) for placement in tried for terms in range(3)]
        rungs.sort(key=lambda rung: (rung[0].layout.slots, rung[0].instructions + _TERM * rung[1]))
        for placement, terms in rungs:
            if placement is tried[0] or placement.novel or terms < 2:
                self._try_terms(placement, terms)
        self.run_all_maps(tried)
        for placement in tried:
            self._shorten(placement)
        self.run_paddings()

    def run_paddings(self) -> None:
        """Offer the best plain padding within the allowance."""
        if not self.allowance or (
            self.rank.cost <= self.floor and self.rank.slots == self.tile.elements
        ):
            return
        padding, exhaustive = best_padding(self.tile, self.vector, self.accesses, self.allowance)
        self.exhaustive &= exhaustive
        if padding:
            costs = (weight * request_costs(padding, each).sum() for weight, each in self._steering)
            self.offer(padding, int(sum(costs)), instructions=1)

    def run_all_maps(self, tried: Sequence[Placement]) -> None:
        """Look through every linear map for one that beats `rank`, with no care for its length."""
        novel = [placement for placement in tried if placement.novel]
        self.exhaustive = len(tried) == len(self.placements)
        for placement, frame in self._frames(novel):
            if self.budget.spent and (placement is not novel[0] or frame != self._frame(placement)):
                self.exhaustive = False
                break
            limit = self._limit(placement, _ANY_COST)
            if limit >= self.floor:
                problem = self._problem(frame)
                found, complete = maps.any_map(
                    problem, self.floor, limit, self._cheapest.get(frame)
                )
                self._consider(placement, frame, found)
                self.exhaustive &= complete and not frame.ragged and frame.bits < MAX_BITS

    def _frames(self, novel: Sequence[Placement]) -> Iterator[tuple[Placement, Frame]]:
        """Each placement as it is; then, for chunks narrower than a word, with other packings."""
        yield from ((placement, self._frame(placement)) for placement in novel)
        for placement in novel:
            frame = self._frame(placement)
            if frame.packed_bits and self.rank.cost > self.floor:
                steering = [requests for _, requests in self._steering]
                for packed in frame.packings(
                    self.workload.neighbours(steering, frame, self.budget)
                ):
                    yield placement, packed
                    if self.rank.cost <= self.floor:
                        return

    def _try_terms(self, placement: Placement, terms: int) -> None:
        frame, instructions = self._frame(placement), placement.instructions + _TERM * terms
        if self._limit(placement, instructions) < self.floor:
            return
        if self.budget.spent and placement is not self.placements[0]:
            return
        problem = self._problem(frame)
        if terms == 0:
            self._consider(placement, frame, maps.plain(problem))
            return
        if terms == 1:
            named = maps.named(problem, self.floor, self._limit(placement, instructions))
            self._consider(placement, frame, named)
        if (limit := self._limit(placement, instructions)) >= self.floor:
            self._consider(placement, frame, maps.few_terms(problem, terms, self.floor, limit))

    def _shorten(self, placement: Placement) -> None:
        """Look for the same cost in fewer terms, as long as that succeeds."""
        before = None
        while self.rank != before and (placement is self.placements[0] or not self.budget.spent):
            before = self.rank
            terms = (self.rank.instructions - 1 - placement.instructions) // _TERM
            if terms >= 2 and placement.layout.slots == self.rank.slots:
                self._try_terms(placement, terms)

    def _limit(self, placement: Placement, instructions: int) -> int:
        """The most that a layout of this kind may cost, and still be the best so far."""
        leaner = (placement.layout.slots, instructions) < (self.rank.slots, self.rank.instructions)
        return self.rank.cost - (not leaner)

    def _consider(self, placement: Placement, frame: Frame, found: Found | None) -> None:
        if found is None:
            return
        if found.cost < self._cheapest.get(frame, Found(_ANY_COST, ())).cost:
            self._cheapest[frame] = found
        if found.cost <= self.rank.cost:
            flipped = bool(frame.flips(np.array([found.images]))[0])
            terms = frame.swizzle(found.images).terms
            instructions = placement.instructions + _TERM * terms + flipped
            self.offer(frame.layout(found.images), found.cost, instructions)

    def _frame(self, placement: Placement) -> Frame:
        return Frame(placement.layout, self.vector, span=placement.span)

    def _problem(self, frame: Frame) -> Problem:
        if frame not in self._problems:
            patterns = [
                (weight, self.workload.pattern(requests, frame, self.budget))
                for weight, requests in self._steering
            ]
            self._problems[frame] = Problem(frame, patterns, self.budget)
        return self._problems[frame]

    @cached_property
    def _steering(self) -> list[tuple[int, Requests]]:
        pairs = zip(self.weights, self.accesses, strict=True)
        return [
            (weight, requests) for weight, requests in pairs if weight and len(requests.indices)
        ]
