"""The three claims, proved from an expression's linear form, at a cost set by its bits.

A failure is shown by a counterexample that evaluation confirms. Where the algebra gives neither a
proof nor a counterexample, it raises NotLinearError.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from swizgen.arithmetic import ceil_log2
from swizgen.expr.evaluate import evaluate
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Const, Expr, Op, Var, fold
from swizgen.layout.gf2 import shifted_terms
from swizgen.layout.layout import Layout
from swizgen.layout.linear_form import Affine, NotLinearError
from swizgen.layout.tile import Coordinate
from swizgen.proof import claims
from swizgen.proof.claims import Claims, Step
from swizgen.text import join_words


class Algebra(Protocol):
    """Linear algebra over GF(2): the module `proof.sympy_gf2`, or `layout.gf2`."""

    def nullspace(self, bases: Sequence[int]) -> list[int]: ...

    def left_inverse(self, bases: Sequence[int], output_bits: int) -> list[int]: ...


def prove_symbolically(
    layout: Layout, chunk: int, axis: int, algebra: Algebra
) -> tuple[Step, Claims]:
    """Return a step that shows the expression's bits, and the claims that follow from them."""
    prover = _Prover(layout, algebra)
    one_to_one = prover.one_to_one()
    inverse = prover.inverse if one_to_one.holds else None
    found = Claims(one_to_one, prover.whole_chunks(chunk, axis), prover.in_bounds(), inverse)
    return prover.show_bits(), found


