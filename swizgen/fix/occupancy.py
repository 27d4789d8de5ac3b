"""This module finds how much shared memory a block takes, and how many blocks an SM holds."""

from math import prod

from swizgen.arch import STATIC_SHARED_BYTES, count_resident_blocks, find_spec
from swizgen.trace.tracing import Run


def find_dynamic_bytes(run: Run) -> int:
    """Return the launch's dynamic size if that is known, or else as much as the block reaches."""
    if (given := run.launch.geometry.shared_bytes) is not None:
        return given
    traced = filter(None, (each.requests for each in run.log.list_groups()))
    end = max((int(each.indices.max()) + each.bytes for each in traced), default=0)
    has_dynamic = any(each.dims is None for each in run.log.arrays)
    return max(end - run.kernel.entry.shared.stop, 0) if has_dynamic else 0


def count_shared_bytes(run: Run) -> int:
    return len(run.kernel.entry.shared) + find_dynamic_bytes(run)


def find_spare_bytes(run: Run) -> int:
    """Return how much static memory may be added, with no change to how the kernel is launched."""
    used, most = count_shared_bytes(run), find_spec(run.kernel.cubin.arch).shared_kib * 1024
    limit = STATIC_SHARED_BYTES if used <= STATIC_SHARED_BYTES else most
    return min(limit - used, STATIC_SHARED_BYTES - len(run.kernel.entry.shared))


def count_blocks(run: Run) -> int | None:
    kernel, threads = run.kernel, prod(run.trace.block)
    registers, size = kernel.entry.registers, count_shared_bytes(run)
    return count_resident_blocks(kernel.cubin.arch, threads, registers, size)
