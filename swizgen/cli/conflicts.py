"""The reports of `analyze` and `solve`."""

from collections.abc import Iterator

from swizgen.api.analyze import Analysis
from swizgen.api.solve import Solution
from swizgen.banks.instructions import parse_op
from swizgen.banks.report import AccessCost, RequestCost, weighted
from swizgen.cli.lines import BLANK, Line, last_notes, layout_lines, table, text
from swizgen.solver.clash import Clash
from swizgen.words import counted, first_few, listed, ranges

_ELEMENTS_SHOWN = 4


def analysis(result: Analysis) -> Iterator[Line]:
    proof = result.proof
    if not proof.proved:
        verdict, colour = "BROKEN", "bold red"
    elif result.conflict_free:
        verdict, colour = "no conflicts", "green"
    else:
        verdict, colour = f"{result.wavefronts} wavefronts, where {result.ideal} would do", "yellow"
    yield from layout_lines(proof, verdict, colour)
    if proof.proved:
        yield text("One-to-one, in bounds, and aligned for every access.")
    for step in proof.steps:
        if not step.holds:
            yield text(step.claim, "red")
            yield from (text(f"  {reason}") for reason in step.reasons)
    yield BLANK
    rows = [(c.name, c.op, c.requests, _cell(c), c.ideal) for c in result.accesses]
    yield table(["access", "op"], ["requests", "wavefronts", "ideal"], rows)
    for cost in result.accesses:
        if cost.aligned and cost.fault:
            yield from (BLANK, text(f"{cost.name}: {cost.fault}"))
        elif cost.worst and cost.wavefronts != cost.ideal:
            yield from (BLANK, *_worst(cost.name, cost.worst))
    if not result.conflict_free:
        yield from (
            BLANK,
            text("`swizgen solve` finds the best layout, and `swizgen show` draws it."),
        )
    yield from last_notes(result.notes)


def solution(result: Solution) -> Iterator[Line]:
    if result.optimal:
        verdict, colour = f"optimal over {result.family}", "green"
    else:
        verdict, colour = "the best found, not proved optimal", "yellow"
    extra = "" if result.layout.spare_bytes else ", with no extra memory"
    yield from layout_lines(result.proof, verdict + extra, colour)
    yield BLANK
    yield _comparison(result)
    yield BLANK
    yield text(_padding(result))
    if not result.optimal:
        yield text(
            f"The search for the fewest wavefronts, among {result.family}, was not exhaustive. "
            f"No layout takes fewer than {result.lower_bound} wavefronts."
        )
    if result.clash:
        yield from (BLANK, *_clash(result.clash, result.lower_bound != result.ideal))
    yield from last_notes(result.notes)


def _comparison(result: Solution) -> Line:
    others = {"row-major": result.row_major, "given": result.given, "padded": result.padding}
    sides = {name: side for name, side in others.items() if side} | {"solved": result}
    weighed = any(cost.weight != 1 for cost in result.accesses)
    rows: list[list[object]] = []
    for at, cost in enumerate(result.accesses):
        cells = [_cell(s.accesses[at]) if s.proof.bijective else "-" for s in sides.values()]
        rows.append([cost.name, cost.op, *[f"{cost.weight:g}"] * weighed, *cells, cost.ideal])
    if len(rows) > 1:
        sums = ["-" if side.wavefronts is None else side.wavefronts for side in sides.values()]
        rows.append(["total", "", *[""] * weighed, *sums, result.ideal])
    return table(["access", "op"], [*["weight"] * weighed, *sides, "ideal"], rows)


def _padding(result: Solution) -> str:
    if not all(parse_op(cost.op).lanes for cost in result.accesses):
        return "TMA and wgmma have no lanes to count. They rule out padding."
    if result.padding is None:
        return "No padding is possible: vectors run across the ends of rows."
    if weighted(result.padding.accesses) >= weighted(result.row_major.accesses):
        return "No padding does better than row-major."
    layout = result.padding.layout
    share = layout.spare_bytes / (layout.bytes - layout.spare_bytes)
    extra = f"{counted(layout.spare_bytes, 'extra byte')} ({share:.1%})"
    return f"The best padding is {layout.notation}, at {extra}."


def _clash(clash: Clash, impossible: bool) -> Iterator[Line]:
    others, names = clash.accesses[1:], listed(map(repr, clash.accesses))
    who = f"{names} clash" if others else f"{names} clashes with itself"
    reach = "is out of a swizzle's reach" if clash.proved else "was not reached"
    reach = "is out of reach" if impossible else reach
    yield text(f"The ideal {reach}: {who}.", "yellow")
    yield text(clash.reason)
    if others and not clash.smallest:
        yield text("There were too many smaller sets to try them all.")
    if clash.remedies:
        yield text(f"To free {'them' if others else 'it'}:")
        yield from (text(f"  - {remedy}") for remedy in clash.remedies)


def _worst(name: str, worst: RequestCost) -> Iterator[Line]:
    when = "".join(f", {variable} = {value}" for variable, value in worst.loop.items())
    yield text(
        f"{name}: request {worst.request} (warp {worst.warp}{when}) "
        f"takes {worst.wavefronts} wavefronts for an ideal of {worst.ideal}."
    )
    yield text(
        f"  In phase {worst.phase}, lanes {ranges(worst.lanes)} meet in bank {worst.bank}, "
        f"at {first_few([*dict.fromkeys(worst.elements)], _ELEMENTS_SHOWN)}"
    )


def _cell(cost: AccessCost) -> object:
    if cost.wavefronts is not None:
        return cost.wavefronts
    return "misaligned" if not cost.aligned else "-" if cost.in_bounds else "out of bounds"
