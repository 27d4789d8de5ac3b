"""This is the opcode table's first part: arithmetic that each thread does by itself.

A function computes for all threads at once, and returns its register and then its predicates.
A word is an unsigned number in an int64. A negated word is 2^32 minus it, which keeps its carry.
"""

import operator
from functools import partial
from typing import Any

import numpy as np

from swizgen.arithmetic import Array
from swizgen.expr.evaluate import reverse_bits
from swizgen.sass.decoder import Instruction, OpcodeTable, Operand, Operands
from swizgen.sass.value import WORD_MASK, sign_extend

TABLE = OpcodeTable()
op = TABLE.define

SINCE_HOPPER, SINCE_BLACKWELL = range(90, 1000), range(100, 1000)

Results = tuple[Any, ...]

_WIDE = {"64", "U64", "S64"}
COMPARISONS = {x.upper(): getattr(operator, x) for x in ("lt", "le", "gt", "ge", "eq", "ne")}
LOGIC = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def _as_integer(instr: Instruction, word: Array) -> Array:
    if not _WIDE.isdisjoint(instr.modifiers):
        return word.view(np.uint64) if "U64" in instr.modifiers else word
    return word & WORD_MASK if "U32" in instr.modifiers else sign_extend(word)


def extract(word: Array, kind: str, index: int = 0) -> Array:
    """Return one of the fields of a type such as S16 that are packed in a word."""
    bits = int(kind[1:])
    field = word >> bits * index
    return sign_extend(field, bits) if kind[0] == "S" else field & 2**bits - 1


def widen_last_input(instr: Instruction, *triggers: str) -> tuple[Operands, Operands]:
    """Make the last input before any carry 64 bits wide, if one of these modifiers is present."""
    inputs = list(instr.inputs)
    if not set(triggers).isdisjoint(instr.modifiers):
        last = max(k for k, each in enumerate(inputs) if each.kind != "predicate")
        inputs[last] = inputs[last]._replace(size=8)
    return instr.outputs, tuple(inputs)


def widen_inputs(instr: Instruction) -> tuple[Operands, Operands]:
    """From sm_120 on, some instructions take 64 bits in each input."""
    size = 4 if _WIDE.isdisjoint(instr.modifiers) else 8
    inputs = (x if x.kind == "predicate" else x._replace(size=size) for x in instr.inputs)
    return instr.outputs, tuple(inputs)


def _discards_predicates(instr: Instruction) -> bool:
    return all(each.name.endswith("PT") for each in instr.outputs if each.kind == "predicate")


@op("MOV UMOV", dst="R", src="R R?", modifiers="32 64 SPILL", expand=widen_inputs, bitwise=[0])
@op("S2R S2UR", dst="R", src="R", modifiers="32", bitwise=[0])
@op("CS2R CS2UR", dst="R", src="R", modifiers="32", dst_size=lambda mods: 4 if "32" in mods else 8)
def _move(_: Instruction, value: Array, *_byte_mask: Array) -> Results:
    return (value,)


@op(
    "IADD IADD3 UIADD3",
    dst="R P? P?",
    src="R R R? P? P?",
    modifiers="X 64",
    expand=widen_inputs,
    accepts=lambda instr: "64" not in instr.modifiers or _discards_predicates(instr),
    polynomial=range(5),
)
@op("VIADD UVIADD", dst="R", src="R R", arch=SINCE_HOPPER, polynomial=[0, 1])
def _add(_: Instruction, *terms: Array) -> Results:
    """Add the terms, which with .X include carries. A carry of 2 sets both predicates."""
    total: Any = sum(terms[1:], terms[0])
    return total, total >> 32 > 0, total >> 32 > 1


@op(
    "IMAD UIMAD",
    dst="R P?",
    src="R R R P?",
    modifiers="MOV IADD SHL U32 WIDE HI X",
    expand=lambda instr: widen_last_input(instr, "WIDE", "HI"),
    polynomial=range(4),
)
def _multiply_add(instr: Instruction, a: Array, b: Array, c: Array, *carry: Array) -> Results:
    if instr.inputs[2].size == 4:
        return (sum(carry, a * b + c),)
    product = (_as_integer(instr, a) * _as_integer(instr, b)).view(np.uint64)
    partial = product + c.view(np.uint64)
    total = partial + carry[0] if carry else partial
    overflows = (partial < product) | (total < partial)
    return (total >> 32 if "HI" in instr.modifiers else total).view(np.int64), overflows


