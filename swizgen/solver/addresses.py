"""How many addresses a thread must compute for the iterations of its loops."""

import numpy as np

from swizgen.arch import INACTIVE
from swizgen.banks.requests import Requests
from swizgen.layout.layout import Layout

_MAX_ITERATIONS = 256  # a longer loop is not unrolled


def count_addresses(layout: Layout, requests: Requests) -> int:
    """Return how many the first warp needs.

    Iterations share one if they are a constant apart in every lane, as an immediate adds that.
    """
    indices = requests.indices[requests.warps == requests.warps[0]][:_MAX_ITERATIONS]
    active = indices != INACTIVE
    offsets = layout.on(requests.tile).offsets_at(np.where(active, indices, 0))
    first = offsets[np.arange(len(offsets)), active.argmax(axis=1)]
    return len({row.tobytes() for row in np.where(active, offsets - first[:, None], 0)})
