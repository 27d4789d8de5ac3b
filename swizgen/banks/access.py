"""An access is one shared-memory instruction; it expands to a request for each warp and turn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np

from swizgen.arch import WARP, Threads
from swizgen.arithmetic import Array, ceil_div, round_up
from swizgen.banks.instructions import Instruction
from swizgen.banks.model import INACTIVE, ideal_costs
from swizgen.errors import InputError, located
from swizgen.expr.evaluate import evaluate
from swizgen.expr.parse import parse
from swizgen.expr.tree import Expr, Var, variables
from swizgen.layout.layout import Tile

MAX_REQUESTS = 2**20

_BATCH = 2**12  # requests to work on at once, so that memory stays small and in the cache
_HASH = np.cumprod(np.full(2 * WARP, 0x9E3779B97F4A7C15, np.uint64))


@dataclass(frozen=True)
class Access:
    """Which element each thread touches, as C expressions in its ids and the loop variables."""

    name: str
    instruction: Instruction
    bytes: int
    position: Mapping[str, str]  # "row" and "col", or "index"
    loop: Mapping[str, Sequence[int]] = field(default_factory=dict)
    when: str = "1"
    weight: float = 1
    recorded: Array | None = field(default=None, compare=False)  # indices, in place of expressions

    def loop_values(self, turns: Array) -> dict[str, Array]:
        """Each loop variable at these turns. The last loop is the innermost."""
        values = {}
        for name, each in reversed(list(self.loop.items())):
            turns, step = np.divmod(turns, len(each))
            values[name] = np.asarray(step if each == range(len(each)) else np.take(each, step))
        return {name: values[name].astype(np.int32) for name in self.loop}


@dataclass(frozen=True, eq=False)
class Requests:
    """An access, expanded to the requests that have an active lane."""

    access: Access
    tile: Tile
    warps: int
    numbers: Array  # of each request, `turn * warps + warp`
    indices: Array  # requests x 32: the row-major index of each lane's first element, or INACTIVE
    flat: bool = False  # its vectors are aligned in the row-major index, and the rows are not

    @property
    def vector(self) -> int:
        """The elements that a lane moves."""
        return self.tile.dtype.elements_in(self.access.bytes)

    @cached_property
    def ideals(self) -> Array:
        """What each request would cost with no conflict. No layout changes that."""
        instruction, size = self.access.instruction, self.access.bytes
        parts = (self.addresses(batch, batch) for batch in batches(self.indices))
        return np.concatenate([ideal_costs(instruction, size, part) for part in parts])

    @cached_property
    def starts(self) -> Array:
        """Each index that a lane has, once."""
        indices = np.sort(self.indices, axis=None)  # far quicker than np.unique, which hashes
        return np.asarray(indices[np.diff(indices, prepend=INACTIVE) != 0])

    def addresses(self, indices: Array, offsets: Array) -> Array:
        """The byte addresses of lanes that have these indices and these offsets."""
        addresses = offsets.astype(np.int64) * self.tile.dtype.bits // 8
        return np.where(indices == INACTIVE, INACTIVE, addresses)

    def origin(self, request: int) -> tuple[int, dict[str, int]]:
        """The warp that makes a request, and the loop variables at the time."""
        turn, warp = divmod(int(self.numbers[request]), self.warps)
        return warp, {k: int(v) for k, v in self.access.loop_values(np.array(turn)).items()}

    def first(self, wrong: Array) -> tuple[str, tuple[int, int]]:
        """Who the first lane marked in `wrong` is, and the element that it starts at."""
        request, lane = divmod(int(wrong.argmax()), WARP)
        element = divmod(int(self.indices[request, lane]), self.tile.cols)
        return _who(*self.origin(request), lane), element


def batches(requests: Array) -> Iterator[Array]:
    """At least one, so that the results can always be joined."""
    return (requests[start : start + _BATCH] for start in range(0, len(requests) or 1, _BATCH))


def distinct(rows: Array, repeats: Array) -> tuple[Array, Array]:
    """Equal rows as one, with their repeats summed. A hash brings them together."""
    if not len(rows):
        return rows.copy(), repeats
    hashes = [batch.astype(np.uint64) @ _HASH[: rows.shape[1]] for batch in batches(rows)]
    order = np.concatenate(hashes).argsort(kind="stable")
    rows = rows[order]
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return rows[starts], np.add.reduceat(repeats[order], starts)


def expand(
    accesses: Sequence[Access], tile: Tile, threads: Threads, constants: Mapping[str, int]
) -> tuple[Requests, ...]:
    """Every request that one block makes, checked to be inside the tile and aligned."""
    total = sum(request_count(access, threads) for access in accesses)
    if total > MAX_REQUESTS:
        raise InputError(f"{total:,} requests is past the limit of {MAX_REQUESTS:,} for a block.")
    expanded = []
    for access in accesses:
        with located(repr(access.name)):
            expanded.append(_aligned(_expand(access, tile, threads, constants)))
    if any(requests.flat for requests in expanded):  # so the rows cannot be padded for the others
        return tuple(replace(requests, flat=_aligned_flat(requests)) for requests in expanded)
    return tuple(expanded)


def row_vector(chunk: int, accesses: Sequence[Requests]) -> int:
    """The run of a row, at least `chunk` elements, that holds any vector aligned in its row."""
    return max([chunk, *(requests.vector for requests in accesses if not requests.flat)])


def request_count(access: Access, threads: Threads) -> int:
    if access.recorded is not None:
        return len(access.recorded)
    return _warps(threads) * prod(map(len, access.loop.values()))


def thread_ids(threads: Threads) -> dict[str, Array]:
    """What a thread knows of itself, for every lane of the block's warps, in its C type."""
    x, y, _ = threads
    tid = np.arange(round_up(prod(threads), WARP), dtype=np.int32)
    ids = {"tid": tid, "lane": tid % WARP, "warp": tid // WARP}
    for axis, index, extent in zip(
        "xyz", (tid % x, tid // x % y, tid // (x * y)), threads, strict=True
    ):
        ids[f"threadIdx.{axis}"] = index.astype(np.uint32)
        ids[f"blockDim.{axis}"] = np.array([extent], np.uint32)
    return ids


def _expand(access: Access, tile: Tile, threads: Threads, constants: Mapping[str, int]) -> Requests:
    if access.recorded is not None:
        return Requests(
            access, tile, len(access.recorded), np.arange(len(access.recorded)), access.recorded
        )
    ids, warps = thread_ids(threads), _warps(threads)
    scope: dict[str, Expr | int] = {"warpSize": WARP, **constants}
    scope |= {name: Var(name) for name in (*ids, *access.loop)}
    trees = {}
    for key, text in {"when": access.when, **access.position}.items():
        with located(key):
            trees[key] = parse(text, scope)
    present = (ids["tid"] < prod(threads)) & (ids["lane"] < access.instruction.lanes)

    def at_turns(turns: Array) -> Array:
        loop = access.loop_values(turns[:, None])

        def value_of(key: str, where: Array) -> Array:
            # An error lists these, in this order.
            shown = ["warp", "lane", *loop, *sorted(variables(trees[key]))]
            with located(key):
                return evaluate(trees[key], {name: (ids | loop)[name] for name in shown}, where)

        active = present & (value_of("when", present) != 0)
        if "index" in trees:
            rows, cols = np.divmod(value_of("index", active), tile.cols)
        else:
            rows, cols = value_of("row", active), value_of("col", active)
        outside = active & ((rows < 0) | (rows >= tile.rows) | (cols < 0) | (cols >= tile.cols))
        if outside.any():
            turn, tid = divmod(int(outside.argmax()), warps * WARP)
            who = _who(tid // WARP, {k: int(v[turn, 0]) for k, v in loop.items()}, tid % WARP)
            element = int(rows.flat[outside.argmax()]), int(cols.flat[outside.argmax()])
            raise _fault(access, who, element, _leaves(tile))
        indices = np.where(active, rows * tile.cols + cols, INACTIVE)
        return indices.astype(np.int32).reshape(-1, WARP)

    turns, step = np.arange(request_count(access, threads) // warps), _BATCH // warps
    indices = np.concatenate([at_turns(turns[k : k + step]) for k in range(0, len(turns), step)])
    numbers = np.flatnonzero(indices.max(axis=1) != INACTIVE)
    return Requests(access, tile, warps, numbers, indices[numbers])


def _aligned(requests: Requests) -> Requests:
    """Vectors lie within a row and are aligned there, or else are aligned in the whole tile."""
    tile, vector, indices = requests.tile, requests.vector, requests.indices
    if vector == 1:
        return requests
    active = indices != INACTIVE
    cols = indices % tile.cols
    for wrong, fault in (
        (cols % vector != 0, f"is misaligned: the column must be a multiple of {vector}"),
        (cols > tile.cols - vector, _leaves(tile)),
    ):
        if (wrong & active).any():
            if _aligned_flat(requests):
                return replace(requests, flat=True)
            raise _fault(requests.access, *requests.first(wrong & active), fault)
    return requests


def _aligned_flat(requests: Requests) -> bool:
    """Whether the vectors are aligned in the row-major index, though the rows are not."""
    tile, vector, starts = requests.tile, requests.vector, requests.starts
    inside = int(starts.max(initial=0)) + vector <= tile.elements
    return bool(tile.rows > 1 and tile.cols % vector and inside and not (starts % vector).any())


def _warps(threads: Threads) -> int:
    return ceil_div(prod(threads), WARP)


def _who(warp: int, loop: Mapping[str, int], lane: int) -> str:
    return ", ".join(f"{k} = {v}" for k, v in {"warp": warp, "lane": lane, **loop}.items())


def _leaves(tile: Tile) -> str:
    return f"leaves the {tile.rows}x{tile.cols} tile"


def _fault(access: Access, who: str, element: tuple[int, int], fault: str) -> InputError:
    return InputError(f"at {who}, the {access.bytes}-byte access at {element} {fault}.")
