"""Why the ideal is out of reach: the fewest accesses that no layout searched serves together."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from swizgen.arch import WARP
from swizgen.banks.access import Requests
from swizgen.banks.model import INACTIVE
from swizgen.banks.report import AccessCost, count
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.layout.layout import MAX_BYTES
from swizgen.solver.budget import Budget
from swizgen.solver.modes import searched_modes, usable_modes
from swizgen.solver.search import Rank, Search
from swizgen.solver.solution import Solved, best_layout, budget_for

Group = tuple[Requests, ...]


@dataclass(frozen=True)
class Clash:
    accesses: tuple[str, ...]
    proved: bool  # by a lower bound or an exhaustive search; otherwise a search merely failed
    smallest: bool  # a layout was found for every smaller set
    reason: str
    remedies: tuple[str, ...]  # each was tried, and does free these accesses


def find_clash(
    description: Description, solved: Solved, costs: Sequence[AccessCost]
) -> Clash | None:
    """`costs` are those of the solved layout. There is no clash if all that steer it are ideal."""
    accesses = description.requests
    pairs = zip(accesses, costs, strict=True)
    unserved = {each for each, cost in pairs if cost.weight and cost.wavefronts != cost.ideal}
    if not unserved:
        return None
    if description.units:
        return _with_modes(description)
    finder = _Finder(description, solved)
    group, smallest = finder.smallest(unserved)
    return Clash(
        tuple(requests.access.name for requests in group),
        finder.proved(group),
        smallest,
        finder.reason(group),
        tuple(finder.remedies(group)),
    )


def _with_modes(description: Description) -> Clash:
    """The hardware's modes are few, so each is costed for each access."""
    searched = searched_modes(description)
    conflicted = {
        mode.layout: {
            cost.name
            for cost in count(mode.layout, description.requests)
            if cost.weight and cost.wavefronts != cost.ideal
        }
        for mode in usable_modes(description)
    }
    # One access stands for all that have conflicts in the same modes.
    kinds = {
        tuple(access.name in conflicted[mode.layout] for mode in searched): access.name
        for access in reversed(description.accesses)
    }
    groups = (group for size in range(len(kinds)) for group in combinations(kinds, size + 1))
    group = next(each for each in groups if all(map(any, zip(*each, strict=True))))
    names = {kinds[kind] for kind in group}
    remedies = [
        f"Use {layout.notation}, which the hardware also takes"
        + f", at {layout.spare_bytes * description.stages:,} extra bytes" * bool(layout.spare_bytes)
        for layout, accesses in conflicted.items()
        if not accesses
    ][:1]
    lanes = tuple(access for access in description.accesses if access.instruction.lanes)
    with suppress(InputError):  # these rows need padding
        freely = replace(description, accesses=lanes)
        layout = best_layout(freely).layout
        if all(c.wavefronts == c.ideal for c in count(layout, freely.requests) if c.weight):
            remedies.append(
                f"Do without {' and '.join(description.units)}, and use {layout.notation}"
            )
    modes = ", ".join(mode.layout.notation for mode in searched)
    return Clash(
        tuple(a.name for a in description.accesses if a.name in names or not a.instruction.lanes),
        proved=True,
        smallest=True,
        reason=f"The hardware's modes for this tile are {modes}, and none frees them of conflicts.",
        remedies=tuple(map(_sentence, remedies)),
    )


