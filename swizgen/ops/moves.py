"""Running a move on the arrays of either library."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from swizgen.arch import SECTOR
from swizgen.arithmetic import normalize_axes
from swizgen.errors import InputError
from swizgen.kernels.move.designs import fastest_design
from swizgen.kernels.move.problem import Axis, dense_strides, problem
from swizgen.ops.conversions import conversion
from swizgen.ops.kernels import bind_move
from swizgen.ops.memory import REMEMBERED, Form, may_overlap
from swizgen.runtime.driver import BoundKernel


class Request(NamedTuple):
    """All that a launch depends on, as the library has it. A call makes a plain tuple of these."""

    shape: tuple[int, ...]  # of x
    strides: tuple[int, ...]
    axes: tuple[int, ...]
    out_strides: tuple[int, ...] | None  # None for a new array
    in_bytes: bool  # the strides are, and not in elements
    source: Any  # the two types
    target: Any
    scale_first: bool | None
    device: int


class Prepared(NamedTuple):
    kernel: BoundKernel
    danger_zone: range  # the distances from x at which `out` might overlap it
    forms: tuple[Form, Form]


def checked_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    if (order := normalize_axes(axes, rank)) is None:
        raise InputError(f"axes must name each of x's {rank} axes once, and are {axes!r:.80}.")
    return order


def checked_scale(scale: object) -> float | None:
    if scale is None:
        return None
    if isinstance(scale, int) and abs(scale) > sys.float_info.max:
        raise InputError("scale is too large for a float.")
    if not isinstance(scale, (float, int, Real)):
        raise InputError(f"scale must be a real number on the host, not a {type(scale).__name__}.")
    return float(scale)


def enqueue(
    request: tuple[Any, ...], source: int, target: int, scale: float | None, stream: int
) -> None:
    """Move the array at the address `source` to `target`."""
    if prepared := prepare(request, source % SECTOR, target % SECTOR):
        kernel, danger_zone, forms = prepared
        if not (source and target):
            raise InputError(f"{'out' if source else 'x'} has no memory of its own.")
        if target - source in danger_zone and may_overlap(forms, (source, target)):
            raise InputError("out overlaps x, and the move cannot be made in place.")
        kernel(stream, source, target, 1.0 if scale is None else scale)


@lru_cache(REMEMBERED)
def prepare(fields: tuple[Any, ...], source_skew: int, target_skew: int) -> Prepared | None:
    """Plan, compile and bind the move for a Request's `fields`. None if the arrays are empty."""
    request = Request(*fields)
    types = conversion(request.source, request.target, request.scale_first)
    if 0 in request.shape:
        return None
    x, out = forms = _forms(request)
    covered = out.itemsize
    for stride, extent in sorted(zip(map(abs, out.strides), out.shape, strict=True)):
        if extent > 1 and stride < covered:
            raise InputError("elements of out may share memory, as after a broadcast or an expand.")
        covered += (extent - 1) * stride
    axes = map(Axis, out.shape, (x.strides[axis] for axis in request.axes), out.strides)
    _, move = fastest_design(problem(axes, (source_skew, target_skew), types or x.itemsize))
    return Prepared(bind_move(move, request.device), x.danger_zone(out), forms)


def _forms(request: Request) -> tuple[Form, Form]:
    def form(shape: tuple[int, ...], strides: tuple[int, ...] | None, size: int) -> Form:
        if strides is None:
            return Form(shape, dense_strides(shape, size), size)
        return Form(shape, tuple(s * (1 if request.in_bytes else size) for s in strides), size)

    permuted = tuple(request.shape[axis] for axis in request.axes)
    return (
        form(tuple(request.shape), request.strides, request.source.itemsize),
        form(permuted, request.out_strides, request.target.itemsize),
    )
