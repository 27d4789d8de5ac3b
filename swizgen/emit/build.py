"""The pipeline that every command runs: description, plan, layout, proof."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property

from swizgen.arch import DEFAULT_ARCH, HOPPER, STATIC_SHARED_BYTES, VECTOR_BYTES, WORD, Arch
from swizgen.banks.report import AccessCost, count_accesses, total_wavefronts
from swizgen.description.model import Description
from swizgen.emit.assumptions import assumption_notes, layout_notes
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels.call import LaunchSpec
from swizgen.kernels.plan import Plan, family_of
from swizgen.layout.layout import Layout
from swizgen.layout.tma import TensorMap
from swizgen.proof.prover import prove_layout, prove_small_tile, with_access_step
from swizgen.proof.result import Proof
from swizgen.solver.solution import (
    Solved,
    choose_layout,
    is_left_to_solver,
    solve_description,
    with_stages,
)


class ProofError(SwizgenError):
    """A layout failed its proof, so nothing was made from it. `proof` has the counterexample."""

    def __init__(self, place: str, proof: Proof, path: str | None = None) -> None:
        failure = proof.failure
        command = shlex.join(["swizgen", "solve", *filter(None, [path])])
        fix = f"Run `{command}` for a layout that fits."
        super().__init__(
            "\n".join([f"{place}: {failure.claim}", *failure.reasons, *proof.notes, fix])
        )
        self.proof, self._arguments = proof, (place, proof, path)

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling, so that the error can come back from another process."""
        return ProofError, self._arguments


@dataclass(frozen=True)
class Build:
    """A layout and its proof, with the plan of the kernel around it if there is one."""

    description: Description
    plan: Plan | None
    tile_proof: Proof | None  # None for a kernel that has no shared tile
    solved: Solved | None  # the solver's verdict, if the layout is its choice

    @property
    def name(self) -> str:
        return self.description.name or "tile"

    @property
    def has_tile(self) -> bool:
        return self.tile_proof is not None

    @property
    def proof(self) -> Proof:
        if self.tile_proof is None:
            raise _no_tile_error()
        return self.tile_proof

    @property
    def shared_bytes(self) -> int:
        return self.layout.bytes if self.has_tile else 0

    @property
    def layout(self) -> Layout:
        return self.proof.layout

    @property
    def alignment(self) -> int:
        return find_alignment(self.description, self.layout)

    @property
    def tensor_map(self) -> TensorMap | None:
        wanted = not self.plan or self.plan.call.mapped
        return self.proof.tensor_map if wanted and self.proof.is_for_tma else None

    @property
    def notes(self) -> tuple[str, ...]:
        return assumption_notes(self.description, self.plan, self.costs, self.tile_proof)

    def dynamic_bytes(self, spec: LaunchSpec) -> str:
        """Return an expression for the shared memory that a launch must supply."""
        if spec.shared_bytes or self.shared_bytes <= STATIC_SHARED_BYTES:
            return spec.shared_bytes or "0"
        return str(spec.stages * self.layout.stage_bytes if spec.stages else self.shared_bytes)

    @cached_property
    def costs(self) -> tuple[AccessCost, ...]:
        return count_accesses(self.layout, self.description.requests) if self.has_tile else ()

    @cached_property
    def other_tiles(self) -> dict[str, "Build"]:
        """Solve and prove the plan's other tiles."""
        tiles = self.plan.other_tiles if self.plan else {}
        return {name: build_small_tile(tile) for name, tile in tiles.items()}

    def compiled_for(self, arch: Arch) -> Arch:
        """Return the architecture to compile for: `arch`, or sm_90a for a kernel with wgmma."""
        return HOPPER if self.plan and "wgmma" in self.description.units else arch

    def require_proof(self) -> None:
        if self.has_tile and not self.proof.proved:
            key = "swizzle_size" if self.layout.formula else "layout"
            proof = replace(self.proof, notes=layout_notes(self.description, self.proof))
            raise ProofError(self.description.place(key), proof, self.description.path)
        for other in self.other_tiles.values():
            other.require_proof()

    def require_fit(self, arch: Arch) -> None:
        if self.has_tile:
            what = f"{self.layout.tile} ({self.layout.notation})"
            arch.require_shared_memory(
                what, self.layout.bytes, bool(self.plan and not self.plan.call.moves_bits)
            )


