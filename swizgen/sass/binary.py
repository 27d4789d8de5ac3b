"""This module reads a cubin's ELF sections."""

import hashlib
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from swizgen.arch import Threads, find_spec
from swizgen.errors import InputError

_EM_CUDA = 190
_ST_OTHER, _STO_CUDA_ENTRY = 5, 0x10  # a byte of an ELF symbol, and its bit that marks a kernel
_MAX_SHARED_END, _MAX_VARIABLE_END, _MAX_CLUSTER_BLOCKS = 2**24, 2**40, 2**16  # in any cubin
DRIVER_FUNCTIONS = {"vprintf", "__assertfail", "malloc", "free"}  # none accesses shared memory

# These are attributes in `.nv.info.KERNEL`, and the format of those that have a payload.
_MAX_THREADS, _PARAM_CBANK, _REQNTID, _KPARAM_INFO, _KPARAM_INFO_V2 = 0x05, 0x0A, 0x10, 0x17, 0x45
_CLUSTER_DIM, _EIFMT_SVAL = 0x3D, 4
_REGCOUNT = 0x2F  # in `.nv.info`, for each function

# The sections of a module's variables. Bank 4 is a table of the addresses of the global ones.
_DATA_SECTIONS = ".nv.constant3", ".nv.constant4", ".nv.global", ".nv.global.init"
_ADDRESS_RELOCATIONS = 2, 4  # R_CUDA_64 and R_CUDA_G64

# A damaged file raises any of these, in pyelftools or where a section is not of the expected type.
_DAMAGE = (
    struct.error,
    LookupError,
    ValueError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    TypeError,
    RecursionError,
)


class Parameter(NamedTuple):
    """A kernel parameter occupies these bytes of constant bank 0."""

    offset: int
    size: int


@dataclass(frozen=True)
class Entry:
    """An entry is what a cubin records about one kernel."""

    symbol: str
    parameters: tuple[Parameter, ...]
    shared: range  # the addresses of its static shared memory
    required_block: Threads | None
    max_threads: int | None
    literals: bytes  # constant bank 2, which the compiler fills
    cluster: Threads | None = None  # if it fixes their size
    registers: int = 0  # of each thread


class Function(NamedTuple):
    number: int  # in the symbol table
    code: bytes


class ModuleVariable(NamedTuple):
    """This is a `__constant__` or `__device__` variable, or a table that the compiler made."""

    symbol: str
    bank: int | None  # None for global memory
    offset: int  # in its bank
    size: int
    initial: bytes  # empty if it has no initializer
    pointers: tuple[tuple[int, str, int], ...]  # in it: each one's offset, symbol and addend


@dataclass(frozen=True)
class Cubin:
    content: bytes
    arch: int
    entries: tuple[Entry, ...]
    has_external_functions: bool  # it has or links to code outside its callers' listings
    functions: Mapping[str, Function]  # each that has a section of code
    variables: tuple[ModuleVariable, ...]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def is_cubin(content: bytes) -> bool:
    return content[:5] == b"\x7fELF\x02" and content[18:19] == bytes([_EM_CUDA])


def read_cubin(content: bytes) -> Cubin:
    with open_elf(content) as elf:
        return _read_elf(content, elf)


@contextmanager
def open_elf(content: bytes) -> Iterator[Any]:
    """Yield a cubin's ELFFile. That parses lazily, so damage raises InputError at any use."""
    from elftools.common.exceptions import ELFError  # slow to import
    from elftools.elf.elffile import ELFFile

    if not is_cubin(content):
        raise InputError("this is not a cubin.")
    try:
        yield ELFFile(BytesIO(content))
    except (ELFError, *_DAMAGE):
        raise InputError("this cubin is damaged or truncated.") from None


def read_section(section: Any) -> bytes:
    """Return the bytes that the file has for a section, whatever size its header claims."""
    if section is None or section["sh_type"] == "SHT_NOBITS":
        return b""
    section.stream.seek(section["sh_offset"])
    return bytes(section.stream.read(section["sh_size"]))


def read_st_other(table: Any) -> bytes:
    """Return each symbol's `st_other`, of which pyelftools drops the processor-specific bits."""
    return read_section(table)[_ST_OTHER :: table["sh_entsize"]]


