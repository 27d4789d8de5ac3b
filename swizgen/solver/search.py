"""The search for a layout: the fewest weighted wavefronts, then bytes, then address instructions.

It tries the shortest kinds of expression first, and stops at the first layout that reaches the
lower bound. Only if none does are all linear maps searched.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from swizgen.arch import INACTIVE, LINE
from swizgen.arithmetic import ceil_log2, is_power_of_two, round_up
from swizgen.banks.report import request_wavefronts
from swizgen.banks.requests import Requests, Workload
from swizgen.layout.gf2 import OFFSET_BITS
from swizgen.layout.layout import Layout, padded, row_major, slabs
from swizgen.layout.tile import MAX_BYTES
from swizgen.solver import maps
from swizgen.solver.cost import Budget, CostModel, PatternCache
from swizgen.solver.maps import Candidate
from swizgen.solver.padding import find_best_padding
from swizgen.solver.space import MAX_BITS, SearchSpace

# Address instructions: a multiply-add; or two of them, a shift and a mask.
_PITCHED, _SLABBED = 1, 4

_TERM = 2  # instructions: a shift, then a mask and an XOR in one
_ANY_COST = 2**54
_PLACED_LANES = 2**23  # past this many lanes times placements, the less likely ones are left out
_MAX_ITERATIONS = 256  # a longer loop is not unrolled


@dataclass(frozen=True)
class Placement:
    """An order in which a tile's elements may lie before a linear map is applied."""

    layout: Layout
    instructions: int
    distinct: bool  # it is no linear map of an earlier one, so it may allow fewer wavefronts
    span: int = OFFSET_BITS  # how many low bits of its offsets a map may read and move


