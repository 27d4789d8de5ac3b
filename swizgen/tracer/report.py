"""What a trace finds."""

from dataclasses import asdict, dataclass
from typing import Any

from swizgen.hardware import Threads
from swizgen.proof.steps import Proof


@dataclass(frozen=True)
class Worst:
    """The first request with the most wavefronts over its ideal, and the lanes that meet in it."""

    warp: int
    wavefronts: int
    ideal: int
    phase: int
    bank: int
    lanes: tuple[int, ...]
    elements: tuple[tuple[int, ...], ...]  # each of those lanes' subscripts in the array


@dataclass(frozen=True)
class TracedAccess:
    """The instructions of one kind on one source line and one array, summed over the block."""

    name: str  # file:line; or with no line information, the instruction's address
    op: str
    bytes: int  # for each lane
    array: str | None  # None if that is unknown, or if a request reaches into more than one
    file: str | None
    line: int | None
    inlined_at: tuple[tuple[str, int], ...]
    weight: int = 1
    requests: int | None = None  # these are None where it is `unknown`
    wavefronts: int | None = None
    ideal: int | None = None
    worst: Worst | None = None
    unknown: str | None = None  # why it could not be counted


@dataclass(frozen=True)
class Remedy:
    """Wavefronts are for the requests that were traced."""

    proof: Proof | None = None  # of the best layout, if that is better than the one in use
    wavefronts: int | None = None
    optimal: bool | None = None
    family: str | None = None
    paste: str | None = None  # a macro to index the array by
    padding: tuple[int, int] | None = None  # elements after each row, and the wavefronts then
    obstacle: str | None = None  # why there is no layout
    vector: int = 1  # elements that some access moves as one, and that the layout keeps together


@dataclass(frozen=True)
class TracedArray:
    name: str
    type: str | None  # as it is declared; None if that is not known, and its elements are bytes
    shape: tuple[int, ...] | None  # None for dynamic memory
    offset: int  # in bytes, from the kernel's first
    wavefronts: int
    ideal: int
    remedy: Remedy | None  # if it was asked for, and the array has conflicts

    def to_dict(self) -> dict[str, Any]:
        remedy = self.remedy or Remedy()
        padding = remedy.padding and dict(
            zip(("elements", "wavefronts"), remedy.padding, strict=True)
        )
        return {
            **{key: value for key, value in vars(self).items() if key != "remedy"},
            "layout": remedy.proof and remedy.proof.layout_dict(),
            "solved": remedy.wavefronts,
            "optimal": remedy.optimal,
            "family": remedy.family,
            "paste": remedy.paste,
            "padding": padding,
            "obstacle": remedy.obstacle,
        }


@dataclass(frozen=True)
class Trace:
    """What one block of a compiled kernel asks of shared memory."""

    kernel: str
    arch: str
    compiler: str | None  # None for a cubin
    block: Threads
    accesses: tuple[TracedAccess, ...]
    arrays: tuple[TracedArray, ...]
    notes: tuple[str, ...]

    @property
    def complete(self) -> bool:
        return not any(each.unknown for each in self.accesses)

    @property
    def counted(self) -> tuple[int, int]:
        """The wavefronts and their ideal, of the accesses that are not unknown."""
        pairs = [(each.wavefronts or 0, each.ideal or 0) for each in self.accesses]
        return sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)

    @property
    def wavefronts(self) -> int | None:
        """None if any access is unknown."""
        return self.counted[0] if self.complete else None

    @property
    def ideal(self) -> int | None:
        return self.counted[1] if self.complete else None

    @property
    def conflict_free(self) -> bool:
        """What `--check` requires. An access that is unknown fails it."""
        return self.complete and self.wavefronts == self.ideal

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen trace --json` prints."""
        return {
            **{key: getattr(self, key) for key in ("kernel", "arch", "compiler", "block")},
            **{key: getattr(self, key) for key in ("complete", "wavefronts", "ideal", "notes")},
            "accesses": [asdict(each) for each in self.accesses],
            "arrays": [each.to_dict() for each in self.arrays],
        }
