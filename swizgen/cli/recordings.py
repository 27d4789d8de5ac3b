"""This module prints the report of `record`, and its progress."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from swizgen.api.record import Progress as Callback
from swizgen.cli import traces
from swizgen.cli.lines import BLANK, Line, last_notes, notes, print_lines, table, text
from swizgen.record.report import RecordedKernel, Recording
from swizgen.text import pluralize
from swizgen.trace.symbols import abbreviate

_NAME_WIDTH = 56
_FEW_KERNELS = 10  # up to this many, even those with no conflicts are shown in full
_STATUS_SECONDS = 5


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
    listed = [x for x in recording.kernels if x.accesses or x.notes or not x.complete]
    yield from (BLANK, _headline(recording, listed))
    yield from (text(f"error: {each}", "red") for each in recording.errors)
    if listed:
        numbers = [
            "block",
            "launches",
            "recorded",
            "wavefronts",
            "ideal",
            "excess in the run",
            "not counted",
        ]
        yield from (BLANK, table(["", "kernel"], numbers, map(_row, enumerate(listed, 1))))
    for rank, kernel in enumerate(listed, 1):
        if not kernel.conflict_free or len(listed) <= _FEW_KERNELS:
            yield from (BLANK, *_describe_kernel(rank, kernel))
    if any(traces.is_unsolved(kernel) for kernel in listed if not kernel.dropped):
        yield from (BLANK, text(traces.SOLVE_HINT))
    yield from last_notes(recording.notes)


def _headline(recording: Recording, listed: list[RecordedKernel]) -> Line:
    kernels, status = recording.kernels, recording.returncode
    launches = sum(each.launches for each in kernels)
    conflicted = sum(each.counted[0] > each.counted[1] for each in kernels)
    parts = [
        f"swizgen recorded {pluralize(len(kernels), 'kernel')} in {launches:,} "
        f"launch{'es' if launches != 1 else ''}. Of {len(listed)} that may use shared memory, "
        f"{conflicted or 'none'} {'have' if conflicted > 1 else 'has'} conflicts."
        if kernels
        else "swizgen recorded no kernel."
    ]
    if partial := sum(bool(each.uncounted) or not each.complete for each in kernels):
        parts.append(f"{partial} {'are' if partial > 1 else 'is'} not fully counted.")
    if status:
        parts.append(
            f"The command {f'exited {status}' if status > 0 else f'died of signal {-status}'}."
        )
    return text(
        " ".join(parts), "green" if recording.conflict_free and len(parts) == 1 else "yellow"
    )


def _row(ranked: tuple[int, RecordedKernel]) -> list[object]:
    rank, kernel = ranked
    missing = [*kernel.uncounted]
    missing += [f"{kernel.dropped:,} requests"] if kernel.dropped else []
    missing += ["some accesses"] if any(each.unknown for each in kernel.accesses) else []
    about = "" if kernel.launched_blocks == kernel.blocks or not kernel.estimated_excess else "~"
    counts = [*(f"{each:,}" for each in kernel.counted), f"{about}{kernel.estimated_excess:,}"]
    rest = ["?", "?", "?", "everything"] if kernel.failure else [*counts, ", ".join(missing)]
    return [
        rank,
        abbreviate(kernel.symbol, _NAME_WIDTH),
        traces.format_block(kernel.block),
        f"{kernel.launches:,}",
        pluralize(kernel.blocks, "block"),
        *rest,
    ]


def _describe_kernel(rank: int, kernel: RecordedKernel) -> Iterator[Line]:
    name = f"{rank}. {abbreviate(kernel.symbol, traces.HEADING_WIDTH)}"
    if kernel.failure:
        yield text(f"{name}: NOT RECORDED, since {kernel.failure}.", "yellow")
        return
    verdict, colour = traces.verdict(kernel)
    if kernel.dropped:
        verdict, colour = "INCOMPLETE, since the buffer filled", "yellow"
    elif not (kernel.accesses or kernel.uncounted):
        verdict, colour = "no shared access ran", "yellow"
    blocks = pluralize(kernel.blocks, "block")
    yield text(
        f"{name}, {blocks} of {traces.format_block(kernel.block)} on {kernel.arch}: {verdict}",
        f"bold {colour}",
    )
    yield from traces.details(kernel, traces.ROWS_SHOWN)
    yield from notes(kernel.notes)
