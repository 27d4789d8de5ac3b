"""This module finds how much shared memory a block takes, and how many blocks an SM holds."""

from math import prod

from swizgen.arch import RESIDENT, STATIC_SHARED_BYTES, WARP, find_spec
from swizgen.arithmetic import round_up
from swizgen.trace.tracing import Run

_PARTITIONS, _PARTITION_REGISTERS = 4, 2**14  # a warp takes all of its registers from one
_REGISTER_UNIT = 256  # a warp gets a multiple of this
_RESERVED_BYTES = 1024  # for each block, from Ampere on
_AMPERE = 80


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


def count_resident_blocks(arch: int, threads: int, registers: int, shared_bytes: int) -> int | None:
    """Return the most that an SM holds, as CUDA's occupancy calculator does.

    >>> count_resident_blocks(90, 256, 40, 4096), count_resident_blocks(90, 1024, 72, 0)
    (6, 0)
    """
    if arch not in RESIDENT:
        return None
    (most_threads, most_blocks), warps = RESIDENT[arch], -(-threads // WARP)
    reserved, unit = (_RESERVED_BYTES, 128) if arch >= _AMPERE else (0, 256)
    warp_registers = round_up(max(registers, 1) * WARP, _REGISTER_UNIT)
    by_registers = _PARTITION_REGISTERS // warp_registers * _PARTITIONS // warps
    capacity = find_spec(arch).shared_kib * 1024 + reserved
    by_memory = capacity // round_up(max(shared_bytes + reserved, 1), unit)
    return min(most_blocks, most_threads // WARP // warps, by_registers, by_memory)


def count_blocks(run: Run) -> int | None:
    kernel, threads = run.kernel, prod(run.trace.block)
    registers, size = kernel.entry.registers, count_shared_bytes(run)
    return count_resident_blocks(kernel.cubin.arch, threads, registers, size)
