"""This module finds where each of a kernel's shared arrays lies, from its PTX and `--array`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import round_up
from swizgen.description import values
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.layout.dtypes import C_NAMES, DType, type_bytes
from swizgen.sass.binary import Entry
from swizgen.trace.declarations import CType, Declarations, strip_base_classes
from swizgen.trace.symbols import demangle

_PTX_VARIABLE = re.compile(
    r"(?m)^[ \t]*(\.extern\s+)?(?:\.\w+\s+)?\.shared\s+(?:\.align\s+(\d+)\s+)?"
    r"\.[a-z]+(\d+)\s+([\w$]+)((?:\[\d*\])*)\s*;"
)
_PTX_SYMBOL = re.compile(
    r"(?m)^[ \t]*(?:\.\w+\s+)?\.(?:shared|const|global)\s+(?:\.[\w.()]+\s+(?:\d+\s+)?)+([\w$]+)"
)
_PTX_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^{;]*\{")
_PTX_NAME = re.compile(r"(?<![.%\w$])[\w$]+")
_BRACE = re.compile("[{}]")
_VIEW = re.compile(r"\s*([\w.]+)\s*=\s*([^:]+):([^@]+)(?:@\s*(?:([A-Za-z_][\w.]*)\s*\+)?(.+))?")
_DYNAMIC_ALIGNMENT = 16
_OTHER_C_NAMES = {"f16": "__half", "bf16": "__nv_bfloat16", "c64": "float2", "c128": "double2"}


@dataclass(frozen=True)
class SharedArray:
    name: str
    start: int  # its address
    type: str | None  # None where there is no declaration, and its elements are taken as bytes
    element_bytes: int
    dims: tuple[int, ...] | None  # None for dynamic memory, which has no known end
    variable: str | None = None  # the variable in the source that it is, or is a view of
    view_offset: int | None = None  # if `--array` gave it, its byte offset in `variable`

    @property
    def end(self) -> int:
        return 2**24 if self.dims is None else self.start + self.element_bytes * prod(self.dims)

    @property
    def dtype(self) -> DType:
        """This has the size of its elements, which is all that a layout depends on."""
        return DType(self.type or "u8", 8 * self.element_bytes)

    def subscripts(self, address: int) -> tuple[int, ...]:
        index = (address - self.start) // self.element_bytes
        if self.dims is None:
            return (index,)
        return tuple(map(int, np.unravel_index(index, self.dims)))


class Variable(NamedTuple):
    """A variable is one `.shared` declaration in PTX."""

    symbol: str
    size: int | None  # None for dynamic memory
    alignment: int


def parse_variables(ptx: str) -> list[Variable]:
    found = []
    for extern, alignment, bits, symbol, dims in _PTX_VARIABLE.findall(ptx):
        size = int(bits) // 8 * prod(map(int, re.findall(r"\d+", dims)))
        found.append(Variable(symbol, None if extern else size, int(alignment or 1)))
    return found


def list_variable_symbols(ptx: str) -> list[str]:
    """Return the symbols of a module's shared, constant and global variables.

    >>> list_variable_symbols(".visible .const .align 8 .b8 scene[24];\\n.global .u32 n = 1;")
    ['scene', 'n']
    """
    return _PTX_SYMBOL.findall(ptx)


def _list_used_variables(kernel: str, ptx: str) -> list[Variable]:
    """List the shared variables in ptxas's order: the kernel's, the module's, its callees'."""
    bodies, module = _split_scopes(ptx, kernel)
    reached, used = [kernel], set[str]()
    for function in reached:
        names = set(_PTX_NAME.findall(_PTX_VARIABLE.sub("", bodies.get(function, ""))))
        used |= names
        reached += [each for each in bodies if each in names and each not in reached]
    callees = [body for function, body in bodies.items() if function in reached[1:]]
    declared = parse_variables("\n".join([bodies.get(kernel, ""), module, *callees]))
    return [each for each in declared if each.symbol in used]


def _split_scopes(ptx: str, kernel: str) -> tuple[dict[str, str], str]:
    """Return the bodies of the kernel and of device functions, and the text at module scope."""
    ptx, bodies, outside, end = re.sub("//.*", "", ptx), {}, [], 0
    while head := _PTX_FUNCTION.search(ptx, end):
        outside.append(ptx[end : head.start()])
        depth, end = 1, len(ptx)
        for brace in _BRACE.finditer(ptx, head.end()):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                end = brace.end()
                break
        if head[1] == "func" or head[2] == kernel:
            bodies[head[2]] = ptx[head.end() : end]
    return bodies, "".join([*outside, ptx[end:]])


def locate_arrays(entry: Entry, ptx: str, types: Declarations, source: str) -> list[SharedArray]:
    """Allocate the arrays as ptxas does, since a cubin does not name them. Dynamic memory is last.

    A linker's own addresses come first. If the arrays do not end where the cubin's static memory
    does, they are taken as one.
    """
    static, dynamic, start, used = [], None, entry.shared.start, 0
    variables = _list_used_variables(entry.symbol, ptx)
    variables.sort(key=lambda each: types.addresses.get(each.symbol, 0))
    for symbol, size, alignment in variables:
        whole, is_part, _ = symbol.partition("_$_")  # the compiler may split a struct
        name = _restore_spelling(demangle(whole).rpartition("::")[2], source)
        ctype = types.find_type(symbol, size)
        if size is None:
            dynamic = dynamic or SharedArray(name, entry.shared.stop, *_element(ctype), None, name)
            continue
        used = types.addresses.get(symbol, start + round_up(used, alignment)) - start
        untyped = SharedArray(name, start + used, None, 1, (size,), None if is_part else name)
        static += _split_struct(name, start + used, ctype) if ctype else [untyped]
        used += size
    alignments = [each.alignment for each in parse_variables(ptx) if each.size is None]
    padded_end = round_up(start + used, max([_DYNAMIC_ALIGNMENT, *alignments]))
    if entry.shared.stop not in (start + used, padded_end):
        static = [SharedArray("static", start, None, 1, (len(entry.shared),))]
    elif static and not dynamic:  # so an address past them is out of bounds
        dynamic = SharedArray("dynamic", static[-1].end, None, 1, (0,))
    dynamic = dynamic or SharedArray("dynamic", entry.shared.stop, None, 1, None)
    return _rename_duplicates([*static, dynamic])


def _restore_spelling(name: str, source: str) -> str:
    """Undo the compiler's `_u00f6` for a letter outside ASCII, unless the source has that too."""
    accented = re.sub("_u([0-9a-f]{4})", lambda code: chr(int(code[1], 16)), name)
    return accented if name not in source and accented in source else name


