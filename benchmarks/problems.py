"""Matrix products for the benchmarks, and shapes drawn at random."""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch

from benchmarks.markers import times

MAX_ELEMENTS = 2**31  # in a batch's arrays together, so that they fit in memory as float64 too


class Problem(NamedTuple):
    """The default is a linear layer: A is row-major, and the weights B are column-major."""

    title: str
    m: int
    n: int
    k: int
    a_by_columns: bool = False
    b_by_columns: bool = True
    dtype: torch.dtype = torch.bfloat16
    batch: int = 1

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def shape(self) -> str:
        sizes = times(f"{self.m}x{self.n}x{self.k}")
        return f"{self.batch} of {sizes}" if self.batch > 1 else sizes

    def random_arrays(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return A, B, and a result that is all NaN."""
        batch = [self.batch] if self.batch > 1 else []
        normal = partial(torch.randn, *batch, device="cuda", dtype=self.dtype)
        a = normal(self.k, self.m).mT if self.a_by_columns else normal(self.m, self.k)
        b = normal(self.n, self.k).mT if self.b_by_columns else normal(self.k, self.n)
        return a, b, normal(self.m, self.n).fill_(math.nan)


def random_problems(seed: int, dtype: torch.dtype) -> Iterator[Problem]:
    """Yield log-uniform shapes. Every fourth is a batch of 2 to 64, and B is in either order."""
    rng = random.Random(seed)

    def draw(low: int, high: int, step: int = 1) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))) / step) * step

    while True:
        for is_batched in (False, False, False, True):
            elements = math.inf
            while elements > MAX_ELEMENTS:
                m, n, k = draw(1, 8192), draw(128, 16384, 8), draw(128, 65536, 8)
                batch = draw(2, 64) if is_batched else 1
                elements = batch * (m * k + k * n + m * n)
            yield Problem("", m, n, k, False, rng.random() < 0.5, dtype, batch)


def capture_graph(call: Callable[[], object], count: int) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(count):
            call()
    return graph.replay