class _Prover:
    def __init__(self, layout: Layout, algebra: Algebra) -> None:
        self.layout, self.algebra = layout, algebra
        form, extents = layout.linear_form(), layout.tile.extents
        self.terms, self.constant = form.placement.terms, form.placement.constant
        self.swizzle = form.swizzle
        self.i_extent = form.placement.upper_bound(extents) + 1
        self.peaks = [mode.maximum(extents) for _, mode in self.terms]
        self.modes = form.placement.packed_modes
        self.mode_bases = self.modes.bases(dict(reversed(extents.items())))  # col's bits first

    def show_bits(self) -> Step:
        intro = "Bits are listed from the lowest, and ^ is addition in GF(2)."
        if not self.constant and [stride for stride, _ in self.terms] == [1]:
            claim = f"The offset is linear in the bits of {join_words(self.layout.tile.axes)}."
            return Step(claim, True, (intro, f"offset = {self.modes}"))
        parts = [f"{stride} * {mode}" for stride, mode in reversed(self.terms)]
        total = " + ".join([*parts, str(self.constant)] if self.constant else parts)
        if self.swizzle is None:
            claim = "The offset is a sum of linear terms times strides."
            return Step(claim, True, (intro, f"offset = {total}"))
        claim = "The offset is linear in the bits of i, a sum of linear terms times strides."
        return Step(claim, True, (intro, f"i = {total}", f"offset = {self.swizzle}"))

    def one_to_one(self) -> Step:
        tile = self.layout.tile
        reasons = [_full_rank_reason(join_words(tile.axes), len(self.mode_bases))]
        if null := self.algebra.nullspace(self.mode_bases):
            flips = self.split_bits(null[0])
            each = (f"{name} with {flip}" for name, flip in zip(tile.axes, flips, strict=True))
            why = f"XORing {join_words(each)} leaves the offset as it is."
            one, other = zip(*map(_pair, flips, tile.shape), strict=True)
            return _first_confirmed([claims.confirm_collision(self.layout, one, other, why)])
        below = 0
        for (stride, _), (peak, _) in zip(self.terms, self.peaks, strict=True):
            if below >= stride:
                raise NotLinearError("its terms overlap, so their sum carries")
            if below:
                reasons.append(f"Terms under stride {stride} reach only {below}, so none overlap.")
            below += stride * peak
        if self.swizzle is not None:
            bases = self.swizzle.bases({"i": self.i_extent})
            if null := self.algebra.nullspace(bases):
                first, second = map(self.element_at, _pair(null[0], self.i_extent))
                why = f"XORing i with {null[0]} leaves the offset as it is."
                return _first_confirmed([claims.confirm_collision(self.layout, first, second, why)])
            reasons.append(_full_rank_reason("i", len(bases)))
        inverse = (f"{name} = {text}" for name, text in self.inverse.items())
        return claims.one_to_one(*reasons, "So there is an inverse:", *inverse)

    def whole_chunks(self, chunk: int, axis: int) -> Step:
        tile, count = self.layout.tile, ceil_log2(chunk)
        name = tile.axes[axis]
        has_unit_stride = bool(self.terms) and self.terms[0][0] == 1
        lowest = self.terms[0][1] if has_unit_stride else Affine()
        strides = [stride for stride, _ in self.terms[1 if lowest.width else 0 :]]
        spread = lowest ^ (self.modes >> lowest.width) << max(count, lowest.width)
        holds = spread.keeps_low_bits(name, tile.shape[axis], count)
        holds &= not any(step % chunk for step in (self.constant, *strides))
        if self.swizzle is not None:
            holds &= self.swizzle.keeps_low_bits("i", self.i_extent, count)
        if holds:
            reason = (
                f"offset % {chunk} is {name} % {chunk}, and offset / {chunk} does not depend on it."
            )
            return claims.whole_chunks(self.layout, chunk, reason)
        # A linear map that breaks some chunk breaks one at a single bit of a coordinate.
        bits = (0, *(1 << bit for bit in range(len(self.mode_bases))))
        return _first_confirmed(
            claims.confirm_broken_chunk(self.layout, chunk, axis, self.split_bits(x)) for x in bits
        )

    def split_bits(self, packed: int) -> Coordinate:
        """Return the coordinate whose bits are side by side in `packed`, with col's the lowest."""
        sides = [1 << ceil_log2(extent) for extent in self.layout.tile.shape]
        return tuple(map(int, np.unravel_index(packed, sides)))

    def in_bounds(self) -> Step:
        highest, peak = self.i_extent - 1, dict[str, int]()
        if self.swizzle is not None:
            highest, peak = self.swizzle.maximum({"i": self.i_extent})
        if highest < self.layout.slots:
            reason = f"Maximising bit by bit, from the top, gives at most {highest}."
            return claims.in_bounds(self.layout, reason)
        suspects = [self.element_at(peak["i"])] if peak else []
        suspects += [tuple(point.values()) for _, point in self.peaks]
        suspects.append(tuple(extent - 1 for extent in self.layout.tile.shape))
        return _first_confirmed(claims.confirm_out_of_bounds(self.layout, x) for x in suspects)

    @cached_property
    def inverse(self) -> dict[str, str]:
        i: Expr = Var("offset")
        if self.swizzle is not None:
            bases = self.swizzle.bases({"i": self.i_extent})
            i = _undo([(i, self.swizzle)], self.algebra.left_inverse(bases, self.swizzle.width))
        return {name: to_c(expr) for name, expr in self.idx2crd(i).items()}

    def idx2crd(self, i: Expr) -> dict[str, Expr]:
        """Return each coordinate: split `i` into modes, largest stride first, and undo the map."""
        rest = Op("-", (i, Const(self.constant))) if self.constant else i
        words: list[tuple[Expr, Affine]] = []
        for stride, mode in reversed(self.terms):
            words.insert(0, (Op("/", (rest, Const(stride))) if stride > 1 else rest, mode))
            rest = Op("%", (rest, Const(stride)))
        split = list(map(self.split_bits, self.mode_inverse))
        axes = enumerate(self.layout.tile.axes)
        return {name: _undo(words, [each[axis] for each in split]) for axis, name in axes}

    @cached_property
    def mode_inverse(self) -> list[int]:
        return self.algebra.left_inverse(self.mode_bases, self.modes.width)

    def element_at(self, i: int) -> Coordinate:
        """Return the element placed at `i`; or if there is none, any, for evaluation to reject."""
        point = {"i": np.array([i], np.int32)}
        found = zip(self.idx2crd(Var("i")).values(), self.layout.tile.shape, strict=True)
        return tuple(int(evaluate(expr, point)[0]) % extent for expr, extent in found)


def _undo(words: list[tuple[Expr, Affine]], bases: list[int]) -> Expr:
    """Return the XOR that maps the words' bits, in order and less their constants, to `bases`."""
    terms = []
    for word, bits in words:
        if bits.constant:
            word = Op("^", (word, Const(bits.constant, hex=True)))
        terms += shifted_terms(word, bases[: bits.width])
        bases = bases[bits.width :]
    return fold("^", terms)


def _pair(difference: int, extent: int) -> tuple[int, int]:
    """Return two numbers below `extent` whose XOR is `difference`."""
    first = 0 if difference < extent else 1 << difference.bit_length() - 1
    return first, first ^ difference


def _full_rank_reason(inputs: str, bits: int) -> str:
    return f"The matrix on the {bits} bits of {inputs} has rank {bits} over GF(2)."


def _first_confirmed(counterexamples: Iterable[Step | None]) -> Step:
    for step in counterexamples:
        if step:
            return step
    raise NotLinearError("it is linear only on a range with gaps")
