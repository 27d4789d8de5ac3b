"""This part of the opcode table has floating-point arithmetic and conversions.

A function gets raw bits, and applies its operands' signs and suffixes itself. All are exact but for
MUFU, and for the payload of a NaN.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from swizgen.arithmetic import Array
from swizgen.sass import ieee
from swizgen.sass.alu import COMPARISONS, LOGIC, Results, extract
from swizgen.sass.decoder import Instruction, OpcodeTable, Operand, Operands
from swizgen.sass.ieee import FORMATS, Exact, Format
from swizgen.sass.value import WORD_MASK

TABLE = OpcodeTable()
op = partial(TABLE.define, floating=True)

F16, BF16, F32, F64 = FORMATS.values()

_MODES = {"RM": "RM", "RP": "RP", "RZ": "RZ", "FLOOR": "RM", "CEIL": "RP", "TRUNC": "RZ"}
_SCALES = {"D8": 1 / 8, "D4": 1 / 4, "D2": 1 / 2, "M2": 2, "M4": 4, "M8": 8}
_TESTS = "LT LE GT GE EQ NE LTU LEU GTU GEU EQU NEU NUM NAN AND OR XOR FTZ"
_INTEGERS = "U8 S8 U16 S16 U32 S32 U64 S64"
_TYPES = " ".join(FORMATS)
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "RCP": np.reciprocal,
    "RSQ": lambda x: 1 / np.sqrt(x),
    "SQRT": np.sqrt,
    "EX2": np.exp2,
    "LG2": np.log2,
    "SIN": lambda turns: np.sin(2 * np.pi * (turns % 1)),
    "COS": lambda turns: np.cos(2 * np.pi * (turns % 1)),
    "TANH": np.tanh,
}


def _find_mode(instr: Instruction) -> str:
    return next((_MODES[each] for each in instr.modifiers if each in _MODES), "RN")


def _list_formats(modifiers: Sequence[str]) -> list[Format]:
    return [FORMATS[each] for each in modifiers if each in FORMATS] or [F32]


def _find_integer_type(modifiers: Sequence[str]) -> str:
    return next((each for each in modifiers if each in _INTEGERS.split()), "S32")


def _read(instr: Instruction, kind: Format, *words: Array) -> list[Array]:
    """Return the values of the first inputs."""
    numbers = []
    for operand, word in zip(instr.inputs, words, strict=False):
        number = kind.decode(word >> 16 if "H1" in operand.suffixes else word)
        number = kind.flush(number) if "FTZ" in instr.modifiers else number
        number = abs(number) if "|" in operand.sign else number
        numbers.append(-number if "-" in operand.sign else number)
    return numbers


def _write(instr: Instruction, kind: Format, exact: Exact) -> Array:
    number = kind.round(exact, _find_mode(instr))
    if "FTZ" in instr.modifiers:
        number = kind.flush(number)
    if "SAT" in instr.modifiers:
        number = np.where(number > 0, np.minimum(number, 1), 0.0)
    if "RELU" in instr.modifiers:
        number = np.where(number <= 0, 0.0, number)
    if "SATFINITE" in instr.modifiers:
        number = number.clip(-kind.largest, kind.largest)
    return kind.encode(Exact(number))


def _make_immediate(kind: Format, *texts: str) -> Operand:
    """Return the bits of one or two numbers, of which the first is the higher."""
    with np.errstate(all="ignore"):
        *high, low = kind.encode(Exact(np.array([*map(float, texts)]))).tolist()
    return Operand("integer", value=sum(high) << kind.bits | low, size=max(kind.bits // 8, 4))


def _expand_for(kind: Format, instr: Instruction) -> tuple[Operands, Operands]:
    """Give each input the format's width. An immediate was read as a float32."""

    def convert(operand: Operand) -> Operand:
        if operand.kind == "float":
            return _make_immediate(kind, operand.name)
        return operand._replace(size=8) if kind is F64 and operand.kind != "predicate" else operand

    return instr.outputs, tuple(map(convert, instr.inputs))


def _expand_typed(instr: Instruction) -> tuple[Operands, Operands]:
    return _expand_for(_list_formats(instr.modifiers)[-1], instr)


