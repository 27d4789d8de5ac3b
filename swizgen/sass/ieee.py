"""This module reads and rounds the GPU's floating-point formats, exactly.

Every value of every format is a float64. An exact result is the float64 nearest to it, and the sign
of what that leaves out. Rounding that to a narrower format rounds only once.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import Array

TO_INTEGER = {"RN": np.rint, "RZ": np.trunc, "RM": np.floor, "RP": np.ceil}


class Exact(NamedTuple):
    nearest: Array
    error: Array | float = 0.0  # only its sign matters


class Format(NamedTuple):
    """A format converts between its bits and float64.

    >>> third = Exact(np.array([1 / 3]))
    >>> [hex(FORMATS["BF16"].encode(third, mode)[0]) for mode in ("RN", "RZ")]
    ['0x3eab', '0x3eaa']
    """

    bits: int
    fraction_bits: int
    storage: int  # the bytes of the NumPy float whose top bits it is

    @property
    def max_exponent(self) -> int:
        return (1 << self.bits - self.fraction_bits - 2) - 1

    @property
    def largest(self) -> float:
        return math.ldexp(2 - 2.0**-self.fraction_bits, self.max_exponent)

    def decode(self, word: Array) -> Array:
        stored = (word << 8 * self.storage - self.bits).astype(f"u{self.storage}")
        return stored.view(f"f{self.storage}").astype(np.float64)

    def flush(self, number: Array) -> Array:
        return np.where(abs(number) < 2.0 ** (1 - self.max_exponent), number * 0, number)

    def encode(self, exact: Exact, mode: str = "RN") -> Array:
        """Return the bits of the rounded value. A NaN has all but its sign set, as on the GPU."""
        number = self.round(exact, mode)
        stored = number.astype(f"f{self.storage}").view(f"u{self.storage}")
        word = (stored >> 8 * self.storage - self.bits).astype(np.int64)
        return np.where(np.isnan(number), (1 << self.bits - 1) - 1, word)

    def round(self, exact: Exact, mode: str) -> Array:
        nearest, error = exact
        beyond = np.nextafter(nearest, np.copysign(np.inf, error))
        if self.bits == 64:
            toward = {"RN": 0, "RZ": -np.sign(nearest), "RM": -1, "RP": 1}[mode]
            return np.where(np.sign(error) * toward > 0, beyond, nearest)
        odd = np.where((error != 0) & (nearest.view(np.int64) & 1 == 0), beyond, nearest)
        scale = np.maximum(np.frexp(odd)[1] - 1, 1 - self.max_exponent) - self.fraction_bits
        number = np.ldexp(TO_INTEGER[mode](np.ldexp(odd, -scale)), scale)
        stays_finite = {"RN": False, "RZ": True, "RM": odd > 0, "RP": odd < 0}[mode]
        limit = np.where(np.isfinite(odd) & stays_finite, self.largest, np.inf)
        return np.asarray(np.where(abs(number) > self.largest, np.copysign(limit, number), number))


FORMATS = {
    "F16": Format(16, 10, 2),
    "BF16": Format(16, 7, 4),
    "F32": Format(32, 23, 4),
    "F64": Format(64, 52, 8),
}


def add(a: Array, b: Array, mode: str) -> Exact:
    """This is Dekker's two-sum. Terms that cancel give -0 when rounding down."""
    total = -(-a - b) if mode == "RM" else a + b
    is_larger = abs(a) > abs(b)
    error = np.where(is_larger, b - (total - a), a - (total - b))
    return Exact(total, np.where(np.isfinite(a) & np.isfinite(b), error, 0))


def multiply_add_doubles(a: Array, b: Array, c: Array, mode: str) -> Exact:
    """NumPy has no fused multiply-add, so each different triple goes through fractions."""
    triples = np.stack(np.broadcast_arrays(a, b, c), axis=1)
    distinct, inverse = np.unique(triples.view(np.int64), axis=0, return_inverse=True)
    results = [_multiply_add(x, y, z, mode) for x, y, z in distinct.view(np.float64).tolist()]
    return Exact(*np.array(results)[inverse.ravel()].T.copy())


def _multiply_add(a: float, b: float, c: float, mode: str) -> tuple[float, float]:
    if not (math.isfinite(a) and math.isfinite(b) and math.isfinite(c)):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c, 0
    if not (exact := Fraction(a) * Fraction(b) + Fraction(c)):
        return -(-a * b - c) if mode == "RM" else a * b + c, 0
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    return nearest, (exact > nearest) - (exact < nearest)
