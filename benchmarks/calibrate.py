"""Times the matmul's candidates on random shapes, as data for `benchmarks.fit`.

    python -m benchmarks.calibrate bfloat16 bfloat16.jsonl

These shapes are never those of `benchmarks.random_matmuls`, which judges the result.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cupy
import torch

from benchmarks.problems import Problem, random_problems
from swizgen.kernels.plan import Plan
from swizgen.ops.calls import device_variables, plan_for
from swizgen.ops.loader import bind_call
from swizgen.runtime.batches import require_product

SEED = 1
MAX_FLOPS = {2: 6e11, 4: 5e10}  # by element size. Larger problems take long, and have no close call
MAX_COST = 1.6  # times the least. Other candidates are not timed
GRAPH_MICROSECONDS, MAX_GRAPHED = 150, 16


def tuning_problems(dtype: torch.dtype) -> Iterator[Problem]:
    """Yield random shapes, of which every ninth is made unaligned."""
    for index, problem in enumerate(random_problems(SEED, dtype)):
        if problem.flops <= MAX_FLOPS[dtype.itemsize]:
            yield problem if index % 9 else problem._replace(n=problem.n + 1, k=problem.k + 1)


def variables_of(plan: Plan, a: torch.Tensor, b: torch.Tensor) -> dict[str, int]:
    strides = [tuple(stride * x.itemsize for stride in x.stride()) for x in (a, b)]
    _, numbers = require_product(tuple(a.shape), strides[0], tuple(b.shape), strides[1], a.itemsize)
    return numbers | device_variables(plan.call, 0)


def microseconds(stream: Any, call: Callable[[], object], estimate: float) -> float:
    """Return the time of a call in a graph, after one replay to warm up."""
    count = int(max(1, min(GRAPH_MICROSECONDS / estimate, MAX_GRAPHED)))
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    stream.begin_capture()
    for _ in range(count):
        call()
    graph = stream.end_capture()
    graph.launch(stream)
    start.record(stream)
    graph.launch(stream)
    graph.launch(stream)
    end.record(stream)
    end.synchronize()
    return round(1000 * cupy.cuda.get_elapsed_time(start, end) / count / 2, 3)


def time_candidates(plan: Plan, problem: Problem, stream: Any) -> dict[str, Any]:
    call, (a, b, out) = plan.call, problem.random_arrays()
    workspace = torch.empty(call.max_workspace_bytes, dtype=torch.uint8, device="cuda")
    addresses, expected = (a.data_ptr(), b.data_ptr(), 0, out.data_ptr()), a @ b
    variables = variables_of(plan, a, b)
    assert call.search is not None
    candidates = list(call.search.candidates(call.with_terms(variables)))
    least = min(each["cost"] for each in candidates)
    timed = {}
    for each in candidates:
        key = tuple(each[name] for name in call.search.results)
        if each["cost"] > MAX_COST * least or key in timed:
            continue
        kernels = [bind_call(plan, *launch, 0) for launch in call.launches_at(each)]

        def run(kernels: list[Any] = kernels) -> None:
            for kernel in kernels:
                kernel(stream.ptr, *addresses, workspace=workspace.data_ptr())

        out.fill_(torch.nan)
        timed[key] = microseconds(stream, run, least / 1e6)
        if not torch.dist(out, expected) <= 0.01 * expected.norm():
            raise SystemExit(f"{problem} gave a wrong result with {key}.")
    cublas = microseconds(stream, lambda: torch.matmul(a, b, out=out), least / 1e6)
    return {"variables": variables, "cublas": cublas, "times": list(timed.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtype", choices=("bfloat16", "float32"))
    parser.add_argument("output", type=Path)
    parser.add_argument("--shapes", type=int, default=600)
    given = parser.parse_args()
    plan, stream = plan_for("matmul", given.dtype, []), cupy.cuda.Stream()
    torch.cuda.set_stream(torch.cuda.ExternalStream(stream.ptr))
    with given.output.open("w") as file:
        for problem in islice(tuning_problems(getattr(torch, given.dtype)), given.shapes):
            print(json.dumps(time_candidates(plan, problem, stream)), file=file, flush=True)


if __name__ == "__main__":
    main()
