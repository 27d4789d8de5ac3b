"""Results as text for a terminal. Each leads with the answer."""

import json
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from swizgen.api.bench import Benchmark
from swizgen.api.emit import Emission
from swizgen.api.verify import Verification
from swizgen.proof.steps import Proof

Result = Proof | Emission | Verification | Benchmark
Line = Text | Table

_METHODS = {"symbolic": "symbolically, over GF(2)", "enumeration": "by enumeration"}
_BLANK = Text()


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict()))
        return
    match result:
        case Proof():
            _print(_proof(result))
        case Emission():
            _print(_emission(result))
        case Verification():
            _print(_verification(result))
        case Benchmark():
            _print(_benchmark(result))


def print_error(error: Exception) -> None:
    _print(map(_text, str(error).split("\n")), stderr=True)


def _proof(proof: Proof) -> Iterator[Line]:
    yield from _headline(proof)
    for number, step in enumerate(proof.steps, 1):
        yield _BLANK
        mark, style = ("", "bold") if step.holds else ("FAILS. ", "bold red")
        yield _text(f"{number}. {mark}{step.claim}", style)
        yield from (_text(f"   {reason}") for reason in step.reasons)


def _headline(proof: Proof) -> Iterator[Line]:
    layout = proof.layout
    verdict, colour = ("proved", "green") if proof.proved else ("refuted", "red")
    yield _text(f"{layout.tile}, {layout.notation}: {verdict} {_METHODS[proof.method]}", colour)
    yield _text(f"offset = {layout.expression}")
    names = [proof.cute, proof.tma and f"tma:{proof.tma}"]
    others = [name for name in names if name and name != layout.notation]
    same = f"; the same map as {' and '.join(others)}" if others else ""
    gaps = f", of which {layout.spare_bytes:,} hold no element" if layout.spare_bytes else ""
    yield _text(f"{layout.bytes:,} bytes of shared memory{gaps}{same}")


def _emission(emission: Emission) -> Iterator[Line]:
    yield from _headline(emission.proof)
    if emission.accesses:
        yield _BLANK
        yield _table(
            ["access", "op"],
            ["requests", "wavefronts", "ideal"],
            [(c.name, c.op, c.requests, c.wavefronts, c.ideal) for c in emission.accesses],
        )
    yield _BLANK
    yield from _notes(emission.notes)
    yield from (_text(f"wrote {path}") for path in emission.files)


def _verification(verification: Verification) -> Iterator[Line]:
    checks = verification.checks
    passed = sum(not check.faults for check in checks)
    headline = f"{passed} of {len(checks)} passed on {verification.device}"
    yield _text(headline, "green" if verification.passed else "red")
    yield _BLANK
    yield _table(
        ["name", "design", "layout read back"],
        ["shapes", "faults"],
        [(c.name, c.design, c.layout, c.cases, len(c.faults)) for c in checks],
    )
    for check in checks:
        subject = f"{check.name} ({check.design})" if check.design else check.name
        yield from (_text(f"{subject}: {fault}", "red") for fault in check.faults)


def _benchmark(benchmark: Benchmark) -> Iterator[Line]:
    m, n = benchmark.size
    yield _text(f"{benchmark.kernel} of {m}x{n} {benchmark.dtype} on {benchmark.device}", "bold")
    yield _BLANK
    rows = []
    for t in benchmark.timings:
        speed = f"{t.of_copy:.3f}", f"{t.gb_per_s:.0f}", f"{t.seconds * 1e6:.1f}"
        rows.append((t.name, t.layout, t.shared_bytes, t.wavefronts, t.ideal, *speed))
    yield _table(["", "layout"], ["shared", "wavefronts", "ideal", "of copy", "GB/s", "us"], rows)
    yield from _notes(benchmark.notes)


def _notes(notes: Iterable[str]) -> Iterator[Line]:
    return (_text(f"note: {note}", "yellow") for note in notes)


def _table(
    labels: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[object]]
) -> Table:
    right = (Column(header, justify="right") for header in numbers)
    table = Table(*labels, *right, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_text("" if cell is None else str(cell)) for cell in row))
    return table


def _text(text: str, style: str = "") -> Text:
    """Names and paths are shown as they are: never as markup, and never as control codes."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)


def _print(lines: Iterable[Line], stderr: bool = False) -> None:
    # The terminal wraps long lines by itself, which keeps an expression whole when it is copied.
    console = Console(stderr=stderr, soft_wrap=True, width=10_000)
    for line in lines:
        console.print(line)
