"""This module holds what NVIDIA's GPUs have in common, and a table of what differs."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from swizgen.errors import InputError, error_context, unknown_name_error

WARP = 32
INACTIVE = -1  # in place of the address of a lane that takes no part
MAX_THREADS = 1024  # in a block

Threads = tuple[int, int, int]

BANKS = 32
WORD = 4  # bytes in a bank
LINE = BANKS * WORD
VECTOR_BYTES = 16  # the most that a lane moves at once
SECTOR = 32  # bytes that device memory writes at once

STATIC_SHARED_BYTES = 48 * 1024  # more must be dynamic, and requested before the launch
MAX_SHARED_BYTES = 228 * 1024  # on any SM


class ConstantBank(NamedTuple):
    """The driver puts these launch parameters at these byte offsets of constant bank 0."""

    block_dim: int
    grid_dim: int
    shared_window: int  # the generic address of shared memory


class ArchSpec(NamedTuple):
    """This is one row of the table of architectures."""

    shared_kib: int  # the most that a block can have
    ptx_version: str  # the first that can target it
    features: frozenset[str] = frozenset()
    traceable: bool = False  # whether `trace` can emulate its machine code
    constant_bank: ConstantBank | None = None  # None where it has not been mapped
    shared_base: int = 0  # the address in SASS of a kernel's first byte of shared memory


_HOPPER = frozenset({"stmatrix", "tma"})
_AMPERE_BANK = ConstantBank(block_dim=0x0, grid_dim=0xC, shared_window=0x18)

ARCHITECTURES = {
    75: ArchSpec(64, "6.3"),
    80: ArchSpec(163, "7.0", traceable=True, constant_bank=_AMPERE_BANK),
    86: ArchSpec(99, "7.1", traceable=True, constant_bank=_AMPERE_BANK),
    87: ArchSpec(163, "7.4", traceable=True, constant_bank=_AMPERE_BANK),
    88: ArchSpec(99, "9.0", traceable=True, constant_bank=_AMPERE_BANK),
    89: ArchSpec(99, "7.8", traceable=True, constant_bank=_AMPERE_BANK),
    90: ArchSpec(227, "7.8", _HOPPER | {"wgmma"}, True, _AMPERE_BANK, shared_base=1024),
    100: ArchSpec(227, "8.6", _HOPPER, shared_base=1024),
    101: ArchSpec(227, "8.6", _HOPPER, shared_base=1024),  # CUDA 12's name for sm_110
    103: ArchSpec(227, "8.8", _HOPPER, shared_base=1024),
    107: ArchSpec(227, "9.4", _HOPPER, shared_base=1024),
    110: ArchSpec(227, "9.0", _HOPPER, shared_base=1024),
    120: ArchSpec(99, "8.7", _HOPPER, shared_base=1024),
    121: ArchSpec(99, "8.8", _HOPPER, shared_base=1024),
}

_TRACEABLE = [number for number, spec in ARCHITECTURES.items() if spec.traceable]
TRACED = range(min(_TRACEABLE), max(_TRACEABLE) + 1)


def find_spec(number: int) -> ArchSpec:
    """Return an architecture's row. One that is not listed gets the nearest earlier row."""
    earlier = (known for known in ARCHITECTURES if known <= number)
    return ARCHITECTURES[max(earlier, default=min(ARCHITECTURES))]


@dataclass(frozen=True)
class Arch:
    name: str
    shared_bytes: int

    @property
    def number(self) -> int:
        return int(self.name.removeprefix("sm_").rstrip("a"))

    @property
    def ptx_version(self) -> str:
        if self == HOPPER:
            return "8.0"
        if self.number in ARCHITECTURES:
            return ARCHITECTURES[self.number].ptx_version
        return max(spec.ptx_version for spec in ARCHITECTURES.values())

    def supports(self, feature: str) -> bool:
        return feature in find_spec(self.number).features

    def require_shared_memory(self, what: object, size: int, has_own_tile: bool = False) -> None:
        fix = "less padding" if has_own_tile else "a smaller --tile, or less padding"
        if size > self.shared_bytes:
            raise InputError(
                f"a {what} tile takes {size:,} bytes of shared memory, and a block on {self.name} "
                f"can have {self.shared_bytes:,}.\nUse {fix}."
            )


def parse_arch(text: str) -> Arch:
    """Parse `sm_90`, `sm_90a`, `sm90`, `90` or `9.0`."""
    match = re.fullmatch(r"(?:sm|compute)?_?(\d{1,2})\.?(\d)[af]?", str(text).strip().lower())
    number = int(match[1] + match[2]) if match else 0
    if number not in ARCHITECTURES:
        with error_context("arch"):
            raise unknown_name_error(
                "architecture", text, [f"sm_{known}" for known in ARCHITECTURES]
            )
    return Arch(f"sm_{number}", ARCHITECTURES[number].shared_kib * 1024)


DEFAULT_ARCH = parse_arch("sm_90")
HOPPER = Arch("sm_90a", DEFAULT_ARCH.shared_bytes)  # with wgmma, which runs on no other GPU