class _Finder:
    def __init__(self, description: Description, solved: Solved) -> None:
        self.description, self.solved = description, solved
        self.tile, self.chunk = description.tile, description.chunk_elements
        self.accesses = description.requests
        self.allowance = description.extra_memory // description.stages
        self.failed: dict[Group, bool] = {self.accesses: solved.optimal}  # whether that is proved

    def smallest(self, unserved: set[Requests]) -> tuple[Group, bool]:
        """Sets are tried from the smallest up. If they are too many, a larger one is whittled."""
        group = next(filter(self.starved, self._pairs(unserved)), self.accesses)
        budget, sure = self._budget(), True
        for size in range(1, len(group)):
            for subset in combinations(self.accesses, size):
                budget.left -= 100
                if budget.spent:
                    return self._whittled(group, unserved), False
                if unserved & set(subset) and not self.served(subset, self.chunk, budget):
                    if self._as_certain(subset, group):
                        return subset, sure
                    sure = False
        return group, sure

    def _whittled(self, group: Group, unserved: set[Requests]) -> Group:
        budget = self._budget()
        for requests in sorted(group, key=unserved.__contains__):
            rest = tuple(each for each in group if each is not requests)
            if budget.spent:
                break
            if unserved & set(rest) and not self.served(rest, self.chunk, budget):
                group = rest if self._as_certain(rest, group) else group
        return group

    def _as_certain(self, subset: Group, group: Group) -> bool:
        """A clash that is proved is never given up for a smaller one that is only suspected."""
        return self.proved(subset) or not self.proved(group)

    def _pairs(self, unserved: set[Requests]) -> Iterator[Group]:
        """Each access that has conflicts, alone and then with the widest."""
        widest = max(self.accesses, key=lambda requests: requests.vector)
        for company in (None, widest):
            for requests in filter(unserved.__contains__, self.accesses):
                yield tuple(each for each in self.accesses if each in (requests, company))

    def served(self, group: Group, chunk: int, budget: Budget) -> bool:
        """Whether a search finds a layout, within the memory allowed, in which all are ideal."""
        search = self._search(group, chunk, budget, self.allowance)
        if not search.ideal:
            return True
        if search.floor <= search.ideal:
            search.run_all_maps(search.placements)
            search.run_paddings()
        if search.best is None:
            self.failed[group] = search.exhaustive
        return search.best is not None

    def starved(self, group: Group) -> Requests | None:
        """An access that has too few banks, once the group's vectors stay whole."""
        search = self._about(group)
        steering = (requests for requests in group if requests.access.weight)
        return next((each for each in steering if search.floor_of(each) > each.ideals.sum()), None)

    def proved(self, group: Group) -> bool:
        return bool(self.starved(group)) or self.failed[group]

    def reason(self, group: Group) -> str:
        search = self._about(group)
        if starved := self.starved(group):
            return (
                f"While {self.tile.dtype.bytes_in(search.vector)}-byte chunks stay whole, lanes of "
                f"{starved.access.name!r} at the same place in their chunks have too few banks: "
                f"it needs at least {search.floor_of(starved)} wavefronts, "
                f"not {starved.ideals.sum()}."
            )
        them = "all of them" if len(group) > 1 else "all of its requests"
        if self.failed[group]:
            return f"Among {search.family}, none frees {them} of conflicts."
        return f"The search found no layout that frees {them} of conflicts, but one may exist."

    def remedies(self, group: Group) -> Iterator[str]:
        """Each kind that frees the group is then tried on all the accesses."""
        budget = self._budget()
        for remedy in (self._narrowing, self._memory, partial(self._copy, group)):
            if text := remedy(group, budget):
                whole = text if group == self.accesses else remedy(self.accesses, budget)
                yield _sentence(whole or f"{text}; other accesses may still clash")

    def _narrowing(self, scope: Group, budget: Budget) -> str | None:
        dtype = self.tile.dtype
        size = dtype.bytes_in(self._about(scope).vector) // 2
        while size >= dtype.bytes and (narrowed := _narrowed(scope, size)):
            chunk = min(self.chunk, dtype.elements_in(size))
            if self.served(narrowed, chunk, budget):
                wide = [repr(each.access.name) for each in scope if each.access.bytes > size]
                changes = [f"move {size} bytes a lane in {' and '.join(wide)}"] * bool(wide)
                return ", and ".join(changes + [f"use chunk = {size}"] * (chunk < self.chunk))
            size //= 2
        return None

    def _memory(self, scope: Group, budget: Budget) -> str | None:
        search = self._search(scope, self.chunk, budget, MAX_BYTES)
        if search.floor <= search.ideal:
            search.run()
        if not search.best or search.best.spare_bytes <= self.allowance:
            return None
        extra = search.best.spare_bytes * self.description.stages
        return f"allow {search.best.notation}, with --extra-memory {extra}"

    def _copy(self, group: Group, scope: Group, budget: Budget) -> str | None:
        parts: list[Group] = [(requests,) for requests in group]
        parts += [tuple(each for each in scope if each is not requests) for requests in group]
        if len(group) > 1 and all(self.served(part, self.chunk, budget) for part in parts):
            return "give any one of them a copy of the tile with a layout of its own"
        return None

    def _search(self, group: Group, chunk: int, budget: Budget, allowance: int) -> Search:
        """One that takes nothing short of the ideal."""
        weights = [int(bool(requests.access.weight)) for requests in group]
        search = Search(self.tile, chunk, group, weights, self.solved.workload, budget, allowance)
        search.rank = Rank(search.ideal + 1, 0, 0)
        return search

    def _about(self, group: Group) -> Search:
        """For its bounds and its family, not to be run."""
        return self._search(group, self.chunk, Budget(0), self.allowance)

    def _budget(self) -> Budget:
        return Budget(budget_for(self.accesses).left // 4)


def _narrowed(group: Group, size: int) -> Group | None:
    """With each wider access moving its vectors `size` bytes at a time, if its instruction can."""
    result = []
    for requests in group:
        access = requests.access
        if access.bytes > size:
            if size not in access.instruction.widths:
                return None
            steps = np.arange(
                0, requests.vector, requests.tile.dtype.elements_in(size), dtype=np.int32
            )
            lanes = requests.indices[:, None]
            indices = np.where(lanes == INACTIVE, INACTIVE, lanes + steps[:, None]).reshape(
                -1, WARP
            )
            requests = replace(requests, access=replace(access, bytes=size), indices=indices)
        result.append(requests)
    return tuple(result)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
