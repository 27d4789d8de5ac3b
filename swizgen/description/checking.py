"""Check the keys of one tile, and infer those that its layout and its accesses imply."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from swizgen.description import values
from swizgen.description.access_table import (
    Names,
    TooManyLanesError,
    has_direction,
    list_entries,
    read_accesses,
)
from swizgen.description.model import Description
from swizgen.errors import InputError, error_context
from swizgen.layout.cute_text import find_extents, note_units
from swizgen.layout.notation import parse_layout

T = TypeVar("T")

LAYOUT_KEYS = {"layout", "chunk", "swizzle_size"}
KERNEL_KEYS = ("kernel", "design", "size", "axes")
KEYS = (
    *("dtype", "shape", "stages", "extra_memory", "name", "layout", "chunk", "swizzle_size"),
    *("vector_axis", "alignment", "threads", "constants", "let", "access", *KERNEL_KEYS),
)
KEY_ALIASES = {"tile": "shape", "block": "threads", "accesses": "access", "arrays": "array"}

_AXIS_NOTE = (
    "Vectors are taken to run along axis {}, which the layout or an access makes contiguous. "
    "vector_axis can say otherwise."
)


def check_tile(
    given: Mapping[str, Any], places: Mapping[str, str], aliases: Mapping[str, str]
) -> Description:
    """Return a checked description. `places` name the keys in errors."""

    def read(key: str, reader: Callable[..., T], *context: object) -> T | None:
        with error_context(places.get(key, key)):
            return reader(given[key], *context) if key in given else None

    constants = read("constants", read_constants) or {}
    description = Description(
        dtype=read("dtype", values.dtype),
        shape=read("shape", values.shape, constants),
        chunk=read("chunk", values.chunk, constants),
        swizzle_size=read("swizzle_size", values.byte_count, constants),
        layout=read("layout", values.layout),
        name=read("name", lambda name: values.check_name(values.text(name))),
        stages=read("stages", values.positive, constants) or 1,
        extra_memory=read("extra_memory", values.extra_memory, constants) or 0,
        alignment=read("alignment", values.alignment, constants) or 1,
        threads=read("threads", values.threads, constants) or Description.threads,
        constants=constants,
        kernel=read("kernel", values.text),
        design=read("design", values.text),
        size=read("size", values.array_size, constants),
        axes=read("axes", values.axes, constants),
        places=places,
    )
    with description.at("layout"):
        if description.layout and description.swizzle_size:
            raise InputError("give a layout or a swizzle size, not both.")
        description, has_extents = _read_extents(description, has_stages="stages" in given)
    names = Names(read("let", values.lets, constants) or {}, aliases)
    entries = read("access", list_entries) or []
    if entries:
        description = replace(description, dtype=description.element)
    axis = read("vector_axis", values.integer, constants)
    if axis is None:
        with description.at("access"):
            description = _read_along_inferred_axis(entries, description, names, has_extents)
    else:
        description = _with_vector_axis(description, axis)
        with description.at("access"):
            description = replace(description, accesses=read_accesses(entries, description, names))
    if "threads" in given and description.block_threads > prod(description.threads):
        with description.at("threads"):
            raise InputError(
                f"the block has {prod(description.threads)} threads, "
                f"and an access is made by {description.block_threads}."
            )
    return description


def keep_extents(
    given: Mapping[str, Any], replaced: object, places: Mapping[str, str]
) -> dict[str, Any]:
    """Keep what a layout said of the tile, when a flag replaces that layout."""
    if replaced is not None:
        own = {key: given[key] for key in ("dtype", "shape", "constants") if key in given}
        with suppress(InputError):  # a layout that is replaced need not be right
            old = check_tile(own | {"layout": replaced}, places, {})
            if old.is_shape_inferred or old.stages > 1:
                kept = {"shape": old.shape, "stages": old.stages, "vector_axis": old.vector_axis}
                return kept | dict(given)
    return dict(given)


def read_constants(table: object) -> dict[str, int]:
    """Evaluate a table of constants, each of which may use those before it."""
    constants: dict[str, int] = {}
    for name, value in values.table(table).items():
        with error_context(values.variable(name, constants)):
            constants[name] = values.integer(value, constants)
    return constants


def _read_extents(description: Description, has_stages: bool) -> tuple[Description, bool]:
    """Take the shape and the stages from a CuTe layout, and say whether it gave either."""
    text, dtype, constants = description.layout, description.dtype, description.constants
    if not text or not dtype:
        return description, False
    notes = tuple(filter(None, [note_units(text, dtype, constants)]))
    description = replace(description, notes=notes)
    if description.kernel or description.design:
        return description, False
    if not (found := find_extents(text, dtype, constants, description.shape)):
        looks_like_cute = re.search(r"\d\)+:\(+_?\d[^?]*$", text) and " then " not in text
        if looks_like_cute and not description.shape:
            raise InputError(
                f"{text!r:.60} is not read. Give a layout as CuTe prints it, such as "
                "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)."
            )
        return description, False
    shape, stages = found
    if stages and has_stages and stages != description.stages:
        raise InputError(f"its last mode has {stages} stages, and stages is {description.stages}.")
    is_inferred = description.shape is None
    description = replace(
        description, shape=shape, stages=stages or description.stages, is_shape_inferred=is_inferred
    )
    return description, is_inferred or bool(stages)


def _read_along_inferred_axis(
    entries: Sequence[object], description: Description, names: Names, has_extents: bool
) -> Description:
    """Read the accesses with their vectors along the axis that the layout or an access calls for.

    A vector that is given by its row and column runs along the row. So beside one, a layout of
    another order is a mistake to report, unless the layout is what describes the tile.
    """

    def read(axis: int, some: Sequence[object] = entries) -> Description:
        along = _with_vector_axis(description, axis)
        notes = [_AXIS_NOTE.format(axis)] if along.vector_axis != -1 else []
        accesses = read_accesses(some, along, names)
        return replace(along, accesses=accesses, notes=(*along.notes, *notes))

    def try_reading(axis: int, some: Sequence[object] = entries) -> Description | None:
        try:
            return read(axis, some)
        except TooManyLanesError:
            raise
        except InputError:
            return None

    if not description.shape or description.kernel or description.swizzle_size:
        return read(-1)
    axes, stored = range(len(description.shape))[::-1], _find_contiguous_axis(description)
    directed = [entry for entry in entries if has_direction(entry)]
    if not directed and stored in (None, axes[0]):
        return read(-1)
    others = try_reading(-1, [entry for entry in entries if not has_direction(entry)])
    suits_any_axis = others is not None and _has_no_vectors(others)
    has_tma = others is not None and "tma" in others.units
    if stored is not None and (has_extents or (suits_any_axis and (directed or has_tma))):
        chosen = read(stored)
    else:
        chosen = read(next((axis for axis in axes if try_reading(axis, directed)), -1))
    has_copy = any(each.instruction.is_copy for each in chosen.accesses)
    if not suits_any_axis or chosen.units or has_copy:
        return chosen
    # Nothing fixes the axis, so each layout has the accesses that suit its own.
    readings = (try_reading(axis) for axis in axes if axis != chosen.vector_axis % len(axes))
    wide = (x for x in readings if x and (x.vector_axis == -1 or not _has_no_vectors(x)))
    return replace(chosen, other_axes=tuple(wide))


def _has_no_vectors(description: Description) -> bool:
    """Say whether every lane moves single elements, in a way that suits any order of the axes."""
    size = description.element.bytes
    by_lanes = (each for each in description.accesses if each.instruction.lanes)
    return (description.chunk or size) == size and all(
        each.bytes == size and not each.instruction.matrix and not each.instruction.is_copy
        for each in by_lanes
    )


def _find_contiguous_axis(description: Description) -> int | None:
    with suppress(InputError):  # it is left to the solver, or is reported later
        if text := description.layout:
            return parse_layout(text, description.tile, description.constants).contiguous_axis
    return None


def _with_vector_axis(description: Description, axis: int) -> Description:
    if axis == -1:
        return description
    rank = len(description.tile.shape)
    with description.at("vector_axis"):
        if not -rank <= axis < rank:
            raise InputError(f"a {description.tile} tile has axes 0 to {rank - 1}, not {axis}.")
        if (axis := axis % rank) == rank - 1:
            return description
        if description.swizzle_size:
            raise InputError("the chunk formula swizzles rows. Give a layout, or leave this out.")
    return replace(description, vector_axis=axis)
