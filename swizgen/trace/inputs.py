"""This module lays out a launch's constant and global memory, and puts the inputs in them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import WITH_TCGEN05
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.sass.binary import ModuleVariable
from swizgen.sass.launch import Geometry, Launch, input_bit
from swizgen.sass.machine import LOADED, merge_words
from swizgen.sass.memory import Memory, Span
from swizgen.sass.value import Cause
from swizgen.trace.arguments import (
    POINTERS_APART,
    bind_arguments,
    find_field,
    list_named_scalars,
    root_name,
)
from swizgen.trace.contents import parse_input
from swizgen.trace.declarations import CType
from swizgen.trace.kernel import Kernel
from swizgen.trace.symbols import demangle

_POINTER_BYTES = 8
_UNBOUNDED = 2**39  # the bytes behind a pointer, if no array ends them
_ADDRESS_BANK = 4  # the compiler's table of the addresses of global variables
_COMPARED_BYTES = 2**20  # of two inputs at one address, as for an operation in place
# ptxas checks tcgen05.alloc against state in reserved shared memory, which it takes to be cleared.
_GUARDRAILS = Span.holding(0x40, bytes(0x20))
# NVRTC keeps libcu++'s constexpr variables, by the hundred. No host sets them, so none is an input.
_LIBRARY_CONSTANT = re.compile(r"_ZN(\d+_INTERNAL_\w+?)?(4cuda(3std|3ptx|\d+__)|2nv6target)")
_MEMBER = re.compile(r"\.(\w+)|\[(\d+)\]")


class _Place(NamedTuple):
    """An input's name stands for these bytes: a pointer, or a variable or a part of one."""

    bank: int | None  # None for global memory
    start: int
    size: int
    ctype: CType | None
    is_pointer: bool


def prepare_launch(
    kernel: Kernel,
    geometry: Geometry,
    args: Mapping[Any, object],
    inputs: Mapping[Any, object] | None = None,
    seed: int = 0,
    recorded_arguments: Sequence[bytes] | None = None,
) -> Launch:
    layout = _MemoryLayout(kernel)
    for key, value in args.items():
        layout.refuse_contents(str(key).strip(), value)
    layout.spans[0] = bind_arguments(
        kernel.entry.parameters, kernel.fields, args, recorded_arguments
    )
    places = {key: layout.find_place(str(key).strip()) for key in inputs or {}}
    # A part of a variable replaces the whole, and a pointer may be in either.
    for key in sorted(places, key=lambda key: (places[key][1].is_pointer, -places[key][1].size)):
        with error_context(f"input {key}"):
            layout.add_input(*places[key], (inputs or {})[key], seed)
    return layout.finish(geometry)


def has_variable(kernel: Kernel, name: str) -> bool:
    """Return whether a name is that of one variable of the module, or of a part of one."""
    root = root_name(name)
    variables = (
        each
        for each in kernel.cubin.variables
        if each.bank != _ADDRESS_BANK and not _LIBRARY_CONSTANT.match(each.symbol)
    )
    if len(named := [each for each in variables if _name_variable(each) == root]) == 1:
        with suppress(InputError):
            return bool(_find_member(_place_variable(kernel, named[0], 0), name.removeprefix(root)))
    return False


def _name_variable(variable: ModuleVariable) -> str:
    return demangle(variable.symbol).rpartition("::")[2]


def _place_variable(kernel: Kernel, variable: ModuleVariable, start: int) -> _Place:
    ctype = kernel.declarations.find_type(variable.symbol, variable.size)
    return _Place(variable.bank, start, variable.size, ctype, False)


