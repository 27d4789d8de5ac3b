"""Accesses as a kernel author states them, the usual walks, and their expansion to requests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from swizgen.arch import INACTIVE, VECTOR_BYTES, WARP, Threads
from swizgen.arithmetic import Array, ceil_div, round_up
from swizgen.banks.copies import ADDRESS_BITS
from swizgen.banks.model import Instruction, parse_op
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
from swizgen.expr.tree import Expr, Var, variables
from swizgen.layout.dtypes import DType
from swizgen.layout.layout import Tile
from swizgen.text import format_shape

MAX_REQUESTS = 2**20

_MATRIX_ROWS = 8
_MATRIX_BYTES = 16
_POSITION = "row", "col", "index"  # of a lane's element, which its source may use


@dataclass(frozen=True)
class Access:
    """One shared-memory instruction, with C expressions for each thread's element."""

    name: str
    instruction: Instruction
    bytes: int
    position: Mapping[str, str]  # "row" and "col", or "index"
    loop: Loops = field(default_factory=dict)
    when: str = "1"
    weight: float = 1
    source: str | None = None  # a cp.async's element in global memory; it may use _POSITION


def expand_accesses(
    accesses: Sequence[Access], tile: Tile, threads: Threads, constants: Mapping[str, int]
) -> tuple[Requests, ...]:
    """Return every request that one block makes, checked to be inside the tile and aligned."""
    total = sum(request_count(access, threads) for access in accesses)
    if total > MAX_REQUESTS:
        raise InputError(f"{total:,} requests is past the limit of {MAX_REQUESTS:,} for a block.")
    expanded = []
    for access in accesses:
        with error_context(repr(access.name)):
            expanded.append(check_alignment(_expand(access, tile, threads, constants)))
    return unify_alignment(expanded)


def pitched_source(pitch: int) -> str:
    """Return the source of a copy from a row-major matrix whose rows are `pitch` elements apart."""
    return f"row * {pitch} + col"


def request_count(access: Access, threads: Threads) -> int:
    return ceil_div(prod(threads), WARP) * prod(map(len, access.loop.values()))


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


