"""What to use instead of a layout that a dialect cannot express."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

from swizgen.arch import LINE, WARP
from swizgen.arithmetic import ceil_div, ceil_log2
from swizgen.banks.report import ranked, totals
from swizgen.errors import InputError
from swizgen.layout.gluon import ELEMENT_BITS, pieces_of
from swizgen.layout.layout import Layout, padded
from swizgen.pipeline.build import Build, build_with
from swizgen.solver.choice import staged
from swizgen.solver.modes import usable_modes
from swizgen.solver.padding import best_padding
from swizgen.solver.pieces import best_in_pieces
from swizgen.solver.solution import best_layout


def refusal(built: Build, dialect: str, reason: str, fits: Callable[[Build], bool]) -> InputError:
    """An error that gives the `reason`, and the cheapest layouts found that `fits` accepts."""
    layout, place = built.layout, built.description.place("layout")
    what = f"the solver's layout, {layout.notation}," if built.solved else layout.notation
    lines = [f"{place}: {dialect} cannot express {what} on a {layout.tile} tile.", reason]
    offers = _offers(built, fits)
    if offers:
        wavefronts, ideal = totals(built.costs)
        lines.append(
            f"It takes {wavefronts} wavefronts, for an ideal of {ideal}. "
            f"The best found that {dialect} can express, to give to every target:"
        )
    for other in offers:
        spare = f"{other.layout.spare_bytes:,} bytes of" if other.layout.spare_bytes else "no"
        cost = f"{totals(other.costs)[0]} wavefronts, {spare} extra memory"
        lines.append(f"  --layout {shlex.quote(other.layout.notation)}   ({cost})")
    return InputError("\n".join(lines if offers else [*lines, *_other_tile(built, dialect)]))


def _offers(built: Build, fits: Callable[[Build], bool]) -> list[Build]:
    """The best within the memory allowed; then the best of all, if it is better."""
    description = built.description
    allowed = max(description.extra_memory, built.layout.spare_bytes)
    found: list[Build] = []
    for layout in ranked(_candidates(built), description.requests) if description.requests else ():
        frugal = layout.spare_bytes * description.stages <= allowed
        if frugal or not found:
            other = build_with(description, staged(layout, description), plan=built.plan)
            if other.proof.proved and fits(other):
                found.insert(0, other)
                if frugal:
                    break
    return found


def _candidates(built: Build) -> Iterator[Layout]:
    """Among equals the first is offered, so the hardware's modes lead: every dialect has those."""
    description = built.description
    tile, vector = description.tile, description.vector
    modes = usable_modes(description)
    yield from (each.layout for each in modes if each.mode or description.units)
    if description.units:
        return
    with suppress(InputError):  # these rows need padding
        yield (built.solved or best_layout(description)).layout
    # Of each width, the leanest piece, and the leanest that is as tall as a warp is wide.
    every = [piece for piece in reversed(pieces_of(tile)) if piece.cols >= tile.cols & -tile.cols]
    tall = [piece for piece in every if piece.rows >= min(WARP, tile.rows)]
    searched = dict.fromkeys(
        piece for some in (every, tall) for piece in {each.cols: each for each in some}.values()
    )
    yield from filter(None, (best_in_pieces(description, piece) for piece in searched))
    yield from filter(None, [best_padding(tile, vector, description.requests).layout])
    pads = [0, *(1 << k for k in range(ceil_log2(tile.dtype.elements_in(LINE))))]
    for pad in [*pads, (1 << ceil_log2(tile.cols)) - tile.cols]:
        with suppress(InputError):  # too large
            yield padded(tile, pad)


def _other_tile(built: Build, dialect: str) -> Iterator[str]:
    tile = built.layout.tile
    rows, cols = 1 << ceil_log2(tile.rows), 1 << ceil_log2(tile.cols)
    if built.layout.stages > 1:  # each starts on a line
        cols = max(cols, tile.dtype.elements_in(LINE) // rows)
    if dialect == "Gluon" and tile.dtype.bits not in ELEMENT_BITS:
        dtype, unit = ("u8", 8) if tile.dtype.bits < 8 else ("u64", 64)
        flags = f"--dtype {dtype} --tile {tile.rows}x{ceil_div(tile.cols * tile.dtype.bits, unit)}"
        yield "Use --target cuda or ptx." if built.plan else f"Describe its bits as {flags}."
    elif (rows, cols) != (tile.rows, tile.cols):
        yield f"Round the tile up, and solve that: --tile {rows}x{cols}."
