"""This module reads the folder that the recorder writes. templates/recorder/capture.h lists it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from swizgen.arch import WARP, Threads
from swizgen.arithmetic import Array
from swizgen.errors import InputError, error_context
from swizgen.trace.json_files import (
    DIM3,
    HEX_STRINGS,
    STRING,
    UINT32,
    UINT64,
    JsonType,
    list_of,
    read_json,
    read_key,
)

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
_CUBIN_NAME = JsonType("a cubin's name", lambda x: bool(re.fullmatch(r"\w{1,80}\.cubin", str(x))))
_FUNCTION = JsonType(
    "a symbol, an address and a size",
    lambda x: isinstance(x, list) and [*map(type, x)] == [str, int, int],
)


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
    launch: FirstLaunch | None = None
    failure: str | None = None  # why it has no requests
    dropped: int = 0  # requests that did not fit in the buffer
    functions: tuple[Function, ...] = ()  # those that made its requests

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
    """Read a kernel's files. The program may have ended between any two of them."""
    counts, launch, result = map(path.with_suffix, (".counts", ".launch", ".result"))
    counters = counts.read_bytes() if counts.exists() else b""
    launches, blocks = np.frombuffer(counters.ljust(16, b"\0"), "<u8", 2).tolist()
    symbol = path.with_suffix(".symbol").read_bytes().decode(errors="replace")
    kernel = CapturedKernel(path, symbol, launches, blocks)
    try:
        if launch.exists():
            with error_context(launch.name):
                kernel = replace(kernel, launch=_read_launch(launch))
        if result.exists():
            with error_context(result.name):
                kernel = _add_result(kernel, read_json(result, "a result"))
        if kernel.failure:
            return kernel
        if not (launch.exists() and result.exists()):
            return replace(kernel, failure=_UNFINISHED)
        _check_sizes(kernel)
    except InputError as error:  # the other kernels are still worth having
        return replace(kernel, failure=f"its capture is damaged: {str(error).rstrip('.')}")
    return kernel


def _read_launch(path: Path) -> FirstLaunch:
    saved = read_json(path, "a launch")
    return FirstLaunch(
        time=read_key(saved, "time", UINT64),
        arch=read_key(saved, "arch", STRING),
        cubin=read_key(saved, "cubin", _CUBIN_NAME.or_null()),
        grid=tuple(read_key(saved, "grid", DIM3)),
        block=tuple(read_key(saved, "block", DIM3)),
        cluster=tuple(read_key(saved, "cluster", DIM3)),
        shared_bytes=read_key(saved, "shared_bytes", UINT32.or_null()),
        arguments=read_key(saved, "arguments", HEX_STRINGS.or_null()),
    )


def _add_result(kernel: CapturedKernel, saved: object) -> CapturedKernel:
    if isinstance(saved, dict) and saved.get("failure"):
        return replace(kernel, failure=read_key(saved, "failure", STRING))
    rows = read_key(saved, "functions", list_of(_FUNCTION, "symbols with their addresses"))
    functions = tuple(Function(*each) for each in rows)
    return replace(kernel, dropped=read_key(saved, "dropped", UINT64), functions=functions)


def _check_sizes(kernel: CapturedKernel) -> None:
    """Raise InputError if the binary files hold less than the kernel's result implies."""
    if not kernel.launches:
        raise InputError(f"{kernel.path.name}.counts has no launch.")
    path = kernel.path.with_suffix(".requests")
    if not path.exists():
        raise InputError(f"{path.name} is missing.")
    count, rest = divmod(path.stat().st_size, REQUEST.itemsize)
    if rest or (kernel.functions and not count):
        raise InputError(f"{path.name} is truncated.")
