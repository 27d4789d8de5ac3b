"""Results as text for a terminal. Each leads with the answer."""

import json
from collections.abc import Iterator

from swizgen.api.analyze import Analysis
from swizgen.api.bench import Benchmark
from swizgen.api.emit import Emission
from swizgen.api.show import Picture
from swizgen.api.solve import Solution
from swizgen.api.verify import Replay, Verification
from swizgen.cli import conflicts, picture, traces
from swizgen.cli.lines import BLANK, Line, headline, last_notes, notes, print_lines, table, text
from swizgen.proof.names import Comparison
from swizgen.proof.result import Proof
from swizgen.trace.report import Trace
from swizgen.words import joined

Reported = Proof | Analysis | Picture | Emission | Verification | Benchmark | Trace

_DIALECTS = {
    "c": "C",
    "cute": "CuTe, on elements",
    "cute_bytes": "CuTe, on bytes",
    "gluon": "Gluon",
    "triton": "Triton",
    "tma": "TMA",
}


def print_result(result: Reported, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict()))
        return
    match result:
        case Proof():
            print_lines(_proof(result))
        case Solution():
            print_lines(conflicts.solution(result))
        case Analysis():
            print_lines(conflicts.analysis(result))
        case Picture():
            print_lines(picture.lines(result))
        case Emission():
            print_lines(_emission(result))
        case Verification():
            print_lines(_verification(result))
        case Benchmark():
            print_lines(_benchmark(result))
        case Trace():
            print_lines(traces.lines(result))


def print_refutation(proof: Proof, command: str) -> None:
    """The JSON of a command that a failed proof has stopped."""
    own = {"verify": Verification.blank() | {"passed": False}, "bench": Benchmark.blank()}
    found = Emission(proof) if command == "emit" else proof
    print(json.dumps(own.get(command, {}) | found.to_dict()))


def print_error(message: str) -> None:
    print_lines(map(text, message.split("\n")), stderr=True)


def _proof(proof: Proof) -> Iterator[Line]:
    if proof.against:
        yield from (*_comparison(proof.layout.notation, proof.against), BLANK)
    yield from headline(proof)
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
        stage = " of stage 1" * bool(against.stage)
        where = f"{notation} puts it at {ours}, and {other} at {theirs}"
        yield text(f"The layouts DIFFER, first at {against.element}{stage}: {where}.", "bold red")
    yield from notes(against.notes)


def _notations(proof: Proof) -> Iterator[Line]:
    """A dialect that has no equal says why. The other notations are only special cases."""
    for key, notation in proof.notations.items():
        label = _DIALECTS[key]
        if notation:
            detail = f"   ({proof.tensor_map})" if key == "tma" else ""
            yield text(f"   {label:<20}{notation}{detail}")
        elif key in proof.inexpressible:
            yield text(f"   {label:<20}none. {proof.inexpressible[key]}", "dim")


def _emission(emission: Emission) -> Iterator[Line]:
    proof = emission.proof
    yield from [text("No shared memory is used.")] if proof is None else headline(proof)
    if emission.accesses:
        yield BLANK
        yield table(
            ["access", "op"],
            ["requests", "wavefronts", "ideal"],
            [(c.name, c.op, c.requests, c.wavefronts, c.ideal) for c in emission.accesses],
        )
    yield BLANK
    yield from notes(emission.notes)
    yield from (text(f"wrote {path}") for path in emission.files)


def _verification(verification: Verification) -> Iterator[Line]:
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
        yield text(f"{replay.when} solving: {replay.notation}", "bold")
        rows = []
        for t in replay.accesses:
            measured = None if t.measured is None else f"{t.measured:.1f}"
            timed = f"{t.compared} of {t.requests}"
            rows.append((t.name, t.op, timed, t.predicted, measured, verdicts[t.agrees]))
        yield table(["access", "op"], ["requests", "predicted cycles", "measured", ""], rows)
    timings = replays[-1].accesses if replays else ()
    left_out = [f"{t.name}: {t.not_comparable}." for t in timings if t.not_comparable]
    yield from last_notes(left_out)


def _benchmark(benchmark: Benchmark) -> Iterator[Line]:
    size = joined(benchmark.size)
    yield text(f"{benchmark.kernel} of {size} {benchmark.dtype} on {benchmark.device}", "bold")
    yield BLANK
    rows, counted = [], any(t.tflops for t in benchmark.timings)
    for t in benchmark.timings:
        speed = [f"{t.of_copy:.3f}", t.of_peer and f"{t.of_peer:.3f}", f"{t.gb_per_s:.0f}"]
        speed += [*[t.tflops and f"{t.tflops:.1f}"] * counted, f"{t.seconds * 1e6:.1f}"]
        rows.append((t.name, t.notation, t.shared_bytes, t.wavefronts, t.ideal, *speed))
    speeds = ["of copy", "of best peer", "GB/s", *["TFLOP/s"] * counted, "us"]
    yield table(["", "layout"], ["shared", "wavefronts", "ideal", *speeds], rows)
    yield from notes(benchmark.notes)
