"""The matrix product. It has a design for fp32, and two for halves on the tensor cores."""

from swizgen.arch import VECTOR_BYTES, Arch
from swizgen.description.model import Description
from swizgen.kernels.matmul import mma, simt, wgmma
from swizgen.kernels.matmul.problem import reference
from swizgen.kernels.plan import Family, Plan

_DESIGNS = {"simt": simt, "wgmma": wgmma, "mma": mma}  # the first that can serve is the default


def plan(description: Description, design: str | None) -> Plan:
    assert design is not None
    planner, dtype = _DESIGNS[design], description.element
    tile, parameters = planner.tiled(description), planner.PARAMETERS
    return Plan(
        FAMILY,
        design,
        tile,
        parameters,
        planner.cases(),
        dtype,
        reference,
        planner.call(dtype),
    )


def _obstacle(design: str, description: Description, arch: Arch) -> str | None:
    planner, dtype = _DESIGNS[design], description.element.name
    if dtype not in planner.DTYPES:
        return f"takes --dtype {' or '.join(planner.DTYPES)}, not {dtype}."
    return None if planner is simt else planner.obstacle(description, arch)


def _caveat(plan: Plan, size: tuple[int, ...], _target: str) -> str | None:
    dtype = plan.dtype
    if dtype.name in wgmma.DTYPES and any(dtype.bytes_in(n) % VECTOR_BYTES for n in size[1:]):
        return "TMA cannot take rows of these lengths, so every design runs the mma kernel."
    return None


FAMILY = Family(
    "matmul",
    tuple(_DESIGNS),
    plan,
    dtypes=(*simt.DTYPES, *mma.DTYPES),
    usual="f32",
    standard=(("f32", None), ("f16", None), ("bf16", None)),
    obstacle=_obstacle,
    caveat=_caveat,
)
