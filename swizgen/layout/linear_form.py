"""Symbolic execution of an expression on the bits of its variables, over GF(2).

The prover reads the emitted expression this way, without trusting the structure that it came from.
Every layout that swizgen builds, and most that people write, come out in one form:

    modes   linear in the bits of the coordinates   row, and col
    i       the modes, each times its stride        row * 96 + col
    offset  linear in the bits of i                 i ^ ((i >> 3) & 0x18)

Where nothing carries, as on a power-of-two tile, there is a single mode and it is the offset.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import groupby, product
from operator import or_

from swizgen.arithmetic import ceil_log2, is_power_of_two, trailing_zeros
from swizgen.expr.evaluate import UndefinedError, evaluate
from swizgen.expr.tree import Cast, Expr, Named, Op, Var, variables
from swizgen.layout.gf2 import OFFSET_BITS, max_xor

Extents = Mapping[str, int]  # each variable runs from 0 up to its extent
Symbol = tuple[str, int]  # a variable, and one of its bits


class NotLinearError(Exception):
    """Linear algebra cannot decide. The message says what is in the way."""


@dataclass(frozen=True)
class Affine:
    """An integer that is `constant` XORed with the image of each input bit that is set.

    It prints as its bits, from the lowest:

    >>> row, col = Affine.variable("row", 4), Affine.variable("col", 4)
    >>> print(row << 2 ^ col ^ row)
    [col0..1 ^ row0..1, row0..1]
    """

    images: Mapping[Symbol, int] = field(default_factory=dict)  # none is 0
    constant: int = 0

    @classmethod
    def variable(cls, name: str, extent: int) -> "Affine":
        return cls({(name, bit): 1 << bit for bit in range(ceil_log2(extent))})

    def __xor__(self, other: "Affine") -> "Affine":
        both = {**self.images, **other.images}
        images = {bit: self.images.get(bit, 0) ^ other.images.get(bit, 0) for bit in both}
        return Affine({bit: x for bit, x in images.items() if x}, self.constant ^ other.constant)

    def __and__(self, mask: int) -> "Affine":
        return self._apply(lambda value: value & mask)

    def __lshift__(self, count: int) -> "Affine":
        return self._apply(lambda value: value << count)

    def __rshift__(self, count: int) -> "Affine":
        return self._apply(lambda value: value >> count)

    def __str__(self) -> str:
        def pattern(position: int) -> tuple[list[Symbol], int]:
            sources = (symbol for symbol, image in self.images.items() if image >> position & 1)
            distances = sorted((name, bit - position) for name, bit in sources)
            return distances, self.constant >> position & 1

        texts = []
        for (terms, constant), run in groupby(range(self.width), pattern):
            positions = list(run)
            first, last = positions[0], positions[-1]
            parts = [
                f"{n}{first + k}" + (f"..{last + k}" if last > first else "") for n, k in terms
            ]
            if parts:
                texts.append(" ^ ".join([*parts, "1"] if constant else parts))
            else:
                texts += [str(constant)] * len(positions)
        return f"[{', '.join(texts)}]"

    @property
    def varying(self) -> int:
        """Return a mask of the bits that depend on a variable."""
        return reduce(or_, self.images.values(), 0)

    @property
    def support(self) -> int:
        """Return a mask of the bits that can be 1."""
        return self.varying | self.constant

    @property
    def width(self) -> int:
        return self.support.bit_length()

    def depends_on(self, names: Iterable[str]) -> bool:
        return not {name for name, _ in self.images}.isdisjoint(names)

    def bases(self, extents: Extents) -> list[int]:
        """Return the matrix on the bits of these variables, taken in their order."""
        symbols = ((name, bit) for name, n in extents.items() for bit in range(ceil_log2(n)))
        return [self.images.get(symbol, 0) for symbol in symbols]

    def keeps_low_bits(self, name: str, extent: int, count: int) -> bool:
        """Say whether the low `count` bits equal the variable's, and no other depends on those."""
        low = (Affine.variable(name, extent) & (1 << count) - 1).images
        rest = self ^ Affine(low)
        return rest.support % (1 << count) == 0 and rest.images.keys().isdisjoint(low)

    def maximum(self, extents: Extents) -> tuple[int, dict[str, int]]:
        """Return the largest value, and a point that reaches it."""
        columns = tuple((n, tuple(self.bases({name: n}))) for name, n in extents.items())
        value, point = _maximum(self.constant, columns)
        fields = ((point >> k * OFFSET_BITS) % 2**OFFSET_BITS for k in range(len(extents)))
        return value, dict(zip(extents, fields, strict=True))

    def _apply(self, function: Callable[[int], int]) -> "Affine":
        images = {bit: new for bit, image in self.images.items() if (new := function(image))}
        return Affine(images, function(self.constant))


