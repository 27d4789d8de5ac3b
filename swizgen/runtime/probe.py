"""Reading a layout back from the GPU: which element was put in each slot of shared memory."""

from collections.abc import Callable

import numpy as np

from swizgen.arithmetic import Array
from swizgen.emit.render import render_with_layout
from swizgen.layout.layout import Layout
from swizgen.runtime.device import Device

THREADS = 256
POISON = 0xFF

_LABEL_BYTES = 4


def find_misplaced(device: Device, name: str, header: str, layout: Layout) -> str | None:
    """How the accessor in `header` differs from `layout` on the GPU; None if it does not."""
    cupy, itemsize = device.cupy, layout.tile.dtype.bytes
    source, headers = probe_source(name, layout), {f"{name}.cuh": header}
    [kernel] = device.load_kernels(source, headers, ["swizgen_probe"], layout.bytes)

    def place(labels: Array) -> Array:
        elements = cupy.asarray(labels.ravel().repeat(itemsize))
        slots = cupy.asarray(np.full(layout.bytes, POISON, np.uint8))
        kernel(1, THREADS, elements, slots)
        return np.asarray(slots.get()[::itemsize])

    return first_misplaced(layout, place, clears_gaps=True)


def probe_source(name: str, layout: Layout) -> str:
    return render_with_layout("cuda/verify/probe.cu", layout, name=name, packed=packed(layout))


def first_misplaced(
    layout: Layout, place: Callable[[Array], Array], clears_gaps: bool = False
) -> str | None:
    """`place` stores a stages x rows x cols array of bytes, and gives the byte in each slot.

    A slot holds an element, or a pair of 4-bit ones. Its label counts elements from 1. It may be
    too narrow for its label, so the labels go through a byte at a time.
    """
    tile, pair = layout.tile, packed(layout)
    numbers = np.arange(1, layout.stages * tile.elements + 1, dtype=np.uint32)
    labels = numbers.reshape(layout.stages, tile.rows, tile.cols)
    found = np.zeros(layout.bytes // tile.dtype.bytes, np.uint32)
    for shift in range(0, 8 * _LABEL_BYTES, 8):
        found |= place((labels >> shift).astype(np.uint8)).astype(np.uint32) << shift
    expected = np.zeros((layout.stages, layout.stage_bytes // tile.dtype.bytes), np.uint32)
    expected[:, layout.offsets()[:, ::pair] // pair] = labels[:, :, ::pair]
    wrong = (found != expected.ravel()) & (clears_gaps | (expected.ravel() > 0))
    if not wrong.any():
        return None

    def content(label: np.integer) -> str:
        stage, index = divmod(int(label) - 1, tile.elements)
        where = f" of stage {stage}" if layout.stages > 1 else ""
        return f"{divmod(index, tile.cols)}{where}" if 0 <= stage < layout.stages else "nothing"

    slot = int(wrong.argmax())
    return (
        f"slot {slot} holds {content(found[slot])}, and should hold {content(expected.flat[slot])}"
    )


def packed(layout: Layout) -> int:
    """The elements in a slot."""
    return layout.tile.dtype.elements_in(layout.tile.dtype.bytes)
