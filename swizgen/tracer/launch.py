"""What a block is told as it starts: its special registers, and its banks of constants."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

import numpy as np

from swizgen.arch import Threads
from swizgen.arithmetic import Array
from swizgen.description.access import thread_ids
from swizgen.tracer.values import Cause, Value, known, unknown

SHARED_WINDOW = 0x7F00_5A5A  # the high word of a generic pointer into shared memory; any would do

# Where the driver puts them in bank 0.
_BLOCK, GRID, WINDOW = 0x0, 0xC, 0x18

_UNSET = Cause("a constant that the driver or the host sets")


@dataclass(frozen=True)
class Launch:
    block: Threads
    grid: Threads
    index: Threads  # of the block
    arguments: Mapping[int, bytes | tuple[int, Cause]]  # by offset in bank 0; or a size, if missing
    literals: bytes = b""  # bank 2, which the compiler fills
    _banks: dict[int, tuple[Array, Array]] = field(default_factory=dict)

    @cached_property
    def present(self) -> Array:
        """Which lanes of the block's warps are threads."""
        return np.asarray(thread_ids(self.block)["tid"] < prod(self.block))

    @cached_property
    def specials(self) -> dict[str, Value]:
        ids = {name: each.astype(np.int64) for name, each in thread_ids(self.block).items()}
        bit = 1 << ids["lane"]
        masks = {"EQ": bit, "LT": bit - 1, "LE": 2 * bit - 1, "GE": 2**32 - bit}
        masks["GT"] = masks["GE"] - bit
        found = {f"SR_{name}MASK": Value(mask) for name, mask in masks.items()}
        for axis, index in zip("XYZ", self.index, strict=True):
            found[f"SR_TID.{axis}"] = Value(ids[f"threadIdx.{axis.lower()}"])
            found[f"SR_CTAID.{axis}"] = known(index)
        found |= {"SR_LANEID": Value(ids["lane"]), "SR_SWINHI": known(SHARED_WINDOW)}
        return found | {"SRZ": known(0), "SR_CgaCtaId": known(0)}  # the first of its cluster

    def constant(self, bank: int, offsets: Array, size: int) -> Value:
        if bank not in (0, 2):
            return unknown([Cause("a value in constant memory") if bank == 3 else _UNSET])
        content, causes = self._banks.get(bank) or self._banks.setdefault(bank, self._filled(bank))
        places = (offsets[:, None] + np.arange(size)).clip(-1, len(content) - 1)
        data = (content[places] << 8 * np.arange(size)).sum(axis=1)
        found = frozenset(filter(None, causes[places].flat))
        return Value(data, causes[places].astype(bool).any(axis=1) if found else None, found)

    def _filled(self, bank: int) -> tuple[Array, Array]:
        """Its bytes, and why each is unknown. The last stands for all that are outside."""
        parts: dict[int, bytes | tuple[int, Cause]] = {0: self.literals}
        if bank == 0:
            words = {_BLOCK: self.block, GRID: self.grid, WINDOW: (0, SHARED_WINDOW)}
            parts = {at: np.array(each, "<u4").tobytes() for at, each in words.items()}
            parts |= self.arguments
        sizes = {
            at: len(each) if isinstance(each, bytes) else each[0] for at, each in parts.items()
        }
        total = max(at + size for at, size in sizes.items()) + 1
        content, causes = np.zeros(total, np.int64), np.empty(total, object)
        causes.fill(_UNSET)
        for at, part in parts.items():
            causes[at : at + sizes[at]].fill(None if isinstance(part, bytes) else part[1])
            if isinstance(part, bytes):
                content[at : at + len(part)] = list(part)
        return content, causes