@dataclass(frozen=True)
class Sum:
    """`constant + sum(stride * mode)`, an addition that may carry. The strides ascend."""

    terms: tuple[tuple[int, Affine], ...]
    constant: int = 0

    @property
    def packed_modes(self) -> Affine:
        """Return the bits of all the modes side by side, with the smallest stride's lowest."""
        packed = Affine()
        for _, mode in reversed(self.terms):
            packed = packed << mode.width ^ mode
        return packed

    def upper_bound(self, extents: Extents) -> int:
        """Return a bound that is reached if all the modes can be at their largest together."""
        return self.constant + sum(stride * mode.maximum(extents)[0] for stride, mode in self.terms)


@dataclass(frozen=True)
class LinearForm:
    placement: Sum  # i
    swizzle: Affine | None  # the offset, in the bits of i; None where the offset is i


def find_linear_form(expr: Expr, extents: Extents) -> LinearForm:
    interpreter = _Interpreter(extents)
    value = interpreter.evaluate(expr)
    if isinstance(value, Sum):
        return LinearForm(value, None)
    if not value.depends_on(["i"]):
        return LinearForm(Sum(((1, value),)), None)
    if interpreter.placement is None or value.depends_on(extents):
        raise NotLinearError("it mixes a sum that carries with other bits")
    placement = interpreter.placement
    return LinearForm(placement, None if value == interpreter.as_bits(placement) else value)


def find_affine(expr: Expr, extents: Extents) -> Affine:
    """Return the bits of an expression in which nothing carries."""
    interpreter = _Interpreter(extents)
    return interpreter.as_bits(interpreter.evaluate(expr))


