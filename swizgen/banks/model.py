"""How many wavefronts a warp's request costs. The rules are in docs/bank-model.md."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np

from swizgen.arch import BANKS, LINE, WARP, WORD
from swizgen.arithmetic import Array
from swizgen.banks.instructions import Instruction, parse_op
from swizgen.errors import InputError

INACTIVE = -1

_LANES = np.arange(WARP)
_MAX_PHASES = 4
_ADDRESS_BITS = 32


def wavefronts(op: str, bytes: int, addresses: Iterable[int | None]) -> int:
    """The wavefronts that one warp-wide request costs.

    `addresses` are in bytes, one for each lane, with None for an inactive lane. Lanes past the
    end of the list are inactive.

    >>> wavefronts("ld", 4, [4 * lane for lane in range(32)])
    1
    >>> wavefronts("ld", 4, [128 * lane for lane in range(32)])
    32
    """
    instruction = parse_op(op)
    if not instruction.lanes:
        raise InputError(f"{instruction.name} has no lanes, so it makes no request to count.")
    instruction.check_width(bytes)
    given = list(addresses)
    if len(given) > WARP:
        raise InputError(f"a warp has {WARP} lanes, and {len(given)} addresses were given.")
    request = np.full((1, WARP), INACTIVE)
    for lane, address in enumerate(given[: instruction.lanes]):
        if address is None:
            continue
        if not isinstance(address, Integral) or not 0 <= int(address) < 2**_ADDRESS_BITS:
            raise InputError(f"lane {lane}: {address!r} is not a byte address or None.")
        if address % bytes:
            raise InputError(f"lane {lane}: address {address} is not aligned to {bytes} bytes.")
        request[0, lane] = address
    return int(costs(instruction, int(bytes), request)[0])


def costs(instruction: Instruction, size: int, addresses: Array) -> Array:
    """The wavefronts of each row of `addresses`, a requests x 32 array of aligned addresses."""
    keys = _sorted_keys(instruction, size, addresses)
    counted = keys >= 0
    if instruction.merges:
        counted &= _starts_run(keys)
    # An aligned vector covers a fixed group of banks, so groups can stand in for banks.
    groups = LINE // max(size, WORD)
    cells = _phase_numbers(keys) * groups + keys % groups
    load = np.bincount(cells[counted], minlength=len(keys) * _MAX_PHASES * groups)
    return np.asarray(load.reshape(-1, _MAX_PHASES, groups).max(axis=2).sum(axis=1))


def ideal_costs(instruction: Instruction, size: int, addresses: Array) -> Array:
    """What each request would cost if only equal addresses ever collided."""
    keys = _sorted_keys(instruction, size, addresses)
    depth = np.ones_like(keys)
    if not instruction.merges:
        depth += _LANES - np.maximum.accumulate(np.where(_starts_run(keys), _LANES, 0), axis=1)
    cost = np.zeros(len(keys) * _MAX_PHASES, np.int64)
    np.maximum.at(cost, _phase_numbers(keys)[keys >= 0], depth[keys >= 0])
    return np.asarray(cost.reshape(-1, _MAX_PHASES).sum(axis=1))


def phase_lanes(instruction: Instruction, size: int, addresses: Array) -> Array:
    """How many consecutive lanes make a phase, for each request. Only equality matters here."""
    lanes = np.full(len(addresses), LINE // max(size, WORD))
    if instruction.pairs and size > WORD:
        lanes[_agree(addresses, 1) | _agree(addresses, 2)] *= 2
    return lanes


def busiest(instruction: Instruction, size: int, addresses: Array) -> tuple[int, int, list[int]]:
    """The phase and the bank that cost one request the most, and the lanes that meet there."""
    phases = _LANES // phase_lanes(instruction, size, addresses[None])
    crowds: dict[tuple[int, int], list[int]] = {}
    for lane in np.flatnonzero(addresses != INACTIVE).tolist():
        place = int(phases[lane]), int(addresses[lane]) // WORD % BANKS
        crowds.setdefault(place, []).append(lane)

    def load(place: tuple[int, int]) -> int:
        words = addresses[crowds[place]] // WORD
        return len(set(words) if instruction.merges else words)

    place = max(crowds, key=load)
    return *place, crowds[place]


def _sorted_keys(instruction: Instruction, size: int, addresses: Array) -> Array:
    """Each lane's phase and word (or vector) as one number, sorted so that equals are adjacent."""
    phases = _LANES // phase_lanes(instruction, size, addresses)[:, None]
    keys = phases << _ADDRESS_BITS | addresses // max(size, WORD)
    return np.sort(np.where(addresses == INACTIVE, INACTIVE, keys), axis=1)


def _agree(addresses: Array, distance: int) -> Array:
    """Whether each lane has the address of lane `l ^ distance`. An inactive lane always agrees."""
    partners = addresses[:, _LANES ^ distance]
    same = (addresses == partners) | (addresses == INACTIVE) | (partners == INACTIVE)
    return np.asarray(same.all(axis=1))


def _starts_run(keys: Array) -> Array:
    return np.asarray(np.diff(keys, axis=1, prepend=INACTIVE) != 0)


def _phase_numbers(keys: Array) -> Array:
    """A number for each phase of each request."""
    return np.arange(len(keys))[:, None] * _MAX_PHASES + (keys >> _ADDRESS_BITS)
