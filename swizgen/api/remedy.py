"""The best layout for a traced array, and the line of C that puts it to use."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np

from swizgen.api.build import solved_build
from swizgen.banks.report import count, weighted
from swizgen.errors import InputError
from swizgen.layout.c_syntax import to_c
from swizgen.layout.expr import Const, Op, Var
from swizgen.layout.layout import Layout, Tile, row_major, swizzled
from swizgen.layout.notation import parse_layout
from swizgen.layout.swizzle import Swizzle, width
from swizgen.solver.padding import best_padding
from swizgen.tracer.arrays import Shared
from swizgen.tracer.report import Remedy
from swizgen.tracer.tally import Site
from swizgen.tracer.tiles import Tiled, tiled


def remedy_for(array: Shared, sites: Sequence[Site], widest_unknown: int) -> Remedy:
    from swizgen.proof.prover import prove_layout  # it needs SymPy, which is slow to import

    try:
        found = tiled(array, sites, widest_unknown)
        description = found.description
        now = int(weighted(count(row_major(description.tile), description.requests)))
        if any(_is_wmma(site) for site in sites):
            obstacle = "wmma takes a pointer and a pitch, so it cannot follow a swizzle."
            return Remedy(padding=_padding(found, now), obstacle=obstacle)
        built, solved = solved_build(description)
    except InputError as error:
        return Remedy(obstacle=str(error).partition("\n")[0])
    best = int(weighted(built.costs))
    if best >= now:
        obstacle = (
            f"none {'is' if solved.optimal else 'was found that is'} better, among {solved.family}."
        )
        return Remedy(padding=_padding(found, now), obstacle=obstacle)
    proof = built.proof
    if found.parts > 1:
        proof = prove_layout(_of_whole_elements(built.layout, found.parts, array), 1)
    paste = _macro(array, found.sides, proof.layout)
    return Remedy(
        proof,
        best,
        solved.optimal,
        solved.family,
        paste,
        _padding(found, best),
        vector=description.vector // found.parts,
    )


def _is_wmma(site: Site) -> bool:
    return any(
        place.file.endswith("mma.hpp") and "crt" in place.file for place in site.instr.places
    )


def _padding(found: Tiled, to_beat: int) -> tuple[int, int] | None:
    description = found.description
    if description.tile.rows == 1:
        return None
    layout = best_padding(description.tile, description.vector, description.requests).layout
    if layout is None or (cost := int(weighted(count(layout, description.requests)))) >= to_beat:
        return None
    return (layout.size // layout.tile.rows - layout.tile.cols) // found.parts, cost


def _of_whole_elements(layout: Layout, parts: int, array: Shared) -> Layout:
    """The same map, for elements that the solver saw as `parts` each, and kept together."""
    tile = Tile(array.dtype, layout.tile.rows, layout.tile.cols // parts)
    if layout.swizzle:
        images = layout.swizzle.images[width(parts) :]
        return swizzled(tile, Swizzle(tuple(image // parts for image in images)))
    spread = re.sub(r"\bcol\b", f"(col * {parts})", layout.expression)
    return parse_layout(f"({spread}) / {parts}", tile, {})


def _macro(array: Shared, sides: tuple[int, ...], layout: Layout) -> str:
    """With as many arguments as the array has subscripts."""
    rank, (rows, cols) = len(array.dims or sides), (layout.tile.rows, layout.tile.cols)
    names = (
        ["i" if array.type else "byte"]
        if rank == 1
        else [*(f"i{k}" for k in range(rank - 2)), "row", "col"]
    )
    outer, inner = names[: rank - len(sides)], names[rank - len(sides) :]
    row = f"({inner[0]})" if len(inner) > 1 else "0"
    for name, side in zip(inner[1:-1], sides[1:-1], strict=True):
        row = f"({row} * {side} + ({name}))"

    def filled(text: str) -> str:
        words = {"row": row, "col": f"({inner[-1]})"}
        return re.sub(r"\b(row|col)\b", lambda word: words[word[0]], text)

    start = array.name + "".join(f"[{name}]" for name in outer)
    element = f"(&{start}{'[0]' * len(inner)})[{filled(layout.expression)}]"
    keeps_rows = (layout.offsets() // cols == np.arange(rows)[:, None]).all()
    match layout.tree:
        case Op("+", (Op("*", (Var("row"), Const(pitch))), within)) if keeps_rows and pitch == cols:
            element = start + "".join(f"[{x}]" for x in (*inner[:-1], filled(to_c(within))))
        case _ if rank == 1:
            element = f"{start}[{filled(layout.expression).replace(f'0 * {cols} + ', '')}]"
    if array.given or not array.type:  # however it is declared, this will compile
        piece = " + ".join(
            f"({name}) * {prod((array.dims or ())[k + 1 :])}" for k, name in enumerate(outer)
        )
        offset = filled(layout.expression).replace(f"0 * {cols} + ", "")
        offset = f"{piece} + ({offset})" if piece else offset
        element = f"(({array.type or 'char'}*){array.name})[{offset}]"
    element = re.sub(r"\((\(\w+\))\)", r"\1", element)
    return f"#define {array.name.replace('.', '_')}_at({', '.join(names)}) {element}"
