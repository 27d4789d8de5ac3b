"""What a proof consists of, and the sentences that state its three claims and their failures."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

from swizgen.banks.report import AccessCost
from swizgen.hardware import LINE
from swizgen.layout.gluon import NVMMA, GluonLayout
from swizgen.layout.layout import Layout
from swizgen.layout.tma import TensorMap
from swizgen.proof.names import Comparison, Names

Element = tuple[int, int]  # row, col


@dataclass(frozen=True)
class Step:
    """A claim and the reasons for it. Where it does not hold, the text says what is wrong."""

    claim: str
    holds: bool
    reasons: tuple[str, ...] = ()
    elements: tuple[Element, ...] = ()  # the counterexample


@dataclass(frozen=True)
class Claims:
    """What is proved of every layout."""

    one_to_one: Step
    whole_chunks: Step
    in_bounds: Step
    inverse: Mapping[str, str] | None = None  # "row" and "col", as C expressions in `offset`


@dataclass(frozen=True)
class Proof:
    """The verdict on a layout, and the steps that lead to it."""

    layout: Layout
    method: Literal["symbolic", "enumeration"]
    claims: Claims
    steps: tuple[Step, ...]
    cute: str | None  # the same map in CuTe's notation, on element offsets
    tma: int | None  # the TMA mode that is the same map
    against: Comparison | None = None

    @cached_property
    def names(self) -> Names:
        """Finding them takes longer than the proof, and needs SymPy, so it waits for a reader."""
        from swizgen.proof.dialects import names_of

        return names_of(self.layout) if self.bijective and self.claims.in_bounds.holds else Names()

    @property
    def notations(self) -> dict[str, str | None]:
        """The same map in each notation, as `layout` reads it; None where there is none."""
        return self.names.notations(self.layout)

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
        found = self.tensor_map if self.layout.alignment >= LINE else None
        return bool(found and self.layout.alignment >= found.layout.alignment)

    @property
    def proved(self) -> bool:
        return all(step.holds for step in self.steps)

    @property
    def bijective(self) -> bool:
        return self.claims.one_to_one.holds

    @property
    def collision(self) -> tuple[Element, ...] | None:
        """Two elements that share a slot."""
        return self.claims.one_to_one.elements or None

    @property
    def inverse(self) -> Mapping[str, str] | None:
        return self.claims.inverse

    def layout_dict(self) -> dict[str, Any]:
        layout = self.layout
        return {
            "offset": layout.expression,
            "bytes": layout.bytes,
            "cute": self.cute,
            "tma": self.tma,
        }

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen prove --json` prints."""
        tile = self.layout.tile
        return {
            "proved": self.proved,
            "method": self.method,
            "bijective": self.bijective,
            "aligned": self.claims.whole_chunks.holds,
            "in_bounds": self.claims.in_bounds.holds,
            "collision": self.collision,
            "dtype": tile.dtype.name,
            "shape": [tile.rows, tile.cols],
            "stages": self.layout.stages,
            "notation": self.layout.notation,
            "layout": self.layout_dict(),
            "notations": self.notations,
            "inexpressible": dict(self.names.obstacles),
            "tensor_map": self.tensor_map and self.tensor_map.to_dict(),
            "against": self.against and self.against.to_dict(),
            "inverse": self.inverse,
            "steps": [asdict(step) for step in self.steps],
        }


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


def one_to_one(*reasons: str) -> Step:
    return Step("No two elements share a slot.", True, reasons)


def whole_chunks(layout: Layout, chunk: int, *reasons: str) -> Step:
    if chunk == 1:
        return Step(
            "Elements stay whole and aligned.", True, ("No wider run in a row is claimed.",)
        )
    claim = f"Chunks of {layout.tile.dtype.bytes_in(chunk)} bytes stay whole and aligned."
    return Step(claim, True, reasons)


def in_bounds(layout: Layout, *reasons: str) -> Step:
    return Step(f"No offset leaves the tile's {layout.size} slots.", True, reasons)


# Each of the three below takes a suspect, and gives a failed step only if evaluation bears it out.


def collision(layout: Layout, one: Element, other: Element, *reasons: str) -> Step | None:
    first, second = sorted([one, other])
    offset = layout.offset(*first)
    if first == second or offset != layout.offset(*second):
        return None
    claim = f"Two elements share a slot: {first} and {second} both map to {offset}."
    return Step(claim, False, reasons, (first, second))


def broken_chunk(layout: Layout, chunk: int, element: Element) -> Step | None:
    row, col = element
    start = row, col - col % chunk
    base, offset = layout.offset(*start), layout.offset(*element)
    name = f"{layout.tile.dtype.bytes_in(chunk)}-byte chunk"
    if base % chunk:
        claim = f"A {name} is misaligned: {start} maps to {base}, not a multiple of {chunk}."
        return Step(claim, False, (_CHUNK_RULE.format(chunk=chunk),), (start,))
    if offset != base + col % chunk:
        claim = f"A {name} is split: {start} maps to {base}, but {element} to {offset}."
        return Step(claim, False, (_CHUNK_RULE.format(chunk=chunk),), (start, element))
    return None


def stray(layout: Layout, element: Element) -> Step | None:
    offset = layout.offset(*element)
    if 0 <= offset < layout.size:
        return None
    claim = (
        f"An offset leaves the tile: {element} maps to {offset}, outside 0 to {layout.size - 1}."
    )
    rule = "Only padding, as in row * 33 + col, makes a tile larger; an XOR has to stay inside it."
    return Step(claim, False, (rule,), (element,))


_CHUNK_RULE = "A layout may only move elements by multiples of {chunk}, a whole chunk at a time."
