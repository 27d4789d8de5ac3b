"""The `[[access]]` tables of a description."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from swizgen.banks.access import MAX_REQUESTS, Access
from swizgen.banks.instructions import parse_op
from swizgen.description import values
from swizgen.description.model import Description
from swizgen.description.presets import preset, shorthand
from swizgen.errors import InputError, located

MAX_ACCESSES = 1024
MAX_LOOPS = 16
MAX_WEIGHT = 1e15

_TILE_KEYS = ("dtype", "shape", "layout", "chunk", "swizzle_size", "stages", "threads", "constants")
_OWN_KEYS = ("row", "col", "index", "loop", "when")
_KEYS = ("name", "preset", "op", "bytes", *_OWN_KEYS, "weight")


def read_accesses(given: object, description: Description) -> tuple[Access, ...]:
    """From tables and presets' names: one of them, a list, or names with commas between."""
    entries: list[object] = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        entries += entry.split(",") if isinstance(entry, str) else [entry]
    if len(entries) > MAX_ACCESSES:
        raise InputError(f"{len(entries):,} accesses is past the limit of {MAX_ACCESSES:,}.")
    accesses: dict[str, Access] = {}
    for number, entry in enumerate(entries, 1):
        with located(f"number {number}"):
            access = _read(entry, f"access {number}", description)
        # Reports refer to accesses by name, so a name that comes again gets its number.
        name = access.name
        while name in accesses:
            name += f" ({number})"
        accesses[name] = replace(access, name=name)
    return tuple(accesses.values())


def _read(entry: object, name: str, description: Description) -> Access:
    table = shorthand(entry) if isinstance(entry, str) else entry
    if late := [key for key in _TILE_KEYS if key in values.table(table)]:
        raise InputError(f"{late[0]} belongs to the tile. Move it above the first [[access]].")
    given = values.keyed(table, _KEYS, aliases={"column": "col"})
    with located("op"):
        op = values.text(given["op"]) if "op" in given else None
    with located("bytes"):
        lane = given.get("bytes")
        size = None if lane is None else values.lane_bytes(lane, description.constants)

    if "preset" not in given and op and not (unit := parse_op(op)).lanes:
        if extra := [key for key in ("bytes", *_OWN_KEYS) if key in given]:
            raise InputError(
                f"{unit.name} has no lanes, and takes the whole tile. Leave out {extra[0]}."
            )
        access = preset(unit.name, None, None, description)
    elif "preset" not in given:
        access = _written_out(given, name, size, description)
    elif extra := [key for key in _OWN_KEYS if key in given]:
        raise InputError(f"a preset walks the whole tile by itself. Leave out {extra[0]}, or it.")
    else:
        access = preset(values.text(given["preset"]), op, size, description)

    weight = given.get("weight", 1)
    if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight < inf:
        raise InputError(f"weight: expected a number that is not negative, found {weight!r:.60}.")
    if weight > MAX_WEIGHT:
        raise InputError(f"weight: {weight:g} is past the limit of {MAX_WEIGHT:g}.")
    with located("name"):
        name = given.get("name", access.name)
        name = values.text(str(name) if isinstance(name, int) else name)
    return replace(access, name=name, weight=weight)


def _written_out(
    given: Mapping[str, Any], name: str, size: int | None, description: Description
) -> Access:
    dtype, constants = description.element, description.constants
    if "op" not in given:
        raise InputError('op is missing. Give the instruction, such as op = "ld", or a preset.')
    instruction = parse_op(given["op"])

    with located("bytes"):
        size = size or (instruction.widths[0] if instruction.matrix else dtype.bytes)
        instruction.check_width(size)
        if size < dtype.bytes:
            raise InputError(f"{size} is less than one {dtype.bytes}-byte element.")

    position = {key: str(given[key]) for key in ("row", "col", "index") if key in given}
    if list(position) not in (["row", "col"], ["index"]):
        raise InputError("give both row and col, or index alone.")

    with located("loop"):
        loop = {
            values.variable(variable, constants): _turns(turns, constants)
            for variable, turns in values.table(given.get("loop", {})).items()
        }
        if len(loop) > MAX_LOOPS:
            raise InputError(f"{len(loop)} loops is past the limit of {MAX_LOOPS}.")

    when = given.get("when", True)
    when = str(int(when) if isinstance(when, bool) else when)
    return Access(name, instruction, size, position, loop, when)


def _turns(turns: object, constants: values.Constants) -> Sequence[int]:
    """A count, or the values themselves."""
    if isinstance(turns, list | tuple | range):
        if not turns or turns[MAX_REQUESTS:]:
            raise InputError(f"a loop takes from one turn up to the limit of {MAX_REQUESTS:,}.")
        return tuple(values.integer(turn, constants) for turn in turns)
    return range(values.positive(turns, constants))
