"""An access is one shared-memory instruction; it expands to a request for each warp and turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from swizgen.banks.ops import WARP, Instruction
from swizgen.errors import InputError, located
from swizgen.layout.evaluate import Array, evaluate
from swizgen.layout.expr import Expr, Var, variables
from swizgen.layout.layout import Tile, round_up
from swizgen.layout.parse import parse

MAX_REQUESTS = 2**16

Threads = tuple[int, int, int]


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


@dataclass(frozen=True, eq=False)
class Requests:
    """An access, expanded. Each array has a row for each request and a column for each lane."""

    access: Access
    rows: Array
    cols: Array
    active: Array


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
            expanded.append(_expand(access, tile, threads, constants))
    return tuple(expanded)


def request_count(access: Access, threads: Threads) -> int:
    return -(-prod(threads) // WARP) * prod(map(len, access.loop.values()))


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
    ids = thread_ids(threads)
    turns = np.meshgrid(*(np.array(v, np.int32) for v in access.loop.values()), indexing="ij")
    loop = {name: turn.reshape(-1, 1) for name, turn in zip(access.loop, turns, strict=True)}
    values = ids | loop
    scope: dict[str, Expr | int] = {**constants, **{name: Var(name) for name in values}}

    def value_of(key: str, text: str, where: Array) -> Array:
        with located(key):
            expr = parse(text, scope)
            shown = {"tid", *loop, *variables(expr)}
            return evaluate(expr, {k: v for k, v in values.items() if k in shown}, where)

    active = (ids["tid"] < prod(threads)) & (ids["lane"] < access.instruction.lanes)
    active = active & (value_of("when", access.when, active) != 0)
    position = {key: value_of(key, text, active) for key, text in access.position.items()}
    if "index" in position:
        rows, cols = np.divmod(position["index"], tile.cols)
    else:
        rows, cols = position["row"], position["col"]

    vector = access.bytes // tile.dtype.bytes
    outside = (rows < 0) | (rows >= tile.rows) | (cols < 0) | (cols > tile.cols - vector)
    for bad, fault in (
        (outside, f"leave the {tile.rows}x{tile.cols} tile"),
        (cols % vector != 0, f"are misaligned: the column must be a multiple of {vector}"),
    ):
        if (bad & active).any():
            at = np.unravel_index((bad & active).argmax(), active.shape)
            who = {k: np.broadcast_to(values[k], active.shape)[at] for k in ("warp", "lane", *loop)}
            raise InputError(
                f"at {', '.join(f'{k} = {v}' for k, v in who.items())}, "
                f"the {access.bytes} bytes at ({rows[at]}, {cols[at]}) {fault}."
            )

    issued = active.reshape(-1, WARP).any(axis=1)
    rows, cols, active = ((a * active).reshape(-1, WARP)[issued] for a in (rows, cols, active))
    return Requests(access, rows, cols, active)
