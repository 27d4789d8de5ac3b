"""Warp-wide requests: what descriptions and traces produce, and the model and solver take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from swizgen.arch import INACTIVE, MAX_SHARED_BYTES, WARP
from swizgen.arithmetic import Array
from swizgen.banks.copies import starts_run
from swizgen.banks.model import (
    Instruction,
    bound_by_sources,
    count_ideal,
    count_wavefronts,
    hardware_units,
)
from swizgen.errors import InputError
from swizgen.layout.dtypes import BITS
from swizgen.layout.tile import Coordinate, Tile
from swizgen.text import format_shape

BATCH = 2**12  # requests to work on at once, so that memory stays small and in the cache

SHARED_BYTES = Tile(BITS[1], (MAX_SHARED_BYTES,))  # a tile whose indices are shared addresses

_HASH = np.cumprod(np.full(2 * WARP, 0x9E3779B97F4A7C15, np.uint64))

Loops = Mapping[str, Sequence[int]]  # the values of each loop variable; the last is the innermost


@dataclass(frozen=True, eq=False)
class Requests:
    """These are the requests that one block makes with one instruction. Each has an active lane.

    Addresses are kept as row-major indices into `tile`, so that any layout can be applied to them.
    That may be a view, whose rows run as the vectors do. A trace starts with byte addresses, whose
    tile is SHARED_BYTES.
    """

    name: str
    instruction: Instruction
    bytes: int  # for each lane
    tile: Tile
    indices: Array  # requests x 32: each lane's first element, or INACTIVE
    warps: Array  # the warp that makes each request
    repeats: Array  # how many times each request is made
    weight: float = 1  # how much the solver cares about them
    loops: Loops = field(default_factory=dict)
    iterations: Array | None = None  # of the flattened loops, for each request
    crosses_rows: bool = False  # vectors are aligned in the row-major index, and the rows are not
    sources: Array | None = None  # requests x 32: a cp.async's, as banks/copies.py takes them

    @property
    def vector(self) -> int:
        """Return the number of elements that a lane moves."""
        return self.tile.dtype.elements_in(self.bytes)

    @cached_property
    def ideals(self) -> Array:
        """Return what each request would cost with no conflict. No layout changes that."""
        return self._apply(count_ideal, _unmoved)

    @cached_property
    def ideal(self) -> int:
        return int(self.ideals @ self.repeats)

    @cached_property
    def starts(self) -> Array:
        """Return the indices that lanes start at, sorted, each once."""
        indices = np.sort(self.indices, axis=None)  # far quicker than np.unique, which hashes
        return np.asarray(indices[starts_run(indices)])

    @cached_property
    def source_bound(self) -> int:
        """Return the wavefronts that a copy's sources require in any layout; with none, 0."""
        if self.sources is None:
            return 0
        return int(self._apply(bound_by_sources, _unmoved) @ self.repeats)

    def count(self, offsets_at: Callable[[Array], Array]) -> Array:
        """Return each request's wavefronts, given the map from indices to offsets."""
        return self._apply(count_wavefronts, offsets_at)

    def _apply(self, rule: Callable[..., Array], offsets_at: Callable[[Array], Array]) -> Array:
        """Apply a function of the bank model, a batch at a time."""
        results = []
        for start in range(0, len(self.indices) or 1, BATCH):
            indices = self.indices[start : start + BATCH]
            sources = None if self.sources is None else self.sources[start : start + BATCH]
            addresses = self.addresses(indices, offsets_at(np.maximum(indices, 0)))
            results.append(rule(self.instruction, self.bytes, addresses, sources))
        return np.concatenate(results)

    def merge_equal(self) -> "Requests":
        """Return each different request once. They no longer say which warp made them."""
        parts = [self.indices] if self.sources is None else [self.indices, self.sources]
        rows, repeats = deduplicate(np.hstack(parts), self.repeats)
        sources = None if self.sources is None else rows[:, WARP:]
        return replace(
            self,
            indices=rows[:, :WARP],
            warps=np.zeros_like(repeats),
            repeats=repeats,
            iterations=None,
            sources=sources,
        )

    def addresses(self, indices: Array, offsets: Array) -> Array:
        """Return the byte addresses of lanes that have these indices and these offsets."""
        addresses = offsets.astype(np.int64) * self.tile.dtype.bits // 8
        return np.where(indices == INACTIVE, INACTIVE, addresses)

    def select(self, which: Array | slice) -> "Requests":
        """Return the requests that a mask, a slice or an array of positions picks."""
        return replace(
            self,
            indices=self.indices[which],
            warps=self.warps[which],
            repeats=self.repeats[which],
            iterations=None if self.iterations is None else self.iterations[which],
            sources=None if self.sources is None else self.sources[which],
        )

    def narrow(self, size: int) -> "Requests":
        """Return these with each split into several that move `size` bytes a lane."""
        steps = np.arange(0, self.vector, self.tile.dtype.elements_in(size), dtype=np.int32)
        lanes = self.indices[:, None]
        indices = np.where(lanes == INACTIVE, INACTIVE, lanes + steps[:, None]).reshape(-1, WARP)
        copies = self.select(np.arange(len(self.indices)).repeat(len(steps)))
        sources = self.sources
        if sources is not None:
            parts = sources[:, None] + np.arange(0, self.bytes, size)[:, None]
            sources = np.where(sources[:, None] == INACTIVE, INACTIVE, parts).reshape(-1, WARP)
        return replace(copies, bytes=size, indices=indices, sources=sources)

    def origin(self, request: int) -> tuple[int, dict[str, int]]:
        """Return the warp that makes a request, and the loop variables at the time."""
        loop = {} if self.iterations is None else loop_values(self.loops, self.iterations[request])
        return int(self.warps[request]), {name: int(value) for name, value in loop.items()}

    def first_lane(self, marked: Array) -> tuple[str, Coordinate]:
        """Return a description of the first lane that a mask marks, and its first element."""
        request, lane = divmod(int(marked.argmax()), WARP)
        element = self.tile.element(self.indices[request, lane])
        return describe_lane(*self.origin(request), lane), element


