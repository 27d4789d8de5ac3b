"""Array functions for CuPy and PyTorch. docs/reference/ops.md describes them."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from swizgen.errors import InputError
from swizgen.runtime.arrays import type_name

if TYPE_CHECKING:
    from swizgen.ops.calls import Choice

__all__ = ["convolve2d", "copy", "explain_matmul", "matmul", "permute", "sum", "transpose"]

ArrayT = TypeVar("ArrayT")


def permute(
    x: ArrayT,
    axes: Sequence[int],
    out: ArrayT | None = None,
    *,
    dtype: Any = None,
    scale: float | None = None,
) -> ArrayT:
    """Return `x` with its axes in that order, in `out` or in a new contiguous array.

    `x` is a CuPy array or a CUDA tensor with any strides. The work is enqueued on the current
    stream of its device. Elements are converted to `dtype`, and multiplied by `scale`, on the way.
    """
    result: ArrayT = _backend_for(x).permute(x, axes, out, dtype, scale)
    return result


def transpose(
    x: ArrayT, out: ArrayT | None = None, *, dtype: Any = None, scale: float | None = None
) -> ArrayT:
    """Swap the last two axes, as `permute` would. Any axes before them are a batch."""
    library, rank = _backend_for(x), _rank(x)
    if rank < 2:
        raise InputError(f"x must have two dimensions or more, not {rank}.")
    axes = (*range(rank - 2), rank - 1, rank - 2)
    result: ArrayT = library.permute(x, axes, out, dtype, scale)
    return result


def copy(
    x: ArrayT, out: ArrayT | None = None, *, dtype: Any = None, scale: float | None = None
) -> ArrayT:
    """Copy `x`, as `permute` would with the axes unchanged."""
    result: ArrayT = _backend_for(x).permute(x, tuple(range(_rank(x))), out, dtype, scale)
    return result


def sum(x: ArrayT, out: ArrayT | None = None) -> ArrayT:
    """Return the sum of all of `x`, as an array with no axes. It is the same on every run.

    fp16 and bf16 are accumulated in fp32 and rounded once, and integers and bools in 64 bits.
    """
    result: ArrayT = _backend_for(x).call("sum", (x,), (), out)
    return result


def matmul(
    a: ArrayT,
    b: ArrayT,
    out: ArrayT | None = None,
    *,
    bias: ArrayT | None = None,
    relu: bool = False,
) -> ArrayT:
    """Return `a @ b` for matrices of one type, accumulated in fp32.

    As in `torch.matmul`, leading axes are a batch and are broadcast, and either may be a vector.
    float16 and bfloat16 use the tensor cores, and are rounded once. float32 is in full fp32.
    `bias` is added to each row, and then `relu` clamps negative values to zero, in the same kernel.
    """
    library, (x, y, written, axes) = _backend_for(a, "a"), _as_matrices(a, b, out, bias)
    product = library.call("matmul", (x, y, bias), (bool(relu),), written)
    result: ArrayT = out if out is not None else product.squeeze(axes) if axes else product
    return result


def explain_matmul(a: Any, b: Any, out: Any = None) -> "Choice":
    """Return the kernel that `matmul` launches for these arrays, and why. It runs nothing."""
    library, (a, b, out, _) = _backend_for(a, "a"), _as_matrices(a, b, out, None)
    choice: Choice = library.explain("matmul", (a, b, None), (False,), out)
    return choice


def _as_matrices(a: Any, b: Any, out: Any, bias: Any) -> tuple[Any, Any, Any, tuple[int, ...]]:
    """Return views in which a vector is a matrix, and the axes that the result gains by that."""
    axes: tuple[int, ...] = ()
    is_vector = getattr(b, "ndim", None) == 1
    if is_vector and bias is None and a.ndim > 1 and _can_swap(a, b):
        a, b = b, a.swapaxes(-1, -2)  # the kernels are far faster on one row than on one column
    elif is_vector:
        b, axes = b[:, None], (-1,)
        out = out[..., None] if hasattr(out, "ndim") else out
    if a.ndim == 1:
        a, axes = a[None], (-2, *axes)
        out = out[..., None, :] if getattr(out, "ndim", 0) else out
    return a, b, out, axes


def _can_swap(a: Any, b: Any) -> bool:
    """Say whether they fit together. If not, the error must name them as they were given."""
    return bool(
        a.shape[-1] == b.shape[0] and a.dtype == b.dtype and _backend_for(a) is _backend_for(b, "b")
    )


def convolve2d(x: ArrayT, w: ArrayT, out: ArrayT | None = None) -> ArrayT:
    """Return `scipy.signal.convolve2d(x, w, mode="same")` on the last two axes of `x`.

    Both are float32. The dimensions of the filter `w` are odd, and at most 15.
    """
    result: ArrayT = _backend_for(x).call("convolve2d", (x, w), (), out)
    return result


def _backend_for(x: object, name: str = "x") -> Any:
    """Return the module for `x`'s library, which the caller must already have imported."""
    if isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ())):
        import swizgen.ops.operators as for_torch  # this form of import is the fastest

        return for_torch
    if isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ())):
        import swizgen.ops.for_cupy as for_cupy

        return for_cupy
    found = type_name(x)
    fix = f"Put it on the GPU first, as with cupy.asarray({name})."
    if found.startswith("torch.fx"):
        fix = "To trace past it, call it in a function that has @torch.fx.wrap."
    raise InputError(f"{name} must be a CuPy array or a CUDA tensor, not a {found}.\n{fix}")


def _rank(x: Any) -> int:
    return int(x.ndim)
