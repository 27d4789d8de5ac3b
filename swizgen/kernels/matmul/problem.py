"""What every design of the matrix product has in common: its call, its reference and its cases."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from swizgen.arch import VECTOR_BYTES
from swizgen.kernels.launch import Call, LaunchSpec, Operand
from swizgen.kernels.plan import Case
from swizgen.layout.dtypes import DType

MAJOR_ORDERS = {"a_along_k": "!a_by_columns", "b_along_k": "b_by_columns"}  # as template arguments

# The length of each operand's rows or columns, whichever are contiguous.
LENGTHS = {"a": "(a_by_columns ? m : k)", "b": "(b_by_columns ? k : n)"}

_ORDERS = [(), ("a_by_columns",), ("b_by_columns",), ("a_by_columns", "b_by_columns")]

EXTRAS = (
    Case((), 0, 0),
    Case((), 0, 0, ("bias", "relu", "a_pitch")),
    Case((), 1, 0, ("bias",)),
    Case((), 0, 1, ("relu", "b_pitch")),
)
EMPTY = Case((0, 8, 8)), Case((8, 0, 8))


def call_of(dtype: DType, *launches: LaunchSpec) -> Call:
    return Call(
        "out = a @ b, plus the bias in each row, and then with relu no less than zero",
        inputs=(
            Operand("a", dtype, ("m", "k"), pitched=True),
            Operand("b", dtype, ("k", "n"), pitched=True),
            Operand("bias", dtype, ("n",), optional=True),
        ),
        out=Operand("out", dtype, ("m", "n")),
        options=("relu",),
        launches=launches,
        typical=(4096, 4096, 4096),
        baselines={"CuPy": reference, "PyTorch": reference},  # both call cuBLAS, with TF32 off
        flops="2 * m * n * k",
    )


def reference(library: Any, a: Any, b: Any, bias: Any = None, relu: bool = False) -> Any:
    result = a @ b if bias is None else a @ b + bias
    return result.clip(0, None) if relu else result


def aligned(dtype: DType) -> str:
    """Whether both operands are made of whole, aligned vectors."""
    v = dtype.elements_in(VECTOR_BYTES)
    parts = (f"{x}_skew | {x}_pitch % {v} | {length} % {v}" for x, length in LENGTHS.items())
    return f"({' | '.join(parts)}) == 0"


def each_way(shapes: Iterable[tuple[int, ...]], extras: Iterable[Case] = EXTRAS) -> Iterator[Case]:
    for shape, order, case in product(shapes, _ORDERS, extras):
        yield replace(case, shape=shape, extras=(*order, *case.extras))
