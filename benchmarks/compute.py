"""Times matmul, convolve2d and sum beside CuPy and PyTorch, and writes their tables in the docs."""

from functools import partial
from itertools import product

import cupy
import torch

import swizgen
from benchmarks.markers import rewrite, table, times
from swizgen.api.bench import Timing
from swizgen.runtime.device import current_device, median_seconds

LAYOUTS = ("row-major", "padded", "swizzled")

MATMULS = ("4096x4096x4096", "8192x8192x8192", "4095x4097x4099", "1024x1024x1024", "256x256x65536")
FILTERS = [("3x3", "8192x8192"), ("7x7", "8192x8192"), ("15x15", "8192x8192"), ("3x3", "8191x8193")]
SUMS = ("f32", "f16", "i32", "u8")


def row(title: str, **flags: str) -> tuple[str, list[Timing]]:
    """Return the timings of swizgen in each layout, then of CuPy and of PyTorch."""
    timings = swizgen.bench(**flags).timings
    ends = (*LAYOUTS, "CuPy", "PyTorch")
    return times(title), [next(each for each in timings if each.name.endswith(end)) for end in ends]


def figures(measured: list[tuple[str, list[Timing]]], first: str, field: str, digits: int) -> str:
    def cell(timing: Timing) -> str:
        shared = f" ({timing.shared_bytes:,} B)" if timing.shared_bytes else ""
        return f"{getattr(timing, field):,.{digits}f}{shared}"

    lines = ([title, *map(cell, each), f"**{each[2].of_peer:.3f}**"] for title, each in measured)
    return table([first, *LAYOUTS, "CuPy", "PyTorch", "swizzled ÷ best baseline"], lines)


def operand_orders(side: int = 4096) -> str:
    """Time `ops.matmul` with each operand row- and column-major, and then with bias and ReLU."""
    a, b, out = (torch.randn(side, side, device="cuda") for _ in range(3))
    bias, comparisons = torch.randn(side, device="cuda"), {}
    for (x, first), (y, second) in product(
        *(((m, "row-major"), (m.T, "column-major")) for m in (a, b))
    ):
        calls = partial(swizgen.ops.matmul, x, y, out), partial(torch.matmul, x, y, out=out)
        comparisons[f"A {first}, B {second}"] = calls
    comparisons["With bias and ReLU"] = (
        partial(swizgen.ops.matmul, a, b, out, bias=bias, relu=True),
        lambda: torch.addmm(bias, a, b, out=out).relu_(),
    )
    ratios = []
    for ours, theirs in comparisons.values():
        torch.testing.assert_close(ours().clone(), theirs(), atol=5e-3, rtol=0)
        seconds = median_seconds(current_device(), [ours, theirs])
        ratios.append(f"{seconds[1] / seconds[0]:.3f}")
    return table(["", *comparisons], [["throughput ÷ PyTorch's", *ratios]])


def main() -> None:
    matmuls = [row(size, kernel="matmul", size=size) for size in MATMULS]
    filters = [
        row(f"{design} on {size}", kernel="convolve2d", design=design, size=size)
        for design, size in FILTERS
    ]
    sums = [row(f"`{dtype}`", kernel="sum", dtype=dtype) for dtype in SUMS]
    versions = f"PyTorch {torch.__version__} and CuPy {cupy.__version__}"
    rewrite(
        {
            "compute device": f"One {current_device().name}, with {versions}.",
            "matmul": figures(matmuls, "M, N and K", "tflops", 1),
            "matmul ways": operand_orders(),
            "convolve2d": figures(filters, "filter and image", "of_copy", 3),
            "sum": figures(sums, "1 GiB of", "gb_per_s", 0),
        }
    )


if __name__ == "__main__":
    main()
