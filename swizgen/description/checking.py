"""Check the keys of one tile, and infer those that its layout and its accesses imply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from swizgen.description import values
from swizgen.description.access_table import (
    Names,
    has_direction,
    list_entries,
    list_vector_axes,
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
    *("vector_axis", "threads", "constants", "let", "access", *KERNEL_KEYS),
)
KEY_ALIASES = {"tile": "shape", "block": "threads", "accesses": "access", "arrays": "array"}


def check_tile(
    given: Mapping[str, Any], places: Mapping[str, str], aliases: Mapping[str, str]
) -> Description:
    """Return a checked description. `places` name the keys in errors."""

    def read(key: str, reader: Callable[..., T], *context: object) -> T | None:
        with error_context(places.get(key, key)):
            return reader(given[key], *context) if key in given else None

    constants = read("constants", _read_constants) or {}
    description = Description(
        dtype=read("dtype", values.dtype),
        shape=read("shape", values.shape, constants),
        chunk=read("chunk", values.chunk, constants),
        swizzle_size=read("swizzle_size", values.byte_count, constants),
        layout=read("layout", values.layout),
        name=read("name", lambda name: values.check_name(values.text(name))),
        stages=read("stages", values.positive, constants) or 1,
        extra_memory=read("extra_memory", values.extra_memory, constants) or 0,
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
        axis = _infer_vector_axis(entries, description, names, has_extents)
    description = _with_vector_axis(description, axis, is_given="vector_axis" in given)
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


def _read_constants(table: object) -> dict[str, int]:
    """Each constant may use those before it."""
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
    is_kernel = description.kernel or description.design
    if is_kernel or not (found := find_extents(text, dtype, constants, description.shape)):
        return description, False
    shape, stages = found
    if stages and has_stages and stages != description.stages:
        raise InputError(f"its last mode has {stages} stages, and stages is {description.stages}.")
    is_inferred = description.shape is None
    return replace(
        description, shape=shape, stages=stages or description.stages, is_shape_inferred=is_inferred
    ), is_inferred or bool(stages)


def _infer_vector_axis(
    entries: Sequence[object], description: Description, names: Names, has_extents: bool
) -> int:
    """Return the axis that the layout or an access calls for, or else the last.

    A vector that is given by its row and column runs along the row. So beside one, a layout of
    another order is a mistake to report, unless the layout is what describes the tile.
    """
    if not description.shape or description.kernel or description.swizzle_size:
        return -1
    directed = [entry for entry in entries if has_direction(entry)]
    stored = _find_contiguous_axis(description)
    if stored not in (None, len(description.shape) - 1):
        assert stored is not None
        others = [entry for entry in entries if not has_direction(entry)]
        with suppress(InputError):
            accesses = () if has_extents else read_accesses(others, description, names)
            by_lanes = [each for each in accesses if each.instruction.lanes]
            widths = [description.chunk_bytes, *(each.bytes for each in by_lanes)]
            is_open = max(widths) == description.element.bytes or description.element.packed_bits
            if has_extents or (is_open and (directed or len(by_lanes) < len(accesses))):
                return stored
    return next(_list_needed_axes(directed, description, names), -1)


def _list_needed_axes(
    entries: Sequence[object], description: Description, names: Names
) -> Iterator[int]:
    for entry in entries:
        axis = next(list_vector_axes(entry, description, names), None)
        if axis is None:  # it is wrong, and reading it will say why
            return
        if axis != len(description.tile.shape) - 1:
            yield axis


def _find_contiguous_axis(description: Description) -> int | None:
    with suppress(InputError):  # it is left to the solver, or is reported later
        if description.layout:
            return parse_layout(
                description.layout, description.tile, description.constants
            ).contiguous_axis
    return None


def _with_vector_axis(description: Description, axis: int, is_given: bool) -> Description:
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
    note = (
        f"Vectors are taken to run along axis {axis}, which the layout or an access makes "
        "contiguous. vector_axis can say otherwise."
    )
    has_note = not is_given
    return replace(description, vector_axis=axis, notes=description.notes + (note,) * has_note)
