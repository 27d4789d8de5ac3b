"""The three claims, proved from an expression's form at a cost set by its bits, not its elements.

A failure is shown by a counterexample that evaluation confirms. Where the algebra gives neither a
proof nor a counterexample, it raises NotLinearError.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from swizgen.arithmetic import ceil_log2
from swizgen.expr.c_syntax import to_c
from swizgen.expr.evaluate import evaluate
from swizgen.expr.tree import Const, Expr, Op, Var
from swizgen.layout.layout import Layout
from swizgen.layout.swizzle import shifted_terms, xor_of
from swizgen.proof import steps
from swizgen.proof.bits import Bits, Space, image, left_inverse, lost_bits, matrix, show
from swizgen.proof.form import NotLinearError, form_of, largest
from swizgen.proof.steps import Claims, Element, Step


def tile_space(layout: Layout) -> Space:
    return Space({"row": layout.tile.rows, "col": layout.tile.cols})


def prove_symbolically(layout: Layout, chunk: int) -> tuple[Step, Claims]:
    """A step that shows the expression's bits, and the claims that follow from them."""
    argument = _Argument(layout)
    one_to_one = argument.one_to_one()
    inverse = argument.inverse if one_to_one.holds else None
    claims = Claims(one_to_one, argument.whole_chunks(chunk), argument.in_bounds(), inverse)
    return argument.bits(), claims


def keeps_low_bits(bits: Bits, low: Bits, count: int) -> bool:
    """Whether the `count` lowest of `bits` are `low`, then zeros, and the rest ignore `low`."""
    same = bits[: len(low)] == low and not any(bits[len(low) : count])
    return same and not any(image(bits[count:], symbol) for symbol in low)


