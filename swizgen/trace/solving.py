"""This module finds the best layout for a traced array, and checks it against the source."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, LINE, MAX_SHARED_BYTES, VECTOR_BYTES, Threads
from swizgen.arithmetic import Array, ceil_log2, is_power_of_two, round_up
from swizgen.banks.report import count_accesses, weighted_wavefronts
from swizgen.banks.requests import Requests, Workload, check_alignment, concatenate, unify_alignment
from swizgen.errors import InputError, SwizgenError
from swizgen.layout.dtypes import BITS
from swizgen.layout.gf2 import IDENTITY, LinearMap
from swizgen.layout.layout import Layout, row_major
from swizgen.layout.tile import Tile
from swizgen.proof.prover import prove_layout
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import list_units
from swizgen.solver.padding import find_best_padding
from swizgen.solver.solution import solve_workload
from swizgen.trace.arrays import SharedArray
from swizgen.trace.counting import MAX_KEPT_REQUESTS, AccessGroup, CountingLog
from swizgen.trace.kernel import Kernel
from swizgen.trace.macros import Dims, Macro, compose_with_macro, find_macro, format_macro
from swizgen.trace.report import Padding, TracedArray
from swizgen.trace.source_arrays import WrittenArray, describe_array
from swizgen.trace.source_uses import DYNAMIC_MULTIPLE, SourceReader
from swizgen.trace.symbols import short_name

_POINTER_LIBRARIES = {  # these take a pointer and do their own arithmetic on it
    r"/crt/mma\.h": "wmma",
    r"memcpy_async|/cooperative_groups/.*async": "memcpy_async",
    r"/cub/": "CUB",
    r"/cute/": "CuTe",
}
_NO_SOURCE = (
    "There is no macro, since only the source says what else must stay together. "
    "Give that to `swizgen fix`."
)
_ONE_SIZE = (
    "There is no macro, since this layout is for one size, which is not fixed. Give --array."
)
_TRITON = "There is no macro for Triton. For Gluon, `swizgen fix` finds a shared layout."
_SEARCHED = "for these instructions at these widths"


class ArrayTile(NamedTuple):
    """This is a traced array as a tile. Members that are accessed singly are its elements."""

    workload: Workload
    dims: Dims  # the array's last dimensions, which the tile covers; any before them repeat it


class ArraySolver:
    """This solves a kernel's arrays, allowing for accesses that run only with other arguments."""

    def __init__(
        self, kernel: Kernel, log: CountingLog, groups: Sequence[AccessGroup], block: Threads
    ) -> None:
        self.kernel, self.log, self.groups = kernel, log, groups
        origin = kernel.build.origin
        self.reader = SourceReader(kernel, origin, block, log.executed) if origin else None
        self.accesses, self.arrays = log.accesses, log.arrays
        # Any access that is unknown, or did not run, might be to any array.
        self.unknown = {*log.unknown, *log.banks_only}
        self.uncounted = [x for x in log.accesses if x in self.unknown or x not in log.executed]
        self.widest_uncounted = max((log.accesses[x].bytes for x in self.uncounted), default=1)

    def solve(self, array: SharedArray, traced: TracedArray) -> TracedArray:
        """Return `traced` with a layout, or with the reason that there is none."""
        own = [group for group in self.groups if array in group.arrays]
        library = _find_pointer_library([*(group.instr for group in own), *self.uncounted])
        try:
            self._require_all_accesses(array, own)
            if library:
                tiled = _describe_tile(array, own, self.widest_uncounted)
                padding = _find_padding(array, tiled) if library == "wmma" else None
                obstacle = f"{library} does its own pointer arithmetic."
                return replace(traced, padding=padding, obstacle=obstacle)
            written = self._describe(array, own)
            chunk = written.chunk if written else self.widest_uncounted
            array = written.array if written else array
            tiled, macro = _describe_tile(array, own, chunk), find_macro(array, self.kernel)
            traced = _solve_tile(array, tiled, traced, macro)
            traced = _add_macro(traced, written, tiled, macro) if written else traced
        except InputError as error:  # its message completes "there is no swizzle, since ..."
            return replace(traced, obstacle=str(error).partition("\n")[0])
        notes = (
            *traced.notes,
            *_note_alignment(array, own),
            *self._note_vectors(array, own, traced, written),
            *self._note_macro(traced, macro),
        )
        if self.unknown and traced.layout:
            notes += (f"It leaves out the accesses at {self.log.list_lines(self.unknown)}",)
            traced = replace(traced, optimal=False)
        elif self.unknown and traced.obstacle:
            traced = replace(traced, obstacle="none was found for the accesses that are known.")
        return replace(traced, notes=notes)

    def _describe(self, array: SharedArray, own: Sequence[AccessGroup]) -> WrittenArray | None:
        if not self.reader:
            return None
        with self.reader.explain_obstacles():
            return describe_array(self.reader, array, own)

    def _require_all_accesses(self, array: SharedArray, own: Sequence[AccessGroup]) -> None:
        """Raise InputError unless the array's own traced accesses are enough to choose a layout."""
        if units := list_units(self.kernel.code):
            raise InputError(f"{units[0]} may access it. Use `swizgen solve --access tma,...`.")
        views = (each for each in self.arrays if each.view_offset is not None)
        if array.view_offset is None and any(array.start <= x.start < array.end for x in views):
            raise InputError("--array names only a part of it. Name the rest too.")
        if any(each.op == "call" for each in self.accesses.values()):
            raise InputError("a function that is not followed may access it.")
        if any(group.counted for group in own):
            raise InputError(
                f"it has over {MAX_KEPT_REQUESTS:,} different requests. Trace a smaller problem."
            )
        if others := {each.name for group in own for each in group.arrays} - {array.name}:
            raise InputError(f"one request reaches both it and {min(others)}.")

    def _note_vectors(
        self,
        array: SharedArray,
        own: Sequence[AccessGroup],
        traced: TracedArray,
        written: WrittenArray | None,
    ) -> Iterator[str]:
        """Name the vector accesses that the layout preserves, which may be why it is not ideal."""
        plain = (group for group in own if array.type and group.access.op in ("ld", "st"))
        if wide := [group.instr for group in plain if group.access.bytes > array.element_bytes]:
            yield f"Vectors stay whole at {self.log.list_lines(wide)}"
        size = written.chunk if written else self.widest_uncounted
        if size <= max(group.access.bytes for group in own) or traced.solved == traced.ideal:
            return
        if written:
            yield f"Chunks of {size} bytes stay whole, for the source at {written.widest}."
        else:
            widest = (each for each in self.uncounted if self.accesses[each].bytes == size)
            yield (
                f"Vectors of {size} bytes stay whole for code that was not counted, and might "
                f"access this array, at {self.log.list_lines(widest)}"
            )

    def _note_macro(self, traced: TracedArray, macro: Macro) -> Iterator[str]:
        if traced.layout is None:
            if macro.in_use:
                yield (
                    f"If {macro.name} promised fewer, the compiler has picked other instructions. "
                    "Remove it, and use `swizgen fix`."
                )
            return
        if not traced.paste:
            if not self.reader:
                yield _TRITON if self.kernel.build.compiler == "Triton" else _NO_SOURCE
            return
        if macro.in_use:
            yield f"It replaces the {macro.name} that is there, which every use must go through."
        if "<" in short_name(self.kernel.entry.symbol):
            yield "It is for this instance of the template."
        if traced.shape is None:
            yield "For another type or shape, or for several arrays in one, use --array."


