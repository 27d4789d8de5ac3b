"""The three claims that are proved of every layout, and the steps that state or refute them."""

from collections.abc import Mapping
from dataclasses import dataclass

from swizgen.layout.layout import Layout
from swizgen.layout.tile import Coordinate

_CHUNK_RULE = "A layout may only move elements by multiples of {chunk}, a whole chunk at a time."


@dataclass(frozen=True)
class Step:
    """A claim and the reasons for it. Where it does not hold, the text says what is wrong."""

    claim: str
    holds: bool
    reasons: tuple[str, ...] = ()
    elements: tuple[Coordinate, ...] = ()  # the counterexample


@dataclass(frozen=True)
class Claims:
    one_to_one: Step
    whole_chunks: Step
    in_bounds: Step
    inverse: Mapping[str, str] | None = None  # each coordinate, as C expressions in `offset`


def one_to_one(*reasons: str) -> Step:
    return Step("No two elements share a slot.", True, reasons)


def whole_chunks(layout: Layout, chunk: int, *reasons: str) -> Step:
    if chunk == 1:
        return Step(
            "Elements stay whole and aligned.",
            True,
            ("No chunk wider than one element was asked for.",),
        )
    claim = f"Chunks of {layout.tile.dtype.bytes_in(chunk)} bytes stay whole and aligned."
    return Step(claim, True, reasons)


def in_bounds(layout: Layout, *reasons: str) -> Step:
    return Step(f"No offset leaves the tile's {layout.slots} slots.", True, reasons)


# Each of these returns a failed step only if evaluating the expression confirms the counterexample.


def confirm_collision(
    layout: Layout, one: Coordinate, other: Coordinate, *reasons: str
) -> Step | None:
    first, second = sorted([one, other])
    offset = layout.offset(*first)
    if first == second or offset != layout.offset(*second):
        return None
    claim = f"Two elements share a slot: {first} and {second} both map to {offset}."
    return Step(claim, False, reasons, (first, second))


def confirm_broken_chunk(layout: Layout, chunk: int, axis: int, element: Coordinate) -> Step | None:
    within = element[axis] % chunk
    start = tuple(x - within * (k == axis % len(element)) for k, x in enumerate(element))
    base, offset = layout.offset(*start), layout.offset(*element)
    name = f"{layout.tile.dtype.bytes_in(chunk)}-byte chunk"
    if base % chunk:
        claim = f"A {name} is misaligned: {start} maps to {base}, not a multiple of {chunk}."
        return Step(claim, False, (_CHUNK_RULE.format(chunk=chunk),), (start,))
    if offset != base + within:
        claim = f"A {name} is split: {start} maps to {base}, but {element} to {offset}."
        return Step(claim, False, (_CHUNK_RULE.format(chunk=chunk),), (start, element))
    return None


def confirm_out_of_bounds(layout: Layout, element: Coordinate) -> Step | None:
    offset = layout.offset(*element)
    if 0 <= offset < layout.slots:
        return None
    claim = (
        f"An offset leaves the tile: {element} maps to {offset}, outside 0 to {layout.slots - 1}."
    )
    rule = "Only padding, as in row * 33 + col, makes a tile larger; an XOR has to stay inside it."
    return Step(claim, False, (rule,), (element,))
