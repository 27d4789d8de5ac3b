"""CuPy in, CuPy out."""

import sys
from functools import cache
from typing import Any

import cupy
import numpy as np

from swizgen.errors import InputError
from swizgen.ops import calls
from swizgen.ops.choice import Choice
from swizgen.ops.conversions import conversion, scales_first
from swizgen.ops.memory import require_like
from swizgen.ops.moves import enqueue


def move(x: Any, axes: tuple[int, ...], out: Any, dtype: Any, scale: float | None) -> Any:
    sizes, memory, source = x.shape, x.data, x.dtype
    shape, target = tuple([sizes[axis] for axis in axes]), source if dtype is None else _type(dtype)
    ordinal, first, strides = memory.device_id, None, None
    if out is None:
        out = empty(shape, target, x)
    elif not isinstance(out, cupy.ndarray):
        raise InputError(f"out must be a CuPy array, as x is, not a {type(out).__name__}.")
    else:
        require_like("shape", out.shape, shape)
        require_like("dtype", out.dtype, target)
        require_like("device", out.data.device_id if out.size else ordinal, ordinal)
        strides = out.strides
    if scale is not None:
        first, rounded = _scaling(source, target)
        scale = float(rounded(scale).real)
    request = sizes, x.strides, axes, strides, True, source, target, first, ordinal
    enqueue(request, memory.ptr, out.data.ptr, scale, cupy.cuda.get_current_stream(ordinal).ptr)
    return out


def call(family: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Any:
    _require_array(out)
    return calls.run(sys.modules[__name__], family, inputs, options, out)


def explain(family: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Choice:
    _require_array(out)
    return calls.explain(sys.modules[__name__], family, inputs, options, out)


def _require_array(out: Any) -> None:
    """`view` checks the inputs."""
    if out is not None and not isinstance(out, cupy.ndarray):
        raise InputError(f"out must be a CuPy array, as the inputs are, not {type(out).__name__}.")


def copy(x: Any, out: Any) -> Any:
    return move(x, tuple(range(x.ndim)), out, None, None)


def view(x: Any) -> tuple[Any, ...]:
    if not isinstance(x, cupy.ndarray):
        found = f"{type(x).__module__}.{type(x).__name__}"
        raise InputError(f"every array must be CuPy's, as the first is, not a {found}.")
    return x.shape, x.strides, x.dtype, x.data.device_id if x.size else None, x.data.ptr % 16


def address(x: Any) -> int:
    return int(x.data.ptr)


def device(x: Any) -> int:
    return int(x.data.device_id if x.size else cupy.cuda.runtime.getDevice())


def stream(ordinal: int) -> int:
    return int(cupy.cuda.get_current_stream(ordinal).ptr)


def kept(temporary: Any) -> Any:
    """CuPy has no pool for a graph, so memory that one will write must never go back to it."""
    current = cupy.cuda.get_current_stream(device(temporary))
    if current.ptr and current.is_capturing():
        _captured.append(temporary)
    return temporary


_captured: list[Any] = []

result_type = cache(np.dtype)


@cache
def _scaling(source: Any, target: Any) -> tuple[bool, Any]:
    """Whether to scale first, and the type to which CuPy would round a number to multiply by it."""
    first = scales_first(target)
    conversion(source, target, first)  # refuses a type that has no arithmetic
    return first, (source if first else target).type


def _type(dtype: Any) -> Any:
    try:
        return _held(np.dtype(dtype))
    except (TypeError, ValueError):
        raise InputError(f"dtype must be one of CuPy's, as x is, not {dtype!r:.60}.") from None


@cache
def _held(dtype: Any) -> Any:
    """Raises ValueError for a type that CuPy's arrays cannot have."""
    return cupy.ndarray(0, dtype).dtype


def empty(shape: tuple[int, ...], dtype: Any, x: Any) -> Any:
    if x.data.device_id == cupy.cuda.runtime.getDevice():
        return cupy.ndarray(shape, dtype)
    with x.device:
        return cupy.ndarray(shape, dtype)
