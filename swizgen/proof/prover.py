"""The proof of a layout: by algebra where its expression allows, and by enumeration otherwise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from swizgen.arithmetic import Array
from swizgen.banks.report import AccessCost
from swizgen.errors import InputError
from swizgen.expr.evaluate import evaluate
from swizgen.expr.tree import Op, Var, variables, walk
from swizgen.layout import gf2
from swizgen.layout.cute import to_single_swizzle
from swizgen.layout.layout import MAX_ENUMERATED, Layout
from swizgen.layout.linear_form import NotLinearError
from swizgen.layout.tile import Coordinate
from swizgen.layout.tma import to_tma_mode
from swizgen.proof import claims
from swizgen.proof.claims import Claims, Step
from swizgen.proof.derivation import derive_formula
from swizgen.proof.hardware import with_hardware_steps
from swizgen.proof.result import Proof
from swizgen.proof.symbolic import Algebra, prove_symbolically


def prove_layout(
    layout: Layout, chunk: int, units: Sequence[str] = (), with_sympy: bool = True, axis: int = -1
) -> Proof:
    """Prove `layout.tree`, the expression that is emitted, with runs of `chunk` elements whole.

    The runs are along `axis`. `units` are those, such as "tma", that must be able to use the
    layout. Without `with_sympy` the same steps use swizgen's own elimination, which spares
    `analyze` SymPy's import.
    """
    algebra: Algebra = gf2
    if with_sympy:
        from swizgen.proof import sympy_gf2

        algebra = sympy_gf2
    method: Literal["symbolic", "enumeration"] = "symbolic"
    try:
        opening, found = prove_symbolically(layout, chunk, axis, algebra)
    except NotLinearError as error:
        method = "enumeration"
        opening, found = _prove_by_enumeration(layout, chunk, axis, str(error))
    derivation = derive_formula(layout, layout.formula, algebra) if layout.formula else []
    steps = (*derivation, opening, found.one_to_one, found.whole_chunks, found.in_bounds)
    swizzle = to_single_swizzle(layout)
    proof = Proof(layout, method, found, steps, swizzle and str(swizzle), to_tma_mode(layout))
    proof = with_hardware_steps(proof, units, axis) if units else proof
    return _with_stage_step(proof, chunk) if layout.stage_stride else proof


def prove_small_tile(layout: Layout, chunk: int) -> Proof:
    """Prove by enumeration, which for a small tile takes less time than importing SymPy."""
    _, found = _prove_by_enumeration(layout, chunk, -1, "")
    steps = found.one_to_one, found.whole_chunks, found.in_bounds
    return Proof(layout, "enumeration", found, steps, None, None)


def with_access_step(proof: Proof, costs: Sequence[AccessCost]) -> Proof:
    """Return `proof` with one more step, on the vectors that these accesses really move."""
    broken = [cost for cost in costs if not cost.aligned]
    if not broken:
        step = Step("Every lane's bytes stay whole and aligned.", True, ("Each was evaluated.",))
        return replace(proof, steps=(*proof.steps, step))
    reasons = tuple(f"{cost.name!r}: {cost.fault}" for cost in broken)
    step = Step("Some lanes' bytes do not stay whole and aligned.", False, reasons)
    found = replace(proof.claims, whole_chunks=step)
    return replace(proof, claims=found, steps=(*proof.steps, step))


def _prove_by_enumeration(
    layout: Layout, chunk: int, axis: int, why_not_linear: str
) -> tuple[Step, Claims]:
    """Return a step that says why every offset is computed, and what the offsets show."""
    tile = layout.tile
    if tile.elements > MAX_ENUMERATED:
        raise InputError(
            f"the expression is not linear over GF(2) ({why_not_linear}), "
            f"and {tile.elements:,} elements is past the limit of {MAX_ENUMERATED:,} to enumerate."
        )
    offsets = layout.offsets()

    def first(wrong: Array) -> Coordinate:
        """Return the first wrong element; or if there is none (0, 0), which then passes."""
        return tile.coordinate(wrong.argmax())

    slots, counts = np.unique(offsets, return_counts=True)
    colliding = offsets == slots[(counts > 1).argmax()]
    one = first(colliding)
    colliding[one] = False
    other = first(colliding)

    positions = np.indices(tile.shape, sparse=True)[axis]
    starts = offsets.take((positions - positions % chunk).ravel(), axis)
    broken = first((starts % chunk != 0) | (offsets != starts + positions % chunk))
    outside = first((offsets < 0) | (offsets >= layout.slots))

    found = Claims(
        claims.confirm_collision(layout, one, other, *_explain_collision(layout))
        or claims.one_to_one(f"All {tile.elements} offsets differ."),
        claims.confirm_broken_chunk(layout, chunk, axis, broken)
        or claims.whole_chunks(layout, chunk, f"Each starts at a multiple of {chunk}, in order."),
        claims.confirm_out_of_bounds(layout, outside)
        or claims.in_bounds(layout, f"They run from {offsets.min()} to {offsets.max()}."),
    )
    reason = f"The expression is not linear over GF(2): {why_not_linear}."
    return Step(f"All {tile.elements} offsets are computed.", True, (reason,)), found


def _explain_collision(layout: Layout) -> list[str]:
    """Look for the usual cause: XORing the column with values that leave the row."""
    rows = {"row": np.arange(layout.tile.shape[-2], dtype=np.int32)}
    for node in walk(layout.tree):
        match node:
            case Op("^", (Var("col"), key) | (key, Var("col"))) if variables(key) == {"row"}:
                # No point is checked, since a condition further up may be guarding this part.
                most = int(evaluate(key, rows, where=np.array([False])).max())
                if layout.tile.cols % (needed := 1 << most.bit_length()):
                    return [
                        f"XOR with up to {most} needs rows that are a multiple of {needed} wide, "
                        f"and these are {layout.tile.cols}."
                    ]
    return []


def _with_stage_step(proof: Proof, chunk: int) -> Proof:
    """Add a step on the stride of a stage mode. Without one, stages are placed aligned."""
    layout = proof.layout
    needed = max(layout.tile.dtype.bytes_in(chunk), layout.address_alignment)
    reason = f"They are {layout.stage_bytes:,} bytes apart, and need a multiple of {needed:,}."
    holds = layout.stage_bytes % needed == 0
    step = Step(f"The stages are {'aligned' if holds else 'misaligned'}.", holds, (reason,))
    return replace(proof, steps=(*proof.steps, step))
