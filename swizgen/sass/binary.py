"""This module reads a cubin's ELF sections."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from math import prod
from typing import Any, NamedTuple

from swizgen.arch import Threads, find_spec
from swizgen.errors import InputError

_EM_CUDA = 190
_ST_OTHER, _STO_CUDA_ENTRY = 5, 0x10  # a byte of an ELF symbol, and its bit that marks a kernel
_DRIVER_FUNCTIONS = {"vprintf", "__assertfail", "malloc", "free"}  # none accesses shared memory

# These are attributes in `.nv.info.KERNEL`, and the format of those that have a payload.
_MAX_THREADS, _PARAM_CBANK, _REQNTID, _KPARAM_INFO, _KPARAM_INFO_V2 = 0x05, 0x0A, 0x10, 0x17, 0x45
_EIFMT_SVAL = 4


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


@dataclass(frozen=True)
class Cubin:
    content: bytes
    arch: int
    entries: tuple[Entry, ...]
    has_external_functions: bool  # it has or links to code outside its callers' listings
    functions: Mapping[str, int]  # the symbol index of each that has a section of code


def read_cubin(content: bytes) -> Cubin:
    # pyelftools is slow to import, and a caller can run nvdisasm in the meantime.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    if content[:5] != b"\x7fELF\x02" or content[18:19] != bytes([_EM_CUDA]):
        raise InputError("this is not a cubin. `cuobjdump -xelf all` extracts them from a program.")
    try:
        return _read_elf(content, ELFFile(BytesIO(content)))
    except (ELFError, struct.error, LookupError, ValueError, ArithmeticError, AssertionError):
        raise InputError("this cubin is damaged or truncated.") from None


def _read_elf(content: bytes, elf: Any) -> Cubin:
    flags = elf["e_flags"]
    arch = flags >> 8 & 0xFF if elf["e_ident"]["EI_ABIVERSION"] >= 8 else flags & 0xFF
    sections = {section.name: section for section in elf.iter_sections()}
    table = sections[".symtab"]
    # pyelftools drops the processor-specific bits of `st_other`.
    st_other = table.data()[_ST_OTHER :: table["sh_entsize"]]
    entries, functions, has_external_functions = [], {}, False
    for index, symbol in enumerate(table.iter_symbols()):
        has_code = f".text.{symbol.name}" in sections
        if has_code:
            functions[symbol.name] = index
        if st_other[index] & _STO_CUDA_ENTRY and has_code:
            entries.append(_read_entry(sections, symbol.name, find_spec(arch).shared_base))
        elif symbol["st_info"]["type"] == "STT_FUNC" and symbol.name not in _DRIVER_FUNCTIONS:
            has_external_functions |= has_code or symbol["st_shndx"] == "SHN_UNDEF"
    return Cubin(content, arch, tuple(entries), has_external_functions, functions)


def _read_entry(sections: dict[str, Any], symbol: str, shared_base: int) -> Entry:
    info, shared, literals = (
        sections.get(f".nv.{kind}.{symbol}") for kind in ("info", "shared", "constant2")
    )
    base, fields, required_block, max_threads = 0, [], None, None
    for attribute, payload in _read_attributes(info.data() if info else b""):
        if attribute == _PARAM_CBANK:
            _, base, _ = struct.unpack("<IHH", payload)
        elif attribute in (_KPARAM_INFO, _KPARAM_INFO_V2):
            _, position, offset, packed = struct.unpack("<IHHI", payload)
            size = packed >> 18 if attribute == _KPARAM_INFO else packed & 0xFFFF
            fields.append((position, offset, size))
        elif attribute == _REQNTID:
            required_block = struct.unpack("<III", payload)
        elif attribute == _MAX_THREADS:
            max_threads = prod(struct.unpack("<III", payload))
    parameters = tuple(Parameter(base + offset, size) for _, offset, size in sorted(fields))
    addresses = range(shared_base, max(shared["sh_size"] if shared else 0, shared_base))
    constants = literals.data() if literals else b""
    return Entry(symbol, parameters, addresses, required_block, max_threads, constants)


def _read_attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, attribute, value = struct.unpack_from("<BBH", info, at)
        size = value if form == _EIFMT_SVAL else 0
        yield attribute, info[at + 4 : at + 4 + size]
        at += 4 + size
