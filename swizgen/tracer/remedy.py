"""The best layout for a traced array, or why there is none."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod

from swizgen.arithmetic import ceil_log2
from swizgen.banks.report import count_accesses, weighted_wavefronts
from swizgen.description.model import Description
from swizgen.emit.build import build_solved, proved
from swizgen.errors import InputError
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.layout import Layout, Tile, row_major, swizzled
from swizgen.layout.notation import parse_layout
from swizgen.solver.padding import find_best_padding
from swizgen.text import format_first
from swizgen.tracer.arrays import Shared
from swizgen.tracer.log import Log
from swizgen.tracer.macro import macro_for
from swizgen.tracer.names import short_name
from swizgen.tracer.pasted import Macro, macro_of, on_top
from swizgen.tracer.places import label
from swizgen.tracer.program import Kernel
from swizgen.tracer.report import Padding, TracedArray
from swizgen.tracer.sass import Instr
from swizgen.tracer.tally import Site
from swizgen.tracer.tiles import Tiled, tiled
from swizgen.tracer.touches import units_in

_LINES_SHOWN = 4

# Libraries that take a pointer, and step on from it by themselves.
_STEPPERS = {
    r"/crt/mma\.h": "wmma",
    r"memcpy_async|/cooperative_groups/.*async": "memcpy_async",
    r"/cub/": "CUB",
}


class Remedies:
    """A layout must hold for other arguments too, so what did not run this time counts as well."""

    def __init__(
        self, kernel: Kernel, log: Log, shared: Sequence[Shared], sites: Sequence[Site]
    ) -> None:
        self.kernel, self.touches, self.shared, self.sites = kernel, log.touches, shared, sites
        # Any access that is unknown, or did not run, might be to any array.
        counted = {x for x in log.touches if x not in log.doubts and log.has_run(x)}
        counted -= {site.instr for site in sites if site.unknown}
        self.unseen = [instr for instr in log.touches if instr not in counted]
        self.widest_unseen = max((log.touches[each].bytes for each in self.unseen), default=1)

    def of(self, array: Shared, traced: TracedArray) -> TracedArray:
        own = [site for site in self.sites if array in site.arrays]
        if obstacle := self._obstacle(array, own):
            return replace(traced, obstacle=obstacle)
        stepper = _stepper([*(site.instr for site in own), *self.unseen])
        try:
            found = tiled(array, own, self.widest_unseen)
            if stepper:
                obstacle = f"{stepper} steps on from a pointer by itself."
                padding = _padding(array, found) if stepper == "wmma" else None
                return replace(traced, padding=padding, obstacle=obstacle)
            macro = macro_of(array, self.kernel)
            traced = _solved(array, found, traced, macro)
        except InputError as error:
            return replace(traced, obstacle=str(error).partition("\n")[0])
        earlier = macro.name if macro.in_use else None
        notes = *self._vector_notes(array, own, traced), *self._macro_notes(traced, earlier)
        return replace(traced, notes=notes)

    def _obstacle(self, array: Shared, own: Sequence[Site]) -> str | None:
        """Why its own accesses are not enough to go by."""
        if units := units_in(self.kernel.code):
            return f"{units[0]} may touch it. Use `swizgen solve --access tma,...`."
        if array.skip is None and any(
            x.skip is not None and array.start <= x.start < array.end for x in self.shared
        ):
            return "--array names only a part of it. Name the rest too."
        if any(each.op == "call" for each in self.touches.values()):
            return "a function that is not followed may touch it."
        if others := {each.name for site in own for each in site.arrays} - {array.name}:
            return f"one request reaches both it and {min(others)}."
        return None

    def _vector_notes(
        self, array: Shared, own: Sequence[Site], traced: TracedArray
    ) -> Iterator[str]:
        """Vectors stay whole, which may be what keeps the ideal out of reach."""
        plain = (site for site in own if array.type and site.touch.op in ("ld", "st"))
        if wide := [site.instr for site in plain if site.touch.bytes > array.element_bytes]:
            yield f"Vectors stay whole at {_lines(wide)}" + (
                " Where the source has single elements there, the compiler merged them, and"
                " through the macro it may not: cast to a vector type."
            ) * bool(traced.paste)
        size = self.widest_unseen
        if size > max(site.touch.bytes for site in own) and traced.solved != traced.ideal:
            unseen = (each for each in self.unseen if self.touches[each].bytes == size)
            yield (
                f"Vectors of {size} bytes stay whole for code that was not counted, and might "
                f"touch this array, at {_lines(unseen)}"
            )

    def _macro_notes(self, traced: TracedArray, earlier: str | None) -> Iterator[str]:
        if traced.layout is None:
            if earlier:
                yield (
                    f"If {earlier} promised fewer, the compiler has stopped merging accesses "
                    "through it: cast to a vector type where the bytes have fallen."
                )
            return
        if earlier:
            yield f"It replaces the {earlier} that is there, which every use must go through."
        if "<" in short_name(self.kernel.entry.symbol):
            yield "It is for this instance of the template."
        if traced.shape is None:
            yield f"It holds for the {traced.layout.size} elements that this block reaches."
        if traced.type is None:
            yield "The type is not known, so it gives an address, which you must cast."
        if traced.shape is None or traced.type is None:
            yield "For another type or shape, or for several arrays in one, use --array."


def _lines(code: Iterable[Instr]) -> str:
    return format_first([*dict.fromkeys(map(label, code))], _LINES_SHOWN)


def _stepper(code: Iterable[Instr]) -> str | None:
    files = "\n".join(place.file for instr in code for place in instr.places)
    return next((name for pattern, name in _STEPPERS.items() if re.search(pattern, files)), None)


def _solved(array: Shared, found: Tiled, traced: TracedArray, macro: Macro) -> TracedArray:
    built, solved = build_solved(found.description)
    best, proof = _cost(found, built.layout), built.proof
    if best >= _cost(found, row_major(built.layout.tile)):
        verb = "is" if solved.optimal else "was found that is"
        obstacle = f"none {verb} better, among {solved.family}."
        return replace(traced, padding=_padding(array, found), obstacle=obstacle)
    if found.parts > 1:
        proof = proved(Description(), _of_whole_elements(built.layout, found.parts, array), 1)
    if macro.in_use:  # so the traced addresses have been through it
        both = on_top(macro, array, found.sides, proof.layout)
        if both is None or not (proof := proved(Description(), both, 1)).proved:
            raise InputError(f"what {macro.name} does could not be read. Take it out first.")
    return replace(
        traced,
        proof=proof,
        solved=best,
        optimal=solved.optimal,
        family=solved.family,
        paste=macro_for(macro.name, array, found.sides, proof.layout),
        padding=_padding(array, found, built.layout),
    )


def _cost(found: Tiled, layout: Layout) -> int:
    return int(weighted_wavefronts(count_accesses(layout, found.description.requests)))


def _padding(array: Shared, found: Tiled, rival: Layout | None = None) -> Padding | None:
    """If it beats `rival`, which by default is the array as it is."""
    description, tile = found.description, found.description.tile
    if tile.rows == 1:
        return None
    layout = find_best_padding(tile, description.vector, description.requests).layout
    if layout is None or (cost := _cost(found, layout)) >= _cost(found, rival or row_major(tile)):
        return None
    elements = (layout.slots // tile.rows - tile.cols) // found.parts
    extra = prod((array.dims or found.sides)[:-1]) * elements * array.element_bytes
    return Padding(f"pad:{elements}", elements, cost, extra)


def _of_whole_elements(layout: Layout, parts: int, array: Shared) -> Layout:
    """The same map, for elements that the solver saw as `parts` each, and kept together."""
    tile = Tile(array.dtype, (layout.tile.rows, layout.tile.cols // parts))
    if layout.swizzle:
        images = layout.swizzle.images[ceil_log2(parts) :]
        return swizzled(tile, Swizzle(tuple(image // parts for image in images)))
    spread = re.sub(r"\bcol\b", f"(col * {parts})", layout.expression)
    return parse_layout(f"({spread}) / {parts}", tile, {})
