"""The layout that a description asks for: spelt out, or left to a search."""

from dataclasses import replace

from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.layout.notation import from_formula, parse_layout
from swizgen.solver.padding import best_padding
from swizgen.solver.solution import Solved, best_layout, require_searchable


def layout_for(description: Description, chunk: int) -> tuple[Layout, Solved | None]:
    """With the solver's verdict, if it chose. A given pitch must align runs of `chunk` elements."""
    solved = best_layout(description) if is_open(description) else None
    return staged(solved.layout if solved else _given(description, chunk), description), solved


def is_open(description: Description) -> bool:
    """Whether the layout is left to the solver."""
    word = (description.layout or "swizzled").lower()
    return not description.swizzle_size and word in ("swizzled", "solved")


def staged(layout: Layout, description: Description) -> Layout:
    with description.at("stages"):
        return replace(layout, stages=description.stages)


def _given(description: Description, chunk: int) -> Layout:
    tile, text = description.tile, description.layout or ""
    if description.formula:
        return from_formula(tile, description.formula)
    if text.lower() != "padded":
        with description.at("layout"):
            return parse_layout(text, tile, description.constants, chunk)
    require_searchable(description)
    padding = best_padding(tile, description.vector, description.requests).layout
    if padding is None:
        with description.at("layout"):
            raise InputError("padding would split the vectors that run across the ends of rows.")
    return padding
