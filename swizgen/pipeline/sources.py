"""A build's templates, filled in and stamped."""

import inspect
import json
import re
from collections.abc import Mapping

from swizgen.codegen.python_syntax import to_python
from swizgen.codegen.render import fill, layout_context
from swizgen.codegen.stamp import stamp
from swizgen.expression.c_syntax import to_c
from swizgen.hardware import STATIC_SHARED_BYTES, Arch
from swizgen.kernels import binding
from swizgen.kernels.call import Call
from swizgen.layout.dtypes import ARRAY_NAMES, C_NAMES
from swizgen.pipeline.build import Build
from swizgen.pipeline.command import command_for

Files = dict[str, str]  # the text of each, by name


def cuda_files(built: Build) -> Files:
    """The header; and for a kernel, its source and its launcher. None unless it is proved."""
    built.require_proof()
    name, plan = built.name, built.plan
    templates = {f"{name}.cuh": f"cuda/header/{'accessor' if built.has_tile else 'plain'}.cuh"}
    if plan:
        templates[f"{name}.cu"] = f"cuda/{plan.frame}.cu"
        templates[f"{name}.py"] = f"python/{plan.frame}.py"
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
        "frame": plan and plan.frame,
        "dtype": plan and plan.dtype,
        "call": plan and plan.call,
        **(_call_context(plan.call) if plan and plan.call else {}),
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
        return re.sub(rf"\b({'|'.join(call.numbers)})\b", r"p.\1", to_c(call.parsed(text)))

    return {
        "c_types": C_NAMES,
        "array_types": ARRAY_NAMES,
        "in_cpp": in_cpp,
        "in_python": lambda text: to_python(call.parsed(text)),
        "python": lambda sides: f"({json.dumps(sides)[1:-1]}{',' * (len(sides) == 1)})",
        "source_of": lambda name: inspect.getsource(getattr(binding, name)),
    }
