"""The array functions for PyTorch. Importing this registers the `swizgen::` operators.

A call takes the cheapest of three paths. Compilers and tracers need an operator. Autograd alone
needs only a Function, which costs a third as much. Otherwise the kernel is launched directly.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress, product
from operator import index
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from swizgen.arch import SECTOR
from swizgen.arithmetic import normalize_axes
from swizgen.errors import InputError
from swizgen.kernels.strided.problem import dense_strides
from swizgen.layout.dtypes import ARRAY_NAMES
from swizgen.ops.calls import Choice, explain_call, plan_for, result_shape, run_call
from swizgen.ops.strided import (
    CACHED_PROBLEMS,
    check_axes,
    check_scale,
    launch_copy,
    must_scale_first,
    prepare_copy,
    require_like,
)
from swizgen.runtime.arrays import Shape, TorchArrays
from swizgen.runtime.driver import BoundKernel

__all__: list[str] = []

# The tensors to save, and a function from the result's gradient and those to the inputs' gradients.
Gradient = tuple[tuple[Any, ...], Callable[..., tuple[Any, ...]]]

_PLAIN_TYPES = Tensor, torch.nn.Parameter

# What torch.compile's own code allocates with. It skips the dispatcher, and takes half the time.
_empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda


class _Library(TorchArrays):
    """This adds to the PyTorch adapter the methods that `run_call` needs."""

    def copy(self, x: Tensor, out: Tensor | None) -> Tensor:
        out = x.new_empty(x.shape) if out is None else out
        _permute_into(x, range(x.ndim), out, None, False)
        return out

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.expand(shape)

    def view(self, x: Tensor) -> tuple[Any, ...]:
        start = x.data_ptr()
        if x.numel() and not start:
            raise InputError("a tensor has no memory of its own.")
        return tuple(x.shape), self.byte_strides(x), x.dtype, x.get_device(), start % 16


_LIBRARY = _Library()


def permute(x: Tensor, axes: Sequence[int], out: Any, dtype: Any, scale: float | None) -> Tensor:
    may_be_fast = out is None and not torch.compiler.is_compiling()
    if may_be_fast and (result := _permute_fast(x, axes, dtype, scale)) is not None:
        return result
    axes, scale = check_axes(axes, x.ndim), check_scale(scale)
    _require_on_gpu("x", x)
    if dtype is None:
        dtype = x.dtype
    elif not isinstance(dtype, torch.dtype):
        raise InputError(f"dtype must be one of PyTorch's, as x is, not {dtype!r:.60}.")
    first = scale is not None and must_scale_first(dtype)
    if out is None:
        return _dispatch_permute(x, axes, dtype, scale, first)

    if not isinstance(out, Tensor):
        raise InputError(f"out must be a tensor, as x is, not {type(out).__name__}.")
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
    if _is_plain(x) and type(out) in _PLAIN_TYPES:
        _permute_into(x, axes, out, scale, first)
        torch.autograd.graph.increment_version(out)
    else:
        _permute_into_op(x, axes, out, scale, first)
    return out


def call(family: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Tensor:
    given = _check_tensors(inputs, out)
    if all(_is_plain(each) and not _needs_grad(each) for each in given):
        result: Tensor = run_call(_LIBRARY, family, inputs, options, out)
        if out is not None:
            torch.autograd.graph.increment_version(out)
        return result
    result = _dispatch_call(family, inputs, options)
    return result if out is None else permute(result, tuple(range(result.ndim)), out, None, None)


def explain(family: str, inputs: tuple[Any, ...], options: Any, out: Any) -> Choice:
    _check_tensors(inputs, out)
    return explain_call(_LIBRARY, family, inputs, options, out)


def _check_tensors(inputs: tuple[Any, ...], out: Any) -> list[Tensor]:
    """Check the arrays of a call, and return those that are present."""
    given = [each for each in (*inputs, out) if each is not None]
    for each in given:
        name = "out" if each is out else "input"
        if not isinstance(each, Tensor):
            raise InputError(
                f"{name} must be a tensor, as the first input is, not {type(each).__name__}."
            )
        _require_on_gpu(name, each)
    return given


def _require_on_gpu(name: str, tensor: Tensor) -> None:
    if not tensor.is_cuda:
        raise InputError(f"{name} must be on a GPU, and is on {tensor.device}. Use {name}.cuda().")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InputError(f"{name} must be an ordinary strided tensor.")


def _permute_fast(x: Tensor, axes: Sequence[int], dtype: Any, scale: Any) -> Tensor | None:
    """Run the common case, in less host time than PyTorch's own permute takes.

    That is an ordinary tensor on the current device, with no gradient and no tracer. Any other call
    returns None, and is left to the full checks, which say what is wrong with a bad one.
    """
    if (
        type(x) not in _PLAIN_TYPES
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
        found = _prepare_fast(*layout, dtype, scale is not None, device, source % SECTOR)
    except (KeyError, RuntimeError, TypeError):  # no storage, or axes that are not integers
        return None
    if not (found and source) or device != torch._C._cuda_getDevice():
        return None
    kernel, shape, strides, dtype = found
    out = _empty_on_current_device(shape, strides, dtype)
    if (target := out.data_ptr()) % SECTOR:
        return None
    stream = torch._C._cuda_getCurrentRawStream(device)
    kernel(stream, source, target, 1.0 if scale is None else scale)
    return out


@lru_cache(CACHED_PROBLEMS)
def _prepare_fast(
    shape: Shape,
    strides: Shape,
    axes: Shape,
    source: torch.dtype,
    dtype: Any,
    is_scaled: bool,
    device: int,
    skew: int,
) -> tuple[BoundKernel, Shape, Shape, torch.dtype] | None:
    """Return the kernel for a new, aligned array, with that array's shape, strides and type."""
    order, target = normalize_axes(axes, len(shape)), source if dtype is None else dtype
    if order is None or not isinstance(target, torch.dtype) or str(source).startswith("torch.q"):
        return None
    first = must_scale_first(target) if is_scaled else None
    request = shape, strides, order, None, False, source, target, first, device
    prepared = prepare_copy(request, skew, 0)
    permuted = tuple(shape[axis] for axis in order)
    return prepared and (prepared[0], permuted, dense_strides(permuted, 1), target)


