"""This part of the opcode table has the instructions that access memory."""

from collections.abc import Sequence
from functools import partial

from swizgen.arithmetic import Array
from swizgen.sass.alu import SINCE_HOPPER
from swizgen.sass.decoder import Instruction, OpcodeTable, Operands, SharedOp, parse_operand
from swizgen.sass.machine import Value, derive, sign_extend

TABLE = OpcodeTable()
declare = TABLE.declare
op = partial(TABLE.define, masked=True)  # these take the active mask, and track unknowns by lane

_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "128": 16}


def _expand_constant_load(instr: Instruction) -> tuple[Operands, Operands]:
    """Split a wide load into words, since one may be known without the others."""
    [output], [source] = instr.outputs, instr.inputs
    if output.size > 4:
        words = tuple(map(parse_operand, output.registers))
        return words, tuple(source._replace(value=source.value + 4 * k) for k in range(len(words)))
    sizes = [int(each[1:]) // 8 for each in instr.modifiers if each in ("U8", "S8", "U16", "S16")]
    return instr.outputs, (source._replace(size=min(sizes, default=4)),)


@op(
    "LDC ULDC LDCU",
    dst="R",
    src="R",
    modifiers="64 128 U8 U16 S8 S16",
    expand=_expand_constant_load,
    loads=True,
)
def _load_constant(instr: Instruction, _active: Array, *words: Value) -> list[Value]:
    if {"S8", "S16"}.isdisjoint(instr.modifiers):
        return list(words)
    return [derive(sign_extend(words[0].data, 8 * instr.inputs[0].size), words)]


def _count_matrices(modifiers: Sequence[str]) -> int:
    return int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1


def _plain_op(name: str, modifiers: Sequence[str]) -> SharedOp:
    sizes = [_ACCESS_BYTES[each] for each in modifiers if each in _ACCESS_BYTES]
    return SharedOp(name, max(sizes, default=4))


def _matrix_op(name: str, modifiers: Sequence[str]) -> SharedOp:
    name += f".x{_count_matrices(modifiers)}{'.trans' if 'MT88' in modifiers else ''}"
    return SharedOp(name, 16)


def _atomic_op(modifiers: Sequence[str]) -> SharedOp:
    name = "atom." + next(each for each in modifiers if each != "E").lower()
    return _plain_op(name, modifiers)


def _async_copy_op(modifiers: Sequence[str]) -> SharedOp:
    return _plain_op("cp.async.cg" if "BYPASS" in modifiers else "cp.async.ca", modifiers)


declare("LDS", shared=partial(_plain_op, "ld"), loads=True)
declare("STS", shared=partial(_plain_op, "st"))
declare("ATOMS", shared=_atomic_op, loads=True)
declare("LD", shared=partial(_plain_op, "ld"), generic=True, loads=True)
declare("ST", shared=partial(_plain_op, "st"), generic=True)
declare("ATOM", shared=_atomic_op, generic=True, loads=True)
declare(
    "LDSM",
    shared=partial(_matrix_op, "ldmatrix"),
    dst_size=lambda modifiers: 4 * _count_matrices(modifiers),
    loads=True,
)
declare("STSM", shared=partial(_matrix_op, "stmatrix"), arch=SINCE_HOPPER)
declare("LDGSTS", shared=_async_copy_op)
declare("LDG LDGMC LDL LDTRAM ATOMG", loads=True)
declare("TEX TLD TLD4", dst="P? R R", dst_size=lambda _: 8, loads=True)
declare("TXD TXQ TMML", dst="P? R R", dst_size=lambda _: 8)
declare("SULD", dst_size=lambda _: 16, loads=True)
declare("UTMALDG UTMASTG UTMAREDG UBLKCP UBLKRED", unit="TMA", arch=SINCE_HOPPER)
declare("UTCHMMA UTCIMMA UTCQMMA UTCOMMA UTCCP", dst="", unit="tcgen05", arch=range(100, 120))
declare("STAS", unit="st.async", arch=SINCE_HOPPER)
declare("REDAS", unit="red.async", arch=SINCE_HOPPER)
declare(
    "SYNCS",
    dst_size=lambda modifiers: 8 if {"64", "TRANS64"} & set(modifiers) else 4,
    mbarrier=True,
    loads=True,
    arch=SINCE_HOPPER,
)
