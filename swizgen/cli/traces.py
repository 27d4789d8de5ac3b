"""This module prints the report of `trace`, and the parts that `record` shares with it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from swizgen.cli.lines import BLANK, Line, clean_verdict, last_notes, notes, table, text
from swizgen.text import format_first, format_ranges, join_words, pluralize
from swizgen.trace.geometry import format_block
from swizgen.trace.report import ListedTrace, Trace, TracedAccess, TracedArray, Traces, sum_known
from swizgen.trace.symbols import abbreviate

HEADING_WIDTH = 200  # of a name, where there are several kernels

_SOLVE_HINT = (
    "--solve finds the best layout for each array, and `swizgen fix` gives a checked patch."
)
_ROWS_SHOWN = 12  # of each kernel's accesses, where there are several: those with the most excess
_EXPLAINED = 3  # this many conflicts are explained: those with the most excess wavefronts
_ELEMENTS_SHOWN = 3

Listed = TypeVar("Listed", bound=ListedTrace)


def lines(result: Trace | Traces) -> Iterator[Line]:
    return _list_kernels(result) if isinstance(result, Traces) else _describe_trace(result)


def _describe_trace(trace: Trace) -> Iterator[Line]:
    words, colour = verdict(trace)
    yield text(f"{trace.kernel}, one block {_describe_launch(trace)}: {words}", colour)
    yield from _describe_accesses(trace)
    yield from suggest_solving([trace])
    yield from last_notes(trace.notes)


def _list_kernels(traces: Traces) -> Iterator[Line]:
    listed = select_listed(traces.kernels)
    summary, is_clean = summarize_kernels(listed)
    headline = f"swizgen traced {pluralize(len(traces.kernels), 'kernel')}. {summary}"
    yield text(headline, "green" if is_clean else "yellow")
    for each in listed:
        name = abbreviate(each.symbol, HEADING_WIDTH)
        yield BLANK
        if each.failure:
            yield text(f"{name}: NOT TRACED: {each.failure}", "yellow")
        else:
            heading = f"{name}, one block"
            yield from describe_kernel(heading, each, verdict(each), in_full=not each.conflict_free)
    yield from suggest_solving(listed)
    yield from last_notes(traces.notes)


def select_listed(kernels: Iterable[Listed]) -> list[Listed]:
    """Return the kernels that may use shared memory, or that have a note."""
    return [each for each in kernels if each.accesses or each.notes or not each.complete]


def summarize_kernels(listed: Sequence[ListedTrace]) -> tuple[str, bool]:
    """Return sentences on how many kernels have conflicts or lack counts, and whether none does."""
    conflicted = sum(each.counted[0] > each.counted[1] for each in listed)
    partial = sum(bool(each.uncounted) or not each.complete for each in listed)
    summary = (
        f"Of {len(listed)} that may use shared memory, "
        f"{conflicted or 'none'} {'have' if conflicted > 1 else 'has'} conflicts."
    )
    if partial:
        summary += f" {partial} {'are' if partial > 1 else 'is'} not fully counted."
    return summary, not (conflicted or partial)


def describe_kernel(
    heading: str, trace: Trace, outcome: tuple[str, str], in_full: bool = True
) -> Iterator[Line]:
    """Yield the section for one kernel of several. `outcome` is its verdict's words and colour."""
    words, colour = outcome
    yield text(f"{heading} {_describe_launch(trace)}: {words}", f"bold {colour}")
    if in_full:
        yield from _describe_accesses(trace, _ROWS_SHOWN)
    yield from notes(trace.notes)


def suggest_solving(traces: Iterable[Trace]) -> list[Line]:
    arrays = (array for each in traces for array in each.arrays)
    is_unsolved = any(x.wavefronts > x.ideal and not (x.layout or x.obstacle) for x in arrays)
    return [BLANK, text(_SOLVE_HINT)] if is_unsolved else []


def _describe_launch(trace: Trace) -> str:
    return f"of {format_block(trace.block)} on {trace.arch}"


