"""The designs that need no shared memory.

copy      Both arrays are dense and in the same order: one pass of vectors, and a tail of elements.
rows      The inner axis is kept, and each thread finds its own vector in both arrays.
channels  Between a few planes and interleaved pixels, in registers.
elements  As `rows`, an element at a time. It is right for any strides at all.
"""

from ctypes import c_longlong
from dataclasses import dataclass

from swizgen.arch import SECTOR
from swizgen.arithmetic import ceil_div
from swizgen.kernels.move.geometry import MAX_INDEX, Kernel, Move, modes, struct
from swizgen.kernels.move.problem import Axis, Problem, Types, volume
from swizgen.layout.dtypes import BITS

COPY_THREADS = 1024
ROWS_THREADS = 512
SMALL_THREADS = 256
MOST_CHANNELS = 4


@dataclass(frozen=True)
class Copy(Kernel):
    design = "copy"
    vector: int  # elements


@dataclass(frozen=True)
class Rows(Kernel):
    design = "rows"
    vector: int  # elements
    iterations: int
    rank: int
    wide: bool  # vectors are numbered in 64 bits


@dataclass(frozen=True)
class Channels(Kernel):
    design = "channels"
    channels: int
    interleaves: bool  # from planes to pixels, and not the other way
    rank: int


def plan_copy(problem: Problem) -> Move | None:
    types, count, vector = problem.types, problem.elements, min(problem.types.vectors)
    if problem.axes != ((count, 1, 1),) or (problem.source_skew | problem.target_skew) % vector:
        return None
    if not types.converts:  # so that one kernel serves every size
        count, vector = count * types.source.bytes, vector * types.source.bytes
        types = Types(BITS[1], BITS[1])
    kernel = Copy(types, COPY_THREADS, vector)
    return Move(kernel, struct(count=c_longlong(count)), ceil_div(count, COPY_THREADS * vector))


def plan_rows(problem: Problem) -> Move | None:
    row, vector = problem.axes[0], min(problem.types.vectors)
    aligned = problem.source_aligned([row], vector) and problem.target_aligned([row], vector)
    if row[1:] != (1, 1) or row.extent % vector or not aligned:
        return None
    return _rows(problem, [Axis(row.extent // vector, vector, vector), *problem.axes[1:]], vector)


def plan_channels(problem: Problem) -> Move | None:
    types, (inward, outward) = problem.types, problem.chains()
    vector, sector = types.vectors[0], types.target.elements_in(SECTOR)
    if types.converts or problem.elements >= MAX_INDEX * vector:
        return None
    for interleaves, pixels, planes in (False, inward[:2], outward), (True, outward[:2], inward):
        if len(pixels) < 2 or pixels[1:] != planes[:1]:
            continue
        channel, pixel = pixels
        reads, writes = ([pixel], pixels) if interleaves else (pixels, [pixel])
        if channel.extent > MOST_CHANNELS or pixel.extent % sector or pixel.extent < 8 * vector:
            continue
        if problem.source_aligned(reads, vector) and problem.target_aligned(writes, sector):
            groups = Axis(pixel.extent // vector, pixel.source * vector, pixel.target * vector)
            axes = [groups, *problem.beside(pixels)]
            count, plane = volume(axes), channel.source if interleaves else channel.target
            kernel = Channels(types, SMALL_THREADS, channel.extent, interleaves, len(axes))
            geometry = struct(count=c_longlong(count), plane=c_longlong(plane), groups=modes(axes))
            threads = count * channel.extent if interleaves else count
            return Move(kernel, geometry, ceil_div(threads, SMALL_THREADS))
    return None


def plan_elements(problem: Problem) -> Move:
    return _rows(problem, list(problem.axes), 1)


def _rows(problem: Problem, axes: list[Axis], vector: int) -> Move:
    count = problem.elements // vector
    iterations = min(problem.types.vectors[0] // vector, 4)  # for about 16 bytes in flight
    threads = SMALL_THREADS if problem.fits_l2 else ROWS_THREADS
    kernel = Rows(problem.types, threads, vector, iterations, len(axes), count > MAX_INDEX)
    geometry = struct(count=c_longlong(count), vectors=modes(axes))
    return Move(kernel, geometry, ceil_div(count, threads * iterations))
