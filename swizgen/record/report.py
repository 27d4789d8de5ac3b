"""These are the results of a recording."""

from dataclasses import dataclass

from swizgen.arch import Threads
from swizgen.results import Result
from swizgen.trace.recordings import FORMAT
from swizgen.trace.report import ListedTrace


@dataclass(frozen=True, repr=False)
class RecordedKernel(ListedTrace):
    """This is the trace of a kernel's first launch, summed over its recorded blocks."""

    _KEYS = f"""{ListedTrace._KEYS} grid cluster shared_bytes arguments blocks launches
        launched_blocks estimated_excess dropped"""
    _SHOWN = f"{ListedTrace._SHOWN} launches"

    grid: Threads
    cluster: Threads | None
    shared_bytes: int | None  # dynamic
    arguments: tuple[str, ...] | None  # each parameter's bytes, in hexadecimal
    blocks: int  # how many were recorded
    launches: int
    launched_blocks: int  # over all its launches
    dropped: int  # requests that did not fit in the buffer

    @property
    def complete(self) -> bool:
        return super().complete and not self.dropped

    @property
    def estimated_excess(self) -> int:
        """This is the run's excess wavefronts, if every block has that of the mean recorded one."""
        wavefronts, ideal = self.counted
        return max(wavefronts - ideal, 0) * self.launched_blocks // max(self.blocks, 1)


@dataclass(frozen=True, repr=False)
class Recording(Result):
    """A recording holds the kernels that a command launched, from the most excess down."""

    _KEYS = "format command returncode complete conflict_free kernels errors notes"
    _SHOWN = "returncode conflict_free"
    _REPORT = "recordings:lines"

    command: tuple[str, ...]
    returncode: int  # minus the signal, if one ended it
    kernels: tuple[RecordedKernel, ...]
    errors: tuple[str, ...]  # of the recorder itself
    notes: tuple[str, ...]
    format: int = FORMAT

    @property
    def complete(self) -> bool:
        return not self.errors and all(each.complete for each in self.kernels)

    @property
    def conflict_free(self) -> bool:
        """This is what `--check` requires. Recording nothing fails it."""
        return self.is_within(0)

    def is_within(self, max_excess: int) -> bool:
        are_within = all(each.is_within(max_excess) for each in self.kernels)
        return bool(self.kernels) and self.complete and are_within
