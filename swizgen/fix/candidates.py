"""A candidate is an edit that may remove an array's conflicts, and has yet to be measured."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, VECTOR_BYTES, WARP, WORD
from swizgen.arithmetic import Array
from swizgen.banks.model import INSTRUCTIONS
from swizgen.banks.requests import Requests, concatenate
from swizgen.trace.arrays import SharedArray
from swizgen.trace.counting import AccessGroup
from swizgen.trace.tracing import Run

NO_GAIN = "none was found that would save a wavefront."

Relocation = Callable[[Array], Array]  # from byte offsets in one layout to those in another


class Edit(NamedTuple):
    """An edit replaces the characters of a file from `start` up to `end`."""

    file: str
    start: int
    end: int
    text: str


@dataclass(frozen=True, eq=False)
class Candidate:
    kind: Literal["swizzle", "address", "padding", "layout"]
    layout: str  # for display
    predicted: int  # wavefronts saved, if the compiler does as expected. This only orders them
    edits: tuple[Edit, ...]
    relocate: Relocation | None  # within the traced array. None where a library applies the layout
    arguments: Mapping[str, str] = field(default_factory=dict)  # to pass in place of those given
    notes: tuple[str, ...] = ()
    block: int = 1  # a swizzle permutes each aligned block of so many bytes


def merge_arguments(candidates: Iterable[Candidate]) -> dict[str, str]:
    return {name: value for each in candidates for name, value in each.arguments.items()}


@dataclass(frozen=True, eq=False)
class Target:
    """A target is what has one layout. Its candidates are alternatives."""

    arrays: tuple[str, ...]  # the traced arrays whose counts it may change
    candidates: Sequence[Candidate] = ()
    obstacles: Sequence[str] = ()  # sentences on what cannot be done


class Pattern:
    """A pattern is the requests on some bytes of shared memory, with offsets from the first."""

    def __init__(self, groups: Sequence[AccessGroup], start: int, end: float) -> None:
        self.start, kinds = start, dict[object, list[Requests]]()
        for requests in filter(None, (each.requests for each in groups)):
            first = requests.indices.max(axis=1)
            if (inside := (start <= first) & (first < end)).any():
                key = requests.instruction, requests.bytes, requests.sources is None
                kinds.setdefault(key, []).append(requests.select(inside))
        merged = (concatenate(each).merge_equal() for each in kinds.values())
        self.requests = [
            replace(x, indices=np.where(x.indices < start, INACTIVE, x.indices - start))
            for x in merged
        ]
        self.wavefronts = self.count(lambda offsets: offsets)
        self.ideal = sum(each.ideal for each in self.requests)
        # The sources of a cp.async may cost more than that, whatever the layout.
        self.least = sum(max(each.ideal, each.source_bound) for each in self.requests)

    @property
    def excess(self) -> int:
        return self.wavefronts - self.least

    def without_matrices(self) -> "Pattern":
        """Take each ldmatrix or stmatrix as the plain loads that a compiler may use instead."""
        plain = copy(self)
        plain.requests = [_unpack_matrices(x) if x.instruction.matrix else x for x in self.requests]
        return plain

    def relocate(self, move: Relocation) -> "Pattern":
        moved = copy(self)
        moved.requests = [
            replace(x, indices=np.where(x.indices == INACTIVE, INACTIVE, move(abs(x.indices))))
            for x in self.requests
        ]
        moved.wavefronts = self.count(move)
        return moved

    @property
    def widest(self) -> int:
        return max((each.bytes for each in self.requests), default=1)

    @property
    def indivisible(self) -> int:
        """This is the bytes of the widest access that, unlike a load or store, cannot be split."""
        others = (x.bytes for x in self.requests if x.instruction.name not in ("ld", "st"))
        return max(others, default=1)

    def narrow(self, size: int) -> list[Requests]:
        return [each.narrow(size) if each.bytes > size else each for each in self.requests]

    def count(self, relocate: Relocation, widest: int | None = None) -> int:
        """Predict the wavefronts in another layout, in which no access is over `widest` bytes."""
        origin = self.start - self.start % WORD
        return sum(
            int(each.count(lambda offsets: relocate(offsets) + origin) @ each.repeats)
            for each in (self.narrow(widest) if widest else self.requests)
        )


def list_conflicting(run: Run) -> Iterator[tuple[SharedArray, list[AccessGroup], Pattern]]:
    """Yield each array whose conflicts another layout may lessen, with its accesses."""
    groups = run.log.list_groups()
    for array in run.log.arrays:
        own = [each for each in groups if array in each.arrays]
        if (pattern := Pattern(own, array.start, array.end)).excess > 0:
            yield array, own, pattern


def _unpack_matrices(requests: Requests) -> Requests:
    """Return matrix accesses as plain ones: four lanes share each row, and take a word each."""
    rows = requests.indices[:, : requests.instruction.lanes]
    words = (rows[:, :, None] + np.arange(0, VECTOR_BYTES, WORD)).reshape(-1, WARP)
    copies = requests.select(np.arange(len(rows)).repeat(len(words) // len(rows)))
    return replace(copies, instruction=INSTRUCTIONS["st"], bytes=WORD, indices=words)
