"""Checking calls that copy or permute an array, and timing them beside a device copy."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from benchmarks.shapes import Case
from swizgen.runtime.device import ROUNDS, current_device, median_seconds

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def random_bits(case: Case) -> Any:
    size = math.prod(case.shape) * case.size
    octets = torch.randint(256, (size,), dtype=torch.uint8, device="cuda")
    return octets.view(INTEGERS[case.size]).view(case.shape)


def check(name: str, call: Callable[[], Any], out: Any, expected: Any) -> None:
    """Raise unless `call` returns `expected`. `out` first gets its complement."""
    torch.bitwise_not(expected.view(torch.uint8), out=out.view(torch.uint8))
    if not torch.equal(call().view(torch.uint8), expected.view(torch.uint8)):
        raise RuntimeError(f"{name} gave a wrong result on {tuple(expected.shape)}")


def speeds(
    calls: Mapping[str, Callable[[], Any]],
    out: Any,
    expected: Any,
    moved: int,
    rounds: int = ROUNDS,
) -> dict[str, float]:
    """Return each call's throughput relative to a copy of as many bytes, and the copy's seconds."""
    for name, call in calls.items():
        check(name, call, out, expected)
    source = torch.randint(256, (moved // 2,), dtype=torch.uint8, device="cuda")
    copy = partial(torch.empty_like(source).copy_, source)
    base, *others = median_seconds(current_device(), [copy, *calls.values()], rounds)
    return {name: base / each for name, each in zip(calls, others, strict=True)} | {"seconds": base}
