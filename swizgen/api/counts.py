"""What the results of `analyze`, `solve` and `emit` have in common."""

from typing import Any

from swizgen.banks.report import AccessCost, totals
from swizgen.proof.result import Proof
from swizgen.results import Result


class Counts(Result):
    """What each access costs under a layout. The keys that `prove` also has are `proof`'s."""

    _KEYS = "wavefronts ideal conflict_free accesses notes"
    _SHOWN = "layout wavefronts ideal"

    proof: Proof | None
    accesses: tuple[AccessCost, ...]

    @property
    def wavefronts(self) -> int | None:
        """None if the layout loses data or fails an access, or if nothing was counted."""
        return totals(self.accesses)[0] if self.accesses else None

    @property
    def ideal(self) -> int | None:
        return totals(self.accesses)[1] if self.accesses else None

    @property
    def conflict_free(self) -> bool:
        """What `--check` requires."""
        return self.proof is None or (self.proof.proved and self.wavefronts == self.ideal)

    def to_dict(self) -> dict[str, Any]:
        proved = {"layout": None, **Proof.blank()} if self.proof is None else self.proof.to_dict()
        return proved | super().to_dict()
