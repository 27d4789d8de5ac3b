"""What is the same for both libraries: an array's memory, the checks on it, and the launch."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from swizgen.errors import InputError
from swizgen.hardware import SECTOR
from swizgen.kernels.move import launch_for
from swizgen.kernels.move.problem import Axis, dense_strides, problem, reach
from swizgen.ops.conversions import conversion
from swizgen.ops.kernels import Ready

REMEMBERED = 4096  # problems whose launch is kept
_MOST_WORK = 10**5  # to spend on deciding whether interleaved arrays overlap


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


class Form(NamedTuple):
    """An array's memory, in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @property
    def span(self) -> tuple[int, int]:
        """From the first element's address to the lowest byte, and to just past the highest."""
        lowest, highest = reach(self.shape, self.strides)
        return lowest, highest + self.itemsize

    def danger_zone(self, other: "Form") -> tuple[int, int]:
        """`other` might overlap this only if it starts strictly between these distances from it."""
        return self.span[0] - other.span[1], self.span[1] - other.span[0]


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


def require_like(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise InputError(f"out must have {what} {expected}, not {found}.")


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


def may_overlap(forms: tuple[Form, Form], addresses: tuple[int, int]) -> bool:
    """NumPy decides, from arrays that it is told are at these addresses and never reads."""
    interfaces = (
        {
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{size}",
            "data": (at, True),
            "version": 3,
        }
        for (shape, strides, size), at in zip(forms, addresses, strict=True)
    )
    first, second = (np.asarray(SimpleNamespace(__array_interface__=each)) for each in interfaces)
    return np.may_share_memory(first, second, max_work=_MOST_WORK)  # type: ignore[arg-type]
