"""What a kernel is timed against: a device copy, and the same operation in CuPy and in PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from swizgen.kernels.plan import Case, Plan
from swizgen.runtime.compiler import load_library
from swizgen.runtime.device import Device
from swizgen.validation.kernels import (
    BITS_DTYPES,
    compute_expected,
    is_close,
    numpy_dtype,
    random_bytes,
    random_inputs,
)

Thunk = Callable[[], Any]

# A baseline may round as TF32 does. It only has to be computing the same thing.
_BASELINE_TOLERANCE = 2**13


@dataclass(frozen=True)
class BenchmarkCase:
    """A benchmark case is one problem, with random inputs on the device."""

    arguments: Mapping[str, Any]  # the keywords of a call of an emitted launcher
    baselines: Mapping[str, Thunk]  # PyTorch is there if it is installed with CUDA
    is_correct: Callable[[Thunk], bool]
    bytes_moved: int  # bytes read and written, at the least
    flops: int = 0


def make_device_copy(device: Device, bytes_moved: int) -> Thunk:
    """Return a device-to-device copy that reads and writes so many bytes in all."""
    source = device.cupy.asarray(random_bytes(max(bytes_moved // 2, 1)))
    target = device.cupy.empty_like(source)
    return partial(target.data.copy_from_device_async, source.data, source.nbytes)


def make_benchmark_case(device: Device, plan: Plan, shape: tuple[int, ...]) -> BenchmarkCase:
    return (_copy_case if plan.call.moves_bits else _arithmetic_case)(device.cupy, plan, shape)


def _copy_case(cupy: Any, plan: Plan, shape: tuple[int, ...]) -> BenchmarkCase:
    reference = plan.reference
    x = cupy.empty(shape, BITS_DTYPES[plan.dtype.bytes])
    x.set(random_bytes(x.nbytes).view(x.dtype).reshape(shape))
    expected = reference(x).copy(order="C")
    out = cupy.empty_like(expected)
    baselines: dict[str, Thunk] = {"CuPy": lambda: cupy.copyto(out, reference(x))}
    if torch := _import_torch():
        torch_x, torch_out = torch.from_dlpack(x), torch.from_dlpack(out)
        baselines["PyTorch"] = lambda: torch_out.copy_(reference(torch_x))

    def is_correct(launch: Thunk) -> bool:
        cupy.invert(expected.view("uint8"), out=out.view("uint8"))
        launch()
        return bool(cupy.array_equal(out.view("uint8"), expected.view("uint8")))

    return BenchmarkCase({"x": x, "out": out}, baselines, is_correct, 2 * x.nbytes)


def _arithmetic_case(cupy: Any, plan: Plan, shape: tuple[int, ...]) -> BenchmarkCase:
    call, sizes = plan.call, dict(zip(plan.call.sizes, shape, strict=True))
    if call.uses_cublas:
        load_library("cublas", "cuBLAS")
    out_shape = [sizes.get(str(dim), dim) for dim in call.out.shape]
    out = cupy.empty(out_shape, numpy_dtype(call.out.dtype))
    inputs = {name: cupy.asarray(x) for name, x in random_inputs(call, Case(shape)).items()}
    expected, tolerance = compute_expected(cupy, plan.reference, call, inputs, {})
    in_cupy = call.baselines.get("CuPy", plan.reference)
    baselines: dict[str, Thunk] = {"CuPy": partial(in_cupy, cupy, **inputs)}
    if "PyTorch" in call.baselines and (torch := _import_torch()):
        tensors = {name: torch.from_dlpack(array) for name, array in inputs.items()}
        baselines["PyTorch"] = partial(call.baselines["PyTorch"], torch, **tensors)

    def is_correct(launch: Thunk) -> bool:
        if launch in baselines.values():
            found = launch()
            found = cupy.from_dlpack(found.double() if hasattr(found, "double") else found)
            if tolerance is None:
                return True
            return bool(is_close(found, expected, tolerance * _BASELINE_TOLERANCE).all())
        out.reshape(-1).view("uint8").fill(0xFF)
        return bool(is_close(launch(), expected, tolerance).all())

    bytes_moved = sum(array.nbytes for array in (*inputs.values(), out))
    flops = call.evaluate(call.flops, {size.lstrip("*"): value for size, value in sizes.items()})
    return BenchmarkCase({**inputs, "out": out}, baselines, is_correct, bytes_moved, flops)


def _import_torch() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None
