"""`solve`: the best layout for the accesses, beside the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

from swizgen.api.analyze import Analysis, analyze_layout
from swizgen.description.reader import Flags, Source, read_description
from swizgen.emit.build import assumption_notes, build_solved, plan_with_tile
from swizgen.emit.targets import LIMITED_TARGETS
from swizgen.layout.layout import row_major
from swizgen.proof.result import Proof
from swizgen.results import json_fields
from swizgen.solver.clash import Clash, find_clash
from swizgen.solver.padding import find_best_padding
from swizgen.solver.solution import is_left_to_solver, with_stages


@dataclass(frozen=True, repr=False)
class Solution(Analysis):
    """The best layout, analysed, and the baselines that it is measured against."""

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
    described, plan = plan_with_tile(read_description(description, **flags))
    given = None if is_left_to_solver(described) else analyze_layout(described)
    built, solved = build_solved(described)
    described = built.description
    padding = None
    if not described.units:
        padding = find_best_padding(described.tile, described.vector, described.requests).layout
    return Solution(
        built.proof,
        built.costs,
        solved.optimal,
        solved.family,
        solved.lower_bound,
        find_clash(described.workload, solved, built.costs),
        analyze_layout(described, with_stages(row_major(described.tile), described)),
        given,
        analyze_layout(described, with_stages(padding, described)) if padding else None,
        notes=(*assumption_notes(described, plan, built.costs), *_layout_notes(built.proof, given)),
    )


def _layout_notes(proof: Proof, given: Analysis | None) -> Iterator[str]:
    if given and not given.proof.proved:
        yield f"The given layout is broken. {given.proof.failure.claim}"
    for target, library in LIMITED_TARGETS.items():
        if library.lower() in proof.inexpressible:
            yield f"{library} cannot express this layout. `emit --target {target}` lists others."


def _summary(analysis: Analysis) -> dict[str, Any]:
    """Return a baseline's JSON, without the other notations, which take long to find."""
    return {
        "layout": analysis.proof.layout_dict(),
        **json_fields(analysis.proof, "notation proved bijective"),
        **json_fields(analysis, "wavefronts accesses extra_bytes"),
    }
