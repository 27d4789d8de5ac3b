"""This module proposes an XOR swizzle on every subscript of an array in CUDA source."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf

from swizgen.arithmetic import is_power_of_two
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Const, Expr, Op, Var, substitute, variables
from swizgen.fix.candidates import Candidate, Edit, Pattern, Relocation
from swizgen.fix.editing import Change, Editor, is_primary, wrap
from swizgen.fix.xor import XorMap, apply_terms, find_maps
from swizgen.source.preprocessor import Span
from swizgen.source.subscripts import Subscript, Subscripts
from swizgen.source.syntax import Node, ObstacleError
from swizgen.trace.source_uses import Part

_MAX_INLINE = 4  # subscripts; more get a function
_IMPURE = "update_expression", "assignment_expression", "subscript_expression", "pointer_expression"
_PURE_CALL = re.compile(r"min|max|int|unsigned|static_cast")


def propose_swizzles(
    part: Part, subscripts: Subscripts, pattern: Pattern, size: int, editor: Editor
) -> list[Candidate]:
    """`size` is the part's, or for dynamic memory as much as the launch is known to have."""
    moved = [each for each in subscripts.found if not _is_origin(each)]
    pitches = {_find_view(each)[1] or 1 for each in moved}
    if len(pitches) > 1 and not all(map(is_power_of_two, pitches)):
        flat = min(moved, key=lambda each: _find_view(each)[1] or 0)
        raise ObstacleError(flat.nodes[0], "indexes it by rows of another length")
    found, obstacles = [], []
    for saved, xor in find_maps(
        pattern, size, max(pitches, default=1), subscripts.period, subscripts.chunk
    ):
        merges = (
            any(_find_run(xor, each) is not None for each in subscripts.found)
            and pattern.widest > 4
        )
        for keeps_runs in (False, True)[: 1 + merges]:
            writer = _Writer(part, subscripts, xor, keeps_runs, editor)
            try:
                edits = tuple(writer.write())
            except ObstacleError as error:
                obstacles.append(error)
                continue
            layout = xor.describe(min(each.column.target.bytes for each in subscripts.found))
            notes = (
                f"The launch's dynamic shared memory must be a multiple of {xor.block} bytes.",
            )
            is_open = part.array.dims is None and part.region.size == inf
            relocate = _relocate(part, xor)
            found.append(
                Candidate(
                    "swizzle",
                    layout,
                    saved,
                    edits,
                    relocate,
                    notes=notes * is_open,
                )
            )
    if obstacles and not found:
        raise obstacles[0]
    return found


def _relocate(part: Part, xor: XorMap) -> Relocation:
    start, size = part.start - part.array.start, part.end - part.start
    return lambda x: x + ((start <= x) & (x < start + size)) * (xor(abs(x - start)) - (x - start))


def _is_origin(subscript: Subscript) -> bool:
    """No linear map moves offset 0."""
    return not subscript.row and subscript.column.bytes.value == 0


def _find_view(subscript: Subscript) -> tuple[int, int | None]:
    """Return the bytes of an element and of a row, as a subscript sees them."""
    row = subscript.row or subscript.first_row
    return subscript.column.target.bytes, row.target.bytes if row else None


def _find_run(xor: XorMap, subscript: Subscript) -> int | None:
    """Return the elements in a chunk, if this subscript may pick any of them."""
    size, steps = subscript.column.target.bytes, subscript.column.bytes.multiple
    return xor.chunk // size if size < xor.chunk and steps % xor.chunk else None


