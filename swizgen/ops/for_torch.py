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
from swizgen.layout.dtypes import ARRAY_NAMES
from swizgen.ops.arrays import enqueue, require_like
from swizgen.ops.calls import plan_for, result_shape, run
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


def call(family: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Tensor:
    given = require_arrays(inputs, out)
    if not torch.compiler.is_compiling() and all(map(_is_plain, given)):
        result: Tensor = run(sys.modules[__name__], family, inputs, options, out)
        if out is not None:
            torch.autograd.graph.increment_version(out)
        return result
    present = [each is not None for each in inputs]
    result = _called(
        family, given[: sum(present)], [int(f) for f in (*present, *options)], len(inputs)
    )
    return result if out is None else move(result, tuple(range(result.ndim)), out, None, None)


def require_arrays(inputs: tuple[Any, ...], out: Any) -> list[Tensor]:
    """Those of them that are there."""
    given = [each for each in (*inputs, out) if each is not None]
    for each in given:
        name = "out" if each is out else "input"
        if not isinstance(each, Tensor):
            raise InputError(
                f"{name} must be a tensor, as the first input is, not {type(each).__name__}."
            )
        _require_on_gpu(name, each)
    return given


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
    enqueue(request, x.data_ptr(), out.data_ptr(), scale, stream(ordinal))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.axes, _, ctx.scale, ctx.first = inputs
    ctx.dtype = x.dtype


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """The same steps in the opposite order."""
    back = sorted(range(len(ctx.axes)), key=ctx.axes.__getitem__)
    if gradient.is_complex() and not ctx.dtype.is_complex:
        gradient = gradient.real
    return _operator(gradient, back, ctx.dtype, ctx.scale, not ctx.first), None, None, None, None


# The operator takes only the inputs that are there. Its first `count` flags say which those are,
# and the rest are the options.


def _spread(given: Sequence[Any], present: Sequence[int]) -> list[Any]:
    """With None put back for each input that is not there."""
    rest = iter(given)
    return [next(rest) if there else None for there in present]


def _call_new(family: str, inputs: list[Tensor], flags: list[int], count: int) -> Tensor:
    arrays, options = _spread(inputs, flags[:count]), tuple(flags[count:])
    result: Tensor = run(sys.modules[__name__], family, arrays, options, None)
    return result


def _call_empty(family: str, inputs: list[Tensor], flags: list[int], count: int) -> Tensor:
    shapes = _spread([each.shape for each in inputs], flags[:count])
    _, call = plan_for(family, inputs[0].dtype, shapes)
    shape, _ = result_shape(call, shapes)
    return empty(shape, result_type(ARRAY_NAMES[call.out.dtype.name]), inputs[0])


def _remember_call(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    family, tensors, flags, count = inputs
    if family not in GRADIENTS:
        raise InputError(f"{family} has no gradient. Detach its inputs, or use torch.no_grad().")
    ctx.present = flags[:count]
    needed = _spread([each.requires_grad for each in tensors], ctx.present)
    arguments = *_spread(tensors, ctx.present), *flags[count:]
    saved, ctx.gradients = GRADIENTS[family](output, needed, *arguments)
    ctx.save_for_backward(*saved)


def _call_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    found = ctx.gradients(gradient, *ctx.saved_tensors)
    return None, list(compress(found, ctx.present)), None, None


_called = torch.library.custom_op("swizgen::call", _call_new, mutates_args=())
_called.register_fake(_call_empty)
_called.register_autograd(_call_backward, setup_context=_remember_call)

_operator = torch.library.custom_op("swizgen::permute", _new, mutates_args=())
_operator.register_fake(_empty)
_operator.register_autograd(_backward, setup_context=_remember)
_operator_into = torch.library.custom_op("swizgen::permute_into", _into, mutates_args=("out",))
