"""`trace`: the conflicts of an existing kernel, with no GPU."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, Literal, overload

from swizgen.arch import HOPPER, parse_arch
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.trace.build import Options
from swizgen.trace.frontends.opening import open_kernels
from swizgen.trace.recordings import read_launches
from swizgen.trace.report import MAX_STEPS, Sizes, Trace, Traces
from swizgen.trace.request import Request, trace_all, trace_one

File = str | os.PathLike[str]


@overload
def trace(file: object, *, all_kernels: Literal[False] = False, **options: Any) -> Trace: ...
@overload
def trace(file: object, *, all_kernels: Literal[True], **options: Any) -> Traces: ...
@overload
def trace(file: object, *, all_kernels: bool, **options: Any) -> Trace | Traces: ...
def trace(  # type: ignore[misc]  # the overloads do not repeat its options
    file: object,
    *,
    kernel: str | int | None = None,
    block: Sizes | None = None,
    args: Mapping[Any, object] | Sequence[object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
    solve: bool = False,
    arrays: str | Iterable[str] = (),
    arch: str | None = None,
    include: File | Iterable[File] = (),
    defines: Mapping[str, object] | None = None,
    compiler_flags: str | Iterable[str] = (),
    steps: int | str = MAX_STEPS,
    inputs: Mapping[Any, object] | None = None,
    seed: int | str = 0,
    cluster: Sizes | None = None,
    launch: File | None = None,
    compile_commands: File | None = None,
    all_kernels: bool = False,
) -> Trace | Traces:
    """Count the wavefronts of one block of a kernel, line by line. It needs no GPU.

    `file` is the path of CUDA source, PTX, a binary, or a Python file, which is imported. Or it is
    a Triton or Gluon function, a compiled Triton kernel, a CuPy RawKernel, PTX or a cubin's bytes.

    `args` are by name, or by position from 0. Triton needs them all, and CUDA only those that
    shared accesses depend on. `inputs` are the contents behind pointers, and of variables. An
    unknown access does not raise: look at `.complete`. It returns a `Trace`, or with
    `all_kernels` their list as `Traces`.
    """
    options = _parse_options(arch, include, defines, compiler_flags, compile_commands)
    with error_context("args"):
        args = values.table(dict(enumerate(args)) if isinstance(args, tuple | list) else args or {})
    with error_context("inputs"):
        inputs = values.table(inputs or {})
    with error_context("seed"):
        seed = values.integer(seed, {})
    with error_context("kernel"):
        name = (
            None if kernel is None else values.text(str(kernel) if type(kernel) is int else kernel)
        )
    launches, views = None, [*map(str, values.as_list(arrays))]
    if launch is not None:
        with error_context(str(path := values.path(launch, "launch"))):
            launches = read_launches(path)
    request = Request(
        block, grid, block_index, cluster, args, inputs, seed, launches, solve, views, steps
    )
    place, kernels = open_kernels(file, options, name)
    with error_context(place):
        return (
            trace_all(kernels, name, request) if all_kernels else trace_one(kernels, name, request)
        )


def _parse_options(
    arch: str | None, include: object, defines: object, compiler_flags: object, database: object
) -> Options:
    folders = [values.path(each, "include") for each in values.as_list(include)]
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"include: {folder} is not a folder.")
    with error_context("defines"):
        macros = dict(starmap(_check_macro, values.table(defines or {}).items()))
    flags = [*map(str, values.as_list(compiler_flags))]
    if {"-G", "--device-debug"} & set(flags):
        raise InputError("compiler_flags: code built with -G cannot be traced. Leave it out.")
    commands = None if database is None else values.path(database, "compile_commands")
    return Options(arch and _parse_traced_arch(arch), folders, macros, flags, commands)


def _check_macro(name: object, value: object) -> tuple[str, str]:
    if not str(name).partition("(")[0].isidentifier():
        raise InputError(f"{name!r:.60} is not a C name.")
    if re.search(r"[\r\n]|(\\|\?\?/)\s*$|/\*(?!.*\*/)", f"{name} {value}"):
        raise InputError(f"{name!r:.60} must be defined in one whole line.")
    return str(name), str(value)


def _parse_traced_arch(text: str) -> str:
    """Return an architecture's name. From Hopper on, a suffix selects more instructions."""
    number, suffix = parse_arch(text).number, str(text).strip().lower()[-1]
    has_suffix = (suffix == "a" and number >= HOPPER.number) or (
        suffix == "f" and number > HOPPER.number
    )
    return f"sm_{number}{suffix if has_suffix else ''}"
