"""Times permutes of 1 to 50 MB inside CUDA graphs, where the host costs nothing.

It needs CuPy, PyTorch and Triton.
"""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
from rich.progress import track

from benchmarks.markers import rewrite, table
from benchmarks.measure import check, random_bits
from benchmarks.shapes import SMALL, Case
from swizgen import ops
from swizgen.arithmetic import ceil_div
from swizgen.kernels.strided.designs import fastest_design
from swizgen.kernels.strided.problem import dense_problem
from swizgen.ops.loader import bind_copy
from swizgen.runtime.device import current_device, median_seconds

NODES = 32  # in a graph, at the least
ROTATED_BYTES = 150e6  # of inputs, which is three times an H100's L2 cache

Copy = Callable[[Any, Any], Any]


def copy_kernel_without_pdl(x: Any) -> Copy:
    """Return `ops.copy`'s kernel, launched so that it starts only when the last has ended."""
    _, plan = fastest_design(dense_problem((x.nbytes,), (0,), 1))
    kernel = bind_copy(plan, x.get_device(), pdl=False)
    stream = torch.cuda.current_stream
    return lambda x, out: kernel(stream().cuda_stream, x.data_ptr(), out.data_ptr(), 1.0) or out


def seconds_in_graphs(
    functions: dict[str, Copy], pairs: Sequence[tuple[Any, Any]]
) -> dict[str, float]:
    graphs, calls = [], pairs * ceil_div(NODES, len(pairs))
    for function in functions.values():
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.stream(torch.cuda.Stream()):
            graphs[-1].capture_begin()
            # Results are kept as long as the inputs rotate, so that new ones rotate too.
            kept = [None] * len(pairs)
            for k, (x, out) in enumerate(calls):
                kept[k % len(kept)] = None
                kept[k % len(kept)] = function(x, out)
            graphs[-1].capture_end()
    seconds = median_seconds(current_device(), [graph.replay for graph in graphs], rounds=3)
    return {name: each / len(calls) for name, each in zip(functions, seconds, strict=True)}


def measure(case: Case) -> list[float]:
    """Return throughputs relative to the faster copy's, for one pair of arrays and for many."""
    x = random_bits(case)
    expected = x.permute(case.axes).contiguous()
    out = torch.empty_like(expected)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.permute(case.axes).contiguous(), dynamic=False)
    permutes = {
        "swizgen": lambda x, out: ops.permute(x, case.axes, out),
        "torch.compile": lambda x, _: compiled(x),
    }
    copies = {
        "kernel": copy_kernel_without_pdl(x),
        "node": lambda x, out: out.view(-1).copy_(x.view(-1)).view(out.shape),
        "ops.copy": lambda x, out: ops.copy(x.view(out.shape), out),
    }
    for name, function in (permutes | copies).items():
        check(
            name,
            partial(function, x, out),
            out,
            expected if name in permutes else x.view(out.shape),
        )
    figures = []
    for count in (1, round(ROTATED_BYTES / x.nbytes)):
        pairs = [(random_bits(case), torch.empty_like(out)) for _ in range(count)]
        found = seconds_in_graphs(permutes | copies, pairs)
        base = min(found["kernel"], found["node"])
        figures += [base / found[name] for name in (*permutes, "ops.copy")]
    return figures


def main() -> None:
    rows, found = [], []
    for title, case in track(SMALL.items(), "Small permutes"):
        design, _ = fastest_design(problem := dense_problem(case.shape, case.axes, case.size))
        found.append(measure(case))
        size = f"{problem.bytes / 2e6:.1f}"
        rows.append([title, case, size, design, *(f"{each:.2f}" for each in found[-1])])
    for title, pick in (("geometric mean", geometric_mean), ("worst", min)):
        columns = zip(*found, strict=True)
        rows.append([title, "", "", "", *(f"**{pick(column):.2f}**" for column in columns)])
    names = ["swizgen", "torch.compile", "`ops.copy`"]
    header = ["", "element, shape, axes", "MB", "design", *names, *(f"{x}, rotated" for x in names)]
    rewrite({"small": table(header, rows)})


if __name__ == "__main__":
    main()
