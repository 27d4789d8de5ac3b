"""A kernel's arguments: the names that they may be given by, and their bytes."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from numbers import Integral
from typing import NamedTuple

from swizgen.description import values
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.tracer.cubin import Slot
from swizgen.tracer.dwarf import CType
from swizgen.tracer.values import Cause

_MOST_ELEMENTS = 64  # of an array among the parameters, for each to have a name


class Field(NamedTuple):
    """A parameter, or a number inside one."""

    names: tuple[str, ...]  # the best first
    slot: Slot
    kind: str | None  # as of a CType; None where there are no types


def fields_of(slots: Sequence[Slot], declared: Sequence[tuple[str, CType]]) -> list[Field]:
    """With no declarations, a struct's words go by their offsets, as in `0+16`."""
    sizes = [ctype.bytes for _, ctype in declared]
    found = []
    for position, slot in enumerate(slots):
        if sizes == [each.size for each in slots]:
            name, ctype = declared[position]
            for path, offset, leaf in _leaves(ctype):
                names = (
                    name and f"{name}{path}",
                    f"{position}{path}",
                    path[1:] * path.startswith("."),
                )
                at = Slot(slot.offset + offset, leaf.bytes)
                found.append(Field(tuple(filter(None, names)), at, leaf.kind))
        elif slot.size <= 8:
            found.append(Field((str(position),), slot, None))
        else:
            words = (Slot(at, min(4, slot.size - at)) for at in range(0, slot.size, 4))
            found += [
                Field((f"{position}+{at}",), Slot(slot.offset + at, n), None) for at, n in words
            ]
    return found


def bound(
    slots: Sequence[Slot], fields: Sequence[Field], given: Mapping[str | int, object]
) -> dict[int, bytes | tuple[int, Cause]]:
    """What a Launch takes. The padding among the parameters is zeros."""
    settings = {}
    for key, value in given.items():
        field = _named(fields, str(key).strip())
        with error_context(f"argument {key}"):
            if field in settings:
                raise InputError(f"{field.names[0]} is given twice.")
            settings[field] = _packed(field, value)
    start, end = (slots[0].offset, sum(slots[-1]) + 3) if slots else (1, 1)
    parts: dict[int, bytes | tuple[int, Cause]] = {start - 1: bytes(end - start + 1)}
    for field in fields:
        cause = Cause(f"the argument {field.names[0]}", field.names[0])
        parts[field.slot.offset] = settings.get(field) or (field.slot.size, cause)
    return parts


def _leaves(ctype: CType) -> Iterator[tuple[str, int, CType]]:
    """Each number's path, as C would write it, and its offset."""
    if ctype.dims and prod(ctype.dims) <= _MOST_ELEMENTS:
        inner = CType(ctype.name, ctype.size, ctype.kind, ctype.dims[1:], ctype.members)
        parts = [(f"[{k}]", k * inner.bytes, inner) for k in range(ctype.dims[0])]
    elif ctype.kind == "struct" and not ctype.dims:
        parts = [(name and f".{name}", offset, member) for name, offset, member in ctype.members]
    else:
        yield "", 0, ctype
        return
    for step, start, part in parts:
        yield from ((step + path, start + offset, leaf) for path, offset, leaf in _leaves(part))


def _named(fields: Sequence[Field], key: str) -> Field:
    found = [x for x in fields if key in x.names[:2]] or [x for x in fields if key in x.names]
    inside = [x for x in fields if any(re.match(rf"{re.escape(key)}[.+\[]", n) for n in x.names)]
    if len(found) == 1:
        return found[0]
    if found or inside:
        names = ", ".join(each.names[0] for each in found or inside)
        raise InputError(f"argument {key} is more than one number. Give any of {names}.")
    raise unknown_name_error("argument", key, [each.names[0] for each in fields])


def _packed(field: Field, value: object) -> bytes:
    size, text = field.slot.size, str(value).strip().lower()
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
