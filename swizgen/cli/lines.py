"""The lines and tables that every report is made of."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from swizgen.text import escape_controls

Line = Text | Table

BLANK = Text()


def notes(sentences: Iterable[str]) -> Iterator[Line]:
    return (text(f"note: {sentence}", "yellow") for sentence in sentences)


def last_notes(sentences: Sequence[str]) -> list[Line]:
    return [BLANK, *notes(sentences)] if sentences else []


def clean_verdict(accuracies: Iterable[str | None]) -> tuple[str, str]:
    """Return the verdict and its colour, for accesses that all have their ideal."""
    if set(accuracies) <= {"exact"}:
        return "no conflicts", "green"
    return "no conflicts on the shared side; the source of cp.async is not known", "yellow"


def written(files: Sequence[Path], unchanged: Sequence[Path]) -> Iterator[Line]:
    return (text(f"{'unchanged' if path in unchanged else 'wrote'} {path}") for path in files)


def table(labels: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    right = (Column(header, justify="right") for header in numbers)
    result = Table(*labels, *right, box=None, pad_edge=False)
    for row in rows:
        result.add_row(*(text("" if cell is None else str(cell)) for cell in row))
    return result


def text(words: str, style: str = "") -> Text:
    """Return a line that shows names and paths as they are: never as markup or control codes."""
    return Text(escape_controls(words), style)


def print_lines(lines: Iterable[Line], stderr: bool = False) -> None:
    # The terminal wraps long lines by itself, which keeps an expression whole when it is copied.
    console = Console(stderr=stderr, soft_wrap=True, width=10_000)
    for line in lines:
        console.print(line)


def print_error(message: str) -> None:
    print_lines(map(text, message.split("\n")), stderr=True)
