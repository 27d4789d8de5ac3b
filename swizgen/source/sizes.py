"""This module lays out the types that a kernel's source names."""

import re
from collections.abc import Collection
from functools import cache
from math import prod
from typing import NamedTuple

from swizgen.arch import VECTOR_BYTES, Threads
from swizgen.arithmetic import round_up
from swizgen.source.integers import BoundExpr, Frame, Integers
from swizgen.source.scopes import RECORDS, TranslationUnit, Variable, read_declarator
from swizgen.source.syntax import Node

_SCALARS = {
    1: r"void|bool|((un)?signed )?char|u_?char|u?int8_t|__nv_fp8_e\dm\d|float_e\dm\d_t",
    2: r"((un)?signed )?short( int)?|ushort|u?int16_t|(__)?half(_t)?|(__)?nv_bfloat16|bfloat16_t",
    4: r"((un)?signed ?)?(int)?|uint|u?int32_t|float|tfloat32_t|(__)?half2|(__)?nv_bfloat162",
    8: r"((un)?signed )?long( long)?( int)?|ulong|u?int(64|ptr)_t|size_t|double|cu(Float)?Complex",
    16: r"(unsigned )?__int128(_t)?|(__)?uint128_t|cuDoubleComplex",
}
_VECTOR = re.compile(r"u?(char|short|int|long|longlong|float|double)([1-4])(_16a|_32a)?")
_POINTER_BYTES = 8


class Member(NamedTuple):
    offset: int
    type: "Type"
    variable: Variable


class Type(NamedTuple):
    """This is a type's layout. For an array, `size` and `alignment` are those of one element."""

    size: int
    alignment: int
    spelling: Node | None = None  # of the element's type
    dims: tuple[int, ...] = ()  # 0 for one that is not given
    pitch: BoundExpr | None = None  # what writes its last dimension
    members: tuple[tuple[str, Member], ...] = ()
    record: Node | None = None  # the struct or the union that defines it
    has_array_member: bool = False  # at any depth

    @property
    def bytes(self) -> int:
        return self.size * prod(self.dims)

    @property
    def holds_arrays(self) -> bool:
        return bool(self.dims) or self.has_array_member


