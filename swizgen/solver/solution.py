"""The best layout for a description, and how sure that is."""

from dataclasses import dataclass

from swizgen.arithmetic import round_up
from swizgen.banks.access import Requests
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.solver.budget import Budget
from swizgen.solver.modes import best_mode
from swizgen.solver.search import Search
from swizgen.solver.workload import Workload, whole_weights

_STEPS_PER_ACCESS = 5_000_000
_FEWEST, _MOST = 8, 16  # accesses that a budget is reckoned for


@dataclass(frozen=True)
class Solved:
    layout: Layout
    optimal: bool  # nothing in `family` has fewer weighted wavefronts
    family: str  # or, where it is not optimal, the family that was searched in part
    bound: int  # wavefronts that every layout needs
    workload: Workload


def budget_for(accesses: tuple[Requests, ...]) -> Budget:
    return Budget(_STEPS_PER_ACCESS * min(max(len(accesses), _FEWEST), _MOST))


def best_layout(description: Description) -> Solved:
    """Raises InputError if no layout within the memory allowed keeps the vectors aligned."""
    require_searchable(description)
    tile, accesses, vector = description.tile, description.requests, description.vector
    allowance, weights = description.extra_memory // description.stages, whole_weights(accesses)
    chunk, workload = description.chunk_elements, Workload()
    search = Search(tile, chunk, accesses, weights, workload, budget_for(accesses), allowance)
    floors = [int(r.ideals.sum()) if search.caveat else search.floor_of(r) for r in accesses]
    if description.units:
        layout, family = best_mode(description)
        return Solved(layout, True, family, sum(floors), workload)
    with description.at("layout"):
        if not search.placements:
            raise InputError(_no_room(description, vector))
    search.run()
    assert search.best is not None
    if search.rank.cost > search.floor:
        return Solved(search.best, search.exhaustive, search.family, sum(floors), workload)
    keeping = f" that keeps {search.caveat}" * bool(search.caveat and search.floor > search.ideal)
    return Solved(search.best, True, f"any layout{keeping}", sum(floors), workload)


def require_searchable(description: Description) -> None:
    tile, vector, accesses = description.tile, description.vector, description.requests
    with description.at("layout"):
        if tile.cols < vector:
            raise InputError(f"the rows of a {tile} tile cannot hold a chunk of {vector} elements.")
        if not accesses:
            raise InputError(f"a {tile} tile is too large to walk. Give a layout, or its accesses.")


def _no_room(description: Description, vector: int) -> str:
    tile = description.tile
    size, pad = tile.dtype.bytes_in(vector), round_up(tile.cols, vector) - tile.cols
    if any(requests.flat for requests in description.requests):
        return (
            f"some {size}-byte vectors need the rows padded, and others run across their ends.\n"
            f"Make the rows a multiple of {vector} elements."
        )
    extra = description.stages * tile.dtype.bytes_in(pad * tile.rows)
    return (
        f"rows of {tile.cols} elements would misalign the {size}-byte vectors.\n"
        f"They need at least pad:{pad}: let the solver add that with --extra-memory {extra}."
    )
