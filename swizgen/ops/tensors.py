"""Launching on tensors whose memory holds their values, with nothing watching."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from swizgen.errors import InputError
from swizgen.ops.moves import enqueue


def moved_empty(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: object) -> Tensor:
    sizes = x.shape
    shape = [sizes[axis] for axis in axes]
    return x.new_empty(shape) if dtype is x.dtype else x.new_empty(shape, dtype=dtype)


def move_new(
    x: Tensor, axes: Sequence[int], dtype: torch.dtype, scale: float | None, first: bool
) -> Tensor:
    out = moved_empty(x, axes, dtype)
    _launch(x, axes, out, None, scale, first)
    return out


def move_into(
    x: Tensor, axes: Sequence[int], out: Tensor, scale: float | None, first: bool
) -> None:
    _launch(x, axes, out, out.stride(), scale, first)


def _launch(
    x: Tensor, axes: Sequence[int], out: Tensor, strides: object, scale: float | None, first: bool
) -> None:
    ordinal, order = x.get_device(), None if scale is None else first
    request = x.shape, x.stride(), tuple(axes), strides, False, x.dtype, out.dtype, order, ordinal
    enqueue(request, x.data_ptr(), out.data_ptr(), scale, stream(ordinal))


# The rest is what `calls.run` asks of a library.


def copy(x: Tensor, out: Tensor | None) -> Tensor:
    out = x.new_empty(x.shape) if out is None else out
    move_into(x, range(x.ndim), out, None, False)
    return out


def view(x: Tensor) -> tuple[Any, ...]:
    size, start = x.itemsize, x.data_ptr()
    if x.numel() and not start:
        raise InputError("a tensor has no memory of its own.")
    return (
        tuple(x.shape),
        tuple([s * size for s in x.stride()]),
        x.dtype,
        x.get_device(),
        start % 16,
    )


address, device = Tensor.data_ptr, Tensor.get_device


def stream(ordinal: int) -> int:
    return int(torch._C._cuda_getCurrentRawStream(ordinal))  # the public way makes an object


def empty(shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
    return like.new_empty(shape, dtype=dtype)


def kept(temporary: Tensor) -> Tensor:
    """PyTorch gives a graph a pool of its own, so nothing more is needed."""
    return temporary


def result_type(name: str) -> torch.dtype:
    """Where NumPy gives uint64, PyTorch gives the same bits as int64."""
    return getattr(torch, name.replace("uint64", "int64"))
