"""The notes that `emit` prints beside the files that it writes."""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from swizgen.arch import HOPPER, LINE, STATIC_SHARED_BYTES, Arch
from swizgen.banks.report import count_accesses, total_wavefronts, weighted_wavefronts
from swizgen.description.model import Description
from swizgen.description.reader import read_description
from swizgen.emit.alternatives import describe_extra
from swizgen.emit.assumptions import note_missing_features
from swizgen.emit.build import Build, build, build_with_layout
from swizgen.emit.files import read_command
from swizgen.emit.sources import Files, read_layout_flags
from swizgen.emit.targets import LIMITED_TARGETS, module_name, why_inexpressible
from swizgen.errors import InputError
from swizgen.kernels.plan import Plan
from swizgen.layout.gluon import NVMMA
from swizgen.layout.layout import Layout
from swizgen.runtime.compiler import is_portable_version, ptx_version
from swizgen.solver.solution import solve_description, with_stages

_ENDINGS = (".cuh", ".ptx", "_triton.py", "_cute.cuh")  # one for each target


def emission_notes(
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
    """Say so if the given layout has ruled out the design that is usually the default."""
    family, typed = plan.family, replace(described, dtype=plan.dtype)
    if family.why_unsupported:
        usual = family.plan(Description(plan.dtype), None, arch).design
        if reason := family.why_unsupported(usual, typed, arch):
            yield f"This is the {plan.design} design. The {usual} design {reason}"


def _memory_notes(built: Build, target: str, arch: Arch) -> Iterator[str]:
    layout = built.layout
    if layout.extra_bytes and target != "triton":
        size = f"{module_name(built, target)}::size"
        yield f"The layout has gaps: allocate {size} elements, not rows * cols."
    if layout.formula and layout.formula.v > built.description.vector:
        yield (
            "Chunks run across the ends of these rows: they start where row * cols + col is a "
            f"multiple of {layout.formula.v}, so {built.name}::chunk does not count them."
        )
    if layout.bytes > arch.shared_bytes:
        yield arch.describe_limit()
    elif layout.bytes > STATIC_SHARED_BYTES and target != "triton":
        who = "the launchers opt" if built.plan else "your launch must opt"
        yield f"Past 48 KiB shared memory is dynamic, and {who} in to it."


def _target_notes(built: Build, target: str, arch: Arch, files: Files) -> Iterator[str]:
    if built.has_tile:
        yield from note_missing_features(
            built.description, built.proof, arch, bool(built.tensor_map)
        )
    version = ptx_version(files[f"{built.name}.ptx"]) if target == "ptx" else None
    if version and not is_portable_version(version, arch):
        yield f"This is PTX {version}, so the driver must be as new as the NVRTC that wrote it."
    if target == "ptx" and arch == HOPPER:
        yield "This PTX runs on sm_90 alone. That of --design mma also runs on later GPUs."
    is_in_tma_mode = built.has_tile and built.proof.tma and built.alignment >= LINE
    if is_in_tma_mode and not built.proof.tensor_map:
        yield f"No tensor map was found. {built.proof.inexpressible['tma']}"
    if target == "triton" and (gluon := built.proof.gluon):
        tile = built.layout.tile
        size = gluon.to_layout(tile).slots
        if built.description.units and gluon.kind != NVMMA:
            yield "Gluon's TMA and wgmma take only an NVMMASharedLayout, and none equals this one."
        if size > built.layout.slots:
            total = tile.dtype.bytes_in(size) * built.layout.stages
            yield f"Gluon rounds the tile up, so it allocates {total:,} bytes."
        if built.plan:
            yield "The counts are for the planned accesses. Triton chooses the instructions."


def _conflict_notes(built: Build, target: str) -> Iterator[str]:
    """Say what the solver would gain over the layout that was asked for."""
    description, costs = built.description, built.costs
    old, ideal = total_wavefronts(costs)
    if old == ideal:
        return
    if not built.solved:
        with suppress(InputError):  # without padding, these rows misalign the vectors
            best = solve_description(description).layout
            best_costs = count_accesses(best, description.under(best).requests)
            if weighted_wavefronts(best_costs) < weighted_wavefronts(costs):
                layout = with_stages(best, description)
                inexpressible = target in LIMITED_TARGETS and why_inexpressible(
                    build_with_layout(description, layout, plan=built.plan), target
                )
                lacking = " This target cannot express it." if inexpressible else ""
                new = total_wavefronts(best_costs)[0]
                yield (
                    f"`swizgen solve` finds {best.notation}, which takes {new} "
                    f"wavefronts instead of {old}, with {describe_extra(best)}.{lacking}"
                )
                return
    yield "Conflicts remain. `swizgen solve` says which accesses clash, and how to fix them."


def sibling_notes(built: Build, folder: Path, replaced: Container[str]) -> Iterator[str]:
    """Warn of another target's file of this name that holds another layout.

    A writer and a reader that disagree on a swizzle give wrong results and no error.
    """
    if built.plan:
        return
    ours = built.layout
    for name in (built.name + ending for ending in _ENDINGS):
        theirs = None if name in replaced else _read_layout(folder / name)
        if theirs and not (_extents(theirs) == _extents(ours) and ours.is_same_map(theirs)):
            yield (
                f"{folder / name} holds ANOTHER layout: {theirs.tile}, {theirs.notation}. "
                "If it is for the same tile, emit it again with this one."
            )


def _extents(layout: Layout) -> tuple[object, ...]:
    return layout.tile, layout.stages, layout.stages > 1 and layout.stage_bytes


def _read_layout(file: Path) -> Layout | None:
    """Return a file's layout, or None unless swizgen wrote it for a tile with no kernel."""
    with suppress(OSError, InputError):
        command = read_command(file.read_bytes()) if file.is_file() else None
        if flags := command and read_layout_flags(command):
            return build(read_description(flags)).layout
    return None
