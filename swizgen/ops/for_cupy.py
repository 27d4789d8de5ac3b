"""The array functions for CuPy."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np

from swizgen.errors import InputError
from swizgen.ops.calls import Choice, explain_call, run_call
from swizgen.ops.strided import (
    check_axes,
    check_scale,
    conversion_types,
    launch_copy,
    must_scale_first,
    require_like,
)
from swizgen.runtime.arrays import CuPyArrays, type_name


class _Library(CuPyArrays):
    """This adds to the CuPy adapter the methods that `run_call` needs."""

    def copy(self, x: Any, out: Any) -> Any:
        return permute(x, tuple(range(x.ndim)), out, None, None)

    def broadcast(self, x: Any, shape: Sequence[int]) -> Any:
        return cupy.broadcast_to(x, shape)

    def view(self, x: Any) -> tuple[Any, ...]:
        if not isinstance(x, cupy.ndarray):
            raise InputError(f"every array must be CuPy's, as the first is, not a {type_name(x)}.")
        return x.shape, x.strides, x.dtype, x.data.device_id if x.size else None, x.data.ptr % 16


_LIBRARY = _Library()


def permute(x: Any, axes: Sequence[int], out: Any, dtype: Any, scale: float | None) -> Any:
    axes, scale = check_axes(axes, x.ndim), check_scale(scale)
    sizes, memory, source = x.shape, x.data, x.dtype
    shape = tuple([sizes[axis] for axis in axes])
    target = source if dtype is None else _parse_dtype(dtype)
    ordinal, first, strides = _LIBRARY.device(x), None, None
    if out is None:
        out = _LIBRARY.empty(shape, target, x)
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
    launch_copy(request, memory.ptr, out.data.ptr, scale, _LIBRARY.stream(ordinal))
    return out


def call(family: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Any:
    _require_array(out)
    return run_call(_LIBRARY, family, inputs, options, out)


def explain(family: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Choice:
    _require_array(out)
    return explain_call(_LIBRARY, family, inputs, options, out)


def _require_array(out: Any) -> None:
    """Check `out`. The inputs are checked by `view`."""
    if out is not None and not isinstance(out, cupy.ndarray):
        raise InputError(f"out must be a CuPy array, as the inputs are, not {type(out).__name__}.")


@cache
def _scaling(source: Any, target: Any) -> tuple[bool, Any]:
    """Return whether to scale before converting, and the type to which CuPy rounds the scale."""
    first = must_scale_first(target)
    conversion_types(source, target, first)  # refuses a type that has no arithmetic
    return first, (source if first else target).type


def _parse_dtype(dtype: Any) -> Any:
    try:
        return _require_cupy_dtype(np.dtype(dtype))
    except (TypeError, ValueError):
        raise InputError(f"dtype must be one of CuPy's, as x is, not {dtype!r:.60}.") from None


@cache
def _require_cupy_dtype(dtype: Any) -> Any:
    """Raise ValueError for a type that CuPy's arrays cannot have."""
    return cupy.ndarray(0, dtype).dtype
