import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Unpack

from swizgen.description import values
from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, describe
from swizgen.errors import InputError, located
from swizgen.layout.layout import Layout
from swizgen.layout.notation import parse_layout
from swizgen.pipeline.build import build
from swizgen.proof.names import Comparison
from swizgen.proof.result import Proof
from swizgen.solver.choice import layout_for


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
    built = build(describe(description, **flags))
    compared = None if against is None else _compared(built.description, built.layout, against)
    return replace(built.proof, against=compared, notes=built.notes if built.solved else ())


def _compared(description: Description, layout: Layout, against: str | Layout) -> Comparison:
    from swizgen.proof.equality import first_difference  # it needs SymPy, which is slow to import

    with located("against"):
        text = values.layout(against)
    places = {**description.places, "layout": "against"}
    asked = replace(description, shape=(layout.tile.rows, layout.tile.cols), places=places)
    other, _ = layout_for(replace(asked, layout=text, swizzle_size=None), chunk=1)
    with located("against"):
        element = first_difference(layout, other)
    if element is None and layout.stages > 1 and layout.stage_bytes != other.stage_bytes:
        ours, theirs = (each.stage_size + each.offset(0, 0) for each in (layout, other))
        return Comparison(other, (0, 0), (ours, theirs), ("They agree within a stage.",), stage=1)
    if element is None:
        return Comparison(other, None, None, tuple(_caveats(layout, other)))
    hints = (
        f"{one.notation} counts {units[0]}. If it counted {units[1]}, they would be the same map."
        for one, rest in ((layout, other), (other, layout))
        for units, swapped in _in_other_units(one)
        if first_difference(swapped, rest) is None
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
    """A swizzle with the same three numbers, on bytes for elements or the other way round."""
    if match := re.fullmatch(
        r"(.*Swizzle<[-\d,]+>)( bytes| o smem_ptr\S*)?( o .*)?", layout.notation
    ):
        swizzle, on_bytes, placement = match.groups("")
        units = ("bytes", "elements") if on_bytes else ("elements", "bytes")
        with suppress(InputError):  # on bytes, it would split an element
            yield (
                units,
                parse_layout(swizzle + " bytes" * (not on_bytes) + placement, layout.tile, {}),
            )
