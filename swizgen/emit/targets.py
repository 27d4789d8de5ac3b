"""The files that each target makes of a build. Their names differ, so they can share a folder."""

from collections.abc import Callable
from math import gcd

from swizgen.arch import Arch
from swizgen.arithmetic import ceil_log2
from swizgen.description.model import Description
from swizgen.emit.alternatives import inexpressible_error
from swizgen.emit.build import Build
from swizgen.emit.ptx import shortest_program
from swizgen.emit.sources import Files, render_cuda_files, render_stamped
from swizgen.emit.triton import render_triton_files, why_not_gluon
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.kernels import DESIGNS
from swizgen.resources import TEMPLATES
from swizgen.runtime.compiler import compile_portable_ptx

# The targets that cannot express every layout, and the name of the library that each emits for.
LIMITED_TARGETS = {"triton": "Gluon", "cute": "CuTe"}

# The kernels of which a target has only one design: that design, and the flags that select it.
_ONLY_DESIGNS = {
    ("triton", "matmul"): ("wgmma", "--dtype f16 or bf16, sm_90, and the layout tma:128"),
}


def parse_target(text: str, to_run: bool = False) -> str:
    target = str(text).strip().lower().replace("gluon", "triton")
    if target not in _RENDERERS:
        with error_context("target"):
            raise unknown_name_error("target", text, _RENDERERS)
    if to_run and target == "cute":
        raise InputError("target: cute is a type, with nothing to run. Its header checks itself.")
    return target


def render_files(built: Build, target: str, arch: Arch) -> Files:
    """Return each file's text by name. Raise unless the target can express the proved layout."""
    built.require_proof()
    if built.plan and not has_kernel(target, built.plan.family.name):
        written = ", ".join(name for name in DESIGNS if has_kernel(target, name))
        fix = f"Its kernels are: {written}." if written else "Leave out --kernel, for a layout."
        raise InputError(f"target: {target} has no {built.plan.family.name} kernel. {fix}")
    if built.plan and not _has_design(target, built.plan.family.name, built.plan.design):
        design, needs = _ONLY_DESIGNS[target, built.plan.family.name]
        raise InputError(
            f"target: {target} has only the {design} design of {built.plan.family.name}, which "
            f"needs {needs}.\nThis is the {built.plan.design} design, for "
            f"{built.plan.dtype.name}. It would work with --target cuda or ptx."
        )
    if reason := why_inexpressible(built, target):
        raise inexpressible_error(
            built,
            LIMITED_TARGETS[target],
            reason,
            lambda other: not why_inexpressible(other, target),
        )
    return _RENDERERS[target](built, arch)


def why_inexpressible(built: Build, target: str) -> str | None:
    """Return why the target cannot express the layout, or None if it can."""
    if target == "triton":
        return why_not_gluon(built)
    return built.proof.inexpressible.get("cute") if target == "cute" else None


def has_kernel(target: str, kernel: str) -> bool:
    """Say whether a target has a template for a kernel. PTX is compiled from CUDA's."""
    return target in ("cuda", "ptx") or any((TEMPLATES / target).glob(f"{kernel}.*"))


def keep_emittable(candidates: list[Description], target: str) -> list[Description]:
    """Return the candidates whose design the target has; if none, the last, to be refused."""
    kept = [each for each in candidates if _has_design(target, each.kernel or "", each.design)]
    return kept or candidates[-1:]


def _has_design(target: str, kernel: str, design: str | None) -> bool:
    only = _ONLY_DESIGNS.get((target, kernel))
    return not only or not design or design.lower() == only[0]


def module_name(built: Build, target: str) -> str:
    """Return the name of a target's Python module, and of its C++ header and namespace."""
    return built.name if target == "cuda" else f"{built.name}_{target}"


def _render_ptx(built: Build, arch: Arch) -> Files:
    if built.plan:
        name, arch = built.name, built.compiled_for(arch)
        cuda = render_cuda_files(built)
        ptx = compile_portable_ptx(cuda[f"{name}.cu"], {f"{name}.cuh": cuda[f"{name}.cuh"]}, arch)
        templates = {f"{name}.ptx": "ptx/kernel.ptx", f"{name}_ptx.py": "python/launcher.py"}
        return render_stamped(built, templates, "ptx", arch, ptx=ptx.strip())
    layout, found = built.layout, built.proof.equivalents
    equivalents = [each.to_layout(layout.tile) for each in (found.cute, *found.gluon) if each]
    templates = {f"{built.name}.ptx": "ptx/offset.ptx", f"{built.name}_ptx.cuh": "ptx/inline.cuh"}
    return render_stamped(
        built, templates, "ptx", arch, program=shortest_program([layout, *equivalents])
    )


def _render_cute(built: Build, _: Arch) -> Files:
    cute, layout, tile = built.proof.equivalents.cute, built.layout, built.layout.tile
    assert cute is not None
    return render_stamped(
        built,
        {f"{built.name}_cute.cuh": "cute/layout.cuh"},
        "cute",
        cute=cute,
        span=1 << ceil_log2(cute.strides.cosize),
        staged=cute.with_stages(layout.stages, layout.stage_size),
        run=gcd(cute.max_vector, layout.stage_size if layout.stages > 1 else 0),
        rounded=cute.strides.size > tile.elements,
        last=layout.offset(*(extent - 1 for extent in tile.shape)),
    )


_RENDERERS: dict[str, Callable[[Build, Arch], Files]] = {
    "cuda": lambda built, _: render_cuda_files(built),
    "ptx": _render_ptx,
    "triton": render_triton_files,
    "cute": _render_cute,
}
