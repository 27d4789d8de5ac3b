"""What a cubin's ELF sections say of its kernels."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from swizgen.arch import Threads
from swizgen.errors import InputError

_CUDA_MACHINE = 190
_IS_ENTRY = 0x10  # in a symbol's `st_other`
_FUNCTION = 2  # in a symbol's `st_info`
_OF_THE_DRIVER = {"vprintf", "__assertfail", "malloc", "free"}  # these leave shared memory alone
_RESERVED_SINCE, _RESERVED_BYTES = 90, 1024  # of shared memory, before a kernel's own

# Attributes in `.nv.info.KERNEL`.
_PARAMETER_BANK, _REQUIRED_THREADS, _PARAMETER, _LARGE_PARAMETER = 0x0A, 0x10, 0x17, 0x45
_MOST_THREADS, _HAS_A_SIZE = 0x05, 4


class Slot(NamedTuple):
    """A parameter's bytes in constant bank 0."""

    offset: int
    size: int


@dataclass(frozen=True)
class Entry:
    symbol: str
    number: int  # of the symbol
    parameters: tuple[Slot, ...]
    shared: range  # the addresses of its static shared memory
    block: Threads | None  # if it can have only one size
    most_threads: int | None
    literals: bytes


@dataclass(frozen=True)
class Cubin:
    content: bytes
    arch: int
    entries: tuple[Entry, ...]
    hides_code: bool  # it has, or links to, functions that are not in their callers' listings


def read_cubin(content: bytes) -> Cubin:
    if content[:5] != b"\x7fELF\x02" or content[18:19] != bytes([_CUDA_MACHINE]):
        raise InputError("this is not a cubin. `cuobjdump -xelf all` takes them out of a program.")
    try:
        return _read(content)
    except (struct.error, KeyError, IndexError, ValueError):
        raise InputError("this cubin is damaged or cut short.") from None


def _read(content: bytes) -> Cubin:
    table, flags, _, _, _, size, count, names = struct.unpack_from("<QIHHHHHH", content, 40)
    arch = flags >> 8 & 0xFF if content[8] >= 8 else flags & 0xFF  # by the version of the ABI
    headers = [struct.unpack_from("<IIQQQQ", content, table + k * size) for k in range(count)]

    def text(start: int) -> str:
        return content[start : content.index(b"\0", start)].decode()

    spans = {text(headers[names][4] + name): (at, size) for name, _, _, _, at, size in headers}

    def section(name: str) -> bytes:
        at, size = spans.get(name, (0, 0))
        return content[at : at + size]

    entries, hides_code = [], False
    symbols = struct.iter_unpack("<IBBHQQ", section(".symtab"))
    for number, (name, info, other, home, _, _) in enumerate(symbols):
        symbol = text(spans[".strtab"][0] + name)
        has_section = f".text.{symbol}" in spans
        if other & _IS_ENTRY and has_section:
            attributes = list(_attributes(section(f".nv.info.{symbol}")))
            start = _RESERVED_BYTES if arch >= _RESERVED_SINCE else 0
            shared = range(start, max(spans.get(f".nv.shared.{symbol}", (0, 0))[1], start))
            block, most = (_threads(attributes, x) for x in (_REQUIRED_THREADS, _MOST_THREADS))
            rest = block, most and prod(most), section(f".nv.constant2.{symbol}")
            entries.append(Entry(symbol, number, _slots(attributes), shared, *rest))
        elif info & 0xF == _FUNCTION and (has_section or not home):
            hides_code |= symbol not in _OF_THE_DRIVER
    return Cubin(content, arch, tuple(entries), hides_code)


def _threads(attributes: list[tuple[int, bytes]], wanted: int) -> Threads | None:
    return next((struct.unpack("<III", x) for kind, x in attributes if kind == wanted), None)


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, kind, size = struct.unpack_from("<BBH", info, at)
        size *= form == _HAS_A_SIZE
        yield kind, info[at + 4 : at + 4 + size]
        at += 4 + size


def _slots(attributes: list[tuple[int, bytes]]) -> tuple[Slot, ...]:
    base, found = 0, []
    for kind, value in attributes:
        if kind == _PARAMETER_BANK:
            _, base, _ = struct.unpack("<IHH", value)
        elif kind in (_PARAMETER, _LARGE_PARAMETER):
            _, position, offset, packed = struct.unpack("<IHHI", value)
            found.append(
                (position, offset, packed >> 18 if kind == _PARAMETER else packed & 0xFFFF)
            )
    return tuple(Slot(base + offset, size) for _, offset, size in sorted(found))
