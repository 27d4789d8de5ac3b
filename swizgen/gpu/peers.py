"""What a kernel is timed beside: the same operation in CuPy and in PyTorch."""

from collections.abc import Callable
from typing import Any

from swizgen.gpu.device import Device


def peer_launches(
    device: Device, reference: Callable[[Any], Any], x: Any, out: Any
) -> dict[str, Callable[[], object]]:
    """Calls that write `reference(x)` to `out`. PyTorch is there if it is installed with CUDA."""
    launches: dict[str, Callable[[], object]] = {
        "CuPy": lambda: device.cupy.copyto(out, reference(x))
    }
    try:
        import torch
    except ImportError:
        return launches
    if torch.cuda.is_available():
        torch_x, torch_out = torch.from_dlpack(x), torch.from_dlpack(out)
        launches["PyTorch"] = lambda: torch_out.copy_(reference(torch_x))
    return launches
