"""This part of the opcode table has the warp-wide and the control instructions."""

from functools import partial

import numpy as np

from swizgen.arch import WARP, WITH_TCGEN05
from swizgen.arithmetic import Array
from swizgen.sass.alu import SINCE_HOPPER, widen_inputs, widen_last_input
from swizgen.sass.decoder import Control, Instruction, OpcodeTable, Operand, Operands, parse_operand
from swizgen.sass.value import (
    WORD_MASK,
    Cause,
    Value,
    add_dependences,
    any_in_warp,
    ballot,
    depend_on_choice,
    derive,
    drop_pointers,
    select,
    sign_extend,
)

TABLE = OpcodeTable()
declare = TABLE.declare
op = partial(TABLE.define, masked=True)  # these take the active mask, and track unknowns by lane

_REDUCTIONS: dict[str, tuple[np.ufunc, int]] = {  # each with its identity
    "SUM": (np.add, 0),
    "OR": (np.bitwise_or, 0),
    "XOR": (np.bitwise_xor, 0),
    "MIN": (np.minimum, WORD_MASK),
    "MAX": (np.maximum, -WORD_MASK),
}
_CALLER_SAVED = (
    *(f"R{k}" for k in (0, *range(3, 16), 20, 21)),
    *(f"UR{k}" for k in range(36)),
    *(f"{kind}{k}" for kind in ("P", "UP") for k in range(7)),
)


def _by_warp(values: Array, active: Array) -> Array:
    return np.broadcast_to(values, active.shape).reshape(-1, WARP)


def _derive_by_warp(data: Array, source: Value, active: Array) -> Value:
    """Return `data`, unknown throughout each warp where `source` is unknown in an active lane."""
    known = Value(data, depends_on=source.dependences_in(active))
    if not source.causes_in(active):
        return known
    unknown_bits = np.where(any_in_warp(source.unknown_mask & active), -1, 0)
    return known._replace(unknown_bits=unknown_bits, causes=source.causes)


@op("SHFL", dst="P? R", src="R R R", modifiers="UP DOWN BFLY IDX")
def _shuffle(instr: Instruction, active: Array, a: Value, b: Value, clamp: Value) -> list[Value]:
    threads, mode = np.arange(len(active)), instr.modifiers[0]
    lane, by, segment = threads % WARP, b.data % WARP, clamp.data >> 8 & WARP - 1
    first = lane & segment
    last = first | clamp.data & WARP - 1 & ~segment
    source = {"UP": lane - by, "DOWN": lane + by, "BFLY": lane ^ by, "IDX": first | by & ~segment}
    valid = source[mode] >= last if mode == "UP" else source[mode] <= last
    origins = threads - lane + np.where(valid, source[mode], lane)
    moved = _gather(a, origins, active)
    if (absent := active & ~active[origins]).any():
        moved = select(absent, Value.unknown([Cause("a shuffle from an inactive lane")]), moved)
    chosen = derive(valid, [b, clamp])
    return [depend_on_choice(moved, chosen), chosen]


def _gather(value: Value, origins: Array, active: Array) -> Value:
    data, bits = (x if x is None or len(x) == 1 else x[origins] for x in value[:2])
    assert data is not None
    return Value(data, bits, value.causes, value.dependences_in(active))


@op("VOTE VOTEU", dst="R? P", src="P", modifiers="ANY ALL EQ")
def _vote(instr: Instruction, active: Array, value: Value) -> list[Value]:
    votes = ballot(active & value.data)
    some, every = votes != 0, votes == ballot(active)
    verdict = {"ANY": some, "ALL": every, "EQ": every | ~some}[instr.modifiers[0]]
    results = [votes, verdict] if len(instr.outputs) == 2 else [verdict]
    return [_derive_by_warp(each, value, active) for each in results]


@op("R2UR", dst="P? R", src="R", modifiers="FILL")
def _move_to_uniform(_: Instruction, active: Array, value: Value) -> list[Value]:
    first = active.reshape(-1, WARP).argmax(axis=1) + np.arange(0, len(active), WARP)
    return [_gather(value, first.repeat(WARP), active), Value.known(False)]


@op("ELECT", dst="P R", src="P", arch=SINCE_HOPPER)
def _elect_lowest_lane(_: Instruction, active: Array, eligible: Value) -> list[Value]:
    first = (active & eligible.data).reshape(-1, WARP).argmax(axis=1).repeat(WARP)
    is_elected = (np.arange(len(active)) % WARP == first) & eligible.data
    return [_derive_by_warp(each, eligible, active) for each in (first, is_elected)]


@op("REDUX CREDUX", dst="R", src="R", modifiers="SUM OR XOR MIN MAX S32")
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


@op("SEL USEL", dst="R", src="R R P", modifiers="64", expand=widen_inputs)
@op("FSEL UFSEL", dst="R", src="R R P", floating=True)
def _select(instr: Instruction, active: Array, a: Value, b: Value, take_a: Value) -> list[Value]:
    """Select one input. The other may be unknown; or the choice may be, where they agree."""
    if instr.opcode.floating:
        a, b = map(_apply_float_sign, instr.inputs, (a, b))
    selected = select(np.broadcast_to(take_a.data, active.shape), a, b)
    if take_a.unknown_bits is None:
        return [add_dependences(selected, take_a.depends_on)]
    either = derive(selected.data, [a, b, take_a])
    differing = (a.data ^ b.data) | a.unknown_or_zero | b.unknown_or_zero
    bits = np.where(take_a.unknown_mask, differing, selected.unknown_or_zero)
    return [either._replace(unknown_bits=bits, causes=drop_pointers(either.causes))]


def _apply_float_sign(operand: Operand, value: Value) -> Value:
    data = value.data & WORD_MASK >> 1 if "|" in operand.sign else value.data
    return value._replace(data=data ^ 2**31 if "-" in operand.sign else data)


# Control flow. The emulator acts on `control`, and keeps a convergence barrier as a lane mask.


@op("BSSY", dst="R", src="R", modifiers="RECONVERGENT RELIABLE")
def _set_barrier(_: Instruction, active: Array, _label: Value) -> list[Value]:
    return [Value(ballot(active))]


@op("BMOV", dst="R", src="R", modifiers="32 CLEAR")
def _move_barrier(_: Instruction, _active: Array, value: Value) -> list[Value]:
    return [value]


@op("USETMAXREG", dst="P?", src="R", modifiers="TRY_ALLOC DEALLOC CTAPOOL", arch=SINCE_HOPPER)
def _set_register_limit(_: Instruction, _active: Array, _count: Value) -> list[Value]:
    """Succeed at once, since a kernel retries this until it does."""
    return [Value.known(True)]


@op("UTCATOMSWS", dst="P? R", src="R", modifiers="FIND_AND_SET ALIGN 2CTA", arch=WITH_TCGEN05)
def _allocate_tensor_memory(_: Instruction, _active: Array, _count: Value) -> list[Value]:
    """The block is taken to get the first columns, at its first try."""
    return [Value.known(0), Value.known(True)]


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
declare("R2B NANOSLEEP SETCTAID SETLMEMBASE USETSHMSZ", dst="")
