"""Accesses as a kernel author states them, and their expansion to requests."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from swizgen.arch import INACTIVE, WARP, Threads
from swizgen.arithmetic import Array, ceil_div, round_up
from swizgen.banks.copies import ADDRESS_BITS
from swizgen.banks.model import Instruction
from swizgen.banks.requests import (
    BATCH,
    Loops,
    Requests,
    check_alignment,
    describe_lane,
    lane_error,
    loop_values,
    unify_alignment,
)
from swizgen.errors import InputError, error_context
from swizgen.expr.evaluate import evaluate
from swizgen.expr.parse import parse
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Expr, Var, variables
from swizgen.layout.strides import Strides
from swizgen.layout.tile import Tile
from swizgen.text import format_shape

MAX_REQUESTS = 2**20


@dataclass(frozen=True)
class Access:
    """One shared-memory instruction, with C expressions or a table for each thread's element."""

    name: str
    instruction: Instruction
    bytes: int
    position: Mapping[str, str]  # "row" and "col", or "index", or "at[0]", "at[1]" and so on
    loop: Loops = field(default_factory=dict)
    when: str = "1"
    weight: float = 1
    source: str | None = None  # a cp.async's element in global memory; it may use the coordinates
    lets: Mapping[str, str] = field(default_factory=dict)  # each may use those before it
    is_walk: bool = False  # its "row" and "col" are those of the flattened view
    # In place of `position`: iterations x threads, each an index of the view or INACTIVE.
    indices: Array | None = field(default=None, compare=False)
    narrower: "Access | None" = None  # what a compiler would use if a layout split these vectors

    @property
    def loops(self) -> Loops:
        return self.loop if self.loop or self.indices is None else {"i": range(len(self.indices))}

    def narrow(self, size: int) -> "Access":
        """Return the widest form that moves at most `size` bytes a lane, or else the narrowest."""
        if self.bytes <= size or self.narrower is None:
            return self
        narrowest = self.narrower.narrow(size)
        return replace(
            narrowest, name=self.name, weight=self.weight, source=self.source, lets=self.lets
        )

    def block(self, threads: Threads) -> Threads:
        """Return the threads that make this access. A table has its own."""
        return threads if self.indices is None else (self.indices.shape[1], 1, 1)


def expand_accesses(
    accesses: Sequence[Access], view: Tile, threads: Threads, constants: Mapping[str, int]
) -> tuple[Requests, ...]:
    """Return every request that one block makes, checked to be inside the tile and aligned."""
    total = sum(request_count(access, threads) for access in accesses)
    if total > MAX_REQUESTS:
        raise InputError(f"{total:,} requests is past the limit of {MAX_REQUESTS:,} for a block.")
    expanded = []
    for access in accesses:
        with error_context(repr(access.name)):
            expanded.append(check_alignment(_expand(access, view, threads, constants)))
    return unify_alignment(expanded)


def pitched_source(view: Tile, pitch: int) -> str:
    """Return the source of a copy from an array whose lines are `pitch` elements apart.

    >>> from swizgen.layout.dtypes import BITS
    >>> pitched_source(Tile(BITS[2], (64, 32)).swap(0), 96)
    'col * 96 + row'
    """
    *outer, inner = map(Var, view.reorder(view.axes))
    line = Strides.row_major(view.shape[:-1]).crd2idx(outer)
    return f"{to_c(line) if len(outer) == 1 else f'({to_c(line)})'} * {pitch} + {inner.name}"


def request_count(access: Access, threads: Threads) -> int:
    return ceil_div(prod(access.block(threads)), WARP) * prod(map(len, access.loops.values()))


