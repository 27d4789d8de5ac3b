"""This module turns changes to the syntax tree into edits of the text, in the code's own style."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path

from swizgen.fix.candidates import Edit
from swizgen.source.kernels import KernelSource
from swizgen.source.preprocessor import PREDEFINED, Span
from swizgen.source.scopes import NAMESPACES, Variable
from swizgen.source.sizes import Type
from swizgen.source.syntax import Node, ObstacleError

_SOURCE_FOLDERS = "src", "source", "csrc", "kernels", "include"
_FOREIGN = re.compile(r"(?i)(third|3rd)[-_]?party|extern(al)?|vendor(ed)?|_?deps")
_SUFFIXES = ".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc", ".inl"
_MAX_SEARCHED, _MAX_WALKED = 5000, 100_000  # source files and all files, in search of includers
_COMMENT = re.compile(r"(?s)/\*.*?\*/|//[^\r\n]*")
_BLANK_OR_DIRECTIVE = re.compile(r"(?m)^[^\S\n]*(#(.*\\\r?\n)*.*)?\n")
_PRIMARY = (
    *("identifier", "qualified_identifier", "number_literal", "parenthesized_expression"),
    *("field_expression", "call_expression", "subscript_expression"),
)
_STATEMENTS = (
    *("declaration", "field_declaration", "expression_statement"),
    *("type_definition", "alias_declaration"),
)
_WIDTH = 100

# A change gives the edits for some nodes, from their spans in one piece of text.
Change = tuple[Sequence[Node], Callable[..., Sequence[Edit]]]


def find_project(file: Path) -> Path:
    """Return a file's repository; or with none, its folder, or the one above a folder like src."""
    folder = file.parent
    default = folder.parent if folder.name in _SOURCE_FOLDERS else folder
    return next((each for each in file.parents if (each / ".git").exists()), default)


def _includes(text: str, header: Path) -> bool:
    return header.name in text and bool(
        re.search(rf'include\s*[<"](.*/)?{re.escape(header.name)}', text)
    )


def wrap(span: Span, before: str, after: str) -> list[Edit]:
    edits = (
        Edit(span.file, span.start, span.start, before),
        Edit(span.file, span.end, span.end, after),
    )
    return [each for each in edits if each.text]


def overwrite(span: Span, text: str) -> list[Edit]:
    return [Edit(*span, text)]


def is_primary(node: Node) -> bool:
    return node.kind in _PRIMARY


