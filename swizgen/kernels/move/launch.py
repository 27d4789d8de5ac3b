"""A kernel for a class of problems, and the geometry that points it at one of them."""

from collections.abc import Mapping, Sequence
from ctypes import Array, Structure, c_int, c_longlong, c_uint
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from swizgen.arithmetic import pieces, width
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.hardware import VECTOR_BYTES
from swizgen.kernels.move.problem import MAX_RANK, Axis, Problem, Types, volume

MAX_INDEX = 2**31  # blocks in a grid, and what a Divider can divide

# Writes are fastest along whole rows of the output. But a line of the input is read by neighbouring
# blocks too, and stays in an H100's L2 cache only while this many of its runs are in hand.
_UNBANDED, _BAND = 30_000, 8192


@dataclass(frozen=True)
class Kernel:
    """All that is compiled in. No size is, so its `repr` names a class of problems."""

    design: ClassVar[str]
    max_rank: ClassVar[int] = MAX_RANK
    types: Types
    threads: int

    def tile(self) -> Description | None:
        """The shared tile and its accesses, for the solver."""
        return None

    def described(self, given: Description) -> Description:
        """The tile, if there is one, with the layout and the name that a user has `given`."""
        tile = self.tile()
        if tile is None:
            if given.layout or given.chunk or given.swizzle_size:
                raise InputError(f"the {self.design} design has no shared tile to give a layout.")
            tile = Description()
        elif given.swizzle_size:
            given = replace(given, chunk=given.chunk or VECTOR_BYTES)
        planned = {key: getattr(tile, key) for key in ("dtype", "shape", "threads", "accesses")}
        return replace(given, **planned)


class Launch(NamedTuple):
    kernel: Kernel
    geometry: Structure  # the template's struct of that name
    blocks: int


# These mirror the structs in axes.cu.j2.


class Divider(Structure):
    _fields_ = (("value", c_longlong), ("magic", c_uint), ("shift", c_uint))


class Step(Structure):
    _fields_ = (("extent", Divider), ("in", c_longlong), ("out", c_longlong), ("tile", c_int))


class Axes(Structure):
    _fields_ = (("outermost", Step), ("count", c_int), ("inner", Step * MAX_RANK))


class Grid(Structure):
    _fields_ = (("band", Divider), ("reads", Divider), ("batches", Divider), ("batch", Axes))


def grid(
    problem: Problem, covered: Sequence[Axis], reads: int, writes: int, runs: int
) -> tuple[Grid, int]:
    """The order of the blocks, and their number.

    The `covered` axes take that many blocks along the input's runs and along the output's, and a
    block reads from `runs` runs.
    """
    bands = pieces(writes * runs, _BAND) if writes * runs > _UNBANDED else 1
    band, batches = pieces(writes, bands), problem.beside(covered)
    blocks = band * reads * volume(batches) * pieces(writes, band)
    return Grid(divider(band), divider(reads), divider(volume(batches)), steps(batches)), blocks


def divider(value: int) -> Divider:
    """Granlund and Montgomery's division by a multiplication, exact below 2^31.

    >>> by = divider(7)
    >>> ((1000 * by.magic >> 32) + 1000) >> by.shift
    142
    """
    shift = width(value)
    return Divider(value, (((1 << shift) - value) << 32) // value + 1, shift)


def steps(axes: Sequence[Axis], tile: Mapping[Axis, int] | None = None) -> Axes:
    """`axes`, from the innermost, with their strides in the `tile` if they have any."""
    *inner, outermost = [
        Step(divider(axis.extent), axis.source, axis.target, tile[axis] if tile else 0)
        for axis in axes
    ] or [Step()]
    return Axes(outermost, len(inner), (Step * MAX_RANK)(*inner))


def initializer(struct: Structure) -> dict[str, str]:
    """Each field's value in C++. Zeros at the end of a list are left out."""

    def text(value: object) -> str:
        if not isinstance(value, Structure | Array):
            return str(value)
        parts = list(map(text, value) if isinstance(value, Array) else initializer(value).values())
        while parts and parts[-1] in ("0", "{}"):
            parts.pop()
        return f"{{{', '.join(parts)}}}"

    return {name: text(getattr(struct, name)) for name, *_ in struct._fields_}
