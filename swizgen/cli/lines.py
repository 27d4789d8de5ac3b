"""The pieces that every report is made of."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from swizgen.proof.result import Proof
from swizgen.words import printable

Line = Text | Table

BLANK = Text()

_METHODS = {"symbolic": "symbolically, over GF(2)", "enumeration": "by enumeration"}


def headline(proof: Proof) -> Iterator[Line]:
    verdict, colour = ("proved", "green") if proof.proved else ("refuted", "red")
    yield from layout_lines(proof, f"{verdict} {_METHODS[proof.method]}", colour)


def layout_lines(proof: Proof, verdict: str, colour: str) -> Iterator[Line]:
    layout = proof.layout
    yield text(f"{layout.tile}, {layout.notation}: {verdict}", colour)
    yield text(f"offset = {layout.expression}")
    names = [proof.cute, proof.tma and f"tma:{proof.tma}"]
    others = [name for name in names if name and name != layout.notation]
    same = f"; the same map as {' and '.join(others)}" if others else ""
    stages = f" in {layout.stages} stages" if layout.stages > 1 else ""
    gaps = f", of which {layout.spare_bytes:,} hold no element" if layout.spare_bytes else ""
    yield text(f"{layout.bytes:,} bytes of shared memory{stages}{gaps}{same}")
    if proof.is_for_tma:
        yield text(f"tensor map: {proof.tensor_map}")


def notes(sentences: Iterable[str]) -> Iterator[Line]:
    return (text(f"note: {sentence}", "yellow") for sentence in sentences)


def last_notes(sentences: Sequence[str]) -> list[Line]:
    return [BLANK, *notes(sentences)] if sentences else []


def table(labels: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    right = (Column(header, justify="right") for header in numbers)
    result = Table(*labels, *right, box=None, pad_edge=False)
    for row in rows:
        result.add_row(*(text("" if cell is None else str(cell)) for cell in row))
    return result


def text(words: str, style: str = "") -> Text:
    """Names and paths are shown as they are: never as markup, and never as control codes."""
    return Text(printable(words), style)


def print_lines(lines: Iterable[Line], stderr: bool = False) -> None:
    # The terminal wraps long lines by itself, which keeps an expression whole when it is copied.
    console = Console(stderr=stderr, soft_wrap=True, width=10_000)
    for line in lines:
        console.print(line)
