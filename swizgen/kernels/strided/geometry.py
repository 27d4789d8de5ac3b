"""A kernel for a class of copies, and the `Geometry` argument that describes one problem to it.

The geometry includes the order of the blocks. Global memory is fastest when the blocks that run
together write one contiguous region. But blocks that are neighbours in the input share its cache
lines, and must run before L2 has evicted those.
"""

from collections.abc import Mapping, Sequence
from ctypes import Array, Structure, c_int, c_longlong, c_uint
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, ClassVar, NamedTuple

from swizgen.arithmetic import ceil_div, ceil_log2
from swizgen.description.model import Description
from swizgen.kernels.strided.problem import Axis, Problem, Types, volume

MAX_INDEX = 2**31  # blocks in a grid, and what a FastDivmod can divide
L2_RUNS = 32_768  # runs of the input whose last lines stay in an H100's L2 cache

_MIN_GRID_RANK = 3  # shorter grids are padded to this, so that they share a kernel


@dataclass(frozen=True)
class CopyKernel:
    """A kernel's compile-time parameters include no size, so its `repr` names many problems."""

    design: ClassVar[str]
    types: Types
    threads: int

    def tile(self) -> Description | None:
        """Return the shared tile, with the accesses that all problems of the class have."""
        return None


@dataclass(frozen=True)
class CopyPlan:
    """A plan gives a kernel the geometry and the grid of one problem."""

    kernel: CopyKernel
    geometry: Structure  # the template's struct of that name
    blocks: int

    def tile(self) -> Description | None:
        """Return the shared tile, with the exact accesses of the first block."""
        return self.kernel.tile()


# These mirror the structs in modes.cu.j2 and grid.cu.j2.


class FastDivmod(Structure):
    _fields_ = (("divisor", c_longlong), ("multiplier", c_uint), ("shift", c_uint))


class Offsets(Structure):
    _fields_ = (("source", c_longlong), ("target", c_longlong), ("tile", c_uint))


class Mode(Structure):
    _fields_ = (("period", FastDivmod), ("step", Offsets))


class Block(Structure):
    _fields_ = (("source", c_longlong), ("target", c_longlong), ("x", c_uint), ("y", c_uint))


class GridMode(Structure):
    _fields_ = (("period", FastDivmod), ("step", Block), ("banded_step", c_uint))


def struct(**fields: Any) -> Any:
    """Return a C struct of these ctypes values, in order. A plain integer is an `int`."""
    types: list[type] = [
        c_int if isinstance(value, int) else type(value) for value in fields.values()
    ]
    return _struct_type(tuple(zip(fields, types, strict=True)))(**fields)


@cache
def _struct_type(fields: tuple[tuple[str, type], ...]) -> type[Structure]:
    return type("Struct", (Structure,), {"_fields_": fields})


