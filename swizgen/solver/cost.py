"""What a bank map costs: exactly, from the phases of requests, and from below, by their spectrum.

Each access is first reduced to what a layout can affect: which lanes are served together, and how
often. Work is counted and never timed, so a description gives the same layout on any machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import ceil, lcm
from typing import Self

import numpy as np

from swizgen.arch import BANKS, INACTIVE, WARP, WORD
from swizgen.arithmetic import Array, ceil_log2
from swizgen.banks.copies import starts_run
from swizgen.banks.model import lanes_per_phase
from swizgen.banks.requests import Requests, batches, deduplicate
from swizgen.layout.gf2 import IDENTITY, all_xors, echelon_basis
from swizgen.layout.layout import row_major
from swizgen.layout.strides import Strides
from swizgen.solver.space import SearchSpace

_STEPS_PER_ACCESS = 5_000_000
_MIN_ACCESSES, _MAX_ACCESSES = 8, 16  # that a budget is sized for
_CALL = 20_000  # what a few dozen NumPy calls cost, however small their arrays
_COPY_STEPS = 4  # to cost one lane of a copy that has sources

EMPTY = np.iinfo(np.int32).max  # a lane that takes no part; it sorts last
SCALE = 256  # pairs are weighted in this fraction of a wavefront
MAX_PAIRED = 2**11  # phases of an access whose lanes are paired up

_LANES_AT_ONCE = 2**17
_MAX_WEIGHT = 2**20  # so that sums stay within 64 bits


@dataclass
class Budget:
    """The work left, in steps of about one array element through a dozen operations."""

    left: int

    def spend(self, elements: int) -> None:
        self.left -= elements + _CALL

    @property
    def is_exhausted(self) -> bool:
        return self.left <= 0


def budget_for(accesses: Sequence[Requests]) -> Budget:
    return Budget(_STEPS_PER_ACCESS * min(max(len(accesses), _MIN_ACCESSES), _MAX_ACCESSES))


@dataclass(frozen=True, eq=False)
class Phases:
    """The different phases of an access, as sorted rows of `lanes`, and how often each occurs."""

    lanes: Array
    repeats: Array
    merges: bool  # equal lanes count once

    @classmethod
    def from_requests(cls, requests: Requests) -> Self:
        """Return the phases, with each lane as the row-major index of its element."""
        instruction, size = requests.instruction, requests.bytes
        indices, repeats = deduplicate(requests.indices, requests.repeats)
        lengths = np.concatenate([lanes_per_phase(instruction, size, b) for b in batches(indices)])
        indices[indices == INACTIVE] = EMPTY
        longest = int(lengths.max(initial=1))
        rows, counts = [np.empty((0, longest), np.int32)], [repeats[:0]]
        for length in set(lengths.tolist()):
            phases = indices[lengths == length].reshape(-1, length)
            rows.append(np.pad(phases, ((0, 0), (0, longest - length)), constant_values=EMPTY))
            counts.append(repeats[lengths == length].repeat(WARP // length))
        lanes = np.sort(np.concatenate(rows), axis=1)
        if instruction.retries:  # a phase costs the same wherever its lanes are
            lanes[:, 1:] = EMPTY
        served, weights = lanes[:, 0] != EMPTY, instruction.passes * np.concatenate(counts)
        return cls(*deduplicate(lanes[served], weights[served]), instruction.merges)

    @property
    def present(self) -> Array:
        return np.asarray(self.lanes != EMPTY)

    @property
    def filled(self) -> Array:
        """Return `lanes` with a valid index in place of each empty lane."""
        return np.where(self.present, self.lanes, self.lanes[:, :1])

    def relocate(self, places: Array) -> "Phases":
        """Move each lane to its entry in `places`; merge phases that no linear map tells apart.

        XORing all the lanes of a phase with one number only renames the banks, so each phase is
        moved to start at 0.
        """
        places = places ^ places.min(axis=1, keepdims=True)
        lanes = np.sort(np.where(self.present, places, EMPTY).astype(np.int32), axis=1)
        if self.merges:
            lanes[:, 1:][lanes[:, 1:] == lanes[:, :-1]] = EMPTY
            lanes.sort(axis=1)
        return Phases(*deduplicate(lanes, self.repeats), self.merges)

    def lower_bound(self, word_bits: int) -> int:
        """Return the wavefronts that any layout needs if it keeps each word's low `word_bits`.

        Lanes that agree in those bits have only the banks that agree in them too.
        """
        total = 0
        for lanes, repeats in zip(batches(self.lanes), batches(self.repeats), strict=True):
            words_within = np.where(lanes == EMPTY, EMPTY, lanes % (1 << word_bits))
            per_bank = -(-_longest_run(np.sort(words_within, axis=1)) // (BANKS >> word_bits))
            total += int(np.maximum(per_bank, _longest_run(lanes)) @ repeats)
        return total

    def differences(self, word_bits: int, bits: int) -> tuple[Array, Array]:
        """Return the XORs of lanes that could conflict, cut to granule bits, and their weights.

        A pair among m lanes has weight 2 / m. One plus the weight of the pairs that do conflict is
        then the size of the average lane's conflict set. That is never more than the phase's cost,
        which is the largest such set, and equals it if the lanes are an affine subspace. Leaving
        out the rarest of very many phases only lowers it.
        """
        common = np.argsort(-self.repeats, kind="stable")[:MAX_PAIRED]
        lanes, repeats = self.lanes[common], self.repeats[common]
        first, second = np.triu_indices(lanes.shape[1], 1)
        later = lanes[:, second]
        xors = lanes[:, first] ^ later
        live = (later != EMPTY) & (xors & (1 << word_bits) - 1 == 0)
        pair_weights = 2 * SCALE * repeats // (lanes != EMPTY).sum(axis=1)
        found = xors[live] >> word_bits & (1 << bits) - 1
        weights = np.bincount(found, pair_weights.astype(float).repeat(live.sum(axis=1)))
        return np.flatnonzero(weights), weights[weights != 0].astype(np.int64)


def _longest_run(rows: Array) -> Array:
    """Return the most equal entries in each sorted row, not counting empty ones."""
    columns = np.arange(rows.shape[1])
    starts = np.where(starts_run(rows), columns, 0)
    runs = columns + 1 - np.maximum.accumulate(starts, axis=1)
    return np.asarray((runs * (rows != EMPTY)).max(axis=1))


@dataclass(frozen=True, eq=False)
class Pattern:
    """One access in a search space, with each lane as the number of its first word."""

    words: Phases
    space: SearchSpace

    @cached_property
    def differences(self) -> tuple[Array, Array]:
        return self.words.differences(self.space.word_bits, self.space.bits)


class CostModel:
    """Patterns with integer weights, in one search space. `maps` have a row for each bank map."""

    def __init__(
        self,
        space: SearchSpace,
        patterns: Sequence[tuple[int, Pattern]],
        budget: Budget,
        copies: Sequence[tuple[int, Requests]] = (),
    ) -> None:
        """`copies` lists the accesses that have sources, each with its weight."""
        self.space, self.patterns, self.budget, self.copies = space, patterns, budget, copies
        self.lanes = sum(pattern.words.lanes.size for _, pattern in patterns)
        self.lanes += sum(_CALL + _COPY_STEPS * each.indices.size for _, each in copies)

    @cached_property
    def differences(self) -> Array:
        """Return, for each XOR of two granules' numbers, the least that mapping it to 0 costs.

        Every map sends 0 there, so that entry also has the first wavefront of each phase.
        """
        weights = np.zeros(1 << self.space.bits, np.int64)
        for weight, pattern in self.patterns:
            xors, pair_weights = pattern.differences
            weights[xors] += weight * pair_weights
            weights[0] += weight * SCALE * int(pattern.words.repeats.sum())
        self.budget.spend(len(weights))
        return weights

    @cached_property
    def spectra(self) -> list[Array]:
        """Return, for each bit, the Walsh transform of the differences whose highest bit it is."""
        self.budget.spend(self.space.bits * 10_000)
        return [
            walsh_hadamard(self.differences[1 << bit : 2 << bit]) for bit in range(self.space.bits)
        ]

    @cached_property
    def used_bits(self) -> int:
        """Return a mask of the bits in which some pair of lanes differs."""
        return int(np.bitwise_or.reduce(self._spanning))

    @cached_property
    def leading_bits(self) -> int:
        """Return a mask of the highest bits of all the vectors that the differences span."""
        return sum(1 << row.bit_length() - 1 for row in echelon_basis(self._spanning.tolist()))

    @cached_property
    def _spanning(self) -> Array:
        """Return the differences; or every bit, if some phases were left out of those."""
        if any(len(pattern.words.lanes) > MAX_PAIRED for _, pattern in self.patterns):
            return np.asarray(1 << np.arange(self.space.bits))
        return np.flatnonzero(self.differences)

    def bounds(self, maps: Array) -> Array:
        """Return a lower bound on each map's cost. On regular patterns it is exact."""
        xors = np.flatnonzero(self.differences)
        self.budget.spend(len(maps) * len(xors) // 4)
        conflicts = (_banks_of(maps, xors) == 0).astype(np.int64)
        return np.asarray(-(-(conflicts @ self.differences[xors]) // SCALE))

    def costs(self, maps: Array) -> Array:
        """Return the weighted wavefronts of each map."""
        self.budget.spend(len(maps) * self.lanes)
        parts = [self._costs(maps[k : k + self.batch]) for k in range(0, len(maps), self.batch)]
        costs = np.concatenate(parts)
        return costs + list(map(self._cost_of_sources, maps)) if self.copies else costs

    def _cost_of_sources(self, bases: Array) -> int:
        """Return what the copies' sources add to the cost of their phases.

        That depends on more than banks, so it takes the whole layout.
        """
        space, total = self.space, 0
        swizzle = space.to_swizzle(tuple(bases.tolist()))
        constant = int(space.xor_constants(bases[None])[0]) * space.granule

        def move(offsets: Array) -> Array:
            return np.asarray(swizzle(offsets) ^ constant)

        for weight, requests in self._placed_copies:
            added = requests.count(move) - replace(requests, sources=None).count(move)
            total += weight * int(added @ requests.repeats)
        return total

    @cached_property
    def _placed_copies(self) -> list[tuple[int, Requests]]:
        """Return the copies with offsets in the placement in place of indices."""
        placed = []
        for weight, requests in self.copies:
            offsets = self.space.placement.offsets_at(requests.indices.clip(0))
            indices = np.where(requests.indices == INACTIVE, INACTIVE, offsets)
            placed.append((weight, replace(requests, indices=indices)))
        return placed

    @property
    def batch(self) -> int:
        """Return how many maps are best costed at once."""
        return max(_LANES_AT_ONCE // max(self.lanes, BANKS), 1)

    def _costs(self, maps: Array) -> Array:
        total = np.zeros(len(maps), np.int64)
        for granules, words_within, phases, weights in self._blocks:
            cells = len(maps) * len(weights)
            slots = (_banks_of(maps, granules) | words_within).astype(np.intp) * cells
            slots += np.arange(len(maps))[:, None] * len(weights) + phases
            load = np.bincount(slots.ravel(), minlength=BANKS * cells)
            total += load.reshape(BANKS, len(maps), -1).max(axis=0) @ weights
        return total

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array, Array, Array]]:
        """Return batches: each lane's granule, word and phase, and each phase's weight."""
        space = self.space
        words = np.concatenate([p.words.lanes[p.words.present] for _, p in self.patterns])
        sizes = np.concatenate([p.words.present.sum(axis=1) for _, p in self.patterns])
        weights = np.concatenate([weight * p.words.repeats for weight, p in self.patterns])
        starts, step = np.append(0, sizes.cumsum()), _LANES_AT_ONCE // BANKS
        blocks = []
        for first in range(0, len(sizes), step):
            run = sizes[first : first + step]
            lanes = words[starts[first] : starts[first + len(run)]]
            granules = lanes >> space.word_bits & (1 << space.bits) - 1
            words_within = (lanes % (1 << space.word_bits) << space.bank_bits).astype(np.uint8)
            phases = np.arange(len(run), dtype=np.int16).repeat(run)
            blocks.append((granules, words_within, phases, weights[first : first + step]))
        return blocks


def walsh_hadamard(values: Array) -> Array:
    """Return the Walsh-Hadamard transform along the first axis, whose length is a power of two.

    >>> walsh_hadamard(np.array([1, 0, 0, 1])).tolist()
    [2, 0, 0, 2]
    """
    result, half = values.copy(), len(values) // 2
    spare = np.empty_like(result)
    for _ in range(half.bit_length()):
        np.add(result[::2], result[1::2], out=spare[:half])
        np.subtract(result[::2], result[1::2], out=spare[half:])
        result, spare = spare, result
    return result


def _banks_of(maps: Array, granules: Array) -> Array:
    """Return the bank that each map gives each granule, using a table for each half of the bits."""
    half = maps.shape[1] // 2
    low, high = (
        all_xors(part.T.astype(np.uint8)).T.copy() for part in (maps[:, :half], maps[:, half:])
    )
    return np.asarray(
        low.take(granules % (1 << half), axis=1) ^ high.take(granules >> half, axis=1)
    )


def integer_weights(accesses: Sequence[Requests]) -> list[int]:
    """Return integers in the ratios of the weights, to one part in a million of the largest."""
    weights = [Fraction(str(requests.weight)) for requests in accesses]
    scale = Fraction(lcm(*(weight.denominator for weight in weights)))
    if max(weights, default=0) * scale > _MAX_WEIGHT:
        scale = _MAX_WEIGHT / max(weights)
    return [ceil(weight * scale) for weight in weights]


class PatternCache:
    """Patterns and bounds for each Requests, shared by all searches over any subset of them."""

    def __init__(self) -> None:
        self._phases: dict[Requests, Phases] = {}
        self._offsets: dict[tuple[Requests, Strides | None], Phases] = {}
        self._patterns: dict[tuple[Requests, Strides | None, int], Pattern] = {}
        self._lower_bounds: dict[tuple[Requests, int, bool], int] = {}

    def lower_bound(self, requests: Requests, chunk: int, crosses_rows: bool) -> int:
        """Return the wavefronts that every layout needs, if it keeps `chunk` elements together.

        Chunks are counted from the start of each row, or if `crosses_rows` from that of the tile.
        """
        key = requests, chunk, crosses_rows
        if key not in self._lower_bounds:
            tile, phases = requests.tile, self._phases_of(requests)
            space, indices = SearchSpace(row_major(tile), chunk), phases.filled
            if not crosses_rows:
                indices = indices + indices // tile.cols * np.int64(-tile.cols % chunk)
            words = phases.relocate(_to_words(space, indices))
            by_banks = words.lower_bound(space.word_bits)
            if requests.sources is not None and requests.instruction.bypasses_l1(requests.bytes):
                by_banks = 0  # it has no phases
            self._lower_bounds[key] = max(by_banks, requests.source_bound, requests.ideal)
        return self._lower_bounds[key]

    def pattern(self, requests: Requests, space: SearchSpace, budget: Budget) -> Pattern:
        key = requests, space.placement.strides, space.chunk
        if space.packing == IDENTITY and key in self._patterns:
            return self._patterns[key]
        offsets = self._offsets_of(requests, space, budget)
        pattern = Pattern(offsets.relocate(_to_words(space, space.packing(offsets.filled))), space)
        budget.spend(offsets.lanes.size * (2 + pattern.words.lanes.shape[1] // 4))
        if space.packing == IDENTITY:
            self._patterns[key] = pattern
        return pattern

    def common_differences(
        self, accesses: Sequence[Requests], space: SearchSpace, budget: Budget
    ) -> list[int]:
        """Return the XORs of two chunks' numbers, from the most common in a phase down."""
        size = 1 << space.packable_bits
        weights = np.zeros(size, np.int64)
        for requests in accesses:
            offsets = self._offsets_of(requests, space, budget)
            chunks = offsets.relocate(offsets.filled >> ceil_log2(space.chunk))
            xors, pair_weights = chunks.differences(0, space.bits + space.packed_bits)
            weights[xors[xors < size]] += pair_weights[xors < size]
        return [int(xor) + 1 for xor in np.argsort(-weights[1:], kind="stable")]

    def _phases_of(self, requests: Requests) -> Phases:
        if requests not in self._phases:
            self._phases[requests] = Phases.from_requests(requests)
        return self._phases[requests]

    def _offsets_of(self, requests: Requests, space: SearchSpace, budget: Budget) -> Phases:
        key = requests, space.placement.strides
        if key not in self._offsets:
            phases = self._phases_of(requests)
            budget.spend(3 * phases.lanes.size)
            self._offsets[key] = phases.relocate(space.placement.offsets_at(phases.filled))
        return self._offsets[key]


def _to_words(space: SearchSpace, offsets: Array) -> Array:
    return np.asarray(offsets.astype(np.int64) * space.placement.tile.dtype.bits // (8 * WORD))
