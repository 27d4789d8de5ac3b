"""`prove`: a layout's proof, and its comparison with another layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

from swizgen.api.memory import for_each_array
from swizgen.arch import DEFAULT_ARCH, Arch
from swizgen.description import values
from swizgen.description.model import Description, MemoryDescription
from swizgen.description.reader import Flags, Source, read_description, read_input, takes_flags
from swizgen.emit.assumptions import layout_notes
from swizgen.emit.build import build
from swizgen.errors import InputError, error_context
from swizgen.layout.cute_text import from_byte_swizzle, note_units
from swizgen.layout.layout import Layout
from swizgen.proof.result import Comparison, Proof
from swizgen.solver.solution import choose_layout


@takes_flags
def prove(
    description: Source = None,
    *,
    against: object = None,
    **flags: Unpack[Flags],
) -> Proof | Any:
    """Prove a layout, or find a counterexample. Look at `.proved`: a failure does not raise.

    `description` is the path of a TOML file, or a mapping with the same keys. `against` is another
    layout of the tile, and `.against` then says whether the two are the same map. A description of
    several arrays gives a SharedMemory.

    >>> proof = prove(dtype="f16", tile="64x64", chunk="float4", swizzle_size=128)
    >>> proof.proved, proof.layout.expression
    (True, 'row * 64 + (col ^ ((row & 0x7) << 3))')
    >>> prove(dtype="f16", tile="64x32", layout="tma:64", against="triton:8,1,4").against.element
    (1, 0)
    """
    described = (read_input if against is None else read_description)(description, **flags)
    if isinstance(described, MemoryDescription):
        return for_each_array(described, None, _prove_tile)
    return _prove_tile(described, DEFAULT_ARCH, against)


def _prove_tile(description: Description, arch: Arch, against: object = None) -> Proof:
    built = build(description, arch)
    compared = None if against is None else _compare(built.description, built.layout, against)
    notes = built.notes if built.solved else layout_notes(built.description, built.proof)
    return replace(built.proof, against=compared, notes=notes)


def _compare(description: Description, layout: Layout, against: object) -> Comparison:
    with error_context("against"):
        text = values.layout(against)
    places = {**description.places, "layout": "against"}
    asked = replace(description, shape=layout.tile.shape, places=places)
    other, _ = choose_layout(replace(asked, layout=text, swizzle_size=None), chunk=1)
    with error_context("against"):
        element = layout.first_difference(other)
    if element is None and layout.stages > 1 and layout.stage_bytes != other.stage_bytes:
        origin = (0,) * len(layout.tile.shape)
        ours, theirs = (each.stage_size + each.offset(*origin) for each in (layout, other))
        return Comparison(other, origin, (ours, theirs), ("They agree within a stage.",), stage=1)
    reading = [*filter(None, [note_units(text, layout.tile.dtype, description.constants)])]
    if element is None:
        return Comparison(other, None, None, (*_caveats(layout, other), *reading))
    hints = (
        f"{one.notation} counts {units[0]}. If it counted {units[1]}, they would be the same map."
        for one, rest in ((layout, other), (other, layout))
        for units, swapped in _in_other_units(one)
        if swapped.first_difference(rest) is None
    )
    offsets = layout.offset(*element), other.offset(*element)
    return Comparison(other, element, offsets, tuple(hints) or tuple(reading), stage=0)


def _caveats(layout: Layout, other: Layout) -> Iterator[str]:
    """Equal offsets are not all that a writer and a reader must agree on."""
    stricter, looser = sorted((layout, other), key=lambda each: -each.address_alignment)
    if stricter.address_alignment > max(looser.address_alignment, 16):
        needed = stricter.address_alignment
        yield f"That holds only if the tile starts on a multiple of {needed:,} bytes."


def _in_other_units(layout: Layout) -> Iterator[tuple[tuple[str, str], Layout]]:
    """Yield the layout whose swizzle has the same numbers, on bytes for elements or vice versa."""
    swizzle, dtype = layout.swizzle.as_swizzle(), layout.tile.dtype
    if swizzle and layout.swizzle_unit == "elements":
        with suppress(InputError):  # on bytes, it would split an element
            other, _ = from_byte_swizzle(swizzle, dtype)
            yield ("elements", "bytes"), replace(layout, swizzle=other.to_map())
    elif swizzle and layout.swizzle_unit == "bytes" and (written := swizzle.on_bytes(dtype.bits)):
        yield ("bytes", "elements"), replace(layout, swizzle=written.to_map())
