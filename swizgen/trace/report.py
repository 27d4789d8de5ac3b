"""These are the results of a trace."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from swizgen.arch import Threads
from swizgen.banks.report import Accuracy, RequestCost
from swizgen.layout.layout import Layout
from swizgen.proof.result import Proof
from swizgen.results import Result, json_fields
from swizgen.trace.symbols import short_name

MAX_STEPS = 1_000_000  # by default, the most instructions that a block may run

Sizes = int | str | Sequence[int]


@dataclass(frozen=True)
class TracedAccess:
    """This sums the block's instructions of one kind, on one source line and one array."""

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
    worst: RequestCost | None = None
    unknown: str | None = None  # why it could not be counted
    accuracy: Accuracy | None = None
    depends_on: tuple[str, ...] = ()  # the inputs, and all else, that could change its count


def sum_known(accesses: Sequence[TracedAccess]) -> tuple[int, int]:
    """Return the total wavefronts and the total ideal of the accesses that are not unknown."""
    return sum(x.wavefronts or 0 for x in accesses), sum(x.ideal or 0 for x in accesses)


@dataclass(frozen=True)
class Padding:
    notation: str
    elements: int  # after each row
    wavefronts: int
    extra_bytes: int


@dataclass(frozen=True)
class TracedArray:
    """This is a shared array's cost. If it has conflicts, `--solve` fills in the rest."""

    name: str
    type: str | None  # as it is declared; None if that is not known, and its elements are bytes
    shape: tuple[int, ...] | None  # None for dynamic memory
    offset: int  # in bytes, from the kernel's first
    wavefronts: int
    ideal: int
    proof: Proof | None = None  # of the best layout, if that is better than the one in use
    solved: int | None = None  # the wavefronts that the traced requests would then take
    optimal: bool | None = None
    family: str | None = None
    paste: str | None = None  # a macro to index the array by
    padding: Padding | None = None
    obstacle: str | None = None  # why there is no layout
    notes: tuple[str, ...] = ()

    @property
    def layout(self) -> Layout | None:
        return None if self.proof is None else self.proof.layout

    @property
    def notation(self) -> str | None:
        return None if self.proof is None else self.proof.notation

    def to_dict(self) -> dict[str, Any]:
        keys = "name type shape offset wavefronts ideal"
        keys += " notation solved optimal family paste padding obstacle notes"
        layout = None if self.proof is None else self.proof.layout_dict()
        return {**json_fields(self, keys), "layout": layout}


@dataclass(frozen=True, repr=False)
class Trace(Result):
    """A trace holds the shared accesses of one block of a compiled kernel, and their costs."""

    _KEYS = """kernel arch compiler block complete wavefronts ideal conflict_free accesses arrays
        notes uncounted depends_on"""
    _SHOWN = "kernel wavefronts ideal"
    _REPORT = "traces:lines"

    kernel: str
    arch: str
    compiler: str | None  # None for a cubin
    block: Threads
    accesses: tuple[TracedAccess, ...]
    arrays: tuple[TracedArray, ...]
    notes: tuple[str, ...]
    # This is what else accesses shared memory, such as TMA.
    uncounted: tuple[str, ...] = field(default=(), kw_only=True)

    @staticmethod
    def empty(symbol: str, arch: str, block: Threads = (0, 0, 0)) -> "Trace":
        """Return the trace of a kernel for which nothing was counted."""
        return Trace(short_name(symbol), arch, None, block, (), (), ())

    @property
    def depends_on(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.accesses for name in each.depends_on))

    @property
    def complete(self) -> bool:
        return not any(each.unknown for each in self.accesses)

    @property
    def counted(self) -> tuple[int, int]:
        """These are the wavefronts and their ideal, leaving out any access that is unknown."""
        return sum_known(self.accesses)

    @property
    def wavefronts(self) -> int | None:
        """This is the total, or None if any access is unknown."""
        return self.counted[0] if self.complete else None

    @property
    def ideal(self) -> int | None:
        return self.counted[1] if self.complete else None

    @property
    def conflict_free(self) -> bool:
        """This is what `--check` requires. An access that is unknown fails it."""
        return self.is_within(0)

    def is_within(self, max_excess: int) -> bool:
        """Say whether all was counted, and is at most this many wavefronts over the ideal."""
        wavefronts, ideal = self.counted
        return self.complete and wavefronts - ideal <= max_excess


@dataclass(frozen=True, repr=False)
class ListedTrace(Trace):
    """This is the trace of one kernel among several, where an error does not stop the rest."""

    _KEYS = f"{Trace._KEYS} symbol failure"

    symbol: str
    failure: str | None  # why nothing was counted

    @classmethod
    def from_trace(cls, trace: Trace, **more: Any) -> Self:
        """Return the trace with the fields that this class adds."""
        return cls(**vars(trace), **more)

    @property
    def complete(self) -> bool:
        return super().complete and not self.failure


@dataclass(frozen=True, repr=False)
class Traces(Result):
    """These are the traces of a file's kernels, from the most excess wavefronts down."""

    _KEYS = "complete conflict_free kernels notes"
    _SHOWN = "complete conflict_free"
    _REPORT = "traces:lines"

    kernels: tuple[ListedTrace, ...]
    notes: tuple[str, ...]

    @property
    def complete(self) -> bool:
        return all(each.complete for each in self.kernels)

    @property
    def conflict_free(self) -> bool:
        return self.is_within(0)

    def is_within(self, max_excess: int) -> bool:
        return all(each.is_within(max_excess) for each in self.kernels)
