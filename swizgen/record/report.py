"""These are the results of a recording."""

from dataclasses import dataclass

from swizgen.arch import Threads
from swizgen.results import Result
from swizgen.trace.report import Trace

FORMAT = 1  # of a saved recording. Every later release must still read it


@dataclass(frozen=True, repr=False)
class RecordedKernel(Trace):
    """This is the trace of a kernel's first launch, summed over its recorded blocks."""

    _KEYS = f"""{Trace._KEYS} symbol grid cluster shared_bytes arguments blocks launches
        launched_blocks estimated_excess dropped failure"""
    _SHOWN = f"{Trace._SHOWN} launches"

    symbol: str
    grid: Threads
    cluster: Threads | None
    shared_bytes: int | None  # dynamic
    arguments: tuple[str, ...] | None  # each parameter's bytes, in hexadecimal
    blocks: int  # how many were recorded
    launches: int
    launched_blocks: int  # over all its launches
    dropped: int  # requests that did not fit in the buffer
    failure: str | None  # why nothing was recorded

    @property
    def complete(self) -> bool:
        return super().complete and not self.dropped and not self.failure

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
        return bool(self.kernels) and self.complete and all(x.conflict_free for x in self.kernels)
