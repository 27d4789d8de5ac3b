"""A range bounds an integer, and says what it is a multiple of."""

import operator
from dataclasses import dataclass
from math import gcd, inf

_LIMIT = 2**128  # no C integer is wider, and a bound that is must not overflow a float
_EXACT = {"&": operator.and_, "|": operator.or_, "^": operator.xor, "%": operator.mod}
_COMPARISONS = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "&&": operator.mul, "||": operator.or_},
}


@dataclass(frozen=True)
class Range:
    """A range's bounds are inclusive, and may be infinite. Only 0 is a multiple of 0.

    >>> Range(0, 31).apply("%", exactly(8)) * exactly(4) + exactly(32)
    Range(low=32, high=60, multiple=4)
    """

    low: float = -inf
    high: float = inf
    multiple: int = 1

    @property
    def value(self) -> int | None:
        return int(self.low) if self.low == self.high else None

    def __add__(self, other: "Range") -> "Range":
        return _make(
            self.low + other.low, self.high + other.high, gcd(self.multiple, other.multiple)
        )

    def __neg__(self) -> "Range":
        return Range(-self.high, -self.low, self.multiple)

    def __mul__(self, other: "Range") -> "Range":
        ends = [a and b and a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return _make(min(ends), max(ends), self.multiple * other.multiple)

    def __or__(self, other: "Range") -> "Range":
        """Return a range that holds both."""
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Range(low, high, gcd(self.multiple, other.multiple))

    def clip(self, low: float = -inf, high: float = inf) -> "Range":
        low, high = max(low, self.low), min(high, self.high)
        if self.multiple and abs(high) != inf:
            high -= high % self.multiple
        return Range(low, high, self.multiple) if low <= high else self

    def apply(self, op: str, other: "Range") -> "Range":
        """Apply one of C's operators. With no types, a negative operand may have wrapped."""
        a, b, is_positive = self.value, other.value, min(self.low, other.low) >= 0
        if op in "+-":
            return self + (other if op == "+" else -other)
        if op == "*":
            return self * other
        if op in ("<<", ">>") and b is not None and 0 <= b < 64:
            return self.apply("*" if op == "<<" else "/", exactly(1 << b))
        if op in _COMPARISONS:
            is_known = a is not None and b is not None and is_positive
            return exactly(bool(_COMPARISONS[op](a, b))) if is_known else Range(0, 1)
        if op in _EXACT and a is not None and b and is_positive:
            return exactly(_EXACT[op](a, b))
        if op == "/" and b and is_positive:
            multiple = self.multiple // b if self.multiple % b == 0 else 1
            return _make(self.low // b, self.high // b if self.high < inf else inf, multiple)
        if op == "%" and b and b > 0:
            if is_positive:
                return Range(0, inf, gcd(self.multiple, b)).clip(0, min(self.high, b - 1))
            return Range(1 - b, b - 1, gcd(self.multiple, b & -b))
        bits = [each.multiple & -each.multiple for each in (self, other)]
        if op == "&":
            highs = [each.high for each in (self, other) if each.low >= 0]
            return Range(0 if highs else -inf, inf, max(bits)).clip(high=min(highs, default=inf))
        if op in "|^":
            high = max(self.high, other.high)
            top = 2 ** int(high).bit_length() - 1 if is_positive and high < inf else inf
            return Range(0 if is_positive else -inf, inf, gcd(*bits)).clip(high=top)
        return UNKNOWN


def exactly(value: int) -> Range:
    return Range(int(value), int(value), abs(value)) if abs(value) < _LIMIT else UNKNOWN


def _make(low: float, high: float, multiple: int) -> Range:
    if low == high:
        return exactly(int(low))
    low = min(low, _LIMIT) if low > -_LIMIT else -inf
    high = max(high, -_LIMIT) if high < _LIMIT else inf
    return Range(low, high, multiple if multiple < _LIMIT else gcd(multiple, _LIMIT))


UNKNOWN, ZERO, ONE = Range(), exactly(0), exactly(1)
