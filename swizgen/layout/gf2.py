"""Linear algebra over GF(2), where addition is XOR.

A vector is an int. A matrix is its `bases`: `bases[k]` is the image of bit k of the input.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from swizgen.arithmetic import Array, ceil_log2
from swizgen.errors import InputError
from swizgen.expr.tree import Const, Expr, Op

OFFSET_BITS = 31  # offsets are non-negative ints


def echelon_basis(vectors: Iterable[int]) -> list[int]:
    """Return the reduced row echelon basis of the span of `vectors`, from the largest down.

    This is Gauss-Jordan elimination, with each vector's highest bit as its pivot.

    >>> echelon_basis([0b011, 0b110, 0b101])
    [5, 3]
    """
    basis: list[int] = []
    rest = set(vectors) - {0}
    while rest:
        pivot = max(rest)
        rest = {min(vector, vector ^ pivot) for vector in rest} - {0}
        basis = [*(min(vector, vector ^ pivot) for vector in basis), pivot]
    return basis


def nullspace(bases: Sequence[int]) -> list[int]:
    """Return a basis of the inputs that map to 0, from the smallest up."""
    return sorted(source for image, source in _eliminate(bases) if not image)


def independent_bits(bases: Sequence[int]) -> list[int]:
    """Return the input bits whose images are independent of the images of all lower bits."""
    dependent = {vector.bit_length() - 1 for vector in nullspace(bases)}
    return [bit for bit in range(len(bases)) if bit not in dependent]


def left_inverse(bases: Sequence[int], output_bits: int) -> list[int]:
    """Return the bases of a map that undoes a one-to-one map."""
    sources = {image.bit_length() - 1: source for image, source in _eliminate(bases)}
    return [sources.get(bit, 0) for bit in range(output_bits)]


def max_xor(start: int, vectors: Iterable[int]) -> int:
    """Return the largest XOR of `start` with any subset of `vectors`."""
    for pivot in echelon_basis(vectors):
        start = max(start, start ^ pivot)
    return start


def all_xors(vectors: Array) -> Array:
    """Return every XOR of the rows of `vectors`. Row k has those that the bits of k pick."""
    result = np.zeros((1 << len(vectors), *vectors.shape[1:]), vectors.dtype)
    for bit, vector in enumerate(vectors):
        np.bitwise_xor(result[: 1 << bit], vector, out=result[1 << bit : 2 << bit])
    return result


def _eliminate(bases: Sequence[int]) -> list[tuple[int, int]]:
    """Return each row of the reduced matrix, with the input that maps to it."""
    count = len(bases)
    augmented = (image << count | 1 << bit for bit, image in enumerate(bases))
    return [divmod(row, 1 << count) for row in echelon_basis(augmented)]


class Swizzle(NamedTuple):
    """CuTe's `Swizzle<B,M,S>`: leave M bits alone, and XOR B bits with those S places up."""

    bits: int
    base: int
    shift: int

    def __str__(self) -> str:
        return f"Swizzle<{self.bits},{self.base},{self.shift}>"

    @property
    def period(self) -> int:
        return 1 << self.bits + self.base + abs(self.shift)

    def validate(self) -> None:
        if self.bits < 0 or self.base < 0 or abs(self.shift) < self.bits:
            raise InputError(
                f"{self} is not a CuTe swizzle: Swizzle<B,M,S> needs B >= 0, M >= 0 and |S| >= B."
            )
        if self.bits + self.base + abs(self.shift) > OFFSET_BITS:
            raise InputError(f"{self} reaches past the bits of an int.")

    def to_map(self) -> "LinearMap":
        self.validate()
        first = self.base + max(self.shift, 0)
        bases = [1 << bit for bit in range(OFFSET_BITS)]
        for bit in range(first, first + self.bits):
            bases[bit] ^= 1 << bit - self.shift
        return LinearMap(tuple(bases))

    def on_bytes(self, element_bits: int) -> "Swizzle | None":
        """Return the same swizzle on byte addresses, or None if it splits a byte."""
        base = self.base + ceil_log2(element_bits) - 3
        return self._replace(base=base) if base >= 0 else None


@dataclass(frozen=True)
class LinearMap:
    """A linear map of an offset's bits. Every XOR swizzle and every bit permutation is one.

    XOR the row into the column, on a 4x4 tile. Bits 2 and 3, the row, also land on bits 0 and 1:

    >>> swizzle = Swizzle(bits=2, base=0, shift=2).to_map()
    >>> swizzle.bases[:4]
    (1, 2, 5, 10)
    >>> [swizzle(4 * row) % 4 for row in range(4)]
    [0, 1, 2, 3]

    The bases decide the rest, since `swizzle(a ^ b) == swizzle(a) ^ swizzle(b)`.
    """

    bases: tuple[int, ...]

    def __call__(self, offset: Any) -> Any:
        """Return the image of an int, or of an array of them."""
        result = offset & 0
        for shift, mask in self._masks.items():
            result = result ^ (offset >> shift if shift >= 0 else offset << -shift) & mask
        return result

    @property
    def xor_terms(self) -> dict[int, int]:
        """Return the mask for each shift, in `offset ^ (offset >> shift & mask) ^ ...`."""
        return {shift: mask for shift, mask in self._masks.items() if shift}

    @property
    def is_identity(self) -> bool:
        return self.bases == IDENTITY.bases[: len(self.bases)]

    @property
    def block(self) -> int:
        """Return the size of the aligned blocks of offsets that the map permutes in place."""
        return 1 << max(image ^ 1 << bit for bit, image in enumerate(self.bases)).bit_length()

    def then(self, other: "LinearMap") -> "LinearMap":
        """Return the composition that applies this map first, and then `other`."""
        return LinearMap(tuple(map(other, self.bases)))

    def inverse(self) -> "LinearMap | None":
        """Return the inverse, or None unless the map permutes its own domain."""
        count = len(self.bases)
        if any(image >> count for image in self.bases) or nullspace(self.bases):
            return None
        return LinearMap(tuple(left_inverse(self.bases, count)))

    def as_swizzle(self) -> Swizzle | None:
        """Return the one CuTe swizzle that this is, or None if it is none or is the identity."""
        if len(self.xor_terms) != 1:
            return None
        [(shift, mask)] = self.xor_terms.items()
        bits = mask.bit_count()
        swizzle = Swizzle(bits, mask.bit_length() - bits + min(shift, 0), shift)
        if abs(shift) < bits or swizzle.to_map().bases[: len(self.bases)] != self.bases:
            return None
        return swizzle

    @cached_property
    def _masks(self) -> dict[int, int]:
        return _masks_by_shift(self.bases)


IDENTITY = Swizzle(0, 0, 0).to_map()


def shifted_terms(word: Expr, bases: Sequence[int]) -> list[Expr]:
    """Return terms whose XOR maps bit k of `word` to `bases[k]`. `word` has no higher bits.

    Bits that move the same distance share a term, so there is one for each distance. A term has
    no shift where the distance is zero, and no mask where the mask would clear nothing.
    """
    terms = []
    every_bit = (1 << len(bases)) - 1
    for shift, mask in sorted(_masks_by_shift(bases).items(), key=lambda item: abs(item[0])):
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


def _masks_by_shift(bases: Sequence[int]) -> dict[int, int]:
    """For each distance that bits move to the right, return a mask of where they land."""
    masks: dict[int, int] = defaultdict(int)
    for source, image in enumerate(bases):
        for target in range(image.bit_length()):
            if image >> target & 1:
                masks[source - target] |= 1 << target
    return masks
