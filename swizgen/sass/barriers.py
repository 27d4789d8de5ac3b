"""This module keeps a block's named barriers and mbarriers, and says which threads they block."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from swizgen.arch import WARP
from swizgen.arithmetic import Array
from swizgen.sass.value import Value, any_in_warp, derive, select

Reduction = Callable[[Array], int]  # of the predicates of the threads that arrived


@dataclass
class _NamedBarrier:
    arriving: Array  # the threads that are waiting for the rest of their warps
    expected: int | None = None  # warps; None for all that have not exited
    reduction: Reduction | None = None
    warps: list[int] = field(default_factory=list)  # those that have arrived, in order


@dataclass
class _Mbarrier:
    """An asynchronous copy is made at once, so the count of its bytes holds no phase up."""

    expected: int
    pending: int
    parity: int = 0  # of the current phase
    phase_bytes: int = 0  # that this phase expects so far
    expected_bytes: int = 0  # the most that any phase has


class Barriers:
    def __init__(self, threads: int) -> None:
        self.blocked = np.zeros(threads, bool)
        self.result = Value.known(0)  # of each thread's last reduction
        self.mbarriers: dict[int, _Mbarrier] = {}  # by address
        self.epoch = 0  # how many barriers and phases have completed
        self._named: dict[int, _NamedBarrier] = {}
        self._votes = Value.known(False)
        self._awaited = np.zeros(threads, np.int64)  # an address, or -1 minus a barrier's number

    def arrive(
        self,
        number: int,
        expected_threads: int | None,
        threads: Array,
        alive: Array,
        waits: bool,
        vote: tuple[Reduction, Value] | None = None,
    ) -> None:
        barrier = self._named.setdefault(number, _NamedBarrier(np.zeros_like(threads)))
        barrier.arriving = barrier.arriving | threads
        barrier.expected = expected_threads // WARP if expected_threads else None
        barrier.reduction = vote[0] if vote else None
        if vote:
            self._votes = select(threads, vote[1], self._votes)
        if waits:
            self._block(threads, -1 - number)
        self.update(alive)

    def update(self, alive: Array) -> None:
        """Complete each named barrier that has all its warps. Threads that exit are not awaited."""
        for number, barrier in self._named.items():
            if barrier.arriving.any():
                whole = barrier.arriving & ~any_in_warp(alive & ~barrier.arriving)
                barrier.warps += np.flatnonzero(any_in_warp(whole)[::WARP]).tolist()
                barrier.arriving = barrier.arriving & ~whole
            if barrier.warps:
                count = barrier.expected or max(int(any_in_warp(alive).sum()) // WARP, 1)
                while len(barrier.warps) >= count:
                    members = np.zeros(len(alive) // WARP, bool)
                    members[barrier.warps[:count]], barrier.warps = True, barrier.warps[count:]
                    self._complete(number, barrier.reduction, members.repeat(WARP) & alive)

    def _complete(self, number: int, reduction: Reduction | None, threads: Array) -> None:
        self.blocked &= ~(threads & (self._awaited == -1 - number))
        self.epoch += 1
        if reduction:
            votes = self._votes
            total = Value.known(reduction(np.broadcast_to(votes.data, threads.shape)[threads]))
            unknown = [Value.unknown(causes)] if (causes := votes.causes_in(threads)) else []
            total = derive(total.data, unknown)._replace(depends_on=votes.dependences_in(threads))
            self.result = select(threads, total, self.result)

    def initialize_mbarrier(self, address: int, arrivals: int) -> None:
        self.mbarriers[address] = _Mbarrier(arrivals, arrivals)

    def arrive_on_mbarrier(self, address: int, arrivals: int, drops_out: bool = False) -> None:
        barrier = self.mbarriers[address]
        barrier.expected -= arrivals if drops_out else 0
        barrier.pending -= arrivals
        while barrier.pending <= 0 < barrier.expected:
            barrier.pending, barrier.parity = barrier.pending + barrier.expected, barrier.parity ^ 1
            self.blocked &= self._awaited != address
            barrier.phase_bytes, self.epoch = 0, self.epoch + 1

    def wait_on_mbarrier(self, address: int, parities: Array, threads: Array) -> None:
        """Block the threads until the phase with that parity has completed."""
        self._block(threads & (parities == self.mbarriers[address].parity), address)

    def _block(self, threads: Array, awaited: int) -> None:
        self.blocked |= threads
        self._awaited[threads] = awaited
