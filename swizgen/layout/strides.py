"""CuTe's shapes and strides, under CuTe's names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from swizgen.arithmetic import Array, ceil_div, ceil_log2, is_power_of_two
from swizgen.expr.tree import Const, Expr, Op, fold

Modes = tuple[tuple[int, int], ...]  # the extent and the stride of each mode, fastest first


@dataclass(frozen=True)
class Strides:
    """The modes that each axis is split into. An offset is the sum of each mode times its stride.

    These are two slabs of 4 columns, each with 3 rows:

    >>> strides = Strides((((3, 4),), ((4, 1), (2, 12))))
    >>> print(strides)
    (3,(4,2)):(4,(1,12))
    >>> strides.offset((1, 6)), strides.cosize
    (18, 24)
    """

    axes: tuple[Modes, ...]

    @classmethod
    def row_major(cls, shape: Sequence[int]) -> Self:
        return cls(tuple(((extent, prod(shape[k + 1 :])),) for k, extent in enumerate(shape)))

    @classmethod
    def in_order(cls, shape: Sequence[int], order: Sequence[int]) -> Self:
        """Return dense strides. `order` lists the axes from the fastest, as in Triton."""
        below = {axis: prod(shape[each] for each in order[:k]) for k, axis in enumerate(order)}
        return cls(tuple(((extent, below[axis]),) for axis, extent in enumerate(shape)))

    def __str__(self) -> str:
        def nest(parts: Iterable[object]) -> str:
            texts = list(map(str, parts))
            return f"({','.join(texts)})" if len(texts) > 1 else texts[0]

        return ":".join(nest(nest(mode[k] for mode in axis) for axis in self.axes) for k in (0, 1))

    @property
    def modes(self) -> Modes:
        return sum(self.axes, ())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(prod(extent for extent, _ in axis) for axis in self.axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def cosize(self) -> int:
        """Return one more than the largest offset."""
        return 1 + sum((extent - 1) * stride for extent, stride in self.modes)

    @property
    def footprint(self) -> int:
        """Return the cosize, with the padding after the last row counted too."""
        return max([self.cosize, *(extent * stride for extent, stride in self.modes)])

    def coalesce(self) -> "Strides":
        return Strides(tuple(map(coalesce, self.axes)))

    def fit(self, shape: Sequence[int]) -> "Strides":
        """Return these with the last mode of each axis resized, so that it just covers `shape`."""
        axes = []
        for modes, extent in zip(self.coalesce().axes, shape, strict=True):
            *inner, (_, stride) = modes
            axes.append(coalesce([*inner, (ceil_div(extent, prod(n for n, _ in inner)), stride)]))
        return Strides(tuple(axes))

    def tile_to_shape(self, shape: Sequence[int], order: Sequence[int] | None = None) -> "Strides":
        """Return copies of this atom that cover `shape`. By default axis 0 varies fastest."""
        axes, stride = list(self.axes), self.cosize
        for axis in order or range(len(shape)):
            copies = ceil_div(shape[axis], self.shape[axis])
            axes[axis] = coalesce([*axes[axis], (copies, stride)])
            stride *= copies
        return Strides(tuple(axes))

    def upcast(self, factor: int) -> "Strides":
        """Return the strides of elements that are `factor` times as wide, along the last axis."""
        *outer, ((extent, stride), *rest) = self.axes
        others = (step for axis in (*outer, rest) for n, step in axis if n > 1)
        if stride != 1 or extent % factor or any(step % factor for step in others):
            raise ValueError(f"{self} does not keep {factor} elements together.")
        *axes, last = (tuple((n, step // factor) for n, step in axis) for axis in (*outer, rest))
        return Strides((*axes, ((extent // factor, 1), *last)))

    def offset(self, coordinate: Sequence[int]) -> int:
        total = 0
        for modes, position in zip(self.axes, coordinate, strict=True):
            for extent, stride in modes[:-1]:
                position, within = divmod(position, extent)
                total += within * stride
            total += position * modes[-1][1]
        return total

    def offsets_along(self, axis: int) -> Array:
        """Return the offset of each position of one axis."""
        offsets = np.zeros(1, np.int64)
        for extent, stride in self.axes[axis]:
            offsets = np.add.outer(np.arange(extent) * stride, offsets).ravel()
        return offsets

    def crd2idx(self, coordinate: Sequence[Expr]) -> Expr:
        """Return the offset of `coordinate` as an expression, with the largest stride first."""
        terms = []
        for modes, position in zip(self.axes, coordinate, strict=True):
            below = 1
            for count, (extent, stride) in enumerate(modes, 1):
                term = _divide(position, below)
                if count < len(modes):
                    term = _remainder(term, extent)
                if stride:
                    scaled = Op("*", (term, Const(stride))) if stride > 1 else term
                    terms.append(((stride, extent > 1), scaled))
                below *= extent
        return fold("+", (term for _, term in sorted(terms, key=lambda term: term[0])[::-1]))


def coalesce(modes: Iterable[tuple[int, int]]) -> Modes:
    """Return the same function of one coordinate, with the fewest modes.

    >>> coalesce([(2, 1), (1, 7), (4, 2), (3, 64)])
    ((8, 1), (3, 64))
    """
    merged: list[tuple[int, int]] = []
    for extent, stride in modes:
        if merged and stride == prod(merged[-1]):
            merged[-1] = merged[-1][0] * extent, merged[-1][1]
        elif extent > 1:
            merged.append((extent, stride))
    return tuple(merged) or ((1, 0),)


def _divide(value: Expr, divisor: int) -> Expr:
    if not is_power_of_two(divisor):
        return Op("/", (value, Const(divisor)))
    return Op(">>", (value, Const(ceil_log2(divisor)))) if divisor > 1 else value


def _remainder(value: Expr, divisor: int) -> Expr:
    if is_power_of_two(divisor):
        return Op("&", (value, Const(divisor - 1, hex=True)))
    return Op("%", (value, Const(divisor)))
