"""What the user of emitted files should know of them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from swizgen.arch import HOPPER, STATIC_SHARED_BYTES, TMA_SINCE, Arch
from swizgen.banks.report import count, totals, weighted
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels.plan import Plan
from swizgen.layout.gluon import NVMMA
from swizgen.pipeline.build import Build, build_with
from swizgen.pipeline.sources import Files
from swizgen.pipeline.targets import LIMITED, obstacle_in, stem
from swizgen.runtime.compiler import is_portable_version, ptx_version
from swizgen.solver.choice import staged
from swizgen.solver.solution import best_layout


def advice(
    built: Build, given: Description, target: str, arch: Arch, files: Files
) -> Iterator[str]:
    yield from built.notes
    if built.plan and not given.design:
        yield from _design_notes(built.plan, given, arch)
    if built.has_tile:
        yield from _memory_notes(built, target, arch)
        yield from _conflict_notes(built, target)
    yield from _target_notes(built, target, built.compiled_for(arch), files)


def _design_notes(plan: Plan, described: Description, arch: Arch) -> Iterator[str]:
    """A layout that is given may cost the design that would otherwise be the default."""
    family, typed = plan.family, replace(described, dtype=plan.dtype)
    if family.why_unsupported:
        usual = family.plan(Description(plan.dtype), None, arch).design
        if obstacle := family.why_unsupported(usual, typed, arch):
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


def _target_notes(built: Build, target: str, arch: Arch, files: Files) -> Iterator[str]:
    if built.has_tile and built.tensor_map and arch.number < TMA_SINCE:
        yield f"{arch.name} has no TMA and no wgmma. The offsets hold all the same."
    if target == "ptx" and not is_portable_version(
        version := ptx_version(files[f"{built.name}.ptx"]), arch
    ):
        yield f"This is PTX {version}, so the driver must be as new as the NVRTC that wrote it."
    if target == "ptx" and arch == HOPPER:
        yield "This PTX runs on sm_90 alone. That of --design mma also runs on later GPUs."
    if built.has_tile and built.layout.notation.startswith("tma:") and not built.proof.tensor_map:
        yield f"There is no tensor map. {built.proof.inexpressible['tma']}"
    if target == "triton" and (gluon := built.proof.gluon):
        tile = built.layout.tile
        size = gluon.layout(tile).slots
        if built.description.units and gluon.kind != NVMMA:
            yield "Gluon's TMA and wgmma take only an NVMMASharedLayout, and none equals this one."
        if size > built.layout.slots:
            total = tile.dtype.bytes_in(size) * built.layout.stages
            yield f"Gluon rounds the tile up, so it allocates {total:,} bytes."
        if built.plan:
            yield "The counts are for the planned accesses. Triton chooses the instructions."


def _conflict_notes(built: Build, target: str) -> Iterator[str]:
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
                layout = staged(best, description)
                obstacle = target in LIMITED and obstacle_in(
                    build_with(description, layout, plan=built.plan), target
                )
                lacking = " This target has no equal of it." * bool(obstacle)
                memory = f"{best.spare_bytes:,} bytes of" if best.spare_bytes else "no"
                yield (
                    f"`swizgen solve` finds {best.notation}, which takes {totals(best_costs)[0]} "
                    f"wavefronts instead of {old}, with {memory} extra memory.{lacking}"
                )
                return
    yield "Conflicts remain. `swizgen solve` says which accesses clash, and what would free them."
