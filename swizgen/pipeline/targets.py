"""The files that each target makes of a build. Their names differ, so they can share a folder."""

from collections.abc import Callable

from swizgen.arch import Arch
from swizgen.arithmetic import ceil_log2
from swizgen.codegen.ptx import shortest
from swizgen.codegen.triton_syntax import statements
from swizgen.codegen.typed import typed
from swizgen.errors import InputError, located, unknown
from swizgen.kernels import DESIGNS
from swizgen.layout.strides import cosize_of, size_of
from swizgen.pipeline.build import Build
from swizgen.pipeline.offer import refusal
from swizgen.pipeline.sources import Files, cuda_files, filled
from swizgen.resources import TEMPLATES
from swizgen.runtime.compiler import compile_portable_ptx

# The targets that have no equal of some layouts, and the dialect of each.
LIMITED = {"triton": "Gluon", "cute": "CuTe"}

_GLUON_TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_GLUON_TYPES |= {"f8e4m3": "float8e4nv", "f8e5m2": "float8e5"}


def parse_target(text: str, to_run: bool = False) -> str:
    target = str(text).strip().lower().replace("gluon", "triton")
    if target not in _WRITERS:
        with located("target"):
            raise unknown("target", text, _WRITERS)
    if to_run and target == "cute":
        raise InputError("target: cute is a type, with nothing to run. Its header checks itself.")
    return target


def files_for(built: Build, target: str, arch: Arch) -> Files:
    """The text of each file, by name. Raises unless the target has an exact, proved equal."""
    built.require_proof()
    if built.plan and not writes(target, built.plan.family.name):
        written = ", ".join(name for name in DESIGNS if writes(target, name))
        mend = f"Its kernels are: {written}." if written else "Leave out --kernel, for a layout."
        raise InputError(f"target: {target} has no {built.plan.family.name} kernel. {mend}")
    if obstacle := obstacle_in(built, target):
        raise refusal(
            built, LIMITED[target], obstacle, lambda other: not obstacle_in(other, target)
        )
    return _WRITERS[target](built, arch)


def obstacle_in(built: Build, target: str) -> str | None:
    """Why the target has no exact equal of the layout."""
    if target == "triton":
        return _gluon_obstacle(built)
    return built.proof.inexpressible.get("cute") if target == "cute" else None


def writes(target: str, kernel: str) -> bool:
    """PTX is compiled from the CUDA. Another target has the kernels that it has templates for."""
    return target in ("cuda", "ptx") or any((TEMPLATES / target).glob(f"{kernel}.*"))


def stem(built: Build, target: str) -> str:
    """The name of a target's Python module, and of its C++ header and namespace."""
    return built.name if target == "cuda" else f"{built.name}_{target}"


def _ptx(built: Build, arch: Arch) -> Files:
    if built.plan:
        name, arch = built.name, built.compiled_for(arch)
        cuda = cuda_files(built)
        source = cuda[f"{name}.cu"], {f"{name}.cuh": cuda[f"{name}.cuh"]}
        templates = {f"{name}.ptx": "ptx/kernel.ptx", f"{name}_ptx.py": "python/launcher.py"}
        return filled(
            built, templates, "ptx", arch, ptx=compile_portable_ptx(*source, arch).strip()
        )
    layout, names = built.layout, built.proof.names
    equals = [each.layout(layout.tile) for each in (names.cute, *names.gluon) if each]
    templates = {f"{built.name}.ptx": "ptx/offset.ptx", f"{built.name}_ptx.cuh": "ptx/inline.cuh"}
    return filled(built, templates, "ptx", arch, program=shortest([layout, *equals]))


def _cute(built: Build, _: Arch) -> Files:
    cute, tile = built.proof.names.cute, built.layout.tile
    assert cute is not None
    return filled(
        built,
        {f"{built.name}_cute.cuh": "cute/layout.cuh"},
        "cute",
        cute=cute,
        span=1 << ceil_log2(cosize_of(cute.rows + cute.cols)),
        rounded=size_of(cute.rows + cute.cols) > tile.elements,
    )


def _triton(built: Build, _: Arch) -> Files:
    template = f"triton/{built.plan.family.name if built.plan else 'layout'}.py"
    return filled(
        built, {f"{built.name}_triton.py": template}, "triton", None, **_gluon_context(built)
    )


def _gluon_context(built: Build) -> dict[str, object]:
    layout, gluon, dtype = built.layout, built.proof.gluon, built.layout.tile.dtype
    assert gluon is not None
    (down, across), (rows, cols) = gluon.grid(layout.tile), gluon.piece
    digits = [("stage", layout.stages), (f"col // {cols}", across), (f"row // {rows}", down)]
    weights = [across * down, down, 1]
    count = layout.stages * across * down
    integer = f"{'int' if dtype.name[0] == 'i' else 'uint'}{dtype.bits}"
    return {
        "gluon": gluon,
        "statements": statements(typed(layout)),
        "gluon_type": _GLUON_TYPES.get(dtype.name, integer),
        "shape": [count] * (count > 1) + [rows, cols],
        "index": " + ".join(
            digit + f" * {weight}" * (weight > 1)
            for (digit, extent), weight in zip(digits, weights, strict=True)
            if extent > 1
        ),
    }


def _gluon_obstacle(built: Build) -> str | None:
    layout, gluon = built.layout, built.proof.gluon
    if gluon is None:
        return built.proof.inexpressible["gluon"]
    if built.plan and gluon.piece != (layout.tile.rows, layout.tile.cols):
        return "The kernel takes its tile in one piece, whose sides must be powers of two."
    size = layout.tile.dtype.bytes_in(gluon.layout(layout.tile).slots)
    if layout.stages > 1 and size != layout.stage_bytes:
        return f"Its stages are {layout.stage_bytes:,} bytes apart, and Gluon's would be {size:,}."
    return None


_WRITERS: dict[str, Callable[[Build, Arch], Files]] = {
    "cuda": lambda built, _: cuda_files(built),
    "ptx": _ptx,
    "triton": _triton,
    "cute": _cute,
}
