"""CuTe's composed layouts, and their conversion to and from a Layout."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import groupby
from math import gcd
from typing import Any

import numpy as np

from swizgen.arch import LINE
from swizgen.arithmetic import Array, ceil_log2, is_power_of_two, trailing_zeros
from swizgen.errors import InexpressibleError, InputError
from swizgen.expr.tree import Named
from swizgen.layout.dtypes import DType
from swizgen.layout.gf2 import IDENTITY, LinearMap, Swizzle, nullspace
from swizgen.layout.layout import MAX_ENUMERATED, Layout, apply_bases, row_major, strided
from swizgen.layout.linear_form import NotLinearError
from swizgen.layout.strides import Strides, coalesce
from swizgen.layout.tile import Tile
from swizgen.layout.tma import CHUNK_BYTES, Mode

_MAX_MODES = 22  # that are inferred for one axis

Step = Swizzle | Strides  # the strides have one axis, and reorder the offsets so far


@dataclass(frozen=True)
class CuteLayout:
    """A composed layout: strides, and the steps that are then applied to their offset, in order.

    >>> cute = CuteLayout(Strides((((64, 64),), ((64, 1), (2, 4096)))), (Swizzle(3, 3, 3),))
    >>> print(cute)
    Swizzle<3,3,3> o (64,(64,2)):(64,(1,4096))
    >>> cute.text_on_bytes(element_bits=16)
    'Swizzle<3,4,3> o smem_ptr[16b] o (64,(64,2)):(64,(1,4096))'
    """

    strides: Strides
    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return " o ".join(map(str, [*reversed(self.steps), self.strides]))

    def byte_swizzle(self, element_bits: int) -> Swizzle | None:
        """Return the swizzle on byte addresses. CuTe's pointers carry no more than one."""
        match self.steps:
            case (Swizzle() as swizzle,):
                return swizzle.on_bytes(element_bits)
        return None

    def text_on_bytes(self, element_bits: int) -> str | None:
        swizzle = self.byte_swizzle(element_bits)
        return swizzle and f"{swizzle} o smem_ptr[{element_bits}b] o {self.strides}"

    @property
    def max_vector(self) -> int:
        """Return the longest aligned run of offsets that every step keeps together."""
        limits = []
        for step in (self.strides, *self.steps):
            if isinstance(step, Swizzle):
                limits.append(1 << step.base)
            else:
                limits += [extent if stride == 1 else stride for extent, stride in step.modes]
        common = gcd(*limits)
        return 1 << trailing_zeros(common) if common else 1

    @property
    def is_sliceable(self) -> bool:
        """Say whether CuTe can slice this layout. That takes one swizzle that no mode straddles."""
        match self.steps:
            case (Swizzle(period=period),):
                ends = (end for n, stride in self.strides.modes for end in (stride, n * stride))
                return all(end % period == 0 or is_power_of_two(end) for end in ends)
        return False

    def with_stages(self, stages: int, stride: int) -> "CuteLayout | None":
        """Return this with a last mode for the stages, unless the steps would tell them apart."""
        if any(isinstance(step, Strides) or stride % step.period for step in self.steps):
            return None
        return replace(self, strides=Strides((*self.strides.axes, ((stages, stride),))))

    def to_layout(self, tile: Tile) -> Layout:
        placement = strided(tile, self.strides)
        if all(isinstance(step, Swizzle) for step in self.steps):
            layout = placement.with_swizzle(_compose(self.steps))
            unit = layout.swizzle_unit if len(self.steps) == 1 else None
            return replace(layout, notation=str(self), swizzle_unit=unit)
        tree, slots, bits = placement.tree, placement.slots, ceil_log2(placement.slots)
        for number, (kind, group) in enumerate(groupby(self.steps, type)):
            steps: tuple[Any, ...] = tuple(group)
            if kind is Swizzle:
                bases = _compose(steps).bases[:bits]
                tree, bits = apply_bases(bases, tree, f"s{number}"), max((0, *bases)).bit_length()
                continue
            for k, strides in enumerate(steps):
                tree = strides.crd2idx([Named(f"{'st'[k]}{number}", tree)])
                slots, bits = strides.footprint, ceil_log2(strides.footprint)
        return Layout(tile, slots, str(self), opaque=tree)


