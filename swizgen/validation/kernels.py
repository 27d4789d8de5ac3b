"""Check a kernel's results on random inputs.

Arrays have guard bytes, and outputs start poisoned. A copy must equal NumPy's bit for bit.
Arithmetic must agree with float64 to within rounding.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from swizgen.arch import VECTOR_BYTES
from swizgen.arithmetic import Array, ceil_div
from swizgen.errors import missing_extra_error
from swizgen.kernels.call import Call, Operand
from swizgen.kernels.plan import Case, Plan
from swizgen.layout.dtypes import ARRAY_NAMES, DType
from swizgen.runtime.device import Device

_GUARD_BYTES = 4096
BATCH = 3  # matrices, where a case has a batch

# For each element size, a type that NumPy, CuPy and PyTorch all copy bit for bit.
BITS_DTYPES = {1: "int8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}

_MAX_ULPS = 8  # the error allowed in a sum, relative to the sum of its terms' magnitudes

_EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}
_MIN_FP16 = 2**-24  # the spacing of subnormal float16 values


def random_bytes(count: int) -> Array:
    words = np.random.default_rng().integers(2**64, size=ceil_div(count, 8), dtype=np.uint64)
    return words.view(np.uint8)[:count]


def check_case(device: Device, kernel: Callable[..., Any], plan: Plan, case: Case) -> str | None:
    """Return what the plan's `kernel` gets wrong on `case`, or None."""
    if plan.call.moves_bits:
        return check_copy(device, kernel, plan.reference, case, plan.dtype.bytes)
    return check_call(device, kernel, plan.reference, plan.call, case)


def check_copy(
    device: Device,
    kernel: Callable[..., object],
    reference: Callable[[Array], Array],
    case: Case,
    itemsize: int,
) -> str | None:
    """Return what `kernel(x, out=out)` gets wrong on `case`, or None if every bit is right.

    The output starts as the complement of the answer, so an unwritten bit cannot pass.
    """
    x = random_bytes(prod(case.shape) * itemsize).view(BITS_DTYPES[itemsize]).reshape(case.shape)
    expected = np.ascontiguousarray(reference(x))
    source = _Guarded(device, x, case.input_skew)
    result = _Guarded(device, _complement(expected), case.output_skew)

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


def _complement(answer: Array) -> Array:
    """Return the answer with every bit flipped, as the initial value of an output."""
    return (~_bytes(answer)).view(answer.dtype).reshape(answer.shape)


class _Guarded:
    """A guarded array is a copy on the device, with random bytes on each side."""

    def __init__(self, device: Device, host: Array, skew: int) -> None:
        self.host = host
        self.before = random_bytes(_GUARD_BYTES + skew * host.itemsize)
        self.after = random_bytes(_GUARD_BYTES)
        self.buffer = device.cupy.asarray(np.concatenate([self.before, _bytes(host), self.after]))
        start = self.buffer.data + len(self.before)
        self.array: Any = device.cupy.ndarray(host.shape, host.dtype, start)

    def read(self) -> tuple[Array, bool]:
        """Return the array's current bytes, and whether the guards are intact."""
        before, content, after = np.split(self.buffer.get(), [len(self.before), -len(self.after)])
        return content, np.array_equal(before, self.before) and np.array_equal(after, self.after)

    def is_intact(self) -> bool:
        content, guarded = self.read()
        return guarded and np.array_equal(content, _bytes(self.host))


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def check_call(
    device: Device,
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    call: Call,
    case: Case,
) -> str | None:
    """Return what `kernel` gets wrong on `case`, or None.

    Rounding error could hide a lost term, so it also runs on small integers, which are exact.
    """
    options = {option: option in case.extras for option in call.options}
    for integral in (False, True):
        inputs = random_inputs(call, case, integral)
        expected, tolerance = compute_expected(np, reference, call, inputs, options)
        answer = np.asarray(expected).astype(numpy_dtype(call.out.dtype))
        result = _Guarded(device, _complement(answer), case.output_skew)
        present = (each for each in call.inputs if each.name in inputs)
        placed = {each.name: _upload(device, each, inputs[each.name], case) for each in present}

        kernel(**{name: array for name, (array, _) in placed.items()}, out=result.array, **options)

        if not all(each.is_intact() for _, each in placed.values()):
            return "it changed an input"
        content, guarded = result.read()
        if not guarded:
            return "it wrote outside the output"
        found = content.view(answer.dtype).reshape(answer.shape)
        right = found == answer if integral else is_close(found, expected, tolerance)
        if not right.all():
            first = np.unravel_index(np.argmin(right), answer.shape)
            where = f"element {tuple(map(int, first))} of the output"
            return f"{where} is {found[first]}, and should be {answer[first]}"
    return None