@op("LEA ULEA", dst="R P?", src="R R R R? P?", modifiers="HI X SX32", polynomial=[0, 1])
def _shift_add(instr: Instruction, a: Array, b: Array, *rest: Array) -> Results:
    """Shift `a` and add `b`. A sign on `a` applies after the shift, so it is first undone."""
    flip = {"-": 2**32, "~": WORD_MASK}.get(instr.inputs[0].sign)
    a = a if flip is None else flip - a
    if "HI" not in instr.modifiers:
        shifted, carry = a << rest[0] & WORD_MASK, rest[1:]
    else:
        high, count, *more = (sign_extend(a) >> 32, *rest) if "SX32" in instr.modifiers else rest
        shifted, carry = (high << 32 | a) << count >> 32 & WORD_MASK, tuple(more)
    total = sum(carry, (shifted if flip is None else flip - shifted) + b)
    return total, total >> 32 > 0


@op(
    "SHF USHF",
    dst="R",
    src="R R R",
    modifiers="L R W HI U32 S32 U64 S64",
    dst_size=lambda _: 4,
    bitwise=[0, 2],
)
def _funnel_shift(instr: Instruction, low: Array, count: Array, high: Array) -> Results:
    modifiers = set(instr.modifiers)
    limit = 64 if modifiers & {"U64", "S64"} else 32
    count = count % limit if "W" in modifiers else np.minimum(count, limit)
    both = high << 32 | low
    if "L" in modifiers:
        both = both << count
    elif modifiers & {"S32", "S64"}:
        both = both >> count
    else:
        both = (both.view(np.uint64) >> count.view(np.uint64)).view(np.int64)
    return (both >> 32 if "HI" in modifiers else both,)


def _apply_lut(lut: Array, a: Array, b: Array, c: Array) -> Array:
    """Return bit `4a + 2b + c` of the lookup table, for each bit of the three inputs."""
    result = a & ~a
    for row in range(8):
        if int(lut[0]) >> row & 1:
            minterm = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
            result = result | minterm
    return result


@op("LOP3 ULOP3", dst="P? R", src="R R R R P", modifiers="LUT", bitwise=[0, 1, 2])
def _bitwise_logic(_: Instruction, a: Array, b: Array, c: Array, lut: Array, p: Array) -> Results:
    result = _apply_lut(lut, a, b, c) & WORD_MASK
    return result, (result != 0) | p


@op("PLOP3 UPLOP3", dst="P P", src="P P P R R", modifiers="LUT", bitwise=[0, 1, 2])
def _predicate_logic(_: Instruction, a: Array, b: Array, c: Array, *luts: Array) -> Results:
    return tuple(_apply_lut(lut, a, b, c) for lut in luts)


@op(
    "ISETP UISETP",
    dst="P P",
    src="R R P P?",
    modifiers="LT LE GT GE EQ NE U32 U64 S64 AND OR XOR EX",
    bitwise=[2],
    expand=widen_inputs,
)
def _compare(instr: Instruction, a: Array, b: Array, p: Array, *low: Array) -> Results:
    """Compare two words. With .EX they are high words, and the low words' result breaks a tie."""
    holds = COMPARISONS[instr.modifiers[0]](_as_integer(instr, a), _as_integer(instr, b))
    holds = np.where(a == b, low[0], holds) if low else holds
    [combine] = (LOGIC[each] for each in instr.modifiers if each in LOGIC)
    return combine(holds, p), combine(~holds, p)


_min_max_op = partial(op, modifiers="U32 S32 U16x2 S16x2 RELU", accepts=_discards_predicates)


@_min_max_op("IMNMX", dst="R", src="R R P", arch=range(100))
@_min_max_op("VIMNMX UVIMNMX", dst="R P? P?", src="R R P", arch=SINCE_HOPPER)
@_min_max_op("VIMNMX3", dst="R P? P?", src="R R R P", arch=SINCE_HOPPER)
def _min_max(instr: Instruction, *inputs: Array, add_first: bool = False) -> Results:
    *words, take_min = inputs
    kind = next((each[:3] for each in instr.modifiers if each != "RELU"), "S32")
    bits, result = int(kind[1:]), np.zeros(1, np.int64)
    for start in range(0, 32, bits):
        parts = [word >> start for word in words]
        parts = [parts[0] + parts[1], parts[2]] if add_first else parts
        values = np.broadcast_arrays(*(extract(each, kind) for each in parts))
        extreme = np.where(take_min, np.min(values, axis=0), np.max(values, axis=0))
        extreme = extreme.clip(0) if "RELU" in instr.modifiers else extreme
        result = result | (extreme & 2**bits - 1) << start
    return result, take_min, take_min


@_min_max_op("VIADDMNMX", dst="R P? P?", src="R R R P", arch=SINCE_HOPPER)
def _add_min_max(instr: Instruction, *inputs: Array) -> Results:
    return _min_max(instr, *inputs, add_first=True)


@op(
    "IMNMX UIMNMX",
    dst="P P R",
    src="R R P P",
    modifiers="U32 U64 S64",
    expand=widen_inputs,
    accepts=lambda instr: _discards_predicates(instr) and instr.inputs[-1].name.endswith("PT"),
    arch=SINCE_BLACKWELL,
)
def _min_max_wide(instr: Instruction, a: Array, b: Array, take_min: Array, _: Array) -> Results:
    is_less = _as_integer(instr, a) < _as_integer(instr, b)
    return np.where(is_less == take_min, a, b), take_min, take_min


