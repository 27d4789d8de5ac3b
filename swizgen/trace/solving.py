"""This module finds the best layout for a traced array, and writes the C macro that applies it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, LINE, VECTOR_BYTES
from swizgen.arithmetic import Array, round_up
from swizgen.banks.report import count_accesses, weighted_wavefronts
from swizgen.banks.requests import Requests, Workload, check_alignment, concatenate, unify_alignment
from swizgen.errors import InputError, SwizgenError
from swizgen.expr.parse import parse
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Cast, Const, Expr, Named, Op, Var, fold
from swizgen.layout.dtypes import BITS
from swizgen.layout.gf2 import LinearMap
from swizgen.layout.layout import Layout, Tile, opaque, row_major
from swizgen.layout.strides import Strides
from swizgen.proof.prover import prove_layout
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import list_units
from swizgen.solver.padding import find_best_padding
from swizgen.solver.solution import solve_workload
from swizgen.trace.arrays import SharedArray
from swizgen.trace.counting import MAX_KEPT_REQUESTS, AccessGroup, CountingLog
from swizgen.trace.kernel import Kernel
from swizgen.trace.report import Padding, TracedArray
from swizgen.trace.symbols import short_name

_COMMENT = re.compile(r"(?s)/\*.*?\*/|//[^\n]*")
_POINTER_LIBRARIES = {  # these take a pointer and do their own arithmetic on it
    r"/crt/mma\.h": "wmma",
    r"memcpy_async|/cooperative_groups/.*async": "memcpy_async",
    r"/cub/": "CUB",
}

Dims = tuple[int, ...]


class ArrayTile(NamedTuple):
    """A traced array as a tile. Where its members are accessed singly, they are the elements."""

    workload: Workload
    dims: Dims  # the array's last dimensions, which the tile covers; any before them repeat it


class Macro(NamedTuple):
    name: str
    in_use: bool = False  # the kernel's accesses already go through it
    definition: str | None = None  # the text after its name, if it is defined just once


class ArraySolver:
    """This solves a kernel's arrays, allowing for accesses that run only with other arguments."""

    def __init__(self, kernel: Kernel, log: CountingLog, groups: Sequence[AccessGroup]) -> None:
        self.kernel, self.log, self.groups = kernel, log, groups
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
            tiled = _describe_tile(array, own, self.widest_uncounted)
            if library:
                obstacle = f"{library} does its own pointer arithmetic."
                padding = _find_padding(array, tiled) if library == "wmma" else None
                return replace(traced, padding=padding, obstacle=obstacle)
            macro = _find_macro(array, self.kernel)
            traced = _solve_tile(array, tiled, traced, macro)
        except InputError as error:  # its message completes "there is no swizzle, since ..."
            return replace(traced, obstacle=str(error).partition("\n")[0])
        notes = (
            *_note_alignment(array, own),
            *self._note_vectors(array, own, traced),
            *self._note_macro(traced, macro),
        )
        if self.unknown and traced.layout:
            notes += (f"It leaves out the accesses at {self.log.list_lines(self.unknown)}",)
            traced = replace(traced, optimal=False)
        elif self.unknown and traced.obstacle:
            traced = replace(traced, obstacle="none was found for the accesses that are known.")
        return replace(traced, notes=notes)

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
        self, array: SharedArray, own: Sequence[AccessGroup], traced: TracedArray
    ) -> Iterator[str]:
        """Name the vector accesses that the layout preserves, which may be why it is not ideal."""
        plain = (group for group in own if array.type and group.access.op in ("ld", "st"))
        if wide := [group.instr for group in plain if group.access.bytes > array.element_bytes]:
            advice = (
                " Where the source has single elements there, the compiler merged them, and"
                " through the macro it may not: cast to a vector type."
            )
            lines = self.log.list_lines(wide)
            yield f"Vectors stay whole at {lines}{advice if traced.paste else ''}"
        size = self.widest_uncounted
        if size > max(group.access.bytes for group in own) and traced.solved != traced.ideal:
            widest = (each for each in self.uncounted if self.accesses[each].bytes == size)
            yield (
                f"Vectors of {size} bytes stay whole for code that was not counted, and might "
                f"access this array, at {self.log.list_lines(widest)}"
            )

    def _note_macro(self, traced: TracedArray, macro: Macro) -> Iterator[str]:
        if traced.layout is None:
            if macro.in_use:
                yield (
                    f"If {macro.name} promised fewer, the compiler has stopped merging accesses "
                    "through it: cast to a vector type where the bytes have fallen."
                )
            return
        if self.kernel.build.compiler == "Triton":
            yield "The macro is C, and only shows the map. In Gluon, change the shared layout."
        if macro.in_use:
            yield f"It replaces the {macro.name} that is there, which every use must go through."
        if "<" in short_name(self.kernel.entry.symbol):
            yield "It is for this instance of the template."
        if traced.name in ("static", "dynamic") and traced.type is None:
            yield f"Write the name of the first such array in place of `{traced.name}`."
        if traced.shape is None:
            yield f"It holds for the {traced.layout.size} elements that this block reaches."
        if traced.type is None:
            yield "The type is not known, so it gives an address, which you must cast."
        if traced.shape is None or traced.type is None:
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
        obstacle = f"none {verb} better{scope.replace('any layout that keeps', 'those that keep')}."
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
        paste=format_macro(macro.name, array, tiled.dims, proof.layout),
        padding=_find_padding(array, tiled, solved.layout),
    )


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