def _size_of_float(modifiers: Sequence[str]) -> int:
    return 8 if _list_formats(modifiers)[0] is F64 else 4


# Arithmetic on one format. Each function takes that, and the inputs' values.


def _add(instr: Instruction, _: Format, a: Array, b: Array) -> Exact:
    return ieee.add(a, b, _find_mode(instr))


def _multiply(instr: Instruction, kind: Format, a: Array, b: Array) -> Exact:
    if kind is F64 and (mode := _find_mode(instr)) != "RN":
        return ieee.multiply_add_doubles(a, b, np.copysign(0, a * b), mode)
    return Exact(a * b * next((_SCALES[x] for x in instr.modifiers if x in _SCALES), 1))


def _multiply_add(instr: Instruction, kind: Format, a: Array, b: Array, c: Array) -> Exact:
    mode = _find_mode(instr)
    return ieee.multiply_add_doubles(a, b, c, mode) if kind is F64 else ieee.add(a * b, c, mode)


def _compute(
    function: Callable[..., Exact], kind: Format, instr: Instruction, *words: Array
) -> Results:
    return (_write(instr, kind, function(instr, kind, *_read(instr, kind, *words))),)


def _min_max(kind: Format, instr: Instruction, *inputs: Array) -> Results:
    """Return the least or the greatest input. -0 is below +0, and a NaN wins only with .NAN."""
    (result, *others), take_min = _read(instr, kind, *inputs[:-1]), inputs[-1]
    for other in others:
        is_less = (other < result) | ((other == result) & np.signbit(other))
        is_nan = np.isnan(other) if "NAN" in instr.modifiers else np.isnan(result)
        is_number = ~np.isnan(other) & ~np.isnan(result)
        result = np.where(is_nan | (is_number & (is_less == take_min)), other, result)
    return (kind.encode(Exact(result)),)


def _compare(kind: Format, instr: Instruction, a: Array, b: Array, p: Array) -> Results:
    """Compare two numbers. .MIN and .MAX say whether to take the first, and if both are NaN."""
    x, y = _read(instr, kind, a, b)
    [combine] = (LOGIC[each] for each in instr.modifiers if each in LOGIC)
    test = next(each for each in instr.modifiers if each not in ("BF", "BF16_V2"))
    is_unordered = np.isnan(x) | np.isnan(y)
    if test in ("MIN", "MAX"):
        is_less = (x < y) | ((x == y) & np.signbit(x))
        takes_x = np.where(is_unordered, ~np.isnan(x), is_less == (test == "MIN"))
        return combine(takes_x, p), combine(np.isnan(x) & np.isnan(y), p)
    if test in ("NUM", "NAN"):
        holds = is_unordered == (test == "NAN")
    else:
        holds = np.where(is_unordered, test.endswith("U"), COMPARISONS[test[:2]](x, y))
    return combine(holds, p), combine(~holds, p)


def _set(kind: Format, instr: Instruction, *inputs: Array) -> Results:
    """Return 1.0 with .BF, and otherwise all ones, where the comparison holds."""
    true = kind.encode(Exact(np.ones(1))) if "BF" in instr.modifiers else 2**kind.bits - 1
    return (np.where(_compare(kind, instr, *inputs)[0], true, 0),)


_single = partial(op, dst="R", modifiers="RM RP RZ FTZ SAT")
_single("FADD UFADD", src="R R", numeric=True)(partial(_compute, _add, F32))
_single("FFMA UFFMA", src="R R R", numeric=True)(partial(_compute, _multiply_add, F32))
_single("FMUL UFMUL", src="R R", modifiers=f"RM RP RZ FTZ SAT {' '.join(_SCALES)}")(
    partial(_compute, _multiply, F32)
)
_single("FMNMX UFMNMX FMNMX3", src="R R R? P", modifiers="FTZ NAN")(partial(_min_max, F32))
_single("FSETP UFSETP", dst="P P", src="R R P", modifiers=_TESTS, bitwise=[2])(
    partial(_compare, F32)
)
_single("FSET UFSET", src="R R P", modifiers=f"BF {_TESTS}")(partial(_set, F32))