def random_inputs(call: Call, case: Case, integral: bool = False) -> dict[str, Array]:
    rng, sizes = np.random.default_rng(), dict(zip(call.sizes, case.shape, strict=True))
    inputs = {}
    for operand in call.inputs:
        dtype = numpy_dtype(operand.dtype)
        shape = tuple(dim if isinstance(dim, int) else sizes[dim] for dim in operand.shape)
        shape = (BATCH, *shape) if f"{operand.name}_batch" in case.extras else shape
        if operand.optional and operand.name not in case.extras:
            continue
        if dtype.name not in _EPSILONS:
            limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            values = rng.integers(*limits, shape, dtype, endpoint=True)
        elif integral:
            values = rng.integers(-4, 4, shape, np.int8, endpoint=True)
        else:
            values = rng.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32)
            values /= 16  # so that a long sum of fp16 stays finite
        inputs[operand.name] = values.astype(dtype, copy=False)
    return inputs


def compute_expected(
    library: Any,
    reference: Callable[..., Any],
    call: Call,
    inputs: Mapping[str, Any],
    options: Mapping[str, bool],
) -> tuple[Any, Any]:
    """Return the result in float64 and each element's tolerance, which is None for integers."""
    epsilon = _EPSILONS.get(ARRAY_NAMES[call.out.dtype.name])
    if epsilon is None:
        return reference(library, **inputs, **options), None
    wide = {name: array.astype("float64") for name, array in inputs.items()}
    expected = reference(library, **wide, **options)
    magnitudes = reference(library, **{name: abs(array) for name, array in wide.items()}, **options)
    accumulation = _MAX_ULPS * min(epsilon, _EPSILONS["float32"]) * magnitudes
    underflow = _MIN_FP16 if call.out.dtype.name == "f16" else 0
    return expected, accumulation + epsilon * abs(expected) + underflow


def is_close(found: Any, expected: Any, tolerance: Any) -> Any:
    """Compare element by element. A NaN always fails."""
    if tolerance is None:
        return found == expected
    return abs(found.astype("float64") - expected) <= tolerance


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.name == "bf16":
        try:
            import ml_dtypes  # noqa: F401 (it gives NumPy the type)
        except ImportError:
            raise missing_extra_error("ml_dtypes, which gives CuPy bfloat16,") from None
    return np.dtype(ARRAY_NAMES[dtype.name])


def _upload(device: Device, operand: Operand, values: Array, case: Case) -> tuple[Any, _Guarded]:
    """Copy `values` to the device, with the order and pitch that `case` gives. Gaps hold NaN."""
    by_columns = f"{operand.name}_by_columns" in case.extras
    rows = stored = values.swapaxes(-1, -2) if by_columns else values
    if f"{operand.name}_pitch" in case.extras:
        vector = operand.dtype.elements_in(VECTOR_BYTES)
        gap = vector - rows.shape[-1] % vector  # so that every row starts aligned
        stored = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, gap)], constant_values=np.nan)
    guarded = _Guarded(device, np.ascontiguousarray(stored), case.input_skew)
    array = guarded.array[..., : rows.shape[-1]]
    return array.swapaxes(-1, -2) if by_columns else array, guarded
