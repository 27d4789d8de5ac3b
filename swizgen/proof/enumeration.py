"""The three claims, checked element by element: for expressions that are not linear."""

import numpy as np

from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.expr.evaluate import evaluate
from swizgen.expr.tree import Op, Var, variables, walk
from swizgen.layout.layout import Layout
from swizgen.proof import steps
from swizgen.proof.result import Proof
from swizgen.proof.steps import Claims, Element, Step

MAX_ELEMENTS = 2**22


def prove_quickly(layout: Layout, chunk: int) -> Proof:
    """For a small tile this takes less time than importing SymPy. It looks for no other names."""
    _, claims = prove_by_enumeration(layout, chunk, "")
    found = claims.one_to_one, claims.whole_chunks, claims.in_bounds
    return Proof(layout, "enumeration", claims, found, None, None)


def prove_by_enumeration(layout: Layout, chunk: int, obstacle: str) -> tuple[Step, Claims]:
    """A step that says why each element is visited, and what the visit found."""
    tile = layout.tile
    if tile.elements > MAX_ELEMENTS:
        raise InputError(
            f"the expression is not linear over GF(2) ({obstacle}), "
            f"and {tile.elements:,} elements is past the limit of {MAX_ELEMENTS:,} to enumerate."
        )
    offsets = layout.offsets()

    def first(wrong: Array) -> Element:
        """The first wrong element; (0, 0), which then passes, if there is none."""
        return divmod(int(wrong.argmax()), tile.cols)

    slots, tenants = np.unique(offsets, return_counts=True)
    crowded = offsets == slots[(tenants > 1).argmax()]
    one = first(crowded)
    crowded[one] = False
    other = first(crowded)

    cols = np.arange(tile.cols)
    starts = offsets[:, cols - cols % chunk]
    broken = first((starts % chunk != 0) | (offsets != starts + cols % chunk))
    outside = first((offsets < 0) | (offsets >= layout.slots))

    claims = Claims(
        steps.collision(layout, one, other, *_advice(layout))
        or steps.one_to_one(f"All {tile.elements} offsets differ."),
        steps.broken_chunk(layout, chunk, broken)
        or steps.whole_chunks(layout, chunk, f"Each starts at a multiple of {chunk}, in order."),
        steps.stray(layout, outside)
        or steps.in_bounds(layout, f"They run from {offsets.min()} to {offsets.max()}."),
    )
    reason = f"The expression is not linear over GF(2): {obstacle}."
    return Step(f"All {tile.elements} offsets are computed.", True, (reason,)), claims


def _advice(layout: Layout) -> list[str]:
    """The usual cause of a collision: XORing the column with more than the row has room for."""
    rows = {"row": np.arange(layout.tile.rows, dtype=np.int32)}
    for node in walk(layout.tree):
        match node:
            case Op("^", (Var("col"), key) | (key, Var("col"))) if variables(key) == {"row"}:
                # Nothing is live, since a condition further up may be guarding this part.
                most = int(evaluate(key, rows, where=np.array([False])).max())
                if layout.tile.cols % (needed := 1 << most.bit_length()):
                    return [
                        f"XOR with up to {most} needs rows that are a multiple of {needed} wide, "
                        f"and these are {layout.tile.cols}."
                    ]
    return []
