"""The addresses that each shared instruction was given, or why they are not known."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from swizgen.arch import WARP
from swizgen.arithmetic import Array
from swizgen.banks.model import INACTIVE
from swizgen.tracer.alu import ALL_BITS
from swizgen.tracer.launch import SHARED_WINDOW
from swizgen.tracer.machine import Machine
from swizgen.tracer.sass import Instr
from swizgen.tracer.touches import Touch
from swizgen.tracer.values import Cause, Causes

_ADDRESS_MASK = 2**24 - 1  # the bits above say which block of the cluster


class Recorded(NamedTuple):
    """The different requests of an instruction, in the order that they first came."""

    addresses: Array  # requests x 32, in bytes
    warps: Array
    repeats: Array


class Log:
    def __init__(self, touches: Mapping[Instr, Touch]) -> None:
        self.touches = touches
        self.reached = set[Instr]()
        self.doubts: dict[Instr, tuple[str, Causes]] = {}  # what is unknown of it, and why
        self._seen: dict[Instr, Counter[bytes]] = defaultdict(Counter)
        self._threads = WARP

    @property
    def causes(self) -> set[Cause]:
        return set[Cause]().union(*(causes for _, causes in self.doubts.values()))

    def doubt(self, instr: Instr, what: str, causes: Causes) -> None:
        first, earlier = self.doubts.get(instr, (what, causes))
        self.doubts[instr] = first, earlier | causes

    def recorder(self, instr: Instr, machine: Machine) -> Callable[[Array], None]:
        touch, self._threads = self.touches[instr], len(machine.alive)
        guard, read = (
            instr.guard and machine.reader(instr.guard),
            machine.address_reader(touch.address),
        )
        lanes = touch.model.lanes if touch.model else WARP
        mask = ALL_BITS if touch.generic else _ADDRESS_MASK  # only those can go to another block
        heeded = np.arange(self._threads) % WARP < lanes

        def record(threads: Array) -> None:
            threads = threads & heeded if lanes < WARP else threads
            if guard:
                condition = guard()
                if causes := condition.doubted(threads):
                    return self.doubt(instr, "whether it runs", causes)
                threads = threads & condition.data
            address = read()
            if causes := address.doubted(threads):
                return self.doubt(instr, "its address", causes)
            if touch.generic:
                threads = threads & (address.data >> 32 == SHARED_WINDOW)
            addresses = np.where(
                threads, np.minimum(address.data & mask, _ADDRESS_MASK + 1), INACTIVE
            )
            self._seen[instr][addresses.astype(np.int32).tobytes()] += 1
            return None

        return record

    def has_run(self, instr: Instr) -> bool:
        """Whether any lane gave it a known address in shared memory."""
        return bool(len(self.requests(instr).addresses))

    def requests(self, instr: Instr) -> Recorded:
        seen, warps = self._seen[instr], self._threads // WARP
        addresses = np.frombuffer(b"".join(seen), np.int32).reshape(-1, WARP).astype(np.int64)
        repeats = np.array(list(seen.values()), np.int64).repeat(warps)
        kept = np.flatnonzero((addresses != INACTIVE).any(axis=1))
        return Recorded(addresses[kept], kept % warps, repeats[kept])