def format_macro(macro: str, array: SharedArray, tile_dims: Dims, layout: Layout) -> str:
    """Return a macro with a parameter for each subscript, which lays out the last `tile_dims`.

    It gives an element. For an array with no type it gives an address, which cannot pass for one.
    """
    dims, variable = array.dims or tile_dims, array.variable or array.name
    names = [*(f"i{k}" for k in range(len(dims) - 2)), "row", "col"]
    names = names if len(dims) > 1 else ["i" if array.type else "byte"]
    names = [f"{name}_" if name in variable.split(".") else name for name in names]
    outer, inner = names[: -len(tile_dims)], names[-len(tile_dims) :]
    row, col = _linearize(inner[:-1], tile_dims[:-1]), Var(f"({inner[-1]})")
    offset = _substitute(layout.tree, row, col)

    if not array.type:
        result = f"((char*)&{variable} + ({to_c(offset)}))"
    elif array.view_offset is not None:  # it is declared as something else
        start = (
            f"((char*)&{variable} + {array.view_offset})" if array.view_offset else f"&{variable}"
        )
        if tile_index := _linearize(outer, dims):
            offset = Op("+", (Op("*", (tile_index, Const(prod(tile_dims)))), offset))
        result = f"(({array.type}*){start if array.variable else variable})[{to_c(offset)}]"
    elif row is None:
        result = _subscript(variable, *outer, to_c(offset))
    elif new_col := layout.column_expression():
        result = _subscript(variable, *names[:-1], to_c(_substitute(new_col, row, col)))
    else:
        result = f"(&{_subscript(variable, *outer, *('0' for _ in inner))})[{to_c(offset)}]"
    return f"#define {macro}({', '.join(names)}) {result}"


def _subscript(variable: str, *indices: str) -> str:
    return variable + "".join(f"[{index}]" for index in indices)


def _linearize(names: list[str], dims: Dims) -> Expr | None:
    """Return the row-major index for these subscripts, or None if there are none."""
    index: Expr | None = None
    for name, dim in zip(names, dims, strict=False):
        term = Var(f"({name})")
        index = Op("+", (Op("*", (index, Const(dim))), term)) if index else term
    return index


def _substitute(expr: Expr, row: Expr | None, col: Expr) -> Expr:
    """Replace the variables `row` and `col`. With no `row`, there is only row 0."""
    match expr:
        case Op("+", (Op("*", (Var("row"), _)), rest)) if row is None:
            return _substitute(rest, row, col)
        case Var(name):
            return col if name == "col" else row or Const(0)
        case Named(_, value):
            return _substitute(value, row, col)
        case Cast(kind, value):
            return Cast(kind, _substitute(value, row, col))
        case Op(op, operands):
            return Op(op, tuple(_substitute(each, row, col) for each in operands))
    return expr


def _find_macro(array: SharedArray, kernel: Kernel) -> Macro:
    """Return the macro that the kernel's lines use for the array, or else an unused name."""
    stem, sources = f"{array.name.replace('.', '_')}_at", kernel.build.sources
    texts = {
        file: _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text)
        for file, text in sources.items()
    }
    lines = {file: text.split("\n") for file, text in texts.items()}
    compiled = {line for instr in kernel.code for line in instr.lines if line.file in lines}
    own = "\n".join(line for file, number in compiled for line in lines[file][number - 1 : number])
    whole = "\n".join(texts.values()).replace("\\\n", "")
    if used := re.findall(rf"\b({re.escape(stem)}\d*)\s*\(", own):
        found = set(re.findall(rf"(?m)^\s*#\s*define\s+{re.escape(min(used))}(\(.*)", whole))
        return Macro(min(used), True, found.pop() if len(found) == len(set(used)) == 1 else None)
    names = (f"{stem}{k}" if k > 1 else stem for k in count(1))
    return Macro(next(name for name in names if not re.search(rf"\b{re.escape(name)}\b", whole)))


def compose_with_macro(
    macro: Macro, array: SharedArray, tile_dims: Dims, layout: Layout
) -> Layout | None:
    """Return the macro's map followed by `layout`, or None if the macro cannot be parsed."""
    tile = layout.tile
    with suppress(InputError):
        if first := _parse_macro(macro.definition or "", array.dims or tile_dims, tile_dims):
            row, col = (Op(op, (first, Const(tile.cols))) for op in "/%")
            tree = _substitute(layout.tree, *((row, col) if tile.rows > 1 else (None, first)))
            both = opaque(tile, tree, tile.elements)
            linear = row_major(tile).with_swizzle(LinearMap(both.index_bases))
            return linear if both.is_same_map(linear) else both
    return None


def _parse_macro(definition: str, dims: Dims, tile_dims: Dims) -> Expr | None:
    """Return the offset in the tile's `row` and `col`, for any form that `format_macro` writes."""
    head, _, body = definition[1:].partition(")")
    parameters, subscripts = re.findall(r"\w+", head), re.findall(r"\[([^][]+)\]", body)
    subscripts = subscripts or re.findall(r"&\s*[\w.]+\s*\+(.*)\)\s*$", body)  # an address
    if len(parameters) != len(dims) or len(subscripts) not in (1, len(dims), len(dims) + 1):
        return None
    values: list[Expr] = [Const(0) for _ in dims[len(tile_dims) :]]
    for k, dim in enumerate(tile_dims[:-1]):
        split = Op("%", (Op("/", (Var("row"), Const(prod(tile_dims[k + 1 : -1])))), Const(dim)))
        values.append(Var("row") if len(tile_dims) == 2 else split)
    scope = dict(zip(parameters, [*values, Var("col")], strict=True))
    indices = [parse(subscript, scope) for subscript in subscripts]
    if len(indices) == 1:
        return indices[0]
    return fold("+", [Strides.row_major(dims).crd2idx(indices[: len(dims)]), *indices[len(dims) :]])
