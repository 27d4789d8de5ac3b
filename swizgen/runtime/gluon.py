"""Running emitted Gluon: its kernels on CuPy's arrays, and its layout read back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from swizgen.arithmetic import Array, ceil_div
from swizgen.emit.render import render_with_layout
from swizgen.errors import SwizgenError, UnavailableError
from swizgen.layout.gluon import GluonLayout
from swizgen.layout.layout import Layout
from swizgen.runtime.checks import CARRIERS
from swizgen.runtime.launcher import imported
from swizgen.runtime.probe import POISON, first_misplaced

PROBE_WARPS = 16

_OFFSETS_AT_ONCE = 1024


@contextmanager
def triton_module(name: str, text: str) -> Iterator[ModuleType]:
    try:
        import torch
        import triton.experimental.gluon
    except ImportError as error:
        raise UnavailableError(
            f"running Gluon needs PyTorch and Triton 3.6 or later: {error}."
        ) from None
    if not torch.cuda.is_available():
        raise UnavailableError("running Gluon needs PyTorch with CUDA, and this one has none.")
    try:
        with imported(name, {f"{name}.py": text}) as module:
            yield module
    except triton.TritonError as error:
        raise SwizgenError(f"Triton {triton.__version__} failed on {name}:\n{error}") from None


def on_cupy_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Both libraries start out on the same stream."""
    from torch import from_dlpack

    return lambda x, out: function(from_dlpack(x), out=from_dlpack(out))


def find_misplaced_by_gluon(name: str, text: str, layout: Layout, gluon: GluonLayout) -> str | None:
    """How the `LAYOUT` or the `offset` of the module `text` differs from `layout`, if one does."""
    tile = layout.tile
    with triton_module(name, text + gluon_probe_source(layout, gluon)) as module:
        import torch

        def place(labels: Array) -> Array:
            elements = labels.ravel().repeat(tile.dtype.bytes).view(CARRIERS[tile.dtype.bytes])
            slots = torch.full((layout.bytes // tile.dtype.bytes,), POISON, device="cuda")
            module.swizgen_probe[(1,)](torch.tensor(elements).cuda(), slots, num_warps=PROBE_WARPS)
            return np.asarray(slots.cpu())

        if fault := first_misplaced(layout, place):
            return fault
        offsets = torch.full((tile.rows, tile.cols), -1, device="cuda")
        module.swizgen_offsets[(ceil_div(tile.elements, _OFFSETS_AT_ONCE),)](offsets)
        found = np.asarray(offsets.cpu())
    if (wrong := found != layout.offsets()).any():
        element = divmod(int(wrong.argmax()), tile.cols)
        return f"offset{element} gives {found[element]}, and should give {layout.offset(*element)}"
    return None


def gluon_probe_source(layout: Layout, gluon: GluonLayout) -> str:
    """Two kernels, to go after the layout's module."""
    # Gluon allocates no padding after the last element.
    slots = layout.stage_bytes // layout.tile.dtype.bytes * (layout.stages - 1)
    slots += int(layout.offsets().max()) + 1
    sizes = {"slots": slots, "warps": PROBE_WARPS, "at_once": _OFFSETS_AT_ONCE}
    return render_with_layout("triton/probe.py", layout, gluon=gluon, **sizes)
