"""The proof of a layout: by algebra where its expression allows, and by enumeration otherwise."""

from typing import Literal

from swizgen.layout.layout import Layout
from swizgen.proof.derivation import derive
from swizgen.proof.dialects import cute_name, tma_mode
from swizgen.proof.enumeration import prove_by_enumeration
from swizgen.proof.form import NotLinearError
from swizgen.proof.result import Proof
from swizgen.proof.symbolic import prove_symbolically


def prove_layout(layout: Layout, chunk: int) -> Proof:
    """Prove `layout.tree`, the expression that is emitted, with runs of `chunk` elements whole."""
    method: Literal["symbolic", "enumeration"] = "symbolic"
    try:
        opening, claims = prove_symbolically(layout, chunk)
    except NotLinearError as obstacle:
        method = "enumeration"
        opening, claims = prove_by_enumeration(layout, chunk, str(obstacle))
    derivation = derive(layout, layout.formula) if layout.formula else []
    steps = (*derivation, opening, claims.one_to_one, claims.whole_chunks, claims.in_bounds)
    return Proof(layout, method, claims, steps, cute_name(layout), tma_mode(layout))