def operand_atom(major: str, mode: Mode, dtype: DType) -> CuteLayout:
    """Return the tensor cores' atom: lines as wide as a mode, which are rows if `major` is "K".

    It has eight lines of 16-byte chunks, or on Blackwell four of 32-byte chunks.
    """
    count, length = LINE // mode.chunk, dtype.elements_in(mode.span or CHUNK_BYTES)
    lines, along = ((count, length),), ((length, 1),)
    swizzle = mode.swizzle(dtype.bits)
    return CuteLayout(Strides((lines, along) if major == "K" else (along, lines)), (swizzle,))


def _compose(swizzles: tuple[Any, ...]) -> LinearMap:
    return reduce(LinearMap.then, (swizzle.to_map() for swizzle in swizzles), IDENTITY)


def to_cute(layout: Layout) -> CuteLayout:
    """Return a CuTe layout that is checked to be the same map, or raise InexpressibleError."""
    origin = (0,) * len(layout.tile.shape)
    if first := layout.offset(*origin):
        raise InexpressibleError(
            f"It puts {origin} at offset {first}, and strides and swizzles leave it at 0."
        )
    guesses = [_from_linear_form, _from_bases, _from_offsets]
    for convert in [_from_structure] if layout.strides else guesses:
        with suppress(NotLinearError, InputError):  # a wrong guess may overflow
            candidate = convert(layout)
            if layout.is_same_map(candidate.to_layout(layout.tile)):
                return candidate
    raise InexpressibleError(
        "CuTe has strides and XOR swizzles, and no composition of them was found that equals it."
    )


def to_single_swizzle(layout: Layout) -> Swizzle | None:
    """Return the swizzle of the row-major index that equals `layout`, if there is one."""
    if layout.has_row_major_strides and not layout.xor_constant:
        return layout.swizzle.as_swizzle()
    guess = LinearMap(layout.index_bases)
    if min(guess.bases, default=0) <= 0 or not (swizzle := guess.as_swizzle()):
        return None
    return swizzle if layout.is_same_map(row_major(layout.tile).with_swizzle(guess)) else None


def factor_into_swizzles(bases: Sequence[int]) -> tuple[list[int], list[Swizzle]]:
    """Return single bits, and as few swizzles as a greedy search finds that map them to `bases`.

    A swizzle is its own inverse, so the search is for those that map `bases` to single bits.

    >>> factor_into_swizzles([0b0001, 0b0010, 0b0101, 0b1010])
    ([1, 2, 4, 8], [Swizzle(bits=2, base=0, shift=2)])
    """
    if nullspace(bases):
        raise NotLinearError("it is linear only on a range with gaps")
    current, undone = np.array(bases, np.int64), []
    swizzles, masks, shifts = _all_swizzles(max(bases, default=0).bit_length())
    while swizzles:
        moved = current & masks
        results = current ^ (moved >> np.maximum(shifts, 0) << np.maximum(-shifts, 0))
        ones = np.bitwise_count(results).sum(axis=1)
        if ones.min() >= np.bitwise_count(current).sum():
            break
        current = results[ones.argmin()]
        undone.append(swizzles[ones.argmin()])
    # Where no swizzle clears more bits than it sets, one-bit swizzles clear the rest.
    for column in range(len(current)):
        kept = int(current[column] & ~current[:column].sum()).bit_length() - 1
        for bit in range(int(current[column]).bit_length()):
            if bit != kept and current[column] >> bit & 1:
                undone.append(Swizzle(1, min(bit, kept), kept - bit))
                current = undone[-1].to_map()(current)
    return current.tolist(), undone[::-1]


