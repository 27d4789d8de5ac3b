"""The command that writes a build's files again, for the comment that opens each of them."""

import shlex

from swizgen.arch import Arch
from swizgen.pipeline.build import Build
from swizgen.words import joined


def command_for(built: Build, target: str, arch: Arch | None) -> str:
    """It spells out every choice, so that it needs no file and does not depend on a search."""
    plan = built.plan
    flags = {"kernel": plan.family.name, "design": plan.design} if plan else {}
    flags["dtype"] = (plan.dtype if plan else built.layout.tile.dtype).name
    if plan and plan.flags:
        flags |= plan.flags
    elif built.has_tile and (not plan or plan.call.moves_bits):
        flags["tile"] = joined(built.proof.shape)
    flags |= (_layout_flags(built) if built.has_tile else {}) | {"name": built.name}
    flags |= {"target": target} if target != "cuda" else {}
    flags |= {"arch": arch.name} if arch else {}
    words = [word for flag, value in flags.items() for word in (f"--{flag}", value)]
    return shlex.join(["swizgen", "emit", *words, "-o", "."])


def layout_flags_in(command: str) -> dict[str, str]:
    """Those that give the layout, as a description's keys. A kernel's are not enough: none."""
    words = shlex.split(command)[2:]
    flags = {flag.lstrip("-"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    wanted = ("dtype", "tile", "stages", "access", "chunk", "swizzle-size", "layout")
    return {} if "kernel" in flags else {key: flags[key] for key in wanted if key in flags}


def _layout_flags(built: Build) -> dict[str, str]:
    layout, description = built.layout, built.description
    dtype, formula = layout.tile.dtype, layout.formula
    flags = {"stages": str(layout.stages)} if layout.stages > 1 and not built.plan else {}
    if description.units and not built.plan:
        flags["access"] = ",".join(description.units)
    flags["chunk"] = str(dtype.bytes_in(formula.v if formula else description.vector))
    if formula:
        return flags | {"swizzle-size": str(dtype.bytes_in(formula.nx))}
    return flags | {"layout": layout.notation}
