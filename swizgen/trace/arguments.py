"""This module names a kernel's arguments, and binds them to values."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from numbers import Integral
from typing import NamedTuple

from swizgen.description import values
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.sass.binary import Parameter
from swizgen.sass.memory import Span
from swizgen.sass.value import Cause
from swizgen.text import format_first, pluralize
from swizgen.trace.declarations import CType, Parameters, strip_base_classes

POINTERS_APART = 2**40 + 2**20  # the made-up addresses of those that are not given
_MAX_NAMED_ELEMENTS = 64  # in an array among the parameters
_FIELDS_SHOWN = 12


class Field(NamedTuple):
    """A field is a scalar parameter, or a scalar inside a parameter."""

    names: tuple[str, ...]  # the best first
    offset: int  # in constant bank 0
    size: int
    ctype: CType | None  # None where there are no types

    @property
    def kind(self) -> str | None:
        return self.ctype.kind if self.ctype else None

    @property
    def may_be_pointer(self) -> bool:
        return self.kind in ("pointer", None) and self.size == 8


def list_fields(parameters: Sequence[Parameter], declared: Parameters) -> list[Field]:
    """List a kernel's fields. With no types, a struct's words are named by offset, as in `0+16`."""
    fields = []
    has_types = [ctype.bytes for _, ctype in declared] == [each.size for each in parameters]
    for position, (start, size) in enumerate(parameters):
        if has_types:
            name, ctype = declared[position]
            for whole, at, scalar in list_scalars(ctype):
                path = _strip_path(whole)
                paths = dict.fromkeys([path, whole])
                names = [f"{x}{each}" for each in paths for x in (name, str(position)) if x]
                names += [each[1:] for each in paths if each[:1] == "."]
                fields.append(Field(tuple(names), start + at, scalar.bytes, scalar))
        elif size <= 8:
            fields.append(Field((str(position),), start, size, None))
        else:
            for at in range(0, size, 4):
                fields.append(Field((f"{position}+{at}",), start + at, min(4, size - at), None))
    return fields


def root_name(name: str) -> str:
    """Return a name without its members and subscripts, as `scene` for `scene.sizes[2]`."""
    return re.split(r"[.\[]", name)[0]


def _strip_path(path: str) -> str:
    return re.sub(r"\.(\w+)", lambda x: f".{strip_base_classes(x[1])}".rstrip("."), path)


def list_named_scalars(ctype: CType) -> list[tuple[str, int, CType]]:
    return [(_strip_path(path), at, inner) for path, at, inner in list_scalars(ctype)]


def list_scalars(ctype: CType, path: str = "", offset: int = 0) -> Iterator[tuple[str, int, CType]]:
    """Yield each scalar's path as C would write it, its offset and its type."""
    if ctype.dims and prod(ctype.dims) <= _MAX_NAMED_ELEMENTS:
        element = ctype._replace(dims=ctype.dims[1:])
        for k in range(ctype.dims[0]):
            yield from list_scalars(element, f"{path}[{k}]", offset + k * element.bytes)
    elif ctype.kind == "struct" and not ctype.dims:
        for name, at, member in ctype.members:
            yield from list_scalars(member, f"{path}.{name}" if name else path, offset + at)
    else:
        yield path, offset, ctype


def bind_arguments(
    parameters: Sequence[Parameter],
    fields: Sequence[Field],
    given: Mapping[str | int, object],
    recorded: Sequence[bytes] | None = None,
) -> list[Span]:
    """Return the arguments' part of constant bank 0. Those that are given replace recorded ones."""
    packed = {}
    for key, value in given.items():
        field = find_field(fields, str(key).strip())
        with error_context(f"argument {key}"):
            if field in packed:
                raise InputError(f"{field.names[0]} is given twice.")
            packed[field] = _pack(field, value)
    # Padding reads as zeros: between the fields, and in the rest of the last one's word.
    start, end = (parameters[0].offset, sum(parameters[-1]) + 3) if parameters else (1, 1)
    spans = [Span.holding(start - 1, bytes(end - start + 1))]
    if recorded is None:
        spans += [_leave_unknown(field, number) for number, field in enumerate(fields, 1)]
    elif [*map(len, recorded)] == [each.size for each in parameters]:
        spans += [Span.holding(x.offset, y) for x, y in zip(parameters, recorded, strict=True)]
    else:
        raise InputError("the recorded arguments do not have the sizes of its parameters.")
    return spans + [Span.holding(field.offset, data) for field, data in packed.items()]


def assume_pointers(
    fields: Sequence[Field], given: Mapping[str | int, object]
) -> dict[str | int, object]:
    """Add to the arguments the made-up address of each pointer that is not among them."""
    known = {find_field(fields, str(key).strip()) for key in given}
    pointers = ((k, x) for k, x in enumerate(fields, 1) if x.kind == "pointer" and x not in known)
    return {**given, **{field.names[0]: number * POINTERS_APART for number, field in pointers}}


def _leave_unknown(field: Field, number: int) -> Span:
    name, may_point = field.names[0], field.may_be_pointer
    is_assumed = may_point and field.ctype is not None
    cause = Cause(f"the argument {name}", name, is_assumed, name if may_point else None, is_assumed)
    assumed = (number * POINTERS_APART * is_assumed).to_bytes(field.size, "little")
    return Span.holding(field.offset, assumed, cause)


def find_field(fields: Sequence[Field], key: str) -> Field:
    found = [x for x in fields if key in x.names[:2]] or [x for x in fields if key in x.names]
    inside = [x for x in fields if any(re.match(rf"{re.escape(key)}[.+\[]", n) for n in x.names)]
    if len(found) == 1:
        return found[0]
    if found or inside:
        names = ", ".join(each.names[0] for each in found or inside)
        raise InputError(f"argument {key} is more than one number. Give any of {names}.")
    if fields and not key[:1].isdecimal() and all(x.names[0][0].isdecimal() for x in fields):
        sizes = [f"{x.names[0]} ({pluralize(x.size, 'byte')})" for x in fields]
        raise InputError(
            f"unknown argument {key!r:.80}: the compiled kernel has no parameter names.\n"
            f"Give it by its position from 0, as in --arg {fields[-1].names[0]}=VALUE. "
            f"It has {format_first(sizes, _FIELDS_SHOWN)}"
        )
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
