"""Where each of a kernel's shared arrays lies."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from swizgen.description import values
from swizgen.errors import InputError, located, unknown
from swizgen.layout.dtypes import C_NAMES, DType, type_bytes
from swizgen.layout.layout import round_up
from swizgen.tracer.cubin import Entry
from swizgen.tracer.dwarf import CType, Declarations
from swizgen.tracer.names import demangled

_VARIABLE = re.compile(
    r"(?m)^[ \t]*(?P<extern>\.extern\s+)?(?:\.\w+\s+)?\.shared\s+(?:\.align\s+(?P<align>\d+)\s+)?"
    r"\.[a-z]+(?P<bits>\d+)\s+(?P<symbol>[\w$]+)(?P<sides>(?:\[\d*\])*)\s*;"
)
_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^{;]*\{")
_GIVEN = re.compile(r"\s*([\w.]+)\s*=\s*([^:]+):([^@]+)(?:@\s*(?:([A-Za-z_][\w.]*)\s*\+)?(.+))?")
_DYNAMIC_ALIGNMENT = 16


@dataclass(frozen=True)
class Shared:
    name: str
    start: int  # its address
    type: str | None  # None where there is no declaration, and its elements are taken as bytes
    element_bytes: int
    dims: tuple[int, ...] | None  # None for dynamic memory, which runs on to the end
    given: bool = False  # its type and shape are the user's word, and not its declaration's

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


def declared_arrays(entry: Entry, ptx: str, declarations: Declarations) -> list[Shared]:
    """A cubin does not name them, so they are placed as ptxas places them.

    That is the kernel's own, then the module's, then those of the functions that it calls, each in
    the PTX's order. If they do not add up to the cubin's size, they are taken as one.
    """
    static, dynamic, at = [], None, entry.shared.start
    for found in _variables(entry.symbol, ptx):
        # The compiler may cut a struct into numbered parts.
        name = demangled(found["symbol"].partition("_$_")[0]).rpartition("::")[2]
        ctype = declarations.variables.get(demangled(found["symbol"]))
        if found["extern"]:
            dynamic = dynamic or Shared(name, entry.shared.stop, *_element(ctype), None)
            continue
        size = int(found["bits"]) // 8 * prod(map(int, re.findall(r"\d+", found["sides"])))
        at = round_up(at - entry.shared.start, int(found["align"] or 1)) + entry.shared.start
        fits = ctype and ctype.bytes == size
        static += (
            _parts(name, at, ctype) if ctype and fits else [Shared(name, at, None, 1, (size,))]
        )
        at += size
    alignments = [int(x["align"] or 1) for x in _VARIABLE.finditer(ptx) if x["extern"]]
    if entry.shared.stop not in (at, round_up(at, max([_DYNAMIC_ALIGNMENT, *alignments]))):
        static = [Shared("static", entry.shared.start, None, 1, (len(entry.shared),))]
    return _distinct([*static, dynamic or Shared("dynamic", entry.shared.stop, None, 1, None)])


def symbols_in(ptx: str) -> list[str]:
    return [each["symbol"] for each in _VARIABLE.finditer(ptx)]


def with_given(arrays: list[Shared], texts: Iterable[str]) -> list[Shared]:
    """`NAME=TYPE:SHAPE[@[ARRAY+]BYTES]`. They come first, so an address is theirs if it can be."""
    given: list[Shared] = []
    for text in texts:
        with located(f"array {text!r:.60}"):
            given.append(_given(text, {each.name: each for each in (*arrays, *given)}, arrays[-1]))
            if any(x.start < given[-1].end and given[-1].start < x.end for x in given[:-1]):
                raise InputError("it overlaps another. Say where it starts, as in @4096.")
    return _distinct([*given, *arrays])


def _given(text: str, known: dict[str, Shared], dynamic: Shared) -> Shared:
    found = _GIVEN.fullmatch(text)
    if not found:
        raise InputError("expected NAME=TYPE:SHAPE, as in tile=f32:32x32, or with @BYTES after it.")
    name, kind, shape, within, offset = found.groups()
    if within and within not in known:
        raise unknown("array", within, known)
    size, host = type_bytes(kind) or values.dtype(kind).bytes, known.get(within or name, dynamic)
    c_type = C_NAMES.get(kind.strip(), kind.strip())
    start = host.start + (values.integer(offset, {}) if offset else 0)
    array = Shared(name, start, c_type, size, values.array_size(shape, {}), given=True)
    if start % size or not host.start <= start < array.end <= host.end:
        raise InputError(
            f"it must lie inside {host.name}, and start on a multiple of {size} bytes."
        )
    return array


def _variables(kernel: str, ptx: str) -> Iterator[re.Match[str]]:
    bodies, module = _scopes(ptx)
    reached, mentioned = [kernel], set[str]()
    for function in reached:
        words = set(re.findall(r"[\w$]+", _VARIABLE.sub("", bodies.get(function, ""))))
        mentioned |= words
        reached += [each for each in bodies if each in words and each not in reached]
    callees = [body for function, body in bodies.items() if function in reached[1:]]
    for scope in (bodies.get(kernel, ""), module, *callees):
        yield from (each for each in _VARIABLE.finditer(scope) if each["symbol"] in mentioned)


def _scopes(ptx: str) -> tuple[dict[str, str], str]:
    """Each function's body, and all that is outside them."""
    ptx, bodies, outside, end = re.sub("//.*", "", ptx), {}, [], 0
    while head := _FUNCTION.search(ptx, end):
        outside.append(ptx[end : head.start()])
        depth, end = 1, len(ptx)
        for brace in re.compile("[{}]").finditer(ptx, head.end()):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                end = brace.end()
                break
        bodies[head[1]] = ptx[head.end() : end]
    return bodies, "".join([*outside, ptx[end:]])


def _element(ctype: CType | None) -> tuple[str | None, int]:
    return (ctype.name, ctype.size) if ctype and ctype.size else (None, 1)


def _parts(name: str, start: int, ctype: CType) -> list[Shared]:
    """A struct that holds arrays is taken apart."""

    def holds_arrays(inner: CType) -> bool:
        return any(member.dims or holds_arrays(member) for *_, member in inner.members)

    if ctype.dims or ctype.kind != "struct" or not holds_arrays(ctype):
        return [Shared(name, start, *_element(ctype), ctype.dims)]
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
