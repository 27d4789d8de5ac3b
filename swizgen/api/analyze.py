from dataclasses import dataclass, field, replace
from typing import Unpack

from swizgen.api.counts import Counts
from swizgen.banks.report import AccessCost, count
from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, describe
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.pipeline.build import notes_on, planned, proved
from swizgen.proof.result import Proof, with_accesses
from swizgen.solver.choice import layout_for


@dataclass(frozen=True, repr=False)
class Analysis(Counts):
    """A layout, whether it is sound, and what each access costs under it."""

    _KEYS = f"{Counts._KEYS} extra_bytes"

    proof: Proof
    accesses: tuple[AccessCost, ...]
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def layout(self) -> Layout:
        return self.proof.layout

    @property
    def extra_bytes(self) -> int:
        return self.layout.spare_bytes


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
    return replace(analysis_of(described), notes=notes_on(described, plan))


def analysis_of(description: Description, layout: Layout | None = None) -> Analysis:
    """Of its own layout, by default. Only `chunk` is claimed of the whole tile; not the vectors."""
    layout = layout or layout_for(description, chunk=1)[0]
    if not description.requests:
        with description.at("access"):
            raise InputError(f"a {layout.tile} tile is too large to walk. Give its accesses.")
    proof = proved(description, layout, description.chunk_elements)
    costs = count(proof.layout, description.requests, one_to_one=proof.bijective)
    return Analysis(with_accesses(proof, costs), costs)
