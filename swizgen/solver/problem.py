"""What a bank map costs: exactly, from the phases, and from below, by their spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from swizgen.arch import BANKS
from swizgen.arithmetic import Array
from swizgen.solver.budget import Budget
from swizgen.solver.frame import Frame
from swizgen.solver.phases import PAIRED, SCALE, Phases

_LANES_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class Pattern:
    """One access in a frame: each lane as the number of its first word."""

    words: Phases
    frame: Frame

    @cached_property
    def differences(self) -> tuple[Array, Array]:
        return self.words.differences(self.frame.fixed, self.frame.bits)


class Problem:
    """Patterns with whole-number weights, in one frame. `maps` have a row for each bank map."""

    def __init__(
        self, frame: Frame, patterns: Sequence[tuple[int, Pattern]], budget: Budget
    ) -> None:
        self.frame, self.patterns, self.budget = frame, patterns, budget
        self.lanes = sum(pattern.words.lanes.size for _, pattern in patterns)

    @cached_property
    def differences(self) -> Array:
        """For each XOR of two grains' numbers, the least that a map pays for sending it to 0.

        Every map sends 0 there, so that entry also has the first wavefront of each phase.
        """
        weights = np.zeros(1 << self.frame.bits, np.int64)
        for weight, pattern in self.patterns:
            xors, shares = pattern.differences
            weights[xors] += weight * shares
            weights[0] += weight * SCALE * int(pattern.words.repeats.sum())
        self.budget.spend(len(weights))
        return weights

    @cached_property
    def spectra(self) -> list[Array]:
        """For each bit, the Walsh transform of the differences whose highest bit it is."""
        self.budget.spend(self.frame.bits * 10_000)
        return [walsh(self.differences[1 << bit : 2 << bit]) for bit in range(self.frame.bits)]

    @cached_property
    def used_bits(self) -> int:
        """A mask of the bits in which some pair of lanes differs."""
        return int(np.bitwise_or.reduce(self._spanning))

    @cached_property
    def leading_bits(self) -> int:
        """A mask of the highest bits of all that the differences span."""
        mask, vectors = 0, self._spanning
        while pivot := int(vectors.max(initial=0)):
            mask |= 1 << pivot.bit_length() - 1
            vectors = np.minimum(vectors, vectors ^ pivot)
        return mask

    @cached_property
    def _spanning(self) -> Array:
        """The differences; or, where some were left out, every bit."""
        if any(len(pattern.words.lanes) > PAIRED for _, pattern in self.patterns):
            return np.asarray(1 << np.arange(self.frame.bits))
        return np.flatnonzero(self.differences)

    def bounds(self, maps: Array) -> Array:
        """No map costs less than its bound, and on regular patterns none costs more."""
        xors = np.flatnonzero(self.differences)
        self.budget.spend(len(maps) * len(xors) // 4)
        meets = (_banks(maps, xors) == 0).astype(np.int64)
        return np.asarray(-(-(meets @ self.differences[xors]) // SCALE))

    def costs(self, maps: Array) -> Array:
        """The weighted wavefronts of each map."""
        self.budget.spend(len(maps) * self.lanes)
        return np.concatenate(
            [self._costs(maps[k : k + self.batch]) for k in range(0, len(maps), self.batch)]
        )

    @property
    def batch(self) -> int:
        """How many maps are best costed at once."""
        return max(_LANES_AT_ONCE // max(self.lanes, BANKS), 1)

    def _costs(self, maps: Array) -> Array:
        total = np.zeros(len(maps), np.int64)
        for grains, kinds, phases, weights in self._blocks:
            cells = len(maps) * len(weights)
            slots = (_banks(maps, grains) | kinds).astype(np.intp) * cells
            slots += np.arange(len(maps))[:, None] * len(weights) + phases
            load = np.bincount(slots.ravel(), minlength=BANKS * cells)
            total += load.reshape(BANKS, len(maps), -1).max(axis=0) @ weights
        return total

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array, Array, Array]]:
        """Runs of phases: each lane's grain, place in it and phase, and each phase's weight."""
        frame = self.frame
        words = np.concatenate([p.words.lanes[p.words.present] for _, p in self.patterns])
        sizes = np.concatenate([p.words.present.sum(axis=1) for _, p in self.patterns])
        weights = np.concatenate([weight * p.words.repeats for weight, p in self.patterns])
        starts, step = np.append(0, sizes.cumsum()), _LANES_AT_ONCE // BANKS
        blocks = []
        for first in range(0, len(sizes), step):
            run = sizes[first : first + step]
            lanes = words[starts[first] : starts[first + len(run)]]
            grains = lanes >> frame.fixed & (1 << frame.bits) - 1
            kinds = (lanes % (1 << frame.fixed) << frame.bank_bits).astype(np.uint8)
            phases = np.arange(len(run), dtype=np.int16).repeat(run)
            blocks.append((grains, kinds, phases, weights[first : first + step]))
        return blocks


def walsh(values: Array) -> Array:
    """The Walsh-Hadamard transform along the first axis, whose length is a power of two.

    >>> walsh(np.array([1, 0, 0, 1])).tolist()
    [2, 0, 0, 2]
    """
    result, half = values.copy(), len(values) // 2
    spare = np.empty_like(result)
    for _ in range(half.bit_length()):
        np.add(result[::2], result[1::2], out=spare[:half])
        np.subtract(result[::2], result[1::2], out=spare[half:])
        result, spare = spare, result
    return result


def span(vectors: Array) -> Array:
    """Every XOR of the rows of `vectors`. Row k has those that the bits of k pick."""
    result = np.zeros((1 << len(vectors), *vectors.shape[1:]), vectors.dtype)
    for bit, vector in enumerate(vectors):
        np.bitwise_xor(result[: 1 << bit], vector, out=result[1 << bit : 2 << bit])
    return result


def _banks(maps: Array, grains: Array) -> Array:
    """Where each map sends each grain, by a table for each half of the bits."""
    half = maps.shape[1] // 2
    low, high = (
        span(part.T.astype(np.uint8)).T.copy() for part in (maps[:, :half], maps[:, half:])
    )
    return np.asarray(low.take(grains % (1 << half), axis=1) ^ high.take(grains >> half, axis=1))
