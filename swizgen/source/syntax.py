"""This module parses preprocessed tokens, and finds where each node of the tree was written."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from swizgen.sass.lines import SourceLine
from swizgen.source.preprocessor import Preprocessor, Span

CASTS = ("static_cast", "reinterpret_cast", "const_cast")
# The parser takes `float (*p)[32] = a;` for an assignment, unless it starts with a specifier.
_ROW_POINTER = re.compile(
    r"[;{}] (u?(char|short|int|long|float|double)(\d+(_t)?)?|unsigned|(__)?half2?|T) "
    r"\( [*&] (__restrict__ )?\w+ \) \["
)


@dataclass(eq=False, repr=False)
class Node:
    """`kind` and `role` are as tree-sitter's grammar for C++ names nodes and their fields."""

    kind: str
    role: str | None
    parent: "Node | None"
    start: int  # the number of its first token
    end: int
    text: str  # of a leaf
    is_named: bool
    children: list["Node"] = field(default_factory=list)

    def get(self, role: str) -> "Node | None":
        return next((each for each in self.children if each.role == role), None)

    def __getitem__(self, role: str) -> "Node":
        if child := self.get(role):
            return child
        raise ObstacleError(self, "could not be parsed")

    def __contains__(self, other: "Node") -> bool:
        return self.start <= other.start and other.end <= self.end

    @property
    def operands(self) -> list["Node"]:
        return [each for each in self.children if each.is_named]

    def operand(self, index: int) -> "Node":
        """Return one operand. Code that only other builds compile may be malformed, and lack it."""
        if index < len(operands := self.operands):
            return operands[index]
        raise ObstacleError(self, "could not be parsed")

    @property
    def operator(self) -> str:
        return found.text if (found := self.get("operator")) else ""

    @property
    def words(self) -> list[str]:
        return [each.text for each in self.walk() if not each.children]

    @property
    def bare(self) -> "Node":
        """This is the node inside any parentheses."""
        is_wrapped = self.kind in ("parenthesized_expression", "condition_clause")
        return self.operands[-1].bare if is_wrapped and self.operands else self

    def walk(self) -> Iterator["Node"]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.children)

    def ancestors(self, *kinds: str) -> Iterator["Node"]:
        node = self.parent
        while node:
            if not kinds or node.kind in kinds:
                yield node
            node = node.parent

    def enclosing(self, *kinds: str) -> "Node | None":
        return next(self.ancestors(*kinds), None)

    def split_cast(self) -> tuple["Node", "Node"] | None:
        """Return the type and the operand of a cast, in C's form or in one of C++'s."""
        if self.kind == "cast_expression":
            return self["type"], self["value"]
        function = self.get("function")
        if function and function.kind == "template_function" and function.words[0] in CASTS:
            return function["arguments"].operand(0), self["arguments"].operand(0)
        return None


class ObstacleError(Exception):
    """A node prevents a change of layout. The reason completes a sentence about its line."""

    def __init__(self, node: Node, reason: str) -> None:
        self.node, self.reason = node, reason


class Place(NamedTuple):
    """A node is all of this text, as it is read inside these macro calls and arguments."""

    context: tuple[Span, ...]
    span: Span


class SyntaxTree:
    def __init__(self, source: Preprocessor) -> None:
        self.source, self.tokens, self.texts = source, source.tokens, source.texts
        self.root = parse_words([each.text for each in source.tokens])

    def list_places(self, first: Node, last: Node | None = None) -> list[Place]:
        """Return where a node, or a run of them, is written: from the outermost macro inwards."""
        start, end = first.start, (last or first).end
        head, tail, places = self.tokens[start].path, self.tokens[end - 1].path, []
        before, after = (
            self.tokens[k].path if 0 <= k < len(self.tokens) else () for k in (start - 1, end)
        )
        for depth, (a, b) in enumerate(zip(head, tail, strict=False)):
            is_part = (
                before[: depth + 1] == head[: depth + 1] or after[: depth + 1] == tail[: depth + 1]
            )
            if not is_part and a.file == b.file:
                places.append(Place(head[:depth], a._replace(end=b.end)))
            if a != b:
                break
        return places

    @cached_property
    def contexts(self) -> dict[tuple[str, int], set[tuple[Span, ...]]]:
        """This has, for the text at each position, every context that it is read in."""
        found = defaultdict(set)
        for token in self.tokens:
            for depth, span in enumerate(token.path):
                found[span.file, span.start].add(token.path[:depth])
        return found

    def read(self, span: Span) -> str:
        return self.texts[span.file][span.start : span.end]

    def quote(self, node: Node) -> str:
        """Return a node as it is written, on one line."""
        places = self.list_places(node)
        return " ".join(self.read(places[0].span).split() if places else node.words)

    def name_macro(self, number: Node) -> tuple[str, Node] | None:
        """Return the innermost macro with no parameters that a number is in, and its expansion."""
        path = self.tokens[number.start].path
        for depth in reversed(range(len(path) - 1)):
            if (name := self.read(path[depth])) in self.source.constants:
                inside = [
                    k for k in (number, *number.ancestors()) if self._is_under(k, path[: depth + 1])
                ]
                return name, inside[-1]
        return None

    def _is_under(self, node: Node, context: tuple[Span, ...]) -> bool:
        ends = self.tokens[node.start], self.tokens[node.end - 1]
        return all(each.path[: len(context)] == context for each in ends)

    def is_written_zero(self, node: Node | None) -> bool:
        return bool(node and self.quote(node.bare) == "0" and self.list_places(node.bare))

    def find_line(self, span: Span) -> SourceLine:
        return SourceLine(span.file, self.texts[span.file].count("\n", 0, span.start) + 1)

    def locate(self, node: Node) -> SourceLine:
        return self.find_line(self.tokens[min(node.start, len(self.tokens) - 1)].path[0])

    def explain(self, error: ObstacleError) -> str:
        return f"{self.locate(error.node).short} {error.reason}."


def parse_words(words: list[str]) -> Node:
    import tree_sitter
    import tree_sitter_cuda

    encoded = [each.encode(errors="replace") for each in words]
    for at in (k for k, each in enumerate(words) if each == "(" and k > 1):
        if _ROW_POINTER.match(" ".join(words[at - 2 : at + 6])):
            encoded[at - 1] = b"register " + encoded[at - 1]
    for at in (k for k, each in enumerate(words) if each == "operator"):
        if (name := "".join(words[at + 1 : at + 3])) in ("()", "[]"):  # the parser takes no space
            encoded[at + 1 : at + 3] = name.encode(), b""
    starts = [*accumulate((len(each) + 1 for each in encoded), initial=0)]
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
    root = Node("translation_unit", None, None, 0, len(words), "", True)
    stack = [(parser.parse(b" ".join(encoded)).root_node, root)]
    while stack:
        parsed, node = stack.pop()
        for number, child in enumerate(parsed.children):
            start = bisect_right(starts, child.start_byte) - 1
            is_leaf = not child.child_count or child.type.endswith("_literal")
            text = (child.text or b"").decode(errors="replace") if is_leaf else ""
            role, end = parsed.field_name_for_child(number), bisect_left(starts, child.end_byte)
            node.children.append(Node(child.type, role, node, start, end, text, child.is_named))
            stack += [] if is_leaf else [(child, node.children[-1])]
    return root
