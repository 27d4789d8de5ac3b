"""This module describes an array as the source uses it, which is what a macro must fit."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

from swizgen.arithmetic import ceil_div
from swizgen.errors import InputError
from swizgen.source.ranges import ZERO
from swizgen.source.scopes import Variable
from swizgen.source.subscripts import Subscripts, add_up, require_repeatable
from swizgen.source.syntax import ObstacleError
from swizgen.source.uses import Access
from swizgen.trace.arrays import SharedArray
from swizgen.trace.counting import AccessGroup
from swizgen.trace.source_conditions import check_subscripts, find_conditions
from swizgen.trace.source_uses import Part, SourceReader


class WrittenArray(NamedTuple):
    """This is an array as it is written in the source."""

    array: SharedArray  # with the name, the type and the rows by which the kernel can index it
    chunk: int  # bytes that must stay together
    widest: str  # a line that needs that many
    is_merged: bool  # the compiler has made vectors of single elements
    conditions: Sequence[str]  # sentences


def describe_array(
    reader: SourceReader, array: SharedArray, groups: Sequence[AccessGroup]
) -> WrittenArray:
    """Return how the source uses an array, or raise if no macro would be safe for it."""
    listed, is_view = reader.list_parts(array, groups), array.view_offset is not None
    part, *others = [x for x in listed if x.start < array.end and array.start < x.end] or listed
    if others or (part.name != part.array.name and not is_view):
        raise InputError("it holds several arrays. Use `swizgen fix`.")
    part = _follow_pointer(reader, part, array.name, groups) if is_view else part
    subscripts, (variable, declared) = reader.find_subscripts(part), part.find_declaration()
    _require_macro_fits(subscripts, len(declared.dims))
    root = next(iter(part.uses.declared))
    scope = "" if root.is_local else "".join(f"{each}::" for each in root.namespaces)
    array = replace(array, variable=f"{scope}{array.variable}")
    if is_view:
        qualifier = "volatile " if "volatile" in variable.specifiers else ""
        array = replace(array, type=f"{qualifier}{array.type}")
    elif array.dims is None:
        array = _describe_dynamic(reader, array, part, groups)
    elif not array.type or array.element_bytes != declared.size:
        raise InputError("its type is not known. Give --array.")
    is_merged = any(
        group.access.bytes > max(sizes)
        for group in groups
        if (sizes := [x.footprint.bytes for x in part.uses.accesses if _is_on(reader, x, group)])
    )
    widest = reader.sources.unit.locate(subscripts.widest or variable.name).short
    notes = list[str]()
    if part.instances is listed[0].instances:  # otherwise --array has vouched for it
        conditions = find_conditions(reader, part, groups, check_subscripts(subscripts))
        notes += (f"It {each}" for each in conditions.describe_block())
        notes += (f"It holds only if {each.condition}." for each in conditions.constants)
    return WrittenArray(array, subscripts.chunk, widest, is_merged, notes)


def _require_macro_fits(subscripts: Subscripts, rank: int) -> None:
    """Raise ObstacleError for a subscript that cannot be repeated, or that may leave its row."""
    for each in subscripts.found:
        for node in filter(None, each.nodes):
            require_repeatable(node, may_read=True)
        outer = each.column.expression and each.column.expression.get("argument")
        is_flat = not (each.row or each.first_row or each.period < inf)
        if outer and outer.kind == "subscript_expression" and rank > 1 and is_flat:
            raise ObstacleError(outer, "may run past the end of a row")


def _is_on(reader: SourceReader, access: Access, group: AccessGroup) -> bool:
    statement = access.node.enclosing("expression_statement", "declaration", "return_statement")
    return reader.instances[0].has_lines(statement or access.node, group.instr.lines)


def _follow_pointer(
    reader: SourceReader, part: Part, name: str, groups: Sequence[AccessGroup]
) -> Part:
    """If --array names a pointer that makes all of its accesses, take the array to start there."""
    own = [
        each._replace(path=replace(each.path, offsets=each.path.offsets[before:], joins=()))
        for each in part.uses.accesses
        for holder, before in each.path.holders
        if holder.name.text == name and not part.uses.types.integers.list_writes(holder)
    ]
    if not all(any(_is_on(reader, each, group) for each in own) for group in groups):
        return part
    return part._replace(instances=[replace(part.uses, accesses=own)])


def _describe_dynamic(
    reader: SourceReader, array: SharedArray, part: Part, groups: Sequence[AccessGroup]
) -> SharedArray:
    """Return dynamic memory with the type of the pointer that the kernel accesses it through."""
    source, holders = reader.instances[0], set[tuple[Variable, bool]]()
    for path in (each.path for each in part.uses.accesses):
        holder, before = path.holders[0] if path.holders else (part.find_declaration()[0], 0)
        holders.add((holder, add_up(path.offsets[:before]) == ZERO))
    (variable, is_at_start), *others = holders
    seen = source.types.read_variable(variable, source.frame)
    if others or not is_at_start or not seen or not seen.spelling:
        raise InputError("it is used through several pointers. Use `swizgen fix`, or --array.")
    name = array.variable if variable in part.uses.declared else variable.name.text
    rows = tuple(each for each in seen.dims if each)
    end = max(int(x.requests.indices.max()) + 1 for x in groups if x.requests) - array.start
    dims = (ceil_div(end, seen.size * prod(rows)), *rows) if rows else None
    spelled = source.unit.quote(seen.spelling)
    return replace(array, type=spelled, element_bytes=seen.size, dims=dims, variable=name)
