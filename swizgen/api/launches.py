"""This module checks the arguments that `trace` and `fix` share: a launch, and how to compile."""

import os
from itertools import starmap

from swizgen.arch import HOPPER, parse_arch
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.trace.build import Options, check_macro
from swizgen.trace.recordings import read_launches
from swizgen.trace.report import Sizes
from swizgen.trace.request import Request

File = str | os.PathLike[str]


def parse_name(kernel: object) -> str | None:
    with error_context("kernel"):
        given = str(kernel) if type(kernel) is int else kernel
        return None if kernel is None else values.text(given)


def parse_request(
    block: Sizes | None,
    grid: Sizes | None,
    block_index: Sizes,
    cluster: Sizes | None,
    args: object,
    inputs: object,
    seed: object,
    launch: File | None,
    steps: int | str,
) -> Request:
    with error_context("args"):
        named = values.table(
            dict(enumerate(args)) if isinstance(args, tuple | list) else args or {}
        )
    with error_context("inputs"):
        contents = values.table(inputs or {})
    with error_context("seed"):
        number = values.integer(seed, {})
    launches = None
    if launch is not None:
        with error_context(str(path := values.path(launch, "launch"))):
            launches = read_launches(path)
    return Request(block, grid, block_index, cluster, named, contents, number, launches, steps)


def parse_options(
    arch: str | None, include: object, defines: object, compiler_flags: object, database: object
) -> Options:
    folders = [values.path(each, "include") for each in values.as_list(include)]
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"include: {folder} is not a folder.")
    with error_context("defines"):
        macros = dict(starmap(check_macro, values.table(defines or {}).items()))
    flags = [*map(str, values.as_list(compiler_flags))]
    if {"-G", "--device-debug"} & set(flags):
        raise InputError("compiler_flags: code built with -G cannot be traced. Leave it out.")
    commands = None if database is None else values.path(database, "compile_commands")
    return Options(arch and _parse_traced_arch(arch), folders, macros, flags, commands)


def _parse_traced_arch(text: str) -> str:
    """Return an architecture's name. From Hopper on, a suffix selects more instructions."""
    number, suffix = parse_arch(text).number, str(text).strip().lower()[-1]
    has_suffix = (suffix == "a" and number >= HOPPER.number) or (
        suffix == "f" and number > HOPPER.number
    )
    return f"sm_{number}{suffix if has_suffix else ''}"
