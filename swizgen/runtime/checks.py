"""Checking a kernel on random inputs, in arrays that have guards and start poisoned.

A move must equal NumPy's bit for bit. Arithmetic must agree with float64 to within rounding.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from swizgen.arch import VECTOR_BYTES
from swizgen.arithmetic import Array
from swizgen.errors import missing_extra_error
from swizgen.kernels.launch import Call, Operand
from swizgen.kernels.plan import Case
from swizgen.layout.dtypes import ARRAY_NAMES, DType
from swizgen.runtime.device import Device

GUARD_BYTES = 4096

# For each element size, a type that NumPy, CuPy and PyTorch all copy bit for bit.
CARRIERS = {1: "int8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}

ROUNDINGS = 8  # how far a result may be off, in units of the last place of its terms' magnitudes

_EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}
_LEAST_HALF = 2**-24  # below the normal float16s, the last place shrinks no further


def random_bytes(count: int) -> Array:
    words = np.random.default_rng().integers(2**64, size=-(-count // 8), dtype=np.uint64)
    return words.view(np.uint8)[:count]


def find_move_fault(
    device: Device,
    kernel: Callable[..., object],
    reference: Callable[[Array], Array],
    case: Case,
    itemsize: int,
) -> str | None:
    """What `kernel(x, out=out)` gets wrong on `case`; None if every bit is right.

    The output starts as the complement of the answer, so an unwritten bit cannot pass.
    """
    x = random_bytes(prod(case.shape) * itemsize).view(CARRIERS[itemsize]).reshape(case.shape)
    expected = np.ascontiguousarray(reference(x))
    source = Guarded(device, x, case.input_skew)
    result = Guarded(device, complement(expected), case.output_skew)

    kernel(source.array, out=result.array)

    out, guarded = result.read()
    if not guarded:
        return "it wrote outside the arrays"
    if not source.is_intact():
        return "it changed its input"
    if (wrong := out != _bytes(expected)).any():
        first = np.unravel_index(wrong.argmax() // itemsize, expected.shape)
        return f"element {tuple(map(int, first))} of the output is wrong"
    return None


def complement(answer: Array) -> Array:
    """Every bit flipped, for an output to start as."""
    return (~_bytes(answer)).view(answer.dtype).reshape(answer.shape)


class Guarded:
    """A copy of a host array on the device, with random bytes on each side."""

    def __init__(self, device: Device, host: Array, skew: int) -> None:
        self.host = host
        self.before = random_bytes(GUARD_BYTES + skew * host.itemsize)
        self.after = random_bytes(GUARD_BYTES)
        self.buffer = device.cupy.asarray(np.concatenate([self.before, _bytes(host), self.after]))
        start = self.buffer.data + len(self.before)
        self.array: Any = device.cupy.ndarray(host.shape, host.dtype, start)

    def read(self) -> tuple[Array, bool]:
        """The array's bytes now, and whether the guards are intact."""
        before, content, after = np.split(self.buffer.get(), [len(self.before), -len(self.after)])
        return content, np.array_equal(before, self.before) and np.array_equal(after, self.after)

    def is_intact(self) -> bool:
        content, guarded = self.read()
        return guarded and np.array_equal(content, _bytes(self.host))


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def find_call_fault(
    device: Device,
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    call: Call,
    case: Case,
) -> str | None:
    """What `kernel` gets wrong on `case`; None if nothing.

    Rounding could hide a lost term. So it also runs on small whole numbers, where there is none.
    """
    options = {option: option in case.extras for option in call.options}
    for whole in (False, True):
        inputs = random_inputs(call, case, whole)
        expected, allowed = expectation(np, reference, call, inputs, options)
        answer = np.asarray(expected).astype(array_type(call.out.dtype))
        result = Guarded(device, complement(answer), case.output_skew)
        placed = {
            o.name: _placed(device, o, inputs[o.name], case)
            for o in call.inputs
            if o.name in inputs
        }

        kernel(**{name: array for name, (array, _) in placed.items()}, out=result.array, **options)

        if not all(each.is_intact() for _, each in placed.values()):
            return "it changed an input"
        content, guarded = result.read()
        if not guarded:
            return "it wrote outside the output"
        found = content.view(answer.dtype).reshape(answer.shape)
        right = found == answer if whole else is_close(found, expected, allowed)
        if not right.all():
            first = np.unravel_index(np.argmin(right), answer.shape)
            where = f"element {tuple(map(int, first))} of the output"
            return f"{where} is {found[first]}, and should be {answer[first]}"
    return None


def random_inputs(call: Call, case: Case, whole: bool = False) -> dict[str, Array]:
    rng, sizes = np.random.default_rng(), dict(zip(call.sizes, case.shape, strict=True))
    inputs = {}
    for operand in call.inputs:
        dtype = array_type(operand.dtype)
        shape = tuple(side if isinstance(side, int) else sizes[side] for side in operand.shape)
        if operand.optional and operand.name not in case.extras:
            continue
        if dtype.name not in _EPSILONS:
            limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            values = rng.integers(*limits, shape, dtype, endpoint=True)
        elif whole:
            values = rng.integers(-4, 4, shape, np.int8, endpoint=True)
        else:
            values = rng.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32)
            values /= 16  # so that a long sum of fp16 stays finite
        inputs[operand.name] = values.astype(dtype, copy=False)
    return inputs


def expectation(
    library: Any,
    reference: Callable[..., Any],
    call: Call,
    inputs: Mapping[str, Any],
    options: Mapping[str, bool],
) -> tuple[Any, Any]:
    """The result, and how far each element may be from it: None for integers."""
    epsilon = _EPSILONS.get(ARRAY_NAMES[call.out.dtype.name])
    if epsilon is None:
        return reference(library, **inputs, **options), None
    wide = {name: array.astype("float64") for name, array in inputs.items()}
    expected = reference(library, **wide, **options)
    magnitudes = reference(library, **{name: abs(array) for name, array in wide.items()}, **options)
    adding = ROUNDINGS * min(epsilon, _EPSILONS["float32"]) * magnitudes
    return expected, adding + epsilon * abs(expected) + _LEAST_HALF * (call.out.dtype.name == "f16")


def is_close(found: Any, expected: Any, allowed: Any) -> Any:
    """False for a NaN."""
    return (
        found == expected if allowed is None else abs(found.astype("float64") - expected) <= allowed
    )


def array_type(dtype: DType) -> np.dtype[Any]:
    if dtype.name == "bf16":
        try:
            import ml_dtypes  # noqa: F401 (it gives NumPy the type)
        except ImportError:
            raise missing_extra_error("ml_dtypes, which gives CuPy bfloat16,") from None
    return np.dtype(ARRAY_NAMES[dtype.name])


def _placed(device: Device, operand: Operand, values: Array, case: Case) -> tuple[Any, Guarded]:
    """`values` on the device, lying as `case` says. Any gaps hold NaN."""
    by_columns = f"{operand.name}_by_columns" in case.extras
    lines = stored = values.T if by_columns else values
    if f"{operand.name}_pitch" in case.extras:
        vector = operand.dtype.elements_in(VECTOR_BYTES)
        gap = vector - lines.shape[1] % vector  # so that even ragged lines start aligned
        stored = np.pad(lines, ((0, 0), (0, gap)), constant_values=np.nan)
    guarded = Guarded(device, np.ascontiguousarray(stored), case.input_skew)
    array = guarded.array[..., : lines.shape[-1]]
    return array.T if by_columns else array, guarded
