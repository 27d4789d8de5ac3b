"""Why the ideal is out of reach: the fewest accesses that cannot all be made conflict-free."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

from swizgen.banks.report import AccessCost, count_accesses
from swizgen.banks.requests import Requests, Workload
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.layout.tile import MAX_BYTES
from swizgen.solver.cost import Budget, budget_for
from swizgen.solver.search import Rank, Search
from swizgen.solver.solution import (
    Solved,
    name_layout,
    searched_modes,
    solve_workload,
    usable_modes,
)
from swizgen.text import join_words

Group = tuple[Requests, ...]


@dataclass(frozen=True)
class Clash:
    accesses: tuple[str, ...]
    proved: bool  # by a lower bound or an exhaustive search; otherwise a search merely failed
    smallest: bool  # a layout was found for every smaller set
    reason: str
    remedies: tuple[str, ...]  # each was tried, and does free these accesses


def find_clash(workload: Workload, solved: Solved, costs: Sequence[AccessCost]) -> Clash | None:
    """Return the clash, or None if every weighted access has its ideal in the solved `costs`."""
    pairs = zip(workload.accesses, costs, strict=True)
    conflicted = {each for each, cost in pairs if cost.has_weighted_conflict}
    if not conflicted:
        return None
    if workload.units:
        return _clash_with_hardware(workload)
    finder = _ClashFinder(workload, solved)
    group, smallest = finder.find_smallest(conflicted)
    return Clash(
        tuple(requests.name for requests in group),
        finder.is_proved(group),
        smallest,
        finder.explain(group),
        tuple(finder.fixes(group)),
    )


def _clash_with_hardware(workload: Workload) -> Clash:
    """Find the clash by costing each access in each of the hardware's few modes."""
    searched = [mode.layout for mode in searched_modes(workload)]
    conflicted = {x.layout: _conflicted_names(x.layout, workload) for x in usable_modes(workload)}
    # One access stands for all that have conflicts in the same modes.
    kinds = {
        tuple(each.name in conflicted[layout] for layout in searched): each.name
        for each in reversed(workload.accesses)
    }
    groups = (group for size in range(len(kinds)) for group in combinations(kinds, size + 1))
    group = next(each for each in groups if all(map(any, zip(*each, strict=True))))
    names = {kinds[kind] for kind in group}
    fixes = []
    if free := next((layout for layout, accesses in conflicted.items() if not accesses), None):
        size = free.extra_bytes * workload.stages
        extra = f", at {size:,} extra bytes" if size else ""
        fixes.append(f"Use {name_layout(free)}, which the hardware also takes{extra}.")
    by_lanes = replace(
        workload, accesses=tuple(x for x in workload.accesses if x.instruction.lanes)
    )
    with suppress(InputError):  # these rows need padding
        layout = solve_workload(by_lanes).layout
        if not _conflicted_names(layout, by_lanes):
            fixes.append(f"Do without {join_words(workload.units)}, and use {name_layout(layout)}.")
    modes = ", ".join(map(name_layout, searched))
    return Clash(
        tuple(x.name for x in workload.accesses if x.name in names or not x.instruction.lanes),
        proved=True,
        smallest=True,
        reason=f"The hardware's modes for this tile are {modes}, and none frees them of conflicts.",
        remedies=tuple(fixes),
    )


def _conflicted_names(layout: Layout, workload: Workload) -> set[str]:
    costs = count_accesses(layout, workload.accesses)
    return {cost.name for cost in costs if cost.has_weighted_conflict}


