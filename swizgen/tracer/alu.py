"""What the integer and predicate instructions compute, for all threads at once.

A word is an unsigned number in an int64. A negated one is 2^32 minus it, which keeps its carry.
Each function returns its register's value, if it has one, and then its predicates.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from swizgen.arithmetic import Array
from swizgen.expr.evaluate import reverse_bits
from swizgen.tracer.sass import Instr

ALL_BITS = 2**32 - 1

Results = tuple[Any, ...]

FUNCTIONS: dict[str, tuple[Callable[..., Results], set[str]]] = {}  # with the modifiers of each

_COMPARISONS = {
    name.upper(): getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")
}
_LOGIC = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def runs(ops: str, mods: str = "") -> Callable[[Callable[..., Results]], Callable[..., Results]]:
    """An instruction with any other modifier is not run, since it might mean something else."""

    def register(function: Callable[..., Results]) -> Callable[..., Results]:
        FUNCTIONS.update(dict.fromkeys(ops.split(), (function, set(mods.split()))))
        return function

    return register


def signed(word: Array, bits: int = 32) -> Array:
    half = 1 << bits - 1
    return ((word & 2 * half - 1) ^ half) - half


def typed(instr: Instr, word: Array) -> Array:
    return word & ALL_BITS if "U32" in instr.mods else signed(word)


def _field(word: Array, kind: str) -> Array:
    """Its low bits, as a type such as S16."""
    bits = int(kind[1:])
    return signed(word, bits) if kind[0] == "S" else word & 2**bits - 1


@runs("MOV UMOV S2R S2UR CS2R", "32")
def _move(_: Instr, value: Array, *_lanes: Array) -> Results:
    return (value,)


@runs("LDC ULDC", "64 U8 U16 S8 S16")
def _constant(instr: Instr, value: Array) -> Results:
    extends = [int(mod[1:]) for mod in instr.mods if mod[0] == "S"]
    return (signed(value, *extends) if extends else value,)


@runs("IADD3 UIADD3 VIADD", "X")
def _add(_: Instr, *terms: Array) -> Results:
    """Its carry may be 2, and is then in both predicates. With .X, the last terms are those."""
    total: Any = sum(terms[1:], terms[0])
    return total, total >> 32 > 0, total >> 32 > 1


@runs("IMAD UIMAD", "MOV IADD SHL U32 WIDE HI X")
def _multiply_add(instr: Instr, a: Array, b: Array, c: Array, *carry: Array) -> Results:
    if not {"WIDE", "HI"} & set(instr.mods):
        return (sum(carry, a * b + c),)
    product = (typed(instr, a) * typed(instr, b)).view(np.uint64)
    partial = product + c.view(np.uint64)
    total = partial + carry[0] if carry else partial
    overflows = (partial < product) | (total < partial)
    return (total >> 32 if "HI" in instr.mods else total).view(np.int64), overflows


@runs("LEA ULEA", "HI X SX32")
def _shift_add(instr: Instr, a: Array, b: Array, *rest: Array) -> Results:
    """A sign on `a` applies after the shift, so it is first undone."""
    sign = next(each for each in instr.operands[1:] if each.kind != "predicate").sign
    flip = {"-": ALL_BITS + 1, "~": ALL_BITS}.get(sign)
    a = a if flip is None else flip - a
    if "HI" not in instr.mods:
        shifted, carry = a << rest[0] & ALL_BITS, rest[1:]
    else:
        high, count, *more = (signed(a) >> 32, *rest) if "SX32" in instr.mods else rest
        shifted, carry = (high << 32 | a) << count >> 32 & ALL_BITS, tuple(more)
    total = sum(carry, (shifted if flip is None else flip - shifted) + b)
    return total, total >> 32 > 0


@runs("SHF USHF", "L R W HI U32 S32 U64 S64")
def _funnel_shift(instr: Instr, low: Array, count: Array, high: Array) -> Results:
    mods = set(instr.mods)
    most = 64 if mods & {"U64", "S64"} else 32
    count = count % most if "W" in mods else np.minimum(count, most)
    both = high << 32 | low
    if "L" in mods:
        both = both << count
    elif mods & {"S32", "S64"}:
        both = both >> count
    else:
        both = (both.view(np.uint64) >> count.view(np.uint64)).view(np.int64)
    return (both >> 32 if "HI" in mods else both,)


def _looked_up(table: Array, a: Array, b: Array, c: Array) -> Array:
    """Bit `4a + 2b + c` of the table, for each bit of the three."""
    result = a & ~a
    for row in range(8):
        if int(table[0]) >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
    return result


@runs("LOP3 ULOP3", "LUT")
def _bitwise(_: Instr, a: Array, b: Array, c: Array, table: Array, also: Array) -> Results:
    result = _looked_up(table, a, b, c) & ALL_BITS
    return result, (result != 0) | also


@runs("PLOP3 UPLOP3", "LUT")
def _logical(_: Instr, a: Array, b: Array, c: Array, *tables: Array) -> Results:
    return tuple(_looked_up(table, a, b, c) for table in tables)


@runs("ISETP UISETP", "LT LE GT GE EQ NE U32 AND OR XOR EX")
def _compare(instr: Instr, a: Array, b: Array, also: Array, *low: Array) -> Results:
    """With .EX these are high words, and where they are equal the low ones decide."""
    holds = _COMPARISONS[instr.mods[0]](typed(instr, a), typed(instr, b))
    holds = np.where(a == b, low[0], holds) if low else holds
    [join] = (_LOGIC[mod] for mod in instr.mods if mod in _LOGIC)
    return join(holds, also), join(~holds, also)


@runs("IMNMX VIMNMX VIMNMX3 VIADDMNMX", "U32 U16x2 S16x2")
def _extreme(instr: Instr, *operands: Array) -> Results:
    *words, least = operands
    kind, result = "".join(instr.mods) or "S32", np.zeros(1, np.int64)
    bits = int(kind[1:3])
    for start in range(0, 32, bits):
        parts = [word >> start for word in words]
        parts = [parts[0] + parts[1], parts[2]] if instr.op == "VIADDMNMX" else parts
        values = np.broadcast_arrays(*(_field(each, kind[:3]) for each in parts))
        extreme = np.where(least, np.min(values, axis=0), np.max(values, axis=0))
        result = result | (extreme & 2**bits - 1) << start
    return (result,)


@runs("IABS")
def _absolute(_: Instr, a: Array) -> Results:
    return (abs(signed(a)),)


@runs("PRMT UPRMT")
def _permute(_: Instr, low: Array, selector: Array, high: Array) -> Results:
    both, result = high << 32 | low, np.zeros(1, np.int64)
    for k in range(4):
        choice = selector >> 4 * k
        byte = both >> 8 * (choice & 7) & 0xFF
        result = result | np.where(choice & 8, (byte >> 7) * 0xFF, byte) << 8 * k
    return (result,)


@runs("IDP", "2A 4A LO HI U8 S8 U16 S16")
def _dot(instr: Instr, a: Array, b: Array, total: Array) -> Results:
    def part(word: Array, kind: str, k: int) -> Array:
        return _field(word >> int(kind[1:]) * k, kind)

    (first, second), skip = instr.mods[-2:], 2 * ("HI" in instr.mods)
    count = int(instr.mods[0][0])
    return (sum((part(a, first, k) * part(b, second, k + skip) for k in range(count)), total),)


@runs("POPC UPOPC")
def _count_bits(_: Instr, a: Array) -> Results:
    return (np.bitwise_count(a).astype(np.int64),)


@runs("BREV UBREV")
def _reverse_bits(_: Instr, a: Array) -> Results:
    return (reverse_bits(a),)


@runs("FLO UFLO", "U32 SH")
def _leading_one(instr: Instr, a: Array) -> Results:
    a = typed(instr, a)
    place = np.frexp(np.where(a < 0, ~a, a))[1].astype(np.int64) - 1
    return np.where((place >= 0) & ("SH" in instr.mods), 31 - place, place), place >= 0


@runs("SGXT USGXT", "U32")
def _extend(instr: Instr, a: Array, bits: Array) -> Results:
    size = 1 << np.minimum(bits, 32)
    half = size >> 1 if "U32" not in instr.mods else 0
    return (((a & size - 1) ^ half) - half,)


@runs("BMSK UBMSK", "W")
def _bit_mask(instr: Instr, *operands: Array) -> Results:
    start, bits = (each % 32 if instr.mods else np.minimum(each, 32) for each in operands)
    return ((1 << bits) - 1 << start,)


@runs("R2P")
def _to_predicates(_: Instr, word: Array, mask: Array) -> Results:
    return tuple(word >> k & 1 != 0 for k in range(7) if int(mask[0]) >> k & 1)


@runs("P2R UP2UR", "B1 B2 B3")
def _from_predicates(instr: Instr, word: Array, mask: Array, *bits: Array) -> Results:
    start = 8 * int(instr.mods[0][1]) if instr.mods else 0
    places = (start + k for k in range(7) if int(mask[0]) >> k & 1)
    for place, bit in zip(places, bits, strict=True):
        word = word & ~(1 << place) | bit.astype(np.int64) << place
    return (word,)


# The compiler divides integers through a float, and then corrects the quotient. So the reciprocal
# need not be the hardware's to the last bit; it is run only as a part of such a division.


def _float(word: Array) -> Array:
    return word.astype(np.uint32).view(np.float32)


def _bits(number: Array) -> Array:
    return number.astype(np.float32).view(np.uint32).astype(np.int64)


@runs("I2F I2FP", "F32 RP RZ U8 S8 U16 S16 U32 S32 U64 S64")
def _to_float(instr: Instr, a: Array) -> Results:
    kind = next((mod for mod in instr.mods if mod[0] in "SU"), "S32")
    if kind[1:] == "64":
        exact = (a.view(np.uint64) if kind == "U64" else a).astype(np.longdouble)
    else:
        exact = _field(a, kind).astype(np.longdouble)
    return (_rounded(instr, exact),)


def _rounded(instr: Instr, exact: Array) -> Array:
    near = exact.astype(np.float32)
    if "RP" in instr.mods:
        near = np.where(near < exact, np.nextafter(near, np.float32("inf")), near)
    if "RZ" in instr.mods:
        near = np.where(abs(near) > abs(exact), np.nextafter(near, np.float32(0)), near)
    return _bits(near)


@runs("FMUL", "RZ")
def _multiply(instr: Instr, a: Array, b: Array) -> Results:
    return (_rounded(instr, _float(a).astype(np.float64) * _float(b)),)


@runs("FSETP", "LT LE GT GE EQ NE LTU LEU GTU GEU EQU NEU AND OR")
def _compare_floats(instr: Instr, a: Array, b: Array, also: Array) -> Results:
    (kind, logic), x, y = instr.mods, _float(a), _float(b)
    holds = np.where(np.isnan(x) | np.isnan(y), len(kind) > 2, _COMPARISONS[kind[:2]](x, y))
    return _LOGIC[logic](holds, also), _LOGIC[logic](~holds, also)


@runs("MUFU", "RCP")
def _reciprocal(_: Instr, a: Array) -> Results:
    return (_bits(1 / _float(a)),)


@runs("F2I", "FTZ U32 U64 TRUNC NTZ")
def _to_integer(instr: Instr, a: Array) -> Results:
    number = np.nan_to_num(_float(a).astype(np.float64))
    whole = np.trunc(number) if "TRUNC" in instr.mods else np.rint(number)
    if "U64" in instr.mods:
        return (np.where(whole < 2**64, whole.clip(0).astype(np.uint64), 2**64 - 1).view(np.int64),)
    least = 0 if "U32" in instr.mods else -(2**31)
    return (whole.clip(least, least + ALL_BITS).astype(np.int64),)