_double = partial(
    op,
    numeric=True,
    dst="R",
    modifiers="RM RP RZ",
    dst_size=lambda _: 8,
    expand=partial(_expand_for, F64),
)
_double("DADD", src="R R")(partial(_compute, _add, F64))
_double("DMUL", src="R R")(partial(_compute, _multiply, F64))
_double("DFMA", src="R R R")(partial(_compute, _multiply_add, F64))
_double("DSETP", dst="P P", src="R R P", modifiers=f"MIN MAX {_TESTS}", bitwise=[2])(
    partial(_compare, F64)
)


@op("FCHK", dst="P", src="R R")
def _check_division(_: Instruction, a: Array, _divisor: Array) -> Results:
    """Send every division to the subroutine for hard cases, which is right for all."""
    return (np.ones(len(a), bool),)


def _expand_function(instr: Instruction) -> tuple[Operands, Operands]:
    [source] = instr.inputs
    if source.kind == "float" and instr.modifiers[0].endswith("64H"):
        high_word = _make_immediate(F64, source.name).value >> 32
        return instr.outputs, (Operand("integer", value=high_word),)
    return _expand_typed(instr)


@op(
    "MUFU",
    expand=_expand_function,
    dst="R",
    src="R",
    modifiers=f"{' '.join(_FUNCTIONS)} RCP64H RSQ64H F16 BF16",
    approximate=True,
    suffixes="H1",
)
def _approximate(instr: Instruction, word: Array) -> Results:
    name, [kind] = instr.modifiers[0], _list_formats(instr.modifiers)
    if name.endswith("64H"):  # from the high word of a double, to that of another
        [x] = _read(instr, F64, word << 32)
        return (F64.encode(Exact(F64.flush(_FUNCTIONS[name[:3]](F64.flush(x))))) >> 32,)
    [x] = _read(instr, kind, word)
    flush = kind.flush if kind is not F16 and name != "TANH" else np.asarray
    return (kind.encode(Exact(flush(_FUNCTIONS[name](flush(x))))),)


# Pairs of fp16 or bf16.


def _find_pair_format(instr: Instruction) -> Format:
    return BF16 if "BF16_V2" in instr.modifiers else F16


def _expand_pairs(instr: Instruction) -> tuple[Operands, Operands]:
    """An immediate is written as two numbers, the high one first."""
    inputs, rest, kind = [], iter(instr.inputs), _find_pair_format(instr)
    for each in rest:
        is_immediate = each.kind == "float"
        inputs.append(_make_immediate(kind, each.name, next(rest).name) if is_immediate else each)
    return instr.outputs, tuple(inputs)


def _split_pairs(instr: Instruction, inputs: Sequence[Array]) -> Iterator[list[Array]]:
    """Yield the inputs of the low half, and then those of the high half."""

    def select(operand: Operand, word: Array, half: int) -> Array:
        if "F32" in operand.suffixes:
            return F16.encode(Exact(F32.decode(word)), "RZ")
        half = {"H0_H0": 0, "H1_H1": 1}.get("".join(operand.suffixes), half)
        return word if operand.kind == "predicate" else word >> 16 * half & 0xFFFF

    for half in range(2):
        yield [select(*each, half) for each in zip(instr.inputs, inputs, strict=True)]


def _on_pairs(function: Callable[..., Results], instr: Instruction, *inputs: Array) -> Results:
    kind, halves = _find_pair_format(instr), _split_pairs(instr, inputs)
    if "F32" in instr.modifiers:  # this is how one fp16 is widened
        return (_write(instr, F32, _add(instr, kind, *_read(instr, kind, *next(halves)))),)
    low, high = (function(kind, instr, *each)[0] for each in halves)
    return (low, high) if instr.outputs[0].kind == "predicate" else (high << 16 | low,)


_pairs = partial(op, numeric=True, dst="R", suffixes="H0_H0 H1_H1 F32", expand=_expand_pairs)
_HALF = "BF16_V2 FTZ SAT"
_pairs("HADD2", src="R R R?", modifiers=f"{_HALF} F32")(partial(_on_pairs, partial(_compute, _add)))
_pairs("HMUL2", src="R R R?", modifiers=_HALF)(partial(_on_pairs, partial(_compute, _multiply)))
_pairs("HFMA2", src="R R R R?", modifiers=f"{_HALF} MMA RELU")(
    partial(_on_pairs, partial(_compute, _multiply_add))
)
_pairs("HMNMX2", src="R R R? P", modifiers="BF16_V2 NAN FTZ")(partial(_on_pairs, _min_max))
_pairs("HSET2", src="R R R? P", modifiers=f"BF BF16_V2 {_TESTS}")(partial(_on_pairs, _set))
_pairs("HSETP2", dst="P P", src="R R R? P", modifiers=f"BF16_V2 {_TESTS}")(
    partial(_on_pairs, _compare)
)


