"""CuTe's layouts: a shape with strides, then swizzles."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from math import gcd
from typing import Any, NamedTuple

from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.expr.tree import Named
from swizgen.layout.dtypes import DType
from swizgen.layout.layout import Layout, Tile, mapped, swizzle_of
from swizgen.layout.strides import (
    Modes,
    room_for,
    strided,
    weighed,
)
from swizgen.layout.swizzle import IDENTITY, Swizzle


class Xor(NamedTuple):
    """One `Swizzle<B,M,S>`."""

    bits: int
    base: int
    shift: int

    def __str__(self) -> str:
        return f"Swizzle<{self.bits},{self.base},{self.shift}>"

    @property
    def swizzle(self) -> Swizzle:
        return Swizzle.from_cute(*self)

    @property
    def period(self) -> int:
        return 1 << self.bits + self.base + abs(self.shift)

    def on_bytes(self, element_bits: int) -> "Xor | None":
        """The same swizzle of byte addresses. There is none if it parts two 4-bit elements."""
        base = self.base + ceil_log2(element_bits) - 3
        return self._replace(base=base) if base >= 0 else None


@dataclass(frozen=True)
class CuteLayout:
    """Strides for the row and for the column, and the `steps` then applied to their sum, in order.

    A step is a swizzle, or strides for the digits of the offset so far. All count elements.

    >>> cute = CuteLayout(rows=((64, 64),), cols=((64, 1), (2, 4096)), steps=(Xor(3, 3, 3),))
    >>> print(cute)
    Swizzle<3,3,3> o (64,(64,2)):(64,(1,4096))
    >>> cute.on_bytes(element_bits=16)
    'Swizzle<3,4,3> o smem_ptr[16b] o (64,(64,2)):(64,(1,4096))'
    """

    rows: Modes
    cols: Modes
    steps: tuple[Xor | Modes, ...] = ()

    def __str__(self) -> str:
        steps = (
            str(step) if isinstance(step, Xor) else modes_text(step) for step in self.steps[::-1]
        )
        return " o ".join([*steps, modes_text(self.rows, self.cols)])

    def byte_swizzle(self, element_bits: int) -> Xor | None:
        """The one swizzle, as it acts on byte addresses. CuTe's pointers carry no more than one."""
        match self.steps:
            case (Xor() as xor,):
                return xor.on_bytes(element_bits)
        return None

    def on_bytes(self, element_bits: int) -> str | None:
        swizzle = self.byte_swizzle(element_bits)
        return (
            swizzle
            and f"{swizzle} o smem_ptr[{element_bits}b] o {modes_text(self.rows, self.cols)}"
        )

    @property
    def run(self) -> int:
        """How many consecutive offsets, from a multiple of that, every step keeps together."""
        limits = []
        for step in (self.rows + self.cols, *self.steps):
            if isinstance(step, Xor):
                limits.append(1 << step.base)
            else:
                limits += [extent if stride == 1 else stride for extent, stride in step]
        return gcd(*limits) & -gcd(*limits) or 1

    @property
    def is_usual(self) -> bool:
        """Whether it is one swizzle, whose bits the digits do not straddle, as CuTe expects."""
        match self.steps:
            case (Xor(period=period),):
                ends = (end for n, stride in self.rows + self.cols for end in (stride, n * stride))
                return all(end % period == 0 or is_power_of_two(end) for end in ends)
        return False

    def layout(self, tile: Tile) -> Layout:
        layout = strided(tile, self.rows, self.cols, modes_text(self.rows, self.cols))
        if all(isinstance(step, Xor) for step in self.steps):
            return replace(mapped(layout, _joined(self.steps)), notation=str(self))
        tree, size, bits = layout.tree, layout.slots, ceil_log2(layout.slots)
        for number, (swizzles, group) in enumerate(groupby(self.steps, is_xor)):
            steps: tuple[Any, ...] = tuple(group)
            if swizzles:
                images = _joined(steps).images[:bits]
                tree, bits = swizzle_of(tree, images, f"i{number}"), max((0, *images)).bit_length()
                continue
            for k, modes in enumerate(steps):
                tree = weighed((Named(f"{'ij'[k]}{number}", tree), modes))
                size, bits = room_for(modes), ceil_log2(room_for(modes))
        return Layout(tile, tree, size, str(self))


def hopper_atom(major: str, size: int, dtype: DType) -> CuteLayout:
    """Eight lines of `size` bytes: rows if `major` is "K", and columns if it is "MN"."""
    lines, run = ((8, dtype.elements_in(size)),), ((dtype.elements_in(size), 1),)
    swizzle = Xor(ceil_log2(size // 16), ceil_log2(dtype.elements_in(16)), 3)
    return CuteLayout(*((lines, run) if major == "K" else (run, lines)), (swizzle,))


def is_xor(step: Xor | Modes) -> bool:
    return isinstance(step, Xor)


def _joined(steps: tuple[Any, ...]) -> Swizzle:
    return reduce(Swizzle.then, (step.swizzle for step in steps), IDENTITY)


def modes_text(*modes: Modes) -> str:
    def listed(parts: list[str]) -> str:
        return f"({','.join(parts)})" if len(parts) > 1 else parts[0]

    shape, stride = (listed([listed([str(d[k]) for d in each]) for each in modes]) for k in (0, 1))
    return f"{shape}:{stride}"