class _Writer:
    """With `keeps_runs`, an index's offset in its chunk is added after the swizzle.

    Otherwise the compiler no longer sees that neighbours are adjacent, and stops merging them.
    """

    def __init__(
        self, part: Part, subscripts: Subscripts, xor: XorMap, keeps_runs: bool, editor: Editor
    ) -> None:
        self.part, self.subscripts, self.xor, self.keeps_runs = part, subscripts, xor, keeps_runs
        self.editor, self.unit = editor, editor.unit
        self.found = [each for each in subscripts.found if not _is_origin(each)]
        self.views = {_find_view(each) for each in self.found}
        self.stem = "swizzle_" + re.sub(r"\W", "_", part.find_declaration()[0].name.text.strip("_"))
        holders = [x.name.text for each in part.uses.accesses for x, _ in each.path.holders[-1:]]
        if part.array.dims is None and not part.region.name and len(set(holders)) == 1:
            self.stem = f"swizzle_{holders[0]}"
        self.helpers: dict[tuple[str, int, int | None], tuple[str, list[Node]]] = {}

    def write(self) -> Iterator[Edit]:
        changes = [each for subscript in self.found for each in self._change(subscript)]
        edits = self.editor.apply(changes)
        for (axis, *view), (name, users) in self.helpers.items():
            yield self._define(axis, name, users, self.xor.list_terms(*view))  # type: ignore[arg-type]
        yield from (*self._assert_sizes(), *edits)

    def _change(self, subscript: Subscript) -> Iterator[Change]:
        view, column = _find_view(subscript), subscript.nodes[0]
        row = subscript.row or subscript.first_row
        nodes = {"row": row.index, "col": column} if row and row.index else {"index": column}
        terms = self.xor.list_terms(*view)
        for axis in [*terms]:
            expression = apply_terms(axis, terms)
            others = {name: nodes[name] for name in nodes.keys() & variables(expression) - {axis}}
            for each in others.values():
                _require_pure(each)
            if (
                axis == "col"
                and not subscript.row
                and variables(expression) == {"col", "row"}
                and all(variables(x) == {"row"} for x in terms[axis])
            ):
                continue  # row 0 is not swizzled
            if self._is_inline(terms):
                yield [column, *others.values()], partial(self._inline, terms["col"][0], nodes)
                continue
            if (axis, *view) not in self.helpers:
                suffix = (
                    "_row"
                    if axis == "row"
                    else f"_{view[0]}b"
                    if len({x for x, _ in self.views}) > 1
                    else ""
                )
                suffix += "_flat" if axis == "index" and any(rows for _, rows in self.views) else ""
                taken = [name for name, _ in self.helpers.values()]
                name = self.editor.choose_name(self.stem + suffix)
                self.helpers[axis, *view] = f"{name}_{len(taken)}" if name in taken else name, []
            name, users = self.helpers[axis, *view]
            users.append(column)
            plus = self._find_split(subscript) if axis != "row" else []
            yield (
                [nodes[axis], *others.values(), *plus],
                partial(self._call, name, axis, len(others)),
            )

    def _is_inline(self, terms: dict[str, list[Expr]]) -> bool:
        """A few plain subscripts get `col ^ row` in place."""
        is_simple = [*terms] == ["col"] and [*map(variables, terms["col"])] == [{"row"}]
        nodes = [x for each in self.found for x in each.nodes if x]
        is_plain = all(len(self.unit.tokens[each.start - 1].path) == 1 for each in nodes)
        is_few = len(self.found) <= _MAX_INLINE and len(self.views) == 1 and not self.keeps_runs
        return is_simple and is_plain and is_few

    def _inline(self, term: Expr, nodes: dict[str, Node], column: Span, row: Span) -> list[Edit]:
        text = " ".join(self.unit.read(row).split())
        rest = to_c(
            substitute(term, {"row": Var(text if is_primary(nodes["row"]) else f"({text})")})
        )
        opening, closing = ("", "") if is_primary(nodes["col"]) else "()"
        if (parent := nodes["col"].parent) and parent.kind != "subscript_argument_list":
            return wrap(column, f"({opening}", f"{closing} ^ ({rest}))")
        return wrap(column, opening, f"{closing} ^ ({rest})")

    def _call(self, name: str, axis: str, count: int, own: Span, *rest: Span) -> list[Edit]:
        others = [" ".join(self.unit.read(each).split()) for each in rest[:count]]
        before, after = (
            ("", "".join(f", {x}" for x in others))
            if axis == "row"
            else ("".join(f"{x}, " for x in others), "")
        )
        split = [Edit(own.file, rest[-2].end, rest[-1].start, ", ")] if rest[count:] else []
        return [*wrap(own, f"{name}({before}", f"{after})"), *split]

    def _find_split(self, subscript: Subscript) -> Sequence[Node]:
        """Return the operands of the `+` between a multiple of the chunk and the rest, if there is one."""
        run, node = _find_run(self.xor, subscript), subscript.nodes[0]
        while self.keeps_runs and run and node.kind == "binary_expression" and node.operator == "+":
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
        self, axis: str, name: str, users: list[Node], terms: dict[str, list[Expr]]
    ) -> Edit:
        expression = apply_terms(axis, terms)
        parameters = [f"int {x}" for x in ("row", "col", "index") if x in variables(expression)]
        noun = {"row": "row", "col": "column", "index": "index"}[axis]
        comment = f"The {noun} at which an element of {self.part.name} is stored, swizzled to avoid bank conflicts."
        body = [f"return {to_c(expression)};"]
        size = next(key[1] for key, (each, _) in self.helpers.items() if each == name)
        if self.keeps_runs and axis != "row" and (low := self.xor.chunk // size - 1):
            parameters.append("int offset = 0")
            comment += f"\nEach run of {low + 1} stays visibly adjacent, so that the compiler merges it into one access."
            total = Op("+", (expression, Op("&", (Var("offset"), Const(low)))))
            body = [
                f"offset += {axis} & {low};",
                f"{axis} = ({axis} & ~{low}) + (offset & ~{low});",
                f"return {to_c(total)};",
            ]
        head = f"__device__ __forceinline__ int {name}({', '.join(parameters)})"
        return self.editor.define_before(users, comment, head, body)

    def _assert_sizes(self) -> Iterator[Edit]:
        """Where a constant gives a size that the swizzle rests on, make another value fail to compile."""
        variable, declared = self.part.find_declaration()
        dims, block = variable.declarator.dims, self.xor.block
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
        conditions = {
            node: f"{self.unit.quote(node) if is_primary(node) else f'({self.unit.quote(node)})'} {test}"
            for node, test in needs.items()
            if not self.editor.is_literal(node)
        }
        if self.subscripts.is_cast and (condition := self.editor.pin_element(variable, declared)):
            conditions[variable.name] = condition
        own = [x for node, x in conditions.items() if node in variable.declaration]
        placed = [(variable.name, " && ".join(dict.fromkeys(own)))] if own else []
        placed += [(node, x) for node, x in conditions.items() if node not in variable.declaration]
        for node, condition in placed:
            yield self.editor.assert_after(
                node, condition, f"the swizzle of {variable.name.text} needs this"
            )


def _require_pure(node: Node) -> None:
    """A subscript that is written twice must have no effect, and must read no array."""
    for each in node.walk():
        is_call = each.kind == "call_expression" and not _PURE_CALL.fullmatch(each.words[0])
        if is_call or each.kind in _IMPURE:
            raise ObstacleError(node, "has a subscript that cannot be evaluated twice")
