"""What a cp.async costs, given its global addresses. See docs/reference/bank-model.md.

Each function takes requests x 32 arrays of aligned byte addresses below 2^32: the lanes' `targets`
in shared memory, with INACTIVE for a lane that takes no part, and their `sources`, with INACTIVE
for a lane that reads nothing and writes zeros.
"""

import numpy as np

from swizgen.arch import INACTIVE, LINE, SECTOR, VECTOR_BYTES, WARP
from swizgen.arithmetic import Array
from swizgen.text import format_ranges

ADDRESS_BITS = 32

_LINE_BITS = ADDRESS_BITS - 7  # of a line's number
_LANES = np.arange(WARP)


def count_bypassing(targets: Array, sources: Array) -> Array:
    """Return the wavefronts of each `.cg` request: the number of different routes that it uses."""
    routes = _find_routes(find_readers(targets, sources), sources)
    # A pass reads each source once, so a lane that repeats one on its route waits for the next.
    repeats = (_equals_earlier_lane(routes) & _equals_earlier_lane(sources)).sum(axis=2)
    keys = np.where(routes == INACTIVE, INACTIVE, routes * WARP + repeats)
    passes: Array = starts_run(np.sort(keys, axis=1)).sum(axis=1)
    if (fills := has_zero_fill(targets, sources)).any():
        passes[fills] += count_cached(VECTOR_BYTES, targets[fills], sources[fills])
    return passes


def find_readers(targets: Array, sources: Array) -> Array:
    """Return the targets of the lanes that a `.cg` request reads for: one for each target."""
    readers = np.where(sources == INACTIVE, INACTIVE, targets)
    return np.where(_equals_earlier_lane(readers).any(axis=2), INACTIVE, readers)


def has_zero_fill(targets: Array, sources: Array) -> Array:
    return np.asarray(((targets != INACTIVE) & (sources == INACTIVE)).any(axis=1))


def bound_bypassing(addresses: Array) -> Array:
    """Return the least that each `.cg` request costs, given only its targets or only its sources.

    Each line takes a wavefront, or two if its sectors do not all move the same halves.
    """
    kinds = addresses // LINE * 4 + _moved_halves(addresses, addresses)
    ordered = np.sort(np.where(addresses == INACTIVE, INACTIVE, kinds), axis=1)
    is_new = starts_run(ordered)
    # Whole sectors can be split between the other two kinds, so a third kind adds nothing.
    rank = is_new.cumsum(axis=1)
    first_rank = np.maximum.accumulate(np.where(starts_run(ordered // 4), rank, 0), axis=1)
    return np.asarray((is_new & (rank - first_rank < 2)).sum(axis=1))


def count_cached(size: int, targets: Array, sources: Array) -> Array:
    """Return the wavefronts of each `.ca` request: in each phase, the largest conflict set."""
    return np.asarray(_find_conflicts(size, targets, sources).sum(axis=3).max(axis=2).sum(axis=1))


def explain_bypassing(targets: Array, sources: Array) -> str:
    """Say why one `.cg` request takes as many wavefronts as it does."""
    if has_zero_fill(targets[None], sources[None]).any():
        zeros = (targets != INACTIVE) & (sources == INACTIVE)
        return f"lanes {_format_lanes(zeros)} write zeros, which takes wavefronts of its own"
    [routes] = _find_routes(find_readers(targets[None], sources[None]), sources[None])
    active = routes != INACTIVE
    readers = [active & (sources // LINE == line) for line in np.unique(sources[active] // LINE)]
    lanes = max(readers, key=lambda each: len(set(routes[each])))
    if len(set(zip(routes[active], sources[active], strict=True))) < active.sum():
        return f"lanes {_format_lanes(active)} copy a source to several targets in one line"
    if (count := len(set(routes[lanes]))) == 1:
        lines = f"{len(readers)} different 128-byte lines"
        return f"lanes {_format_lanes(active)} read from {lines}, whatever the layout"
    return f"lanes {_format_lanes(lanes)} read one 128-byte line, and write it in {count} parts"


def explain_cached(size: int, targets: Array, sources: Array) -> str:
    """Name the largest conflict set of one `.ca` request."""
    conflicts = _find_conflicts(size, targets[None], sources[None]).reshape(WARP, -1)
    lane = int(conflicts.sum(axis=1).argmax())
    lanes = lane - lane % conflicts.shape[1] + np.flatnonzero(conflicts[lane])
    others = format_ranges(lanes[lanes != lane].tolist())
    noun = "lanes" if len(lanes) > 2 else "lane"
    return f"lane {lane} has the source bank or the target bank of {noun} {others}"


def starts_run(rows: Array) -> Array:
    """Mark the first of each run of equal values in sorted rows. INACTIVE is never marked."""
    return np.asarray(np.diff(rows, prepend=INACTIVE) != 0)


def _find_routes(targets: Array, sources: Array) -> Array:
    """Return a number for each lane, which is equal for the lanes that one wavefront serves."""
    lines = sources // LINE << _LINE_BITS | targets // LINE
    exchange = (sources ^ targets) // VECTOR_BYTES % 4
    routes = (lines * 4 + exchange) * 4 + _moved_halves(targets, sources)
    return np.where(targets == INACTIVE, INACTIVE, routes)


def _moved_halves(targets: Array, sources: Array) -> Array:
    """Return which halves of its target sector are moved along with each lane, as two bits."""
    half = targets // VECTOR_BYTES % 2
    sectors = sources // SECTOR << _LINE_BITS + 2 | targets // SECTOR
    keys = (sectors * 2 + (sources ^ targets) // VECTOR_BYTES % 2) * 2 + half
    keys = np.where(targets == INACTIVE, -2, keys)
    has_partner = ((keys ^ 1)[:, :, None] == keys[:, None, :]).any(axis=2)
    return np.where(has_partner, 3, 1 << half)


def _find_conflicts(size: int, targets: Array, sources: Array) -> Array:
    """Return a requests x phases x lanes x lanes mask of the pairs that have a bank in common."""
    shape = len(targets), WARP * size // LINE, LINE // size
    conflicts = np.zeros((*shape, shape[2]), bool)
    for addresses in targets, sources:
        active = ((targets != INACTIVE) & (addresses != INACTIVE)).reshape(shape)
        banks = np.where(active, addresses.reshape(shape) % LINE, LINE).astype(np.uint8)
        conflicts |= (banks[..., None] == banks[..., None, :]) & active[..., None]
    return conflicts


def _equals_earlier_lane(rows: Array) -> Array:
    """Return a requests x lanes x lanes mask: the second lane is earlier, with the same value."""
    return np.asarray((rows[:, :, None] == rows[:, None, :]) & np.tri(WARP, k=-1, dtype=bool))


def _format_lanes(mask: Array) -> str:
    return format_ranges(_LANES[mask].tolist())