class _Interpreter:
    """The interpreter keeps every value between 0 and 2^31, where C's integer types all agree."""

    def __init__(self, extents: Extents) -> None:
        self.extents = extents
        self.placement: Sum | None = None

    def evaluate(self, expr: Expr) -> Affine | Sum:
        result = self.step(expr)
        bound = result.upper_bound(self.extents) if isinstance(result, Sum) else result.support
        if bound >= 2**OFFSET_BITS:
            raise NotLinearError("it may overflow")
        return result

    def step(self, expr: Expr) -> Affine | Sum:
        if (number := _constant_value(expr)) is not None:
            if number < 0:
                raise NotLinearError("it uses a negative number")
            return Affine(constant=number)
        match expr:
            case Var(name):
                return Affine.variable(name, self.extents[name])
            case Named(_, inner) | Op("+", (inner,)):
                return self.evaluate(inner)
            case Cast(name, inner) if "char" not in name and "short" not in name:
                return self.evaluate(inner)
            case Op("+", (left, right)):
                return self.add(self.evaluate(left), self.evaluate(right))
            case Op("*" | "&" as op, (left, right)) if _constant_value(left) is not None:
                return self.step(Op(op, (right, left)))
            case Op("*" | "/" | "%" | "<<" | ">>" | "&" as op, (left, right)) if (
                number := _constant_value(right)
            ) is not None:
                return self.with_constant(op, self.evaluate(left), number)
            case Op("^" | "|" | "-" as op, operands) if len(operands) == 2:
                return _bitwise(op, *(self.as_bits(self.evaluate(each)) for each in operands))
            case Op(op):
                raise NotLinearError(f"it applies {op} to the coordinates")
        raise NotLinearError("it narrows a value")

    def with_constant(self, op: str, value: Affine | Sum, number: int) -> Affine | Sum:
        if op == "&":
            return self.as_bits(value) & number
        if op in ("<<", ">>") and 0 <= number < OFFSET_BITS:
            return self.with_constant("*" if op == "<<" else "/", value, 1 << number)
        if op == "*" and number > 0 and (isinstance(value, Sum) or not is_power_of_two(number)):
            total = self.as_sum(value)
            terms = tuple((stride * number, mode) for stride, mode in total.terms)
            constant = total.constant * number
            return Sum(terms, constant) if terms else Affine(constant=constant)
        if op in ("*", "/", "%") and is_power_of_two(number):
            bits, count = self.as_bits(value), ceil_log2(number)
            return {"*": bits << count, "/": bits >> count, "%": bits & number - 1}[op]
        raise NotLinearError(f"it applies {op} {number} to the coordinates")

    def add(self, left: Affine | Sum, right: Affine | Sum) -> Affine | Sum:
        if (
            isinstance(left, Affine)
            and isinstance(right, Affine)
            and not left.support & right.support
        ):
            return left ^ right  # nothing carries
        left, right = self.as_sum(left), self.as_sum(right)
        terms = sorted(left.terms + right.terms, key=lambda term: term[0])
        return Sum(tuple(terms), left.constant + right.constant)

    def as_sum(self, value: Affine | Sum) -> Sum:
        if isinstance(value, Sum):
            return value
        if value.depends_on(["i"]):
            raise NotLinearError("it carries both before and after its bitwise operations")
        if not value.images:
            return Sum((), value.constant)
        zeros = trailing_zeros(value.support)
        return Sum(((1 << zeros, value >> zeros),))

    def as_bits(self, value: Affine | Sum) -> Affine:
        """Return the bits of `value`. One sum that carries may have bits, which are those of i."""
        if isinstance(value, Affine):
            return value
        if self.placement not in (None, value):
            raise NotLinearError("it takes the bits of two sums that carry")
        self.placement = value
        return Affine.variable("i", value.upper_bound(self.extents) + 1)


def _bitwise(op: str, left: Affine, right: Affine) -> Affine:
    """Apply XOR, OR or subtraction. The last two are linear only where they act as XOR does."""
    result, always_one = left ^ right, left.constant & ~left.varying
    may_borrow = right.support & result.support & ~always_one
    if {"^": 0, "|": left.support & right.support, "-": may_borrow}[op]:
        raise NotLinearError(f"it applies {op} to bits that overlap")
    return result


def _constant_value(expr: Expr) -> int | None:
    if variables(expr):
        return None
    try:
        return int(evaluate(expr, {})[0])
    except UndefinedError:
        raise NotLinearError("part of it is undefined") from None


@lru_cache(maxsize=1024)
def _maximum(constant: int, columns: tuple[tuple[int, tuple[int, ...]], ...]) -> tuple[int, int]:
    """Return the largest value and its point, given each variable's extent and bases.

    A range is a union of aligned power-of-two blocks, one for each set bit of its extent. On a
    block the values form an affine space. Each vector carries its input bit, to give the point.
    """
    best, point_bits = 0, len(columns) * OFFSET_BITS
    for blocks in product(*(_aligned_blocks(extent) for extent, _ in columns)):
        corner, free = constant << point_bits, []
        for variable, (start, free_bits) in enumerate(blocks):
            for bit, image in enumerate(columns[variable][1]):
                vector = image << point_bits | 1 << (variable * OFFSET_BITS + bit)
                if bit < free_bits:
                    free.append(vector)
                elif start >> bit & 1:
                    corner ^= vector
        best = max(best, max_xor(corner, free))
    return divmod(best, 1 << point_bits)


def _aligned_blocks(extent: int) -> Iterator[tuple[int, int]]:
    """Split 0 to `extent - 1` into blocks: yield each one's start and its number of free bits."""
    return ((extent >> k + 1 << k + 1, k) for k in range(extent.bit_length()) if extent >> k & 1)
