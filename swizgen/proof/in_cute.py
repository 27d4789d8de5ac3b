"""A layout as CuTe has it: strides, then as few swizzles as a greedy search finds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from swizgen.arithmetic import Array, ceil_log2
from swizgen.errors import InputError
from swizgen.expr.tree import Expr
from swizgen.layout.cute import CuteLayout, Xor
from swizgen.layout.layout import COL, ROW, Layout
from swizgen.layout.strides import Modes, coalesced, covering
from swizgen.layout.swizzle import shifted_terms, xor_of
from swizgen.proof.bits import image
from swizgen.proof.enumeration import MAX_ELEMENTS
from swizgen.proof.equality import same_map
from swizgen.proof.form import NotLinearError, form_of, largest
from swizgen.proof.names import InexpressibleError
from swizgen.proof.symbolic import tile_space

_MAX_DIGITS = 22  # of a coordinate


def in_cute(layout: Layout) -> CuteLayout:
    if first := layout.offset(0, 0):
        raise InexpressibleError(
            f"It puts (0, 0) at offset {first}, and strides and swizzles leave it at 0."
        )
    for candidate in _candidates(layout):
        with suppress(InputError):  # a wrong guess may overflow
            if same_map(layout, candidate.layout(layout.tile)):
                return candidate
    raise InexpressibleError(
        "CuTe has strides and XOR swizzles, and no composition of them was found that equals it."
    )


def _candidates(layout: Layout) -> Iterator[CuteLayout]:
    """From the expression; then from the offsets, in case it only hides its form."""
    with suppress(NotLinearError):
        yield _from_form(layout, layout.tree)
    tile = layout.tile
    rows = [layout.offset(1 << bit, 0) for bit in range(ceil_log2(tile.rows))]
    cols = [layout.offset(0, 1 << bit) for bit in range(ceil_log2(tile.cols))]
    with suppress(NotLinearError):
        yield _from_form(layout, xor_of(shifted_terms(ROW, rows) + shifted_terms(COL, cols)))
    if tile.elements <= MAX_ELEMENTS:
        offsets = layout.offsets()
        yield CuteLayout(_digits(offsets[:, 0]), _digits(offsets[0]))


def _from_form(layout: Layout, tree: Expr) -> CuteLayout:
    """Each of a form's two linear maps is a reordering of bits, followed by swizzles."""
    space = tile_space(layout)
    form = form_of(tree, space)
    terms, inputs = form.placement.terms, space.bits("row") + space.bits("col")
    digits = tuple(bit for _, digit in terms for bit in digit)
    strides, swizzles = factored([image(digits, symbol) for symbol in inputs])
    weights = [stride << k for stride, digit in terms for k in range(len(digit))]
    steps: list[Xor | Modes] = [*swizzles]
    if swizzles:
        steps += _reordering(weights, 1 << len(weights))
    else:
        strides = [weights[ceil_log2(stride)] for stride in strides]
    if form.swizzle is not None:
        weights, swizzles = factored([image(form.swizzle, symbol) for symbol in space.bits("i")])
        steps += [*_reordering(weights, largest(form.placement, space) + 1), *swizzles]
    cut, tile = ceil_log2(layout.tile.rows), layout.tile
    return CuteLayout(_modes(strides[:cut], tile.rows), _modes(strides[cut:], tile.cols), (*steps,))


def factored(images: Sequence[int]) -> tuple[list[int], list[Xor]]:
    """Single bits, and swizzles that take them to `images` when applied in order.

    A swizzle is its own inverse, so it looks for those that take `images` to single bits.

    >>> factored([0b0001, 0b0010, 0b0101, 0b1010])
    ([1, 2, 4, 8], [Xor(bits=2, base=0, shift=2)])
    """
    current, undone = np.array(images, np.int64), []
    swizzles, masks, shifts = _swizzles(max(images, default=0).bit_length())
    while swizzles:
        moved = current & masks
        results = current ^ (moved >> np.maximum(shifts, 0) << np.maximum(-shifts, 0))
        ones = np.bitwise_count(results).sum(axis=1)
        if ones.min() >= np.bitwise_count(current).sum():
            break
        current = results[ones.argmin()]
        undone.append(swizzles[ones.argmin()])
    # Where no swizzle clears more bits than it sets, elimination does the rest a bit at a time.
    for column in range(len(current)):
        if not (free := int(current[column] & ~current[:column].sum())):
            raise NotLinearError("it is linear only on a range with gaps")
        pivot = free.bit_length() - 1
        for bit in range(int(current[column]).bit_length()):
            if bit != pivot and current[column] >> bit & 1:
                undone.append(Xor(1, min(bit, pivot), pivot - bit))
                current = undone[-1].swizzle(current)
    return current.tolist(), undone[::-1]


@cache
def _swizzles(bits: int) -> tuple[list[Xor], Array, Array]:
    """Every swizzle of so many bits, with the bits that it reads and its shift."""
    swizzles = [
        Xor(count, base, sign * shift)
        for sign in (1, -1)
        for shift in range(1, bits)
        for count in range(1, shift + 1)
        for base in range(bits - shift - count + 1)
    ]
    masks = [[(1 << count) - 1 << base + max(shift, 0)] for count, base, shift in swizzles]
    return swizzles, np.array(masks), np.array([[xor.shift] for xor in swizzles])


def _modes(strides: Sequence[int], extent: int) -> Modes:
    """From the stride of each bit of a coordinate."""
    return covering(((2, stride) for stride in strides), extent)


def _reordering(strides: Sequence[int], extent: int) -> list[Modes]:
    """A step that gives each bit its stride, unless they all have theirs."""
    modes = _modes(strides, extent)
    return [] if modes == coalesced([(extent, 1)]) else [modes]


def _digits(offsets: Array) -> Modes:
    """The digits that would give these offsets: each runs on until its stride breaks."""
    modes: list[tuple[int, int]] = []
    while len(offsets) > 1 and len(modes) < _MAX_DIGITS:
        breaks = np.flatnonzero(offsets != np.arange(len(offsets)) * offsets[1])
        extent = int(breaks[0]) if len(breaks) else len(offsets)
        modes.append((extent, int(offsets[1])))
        offsets = offsets[::extent]
    return coalesced(modes)
