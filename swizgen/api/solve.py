from dataclasses import asdict, dataclass
from typing import Any, Unpack

from swizgen.api.analyze import Analysis, analysis_of
from swizgen.description import Flags, Source, describe
from swizgen.layout.layout import row_major
from swizgen.pipeline.build import planned, solved_build
from swizgen.solver.choice import is_open, layout_for, staged
from swizgen.solver.clash import Clash, find_clash
from swizgen.solver.padding import best_padding


@dataclass(frozen=True)
class Solution(Analysis):
    """The best layout, analysed, and the others that it is measured against."""

    optimal: bool  # nothing in `family` has fewer weighted wavefronts
    family: str  # or, where it is not optimal, the family that was searched in part
    lower_bound: int  # wavefronts that every layout needs, unweighted
    clash: Clash | None  # why the ideal is out of reach
    row_major: Analysis
    given: Analysis | None  # the description's own layout
    padding: Analysis | None  # the best; None where any would split a vector, or for TMA and wgmma

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen solve --json` prints."""
        return {
            **super().to_dict(),
            "optimal": self.optimal,
            "family": self.family,
            "lower_bound": self.lower_bound,
            "extra_bytes": self.layout.spare_bytes,
            "clash": self.clash and asdict(self.clash),
            "row_major": _summary(self.row_major),
            "given": self.given and _summary(self.given),
            "padding": self.padding and _summary(self.padding),
        }


def solve(description: Source = None, **flags: Unpack[Flags]) -> Solution:
    """Find the layout with the fewest weighted wavefronts, then bytes, then address instructions.

    A layout that the description gives is only compared with it.

    >>> solution = solve(dtype="f16", tile="64x96", access=["fill", "ldmatrix"])
    >>> solution.layout.notation, solution.wavefronts, solution.optimal, solution.family
    ('Swizzle<2,3,3>', 192, True, 'any layout')
    """
    described, _ = planned(describe(description, **flags))
    given = (
        None if is_open(described) else analysis_of(described, layout_for(described, chunk=1)[0])
    )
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
    )


def _summary(analysis: Analysis) -> dict[str, Any]:
    proof = analysis.proof
    return {
        "notation": proof.layout.notation,
        "proved": proof.proved,
        "bijective": proof.bijective,
        "layout": proof.layout_dict(),
        "wavefronts": analysis.wavefronts,
        "accesses": [asdict(cost) for cost in analysis.accesses],
        "extra_bytes": proof.layout.spare_bytes,
    }