def build(description: Description, arch: Arch = DEFAULT_ARCH) -> Build:
    """Plan the kernel if there is one, choose the layout, and prove it."""
    description, plan = _plan_kernel(description, arch)
    if plan and not description.shape:
        return Build(description, plan, None, None)
    if plan and plan.solved_for and is_left_to_solver(description):
        built = _build_for_other_accesses(description, plan)
    else:
        built = build_with_layout(
            description, *choose_layout(description, description.narrow(1).vector), plan
        )
    if plan:
        built.require_fit(arch)
    return built


def build_small_tile(tile: Description, plan: Plan | None = None) -> Build:
    """Choose the layout of a kernel's own tile, and prove it without importing SymPy."""
    chosen, solved = choose_layout(tile, tile.vector)
    return Build(tile, plan, prove_small_tile(chosen, tile.vector), solved)


def _build_for_other_accesses(description: Description, plan: Plan) -> Build:
    """Return a build whose layout is called optimal only if the exact accesses have no conflict."""
    solved = solve_description(replace(description, accesses=plan.solved_for))
    layout = with_stages(solved.layout, description)
    wavefronts, ideal = total_wavefronts(count_accesses(layout, description.requests))
    solved = replace(solved, optimal=wavefronts == ideal, lower_bound=ideal)
    return build_with_layout(description, layout, solved, plan)


def build_solved(description: Description) -> tuple[Build, Solved]:
    """Build with the solver's layout, whatever the description gives. Raise unless it is proved."""
    solved = solve_description(description)
    built = build_with_layout(description, with_stages(solved.layout, description), solved)
    built.require_proof()
    return built, solved


def build_with_layout(
    description: Description, layout: Layout, solved: Solved | None = None, plan: Plan | None = None
) -> Build:
    description = description.under(layout)
    vector = description.vector
    with description.at("layout"):
        proof = prove_layout(layout, vector, description.units, axis=description.vector_axis)
    # The claim about chunks is one about rows, so it does not cover these.
    if description.accesses and description.workload.crosses_rows:
        crossing = [each for each in description.requests if each.crosses_rows]
        proof = with_access_step(proof, count_accesses(layout, crossing, one_to_one=False))
    return Build(description, plan, proof, solved)


def plan_with_tile(
    description: Description, arch: Arch = DEFAULT_ARCH
) -> tuple[Description, Plan | None]:
    """Return the description as its kernel's planner completes it. It must have a tile."""
    description, plan = _plan_kernel(description, arch)
    if plan and not description.shape:
        raise _no_tile_error()
    return description, plan


def find_alignment(description: Description, layout: Layout) -> int:
    """Return the tile's alignment in bytes. Counts of wavefronts assume at least a word."""
    view = description.view
    # Vectors wider than a chunk can still run across the ends of uneven rows.
    uneven = view.rows > 1 and view.cols % view.dtype.elements_in(VECTOR_BYTES)
    chunk = view.dtype.bytes_in(description.under(layout).vector)
    least = description.least_alignment
    return max(VECTOR_BYTES if uneven else WORD, chunk, least, layout.address_alignment)


def _no_tile_error() -> InputError:
    return InputError("this kernel uses no shared memory, so it has no layout.")


def _plan_kernel(description: Description, arch: Arch) -> tuple[Description, Plan | None]:
    if not description.kernel:
        description.refuse_size("no kernel is named")
        if description.design:
            with description.at("design"):
                raise InputError("a design belongs to a kernel. Add --kernel transpose.")
        return description, None
    plan = family_of(description).plan(description, description.design, arch)
    if plan.description.shape:  # before any search
        arch.require_shared_memory(plan.description.tile, plan.description.tile.bytes)
    return plan.description, plan
