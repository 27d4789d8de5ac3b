"""This module prints the report of `record`, and its progress."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from swizgen.api.record import Progress as Callback
from swizgen.cli import traces
from swizgen.cli.lines import BLANK, Line, last_notes, print_lines, table, text
from swizgen.record.report import RecordedKernel, Recording
from swizgen.text import pluralize
from swizgen.trace.geometry import format_block
from swizgen.trace.symbols import abbreviate

_NAME_WIDTH = 56
_FEW_KERNELS = 10  # up to this many, even those with no conflicts are shown in full
_STATUS_SECONDS = 5
_COLUMNS = ["block", "launches", "recorded", "wavefronts", "ideal", "excess in the run"]


@contextmanager
def show_progress() -> Iterator[Callback]:
    """Show progress on a terminal. The command shares it, so a bar waits until that has ended."""
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, shown, shown_at = bar.add_task("Counting kernels"), 0, time.monotonic()

    def update(done: int, total: int | None) -> None:
        nonlocal shown, shown_at
        if not sys.stderr.isatty():
            return
        if total is not None:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif done != shown and time.monotonic() > shown_at + _STATUS_SECONDS:
            shown, shown_at = done, time.monotonic()
            print_lines([text(f"swizgen: {pluralize(done, 'kernel')} recorded", "dim")], True)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def lines(recording: Recording) -> Iterator[Line]:
    listed = traces.select_listed(recording.kernels)
    yield from (BLANK, _headline(recording, listed))
    yield from (text(f"error: {each}", "red") for each in recording.errors)
    if listed:
        rows = (_row(rank, kernel) for rank, kernel in enumerate(listed, 1))
        yield from (BLANK, table(["", "kernel"], [*_COLUMNS, "not counted"], rows))
    for rank, kernel in enumerate(listed, 1):
        if not kernel.conflict_free or len(listed) <= _FEW_KERNELS:
            yield from (BLANK, *_describe_kernel(rank, kernel))
    yield from traces.suggest_solving(each for each in listed if not each.dropped)
    yield from last_notes(recording.notes)


def _headline(recording: Recording, listed: list[RecordedKernel]) -> Line:
    kernels, status = recording.kernels, recording.returncode
    summary, is_clean = traces.summarize_kernels(listed)
    words = "swizgen recorded no kernel."
    if kernels:
        count = sum(each.launches for each in kernels)
        launches = f"{count:,} launch{'es' if count != 1 else ''}"
        words = f"swizgen recorded {pluralize(len(kernels), 'kernel')} in {launches}. {summary}"
    if status:
        ending = f"exited {status}" if status > 0 else f"died of signal {-status}"
        words += f" The command {ending}."
    return text(words, "green" if recording.conflict_free and is_clean and not status else "yellow")


def _row(rank: int, kernel: RecordedKernel) -> list[object]:
    missing = [*kernel.uncounted]
    missing += [f"{kernel.dropped:,} requests"] if kernel.dropped else []
    missing += ["some accesses"] if any(each.unknown for each in kernel.accesses) else []
    about = "" if kernel.launched_blocks == kernel.blocks or not kernel.estimated_excess else "~"
    counts = [*(f"{each:,}" for each in kernel.counted), f"{about}{kernel.estimated_excess:,}"]
    rest = ["?", "?", "?", "everything"] if kernel.failure else [*counts, ", ".join(missing)]
    return [
        rank,
        abbreviate(kernel.symbol, _NAME_WIDTH),
        format_block(kernel.block),
        f"{kernel.launches:,}",
        pluralize(kernel.blocks, "block"),
        *rest,
    ]


def _describe_kernel(rank: int, kernel: RecordedKernel) -> Iterator[Line]:
    name = f"{rank}. {abbreviate(kernel.symbol, traces.HEADING_WIDTH)}"
    if kernel.failure:
        yield text(f"{name}: NOT RECORDED, since {kernel.failure}.", "yellow")
        return
    verdict = traces.verdict(kernel)
    if kernel.dropped:
        verdict = "INCOMPLETE, since the buffer filled", "yellow"
    elif not (kernel.accesses or kernel.uncounted):
        verdict = "no shared access ran", "yellow"
    heading = f"{name}, {pluralize(kernel.blocks, 'block')}"
    yield from traces.describe_kernel(heading, kernel, verdict)
