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

_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
# The parser takes `float (*p)[32] = a;` for an assignment, unless it starts with a specifier.
_ROW_POINTER = re.compile(
    r"[;{}] (u?(char|short|int|long|float|double)(\d+(_t)?)?|unsigned|(__)?half2?|T) "
    r"\( [*&] (__restrict__ )?\w+ \) \["
)


@dataclass(eq=False, repr=False)
class Node:
    """A node has the `kind` that tree-sitter's grammar gives it, and its field's name as `role`."""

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

    @property
    def last_leaf(self) -> "Node":
        """This is the `x` of `a::x`."""
        return self.children[-1].last_leaf if self.children else self

    @property
    def consumer(self) -> "Node":
        """This is the parent; or for an argument, the call or the declarator that takes it."""
        parent = self.parent
        assert parent
        return parent.parent if parent.kind == "argument_list" and parent.parent else parent

    @property
    def is_address_of(self) -> bool:
        return self.kind == "pointer_expression" and self.operator == "&"

    @property
    def aliased(self) -> "Node | None":
        """This is the `x` of `&x`, or of a cast of `x` to a reference."""
        if cast := self.split_cast():
            return cast[1] if "&" in cast[0].words else None
        return self.operand(0) if self.is_address_of else None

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
        if function and function.kind == "template_function" and function.words[0] in _CASTS:
            return function["arguments"].operand(0), self["arguments"].operand(0)
        return None


class ObstacleError(Exception):
    """A node prevents a change of layout. The reason completes a sentence about its line."""

    def __init__(self, node: Node, reason: str) -> None:
        self.node, self.reason = node, reason


class Place(NamedTuple):
    """A place is text that expands to exactly one node, inside some macro calls and arguments."""

    context: tuple[Span, ...]
    span: Span


class SyntaxTree:
    """This is the tree of a preprocessed file, with the way back to the text of each node."""

    def __init__(self, source: Preprocessor) -> None:
        self.source, self.tokens, self.texts = source, source.tokens, source.texts
        self.root = parse_words([each.text for each in source.tokens])

    def list_places(self, node: Node) -> list[Place]:
        """Return where a node is written, from the outermost macro inwards."""
        head, tail, places = self.tokens[node.start].path, self.tokens[node.end - 1].path, []
        neighbours = node.start - 1, node.end
        before, after = (
            self.tokens[k].path if 0 <= k < len(self.tokens) else () for k in neighbours
        )
        for depth, (first, last) in enumerate(zip(head, tail, strict=False), 1):
            has_neighbour = before[:depth] == head[:depth] or after[:depth] == tail[:depth]
            if not has_neighbour and first.file == last.file:
                places.append(Place(head[: depth - 1], first._replace(end=last.end)))
            if first != last:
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

    def read_joined(self, span: Span) -> str:
        """Return some text on one line."""
        return " ".join(self.read(span).split())

    def quote(self, node: Node) -> str:
        """Return a node as it is written, on one line."""
        places = self.list_places(node)
        return self.read_joined(places[0].span) if places else " ".join(node.words)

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
    """Parse tokens as CUDA. A part that is malformed becomes a node of the kind `ERROR`."""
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
            if not is_leaf:
                stack.append((child, node.children[-1]))
    return root