def thread_ids(threads: Threads) -> dict[str, Array]:
    """Return the built-in variables of every lane of the block's warps, in their C types."""
    x, y, _ = threads
    tid = np.arange(round_up(prod(threads), WARP), dtype=np.int32)
    ids = {"tid": tid, "lane": tid % WARP, "warp": tid // WARP}
    for axis, index, extent in zip(
        "xyz", (tid % x, tid // x % y, tid // (x * y)), threads, strict=True
    ):
        ids[f"threadIdx.{axis}"] = index.astype(np.uint32)
        ids[f"blockDim.{axis}"] = np.array([extent], np.uint32)
    return ids


def _expand(access: Access, view: Tile, threads: Threads, constants: Mapping[str, int]) -> Requests:
    expansion = _Expansion(access, view, access.block(threads), constants)
    warps = ceil_div(prod(access.block(threads)), WARP)
    every, batch = np.arange(request_count(access, threads) // warps), BATCH // warps
    batches = [expansion.lanes_at(every[k : k + batch]) for k in range(0, len(every), batch)]
    indices, *sources = np.concatenate(batches, axis=1)
    made = np.flatnonzero(indices.max(axis=1) != INACTIVE)
    return Requests(
        access.name,
        access.instruction,
        access.bytes,
        view,
        indices[made].astype(np.int32, copy=False),
        warps=made % warps,
        repeats=np.ones_like(made),
        weight=access.weight,
        loops=access.loops,
        iterations=made // warps,
        sources=sources[0][made] if sources else None,
    )


class _Expansion:
    """An expansion evaluates an access for every thread, a batch of iterations at a time."""

    def __init__(
        self, access: Access, view: Tile, threads: Threads, constants: Mapping[str, int]
    ) -> None:
        self.access, self.view, self.ids = access, view, thread_ids(threads)
        is_in_block = self.ids["tid"] < prod(threads)
        self.present = is_in_block & (self.ids["lane"] < access.instruction.lanes)
        self.loop: dict[str, Array] = {}
        self.coordinates: dict[str, Array] = {}
        scope: dict[str, Expr | int] = {"warpSize": WARP, **constants}
        scope |= {name: Var(name) for name in (*self.ids, *access.loop)}
        texts = {"when": access.when, **access.position}
        self.trees: dict[str, Expr] = {}
        for name in _find_used(access.lets, [*texts.values(), access.source or ""]):
            if name in access.loop:
                raise InputError(f"let: {name!r} is also a loop variable. Choose another name.")
            self._parse(f"let: {name}", access.lets[name], scope)
            scope[name] = Var(name)
        for key, text in texts.items():
            self._parse(key, text, scope)
        if access.source is not None:
            self._parse("source", access.source, {x: Var(x) for x in (*view.axes, "index")} | scope)

    def lanes_at(self, iterations: Array) -> Array:
        """Return the lanes' indices, and for a copy that has them, their sources."""
        access = self.access
        self.loop = loop_values(access.loops, iterations[:, None])
        if access.indices is None:
            indices = self._evaluate_indices()
        else:
            padding = (0, 0), (0, len(self.present) - access.indices.shape[1])
            indices = np.where(self.present, np.pad(access.indices[iterations], padding), INACTIVE)
        if access.source is None:
            return indices.reshape(1, -1, WARP)
        return np.stack([indices, self._evaluate_sources(indices)]).reshape(2, -1, WARP)

    def _parse(self, key: str, text: str, scope: Mapping[str, Expr | int]) -> None:
        with error_context(key):
            self.trees[key] = parse(text, scope)

    def _evaluate(self, key: str, where: Array, lets: dict[str, Array] | None = None) -> Array:
        """Return one expression. A `let` is an int, and is evaluated for the same lanes."""
        used, lets = sorted(variables(self.trees[key])), {} if lets is None else lets
        for name in used:
            if f"let: {name}" in self.trees and name not in lets:
                lets[name] = self._evaluate(f"let: {name}", where, lets).astype(np.int32)
        known = self.coordinates | self.ids | self.loop | lets
        with error_context(key):  # an error lists these variables, in this order
            shown = ["warp", "lane", *self.loop, *used]
            return evaluate(self.trees[key], {name: known[name] for name in shown}, where)

    def _evaluate_indices(self) -> Array:
        access, view, tile = self.access, self.view, self.view.described
        active = self.present & (self._evaluate("when", self.present) != 0)
        position = [self._evaluate(key, active) for key in access.position]
        if access.is_walk:
            row, col = position
            return np.where(active, row * view.cols + col, INACTIVE).astype(np.int32)
        if "index" in access.position:
            for extent in reversed(tile.shape[1:]):
                position[:1] = np.divmod(position[0], extent)
        elif len(position) != len(tile.shape):
            if tile.rows > 1 or len(position) > 1:
                raise InputError(
                    f"a {tile} tile has {len(tile.shape)} axes. "
                    "Give at = [...] with an expression for each, or index."
                )
            position[:0] = [np.zeros_like(position[0])] * (len(tile.shape) - 1)
        inside = [(each >= 0) & (each < n) for each, n in zip(position, tile.shape, strict=True)]
        if (outside := active & ~np.all(inside, axis=0)).any():
            element = tuple(int(each.flat[outside.argmax()]) for each in position)
            fault = f"leaves the {format_shape(tile.shape)} tile"
            raise lane_error(access.bytes, self._describe_first(outside), element, fault)
        indices = np.ravel_multi_index(view.reorder(position), view.shape, mode="clip")
        return np.where(active, indices, INACTIVE).astype(np.int32)

    def _evaluate_sources(self, indices: Array) -> Array:
        view, size, active = self.view, self.access.bytes, indices != INACTIVE
        position = view.reorder(np.unravel_index(indices.clip(0), view.shape))
        self.coordinates = dict(zip(view.axes, position, strict=True))
        self.coordinates["index"] = np.ravel_multi_index(position, view.described.shape)
        elements = np.where(active, self._evaluate("source", active), 0).astype(np.int64)
        if (wrong := elements % (vector := view.dtype.elements_in(size)) != 0).any():
            raise InputError(
                f"at {self._describe_first(wrong)}, the source is element "
                f"{elements.flat[wrong.argmax()]}, and a {size}-byte copy needs a multiple of "
                f"{vector}."
            )
        return np.asarray(elements // vector % (2**ADDRESS_BITS // size) * size)

    def _describe_first(self, marked: Array) -> str:
        step, tid = divmod(int(marked.argmax()), len(self.present))
        then = {name: int(values[step, 0]) for name, values in self.loop.items()}
        return describe_lane(tid // WARP, then, tid % WARP)


def _find_used(lets: Mapping[str, str], texts: list[str]) -> list[str]:
    """Return the lets that `texts` depend on. The others may be for other accesses' loops."""
    words, used = set(re.findall(r"\w+", " ".join(texts))), []
    for name in reversed(list(lets)):
        if name in words:
            used.append(name)
            words.update(re.findall(r"\w+", lets[name]))
    return used[::-1]
