"""`prove`: a layout's proof, and its comparison with another layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Unpack

from swizgen.description import values
from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, read_description
from swizgen.emit.build import build
from swizgen.errors import InputError, error_context
from swizgen.layout.cute import from_byte_swizzle
from swizgen.layout.layout import Layout
from swizgen.proof.result import Comparison, Proof
from swizgen.solver.solution import choose_layout


def prove(
    description: Source = None,
    *,
    against: str | Layout | None = None,
    **flags: Unpack[Flags],
) -> Proof:
    """Prove a layout, or find a counterexample. Look at `.proved`: a failure does not raise.

    `description` is the path of a TOML file, or a mapping with the same keys. `against` is another
    layout of the tile, and `.against` then says whether the two are the same map.

    >>> proof = prove(dtype="f16", tile="64x64", chunk="float4", swizzle_size=128)
    >>> proof.proved, proof.layout.expression
    (True, 'row * 64 + (col ^ ((row & 0x7) << 3))')
    >>> prove(dtype="f16", tile="64x32", layout="tma:64", against="triton:8,1,4").against.element
    (1, 0)
    """
    built = build(read_description(description, **flags))
    compared = None if against is None else _compare(built.description, built.layout, against)
    return replace(built.proof, against=compared, notes=built.notes if built.solved else ())


def _compare(description: Description, layout: Layout, against: str | Layout) -> Comparison:
    with error_context("against"):
        text = values.layout(against)
    places = {**description.places, "layout": "against"}
    asked = replace(description, shape=layout.tile.shape, places=places)
    other, _ = choose_layout(replace(asked, layout=text, swizzle_size=None), chunk=1)
    with error_context("against"):
        element = layout.first_difference(other)
    if element is None and layout.stages > 1 and layout.stage_bytes != other.stage_bytes:
        ours, theirs = (each.stage_size + each.offset(0, 0) for each in (layout, other))
        return Comparison(other, (0, 0), (ours, theirs), ("They agree within a stage.",), stage=1)
    if element is None:
        return Comparison(other, None, None, tuple(_caveats(layout, other)))
    hints = (
        f"{one.notation} counts {units[0]}. If it counted {units[1]}, they would be the same map."
        for one, rest in ((layout, other), (other, layout))
        for units, swapped in _in_other_units(one)
        if swapped.first_difference(rest) is None
    )
    offsets = layout.offset(*element), other.offset(*element)
    return Comparison(other, element, offsets, tuple(hints), stage=0)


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