@op("VABSDIFF", dst="R", src="R R R", modifiers="U32")
def _add_absolute_difference(instr: Instruction, a: Array, b: Array, c: Array) -> Results:
    return (abs(_as_integer(instr, a) - _as_integer(instr, b)) + c,)


@op("I2I", dst="R", src="R", modifiers="U8 S8 U16 S16 S32 SAT")
def _saturate(instr: Instruction, a: Array) -> Results:
    bits = int(instr.modifiers[0][1:])
    lowest = 0 if instr.modifiers[0][0] == "U" else -(1 << bits - 1)
    return (sign_extend(a).clip(lowest, lowest + (1 << bits) - 1),)


@op("IABS UIABS", dst="R", src="R")
def _absolute(_: Instruction, a: Array) -> Results:
    return (abs(sign_extend(a)),)


@op("PRMT UPRMT", dst="R", src="R R R", partial_inputs=True, bitwise=[0, 2])
def _permute_bytes(_: Instruction, low: Array, selector: Array, high: Array) -> Results:
    both, result = high << 32 | low, np.zeros(1, np.int64)
    for k in range(4):
        choice = selector >> 4 * k
        byte = both >> 8 * (choice & 7) & 0xFF
        result = result | np.where(choice & 8, (byte >> 7) * 0xFF, byte) << 8 * k
    return (result,)


@op("IDP", dst="R", src="R R R", modifiers="2A 4A LO HI U8 S8 U16 S16")
def _dot_product(instr: Instruction, a: Array, b: Array, total: Array) -> Results:
    (a_type, b_type), skip = instr.modifiers[-2:], 2 if "HI" in instr.modifiers else 0
    for k in range(int(instr.modifiers[0][0])):
        total = total + extract(a, a_type, k) * extract(b, b_type, k + skip)
    return (total,)


@op("POPC UPOPC", dst="R", src="R")
def _count_bits(_: Instruction, a: Array) -> Results:
    return (np.bitwise_count(a).astype(np.int64),)


@op("BREV UBREV", dst="R", src="R")
def _reverse_bits(_: Instruction, a: Array) -> Results:
    return (reverse_bits(a),)


@op("FLO UFLO", dst="R P?", src="R", modifiers="U32 SH")
def _find_leading_one(instr: Instruction, a: Array) -> Results:
    a = _as_integer(instr, a)
    bit = np.frexp(np.where(a < 0, ~a, a))[1].astype(np.int64) - 1
    return np.where((bit >= 0) & ("SH" in instr.modifiers), 31 - bit, bit), bit >= 0


@op("SGXT USGXT", dst="R", src="R R", modifiers="U32 W", bitwise=[0])
def _extend(instr: Instruction, a: Array, bits: Array) -> Results:
    size = 1 << (bits % 32 if "W" in instr.modifiers else np.minimum(bits, 32))
    half = size >> 1 if "U32" not in instr.modifiers else 0
    return (((a & size - 1) ^ half) - half,)


@op("BMSK UBMSK", dst="R", src="R R", modifiers="W")
def _make_bit_mask(instr: Instruction, *inputs: Array) -> Results:
    start, bits = (each % 32 if instr.modifiers else np.minimum(each, 32) for each in inputs)
    return ((1 << bits) - 1 << start,)


def _list_predicates(instr: Instruction) -> Operands:
    """Return the predicates that the last input selects from the first, which is PR or UPR."""
    prefix, mask = instr.inputs[0].name.removesuffix("R"), instr.inputs[-1]
    bits = mask.value if mask.kind == "integer" else 0x7F
    return tuple(Operand("predicate", f"{prefix}{k}") for k in range(7) if bits >> k & 1)


@op("R2P", dst="", src="R R R", expand=lambda x: (_list_predicates(x), x.inputs[1:]), bitwise=[0])
def _unpack_predicates(_: Instruction, word: Array, mask: Array) -> Results:
    return tuple(word >> k & 1 != 0 for k in range(7) if int(mask[0]) >> k & 1)


@op(
    "P2R UP2UR",
    dst="R",
    src="R R R",
    modifiers="B1 B2 B3",
    expand=lambda instr: (instr.outputs, instr.inputs[1:] + _list_predicates(instr)),
    bitwise=[0, *range(2, 9)],
)
def _pack_predicates(instr: Instruction, word: Array, mask: Array, *bits: Array) -> Results:
    start = 8 * int(instr.modifiers[0][1]) if instr.modifiers else 0
    positions = (start + k for k in range(7) if int(mask[0]) >> k & 1)
    for position, bit in zip(positions, bits, strict=True):
        word = word & ~(1 << position) | bit.astype(np.int64) << position
    return (word,)
