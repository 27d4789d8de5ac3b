"""Running an expression on symbolic bits, to find out what kind of map it is.

Every layout that swizgen builds, and most that people write, come out in one form:

    digits  linear in the bits of row and col      row, and col
    i       the digits, each times its stride      row * 96 + col
    offset  linear in the bits of i                i ^ ((i >> 3) & 0x18)

Where nothing carries, as on a power-of-two tile, there is a single digit and it is the offset.
"""

from dataclasses import dataclass
from itertools import zip_longest

from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.expr.evaluate import UndefinedError, evaluate
from swizgen.expr.tree import Cast, Expr, Named, Op, Var, variables
from swizgen.layout.swizzle import OFFSET_BITS
from swizgen.proof.bits import Bit, Bits, Space, image, trimmed


class NotLinearError(Exception):
    """Linear algebra cannot decide; the message says what is in the way."""


@dataclass(frozen=True)
class Sum:
    """`constant + sum(stride * digit)`, an addition that may carry. Strides ascend."""

    terms: tuple[tuple[int, Bits], ...]
    constant: int = 0


@dataclass(frozen=True)
class Form:
    placement: Sum  # i
    swizzle: Bits | None  # the offset, in the bits of i; None where the offset is i


def form_of(expr: Expr, space: Space) -> Form:
    """The form of `expr`. Where there is a swizzle, `space` learns the extent of `i`."""
    run = _Run(space)
    value = run.value(expr)
    if isinstance(value, Sum):
        return Form(value, None)
    if not run.uses(value, "i"):
        return Form(Sum(((1, value),)), None)
    if run.placement is None or any(run.uses(value, name) for name in space.inputs):
        raise NotLinearError("it mixes a sum that carries with other bits")
    return Form(run.placement, None if value == space.bits("i") else value)


def bits_of(expr: Expr, space: Space) -> Bits:
    """The bits of an expression in which nothing carries."""
    run = _Run(space)
    return run.bits(run.value(expr))


def largest(total: Sum, space: Space) -> int:
    """A bound on `total`, which it reaches if its digits can peak together."""
    peaks = (stride * space.maximum(digit, *space.inputs)[0] for stride, digit in total.terms)
    return total.constant + sum(peaks)


class _Run:
    """Every value stays between 0 and 2^31, where all of C's integer types agree."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.zero = space.ring.zero
        self.placement: Sum | None = None

    def value(self, expr: Expr) -> Bits | Sum:
        result = self.step(expr)
        bound = largest(result, self.space) if isinstance(result, Sum) else 2 ** len(result) - 1
        if bound >= 2**OFFSET_BITS:
            raise NotLinearError("it may overflow")
        return result

    def step(self, expr: Expr) -> Bits | Sum:
        if (number := _number(expr)) is not None:
            if number < 0:
                raise NotLinearError("it uses a negative number")
            return self.space.constant(number)
        match expr:
            case Var(name):
                return self.space.bits(name)
            case Named(_, inner) | Op("+", (inner,)):
                return self.value(inner)
            case Cast(name, inner) if "char" not in name and "short" not in name:
                return self.value(inner)
            case Op("+", (left, right)):
                return self.add(self.value(left), self.value(right))
            case Op("*" | "&" as op, (left, right)) if _number(left) is not None:
                return self.step(Op(op, (right, left)))
            case Op("*" | "/" | "%" | "<<" | ">>" | "&" as op, (left, right)) if (
                number := _number(right)
            ) is not None:
                return self.by_number(op, self.value(left), number)
            case Op("^" | "|" | "-" as op, (left, right)):
                sides = self.bits(self.value(left)), self.bits(self.value(right))
                return trimmed([_bitwise(op, *pair) for pair in self.columns(*sides)])
            case Op(op):
                raise NotLinearError(f"it applies {op} to the coordinates")
        raise NotLinearError("it narrows a value")

    def by_number(self, op: str, value: Bits | Sum, number: int) -> Bits | Sum:
        if op == "&":
            return trimmed([bit * (number >> k & 1) for k, bit in enumerate(self.bits(value))])
        if op in ("<<", ">>") and 0 <= number < OFFSET_BITS:
            return self.by_number("*" if op == "<<" else "/", value, 1 << number)
        if op == "*" and number > 0 and (isinstance(value, Sum) or not is_power_of_two(number)):
            total = self.sum(value)
            terms = tuple((stride * number, digit) for stride, digit in total.terms)
            constant = total.constant * number
            return Sum(terms, constant) if terms else self.space.constant(constant)
        if op in ("*", "/", "%") and is_power_of_two(number):
            bits, k = self.bits(value), ceil_log2(number)
            return trimmed({"*": (self.zero,) * k + bits, "/": bits[k:], "%": bits[:k]}[op])
        raise NotLinearError(f"it applies {op} {number} to the coordinates")

    def add(self, left: Bits | Sum, right: Bits | Sum) -> Bits | Sum:
        if not isinstance(left, Sum) and not isinstance(right, Sum):
            columns = self.columns(left, right)
            if not any(a and b for a, b in columns):  # no carry, so the sum is the XOR
                return tuple(a + b for a, b in columns)
        left, right = self.sum(left), self.sum(right)
        terms = sorted(left.terms + right.terms, key=lambda term: term[0])
        return Sum(tuple(terms), left.constant + right.constant)

    def sum(self, value: Bits | Sum) -> Sum:
        if isinstance(value, Sum):
            return value
        if self.uses(value, "i"):
            raise NotLinearError("it carries both before and after its bitwise operations")
        if all(bit.is_ground for bit in value):
            return Sum((), image(value, 1))
        zeros = next(k for k, bit in enumerate(value) if bit)
        return Sum(((1 << zeros, value[zeros:]),))

    def bits(self, value: Bits | Sum) -> Bits:
        """A sum that carries gets bits of its own, those of `i`. There is room for one."""
        if not isinstance(value, Sum):
            return value
        if self.placement not in (None, value):
            raise NotLinearError("it takes the bits of two sums that carry")
        self.placement = value
        self.space.extents["i"] = largest(value, self.space) + 1
        return self.space.bits("i")

    def columns(self, left: Bits, right: Bits) -> list[tuple[Bit, Bit]]:
        return list(zip_longest(left, right, fillvalue=self.zero))

    def uses(self, bits: Bits, name: str) -> bool:
        return name in self.space.extents and any(image(bits, s) for s in self.space.bits(name))


def _bitwise(op: str, a: Bit, b: Bit) -> Bit:
    """OR and subtraction are linear only where they act as XOR does."""
    if op == "^" or not b or (op == "|" and not a) or (op == "-" and a in (b, 1)):
        return a + b
    raise NotLinearError(f"it applies {op} to bits that overlap")


def _number(expr: Expr) -> int | None:
    if variables(expr):
        return None
    try:
        return int(evaluate(expr, {})[0])
    except UndefinedError:
        raise NotLinearError("part of it is undefined") from None
