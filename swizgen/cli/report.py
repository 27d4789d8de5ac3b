"""Results as text for a terminal. Each report leads with the answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from swizgen.banks.model import parse_op
from swizgen.banks.report import AccessCost, RequestCost, weighted_wavefronts
from swizgen.cli.lines import BLANK, Line, clean_verdict, last_notes, notes, table, text, written
from swizgen.text import format_first, format_ranges, format_shape, join_words, pluralize

if TYPE_CHECKING:  # a command imports only its own result
    from swizgen import Analysis, Benchmark, Emission, Proof, Solution, Verification
    from swizgen.api.verify import Replay
    from swizgen.proof.result import Comparison
    from swizgen.solver.clash import Clash

_METHODS = {"symbolic": "symbolically, over GF(2)", "enumeration": "by enumeration"}

_ELEMENTS_SHOWN = 4

_NOTATION_LABELS = {
    "c": "C",
    "cute": "CuTe, on elements",
    "cute_bytes": "CuTe, on bytes",
    "cute_stages": "CuTe, with stages",
    "gluon": "Gluon",
    "triton": "Triton",
    "tma": "TMA",
}


def _proof_headline(proof: Proof) -> Iterator[Line]:
    verdict, colour = ("proved", "green") if proof.proved else ("refuted", "red")
    yield from _layout_lines(proof, f"{verdict} {_METHODS[proof.method]}", colour)


def _layout_lines(proof: Proof, verdict: str, colour: str) -> Iterator[Line]:
    layout = proof.layout
    yield text(f"{layout.tile}, {layout.notation}: {verdict}", colour)
    yield text(f"offset = {layout.expression}")
    names = [proof.cute, proof.tma and f"tma:{proof.tma}"]
    others = [name for name in names if name and name != layout.notation]
    same = f"; the same map as {' and '.join(others)}" if others else ""
    stages = f" in {layout.stages} stages" if layout.stages > 1 else ""
    gaps = f", of which {layout.extra_bytes:,} hold no element" if layout.extra_bytes > 0 else ""
    yield text(f"{layout.bytes:,} bytes of shared memory{stages}{gaps}{same}")
    if proof.is_for_tma:
        yield text(f"tensor map: {proof.tensor_map}")


def analysis_lines(result: Analysis) -> Iterator[Line]:
    proof = result.proof
    if not proof.proved:
        verdict, colour = "BROKEN", "bold red"
    elif result.conflict_free:
        verdict, colour = clean_verdict(each.accuracy for each in result.accesses)
    else:
        verdict, colour = f"{result.wavefronts} wavefronts, where {result.ideal} would do", "yellow"
    yield from _layout_lines(proof, verdict, colour)
    if proof.proved:
        yield text("One-to-one, in bounds, and aligned for every access.")
    for step in proof.steps:
        if not step.holds:
            yield text(step.claim, "red")
            yield from (text(f"  {reason}") for reason in step.reasons)
    yield BLANK
    rows = [(c.name, c.op, c.requests, _wavefronts_cell(c), c.ideal) for c in result.accesses]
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


def solution_lines(result: Solution) -> Iterator[Line]:
    if result.optimal:
        verdict, colour = f"optimal over {result.family}", "green"
    else:
        verdict, colour = "the best found, not proved optimal", "yellow"
    extra = "" if result.layout.extra_bytes else ", with no extra memory"
    yield from _layout_lines(result.proof, verdict + extra, colour)
    yield BLANK
    yield _baseline_table(result)
    yield BLANK
    for given, solved in zip((result.given or result).accesses, result.accesses, strict=True):
        if (given.op, given.bytes) != (solved.op, solved.bytes):
            old, new = (f"{x.op} of {pluralize(x.bytes, 'byte')}" for x in (given, solved))
            yield text(f"{given.name} is {old} in the given layout, and {new} in the solved one.")
    if result.given and result.given.proof.proved and result.given.wavefronts is not None:
        given_cost, solved_cost = (weighted_wavefronts(x.accesses) for x in (result.given, result))
        if given_cost <= solved_cost and result.given.layout.bytes <= result.layout.bytes:
            yield text("The given layout takes no more wavefronts or memory, so keep it.")
    yield text(_padding(result))
    if not result.optimal:
        yield text(
            f"The search for the fewest wavefronts, among {result.family}, was not exhaustive. "
            f"No layout takes fewer than {result.lower_bound} wavefronts."
        )
    if result.clash:
        yield from (BLANK, *_clash(result.clash, result.lower_bound != result.ideal))
    yield from last_notes(result.notes)


def _baseline_table(result: Solution) -> Line:
    plain = result.row_major.layout.notation
    plain = plain if plain in ("row-major", "column-major") else "unswizzled"
    others = {plain: result.row_major, "given": result.given, "padded": result.padding}
    sides = {name: side for name, side in others.items() if side} | {"solved": result}
    rows: list[list[object]] = []
    for at, cost in enumerate(result.accesses):
        cells = [
            _wavefronts_cell(s.accesses[at]) if s.proof.bijective else "-" for s in sides.values()
        ]
        rows.append([cost.name, cost.op, f"{cost.weight:g}", *cells, cost.ideal])
    if len(rows) > 1:
        sums = ["-" if side.wavefronts is None else side.wavefronts for side in sides.values()]
        rows.append(["total", "", "", *sums, result.ideal])
    if any(cost.weight != 1 for cost in result.accesses):
        return table(["access", "op"], ["weight", *sides, "ideal"], rows)
    return table(["access", "op"], [*sides, "ideal"], [row[:2] + row[3:] for row in rows])


def _padding(result: Solution) -> str:
    if not all(parse_op(cost.op).lanes for cost in result.accesses):
        return "TMA and the tensor cores have no lanes to count. They rule out padding."
    if result.padding is None:
        return "No padding is possible: vectors run across the ends of rows."
    padded, plain = (weighted_wavefronts(x.accesses) for x in (result.padding, result.row_major))
    if padded >= plain:
        return "No padding does better than row-major."
    layout = result.padding.layout
    share = layout.extra_bytes / (layout.bytes - layout.extra_bytes)
    extra = f"{pluralize(layout.extra_bytes, 'extra byte')} ({share:.1%})"
    return f"The best padding is {layout.notation}, at {extra}."


def _clash(clash: Clash, impossible: bool) -> Iterator[Line]:
    others, names = clash.accesses[1:], join_words(map(repr, clash.accesses))
    who = f"{names} clash" if others else f"{names} clashes with itself"
    reach = "is out of a swizzle's reach" if clash.proved else "was not reached"
    reach = "is out of reach" if impossible else reach
    yield text(f"The ideal {reach}: {who}.", "yellow")
    yield text(clash.reason)
    if others and not clash.smallest:
        yield text("There were too many smaller sets to try them all.")
    if clash.remedies:
        yield text(f"To free {'them' if others else 'it'}:")
        yield from (text(f"  - {fix}") for fix in clash.remedies)


def _worst(name: str, worst: RequestCost) -> Iterator[Line]:
    when = "".join(f", {variable} = {value}" for variable, value in worst.loop.items())
    elements = format_first([*dict.fromkeys(worst.elements)], _ELEMENTS_SHOWN)
    yield text(
        f"{name}: request {worst.request} (warp {worst.warp}{when}) "
        f"takes {worst.wavefronts} wavefronts for an ideal of {worst.ideal}."
    )
    if worst.reason:
        yield text(f"  {worst.reason.capitalize()}.")
        return
    yield text(
        f"  In phase {worst.phase}, lanes {format_ranges(worst.lanes)} "
        f"conflict in bank {worst.bank}, at {elements}"
    )


def _wavefronts_cell(cost: AccessCost) -> object:
    if cost.wavefronts is not None:
        return cost.wavefronts
    return "misaligned" if not cost.aligned else "-" if cost.in_bounds else "out of bounds"


def proof_lines(proof: Proof) -> Iterator[Line]:
    if proof.against:
        yield from (*_comparison(proof.layout.notation, proof.against), BLANK)
    yield from _proof_headline(proof)
    for number, step in enumerate(proof.steps, 1):
        yield BLANK
        mark, style = ("", "bold") if step.holds else ("FAILS. ", "bold red")
        yield text(f"{number}. {mark}{step.claim}", style)
        yield from (text(f"   {reason}") for reason in step.reasons)
    if proof.proved:
        yield from (BLANK, text("The same map, as --layout reads it:", "bold"), *_notations(proof))
    yield from last_notes(proof.notes)


def _comparison(notation: str, against: Comparison) -> Iterator[Line]:
    other = against.other.notation
    if against.offsets is None:
        yield text(f"{notation} and {other} are the same map.", "green")
    else:
        ours, theirs = against.offsets
        stage = " of stage 1" if against.stage else ""
        where = f"{notation} puts it at {ours}, and {other} at {theirs}"
        yield text(f"The layouts DIFFER, first at {against.element}{stage}: {where}.", "bold red")
    yield from notes(against.notes)


def _notations(proof: Proof) -> Iterator[Line]:
    """List the equivalents. Where CuTe, Gluon or TMA has none, say why."""
    for key, notation in proof.notations.items():
        label = _NOTATION_LABELS[key]
        if notation:
            detail = f"   ({proof.tensor_map})" if key == "tma" else ""
            yield text(f"   {label:<20}{notation}{detail}")
        elif key in proof.inexpressible:
            yield text(f"   {label:<20}none. {proof.inexpressible[key]}", "dim")


def emission_lines(emission: Emission) -> Iterator[Line]:
    proof = emission.proof
    yield from [text("No shared memory is used.")] if proof is None else _proof_headline(proof)
    if emission.accesses:
        yield BLANK
        yield table(
            ["access", "op"],
            ["requests", "wavefronts", "ideal"],
            [(c.name, c.op, c.requests, c.wavefronts, c.ideal) for c in emission.accesses],
        )
    yield from [BLANK] if emission.notes or emission.files else []
    yield from notes(emission.notes)
    yield from written(emission.files, emission.unchanged)


def verification_lines(verification: Verification) -> Iterator[Line]:
    checks = verification.checks
    passed = sum(not check.faults for check in checks)
    verdict = f"{passed} of {len(checks)} passed on {verification.device}"
    compared = [t.agrees for each in verification.replays for t in each.accesses if t.compared]
    if compared:
        verdict += f"; {sum(map(bool, compared))} of {len(compared)} timings agree with the model"
    yield text(verdict, "green" if verification.passed else "red")
    yield BLANK
    yield table(
        ["name", "design", "layout read back", "filled by"],
        ["shapes", "faults"],
        [
            (c.name, c.design, c.notation, ", ".join(c.filled_by), c.cases, len(c.faults))
            for c in checks
        ],
    )
    for check in checks:
        subject = f"{check.name} ({check.design})" if check.design else check.name
        yield from (text(f"{subject}: {fault}", "red") for fault in check.faults)
    yield from notes(verification.notes)
    yield from _replays(verification.replays)


def _replays(replays: tuple[Replay, ...]) -> Iterator[Line]:
    verdicts = {True: "agrees", False: "DISAGREES", None: "not comparable"}
    for replay in replays:
        yield BLANK
        name = f"{replay.name}, " if len({each.name for each in replays}) > 1 else ""
        yield text(f"{name}{replay.when} solving: {replay.notation}", "bold")
        rows = []
        for t in replay.accesses:
            measured = None if t.measured is None else f"{t.measured:.1f}"
            timed = f"{t.compared} of {t.requests}"
            rows.append((t.name, t.op, timed, t.predicted, measured, verdicts[t.agrees]))
        yield table(["access", "op"], ["requests", "predicted cycles", "measured", ""], rows)
    timings = (x for last in {each.name: each for each in replays}.values() for x in last.accesses)
    left_out = [f"{t.name}: {t.not_comparable}." for t in timings if t.not_comparable]
    yield from last_notes(left_out)


def benchmark_lines(benchmark: Benchmark) -> Iterator[Line]:
    size = format_shape(benchmark.size)
    yield text(f"{benchmark.kernel} of {size} {benchmark.dtype} on {benchmark.device}", "bold")
    yield BLANK
    rows, has_flops = [], any(t.tflops for t in benchmark.timings)
    for t in benchmark.timings:
        speed = [f"{t.of_copy:.3f}", t.of_peer and f"{t.of_peer:.3f}", f"{t.gb_per_s:.0f}"]
        if has_flops:
            speed.append(t.tflops and f"{t.tflops:.1f}")
        tile = t.notation, t.shared_bytes, t.wavefronts, t.ideal
        rows.append((t.name, *tile, *speed, f"{t.seconds * 1e6:.1f}"))
    speeds = ["of copy", "of baseline", "GB/s", *(["TFLOP/s"] if has_flops else []), "us"]
    yield table(["", "layout"], ["shared", "wavefronts", "ideal", *speeds], rows)
    yield from notes(benchmark.notes)