class Types:
    """This lays out types. Its methods return None for one that is not known, as a library's is."""

    def __init__(
        self, unit: TranslationUnit, block: Threads | None, unknown: Collection[str] = ()
    ) -> None:
        self.unit, self.integers = unit, Integers(unit, block, self._size_of, unknown)
        self._sizes = Integers(unit, block, self._size_of)  # for which every constant is known
        self._lay_out = cache(self._lay_out)  # type: ignore[method-assign]

    def _size_of(self, node: Node, frame: Frame) -> int | None:
        is_pointer = (
            node.kind == "type_descriptor" and read_declarator(node.get("declarator")).pointers
        )
        found = None if is_pointer else self.read(node, frame)
        named = self.unit.resolve(node) if node.kind == "identifier" else []
        if len(named) == 1 and named[0].declaration.kind == "declaration":
            found = None if named[0].declarator.is_reference else self._read_member(named[0], frame)
        return _POINTER_BYTES if is_pointer else found.bytes if found else None

    def read(self, node: Node, frame: Frame) -> Type | None:
        """Return the type that a specifier or a descriptor names, leaving out its pointer."""
        if node.kind == "type_descriptor":
            return self._add_dims(node["type"], read_declarator(node.get("declarator")).dims, frame)
        if node.kind in RECORDS and node.get("body"):
            return self._lay_out(node, frame)
        name = node
        while inner := name.get("name"):
            name = inner
        if found := self.unit.resolve(name) if not name.children else []:
            named = self._read_named(found[0], name, frame) if len(found) == 1 else None
            return named and named._replace(spelling=node)
        return _read_builtin(
            " ".join(x for x in name.words if x not in ("const", "volatile")), node
        )

    def read_variable(self, variable: Variable, frame: Frame) -> Type | None:
        """Return the type that a variable has, or that it points to."""
        specifier = variable.declaration.get("type")
        return self._add_dims(specifier, variable.declarator.dims, frame) if specifier else None

    def _read_named(self, variable: Variable, name: Node, frame: Frame) -> Type | None:
        declaration = variable.declaration
        if given := frame.find(variable):
            return None if "*" in given.node.words else self.read(*given)
        if declaration.kind == "type_definition" and not variable.declarator.pointers:
            return self.read_variable(variable, frame)
        if declaration.kind == "alias_declaration" and variable.value:
            return None if "*" in variable.value.words else self.read(variable.value, frame)
        if declaration.kind not in RECORDS:
            return None
        template, given_list = declaration.parent, name.parent and name.parent.get("arguments")
        if template and template.kind == "template_declaration" and given_list:
            bound = self.integers.bind(template["parameters"].operands, given_list.operands, frame)
            frame = Frame(bound, frame, given_list)
        return self._lay_out(declaration, frame)

    def _add_dims(
        self, specifier: Node, dims: tuple[Node | None, ...], frame: Frame
    ) -> Type | None:
        element = self.read(specifier, frame)
        return element and self.make_array(element, dims, frame)

    def make_array(self, element: Type, dims: tuple[Node | None, ...], frame: Frame) -> Type | None:
        sizes = [self._sizes.evaluate(x, frame).value if x else 0 for x in dims]
        if None in sizes:
            return None
        pitch = element.pitch or find_pitch(dims, frame)
        return element._replace(dims=(*(x or 0 for x in sizes), *element.dims), pitch=pitch)

    def _lay_out(self, record: Node, frame: Frame) -> Type | None:
        written = self.unit.quote(
            record.parent if record.parent and record.parent.parent else record
        )
        has_bases = any(each.kind == "base_class_clause" for each in record.children)
        if has_bases or re.search(r"__attribute__|__declspec|\bvirtual\b", written):
            return None
        members, end, alignment = list[tuple[str, Member]](), 0, self._read_alignas(record, frame)
        for declaration in record["body"].operands:
            if declaration.kind != "field_declaration" or "static" in declaration.words[:3]:
                continue
            declarators = [
                read_declarator(x) for x in declaration.children if x.role == "declarator"
            ]
            is_anonymous = not declarators and not declaration["type"].get("name")
            if is_anonymous or any(each.kind == "bitfield_clause" for each in declaration.children):
                return None
            for variable in (
                self.unit.declared[x.name] for x in declarators if x.name in self.unit.declared
            ):
                inner = self._read_member(variable, frame)
                if inner is None or not (asked := self._read_alignas(declaration, frame)):
                    return None
                own = max(inner.alignment, asked)
                offset = 0 if record.kind == "union_specifier" else round_up(end, own)
                members.append((variable.name.text, Member(offset, inner, variable)))
                end, alignment = max(end, offset + inner.bytes), alignment and max(alignment, own)
        if not (end and alignment):
            return None
        has_arrays = any(each.type.holds_arrays for _, each in members)
        size = round_up(end, alignment)
        return Type(size, alignment, record, (), None, tuple(members), record, has_arrays)

    def _read_member(self, variable: Variable, frame: Frame) -> Type | None:
        declarator = variable.declarator
        if declarator.pointers or declarator.is_reference:
            return self.make_array(Type(_POINTER_BYTES, _POINTER_BYTES), declarator.dims, frame)
        return self.read_variable(variable, frame)

    def _read_alignas(self, node: Node, frame: Frame) -> int:
        """Return what `alignas` asks for: 1 if there is none, and 0 if it is not understood."""
        own = (x for each in node.children if each.role is None for x in each.walk())
        asked = [x.operand(0) for x in own if x.kind == "alignas_qualifier"]
        values = [self._sizes.evaluate(each, frame).value or 0 for each in asked]
        return max([1, *values]) if all(values) else 0


def find_pitch(dims: tuple[Node | None, ...], frame: Frame) -> BoundExpr | None:
    """Return the expression for an array's last dimension, if it is written."""
    return BoundExpr(dims[-1], frame) if dims and dims[-1] else None


def _read_builtin(name: str, spelling: Node) -> Type | None:
    vector = _VECTOR.fullmatch(name)
    scalar = vector[1].replace("longlong", "long") if vector else name
    size = next(
        (size for size, names in _SCALARS.items() if scalar and re.fullmatch(names, scalar)), 0
    )
    count = int(vector[2]) if vector else 1
    alignment = size if count == 3 else min(size * count, VECTOR_BYTES)
    return Type(size * count, alignment, spelling) if size else None
