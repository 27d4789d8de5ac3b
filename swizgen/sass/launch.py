"""This module has what a block starts with: its special registers, constant banks and inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from swizgen.arch import ConstantBank, Threads
from swizgen.description.access import thread_ids
from swizgen.sass.memory import Memory, Span
from swizgen.sass.value import APPROXIMATION, FIRST_INPUT, TIMING, WORD_MASK, Cause, Value

# These are the high words of generic pointers to shared and to local memory. Any would do.
SHARED_WINDOW, LOCAL_WINDOW = 0x7F00_5A5A, 0x7F00_5B5B
RANK_SHIFT = 24  # from this bit up, a shared address selects a block of the cluster
WINDOW_MASK = 2**RANK_SHIFT - 1  # of an offset in the block's shared or the thread's local memory

_STACK_TOP = 0xFF_FC00
_UNSET = Cause("a constant that the driver or the host sets")
_DYNAMIC_BYTES = Cause("the size of dynamic shared memory, which --launch gives")
_MAX_INPUT_BITS = 61


def input_bit(number: int) -> int:
    """Return the dependence on an input. Where there are very many, some share a bit."""
    return FIRST_INPUT << number % _MAX_INPUT_BITS


@dataclass(frozen=True)
class Geometry:
    """These are a launch's sizes, and the block of it that is traced."""

    block: Threads
    grid: Threads = (1, 1, 1)
    block_index: Threads = (0, 0, 0)
    cluster: Threads = (1, 1, 1)
    shared_bytes: int | None = None  # dynamic

    @property
    def cluster_rank(self) -> int:
        x, y, z = (at % size for at, size in zip(self.block_index, self.cluster, strict=True))
        return x + self.cluster[0] * (y + self.cluster[1] * z)


@dataclass(frozen=True)
class Launch:
    geometry: Geometry
    offsets: ConstantBank
    banks: Mapping[int, Sequence[Span]]  # by number; the driver's part of bank 0 is added
    buffers: Sequence[Span]  # global memory
    symbols: Mapping[str, int]  # the address of each `__device__` variable
    inputs: Sequence[str]  # the words for each input, in the order of their bits
    shared: Sequence[Span]  # what the system leaves in its part of shared memory

    @property
    def has_global_contents(self) -> bool:
        return any(each.contents for each in self.buffers)

    def describe_dependences(self, bits: int) -> tuple[str, ...]:
        names = [(input_bit(number), name) for number, name in enumerate(self.inputs)]
        names += [(TIMING, "the order in which threads run")]
        names += [(APPROXIMATION, "an approximate function")]
        return tuple(name for bit, name in names if bits & bit)

    @cached_property
    def special_registers(self) -> dict[str, Value]:
        """These are the special registers by name, with the address words that the loader sets."""
        geometry = self.geometry
        ids = {name: each.astype(np.int64) for name, each in thread_ids(geometry.block).items()}
        bit = 1 << ids["lane"]
        masks = {"EQ": bit, "LT": bit - 1, "LE": 2 * bit - 1, "GE": 2**32 - bit}
        masks["GT"] = masks["GE"] - bit
        found = {f"SR_{name}MASK": Value(mask) for name, mask in masks.items()}
        found["SR_LANEID"] = Value(ids["lane"])
        numbers = {"SRZ": 0, "SR_SWINLO": 0, "SR_SWINHI": SHARED_WINDOW}
        numbers |= {"SR_CgaCtaId": geometry.cluster_rank, "SR_CgaSize": 0}  # see ConstantBank
        for axis, index in zip("XYZ", geometry.block_index, strict=True):
            found[f"SR_TID.{axis}"] = Value(ids[f"threadIdx.{axis.lower()}"])
            numbers[f"SR_CTAID.{axis}"] = index
        for symbol, address in self.symbols.items():
            numbers |= {f"32@lo({symbol})": address & WORD_MASK, f"32@hi({symbol})": address >> 32}
        return found | {name: Value.known(number) for name, number in numbers.items()}

    def create_bank(self, number: int) -> Memory:
        driver = self._list_driver_constants() if number == 0 else []
        return Memory([*driver, *self.banks.get(number, ())], _UNSET)

    def _list_driver_constants(self) -> list[Span]:
        geometry, offsets = self.geometry, self.offsets
        words: dict[int, Sequence[int]] = {
            offsets.block_dim: geometry.block,
            offsets.grid_dim: geometry.grid,
            offsets.shared_window: (0, SHARED_WINDOW),
            offsets.local_window: (0, LOCAL_WINDOW),
            offsets.stack_pointer: (_STACK_TOP,),
        }
        if geometry.shared_bytes is not None:
            words[offsets.dynamic_shared_bytes] = (geometry.shared_bytes,)
        if offsets.group_scratch is not None:
            words[offsets.group_scratch] = (0,)
        if cluster := offsets.cluster:
            exact = 1 / np.array(geometry.cluster)
            near = exact.astype(np.float32)
            words |= {
                cluster.is_explicit: (prod(geometry.cluster) > 1,),
                cluster.dim: geometry.cluster,
                cluster.reciprocals: (near.view(np.uint32) + (near < exact)).tolist(),
                cluster.grid_dim: np.floor_divide(geometry.grid, geometry.cluster).tolist(),
                cluster.blocks: (prod(geometry.cluster),),
            }
        spans = [Span.holding(at, np.array(each, "<u4").tobytes()) for at, each in words.items()]
        return [Span(offsets.dynamic_shared_bytes, 4, None, _DYNAMIC_BYTES), *spans]
