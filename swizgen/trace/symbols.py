"""This module finds kernels by name, reads types from DWARF, and binds a kernel's arguments."""

import ctypes
import inspect
import re
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from io import BytesIO
from itertools import accumulate
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

from swizgen.description import values
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.sass.binary import Entry, Parameter
from swizgen.sass.machine import BankContents, Cause

_SCOPE_TOKEN = re.compile(
    r"(?s)(?P<skipped>//[^\n]*|/\*.*?\*/|\"(?:\\.|[^\"\\\n])*\"|'.')"
    r"|\bnamespace\s+(?P<namespace>[\w:]+)\s*\{|[{}]"
    r"|\b__global__\b[^;{}]{0,400}?\b(?!__\w+__)(?P<kernel>[A-Za-z_]\w*)\s*\("
)
_DW_ATE_FLOAT = 4
_POINTERS_APART = 2**40 + 2**20  # the assumed addresses of those that are not given
_MAX_NAMED_ELEMENTS = 64  # in an array among the parameters

Die = Any  # a debugging information entry, as pyelftools reads it


@cache
def demangle(symbol: str) -> str:
    """Demangle a C++ symbol, and leave any other as it is."""
    if not (symbol.startswith("_Z") and (text := _run_demangler(symbol))):
        return symbol
    return re.sub(r"^void |\(anonymous namespace\)::|_INTERNAL_\w+::", "", text)


def _run_demangler(symbol: str) -> str | None:
    """Device code has Itanium symbols on Windows too, where the C++ runtime cannot read them."""
    if sys.platform == "win32":
        import pycxxfilt

        return pycxxfilt.demangle(symbol)
    with suppress(OSError):
        runtime = ctypes.CDLL("libstdc++.so.6")
        function = runtime["__cxa_demangle"]
        function.restype = ctypes.c_void_p
        if found := function(symbol.encode(), None, None, None):
            text = ctypes.string_at(found).decode()
            runtime.free(ctypes.c_void_p(found))
            return text
    return None


def short_name(symbol: str) -> str:
    """Return a function's name without its parameters.

    >>> short_name("_Z12matmul_tiledILi32EEvPKfS1_Pfi")
    'matmul_tiled<32>'
    """
    text, depth = demangle(symbol), 0
    for at in reversed(range(len(text) if text.endswith(")") else 0)):
        depth += {")": 1, "(": -1}.get(text[at], 0)
        if not depth:
            return text[:at]
    return text


def abbreviate(symbol: str, most: int) -> str:
    """Shorten a function's name to `most` characters: by namespaces, and then from the inside out.

    >>> abbreviate("_ZN2at6native6reduceILi512ENS0_2OpIfNS0_3SumIfEEEEEEvT0_", 30)
    'reduce<512, Op<...>>'
    """
    name = short_name(symbol)
    if len(name) > most and name.startswith("_Z"):  # the demangler refuses very long symbols
        name = _read_leading_names(name) or name
    if len(name) > most:
        name = re.sub(r"\b\w+::|\s+(?=>)", "", name)
    for depth in reversed(range(max((at for at, _ in _nest(name)), default=0))):
        if len(name) <= most:
            break
        deep = "".join(
            "\0" if at > depth or (at, c) == (depth, ">") else c for at, c in _nest(name)
        )
        name = re.sub("\0+", "<...>", deep)
    return name if len(name) <= most else f"{name[: most - 3]}..."


def _nest(name: str) -> Iterator[tuple[int, str]]:
    """Yield each character after the number of template brackets that it leaves open."""
    return zip(accumulate((c == "<") - (c == ">") for c in name), name, strict=True)


def _read_leading_names(symbol: str) -> str:
    """Return a mangled function's qualified name, as far as its template arguments."""
    names, rest = [], re.sub("^_ZN?L?", "", symbol)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(names) + ("<...>" if names and rest.startswith("I") else "")


def list_kernels(source: str) -> list[str]:
    """Return the qualified names of the kernels in CUDA source.

    >>> list_kernels("namespace a { namespace { } template <int N> __global__ void k() {} }")
    ['a::k']
    """
    scopes, found = list[str | None](), []
    for token in _SCOPE_TOKEN.finditer(source):
        if token["kernel"]:
            found.append("::".join(filter(None, [*scopes, token["kernel"]])))
        elif token[0].endswith("{") and not token["skipped"]:
            scopes.append(token["namespace"])
        elif token[0] == "}" and scopes:
            scopes.pop()
    return found


