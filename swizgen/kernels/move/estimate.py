"""How long the gather kernel would take on a box, so that the planner can compare boxes.

The weights were fitted to the times of some 1,400 boxes of 150 problems on an H100.
"""

from typing import TYPE_CHECKING

from swizgen.arithmetic import pieces
from swizgen.hardware import LINE, SECTOR, VECTOR_BYTES
from swizgen.kernels.move.box import Box
from swizgen.kernels.move.problem import volume

if TYPE_CHECKING:
    from swizgen.kernels.move.gather import Gather

_SM_THREADS, _SM_BYTES = 2048, 216 * 1024


def estimate(box: Box, kernel: "Gather") -> float:
    """In times that of a copy: the wait for memory, or the arithmetic, whichever is longer."""
    source, target = box.problem.types.source.bytes, box.problem.types.target.bytes
    across, along = box.counts
    write_size = box.write_cut.extent / along
    read_size = write_size if box.one_cut else box.read_cut.extent / across
    elements = volume(box.whole) * write_size * (1 if box.one_cut else read_size)
    read, written = source * volume(box.reads) * read_size, target * volume(box.writes) * write_size

    # Ends of runs, for each byte written, at which two blocks share a sector.
    seams = (not box.aligned) / written
    if box.halo:
        seams = (not box.rows_aligned) / (target * volume(box.along))
    resident = min(_SM_THREADS // kernel.threads, _SM_BYTES // (source * kernel.capacity))
    row = source * volume(box.reads) * box.read_cut.extent
    memory = 0.979 + 4.6 / read + 6.9 / written + 1.1 / row + 40 * seams
    memory += resident * source * elements / 2.8e6  # more bytes in flight are less orderly

    longest = target * volume(box.writes) * box.write_size
    longest += (SECTOR - 1) * (not box.aligned and not box.halo)
    lanes, size = pieces(longest, LINE) * LINE / written, (source + target) / 2
    each = 0.178 + 0.209 * kernel.wraps + 0.073 * (kernel.spacing > 1) + 0.053 * kernel.periodic
    arithmetic = (
        0.851 * kernel.threads * VECTOR_BYTES / (size * elements)
        + 0.112 * (1 + box.halo / write_size) * (1 + VECTOR_BYTES / read)
        + lanes * (each / size + 0.074 * sum(max(rank - 1, 0) for rank in kernel.ranks))
        + 188 * seams / size
    )
    return float((memory**6 + arithmetic**6) ** (1 / 6))
