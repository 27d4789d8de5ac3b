"""The Jinja environment, and what templates may use of a layout."""

from functools import cache
from typing import TYPE_CHECKING

from swizgen.expr.printers import definitions, to_c
from swizgen.expr.tree import FUNCTIONS, Op, variables, walk
from swizgen.layout.layout import Layout
from swizgen.resources import TEMPLATES

if TYPE_CHECKING:
    from jinja2 import Environment

# Kernels that only move elements see them as bits, so they need no header for half or fp8.
BITS_TYPES = {
    1: "unsigned char",
    2: "unsigned short",
    4: "unsigned int",
    8: "unsigned long long",
    16: "uint4",
}

# CUDA's intrinsics are neither constexpr nor plain C++, so the header defines its own.
_PORTABLE = {"__brev": "reverse_bits", "__popc": "count_bits"}


def render_with_layout(template: str, layout: Layout, **context: object) -> str:
    return render_template(template, **layout_context(layout), **context)


def layout_context(layout: Layout) -> dict[str, object]:
    """Return the `layout`, its `tile` and C `accessor`, and the names that C++ has for them."""
    tile, bits_type = layout.tile, BITS_TYPES[layout.tile.dtype.bytes]
    return {
        "layout": layout,
        "tile": tile,
        "accessor": _accessor(layout),
        "bits_type": bits_type,
        "axes": tile.axes,
        "extents": (*(f"extent{k}" for k in range(len(tile.shape) - 2)), "rows", "cols"),
    }


def render_template(template: str, **context: object) -> str:
    return _environment().get_template(f"{template}.j2").render(bits_types=BITS_TYPES, **context)


def _accessor(layout: Layout) -> dict[str, object]:
    return {
        "definitions": definitions(layout.tree, _PORTABLE),
        "result": to_c(layout.tree, names=True, functions=_PORTABLE),
        "variables": variables(layout.tree),
        "functions": {n.op for n in walk(layout.tree) if isinstance(n, Op) and n.op in FUNCTIONS},
    }


@cache
def _environment() -> "Environment":
    # Imported here, so that commands that write no file do not wait for Jinja.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

    return Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=select_autoescape(["svg.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
