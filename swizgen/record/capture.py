"""This module reads the folder that the recorder writes. templates/recorder/capture.h lists it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from swizgen.arch import WARP, Threads
from swizgen.arithmetic import Array

# This is Request, in templates/recorder/buffer.h.
REQUEST = np.dtype(
    [
        ("pc", "<u8"),
        ("repeats", "<u8"),
        ("launch", "<u2"),
        ("warp", "<u2"),
        ("mask", "<u4"),
        ("sourced", "<u4"),
        ("remote", "<u4"),
        ("addresses", "<u4", WARP),
        ("sources", "<u4", WARP),
    ]
)

_UNFINISHED = "the program ended, or reset the GPU, before its first launch was saved"


class Function(NamedTuple):
    """A function's code was at these addresses on the GPU."""

    symbol: str
    start: int
    size: int


class FirstLaunch(NamedTuple):
    time: int
    arch: str
    cubin: str | None  # the file's name; None for a kernel that has no shared memory
    grid: Threads
    block: Threads
    cluster: Threads
    shared_bytes: int | None  # dynamic
    arguments: list[str] | None  # each parameter's bytes, in hexadecimal


@dataclass(frozen=True)
class CapturedKernel:
    path: Path  # of its files, without their suffixes
    symbol: str
    launches: int
    launched_blocks: int
    launch: FirstLaunch | None
    failure: str | None  # why it has no requests
    dropped: int  # requests that did not fit in the buffer
    functions: tuple[Function, ...]  # those that made its requests

    def read_requests(self) -> Array:
        return np.fromfile(self.path.with_suffix(".requests"), REQUEST)


def count_recorded(folder: Path) -> int:
    return len(list(folder.glob("*.result")))


def read_kernels(folder: Path) -> list[CapturedKernel]:
    """Return the kernels in the order of their first launches."""
    found = [_read_kernel(path.with_suffix("")) for path in sorted(folder.glob("*.symbol"))]
    return sorted(found, key=lambda each: each.launch.time if each.launch else float("inf"))


def read_errors(folder: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return [*dict.fromkeys((folder / "errors").read_text("utf-8", "replace").splitlines())]
    return []


def _read_kernel(path: Path) -> CapturedKernel:
    def read(suffix: str) -> bytes:  # the program may have ended between any two files
        file = path.with_suffix(suffix)
        return file.read_bytes() if file.exists() else b""

    launches, blocks = np.frombuffer(read(".counts").ljust(16, b"\0"), "<u8", 2).tolist()
    launch, result = json.loads(read(".launch") or "{}"), json.loads(read(".result") or "{}")
    if launch:
        launch |= {key: tuple(launch[key]) for key in ("grid", "block", "cluster")}
    return CapturedKernel(
        path,
        read(".symbol").decode(errors="replace"),
        launches,
        blocks,
        FirstLaunch(**launch) if launch else None,
        result.get("failure", None if result and launch else _UNFINISHED),
        result.get("dropped", 0),
        tuple(Function(*each) for each in result.get("functions", ())),
    )
