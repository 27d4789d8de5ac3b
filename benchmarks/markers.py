"""Tables in docs/performance.md, each between two comments of which the first has its name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def rewrite(tables: Mapping[str, str]) -> None:
    page = DOCS / "performance.md"
    text = page.read_text("utf-8")
    for name, content in tables.items():
        print(content, end="\n\n")
        text = re.sub(f"(?s)(<!-- {name} -->).*?(<!-- end -->)", f"\\1\n{content}\n\\2", text)
    page.write_text(text, "utf-8")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
