"""The best layout for a tile that TMA or wgmma touches: one of the hardware's few modes."""

from swizgen.banks.report import ranked
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.layout.layout import Layout
from swizgen.layout.tma import CHUNK_BYTES, TensorMap, tensor_maps


def best_mode(description: Description) -> tuple[Layout, str]:
    """The cheapest, then the smallest, then the widest; and the family that it is the best of."""
    modes = searched_modes(description)
    family = "the hardware's swizzle modes" if modes[0].mode else "the hardware's unswizzled boxes"
    return ranked((mode.layout for mode in modes), description.requests)[0], family


def searched_modes(description: Description) -> list[TensorMap]:
    """The swizzle modes within the memory allowed, or if there is none, unswizzled boxes."""
    usable, stages = usable_modes(description), description.stages
    fitting = [m for m in usable if m.layout.spare_bytes * stages <= description.extra_memory]
    if fitting:
        return [each for each in fitting if each.mode] or fitting
    who, tile = " and ".join(description.units), description.tile
    with description.at("layout"):
        if not usable:
            raise InputError(
                f"no mode of {who} suits a {tile} tile and its vectors.\n"
                "Make the rows a multiple of 8, and their width a multiple of 16 bytes."
            )
        least = min((each.layout for each in usable), key=lambda layout: layout.slots)
        raise InputError(
            f"every mode of {who} leaves gaps in a {tile} tile, and {least.notation} the fewest.\n"
            f"Let the solver add them with --extra-memory {least.spare_bytes * stages}."
        )


def usable_modes(description: Description) -> list[TensorMap]:
    """Those that keep the vectors whole, at any cost in memory."""
    if any(requests.flat for requests in description.requests):
        return []
    chunk = description.tile.dtype.bytes_in(description.vector)
    return [
        each
        for each in tensor_maps(description.tile)
        if (CHUNK_BYTES if each.mode else each.row_bytes) % chunk == 0
        and (each.feeds_wgmma or "wgmma" not in description.units)
    ]
