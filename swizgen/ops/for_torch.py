"""PyTorch in, PyTorch out.

Autograd, torch.compile and tracers see a custom operator. Where none is watching, the call goes
round the dispatcher, which would cost more than all the rest of it.
"""

import sys
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from swizgen.errors import InputError
from swizgen.kernels.call import Call
from swizgen.layout.dtypes import ARRAY_NAMES
from swizgen.ops.arrays import enqueue, require_like
from swizgen.ops.calls import call_of, result_shape, run
from swizgen.ops.compute import GRADIENTS
from swizgen.ops.conversions import scales_first

_PLAIN = Tensor, torch.nn.Parameter


def move(x: Tensor, axes: tuple[int, ...], out: Any, dtype: Any, scale: float | None) -> Tensor:
    _require_on_gpu("x", x)
    if dtype is None:
        dtype = x.dtype
    elif not isinstance(dtype, torch.dtype):
        raise InputError(f"dtype must be one of PyTorch's, as x is, not {dtype!r:.60}.")
    first = scale is not None and scales_first(dtype)
    watched = torch.compiler.is_compiling() or not _is_plain(x)
    if out is None:
        return (_operator if watched else _new)(x, axes, dtype, scale, first)

    if not isinstance(out, Tensor):
        raise InputError(f"out must be a tensor, as x is, not a {type(out).__name__}.")
    _require_on_gpu("out", out)
    sizes = x.shape
    require_like("shape", tuple(out.shape), tuple([sizes[axis] for axis in axes]))
    require_like("dtype", out.dtype, dtype)
    require_like("device", out.device, x.device)
    if (x.requires_grad or out.requires_grad) and torch.is_grad_enabled():
        raise InputError(
            "gradients cannot flow through out=. Leave it out, or use torch.no_grad()."
        )
    if not torch.compiler.is_compiling() and (out.is_conj() or out.is_neg()):
        raise InputError("out is a conjugated or negated view. Give one that is not.")
    if watched or type(out) not in _PLAIN:
        _operator_into(x, axes, out, scale, first)
    else:
        _into(x, axes, out, scale, first)
        torch.autograd.graph.increment_version(out)
    return out


def call(family: str, design: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Tensor:
    given = [each for each in (*inputs, out) if each is not None]
    for each in given:
        if not isinstance(each, Tensor):
            raise InputError(
                f"every array must be a tensor, as the first is, not a {type(each).__name__}."
            )
        _require_on_gpu("every tensor", each)
    if not torch.compiler.is_compiling() and all(map(_is_plain, given)):
        result: Tensor = run(sys.modules[__name__], family, design, inputs, options, out)
        if out is not None:
            torch.autograd.graph.increment_version(out)
        return result
    present = [each is not None for each in inputs]
    result = _called(family, design, given[: sum(present)], [*present, *options])
    return result if out is None else move(result, tuple(range(result.ndim)), out, None, None)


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


def stream(x: Tensor) -> int:
    return int(torch._C._cuda_getCurrentRawStream(x.get_device()))  # the public way makes an object


def empty(shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
    return like.new_empty(shape, dtype=dtype)


def result_type(name: str) -> torch.dtype:
    """Where NumPy gives uint64, PyTorch gives the same bits as int64."""
    return getattr(torch, name.replace("uint64", "int64"))


def _require_on_gpu(name: str, tensor: Tensor) -> None:
    if not tensor.is_cuda:
        raise InputError(f"{name} must be on a GPU, and is on {tensor.device}. Use {name}.cuda().")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InputError(f"{name} must be an ordinary strided tensor.")


def _is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its values, and nothing records what is done with it."""
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or (
        forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
    ):
        raise InputError("forward-mode derivatives and torch.func are not supported.")
    recorded = tensor.requires_grad and torch.is_grad_enabled()
    traced = torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return type(tensor) in _PLAIN and not (recorded or traced or lazy)


def _empty(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: object) -> Tensor:
    sizes = x.shape
    shape = [sizes[axis] for axis in axes]
    return x.new_empty(shape) if dtype is x.dtype else x.new_empty(shape, dtype=dtype)


def _new(
    x: Tensor, axes: Sequence[int], dtype: torch.dtype, scale: float | None, first: bool
) -> Tensor:
    out = _empty(x, axes, dtype)
    _launch(x, axes, out, None, scale, first)
    return out


def _into(x: Tensor, axes: Sequence[int], out: Tensor, scale: float | None, first: bool) -> None:
    _launch(x, axes, out, out.stride(), scale, first)


def _launch(
    x: Tensor, axes: Sequence[int], out: Tensor, strides: object, scale: float | None, first: bool
) -> None:
    ordinal, order = x.get_device(), None if scale is None else first
    request = x.shape, x.stride(), tuple(axes), strides, False, x.dtype, out.dtype, order, ordinal
    enqueue(request, x.data_ptr(), out.data_ptr(), scale, stream(x))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.axes, _, ctx.scale, ctx.first = inputs
    ctx.dtype = x.dtype


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """The same steps in the opposite order."""
    back = sorted(range(len(ctx.axes)), key=ctx.axes.__getitem__)
    if gradient.is_complex() and not ctx.dtype.is_complex:
        gradient = gradient.real
    return _operator(gradient, back, ctx.dtype, ctx.scale, not ctx.first), None, None, None, None


# The operator takes only the inputs that are there. Its `flags` say which, then give the options.


def _spread(call: Call, given: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    """With None put back for each input that is not there."""
    rest = iter(given)
    return [next(rest) if there else None for there in flags[: len(call.inputs)]]


def _call_new(family: str, design: str, inputs: list[Tensor], flags: list[bool]) -> Tensor:
    call = call_of(family, design, inputs[0].dtype)
    arrays, options = _spread(call, inputs, flags), tuple(flags[len(call.inputs) :])
    result: Tensor = run(sys.modules[__name__], family, design, arrays, options, None)
    return result


def _call_empty(family: str, design: str, inputs: list[Tensor], flags: list[bool]) -> Tensor:
    call = call_of(family, design, inputs[0].dtype)
    shape, _ = result_shape(call, _spread(call, [each.shape for each in inputs], flags))
    return empty(shape, result_type(ARRAY_NAMES[call.out.dtype.name]), inputs[0])


def _remember_call(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.family, design, tensors, ctx.flags = inputs
    ctx.call = call_of(ctx.family, design, tensors[0].dtype)
    ctx.needed = _spread(ctx.call, [each.requires_grad for each in tensors], ctx.flags)
    ctx.save_for_backward(output, *tensors)


def _call_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    if ctx.family not in GRADIENTS:
        raise InputError(f"{ctx.family} has no gradient.")
    result, *tensors = ctx.saved_tensors
    arguments = *_spread(ctx.call, tensors, ctx.flags), *ctx.flags[len(ctx.call.inputs) :]
    found = GRADIENTS[ctx.family](gradient, result, ctx.needed, *arguments)
    return None, None, list(compress(found, ctx.flags)), None


_called = torch.library.custom_op("swizgen::call", _call_new, mutates_args=())
_called.register_fake(_call_empty)
_called.register_autograd(_call_backward, setup_context=_remember_call)

_operator = torch.library.custom_op("swizgen::permute", _new, mutates_args=())
_operator.register_fake(_empty)
_operator.register_autograd(_backward, setup_context=_remember)
_operator_into = torch.library.custom_op("swizgen::permute_into", _into, mutates_args=("out",))