def qualify(name: str, source: str) -> str:
    """Add the omitted namespaces to a template's name, if only one kernel matches it."""
    bare, _, arguments = name.partition("<")
    matches = {each for each in list_kernels(source) if f"::{each}".endswith(f"::{bare.strip()}")}
    return f"{matches.pop()}<{arguments}" if len(matches) == 1 else name


def find_entry(entries: Sequence[Entry], name: str | None, source: str) -> Entry:
    """Find the one kernel that a name matches. Namespaces and any arguments may be omitted."""
    if not entries:
        example = f"--kernel '{[*list_kernels(source), 'k'][0]}<32>'"
        raise InputError(
            f"it has no kernel. If that is a template, give its arguments, as in {example}."
        )
    found = list(entries)
    if name is not None:
        scores = [_score_match(each.symbol, _normalize(name)) for each in entries]
        found = [x for x, score in zip(entries, scores, strict=True) if score == max(scores) > 0]
    names = [short_name(each.symbol) for each in found or entries]
    if not found:
        raise unknown_name_error("kernel", name, names)
    if len(found) > 1:
        names = names if len(set(names)) == len(names) else [demangle(x.symbol) for x in found]
        listing = "\n  ".join(sorted(names))
        raise InputError(f"there are several kernels. Give one as --kernel:\n  {listing}")
    return found[0]


def _score_match(symbol: str, name: str) -> int:
    """Return 2 if `name` is the symbol's full name, 1 if it is an abbreviation, and otherwise 0."""
    short = _normalize(short_name(symbol))
    full = symbol, short, _normalize(demangle(symbol))
    if name in full:
        return 2
    return int(any(f"::{each}".endswith(f"::{name}") for each in (*full, short.split("<")[0])))


def _normalize(name: str) -> str:
    """Remove spaces and integer suffixes, which people seldom write as a compiler does."""
    return re.sub(r"\s+|(?<=[<, ]\d)u?l*\b|(?<=\d\d)u?l*(?=[,>])", "", name)


class CType(NamedTuple):
    name: str
    size: int  # of one element, if it is an array
    kind: str  # integer, float, pointer, struct or other
    dims: tuple[int, ...] = ()  # 0 for an unbounded dimension
    members: tuple[tuple[str, int, "CType"], ...] = ()  # each with its name and offset

    @property
    def bytes(self) -> int:
        return self.size * prod(self.dims)


class Declarations(NamedTuple):
    """These are a kernel's parameters and its shared variables' types. Any may be missing."""

    parameters: list[tuple[str, CType]]
    variables: dict[str, set[CType]]  # by symbol, and by demangled name

    def find_type(self, symbol: str, size: int | None) -> CType | None:
        """Return the only type that matches. Anonymous namespaces mangle anew in each build."""
        named = self.variables.get(symbol) or self.variables.get(demangle(symbol), set())
        matches = [each for each in named if size in (None, each.bytes)]
        return matches[0] if len(matches) == 1 else None


def read_declarations(debug_ptx: str, kernel: str, symbols: Iterable[str]) -> Declarations:
    """Read the types of a kernel's parameters and of `symbols`, if the DWARF can be read."""
    from elftools.common.exceptions import DWARFError, ELFError  # slow to import, as is the rest

    found, wanted = Declarations([], {}), set(map(demangle, symbols))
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
                    for key in (name, _linkage_name(variable) or name):
                        found.variables.setdefault(key, set()).add(_read_type(variable))
        return found
    return Declarations([], {})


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


def _read_type(user: Die) -> CType:
    """Return the type that an entry refers to."""
    if "DW_AT_type" not in user.attributes:
        return CType("void", 1, "other")
    die = user.get_DIE_from_attribute("DW_AT_type")
    name, size = _text(die), _attribute(die, "byte_size", 0)
    match tag := str(die.tag).removeprefix("DW_TAG_"):
        case "pointer_type" | "reference_type" | "rvalue_reference_type":
            return CType("pointer", 8, "pointer")
        case "base_type" | "enumeration_type":
            is_float = _attribute(die, "encoding") == _DW_ATE_FLOAT
            return CType(name, size, "float" if is_float else "integer")
        case "structure_type" | "class_type" | "union_type":
            fields = (
                x for x in die.iter_children() if "DW_AT_data_member_location" in x.attributes
            )
            members = tuple((_text(x), _read_offset(x), _read_type(x)) for x in fields)
            return CType(name, size, "other" if tag == "union_type" else "struct", (), members)
    inner = _read_type(die)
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


