"""Read the `[[access]]` tables of a description, and the presets that they may name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any

from swizgen.arch import VECTOR_BYTES, WORD
from swizgen.banks.model import parse_op
from swizgen.description import values
from swizgen.description.access import (
    MAX_REQUESTS,
    Access,
    column_walk,
    count_matrices,
    fragment_walk,
    pitched_source,
    row_walk,
    unit_access,
)
from swizgen.description.model import Description
from swizgen.errors import InputError, error_context, unknown_name_error

MAX_ACCESSES = 1024
MAX_LOOPS = 16
MAX_WEIGHT = 1e15

_TILE_KEYS = ("dtype", "shape", "layout", "chunk", "swizzle_size", "stages", "threads", "constants")
_OWN_KEYS = ("row", "col", "index", "loop", "when")
_SOURCE_KEYS = ("source_pitch", "source")
_KEYS = ("name", "preset", "op", "bytes", *_OWN_KEYS, *_SOURCE_KEYS, "weight")

_WALKS = {"rows": (row_walk, "st"), "columns": (column_walk, "ld"), "fill": (row_walk, "cp.async")}
_FRAGMENTS = ("ldmatrix", "stmatrix")
_UNITS = ("tma", "wgmma")
_ALIASES = {"row": "rows", "col": "columns", "cols": "columns", "column": "columns"}


def read_accesses(given: object, description: Description) -> tuple[Access, ...]:
    """Read tables and presets: one of them, a list, or presets separated by commas."""
    entries: list[object] = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        entries += entry.split(",") if isinstance(entry, str) else [entry]
    if len(entries) > MAX_ACCESSES:
        raise InputError(f"{len(entries):,} accesses is past the limit of {MAX_ACCESSES:,}.")
    accesses: dict[str, Access] = {}
    for number, entry in enumerate(entries, 1):
        with error_context(f"number {number}"):
            access = _read_access(entry, f"access {number}", description)
        # Reports refer to accesses by name, so a name that comes again gets its number.
        name = access.name
        while name in accesses:
            name += f" ({number})"
        accesses[name] = replace(access, name=name)
    return tuple(accesses.values())


def _read_access(entry: object, name: str, description: Description) -> Access:
    table = _parse_shorthand(entry) if isinstance(entry, str) else entry
    if late := [key for key in _TILE_KEYS if key in values.table(table)]:
        raise InputError(f"{late[0]} belongs to the tile. Move it above the first [[access]].")
    given = values.normalize_keys(table, _KEYS, aliases={"column": "col"})
    with error_context("op"):
        op = values.text(given["op"]) if "op" in given else None
    with error_context("bytes"):
        lane = given.get("bytes")
        size = None if lane is None else values.lane_bytes(lane, description.constants)

    if "preset" not in given and op and not (unit := parse_op(op)).lanes:
        if extra := [key for key in ("bytes", *_OWN_KEYS) if key in given]:
            raise InputError(
                f"{unit.name} has no lanes, and takes the whole tile. Leave out {extra[0]}."
            )
        access = _preset(unit.name, None, None, description)
    elif "preset" not in given:
        access = _read_explicit(given, name, size, description)
    elif extra := [key for key in _OWN_KEYS if key in given]:
        raise InputError(f"a preset covers the whole tile. Leave out {extra[0]}, or the preset.")
    else:
        access = _preset(values.text(given["preset"]), op, size, description)

    if access.instruction.retries:
        raise InputError(
            f"{access.instruction.name} is one try of a loop. Describe the loop as atom.cas, which "
            "costs about as much as all its tries."
        )
    weight = given.get("weight", 1)
    if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight < inf:
        raise InputError(f"weight: expected a number that is not negative, found {weight!r:.60}.")
    if weight > MAX_WEIGHT:
        raise InputError(f"weight: {weight:g} is past the limit of {MAX_WEIGHT:g}.")
    with error_context("name"):
        name = given.get("name", access.name)
        name = values.text(str(name) if isinstance(name, int) else name)
    return replace(
        access, name=name, weight=weight, source=_read_source(given, access, description)
    )


def _read_source(given: Mapping[str, Any], access: Access, description: Description) -> str | None:
    """Return the expression for a copy's source, or None if the table gives none."""
    keys = [key for key in _SOURCE_KEYS if key in given]
    if not keys:
        return None
    if not access.instruction.is_copy:
        raise InputError(f"{access.instruction.name} has no source. Leave out {keys[0]}.")
    if keys[1:]:
        raise InputError("give source_pitch or source, and not both.")
    if "source" in given:
        return str(given["source"])
    with error_context("source_pitch"):
        pitch = values.integer(given["source_pitch"], description.constants)
        if pitch % (vector := description.element.elements_in(access.bytes) or 1):
            raise InputError(
                f"{pitch} would misalign the {access.bytes}-byte copies. "
                f"It is in elements, and must be a multiple of {vector}."
            )
    return pitched_source(pitch)


