"""Timing launches against each other with CUDA events."""

from collections.abc import Callable, Sequence
from statistics import median

from swizgen.gpu.device import Device

ROUNDS = 9
LAUNCHES = 20


def median_seconds(device: Device, launches: Sequence[Callable[[], object]]) -> list[float]:
    """The time of one call of each. They take turns, so that a drifting clock slows all alike."""
    rounds = [[_batch(device, launch) for launch in launches] for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def _batch(device: Device, launch: Callable[[], object]) -> float:
    cuda = device.cupy.cuda
    start, end = cuda.Event(), cuda.Event()
    launch()  # keeps the GPU busy while the first timed launch is enqueued
    start.record()
    for _ in range(LAUNCHES):
        launch()
    end.record()
    end.synchronize()
    return float(cuda.get_elapsed_time(start, end)) / 1000 / LAUNCHES
