"""This module prints the report of `trace`."""

from collections.abc import Iterator, Sequence

from swizgen.arch import Threads
from swizgen.cli.lines import BLANK, Line, clean_verdict, last_notes, notes, table, text
from swizgen.text import format_first, format_ranges, format_shape, join_words, pluralize
from swizgen.trace.report import Trace, TracedAccess, TracedArray, Traces, sum_known
from swizgen.trace.symbols import abbreviate

SOLVE_HINT = (
    "--solve finds the best layout for each array, and `swizgen fix` gives a checked patch."
)
HEADING_WIDTH = 200  # of a name, where there are several kernels
ROWS_SHOWN = 12  # of each one's accesses: those with the most excess

_EXPLAINED = 3  # this many accesses are explained: those with the most excess wavefronts
_ELEMENTS_SHOWN = 3


def lines(result: Trace | Traces) -> Iterator[Line]:
    return _list_kernels(result) if isinstance(result, Traces) else _describe_trace(result)


def _list_kernels(traces: Traces) -> Iterator[Line]:
    kernels = traces.kernels
    listed = [x for x in kernels if x.accesses or x.uncounted or x.failure or x.notes]
    conflicted = sum(each.counted[0] > each.counted[1] for each in listed)
    partial = sum(bool(each.uncounted) or not each.complete for each in listed)
    verb = "have" if conflicted > 1 else "has"
    yield text(
        f"Of {pluralize(len(kernels), 'kernel')}, {len(listed)} may use shared memory, and "
        f"{conflicted or 'none'} {verb} {'known ' if partial else ''}conflicts."
        + (f" {partial} {'are' if partial > 1 else 'is'} NOT FULLY COUNTED." if partial else ""),
        "yellow" if conflicted or partial else "green",
    )
    for each in listed:
        name, (words, colour) = abbreviate(each.symbol, HEADING_WIDTH), verdict(each)
        if each.failure:
            yield from (BLANK, text(f"{name}: NOT TRACED: {each.failure}", "yellow"))
            continue
        heading = f"{name}, one block of {format_block(each.block)} on {each.arch}: {words}"
        yield from (BLANK, text(heading, f"bold {colour}"))
        yield from () if each.conflict_free else details(each, ROWS_SHOWN)
        yield from notes(each.notes)
    if any(map(is_unsolved, listed)):
        yield from (BLANK, text(SOLVE_HINT))
    yield from last_notes(traces.notes)


def _describe_trace(trace: Trace) -> Iterator[Line]:
    words, colour = verdict(trace)
    yield text(
        f"{trace.kernel}, one block of {format_block(trace.block)} on {trace.arch}: {words}", colour
    )
    yield from details(trace)
    if is_unsolved(trace):
        yield from (BLANK, text(SOLVE_HINT))
    yield from last_notes(trace.notes)


def format_block(block: Threads) -> str:
    return format_shape(block).removesuffix("x1").removesuffix("x1")


def is_unsolved(trace: Trace) -> bool:
    return any(x.wavefronts > x.ideal and not (x.layout or x.obstacle) for x in trace.arrays)


def details(trace: Trace, most_rows: int | None = None) -> Iterator[Line]:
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
    reasons = [
        *(_describe_worst(x, x.array in untyped) for x in conflicted[:_EXPLAINED]),
        *(text(each, "yellow") for each in unknown),
    ]
    yield from [BLANK, *reasons] if reasons else []
    for array in trace.arrays:
        yield from [BLANK, *_describe_fix(array)] if array.layout or array.obstacle else []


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


def _describe_worst(access: TracedAccess, is_untyped: bool) -> Line:
    worst = access.worst
    assert worst is not None
    if worst.reason:
        return text(f"{access.name}: in warp {worst.warp}, {worst.reason}.")
    different = dict.fromkeys(worst.elements)
    elements = [f"{access.array}{''.join(f'[{k}]' for k in each)}" for each in different]
    unit = "bytes " if is_untyped else ""
    ending = f", at {unit}{format_first(elements, _ELEMENTS_SHOWN)}" if elements else "."
    return text(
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
