"""Run a strided copy on the arrays of either library: its checks, its types and its launch."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import SECTOR
from swizgen.arithmetic import normalize_axes
from swizgen.errors import InputError
from swizgen.kernels.strided.designs import fastest_design
from swizgen.kernels.strided.problem import Axis, Types, dense_strides, make_problem, offset_range
from swizgen.layout.dtypes import parse_dtype
from swizgen.ops.loader import bind_copy
from swizgen.runtime.arrays import dtype_name
from swizgen.runtime.driver import BoundKernel

CACHED_PROBLEMS = 4096  # whose bound kernels are kept
_MAX_OVERLAP_WORK = 10**5  # to spend on deciding whether interleaved arrays overlap

# Under the names that NumPy and PyTorch share.
_COMPLEX = ("complex64", "complex128")
_SCALABLE = ("float16", "bfloat16", "float32", "float64", *_COMPLEX)
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_CONVERTIBLE = ("bool", *_INTEGERS, "float8_e4m3fn", "float8_e5m2", *_SCALABLE)


def must_scale_first(target: object) -> bool:
    """Return whether to scale before converting, since `target` has no arithmetic."""
    # torch.compile traces this, and would warn of the cache on `dtype_name`.
    return str(target).removeprefix("torch.") not in _SCALABLE


def conversion_types(source: object, target: object, scale_first: bool | None) -> Types | None:
    """Return the conversion between two of a library's types, or None if there is nothing to do.

    `scale_first` is None if there is no scale.
    """
    if source == target and scale_first is None:
        return None
    names = dtype_name(source), dtype_name(target)
    for name in names:
        if name not in _CONVERTIBLE:
            raise InputError(f"{name} can be copied, but not converted or scaled.")
    if names[0] in _COMPLEX and names[1] not in _COMPLEX:
        raise InputError(f"converting {names[0]} to {names[1]} would lose x.imag. Pass x.real.")
    dtypes = parse_dtype(names[0]), parse_dtype(names[1])
    once = names == ("float64", "float16") and isinstance(source, np.dtype)  # as CuPy does
    types = Types(*dtypes, rounds_once=once, saturates=_saturates(target))
    if scale_first is None:
        return types
    scaled = 0 if scale_first else 1
    if names[scaled] not in _SCALABLE:
        raise InputError(
            f"scale needs x or dtype to be a float of 16 bits or more, and they are {names[0]} "
            f"and {names[1]}."
        )
    return types._replace(scaled=dtypes[scaled])


def _saturates(target: object) -> bool:
    """Return whether the installed library clamps what is too large for this type."""
    if str(target) != "torch.float8_e4m3fn":
        return False
    major, minor, *_ = sys.modules["torch"].__version__.split(".")
    return (int(major), int(minor)) >= (2, 13)


class Footprint(NamedTuple):
    """A footprint is the memory that an array covers, with strides in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    def overlap_range(self, other: "Footprint") -> range:
        """Return the differences of address at which `other` might overlap this array."""
        lowest, highest = offset_range(self.shape, self.strides)
        other_lowest, other_highest = offset_range(other.shape, other.strides)
        first = lowest - other_highest - other.itemsize + 1
        return range(first, highest + self.itemsize - other_lowest)


def may_overlap(footprints: tuple[Footprint, Footprint], addresses: tuple[int, int]) -> bool:
    """Ask NumPy, with arrays that claim to be at these addresses and are never read."""
    arrays = []
    for (shape, strides, size), address in zip(footprints, addresses, strict=True):
        interface = {"shape": shape, "strides": strides, "typestr": f"|V{size}", "version": 3}
        interface["data"] = address, True
        arrays.append(np.asarray(SimpleNamespace(__array_interface__=interface)))
    x, out = arrays
    return np.may_share_memory(x, out, max_work=_MAX_OVERLAP_WORK)  # type: ignore[arg-type]


def require_like(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise InputError(f"out must have {what} {expected}, not {found}.")


def check_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    if (order := normalize_axes(axes, rank)) is None:
        raise InputError(f"axes must name each of x's {rank} axes once, and are {axes!r:.80}.")
    return order


def check_scale(scale: object) -> float | None:
    if scale is None:
        return None
    if isinstance(scale, int) and abs(scale) > sys.float_info.max:
        raise InputError("scale is too large for a float.")
    if not isinstance(scale, (float, int, Real)):
        raise InputError(f"scale must be a real number on the host, not a {type(scale).__name__}.")
    return float(scale)


class Request(NamedTuple):
    """A request holds all that a launch depends on. For speed, callers pass a plain tuple."""

    shape: tuple[int, ...]  # of x
    strides: tuple[int, ...]
    axes: tuple[int, ...]
    out_strides: tuple[int, ...] | None  # None for a new array
    in_bytes: bool  # whether the strides count bytes, or elements
    source: Any  # the two types
    target: Any
    scale_first: bool | None
    device: int


def launch_copy(
    request: tuple[Any, ...], source: int, target: int, scale: float | None, stream: int
) -> None:
    """Copy the array at the address `source` to `target`."""
    if prepared := prepare_copy(request, source % SECTOR, target % SECTOR):
        kernel, overlap_range, footprints = prepared
        if not (source and target):
            raise InputError(f"{'out' if source else 'x'} has no memory of its own.")
        if target - source in overlap_range and may_overlap(footprints, (source, target)):
            raise InputError("out overlaps x, and the copy cannot be made in place.")
        kernel(stream, source, target, 1.0 if scale is None else scale)


@lru_cache(CACHED_PROBLEMS)
def prepare_copy(
    fields: tuple[Any, ...], source_skew: int, target_skew: int
) -> tuple[BoundKernel, range, tuple[Footprint, Footprint]] | None:
    """Plan, compile and bind the kernel for a Request's `fields`, unless the arrays are empty."""
    request = Request(*fields)
    types = conversion_types(request.source, request.target, request.scale_first)
    if 0 in request.shape:
        return None

    def footprint(shape: tuple[int, ...], strides: tuple[int, ...] | None, size: int) -> Footprint:
        if strides is None:
            return Footprint(shape, dense_strides(shape, size), size)
        return Footprint(shape, tuple(s * (1 if request.in_bytes else size) for s in strides), size)

    permuted = tuple(request.shape[axis] for axis in request.axes)
    x = footprint(tuple(request.shape), request.strides, request.source.itemsize)
    out = footprint(permuted, request.out_strides, request.target.itemsize)
    covered = out.itemsize
    for stride, extent in sorted(zip(map(abs, out.strides), out.shape, strict=True)):
        if extent > 1 and stride < covered:
            raise InputError("elements of out may share memory, as after a broadcast or an expand.")
        covered += (extent - 1) * stride
    axes = map(Axis, out.shape, (x.strides[axis] for axis in request.axes), out.strides)
    _, plan = fastest_design(make_problem(axes, (source_skew, target_skew), types or x.itemsize))
    return bind_copy(plan, request.device), x.overlap_range(out), (x, out)
