"""Times the matmul against cuBLAS on random shapes, and rewrites its tables in the docs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from statistics import geometric_mean, median
from typing import NamedTuple

import torch

from benchmarks.markers import rewrite, table
from benchmarks.problems import Problem, capture_graph, random_problems
from swizgen import ops
from swizgen.arithmetic import ceil_div
from swizgen.runtime.device import current_device, median_seconds

SEED, COUNT = 2028, 64  # the cost model is fitted to shapes from another seed
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
GRAPH_SECONDS, MAX_GRAPHED = 1e-3, 20
COLD_BYTES = 150 << 20  # of operands to go through, before any is used again: three times L2
ROUNDS = 5

FIRST_CALL = """
import sys, time, torch
a = torch.ones(int(sys.argv[2]), int(sys.argv[3]), device="cuda", dtype=eval(sys.argv[1]))
start = time.perf_counter()
from swizgen import ops
ops.matmul(a, a.T)
print(time.perf_counter() - start)
"""


class Result(NamedTuple):
    """Throughputs and the error are ratios to cuBLAS's."""

    problem: Problem
    kernel: str | None
    cublas_seconds: float
    graphed: float
    cold: float
    eager: float
    error: float


def measure(problem: Problem) -> Result:
    a, b, out = problem.random_arrays()
    exact, found = a.double() @ b.double(), ops.matmul(a, b, out).clone()
    error = torch.dist(found.double(), exact) / torch.dist((a @ b).double(), exact)
    if not (error < 10 and torch.equal(found, ops.matmul(a, b, out.fill_(torch.nan)))):
        raise SystemExit(f"{problem} gave a wrong result, or two different ones.")
    del exact, found

    def compare(operands: list[tuple[torch.Tensor, torch.Tensor]], count: int) -> list[float]:
        def graph(matmul: Callable[..., object]) -> Callable[[], None]:
            pairs = cycle(operands)
            return capture_graph(lambda: matmul(*next(pairs), out=out), count)

        graphs = [graph(ops.matmul), graph(torch.matmul)]
        return [seconds / count for seconds in median_seconds(current_device(), graphs, ROUNDS)]

    calls = [partial(matmul, a, b, out=out) for matmul in (ops.matmul, torch.matmul)]
    eager = median_seconds(current_device(), calls, 3)
    warm = cold = compare([(a, b)], min(int(GRAPH_SECONDS / min(eager)) + 1, MAX_GRAPHED))
    if (copies := ceil_div(COLD_BYTES, a.nbytes + b.nbytes)) > 1:
        cold = compare([(a.clone(), b.clone()) for _ in range(copies)], copies)
    ratios = (theirs / ours for ours, theirs in (warm, cold, eager))
    return Result(problem, ops.explain_matmul(a, b, out).kernel, warm[1], *ratios, error.item())


def first_call_seconds(dtype: torch.dtype, side: int, k: int) -> float:
    """Return the time to import `ops` and make one call, with nothing in the cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FIRST_CALL, str(dtype), str(side), str(k)]
        environment = os.environ | {"SWIZGEN_CACHE_DIR": cache}
        return float(subprocess.check_output(command, env=environment))


def summary_row(name: str, results: list[Result]) -> list[str]:
    cells = [f"`{name}`"]
    for field in ("graphed", "cold", "eager"):
        ratios = [getattr(each, field) for each in results]
        cells.append(f"**{geometric_mean(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})")
    errors = [each.error for each in results]
    first = max(first_call_seconds(DTYPES[name], *size) for size in ((4096, 4096), (256, 65536)))
    return [*cells, f"{median(errors):.2f}, at most {max(errors):.2f}", f"{first:.1f} s"]


def main() -> None:
    torch.manual_seed(0)
    summaries, slowest = [], []
    for name, dtype in DTYPES.items():
        results = list(map(measure, islice(random_problems(SEED, dtype), COUNT)))
        summaries.append(summary_row(name, results))
        for each in sorted(results, key=lambda result: result.graphed)[:4]:
            order = "column-major" if each.problem.b_by_columns else "row-major"
            figures = f"{each.cublas_seconds * 1e6:,.1f}", f"{each.graphed:.2f}", f"{each.cold:.2f}"
            slowest.append([f"`{name}`", each.problem.shape, order, f"`{each.kernel}`", *figures])
    ways = ["in a graph", "in a graph, from DRAM"]
    rewrite(
        {
            "shapes device": f"One {current_device().name}, with PyTorch {torch.__version__}.",
            "shapes": table(
                ["", *ways, "from Python", "error ÷ cuBLAS's", "first call"], summaries
            ),
            "shapes slowest": table(
                ["", "M, N and K", "B", "kernel", "cuBLAS, µs", *ways], slowest
            ),
        }
    )


if __name__ == "__main__":
    main()
