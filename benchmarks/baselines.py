"""Other ways to permute a tensor. Each gives a call that returns the result, if it can."""

import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import cupy
import torch
import triton
import triton.language as tl

from benchmarks.shapes import Case
from swizgen.kernels.strided.problem import dense_problem

Call = Callable[[], Any]

# Rows, columns and warps.
_TILES = [(32, 32, 4), (64, 64, 4), (64, 64, 8), (64, 128, 8), (128, 64, 8), (128, 128, 8)]
_TILES += [(4, 1024, 4), (1024, 4, 4)]


def pytorch(case: Case, x: Any, out: Any) -> Call:
    return partial(out.copy_, x.permute(case.axes))


def cupys(case: Case, x: Any, out: Any) -> Call:
    source, target = cupy.from_dlpack(x).transpose(case.axes), cupy.from_dlpack(out)
    return lambda: cupy.copyto(target, source) or out


def compiled(case: Case, x: Any, out: Any) -> Call:
    torch.compiler.reset()
    return partial(torch.compile(lambda x: x.permute(case.axes).contiguous(), dynamic=False), x)


@triton.autotune(
    [triton.Config({"rows": r, "cols": c}, num_warps=w) for r, c, w in _TILES],
    key=["m", "n"],
)
@triton.jit
def _transpose(x, out, m, n, rows: tl.constexpr, cols: tl.constexpr):  # noqa: ANN001, ANN202
    down = tl.cdiv(m, rows)
    i = (tl.program_id(0) % down * rows + tl.arange(0, rows))[:, None]
    j = (tl.program_id(0) // down * cols + tl.arange(0, cols))[None, :]
    start, inside = tl.program_id(1) * m * n, (i < m) & (j < n)
    tl.store(out + start + j * m + i, tl.load(x + start + i * n + j, inside), inside)


def tuned_triton(case: Case, x: Any, out: Any) -> Call | None:
    """Return an autotuned Triton transpose, if the case is a batch of matrices."""
    merged = dense_problem(case.shape, case.axes, case.size)
    m, n, *batches = merged.axes
    if (
        merged.types.source.bytes != case.size
        or batches[1:]
        or (m.source, n.source) != (n.extent, 1)
    ):
        return None

    def grid(tile: dict[str, int]) -> tuple[int, int]:
        tiles = triton.cdiv(m.extent, tile["rows"]) * triton.cdiv(n.extent, tile["cols"])
        return tiles, batches[0].extent if batches else 1

    return lambda: (_transpose[grid](x, out, m.extent, n.extent), out)[1]


BASELINES = {"PyTorch": pytorch, "CuPy": cupys, "torch.compile": compiled, "Triton": tuned_triton}


def xla_seconds(case: Case, x: Any, expected: Any) -> float:
    """Time XLA by the wall clock, over 40 calls, since XLA has a stream of its own."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    source, function = jax.dlpack.from_dlpack(x), jax.jit(lambda x: x.transpose(case.axes))
    if not torch.equal(torch.from_dlpack(function(source).block_until_ready()), expected):
        raise RuntimeError(f"XLA is wrong on {case}")

    def batch() -> float:
        start = time.perf_counter()
        for _ in range(40):
            result = function(source)
        result.block_until_ready()
        return (time.perf_counter() - start) / 40

    return median(batch() for _ in range(3))