class _MemoryLayout:
    """This collects the spans of each constant bank, and under None those of global memory."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.descriptions = kernel, list[str]()
        self.spans: dict[int | None, list[Span]] = defaultdict(list)
        self.spans[2].append(Span.holding(0, kernel.entry.literals))
        self.unbounded: dict[int, Span] = {}  # behind each pointer, up to the next
        self.pointed: dict[int, tuple[str, Span]] = {}  # the input behind each pointer
        self.free = (number * POINTERS_APART for number in count(len(kernel.fields) + 1))
        variables = kernel.cubin.variables
        self.addresses = {each.symbol: next(self.free) for each in variables if each.bank is None}
        self.variables: dict[str, list[_Place]] = defaultdict(list)
        for each in variables:
            self._add_variable(each)

    def _add_variable(self, variable: ModuleVariable) -> None:
        """Add a variable. One that starts as zeros is unknown, since the host may well set it."""
        name, spans = _name_variable(variable), self.spans[variable.bank]
        start = self.addresses[variable.symbol] if variable.bank is None else variable.offset
        if _LIBRARY_CONSTANT.match(variable.symbol):
            spans.append(Span.holding(start, variable.initial.ljust(variable.size, b"\0")))
        elif variable.bank != _ADDRESS_BANK:
            self.variables[name].append(place := _place_variable(self.kernel, variable, start))
            if any(variable.initial):
                bit = self._allocate_bit(f"the initial value of {name}")
                spans.append(Span.holding(start, variable.initial, None, bit))
            else:
                spans += self._list_unknown_spans(name, place)
        for at, target, addend in variable.pointers:
            unknown = Span(start + at, _POINTER_BYTES, None, Cause(f"the address of {target}"))
            address = self.addresses.get(target)
            spans.append(_hold_address(start + at, address + addend) if address else unknown)

    def _list_unknown_spans(self, name: str, place: _Place) -> Iterator[Span]:
        """Yield a span for the whole of a variable, and then one for each member that it has."""
        space = "__device__" if place.bank is None else "__constant__"
        members = list_named_scalars(place.ctype) if place.ctype and not place.ctype.dims else []
        for path, at, inner in [("", 0, None), *members]:
            start, full_name, points = place.start + at, name + path, _is_pointer(inner)
            cause = Cause(f"the {space} variable {full_name}", None, points, full_name, points)
            if points:
                yield _hold_address(start, next(self.free), cause)
            else:
                yield Span(start, inner.bytes if inner else place.size, None, cause)

    def _allocate_bit(self, description: str) -> int:
        """Return a new bit of dependence, which reports describe in these words."""
        self.descriptions.append(description)
        return input_bit(len(self.descriptions) - 1)

    def refuse_contents(self, name: str, value: object) -> None:
        """Raise InputError for an argument that is meant as an input."""
        named = [each for each in self.kernel.fields if name in each.names]
        is_variable = not named and root_name(name) in self.variables
        is_array = isinstance(value, np.ndarray) and value.ndim
        is_contents = is_array or re.search(r"\.npy$|^(zeros|random)", str(value).strip())
        if is_variable or (is_contents and any(each.may_be_pointer for each in named)):
            raise InputError(f"argument {name}: give what is in memory by --input.")

    def find_place(self, name: str) -> tuple[str, _Place]:
        """Return an input's best name, and its place. An argument hides a variable."""
        fields, stem = self.kernel.fields, root_name(name)
        if any(name in each.names for each in fields):
            field = find_field(fields, name)
            is_in_struct = (
                field.ctype is None and "+" in name and field.offset % _POINTER_BYTES == 0
            )
            if not (field.may_be_pointer or is_in_struct):
                raise InputError(f"input {name}: it is not a pointer. Give it by --arg.")
            return field.names[0], _Place(0, field.offset, _POINTER_BYTES, field.ctype, True)
        if len(self.variables.get(stem, ())) > 1:
            raise InputError(f"input {name}: several variables have that name.")
        if not self.variables.get(stem):
            pointers = [each.names[0] for each in fields if each.may_be_pointer]
            raise unknown_name_error("input", name, [*pointers, *self.variables])
        with error_context(f"input {name}"):
            return name, _find_member(self.variables[stem][0], name.removeprefix(stem))

    def add_input(self, name: str, place: _Place, given: object, seed: int) -> None:
        element = place.ctype and (place.ctype.pointee if place.is_pointer else place.ctype)
        contents, size = parse_input(given, element, name, seed)
        bit = self._allocate_bit(f"the input {name}")
        if not place.is_pointer:
            if (size or 0) > place.size:
                raise InputError(f"it has {size:,} bytes, and the variable has {place.size:,}.")
            span = Span(place.start, size or place.size, contents, None, bit)
            self.spans[place.bank].append(span)
            return
        if (address := _read_pointer(Memory(self.spans[place.bank], LOADED), place.start)) is None:
            self.spans[place.bank].append(_hold_address(place.start, address := next(self.free)))
        span = Span(address, size or _UNBOUNDED, contents, None, bit)
        other, first = self.pointed.setdefault(address, (name, span))
        if first is not span and not _have_same_contents(first, span):
            raise InputError(f"it is at the same address as {other}, and has other contents.")
        beyond = Span(address, _UNBOUNDED, None, Cause(f"a value past the end of the input {name}"))
        self.unbounded[address] = beyond if size else span
        if size:
            self.spans[None].append(span)

    def finish(self, geometry: Geometry) -> Launch:
        bank = Memory(self.spans[0], LOADED)
        for field in self.kernel.fields:  # so that a load through one says which input to give
            start = _read_pointer(bank, field.offset) if field.may_be_pointer else None
            if start is not None and (field.ctype or start >= 2**32):
                cause = LOADED._replace(input=field.names[0])
                self.unbounded.setdefault(start, Span(start, _UNBOUNDED, None, cause))
        buffers = [*(self.unbounded[start] for start in sorted(self.unbounded)), *self.spans[None]]
        banks = {number: spans for number, spans in self.spans.items() if number is not None}
        offsets, has_guardrails = self.kernel.constant_bank, self.kernel.cubin.arch in WITH_TCGEN05
        shared = [_GUARDRAILS] if has_guardrails else []
        return Launch(geometry, offsets, banks, buffers, self.addresses, self.descriptions, shared)


