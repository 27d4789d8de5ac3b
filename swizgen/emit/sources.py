"""Render a build's templates into source files."""

import ast
import inspect
import json
import shlex
from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

from swizgen.arch import STATIC_SHARED_BYTES, Arch
from swizgen.emit.build import Build
from swizgen.emit.files import stamp
from swizgen.emit.render import layout_context, render_template
from swizgen.expr.printers import to_c, to_python
from swizgen.expr.tree import Var, substitute
from swizgen.kernels.call import Call, Launch
from swizgen.layout.dtypes import ARRAY_NAMES, C_NAMES
from swizgen.runtime import arrays, batches, compiler, driver
from swizgen.text import format_shape

Files = dict[str, str]  # the text of each, by name


def render_cuda_files(built: Build) -> Files:
    """Return the header, and any kernel and launcher. Raise unless the layout is proved."""
    built.require_proof()
    name, plan = built.name, built.plan
    templates = {f"{name}.cuh": f"cuda/header/{'accessor' if built.has_tile else 'plain'}.cuh"}
    if plan:
        templates[f"{name}.cu"] = "cuda/kernel.cu"
        templates[f"{name}.py"] = "python/launcher.py"
    return render_stamped(built, templates, "cuda")


def render_stamped(
    built: Build,
    templates: Mapping[str, str],
    target: str,
    arch: Arch | None = None,
    **more: object,
) -> Files:
    """Render each file from its template. `arch` is given where the text depends on it."""
    context = {**_context(built), "target": target, "arch": arch, **more}
    command = _regeneration_command(built, target, arch)
    return {
        file: stamp(file, render_template(template, **context), command)
        for file, template in templates.items()
    }


def _context(built: Build) -> dict[str, object]:
    """Return what every template may use."""
    plan = built.plan
    context: dict[str, object] = {
        "name": built.name,
        "kernel": plan and plan.family.name,
        "dtype": plan and plan.dtype,
        "call": plan and plan.call,
        **(_call_context(plan.call) if plan else {}),
        "dynamic": built.shared_bytes > STATIC_SHARED_BYTES,
        "dynamic_bytes": built.dynamic_bytes,
        "shared_bytes": built.shared_bytes,
        **(plan.parameters if plan else {}),
    }
    if built.has_tile:
        context["chunk"], context["method"] = built.description.vector, built.proof.method
        context["alignment"], context["tensor_map"] = built.alignment, built.tensor_map
        context["vector_axis"] = built.description.vector_axis
        context |= layout_context(built.layout)
        context["other_tiles"] = {
            name: layout_context(other.layout) for name, other in built.other_tiles.items()
        }
    return context


def _call_context(call: Call) -> dict[str, object]:
    """Return the call's expressions and types in C++ and Python, for the launchers."""
    members = {} if call.moves_bits else {name: Var(f"p.{name}") for name in call.numbers}
    return {
        "c_types": C_NAMES,
        "array_types": ARRAY_NAMES,
        "skews": [f"{operand.name}_skew" for operand in call.arrays],
        "in_cpp": lambda text: to_c(substitute(call.parse(text), members)),
        "in_python": lambda text: to_python(call.parse(text)),
        "python": lambda sides: f"({json.dumps(sides)[1:-1]}{',' if len(sides) == 1 else ''})",
        "runtime_source": partial(_runtime_source, call),
    }


def _runtime_source(call: Call, compiles: bool) -> str:
    """Return the runtime's own code, for a launcher that must run without swizgen."""
    parts = [_after_imports(arrays), inspect.getsource(Launch), _after_imports(driver)]
    if call.out.batched:
        parts.append(_after_imports(batches))
    if compiles:
        functions: list[Any] = [compiler.run_nvrtc, compiler.compiler_version]
        functions += [compiler.load_nvrtc, compiler.load_library]
        functions += [compiler.get_or_compile, compiler.cache_folder, compiler.write_atomically]
        parts += [f"OPTIONS = {json.dumps(compiler.OPTIONS)}", *map(inspect.getsource, functions)]
    return "\n\n\n".join(part.strip() for part in parts)


def _after_imports(module: ModuleType) -> str:
    source = inspect.getsource(module)
    imports = [x for x in ast.parse(source).body if isinstance(x, ast.Import | ast.ImportFrom)]
    return "\n".join(source.splitlines()[imports[-1].end_lineno :])


def _regeneration_command(built: Build, target: str, arch: Arch | None) -> str:
    """Return the command that writes these files. It states every choice, and needs no search."""
    plan = built.plan
    flags = {"kernel": plan.family.name, "design": plan.design} if plan else {}
    flags["dtype"] = (plan.dtype if plan else built.layout.tile.dtype).name
    if plan and plan.flags:
        flags |= plan.flags
    elif built.has_tile and (not plan or plan.call.moves_bits):
        flags["tile"] = format_shape(built.proof.shape)
    flags |= (_layout_flags(built) if built.has_tile else {}) | {"name": built.name}
    flags |= {"target": target} if target != "cuda" else {}
    flags |= {"arch": arch.name} if arch else {}
    words = [word for flag, value in flags.items() for word in (f"--{flag}", value)]
    return shlex.join(["swizgen", "emit", *words, "-o", "."])


def read_layout_flags(command: str) -> dict[str, str]:
    """Return a command's layout flags as a description's keys, or none if it is for a kernel."""
    words = shlex.split(command)[2:]
    if not words[0].startswith("-"):  # it is of a description with several arrays
        return {}
    flags = {flag.lstrip("-"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    wanted = ("dtype", "tile", "stages", "access", "chunk", "swizzle-size", "layout", "vector-axis")
    return {} if "kernel" in flags else {key: flags[key] for key in wanted if key in flags}


def _layout_flags(built: Build) -> dict[str, str]:
    layout, description = built.layout, built.description
    dtype, formula = layout.tile.dtype, layout.formula
    flags = {"stages": str(layout.stages)} if layout.stages > 1 and not built.plan else {}
    accesses = [*description.units]
    # --chunk is the formula's, so wider vectors take an access. TMA's are already the widest.
    if formula and "tma" not in accesses and description.vector > description.chunk_elements:
        accesses.append(f"rows:{dtype.bytes_in(description.vector)}")
    if accesses and not built.plan:
        flags["access"] = ",".join(accesses)
    if description.least_alignment > layout.address_alignment and not built.plan:
        flags["alignment"] = str(description.least_alignment)
    axis = description.vector_axis % len(layout.tile.shape)
    would_infer = layout.contiguous_axis if layout.stage_stride or description.units else None
    if description.vector_axis != -1 or would_infer not in (None, axis):
        flags["vector-axis"] = str(axis)
    flags["chunk"] = str(dtype.bytes_in(formula.v if formula else description.vector))
    if formula:
        return flags | {"swizzle-size": str(dtype.bytes_in(formula.nx))}
    return flags | {"layout": layout.notation}
