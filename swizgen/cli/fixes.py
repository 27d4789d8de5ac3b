"""This module prints the diff of `fix`, its report and its progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
from rich.console import Console

from swizgen.cli.lines import BLANK, Line, last_notes, notes, print_lines, table, text, written
from swizgen.fix.report import Fix, GpuCheck
from swizgen.trace.geometry import format_block
from swizgen.trace.symbols import abbreviate

_NAME_WIDTH = 100
_NOISE = 0.02  # times that are closer than this are called equal
_FEW_MICROSECONDS = 5
_SMALL_LAUNCH = " So small a launch says little: give the real --grid."
_ESCAPED = "The diff is shown with control codes escaped. To apply it, redirect it to a file."


@contextmanager
def show_progress() -> Iterator[Callable[[str], object] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    with Console(stderr=True).status("") as status:
        yield lambda step: status.update(text(step))


def print_patch(fix: Fix) -> None:
    """Write the diff's own bytes to a file or a pipe. A terminal gets no control codes."""
    if not sys.stdout.isatty():
        click.echo(fix.patch_bytes, nl=False)
        return
    click.echo(fix.printable_patch, nl=False)
    if fix.printable_patch != fix.patch.replace("\r\n", "\n"):
        print_lines(notes([_ESCAPED]), stderr=True)


def lines(fix: Fix) -> Iterator[Line]:
    words, colour = _find_verdict(fix)
    name = abbreviate(fix.kernel.partition("[abi:")[0], _NAME_WIDTH)  # Numba adds long ABI tags
    yield text(f"{name}, one block of {format_block(fix.block)} on {fix.arch}: {words}", colour)
    rows = [
        (x.name, "; ".join(x.changes) or "unchanged", x.before, x.after, x.ideal)
        for x in fix.arrays
        if x.before > x.ideal or x.after != x.before
    ]
    if fix.before and rows:
        yield from (BLANK, table(["array", "layout"], ["before", "after", "ideal"], rows))
    if obstacles := [f"{x.name}: {each}" for x in fix.arrays for each in x.obstacles]:
        yield from (BLANK, *(text(each, "yellow") for each in obstacles))
    if fix.patch or fix.arguments:
        yield from (BLANK, *(text(f"Pass {name}={x}", "bold") for name, x in fix.arguments.items()))
        yield text(_describe_resources(fix))
        yield text("In the emulator, each thread accesses the same elements between barriers.")
        yield from _describe_gpu(fix.gpu) if fix.gpu else [text("It was not run on a GPU.")]
    if fix.written:
        yield from written(fix.files, ())
    elif fix.patch:
        yield text("--write applies the patch.")
    yield from last_notes(fix.notes)


def _find_verdict(fix: Fix) -> tuple[str, str]:
    if fix.before is None:
        return "NO PATCH, since some accesses are UNKNOWN", "yellow"
    if fix.before == fix.ideal:
        return "no conflicts were counted, so there is nothing to fix", "green"
    if fix.before == (fix.ideal or 0) + sum(each.unavoidable for each in fix.arrays):
        return f"{fix.before} wavefronts, where {fix.ideal} would do; NO LAYOUT helps", "yellow"
    if not fix.passed:
        return f"{fix.before} wavefronts, where {fix.ideal} would do; NO SAFE PATCH helps", "yellow"
    rest = "with no conflicts" if fix.after == fix.ideal else f"for an ideal of {fix.ideal}"
    return f"{fix.after} wavefronts instead of {fix.before}, {rest}", "green"


def _describe_resources(fix: Fix) -> str:
    old, new = fix.resources_before, fix.resources_after
    added = new.shared_bytes - old.shared_bytes
    parts = [f"It adds {f'{added:,} bytes of' if added > 0 else 'no'} shared memory."]
    if new.registers != old.registers:
        parts.append(f"A thread takes {new.registers} registers instead of {old.registers}.")
    if new.blocks_per_sm != old.blocks_per_sm:
        parts.append(f"Blocks per SM go from {old.blocks_per_sm} to {new.blocks_per_sm}.")
    elif new.blocks_per_sm:
        parts.append(f"Blocks per SM stay at {new.blocks_per_sm}.")
    return " ".join(parts)


def _describe_gpu(check: GpuCheck) -> Iterator[Line]:
    if check.identical:
        yield text(f"On {check.device}, the outputs are the same bit for bit.")
    if check.failure:
        missed = "timed" if check.identical else "compared on a GPU"
        yield text(f"The two were not {missed}, since {check.failure}", "yellow")
    if not (check.seconds_before and check.seconds_after):
        return
    before, after = check.seconds_before * 1e6, check.seconds_after * 1e6
    times, ratio = f"A launch takes {after:,.1f} us instead of {before:,.1f}", before / after
    if ratio > 1 + _NOISE:
        yield text(f"{times}: {ratio:.2f}x as fast.", "green")
    else:
        verdict = "it is SLOWER" if ratio < 1 - _NOISE else "the fix BUYS NO TIME"
        hint = _SMALL_LAUNCH if before < _FEW_MICROSECONDS else ""
        yield text(f"{times}, so {verdict}.{hint}", "yellow")
