"""This completes the opcode table with warp-wide, control, memory and tensor-core instructions.

An opcode that is only `declare`d is not emulated, so the registers that it writes become unknown.
The same goes for one with no row, which needs none if its operands follow the usual pattern.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from swizgen.arch import WARP
from swizgen.arithmetic import Array
from swizgen.sass import alu
from swizgen.sass.alu import SINCE_HOPPER, size_of_conversion, widen_last_input
from swizgen.sass.decoder import (
    Control,
    Instruction,
    OpcodeTable,
    Operands,
    SharedOp,
    parse_operand,
)
from swizgen.sass.machine import (
    WORD_MASK,
    Cause,
    Value,
    any_in_warp,
    ballot,
    derive,
    select,
    sign_extend,
)

TABLE = OpcodeTable(alu.TABLE)
declare = TABLE.declare
op = partial(TABLE.define, masked=True)  # these take the active mask, and track unknowns by lane

_REDUCTIONS: dict[str, tuple[np.ufunc, int]] = {  # each with its identity
    "SUM": (np.add, 0),
    "OR": (np.bitwise_or, 0),
    "XOR": (np.bitwise_xor, 0),
    "MIN": (np.minimum, WORD_MASK),
    "MAX": (np.maximum, -WORD_MASK),
}
_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "128": 16}
_CALLER_SAVED = (
    *(f"R{k}" for k in (0, *range(3, 16), 20, 21)),
    *(f"UR{k}" for k in range(63)),
    *(f"{kind}{k}" for kind in ("P", "UP") for k in range(7)),
)


def _by_warp(values: Array, active: Array) -> Array:
    return np.broadcast_to(values, active.shape).reshape(-1, WARP)


def _derive_by_warp(data: Array, source: Value, active: Array) -> Value:
    """Return `data`, unknown throughout each warp where `source` is unknown in an active lane."""
    if source.unknown_mask is None or not source.causes_in(active):
        return Value(data)
    return Value(data, any_in_warp(source.unknown_mask & active), source.causes)


@op("SHFL", dst="P? R", src="R R R", modifiers="UP DOWN BFLY IDX")
def _shuffle(instr: Instruction, active: Array, a: Value, b: Value, clamp: Value) -> list[Value]:
    threads, mode = np.arange(len(active)), instr.modifiers[0]
    lane, by, segment = threads % WARP, b.data % WARP, clamp.data >> 8 & WARP - 1
    first = lane & segment
    last = first | clamp.data & WARP - 1 & ~segment
    source = {"UP": lane - by, "DOWN": lane + by, "BFLY": lane ^ by, "IDX": first | by & ~segment}
    valid = source[mode] >= last if mode == "UP" else source[mode] <= last
    origins = threads - lane + np.where(valid, source[mode], lane)
    data, sources = np.broadcast_to(a.data, active.shape)[origins], [b, clamp]
    if a.unknown_mask is not None:
        sources.append(
            Value(data, np.broadcast_to(a.unknown_mask, active.shape)[origins], a.causes)
        )
    if (absent := active & ~active[origins]).any():
        sources.append(Value(data, absent, frozenset([Cause("a shuffle from an inactive lane")])))
    return [derive(data, sources), derive(valid, [b, clamp])]


@op("VOTE VOTEU", dst="R? P", src="P", modifiers="ANY ALL EQ")
def _vote(instr: Instruction, active: Array, value: Value) -> list[Value]:
    votes = ballot(active & value.data)
    some, every = votes != 0, votes == ballot(active)
    verdict = {"ANY": some, "ALL": every, "EQ": every | ~some}[instr.modifiers[0]]
    results = [votes, verdict] if len(instr.outputs) == 2 else [verdict]
    return [_derive_by_warp(each, value, active) for each in results]


@op("R2UR", dst="P? R", src="R")
def _move_to_uniform(_: Instruction, active: Array, value: Value) -> list[Value]:
    first = active.reshape(-1, WARP).argmax(axis=1)[:, None]
    data = np.take_along_axis(_by_warp(value.data, active), first, axis=1).repeat(WARP)
    return [_derive_by_warp(data, value, active), Value.known(False)]


@op("ELECT", dst="P R", src="P", arch=SINCE_HOPPER)
def _elect_lowest_lane(_: Instruction, active: Array, eligible: Value) -> list[Value]:
    first = (active & eligible.data).reshape(-1, WARP).argmax(axis=1).repeat(WARP)
    is_elected = (np.arange(len(active)) % WARP == first) & eligible.data
    return [_derive_by_warp(each, eligible, active) for each in (first, is_elected)]


@op("REDUX", dst="R", src="R", modifiers="SUM OR XOR MIN MAX S32")
def _reduce(instr: Instruction, active: Array, value: Value) -> list[Value]:
    function, identity = _REDUCTIONS.get("".join(instr.modifiers[:1]), (np.bitwise_and, WORD_MASK))
    words = sign_extend(value.data) if "S32" in instr.modifiers else value.data
    result = function.reduce(_by_warp(np.where(active, words, identity), active), axis=1)
    return [_derive_by_warp(result.repeat(WARP), value, active)]


@op(
    "MATCH",
    dst="R",
    src="R",
    modifiers="ANY U64",
    dst_size=lambda _: 4,
    expand=lambda instr: widen_last_input(instr, "U64"),
)
def _match(_: Instruction, active: Array, value: Value) -> list[Value]:
    words = _by_warp(value.data, active)
    same = (words[:, :, None] == words[:, None, :]) & active.reshape(-1, 1, WARP)
    return [_derive_by_warp((same << np.arange(WARP)).sum(axis=2).ravel(), value, active)]


@op("SEL USEL", dst="R", src="R R P")
@op("FSEL", dst="R", src="R R P", floating=True)
def _select(_: Instruction, _active: Array, a: Value, b: Value, take_a: Value) -> list[Value]:
    """Select one input. The other may be unknown."""
    selected = select(take_a.data, a, b)
    return [derive(selected.data, [selected, take_a])]


# Control flow. The emulator acts on `control`, and keeps a convergence barrier as a lane mask.


@op("BSSY", dst="R", src="R")
def _set_barrier(_: Instruction, active: Array, _label: Value) -> list[Value]:
    return [Value(ballot(active))]


@op("BMOV", dst="R", src="R", modifiers="32 CLEAR")
def _move_barrier(_: Instruction, _active: Array, value: Value) -> list[Value]:
    return [value]


def _expand_call(instr: Instruction) -> tuple[Operands, Operands]:
    return tuple(map(parse_operand, _CALLER_SAVED if instr.is_external_call else ())), instr.inputs


declare("BRA", dst="", control=Control.BRANCH)
declare("BRX BRXU", dst="", control=Control.INDIRECT_BRANCH)
declare("JMP JMX JMXU", dst="", control=Control.JUMP)
declare("CALL", dst="", control=Control.CALL, expand=_expand_call)
# The emulator keeps its own call stack, so it does not read the return address.
declare("RET", dst="", control=Control.RETURN, expand=lambda _: ((), ()))
declare("EXIT", dst="", control=Control.EXIT)
declare("KILL", dst="", control=Control.KILL)
declare("BPT", dst="", control=Control.TRAP)
declare("BSYNC", dst="", control=Control.RECONVERGE)
declare("BREAK", dst="", control=Control.LEAVE_BARRIER)
declare("WARPSYNC", dst="", control=Control.SYNC_WARP)
declare("BAR R2B NANOSLEEP SETCTAID SETLMEMBASE USETSHMSZ", dst="")


# Memory. Only the constant banks have contents.


def _expand_constant_load(instr: Instruction) -> tuple[Operands, Operands]:
    """Split a 64-bit load into two words, since one may be known without the other."""
    [output], [source] = instr.outputs, instr.inputs
    if output.size == 8:
        words = tuple(map(parse_operand, output.registers))
        return words, (source, source._replace(value=source.value + 4))
    sizes = [int(each[1:]) // 8 for each in instr.modifiers if each in ("U8", "S8", "U16", "S16")]
    return instr.outputs, (source._replace(size=min(sizes, default=4)),)


@op(
    "LDC ULDC",
    dst="R",
    src="R",
    modifiers="64 U8 U16 S8 S16",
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


# Tensor cores, and other arithmetic whose outputs do not follow the usual pattern.


def _size_of_mma(modifiers: Sequence[str]) -> int:
    return 8 if modifiers[0].startswith("88") or "F16" in modifiers[1:2] else 16


def _size_of_wgmma(modifiers: Sequence[str]) -> int:
    """Return the bytes of a thread's accumulators, from modifiers such as SP.64x256x16.F32."""
    shape, kind = modifiers[:2] if "x" in modifiers[0] else modifiers[1:3]
    return int(shape.split("x")[1]) * (1 if kind == "F16" else 2)


declare("HMMA IMMA BMMA QMMA", dst_size=_size_of_mma)
declare("DMMA", dst_size=lambda modifiers: 32 if modifiers[0].startswith("16") else 16)
declare("HGMMA IGMMA BGMMA QGMMA", dst_size=_size_of_wgmma, unit="wgmma", arch=range(90, 91))
declare("DADD DMUL DFMA LEPC", dst_size=lambda _: 8)
declare("F2F", dst_size=partial(size_of_conversion, ("F", "BF")))
declare("DSETP HSETP2 PSETP UPSETP FCHK", dst="P? P?")
