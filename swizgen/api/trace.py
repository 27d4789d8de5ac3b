import os
import re
from collections.abc import Iterable, Mapping
from itertools import starmap
from typing import Any

from swizgen.arch import TRACED, parse_arch
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.tracer.geometry import STEPS, Sizes
from swizgen.tracer.report import Trace

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def trace(
    file: str | os.PathLike[str],
    *,
    kernel: str | None = None,
    block: Sizes | None = None,
    args: Mapping[Any, object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
    solve: bool = False,
    arrays: str | Iterable[str] = (),
    arch: str | None = None,
    include: Paths = (),
    defines: Mapping[str, object] | None = None,
    compiler_flags: str | Iterable[str] = (),
    steps: int | str = STEPS,
) -> Trace:
    """Count the wavefronts of one block of a `.cu`, `.ptx` or `.cubin` kernel, line by line.

    `args` are by name, or by position from 0. Only those that shared accesses depend on are needed.
    An access that depends on memory does not raise: look at `.complete`. It needs no GPU.
    """
    # Imported here so that no other command waits for them.
    from swizgen.tracer.compiler import Options
    from swizgen.tracer.program import program_in
    from swizgen.tracer.tracing import trace_of

    folders = [values.path(each, "include") for each in _listed(include)]
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"include: {folder} is not a folder.")
    with error_context("defines"):
        macros = dict(starmap(_macro, values.table(defines or {}).items()))
    with error_context("args"):
        args = values.table(args or {})
    flags, path = [*map(str, _listed(compiler_flags))], values.path(file, "file")
    if {"-G", "--device-debug"} & set(flags):
        raise InputError("compiler_flags: code built with -G cannot be traced. Leave it out.")
    options = Options(arch and _arch(arch), folders, macros, flags)
    with error_context("kernel"):
        kernel = None if kernel is None else values.text(kernel)
    with error_context(str(path)):
        found = program_in(path, options, kernel).kernel(kernel)
        if arch and found.program.cubin.arch != parse_arch(arch).number:
            raise InputError(f"it is for sm_{found.program.cubin.arch}, so leave out --arch.")
        return trace_of(
            found, block, args, grid, block_index, solve, [*map(str, _listed(arrays))], steps
        )


def _listed(given: Any) -> list[Any]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if many else [given] * (given is not None)


def _macro(name: object, value: object) -> tuple[str, str]:
    if not str(name).partition("(")[0].isidentifier():
        raise InputError(f"{name!r:.60} is not a C name.")
    if re.search(r"[\r\n]|(\\|\?\?/)\s*$|/\*(?!.*\*/)", f"{name} {value}"):
        raise InputError(f"{name!r:.60} must be defined in one whole line.")
    return str(name), str(value)


def _arch(text: str) -> str:
    number = parse_arch(text).number
    if number not in TRACED:
        raise InputError(f"arch: only sm_80 to sm_90 can be traced, not sm_{number}.")
    return f"sm_{number}{'a' * (number == 90 and str(text).strip().lower().endswith('a'))}"
