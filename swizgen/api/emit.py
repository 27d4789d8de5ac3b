import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from swizgen.banks.report import AccessCost, count, totals, weighted
from swizgen.codegen.files import write_files
from swizgen.description import Description, Flags, Source, describe
from swizgen.errors import InputError
from swizgen.gpu.ptx import is_lowered, version_of
from swizgen.hardware import HOPPER, STATIC_SHARED_BYTES, TMA_SINCE, Arch, parse_arch
from swizgen.kernels import FAMILIES
from swizgen.kernels.plan import Plan
from swizgen.layout.gluon import NVMMA
from swizgen.pipeline.build import Build, build
from swizgen.pipeline.targets import files_for, parse_target, stem
from swizgen.proof.steps import Proof
from swizgen.solver.solution import best_layout


@dataclass(frozen=True)
class Emission:
    """What `emit` wrote, and what it costs. `Emission(proof)` stands for nothing written."""

    proof: Proof | None  # None for a kernel that has no shared tile
    files: tuple[Path, ...] = ()
    accesses: tuple[AccessCost, ...] = ()
    notes: tuple[str, ...] = ()
    optimal: bool | None = None  # these two are the solver's, and None for a layout that was given
    family: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen emit --json` prints."""
        wavefronts, ideal = totals(self.accesses) if self.accesses else (None, None)
        return {
            **(self.proof.to_dict() if self.proof else {"layout": None}),
            "optimal": self.optimal,
            "family": self.family,
            "files": [str(path) for path in self.files],
            "wavefronts": wavefronts,
            "ideal": ideal,
            "accesses": [asdict(cost) for cost in self.accesses],
            "notes": list(self.notes),
        }


def emit(
    description: Source = None,
    *,
    out: str | os.PathLike[str],
    target: str = "cuda",
    arch: str = "sm_90",
    force: bool = False,
    **flags: Unpack[Flags],
) -> Emission:
    """Prove a layout, then write it into the folder `out`, with a kernel if one is named.

    `target` is "cuda", "ptx", "triton" or "cute". Raises ProofError if the proof fails, and
    InputError if the target cannot express the layout. If it raises anything, no file has changed.
    """
    target, architecture = parse_target(target), parse_arch(arch)
    described = describe(description, **flags)
    built = build(described, architecture)
    files = files_for(built, target, architecture)
    notes = [*built.plan.notes] if built.plan else []
    if built.plan and not described.design:
        notes += _design_notes(built.plan, described, architecture)
    if built.checked:
        notes += [*_memory_notes(built, target, architecture), *_conflict_notes(built)]
    notes += _target_notes(built, target, built.compiled_for(architecture), files)
    if built.plan and (described.accesses or described.threads != Description.threads):
        notes.append("The kernel has its own threads and accesses; the description's are not used.")
    paths = write_files(Path(out), files, force=force)
    verdict = (built.solved.optimal, built.solved.family) if built.solved else (None, None)
    return Emission(built.checked, paths, built.costs, tuple(notes), *verdict)


def emit_standard(out: str | os.PathLike[str]) -> None:
    """Write what `generated/` holds."""
    for family in FAMILIES.values():
        for dtype, design in family.standard:
            emit(kernel=family.name, design=design, dtype=dtype, out=out, force=True)


def _design_notes(plan: Plan, described: Description, arch: Arch) -> Iterator[str]:
    """A layout that is given may cost the design that would otherwise be the default."""
    family, typed = plan.family, replace(described, dtype=plan.dtype)
    if family.obstacle:
        usual = family.plan(Description(plan.dtype), None, arch).design
        if obstacle := family.obstacle(usual, typed, arch):
            yield f"This is the {plan.design} design. The {usual} design {obstacle}"


def _memory_notes(built: Build, target: str, arch: Arch) -> Iterator[str]:
    layout = built.layout
    if layout.spare_bytes and target != "triton":
        size = f"{stem(built, target)}::size"
        yield f"The layout has gaps: allocate {size} elements, not rows * cols."
    if layout.formula and layout.formula.v > built.description.vector:
        yield (
            "Chunks run across the ends of these rows: they start where row * cols + col is a "
            f"multiple of {layout.formula.v}, so {built.name}::chunk does not count them."
        )
    if layout.bytes > arch.shared_bytes:
        yield f"A block on {arch.name} can have only {arch.shared_bytes:,} bytes of shared memory."
    elif layout.bytes > STATIC_SHARED_BYTES and target != "triton":
        who = "the launchers opt" if built.plan else "your launch must opt"
        yield f"Past 48 KiB shared memory is dynamic, and {who} in to it."


def _target_notes(built: Build, target: str, arch: Arch, files: dict[str, str]) -> Iterator[str]:
    if built.checked and built.tensor_map and arch.number < TMA_SINCE:
        yield f"{arch.name} has no TMA and no wgmma. The offsets hold all the same."
    if target == "ptx" and not is_lowered(version := version_of(files[f"{built.name}.ptx"]), arch):
        yield f"This is PTX {version}, so the driver must be as new as the NVRTC that wrote it."
    if target == "ptx" and arch == HOPPER:
        yield "This PTX runs on sm_90 alone. That of --design mma also runs on later GPUs."
    if built.checked and built.layout.notation.startswith("tma:") and not built.proof.tensor_map:
        yield f"There is no tensor map. {built.proof.names.obstacles['tma']}"
    if target == "triton" and (gluon := built.proof.gluon):
        tile = built.layout.tile
        size = gluon.layout(tile).size
        if built.description.units and gluon.kind != NVMMA:
            yield "Gluon's TMA and wgmma take only an NVMMASharedLayout, and none equals this one."
        if size > built.layout.size:
            total = tile.dtype.bytes_in(size) * built.layout.stages
            yield f"Gluon rounds the tile up, so it allocates {total:,} bytes."
        if built.plan:
            yield "The counts are for the planned accesses. Triton chooses the instructions."


def _conflict_notes(built: Build) -> Iterator[str]:
    """What the solver would gain over the layout that was asked for."""
    description, costs = built.description, built.costs
    old, ideal = totals(costs)
    if old == ideal:
        return
    if not built.solved:
        with suppress(InputError):  # without padding, these rows misalign the vectors
            best = best_layout(description).layout
            best_costs = count(best, description.requests)
            if weighted(best_costs) < weighted(costs):
                memory = f"{best.spare_bytes:,} bytes of" if best.spare_bytes else "no"
                yield (
                    f"`swizgen solve` finds {best.notation}, which takes {totals(best_costs)[0]} "
                    f"wavefronts instead of {old}, with {memory} extra memory."
                )
                return
    yield "Conflicts remain. `swizgen solve` says which accesses clash, and what would free them."
