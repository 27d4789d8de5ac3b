"""The arguments that every command takes, declared once."""

import inspect
from typing import Annotated, Any

import typer

from swizgen.errors import InputError
from swizgen.kernels import FAMILIES

_TILE = {
    "dtype": ("T", "The element type: f32, half, bf16, u8 and so on."),
    "tile": ("RxC", "The shared tile's rows and columns."),
    "chunk": ("TC", "What must move whole: bytes, or a type such as float4."),
    "swizzle_size": ("BYTES", "Use the chunk formula, on segments of this size."),
    "layout": (
        "LAYOUT",
        "row-major, pad:N, slabs:N, Swizzle<B,M,S>, tma:N, triton:VEC,PER_PHASE,MAX_PHASE, a "
        "layout as CuTe or Gluon writes it, or a C expression in row, col and index. "
        "swizzled is the solver's layout, and padded the best padding.",
    ),
    "extra_memory": ("BYTES", "How much padding the solver may add, or any. None by default."),
    "stages": ("N", "Copies of the tile, one after another."),
    "threads": ("N", "The block's size, or XxYxZ, for the accesses. 32 by default."),
    "name": ("NAME", "The name of the files and the namespace."),
}
_REPEATED = {
    "access": (
        "--access",
        "PRESET",
        "How warps touch the tile: rows, columns, fill, ldmatrix, stmatrix, tma or wgmma, as in "
        "columns:st:8. Repeat it, or use commas.",
    ),
    "constants": ("-D", "NAME=VALUE", "Set a constant. Repeat it for several."),
}
_KERNEL = {
    "kernel": ("KERNEL", f"The kernel around the tile: {', '.join(FAMILIES)}."),
    "design": (
        "DESIGN",
        " ".join(f"{name}: {', '.join(family.designs)}." for name, family in FAMILIES.items())
        + " By default the first that suits the type, GPU or size. A filter may have other sizes.",
    ),
    "size": (
        "AxBxC",
        "The array that permute is planned for, or the problem that bench times: MxNxK for matmul.",
    ),
    "axes": ("0,2,1", "Their order in permute's output. Reversed by default."),
}

# Those of `trace`: the type, the spellings, the value's name, and the help.
_ONE, _MANY = str | None, list[str] | None
_Flags = dict[str, tuple[Any, str, str | None, str]]
_LAUNCH: _Flags = {
    "kernel": (_ONE, "--kernel", "NAME", "As in the source, such as 'reduce<256>', or mangled."),
    "block": (_ONE, "--block --threads", "X,Y,Z", "The block's size."),
    "args": (
        _MANY,
        "--arg",
        "NAME=VALUE",
        "An argument, by name or by position from 0. Repeat it.",
    ),
    "grid": (_ONE, "--grid", "X,Y,Z", "gridDim. By default the least that has the block."),
    "block_index": (_ONE, "--block-index", "X,Y,Z", "blockIdx. The first by default."),
    "steps": (_ONE, "--steps", "N", "The most instructions to run. A million by default."),
}
_COMPILING: _Flags = {
    "arch": (_ONE, "--arch", "ARCH", "sm_80 to sm_90, or sm_90a, which is the default."),
    "include": (_MANY, "-I", "DIR", "A folder of headers. Repeat it."),
    "defines": (_MANY, "-D", "NAME[=VALUE]", "A macro. Repeat it."),
    "compiler_flags": (
        _MANY,
        "-X",
        "FLAG",
        "For the compiler, as in -X --use_fast_math. Repeat it.",
    ),
}
_REPORT: _Flags = {
    "solve": (bool, "--solve", None, "Find the best layout for each array that has conflicts."),
    "arrays": (
        _MANY,
        "--array",
        "NAME=T:RxC[@BYTES]",
        "Reshape an array, or name a part of dynamic memory.",
    ),
    "check": (bool, "--check", None, "Exit 1 on any conflict, or any access that is unknown."),
    "json": (bool, "--json", None, "Print one JSON object."),
}


def common_parameters() -> list[inspect.Parameter]:
    """The description file, the flags that override it, and `--json`."""
    file = typer.Argument(help="A TOML file. Flags win over it.", show_default=False)
    parameters = [_parameter("description", Annotated[str | None, file], None)]
    for panel, flags in (("Tile", _TILE), ("Kernel", _KERNEL)):
        for name, (metavar, text) in flags.items():
            spellings = [f"--{name.replace('_', '-')}", *["--shape"] * (name == "tile")]
            option = typer.Option(*spellings, metavar=metavar, help=text, rich_help_panel=panel)
            parameters.append(_parameter(name, Annotated[str | None, option], None))
    for name, (flag, metavar, text) in _REPEATED.items():
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Tile")
        parameters.append(_parameter(name, Annotated[list[str] | None, option], None))
    as_json = typer.Option("--json", help="Print one JSON object.")
    return [*parameters, _parameter("json", Annotated[bool, as_json], False)]


def trace_parameters() -> list[inspect.Parameter]:
    file = typer.Argument(help="A .cu, .ptx or .cubin file.", show_default=False)
    parameters = [_parameter("file", Annotated[str, file], inspect.Parameter.empty)]
    for panel, flags in (("Launch", _LAUNCH), ("Compiling", _COMPILING), ("Report", _REPORT)):
        for name, (kind, spellings, metavar, text) in flags.items():
            option = typer.Option(
                *spellings.split(), metavar=metavar, help=text, rich_help_panel=panel
            )
            parameters.append(
                _parameter(name, Annotated[kind, option], False if kind is bool else None)
            )
    return parameters


def definitions(texts: list[str] | None) -> dict[str, str] | None:
    """The constants that `-D` gives."""
    return assignments("-D", texts) or None


def assignments(flag: str, texts: list[str] | None, bare: str | None = None) -> dict[str, str]:
    """As for a compiler, the last of a name counts. `bare` is the value of a name that has none."""
    found = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if bare is None and not value.strip():
            raise InputError(f"{flag} takes NAME=VALUE, and {text!r:.60} has no value.")
        found[name.strip()] = value if equals else str(bare)
    return found


def _parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