def fast_divmod(divisor: int) -> FastDivmod:
    """Return the constants that divide any index below 2^31 by a multiplication.

    >>> by = fast_divmod(7)
    >>> ((1000 * by.multiplier >> 32) + 1000) >> by.shift
    142
    """
    shift = ceil_log2(divisor)
    return FastDivmod(divisor, (((1 << shift) - divisor) << 32) // divisor + 1, shift)


def modes(axes: Sequence[Axis], tile: Mapping[Axis, int] | None = None) -> Any:
    """Return `axes` as the template's `Modes`, with their strides in the `tile` if it has them.

    The offset of an index is the sum of `index // period * step` over the modes. Here that is
    `5 * index - 14 * (index // 3)` in the input:

    >>> [(m.period.divisor, m.step.source) for m in modes([Axis(3, 5, 1), Axis(5, 1, 3)]).mode]
    [(1, 5), (3, -14)]
    """
    found, spanned = [], (0, 0, 0)
    for k, axis in enumerate(axes):
        strides = axis.source, axis.target, tile[axis] if tile else 0
        steps = (stride - inner for stride, inner in zip(strides, spanned, strict=True))
        found.append(Mode(fast_divmod(volume(axes[:k])), Offsets(*steps)))
        spanned = strides[0] * axis.extent, strides[1] * axis.extent, strides[2] * axis.extent
    return struct(mode=(Mode * max(len(found), 1))(*found))


def cpp_initializer(value: object) -> str:
    """Return a struct's value in C++. Zeros at the end of a list are left out."""
    if isinstance(value, Structure):
        parts = [cpp_initializer(getattr(value, name)) for name, *_ in value._fields_]
    elif isinstance(value, Array):
        parts = list(map(cpp_initializer, value))
    else:
        return str(value)
    while parts and parts[-1] in ("0", "{}"):
        parts.pop()
    return f"{{{', '.join(parts)}}}"


class GridAxis(NamedTuple):
    """Along this axis of the grid, each block takes `size` indices of the flattened `axes`."""

    axes: tuple[Axis, ...]
    size: int
    extent: int
    step: tuple[int, ...]  # of the template's Block, and last along an axis that is in bands

    @property
    def strides(self) -> tuple[int, int]:
        """Neighbouring blocks are about this far apart, in the input and in the output."""
        *inner, outer = self.axes
        source, target = (max(abs(s), self.size * abs(s) // volume(inner)) for s in outer[1:])
        return abs(self.step[0]) or source, abs(self.step[1]) or target


def split_axis(
    axes: Sequence[Axis], size: int, strides: tuple[int, int], is_read: bool
) -> GridAxis:
    """Return the grid's axis along the input's runs, which is a Block's `x`, or the output's."""
    step = size * strides[0], size * strides[1], int(is_read), int(not is_read), 0
    return GridAxis(tuple(axes), size, ceil_div(volume(axes), size), step)


def grid_axes(problem: Problem, covered: Sequence[Axis], *splits: GridAxis) -> list[GridAxis]:
    """Return the `splits`, and an axis for each of the problem's that is not `covered`."""
    batches = (GridAxis((a,), 1, a.extent, (*a[1:], 0, 0, 0)) for a in problem.other_axes(covered))
    return [axis for axis in (*batches, *splits) if axis.extent > 1]


def order_blocks(axes: Sequence[GridAxis], max_blocks: int, min_run: int = 0) -> list[GridAxis]:
    """Return `axes` in launch order, the fastest-varying first.

    Up to `max_blocks` go in the output's order, in bands if need be. Then comes the axis that
    continues the input's runs, and more until those are `min_run` long; then the rest.
    """
    remaining = sorted(axes, key=lambda axis: axis.strides[1])
    by_source = sorted(axes, key=lambda axis: axis.strides[0])
    order, banded, bands = [], None, []
    while remaining and max_blocks > 1 and remaining[0] != by_source[0] and not banded:
        axis = remaining.pop(0)
        if axis.extent > max_blocks:
            banded, count = axis, ceil_div(axis.extent, max_blocks)
            width, step = ceil_div(axis.extent, count), (*axis.step[:-1], 1)
            axis = axis._replace(extent=width, step=step)
            bands = [axis._replace(extent=count, step=tuple(width * each for each in step))]
        order.append(axis)
        max_blocks //= axis.extent
    for axis in by_source:
        if axis == banded or (axis != by_source[0] and axis.strides[0] >= min_run):
            break
        if axis in remaining:
            remaining.remove(axis)
            order.append(axis)
    return [*order, *bands, *remaining]


def block_count(order: Sequence[GridAxis]) -> int:
    return prod(axis.extent for axis in order)


def grid_rank(order: Sequence[GridAxis]) -> int:
    return max(len(order), _MIN_GRID_RANK)


def grid_struct(order: Sequence[GridAxis]) -> Any:
    """Return the template's `Grid`. Its modes are encoded as `modes` encodes them."""
    modes, spanned = [], [0] * 5
    for k, axis in enumerate(order):
        *step, banded = (each - inner for each, inner in zip(axis.step, spanned, strict=True))
        modes.append(GridMode(fast_divmod(block_count(order[:k])), Block(*step), banded))
        spanned = [axis.extent * each for each in axis.step]
    extent = next((ceil_div(volume(a.axes), a.size) for a in order if a.step[-1]), 1)
    return struct(mode=(GridMode * grid_rank(order))(*modes), banded_extent=c_uint(extent))
