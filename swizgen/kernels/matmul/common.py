"""What the designs share: the signature, the launches of a search, and the cases for `verify`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from swizgen.arch import VECTOR_BYTES
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.kernels.call import Call, LaunchSpec, Operand, ceil_div_text
from swizgen.kernels.matmul.cost import (
    MAX_WORKSPACE_BYTES,
    REDUCE_DEPTH,
    REDUCE_LANES,
    Split,
    Traits,
    operand_terms,
    search_among,
)
from swizgen.kernels.matmul.timings import SHARED_TIMES
from swizgen.kernels.plan import Case
from swizgen.layout.dtypes import DType

K_MAJOR = {"a_k_major": "!a_by_columns", "b_k_major": "b_by_columns"}  # as template arguments

TILE_GRID = ("matrices * count_m * count_n", "splits")

# The extents of each operand's strided and contiguous dimensions.
OUTER_EXTENTS = {"a": "(a_by_columns ? k : m)", "b": "(b_by_columns ? n : k)"}
INNER_EXTENTS = {"a": "(a_by_columns ? m : k)", "b": "(b_by_columns ? k : n)"}

REDUCE_PARAMETERS = {"reduce_depth": REDUCE_DEPTH, "reduce_lanes": REDUCE_LANES}
_REDUCE_THREADS = 256

# `verify` runs each shape with its operands in each order, and with each of these variations.
_ORDERS = [(), ("a_by_columns",), ("b_by_columns",), ("a_by_columns", "b_by_columns")]
_VARIATIONS = (
    Case((), 0, 0),
    Case((), 0, 0, ("bias", "relu", "a_pitch")),
    Case((), 1, 0, ("bias",)),
    Case((), 0, 1, ("relu", "b_pitch")),
)
PITCHED = Case((), 0, 0, ("bias", "relu", "a_pitch", "b_pitch"))
BATCHES = (
    Case((), 0, 0, ("a_batch", "b_batch", "bias", "a_pitch", "b_pitch")),
    Case((), 0, 0, ("b_batch",)),
    Case((), 0, 0, ("a_batch", "relu")),
)
EMPTY_CASES = Case((0, 8, 8)), Case((8, 0, 8))


class Kernel(NamedTuple):
    """A kernel's launch takes its grid from the search, and is made only if that chooses it."""

    launch: LaunchSpec
    traits: Traits


def make_call(
    dtype: DType,
    kernels: Sequence[Kernel],
    splits: Sequence[Split],
    terms: Mapping[str, str] = {},
) -> Call:
    """Return a call that launches the cheapest candidate, and then `reduce` if it has parts."""
    vector = dtype.elements_in(VECTOR_BYTES)
    remainders = (
        f"{x}_skew | ({x}_pitch | {x}_batch_stride | {extent}) % {vector}"
        for x, extent in INNER_EXTENTS.items()
    )
    shared_terms = {
        "stacks": "batch > 1 && !b_batch_stride && !a_by_columns"
        " && (m == 1 ? a_batch_stride > 0 : a_batch_stride == m * a_pitch)"
        " // Under one B, matrices whose rows run on are one matrix.",
        "a_pitch": "stacks && m == 1 ? a_batch_stride : a_pitch",
        "a_batch_stride": "stacks ? 0 : a_batch_stride",
        "m": "stacks ? batch * m : m",
        "batch": "stacks ? 1 : batch",
        "matrices": "batch || a_batch_stride || b_batch_stride ? batch : 1",
        "is_aligned": f"({' | '.join(remainders)}) == 0",
        **operand_terms(dtype.bytes, SHARED_TIMES[dtype.bytes]),
    }
    launches = [
        replace(
            spec,
            grid=(f"kernel == {number} ? {spec.grid[0]} : 0", *spec.grid[1:]),
            workspace_bytes="parts_bytes",
        )
        for number, (spec, _) in enumerate(kernels, 1)
    ]
    return Call(
        "out = a @ b, with an optional bias added to each row, and then an optional ReLU",
        inputs=(
            Operand("a", dtype, ("m", "k"), pitched=True, batched=True),
            Operand("b", dtype, ("k", "n"), pitched=True, batched=True),
            Operand("bias", dtype, ("n",), optional=True),
        ),
        out=Operand("out", dtype, ("m", "n"), batched=True),
        options=("relu",),
        launches=(*launches, _reduce_launch()),
        terms=shared_terms | dict(terms),
        search=search_among(dtype, {spec.kernel: traits for spec, traits in kernels}, splits),
        max_workspace_bytes=MAX_WORKSPACE_BYTES,
        bench_sizes=(4096, 4096, 4096),
        baselines={"PyTorch": reference},  # like CuPy, it calls cuBLAS with TF32 off
        uses_cublas=True,
        flops="2 * m * n * k",
        inspectable=dtype.bits == 16,
    )


def _reduce_launch() -> LaunchSpec:
    threads = (
        f"parts_bytes / parts / {VECTOR_BYTES} * (parts > {REDUCE_DEPTH} ? {REDUCE_LANES} : 1)"
    )
    grid = f"parts > 1 ? {ceil_div_text(threads, _REDUCE_THREADS)} : 0"
    return LaunchSpec(
        "reduce", (grid,), _REDUCE_THREADS, last_argument="parts", shared_bytes="0", pdl=True
    )


def reference(library: Any, a: Any, b: Any, bias: Any = None, relu: bool = False) -> Any:
    result = a @ b if bias is None else a @ b + bias
    return result.clip(0, None) if relu else result


def access(
    name: str, op: str, row: str, col: str, size: int = VECTOR_BYTES, **loop: range
) -> Access:
    return Access(name, parse_op(op), size, {"row": row, "col": col}, loop)


def cases_of(
    shapes: Iterable[tuple[int, ...]], variations: Iterable[Case] = _VARIATIONS
) -> Iterator[Case]:
    for shape, order, case in product(shapes, _ORDERS, variations):
        yield replace(case, shape=shape, extras=(*order, *case.extras))
