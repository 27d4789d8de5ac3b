"""An access, reduced to what a layout can affect: which lanes are served together, how often."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from swizgen.arch import BANKS, WARP
from swizgen.arithmetic import Array
from swizgen.banks.access import Requests, batches, distinct
from swizgen.banks.model import INACTIVE, phase_lanes

EMPTY = np.iinfo(np.int32).max  # a lane that takes no part; it sorts last
SCALE = 256  # pairs are weighed in this fraction of a wavefront
PAIRED = 2**11  # phases of an access whose lanes are paired up


@dataclass(frozen=True, eq=False)
class Phases:
    """A row of `lanes` for each different phase, sorted, and how often each occurs."""

    lanes: Array
    repeats: Array
    merges: bool  # equal lanes count once

    @classmethod
    def of(cls, requests: Requests) -> Self:
        """Each lane as the row-major index of its element."""
        instruction, size = requests.access.instruction, requests.access.bytes
        indices, repeats = distinct(requests.indices, np.ones(len(requests.indices), np.int64))
        lengths = np.concatenate([phase_lanes(instruction, size, b) for b in batches(indices)])
        indices[indices == INACTIVE] = EMPTY
        longest = int(lengths.max(initial=1))
        rows, counts = [np.empty((0, longest), np.int32)], [repeats[:0]]
        for length in set(lengths.tolist()):
            phases = indices[lengths == length].reshape(-1, length)
            rows.append(np.pad(phases, ((0, 0), (0, longest - length)), constant_values=EMPTY))
            counts.append(repeats[lengths == length].repeat(WARP // length))
        lanes = np.sort(np.concatenate(rows), axis=1)
        served = lanes[:, 0] != EMPTY
        return cls(*distinct(lanes[served], np.concatenate(counts)[served]), instruction.merges)

    @property
    def present(self) -> Array:
        return np.asarray(self.lanes != EMPTY)

    @property
    def filled(self) -> Array:
        """`lanes` with a stand-in for each empty one, so that a function can take them all."""
        return np.where(self.present, self.lanes, self.lanes[:, :1])

    def moved(self, places: Array) -> "Phases":
        """With each lane at its entry in `places`, merging phases that no linear map tells apart.

        XORing all the lanes of a phase with one number only renames the banks, so each phase is
        moved to start at 0.
        """
        places = places ^ places.min(axis=1, keepdims=True)
        lanes = np.sort(np.where(self.present, places, EMPTY).astype(np.int32), axis=1)
        if self.merges:
            lanes[:, 1:][lanes[:, 1:] == lanes[:, :-1]] = EMPTY
            lanes.sort(axis=1)
        return Phases(*distinct(lanes, self.repeats), self.merges)

    def floor(self, fixed: int) -> int:
        """Wavefronts that every layout needs, if it leaves alone `fixed` low bits of each word.

        Lanes that agree in those bits have only the banks that agree in them too.
        """
        total = 0
        for lanes, repeats in zip(batches(self.lanes), batches(self.repeats), strict=True):
            kinds = np.where(lanes == EMPTY, EMPTY, lanes % (1 << fixed))
            crowded = -(-_longest_run(np.sort(kinds, axis=1)) // (BANKS >> fixed))
            total += int(np.maximum(crowded, _longest_run(lanes)) @ repeats)
        return total

    def differences(self, fixed: int, bits: int) -> tuple[Array, Array]:
        """The XORs of lanes that could meet, `bits` of each above the `fixed`, and their weights.

        A pair among m lanes weighs 2 / m. One plus the weight of the pairs that do meet is then the
        size of the average lane's crowd: never more than the phase's cost, which is the largest
        crowd, and equal to it if the lanes are an affine subspace. Leaving out the rarest of very
        many phases only lowers it.
        """
        common = np.argsort(-self.repeats, kind="stable")[:PAIRED]
        lanes, repeats = self.lanes[common], self.repeats[common]
        first, second = np.triu_indices(lanes.shape[1], 1)
        later = lanes[:, second]
        xors = lanes[:, first] ^ later
        live = (later != EMPTY) & (xors & (1 << fixed) - 1 == 0)
        shares = 2 * SCALE * repeats // (lanes != EMPTY).sum(axis=1)
        found = xors[live] >> fixed & (1 << bits) - 1
        weights = np.bincount(found, shares.astype(float).repeat(live.sum(axis=1)))
        return np.flatnonzero(weights), weights[weights != 0].astype(np.int64)


def _longest_run(rows: Array) -> Array:
    """The most equal entries in each sorted row, not counting empty ones."""
    columns = np.arange(rows.shape[1])
    starts = np.where(np.diff(rows, axis=1, prepend=-1) != 0, columns, 0)
    runs = columns + 1 - np.maximum.accumulate(starts, axis=1)
    return np.asarray((runs * (rows != EMPTY)).max(axis=1))
