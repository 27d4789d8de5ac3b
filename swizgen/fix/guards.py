"""This module adds to a patch what it rests on: constants, the block's size, and dynamic memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import inf

from swizgen.fix.candidates import Candidate, Edit
from swizgen.fix.editing import Change, Editor, is_primary, wrap
from swizgen.source.integers import Frame
from swizgen.source.sizes import Types
from swizgen.source.syntax import Node, ObstacleError
from swizgen.text import join_words
from swizgen.trace.source_conditions import Conditions
from swizgen.trace.source_uses import DYNAMIC_MULTIPLE, Part

_OPT_IN = "cudaFuncAttributeMaxDynamicSharedMemorySize"


def guard_swizzle(
    candidate: Candidate, part: Part, conditions: Conditions, editor: Editor
) -> Candidate:
    """Return a swizzle with the assertions, comments and rounded launches that it needs."""
    _require_one_block(conditions, editor)
    declared = part.find_declaration()[0].name
    # A file-scope array is declared where the kernel's parameters cannot be named.
    place = declared if declared in editor.source.function.node else _find_first_use(part, editor)
    subject, edits = f"swizzle of {declared.text}", list[Edit]()
    tests = dict[Node, list[str]]()
    for each in conditions.constants:
        own = each.declared or place
        is_visible = own.start <= place.start and own in editor.source.function.node
        tests.setdefault(place if is_visible else own, []).append(each.condition)
    if sizes := [*dict.fromkeys(_pin_casts(part, editor))]:
        tests.setdefault(place, []).extend(sizes)
    edits += (editor.assert_after(node, " && ".join(own), subject) for node, own in tests.items())
    notes = [f"The {subject} {each}" for each in conditions.describe_block()]
    if has_launch_size(part):
        notes.append(DYNAMIC_MULTIPLE.format(candidate.block))
        edits += editor.apply([*_round_launches(editor, candidate.block)])
    edits += (editor.comment_after(place, each) for each in notes)
    return replace(candidate, edits=(*candidate.edits, *edits), notes=tuple(notes))


def has_launch_size(part: Part) -> bool:
    """Return whether a part runs to the end of dynamic memory, so that the launch sizes it."""
    return part.array.dims is None and part.region.size == inf


def note_padding(
    candidate: Candidate, part: Part, conditions: Conditions, editor: Editor
) -> Candidate:
    """Return padding with notes on what it rests on. It may change a constant, so asserts none."""
    _require_one_block(conditions, editor)
    ends = conditions.describe_block()
    if names := [each.name for each in conditions.constants]:
        ends.append(f"is checked only for the present {join_words(names)}.")
    notes = (f"The padding of {part.name} {each}" for each in ends)
    return replace(candidate, notes=(*candidate.notes, *notes))


def _pin_casts(part: Part, editor: Editor) -> Iterator[str]:
    """Yield the size of each type that it is accessed as, if a macro or an outer name gives it."""
    unit, own = editor.unit, part.find_declaration()[1]
    for path in (each.path for each in part.uses.accesses):
        spelling = path.type.spelling if path.type else None
        if spelling and spelling is not own.spelling:
            is_macro = unit.quote(spelling) in unit.source.constants
            is_outer = [each.scope.kind for each in unit.resolve(spelling)] == ["translation_unit"]
            if (is_macro or is_outer) and (named := part.uses.types.read(spelling, path.frame)):
                yield f"sizeof({unit.quote(spelling)}) == {named.bytes}"


def _find_first_use(part: Part, editor: Editor) -> Node:
    """Return a node in the kernel's first statement that reaches the array."""
    body = editor.source.function.node["body"]
    inside = [each for each in part.uses.reached if each in body] or [body.operand(0)]
    first = min(inside, key=lambda each: each.start)
    earlier = [x for x in body.operands if x.start <= first.start and x.kind == "declaration"]
    return earlier[-1].operand(0) if earlier else first


def list_launches(editor: Editor) -> list[list[Node]]:
    """Return what is between each `<<<` and `>>>` that may launch the kernel, by any name."""
    unit, name = editor.unit, editor.source.function.name
    kernels = {each.name for each in unit.functions.values() if each.is_kernel}
    direct = unit.map_calls(name)
    has_alias = any(
        x not in direct and x.enclosing("compound_statement") for x in unit.mentions[name]
    )
    callees = [name, *(unit.calls.keys() - kernels if has_alias else ())]
    calls = sorted((each for x in callees for each in unit.calls[x]), key=lambda each: each.start)
    return [x.operands for call in calls for x in call.children if x.kind == "kernel_call_syntax"]


def _require_one_block(conditions: Conditions, editor: Editor) -> None:
    blocks = dict[tuple[str, ...], Node]()
    for block in (each[1] for each in list_launches(editor) if each[1:]):
        declared = (x.declaration for each in block.walk() for x in editor.unit.resolve(each))
        blocks[tuple(word for each in (block, *declared) for word in each.words)] = block
    if conditions.block and len(blocks) > 1:
        reason = "launches it with other blocks too, and the change would depend on their size"
        raise ObstacleError([*blocks.values()][-1], reason)


def _round_launches(editor: Editor, block: int) -> Iterator[Change]:
    """Round up the size in each launch of the kernel, unless it is known to be a multiple."""
    unit = editor.unit
    integers = Types(unit, None, {*unit.source.constants, *unit.variables}).integers
    for size in (each[2] for each in list_launches(editor) if each[2:]):
        if integers.evaluate(size, Frame({})).multiple % block == 0:
            continue
        if editor.unit.mentions[_OPT_IN]:
            raise ObstacleError(size, f"may give a size that is not a multiple of {block} bytes")
        opening, closing = ("", "") if is_primary(size) or size.operator in ("*", "+") else "()"
        rounding = f"{closing} + {block - 1}) / {block} * {block}"
        yield [size], partial(wrap, before=f"({opening}", after=rounding)
