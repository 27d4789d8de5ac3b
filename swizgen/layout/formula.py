"""The chunk formula: the textbook swizzle of `T array[][NX]`, moving chunks of type TC whole."""

from dataclasses import dataclass

import numpy as np

from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.errors import InputError
from swizgen.expr.evaluate import evaluate
from swizgen.expr.parse import parse
from swizgen.expr.tree import Expr, Named, Var
from swizgen.layout.dtypes import DType
from swizgen.layout.gf2 import Swizzle

MIN_SWIZZLE_SIZE = 32
MAX_SWIZZLE_SIZE = 16384

STEPS = {
    "i_chunk": "(y * NX + x) / V",
    "y_chunk": "i_chunk / C",
    "x_chunk": "i_chunk % C",
    "x_swz": "((y_chunk ^ x_chunk) * V) % NX + x % V",
}


@dataclass(frozen=True)
class ChunkFormula:
    """Rows of C chunks of V elements, where row y sends its chunk c to `c ^ y % C`.

    >>> ChunkFormula(v=2, c=4).x_swz_at(y=1, xs=range(8))
    [2, 3, 0, 1, 6, 7, 4, 5]
    """

    v: int  # sizeof(TC) / sizeof(T)
    c: int  # SWIZZLE_SIZE / sizeof(TC)

    @property
    def nx(self) -> int:
        return self.v * self.c

    @property
    def swizzle(self) -> Swizzle:
        """Return the formula as a map of `y * NX + x`. The proof derives it again from `x_swz`."""
        return Swizzle(bits=ceil_log2(self.c), base=ceil_log2(self.v), shift=ceil_log2(self.c))

    def x_swz(self, y: Expr, x: Expr) -> Expr:
        """Return the formula as it is written, step by step."""
        scope: dict[str, Expr | int] = {"y": y, "x": x, "NX": self.nx, "V": self.v, "C": self.c}
        for name, text in STEPS.items():
            step = scope[name] = Named(name, parse(text, scope))
        return step

    def x_swz_at(self, y: int, xs: range | list[int]) -> list[int]:
        values = {"y": np.array([y], np.int32), "x": np.array(xs, np.int32)}
        return [int(x) for x in evaluate(self.x_swz(Var("y"), Var("x")), values)]

    def find_collision(self) -> tuple[int, list[int]]:
        """Return a row and two of its columns that collide, given that C is not a power of two.

        Write C = P + r, with P a power of two and 0 < r < P. In row P, chunk P goes to
        `P ^ P = 0` and chunk r to `(P ^ r) % C = C % C = 0`.
        """
        p = 1 << self.c.bit_length() - 1
        return p, [(self.c - p) * self.v, p * self.v]

    def describe_collision(self) -> str:
        y, xs = self.find_collision()
        first, second = self.x_swz_at(y, xs)
        return f"({y}, {xs[0]}) gives x_swz = {first}, and ({y}, {xs[1]}) gives {second} too"


def chunk_formula(dtype: DType, chunk_bytes: int, swizzle_size: int) -> ChunkFormula:
    """Return the formula for T, TC and a swizzle size, or raise an error that says why not."""
    if not MIN_SWIZZLE_SIZE <= swizzle_size <= MAX_SWIZZLE_SIZE:
        raise InputError(
            f"{swizzle_size} is out of range. "
            f"Use a power of two from {MIN_SWIZZLE_SIZE} to {MAX_SWIZZLE_SIZE} bytes."
        )
    if chunk_bytes > swizzle_size:
        raise InputError(f"{swizzle_size} bytes cannot hold a {chunk_bytes}-byte chunk.")
    formula = ChunkFormula(v=dtype.elements_in(chunk_bytes), c=swizzle_size // chunk_bytes)
    if not is_power_of_two(swizzle_size):
        consequence = ""
        if swizzle_size % chunk_bytes == 0:
            consequence = f", so two elements would collide: {formula.describe_collision()}"
        below = 1 << swizzle_size.bit_length() - 1
        raise InputError(
            f"{swizzle_size} is not a power of two{consequence}.\n"
            f"Use {below} or {2 * below}; the tile's rows may still be any width."
        )
    return formula
