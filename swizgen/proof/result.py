"""The verdict on a layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from swizgen.arch import LINE
from swizgen.banks.report import AccessCost
from swizgen.layout.gluon import NVMMA, GluonLayout
from swizgen.layout.layout import Layout
from swizgen.layout.tma import TensorMap
from swizgen.proof.names import Comparison, Names
from swizgen.proof.steps import Claims, Element, Step
from swizgen.results import Result


@dataclass(frozen=True, repr=False)
class Proof(Result):
    """The verdict on a layout, and the steps that lead to it. It is true if `prove` exits 0."""

    _KEYS = """proved method bijective aligned in_bounds collision dtype shape stages notation
        notations inexpressible tensor_map against inverse steps notes"""
    _SHOWN = "layout proved"

    layout: Layout
    method: Literal["symbolic", "enumeration"]
    claims: Claims
    steps: tuple[Step, ...]
    cute: str | None  # the same map in CuTe's notation, on element offsets
    tma: int | None  # the TMA mode that is the same map
    against: Comparison | None = None
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.proved and (self.against is None or self.against.same)

    @cached_property
    def names(self) -> Names:
        """Finding them takes longer than the proof, and needs SymPy, so it waits for a reader."""
        from swizgen.proof.dialects import names_of

        return names_of(self.layout) if self.bijective and self.in_bounds else Names()

    @property
    def notations(self) -> dict[str, str | None]:
        """The same map in each notation, as `layout` reads it; None where there is none."""
        return self.names.notations(self.layout)

    @property
    def inexpressible(self) -> Mapping[str, str]:
        """Why `notations` has None for "cute", "gluon" or "tma"."""
        return self.names.obstacles

    @property
    def tensor_map(self) -> TensorMap | None:
        return self.names.tensor_map

    @property
    def gluon(self) -> GluonLayout | None:
        """The equal to emit. Gluon's TMA takes only an NVMMASharedLayout."""
        for_tma = [each for each in self.names.gluon if each.kind == NVMMA and self.is_for_tma]
        return next(iter([*for_tma, *self.names.gluon]), None)

    @property
    def is_for_tma(self) -> bool:
        """Whether an access or its notation has also given it the alignment that TMA needs."""
        found = self.tensor_map if self.layout.address_alignment >= LINE else None
        return bool(found and self.layout.address_alignment >= found.alignment)

    @property
    def proved(self) -> bool:
        return all(step.holds for step in self.steps)

    @property
    def bijective(self) -> bool:
        return self.claims.one_to_one.holds

    @property
    def aligned(self) -> bool:
        return self.claims.whole_chunks.holds

    @property
    def in_bounds(self) -> bool:
        return self.claims.in_bounds.holds

    @property
    def failure(self) -> Step:
        """The first step that does not hold. There must be one."""
        return next(step for step in self.steps if not step.holds)

    @property
    def collision(self) -> tuple[Element, ...] | None:
        """Two elements that share a slot."""
        return self.claims.one_to_one.elements or None

    @property
    def inverse(self) -> Mapping[str, str] | None:
        return self.claims.inverse

    @property
    def dtype(self) -> str:
        return self.layout.tile.dtype.name

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.tile.rows, self.layout.tile.cols

    @property
    def stages(self) -> int:
        return self.layout.stages

    @property
    def notation(self) -> str:
        return self.layout.notation

    def layout_dict(self) -> dict[str, Any]:
        """The JSON's `layout`, in every command."""
        offset, size = self.layout.expression, self.layout.bytes
        return {"offset": offset, "bytes": size, "cute": self.cute, "tma": self.tma}

    def to_dict(self) -> dict[str, Any]:
        return {"layout": self.layout_dict(), **super().to_dict()}


def with_accesses(proof: Proof, costs: Sequence[AccessCost]) -> Proof:
    """`proof` with one more step, on the vectors that these accesses really move."""
    broken = [cost for cost in costs if not cost.aligned]
    if not broken:
        step = Step("Every lane's bytes stay whole and aligned.", True, ("Each was evaluated.",))
        return replace(proof, steps=(*proof.steps, step))
    reasons = tuple(f"{cost.name!r}: {cost.fault}" for cost in broken)
    step = Step("Some lanes' bytes do not stay whole and aligned.", False, reasons)
    claims = replace(proof.claims, whole_chunks=step)
    return replace(proof, claims=claims, steps=(*proof.steps, step))
