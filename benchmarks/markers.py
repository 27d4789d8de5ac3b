"""Tables in the manual, each between two comments of which the first has its name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs" / "reference"


def rewrite(tables: Mapping[str, str], file: str = "performance.md") -> None:
    page = DOCS / file
    text = page.read_text("utf-8")
    for name, content in tables.items():
        print(content, end="\n\n", flush=True)
        before, _, after = re.split(f"(?s)(<!-- {name} -->).*?(?=<!-- end -->)", text)
        text = f"{before}<!-- {name} -->\n{content}\n{after}"
    page.write_text(text, "utf-8")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def times(size: str) -> str:
    return size.replace("x", "\N{MULTIPLICATION SIGN}")
