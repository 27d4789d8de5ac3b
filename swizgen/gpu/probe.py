"""Reading a layout back from the GPU: which element the emitted accessor put in each slot."""

import numpy as np

from swizgen.codegen.render import render
from swizgen.gpu.device import Device
from swizgen.gpu.nvrtc import compile_cubin
from swizgen.layout.evaluate import Array
from swizgen.layout.layout import Layout

_THREADS = 256
_LABEL_BYTES = 4


def find_misplaced(device: Device, name: str, header: str, layout: Layout) -> str | None:
    """How the accessor in `header` differs from `layout` on the GPU; None if it does not."""
    found = _read_back(device, name, header, layout)
    expected = np.zeros(layout.size, np.uint32)
    expected[layout.offsets().ravel()] = np.arange(1, layout.tile.elements + 1)
    if np.array_equal(found, expected):
        return None
    slot = int((found != expected).argmax())
    held, wanted = (
        divmod(int(labels[slot]) - 1, layout.tile.cols) if labels[slot] else "nothing"
        for labels in (found, expected)
    )
    return f"slot {slot} holds {held}, and should hold {wanted}"


def _read_back(device: Device, name: str, header: str, layout: Layout) -> Array:
    """The label in each slot: an element's row-major index plus one, or 0 for a gap."""
    cupy, itemsize = device.cupy, layout.tile.dtype.bytes
    source = render("cuda/probe.cu", layout, name=name)
    module = cupy.cuda.Module()
    module.load(compile_cubin(source, {f"{name}.cuh": header}, device.arch.name).cubin)
    kernel = module.get_function("swizgen_probe")
    opt_in = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    cupy.cuda.driver.funcSetAttribute(kernel.ptr, opt_in, layout.bytes)

    # An element may be too narrow for its label, so the labels go through a byte at a time.
    labels = np.arange(1, layout.tile.elements + 1, dtype=np.uint32)
    found = np.zeros(layout.size, np.uint32)
    for shift in range(0, 8 * _LABEL_BYTES, 8):
        elements = cupy.asarray((labels >> shift).astype(np.uint8).repeat(itemsize))
        slots = cupy.asarray(np.full(layout.bytes, 0xFF, np.uint8))
        kernel((1,), (_THREADS,), (elements, slots), shared_mem=layout.bytes)
        found |= slots.get()[::itemsize].astype(np.uint32) << shift
    return found