def _empty_permuted(x: Tensor, axes: Sequence[int], dtype: torch.dtype, *_: object) -> Tensor:
    sizes = x.shape
    shape = [sizes[axis] for axis in axes]
    return x.new_empty(shape) if dtype is x.dtype else x.new_empty(shape, dtype=dtype)


def _permute_new(
    x: Tensor, axes: Sequence[int], dtype: torch.dtype, scale: float | None, first: bool
) -> Tensor:
    if scale is None and (out := _permute_fast(x, axes, dtype, None)) is not None:
        return out
    _permute_into(x, axes, out := _empty_permuted(x, axes, dtype), scale, first)
    return out


def _permute_into(
    x: Tensor, axes: Sequence[int], out: Tensor, scale: float | None, first: bool
) -> None:
    device, order = x.get_device(), None if scale is None else first
    source, target, strides = x.dtype, out.dtype, out.stride()
    request = x.shape, x.stride(), tuple(axes), strides, False, source, target, order, device
    launch_copy(request, x.data_ptr(), out.data_ptr(), scale, _LIBRARY.stream(device))


def _is_plain(tensor: Tensor) -> bool:
    """Return whether a tensor is materialized, and no compiler or tracer is recording."""
    if torch.compiler.is_compiling():
        return False
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or (
        forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
    ):
        raise InputError("forward-mode derivatives and torch.func are not supported.")
    traced = torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    batched = torch._C._functorch.is_legacy_batchedtensor(tensor)
    return type(tensor) in _PLAIN_TYPES and not (traced or lazy or batched)


def _needs_grad(tensor: Tensor) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def _dispatch_permute(
    x: Tensor, axes: Sequence[int], dtype: torch.dtype, scale: float | None, first: bool
) -> Tensor:
    """Permute by an operator, a Function or directly. `first` scales before converting."""
    if not _is_plain(x):
        return _permute_op(x, axes, dtype, scale, first)
    apply = _PermuteFunction.apply if _needs_grad(x) else _permute_new
    return apply(x, axes, dtype, scale, first)


def _dispatch_call(family: str, inputs: Sequence[Tensor | None], options: Sequence[int]) -> Tensor:
    """Make a call that autograd, a compiler or a tracer must record."""
    given = [each for each in inputs if each is not None]
    flags = [int(flag) for flag in (*(each is not None for each in inputs), *options)]
    if all(_is_plain(each) for each in given):
        return _CallFunction.apply(family, flags, len(inputs), *given)
    return _call_op(family, given, flags, len(inputs))


