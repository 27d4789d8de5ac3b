"""The array function of each family that computes, and its gradient for PyTorch."""

from collections.abc import Callable
from typing import Any

from swizgen.errors import InputError
from swizgen.ops.functions import ArrayT, library_of

# For each family: the gradients of the inputs, from that of the result, the result, which inputs
# need one, and the call's inputs and options. A family that is not here refuses to record one.
GRADIENTS: dict[str, Callable[..., tuple[Any, ...]]] = {}


def sum(x: ArrayT, out: ArrayT | None = None) -> ArrayT:
    """The sum of all of `x`, as an array with no axes. It is the same on every run.

    Halves are added up in fp32 and rounded once. Integers and bools are added up in 64 bits.
    """
    result: ArrayT = library_of(x).call("sum", "", (x,), (), out)
    return result


GRADIENTS["sum"] = lambda gradient, _result, _needed, x: (gradient.expand(x.shape),)


def matmul(
    a: ArrayT,
    b: ArrayT,
    out: ArrayT | None = None,
    *,
    bias: ArrayT | None = None,
    relu: bool = False,
) -> ArrayT:
    """`a @ b` for float32 matrices, each row-major or column-major, in full fp32.

    `bias` is added to each row, and then `relu` raises what is negative to zero, in the same pass.
    """
    result: ArrayT = library_of(a, "a").call("matmul", "", (a, b, bias), (bool(relu),), out)
    return result


def _matmul_gradients(
    gradient: Any, result: Any, needed: list[bool], a: Any, b: Any, _: Any, relu: bool
) -> tuple[Any, ...]:
    gradient = gradient.masked_fill(result <= 0, 0) if relu else gradient
    return (
        matmul(gradient, b.T) if needed[0] else None,
        matmul(a.T, gradient) if needed[1] else None,
        gradient.sum(0) if needed[2] else None,
    )


GRADIENTS["matmul"] = _matmul_gradients


def convolve2d(x: ArrayT, w: ArrayT, out: ArrayT | None = None) -> ArrayT:
    """`scipy.signal.convolve2d(x, w, mode="same")` on the last two axes of the float32 `x`.

    The sides of the filter `w` are odd, and at most 15.
    """
    library, shape = library_of(x), tuple(getattr(w, "shape", ()))
    if library_of(w, "w") is not library or len(shape) != 2:
        raise InputError("w must be a matrix, of the same library as x.")
    result: ArrayT = library.call(
        "convolve2d", "x".join([str(int(n)) for n in shape]), (x, w), (), out
    )
    return result


def _convolve2d_gradients(gradient: Any, _: Any, needed: list[bool], x: Any, w: Any) -> Any:
    """A tap's gradient is a pass over the images, so that of a large filter is slow."""
    for_x = convolve2d(gradient, w.flip(0, 1)) if needed[0] else None
    if not needed[1]:
        return for_x, None
    import torch

    (tall, wide), (height, width) = w.shape, x.shape[-2:]
    padded = torch.nn.functional.pad(x, (wide // 2, wide // 2, tall // 2, tall // 2))
    views = (padded[..., y : y + height, z : z + width] for y in range(tall) for z in range(wide))
    return for_x, torch.stack([sum(gradient * view) for view in views]).flip(0).view(tall, wide)


GRADIENTS["convolve2d"] = _convolve2d_gradients
