"""Timing each access's requests on the GPU, to check the bank model with no profiler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from swizgen.arch import WARP, WORD
from swizgen.arithmetic import Array
from swizgen.banks.model import INACTIVE
from swizgen.banks.report import request_wavefronts
from swizgen.banks.requests import Requests, deduplicate
from swizgen.emit.render import render_with_layout
from swizgen.layout.layout import Layout
from swizgen.runtime.device import Device

TOLERANCE = 0.1

_THREADS, _UNROLLED, _ROUNDS = 1024, 16, 64
_RUNS = 3  # the fastest counts: anything else on the GPU only ever slows a block
_STMATRIX_SINCE = 90


@dataclass(frozen=True)
class AccessTiming:
    """Sums over those of an access's requests whose time is their wavefronts."""

    name: str
    op: str
    requests: int
    compared: int
    predicted: int | None  # wavefronts; None where no request can be compared
    measured: float | None  # cycles
    agrees: bool | None  # every one of them is within the tolerance
    not_comparable: str | None  # why the others are left out


def replay(
    device: Device, name: str, header: str, layout: Layout, accesses: Sequence[Requests]
) -> tuple[AccessTiming, ...]:
    """Time `accesses` at the addresses that the accessor in `header` gives them."""
    timed = {_ptx(r): r for r in accesses if not _obstacle(r, device)}
    source = replay_source(name, layout, list(timed.values()))
    names = [f"swizgen_replay_{k}" for k in range(len(timed))]
    # A block takes all the shared memory, so that it has an SM to itself.
    loaded = device.load_kernels(source, {f"{name}.cuh": header}, names, device.arch.shared_bytes)
    kernels = dict(zip(timed, loaded, strict=True))
    return tuple(_timing(device, kernels, layout, requests) for requests in accesses)


def replay_source(name: str, layout: Layout, accesses: Sequence[Requests]) -> str:
    """A kernel for the instruction of each of `accesses`."""
    instructions = list(map(_ptx, accesses))
    sizes = {"threads": _THREADS, "unrolled": _UNROLLED, "rounds": _ROUNDS}
    return render_with_layout(
        "cuda/verify/replay.cu", layout, name=name, instructions=instructions, **sizes
    )


def _timing(
    device: Device, kernels: dict[Any, Any], layout: Layout, requests: Requests
) -> AccessTiming:
    access, total = requests, len(requests.indices)
    full = (requests.indices[:, : access.instruction.lanes] != INACTIVE).all(axis=1)
    obstacle = _obstacle(access, device)
    if not obstacle and not full.all():
        obstacle = "with some lanes inactive, a request may take longer than its wavefronts"
    if _obstacle(access, device) or not full.any():
        return AccessTiming(
            access.name, access.instruction.name, total, 0, None, None, None, obstacle
        )

    rows = np.column_stack([requests.indices, request_wavefronts(layout, requests)])[full]
    rows, repeats = deduplicate(rows, np.ones(len(rows), np.int64))
    predicted, measured = rows[:, -1], _cycles(device, kernels[_ptx(access)], rows[:, :-1])
    return AccessTiming(
        access.name,
        access.instruction.name,
        total,
        int(full.sum()),
        int(predicted @ repeats),
        round(float(measured @ repeats), 1),
        bool((abs(measured - predicted) <= TOLERANCE * predicted).all()),
        obstacle,
    )


def _cycles(device: Device, kernel: Any, indices: Array) -> Array:
    """The time of one request, for each row of `indices`."""
    cupy = device.cupy
    lanes = cupy.asarray(np.ascontiguousarray(indices, np.int32))
    sink, runs = cupy.asarray(np.zeros(4, np.uint32)), []
    for _ in range(_RUNS):
        cycles = cupy.asarray(np.full(len(indices), -1, np.int64))
        kernel(len(indices), _THREADS, lanes, 0, cycles, sink)
        runs.append(cycles.get())
    return np.asarray(np.min(runs, axis=0) / (_THREADS // WARP * _UNROLLED * _ROUNDS))


def _obstacle(access: Requests, device: Device) -> str | None:
    """Why no request of this access can be compared."""
    op = access.instruction.name
    if not access.instruction.lanes:
        return f"{op} has no lanes, and makes no requests"
    if not access.instruction.merges:
        return f"the time of {op} is not set by its wavefronts alone"
    if op.startswith("stmatrix") and device.arch.number < _STMATRIX_SINCE:
        return f"{device.arch.name} has no stmatrix"
    return None


def _ptx(access: Requests) -> tuple[str, int, bool]:
    """The instruction in PTX, how many registers it moves, and whether it loads them."""
    op, _, options = access.instruction.name.partition(".")
    if access.instruction.matrix:
        mnemonic, registers = (
            f"{op}.sync.aligned.m8n8.{options}.shared.b16",
            access.instruction.lanes // 8,
        )
    else:
        registers = max(access.bytes // WORD, 1)
        shape = f"v{registers}.b32" if registers > 1 else f"b{8 * access.bytes}"
        mnemonic = f"{op}.volatile.shared.{shape}"
    return mnemonic, registers, op.startswith("ld")
