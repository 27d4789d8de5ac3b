"""The best layout for a traced array, or why there is none."""

import re
from collections.abc import Sequence

from swizgen.arithmetic import width
from swizgen.banks.report import count, weighted
from swizgen.errors import InputError
from swizgen.layout.layout import Layout, Tile, row_major, swizzled
from swizgen.layout.notation import parse_layout
from swizgen.layout.swizzle import Swizzle
from swizgen.pipeline.build import solved_build
from swizgen.solver.padding import best_padding
from swizgen.tracer.arrays import Shared
from swizgen.tracer.log import Log
from swizgen.tracer.macro import macro_for
from swizgen.tracer.report import Remedy
from swizgen.tracer.sass import Instr
from swizgen.tracer.tally import Site
from swizgen.tracer.tiles import Tiled, tiled
from swizgen.tracer.touches import units_in

# Libraries that take a pointer, and step on from it by themselves.
_STEPPERS = {
    r"/crt/mma\.h": "wmma",
    r"memcpy_async|/cooperative_groups/.*async": "memcpy_async",
    r"/cub/": "CUB",
}


def remedy_for(
    array: Shared, shared: Sequence[Shared], sites: Sequence[Site], code: Sequence[Instr], log: Log
) -> Remedy:
    """It must hold for other arguments too, so what did not run this time counts against it."""
    own = [site for site in sites if array in site.arrays]
    if obstacle := _obstacle(array, shared, own, code, log):
        return Remedy(obstacle=obstacle)
    # Any access that is unknown, or did not run, might be to this array.
    unseen = {x for x in log.touches if x in log.doubts or not len(log.requests(x).addresses)}
    files = "\n".join(
        place.file for x in (*(site.instr for site in own), *unseen) for place in x.places
    )
    stepper = next((name for pattern, name in _STEPPERS.items() if re.search(pattern, files)), None)
    try:
        found = tiled(array, own, max((log.touches[each].bytes for each in unseen), default=1))
        if stepper:
            obstacle = f"{stepper} steps on from a pointer by itself."
            return Remedy(padding=_padding(found) if stepper == "wmma" else None, obstacle=obstacle)
        return _solved(array, found)
    except InputError as error:
        return Remedy(obstacle=str(error).partition("\n")[0])


def _obstacle(
    array: Shared, shared: Sequence[Shared], own: Sequence[Site], code: Sequence[Instr], log: Log
) -> str | None:
    """Why its own accesses are not enough to go by."""
    if units := units_in(code):
        return f"{units[0]} may touch it. Use `swizgen solve --access tma,...`."
    if array.skip is None and any(
        x.skip is not None and array.start <= x.start < array.end for x in shared
    ):
        return "--array names only a part of it. Name the rest too."
    if any(each.op == "call" for each in log.touches.values()):
        return "a function that is not followed may touch it."
    if others := {each.name for site in own for each in site.arrays} - {array.name}:
        return f"one request reaches both it and {min(others)}."
    return None


def _solved(array: Shared, found: Tiled) -> Remedy:
    from swizgen.proof.prover import prove_layout  # it needs SymPy, which is slow to import

    built, solved = solved_build(found.description)
    best, proof = _cost(found, built.layout), built.proof
    if best >= _cost(found, row_major(built.layout.tile)):
        verb = "is" if solved.optimal else "was found that is"
        return Remedy(
            padding=_padding(found), obstacle=f"none {verb} better, among {solved.family}."
        )
    if found.parts > 1:
        proof = prove_layout(_of_whole_elements(built.layout, found.parts, array), 1)
    paste, padding = macro_for(array, found.sides, proof.layout), _padding(found, built.layout)
    vector = found.description.vector // found.parts
    return Remedy(proof, best, solved.optimal, solved.family, paste, padding, vector=vector)


def _cost(found: Tiled, layout: Layout) -> int:
    return int(weighted(count(layout, found.description.requests)))


def _padding(found: Tiled, rival: Layout | None = None) -> tuple[int, int] | None:
    """If it beats `rival`, which by default is the array as it is."""
    description = found.description
    if description.tile.rows == 1:
        return None
    layout = best_padding(description.tile, description.vector, description.requests).layout
    if layout is None or (cost := _cost(found, layout)) >= _cost(
        found, rival or row_major(layout.tile)
    ):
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
