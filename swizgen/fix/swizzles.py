"""This module proposes an XOR swizzle on every subscript of an array in CUDA source."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import partial

import numpy as np

from swizgen.arch import WORD
from swizgen.arithmetic import Array, is_power_of_two
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Const, Expr, Op, Var, substitute, variables
from swizgen.fix.candidates import Candidate, Edit, Pattern, Relocation
from swizgen.fix.editing import Change, Editor, is_primary, wrap
from swizgen.fix.xor import XorMap, apply_terms, find_maps
from swizgen.source.preprocessor import Span
from swizgen.source.ranges import ZERO
from swizgen.source.subscripts import Subscript, Subscripts, require_repeatable
from swizgen.source.syntax import Node, ObstacleError
from swizgen.trace.source_uses import Part

_MAX_INLINE = 4  # subscripts; more get a function


class _Form(Enum):
    """A form is a way to write a swizzle. A plain XOR hides adjacent loads from the compiler."""

    PLAIN = auto()
    KEEPS_RUNS = auto()  # an index's offset in its chunk is added after the swizzle
    SPLITS_SUMS = auto()  # and what a subscript adds to a chunk's start is passed by itself


def propose_swizzles(
    part: Part,
    subscripts: Subscripts,
    pattern: Pattern,
    size: int,
    editor: Editor,
    is_padded: bool = False,
) -> list[Candidate]:
    """Return swizzles for `size` bytes: the part's, or as many as the launch is known to have."""
    moved = [each for each in subscripts.found if not _is_origin(each)]
    pitches = {_find_view(each)[1] or 1 for each in moved}
    if len(pitches) > 1 and not all(map(is_power_of_two, pitches)):
        flat = min(moved, key=lambda each: _find_view(each)[1] or 0)
        raise ObstacleError(flat.nodes[0], "indexes it by rows of another length")
    found, obstacles, pitch = list[Candidate](), [], max(pitches, default=1)
    for saved, xor in find_maps(pattern, size, pitch, subscripts.period, subscripts.chunk):
        has_runs = any(_find_run(xor, each) for each in subscripts.found)
        layout = xor.describe(min(each.column.target.bytes for each in subscripts.found))
        for form in _Form if has_runs and pattern.widest > WORD else [_Form.PLAIN]:
            try:
                edits = tuple(_Writer(part, subscripts, xor, form, editor).write(is_padded))
            except ObstacleError as error:
                obstacles.append(error)
                continue
            relocate = _relocate(part.start - part.array.start, size, xor)
            if all(each.edits != edits for each in found):
                block = xor.map.block
                found.append(Candidate("swizzle", layout, saved, edits, relocate, block=block))
    if obstacles and not found:
        raise obstacles[0]
    return found


def _relocate(start: int, size: int, xor: XorMap) -> Relocation:
    def relocate(offsets: Array) -> Array:
        is_inside = (start <= offsets) & (offsets < start + size)
        return np.where(is_inside, start + xor.apply(abs(offsets - start)), offsets)

    return relocate


def _is_origin(subscript: Subscript) -> bool:
    """Return whether a subscript is always offset 0, which no linear map moves."""
    return not subscript.row and subscript.column.bytes == ZERO


def _find_view(subscript: Subscript) -> tuple[int, int | None]:
    """Return the bytes of an element and of a row, as a subscript sees them."""
    row = subscript.row or subscript.first_row
    return subscript.column.target.bytes, row.target.bytes if row else None


def _find_run(xor: XorMap, subscript: Subscript) -> int | None:
    """Return the elements in a chunk, if this subscript may pick any of them."""
    size, steps = subscript.column.target.bytes, subscript.column.bytes.multiple
    return xor.chunk // size if size < xor.chunk and steps % xor.chunk else None


def _name_array(part: Part) -> str:
    """Return an array's name; or for dynamic memory, that of the one pointer to its start."""
    last = (holder for each in part.uses.accesses for holder in each.path.holders[-1:])
    pointers = [*{(variable.name.text, offsets) for variable, offsets in last}]
    is_dynamic = part.array.dims is None and not part.region.name
    if is_dynamic and len(pointers) == 1 and pointers[0][1] == 0:
        return pointers[0][0]
    return part.find_declaration()[0].name.text


