"""Which bits of an offset a search may move, and the layout that a choice of banks stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from swizgen.arch import BANKS, LINE, WORD
from swizgen.arithmetic import Array, ceil_log2, trailing_zeros
from swizgen.layout.layout import Layout, mapped
from swizgen.layout.swizzle import IDENTITY, OFFSET_BITS, Swizzle

MAX_BITS = 20  # of a grain's number, that a search reads: tiles of up to 4 MiB have no more

Images = tuple[int, ...]  # a bank map: what each bit of a grain's number XORs into its bank


@dataclass(frozen=True)
class Frame:
    """A placement, cut into grains: the chunks that must move whole, or words if those are wider.

    With 16-byte chunks a line holds 8 grains, so a bank map takes a grain's number to 3 bits. Any
    linear layout has a bank map, and that alone decides its conflicts.
    """

    placement: Layout
    chunk: int  # elements
    packing: Swizzle = IDENTITY  # applied first, to choose which narrow chunks share a word
    span: int = OFFSET_BITS  # how many low bits of an offset a map may read and move

    @cached_property
    def grain(self) -> int:
        dtype = self.placement.tile.dtype
        return min(max(self.chunk, dtype.elements_in(WORD)), dtype.elements_in(LINE))

    @cached_property
    def fixed(self) -> int:
        """The low bits of a bank's number, which say where a word is in its grain."""
        return ceil_log2(self.placement.tile.dtype.bytes_in(self.grain) // WORD)

    @cached_property
    def bank_bits(self) -> int:
        return ceil_log2(BANKS) - self.fixed

    @cached_property
    def bits(self) -> int:
        """Those of a grain's number."""
        offset_bits = min(ceil_log2(self.placement.slots), self.span)
        return min(max(offset_bits - ceil_log2(self.grain), self.bank_bits), MAX_BITS)

    @cached_property
    def block_bits(self) -> int:
        """The tile is a whole number of blocks of this many bits, which a map may permute."""
        return min(max(trailing_zeros(self.placement.slots) - ceil_log2(self.grain), 0), self.bits)

    @property
    def ragged(self) -> bool:
        """Whether the tile ends in the middle of a line."""
        return self.block_bits < self.bank_bits

    @property
    def identity(self) -> Images:
        return tuple(1 << bit if bit < self.bank_bits else 0 for bit in range(self.bits))

    def flips(self, maps: Array) -> Array:
        """What each map would XOR into a last, partial line. XORing it in again undoes that."""
        if not self.ragged:
            return np.zeros(len(maps), np.int64)
        last = self.placement.slots // self.grain
        bits = [bit for bit in range(self.bank_bits, self.bits) if last >> bit & 1]
        moves = np.bitwise_xor.reduce(maps[:, bits], axis=1).astype(np.int64)
        return np.asarray(moves >> self.block_bits << self.block_bits)

    def swizzle(self, images: Images) -> Swizzle:
        """A one-to-one map of element offsets with this bank map.

        Above the bank, bits stay where they are. Where a high bit has to tell banks apart in
        place of a low one, the low one takes its position.
        """
        pivots = pivots_of(images)
        vacated = (bit for bit in pivots if bit >= self.bank_bits)
        low, full = ceil_log2(self.grain), list(IDENTITY.images)
        for bit, image in enumerate(images):
            if bit not in pivots:
                image |= 1 << (bit if bit >= self.bank_bits else next(vacated))
            full[low + bit] = image << low
        return self.packing.then(Swizzle(tuple(full)))

    def layout(self, images: Images) -> Layout:
        flip = int(self.flips(np.array([images]))[0])
        return mapped(self.placement, self.swizzle(images), flip * self.grain)

    @property
    def packed_bits(self) -> int:
        """Those that number the chunks in a word."""
        return max(ceil_log2(self.grain) - ceil_log2(self.chunk), 0)

    @property
    def packable_bits(self) -> int:
        """Those of a chunk's number that a packing may draw on."""
        offset_bits = min(trailing_zeros(self.placement.slots), self.span)
        return min(max(offset_bits - ceil_log2(self.chunk), 0), MAX_BITS)

    def packings(self, vectors: Sequence[int]) -> Iterator["Frame"]:
        """The other ways to fill a word: with chunks whose numbers differ by some of `vectors`."""
        seen = {frozenset(range(1, 1 << self.packed_bits))}
        for k, vector in enumerate(vectors):
            bases = [(vector,)] if self.packed_bits == 1 else [(v, vector) for v in vectors[:k]]
            for basis in bases:
                span = frozenset({*basis, basis[0] ^ basis[-1]} - {0})
                if span not in seen:
                    seen.add(span)
                    yield replace(self, packing=_gather(basis, ceil_log2(self.chunk)))


def pivots_of(images: Images) -> list[int]:
    """The lowest bits whose images are independent."""
    span, pivots = {0}, []
    for bit, image in enumerate(images):
        if image not in span:
            span |= {image ^ other for other in span}
            pivots.append(bit)
    return pivots


def _gather(basis: Sequence[int], low: int) -> Swizzle:
    """A map that takes `basis`, shifted up by `low`, to the bits from `low` on."""
    result = IDENTITY
    for target, vector in zip(count(low), basis):
        vector = result(vector << low)
        pivot = target + trailing_zeros(vector >> target)
        clear, swap = list(IDENTITY.images), list(IDENTITY.images)
        clear[pivot] = vector
        swap[pivot], swap[target] = swap[target], swap[pivot]
        result = result.then(Swizzle(tuple(clear))).then(Swizzle(tuple(swap)))
    return result
