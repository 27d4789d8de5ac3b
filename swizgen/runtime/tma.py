"""Loading a tile by TMA, through its emitted header, to see where each element lands."""

import numpy as np

from swizgen.arithmetic import Array, round_up
from swizgen.emit.render import render_with_layout
from swizgen.layout.layout import Layout
from swizgen.layout.tma import CHUNK_BYTES, TensorMap
from swizgen.runtime.device import Device
from swizgen.runtime.driver import tensor_map_encoder
from swizgen.runtime.probe import POISON, THREADS, first_misplaced, packed

BARRIER_BYTES = 16  # an mbarrier, and the gap before it


def find_misplaced_by_tma(
    device: Device, name: str, header: str, layout: Layout, tensor_map: TensorMap
) -> str | None:
    """How TMA's placement differs from `layout`; None if it does not."""
    cupy, itemsize = device.cupy, layout.tile.dtype.bytes
    needed = layout.bytes + BARRIER_BYTES
    skew = (
        layout.address_alignment
        if layout.address_alignment + needed <= device.arch.shared_bytes
        else 0
    )
    source, headers = tma_probe_source(name, layout, skew), {f"{name}.cuh": header}
    [kernel] = device.load_kernels(source, headers, ["swizgen_probe"], skew + needed)

    def place(labels: Array) -> Array:
        rows = labels.reshape(-1, layout.tile.cols)[:, :: packed(layout)].repeat(itemsize, axis=1)
        height, width = rows.shape
        matrix = cupy.asarray(np.pad(rows, ((0, 0), (0, round_up(width, CHUNK_BYTES) - width))))
        shape = height, width // tensor_map.unit_bytes, matrix.strides[0]
        encode = tensor_map_encoder(device.context, tensor_map.encoding, *shape)
        slots = cupy.asarray(np.full(layout.bytes, POISON, np.uint8))
        kernel(1, THREADS, slots, last=encode(matrix.data.ptr))
        return np.asarray(slots.get()[::itemsize])

    return first_misplaced(layout, place)


def tma_probe_source(name: str, layout: Layout, skew: int) -> str:
    return render_with_layout("cuda/verify/tma_probe.cu", layout, name=name, skew=skew)
