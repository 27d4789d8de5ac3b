"""This module turns a capture into access logs, and has them counted and solved as traces are."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, WARP
from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.record.capture import CapturedKernel, FirstLaunch
from swizgen.record.report import RecordedKernel
from swizgen.sass.binary import Cubin, read_cubin
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import describe_access
from swizgen.sass.launch import WINDOW_MASK
from swizgen.sass.listing import decode_listing
from swizgen.sass.log import AccessLog, Logged
from swizgen.sass.opcodes import TABLE
from swizgen.sass.tools import disassemble
from swizgen.text import pluralize
from swizgen.trace.arrays import add_views
from swizgen.trace.build import Build
from swizgen.trace.counting import CountingLog
from swizgen.trace.kernel import Kernel
from swizgen.trace.report import Trace, TracedAccess
from swizgen.trace.tracing import report_log

_MAX_WORKERS = 16
_NO_LAUNCH = FirstLaunch(0, "unknown", None, (0, 0, 0), (0, 0, 0), (0, 0, 0), None, None)
_REMOTE = "it accesses another block of the cluster, which the bank model has no rule for"
_DEVICE_LAUNCH = "it launches kernels from the device, whose requests are mixed with its own"
_UNMATCHED = "the bank model has no rule for its instruction"


class _NotRecordedError(Exception):
    """A kernel has no counts. The message completes "not recorded, since"."""


class Options(NamedTuple):
    blocks: int  # that the recorder was asked for
    solve: bool = False
    arrays: Sequence[str] = ()


def count_kernels(
    kernels: Sequence[CapturedKernel], options: Options, on_counted: Callable[[], None]
) -> list[RecordedKernel]:
    """Count each kernel. Most of the time is nvdisasm's, so several run at once."""
    lock = Lock()  # so that the kernels of one module do not each parse it

    @lru_cache(_MAX_WORKERS)
    def read(path: Path) -> Cubin:
        return read_cubin(path.read_bytes())

    def load_cubin(path: Path) -> Cubin:
        with lock:
            return read(path)

    def count(kernel: CapturedKernel) -> RecordedKernel:
        recorded = _count_kernel(load_cubin, options, kernel)
        on_counted()
        return recorded

    by_module = sorted(kernels, key=lambda each: (each.launch or _NO_LAUNCH).cubin or "")
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_WORKERS))
    try:
        counted = dict(zip((x.path for x in by_module), pool.map(count, by_module), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
    return [counted[each.path] for each in kernels]


def _count_kernel(
    load_cubin: Callable[[Path], Cubin], options: Options, captured: CapturedKernel
) -> RecordedKernel:
    launch, failure = captured.launch or _NO_LAUNCH, captured.failure
    trace = Trace.empty(captured.symbol, launch.arch, launch.block)
    if not failure and captured.functions and not launch.cubin:
        failure = _DEVICE_LAUNCH
    elif not failure and launch.cubin:
        try:
            cubin = load_cubin(captured.path.with_name(launch.cubin))
            trace = _trace_requests(captured, cubin, launch, options)
        except _NotRecordedError as error:
            failure = str(error)
        except OSError as error:  # as when the disk had no space for it
            failure = f"its code could not be read: {error.strerror}"
        except InputError as error:  # the other kernels are still worth having
            failure = f"its code could not be read: {' '.join(str(error).split()).rstrip('.')}"
    return RecordedKernel.from_trace(
        trace,
        symbol=captured.symbol,
        grid=launch.grid,
        cluster=launch.cluster if prod(launch.cluster) > 1 else None,
        shared_bytes=launch.shared_bytes,
        arguments=None if launch.arguments is None else tuple(launch.arguments),
        blocks=0 if failure else min(options.blocks, prod(launch.grid)),
        launches=captured.launches,
        launched_blocks=captured.launched_blocks,
        dropped=captured.dropped,
        failure=failure,
    )


def _trace_requests(
    captured: CapturedKernel, cubin: Cubin, launch: FirstLaunch, options: Options
) -> Trace:
    entry = next((each for each in cubin.entries if each.symbol == captured.symbol), None)
    if entry is None:
        raise InputError("its module has no kernel of that name")
    symbols = dict.fromkeys([captured.symbol, *(each.symbol for each in captured.functions)])
    if any(each.symbol in symbols and each is not entry for each in cubin.entries):
        raise _NotRecordedError(_DEVICE_LAUNCH)
    functions = {symbol: _decode_function(cubin, symbol) for symbol in symbols}
    code = [instr for each in functions.values() for instr in each]
    kernel = Kernel(Build(cubin.content), cubin, entry, code, {})

    at_pc = {
        function.start + instr.address: instr
        for function in captured.functions
        for instr in functions[function.symbol]
    }
    notes = []
    if captured.dropped:
        notes.append(
            f"The buffer filled, so {pluralize(captured.dropped, 'request')} are left out. "
            "Raise --buffer, or lower --blocks."
        )
    try:
        arrays = add_views(kernel.arrays, options.arrays)
    except InputError as error:  # --array may be meant for another kernel
        arrays, notes = kernel.arrays, [*notes, f"--array does not fit this kernel: {error}"]
    accesses = {instr: access for instr in code if (access := describe_access(instr))}
    log = CountingLog(accesses, arrays, range(entry.shared.start))
    unmatched = _fill_log(log, captured.read_requests(), at_pc)
    if not captured.functions and any(not each.generic for each in log.accesses.values()):
        has_memory = entry.shared or launch.shared_bytes != 0
        if has_memory and options.blocks < prod(launch.grid):  # the others may have any conflicts
            raise _NotRecordedError(
                "its shared accesses did not run in these blocks. Give more --blocks"
            )
        notes.append("It has shared accesses, and none ran in its first launch.")
    solve = options.solve and not captured.dropped
    trace = report_log(kernel, log, launch.block, solve, code, notes)
    if unmatched:
        other = TracedAccess("other", "unknown", 0, None, None, None, (), unknown=_UNMATCHED)
        trace = replace(trace, accesses=(*trace.accesses, other))
    return trace


def _decode_function(cubin: Cubin, symbol: str) -> list[Instruction]:
    """Decode only what accesses shared memory, which is much the same on every architecture."""
    if symbol not in cubin.functions:
        raise InputError(f"its module has no function {symbol}")
    rows = {k: x for k, x in TABLE.select(cubin.arch).items() if x.shared or x.unit or x.mbarrier}
    listing = disassemble(cubin.content, cubin.functions[symbol].number)
    return decode_listing(listing, symbol, rows, only_rows=True)[0]


def _fill_log(log: AccessLog, requests: Array, at_pc: dict[int, Instruction]) -> bool:
    """Log the requests, and return whether any was made by an instruction that is not known."""
    # Their order in the buffer depends on timing, and the worst request is the first of its cost.
    addresses = _mask_lanes(requests["addresses"], requests["mask"])
    keys = *requests["sources"].T, *addresses.T, requests["warp"], requests["pc"]
    order, unmatched = np.lexsort(keys), False
    pcs, starts = np.unique(requests["pc"][order], return_index=True)
    for pc, which in zip(pcs.tolist(), np.split(order, starts[1:]), strict=False):
        instr, own, lanes = at_pc.get(pc), requests[which], addresses[which]
        if instr is None or instr not in log.accesses:
            unmatched |= instr is None or not (instr.opcode.unit or instr.opcode.mbarrier)
        elif own["remote"].any():
            log.unknown[instr] = _REMOTE
        else:
            lanes = np.where(lanes == INACTIVE, INACTIVE, lanes & WINDOW_MASK)
            is_copy = log.accesses[instr].source is not None
            sources = _mask_lanes(own["sources"], own["sourced"]) if is_copy else None
            log.add(instr, Logged(lanes, own["warp"], own["repeats"].astype(np.int64), sources))
    return unmatched


def _mask_lanes(addresses: Array, masks: Array) -> Array:
    return np.where(masks[:, None] >> np.arange(WARP) & 1, addresses.astype(np.int64), INACTIVE)