def _list_placements(workload: Workload) -> Iterator[Placement]:
    """Yield the placements that keep the vectors whole, the most promising first.

    Vectors that run across the ends of rows leave only row-major.
    """
    tile, vector = workload.tile, workload.vector
    if tile.cols % vector == 0 or tile.rows == 1:
        yield Placement(row_major(tile), _PITCHED, distinct=True)
    if workload.crosses_rows or tile.rows == 1:
        return
    widest = min(tile.cols & -tile.cols, tile.cols // 2)
    widths = [1 << k for k in reversed(range(ceil_log2(vector), widest.bit_length()))]
    for columns in dict.fromkeys([*widths[:1], *widths[-1:], *widths]):
        linear = is_power_of_two(tile.rows) and (is_power_of_two(tile.cols) or columns < widest)
        yield Placement(slabs(tile, columns), _SLABBED if columns > 1 else _PITCHED, not linear)
    longest = max(tile.dtype.elements_in(LINE), vector)
    pitches = {
        round_up(tile.cols, 1 << k) for k in range(ceil_log2(vector), ceil_log2(longest) + 1)
    }
    most_extra = min(workload.extra_per_stage, MAX_BYTES - tile.bytes)
    for pad in sorted(pitch - tile.cols for pitch in pitches - {tile.cols}):
        if tile.dtype.bytes_in(pad * tile.rows) <= most_extra:
            yield Placement(padded(tile, pad), _PITCHED, distinct=True)


def _count_addresses(layout: Layout, requests: Requests) -> int:
    """Return how many addresses the first warp must compute for the iterations of its loops.

    Iterations share one if they are a constant apart in every lane, as an immediate adds that.
    """
    indices = requests.indices[requests.warps == requests.warps[0]][:_MAX_ITERATIONS]
    active = indices != INACTIVE
    offsets = layout.on(requests.tile).offsets_at(np.where(active, indices, 0))
    first = offsets[np.arange(len(offsets)), active.argmax(axis=1)]
    return len({row.tobytes() for row in np.where(active, offsets - first[:, None], 0)})


@dataclass(frozen=True, order=True)
class Rank:
    cost: int  # weighted wavefronts
    slots: int
    instructions: int


@dataclass
class Search:
    """One search, and the best layout that it has found so far."""

    workload: Workload
    weights: Sequence[int]
    cache: PatternCache
    budget: Budget
    rank: Rank = Rank(_ANY_COST, 0, 0)
    best: Layout | None = None
    exhaustive: bool = False  # no linear map of any placement is cheaper than `rank`
    _named: tuple[Layout, SearchSpace, Candidate] | None = None  # the best CuTe swizzle
    _models: dict[SearchSpace, CostModel] = field(default_factory=dict)
    _cheapest: dict[SearchSpace, Candidate] = field(default_factory=dict)

    @cached_property
    def vector(self) -> int:
        """Return how many elements move as one."""
        return max([self.workload.chunk, *(requests.vector for requests in self.workload.accesses)])

    @cached_property
    def lower_bound(self) -> int:
        return sum(weight * self.lower_bound_of(requests) for weight, requests in self._weighted)

    @cached_property
    def ideal(self) -> int:
        return sum(weight * requests.ideal for weight, requests in self._weighted)

    @cached_property
    def caveat(self) -> str:
        """Return words on the chunks that stay whole, or none if the accesses need that anyway."""
        tile, size = self.workload.tile, self.workload.tile.dtype.bytes_in(self.vector)
        widest = [each.starts for each in self.workload.accesses if each.vector == self.vector]
        starts = np.sort(np.concatenate([[-1], *widest]))
        covered = np.count_nonzero(np.diff(starts)) * self.vector == tile.elements
        return "" if covered or size == tile.dtype.bytes else f"{size}-byte chunks whole"

    @property
    def family(self) -> str:
        """Return the name of the family of layouts that is searched."""
        family = "linear maps of rows"
        if not self.workload.crosses_rows:
            family += " or slabs, and padding" if self.workload.extra_per_stage else " or slabs"
        return f"{family}, keeping {self.caveat}" if self.caveat else family

    def lower_bound_of(self, requests: Requests) -> int:
        return self.cache.lower_bound(requests, self.vector, self.workload.crosses_rows)

    @cached_property
    def placements(self) -> list[Placement]:
        return list(_list_placements(self.workload))

    def offer(self, layout: Layout, cost: int, instructions: int) -> None:
        if (rank := Rank(cost, layout.slots, instructions)) < self.rank:
            self.rank, self.best = rank, layout

    def run(self) -> None:
        """Find the best layout."""
        if not self._weighted:
            self.offer(self.placements[0].layout, 0, 0)
            return
        lanes = sum(requests.indices.size for _, requests in self._weighted)
        tried = self.placements[: max(_PLACED_LANES // lanes, 2)]
        attempts = [(placement, terms) for placement in tried for terms in range(3)]
        attempts.sort(key=lambda x: (x[0].layout.slots, x[0].instructions + _TERM * x[1]))
        for placement, terms in attempts:
            if placement is tried[0] or placement.distinct or terms < 2:
                self._try_terms(placement, terms)
        self.run_all_maps(tried)
        for placement in tried:
            self._shorten(placement)
        self.run_paddings()
        self._prefer_fewer_addresses()

    def _prefer_fewer_addresses(self) -> None:
        """Of CuTe swizzles that tie, take the one for which loops compute the fewest addresses."""
        if self._named and self._named[0] is self.best:
            _, space, found = self._named
            tied = map(space.to_layout, maps.tied_cute_swizzles(self._model(space), found))
            self.best = min(
                tied, key=lambda x: sum(w * _count_addresses(x, each) for w, each in self._weighted)
            )

    def run_paddings(self) -> None:
        """Offer the best plain padding within the memory allowed."""
        tile, extra = self.workload.tile, self.workload.extra_per_stage
        if not extra or (self.rank.cost <= self.lower_bound and self.rank.slots == tile.elements):
            return
        padding, exhaustive = find_best_padding(tile, self.vector, self.workload.accesses, extra)
        self.exhaustive &= exhaustive
        if padding:
            costs = (w * (request_wavefronts(padding, x) @ x.repeats) for w, x in self._weighted)
            self.offer(padding, int(sum(costs)), _PITCHED)

    def run_all_maps(self, tried: Sequence[Placement]) -> None:
        """Look through every linear map for one that beats `rank`, with no care for its length."""
        distinct = [placement for placement in tried if placement.distinct]
        # Maps that only number the banks differently are tried once, and a copy tells them apart.
        self.exhaustive = len(tried) == len(self.placements) and not self._copies
        for placement, space in self._spaces(distinct):
            is_first = placement is distinct[0] and space == self._space(placement)
            if self.budget.is_exhausted and not is_first:
                self.exhaustive = False
                break
            limit = self._limit(placement, _ANY_COST)
            if limit >= self.lower_bound:
                model = self._model(space)
                found, complete = maps.best_linear_map(
                    model, self.lower_bound, limit, self._cheapest.get(space)
                )
                self._consider(placement, space, found)
                self.exhaustive &= complete and not space.ends_mid_line and space.bits < MAX_BITS

    def _spaces(self, distinct: Sequence[Placement]) -> Iterator[tuple[Placement, SearchSpace]]:
        """Yield each placement as it is; then, for sub-word chunks, with other packings."""
        yield from ((placement, self._space(placement)) for placement in distinct)
        for placement in distinct:
            space = self._space(placement)
            if space.packed_bits and self.rank.cost > self.lower_bound:
                weighted = [requests for _, requests in self._weighted]
                differences = self.cache.common_differences(weighted, space, self.budget)
                for packed in space.packings(differences):
                    yield placement, packed
                    if self.rank.cost <= self.lower_bound:
                        return

    def _try_terms(self, placement: Placement, terms: int) -> None:
        space, instructions = self._space(placement), placement.instructions + _TERM * terms
        if self._limit(placement, instructions) < self.lower_bound:
            return
        if self.budget.is_exhausted and placement is not self.placements[0]:
            return
        model = self._model(space)
        if terms == 0:
            self._consider(placement, space, maps.identity_map(model))
            return
        if terms == 1:
            named = maps.best_cute_swizzle(
                model, self.lower_bound, self._limit(placement, instructions)
            )
            before = self.best
            self._consider(placement, space, named)
            if named and self.best and self.best is not before:
                self._named = self.best, space, named
        if (limit := self._limit(placement, instructions)) >= self.lower_bound:
            found = maps.best_with_terms(model, terms, self.lower_bound, limit)
            self._consider(placement, space, found)

    def _shorten(self, placement: Placement) -> None:
        """Look for the same cost in fewer terms, as long as that succeeds."""
        before, is_first = None, placement is self.placements[0]
        while self.rank != before and (is_first or not self.budget.is_exhausted):
            before = self.rank
            terms = (self.rank.instructions - 1 - placement.instructions) // _TERM
            if terms >= 2 and placement.layout.slots == self.rank.slots:
                self._try_terms(placement, terms)

    def _limit(self, placement: Placement, instructions: int) -> int:
        """Return the most that a layout of this kind may cost, and still be the best so far."""
        wins_a_tie = Rank(self.rank.cost, placement.layout.slots, instructions) < self.rank
        return self.rank.cost if wins_a_tie else self.rank.cost - 1

    def _consider(self, placement: Placement, space: SearchSpace, found: Candidate | None) -> None:
        if found is None:
            return
        if found.cost < self._cheapest.get(space, Candidate(_ANY_COST, ())).cost:
            self._cheapest[space] = found
        if found.cost <= self.rank.cost:
            has_constant = bool(space.xor_constants(np.array([found.bases]))[0])
            terms = len(space.to_swizzle(found.bases).xor_terms)
            instructions = placement.instructions + _TERM * terms + has_constant
            self.offer(space.to_layout(found.bases), found.cost, instructions)

    def _space(self, placement: Placement) -> SearchSpace:
        return SearchSpace(placement.layout, self.vector, span=placement.span)

    def _model(self, space: SearchSpace) -> CostModel:
        if space not in self._models:
            patterns = [
                (weight, self.cache.pattern(requests, space, self.budget))
                for weight, requests in self._weighted
            ]
            self._models[space] = CostModel(space, patterns, self.budget, self._copies)
        return self._models[space]

    @cached_property
    def _copies(self) -> list[tuple[int, Requests]]:
        return [(weight, x.merge_equal()) for weight, x in self._weighted if x.sources is not None]

    @cached_property
    def _weighted(self) -> list[tuple[int, Requests]]:
        pairs = zip(self.weights, self.workload.accesses, strict=True)
        return [
            (weight, requests) for weight, requests in pairs if weight and len(requests.indices)
        ]
