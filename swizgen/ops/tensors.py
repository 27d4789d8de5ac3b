"""Launching on tensors whose memory holds their values, with nothing watching."""

from collections.abc import Sequence
from functools import lru_cache
from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from swizgen.arch import SECTOR
from swizgen.arithmetic import normalize_axes
from swizgen.errors import InputError
from swizgen.kernels.move.problem import dense_strides
from swizgen.ops.conversions import scales_first
from swizgen.ops.memory import REMEMBERED
from swizgen.ops.moves import enqueue, prepare
from swizgen.runtime.arrays import Shape, TorchArrays
from swizgen.runtime.driver import BoundKernel

PLAIN = Tensor, torch.nn.Parameter

# What torch.compile's own code allocates with. It skips the dispatcher, and takes half the time.
_empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda


def move_quickly(x: Tensor, axes: Sequence[int], dtype: Any, scale: Any) -> Tensor | None:
    """Return the result of the usual call, in less host time than PyTorch's own takes.

    That is a move of an ordinary tensor on the current device, which nothing is recording. Any
    other call gives None, and is left to the full checks, which say what is wrong with a bad one.
    """
    if (
        type(x) not in PLAIN
        or (x.requires_grad and torch.is_grad_enabled())
        or not x.is_cuda
        or x.is_conj()
        or x.is_neg()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or not (scale is None or type(scale) is float)
    ):
        return None
    try:
        source, device = x.data_ptr(), x.get_device()
        layout = x.shape, x.stride(), tuple(map(index, axes[:])), x.dtype
        found = _prepare_quickly(*layout, dtype, scale is not None, device, source % SECTOR)
    except (KeyError, RuntimeError, TypeError):  # no storage, or axes that are not integers
        return None
    if not (found and source) or device != torch._C._cuda_getDevice():
        return None
    kernel, shape, strides, dtype = found
    out = _empty_on_current_device(shape, strides, dtype)
    if (target := out.data_ptr()) % SECTOR:
        return None
    kernel(
        torch._C._cuda_getCurrentRawStream(device), source, target, 1.0 if scale is None else scale
    )
    return out


@lru_cache(REMEMBERED)
def _prepare_quickly(
    shape: Shape,
    strides: Shape,
    axes: Shape,
    source: torch.dtype,
    dtype: Any,
    is_scaled: bool,
    device: int,
    skew: int,
) -> tuple[BoundKernel, Shape, Shape, torch.dtype] | None:
    """Return the kernel for a new array that starts a sector, and that array's form."""
    order, target = normalize_axes(axes, len(shape)), source if dtype is None else dtype
    if order is None or not isinstance(target, torch.dtype) or str(source).startswith("torch.q"):
        return None
    first = scales_first(target) if is_scaled else None
    prepared = prepare((shape, strides, order, None, False, source, target, first, device), skew, 0)
    moved = tuple(shape[axis] for axis in order)
    return prepared and (prepared.kernel, moved, dense_strides(moved, 1), target)


def moved_empty(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: object) -> Tensor:
    sizes = x.shape
    shape = [sizes[axis] for axis in axes]
    return x.new_empty(shape) if dtype is x.dtype else x.new_empty(shape, dtype=dtype)


def move_new(
    x: Tensor, axes: Sequence[int], dtype: torch.dtype, scale: float | None, first: bool
) -> Tensor:
    if scale is None and (out := move_quickly(x, axes, dtype, None)) is not None:
        return out
    move_into(x, axes, out := moved_empty(x, axes, dtype), scale, first)
    return out


def move_into(
    x: Tensor, axes: Sequence[int], out: Tensor, scale: float | None, first: bool
) -> None:
    device, order = x.get_device(), None if scale is None else first
    request = (
        x.shape,
        x.stride(),
        tuple(axes),
        out.stride(),
        False,
        x.dtype,
        out.dtype,
        order,
        device,
    )
    enqueue(request, x.data_ptr(), out.data_ptr(), scale, LIBRARY.stream(device))


class _Library(TorchArrays):
    """With what else `calls.run` asks of a library."""

    def copy(self, x: Tensor, out: Tensor | None) -> Tensor:
        out = x.new_empty(x.shape) if out is None else out
        move_into(x, range(x.ndim), out, None, False)
        return out

    def view(self, x: Tensor) -> tuple[Any, ...]:
        start = x.data_ptr()
        if x.numel() and not start:
            raise InputError("a tensor has no memory of its own.")
        return tuple(x.shape), self.byte_strides(x), x.dtype, x.get_device(), start % 16


LIBRARY = _Library()
