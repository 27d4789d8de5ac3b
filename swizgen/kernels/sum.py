"""The sum of an array. Each block writes a partial sum, and one block then adds those up.

No atomic is used and the grid depends only on the length, so the order of additions is fixed.
"""

from dataclasses import replace
from typing import Any

from swizgen.arch import VECTOR_BYTES, WARP
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.kernels.call import Call, LaunchSpec, Operand
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.layout.dtypes import parse_dtype

THREADS = 1024
UNROLL = 2  # vectors that a thread loads before it adds any
MAX_BLOCKS = 4096

# The type in which each is accumulated.
_ACCUMULATORS = {"f16": "f32", "bf16": "f32", "f32": "f32", "f64": "f64", "bool": "i64"}
_ACCUMULATORS |= {f"{sign}{bits}": f"{sign}64" for sign in "iu" for bits in (8, 16, 32, 64)}


def plan(description: Description, design: str | None) -> Plan:
    dtype, warps = description.element, THREADS // WARP
    total = parse_dtype(_ACCUMULATORS[dtype.name])
    accesses = (
        Access("post", parse_op("st"), total.bytes, {"index": "warp"}, when="lane == 0"),
        Access("collect", parse_op("ld"), total.bytes, {"index": "tid"}, when=f"tid < {warps}"),
    )
    per_block = THREADS * UNROLL * dtype.elements_in(VECTOR_BYTES)
    blocks = f"min(count / {per_block} + 1, {MAX_BLOCKS})"
    call = Call(
        "out = the sum of all of x",
        inputs=(Operand("x", dtype, ("*count",)),),
        out=Operand("out", dtype if "f" in dtype.name else total, ()),
        scratch=Operand("partials", total, (MAX_BLOCKS,)),
        launches=(
            LaunchSpec("add_elements", (blocks,), THREADS),
            LaunchSpec("add_partials", ("1",), THREADS),
        ),
        bench_sizes=(2**30 // dtype.bytes,),
        baselines={"PyTorch": _reference},
    )
    edges = (WARP, per_block, 3 * per_block, MAX_BLOCKS * per_block // 64)
    counts = [0, 1, 2, *(edge + step for edge in edges for step in (-1, 0, 1))]
    cases = [Case((count,), skew) for count in counts for skew in (0, 1)]
    cases.append(Case((MAX_BLOCKS * per_block * 9 // 8 + 5,), 3))
    tile = replace(description, dtype=total, shape=(1, warps), threads=(THREADS, 1, 1))
    tile = replace(tile, accesses=accesses)
    parameters = {"threads": THREADS, "unroll": UNROLL, "max_blocks": MAX_BLOCKS}
    return Plan(FAMILY, "shuffle", tile, parameters, tuple(cases), dtype, _reference, call)


def _reference(library: Any, x: Any) -> Any:
    return x.sum()


FAMILY = Family(
    "sum",
    plan,
    dtypes=tuple(_ACCUMULATORS),
    standard=(("f16", None), ("f32", None), ("f64", None), ("i32", None)),
)
