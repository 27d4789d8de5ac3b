"""The arguments that every command takes, declared once."""

import inspect
from typing import Annotated, Any

import typer

_TILE = {
    "dtype": ("T", "The element type: f32, half, bf16, u8 and so on."),
    "tile": ("RxC", "The shared tile's rows and columns."),
    "chunk": ("TC", "What must move whole: bytes, or a type such as float4."),
    "swizzle_size": ("BYTES", "Use the chunk formula, on segments of this size."),
    "layout": (
        "LAYOUT",
        "row-major, pad:N, Swizzle<B,M,S>, tma:N, or a C expression in row, col and index. "
        "swizzled (the default) and padded search for the best of their kind.",
    ),
    "name": ("NAME", "The name of the files and the namespace."),
}
_KERNEL = {
    "kernel": ("KERNEL", "The kernel around the tile: transpose."),
    "design": (
        "DESIGN",
        "vector (16-byte accesses, the default) or classic (an element a thread).",
    ),
}


def common_parameters() -> list[inspect.Parameter]:
    """The description file, the flags that override it, and `--json`."""
    file = typer.Argument(help="A TOML file. Flags win over it.", show_default=False)
    parameters = [_parameter("description", Annotated[str | None, file], None)]
    for panel, flags in (("Tile", _TILE), ("Kernel", _KERNEL)):
        for name, (metavar, text) in flags.items():
            flag = f"--{name.replace('_', '-')}"
            option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel)
            parameters.append(_parameter(name, Annotated[str | None, option], None))
    as_json = typer.Option("--json", help="Print one JSON object.")
    return [*parameters, _parameter("json", Annotated[bool, as_json], False)]


def _parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
