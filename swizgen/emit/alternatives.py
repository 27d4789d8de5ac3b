"""What to use instead of a layout that a target cannot express."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import prod

from swizgen.arch import LINE, WARP
from swizgen.arithmetic import ceil_div, ceil_log2
from swizgen.banks.report import rank_layouts, total_wavefronts
from swizgen.emit.build import Build, build_with_layout
from swizgen.errors import InputError
from swizgen.layout.gluon import ELEMENT_BITS, candidate_subtiles
from swizgen.layout.layout import Layout, padded
from swizgen.solver.padding import find_best_padding
from swizgen.solver.solution import solve_description, solve_in_subtiles, usable_modes, with_stages
from swizgen.text import format_shape


def inexpressible_error(
    built: Build, target: str, reason: str, fits: Callable[[Build], bool]
) -> InputError:
    """Return an error with the `reason`, and the cheapest layouts found that `fits` accepts."""
    layout, place = built.layout, built.description.place("layout")
    what = f"the solver's layout, {layout.notation}," if built.solved else layout.notation
    lines = [f"{place}: {target} cannot express {what} on a {layout.tile} tile.", reason]
    alternatives = _best_alternatives(built, fits)
    if not alternatives:
        lines += _suggest_other_tile(built, target)
    else:
        wavefronts, ideal = total_wavefronts(built.costs)
        lines.append(
            f"It takes {wavefronts} wavefronts, for an ideal of {ideal}. "
            f"The best found that {target} can express, to give to every target:"
        )
    for other in alternatives:
        cost = f"{total_wavefronts(other.costs)[0]} wavefronts, {describe_extra(other.layout)}"
        lines.append(f"  --layout {shlex.quote(other.layout.notation)}   ({cost})")
    return InputError("\n".join(lines))


def describe_extra(layout: Layout) -> str:
    size = f"{layout.extra_bytes:,} bytes of" if layout.extra_bytes else "no"
    return f"{size} extra memory"


def _best_alternatives(built: Build, fits: Callable[[Build], bool]) -> list[Build]:
    """Return the best within the memory allowed; and then the best of all, if it is better."""
    description = built.description
    allowed = max(description.extra_memory, built.layout.extra_bytes)
    found: list[Build] = []
    candidates = (layout.on(description.tile) for layout in _candidates(built))
    for layout in rank_layouts(candidates, description.requests) if description.requests else ():
        is_within_memory = layout.extra_bytes * description.stages <= allowed
        if is_within_memory or not found:
            other = build_with_layout(
                description, with_stages(layout, description), plan=built.plan
            )
            if other.proof.proved and fits(other):
                found.insert(0, other)
                if is_within_memory:
                    break
    return found


def _candidates(built: Build) -> Iterator[Layout]:
    """Yield layouts to try. Ties go to the first, so TMA's modes lead: every target has those."""
    description = built.description
    tile, vector = description.view, description.vector
    modes = usable_modes(description.workload)
    yield from (each.layout for each in modes if each.mode or description.units)
    if description.units:
        return
    with suppress(InputError):  # these rows need padding
        yield (built.solved or solve_description(description)).layout
    # Of each width, the smallest subtile, and the smallest that is as tall as a warp is wide.
    every = [
        subtile
        for subtile in reversed(candidate_subtiles(tile))
        if subtile.cols >= tile.cols & -tile.cols and len(tile.shape) == 2
    ]
    tall = [subtile for subtile in every if subtile.rows >= min(WARP, tile.rows)]
    smallest, smallest_tall = ({each.cols: each for each in some} for some in (every, tall))
    for subtile in dict.fromkeys([*smallest.values(), *smallest_tall.values()]):
        if layout := solve_in_subtiles(description.workload, subtile):
            yield layout
    yield from filter(None, [find_best_padding(tile, vector, description.requests).layout])
    pads = [0, *(1 << k for k in range(ceil_log2(tile.dtype.elements_in(LINE))))]
    for pad in [*pads, (1 << ceil_log2(tile.cols)) - tile.cols]:
        with suppress(InputError):  # too large
            yield padded(tile, pad)


def _suggest_other_tile(built: Build, target: str) -> Iterator[str]:
    tile = built.layout.tile
    *outer, cols = (1 << ceil_log2(extent) for extent in tile.shape)
    if built.layout.stages > 1:  # each starts on a line
        cols = max(cols, tile.dtype.elements_in(LINE) // prod(outer))
    if target == "Gluon" and (tile.dtype.bits not in ELEMENT_BITS or tile.dtype.packed_bits):
        dtype, unit = ("u8", 8) if tile.dtype.bits <= 8 else ("u64", 64)
        shape = format_shape((*tile.shape[:-1], ceil_div(tile.cols * tile.dtype.bits, unit)))
        flags = f"--dtype {dtype} --tile {shape}"
        yield "Use --target cuda or ptx." if built.plan else f"Describe its bits as {flags}."
    elif (*outer, cols) != tile.shape:
        yield f"Round the tile up, and solve that: --tile {format_shape((*outer, cols))}."