@dataclass(frozen=True)
class Workload:
    """The solver is given a tile, all the requests on it, and the limits on its layout."""

    tile: Tile
    accesses: tuple[Requests, ...]
    chunk: int  # elements of a row that stay together, whatever the accesses
    stages: int = 1
    extra_memory: int = 0  # bytes that may be added, over all stages

    @property
    def vector(self) -> int:
        """Return the run of a row that holds a chunk, or any vector that is aligned in its row."""
        return max([self.chunk, *(each.vector for each in self.accesses if not each.crosses_rows)])

    @property
    def crosses_rows(self) -> bool:
        return any(each.crosses_rows for each in self.accesses)

    @property
    def units(self) -> tuple[str, ...]:
        """Return the instructions with no lanes, such as "tma", which allow only their modes."""
        return hardware_units(each.instruction for each in self.accesses)

    @property
    def extra_per_stage(self) -> int:
        return self.extra_memory // self.stages


def concatenate(parts: Sequence[Requests]) -> Requests:
    """Join traced requests that have the same instruction, width and tile, and sources or none."""
    sources = [part.sources for part in parts if part.sources is not None]
    return replace(
        parts[0],
        indices=np.concatenate([part.indices for part in parts]),
        warps=np.concatenate([part.warps for part in parts]),
        repeats=np.concatenate([part.repeats for part in parts]),
        sources=np.concatenate(sources) if sources else None,
    )


def check_alignment(requests: Requests) -> Requests:
    """Refuse vectors that are aligned neither within their rows nor in the row-major index."""
    tile, vector, indices = requests.tile, requests.vector, requests.indices
    if vector == 1:
        return requests
    active, cols = indices != INACTIVE, indices % tile.cols
    position = "the column" if tile.swapped is None else f"its position on axis {tile.swapped}"
    for wrong, fault in (
        (cols % vector != 0, f"is misaligned: {position} must be a multiple of {vector}"),
        (cols > tile.cols - vector, f"leaves the {format_shape(tile.described.shape)} tile"),
    ):
        if (wrong & active).any():
            if _is_aligned_across_rows(requests):
                return replace(requests, crosses_rows=True)
            raise lane_error(requests.bytes, *requests.first_lane(wrong & active), fault)
    return requests


def unify_alignment(accesses: Sequence[Requests]) -> tuple[Requests, ...]:
    """If one access crosses rows, which rules out padding, mark every other that may do so too."""
    if not any(each.crosses_rows for each in accesses):
        return tuple(accesses)
    return tuple(replace(each, crosses_rows=_is_aligned_across_rows(each)) for each in accesses)


def _unmoved(indices: Array) -> Array:
    return indices


def _is_aligned_across_rows(requests: Requests) -> bool:
    tile, vector, starts = requests.tile, requests.vector, requests.starts
    inside = int(starts.max(initial=0)) + vector <= tile.elements
    return bool(tile.rows > 1 and tile.cols % vector and inside and not (starts % vector).any())


def lane_error(size: int, lane: str, element: Coordinate, fault: str) -> InputError:
    return InputError(f"at {lane}, the {size}-byte access at {element} {fault}.")


def loop_values(loops: Loops, iterations: Array) -> dict[str, Array]:
    """Return each loop variable's value at these iterations of the flattened loops."""
    values = {}
    for name, each in reversed(list(loops.items())):
        iterations, step = np.divmod(iterations, len(each))
        values[name] = np.asarray(step if each == range(len(each)) else np.take(each, step))
    return {name: values[name].astype(np.int32) for name in loops}


def describe_lane(warp: int, loop: Mapping[str, int], lane: int) -> str:
    return ", ".join(f"{k} = {v}" for k, v in {"warp": warp, "lane": lane, **loop}.items())


def batches(requests: Array) -> Iterator[Array]:
    """Yield the rows in batches. There is at least one, so that results can always be joined."""
    return (requests[start : start + BATCH] for start in range(0, len(requests) or 1, BATCH))


def deduplicate(rows: Array, repeats: Array) -> tuple[Array, Array]:
    """Merge equal rows, and sum their repeats. A hash brings them together."""
    if not len(rows):
        return rows.copy(), repeats
    hashes = [batch.astype(np.uint64) @ _HASH[: rows.shape[1]] for batch in batches(rows)]
    order = np.concatenate(hashes).argsort(kind="stable")
    rows = rows[order]
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return rows[starts], np.add.reduceat(repeats[order], starts)
