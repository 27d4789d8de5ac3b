"""This module reads the types of a kernel's parameters and variables from DWARF."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from math import prod
from typing import Any, NamedTuple

from swizgen.trace.symbols import demangle

_DW_ATE_FLOAT = 4
_POINTER_DEPTH = 2  # the most pointers in a row to follow, since a type may point to itself

Die = Any  # a debugging information entry, as pyelftools reads it


class CType(NamedTuple):
    name: str
    size: int  # of one element, if it is an array
    kind: str  # integer, float, pointer, struct or other
    dims: tuple[int, ...] = ()  # 0 for an unbounded dimension
    members: tuple[tuple[str, int, "CType"], ...] = ()  # each with its name and offset
    pointee: "CType | None" = None  # what a pointer points to, if that is known

    @property
    def bytes(self) -> int:
        return self.size * prod(self.dims)


class Declarations(NamedTuple):
    """These are a kernel's parameters and its module's variables. Any may be missing."""

    parameters: list[tuple[str, CType]]
    variables: dict[str, set[CType]]  # shared, constant and global; by symbol and by demangled name
    addresses: Mapping[str, int] = {}  # of the shared variables that a linker placed, by symbol

    def find_type(self, symbol: str, size: int | None) -> CType | None:
        """Return the only type that matches. Anonymous namespaces mangle anew in each build."""
        named = self.variables.get(symbol) or self.variables.get(demangle(symbol), set())
        matches = [each for each in named if size in (None, each.bytes)]
        return matches[0] if len(matches) == 1 else None


def read_declarations(debug_ptx: str, kernel: str, symbols: Iterable[str]) -> Declarations:
    """Read the types of a kernel's parameters and of `symbols`, if the DWARF can be read."""
    from elftools.common.exceptions import DWARFError, ELFError  # slow to import, as is the rest

    found, wanted = Declarations([], {}), dict[str, list[str]]()
    for symbol in symbols:
        wanted.setdefault(demangle(symbol), []).append(symbol)
    with suppress(DWARFError, ELFError, KeyError, ValueError):
        for die in _parse_dwarf(debug_ptx):
            variables = [(_full_name(die), die)] if die.tag == "DW_TAG_variable" else []
            if die.tag == "DW_TAG_subprogram":
                # A variable that was compiled as a local has no symbol of its own.
                variables = [(f"{_full_name(die)}::{_text(x)}", x) for x in _list_locals(die)]
                if _full_name(die) == demangle(kernel):
                    children = (
                        x for x in die.iter_children() if x.tag == "DW_TAG_formal_parameter"
                    )
                    found.parameters[:] = [(_text(x), _read_type(x)) for x in children]
            for name, variable in variables:
                if name in wanted:
                    for key in (name, *_match_symbols(variable, wanted[name])):
                        found.variables.setdefault(key, set()).add(_read_type(variable))
        return found
    return Declarations([], {})


def _match_symbols(variable: Die, symbols: list[str]) -> list[str]:
    """Return the symbol of a variable among those of its name, if that is certain."""
    return symbols if len(symbols) == 1 else [x for x in symbols if x == _linkage_name(variable)]


def _parse_dwarf(ptx: str) -> Iterator[Die]:
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    # Every section is a required argument, and pyelftools adds to them from version to version.
    arguments: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
    arguments["config"] = DwarfConfig(True, "x64", 8)
    for name in ("debug_info", "debug_abbrev"):
        data = _assemble_section(ptx, name)
        arguments[f"{name}_sec"] = DebugSectionDescriptor(BytesIO(data), name, 0, len(data), 0)
    for unit in DWARFInfo(**arguments).iter_CUs():
        yield from unit.iter_DIEs()


def _assemble_section(ptx: str, name: str) -> bytes:
    """Return the bytes of a section of PTX. Labels, which only ptxas can resolve, become zeros."""
    found, content = re.search(rf"\.section\s+\.{name}\s*{{([^}}]*)", ptx), bytearray()
    for bits, items in re.findall(r"(?m)^\s*\.b(\d+)\s+([^/\n]+)", found[1] if found else ""):
        for item in items.split(","):
            number = int(item) if item.strip().lstrip("-").isdigit() else 0
            content += (number % 2 ** int(bits)).to_bytes(int(bits) // 8, "little")
    return bytes(content)


def _attribute(die: Die, name: str, default: Any = None) -> Any:
    found = die.attributes.get(f"DW_AT_{name}")
    return default if found is None else found.value


def _text(die: Die, name: str = "name") -> str:
    return bytes(_attribute(die, name, b"")).decode(errors="replace")


def _linkage_name(die: Die) -> str:
    return _text(die, "MIPS_linkage_name") or _text(die, "linkage_name")


def _full_name(die: Die) -> str:
    return demangle(_linkage_name(die) or _text(die))


def _list_locals(scope: Die) -> Iterator[Die]:
    for child in scope.iter_children():
        yield from [child] if child.tag == "DW_TAG_variable" else _list_locals(child)


def _read_type(user: Die, depth: int = _POINTER_DEPTH) -> CType:
    """Return the type that an entry refers to."""
    if "DW_AT_type" not in user.attributes:
        return CType("void", 1, "other")
    die = user.get_DIE_from_attribute("DW_AT_type")
    name, size = _text(die), _attribute(die, "byte_size", 0)
    match tag := str(die.tag).removeprefix("DW_TAG_"):
        case "pointer_type" | "reference_type" | "rvalue_reference_type":
            target = _read_type(die, depth - 1) if depth else None
            is_known = target and target.size and target.name != "void"
            return CType("pointer", 8, "pointer", pointee=target if is_known else None)
        case "subroutine_type":
            return CType("function", 0, "other")
        case "base_type" | "enumeration_type":
            is_float = _attribute(die, "encoding") == _DW_ATE_FLOAT
            return CType(name, size, "float" if is_float else "integer")
        case "structure_type" | "class_type" | "union_type":
            fields = (
                x for x in die.iter_children() if "DW_AT_data_member_location" in x.attributes
            )
            members = tuple((_text(x), _read_offset(x), _read_type(x, depth)) for x in fields)
            return CType(name, size, "other" if tag == "union_type" else "struct", (), members)
    inner = _read_type(die, depth)
    if tag == "array_type":
        ranges = die.iter_children()
        dims = (_attribute(x, "count", _attribute(x, "upper_bound", -1) + 1) for x in ranges)
        return inner._replace(dims=(*dims, *inner.dims))
    return inner._replace(name=name) if tag == "typedef" and not inner.name else inner


def _read_offset(member: Die) -> int:
    """Return a member's offset, which DWARF gives as a number or as an expression that adds one."""
    from elftools.common.utils import struct_parse

    location = _attribute(member, "data_member_location")
    if isinstance(location, int):
        return location
    return int(struct_parse(member.cu.structs.Dwarf_uleb128(""), BytesIO(bytes(location[1:]))))
