"""This module parses a Python file, and finds where its nodes are in the text."""

import ast
import re
import tokenize
from collections.abc import Iterator
from io import BytesIO
from itertools import accumulate
from pathlib import Path

from swizgen.fix.candidates import Edit
from swizgen.source.files import SourceFile
from swizgen.source.preprocessor import Span


class PythonSource:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        encoding = tokenize.detect_encoding(BytesIO(content).readline)[0].removesuffix("-sig")
        self.file = SourceFile(path, content.decode(encoding), encoding)
        self.tree = ast.parse(content)
        text = self.file.text.removeprefix("\ufeff")
        self._lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", text)
        self._starts = [*accumulate(map(len, self._lines), initial=len(self.file.text) - len(text))]

    def find_span(self, node: ast.expr) -> Span:
        ends = (node.lineno, node.col_offset), (node.end_lineno or 1, node.end_col_offset or 0)
        start, end = (
            self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())
            for line, column in ends
        )
        return Span(str(self.file.path), start, end)

    def quote(self, node: ast.expr) -> str:
        _, start, end = self.find_span(node)
        return self.file.text[start:end]

    def locate(self, node: ast.expr | ast.stmt) -> str:
        return f"{self.file.path.name}:{node.lineno}"

    def list_calls(self, name: str, parameters: str) -> Iterator[dict[str, ast.expr]]:
        """Yield the arguments of each call to that name, by parameter."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name:
                yield bind_call(node, parameters)

    def replace_numbers(self, nodes: list[ast.expr], numbers: tuple[int, ...]) -> tuple[Edit, ...]:
        pairs = zip(nodes, map(str, numbers), strict=True)
        return tuple(Edit(*self.find_span(x), new) for x, new in pairs if self.quote(x) != new)


def bind_call(call: ast.Call, parameters: str) -> dict[str, ast.expr]:
    named = {each.arg: each.value for each in call.keywords if each.arg}
    return dict(zip(parameters.split(), call.args, strict=False)) | named


def read_integers(nodes: list[ast.expr | None]) -> list[int] | None:
    """Return the nodes' values, if each is written as a number."""
    found = [x.value for x in nodes if isinstance(x, ast.Constant) and type(x.value) is int]
    return found if len(found) == len(nodes) else None
