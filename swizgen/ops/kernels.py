"""From a problem to a kernel that is loaded and ready to launch."""

import json
from collections.abc import Callable, Hashable
from ctypes import addressof, c_void_p, create_string_buffer
from functools import partial
from struct import Struct
from threading import Lock
from typing import Any

from swizgen.gpu.cache import cached
from swizgen.gpu.driver import Context, context_of
from swizgen.gpu.nvrtc import compile_cubin
from swizgen.kernels.move.launch import Launch
from swizgen.ops.source import Source, source_of

_VALUES = Struct("QQd")  # the input, the output and the scale

_loaded: dict[tuple[Hashable, int], tuple[Any, int]] = {}
_loading = Lock()


class Ready:
    """A launch on one device. `layout` is the solver's, except in a benchmark."""

    def __init__(self, launch: Launch, device: int, layout: str = "swizzled") -> None:
        self.context = context = context_of(device)
        self.geometry = launch.geometry
        source = partial(source_of, launch.kernel, layout)
        function, shared_bytes = loaded((launch.kernel, layout), device, source)
        grid, block = (launch.blocks, 1, 1), (launch.kernel.threads, 1, 1)
        self.call = context.driver.cuLaunchKernel, function, *grid, *block, shared_bytes

        # The driver takes a list of the arguments' addresses, and copies them as it launches.
        self.values = create_string_buffer(_VALUES.size)
        starts = (addressof(self.values) + 8 * k for k in range(3))
        self.addresses = (c_void_p * 4)(*starts, addressof(self.geometry))
        self.arguments, self.packing = addressof(self.addresses), Lock()

    def __call__(self, source: int, target: int, scale: float, stream: int) -> None:
        with self.packing:
            _VALUES.pack_into(self.values, 0, source, target, scale)
            self.context.call(*self.call, stream, self.arguments, 0)


def loaded(key: Hashable, device: int, write: Callable[[], Source]) -> tuple[Any, int]:
    """The function and its dynamic shared memory. The `repr` of `key` names it in the cache."""
    if (key, device) not in _loaded:
        with _loading:
            if (key, device) not in _loaded:
                _loaded[key, device] = _load(context_of(device), key, write)
    return _loaded[key, device]


def _load(context: Context, key: Hashable, write: Callable[[], Source]) -> tuple[Any, int]:
    """Only if the cache lacks it is the tile solved and proved, and the kernel compiled."""

    def make() -> bytes:
        source = write()
        cubin = compile_cubin(source.text, source.headers, context.arch).cubin
        return json.dumps([source.entry, source.shared_bytes]).encode() + b"\n" + cubin

    head, _, cubin = cached(repr(key), context.arch, make).partition(b"\n")
    entry, shared_bytes = json.loads(head)
    return context.load(cubin, entry, shared_bytes), shared_bytes
