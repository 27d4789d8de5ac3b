"""This module runs two versions of a kernel on a GPU, compares their outputs, and times them."""

import ctypes
import json
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import Threads
from swizgen.arithmetic import Array
from swizgen.fix.report import GpuCheck
from swizgen.runtime.device import Device, current_device, median_seconds
from swizgen.runtime.driver import check_status

BUFFER_BYTES = 2**28  # behind each pointer, unless its input is larger
_MARGIN = 2**20  # before each pointer, for halos
_LAUNCHES = 10  # in a graph, so that launching takes none of the time
_FAULT = "faults or takes too long on made-up inputs. Give --input, or a smaller problem."


class Buffer(NamedTuple):
    contents: Array  # bytes, which repeat
    misalignment: int
    pointers: list[int]  # where its address goes among the arguments


class Variable(NamedTuple):
    symbols: Sequence[str]  # in each version
    contents: Array


class Job(NamedTuple):
    versions: Sequence[tuple[bytes, str]]  # the cubin and the symbol, before and after
    arch: int
    grid: Threads
    block: Threads
    shared_bytes: int
    arguments: Array  # bytes
    offsets: Sequence[int]  # of each parameter
    buffers: Sequence[Buffer]
    variables: Sequence[Variable]


class _Launcher:
    """This launches both versions on the same buffers, so that they see the same addresses."""

    def __init__(self, device: Device, job: Job) -> None:
        self.device, self.job, self.cupy = device, job, device.cupy
        self.functions = [device.context.load(*each) for each in job.versions]
        self.arguments, self.buffers, self.initial = job.arguments.copy(), [], []
        for contents, misalignment, pointers in job.buffers:
            start, size = _MARGIN + misalignment, max(BUFFER_BYTES, len(contents))
            initial = self.cupy.zeros(start + size, np.uint8)
            initial[start:] = self.cupy.tile(
                self.cupy.asarray(contents), size // len(contents) + 1
            )[:size]
            self.initial.append(initial)
            self.buffers.append(initial.copy())
            for at in pointers:
                self.arguments[at : at + 8].view(np.uint64)[0] = self.buffers[-1].data.ptr + start
        self.initial += (self.cupy.asarray(each.contents) for each in job.variables)
        self.memory = [*map(self._list_memory, range(len(job.versions)))]

    def _list_memory(self, version: int) -> list[Any]:
        context, cuda, found = self.device.context, self.cupy.cuda, []
        module = context.modules[self.job.versions[version][0]]
        for symbols, contents in self.job.variables:
            address = cuda.driver.moduleGetGlobal(module.value, symbols[version])
            memory = cuda.MemoryPointer(cuda.UnownedMemory(address, len(contents), None), 0)
            found.append(self.cupy.ndarray(len(contents), np.uint8, memory))
        return [*self.buffers, *found]

    def launch(self, version: int, stream: int = 0) -> None:
        job, base = self.job, self.arguments.ctypes.data
        parameters = (ctypes.c_void_p * len(job.offsets))(*(base + at for at in job.offsets))
        sizes = *job.grid, *job.block, job.shared_bytes, ctypes.c_void_p(stream)
        with self.device.context as driver:
            handle = self.functions[version].handle
            check_status(driver.cuLaunchKernel(handle, *sizes, parameters, None))

    def run(self, version: int) -> list[Any]:
        """Return all of memory after one launch from the initial contents."""
        memory = self.memory[version]
        for own, initial in zip(memory, self.initial, strict=True):
            own.data.copy_from_device(initial.data, initial.nbytes)
        self.launch(version)
        self.cupy.cuda.Device().synchronize()
        return [each.copy() for each in memory]

    def is_same(self, a: Sequence[Any], b: Sequence[Any]) -> bool:
        return all(map(self.cupy.array_equal, a, b))

    def time(self) -> list[float]:
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            graphs = []
            for version in range(len(self.functions)):
                stream.begin_capture()
                for _ in range(_LAUNCHES):
                    self.launch(version, stream.ptr)
                graphs.append(stream.end_capture())
            times = median_seconds(self.device, [partial(each.launch, stream) for each in graphs])
        return [each / _LAUNCHES for each in times]


def compare(job: Job) -> Iterator[GpuCheck]:
    """Before each step, yield what the result is if that step faults or never ends."""
    device = current_device()
    check = GpuCheck(device.name)
    if device.arch.number // 10 != job.arch // 10 or device.arch.number < job.arch:
        yield replace(
            check, failure=f"it is compiled for sm_{job.arch}. Give --arch {device.arch.name}."
        )
        return
    launcher = _Launcher(device, job)
    yield replace(check, failure=f"the kernel as it is {_FAULT}")
    expected = launcher.run(0)
    if launcher.is_same(expected, launcher.initial):
        yield replace(check, failure="with these arguments, the kernel writes nothing.")
        return
    is_repeatable = launcher.is_same(expected, launcher.run(0))
    yield replace(check, identical=False, failure="the patched kernel faults or hangs.")
    if not launcher.is_same(expected, launcher.run(1)) and is_repeatable:
        yield replace(check, identical=False, failure="the patched kernel's outputs differ.")
        return
    failure = None if is_repeatable else "the kernel's own outputs differ from run to run."
    check = replace(check, identical=is_repeatable or None, failure=failure)
    yield replace(check, failure=failure or f"when it is repeated, the kernel {_FAULT}")
    before, after = launcher.time()
    yield replace(check, seconds_before=before, seconds_after=after)


def main() -> None:
    """Print each result as it comes. The last line holds, however this process ends."""
    for check in compare(pickle.load(sys.stdin.buffer)):
        print(json.dumps(asdict(check)), flush=True)
