"""The space of a search: which bits of an offset it may move, and the layout for a bank map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from swizgen.arch import BANKS, LINE, WORD
from swizgen.arithmetic import Array, ceil_log2, trailing_zeros
from swizgen.layout.gf2 import IDENTITY, OFFSET_BITS, LinearMap, independent_bits, left_inverse
from swizgen.layout.layout import Layout

MAX_BITS = 20  # of a granule's number, that a search reads: tiles of up to 4 MiB have no more

BankMap = tuple[int, ...]  # what each bit of a granule's number XORs into its bank


@dataclass(frozen=True)
class SearchSpace:
    """A placement, cut into granules: the chunks that move whole, or words if those are wider.

    With 16-byte chunks a line holds 8 granules, so a bank map takes a granule's number to 3 bits.
    Any linear layout has a bank map, and that alone decides its conflicts.
    """

    placement: Layout
    chunk: int  # elements
    packing: LinearMap = IDENTITY  # applied first, to choose which narrow chunks share a word
    span: int = OFFSET_BITS  # how many low bits of an offset a map may read and move

    @cached_property
    def granule(self) -> int:
        dtype = self.placement.tile.dtype
        return min(max(self.chunk, dtype.elements_in(WORD)), dtype.elements_in(LINE))

    @cached_property
    def word_bits(self) -> int:
        """Return how many low bits of a bank's number say which word of its granule it holds."""
        return ceil_log2(self.placement.tile.dtype.bytes_in(self.granule) // WORD)

    @cached_property
    def bank_bits(self) -> int:
        return ceil_log2(BANKS) - self.word_bits

    @cached_property
    def bits(self) -> int:
        """Return the number of bits in a granule's number."""
        offset_bits = min(ceil_log2(self.placement.slots), self.span)
        return min(max(offset_bits - ceil_log2(self.granule), self.bank_bits), MAX_BITS)

    @cached_property
    def block_bits(self) -> int:
        """Return the bits of the largest block that divides the tile. A map may permute those."""
        offset_bits = trailing_zeros(self.placement.slots)
        return min(max(offset_bits - ceil_log2(self.granule), 0), self.bits)

    @property
    def ends_mid_line(self) -> bool:
        return self.block_bits < self.bank_bits

    @property
    def identity(self) -> BankMap:
        return tuple(1 << bit if bit < self.bank_bits else 0 for bit in range(self.bits))

    def xor_constants(self, maps: Array) -> Array:
        """Return what each map XORs into a last, partial line. XORing it in again undoes that."""
        if not self.ends_mid_line:
            return np.zeros(len(maps), np.int64)
        last = self.placement.slots // self.granule
        bits = [bit for bit in range(self.bank_bits, self.bits) if last >> bit & 1]
        xors = np.bitwise_xor.reduce(maps[:, bits], axis=1).astype(np.int64)
        return np.asarray(xors >> self.block_bits << self.block_bits)

    def to_swizzle(self, bases: BankMap) -> LinearMap:
        """Return a one-to-one map of element offsets that has this bank map.

        Above the bank, bits stay where they are. Where a high bit has to tell banks apart in
        place of a low one, the low one takes its position.
        """
        pivots = independent_bits(bases)
        vacated = (bit for bit in pivots if bit >= self.bank_bits)
        low, full = ceil_log2(self.granule), list(IDENTITY.bases)
        for bit, image in enumerate(bases):
            if bit not in pivots:
                image |= 1 << (bit if bit >= self.bank_bits else next(vacated))
            full[low + bit] = image << low
        return self.packing.then(LinearMap(tuple(full)))

    def to_layout(self, bases: BankMap) -> Layout:
        constant = int(self.xor_constants(np.array([bases]))[0])
        return self.placement.with_swizzle(self.to_swizzle(bases), constant * self.granule)

    @property
    def packed_bits(self) -> int:
        """Return how many bits number the chunks in a word."""
        return max(ceil_log2(self.granule) - ceil_log2(self.chunk), 0)

    @property
    def packable_bits(self) -> int:
        """Return how many bits of a chunk's number a packing may draw on."""
        offset_bits = min(trailing_zeros(self.placement.slots), self.span)
        return min(max(offset_bits - ceil_log2(self.chunk), 0), MAX_BITS)

    def packings(self, vectors: Sequence[int]) -> Iterator["SearchSpace"]:
        """Yield other ways to fill a word: with chunks whose numbers differ by `vectors`."""
        seen = {frozenset(range(1, 1 << self.packed_bits))}
        for k, vector in enumerate(vectors):
            bases = [(vector,)] if self.packed_bits == 1 else [(v, vector) for v in vectors[:k]]
            for basis in bases:
                span = frozenset({*basis, basis[0] ^ basis[-1]} - {0})
                if span not in seen:
                    seen.add(span)
                    yield replace(self, packing=_gather_low(basis, ceil_log2(self.chunk)))


def _gather_low(basis: Sequence[int], low: int) -> LinearMap:
    """Return a one-to-one map that takes `basis`, shifted up by `low`, to the next bits up."""
    sources = list(IDENTITY.bases)  # the bases of the inverse map
    for target, vector in enumerate(basis, low):
        image = LinearMap(tuple(left_inverse(sources, OFFSET_BITS)))(vector << low)
        sources[target + trailing_zeros(image >> target)] = sources[target]
        sources[target] = vector << low
    return LinearMap(tuple(left_inverse(sources, OFFSET_BITS)))
