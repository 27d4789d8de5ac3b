from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

from swizgen.api.analyze import Analysis, analysis_of
from swizgen.description.reader import Flags, Source, describe
from swizgen.layout.layout import row_major
from swizgen.pipeline.build import notes_on, planned, solved_build
from swizgen.pipeline.targets import LIMITED
from swizgen.proof.result import Proof
from swizgen.results import plain_dict
from swizgen.solver.choice import is_open, staged
from swizgen.solver.clash import Clash, find_clash
from swizgen.solver.padding import best_padding


@dataclass(frozen=True, repr=False)
class Solution(Analysis):
    """The best layout, analysed, and the others that it is measured against."""

    _KEYS = f"{Analysis._KEYS} optimal family lower_bound clash"
    _SHOWN = f"{Analysis._SHOWN} optimal"

    optimal: bool  # nothing in `family` has fewer weighted wavefronts
    family: str  # or, where it is not optimal, the family that was searched in part
    lower_bound: int  # wavefronts that every layout needs, unweighted
    clash: Clash | None  # why the ideal is out of reach
    row_major: Analysis
    given: Analysis | None  # the description's own layout
    padding: Analysis | None  # the best; None where any would split a vector, or for TMA and wgmma

    def to_dict(self) -> dict[str, Any]:
        others = {"row_major": self.row_major, "given": self.given, "padding": self.padding}
        return super().to_dict() | {key: each and _summary(each) for key, each in others.items()}


def solve(description: Source = None, **flags: Unpack[Flags]) -> Solution:
    """Find the layout with the fewest weighted wavefronts, then bytes, then address instructions.

    A layout that the description gives is only compared with it.

    >>> solution = solve(dtype="f16", tile="64x96", access=["fill", "ldmatrix"])
    >>> solution.layout.notation, solution.wavefronts, solution.optimal, solution.family
    ('Swizzle<2,3,3>', 192, True, 'any layout')
    """
    described, plan = planned(describe(description, **flags))
    given = None if is_open(described) else analysis_of(described)
    built, solved = solved_build(described)
    described = built.description
    padding = None
    if not described.units:
        padding = best_padding(described.tile, described.vector, described.requests).layout
    return Solution(
        built.proof,
        built.costs,
        solved.optimal,
        solved.family,
        solved.bound,
        find_clash(described, solved, built.costs),
        analysis_of(described, staged(row_major(described.tile), described)),
        given,
        analysis_of(described, staged(padding, described)) if padding else None,
        notes=(*notes_on(described, plan), *_layout_notes(built.proof, given)),
    )


def _layout_notes(proof: Proof, given: Analysis | None) -> Iterator[str]:
    if given and not given.proof.proved:
        yield f"The given layout is broken. {given.proof.failure.claim}"
    for target, dialect in LIMITED.items():
        if dialect.lower() in proof.inexpressible:
            yield f"{dialect} has no equal of it. `emit --target {target}` offers the best it has."


def _summary(analysis: Analysis) -> dict[str, Any]:
    """Without the other notations, which take long to find."""
    return {
        "layout": analysis.proof.layout_dict(),
        **plain_dict(analysis.proof, "notation proved bijective"),
        **plain_dict(analysis, "wavefronts accesses extra_bytes"),
    }
