"""This module finds all that must grow with an array's rows, and checks that nothing else would.

Every offset is split into whole rows and a column. Padding keeps an access right if its column
stays inside the row, and each expression that stands for rows grows with them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from math import inf
from typing import NamedTuple

from swizgen.source.integers import BoundExpr, Frame, strip_conversion
from swizgen.source.ranges import ZERO, Range, exactly
from swizgen.source.scopes import Variable
from swizgen.source.sizes import Type
from swizgen.source.syntax import Node, ObstacleError
from swizgen.source.uses import Access, Offset, Region, Uses

_NAMES = "identifier", "qualified_identifier"
_TYPES = "type_definition", "alias_declaration", "field_declaration"


class Pitch(NamedTuple):
    """A pitch is an expression that stands for `rows` rows, counted in `unit` bytes."""

    node: Node
    frame: Frame
    rows: int
    unit: int


class PaddingConstant(NamedTuple):
    """This is a number that every pitch adds once, such as the 0 of `#define PAD 0`."""

    number: Node
    names: set[str]  # of the macros and the variables that depend on it


@dataclass
class Split:
    """A split is an offset as a column, plus the expressions that stand for whole rows."""

    column: Range = ZERO  # in bytes
    pitches: list[Pitch] = field(default_factory=list)
    names: list[tuple[Variable, Node]] = field(default_factory=list)  # uses that lead to a pitch

    def __add__(self, other: "Split") -> "Split":
        pitches, names = self.pitches + other.pitches, self.names + other.names
        return Split(self.column + other.column, [*dict.fromkeys(pitches)], [*dict.fromkeys(names)])

    def repeat(self, times: Range) -> "Split":
        return Split(self.column * times, self.pitches, self.names)


class PitchFinder:
    """This splits an array's offsets into rows of `pitch` bytes, and columns.

    `has_run` says whether the traced block ran a node's line.
    """

    def __init__(self, uses: Uses, pitch: int, has_run: Callable[[Node], bool]) -> None:
        self.uses, self.pitch, self.has_run = uses, pitch, has_run
        self.unit, self.integers = uses.types.unit, uses.types.integers
        self._split = cache(self._split)  # type: ignore[method-assign]

    def find(self, region: Region, declared: Type) -> Split:
        """Return all that must grow with the rows, or raise ObstacleError if padding is unsafe."""
        accesses = self.uses.select(region)
        self.uses.require_unmeasured()
        if not declared.pitch:
            name = next(iter(self.uses.declared)).name
            raise ObstacleError(name, "declares it with no length for its rows")
        total = self._split_rows(declared.pitch, declared.size)
        for access in accesses:
            total += self._split_access(access, declared)
        for variable in {variable for variable, _ in total.names}:
            followed = {use for each, use in total.names if each is variable}
            self.unit.require_all_uses(variable)
            if others := [x for x in self.unit.list_uses(variable) if x not in followed]:
                reason = (
                    f"uses {variable.name.text} for something else, and padding would change it"
                )
                raise ObstacleError(others[0], reason)
        return total

    def _split_rows(self, bound: BoundExpr, unit: int) -> Split:
        split = self._split(*bound, unit)
        if split.column != ZERO or not split.pitches:
            raise ObstacleError(bound.node, "takes its rows to have another length")
        return split

    def _split_access(self, access: Access, declared: Type) -> Split:
        path, ldm, size = access.path, access.footprint.ldm, access.footprint.bytes
        total, element = Split(), path.type.size if path.type else 1
        own = declared.pitch and declared.pitch.node
        for bound in (each for each in path.pitches if each.node is not own):
            if self.integers.evaluate(*bound).value != self.pitch // declared.size:
                raise ObstacleError(bound.node, "takes its rows to have another length")
            total += self._split_rows(bound, declared.size)
        if ldm:
            total += self._split_rows(ldm, element)
        columns = []
        for offset in path.offsets:
            is_typed = (
                offset.target.dims and offset.target.dims[-1] * offset.target.size == self.pitch
            )
            if offset.target.dims and not is_typed:
                raise ObstacleError(access.node, "takes its rows to have another length")
            if not is_typed:
                columns.append(self._split_offset(offset))
        total = sum(columns, total)
        for node in (each.node for each in total.pitches):
            if not (own and node in own):
                self.uses.require_only_source(path, len(path.offsets))
                if node.enclosing(*_TYPES) or not self.unit.find_function(node):
                    raise ObstacleError(node, "gives its row length in a type that has other uses")
        is_inside = total.column.low >= 0 and total.column.high + size <= self.pitch
        if not (is_inside or self._is_subscript(access, columns)):
            raise ObstacleError(access.node, "may run past the end of a row")
        return Split(ZERO, total.pitches, total.names)

    def _is_subscript(self, access: Access, columns: list[Split]) -> bool:
        """Return whether C++ keeps this in its row, as in `a[i][j]`. `a[0][j]` is not trusted."""
        offsets, size = access.path.offsets, access.footprint.bytes
        rows = [k for k, each in enumerate(offsets) if each.target.dims]
        if (
            not (rows and columns)
            or any(each.pitches for each in columns)
            or rows[-1] != len(rows) - 1
        ):
            return False
        row, column, rest = offsets[rows[-1]], offsets[len(rows)], sum(columns[1:], Split()).column
        is_chain = (
            column.expression
            and column.expression.kind == "subscript_expression"
            and column.expression["argument"].bare is row.expression
        )
        reach = int(rest.high) + size if rest.low >= 0 and rest.high < inf else 0
        is_aligned = rest == ZERO and access.footprint.is_aligned
        is_whole = (
            reach and self.pitch % reach == 0 and (is_aligned or column.bytes.multiple % reach == 0)
        )
        may_overrun = column.bytes.high < inf and not self.has_run(access.node)
        return bool(is_chain and is_whole and row.bytes.value is None and not may_overrun)

    def _split_offset(self, offset: Offset) -> Split:
        if not offset.amount:
            return Split(offset.bytes)
        return self._split(offset.amount, offset.frame, offset.target.bytes).repeat(offset.times)

    def _split(self, whole: Node, frame: Frame, unit: int) -> Split:
        node, value = whole.bare, self.integers.evaluate(whole, frame) * exactly(unit)
        if inner := strip_conversion(node):
            return self._split(inner, frame, unit)
        rows = value.value // self.pitch if value.value and value.value % self.pitch == 0 else 0
        is_parameter = node.kind == "identifier" and any(
            frame.find(x) and x.is_local for x in self.unit.resolve(node)
        )
        if rows == 1 and not is_parameter and "sizeof" not in node.words:
            return Split(ZERO, [Pitch(whole, frame, 1, unit)])
        options = [each for each in self._split_parts(node, frame, unit) if each.pitches]
        if options and (not rows or options[0].column == ZERO):
            return options[0]
        return Split(ZERO, [Pitch(whole, frame, rows, unit)]) if rows else Split(value)

    def _split_parts(self, node: Node, frame: Frame, unit: int) -> Iterator[Split]:
        if node.kind == "binary_expression" and node.operator in ("+", "-"):
            left, right = (self._split(node[each], frame, unit) for each in ("left", "right"))
            yield left + right.repeat(exactly(1 if node.operator == "+" else -1))
        elif node.kind == "binary_expression" and node.operator == "*":
            factors = node["right"], node["left"]
            for one in factors:
                if (split := self._split(one, frame, unit)).column == ZERO:
                    yield split
            for one, other in factors, factors[::-1]:
                if (factor := self.integers.evaluate(other, frame).value or 0) > 0:
                    yield self._split(one, frame, unit * factor)
        elif found := self._find_only_value(node, frame):
            variable, value = found
            if variable.is_local:
                yield self._split(*value, unit) + Split(names=[(variable, node.last_leaf)])

    def _find_only_value(self, node: Node, frame: Frame) -> tuple[Variable, BoundExpr] | None:
        """Return a name's variable and its value, if that never changes and may safely grow."""
        found = (
            self.integers.find_definition(node.last_leaf, frame) if node.kind in _NAMES else None
        )
        if not found or (variable := found[0]).is_template_parameter:
            return None
        is_wide = self.integers.find_limit(variable, frame) == inf
        return found if is_wide and not self.integers.list_writes(variable) else None

    def find_constant(self, split: Split) -> PaddingConstant | None:
        """Return a number that, if it grew, would make every row grow and change nothing else."""
        if any(each.rows != 1 or each.unit != split.pitches[0].unit for each in split.pitches):
            return None
        distinct = {each.node: each for each in split.pitches}.values()
        addends = [[*self._list_addends(each.node, each.frame, [])] for each in distinct]
        for first, _ in addends[0]:  # each pitch must add this number once, and nothing else use it
            origin = self.unit.tokens[first.start].path[-1]
            paths = [
                [x for x in each if self.unit.tokens[x[0].start].path[-1] == origin]
                for each in addends
            ]
            if any(len(each) != 1 for each in paths):
                continue
            names = [name for ((_, own),) in paths for name in own] + split.names
            macros = {
                self.unit.read(span)
                for ((leaf, _),) in paths
                for span in self.unit.tokens[leaf.start].path
            }
            copies = {k for k, each in enumerate(self.unit.tokens) if each.path[-1] == origin}
            known = {each for variable, use in names for each in (variable.name, use)}
            variables = {variable.name.text for variable, _ in names}
            is_private = all({*self.unit.mentions[each]} <= known for each in variables)
            spelled = {each for each in macros | variables if each.isidentifier()}
            elsewhere = self.unit.source.tested.union(*(x.names for x in self.unit.source.skipped))
            is_only_copy = copies == {leaf.start for ((leaf, _),) in paths}
            if is_private and is_only_copy and spelled.isdisjoint(elsewhere):
                return PaddingConstant(first, spelled)
        return None

    def _list_addends(
        self, whole: Node, frame: Frame, names: list[tuple[Variable, Node]]
    ) -> Iterator[tuple[Node, list[tuple[Variable, Node]]]]:
        """Yield each number that a sum adds once, the last first, with the names on the way."""
        node = whole.bare
        if node.kind == "number_literal":
            yield node, names
        elif node.kind == "binary_expression" and node.operator == "+":
            yield from (
                x for each in node.operands[::-1] for x in self._list_addends(each, frame, names)
            )
        elif found := self._find_only_value(node, frame):
            variable, value = found
            if variable.declaration.kind != "enumerator":  # the next one may count on from it
                yield from self._list_addends(*value, [*names, (variable, node.last_leaf)])
