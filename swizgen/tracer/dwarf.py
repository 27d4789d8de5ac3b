"""The names and types of parameters and shared arrays, from the DWARF in a debug build's PTX."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from swizgen.tracer.names import demangled

# Tags.
_ARRAY, _CLASS, _PARAMETER, _MEMBER, _STRUCT, _UNION = 0x01, 0x02, 0x05, 0x0D, 0x13, 0x17
_POINTERS, _BASE_CLASS, _BASE, _FUNCTION, _VARIABLE = (0x0F, 0x10, 0x42), 0x1C, 0x24, 0x2E, 0x34
_ENUM, _TYPEDEF = 0x04, 0x16
# Attributes.
_NAME, _SIZE, _UPPER_BOUND, _COUNT, _OFFSET, _ENCODING, _TYPE = 3, 11, 0x2F, 0x37, 0x38, 0x3E, 0x49
_LINKAGE_NAMES = 0x2007, 0x6E
_FLOAT = 4
# Forms: the bytes of those that are a number, and of the length of those that are a block.
_NUMBERS = {
    0x01: 8,
    0x05: 2,
    0x06: 4,
    0x07: 8,
    0x0B: 1,
    0x0C: 1,
    0x0E: 4,
    0x10: 4,
    0x13: 4,
    0x19: 0,
}
_BLOCKS = {0x03: 2, 0x04: 4, 0x0A: 1}
_STRING, _VARYING = 0x08, (0x0D, 0x0F)
_HEADER_BYTES = 11


@dataclass(frozen=True)
class CType:
    name: str
    size: int  # of one element, if it is an array
    kind: str  # integer, float, pointer, struct or other
    dims: tuple[int, ...] = ()  # 0 for a side that is left open
    members: tuple[tuple[str, int, "CType"], ...] = ()  # each with its name and offset

    @property
    def bytes(self) -> int:
        return self.size * prod(self.dims)


@dataclass(frozen=True)
class Declarations:
    """The kernel's parameters, and the types of shared variables. Any may be lacking."""

    parameters: list[tuple[str, CType]] = field(default_factory=list)
    variables: dict[str, set[CType]] = field(default_factory=dict)  # by symbol, and demangled

    def type_of(self, symbol: str, size: int | None) -> CType | None:
        """None unless one alone fits. Symbols in an anonymous namespace differ between builds."""
        named = self.variables.get(symbol) or self.variables.get(demangled(symbol), set())
        fitting = [each for each in named if size in (None, each.bytes)]
        return fitting[0] if len(fitting) == 1 else None


@dataclass
class _Node:
    tag: int
    attributes: dict[int, Any]
    children: list["_Node"] = field(default_factory=list)


