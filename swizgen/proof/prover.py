"""The proof of a layout: by algebra where its expression allows, and by enumeration otherwise."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Literal

import numpy as np

from swizgen.arithmetic import Array
from swizgen.banks.report import AccessCost
from swizgen.errors import InputError
from swizgen.expr.evaluate import evaluate
from swizgen.expr.tree import Op, Var, variables, walk
from swizgen.layout import gf2
from swizgen.layout.cute import hopper_atom, to_single_swizzle
from swizgen.layout.layout import MAX_ENUMERATED, Coordinate, Layout
from swizgen.layout.linear_form import NotLinearError
from swizgen.layout.tma import CHUNK_BYTES, PATTERN_ROWS, TMA_MODES, alignment_for, to_tma_mode
from swizgen.proof import claims
from swizgen.proof.claims import Claims, Step
from swizgen.proof.derivation import derive_formula
from swizgen.proof.result import Proof
from swizgen.proof.symbolic import Algebra, prove_symbolically


def prove_layout(
    layout: Layout, chunk: int, units: Sequence[str] = (), with_sympy: bool = True
) -> Proof:
    """Prove `layout.tree`, the expression that is emitted, with runs of `chunk` elements whole.

    `units` are "tma" and "wgmma", if they must be able to use the layout. Without `with_sympy`
    the same steps use swizgen's own elimination, which spares `analyze` SymPy's import.
    """
    algebra: Algebra = gf2
    if with_sympy:
        from swizgen.proof import sympy_gf2

        algebra = sympy_gf2
    method: Literal["symbolic", "enumeration"] = "symbolic"
    try:
        opening, found = prove_symbolically(layout, chunk, algebra)
    except NotLinearError as error:
        method = "enumeration"
        opening, found = _prove_by_enumeration(layout, chunk, str(error))
    derivation = derive_formula(layout, layout.formula, algebra) if layout.formula else []
    steps = (*derivation, opening, found.one_to_one, found.whole_chunks, found.in_bounds)
    swizzle = to_single_swizzle(layout)
    proof = Proof(layout, method, found, steps, swizzle and str(swizzle), to_tma_mode(layout))
    return _with_hardware_steps(proof, units) if units else proof


def prove_small_tile(layout: Layout, chunk: int) -> Proof:
    """Prove by enumeration, which for a small tile takes less time than importing SymPy."""
    _, found = _prove_by_enumeration(layout, chunk, "")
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


def _prove_by_enumeration(layout: Layout, chunk: int, why_not_linear: str) -> tuple[Step, Claims]:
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

    cols = np.arange(tile.cols)
    starts = offsets[..., cols - cols % chunk]
    broken = first((starts % chunk != 0) | (offsets != starts + cols % chunk))
    outside = first((offsets < 0) | (offsets >= layout.slots))

    found = Claims(
        claims.confirm_collision(layout, one, other, *_explain_collision(layout))
        or claims.one_to_one(f"All {tile.elements} offsets differ."),
        claims.confirm_broken_chunk(layout, chunk, broken)
        or claims.whole_chunks(layout, chunk, f"Each starts at a multiple of {chunk}, in order."),
        claims.confirm_out_of_bounds(layout, outside)
        or claims.in_bounds(layout, f"They run from {offsets.min()} to {offsets.max()}."),
    )
    reason = f"The expression is not linear over GF(2): {why_not_linear}."
    return Step(f"All {tile.elements} offsets are computed.", True, (reason,)), found


def _explain_collision(layout: Layout) -> list[str]:
    """Look for the usual cause: XORing the column with values that leave the row."""
    rows = {"row": np.arange(layout.tile.rows, dtype=np.int32)}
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


def _with_hardware_steps(proof: Proof, units: Sequence[str]) -> Proof:
    """Add a step for each of TMA and wgmma, and give the layout the alignment that they need."""
    verdicts = [
        _check_tma(proof) if unit == "tma" else _check_wgmma(proof.layout) for unit in units
    ]
    alignment = max(proof.layout.address_alignment, *(needed for _, needed in verdicts))
    steps = (*proof.steps, *(step for step, _ in verdicts))
    return replace(proof, layout=replace(proof.layout, address_alignment=alignment), steps=steps)


def _check_tma(proof: Proof) -> tuple[Step, int]:
    if found := proof.tensor_map:
        return Step("TMA can fill this layout.", True, (f"It is {found}.",)), found.alignment
    reasons = tuple(filter(None, [proof.inexpressible.get("tma")]))
    return Step("There is no tensor map for this layout.", False, reasons), 1


def _check_wgmma(layout: Layout) -> tuple[Step, int]:
    """Try each Hopper atom, tiled either way: a descriptor has a stride for each direction."""
    tile = layout.tile
    for major, size, order in product(("K", "MN"), (*TMA_MODES, CHUNK_BYTES), ((0, 1), (1, 0))):
        if (tile.rows if major == "K" else tile.cols) % PATTERN_ROWS:
            continue
        atom = hopper_atom(major, size, tile.dtype)
        with suppress(InputError):  # rounded up, it is too large
            tiled = replace(atom, strides=atom.strides.tile_to_shape(tile.shape, order)).to_layout(
                tile
            )
            if tiled.slots <= layout.slots and layout.is_same_map(tiled):
                mode = f"SW{size}" if size > CHUNK_BYTES else "INTER"
                reason = f"It is tiled from Layout_{major}_{mode}_Atom."
                return Step("wgmma can read this layout.", True, (reason,)), alignment_for(size)
    reasons = (
        "It is tiled from none of CuTe's Hopper atoms.",
        "It reads whole groups of 8 lines: in a swizzle mode, or else 16 bytes long.",
    )
    return Step("wgmma cannot read this layout.", False, reasons), 1
