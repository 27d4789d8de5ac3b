"""A layout's equals in other dialects, and the verdict on a pair of layouts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from swizgen.layout.cute import CuteLayout
from swizgen.layout.gluon import SWIZZLED, GluonLayout
from swizgen.layout.layout import Layout
from swizgen.layout.tma import TensorMap
from swizgen.results import plain_dict


class InexpressibleError(Exception):
    """A dialect has no exact equal of a layout. The message says why, in whole sentences."""


@dataclass(frozen=True)
class Names:
    cute: CuteLayout | None = None
    gluon: tuple[GluonLayout, ...] = ()  # the most particular first
    tensor_map: TensorMap | None = None
    obstacles: Mapping[str, str] = field(default_factory=dict)  # for "cute", "gluon" and "tma"

    def notations(self, layout: Layout) -> dict[str, str | None]:
        tile, cute = layout.tile, self.cute
        phased = (each.notation(tile) for each in self.gluon if each.kind == SWIZZLED)
        return {
            "c": layout.expression,
            "cute": str(cute) if cute else None,
            "cute_bytes": cute.on_bytes(tile.dtype.bits) if cute else None,
            "gluon": next((each.notation(tile) for each in self.gluon), None),
            "triton": next(
                (text.replace(f"{SWIZZLED}(", "").replace(")", "") for text in phased), None
            ),
            "tma": self.tensor_map.layout.notation if self.tensor_map else None,
        }


@dataclass(frozen=True)
class Comparison:
    """Whether `other` is the same map as the layout that was proved."""

    other: Layout
    element: tuple[int, int] | None  # the first, in row-major order, on which they differ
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
        return plain_dict(self, "notation same element stage offsets notes")
