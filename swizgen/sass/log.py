"""This module holds the shared addresses that a kernel gave, whether emulated or recorded."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, WARP
from swizgen.arithmetic import Array
from swizgen.banks.requests import SHARED_BYTES, Requests
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import SharedAccess

SHARED_ADDRESS_MASK = 2**24 - 1  # the higher bits select a block of the cluster


class Logged(NamedTuple):
    """These are one instruction's distinct requests. The fields are as in Requests."""

    addresses: Array
    warps: Array
    repeats: Array
    sources: Array | None


class AccessLog:
    """An access log holds each shared instruction's addresses, or why they are unknown."""

    def __init__(self, accesses: Mapping[Instruction, SharedAccess]) -> None:
        self.accesses = accesses
        self.reached = set[Instruction]()
        self.unknown: dict[Instruction, str] = {}  # why it cannot be counted
        self._logged: dict[Instruction, Logged] = {}

    def add(self, instr: Instruction, logged: Logged) -> None:
        """Set an instruction's requests. Lanes that it takes no address from are dropped."""
        access = self.accesses[instr]
        lanes = access.model.lanes if access.model else WARP
        addresses = np.where(np.arange(WARP) < lanes, logged.addresses, INACTIVE).astype(np.int32)
        if (made := (addresses != INACTIVE).any(axis=1)).any():
            sources = None if logged.sources is None else logged.sources[made]
            if sources is not None:  # their low bits may say how many bytes to leave as zeros
                sources = np.where(sources == INACTIVE, INACTIVE, sources & -access.bytes)
            warps, repeats = logged.warps[made], logged.repeats[made]
            self._logged[instr] = Logged(addresses[made], warps, repeats, sources)

    def addresses(self, instr: Instruction) -> Array:
        """Return all the known shared addresses that the instruction's lanes gave."""
        addresses = self._logged[instr].addresses if instr in self._logged else np.empty(0, int)
        return np.asarray(addresses[addresses != INACTIVE])

    def requests(self, instr: Instruction) -> Requests:
        """Return the requests of an instruction that has some, and has a rule in the model."""
        access, (addresses, warps, repeats, sources) = self.accesses[instr], self._logged[instr]
        assert access.model is not None
        fields = access.op, access.model, access.bytes, SHARED_BYTES, addresses, warps, repeats
        return Requests(*fields, sources=sources)
