"""Where each of a kernel's shared arrays lies."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from swizgen.arithmetic import round_up
from swizgen.description import values
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.layout.dtypes import C_NAMES, DType, type_bytes
from swizgen.tracer.cubin import Entry
from swizgen.tracer.dwarf import CType, Declarations
from swizgen.tracer.names import as_written, demangled
from swizgen.tracer.ptx import variables_in, variables_of

_GIVEN = re.compile(r"\s*([\w.]+)\s*=\s*([^:]+):([^@]+)(?:@\s*(?:([A-Za-z_][\w.]*)\s*\+)?(.+))?")
_DYNAMIC_ALIGNMENT = 16
_OTHER_C_NAMES = {"f16": "__half", "bf16": "__nv_bfloat16", "c64": "float2", "c128": "double2"}


@dataclass(frozen=True)
class Shared:
    name: str
    start: int  # its address
    type: str | None  # None where there is no declaration, and its elements are taken as bytes
    element_bytes: int
    dims: tuple[int, ...] | None  # None for dynamic memory, which runs on to the end
    variable: str | None = None  # what the source calls it, or what holds it
    skip: int | None = None  # for one that the user gave, its offset in `variable`

    @property
    def end(self) -> int:
        return 2**24 if self.dims is None else self.start + self.element_bytes * prod(self.dims)

    @property
    def dtype(self) -> DType:
        """One of its element's size, which is all that a layout cares about."""
        return DType(self.type or "u8", 8 * self.element_bytes)

    def subscripts(self, address: int) -> tuple[int, ...]:
        index = (address - self.start) // self.element_bytes
        return (
            (index,) if self.dims is None else tuple(map(int, np.unravel_index(index, self.dims)))
        )


def declared_arrays(
    entry: Entry, ptx: str, declarations: Declarations, source: str
) -> list[Shared]:
    """A cubin does not name them, so they are placed as ptxas places them. Dynamic memory is last.

    If they do not add up to the cubin's size, the static ones are taken as one.
    """
    static, dynamic, start, used = [], None, entry.shared.start, 0
    for symbol, size, alignment in variables_of(entry.symbol, ptx):
        whole, is_part, _ = symbol.partition("_$_")  # the compiler may cut a struct into parts
        name = as_written(demangled(whole).rpartition("::")[2], source)
        ctype = declarations.type_of(symbol, size)
        if size is None:
            dynamic = dynamic or Shared(name, entry.shared.stop, *_element(ctype), None, name)
            continue
        used = round_up(used, alignment)
        untyped = Shared(name, start + used, None, 1, (size,), None if is_part else name)
        static += _parts(name, start + used, ctype) if ctype else [untyped]
        used += size
    alignments = [each.alignment for each in variables_in(ptx) if each.size is None]
    if entry.shared.stop - start not in (
        used,
        round_up(start + used, max([_DYNAMIC_ALIGNMENT, *alignments])) - start,
    ):
        static = [Shared("static", start, None, 1, (len(entry.shared),))]
    elif static and not dynamic:  # so an address past them is an overrun
        dynamic = Shared("dynamic", static[-1].end, None, 1, (0,))
    return _distinct([*static, dynamic or Shared("dynamic", entry.shared.stop, None, 1, None)])


def with_given(arrays: list[Shared], texts: Iterable[str]) -> list[Shared]:
    """`NAME=TYPE:SHAPE[@[ARRAY+]BYTES]`. They come first, so an address is theirs if it can be."""
    given: list[Shared] = []
    for text in texts:
        with error_context(f"array {text!r:.60}"):
            given.append(_given(text, {each.name: each for each in (*arrays, *given)}, arrays[-1]))
            for other in given[:-1]:
                if other.start < given[-1].end and given[-1].start < other.end:
                    end = (other.skip or 0) + other.end - other.start
                    raise InputError(
                        f"it overlaps {other.name}. Say at which byte it starts, as in @{end}."
                    )
    return _distinct([*given, *arrays])


def _given(text: str, known: dict[str, Shared], dynamic: Shared) -> Shared:
    found = _GIVEN.fullmatch(text)
    if not found:
        raise InputError("expected NAME=TYPE:SHAPE, as in tile=f32:32x32, or with @BYTES after it.")
    name, kind, shape, within, offset = found.groups()
    if within and within not in known:
        raise unknown_name_error("array", within, known)
    size, host = type_bytes(kind) or values.dtype(kind).bytes, known.get(within or name, dynamic)
    if host.dims == (0,):  # the kernel has no dynamic memory for a new name to be in
        raise unknown_name_error("array", name, [each for each in known if each != host.name])
    skip, alignment = values.integer(offset, {}) if offset else 0, size & -size
    place = host.variable, (host.skip or 0) + skip if host.variable else 0
    array = Shared(
        name, host.start + skip, _c_name(kind), size, values.array_size(shape, {}), *place
    )
    if array.start % alignment or not host.start <= array.start < array.end <= host.end:
        raise InputError(
            f"it must lie inside {host.name}, and start on a multiple of {alignment} bytes."
        )
    return array


def _c_name(kind: str) -> str:
    """A type that C has no plain name for goes as an integer of its size."""
    with suppress(InputError):
        dtype = values.dtype(kind)
        return C_NAMES.get(dtype.name) or _OTHER_C_NAMES.get(dtype.name) or "unsigned char"
    return kind.strip()  # a vector type


def _element(ctype: CType | None) -> tuple[str | None, int]:
    return (ctype.name, ctype.size) if ctype and ctype.size else (None, 1)


def _parts(name: str, start: int, ctype: CType) -> list[Shared]:
    """A struct that holds arrays is taken apart."""

    def holds_arrays(inner: CType) -> bool:
        return any(member.dims or holds_arrays(member) for *_, member in inner.members)

    if ctype.dims or not holds_arrays(ctype):
        return [Shared(name, start, *_element(ctype), ctype.dims, name)]
    if ctype.kind != "struct":  # a union's members lie on top of one another
        return [Shared(name, start, None, 1, (ctype.size,), name)]
    members = ((f"{name}.{x}" if x else name, start + at, inner) for x, at, inner in ctype.members)
    return [part for member in members for part in _parts(*member)]


def _distinct(arrays: list[Shared]) -> list[Shared]:
    """Two functions may each have an array of one name."""
    names = [each.name for each in arrays]
    return [
        replace(each, name=f"{each.name}_{count + 1}")
        if (count := names[:k].count(each.name))
        else each
        for k, each in enumerate(arrays)
    ]
