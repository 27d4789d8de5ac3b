"""The best layout that cuts a tile into equal pieces, with the same linear map for each."""

from contextlib import suppress

from swizgen.description import Description
from swizgen.errors import InputError
from swizgen.layout.layout import Layout, Tile, row_major, slabs
from swizgen.layout.swizzle import width
from swizgen.solver.placements import Placement
from swizgen.solver.search import Search
from swizgen.solver.solution import budget_for
from swizgen.solver.workload import Workload, whole_weights


def best_in_pieces(description: Description, piece: Tile) -> Layout | None:
    """None if such pieces would split a vector, or if no slab is a whole number of them."""
    tile, accesses = description.tile, description.requests
    whole_slabs = tile.rows % piece.rows == 0 or piece.cols == tile.cols
    if piece.cols < description.vector or any(each.flat for each in accesses) or not whole_slabs:
        return None
    chunk, weights = description.chunk_elements, whole_weights(accesses)
    search = Search(tile, chunk, accesses, weights, Workload(), budget_for(accesses))
    with suppress(InputError):  # rounded up, it is too large
        placed = row_major(tile) if piece.cols == tile.cols else slabs(tile, piece.cols)
        search.placements = [Placement(placed, 0, novel=True, span=width(piece.elements))]
        search.run()
    return search.best
