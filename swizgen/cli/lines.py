"""The lines and tables that every report is made of."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from io import StringIO
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from swizgen.text import escape_controls

Line = Text | Table

BLANK = Text()

# The terminal wraps long lines by itself, which keeps an expression whole when it is copied.
_UNWRAPPED: dict[str, Any] = {"soft_wrap": True, "width": 10_000}

_CSS = {"bold": "font-weight: bold", "dim": "opacity: 0.6", "green": "color: #2da44e"}
_CSS |= {"yellow": "color: #bf8700", "red": "color: #e5534b"}
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset text between two $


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
    left = (Column(text(header)) for header in labels)
    right = (Column(text(header), justify="right") for header in numbers)
    result = Table(*left, *right, box=None, pad_edge=False)
    for row in rows:
        result.add_row(*(text("" if cell is None else str(cell)) for cell in row))
    return result


def text(words: str, style: str = "") -> Text:
    """Return a line that shows names and paths as they are: never as markup or control codes."""
    return Text(escape_controls(words), style)


def print_lines(lines: Iterable[Line], stderr: bool = False) -> None:
    console = Console(stderr=stderr, **_UNWRAPPED)
    for line in lines:
        console.print(line)


def to_text(lines: Iterable[Line]) -> str:
    console = Console(
        file=(file := StringIO()), color_system=None, force_jupyter=False, **_UNWRAPPED
    )
    for line in lines:
        console.print(line)
    return file.getvalue().rstrip("\n")


def to_html(lines: Iterable[Line]) -> str:
    """Return a report for a notebook. Styles are attributes, so that none leaks into the page."""
    parts = (_table_html(line) if isinstance(line, Table) else _text_html(line) for line in lines)
    style = "font-family: monospace; white-space: pre-wrap"
    return f'<div class="{_NO_MATH}" style="{style}">{"".join(parts)}</div>'


def _text_html(line: Text) -> str:
    style = "; ".join(_CSS[word] for word in str(line.style).split() if word in _CSS)
    return f'<div style="{style}">{escape(line.plain) or "&nbsp;"}</div>'


def _table_html(table: Table) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        pairs = zip(table.columns, cells, strict=True)
        return "".join(
            f'<{tag} style="text-align: {column.justify}">{escape(str(cell))}</{tag}>'
            for column, cell in pairs
        )

    head = row("th", (column.header for column in table.columns))
    body = (row("td", cells) for cells in zip(*(x.cells for x in table.columns), strict=True))
    return f"<table>{''.join(f'<tr>{each}</tr>' for each in (head, *body))}</table>"


def print_error(message: str) -> None:
    print_lines(map(text, message.split("\n")), stderr=True)
