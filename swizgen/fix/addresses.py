"""This module swizzles the address of each access, for an array that pointers move through.

Every pointer keeps its value, and only the last step to memory changes. So nothing need be known of
an index, but the array must start on a multiple of the bytes that the swizzle permutes.
"""

import re
from collections.abc import Iterator
from functools import partial
from math import inf

from swizgen.arch import LINE
from swizgen.arithmetic import Array, ceil_log2, is_power_of_two, round_up
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Var, substitute
from swizgen.fix.candidates import Candidate, Edit, Pattern
from swizgen.fix.editing import Change, Editor, is_primary, overwrite, wrap
from swizgen.fix.xor import XorMap, apply_terms, find_maps
from swizgen.source.scopes import Variable
from swizgen.source.syntax import Node, ObstacleError
from swizgen.source.uses import Access
from swizgen.trace.source_uses import Part

_HEAD = "template <class T> __device__ __forceinline__"


def propose_address_swizzles(
    part: Part, pattern: Pattern, size: int, editor: Editor
) -> list[Candidate]:
    accesses = [*_list_accesses(part, editor)]
    if not accesses:
        return []
    chunk, start = max(each.footprint.bytes for each in accesses), round_up(part.start, LINE)
    placed, found = pattern.relocate(lambda offsets: offsets + start), []
    for _, xor in find_maps(placed, 1 << ceil_log2(start + size), 1, inf, chunk):
        block, relocate = xor.map.block, partial(_relocate, xor, start)
        saved = pattern.wavefronts - pattern.count(relocate, xor.chunk)
        if block <= LINE and size % block == 0 and saved > 0:
            edits = tuple(_write(part, accesses, xor, editor))
            layout = f"{xor.describe(1)} on addresses"
            found.append(Candidate("address", layout, saved, edits, relocate, block=block))
    return found


def _relocate(xor: XorMap, start: int, offsets: Array) -> Array:
    return xor.apply(offsets + start) - start


def _list_accesses(part: Part, editor: Editor) -> Iterator[Access]:
    if part.region.name:
        raise ObstacleError(part.find_declaration()[0].name, "declares it as a member")
    for uses in part.instances:
        for access in uses.select(part.region):
            node, path, footprint = access
            if footprint.ldm or not (footprint.is_aligned and is_power_of_two(footprint.bytes)):
                raise ObstacleError(node, "makes an access that may lie in two chunks")
            if node.role == "function":
                raise ObstacleError(node, "calls a member function of an element")
            uses.require_only_source(path, len(path.offsets))
            if part.array.dims is None:
                editor.source.require_private(node)
            yield access


def _write(part: Part, accesses: list[Access], xor: XorMap, editor: Editor) -> Iterator[Edit]:
    variable, declared = part.find_declaration()
    noun = variable.name.text
    on_elements = editor.choose_name(f"swizzle_{noun.strip('_')}")
    on_addresses = editor.choose_name(f"{on_elements}_address")
    terms = xor.list_terms(1, None)
    swizzled = to_c(substitute(apply_terms("index", terms), {"index": Var("address")}))
    if nodes := [each.node for each in accesses if each.path.kind != "integer"]:
        comment = f"The place where {noun} keeps an element, to avoid bank conflicts."
        body = [
            "int address = __cvta_generic_to_shared((const void*)&element);",
            f"return *(T*)((char*)&element + (({swizzled}) - address));",
        ]
        yield editor.define_before(nodes, comment, f"{_HEAD} T& {on_elements}(T& element)", body)
    if nodes := [each.node for each in accesses if each.path.kind == "integer"]:
        comment = f"The address at which {noun} keeps an element, to avoid bank conflicts."
        head = f"{_HEAD} T {on_addresses}(T address)"
        yield editor.define_before(nodes, comment, head, [f"return {swizzled};"])
    changes = (_wrap_access(each, on_elements, on_addresses) for each in accesses)
    aligned = (each for variable in part.uses.declared for each in _align(variable))
    yield from editor.apply([*changes, *aligned])
    dims = variable.declarator.dims
    is_fixed = all(each and editor.is_literal(each) for each in dims)
    tests = (
        [] if is_fixed or part.array.dims is None else [f"sizeof({noun}) % {xor.map.block} == 0"]
    )
    if tests := [*tests, *filter(None, [editor.pin_element(variable, declared)])]:
        yield editor.assert_after(variable.name, " && ".join(tests), f"swizzle of {noun}")


def _wrap_access(access: Access, on_elements: str, on_addresses: str) -> Change:
    node, kind = access.node.bare, access.path.kind
    before, after = f"{on_addresses if kind == 'integer' else on_elements}(", ")"
    if kind == "pointer" and node.is_address_of:
        node = node.operand(0)
    elif kind == "pointer":
        before, after = (f"&{before}*", ")") if is_primary(node) else (f"&{before}*(", "))")
    return [node], partial(wrap, before=before, after=after)


def _align(variable: Variable) -> Iterator[Change]:
    """Align a variable to a line: raise its number, or add one, as the largest of several wins."""
    asked = (x.operand(0) for x in variable.declaration.walk() if x.kind == "alignas_qualifier")
    number: Node | None = next((x for x in asked if re.fullmatch(r"\d+", x.text)), None)
    if number and int(number.text) < LINE:
        yield [number], partial(overwrite, text=str(LINE))
    elif not number:
        shared = next(each for each in variable.declaration.walk() if each.text == "__shared__")
        yield [shared], partial(wrap, before="", after=f" __align__({LINE})")