class _ClashFinder:
    def __init__(self, workload: Workload, solved: Solved) -> None:
        self.workload, self.cache = workload, solved.cache
        self.tile, self.chunk, self.accesses = workload.tile, workload.chunk, workload.accesses
        self.allowance = workload.extra_per_stage
        self.failed: dict[Group, bool] = {self.accesses: solved.optimal}  # whether that is proved

    def find_smallest(self, conflicted: set[Requests]) -> tuple[Group, bool]:
        """Try sets from the smallest up. If there are too many, shrink a larger one instead."""
        group = next(filter(self.find_bank_limited, self._pairs(conflicted)), self.accesses)
        budget, sure = self._budget(), True
        for size in range(1, len(group)):
            for subset in combinations(self.accesses, size):
                budget.left -= 100
                if budget.is_exhausted:
                    return self._shrink_greedily(group, conflicted), False
                if conflicted & set(subset) and not self.is_solvable(subset, self.chunk, budget):
                    if self._is_as_certain(subset, group):
                        return subset, sure
                    sure = False
        return group, sure

    def _shrink_greedily(self, group: Group, conflicted: set[Requests]) -> Group:
        budget = self._budget()
        for requests in sorted(group, key=conflicted.__contains__):
            rest = tuple(each for each in group if each is not requests)
            if budget.is_exhausted:
                break
            if conflicted & set(rest) and not self.is_solvable(rest, self.chunk, budget):
                group = rest if self._is_as_certain(rest, group) else group
        return group

    def _is_as_certain(self, subset: Group, group: Group) -> bool:
        """Say whether `subset` may replace `group`. A proved clash yields only to another."""
        return self.is_proved(subset) or not self.is_proved(group)

    def _pairs(self, conflicted: set[Requests]) -> Iterator[Group]:
        """Yield each access that has conflicts, alone and then with the widest access."""
        widest = max(self.accesses, key=lambda requests: requests.vector)
        for partner in (None, widest):
            for requests in filter(conflicted.__contains__, self.accesses):
                yield tuple(each for each in self.accesses if each in (requests, partner))

    def is_solvable(self, group: Group, chunk: int, budget: Budget) -> bool:
        """Say whether a search finds a layout, within the memory allowed, that has no conflict."""
        search = self._search(group, chunk, budget, self.allowance)
        if not search.ideal:
            return True
        if search.lower_bound <= search.ideal:
            search.run_all_maps(search.placements)
            search.run_paddings()
        if search.best is None:
            self.failed[group] = search.exhaustive
        return search.best is not None

    def find_bank_limited(self, group: Group) -> Requests | None:
        """Return an access that reaches too few banks, once the group's vectors stay whole."""
        search = self._bounds_only(group)
        weighted = (requests for requests in group if requests.weight)
        return next((each for each in weighted if search.lower_bound_of(each) > each.ideal), None)

    def is_proved(self, group: Group) -> bool:
        return bool(self.find_bank_limited(group)) or self.failed[group]

    def explain(self, group: Group) -> str:
        search = self._bounds_only(group)
        if copy := next((x for x in group if x.weight and x.source_bound > x.ideal), None):
            return (
                f"The sources of {copy.name!r} need at least {copy.source_bound} wavefronts, not "
                f"{copy.ideal}, whatever the layout. Each run of 128 bytes should come from one "
                "aligned line: use wider rows, or a pitch that is a multiple of 128 bytes."
            )
        if limited := self.find_bank_limited(group):
            return (
                f"While {self.tile.dtype.bytes_in(search.vector)}-byte chunks stay whole, lanes of "
                f"{limited.name!r} at the same place in their chunks have too few banks: "
                f"it needs at least {search.lower_bound_of(limited)} wavefronts, "
                f"not {limited.ideal}."
            )
        them = "all of them" if len(group) > 1 else "all of its requests"
        if self.failed[group]:
            return f"Among {search.family}, none frees {them} of conflicts."
        return f"The search found no layout that frees {them} of conflicts, but one may exist."

    def fixes(self, group: Group) -> Iterator[str]:
        """Yield each kind of fix that frees the group. Each is then tried on all accesses."""
        budget = self._budget()
        for fix in (self._fix_by_narrowing, self._fix_by_memory, partial(self._fix_by_copy, group)):
            if text := fix(group, budget):
                whole = text if group == self.accesses else fix(self.accesses, budget)
                yield _to_sentence(whole or f"{text}; other accesses may still clash")

    def _fix_by_narrowing(self, scope: Group, budget: Budget) -> str | None:
        dtype = self.tile.dtype
        size = dtype.bytes_in(self._bounds_only(scope).vector) // 2
        while size >= dtype.bytes and (narrowed := _narrow(scope, size)):
            chunk = min(self.chunk, dtype.elements_in(size))
            if self.is_solvable(narrowed, chunk, budget):
                wide = [repr(each.name) for each in scope if each.bytes > size]
                changes = [f"move {size} bytes a lane in {' and '.join(wide)}"] if wide else []
                if chunk < self.chunk:
                    changes.append(f"use chunk = {size}")
                return ", and ".join(changes)
            size //= 2
        return None

    def _fix_by_memory(self, scope: Group, budget: Budget) -> str | None:
        search = self._search(scope, self.chunk, budget, MAX_BYTES)
        if search.lower_bound <= search.ideal:
            search.run()
        if not search.best or search.best.extra_bytes <= self.allowance:
            return None
        extra = search.best.extra_bytes * self.workload.stages
        return f"allow {name_layout(search.best)}, with --extra-memory {extra}"

    def _fix_by_copy(self, group: Group, scope: Group, budget: Budget) -> str | None:
        parts: list[Group] = [(requests,) for requests in group]
        parts += [tuple(each for each in scope if each is not requests) for requests in group]
        if len(group) > 1 and all(self.is_solvable(part, self.chunk, budget) for part in parts):
            return "give any one of them a copy of the tile with a layout of its own"
        return None

    def _search(self, group: Group, chunk: int, budget: Budget, allowance: int) -> Search:
        """Return a search that accepts nothing short of the ideal."""
        weights = [int(bool(requests.weight)) for requests in group]
        workload = Workload(self.tile, group, chunk, extra_memory=allowance)
        search = Search(workload, weights, self.cache, budget)
        search.rank = Rank(search.ideal + 1, 0, 0)
        return search

    def _bounds_only(self, group: Group) -> Search:
        """Return a search that is not run, for its bounds and its family."""
        return self._search(group, self.chunk, Budget(0), self.allowance)

    def _budget(self) -> Budget:
        return Budget(budget_for(self.accesses).left // 4)


def _narrow(group: Group, size: int) -> Group | None:
    """Return the group with at most `size` bytes a lane, or None if an instruction cannot."""
    if any(each.bytes > size and size not in each.instruction.widths for each in group):
        return None
    return tuple(each.narrow(size) if each.bytes > size else each for each in group)


def _to_sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
