"""This module links a relocatable cubin, as `-rdc=true` makes them, so that it has addresses."""

import re
import struct
from typing import Any

from swizgen.arch import HOPPER
from swizgen.errors import InputError, SwizgenError, UnavailableError
from swizgen.runtime.child import CrashError, call_in_child
from swizgen.runtime.compiler import assemble
from swizgen.sass.binary import DRIVER_FUNCTIONS, open_elf, read_cubin, read_section, read_st_other

_ET_REL = 1
_SH_OFFSET = 24  # in a section's header, followed by its size
_STATE_SPACES = {0x20: "global", 0x80: "const"}  # by the top three bits of `st_other`
_DRIVER_PREFIX = b"__cuda_syscall_"  # the linker leaves a function of such a name to the driver
_KERNEL_SCOPED = re.compile(r"\$__(.+)__\d+")  # ptxas's name for a kernel's own variable


def is_relocatable(cubin: bytes) -> bool:
    return int.from_bytes(cubin[16:18], "little") == _ET_REL


def name_target(number: int) -> str:
    """Return the target that takes any code for an architecture, even its specific instructions."""
    return f"sm_{number}{'a' if number >= HOPPER.number else ''}"


def link_cubin(cubin: bytes, is_trusted: bool) -> bytes:
    """Link a cubin by itself. Other files' variables get storage, and their functions stay out.

    nvJitLink crashes on a damaged cubin, so one that is not trusted is linked in another process.
    """
    arch = name_target(read_cubin(cubin).arch)
    with open_elf(cubin) as elf:
        definitions, functions = _list_undefined(elf)
        modules: list[str | bytes] = [_leave_to_driver(cubin, elf, functions)]
    if definitions:
        modules.append(
            "\n".join([".version 7.0", ".target sm_75", ".address_size 64", *definitions])
        )
    job = modules, arch, ["-g"]  # with -g, the shared variables keep their symbols
    try:
        return assemble(*job) if is_trusted else call_in_child(assemble, *job)
    except UnavailableError:
        raise
    except CrashError:
        message = "the linker crashed on its relocatable code, which may be damaged."
        raise InputError(message) from None
    except SwizgenError as error:
        reason = str(error).partition("\n")[2]
        raise InputError(f"its relocatable code does not link:\n{reason}") from None


def read_shared_addresses(cubin: bytes) -> dict[str, int]:
    """Return the address of each shared variable that `link_cubin` placed, by its PTX symbol."""
    addresses = {}
    with open_elf(cubin) as elf:
        shared = {k for k, section in enumerate(elf.iter_sections()) if ".shared" in section.name}
        for symbol in elf.get_section_by_name(".symtab").iter_symbols():
            if symbol["st_shndx"] in shared and symbol["st_size"]:
                scoped = _KERNEL_SCOPED.fullmatch(symbol.name)
                addresses[scoped[1] if scoped else symbol.name] = symbol["st_value"]
    return addresses


def _list_undefined(elf: Any) -> tuple[list[str], list[int]]:
    """Return PTX that defines each undefined variable, and the index of each undefined function."""
    table = elf.get_section_by_name(".symtab")
    st_other, definitions, functions = read_st_other(table), [], []
    for index, symbol in enumerate(table.iter_symbols()):
        if symbol["st_shndx"] != "SHN_UNDEF" or symbol["st_info"]["bind"] != "STB_GLOBAL":
            continue
        if space := _STATE_SPACES.get(st_other[index] & 0xE0):
            size = symbol["st_size"] or 1
            alignment = min(size & -size, 16)
            definitions.append(f".visible .{space} .align {alignment} .b8 {symbol.name}[{size}];")
        elif symbol["st_info"]["type"] == "STT_FUNC" and symbol.name not in DRIVER_FUNCTIONS:
            functions.append(index)
    return definitions, functions


def _leave_to_driver(cubin: bytes, elf: Any, functions: list[int]) -> bytes:
    """Put the driver's prefix on the symbols at these indices, in a new string table at the end."""
    table = elf.get_section_by_name(".symtab")
    patched, strings = bytearray(cubin), bytearray(read_section(table.stringtable))
    for index in functions:
        st_name = table["sh_offset"] + index * table["sh_entsize"]
        struct.pack_into("<I", patched, st_name, len(strings))
        strings += _DRIVER_PREFIX + table.get_symbol(index).name.encode() + b"\0"
    header = elf["e_shoff"] + table["sh_link"] * elf["e_shentsize"]
    struct.pack_into("<QQ", patched, header + _SH_OFFSET, len(patched), len(strings))
    return bytes(patched + strings)
