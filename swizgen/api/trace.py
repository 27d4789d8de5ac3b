import os
import re
from collections.abc import Iterable, Mapping
from itertools import starmap
from typing import Any

from swizgen.arch import HOPPER, TRACED, parse_arch
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.trace.program import Options, load_program
from swizgen.trace.report import MAX_STEPS, Sizes, Trace
from swizgen.trace.tracing import trace_kernel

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
    steps: int | str = MAX_STEPS,
) -> Trace:
    """Count the wavefronts of one block of a `.cu`, `.ptx` or `.cubin` kernel, line by line.

    `args` are by name, or by position from 0. Only those that shared accesses depend on are needed.
    An access that depends on memory does not raise: look at `.complete`. It needs no GPU.
    """
    folders = [values.path(each, "include") for each in values.as_list(include)]
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"include: {folder} is not a folder.")
    with error_context("defines"):
        macros = dict(starmap(_check_macro, values.table(defines or {}).items()))
    with error_context("args"):
        args = values.table(args or {})
    flags = [*map(str, values.as_list(compiler_flags))]
    path = values.input_path(file, "file", ".cu", ".ptx", ".cubin")
    if {"-G", "--device-debug"} & set(flags):
        raise InputError("compiler_flags: code built with -G cannot be traced. Leave it out.")
    options = Options(arch and _parse_traced_arch(arch), folders, macros, flags)
    with error_context("kernel"):
        kernel = None if kernel is None else values.text(kernel)
    with error_context(str(path)):
        found = load_program(path, options, kernel).load_kernel(kernel)
        if arch and found.cubin.arch != parse_arch(arch).number:
            raise InputError(f"it is for sm_{found.cubin.arch}, so leave out --arch.")
        return trace_kernel(
            found, block, args, grid, block_index, solve, [*map(str, values.as_list(arrays))], steps
        )


def _check_macro(name: object, value: object) -> tuple[str, str]:
    if not str(name).partition("(")[0].isidentifier():
        raise InputError(f"{name!r:.60} is not a C name.")
    if re.search(r"[\r\n]|(\\|\?\?/)\s*$|/\*(?!.*\*/)", f"{name} {value}"):
        raise InputError(f"{name!r:.60} must be defined in one whole line.")
    return str(name), str(value)


def _parse_traced_arch(text: str) -> str:
    number = parse_arch(text).number
    if number not in TRACED:
        raise InputError(
            f"arch: only sm_{TRACED[0]} to sm_{TRACED[-1]} can be traced, not sm_{number}."
        )
    is_sm_90a = number == HOPPER.number and str(text).strip().lower().endswith("a")
    return HOPPER.name if is_sm_90a else f"sm_{number}"
