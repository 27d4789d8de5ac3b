"""Accesses as the solver sees them in each frame, worked out once for all its searches."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil, lcm

import numpy as np

from swizgen.arch import WORD
from swizgen.arithmetic import ceil_log2
from swizgen.banks.access import Requests
from swizgen.layout.layout import row_major
from swizgen.layout.swizzle import IDENTITY
from swizgen.solver.budget import Budget
from swizgen.solver.frame import Frame
from swizgen.solver.phases import Phases
from swizgen.solver.problem import Pattern

_MAX_WEIGHT = 2**20  # so that sums stay within 64 bits


def whole_weights(accesses: Sequence[Requests]) -> list[int]:
    """Whole numbers in the ratios of the weights, to one part in a million of the largest."""
    weights = [Fraction(str(requests.access.weight)) for requests in accesses]
    scale = Fraction(lcm(*(weight.denominator for weight in weights)))
    if max(weights, default=0) * scale > _MAX_WEIGHT:
        scale = _MAX_WEIGHT / max(weights)
    return [ceil(weight * scale) for weight in weights]


class Workload:
    """Answers are kept for each Requests, so any subset of the accesses can share them."""

    def __init__(self) -> None:
        self._phases: dict[Requests, Phases] = {}
        self._offsets: dict[tuple[Requests, str], Phases] = {}
        self._patterns: dict[tuple[Requests, str, int], Pattern] = {}
        self._floors: dict[tuple[Requests, int, bool], int] = {}

    def floor(self, requests: Requests, chunk: int, flat: bool) -> int:
        """Wavefronts that no layout can get below, if it keeps `chunk` elements together.

        Chunks are counted from the start of each row, or if `flat` from that of the tile.
        """
        key = requests, chunk, flat
        if key not in self._floors:
            tile, phases = requests.tile, self._phases_of(requests)
            frame, indices = Frame(row_major(tile), chunk), phases.filled
            if not flat:
                indices = indices + indices // tile.cols * np.int64(-tile.cols % chunk)
            self._floors[key] = phases.moved(_words(frame, indices)).floor(frame.fixed)
        return self._floors[key]

    def pattern(self, requests: Requests, frame: Frame, budget: Budget) -> Pattern:
        key = requests, frame.placement.notation, frame.chunk
        if frame.packing == IDENTITY and key in self._patterns:
            return self._patterns[key]
        offsets = self._offsets_of(requests, frame, budget)
        pattern = Pattern(offsets.moved(_words(frame, frame.packing(offsets.filled))), frame)
        budget.spend(offsets.lanes.size * (2 + pattern.words.lanes.shape[1] // 4))
        if frame.packing == IDENTITY:
            self._patterns[key] = pattern
        return pattern

    def neighbours(self, accesses: Sequence[Requests], frame: Frame, budget: Budget) -> list[int]:
        """XORs of the numbers of two chunks, from the one that a phase most often has."""
        size = 1 << frame.packable_bits
        weights = np.zeros(size, np.int64)
        for requests in accesses:
            offsets = self._offsets_of(requests, frame, budget)
            chunks = offsets.moved(offsets.filled >> ceil_log2(frame.chunk))
            xors, shares = chunks.differences(0, frame.bits + frame.packed_bits)
            weights[xors[xors < size]] += shares[xors < size]
        return [int(xor) + 1 for xor in np.argsort(-weights[1:], kind="stable")]

    def _phases_of(self, requests: Requests) -> Phases:
        if requests not in self._phases:
            self._phases[requests] = Phases.of(requests)
        return self._phases[requests]

    def _offsets_of(self, requests: Requests, frame: Frame, budget: Budget) -> Phases:
        key = requests, frame.placement.notation
        if key not in self._offsets:
            phases = self._phases_of(requests)
            budget.spend(3 * phases.lanes.size)
            self._offsets[key] = phases.moved(frame.placement.at(phases.filled))
        return self._offsets[key]


def _words(frame: Frame, offsets: np.ndarray) -> np.ndarray:
    return np.asarray(offsets.astype(np.int64) * frame.placement.tile.dtype.bits // (8 * WORD))
