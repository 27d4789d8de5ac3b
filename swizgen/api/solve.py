"""`solve`: the best layout for the accesses, beside the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

from swizgen.api.analyze import Analysis, analyze_layout, run_on_arch
from swizgen.arch import Arch
from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, read_input, takes_flags
from swizgen.emit.assumptions import assumption_notes
from swizgen.emit.build import build_solved, plan_with_tile
from swizgen.emit.targets import LIMITED_TARGETS
from swizgen.proof.result import Proof
from swizgen.results import json_fields
from swizgen.solver.clash import Clash, find_clash
from swizgen.solver.solution import best_padding, is_left_to_solver, plain_layout


@dataclass(frozen=True, repr=False)
class Solution(Analysis):
    """The best layout, analysed, and the baselines that it is measured against."""

    _KEYS = f"{Analysis._KEYS} optimal family lower_bound clash"
    _SHOWN = f"{Analysis._SHOWN} optimal"
    _REPORT = "report:solution_lines"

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


@takes_flags
def solve(
    description: Source = None, *, arch: str | None = None, **flags: Unpack[Flags]
) -> Solution | Any:
    """Find the layout with the fewest weighted wavefronts, then bytes, then address instructions.

    A layout that the description gives is only compared with it. A description of several arrays,
    or a .ttgir file, gives a SharedMemory, whose total is checked against `arch`.

    >>> solution = solve(dtype="f16", tile="64x96", access=["fill", "ldmatrix"])
    >>> solution.layout.notation, solution.wavefronts, solution.optimal, solution.family
    ('Swizzle<2,3,3>', 192, True, 'any layout')
    """
    return run_on_arch(read_input(description, **flags), arch, _solve_tile)


def _solve_tile(description: Description, arch: Arch) -> Solution:
    described, plan = plan_with_tile(description, arch)
    given = None if is_left_to_solver(described) else analyze_layout(described)
    built, solved = build_solved(described)
    padding = None if described.units else best_padding(built.description)
    notes = assumption_notes(built.description, plan, built.costs, built.proof)
    return Solution(
        built.proof,
        built.costs,
        solved.optimal,
        solved.family,
        solved.lower_bound,
        find_clash(built.description.workload, solved, built.costs),
        analyze_layout(described, plain_layout(described)),
        given,
        analyze_layout(described, padding) if padding else None,
        notes=(*notes, *_layout_notes(built.proof, given)),
    )


def _layout_notes(proof: Proof, given: Analysis | None) -> Iterator[str]:
    if given and not given.proof.proved:
        yield f"The given layout is broken. {given.proof.failure.claim}"
    for target, library in LIMITED_TARGETS.items():
        # Gluon has padded fp4 under another type.
        if library.lower() in proof.inexpressible and not proof.layout.tile.dtype.packed_bits:
            yield f"{library} cannot express this layout. `emit --target {target}` lists others."


def _summary(analysis: Analysis) -> dict[str, Any]:
    """Return a baseline's JSON, without the other notations, which take long to find."""
    return {
        "layout": analysis.proof.layout_dict(),
        **json_fields(analysis.proof, "notation proved bijective"),
        **json_fields(analysis, "wavefronts accesses extra_bytes"),
    }
