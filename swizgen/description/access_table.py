"""Read the `[[access]]` tables of a description."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from swizgen.banks.model import parse_op
from swizgen.description import values
from swizgen.description.access import MAX_REQUESTS, Access, pitched_source
from swizgen.description.lowering import Choice, choose, lower
from swizgen.description.model import Description
from swizgen.description.presets import FILL_COLUMNS, is_fragment, read_preset
from swizgen.description.python_access import is_python, tabulate
from swizgen.errors import InputError, error_context
from swizgen.layout.cute_threads import CopyAtom, is_cute_text, read_thread_values
from swizgen.layout.threads import ThreadLayout
from swizgen.layout.tile import MAX_RANK
from swizgen.layout.triton_threads import read_distributed
from swizgen.text import split_outside_brackets

MAX_ACCESSES = 1024
MAX_LOOPS = 16
MAX_WEIGHT = 1e15
MAX_TABULATED = 2**23  # lanes of the accesses that are tables, and not expressions

_TILE_KEYS = ("dtype", "shape", "layout", "chunk", "swizzle_size", "stages", "threads", "constants")
_POSITION_KEYS = ("row", "col", "index", "at", "addresses")
_OWN_KEYS = (*_POSITION_KEYS, "loop", "when")
_THREAD_KEYS = ("thread_layout", "thread_tile", "transposed")
_SOURCE_KEYS = ("source_pitch", "source")
_BY_LAYOUT = re.compile(
    r"(?s)(?:^|,)\s*(?P<op>[\w.]+)(?::(?!transposed|source_pitch)(?P<bytes>\w+))?"
    r"(?::source_pitch=(?P<source_pitch>[^:=,]{1,99}))?(?P<transposed>:transposed)?"
    r"\s*=\s*(?P<thread_layout>(?:[#(]|[\w.]+\(|[\w\s:]{0,99}Tiler[_ ]MN).*)"
)
_CPP_TYPE = re.compile(r"=\s*(?:cute::)?(?:Layout|TiledCopy|Copy_Atom)\s*<")
_ON_TILE = re.compile(r"(?s)(.*\))\s+on\s+(\S+)")
_KEYS = ("name", "preset", "op", "bytes", *_OWN_KEYS, *_THREAD_KEYS, *_SOURCE_KEYS, "let", "weight")


class TooManyLanesError(InputError):
    """The accesses pass the limit on lanes, so it is no use trying another vector axis."""


@dataclass(frozen=True)
class CompilerAccess:
    """A compiler access has a thread layout, and leaves its instructions to the compiler."""

    name: str
    layout: ThreadLayout
    choice: Choice


@dataclass(frozen=True)
class Names:
    """Besides its constants, a description can name sub-expressions and layouts."""

    lets: Mapping[str, str]
    aliases: Mapping[str, str]  # of attributes, in Triton's IR


def list_entries(given: object) -> list[object]:
    """Read tables and presets: one of them, a list, or presets separated by commas."""
    entries: list[object] = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(entry, str):
            entries.append(entry)
        elif _CPP_TYPE.search(entry):
            raise InputError("C++ types are not read. Paste what cute::print gives for the copy.")
        elif _BY_LAYOUT.search(entry):
            entries += split_outside_brackets(entry)
        else:
            entries += entry.split(",")
    if len(entries) > MAX_ACCESSES:
        raise InputError(f"{len(entries):,} accesses is past the limit of {MAX_ACCESSES:,}.")
    return entries


def read_accesses(
    entries: Sequence[object], description: Description, names: Names
) -> tuple[Access, ...]:
    accesses: dict[str, Access] = {}
    tabulated = 0
    for number, entry in enumerate(entries, 1):
        with error_context(f"number {number}"):
            access = _read_access(entry, f"access {number}", description, names)
        narrowest = access.narrow(1).indices
        tabulated += 0 if narrowest is None else narrowest.size
        if tabulated > MAX_TABULATED:
            raise TooManyLanesError(
                f"thread layouts, fragments and arrays pass the limit of {MAX_TABULATED:,} lanes."
            )
        # Reports refer to accesses by name, so a name that comes again gets its number.
        name = access.name
        while name in accesses:
            name += f" ({number})"
        accesses[name] = replace(access, name=name)
    return tuple(accesses.values())


def has_direction(entry: object) -> bool:
    """Say whether an access itself shows which way its vectors run."""
    if isinstance(entry, CompilerAccess):
        return True
    with suppress(InputError):
        given = _read_table(entry)
        preset = str(given.get("preset", ""))
        return "thread_layout" in given or is_fragment(preset) or preset.lower() == FILL_COLUMNS
    return False


def _read_table(entry: object) -> dict[str, Any]:
    table = _parse_shorthand(entry) if isinstance(entry, str) else entry
    if late := [key for key in _TILE_KEYS if key in values.table(table)]:
        raise InputError(f"{late[0]} belongs to the tile. Move it above the first [[access]].")
    given = values.normalize_keys(table, _KEYS, aliases={"column": "col"})
    if "preset" not in given and is_fragment(str(given.get("op", ""))):
        given["preset"] = given.pop("op")
    return given


def _read_access(entry: object, name: str, description: Description, names: Names) -> Access:
    if isinstance(entry, CompilerAccess):
        return lower(entry.name, entry.layout, description.view, entry.choice)
    given = _read_table(entry)
    with error_context("op"):
        op = values.text(given["op"]) if "op" in given else None
    with error_context("bytes"):
        lane = given.get("bytes")
        size = None if lane is None else values.lane_bytes(lane, description.constants)
    with error_context("let"):
        own_lets = values.lets(given.get("let", {}), [*description.constants, *names.lets])

    if "thread_layout" in given:
        _refuse_keys(given, ("preset", *_OWN_KEYS), "a thread layout covers the whole tile")
        access = _read_thread_layout(given, name, op, size, description, names)
    elif "thread_tile" in given:
        raise InputError("thread_tile is the shape that a thread_layout is over. Give that too.")
    elif "transposed" in given:
        raise InputError("transposed exchanges the last axes of a thread_layout. Give that too.")
    elif "preset" not in given and op and not (unit := parse_op(op)).lanes:
        _refuse_keys(
            given, ("bytes", *_OWN_KEYS), f"{unit.name} has no lanes, and takes the whole tile"
        )
        access = read_preset(unit.name, None, None, description)
    elif "preset" not in given:
        access = _read_explicit(given, name, size, description)
    else:
        _refuse_keys(given, _OWN_KEYS, "a preset covers the whole tile", ", or the preset")
        access = read_preset(values.text(given["preset"]), op, size, description)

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
    source = _read_source(given, access, description)
    return replace(access, name=name, weight=weight, source=source, lets={**names.lets, **own_lets})


def _refuse_keys(
    given: Mapping[str, Any], keys: Sequence[str], reason: str, other: str = ""
) -> None:
    if extra := [key for key in keys if key in given]:
        raise InputError(f"{reason}. Leave out {extra[0]}{other}.")


def _read_thread_layout(
    given: Mapping[str, Any],
    name: str,
    op: str | None,
    size: int | None,
    description: Description,
    names: Names,
) -> Access:
    tile, constants, atom = description.tile, description.constants, None
    with error_context("thread_tile"):
        over = given.get("thread_tile")
        thread_tile = None if over is None else values.array_size(over, constants, MAX_RANK)
    if not isinstance(is_transposed := given.get("transposed", False), bool):
        raise InputError(f"transposed: expected true or false, found {is_transposed!r:.60}.")
    shape = (*tile.shape[:-2], *tile.shape[-2:][::-1]) if is_transposed else tile.shape
    with error_context("thread_layout"):
        text = values.printed(given["thread_layout"])
        if is_cute_text(text):
            layout, atom = read_thread_values(text, thread_tile, shape)
            if is_transposed and shape[2:] and (atom or len(thread_tile or shape) < len(shape)):
                raise InputError(
                    "a tiler covers the first axes, and transposed exchanges the last two. "
                    "Give the leading axis as stages, or a thread_tile with every axis."
                )
        elif thread_tile:
            raise InputError("a layout of Triton's has its own shape. Leave out thread_tile.")
        else:
            layout = read_distributed(text, shape, constants, names.aliases)
        if is_transposed:
            layout = layout.with_rank(max(len(shape), len(layout.shape))).transpose()
        if atom and atom.element_bits not in (None, tile.dtype.bits):
            raise InputError(f"it copies {atom.element_bits}-bit elements, not {tile.dtype.name}.")
    if op is None:
        raise InputError('op is missing. Give the instruction, such as op = "ld" or "ldmatrix".')
    choice = choose(op, size, tile.dtype)
    if atom and (size is None or atom.threads > 1):
        choice = _follow_atom(choice, atom, description)
    with error_context("thread_layout"):
        return lower(name, layout, description.view, choice)


def _follow_atom(choice: Choice, atom: CopyAtom, description: Description) -> Choice:
    """Keep to the width of a TiledCopy's atom, unless that is one that vectorizes by itself."""
    size, first = description.element.bytes_in(atom.values), choice.instructions[0]
    if atom.threads > 1:
        matrices = [each for each in choice.instructions if each.matrix]
        if not matrices:
            raise InputError(
                f"this atom takes a whole warp. Give op as ldmatrix or stmatrix, not {first.name}."
            )
        if atom.transposes is not None:
            matrices = [each for each in matrices if bool(each.transposed_bits) == atom.transposes]
            if not matrices:
                verb = "transposes" if atom.transposes else "does not transpose"
                raise InputError(f"this atom {verb}, unlike {first.name}.")
        return Choice(tuple(each for each in matrices if each.lanes == 2 * size) or (*matrices,))
    if (atom.may_vectorize and not first.is_copy) or first.matrix:
        return choice
    with error_context("the atom"):
        first.check_width(size)
    return replace(choice, most_bytes=size, least_bytes=size)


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
    return pitched_source(description.view, pitch)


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

    keys = [key for key in _POSITION_KEYS if key in given]
    if keys != ["row", "col"] and (len(keys) != 1 or keys[0] in ("row", "col")):
        raise InputError("give both row and col, or index alone; or at, or a thread_layout.")

    with error_context("loop"):
        loop = {
            values.variable(variable, constants): _read_loop(given_values, constants)
            for variable, given_values in values.table(given.get("loop", {})).items()
        }
        if len(loop) > MAX_LOOPS:
            raise InputError(f"{len(loop)} loops is past the limit of {MAX_LOOPS}.")

    if "addresses" in given or any(is_python(key, given[key]) for key in keys):
        _refuse_keys(given, ["when"], "a function or an array marks an inactive lane with None")
        with error_context(keys[0]):
            indices = tabulate(keys[0], given[keys[0]], loop, description)
        return Access(name, instruction, size, {}, loop, indices=indices)

    position = {key: str(given[key]) for key in keys}
    if "at" in given:
        position = {f"at[{k}]": str(each) for k, each in enumerate(values.as_list(given["at"]))}
        if not 1 <= len(position) <= MAX_RANK:
            raise InputError(f"at: expected 1 to {MAX_RANK} expressions, found {len(position)}.")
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


def _parse_shorthand(text: str) -> dict[str, Any]:
    """Return the keys that `PRESET[:OP][:BYTES][:KEY=VALUE]` stands for.

    >>> _parse_shorthand("columns:st:8")
    {'preset': 'columns', 'op': 'st', 'bytes': '8'}
    >>> _parse_shorthand("fill:source_pitch=96")
    {'preset': 'fill', 'source_pitch': '96'}

    `OP[:BYTES][:source_pitch=N][:transposed]=LAYOUT[ on THREAD_TILE]` gives a thread layout.

    >>> _parse_shorthand("st=#blocked")
    {'name': 'st', 'op': 'st', 'thread_layout': '#blocked'}
    """
    if match := _BY_LAYOUT.match(text):
        keys: dict[str, Any] = {"name": match["op"], **match.groupdict()}
        keys["transposed"] = bool(match["transposed"])
        if over := _ON_TILE.fullmatch(match["thread_layout"]):
            keys |= {"thread_layout": over[1], "thread_tile": over[2]}
        return {key: value for key, value in keys.items() if value}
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
