"""This module takes the shared addresses that a kernel gave, whether emulated or recorded."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, WARP
from swizgen.arithmetic import Array
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import SharedAccess


class Logged(NamedTuple):
    """These are some of one instruction's requests. The arrays are as in Requests."""

    addresses: Array
    warps: Array
    repeats: Array
    sources: Array | None
    banks_only: bool = False  # each lane's bank is known, and its row is made up


class AccessLog(ABC):
    """An access log is given each shared instruction's addresses in batches, or why it has none."""

    def __init__(self, accesses: Mapping[Instruction, SharedAccess]) -> None:
        self.accesses = accesses
        self.executed = set[Instruction]()  # those that made a request
        self.unknown: dict[Instruction, str] = {}  # why it cannot be counted
        self.depends_on: dict[Instruction, tuple[str, ...]] = {}  # what else would change its count

    def observe(self, instr: Instruction, addresses: Array, barriers: Array) -> None:  # noqa: B027
        """See each thread's address as the emulator runs, and how many barriers it has passed."""

    def add(self, instr: Instruction, logged: Logged) -> None:
        """Log requests. Lanes that the instruction takes no address from are dropped."""
        access = self.accesses[instr]
        lanes = access.model.lanes if access.model else WARP
        addresses = np.where(np.arange(WARP) < lanes, logged.addresses, INACTIVE).astype(np.int32)
        if (made := (addresses != INACTIVE).any(axis=1)).any():
            sources = None if logged.sources is None else logged.sources[made]
            if sources is not None:  # their low bits may say how many bytes to leave as zeros
                sources = np.where(sources == INACTIVE, INACTIVE, sources & -access.bytes)
            warps, repeats = logged.warps[made], logged.repeats[made]
            self.executed.add(instr)
            self.consume(instr, Logged(addresses[made], warps, repeats, sources, logged.banks_only))

    @abstractmethod
    def consume(self, instr: Instruction, logged: Logged) -> None:
        """Take requests that each have an active lane."""