class Editor:
    """An editor writes edits, and raises ObstacleError if one would also change something else."""

    def __init__(self, source: KernelSource) -> None:
        self.source, self.unit, self.main = source, source.unit, source.sources.main.path
        self.project = find_project(self.main)

    def apply(self, changes: Sequence[Change]) -> list[Edit]:
        """Make each change in the outermost macro whose every expansion wants the same edit."""
        options, wanted = [[*self._list_options(*each)] for each in changes], defaultdict(set)
        for context, span, edits in (each for own in options for each in own):
            wanted[span, edits].add(context)
        chosen = list[Edit]()
        for (nodes, _), own in zip(changes, options, strict=True):
            contexts = self.unit.contexts
            agreed = [(x, y) for _, x, y in own if wanted[x, y] == contexts[x.file, x.start]]
            if not agreed:
                raise ObstacleError(nodes[0], "uses it through a macro that has other uses too")
            home = self.unit.locate(nodes[0]).file  # a header's macro is seldom for one array
            span, edits = min(agreed, key=lambda each: each[0].file != home)
            self.require_editable(span.file, nodes[0], self._name_macro(span))
            chosen += edits
        return [*dict.fromkeys(chosen)]

    def _name_macro(self, span: Span) -> list[str]:
        """Return the macro whose definition has this text, if there is one."""
        before = re.sub(r"\\[^\S\n]*\n", "", self.unit.texts[span.file][: span.start])
        return re.findall(r"^\W*#\s*define\s+(\w+)", before.rpartition("\n")[2])

    def _list_options(
        self, nodes: Sequence[Node], edit: Callable[..., Sequence[Edit]]
    ) -> Iterator[tuple[tuple[Span, ...], Span, tuple[Edit, ...]]]:
        """Yield each context in which all the nodes are written, with the edits to make there."""
        places = [dict(self.unit.list_places(each)) for each in nodes]
        by_text = [
            {(x[:-1], x[-1:] and x[-1].file): span for x, span in each.items()} for each in places
        ]
        for context, span in places[0].items():
            # The arguments of one call are written side by side, though each has its own context.
            key = context[:-1], context[-1:] and context[-1].file
            others = [
                x.get(context) or y.get(key) for x, y in zip(places[1:], by_text[1:], strict=True)
            ]
            if all(others) and span.file != PREDEFINED:
                yield context, span, tuple(edit(span, *others))

    def require_editable(self, file: str, node: Node, names: Collection[str] = ()) -> None:
        """Raise ObstacleError unless `names`, or with none the node's function, may change."""
        path = Path(file)
        if path != self.main and (file == PREDEFINED or not self._is_in_project(path)):
            raise ObstacleError(
                node, f"would have to change {path.name}, which is not in your project"
            )
        function = self.unit.find_function(node)
        if node in self.source.function.node and not names:
            return
        changed = {*names} if names or not function else {function.name}
        includers = self._list_includers(path) if changed else []
        dependents = self.unit.list_dependents(changed) if includers else set()
        for other, text in includers:
            if dependents & set(re.findall(r"\w+", text)):
                raise ObstacleError(node, f"would have to change, and {other.name} may use it too")

    def _is_in_project(self, path: Path) -> bool:
        if not path.is_relative_to(self.project):
            return False
        folders = [each for each in path.parents if self.project in each.parents]
        return not any(_FOREIGN.fullmatch(x.name) or (x / ".git").exists() for x in folders)

    def _list_includers(self, header: Path) -> list[tuple[Path, str]]:
        """Return the other files that may include a header, directly or not, with their text."""
        if self._other_files is None:
            if header == self.main and header.suffix == ".cu":  # which is seldom included
                return []
            reason = "is in a project that is too large to search for other users of its headers"
            raise ObstacleError(self.source.function.node, reason)
        reached, found = [header], []
        for included in reached:
            own = (Path(x) for x, text in self.unit.texts.items() if _includes(text, included))
            others = [(x, y) for x, y in self._other_files if _includes(y, included)]
            found += [each for each in others if each[0] not in reached]
            reached += {*own, *(x for x, _ in others)} - set(reached)
        return found

    @cached_property
    def _other_files(self) -> list[tuple[Path, str]] | None:
        """These are the project's source files outside this unit, or None if they are too many."""
        found, walked = list[Path](), 0
        for folder, folders, names in os.walk(self.project):
            folders[:] = sorted(x for x in folders if x[0] != "." and not _FOREIGN.fullmatch(x))
            found += [Path(folder, each) for each in sorted(names) if each.endswith(_SUFFIXES)]
            walked += len(names) + 1
            if len(found) > _MAX_SEARCHED or walked > _MAX_WALKED:
                return None
        others = (
            x for x in found if str(x.resolve()) not in self.unit.texts and os.access(x, os.R_OK)
        )
        return [(each, each.read_text("latin-1")) for each in others if each.is_file()]

    def choose_name(self, stem: str) -> str:
        """Return a name that neither this source nor a file that includes it has."""
        names = (f"{stem}{k}" if k > 1 else stem for k in count(1))
        includers = self._list_includers(self.main) if self._other_files else []
        texts = [*self.unit.texts.values(), *(text for _, text in includers)]
        return next(x for x in names if not any(x in text for text in texts))

    def quote_operand(self, node: Node) -> str:
        text = self.unit.quote(node)
        return text if is_primary(node) else f"({text})"

    def is_literal(self, node: Node) -> bool:
        """Return whether a node is written in numbers, so that no constant can change it."""
        tokens = self.unit.tokens[node.start : node.end]
        return all(len(each.path) == 1 and not each.text.isidentifier() for each in tokens)

    def pin_element(self, variable: Variable, declared: Type) -> str | None:
        """Return a condition on an array's element size, if a template or a name gives the type."""
        specifier = variable.declaration["type"]
        is_named = self.unit.resolve(specifier) or len(self.unit.tokens[specifier.start].path) > 1
        return f"sizeof({self.unit.quote(specifier)}) == {declared.size}" if is_named else None

    def assert_after(self, node: Node, condition: str, subject: str) -> Edit:
        """Assert what `subject`, such as `swizzle of tile`, needs."""
        return self._add_after(node, f'static_assert({condition}, "the {subject} needs this");')

    def comment_after(self, node: Node, sentence: str) -> Edit:
        return self._add_after(node, f"/* {sentence} */")

    def _add_after(self, node: Node, line: str) -> Edit:
        """Add a line after the declaration that a node is in."""
        statement = node.enclosing(*_STATEMENTS)
        if not statement:
            raise ObstacleError(node, "gives its size where that cannot be asserted")
        first, last = (self.unit.tokens[k].path[0] for k in (statement.start, statement.end - 1))
        self.require_editable(last.file, node)
        text = self.unit.texts[last.file]
        rest = re.compile(r"[^\S\r\n]*(//[^\r\n]*)?(?=[\r\n])").match(text, last.end)
        if not rest:
            return Edit(last.file, last.end, last.end, f" {line}")
        line = re.sub(r"^/\*(.*) \*/$", r"//\1", line)
        return Edit(last.file, rest.end(), rest.end(), f"\n{self._find_indent(first)}{line}")

    def define_before(
        self, users: Sequence[Node], comment: str, head: str, body: Sequence[str]
    ) -> Edit:
        """Define a device function ahead of its first caller, and of that one's comment."""
        span, at = self._find_insertion(users)
        margin = self._find_indent(span)
        lines = [
            *(f"// {x}" for x in comment.split("\n")),
            *self._format_function(head, body, margin),
        ]
        added = "".join(f"{margin}{each}\n" for each in lines)
        before = self.unit.texts[span.file][:at].removeprefix("\ufeff")
        newlines = before[len(before.rstrip()) :].count("\n")
        lead = "\n" * max(2 - newlines, 0) if before.strip() else ""  # to leave a blank line
        return Edit(span.file, at, at, f"{lead}{added}\n")

    def _find_insertion(self, users: Sequence[Node]) -> tuple[Span, int]:
        """Return the start of the definition that a function must precede, and where it goes."""
        first = min(users, key=lambda each: each.start)
        top = next(
            x
            for x in first.ancestors()
            if x.parent and x.parent.kind in NAMESPACES and all(each in x.parent for each in users)
        )
        span = self.unit.tokens[top.start].path[0]
        self.require_editable(span.file, self.source.function.node)
        for file, start, end in self.unit.source.conditionals:  # from the outermost in
            written = (self.unit.tokens[each.start].path[0] for each in users)
            has_all = all(x.file == file and start <= x.start < end for x in written)
            if file == span.file and start <= span.start < end and not has_all:
                span = span._replace(start=start)
                break
        text = self.unit.texts[span.file]
        earlier = (x.path[0] for x in reversed(self.unit.tokens[: top.start]))
        ends = (x.end for x in earlier if x.file == span.file and x.end <= span.start)
        gap = next(ends, int(text.startswith("\ufeff")))
        # It goes after the last blank line or directive; or else after the line of the last token.
        masked = _COMMENT.sub(lambda found: "/" * len(found[0]), text[gap : span.start])
        if breaks := [*_BLANK_OR_DIRECTIVE.finditer(masked)]:
            return span, gap + breaks[-1].end()
        return span, gap + masked.find("\n") + 1 if gap else 0

    def _format_function(self, head: str, body: Sequence[str], margin: str) -> list[str]:
        """Return a function's lines, with the kernel's own indent and style of braces."""
        start = self.source.function.node["body"].start
        brace, statement = (self.unit.tokens[start + k].path[0] for k in (0, 1))
        indent = self._find_indent(statement).removeprefix(margin) or "  "
        is_allman = not self._read_line_start(brace).strip()
        short = f"{head} {{ {body[0]} }}"
        if len(body) == 1 and len(margin + short) <= _WIDTH and not is_allman:
            return [short]
        opening = [head, "{"] if is_allman else [f"{head} {{"]
        return [*opening, *(indent + each for each in body), "}"]

    def _find_indent(self, span: Span) -> str:
        line = self._read_line_start(span)
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _read_line_start(self, span: Span) -> str:
        return self.unit.texts[span.file][: span.start].rpartition("\n")[2]