class _Argument:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.space = tile_space(layout)
        form = form_of(layout.tree, self.space)
        self.terms, self.constant = form.placement.terms, form.placement.constant
        self.largest_i = largest(form.placement, self.space)
        self.swizzle = form.swizzle
        self.carries = bool(self.constant) or [stride for stride, _ in self.terms] != [1]
        self.peaks = [self.space.maximum(digit, "row", "col") for _, digit in self.terms]
        self.digit_bits = tuple(bit for _, digit in self.terms for bit in digit)
        self.digit_matrix = matrix(self.digit_bits, self.space.bits("col") + self.space.bits("row"))

    def bits(self) -> Step:
        intro = "Bits are listed from the lowest, and ^ is addition in GF(2)."
        if not self.carries:
            lines = [f"offset = {show(self.digit_bits)}"]
            return Step("The offset is linear in the bits of row and col.", True, (intro, *lines))
        parts = [f"{stride} * {show(digit)}" for stride, digit in reversed(self.terms)]
        total = " + ".join(parts + [str(self.constant)] * bool(self.constant))
        if self.swizzle is None:
            claim, lines = "The offset is a sum of linear digits.", [f"offset = {total}"]
        else:
            claim = "The offset is linear in the bits of i, a sum of linear digits."
            lines = [f"i = {total}", f"offset = {show(self.swizzle)}"]
        return Step(claim, True, (intro, *lines))

    def one_to_one(self) -> Step:
        reasons = [_rank_line("row and col", self.digit_matrix.shape[1])]
        if lost := lost_bits(self.digit_matrix):
            row, col = divmod(lost, 1 << ceil_log2(self.layout.tile.cols))
            rows, cols = _pair(row, self.layout.tile.rows), _pair(col, self.layout.tile.cols)
            why = f"XORing row with {row} and col with {col} leaves the offset as it is."
            one, other = zip(rows, cols, strict=True)
            return _confirmed([steps.collision(self.layout, one, other, why)])
        below = 0
        for (stride, _), (peak, _) in zip(self.terms, self.peaks, strict=True):
            if below >= stride:
                raise NotLinearError("its terms overlap, so their sum carries")
            if below:
                reasons.append(f"Terms under stride {stride} reach only {below}: no digit is lost.")
            below += stride * peak
        if self.swizzle is not None:
            linear = matrix(self.swizzle, self.space.bits("i"))
            if lost := lost_bits(linear):
                one, other = map(self.element_at, _pair(lost, self.largest_i + 1))
                why = f"XORing i with {lost} leaves the offset as it is."
                return _confirmed([steps.collision(self.layout, one, other, why)])
            reasons.append(_rank_line("i", linear.shape[1]))
        inverse = (f"{name} = {text}" for name, text in self.inverse.items())
        return steps.one_to_one(*reasons, "So there is an inverse:", *inverse)

    def whole_chunks(self, chunk: int) -> Step:
        count = ceil_log2(chunk)
        strides = [stride for stride, _ in self.terms]
        lowest = self.terms[0][1] if strides[:1] == [1] else ()
        gap = (self.space.ring.zero,) * max(count - len(lowest), 0)
        holds = keeps_low_bits(
            lowest + gap + self.digit_bits[len(lowest) :], self.space.bits("col")[:count], count
        ) and not any(step % chunk for step in (self.constant, *strides[bool(lowest) :]))
        if self.swizzle is not None:
            holds &= keeps_low_bits(self.swizzle, self.space.bits("i")[:count], count)
        if holds:
            reason = (
                f"offset % {chunk} is col % {chunk}, and offset / {chunk} does not depend on it."
            )
            return steps.whole_chunks(self.layout, chunk, reason)
        # A linear map that breaks some chunk breaks one at a single bit of row or col.
        tile = self.layout.tile
        rows, cols = ([0, *(1 << k for k in range(ceil_log2(n)))] for n in (tile.rows, tile.cols))
        suspects = [(0, col) for col in cols] + [(row, 0) for row in rows]
        return _confirmed(steps.broken_chunk(self.layout, chunk, element) for element in suspects)

    def in_bounds(self) -> Step:
        highest, peak = self.largest_i, dict[str, int]()
        if self.swizzle is not None:
            highest, peak = self.space.maximum(self.swizzle, "i")
        if highest < self.layout.slots:
            reason = f"Maximising bit by bit, from the top, gives at most {highest}."
            return steps.in_bounds(self.layout, reason)
        suspects = [self.element_at(peak["i"])] if peak else []
        suspects += [(point["row"], point["col"]) for _, point in self.peaks]
        suspects.append((self.layout.tile.rows - 1, self.layout.tile.cols - 1))
        return _confirmed(steps.stray(self.layout, element) for element in suspects)

    @cached_property
    def inverse(self) -> dict[str, str]:
        i: Expr = Var("offset")
        if self.swizzle is not None:
            undo = left_inverse(matrix(self.swizzle, self.space.bits("i")))
            i = _affine([(i, self.swizzle)], undo)
        return {name: to_c(expr) for name, expr in self.unplace(i).items()}

    def unplace(self, i: Expr) -> dict[str, Expr]:
        """Row and col from `i`: peel off the digits, largest stride first, then undo their map."""
        rest = Op("-", (i, Const(self.constant))) if self.constant else i
        words: list[tuple[Expr, Bits]] = []
        for stride, digit in reversed(self.terms):
            words.insert(0, (Op("/", (rest, Const(stride))) if stride > 1 else rest, digit))
            rest = Op("%", (rest, Const(stride)))
        split = [
            divmod(undone, 1 << ceil_log2(self.layout.tile.cols)) for undone in self.undo_digits
        ]
        return {
            "row": _affine(words, [row for row, _ in split]),
            "col": _affine(words, [col for _, col in split]),
        }

    @cached_property
    def undo_digits(self) -> list[int]:
        return left_inverse(self.digit_matrix)

    def element_at(self, i: int) -> Element:
        """The element placed at `i`. If there is none, some element, for evaluation to reject."""
        point = {"i": np.array([i], np.int32)}
        row, col = (int(evaluate(expr, point)[0]) for expr in self.unplace(Var("i")).values())
        return row % self.layout.tile.rows, col % self.layout.tile.cols


def _affine(words: list[tuple[Expr, Bits]], images: list[int]) -> Expr:
    """The XOR that sends the words' bits, taken in order and less their constants, to `images`."""
    terms = []
    for word, bits in words:
        if flipped := image(bits, 1):
            word = Op("^", (word, Const(flipped, hex=True)))
        terms += shifted_terms(word, images[: len(bits)])
        images = images[len(bits) :]
    return xor_of(terms)


def _pair(difference: int, extent: int) -> tuple[int, int]:
    """Two numbers below `extent` whose XOR is `difference`."""
    first = 0 if difference < extent else 1 << difference.bit_length() - 1
    return first, first ^ difference


def _rank_line(inputs: str, bits: int) -> str:
    return f"The matrix on the {bits} bits of {inputs} has rank {bits} over GF(2)."


def _confirmed(counterexamples: Iterable[Step | None]) -> Step:
    for step in counterexamples:
        if step:
            return step
    raise NotLinearError("it is linear only on a range with gaps")