def _read_explicit(
    given: Mapping[str, Any], name: str, size: int | None, description: Description
) -> Access:
    dtype, constants = description.element, description.constants
    if "op" not in given:
        raise InputError('op is missing. Give the instruction, such as op = "ld", or a preset.')
    instruction = parse_op(given["op"])

    with error_context("bytes"):
        size = size or (instruction.widths[0] if instruction.matrix else dtype.bytes)
        instruction.check_width(size)
        if size < dtype.bytes:
            raise InputError(f"{size} is less than one {dtype.bytes}-byte element.")

    position = {key: str(given[key]) for key in ("row", "col", "index") if key in given}
    if list(position) not in (["row", "col"], ["index"]):
        raise InputError("give both row and col, or index alone.")

    with error_context("loop"):
        loop = {
            values.variable(variable, constants): _read_loop(given_values, constants)
            for variable, given_values in values.table(given.get("loop", {})).items()
        }
        if len(loop) > MAX_LOOPS:
            raise InputError(f"{len(loop)} loops is past the limit of {MAX_LOOPS}.")

    when = given.get("when", True)
    when = str(int(when) if isinstance(when, bool) else when)
    return Access(name, instruction, size, position, loop, when)


def _read_loop(given_values: object, constants: values.Constants) -> Sequence[int]:
    """Read a loop's trip count, or the list of its values."""
    if isinstance(given_values, list | tuple | range):
        if not given_values or given_values[MAX_REQUESTS:]:
            raise InputError(
                f"a loop takes from one iteration up to the limit of {MAX_REQUESTS:,}."
            )
        return tuple(values.integer(value, constants) for value in given_values)
    return range(values.positive(given_values, constants))


def _parse_shorthand(text: str) -> dict[str, str]:
    """Return the keys that `PRESET[:OP][:BYTES][:KEY=VALUE]` stands for.

    >>> _parse_shorthand("columns:st:8")
    {'preset': 'columns', 'op': 'st', 'bytes': '8'}
    >>> _parse_shorthand("fill:source_pitch=96")
    {'preset': 'fill', 'source_pitch': '96'}
    """
    name, *options = (part.strip() for part in text.split(":"))
    keys = {"preset": name}
    for part in options:
        key, equals, value = (each.strip() for each in part.partition("="))
        if equals and key.lower() == "weight":
            raise InputError("a weight goes in an [[access]] table, and not after a preset.")
        keys |= {key: value} if equals else {"bytes" if part[:1].isdigit() else "op": part}
    if len(keys) <= len(options):
        raise InputError(f"expected PRESET[:OP][:BYTES][:source_pitch=N], found {text!r:.60}.")
    return keys


def _preset(text: str, op: str | None, size: int | None, description: Description) -> Access:
    """Return the access that `text` names, with another instruction or width if one is given."""
    name = _ALIASES.get(text.lower(), text.lower())
    if name.startswith("cp.async"):
        name, op = "fill", op or name
    if name.partition(".")[0] in _FRAGMENTS:
        if op:
            raise InputError(
                f"this preset takes no op. Name a form, as in {name.partition('.')[0]}.x2."
            )
        access = _fragment_preset(name, description)
        access.instruction.check_width(size or access.bytes)
        return access
    if name in _UNITS:
        if op or size:
            raise InputError(f"{name} has no lanes, so it takes no op and no bytes.")
        return unit_access(name, name, description.element)
    if name not in _WALKS:
        raise unknown_name_error("preset", text, [*_WALKS, *_FRAGMENTS, *_UNITS])
    walk, default_op = _WALKS[name]
    tile, instruction = description.tile, parse_op(op or default_op)
    if instruction.matrix or not instruction.lanes:
        raise InputError(f"{instruction.name} has a preset of its own. Give it as the preset.")
    if size is None:
        size = min(description.chunk_bytes, VECTOR_BYTES)
        if name == "fill":  # the widest vector that the rows are made of
            size = VECTOR_BYTES
            while size > max(WORD, tile.dtype.bytes) and tile.cols % tile.dtype.elements_in(size):
                size //= 2
    with error_context("bytes"):
        instruction.check_width(size)
        vector = tile.dtype.elements_in(size)
        if not vector or tile.cols % vector:
            raise InputError(f"{size}-byte vectors do not fill the rows of a {tile} tile.")
    return walk(name, instruction.name, tile, vector, prod(description.threads))


def _fragment_preset(name: str, description: Description) -> Access:
    """Return an ldmatrix or stmatrix walk. By default it takes the most matrices that go evenly."""
    tile, op = description.tile, name
    if not re.search(r"\.x\d", name):
        kind, dot, suffix = name.partition(".")
        count = next(count for count in (4, 2, 1) if count_matrices(tile) % count == 0)
        op = f"{kind}.x{count}{dot}{suffix}"
    return fragment_walk(name, op, tile, prod(description.threads))