# Conversions.

_convert = partial(
    op, dst="R", src="R", suffixes="H1", expand=_expand_typed, dst_size=_size_of_float
)


@_convert("F2F UF2F", modifiers=f"{_TYPES} RM RP RZ")
def _convert_float(instr: Instruction, word: Array) -> Results:
    target, source = _list_formats(instr.modifiers)
    return (_write(instr, target, Exact(*_read(instr, source, word))),)


@_convert("FRND UFRND", modifiers=f"{_TYPES} FLOOR CEIL TRUNC FTZ")
def _round_to_integral(instr: Instruction, word: Array) -> Results:
    [kind] = _list_formats(instr.modifiers)
    return (kind.encode(Exact(ieee.TO_INTEGER[_find_mode(instr)](*_read(instr, kind, word)))),)


@op("F2FP", dst="R", src="R R R?", modifiers="F16 BF16 F32 PACK_AB RZ RELU SATFINITE")
def _pack_floats(instr: Instruction, *words: Array) -> Results:
    kind = BF16 if "BF16" in instr.modifiers else F16
    high, low = (_write(instr, kind, Exact(each)) for each in _read(instr, F32, *words))
    return (high << 16 | low,)


@_convert(
    "F2I UF2I",
    modifiers=f"{_TYPES} {_INTEGERS} FLOOR CEIL TRUNC FTZ NTZ",
    dst_size=lambda modifiers: 8 if _find_integer_type(modifiers).endswith("64") else 4,
)
def _convert_to_integer(instr: Instruction, word: Array) -> Results:
    """Convert with saturation. A NaN gives 0 with .NTZ, and otherwise only the top bit."""
    name, [kind] = _find_integer_type(instr.modifiers), _list_formats(instr.modifiers)
    limits = np.iinfo(f"{'u' if name[0] == 'U' else 'i'}{int(name[1:]) // 8}")
    whole = ieee.TO_INTEGER[_find_mode(instr)](*_read(instr, kind, word))
    clipped = np.nan_to_num(whole).clip(limits.min, None).astype(limits.dtype)
    result = np.where(whole >= float(limits.max), limits.max, clipped).astype(np.int64)
    top_bit = np.int64(1) << limits.bits - 1
    return (np.where(np.isnan(whole), 0 if "NTZ" in instr.modifiers else top_bit, result),)


@op(
    "F2IP",
    dst="R",
    src="R R R",
    modifiers="U8 F32 TRUNC NTZ",
    accepts=lambda instr: instr.inputs[0].name == instr.inputs[2].name == "RZ",
)
def _convert_to_byte(instr: Instruction, *words: Array) -> Results:
    whole = ieee.TO_INTEGER[_find_mode(instr)](_read(instr, F32, *words)[1])
    return (np.nan_to_num(whole).clip(0, 0xFF).astype(np.int64),)


def _expand_integer(instr: Instruction) -> tuple[Operands, Operands]:
    size = 8 if _find_integer_type(instr.modifiers).endswith("64") else 4
    return instr.outputs, (instr.inputs[0]._replace(size=size),)


@_convert(
    "I2F I2FP UI2F UI2FP",
    modifiers=f"{_TYPES} {_INTEGERS} RM RP RZ",
    expand=_expand_integer,
    floating=False,
)
def _convert_from_integer(instr: Instruction, word: Array) -> Results:
    name, [kind] = _find_integer_type(instr.modifiers), _list_formats(instr.modifiers)
    whole = word if name.endswith("64") else extract(word, name)
    high = whole >> 32 & WORD_MASK if name == "U64" else whole >> 32
    return (_write(instr, kind, ieee.add(high * 2.0**32, (whole & WORD_MASK) * 1.0, "RN")),)
