"""Times the fp16 and bf16 matmul against cuBLAS, and rewrites its tables in the docs."""

from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch

from benchmarks.compute import figures, row
from benchmarks.markers import rewrite, table
from benchmarks.problems import Problem, capture_graph
from swizgen import ops
from swizgen.description.reader import read_description
from swizgen.emit.build import build
from swizgen.emit.targets import render_files
from swizgen.runtime.device import ROUNDS, current_device, median_seconds
from swizgen.validation.launchers import import_triton

SUSTAINED_SECONDS = 0.3  # long enough for the clock to settle at what the power limit allows
GRAPHED = 10


CUBES = [
    Problem(f"`{name}`", side, side, side, b_by_columns=False, dtype=dtype)
    for name, dtype in (("bf16", torch.bfloat16), ("f16", torch.float16))
    for side in (4096, 8192)
]
TRANSFORMERS = [
    Problem("Llama 3 8B, QKV", 8192, 6144, 4096),
    Problem("Llama 3 8B, gate and up", 4096, 28672, 4096),
    Problem("Llama 3 8B, down", 4096, 4096, 14336),
    Problem("Llama 3 70B, output", 512, 8192, 8192),
    Problem("Llama 2 7B, up", 3000, 11008, 4096),
    Problem("Llama 2 7B, its weights' gradient", 11008, 4096, 3000, True, False),
    Problem("Qwen2 7B, output", 3000, 3584, 3584),
    Problem("GPT-2, up", 8192, 3072, 768),
    Problem("GPT-2, padded logits", 4096, 50304, 768),
    Problem("GPT-2 XL, down", 8192, 1600, 6400),
    Problem("ViT-B, QKV", 12608, 2304, 768),
    Problem("Whisper large, down", 6000, 1280, 5120),
]
HARD = [
    Problem("Small", 1024, 1024, 1024),
    Problem("Decoding, up", 16, 14336, 4096),
    Problem("Decoding, down", 16, 4096, 14336),
    Problem("A small result", 256, 256, 65536),
    Problem("Rows that split sectors", 1024, 1024, 4104),
    Problem("GPT-2's 50,257 logits", 4096, 50257, 768),
    Problem("Nothing aligned", 4095, 4097, 4099),
    Problem("Small, and nothing aligned", 3, 169, 329),
]


def measure(
    problem: Problem, sustained: bool = False, matmul: Callable[..., Any] = ops.matmul
) -> tuple[list[str], float]:
    """Return a row of a table, and the throughput relative to cuBLAS's, both called from Python."""
    title, (a, b, out) = problem.title, problem.random_arrays()
    exact = a.double() @ b.double()
    calls = [partial(matmul, a, b, out), partial(torch.matmul, a, b, out=out)]
    errors = [(call().double() - exact).norm().item() for call in calls]
    if not errors[0] < 10 * errors[1]:
        raise SystemExit(f"{title} gave a wrong result.")

    device = current_device()
    ours, theirs = median_seconds(device, calls)
    ratios = [theirs / ours]
    runs = [(GRAPHED, ROUNDS)]
    if sustained:
        runs.append((round(SUSTAINED_SECONDS / theirs), 3))
    for count, rounds in runs:
        graphs = median_seconds(device, [capture_graph(call, count) for call in calls], rounds)
        ratios.append(graphs[1] / graphs[0])
    kernel = f"`{ops.explain_matmul(a, b, out).kernel}`" if matmul is ops.matmul else "Gluon"
    cells = [title, problem.shape, kernel]
    cells += [f"{1e-12 * problem.flops / seconds:.0f}" for seconds in (ours, theirs)]
    cells += [f"**{ratios[0]:.3f}**", *(f"{ratio:.3f}" for ratio in ratios[1:])]
    return [*cells, f"{errors[0] / errors[1]:.2f}"], ratios[0]


def measure_gluon(problem: Problem) -> tuple[list[str], float]:
    built = build(read_description(kernel="matmul", dtype="bf16"))
    [(name, text)] = render_files(built, "triton", current_device().arch).items()
    with import_triton(name.removesuffix(".py"), text) as module:
        return measure(problem, True, module.matmul)


def figures_for(rows: list[tuple[list[str], float]], sustained: bool = False) -> tuple[str, float]:
    lines, ratios = zip(*rows, strict=True)
    header = ["", "M, N and K", "kernel", "swizgen, TFLOP/s", "cuBLAS, TFLOP/s", "swizgen ÷ cuBLAS"]
    header += ["in a graph", "sustained"] if sustained else ["in a graph"]
    return table([*header, "error ÷ cuBLAS's"], lines), geometric_mean(ratios)


def main() -> None:
    torch.manual_seed(0)
    cubes, _ = figures_for(
        [*(measure(each, True) for each in CUBES), measure_gluon(CUBES[0])], True
    )
    transformers, mean = figures_for(list(map(measure, TRANSFORMERS)))
    hard, _ = figures_for(list(map(measure, HARD)))
    sizes = ("4096x4096x4096", "8192x8192x8192")
    portable = [row(size, kernel="matmul", dtype="f16", design="mma", size=size) for size in sizes]
    summary = f"As a geometric mean, swizgen has **{mean:.3f}** times the throughput of cuBLAS."
    versions = f"PyTorch {torch.__version__} and CUDA {torch.version.cuda}"
    rewrite(
        {
            "tensor device": f"One {current_device().name}, with {versions}.",
            "tensor cubes": cubes,
            "tensor transformers": f"{transformers}\n\n{summary}",
            "tensor hard": hard,
            "tensor portable": figures(portable, "M, N and K", "tflops", 0),
        }
    )


if __name__ == "__main__":
    main()
