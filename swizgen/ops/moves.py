"""Running a move on the arrays of either library."""

from functools import lru_cache
from typing import Any, NamedTuple

from swizgen.errors import InputError
from swizgen.hardware import SECTOR
from swizgen.kernels.move import launch_for
from swizgen.kernels.move.problem import Axis, dense_strides, problem
from swizgen.ops.conversions import conversion
from swizgen.ops.kernels import Ready
from swizgen.ops.memory import REMEMBERED, Form, may_overlap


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


def enqueue(
    request: tuple[Any, ...], source: int, target: int, scale: float | None, stream: int
) -> None:
    """Move the array at the address `source` to `target`."""
    if prepared := _prepared(request, source % SECTOR, target % SECTOR):
        ready, nearest, farthest, forms = prepared
        if not (source and target):
            raise InputError(f"{'out' if source else 'x'} has no memory of its own.")
        if nearest < target - source < farthest and may_overlap(forms, (source, target)):
            raise InputError("out overlaps x, and the move cannot be made in place.")
        ready(source, target, 1.0 if scale is None else scale, stream)


@lru_cache(REMEMBERED)
def _prepared(
    fields: tuple[Any, ...], source_skew: int, target_skew: int
) -> tuple[Ready, int, int, tuple[Form, Form]] | None:
    """The launch, and the distances between which the arrays might overlap. None if empty."""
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
    launch = launch_for(problem(axes, (source_skew, target_skew), types or x.itemsize))
    return Ready(launch, request.device), *x.danger_zone(out), forms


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
