"""The road that every command takes: description, plan, layout, proof."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property

from swizgen.arch import HOPPER, ROOMIEST, STATIC_SHARED_BYTES, VECTOR_BYTES, WORD, Arch
from swizgen.banks.report import AccessCost, count, totals
from swizgen.description.model import Description
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels.plan import LaunchSpec, Plan, family_of
from swizgen.layout.layout import Layout
from swizgen.layout.tma import TensorMap
from swizgen.proof.result import Proof, with_accesses
from swizgen.solver.choice import is_open, layout_for, staged
from swizgen.solver.solution import Solved, best_layout
from swizgen.words import counted


class ProofError(SwizgenError):
    """A layout failed its proof, so nothing was made from it. `proof` has the counterexample."""

    def __init__(self, place: str, proof: Proof, path: str | None = None) -> None:
        failure = proof.failure
        command = shlex.join(["swizgen", "solve", *filter(None, [path])])
        mend = f"Run `{command}` for a layout that fits."
        super().__init__("\n".join([f"{place}: {failure.claim}", *failure.reasons, mend]))
        self.proof, self._arguments = proof, (place, proof, path)

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from another process."""
        return ProofError, self._arguments


@dataclass(frozen=True)
class Build:
    """A layout and its proof, with the plan of the kernel around it if there is one."""

    description: Description
    plan: Plan | None
    checked: Proof | None  # None for a kernel that has no shared tile
    solved: Solved | None  # the solver's verdict, if the layout is its choice

    @property
    def name(self) -> str:
        return self.description.name or "tile"

    @property
    def has_tile(self) -> bool:
        return self.checked is not None

    @property
    def proof(self) -> Proof:
        if self.checked is None:
            raise _no_tile()
        return self.checked

    @property
    def shared_bytes(self) -> int:
        return self.layout.bytes if self.has_tile else 0

    @property
    def layout(self) -> Layout:
        return self.proof.layout

    @property
    def alignment(self) -> int:
        """In bytes. Counts of wavefronts assume at least a bank's width."""
        tile = self.layout.tile
        # Vectors wider than a chunk can still run across the ends of uneven rows.
        uneven = tile.rows > 1 and tile.cols % tile.dtype.elements_in(VECTOR_BYTES)
        chunk = tile.dtype.bytes_in(self.description.vector)
        return max(VECTOR_BYTES if uneven else WORD, chunk, self.layout.address_alignment)

    @property
    def tensor_map(self) -> TensorMap | None:
        wanted = not self.plan or self.plan.call.mapped
        return self.proof.tensor_map if wanted and self.proof.is_for_tma else None

    @property
    def notes(self) -> tuple[str, ...]:
        return notes_on(self.description, self.plan)

    def dynamic_bytes(self, spec: LaunchSpec) -> str:
        """Return an expression for the shared memory that a launch must supply."""
        if spec.shared_bytes or self.shared_bytes <= STATIC_SHARED_BYTES:
            return spec.shared_bytes or "0"
        return str(spec.stages * self.layout.stage_bytes if spec.stages else self.shared_bytes)

    @cached_property
    def costs(self) -> tuple[AccessCost, ...]:
        return count(self.layout, self.description.requests) if self.has_tile else ()

    def compiled_for(self, arch: Arch) -> Arch:
        """A kernel with wgmma in it needs Hopper's own instructions."""
        return HOPPER if self.plan and "wgmma" in self.description.units else arch

    def require_proof(self) -> None:
        if self.has_tile and not self.proof.proved:
            key = "swizzle_size" if self.layout.formula else "layout"
            raise ProofError(self.description.place(key), self.proof, self.description.path)

    def require_fit(self, arch: Arch) -> None:
        if self.has_tile:
            what = f"{self.layout.tile} ({self.layout.notation})"
            arch.require_room(
                what, self.layout.bytes, bool(self.plan and not self.plan.call.moves_bits)
            )


def build(description: Description, arch: Arch = ROOMIEST) -> Build:
    """Plan the kernel if there is one, settle the layout, and prove it."""
    description, plan = _planned(description, arch)
    if plan and not description.shape:
        return Build(description, plan, None, None)
    if plan and plan.solved_for and is_open(description):
        built = _build_for_other_accesses(description, plan)
    else:
        built = build_with(description, *layout_for(description, description.vector), plan)
    if plan:
        built.require_fit(arch)
    return built


def _build_for_other_accesses(description: Description, plan: Plan) -> Build:
    """Return a build whose layout is called optimal only if the exact accesses have no conflict."""
    solved = best_layout(replace(description, accesses=plan.solved_for))
    layout = staged(solved.layout, description)
    wavefronts, ideal = totals(count(layout, description.requests))
    solved = replace(solved, optimal=wavefronts == ideal, bound=ideal)
    return build_with(description, layout, solved, plan)


def solved_build(description: Description) -> tuple[Build, Solved]:
    """With the solver's layout, whatever the description gives. It is proved, or this raises."""
    solved = best_layout(description)
    built = build_with(description, staged(solved.layout, description), solved)
    built.require_proof()
    return built, solved


def build_with(
    description: Description, layout: Layout, solved: Solved | None = None, plan: Plan | None = None
) -> Build:
    proof = proved(description, layout, description.vector)
    # The claim about chunks is one about rows, so it does not cover these.
    if description.accesses and (flat := [each for each in description.requests if each.flat]):
        proof = with_accesses(proof, count(layout, flat, one_to_one=False))
    return Build(description, plan, proof, solved)


def planned(description: Description) -> tuple[Description, Plan | None]:
    """The description as a kernel's planner fills it in, if one is named. It must have a tile."""
    description, plan = _planned(description, ROOMIEST)
    if plan and not description.shape:
        raise _no_tile()
    return description, plan


def notes_on(description: Description, plan: Plan | None) -> tuple[str, ...]:
    """What the counts rest on, where that is not what the user described."""
    if plan:
        return plan.notes
    if description.accesses or not description.requests:
        return ()
    size = description.requests[0].access.bytes
    return (
        "No access is given, so walks along rows and down columns are assumed, "
        f"{counted(size, 'byte')} a lane. Give your kernel's, such as --access fill,ldmatrix.",
    )


def _no_tile() -> InputError:
    return InputError("this kernel uses no shared memory, so it has no layout.")


def _planned(description: Description, arch: Arch) -> tuple[Description, Plan | None]:
    if not description.kernel:
        description.refuse_size("no kernel is named")
        if description.design:
            with description.at("design"):
                raise InputError("a design belongs to a kernel. Add --kernel transpose.")
        return description, None
    plan = family_of(description).plan(description, description.design, arch)
    if plan.description.shape:  # before any search
        arch.require_room(plan.description.tile, plan.description.tile.bytes)
    return plan.description, plan


def proved(description: Description, layout: Layout, chunk: int) -> Proof:
    # Imported here so that `--help`, and importing a generated kernel, never wait for SymPy.
    from swizgen.proof.hardware import with_hardware
    from swizgen.proof.prover import prove_layout

    with description.at("layout"):
        proof = prove_layout(layout, chunk)
        return with_hardware(proof, description.units) if description.units else proof
