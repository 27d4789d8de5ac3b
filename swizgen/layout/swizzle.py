"""Maps of an offset's bits that are linear over GF(2): every XOR swizzle is one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np

from swizgen.errors import InputError
from swizgen.expr.tree import Const, Expr, Op

OFFSET_BITS = 31  # offsets are non-negative ints


@dataclass(frozen=True)
class Swizzle:
    """A GF(2)-linear map of an offset's bits.

    XOR the row into the column, on a 4x4 tile. Bits 2 and 3, the row, also land on bits 0 and 1:

    >>> swizzle = Swizzle.from_cute(bits=2, base=0, shift=2)
    >>> swizzle.images[:4]
    (1, 2, 5, 10)
    >>> [swizzle(4 * row) % 4 for row in range(4)]
    [0, 1, 2, 3]

    The law: `swizzle(a ^ b) == swizzle(a) ^ swizzle(b)`.
    """

    images: tuple[int, ...]  # images[i] is where bit i goes

    @classmethod
    def from_cute(cls, bits: int, base: int, shift: int) -> Self:
        """CuTe's `Swizzle<B,M,S>`: leave M bits alone, and XOR B bits with those S places up."""
        if bits < 0 or base < 0 or abs(shift) < bits:
            raise InputError(
                f"Swizzle<{bits},{base},{shift}> is not a CuTe swizzle: "
                "Swizzle<B,M,S> needs B >= 0, M >= 0 and |S| >= B."
            )
        if bits + base + abs(shift) > OFFSET_BITS:
            raise InputError(f"Swizzle<{bits},{base},{shift}> reaches past the bits of an int.")
        first = base + max(shift, 0)
        images = [1 << bit for bit in range(OFFSET_BITS)]
        for bit in range(first, first + bits):
            images[bit] ^= 1 << bit - shift
        return cls(tuple(images))

    def __call__(self, offset: Any) -> Any:
        """Where `offset` goes. It may be an int or an array of them."""
        result = offset & 0
        for shift, mask in _masks(self.images).items():
            result = result ^ (offset >> shift if shift >= 0 else offset << -shift) & mask
        return result

    @property
    def xor_terms(self) -> dict[int, int]:
        """The mask for each shift, in `offset ^ (offset >> shift & mask) ^ ...`."""
        return {shift: mask for shift, mask in _masks(self.images).items() if shift}

    def then(self, other: "Swizzle") -> "Swizzle":
        """The law: `first.then(second)(a) == second(first(a))`."""
        return Swizzle(tuple(other(np.array(self.images)).tolist()))

    def inverse(self) -> "Swizzle | None":
        """The law: `swizzle.inverse()(swizzle(a)) == a`. None unless it permutes its own range."""
        count = len(self.images)
        # Gauss-Jordan. Each row carries, below an output, the input that gives it.
        rows = [image << count | 1 << bit for bit, image in enumerate(self.images)]
        for bit in range(count):
            pivot = next((row for row in rows[bit:] if row >> count + bit & 1), None)
            if pivot is None or pivot >> 2 * count:
                return None
            rows.remove(pivot)
            rows = [row ^ pivot if row >> count + bit & 1 else row for row in rows]
            rows.insert(bit, pivot)
        return Swizzle(tuple(row % (1 << count) for row in rows))

    @property
    def terms(self) -> int:
        """How many shifted copies of the offset it XORs in."""
        return len(self.xor_terms)

    @property
    def cute(self) -> str | None:
        """The map's name in CuTe, if it is a single swizzle other than the identity."""
        moves = self.xor_terms
        if len(moves) != 1:
            return None
        [(shift, mask)] = moves.items()
        bits, base = mask.bit_count(), mask.bit_length() - mask.bit_count() + min(shift, 0)
        if abs(shift) < bits:
            return None
        if Swizzle.from_cute(bits, base, shift).images[: len(self.images)] != self.images:
            return None
        return f"Swizzle<{bits},{base},{shift}>"


IDENTITY = Swizzle.from_cute(0, 0, 0)


def shifted_terms(word: Expr, images: Sequence[int]) -> list[Expr]:
    """Terms whose XOR sends bit k of `word` to `images[k]`. `word` has no higher bits.

    Bits that move the same distance share a term, so there is one for each distance. A term has
    no shift where the distance is zero, and no mask where the mask would clear nothing.
    """
    terms = []
    every_bit = (1 << len(images)) - 1
    for shift, mask in sorted(_masks(images).items(), key=lambda move: abs(move[0])):
        term = word
        if shift >= 0:
            term = Op(">>", (term, Const(shift))) if shift else term
            if mask != every_bit >> shift:
                term = Op("&", (term, Const(mask, hex=True)))
        else:  # mask first, so that the shift cannot overflow
            if mask >> -shift != every_bit:
                term = Op("&", (term, Const(mask >> -shift, hex=True)))
            term = Op("<<", (term, Const(-shift)))
        terms.append(term)
    return terms


def xor_of(terms: Iterable[Expr]) -> Expr:
    """The XOR of `terms`; 0 if there are none."""
    first, *rest = [*terms] or [Const(0)]
    return reduce(lambda left, right: Op("^", (left, right)), rest, first)


def _masks(images: Sequence[int]) -> dict[int, int]:
    """For each distance that bits move to the right, where those bits land."""
    masks: dict[int, int] = defaultdict(int)
    for source, image in enumerate(images):
        for target in range(image.bit_length()):
            if image >> target & 1:
                masks[source - target] |= 1 << target
    return masks