class _Writer:
    """A writer makes the edits for one swizzle, in one form."""

    def __init__(
        self, part: Part, subscripts: Subscripts, xor: XorMap, form: _Form, editor: Editor
    ) -> None:
        self.part, self.subscripts, self.xor, self.form = part, subscripts, xor, form
        self.editor, self.unit = editor, editor.unit
        self.found = [each for each in subscripts.found if not _is_origin(each)]
        self.views = {_find_view(each) for each in self.found}
        self.noun = _name_array(part)
        # These are each function's name and callers, by its axis and its view.
        self.helpers: dict[tuple[str, int, int | None], tuple[str, list[Node]]] = {}

    def write(self, is_padded: bool) -> Iterator[Edit]:
        changes = [each for subscript in self.found for each in self._change(subscript)]
        edits = self.editor.apply(changes)
        for (axis, size, row_bytes), (name, users) in self.helpers.items():
            yield self._define(axis, size, name, users, self.xor.list_terms(size, row_bytes))
        yield from (*self._assert_sizes(is_padded), *edits)

    def _change(self, subscript: Subscript) -> Iterator[Change]:
        view, column = _find_view(subscript), subscript.nodes[0]
        row = subscript.row or subscript.first_row
        nodes = {"row": row.amount, "col": column} if row and row.amount else {"index": column}
        terms = self.xor.list_terms(*view)
        for axis in [*terms]:
            expression = apply_terms(axis, terms)
            others = {name: nodes[name] for name in nodes.keys() & variables(expression) - {axis}}
            for each in others.values():
                require_repeatable(each)
            is_by_row = all(variables(each) == {"row"} for each in terms[axis])
            if axis == "col" and is_by_row and not subscript.row:
                continue  # row 0 is not swizzled
            if self._is_inline(terms):
                yield [column, *others.values()], partial(self._inline, terms["col"][0], nodes)
                continue
            if (axis, *view) not in self.helpers:
                self.helpers[axis, *view] = self._name_helper(axis, view[0]), []
            name, users = self.helpers[axis, *view]
            users.append(column)
            plus = self._find_split(subscript) if axis != "row" else []
            edit = partial(self._call, name, axis, len(others))
            yield [nodes[axis], *others.values(), *plus], edit

    def _name_helper(self, axis: str, size: int) -> str:
        parts = ["swizzle", self.noun.strip("_")]
        if len(sizes := {each for each, _ in self.views}) > 1 and size != min(sizes - {1}):
            parts.append(f"{size}b" if size > 1 else "byte")
        if axis == "row" or (axis == "index" and any(x == size and y for x, y in self.views)):
            parts.append(axis)
        name = self.editor.choose_name("_".join(parts))
        taken = [each for each, _ in self.helpers.values()]
        return f"{name}_{len(taken)}" if name in taken else name

    def _is_inline(self, terms: dict[str, list[Expr]]) -> bool:
        """Return whether the subscripts are few and plain enough to get `col ^ row` in place."""
        is_simple = [*terms] == ["col"] and [*map(variables, terms["col"])] == [{"row"}]
        nodes = [x for each in self.found for x in each.nodes if x]
        is_plain = all(len(self.unit.tokens[each.start - 1].path) == 1 for each in nodes)
        is_few = len(self.found) <= _MAX_INLINE and len(self.views) == 1
        return is_simple and is_plain and is_few and self.form is _Form.PLAIN

    def _inline(self, term: Expr, nodes: dict[str, Node], column: Span, row: Span) -> list[Edit]:
        text = self.unit.read_joined(row)
        rest = to_c(
            substitute(term, {"row": Var(text if is_primary(nodes["row"]) else f"({text})")})
        )
        parent = nodes["col"].parent
        is_bracketed = parent and parent.kind == "subscript_argument_list"
        if is_bracketed and self.unit.read(column) == "0":
            return [Edit(*column, rest)]
        opening, closing = ("", "") if is_primary(nodes["col"]) else "()"
        if not is_bracketed:
            return wrap(column, f"({opening}", f"{closing} ^ ({rest}))")
        return wrap(column, opening, f"{closing} ^ ({rest})")

    def _call(self, name: str, axis: str, count: int, own: Span, *rest: Span) -> list[Edit]:
        """Wrap an index in a call. `rest` is `count` other indices, and then a sum's operands."""
        others = [self.unit.read_joined(each) for each in rest[:count]]
        before, after = (
            ("", "".join(f", {x}" for x in others))
            if axis == "row"
            else ("".join(f"{x}, " for x in others), "")
        )
        split = [Edit(own.file, rest[-2].end, rest[-1].start, ", ")] if rest[count:] else []
        return [*wrap(own, f"{name}({before}", f"{after})"), *split]

    def _find_split(self, subscript: Subscript) -> Sequence[Node]:
        """Return the operands of a `+` between a multiple of the chunk and the rest."""
        run, node = _find_run(self.xor, subscript), subscript.nodes[0]
        while self.form is _Form.SPLITS_SUMS and run and node.get("left") and node.operator == "+":
            left = self.part.uses.types.integers.evaluate(node["left"], subscript.column.frame)
            if left.multiple % run == 0:
                is_written = all(
                    x.context in dict(self.unit.list_places(subscript.nodes[0]))
                    for y in node.operands
                    for x in self.unit.list_places(y)[:1]
                )
                return node.operands if is_written else []
            node = node["left"]
        return []

    def _define(
        self, axis: str, size: int, name: str, users: list[Node], terms: dict[str, list[Expr]]
    ) -> Edit:
        expression = apply_terms(axis, terms)
        parameters = [f"int {x}" for x in ("row", "col", "index") if x in variables(expression)]
        noun = {"row": "row", "col": "column", "index": "index" if size > 1 else "byte"}[axis]
        comment = f"The {noun} at which {self.noun} keeps an element, to avoid bank conflicts."
        body, low = [], self.xor.chunk // size - 1
        if self.form is not _Form.PLAIN and axis != "row" and low:
            comment += f"\nRuns of {low + 1} stay visibly adjacent, so that their accesses merge."
            rest: Expr = Var("low")
            body = [f"int low = {axis} & {low};", f"{axis} -= low;"]
            if self.form is _Form.SPLITS_SUMS:
                parameters.append("int offset = 0")
                rest = Op("&", (Var("offset"), Const(low)))
                body = [
                    f"offset += {axis} & {low};",
                    f"{axis} = ({axis} & ~{low}) + (offset & ~{low});",
                ]
            expression = Op("+", (expression, rest))
        body.append(f"return {to_c(expression)};")
        head = f"__device__ __forceinline__ int {name}({', '.join(parameters)})"
        return self.editor.define_before(users, comment, head, body)

    def _assert_sizes(self, is_padded: bool) -> Iterator[Edit]:
        """Where a constant gives a size that it rests on, make a wrong value fail to compile."""
        variable, declared = self.part.find_declaration()
        dims, block = variable.declarator.dims, self.xor.map.block
        needs: dict[Node, str] = {}
        for row in filter(None, (each.row or each.first_row for each in self.found)):
            if pitch := row.target.pitch:
                size, columns = row.target.size, row.target.dims[-1]
                is_exact = len(self.views) > 1 or size != min(self.views)[0]
                needs[pitch.node] = (
                    f"== {columns}"
                    if is_exact
                    else f"% {min(block // size, columns & -columns)} == 0"
                )
        has_rows = len(dims) > 1 and dims[-1] in needs
        if (outer := dims[-1 - has_rows] if dims else None) and outer not in needs:
            unit = declared.size * (declared.dims[-1] if has_rows else 1)
            if len(dims) > 1 and not has_rows:
                needs[outer] = f"== {declared.dims[-1]}"
            elif block > unit:
                needs[outer] = f"% {block // (unit & -unit)} == 0"
        named = {node: test for node, test in needs.items() if not self.editor.is_literal(node)}
        conditions = {node: f"{self.editor.quote_operand(node)} {x}" for node, x in named.items()}
        if is_padded and dims[-1] in conditions:  # its text is being changed
            row_type = variable.name.text + "[0]" * (len(dims) - 1)
            conditions[dims[-1]] = f"sizeof({row_type}) == {self.xor.pitch}"
        if self.subscripts.is_cast and (condition := self.editor.pin_element(variable, declared)):
            conditions[variable.name] = condition
        own = [x for node, x in conditions.items() if node in variable.declaration]
        placed = [(variable.name, " && ".join(dict.fromkeys(own)))] if own else []
        placed += [(node, x) for node, x in conditions.items() if node not in variable.declaration]
        for node, condition in placed:
            yield self.editor.assert_after(node, condition, f"swizzle of {variable.name.text}")
