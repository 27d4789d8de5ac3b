"""Check an emitted layout on the GPU: where it puts each element, and what its accesses cost.

A probe fills shared memory by CUDA, TMA or Gluon, and reads it back by address. A replay times each
request of an access, which checks the bank model with no profiler.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from swizgen.arch import INACTIVE, WARP, WORD
from swizgen.arithmetic import Array, ceil_div, round_up
from swizgen.banks.report import request_wavefronts
from swizgen.banks.requests import Requests, deduplicate
from swizgen.emit.render import render_with_layout
from swizgen.layout.gluon import GluonLayout
from swizgen.layout.layout import Layout
from swizgen.layout.tile import Tile
from swizgen.layout.tma import CHUNK_BYTES, TensorMap
from swizgen.runtime.device import Device
from swizgen.runtime.driver import tensor_map_encoder
from swizgen.validation.kernels import BITS_DTYPES
from swizgen.validation.launchers import import_triton

MBARRIER_BYTES = 16  # with the gap before it
GLUON_PROBE_WARPS = 16

_PROBE_THREADS = 256
_POISON = 0xFF
_LABEL_BYTES = 4
_OFFSETS_PER_BLOCK = 1024

_TOLERANCE = 0.1  # of a request's predicted time
_THREADS, _UNROLL, _ROUNDS = 1024, 16, 64  # of a replay
_RUNS = 3  # the fastest counts: anything else on the GPU only ever slows a block


def probe_cuda(device: Device, name: str, header: str, layout: Layout) -> str | None:
    """Return how the accessor in `header` differs from `layout` on the GPU, or None."""
    source, headers = render_cuda_probe(name, layout), {f"{name}.cuh": header}
    [kernel] = device.load_kernels(source, headers, ["swizgen_probe"], layout.bytes)
    cupy, itemsize = device.cupy, layout.tile.dtype.bytes

    def store(labels: Array) -> Array:
        elements = cupy.asarray(labels.ravel().repeat(itemsize))
        slots = cupy.asarray(np.full(layout.bytes, _POISON, np.uint8))
        kernel(1, _PROBE_THREADS, elements, slots)
        return np.asarray(slots.get()[::itemsize])

    return _find_misplaced(layout, store, clears_gaps=True)


def render_cuda_probe(name: str, layout: Layout) -> str:
    return render_with_layout(
        "cuda/verify/probe.cu", layout, name=name, per_slot=_elements_per_slot(layout)
    )


def probe_tma(
    device: Device, name: str, header: str, layout: Layout, tensor_map: TensorMap
) -> str | None:
    """Return how a load by TMA, through `header`, differs from `layout`, or None."""
    needed, alignment = layout.bytes + MBARRIER_BYTES, layout.address_alignment
    skew = alignment if alignment + needed <= device.arch.shared_bytes else 0
    source, headers = render_tma_probe(name, layout, tensor_map, skew), {f"{name}.cuh": header}
    [kernel] = device.load_kernels(source, headers, ["swizgen_probe"], skew + needed)
    cupy, itemsize, per_slot = device.cupy, layout.tile.dtype.bytes, _elements_per_slot(layout)

    def store(labels: Array) -> Array:
        lines = np.concatenate([stage.transpose(tensor_map.axes[::-1]) for stage in labels])
        lines = lines[..., ::per_slot].repeat(itemsize, axis=-1)
        *outer, width = lines.shape
        padding = *[(0, 0)] * len(outer), (0, round_up(width, CHUNK_BYTES) - width)
        matrix = cupy.asarray(np.ascontiguousarray(np.pad(lines, padding)))
        sizes = *outer, width // tensor_map.unit_bytes, *matrix.strides[:-1]
        encode = tensor_map_encoder(device.context, tensor_map.encoding, *sizes)
        slots = cupy.asarray(np.full(layout.bytes, _POISON, np.uint8))
        kernel(1, _PROBE_THREADS, slots, last=encode(matrix.data.ptr))
        return np.asarray(slots.get()[::itemsize])

    return _find_misplaced(layout, store)


def render_tma_probe(name: str, layout: Layout, tensor_map: TensorMap, skew: int) -> str:
    context = {"name": name, "skew": skew, "outermost": tensor_map.axes[-1]}
    return render_with_layout("cuda/verify/tma_probe.cu", layout, **context)


def probe_gluon(name: str, text: str, layout: Layout, gluon: GluonLayout) -> str | None:
    """Return how the `LAYOUT` or `offset` of the module `text` differs from `layout`, or None."""
    tile, itemsize = layout.tile, layout.tile.dtype.bytes
    with import_triton(name, text + render_gluon_probe(layout, gluon)) as module:
        import torch

        def store(labels: Array) -> Array:
            elements = torch.tensor(labels.ravel().repeat(itemsize).view(BITS_DTYPES[itemsize]))
            slots = torch.full((layout.bytes // itemsize,), _POISON, device="cuda")
            module.swizgen_probe[(1,)](elements.cuda(), slots, num_warps=GLUON_PROBE_WARPS)
            return np.asarray(slots.cpu())

        if fault := _find_misplaced(layout, store):
            return fault
        offsets = torch.full((tile.rows, tile.cols), -1, device="cuda")
        module.swizgen_offsets[(ceil_div(tile.elements, _OFFSETS_PER_BLOCK),)](offsets)
        found = np.asarray(offsets.cpu())
    if (wrong := found != layout.offsets()).any():
        element = divmod(int(wrong.argmax()), tile.cols)
        return f"offset{element} gives {found[element]}, and should give {layout.offset(*element)}"
    return None


def render_gluon_probe(layout: Layout, gluon: GluonLayout) -> str:
    """Return two kernels to append to the layout's module."""
    # Gluon allocates no padding after the last element.
    slots = layout.stage_bytes // layout.tile.dtype.bytes * (layout.stages - 1)
    slots += int(layout.offsets().max()) + 1
    sizes = {"slots": slots, "warps": GLUON_PROBE_WARPS, "block": _OFFSETS_PER_BLOCK}
    return render_with_layout("triton/probe.py", layout, gluon=gluon, **sizes)


