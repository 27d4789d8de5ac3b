"""Times swizgen.ops beside a device copy and its baselines, and rewrites the figures in the docs.

It needs CuPy, PyTorch, Triton, JAX and Matplotlib.
"""

import os
import random
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import cupy
import torch
from rich.progress import track

from benchmarks import baselines, permute_report
from benchmarks.measure import random_bits, speeds
from benchmarks.shapes import CASES, FUSED, Case, random_case
from swizgen import ops
from swizgen.kernels.strided.designs import fastest_design
from swizgen.kernels.strided.problem import dense_problem
from swizgen.ops.loader import bind_copy
from swizgen.runtime.device import current_device

RANDOM_CASES = 100

FIRST_CALL = """
import time, {library}
x = {array}
start = time.perf_counter()
from swizgen import ops
ops.transpose(x)
print(time.perf_counter() - start)
"""


def with_layout(case: Case, layout: str, x: Any, out: Any) -> baselines.Call | None:
    _, plan = fastest_design(dense_problem(case.shape, case.axes, case.size))
    if plan.kernel.tile() is None:
        return None
    kernel = bind_copy(plan, x.get_device(), layout)
    return lambda: kernel(0, x.data_ptr(), out.data_ptr(), 1.0) or out


def measure(case: Case, with_baselines: bool) -> dict[str, Any]:
    x = random_bits(case)
    expected = x.permute(case.axes).contiguous()
    out = torch.empty_like(expected)
    calls: dict[str, Any] = {"swizgen": partial(ops.permute, x, case.axes, out)}
    if with_baselines:
        calls |= {layout: with_layout(case, layout, x, out) for layout in ("row-major", "padded")}
        calls |= {name: bind(case, x, out) for name, bind in baselines.BASELINES.items()}
    found = speeds(
        {name: call for name, call in calls.items() if call}, out, expected, 2 * x.nbytes
    )
    if with_baselines:
        found["XLA"] = found["seconds"] / baselines.xla_seconds(case, x, expected)
    design, _ = fastest_design(dense_problem(case.shape, case.axes, case.size))
    return {
        "case": case,
        "design": design,
        "copy GB/s": 2e-9 * x.nbytes / found["seconds"],
        **found,
    }


def measure_fused(source: str, target: str, scale: float | None, *problem: Any) -> float:
    shape, axes, dtype = *problem, getattr(torch, target)
    x = (torch.rand(shape, device="cuda") * 200).to(getattr(torch, source))
    moved = x.permute(axes)
    if dtype.itemsize == 1:
        expected = (moved * scale if scale else moved).to(dtype).contiguous()
    else:
        expected = (moved.to(dtype) * scale if scale else moved.to(dtype)).contiguous()
    out = torch.empty_like(expected)
    call = partial(ops.permute, x, axes, out, dtype=dtype, scale=scale)
    return speeds({"swizgen": call}, out, expected, x.nbytes + out.nbytes)["swizgen"]


def host_microseconds(calls: Sequence[Callable[[], object] | None]) -> list[float | None]:
    """Time the calls in alternation, on an array so small that the GPU keeps up."""
    timers = [call and timeit.Timer(call, torch.cuda.synchronize) for call in calls]
    rounds = [[timer.timeit(200) if timer else 0 for timer in timers] for _ in range(25)]
    return [median(each) / 200 * 1e6 or None for each in zip(*rounds, strict=True)]


def first_calls(library: str, array: str) -> list[float]:
    """Return the seconds to import swizgen and make one call, with a cold cache and a warm one."""
    command = [sys.executable, "-c", FIRST_CALL.format(library=library, array=array)]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"SWIZGEN_CACHE_DIR": folder}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def overheads() -> dict[str, list[float | None]]:
    """Return the host time of each library's permute, of ours in three ways, and of first calls."""
    x, axes = torch.ones((8, 64, 64), device="cuda"), (0, 2, 1)
    y, recorded = cupy.from_dlpack(x), x.clone().requires_grad_()

    def ways(x: Any, own: Callable[[], object], half: Any) -> list[float | None]:
        ours = partial(ops.permute, x, axes)
        into = None if x is recorded else partial(ours, ours())
        return host_microseconds([own, ours, into, partial(ours, dtype=half, scale=0.5)])

    tensor = "torch.ones((8, 64, 64), device='cuda', requires_grad={})"
    return {
        "PyTorch": [
            *ways(x, lambda: x.permute(axes).contiguous(), torch.float16),
            *first_calls("torch", tensor.format(False)),
        ],
        "PyTorch, with a gradient": [
            *ways(recorded, lambda: recorded.permute(axes).contiguous(), torch.float16),
            *first_calls("torch", tensor.format(True)),
        ],
        "CuPy": [
            *ways(y, lambda: y.transpose(axes).copy(), cupy.float16),
            *first_calls("cupy", "cupy.ones((8, 64, 64), 'float32')"),
        ],
    }


def main() -> None:
    rng = random.Random(0)
    others = [random_case(rng) for _ in range(RANDOM_CASES)]
    versions = f"PyTorch {torch.__version__} and CuPy {cupy.__version__}"
    permute_report.write(
        device=f"{current_device().name}, with {versions}",
        overheads=overheads(),
        cases=[measure(case, with_baselines=True) for case in track(CASES, "The 18 cases")],
        others=[measure(case, with_baselines=False) for case in track(others, "Random shapes")],
        fused={each: measure_fused(*each) for each in track(FUSED, "Copies and casts")},
    )


if __name__ == "__main__":
    main()