def _element(ctype: CType | None) -> tuple[str | None, int]:
    return (ctype.name, ctype.size) if ctype and ctype.size else (None, 1)


def _split_struct(name: str, start: int, ctype: CType) -> list[SharedArray]:
    """Split a struct that holds arrays into its members, and leave any other variable whole."""

    def holds_arrays(inner: CType) -> bool:
        return any(member.dims or holds_arrays(member) for *_, member in inner.members)

    if ctype.dims or not holds_arrays(ctype):
        return [SharedArray(name, start, *_element(ctype), ctype.dims, name)]
    if ctype.kind != "struct":  # a union's members overlap
        return [SharedArray(name, start, None, 1, (ctype.size,), name)]
    members = (
        (f"{name}.{strip_base_classes(x)}".rstrip("."), start + at, inner)
        for x, at, inner in ctype.members
    )
    return [part for member in members for part in _split_struct(*member)]


def add_views(arrays: list[SharedArray], texts: Iterable[str]) -> list[SharedArray]:
    """Add each `NAME=TYPE:SHAPE[@[ARRAY+]BYTES]`, ahead of the arrays whose addresses it takes."""
    views: list[SharedArray] = []
    for text in texts:
        with error_context(f"array {text!r:.60}"):
            view = _parse_view(text, {each.name: each for each in (*arrays, *views)}, arrays[-1])
            for other in views:
                if other.start < view.end and view.start < other.end:
                    end = (other.view_offset or 0) + other.end - other.start
                    raise InputError(
                        f"it overlaps {other.name}. Say at which byte it starts, as in @{end}."
                    )
            views.append(view)
    return _rename_duplicates([*views, *arrays])


def check_view(text: str) -> str:
    """Check the form of a view, before there is a kernel for it to fit."""
    anywhere = SharedArray("dynamic", 0, None, 1, None)
    add_views([replace(anywhere, name="static"), anywhere], [re.sub(r"@[^+]*\+", "@", text)])
    return text


def _parse_view(text: str, known: dict[str, SharedArray], dynamic: SharedArray) -> SharedArray:
    found = _VIEW.fullmatch(text)
    if not found:
        raise InputError("expected NAME=TYPE:SHAPE, as in tile=f32:32x32, or with @BYTES after it.")
    name, kind, shape, within, offset = found.groups()
    if within and within not in known:
        raise unknown_name_error("array", within, known)
    size, base = type_bytes(kind) or values.dtype(kind).bytes, known.get(within or name, dynamic)
    if base.dims == (0,):  # the kernel has no dynamic memory for a new name to be in
        raise unknown_name_error("array", name, [each for each in known if each != base.name])
    offset, alignment = values.integer(offset, {}) if offset else 0, size & -size
    origin = base.variable, (base.view_offset or 0) + offset if base.variable else 0
    dims = values.array_size(shape, {})
    view = SharedArray(name, base.start + offset, _c_name(kind), size, dims, *origin)
    if view.start % alignment or not base.start <= view.start < view.end <= base.end:
        raise InputError(
            f"it must lie inside {base.name}, and start on a multiple of {alignment} bytes."
        )
    return view


def _c_name(kind: str) -> str:
    """Return a type's name in C. One that C has no name for becomes an integer of its size."""
    with suppress(InputError):
        dtype = values.dtype(kind)
        return C_NAMES.get(dtype.name) or _OTHER_C_NAMES.get(dtype.name) or "unsigned char"
    return kind.strip()  # a vector type


def _rename_duplicates(arrays: list[SharedArray]) -> list[SharedArray]:
    """Number the arrays that share a name, as those of two functions may."""
    names, renamed = [each.name for each in arrays], []
    for k, array in enumerate(arrays):
        earlier = names[:k].count(array.name)
        renamed.append(replace(array, name=f"{array.name}_{earlier + 1}") if earlier else array)
    return renamed
