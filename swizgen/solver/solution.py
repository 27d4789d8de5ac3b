"""The solver's entry points: the best layout for a workload or a description."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from swizgen.arithmetic import ceil_log2, round_up
from swizgen.banks.report import count_accesses, rank_layouts, weighted_wavefronts
from swizgen.banks.requests import Workload
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.layout.layout import Layout, row_major, slabs, strided
from swizgen.layout.notation import from_formula, parse_layout
from swizgen.layout.strides import Strides
from swizgen.layout.tile import Tile
from swizgen.layout.tma import ATOM_32B, HOPPER_MODES, TensorMap, operand_modes, tensor_maps
from swizgen.solver.cost import PatternCache, budget_for, integer_weights
from swizgen.solver.padding import find_best_padding
from swizgen.solver.search import Placement, Search
from swizgen.text import join_words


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
        kinds = dict.fromkeys("swizzle modes" if x.mode else "unswizzled boxes" for x in modes)
        family = f"the hardware's {' and '.join(kinds)}"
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
    """Return TMA's swizzle modes within the memory allowed, or else its plain boxes.

    A mode whose boxes start in the middle of its pattern comes last, so it never wins a tie.
    """
    usable, stages = usable_modes(workload), workload.stages
    fitting = [each for each in usable if each.layout.extra_bytes <= workload.extra_per_stage]
    if fitting:
        usual = [each for each in fitting if each.is_on_pattern]
        others = [each for each in fitting if not each.is_on_pattern]
        return ([each for each in usual if each.mode] or usual) + others
    units, tile = join_words(workload.units), workload.tile
    if not usable:
        raise InputError(
            f"no mode of {units} was found that suits a {tile} tile and its vectors.\n"
            "Make the rows a multiple of 8, and their width a multiple of 16 bytes."
        )
    least = min((each.layout for each in usable), key=lambda layout: layout.slots)
    raise InputError(
        f"every mode of {units} leaves gaps in a {tile} tile, "
        f"and {name_layout(least)} the fewest.\n"
        f"Let the solver add them with --extra-memory {least.extra_bytes * stages}."
    )


def usable_modes(workload: Workload) -> list[TensorMap]:
    """Return the tensor maps that keep the vectors whole, at any cost in memory."""
    if workload.crosses_rows:
        return []
    chunk = workload.tile.dtype.bytes_in(workload.vector)
    cores = [operand_modes(unit, workload.tile.dtype) for unit in workload.units if unit != "tma"]
    modes = (ATOM_32B,) if (ATOM_32B,) in cores else HOPPER_MODES
    return [
        each
        for each in tensor_maps(workload.tile, modes)
        if (each.swizzle_mode.chunk if each.mode else each.row_bytes) % chunk == 0
        and all(each.swizzle_mode in allowed and each.has_whole_atoms for allowed in cores)
    ]


def name_layout(layout: Layout) -> str:
    """Return the notation of a layout of a view, as `--layout` reads it for the tile."""
    return layout.on(layout.tile.described).notation


def solve_description(description: Description) -> Solved:
    """Find the best layout, whatever layout the description gives.

    Where accesses take their vectors from the layout, another axis or a narrower width may cost
    less. So each is solved, and its answer is counted with the vectors that it really allows.
    """
    if not description.is_adaptive or description.units:
        return _solve_as_stated(description)
    tried = [each for reading in description.readings for each in _solve_each_width(reading)]
    costs = [
        weighted_wavefronts(count_accesses(x.layout, description.under(x.layout).requests))
        for x, _ in tried
    ]
    family, *others = {solved.family for solved, _ in tried}
    return replace(
        tried[costs.index(min(costs))][0],
        optimal=all(solved.optimal and min(costs) <= assumed for solved, assumed in tried),
        family="linear maps of rows or slabs, at each vector width" if others else family,
        lower_bound=min(solved.lower_bound for solved, _ in tried),
    )


def _solve_as_stated(description: Description) -> Solved:
    workload = description.workload
    with description.at("layout"):
        solved = solve_workload(workload)
    return replace(solved, layout=solved.layout.on(description.tile))


def _solve_each_width(description: Description) -> Iterator[tuple[Solved, float]]:
    """Yield the best layout and its cost at each width, from the widest to one with no conflict."""
    while True:
        solved = _solve_as_stated(description)
        costs = count_accesses(solved.layout, description.requests)
        yield solved, weighted_wavefronts(costs)
        widths = [access.bytes for access in description.accesses if access.narrower]
        if not widths or not any(cost.has_weighted_conflict for cost in costs):
            return
        description = description.narrow(max(widths) // 2)


def plain_layout(description: Description) -> Layout:
    """Return row-major; or for vectors along another axis, the dense layout that keeps them."""
    return with_stages(row_major(description.view).on(description.tile), description)


def best_padding(description: Description) -> Layout | None:
    padding = find_best_padding(description.view, description.vector, description.requests).layout
    return padding and with_stages(padding.on(description.tile), description)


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
        if layout.stage_stride and layout.stages != description.stages:
            raise InputError(f"the layout has {layout.stages} stages, not {description.stages}.")
        return replace(layout, stages=description.stages)


def _given_layout(description: Description, chunk: int) -> Layout:
    tile, text = description.tile, description.layout or ""
    if description.formula:
        return from_formula(tile, description.formula)
    if text.lower() != "padded":
        with description.at("layout"):
            along_rows = chunk if description.view.swapped is None else 1
            return parse_layout(text, tile, description.constants, along_rows)
    workload = description.workload
    with description.at("layout"):
        _require_searchable(workload)
        if (padding := best_padding(description)) is None:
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
