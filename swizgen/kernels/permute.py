"""`--kernel permute` emits the kernel that `swizgen.ops` would plan for one dense array."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from swizgen.arch import SECTOR
from swizgen.arithmetic import normalize_axes
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels.call import Call, LaunchSpec, Operand
from swizgen.kernels.plan import Case, Family, Plan, describe_copy_tile
from swizgen.kernels.strided.designs import PLANNERS, default_design, fastest_design
from swizgen.kernels.strided.gather import GatherPlan
from swizgen.kernels.strided.geometry import MAX_INDEX, cpp_initializer
from swizgen.kernels.strided.problem import dense_problem
from swizgen.text import format_shape

# With no size given: a small problem that suits each design at every element size.
_SAMPLES = {
    "tile": ((3, 480, 736), (0, 2, 1)),
    "gather": ((3, 481, 735), (0, 2, 1)),
    "rows": ((33, 17, 272), (1, 0, 2)),
    "copy": ((1_000_003,), (0,)),
    "elements": ((3, 481, 735), (0, 2, 1)),
    "channels": ((5, 1024, 3), (0, 2, 1)),
    "small-tile": ((3, 480, 736), (0, 2, 1)),
}

_GATHER_NOTE = (
    "The counts are those of the first block. By default gather's layout has one XOR at most, for "
    "the spacing of its lanes, since it computes an address for every element."
)


def plan(description: Description, design: str | None) -> Plan:
    dtype, size, axes = description.element, description.size, description.axes
    notes = []
    if size is None:
        if axes is not None:
            raise InputError("axes need a size. Give the array's, such as --size 8x3x224x224.")
        size, axes = _SAMPLES[design or FAMILY.designs[0]]
        notes = ["This is a sample. Give --size and --axes for your own array."]
    axes = _check_axes(axes, len(size), description)
    if description.shape:
        with description.at("shape"):
            raise InputError("this kernel chooses its own tile. Give the array's shape as --size.")

    problem = dense_problem(size, axes, dtype.bytes)
    if design:
        copy = PLANNERS[design](problem)
    else:
        design, copy = default_design(problem)
        if (fastest := fastest_design(problem)[0]) != design:
            notes += [f"For this size, swizgen.ops takes --design {fastest}, which may be faster."]
    flags = {"size": format_shape(size), "axes": ",".join(map(str, axes))}
    if copy is None:
        raise InputError(
            f"the {design} design cannot take {flags['size']} to the axes {flags['axes']}.\n"
            "Give another --size and --axes, or leave out --design."
        )
    if copy.blocks >= MAX_INDEX:
        raise InputError(f"size: {prod(size):,} elements are more than one launch can move.")
    described = describe_copy_tile(description, copy.tile(), design)
    if (unit := problem.types.source.bytes) > dtype.bytes and described.shape:
        notes += [f"Elements that stay adjacent are copied as one: the tile's are {unit} bytes."]
    solved_for: tuple[Access, ...] = ()
    if isinstance(copy, GatherPlan):
        solved_for = copy.kernel.tile().accesses
        notes += [_GATHER_NOTE]
    fields = (name for name, *_ in copy.geometry._fields_)
    geometry = {name: cpp_initializer(getattr(copy.geometry, name)) for name in fields}
    parameters = {"k": copy.kernel, "geometry": geometry}
    order, sides = ", ".join(map(str, axes)), " x ".join(map(str, size))
    call = Call(
        f"out = x with its axes in the order ({order}). "
        f"x is {sides}, of any {dtype.bytes}-byte type",
        (Operand("x", dtype, size, aligned_to=SECTOR),),
        Operand("out", dtype, tuple(size[axis] for axis in axes), aligned_to=SECTOR),
        (LaunchSpec("kernel", (str(copy.blocks),), copy.kernel.threads, arguments=(), pdl=True),),
        moves_bits=True,
    )
    reference, cases = partial(_reference, axes), (Case(size),)
    result = Plan(FAMILY, design, described, parameters, cases, dtype, reference, call)
    return replace(result, flags=flags, notes=tuple(notes), solved_for=solved_for)


def _check_axes(
    axes: tuple[int, ...] | None, rank: int, description: Description
) -> tuple[int, ...]:
    """Return the axes as a permutation, which by default reverses them."""
    if axes is None:
        return tuple(reversed(range(rank)))
    with description.at("axes"):
        if (order := normalize_axes(axes, rank)) is None:
            raise InputError(f"{list(axes)} does not name each of the size's {rank} axes once.")
    return order


def _reference(axes: tuple[int, ...], x: Any) -> Any:
    return x.permute(axes) if hasattr(x, "permute") else x.transpose(axes)


FAMILY = Family("permute", plan, sized=True)
