"""The result of `prove`: the verdict on a layout, and its equivalents in other notations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

from swizgen.arch import LINE
from swizgen.errors import InexpressibleError
from swizgen.layout.cute import CuteLayout, to_cute
from swizgen.layout.gluon import NVMMA, SWIZZLED, GluonLayout, to_gluon
from swizgen.layout.layout import Layout
from swizgen.layout.tile import Coordinate
from swizgen.layout.tma import TensorMap, to_tensor_map
from swizgen.proof.claims import Claims, Step
from swizgen.results import Result, json_fields

T = TypeVar("T")


@dataclass(frozen=True)
class Equivalents:
    """A layout in CuTe, Gluon and TMA. Each was converted back and found to be the same map."""

    cute: CuteLayout | None = None
    gluon: tuple[GluonLayout, ...] = ()  # the most specific first
    tensor_map: TensorMap | None = None
    inexpressible: Mapping[str, str] = field(default_factory=dict)  # why each of those is missing


@dataclass(frozen=True)
class Comparison:
    """A comparison says whether `other` is the same map as the layout that was proved."""

    other: Layout
    element: Coordinate | None  # the first, in row-major order, on which they differ
    offsets: tuple[int, int] | None  # its offset in the layout, and in `other`
    notes: tuple[str, ...]
    stage: int | None = None  # of that element: 1 if they agree within a stage, but not on the next

    @property
    def notation(self) -> str:
        return self.other.notation

    @property
    def same(self) -> bool:
        return self.element is None

    def to_dict(self) -> dict[str, Any]:
        return json_fields(self, "notation same element stage offsets notes")


@dataclass(frozen=True, repr=False)
class Proof(Result):
    """The verdict on a layout, and the steps that lead to it. It is true if `prove` exits 0."""

    _KEYS = """proved method bijective aligned in_bounds collision dtype shape stages notation
        notations inexpressible tensor_map against inverse steps notes"""
    _SHOWN = "layout proved"
    _REPORT = "report:proof_lines"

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
    def equivalents(self) -> Equivalents:
        """Return the layout in other notations. That is slower than the proof, so it is lazy."""
        reasons: dict[str, str] = {}

        def convert(target: str, converter: Callable[[Layout], T]) -> T | None:
            try:
                return converter(self.layout) if self.bijective and self.in_bounds else None
            except InexpressibleError as error:
                reasons[target] = str(error)
                return None

        cute, gluon = convert("cute", to_cute), convert("gluon", to_gluon)
        return Equivalents(cute, gluon or (), convert("tma", to_tensor_map), reasons)

    @property
    def notations(self) -> dict[str, str | None]:
        """Return the same map in each notation that `layout` reads, or None where there is none."""
        tile, cute, gluon = self.layout.tile, self.equivalents.cute, self.equivalents.gluon
        swizzled = (each for each in gluon if each.kind == SWIZZLED)
        return {
            "c": self.layout.expression,
            "cute": str(cute) if cute else None,
            "cute_bytes": cute.text_on_bytes(tile.dtype.bits) if cute else None,
            "cute_stages": self._cute_with_stages(),
            "gluon": gluon[0].notation(tile) if gluon else None,
            "triton": next((each.notation(tile, bare=True) for each in swizzled), None),
            "tma": self.tensor_map.layout.notation if self.tensor_map else None,
        }

    def _cute_with_stages(self) -> str | None:
        layout, cute = self.layout, self.equivalents.cute
        if not cute or layout.stages == 1 or cute.strides.shape != layout.tile.shape:
            return None
        staged = cute.with_stages(layout.stages, layout.stage_size)
        return str(staged) if staged else None

    @property
    def inexpressible(self) -> Mapping[str, str]:
        """Say why `notations` has None for "cute", "gluon" or "tma"."""
        return self.equivalents.inexpressible

    @property
    def tensor_map(self) -> TensorMap | None:
        return self.equivalents.tensor_map

    @property
    def gluon(self) -> GluonLayout | None:
        """Return the Gluon layout to emit. Gluon's TMA takes only an NVMMASharedLayout."""
        every = self.equivalents.gluon
        for_tma = [each for each in every if each.kind == NVMMA and self.is_for_tma]
        return next(iter([*for_tma, *every]), None)

    @property
    def is_for_tma(self) -> bool:
        """Say whether the layout has a tensor map, and has been given the alignment for it."""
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
        """Return the first step that does not hold. There must be one."""
        return next(step for step in self.steps if not step.holds)

    @property
    def collision(self) -> tuple[Coordinate, ...] | None:
        """Return two elements that share a slot."""
        return self.claims.one_to_one.elements or None

    @property
    def inverse(self) -> Mapping[str, str] | None:
        return self.claims.inverse

    @property
    def dtype(self) -> str:
        return self.layout.tile.dtype.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.tile.shape

    @property
    def stages(self) -> int:
        return self.layout.stages

    @property
    def notation(self) -> str:
        return self.layout.notation

    def layout_dict(self) -> dict[str, Any]:
        """Return what every command's JSON has under `layout`."""
        offset, size = self.layout.expression, self.layout.bytes
        return {"offset": offset, "bytes": size, "cute": self.cute, "tma": self.tma}

    def to_dict(self) -> dict[str, Any]:
        return {"layout": self.layout_dict(), **super().to_dict()}