def _expand(access: Access, tile: Tile, threads: Threads, constants: Mapping[str, int]) -> Requests:
    ids, warps = thread_ids(threads), ceil_div(prod(threads), WARP)
    scope: dict[str, Expr | int] = {"warpSize": WARP, **constants}
    scope |= {name: Var(name) for name in (*ids, *access.loop)}
    trees = {}
    for key, text in {"when": access.when, **access.position}.items():
        with error_context(key):
            trees[key] = parse(text, scope)
    if access.source is not None:
        with error_context("source"):
            trees["source"] = parse(access.source, {x: Var(x) for x in _POSITION} | scope)
    present = (ids["tid"] < prod(threads)) & (ids["lane"] < access.instruction.lanes)

    def lanes_at(iterations: Array) -> Array:
        """Return the lanes' indices, and for a copy that has them, their sources."""
        loop, position = loop_values(access.loop, iterations[:, None]), dict[str, Array]()

        def describe_first(marked: Array) -> str:
            step, tid = divmod(int(marked.argmax()), warps * WARP)
            then = {name: int(values[step, 0]) for name, values in loop.items()}
            return describe_lane(tid // WARP, then, tid % WARP)

        def value_of(key: str, where: Array) -> Array:
            # An error lists these, in this order.
            shown = ["warp", "lane", *loop, *sorted(variables(trees[key]))]
            with error_context(key):
                known = position | ids | loop
                return evaluate(trees[key], {name: known[name] for name in shown}, where)

        active = present & (value_of("when", present) != 0)
        if "index" in trees:
            rows, cols = np.divmod(value_of("index", active), tile.cols)
        else:
            rows, cols = value_of("row", active), value_of("col", active)
        outside = active & ((rows < 0) | (rows >= tile.rows) | (cols < 0) | (cols >= tile.cols))
        if outside.any():
            lane = describe_first(outside)
            element = int(rows.flat[outside.argmax()]), int(cols.flat[outside.argmax()])
            raise lane_error(
                access.bytes, lane, element, f"leaves the {format_shape(tile.shape)} tile"
            )
        indices = np.where(active, rows * tile.cols + cols, INACTIVE).astype(np.int32)
        if "source" not in trees:
            return indices.reshape(1, -1, WARP)
        wide = indices.astype(np.int64)
        position |= zip(_POSITION, (*np.divmod(wide, tile.cols), wide), strict=True)
        elements = np.where(active, value_of("source", active), 0).astype(np.int64)
        if (wrong := elements % (vector := tile.dtype.elements_in(access.bytes)) != 0).any():
            raise InputError(
                f"at {describe_first(wrong)}, the source is element {elements.flat[wrong.argmax()]}"
                f", and a {access.bytes}-byte copy needs a multiple of {vector}."
            )
        sources = elements // vector % (2**ADDRESS_BITS // access.bytes) * access.bytes
        return np.stack([indices, sources]).reshape(2, -1, WARP)

    every, batch = np.arange(request_count(access, threads) // warps), BATCH // warps
    batches = [lanes_at(every[k : k + batch]) for k in range(0, len(every), batch)]
    indices, *sources = np.concatenate(batches, axis=1)
    made = np.flatnonzero(indices.max(axis=1) != INACTIVE)
    return Requests(
        access.name,
        access.instruction,
        access.bytes,
        tile,
        indices[made].astype(np.int32, copy=False),
        warps=made % warps,
        repeats=np.ones_like(made),
        weight=access.weight,
        loops=access.loop,
        iterations=made // warps,
        sources=sources[0][made] if sources else None,
    )


# A walk is an access that covers the whole tile once. Its loop variable keeps the name `turn`,
# because that is a key of the released JSON, under `worst.loop`.


def row_walk(name: str, op: str, tile: Tile, vector: int, threads: int) -> Access:
    """Return an access in which consecutive threads take consecutive vectors of a row."""
    across = tile.cols // vector
    return _walk(name, op, tile, vector, threads, f"{{n}} / {across}", f"{{n}} % {across}")


def column_walk(name: str, op: str, tile: Tile, vector: int, threads: int) -> Access:
    """Return an access in which consecutive threads take the same vector of consecutive rows."""
    return _walk(name, op, tile, vector, threads, f"{{n}} % {tile.rows}", f"{{n}} / {tile.rows}")


def count_matrices(tile: Tile) -> int:
    """Return how many of ldmatrix's matrices, 8 rows of 16 bytes, fill the tile."""
    columns = tile.dtype.elements_in(_MATRIX_BYTES)
    if tile.rows % _MATRIX_ROWS or tile.cols % columns:
        raise InputError(f"matrices of {_MATRIX_ROWS}x{columns} do not fill a {tile} tile.")
    return tile.elements // (_MATRIX_ROWS * columns)


def fragment_walk(name: str, op: str, tile: Tile, threads: int) -> Access:
    """Return an access that takes matrices along bands of 16 rows, in the order of mma's A."""
    instruction, vector = parse_op(op), tile.dtype.elements_in(_MATRIX_BYTES)
    each, warps = instruction.lanes // _MATRIX_ROWS, threads // WARP
    fragments, left = divmod(count_matrices(tile), each)
    if left:
        raise InputError(
            f"{op} takes {each} matrices at a time, and there are {count_matrices(tile)}."
        )
    if not warps:
        raise InputError(f"{op} needs a whole warp, and there are {threads} threads.")
    band = _MATRIX_ROWS if tile.rows % (2 * _MATRIX_ROWS) else 2 * _MATRIX_ROWS
    across = tile.cols // vector
    fragment = f"(warp + {warps} * turn)"
    n = f"({fragment} * {instruction.lanes} + lane)"
    return Access(
        name,
        instruction,
        _MATRIX_BYTES,
        {
            "row": f"{n} / {band * across} * {band} + {n} % {band}",
            "col": f"{n} / {band} % {across} * {vector}",
        },
        loop={"turn": range(ceil_div(fragments, warps))},
        when=f"warp < {warps} && {fragment} < {fragments}",
    )


def unit_access(name: str, unit: str, dtype: DType) -> Access:
    """Return an access by TMA or wgmma. Only TMA needs its 16-byte chunks to lie along rows."""
    if unit == "wgmma" and not 8 <= dtype.bits <= 32:
        raise InputError(f"wgmma reads elements of 8 to 32 bits, not {dtype.name}.")
    size = VECTOR_BYTES if unit == "tma" else dtype.bytes
    return Access(name, parse_op(unit), size, {"index": "0"})


def _walk(name: str, op: str, tile: Tile, vector: int, threads: int, row: str, col: str) -> Access:
    """Return an access whose vector `n` is in row `row`, and is number `col` in it."""
    count = tile.rows * (tile.cols // vector)
    n = f"(tid + {threads} * turn)"
    return Access(
        name,
        parse_op(op),
        tile.dtype.bytes_in(vector),
        {"row": row.format(n=n), "col": f"{col.format(n=n)} * {vector}"},
        loop={"turn": range(ceil_div(count, threads))},
        when=f"{n} < {count}",
    )