def _note_alignment(array: SharedArray, own: Sequence[AccessGroup]) -> Iterator[str]:
    if array.start % LINE and any(x.requests and x.requests.sources is not None for x in own):
        yield f"cp.async fills it, so give it alignas({LINE}). Other layouts' counts assume it."


def _find_pointer_library(code: Iterable[Instruction]) -> str | None:
    files = "\n".join(line.posix_path for instr in code for line in instr.lines)
    return next((name for path, name in _POINTER_LIBRARIES.items() if re.search(path, files)), None)


def _describe_tile(array: SharedArray, own: Sequence[AccessGroup], min_chunk: int) -> ArrayTile:
    size = array.element_bytes
    if size not in BITS:
        raise InputError(f"its elements are {size} bytes, and not 1, 2, 4, 8 or 16.")
    traced = [group.requests for group in own if group.requests]
    offsets = [np.where(x.indices == INACTIVE, INACTIVE, x.indices - array.start) for x in traced]
    widths = [size, *(group.access.bytes for group in own)]
    unit, widest = min(widths), max(widths)
    if array.start % widest:
        raise InputError(f"it does not start on a multiple of its {widest}-byte accesses.")
    dims = array.dims or (round_up(max(int(each.max()) for each in offsets) + 1, widest) // size,)
    # A copy's cost depends on where its targets are in their lines, and not only on their banks.
    period = LINE if any(each.sources is not None for each in traced) else VECTOR_BYTES
    span = size * prod(dims[-2:])
    if span % period == 0 and all(_stays_in_one_slice(each, span) for each in offsets):
        dims = dims[-2:]

    tile = Tile(BITS[unit], (prod(dims[:-1]), dims[-1] * size // unit))
    by_name: dict[str, list[Requests]] = {}
    for requests, each in zip(traced, offsets, strict=True):
        name = f"{requests.instruction.name} of {requests.bytes}"
        name += "" if requests.sources is None else " with sources"
        indices = np.where(each == INACTIVE, INACTIVE, each % tile.bytes // unit)
        by_name.setdefault(name, []).append(
            replace(requests, name=name, tile=tile, indices=indices)
        )
    accesses = unify_alignment([check_alignment(concatenate(each)) for each in by_name.values()])
    return ArrayTile(Workload(tile, accesses, chunk=max(size, min_chunk) // unit), dims)


def _stays_in_one_slice(offsets: Array, span: int) -> bool:
    """Return whether each request stays in one slice of `span` bytes, so that slices cost alike."""
    last = offsets.max(axis=1, keepdims=True)
    inside = (offsets == INACTIVE) | (offsets // span == last // span)
    return bool(inside.all())


def _solve_tile(
    array: SharedArray, tiled: ArrayTile, traced: TracedArray, macro: Macro
) -> TracedArray:
    workload = tiled.workload
    solved = solve_workload(workload)
    best = _count_cost(tiled, solved.layout)
    if best >= _count_cost(tiled, row_major(workload.tile)):
        verb = "is" if solved.optimal else "was found that is"
        scope = "" if solved.family == "any layout" else f", among {solved.family}"
        scope = scope.replace("any layout that keeps", "those that keep")
        obstacle = f"none {verb} better{scope}, {_SEARCHED}."
        return replace(traced, padding=_find_padding(array, tiled), obstacle=obstacle)
    proof = prove_layout(solved.layout, workload.vector)
    if proof.proved and workload.tile.dtype.bits < array.dtype.bits:
        proof = prove_layout(solved.layout.upcast(array.dtype), 1)
    if not proof.proved:
        raise SwizgenError(f"the solver's layout failed its proof. {proof.failure.claim}")
    if macro.in_use:  # so the traced addresses have been through it
        both = compose_with_macro(macro, array, tiled.dims, proof.layout)
        if both is None or not (proof := prove_layout(both, 1)).proved:
            raise InputError(
                f"the definition of {macro.name} could not be parsed. Remove it first."
            )
    return replace(
        traced,
        proof=proof,
        solved=int(best),
        optimal=solved.optimal,
        family=solved.family,
        padding=_find_padding(array, tiled, solved.layout),
    )


def _add_macro(
    traced: TracedArray, written: WrittenArray, tiled: ArrayTile, macro: Macro
) -> TracedArray:
    array, layout, notes = written.array, traced.layout, tuple(written.conditions)
    if layout is None:
        return traced
    if traced.shape is None:  # other arguments may reach further than this block does
        if not (extended := _extend_layout(layout)):
            return replace(traced, notes=(_ONE_SIZE,))
        layout, block = extended
        notes += (DYNAMIC_MULTIPLE.format(block),)
    run = tiled.workload.tile.dtype.bytes_in(tiled.workload.vector) // array.element_bytes
    paste = format_macro(macro.name, array, tiled.dims, layout, run if written.is_merged else 1)
    return replace(traced, paste=paste, notes=notes)


def _extend_layout(layout: Layout) -> tuple[Layout, int] | None:
    """Return a swizzle repeated over all of shared memory, and the bytes of one repetition."""
    tile, bases = layout.tile, layout.index_bases
    linear = LinearMap((*bases, *IDENTITY.bases[len(bases) :]))
    is_linear = linear.inverse() and layout.is_same_map(row_major(tile).with_swizzle(linear))
    if not is_linear or not (tile.rows == 1 or is_power_of_two(tile.cols)):
        return None
    elements = 1 << ceil_log2(MAX_SHARED_BYTES)
    shape = (1, elements) if tile.rows == 1 else (elements // tile.cols, tile.cols)
    extended = row_major(Tile(tile.dtype, shape)).with_swizzle(linear)
    return extended, tile.dtype.bytes_in(linear.block)


def _count_cost(tiled: ArrayTile, layout: Layout) -> float:
    """Return the wavefronts, which are infinite if the layout splits or misaligns a vector."""
    return weighted_wavefronts(count_accesses(layout, tiled.workload.accesses))


def _find_padding(
    array: SharedArray, tiled: ArrayTile, best: Layout | None = None
) -> Padding | None:
    """Return the best padding if it costs less than `best`, which by default is row-major."""
    workload, tile = tiled.workload, tiled.workload.tile
    if tile.rows == 1:
        return None
    layout = find_best_padding(tile, workload.vector, workload.accesses).layout
    to_beat = _count_cost(tiled, best or row_major(tile))
    if layout is None or (cost := _count_cost(tiled, layout)) >= to_beat:
        return None
    elements = tile.dtype.bytes_in(layout.slots // tile.rows - tile.cols) // array.element_bytes
    extra = prod((array.dims or tiled.dims)[:-1]) * elements * array.element_bytes
    return Padding(f"pad:{elements}", elements, int(cost), extra)
