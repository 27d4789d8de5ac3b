"""Finding CuPy and a GPU, or saying which is missing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from swizgen.arch import ROOMIEST, Arch
from swizgen.errors import UnavailableError, missing_extra_error
from swizgen.kernels.launch import Launch
from swizgen.runtime.driver import BoundKernel, Context, CudaError, context_of, load_driver
from swizgen.runtime.nvrtc import compile_cubin


@dataclass(frozen=True)
class Device:
    """CuPy's current device."""

    cupy: Any
    name: str
    arch: Arch
    l2_bytes: int

    @property
    def failures(self) -> tuple[type[Exception], ...]:
        """What is raised when a kernel does not compile, does not launch, or faults."""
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

        def run(name: str, blocks: int, threads: int, *given: Any, last: bytes = b"") -> None:
            arguments = tuple(each if isinstance(each, int) else each.data.ptr for each in given)
            launch = Launch(name, (blocks,), threads, shared_bytes, arguments)
            kernel = BoundKernel(self.context.load(cubin, name), launch, last=last)
            kernel(self.cupy.cuda.get_current_stream().ptr)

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
    arch = Arch(f"sm_{found['major']}{found['minor']}", found["sharedMemPerBlockOptin"])
    return Device(cupy, found["name"].decode(), arch, found["l2CacheSize"])


def present_arch() -> Arch:
    """The GPU's. With none, work goes on as far as it can, so that bad input is still named."""
    try:
        return current_device().arch
    except UnavailableError:
        return ROOMIEST


def _no_gpu(cause: str) -> UnavailableError:
    return UnavailableError(
        f"no GPU: {cause}.\nOf the commands, only `verify` and `bench` need one."
    )