def _from_structure(layout: Layout) -> CuteLayout:
    assert layout.strides is not None
    tile = layout.tile
    bit_strides = sum(strided(tile, layout.strides).bases, ())
    if all(map(is_power_of_two, bit_strides)):  # nothing carries, so it is all one linear map
        return _from_bases(layout)
    strides = layout.strides.fit(tile.shape)
    bases = layout.swizzle.bases[: ceil_log2(strides.cosize)]
    return CuteLayout(strides, _steps_for(bases, strides.cosize))


def _from_bases(layout: Layout) -> CuteLayout:
    bit_strides, swizzles = factor_into_swizzles(sum(layout.bases, ()))
    return CuteLayout(_from_bit_strides(bit_strides, layout.tile.shape), (*swizzles,))


def _from_linear_form(layout: Layout) -> CuteLayout:
    form, extents = layout.linear_form(), layout.tile.extents
    bit_strides, swizzles = factor_into_swizzles(form.placement.packed_modes.bases(extents))
    weights = [stride << k for stride, mode in form.placement.terms for k in range(mode.width)]
    steps: list[Step] = [*swizzles]
    if swizzles:
        steps += _reordering(weights, 1 << len(weights))
    else:
        bit_strides = [weights[ceil_log2(stride)] for stride in bit_strides]
    if form.swizzle is not None:
        extent = form.placement.upper_bound(extents) + 1
        steps += _steps_for(form.swizzle.bases({"i": extent}), extent)
    return CuteLayout(_from_bit_strides(bit_strides, layout.tile.shape), (*steps,))


def _from_offsets(layout: Layout) -> CuteLayout:
    """Infer plain strides. Each mode runs on until its stride no longer gives the offsets."""
    if layout.tile.elements > MAX_ENUMERATED:
        raise NotLinearError("it is too large to enumerate")
    table, axes = layout.offsets(), []
    for axis, extent in enumerate(table.shape):
        offsets = np.moveaxis(table, axis, 0).reshape(extent, -1)[:, 0]
        modes: list[tuple[int, int]] = []
        while len(offsets) > 1 and len(modes) < _MAX_MODES:
            breaks = np.flatnonzero(offsets != np.arange(len(offsets)) * offsets[1])
            modes.append((int(breaks[0]) if len(breaks) else len(offsets), int(offsets[1])))
            offsets = offsets[:: modes[-1][0]]
        axes.append(coalesce(modes))
    return CuteLayout(Strides(tuple(axes)))


def _steps_for(bases: Sequence[int], extent: int) -> tuple[Step, ...]:
    """Return a linear map of `extent` offsets as a reordering of bits, and then swizzles."""
    bit_strides, swizzles = factor_into_swizzles(bases)
    return *_reordering(bit_strides, extent), *swizzles


def _reordering(bit_strides: Sequence[int], extent: int) -> list[Strides]:
    """Return a step that gives each bit its stride, or no step if they all have theirs."""
    strides = _from_bit_strides(bit_strides, [extent])
    return [] if strides == Strides.row_major([extent]).coalesce() else [strides]


def _from_bit_strides(bit_strides: Sequence[int], shape: Sequence[int]) -> Strides:
    """Return strides, given one for each bit of each coordinate in turn."""
    rest = iter(bit_strides)
    axes = (tuple((2, next(rest)) for _ in range(ceil_log2(extent))) for extent in shape)
    return Strides(tuple(axes)).fit(shape)


@cache
def _all_swizzles(bits: int) -> tuple[list[Swizzle], Array, Array]:
    """Return every swizzle within so many bits, the bits that each reads, and each one's shift."""
    swizzles = [
        Swizzle(count, base, sign * shift)
        for sign in (1, -1)
        for shift in range(1, bits)
        for count in range(1, shift + 1)
        for base in range(bits - shift - count + 1)
    ]
    masks = [[(1 << count) - 1 << base + max(shift, 0)] for count, base, shift in swizzles]
    return swizzles, np.array(masks), np.array([[swizzle.shift] for swizzle in swizzles])