def _describe_accesses(trace: Trace, most_rows: int | None = None) -> Iterator[Line]:
    """Yield the table of accesses, the worst requests, and the fixes."""
    by_interest = sorted(trace.accesses, key=lambda each: (not each.unknown, -_excess(each)))
    kept = set(map(id, by_interest[:most_rows]))
    shown = [each for each in trace.accesses if id(each) in kept]
    if shown:
        yield BLANK
        rows: list[Sequence[object]] = [
            (x.name, x.array, x.op, x.bytes, *_counts(x)) for x in shown
        ]
        if rest := by_interest[len(shown) :]:
            requests = sum(each.requests or 0 for each in rest)
            rows.append((f"{len(rest)} more", None, "", "", requests, *sum_known(rest)))
        yield table(["line", "array", "op"], ["bytes", "requests", "wavefronts", "ideal"], rows)
    conflicted = sorted(filter(_excess, trace.accesses), key=_excess, reverse=True)
    unknown = dict.fromkeys(f"{x.name}: {x.unknown}." for x in shown if x.unknown)
    untyped = {each.name for each in trace.arrays if each.type is None}
    # A load and a store on one line, as in `tile[i] += x`, often conflict alike.
    worst = dict.fromkeys(_describe_worst(x, x.array in untyped) for x in conflicted)
    reasons = [*map(text, [*worst][:_EXPLAINED]), *(text(each, "yellow") for each in unknown)]
    if reasons:
        yield from (BLANK, *reasons)
    for array in trace.arrays:
        if array.layout or array.obstacle:
            yield from (BLANK, *_describe_fix(array))


def _counts(access: TracedAccess) -> tuple[object, object, object]:
    if access.unknown:
        return "?", "?", "?"
    return access.requests, access.wavefronts, access.ideal


def verdict(trace: Trace) -> tuple[str, str]:
    """Return the headline's words and colour. They say what the counts leave out, or rest on."""
    words, colour = _summarize_counts(trace)
    if trace.depends_on:
        words += f"; this depends on {join_words(trace.depends_on)}"
    if trace.uncounted:
        words, colour = f"{words}; NOT COUNTED: {', '.join(trace.uncounted)}", "yellow"
    return words, colour


def _summarize_counts(trace: Trace) -> tuple[str, str]:
    wavefronts, ideal = trace.counted
    if not trace.accesses:
        return "no loads or stores" if trace.uncounted else "no shared accesses", "green"
    counts = f"{wavefronts} wavefronts, where {ideal} would do"
    if not trace.complete:
        missed = sum(bool(each.unknown) for each in trace.accesses)
        rest = f"; the rest take {counts}" if wavefronts > ideal else "; the rest have no conflicts"
        unknown = f"{missed} of {len(trace.accesses)} accesses are UNKNOWN"
        return unknown + (rest if ideal else ""), "yellow"
    if wavefronts > ideal:
        return counts, "yellow"
    clean, colour = clean_verdict(each.accuracy for each in trace.accesses)
    return f"{wavefronts} wavefront{'s' if wavefronts != 1 else ''}, {clean}", colour


def _excess(access: TracedAccess) -> int:
    return (access.wavefronts or 0) - (access.ideal or 0)


def _describe_worst(access: TracedAccess, is_untyped: bool) -> str:
    worst = access.worst
    assert worst is not None
    if worst.reason:
        return f"{access.name}: in warp {worst.warp}, {worst.reason}."
    different = dict.fromkeys(worst.elements)
    elements = [f"{access.array}{''.join(f'[{k}]' for k in each)}" for each in different]
    unit = "bytes " if is_untyped else ""
    ending = f", at {unit}{format_first(elements, _ELEMENTS_SHOWN)}" if elements else "."
    return (
        f"{access.name}: in warp {worst.warp}, lanes {format_ranges(worst.lanes)} "
        f"conflict in bank {worst.bank}{ending}"
    )


def _describe_fix(array: TracedArray) -> Iterator[Line]:
    dims = "".join(f"[{dim}]" for dim in array.shape) if array.shape is not None else "[]"
    declared = f"{array.type or 'char'} {array.name}{dims}"
    if array.layout:
        searched = f"optimal over {array.family}, for these instructions at these widths"
        optimality = searched if array.optimal else "not proved optimal"
        bound = f", for an ideal of {array.ideal}" if array.solved != array.ideal else ""
        gain = f"{array.solved} wavefronts instead of {array.wavefronts}{bound}"
        yield text(f"{declared}: {array.notation} would take {gain}; {optimality}", "green")
        if array.paste:
            yield text("Make every use of it go through this, and trace it again:")
            yield text(f"  {array.paste}")
    else:
        yield text(f"{declared}: there is no swizzle, since {array.obstacle}", "yellow")
    yield from map(text, array.notes)
    if padding := array.padding:
        elements = pluralize(padding.elements, "element")
        yield text(f"Padding each row by {elements} would take {padding.wavefronts} wavefronts.")
