"""This module holds what NVIDIA's GPUs have in common, and a table of what differs."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from swizgen.arithmetic import ceil_div, round_up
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


class ClusterBank(NamedTuple):
    """The driver describes a launch's clusters at these byte offsets of constant bank 0."""

    is_explicit: int  # 1 if the launch has clusters
    dim: int  # a cluster's size in blocks, along x, y and z
    reciprocals: int  # of those, as floats: %clusterid is the product with %ctaid, truncated
    grid_dim: int  # the grid's size in clusters, along x, y and z
    blocks: int  # in a cluster


class ConstantBank(NamedTuple):
    """The driver puts these launch parameters at these byte offsets of constant bank 0."""

    block_dim: int
    grid_dim: int
    shared_window: int  # the generic address of shared memory
    local_window: int  # the generic address of local memory
    stack_pointer: int  # the top of a thread's stack, as an address in local memory
    dynamic_shared_bytes: int
    cluster: ClusterBank | None = None
    group_scratch: int | None = None  # the shared address that cooperative groups use, which is 0


class ArchSpec(NamedTuple):
    """This is one row of the table of architectures."""

    shared_kib: int  # the most that a block can have
    resident: tuple[int, int] | None  # the most threads and blocks that an SM holds, if known
    ptx_version: str  # the first that can target it
    constant_bank: ConstantBank
    features: frozenset[str] = frozenset()
    shared_base: int = 0  # the address in SASS of a kernel's first byte of shared memory


_TURING_BANK = ConstantBank(
    block_dim=0x0,
    grid_dim=0xC,
    shared_window=0x18,
    local_window=0x20,
    stack_pointer=0x28,
    dynamic_shared_bytes=0x2C,
)
_HOPPER_BANK = _TURING_BANK._replace(
    group_scratch=0x6C,
    cluster=ClusterBank(
        is_explicit=0x140, dim=0x144, reciprocals=0x150, grid_dim=0x15C, blocks=0x188
    ),
)
# Blackwell reads the offsets from 0x2A0 to 0x2CC at 0xA0 * SR_CgaSize bytes lower down.
_BLACKWELL_BANK = ConstantBank(
    block_dim=0x360,
    grid_dim=0x370,
    shared_window=0x2F0,  # by analogy with local_window: compiled code reads SR_SWINHI
    local_window=0x2F8,
    stack_pointer=0x37C,
    dynamic_shared_bytes=0x2AC,
    cluster=ClusterBank(
        is_explicit=0x36C, dim=0x2A0, reciprocals=0x2B0, grid_dim=0x2C0, blocks=0x2CC
    ),
)
_HOPPER = frozenset({"stmatrix", "tma"})

ARCHITECTURES = {
    75: ArchSpec(64, (1024, 16), "6.3", _TURING_BANK),
    80: ArchSpec(163, (2048, 32), "7.0", _TURING_BANK),
    86: ArchSpec(99, (1536, 16), "7.1", _TURING_BANK),
    87: ArchSpec(163, (1536, 16), "7.4", _TURING_BANK),
    88: ArchSpec(99, (1536, 16), "9.0", _TURING_BANK),
    89: ArchSpec(99, (1536, 24), "7.8", _TURING_BANK),
    90: ArchSpec(227, (2048, 32), "7.8", _HOPPER_BANK, _HOPPER | {"wgmma"}, shared_base=1024),
    100: ArchSpec(227, (2048, 32), "8.6", _BLACKWELL_BANK, _HOPPER, shared_base=1024),
    # This is CUDA 12's name for sm_110.
    101: ArchSpec(227, (1536, 24), "8.6", _BLACKWELL_BANK, _HOPPER, shared_base=1024),
    103: ArchSpec(227, (2048, 32), "8.8", _BLACKWELL_BANK, _HOPPER, shared_base=1024),
    107: ArchSpec(227, None, "9.4", _BLACKWELL_BANK, _HOPPER, shared_base=1024),
    110: ArchSpec(227, (1536, 24), "9.0", _BLACKWELL_BANK, _HOPPER, shared_base=1024),
    120: ArchSpec(99, (1536, 24), "8.7", _BLACKWELL_BANK, _HOPPER, shared_base=1024),
    121: ArchSpec(99, (1536, 24), "8.8", _BLACKWELL_BANK, _HOPPER, shared_base=1024),
}

_PARTITIONS, _PARTITION_REGISTERS = 4, 2**14  # a warp takes all of its registers from one
_REGISTER_UNIT = 256  # a warp gets a multiple of this
_RESERVED_BYTES = 1024  # for each block, from Ampere on
_AMPERE = 80

WITH_TCGEN05 = range(100, 120)
TRACED = range(min(ARCHITECTURES), max(ARCHITECTURES) + 1)  # those that `trace` can emulate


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

    def describe_limit(self) -> str:
        return f"A block on {self.name} can have only {self.shared_bytes:,} bytes of shared memory."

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


def count_resident_blocks(arch: int, threads: int, registers: int, shared_bytes: int) -> int | None:
    """Return the most that an SM holds, as CUDA's occupancy calculator does.

    >>> count_resident_blocks(90, 256, 40, 4096), count_resident_blocks(90, 1024, 72, 0)
    (6, 0)
    """
    spec = ARCHITECTURES.get(arch)
    if spec is None or spec.resident is None:
        return None
    (most_threads, most_blocks), warps = spec.resident, ceil_div(threads, WARP)
    reserved, unit = (_RESERVED_BYTES, 128) if arch >= _AMPERE else (0, 256)
    warp_registers = round_up(max(registers, 1) * WARP, _REGISTER_UNIT)
    by_registers = _PARTITION_REGISTERS // warp_registers * _PARTITIONS // warps
    capacity = spec.shared_kib * 1024 + reserved
    by_memory = capacity // round_up(max(shared_bytes + reserved, 1), unit)
    return min(most_blocks, most_threads // WARP // warps, by_registers, by_memory)


DEFAULT_ARCH = parse_arch("sm_90")
HOPPER = Arch("sm_90a", DEFAULT_ARCH.shared_bytes)  # with wgmma, which runs on no other GPU
