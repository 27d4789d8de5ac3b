"""A build's templates, filled in and stamped."""

import ast
import inspect
import json
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from swizgen.arch import STATIC_SHARED_BYTES, Arch
from swizgen.codegen.python_syntax import to_python
from swizgen.codegen.render import fill, layout_context
from swizgen.codegen.stamp import stamp
from swizgen.expr.c_syntax import to_c
from swizgen.kernels.plan import Call, Launch
from swizgen.layout.dtypes import ARRAY_NAMES, C_NAMES
from swizgen.pipeline.build import Build
from swizgen.pipeline.command import command_for
from swizgen.runtime import arrays, compiler, driver

Files = dict[str, str]  # the text of each, by name


def cuda_files(built: Build) -> Files:
    """The header; and for a kernel, its source and its launcher. None unless it is proved."""
    built.require_proof()
    name, plan = built.name, built.plan
    templates = {f"{name}.cuh": f"cuda/header/{'accessor' if built.has_tile else 'plain'}.cuh"}
    if plan:
        templates[f"{name}.cu"] = "cuda/kernel.cu"
        templates[f"{name}.py"] = "python/launcher.py"
    return filled(built, templates, "cuda")


def filled(
    built: Build,
    templates: Mapping[str, str],
    target: str,
    arch: Arch | None = None,
    **more: object,
) -> Files:
    """Each file from its template. `arch` is given where the text depends on it."""
    context = {**_context(built), "target": target, "arch": arch, **more}
    command = command_for(built, target, arch)
    return {
        file: stamp(file, fill(template, **context), command)
        for file, template in templates.items()
    }


def _context(built: Build) -> dict[str, object]:
    """What every template may use."""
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
        context |= layout_context(built.layout)
    return context


def _call_context(call: Call) -> dict[str, object]:
    """For its launchers: its expressions and types in their languages."""

    def in_cpp(text: str) -> str:
        code = to_c(call.parse(text))
        return (
            code if call.moves_bits else re.sub(rf"\b({'|'.join(call.numbers)})\b", r"p.\1", code)
        )

    return {
        "c_types": C_NAMES,
        "array_types": ARRAY_NAMES,
        "skews": [f"{operand.name}_skew" for operand in call.arrays],
        "in_cpp": in_cpp,
        "in_python": lambda text: to_python(call.parse(text)),
        "python": lambda sides: f"({json.dumps(sides)[1:-1]}{',' if len(sides) == 1 else ''})",
        "runtime_source": _runtime_source,
    }


def _runtime_source(compiles: bool) -> str:
    """Return the runtime's own code, for a launcher that must run without swizgen."""
    parts = [_after_imports(arrays), inspect.getsource(Launch), _after_imports(driver)]
    if compiles:
        functions: list[Any] = [compiler.run_nvrtc, compiler.compiler_version, compiler.load_nvrtc]
        functions += [compiler.get_or_compile, compiler.cache_folder, compiler.write_atomically]
        parts += [f"OPTIONS = {json.dumps(compiler.OPTIONS)}", *map(inspect.getsource, functions)]
    return "\n\n\n".join(part.strip() for part in parts)


def _after_imports(module: ModuleType) -> str:
    source = inspect.getsource(module)
    imports = [x for x in ast.parse(source).body if isinstance(x, ast.Import | ast.ImportFrom)]
    return "\n".join(source.splitlines()[imports[-1].end_lineno :])
