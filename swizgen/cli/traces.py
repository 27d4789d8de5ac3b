"""This module prints the report of `trace`."""

from collections.abc import Iterator

from swizgen.cli.lines import BLANK, Line, last_notes, table, text
from swizgen.text import format_first, format_ranges, format_shape, pluralize
from swizgen.trace.report import Trace, TracedAccess, TracedArray

_EXPLAINED = 3  # this many accesses are explained: those with the most excess wavefronts
_ELEMENTS_SHOWN = 3


def lines(trace: Trace) -> Iterator[Line]:
    block = format_shape(trace.block).removesuffix("x1").removesuffix("x1")
    verdict, colour = _verdict(trace)
    yield text(f"{trace.kernel}, one block of {block} on {trace.arch}: {verdict}", colour)
    if trace.accesses:
        yield BLANK
        rows = [(x.name, x.array, x.op, x.bytes, *_counts(x)) for x in trace.accesses]
        yield table(["line", "array", "op"], ["bytes", "requests", "wavefronts", "ideal"], rows)
    conflicted = sorted(filter(_excess, trace.accesses), key=_excess, reverse=True)
    unknown = dict.fromkeys(f"{x.name}: {x.unknown}." for x in trace.accesses if x.unknown)
    details = [
        *map(_describe_worst, conflicted[:_EXPLAINED]),
        *(text(each, "yellow") for each in unknown),
    ]
    yield from [BLANK, *details] if details else []
    for array in trace.arrays:
        yield from [BLANK, *_describe_fix(array)] if array.paste or array.obstacle else []
    if any(x.wavefronts > x.ideal and not (x.paste or x.obstacle) for x in trace.arrays):
        yield from (BLANK, text("--solve finds the best layout for each array."))
    yield from last_notes(trace.notes)


def _counts(access: TracedAccess) -> tuple[object, object, object]:
    return ("?", "?", "?") if access.unknown else (access.requests, access.wavefronts, access.ideal)


def _verdict(trace: Trace) -> tuple[str, str]:
    wavefronts, ideal = trace.counted
    if not trace.accesses:
        return "no shared accesses", "green"
    verdict = f"{wavefronts} wavefronts, where {ideal} would do"
    if trace.complete:
        return (verdict, "yellow") if wavefronts > ideal else ("no conflicts", "green")
    missed = sum(bool(each.unknown) for each in trace.accesses)
    rest = f"; the rest take {verdict}" if wavefronts > ideal else "; the rest have no conflicts"
    return (
        f"{missed} of {len(trace.accesses)} accesses are UNKNOWN{rest if ideal else ''}",
        "yellow",
    )


def _excess(access: TracedAccess) -> int:
    return (access.wavefronts or 0) - (access.ideal or 0)


def _describe_worst(access: TracedAccess) -> Line:
    worst = access.worst
    assert worst is not None
    different = dict.fromkeys(worst.elements)
    elements = [f"{access.array}{''.join(f'[{k}]' for k in each)}" for each in different]
    ending = f", at {format_first(elements, _ELEMENTS_SHOWN)}" if elements else "."
    return text(
        f"{access.name}: in warp {worst.warp}, lanes {format_ranges(worst.lanes)} "
        f"conflict in bank {worst.bank}{ending}"
    )


def _describe_fix(array: TracedArray) -> Iterator[Line]:
    dims = "".join(f"[{dim}]" for dim in array.shape) if array.shape is not None else "[]"
    declared = f"{array.type or 'char'} {array.name}{dims}"
    if array.paste:
        optimality = f"optimal over {array.family}" if array.optimal else "not proved optimal"
        bound = f", for an ideal of {array.ideal}" if array.solved != array.ideal else ""
        gain = f"{array.solved} wavefronts instead of {array.wavefronts}{bound}"
        yield text(f"{declared}: {array.notation} takes {gain}; {optimality}", "green")
        yield text("Make every use of it go through this, and trace it again:")
        yield text(f"  {array.paste}")
    else:
        yield text(f"{declared}: there is no swizzle, since {array.obstacle}", "yellow")
    yield from map(text, array.notes)
    if padding := array.padding:
        elements = pluralize(padding.elements, "element")
        yield text(f"Padding each row by {elements} takes {padding.wavefronts} wavefronts.")
