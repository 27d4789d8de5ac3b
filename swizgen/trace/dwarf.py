"""This module reads the types of parameters and variables from the DWARF in NVRTC's PTX."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any

from swizgen.trace.declarations import FUNCTION, POINTER_DEPTH, VOID, CType, Declarations, point_to
from swizgen.trace.symbols import demangle

_DW_ATE_FLOAT = 4

Die = Any  # a debugging information entry, as pyelftools reads it


def read_dwarf(debug_ptx: str, symbols: Iterable[str]) -> Declarations:
    """Read the types of each kernel's parameters and of `symbols`, if the DWARF can be read."""
    from elftools.common.exceptions import DWARFError, ELFError  # slow to import, as is the rest

    entries = set(map(demangle, re.findall(r"\.entry\s+([\w$]+)", debug_ptx)))
    kernels, types, wanted = {}, defaultdict(list), defaultdict(list)
    for symbol in symbols:
        wanted[demangle(symbol)].append(symbol)
    with suppress(DWARFError, ELFError, KeyError, ValueError):
        for die in _parse_dwarf(debug_ptx):
            variables = [(_full_name(die), die)] if die.tag == "DW_TAG_variable" else []
            if die.tag == "DW_TAG_subprogram":
                # A variable that was compiled as a local has no symbol of its own.
                variables = [(f"{_full_name(die)}::{_text(x)}", x) for x in _list_locals(die)]
                if _full_name(die) in entries:
                    own = (x for x in die.iter_children() if x.tag == "DW_TAG_formal_parameter")
                    kernels[_full_name(die)] = [(_text(x), _read_type(x)) for x in own]
            for name, variable in variables:
                if name in wanted:
                    for key in (name, *_match_symbols(variable, wanted[name])):
                        types[key].append(_read_type(variable))
        return Declarations(kernels, dict(types))
    return Declarations()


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


def _read_type(user: Die, depth: int = POINTER_DEPTH) -> CType:
    """Return the type that an entry refers to."""
    if "DW_AT_type" not in user.attributes:
        return VOID
    die = user.get_DIE_from_attribute("DW_AT_type")
    name, size = _text(die), _attribute(die, "byte_size", 0)
    match tag := str(die.tag).removeprefix("DW_TAG_"):
        case "pointer_type" | "reference_type" | "rvalue_reference_type":
            return point_to(_read_type(die, depth - 1) if depth else None)
        case "subroutine_type":
            return FUNCTION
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