def _read_pointer(memory: Memory, start: int) -> int | None:
    pointer = merge_words(memory.load(np.array([start]), _POINTER_BYTES, np.ones(1, bool)))
    return None if pointer.causes else int(pointer.data[0]) % 2**62


def _is_pointer(ctype: CType | None) -> bool:
    return ctype is not None and ctype.kind == "pointer" and not ctype.dims


def _have_same_contents(a: Span, b: Span) -> bool:
    assert a.contents and b.contents
    offsets = np.arange(min(a.size, b.size, _COMPARED_BYTES))
    return a.size == b.size and np.array_equal(a.contents(offsets), b.contents(offsets))


def _hold_address(start: int, address: int, cause: Cause | None = None) -> Span:
    return Span.holding(start, (address % 2**64).to_bytes(_POINTER_BYTES, "little"), cause)


def _find_member(place: _Place, path: str) -> _Place:
    """Follow a path such as `.lights[2].count`. A pointer stands for what it points to."""
    start, ctype = place.start, place.ctype
    if path and not ctype:
        raise InputError("the variable's type is not known, so give all of it.")
    if _MEMBER.sub("", path):
        raise InputError("expected a name with members and subscripts, as in scene.sizes[2].")
    for member, index in _MEMBER.findall(path):
        assert ctype is not None
        members = {name: (at, inner) for name, at, inner in ctype.list_members() if not ctype.dims}
        if member and member not in members:
            raise unknown_name_error("member", member, members)
        if index and not (ctype.dims and int(index) < ctype.dims[0]):
            raise InputError(f"it has no element {index}.")
        element = ctype._replace(dims=ctype.dims[1:])
        at, ctype = members[member] if member else (int(index) * element.bytes, element)
        start += at
    return _Place(
        place.bank, start, ctype.bytes if ctype else place.size, ctype, _is_pointer(ctype)
    )
