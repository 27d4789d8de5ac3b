"""The sizes and strides with which a kernel takes a product of two batches of matrices.

Emitted launchers carry a copy of these definitions, so they use only the standard library.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from swizgen.runtime.arrays import Shape


class Matrices(NamedTuple):
    """Matrices are how a kernel steps through one operand, in elements."""

    pitch: int
    by_columns: bool
    batch_stride: int


def broadcast_batch(a: Shape, b: Shape) -> Shape:
    """Return the leading axes of the result, for operands with these leading axes."""
    padded = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    pairs = list(zip(*padded, strict=True))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        raise ValueError(f"the leading axes of a, {a}, and of b, {b}, do not broadcast together.")
    return tuple([y if x == 1 else x for x, y in pairs])


def find_matrices(batch: Shape, shape: Shape, strides: Shape, itemsize: int) -> Matrices | None:
    """Return how to step through an array that is broadcast to `batch`, if a kernel can."""
    if 0 in (*batch, *shape):
        return Matrices(shape[-1], False, 0)
    pitch = pitch_of(shape[-2:], strides[-2:], itemsize)
    stride = _batch_stride(batch, shape[:-2], strides[:-2])
    if pitch is None or stride is None or stride < 0 or stride % itemsize:
        return None
    return Matrices(*pitch, stride // itemsize)


def _batch_stride(batch: Shape, extents: Shape, strides: Shape) -> int | None:
    """Return the one stride that steps through all of the leading axes, if there is one."""
    steps = [stride if extent > 1 else 0 for extent, stride in zip(extents, strides, strict=True)]
    steps = [0] * (len(batch) - len(steps)) + steps
    axes = [(count, step) for count, step in zip(batch, steps, strict=True) if count > 1]
    expected = innermost = axes[-1][1] if axes else 0
    for count, step in reversed(axes):
        if step != expected:
            return None
        expected *= count
    return innermost


def pitch_of(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, bool] | None:
    """Return a matrix's pitch in elements and whether it is column-major, if it has a pitch."""
    for by_columns in (False, True):
        outer, inner = shape[by_columns], shape[not by_columns]
        pitch, step = strides[by_columns], strides[not by_columns]
        if outer * inner == 0 or (outer == 1 and (step == itemsize or inner == 1)):
            return inner, by_columns
        if (step == itemsize or inner == 1) and pitch >= 0 and pitch % itemsize == 0:
            return pitch // itemsize, by_columns
    return None


def product_numbers(count: int, m: int, n: int, k: int, a: Matrices, b: Matrices) -> dict[str, int]:
    """Return the call's numbers for `count` products. A launcher takes a batch of 0 as one."""
    numbers = {"batch": count, "m": m if count else 0, "n": n, "k": k}
    for name, matrices in (("a", a), ("b", b)):
        numbers |= {f"{name}_{field}": value for field, value in matrices._asdict().items()}
    return numbers


@lru_cache(1024)
def require_product(
    a_shape: Shape, a_strides: Shape, b_shape: Shape, b_strides: Shape, itemsize: int
) -> tuple[Shape, dict[str, int]]:
    """Return the result's leading axes and the kernel's arguments. Raise if it needs a copy."""
    batch, operands = broadcast_batch(a_shape[:-2], b_shape[:-2]), []
    for name, shape, strides in (("a", a_shape, a_strides), ("b", b_shape, b_strides)):
        if found := find_matrices(batch, shape, strides, itemsize):
            operands.append(found)
        elif not pitch_of(shape[-2:], strides[-2:], itemsize):
            raise ValueError(f"{name} must be row-major or column-major. Make it contiguous.")
        else:
            raise ValueError(
                f"no one stride steps through the leading axes of {name}. Broadcast it to "
                f"{batch + shape[-2:]} and make that contiguous, or use swizgen.ops.matmul."
            )
    return batch, product_numbers(prod(batch), a_shape[-2], b_shape[-1], a_shape[-1], *operands)
