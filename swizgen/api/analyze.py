from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

from swizgen.banks.report import AccessCost, count, totals
from swizgen.description import Description, Flags, Source, describe
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.pipeline.build import planned, proved
from swizgen.proof.steps import Proof, with_accesses
from swizgen.solver.choice import layout_for


@dataclass(frozen=True)
class Analysis:
    """A layout, whether it is sound, and what each access costs under it."""

    proof: Proof
    accesses: tuple[AccessCost, ...]

    @property
    def layout(self) -> Layout:
        return self.proof.layout

    @property
    def wavefronts(self) -> int | None:
        """None if the layout loses data, or fails an access."""
        return totals(self.accesses)[0]

    @property
    def ideal(self) -> int:
        return totals(self.accesses)[1]

    @property
    def conflict_free(self) -> bool:
        """What `--check` requires."""
        return self.proof.proved and self.wavefronts == self.ideal

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen analyze --json` prints."""
        return {
            **self.proof.to_dict(),
            "wavefronts": self.wavefronts,
            "ideal": self.ideal,
            "accesses": [asdict(cost) for cost in self.accesses],
        }


def analyze(description: Source = None, **flags: Unpack[Flags]) -> Analysis:
    """Check the layout in use against each access, and count the wavefronts.

    With no layout given, that is row-major, or for a kernel the one it would be emitted with.
    A layout that fails does not raise: look at `.proof.proved`.

    >>> analysis = analyze(dtype="f32", tile="32x32", access=["rows", "columns"])
    >>> analysis.wavefronts, analysis.ideal, analysis.accesses[1].worst.bank
    (1056, 64, 0)
    """
    described, plan = planned(describe(description, **flags))
    if not (plan or described.layout or described.swizzle_size):
        described = replace(described, layout="row-major")
    return analysis_of(described, layout_for(described, chunk=1)[0])


def analysis_of(description: Description, layout: Layout) -> Analysis:
    """Only `chunk` is claimed of the whole tile. Each access is checked where its lanes go."""
    if not description.requests:
        with description.at("access"):
            raise InputError(f"a {layout.tile} tile is too large to walk. Give its accesses.")
    proof = proved(description, layout, description.chunk_elements)
    costs = count(proof.layout, description.requests, one_to_one=proof.bijective)
    return Analysis(with_accesses(proof, costs), costs)
