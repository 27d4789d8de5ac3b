"""The files that each target makes of a build. Their names differ, so they can share a folder."""

from collections.abc import Callable

from swizgen.arch import Arch
from swizgen.arithmetic import ceil_log2
from swizgen.emit.alternatives import inexpressible_error
from swizgen.emit.build import Build
from swizgen.emit.ir import lower
from swizgen.emit.ptx import shortest_program
from swizgen.emit.sources import Files, render_cuda_files, render_stamped
from swizgen.emit.triton import to_triton
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.kernels import DESIGNS
from swizgen.resources import TEMPLATES
from swizgen.runtime.compiler import compile_portable_ptx

# The targets that cannot express every layout, and the name of the library that each emits for.
LIMITED_TARGETS = {"triton": "Gluon", "cute": "CuTe"}

_GLUON_TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_GLUON_TYPES |= {"f8e4m3": "float8e4nv", "f8e5m2": "float8e5"}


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
        return _why_not_gluon(built)
    return built.proof.inexpressible.get("cute") if target == "cute" else None


def has_kernel(target: str, kernel: str) -> bool:
    """PTX has every kernel that CUDA has. Another target has those that it has a template for."""
    return target in ("cuda", "ptx") or any((TEMPLATES / target).glob(f"{kernel}.*"))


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
    cute, tile = built.proof.equivalents.cute, built.layout.tile
    assert cute is not None
    return render_stamped(
        built,
        {f"{built.name}_cute.cuh": "cute/layout.cuh"},
        "cute",
        cute=cute,
        span=1 << ceil_log2(cute.strides.cosize),
        rounded=cute.strides.size > tile.elements,
    )


def _render_triton(built: Build, _: Arch) -> Files:
    template = f"triton/{built.plan.family.name if built.plan else 'layout'}.py"
    return render_stamped(
        built, {f"{built.name}_triton.py": template}, "triton", None, **_gluon_context(built)
    )


def _gluon_context(built: Build) -> dict[str, object]:
    layout, gluon, dtype = built.layout, built.proof.gluon, built.layout.tile.dtype
    assert gluon is not None
    (down, across), (rows, cols) = gluon.grid(layout.tile), gluon.subtile
    modes = [("stage", layout.stages), (f"col // {cols}", across), (f"row // {rows}", down)]
    strides = [across * down, down, 1]
    count = layout.stages * across * down
    integer = f"{'int' if dtype.name[0] == 'i' else 'uint'}{dtype.bits}"
    return {
        "gluon": gluon,
        "statements": to_triton(lower(layout)),
        "gluon_type": _GLUON_TYPES.get(dtype.name, integer),
        "shape": [count, rows, cols] if count > 1 else [rows, cols],
        "index": " + ".join(
            f"{mode} * {stride}" if stride > 1 else mode
            for (mode, extent), stride in zip(modes, strides, strict=True)
            if extent > 1
        ),
    }


def _why_not_gluon(built: Build) -> str | None:
    layout, gluon = built.layout, built.proof.gluon
    if gluon is None:
        return built.proof.inexpressible["gluon"]
    if built.plan and gluon.subtile != layout.tile.shape:
        return "The kernel takes its tile whole, so its sides must be powers of two."
    size = layout.tile.dtype.bytes_in(gluon.to_layout(layout.tile).slots)
    if layout.stages > 1 and size != layout.stage_bytes:
        return f"Its stages are {layout.stage_bytes:,} bytes apart, and Gluon's would be {size:,}."
    return None


_RENDERERS: dict[str, Callable[[Build, Arch], Files]] = {
    "cuda": lambda built, _: render_cuda_files(built),
    "ptx": _render_ptx,
    "triton": _render_triton,
    "cute": _render_cute,
}
