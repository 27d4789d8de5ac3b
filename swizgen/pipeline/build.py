"""The road that every command takes: description, plan, layout, proof, source."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from swizgen.banks.report import AccessCost, count
from swizgen.codegen.render import fill, layout_context
from swizgen.codegen.stamp import stamp
from swizgen.description import Description
from swizgen.errors import InputError, SwizgenError
from swizgen.hardware import HOPPER, ROOMIEST, STATIC_SHARED_BYTES, VECTOR_BYTES, WORD, Arch
from swizgen.kernels import family_named
from swizgen.kernels.call import Step
from swizgen.kernels.plan import Plan
from swizgen.layout.layout import Layout
from swizgen.layout.tma import TensorMap
from swizgen.pipeline.call_context import call_context
from swizgen.proof.steps import Proof, with_accesses
from swizgen.solver.choice import layout_for, staged
from swizgen.solver.solution import Solved, best_layout


class ProofError(SwizgenError):
    """A layout failed its proof, so nothing was made from it. `proof` has the counterexample."""

    def __init__(self, place: str, proof: Proof, path: str | None = None) -> None:
        failure = next(step for step in proof.steps if not step.holds)
        command = shlex.join(["swizgen", "solve", *filter(None, [path])])
        mend = f"Run `{command}` for a layout that fits."
        super().__init__("\n".join([f"{place}: {failure.claim}", *failure.reasons, mend]))
        self.proof = proof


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
    def proof(self) -> Proof:
        if self.checked is None:
            raise _no_tile()
        return self.checked

    @property
    def shared_bytes(self) -> int:
        return self.layout.bytes if self.checked else 0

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
        return max(VECTOR_BYTES if uneven else WORD, chunk, self.layout.alignment)

    @property
    def tensor_map(self) -> TensorMap | None:
        wanted = not self.plan or (self.plan.call and self.plan.call.mapped)
        return self.proof.tensor_map if wanted and self.proof.is_for_tma else None

    def dynamic_bytes(self, step: Step) -> int:
        """The shared memory that a step's launch must supply."""
        if self.shared_bytes <= STATIC_SHARED_BYTES:
            return 0
        return step.stages * self.layout.stage_bytes if step.stages else self.shared_bytes

    @cached_property
    def costs(self) -> tuple[AccessCost, ...]:
        return count(self.layout, self.description.requests) if self.checked else ()

    @cached_property
    def files(self) -> dict[str, str]:
        """The text of each CUDA file, by name. There is none for a layout that is not proved."""
        self.require_proof()
        templates = {f"{self.name}.cuh": "cuda/accessor.cuh" if self.checked else "cuda/plain.cuh"}
        if self.plan:
            templates[f"{self.name}.cu"] = f"cuda/{self.plan.frame}.cu"
            templates[f"{self.name}.py"] = f"python/{self.plan.frame}.py"
        return self.filled(templates, "cuda")

    @cached_property
    def context(self) -> dict[str, object]:
        """What every template may use."""
        context: dict[str, object] = {
            "name": self.name,
            "kernel": self.plan and self.plan.family.name,
            "frame": self.plan and self.plan.frame,
            "call": self.plan and self.plan.call,
            **(call_context(self.plan.call) if self.plan and self.plan.call else {}),
            "dynamic": self.shared_bytes > STATIC_SHARED_BYTES,
            "dynamic_bytes": self.dynamic_bytes,
            "shared_bytes": self.shared_bytes,
            **(self.plan.parameters if self.plan else {}),
        }
        if self.checked:
            context["chunk"], context["method"] = self.description.vector, self.proof.method
            context["alignment"], context["tensor_map"] = self.alignment, self.tensor_map
            context |= layout_context(self.layout)
        return context

    def filled(
        self, templates: Mapping[str, str], target: str, arch: Arch | None = None, **more: object
    ) -> dict[str, str]:
        """Each file from its template, stamped. `arch` is given where the text depends on it."""
        context = {**self.context, "target": target, "arch": arch, **more}
        flags = {"target": target} if target != "cuda" else {}
        command = self._command(flags | ({"arch": arch.name} if arch else {}))
        return {
            file: stamp(file, fill(template, **context), command)
            for file, template in templates.items()
        }

    def compiled_for(self, arch: Arch) -> Arch:
        """A kernel with wgmma in it needs Hopper's own instructions."""
        return HOPPER if self.plan and "wgmma" in self.description.units else arch

    def require_proof(self) -> None:
        if self.checked and not self.proof.proved:
            key = "swizzle_size" if self.layout.formula else "layout"
            raise ProofError(self.description.place(key), self.proof, self.description.path)

    def require_fit(self, arch: Arch) -> None:
        if self.checked:
            what = f"{self.layout.tile} ({self.layout.notation})"
            arch.require_room(what, self.layout.bytes, bool(self.plan and self.plan.call))

    def _command(self, targeting: dict[str, str]) -> str:
        """Spells out every choice, so that it needs no file and does not depend on a search."""
        plan = self.plan
        flags = {"kernel": plan.family.name, "design": plan.design} if plan else {}
        flags["dtype"] = (plan.dtype if plan else self.layout.tile.dtype).name
        if plan and plan.flags:
            flags |= plan.flags
        elif self.checked and not (plan and plan.call):
            flags["tile"] = f"{self.layout.tile.rows}x{self.layout.tile.cols}"
        flags |= (self._layout_flags() if self.checked else {}) | {"name": self.name}
        flags |= targeting
        words = [word for flag, value in flags.items() for word in (f"--{flag}", value)]
        return shlex.join(["swizgen", "emit", *words, "-o", "."])

    def _layout_flags(self) -> dict[str, str]:
        layout, dtype, formula = self.layout, self.layout.tile.dtype, self.layout.formula
        flags = {"stages": str(layout.stages)} if layout.stages > 1 and not self.plan else {}
        if self.description.units and not self.plan:
            flags["access"] = ",".join(self.description.units)
        flags["chunk"] = str(dtype.bytes_in(formula.v if formula else self.description.vector))
        if formula:
            return flags | {"swizzle-size": str(dtype.bytes_in(formula.nx))}
        return flags | {"layout": layout.notation}


def build(
    description: Description, kernel: str | None, design: str | None, arch: Arch = ROOMIEST
) -> Build:
    """Plan the kernel if there is one, settle the layout, and prove it."""
    description, plan = _planned(description, kernel, design, arch)
    if plan and not description.shape:
        return Build(description, plan, None, None)
    built = build_with(description, *layout_for(description, description.vector), plan)
    if plan:
        built.require_fit(arch)
    return built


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
    flat = (
        [requests for requests in description.requests if requests.flat]
        if description.accesses
        else []
    )
    if flat:
        proof = with_accesses(proof, count(layout, flat, one_to_one=False))
    return Build(description, plan, proof, solved)


def planned(
    description: Description, kernel: str | None, design: str | None
) -> tuple[Description, Plan | None]:
    """The description as a kernel's planner fills it in, if one is named. It must have a tile."""
    description, plan = _planned(description, kernel, design, ROOMIEST)
    if plan and not description.shape:
        raise _no_tile()
    return description, plan


def _no_tile() -> InputError:
    return InputError("this kernel uses no shared memory, so it has no layout.")


def _planned(
    description: Description, kernel: str | None, design: str | None, arch: Arch
) -> tuple[Description, Plan | None]:
    if not kernel:
        description.refuse_size("no kernel is named")
        if design:
            raise InputError("a design belongs to a kernel. Add --kernel transpose.")
        return description, None
    plan = family_named(kernel).plan(description, design, arch)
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
