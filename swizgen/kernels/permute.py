"""`--kernel permute`: the move that `swizgen.ops` makes of a dense array, for one size."""

from functools import partial
from math import prod
from typing import Any

from swizgen.arithmetic import permutation
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels.move import DESIGNS, first_design
from swizgen.kernels.move.launch import MAX_INDEX, initializer
from swizgen.kernels.move.problem import dense_problem
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.words import joined

# With no size given: a small problem that suits each design at every element size.
_SAMPLES = {
    "tile": ((3, 480, 736), (0, 2, 1)),
    "gather": ((3, 481, 735), (0, 2, 1)),
    "rows": ((33, 17, 272), (1, 0, 2)),
    "copy": ((1_000_003,), (0,)),
    "elements": ((3, 481, 735), (0, 2, 1)),
}


def plan(description: Description, design: str | None) -> Plan:
    dtype, size, axes = description.element, description.size, description.axes
    notes = []
    if size is None:
        if axes is not None:
            raise InputError("axes need a size. Give the array's, such as --size 8x3x224x224.")
        size, axes = _SAMPLES[design or FAMILY.designs[0]]
        notes = ["This is a sample. Give --size and --axes for your own array."]
    axes = _checked(axes, len(size), description)
    if description.shape:
        with description.at("shape"):
            raise InputError("this kernel chooses its own tile. Give the array's shape as --size.")

    problem = dense_problem(size, axes, dtype.bytes)
    design, launch = (design, DESIGNS[design](problem)) if design else first_design(problem)
    flags = {"size": joined(size), "axes": ",".join(map(str, axes))}
    if launch is None:
        raise InputError(
            f"the {design} design cannot take {flags['size']} to the axes {flags['axes']}.\n"
            "Give another --size and --axes, or leave out --design."
        )
    if launch.blocks >= MAX_INDEX:
        raise InputError(f"size: {prod(size):,} elements are more than one launch can move.")
    described = launch.kernel.described(description)
    if (unit := problem.types.source.bytes) > dtype.bytes and described.shape:
        notes += [f"Elements that stay together move as one: the tile's are {unit} bytes."]
    if design == "gather":
        notes += ["The counts are for a model of the lanes' spacing; the kernel's may be higher."]
    parameters = {
        "k": launch.kernel,
        "geometry": initializer(launch.geometry),
        "blocks": launch.blocks,
        "shape": size,
        "axes": axes,
        "dynamic": bool(described.shape),  # at any size: the kernel may have a shared table too
    }
    return Plan(
        FAMILY,
        design,
        described,
        parameters,
        (Case(size),),
        dtype,
        partial(_permuted, axes),
        flags,
        tuple(notes),
    )


def _checked(axes: tuple[int, ...] | None, rank: int, description: Description) -> tuple[int, ...]:
    """Reversed, if none are given."""
    if axes is None:
        return tuple(reversed(range(rank)))
    with description.at("axes"):
        if (order := permutation(axes, rank)) is None:
            raise InputError(f"{list(axes)} does not name each of the size's {rank} axes once.")
    return order


def _permuted(axes: tuple[int, ...], x: Any) -> Any:
    return x.permute(axes) if hasattr(x, "permute") else x.transpose(axes)


FAMILY = Family("permute", tuple(_SAMPLES), plan, sized=True)