def _save_permute(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.axes, _, ctx.scale, ctx.first = inputs
    ctx.dtype = x.dtype


def _permute_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """Apply the same steps to the gradient, in the opposite order."""
    back = sorted(range(len(ctx.axes)), key=ctx.axes.__getitem__)
    if gradient.is_complex() and not ctx.dtype.is_complex:
        gradient = gradient.real
    # Under vmap the operator can take a batch of gradients, one at a time.
    apply = _permute_op if torch._C._are_functorch_transforms_active() else _dispatch_permute
    return apply(gradient, back, ctx.dtype, ctx.scale, not ctx.first), None, None, None, None


class _PermuteFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save_permute(ctx, inputs, output := _permute_new(*inputs))
        return output

    backward = staticmethod(_permute_backward)


# The `call` operator takes only the inputs that are present. Its first `count` flags say which
# those are, and the rest are the options.


def _insert_missing(given: Sequence[Any], present: Sequence[int]) -> list[Any]:
    """Return the inputs with None for each that is absent."""
    rest = iter(given)
    return [next(rest) if there else None for there in present]


def _call_new(family: str, inputs: list[Tensor], flags: list[int], count: int) -> Tensor:
    operands = _insert_missing(inputs, flags[:count])
    return run_call(_LIBRARY, family, operands, tuple(flags[count:]), None)


def _empty_result(family: str, inputs: list[Tensor], flags: list[int], count: int) -> Tensor:
    shapes = _insert_missing([each.shape for each in inputs], flags[:count])
    signature = plan_for(family, inputs[0].dtype, shapes).call
    dtype = _LIBRARY.dtype_from_name(ARRAY_NAMES[signature.out.dtype.name])
    return inputs[0].new_empty(result_shape(signature, shapes)[0], dtype=dtype)


def _save_call(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    family, given, flags, count = inputs
    if family not in _GRADIENTS:
        raise InputError(f"{family} has no gradient. Detach its inputs, or use torch.no_grad().")
    ctx.present = flags[:count]
    needed = _insert_missing([each.requires_grad for each in given], ctx.present)
    arguments = *_insert_missing(given, ctx.present), *flags[count:]
    saved, ctx.gradients = _GRADIENTS[family](output, needed, *arguments)
    ctx.save_for_backward(*saved)


def _call_backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    found = ctx.gradients(gradient, *ctx.saved_tensors)
    return None, list(compress(found, ctx.present)), None, None


class _CallFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, family: str, flags: list[int], count: int, *given: Tensor) -> Tensor:
        inputs = family, list(given), flags, count
        _save_call(ctx, inputs, output := _call_new(*inputs))
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        return None, None, None, *_call_backward(ctx, gradient)[1]


def _sum_gradient(_result: Tensor, _needed: list[bool], x: Tensor) -> Gradient:
    shape = x.shape
    return (), lambda gradient: (gradient.expand(shape),)


def _matmul_gradient(
    result: Tensor, needed: list[bool], a: Tensor, b: Tensor, _bias: Any, relu: bool
) -> Gradient:
    a_shape, b_shape = a.shape, b.shape

    def backward(gradient: Tensor, a: Tensor, b: Tensor, result: Tensor) -> tuple[Any, ...]:
        gradient = gradient.masked_fill(result <= 0, 0) if relu else gradient
        return (
            _summed_product(gradient, b.mT, a_shape) if needed[0] else None,
            _summed_product(a.mT, gradient, b_shape) if needed[1] else None,
            gradient.flatten(0, -2).sum(0) if needed[2] else None,
        )

    return (a if needed[1] else None, b if needed[0] else None, result if relu else None), backward


def _summed_product(x: Tensor, y: Tensor, shape: torch.Size) -> Tensor:
    """Return `x @ y`, summed over the leading axes along which `shape` was broadcast.

    For one matrix, such as a layer's weights, they join K. So the sum is rounded only once.
    """
    if len(shape) == 2 and x.ndim > 2:
        x, y = x.mT.flatten(0, -2).mT, y.flatten(0, -2)
    return call("matmul", (x, y, None), (False,), None).sum_to_size(shape)


def _convolve2d_gradient(_result: Tensor, needed: list[bool], x: Tensor, w: Tensor) -> Gradient:
    """Each tap's gradient is a pass over the images, so that of a large filter is slow."""
    (rows, cols), (height, width) = map(int, w.shape), x.shape[-2:]

    def for_filter(gradient: Tensor, x: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(x, (cols // 2, cols // 2, rows // 2, rows // 2))
        taps = product(range(rows), range(cols))
        views = (padded[..., y : y + height, z : z + width] for y, z in taps)
        sums = [call("sum", (gradient * view,), (), None) for view in views]
        return torch.stack(sums).flip(0).view(rows, cols)

    def backward(gradient: Tensor, x: Tensor, w: Tensor) -> tuple[Any, ...]:
        return (
            call("convolve2d", (gradient, w.flip(0, 1)), (), None) if needed[0] else None,
            for_filter(gradient, x) if needed[1] else None,
        )

    return (x if needed[1] else None, w if needed[0] else None), backward


# Each takes the result, which inputs need a gradient, and the call's inputs and options.
_GRADIENTS: dict[str, Callable[..., Gradient]] = {
    "sum": _sum_gradient,
    "matmul": _matmul_gradient,
    "convolve2d": _convolve2d_gradient,
}

# Exported programs store these schemas. Before 2.7, PyTorch cannot infer them from the annotations.
_call_op = torch.library.custom_op(
    "swizgen::call",
    _call_new,
    mutates_args=(),
    schema="(str family, Tensor[] inputs, SymInt[] flags, SymInt count) -> Tensor",
)
_call_op.register_fake(_empty_result)
_call_op.register_autograd(_call_backward, setup_context=_save_call)
_permute_op = torch.library.custom_op(
    "swizgen::permute",
    _permute_new,
    mutates_args=(),
    schema="(Tensor x, SymInt[] axes, ScalarType dtype, float? scale, bool first) -> Tensor",
)
_permute_op.register_fake(_empty_permuted)
_permute_op.register_autograd(_permute_backward, setup_context=_save_permute)
_permute_into_op = torch.library.custom_op(
    "swizgen::permute_into",
    _permute_into,
    mutates_args=("out",),
    schema="(Tensor x, SymInt[] axes, Tensor(a2!) out, float? scale, bool first) -> ()",
)
