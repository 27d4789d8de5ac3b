"""What NVIDIA's GPUs have in common, and what differs between architectures."""

import re
from dataclasses import dataclass

from swizgen.errors import InputError, error_context, unknown_name_error

WARP = 32
MAX_THREADS = 1024  # in a block

Threads = tuple[int, int, int]

BANKS = 32
WORD = 4  # bytes in a bank
LINE = BANKS * WORD
VECTOR_BYTES = 16  # the most that a lane moves at once
SECTOR = 32  # bytes that device memory writes at once

STATIC_SHARED_BYTES = 48 * 1024  # more must be dynamic, and asked for before the launch
MOST_SHARED_BYTES = 228 * 1024  # on any SM
TMA_SINCE = 90
TRACED = range(80, 91)  # those whose machine code `trace` can run

_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227}
_SHARED_KIB |= {100: 227, 103: 227, 110: 227, 120: 99, 121: 99}

# The first version of PTX that can target each.
_PTX = {75: "6.3", 80: "7.0", 86: "7.1", 87: "7.4", 89: "7.8", 90: "7.8"}
_PTX |= {100: "8.6", 103: "8.8", 110: "9.0", 120: "8.7", 121: "8.8"}


@dataclass(frozen=True)
class Arch:
    name: str
    shared_bytes: int

    @property
    def number(self) -> int:
        return int(self.name.removeprefix("sm_").rstrip("a"))

    @property
    def ptx_version(self) -> str:
        return "8.0" if self == HOPPER else _PTX.get(self.number, max(_PTX.values()))

    def require_room(self, what: object, size: int, has_own_tile: bool = False) -> None:
        mend = "less padding" if has_own_tile else "a smaller --tile, or less padding"
        if size > self.shared_bytes:
            raise InputError(
                f"a {what} tile takes {size:,} bytes of shared memory, and a block on {self.name} "
                f"can have {self.shared_bytes:,}.\nUse {mend}."
            )


def parse_arch(text: str) -> Arch:
    """From `sm_90`, `sm_90a`, `sm90`, `90` or `9.0`."""
    match = re.fullmatch(r"(?:sm|compute)?_?(\d{1,2})\.?(\d)[af]?", str(text).strip().lower())
    number = int(match[1] + match[2]) if match else 0
    if number not in _SHARED_KIB:
        with error_context("arch"):
            raise unknown_name_error("architecture", text, [f"sm_{known}" for known in _SHARED_KIB])
    return Arch(f"sm_{number}", _SHARED_KIB[number] * 1024)


ROOMIEST = parse_arch("sm_90")
HOPPER = Arch("sm_90a", ROOMIEST.shared_bytes)  # with wgmma, which runs on no other GPU