class _Stream:
    def __init__(self, content: bytes, at: int = 0) -> None:
        self.content, self.at = content, at

    def take(self, size: int) -> bytes:
        self.at += size
        return self.content[self.at - size : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varying(self) -> int:
        byte = self.number(1)
        return byte if byte < 128 else byte - 128 | self.varying() << 7

    def value(self, form: int) -> Any:
        if form == _STRING:
            size = self.content.index(0, self.at) - self.at
            return self.take(size + 1)[:-1].decode(errors="replace")
        if form in _BLOCKS:
            return self.take(self.number(_BLOCKS[form]))
        return self.varying() if form in _VARYING else self.number(_NUMBERS[form])


def declarations_in(ptx: str, kernel: str, wanted: Iterable[str]) -> Declarations:
    """`wanted` are symbols. Raises KeyError or ValueError unless the DWARF is like NVVM's."""
    nodes, found = _nodes(_section(ptx, "abbrev"), _section(ptx, "info")), Declarations()
    names = set(map(demangled, wanted))
    for node in nodes.values():
        if node.tag == _FUNCTION and _full_name(node) == demangled(kernel):
            parameters = (each for each in node.children if each.tag == _PARAMETER)
            found.parameters[:] = [
                (x.attributes.get(_NAME, ""), _type(nodes, x)) for x in parameters
            ]
        # A variable that was compiled as a local one has no symbol, so it goes by its function's.
        inside = _variables(node) if node.tag == _FUNCTION else ()
        named = [(f"{_full_name(node)}::{each.attributes.get(_NAME)}", each) for each in inside]
        for name, each in named or [(_full_name(node), node)] * (node.tag == _VARIABLE):
            if name in names:
                for key in (name, *filter(None, map(each.attributes.get, _LINKAGE_NAMES))):
                    found.variables.setdefault(key, set()).add(_type(nodes, each))
    return found


def _full_name(node: _Node) -> str:
    return demangled(next(filter(None, map(node.attributes.get, (*_LINKAGE_NAMES, _NAME))), ""))


def _variables(scope: _Node) -> Iterator[_Node]:
    for child in scope.children:
        yield from [child] if child.tag == _VARIABLE else _variables(child)


def _section(ptx: str, name: str) -> bytes:
    """Labels, which only the assembler could resolve, become zeros."""
    found, content = re.search(rf"\.section\s+\.debug_{name}\s*{{([^}}]*)", ptx), bytearray()
    for bits, values in re.findall(r"(?m)^\s*\.b(\d+)\s+([^/\n]+)", found[1] if found else ""):
        for value in values.split(","):
            number = int(value) if value.strip().lstrip("-").isdigit() else 0
            content += (number % 2 ** int(bits)).to_bytes(int(bits) // 8, "little")
    return bytes(content)


def _nodes(abbreviations: bytes, info: bytes) -> dict[int, _Node]:
    """By offset, which is how they refer to one another."""
    stream, shapes = _Stream(abbreviations), {}
    while code := stream.varying():
        tag, has_children = stream.varying(), stream.number(1)
        shapes[code] = (
            tag,
            has_children,
            [*iter(lambda: (stream.varying(), stream.varying()), (0, 0))],
        )
    stream, nodes, parents = _Stream(info, _HEADER_BYTES), {}, [_Node(0, {})]
    while stream.at < len(info) and parents:
        at, code = stream.at, stream.varying()
        if not code:
            parents.pop()
            continue
        tag, has_children, forms = shapes[code]
        nodes[at] = node = _Node(tag, {attribute: stream.value(form) for attribute, form in forms})
        parents[-1].children.append(node)
        parents += [node] if has_children else []
    return nodes


def _type(nodes: dict[int, _Node], user: _Node) -> CType:
    """That which `user` refers to."""
    if _TYPE not in user.attributes:
        return CType("void", 1, "other")
    node = nodes[user.attributes[_TYPE]]
    name, size = node.attributes.get(_NAME, ""), node.attributes.get(_SIZE, 0)
    if node.tag in _POINTERS:
        return CType("pointer", 8, "pointer")
    if node.tag in (_BASE, _ENUM):
        return CType(name, size, "float" if node.attributes.get(_ENCODING) == _FLOAT else "integer")
    if node.tag in (_STRUCT, _CLASS, _UNION):
        members = tuple(
            (each.attributes.get(_NAME, ""), _offset(each.attributes[_OFFSET]), _type(nodes, each))
            for each in node.children
            if each.tag in (_MEMBER, _BASE_CLASS) and _OFFSET in each.attributes
        )
        return CType(name, size, "other" if node.tag == _UNION else "struct", (), members)
    inner = _type(nodes, node)
    if node.tag == _ARRAY:
        sides = (
            x.attributes.get(_COUNT, x.attributes.get(_UPPER_BOUND, -1) + 1) for x in node.children
        )
        return replace(inner, dims=(*sides, *inner.dims))
    return replace(inner, name=name) if node.tag == _TYPEDEF and not inner.name else inner


def _offset(location: bytes | int) -> int:
    """A member's is a number, or an expression that adds one."""
    return location if isinstance(location, int) else _Stream(location, 1).varying()