def _find_misplaced(
    layout: Layout, store: Callable[[Array], Array], clears_gaps: bool = False
) -> str | None:
    """Describe the first slot of shared memory that holds the wrong element, if any does.

    `store` writes an array of bytes for each stage, and returns the byte in each slot. A slot
    holds an element, or a pair of 4-bit ones. Labels number the elements from 1. A slot may be too
    narrow for its label, so the labels go through a byte at a time.
    """
    tile, per_slot = layout.tile, _elements_per_slot(layout)
    numbers = np.arange(1, layout.stages * tile.elements + 1, dtype=np.uint32)
    labels = numbers.reshape(layout.stages, *tile.shape)
    found = np.zeros(layout.bytes // tile.dtype.bytes, np.uint32)
    for shift in range(0, 8 * _LABEL_BYTES, 8):
        found |= store((labels >> shift).astype(np.uint8)).astype(np.uint32) << shift
    expected = np.zeros((layout.stages, layout.stage_bytes // tile.dtype.bytes), np.uint32)
    is_first = (offsets := layout.offsets()) % per_slot == 0
    expected[:, offsets[is_first] // per_slot] = labels[:, is_first]
    wrong = (found != expected.ravel()) & (clears_gaps | (expected.ravel() > 0))
    if not wrong.any():
        return None

    def name(label: np.integer) -> str:
        stage, index = divmod(int(label) - 1, tile.elements)
        where = f" of stage {stage}" if layout.stages > 1 else ""
        return f"{tile.coordinate(index)}{where}" if 0 <= stage < layout.stages else "nothing"

    slot = int(wrong.argmax())
    return f"slot {slot} holds {name(found[slot])}, and should hold {name(expected.flat[slot])}"


def _elements_per_slot(layout: Layout) -> int:
    return layout.tile.dtype.elements_in(layout.tile.dtype.bytes)


@dataclass(frozen=True)
class AccessTiming:
    """A timing sums over the requests of an access whose cycles should equal their wavefronts."""

    name: str
    op: str
    requests: int
    compared: int
    predicted: int | None  # wavefronts; None where no request can be compared
    measured: float | None  # cycles
    agrees: bool | None  # every one of them is within the tolerance
    not_comparable: str | None  # why the others are left out


def replay_accesses(
    device: Device, name: str, header: str, layout: Layout, accesses: Sequence[Requests]
) -> tuple[AccessTiming, ...]:
    """Time `accesses` at the addresses that the accessor in `header` gives them."""
    comparable = (each for each in accesses if not _why_not_comparable(each, device))
    timed = {_ptx_instruction(access): access for access in comparable}
    source = render_replay(name, layout, accesses[0].tile, list(timed.values()))
    names = [f"swizgen_replay_{k}" for k in range(len(timed))]
    # A block takes all the shared memory, so that it has an SM to itself.
    loaded = device.load_kernels(source, {f"{name}.cuh": header}, names, device.arch.shared_bytes)
    kernels = dict(zip(timed, loaded, strict=True))
    return tuple(_time_access(device, kernels, layout, requests) for requests in accesses)


def render_replay(name: str, layout: Layout, view: Tile, accesses: Sequence[Requests]) -> str:
    """Return the source of a timing kernel for the instruction of each of `accesses`."""
    instructions = list(map(_ptx_instruction, accesses))
    sizes = {"threads": _THREADS, "unrolled": _UNROLL, "rounds": _ROUNDS}
    return render_with_layout(
        "cuda/verify/replay.cu", layout, name=name, instructions=instructions, view=view, **sizes
    )


def _time_access(
    device: Device, kernels: dict[Any, Any], layout: Layout, requests: Requests
) -> AccessTiming:
    total = len(requests.indices)
    full = (requests.indices[:, : requests.instruction.lanes] != INACTIVE).all(axis=1)
    unsupported, op = _why_not_comparable(requests, device), requests.instruction.name
    partial = "with some lanes inactive, a request may take longer than its wavefronts"
    reason = unsupported or (None if full.all() else partial)
    if unsupported or not full.any():
        return AccessTiming(requests.name, op, total, 0, None, None, None, reason)

    rows = np.column_stack([requests.indices, request_wavefronts(layout, requests)])[full]
    rows, repeats = deduplicate(rows, np.ones(len(rows), np.int64))
    predicted = rows[:, -1]
    measured = _measure_cycles(device, kernels[_ptx_instruction(requests)], rows[:, :-1])
    totals = int(predicted @ repeats), round(float(measured @ repeats), 1)
    agrees = bool((abs(measured - predicted) <= _TOLERANCE * predicted).all())
    return AccessTiming(requests.name, op, total, int(full.sum()), *totals, agrees, reason)


def _measure_cycles(device: Device, kernel: Any, indices: Array) -> Array:
    """Return the cycles that one request takes, for each row of `indices`."""
    cupy = device.cupy
    lanes = cupy.asarray(np.ascontiguousarray(indices, np.int32))
    sink, runs = cupy.asarray(np.zeros(4, np.uint32)), []
    for _ in range(_RUNS):
        cycles = cupy.asarray(np.full(len(indices), -1, np.int64))
        kernel(len(indices), _THREADS, lanes, 0, cycles, sink)
        runs.append(cycles.get())
    return np.asarray(np.min(runs, axis=0) / (_THREADS // WARP * _UNROLL * _ROUNDS))


def _why_not_comparable(access: Requests, device: Device) -> str | None:
    """Return why no request of this access can be compared with the model, or None."""
    op = access.instruction.name
    if not access.instruction.lanes:
        return f"{op} has no lanes, and makes no requests"
    if op.startswith(("cp.async", "atom")):
        return f"the time of {op} is not set by its wavefronts alone"
    if access.instruction.needs_blackwell:
        return f"there is no timing kernel for {op}"
    if op.startswith("stmatrix") and not device.arch.supports("stmatrix"):
        return f"{device.arch.name} has no stmatrix"
    return None


def _ptx_instruction(access: Requests) -> tuple[str, int, bool]:
    """Return the instruction in PTX, its number of data registers, and whether it is a load."""
    op, _, options = access.instruction.name.partition(".")
    if access.instruction.matrix:
        registers = access.instruction.lanes // 8
        mnemonic = f"{op}.sync.aligned.m8n8.{options}.shared.b16"
    else:
        registers = max(access.bytes // WORD, 1)
        shape = f"v{registers}.b32" if registers > 1 else f"b{8 * access.bytes}"
        mnemonic = f"{op}.volatile.shared.{shape}"
    return mnemonic, registers, op.startswith("ld")