class Field(NamedTuple):
    """A field is a scalar parameter, or a scalar inside a parameter."""

    names: tuple[str, ...]  # the best first
    offset: int  # in constant bank 0
    size: int
    kind: str | None  # as in CType; None where there are no types


def list_fields(parameters: Sequence[Parameter], declarations: Declarations) -> list[Field]:
    """List a kernel's fields. With no types, a struct's words are named by offset, as in `0+16`."""
    declared, fields = declarations.parameters, []
    has_types = [ctype.bytes for _, ctype in declared] == [each.size for each in parameters]
    for position, (start, size) in enumerate(parameters):
        if has_types:
            name, ctype = declared[position]
            for path, at, scalar in _list_scalars(ctype):
                names = [f"{name}{path}"] if name else []
                names += (
                    [f"{position}{path}", path[1:]] if path[:1] == "." else [f"{position}{path}"]
                )
                fields.append(Field(tuple(names), start + at, scalar.bytes, scalar.kind))
        elif size <= 8:
            fields.append(Field((str(position),), start, size, None))
        else:
            for at in range(0, size, 4):
                fields.append(Field((f"{position}+{at}",), start + at, min(4, size - at), None))
    return fields


def _list_scalars(
    ctype: CType, path: str = "", offset: int = 0
) -> Iterator[tuple[str, int, CType]]:
    """Yield each scalar's path as C would write it, its offset and its type."""
    if ctype.dims and prod(ctype.dims) <= _MAX_NAMED_ELEMENTS:
        element = ctype._replace(dims=ctype.dims[1:])
        for k in range(ctype.dims[0]):
            yield from _list_scalars(element, f"{path}[{k}]", offset + k * element.bytes)
    elif ctype.kind == "struct" and not ctype.dims:
        for name, at, member in ctype.members:
            yield from _list_scalars(member, f"{path}.{name}" if name else path, offset + at)
    else:
        yield path, offset, ctype


def bind_arguments(
    parameters: Sequence[Parameter], fields: Sequence[Field], given: Mapping[str | int, object]
) -> BankContents:
    """Return the arguments' part of constant bank 0. The padding between fields is zeros."""
    packed = {}
    for key, value in given.items():
        field = _find_field(fields, str(key).strip())
        with error_context(f"argument {key}"):
            if field in packed:
                raise InputError(f"{field.names[0]} is given twice.")
            packed[field] = _pack(field, value)
    start, end = (parameters[0].offset, sum(parameters[-1]) + 3) if parameters else (1, 1)
    parts: dict[int, bytes | tuple[bytes, Cause]] = {start - 1: bytes(end - start + 1)}
    for number, field in enumerate(fields, 1):
        is_pointer = field.kind == "pointer" and field.size == 8
        cause = Cause(f"the argument {field.names[0]}", field.names[0], is_assumed=is_pointer)
        assumed = (number * _POINTERS_APART * is_pointer).to_bytes(field.size, "little")
        parts[field.offset] = packed.get(field) or (assumed, cause)
    return parts


def _find_field(fields: Sequence[Field], key: str) -> Field:
    found = [x for x in fields if key in x.names[:2]] or [x for x in fields if key in x.names]
    inside = [x for x in fields if any(re.match(rf"{re.escape(key)}[.+\[]", n) for n in x.names)]
    if len(found) == 1:
        return found[0]
    if found or inside:
        names = ", ".join(each.names[0] for each in found or inside)
        raise InputError(f"argument {key} is more than one number. Give any of {names}.")
    raise unknown_name_error("argument", key, [each.names[0] for each in fields])


def _pack(field: Field, value: object) -> bytes:
    size, text = field.size, str(value).strip().lower()
    text = {"true": "1", "false": "0", "null": "0", "nullptr": "0"}.get(text, text)
    if field.kind == "float" or (field.kind is None and "." in text and size >= 4):
        try:
            return struct.pack("<f" if size == 4 else "<d", float(text.removesuffix("f")))
        except (ValueError, OverflowError):
            raise InputError(f"expected a number, found {value!r:.60}.") from None
    if isinstance(value, Integral) or re.fullmatch(r"-?(0|[1-9]\d{0,30}|0x[0-9a-f]+)", text):
        number = int(text, 0)
    else:
        number = values.integer(value, {})
    if not -(256**size) // 2 <= number < 256**size:
        raise InputError(f"{number} does not fit in its {size} bytes.")
    return (number % (1 << 8 * size)).to_bytes(size, "little")
