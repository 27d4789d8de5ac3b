"""The solver's entry points: the best layout for a workload or a description."""

from contextlib import suppress
from dataclasses import dataclass, replace

from swizgen.arithmetic import ceil_log2, round_up
from swizgen.banks.report import rank_layouts
from swizgen.banks.requests import Workload
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.layout.layout import Layout, Tile, row_major, slabs, strided
from swizgen.layout.notation import from_formula, parse_layout
from swizgen.layout.strides import Strides
from swizgen.layout.tma import CHUNK_BYTES, TensorMap, tensor_maps
from swizgen.solver.cost import PatternCache, budget_for, integer_weights
from swizgen.solver.padding import find_best_padding
from swizgen.solver.search import Placement, Search


@dataclass(frozen=True)
class Solved:
    layout: Layout
    optimal: bool  # nothing in `family` has fewer weighted wavefronts
    family: str  # or, where it is not optimal, the family that was searched in part
    lower_bound: int  # wavefronts that every layout needs
    cache: PatternCache


def solve_workload(workload: Workload) -> Solved:
    """Find the best layout. Raise InputError if none in the memory allowed aligns vectors."""
    _require_searchable(workload)
    search = _new_search(workload)
    bound = sum(
        max(each.ideal, each.source_bound) if search.caveat else search.lower_bound_of(each)
        for each in workload.accesses
    )
    if workload.units:
        modes = searched_modes(workload)
        family = f"the hardware's {'swizzle modes' if modes[0].mode else 'unswizzled boxes'}"
        best = rank_layouts((mode.layout for mode in modes), workload.accesses)[0]
        return Solved(best, True, family, bound, search.cache)
    if not search.placements:
        raise _misaligned_rows_error(workload)
    search.run()
    assert search.best is not None
    if search.rank.cost > search.lower_bound:
        return Solved(search.best, search.exhaustive, search.family, bound, search.cache)
    restricted = search.caveat and search.lower_bound > search.ideal
    family = f"any layout that keeps {search.caveat}" if restricted else "any layout"
    return Solved(search.best, True, family, bound, search.cache)


def solve_in_subtiles(workload: Workload, subtile: Tile) -> Layout | None:
    """Find the best layout with the same map in each subtile, or None if those split a vector."""
    tile = workload.tile
    if subtile.cols < workload.vector or workload.crosses_rows:
        return None
    search = _new_search(replace(workload, extra_memory=0))
    with suppress(InputError):  # rounded up, it is too large
        if tile.rows % subtile.rows:
            layout = strided(tile, Strides.row_major(subtile.shape).tile_to_shape(tile.shape))
        else:
            layout = row_major(tile) if subtile.cols == tile.cols else slabs(tile, subtile.cols)
        search.placements = [Placement(layout, 0, distinct=True, span=ceil_log2(subtile.elements))]
        search.run()
    return search.best


def searched_modes(workload: Workload) -> list[TensorMap]:
    """Return TMA's swizzle modes within the memory allowed, or else its plain boxes."""
    usable, stages = usable_modes(workload), workload.stages
    fitting = [each for each in usable if each.layout.extra_bytes <= workload.extra_per_stage]
    if fitting:
        return [each for each in fitting if each.mode] or fitting
    units, tile = " and ".join(workload.units), workload.tile
    if not usable:
        raise InputError(
            f"no mode of {units} suits a {tile} tile and its vectors.\n"
            "Make the rows a multiple of 8, and their width a multiple of 16 bytes."
        )
    least = min((each.layout for each in usable), key=lambda layout: layout.slots)
    raise InputError(
        f"every mode of {units} leaves gaps in a {tile} tile, and {least.notation} the fewest.\n"
        f"Let the solver add them with --extra-memory {least.extra_bytes * stages}."
    )


def usable_modes(workload: Workload) -> list[TensorMap]:
    """Return the tensor maps that keep the vectors whole, at any cost in memory."""
    if workload.crosses_rows:
        return []
    chunk = workload.tile.dtype.bytes_in(workload.vector)
    return [
        each
        for each in tensor_maps(workload.tile)
        if (CHUNK_BYTES if each.mode else each.row_bytes) % chunk == 0
        and (each.feeds_wgmma or "wgmma" not in workload.units)
    ]


def solve_description(description: Description) -> Solved:
    """Find the best layout, whatever layout the description gives."""
    workload = description.workload
    with description.at("layout"):
        return solve_workload(workload)


def choose_layout(description: Description, chunk: int) -> tuple[Layout, Solved | None]:
    """Return the layout that a description asks for, and the solver's verdict if it chose.

    A pitch that is given must keep runs of `chunk` elements aligned.
    """
    solved = solve_description(description) if is_left_to_solver(description) else None
    layout = solved.layout if solved else _given_layout(description, chunk)
    return with_stages(layout, description), solved


def is_left_to_solver(description: Description) -> bool:
    word = (description.layout or "swizzled").lower()
    return not description.swizzle_size and word in ("swizzled", "solved")


def with_stages(layout: Layout, description: Description) -> Layout:
    with description.at("stages"):
        return replace(layout, stages=description.stages)


def _given_layout(description: Description, chunk: int) -> Layout:
    tile, text = description.tile, description.layout or ""
    if description.formula:
        return from_formula(tile, description.formula)
    if text.lower() != "padded":
        with description.at("layout"):
            return parse_layout(text, tile, description.constants, chunk)
    workload = description.workload
    with description.at("layout"):
        _require_searchable(workload)
        if (padding := find_best_padding(tile, workload.vector, workload.accesses).layout) is None:
            raise InputError("padding would split the vectors that run across the ends of rows.")
    return padding


def _new_search(workload: Workload) -> Search:
    accesses = workload.accesses
    return Search(workload, integer_weights(accesses), PatternCache(), budget_for(accesses))


def _require_searchable(workload: Workload) -> None:
    tile, vector = workload.tile, workload.vector
    if tile.cols < vector:
        raise InputError(f"the rows of a {tile} tile cannot hold a chunk of {vector} elements.")
    if not workload.accesses:
        raise InputError(
            f"a {tile} tile is too large for the default accesses. Give a layout, or accesses."
        )


def _misaligned_rows_error(workload: Workload) -> InputError:
    tile, vector = workload.tile, workload.vector
    size, pad = tile.dtype.bytes_in(vector), round_up(tile.cols, vector) - tile.cols
    if workload.crosses_rows:
        return InputError(
            f"some {size}-byte vectors need the rows padded, and others run across their ends.\n"
            f"Make the rows a multiple of {vector} elements."
        )
    extra = workload.stages * tile.dtype.bytes_in(pad * tile.rows)
    return InputError(
        f"rows of {tile.cols} elements would misalign the {size}-byte vectors.\n"
        f"They need at least pad:{pad}: let the solver add that with --extra-memory {extra}."
    )
