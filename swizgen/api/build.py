"""The road that every command takes: description, plan, layout, proof, source."""

import shlex
from dataclasses import dataclass
from functools import cached_property

from swizgen.banks.model import WORD
from swizgen.banks.report import AccessCost, count
from swizgen.codegen.render import render
from swizgen.codegen.stamp import stamp
from swizgen.description import Description
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels import family_named
from swizgen.kernels.arch import ROOMIEST, STATIC_SHARED_BYTES, Arch
from swizgen.kernels.plan import Plan
from swizgen.layout.layout import Layout
from swizgen.proof.steps import Proof
from swizgen.solve import layout_for


class ProofError(SwizgenError):
    """A layout failed its proof, so nothing was made from it. `proof` has the counterexample."""

    def __init__(self, place: str, proof: Proof) -> None:
        failure = next(step for step in proof.steps if not step.holds)
        mend = "Leave the layout out, and swizgen will choose one that fits."
        super().__init__("\n".join([f"{place}: {failure.claim}", *failure.reasons, mend]))
        self.proof = proof


@dataclass(frozen=True)
class Build:
    """A layout and its proof, with the plan of the kernel around it if there is one."""

    description: Description
    plan: Plan | None
    proof: Proof

    @property
    def name(self) -> str:
        return self.description.name or "tile"

    @property
    def layout(self) -> Layout:
        return self.proof.layout

    @property
    def dynamic(self) -> bool:
        return self.layout.bytes > STATIC_SHARED_BYTES

    @property
    def alignment(self) -> int:
        """In bytes. Counts of wavefronts assume at least a bank's width."""
        chunk = self.description.vector * self.layout.tile.dtype.bytes
        return max(WORD, chunk, self.layout.alignment)

    @cached_property
    def costs(self) -> tuple[AccessCost, ...]:
        return count(self.layout, self.description.requests)

    @cached_property
    def files(self) -> dict[str, str]:
        """The text of each file, by name. There is none for a layout that is not proved."""
        self.require_proof()
        kernel = self.plan and self.plan.family.name
        templates = {f"{self.name}.cuh": "cuda/accessor.cuh"}
        if kernel:
            templates[f"{self.name}.cu"] = f"cuda/{kernel}.cu"
            templates[f"{self.name}.py"] = f"python/{kernel}.py"
        context = {
            "name": self.name,
            "kernel": kernel,
            "chunk": self.description.vector,
            "alignment": self.alignment,
            "method": self.proof.method,
            "dynamic": self.dynamic,
            **(self.plan.parameters if self.plan else {}),
        }
        return {
            file: stamp(file, render(template, self.layout, **context), self._command())
            for file, template in templates.items()
        }

    def require_proof(self) -> None:
        if not self.proof.proved:
            key = "swizzle_size" if self.layout.formula else "layout"
            raise ProofError(self.description.place(key), self.proof)

    def require_fit(self, arch: Arch) -> None:
        arch.require_room(f"{self.layout.tile} ({self.layout.notation})", self.layout.bytes)

    def _command(self) -> str:
        """Spells out every choice, so that it needs no file and does not depend on a search."""
        tile, formula = self.layout.tile, self.layout.formula
        flags = {"kernel": self.plan.family.name, "design": self.plan.design} if self.plan else {}
        flags |= {"dtype": tile.dtype.name, "tile": f"{tile.rows}x{tile.cols}"}
        flags["chunk"] = str((formula.v if formula else self.description.vector) * tile.dtype.bytes)
        if formula:
            flags["swizzle-size"] = str(formula.nx * tile.dtype.bytes)
        else:
            flags["layout"] = self.layout.notation
        flags["name"] = self.name
        words = [word for flag, value in flags.items() for word in (f"--{flag}", value)]
        return shlex.join(["swizgen", "emit", *words, "-o", "."])


def build(
    description: Description, kernel: str | None, design: str | None, arch: Arch = ROOMIEST
) -> Build:
    """Plan the kernel if there is one, settle the layout, and prove it."""
    # Imported here so that `--help`, and importing a generated kernel, never wait for SymPy.
    from swizgen.proof.prover import prove_layout

    if design and not kernel:
        raise InputError("a design belongs to a kernel. Add --kernel transpose.")
    plan = family_named(kernel).plan(description, design) if kernel else None
    if plan:
        description, tile = plan.description, plan.description.tile
        arch.require_room(tile, tile.elements * tile.dtype.bytes)  # before any search
    layout, chunk = layout_for(description), description.vector
    with description.at("layout"):
        built = Build(description, plan, prove_layout(layout, chunk))
    if plan:
        built.require_fit(arch)
    return built