def _read_elf(content: bytes, elf: Any) -> Cubin:
    flags = elf["e_flags"]
    arch = flags >> 8 & 0xFF if elf["e_ident"]["EI_ABIVERSION"] >= 8 else flags & 0xFF
    listed = list(elf.iter_sections())
    sections = {section.name: section for section in listed}
    numbers = {section.name: number for number, section in enumerate(listed)}
    table = sections[".symtab"]
    symbols, st_other = list(table.iter_symbols()), read_st_other(table)
    entries, functions, has_external_functions = [], {}, False
    attributes = _read_attributes(read_section(sections.get(".nv.info")))
    registers = dict(struct.unpack("<II", each) for kind, each in attributes if kind == _REGCOUNT)
    for index, symbol in enumerate(symbols):
        has_code = f".text.{symbol.name}" in sections
        if has_code:
            functions[symbol.name] = Function(index, read_section(sections[f".text.{symbol.name}"]))
        if st_other[index] & _STO_CUDA_ENTRY and has_code:
            entry = _read_entry(sections, symbol.name, find_spec(arch).shared_base)
            entries.append(replace(entry, registers=registers.get(index, 0)))
        elif symbol["st_info"]["type"] == "STT_FUNC" and symbol.name not in DRIVER_FUNCTIONS:
            has_external_functions |= has_code or symbol["st_shndx"] == "SHN_UNDEF"
    variables = tuple(_read_variables(sections, numbers, symbols))
    return Cubin(content, arch, tuple(entries), has_external_functions, functions, variables)


def _read_variables(
    sections: dict[str, Any], numbers: dict[str, int], symbols: list[Any]
) -> Iterator[ModuleVariable]:
    for name in filter(sections.get, _DATA_SECTIONS):
        section, bank = sections[name], int(name[-1]) if name[-1].isdigit() else None
        data = read_section(section)
        tables = (sections[x + name] for x in (".rel", ".rela") if x + name in sections)
        pointers = [
            (each["r_offset"], symbols[each["r_info_sym"]].name, each.entry.get("r_addend", 0))
            for table in tables
            for each in table.iter_relocations()
            if each["r_info_type"] in _ADDRESS_RELOCATIONS
        ]
        own = (x for x in symbols if x["st_shndx"] == numbers[name] and x["st_size"])
        places = [(x.name, x["st_value"], x["st_size"]) for x in own]
        for symbol, start, size in [(name, 0, len(data))] if bank == 4 else places:
            if start + size > _MAX_VARIABLE_END:
                raise ValueError(f"{symbol} ends past any memory")
            inside = tuple((at - start, *to) for at, *to in pointers if 0 <= at - start < size)
            yield ModuleVariable(symbol, bank, start, size, data[start : start + size], inside)


def _read_entry(sections: dict[str, Any], symbol: str, shared_base: int) -> Entry:
    info, shared, literals = (
        sections.get(f".nv.{kind}.{symbol}") for kind in ("info", "shared", "constant2")
    )
    base, fields, required_block, max_threads, cluster = 0, [], None, None, None
    for attribute, payload in _read_attributes(read_section(info)):
        if attribute == _PARAM_CBANK:
            _, base, _ = struct.unpack("<IHH", payload)
        elif attribute in (_KPARAM_INFO, _KPARAM_INFO_V2):
            _, position, offset, packed = struct.unpack("<IHHI", payload)
            size = packed >> 18 if attribute == _KPARAM_INFO else packed & 0xFFFF
            fields.append((position, offset, size))
        elif attribute == _REQNTID:
            required_block = struct.unpack("<III", payload)
        elif attribute == _CLUSTER_DIM:
            cluster = struct.unpack("<III", payload)
        elif attribute == _MAX_THREADS:
            max_threads = prod(struct.unpack("<III", payload))
    parameters = tuple(Parameter(base + offset, size) for _, offset, size in sorted(fields))
    addresses = range(shared_base, max(shared["sh_size"] if shared else 0, shared_base))
    if any(a.offset + a.size > b.offset for a, b in pairwise(parameters)):
        raise ValueError("its parameters overlap")
    if addresses.stop > _MAX_SHARED_END or not 0 < prod(cluster or ()) <= _MAX_CLUSTER_BLOCKS:
        raise ValueError("its shared memory or its cluster has an impossible size")
    constants = read_section(literals)
    return Entry(symbol, parameters, addresses, required_block, max_threads, constants, cluster)


def _read_attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, attribute, value = struct.unpack_from("<BBH", info, at)
        size = value if form == _EIFMT_SVAL else 0
        yield attribute, info[at + 4 : at + 4 + size]
        at += 4 + size
