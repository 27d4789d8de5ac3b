"""This module links a relocatable cubin, as `-rdc=true` makes them, so that it has addresses."""

import re
import struct
from io import BytesIO
from typing import Any

from swizgen.arch import HOPPER
from swizgen.errors import InputError, SwizgenError, UnavailableError
from swizgen.runtime.compiler import assemble
from swizgen.sass.binary import DRIVER_FUNCTIONS, read_cubin

_ET_REL = 1
_SH_OFFSET = 24  # in a section's header, followed by its size
_ST_OTHER = 5  # the byte of an ELF symbol that gives a variable's state space
_STATE_SPACES = {0x20: "global", 0x80: "const"}
_DRIVER_PREFIX = b"__cuda_syscall_"  # the linker leaves a function of such a name to the driver
_KERNEL_SCOPED = re.compile(r"\$__(.+)__\d+")  # ptxas's name for a kernel's own variable


def is_relocatable(cubin: bytes) -> bool:
    return int.from_bytes(cubin[16:18], "little") == _ET_REL


def link_cubin(cubin: bytes) -> bytes:
    """Link a cubin by itself. Other files' variables get storage, and their functions stay out."""
    number = read_cubin(cubin).arch
    arch = f"sm_{number}{'a' if number >= HOPPER.number else ''}"  # which also takes plain code
    table = _open_elf(cubin).get_section_by_name(".symtab")
    other_bytes = table.data()[_ST_OTHER :: table["sh_entsize"]]
    definitions, functions = [], []
    for index, symbol in enumerate(table.iter_symbols()):
        if symbol["st_shndx"] != "SHN_UNDEF" or symbol["st_info"]["bind"] != "STB_GLOBAL":
            continue
        if space := _STATE_SPACES.get(other_bytes[index] & 0xE0):
            size = symbol["st_size"] or 1
            alignment = min(size & -size, 16)
            definitions.append(f".visible .{space} .align {alignment} .b8 {symbol.name}[{size}];")
        elif symbol["st_info"]["type"] == "STT_FUNC" and symbol.name not in DRIVER_FUNCTIONS:
            functions.append(index)
    modules: list[str | bytes] = [_leave_to_driver(cubin, functions)]
    if definitions:
        modules.append(
            "\n".join([".version 7.0", ".target sm_75", ".address_size 64", *definitions])
        )
    try:
        return assemble(modules, arch, ["-g"])  # with -g, the shared variables keep their symbols
    except UnavailableError:
        raise
    except SwizgenError as error:
        reason = str(error).partition("\n")[2]
        raise InputError(f"its relocatable code does not link:\n{reason}") from None


def read_shared_addresses(cubin: bytes) -> dict[str, int]:
    """Return the address of each shared variable that `link_cubin` placed, by its PTX symbol."""
    elf, addresses = _open_elf(cubin), {}
    shared = {k for k, section in enumerate(elf.iter_sections()) if ".shared" in section.name}
    for symbol in elf.get_section_by_name(".symtab").iter_symbols():
        if symbol["st_shndx"] in shared and symbol["st_size"]:
            scoped = _KERNEL_SCOPED.fullmatch(symbol.name)
            addresses[scoped[1] if scoped else symbol.name] = symbol["st_value"]
    return addresses


def _open_elf(cubin: bytes) -> Any:
    from elftools.elf.elffile import ELFFile  # slow to import

    return ELFFile(BytesIO(cubin))


def _leave_to_driver(cubin: bytes, functions: list[int]) -> bytes:
    """Put the driver's prefix on the symbols at these indices, in a new string table at the end."""
    elf, patched = _open_elf(cubin), bytearray(cubin)
    table = elf.get_section_by_name(".symtab")
    strings = bytearray(table.stringtable.data())
    for index in functions:
        struct.pack_into(
            "<I", patched, table["sh_offset"] + index * table["sh_entsize"], len(strings)
        )
        strings += _DRIVER_PREFIX + table.get_symbol(index).name.encode() + b"\0"
    header = elf["e_shoff"] + table["sh_link"] * elf["e_shentsize"]
    struct.pack_into("<QQ", patched, header + _SH_OFFSET, len(patched), len(strings))
    return bytes(patched + strings)
