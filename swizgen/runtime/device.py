"""CuPy's current GPU: finding it, running a test kernel on it, and timing launches with events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from statistics import median
from typing import Any

from swizgen.arch import DEFAULT_ARCH, Arch
from swizgen.errors import UnavailableError, missing_extra_error
from swizgen.kernels.call import Launch
from swizgen.runtime.compiler import compile_cubin, load_library
from swizgen.runtime.driver import BoundKernel, Context, CudaError, context_of, load_driver

ROUNDS = 9
LAUNCHES = 20  # in a round; or as many as take ROUND_SECONDS, if that is fewer
ROUND_SECONDS = 0.06


@dataclass(frozen=True)
class Device:
    cupy: Any
    name: str
    arch: Arch
    l2_bytes: int

    @property
    def error_types(self) -> tuple[type[Exception], ...]:
        """These are raised when a kernel does not compile, does not launch, or faults."""
        cuda = self.cupy.cuda
        return (
            CudaError,
            cuda.compiler.CompileException,
            cuda.driver.CUDADriverError,
            cuda.runtime.CUDARuntimeError,
        )

    @property
    def context(self) -> Context:
        return context_of(self.cupy.cuda.Device().id)

    def load_kernels(
        self, source: str, headers: Mapping[str, str], names: Sequence[str], shared_bytes: int
    ) -> list[Callable[..., None]]:
        """Compile `source`, and return a function that launches each kernel on the current stream.

        It takes the blocks, the threads, and then CuPy arrays and integers. `last` is a struct.
        """
        cubin = compile_cubin(source, headers, self.arch.name).cubin
        functions = {name: self.context.load(cubin, name) for name in names}

        def run(name: str, blocks: int, threads: int, *args: Any, last: bytes = b"") -> None:
            arguments = tuple(each if isinstance(each, int) else each.data.ptr for each in args)
            launch = Launch(name, (blocks,), threads, shared_bytes, arguments)
            BoundKernel(functions[name], launch, last=last)(self.cupy.cuda.get_current_stream().ptr)

        return [partial(run, name) for name in names]


def current_device() -> Device:
    try:
        load_driver()
    except OSError:
        raise _no_gpu("the NVIDIA driver is not installed") from None
    try:
        import cupy
    except ModuleNotFoundError:
        raise missing_extra_error("CuPy") from None
    except ImportError as error:
        raise UnavailableError(f"CuPy cannot be imported: {str(error).strip()}") from None
    try:
        found = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise _no_gpu(str(error)) from None
    load_library("nvrtc", "NVRTC")  # without it CuPy would fail later, in its own words
    arch = Arch(f"sm_{found['major']}{found['minor']}", found["sharedMemPerBlockOptin"])
    return Device(cupy, found["name"].decode(), arch, found["l2CacheSize"])


def current_arch() -> Arch:
    """Return the GPU's architecture, or else a default, so that bad input is still reported."""
    try:
        return current_device().arch
    except UnavailableError:
        return DEFAULT_ARCH


def _no_gpu(cause: str) -> UnavailableError:
    return UnavailableError(
        f"no GPU: {cause}.\nOf the commands, only `record`, `verify` and `bench` need one."
    )


def median_seconds(
    device: Device, launches: Sequence[Callable[[], object]], rounds: int = ROUNDS
) -> list[float]:
    """Return the time of one call of each. They alternate, so clock drift affects all alike."""
    time = partial(_time_batch, device)
    counts = [min(ceil(ROUND_SECONDS / time(each, 1)), LAUNCHES) for each in launches]
    timed = [list(map(time, launches, counts)) for _ in range(rounds)]
    return [median(times) for times in zip(*timed, strict=True)]


def _time_batch(device: Device, launch: Callable[[], object], count: int) -> float:
    cuda = device.cupy.cuda
    start, end = cuda.Event(), cuda.Event()
    launch()  # keeps the GPU busy while the first timed launch is enqueued
    start.record()
    for _ in range(count):
        launch()
    end.record()
    end.synchronize()
    return max(float(cuda.get_elapsed_time(start, end)) / 1000 / count, 1e-9)
