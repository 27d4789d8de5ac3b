"""This part of the opcode table has the asynchronous copies, and the units that make them.

A copy is made at once, since no thread may look sooner.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from swizgen.arch import MAX_SHARED_BYTES, VECTOR_BYTES, WITH_TCGEN05, WORD
from swizgen.arithmetic import Array
from swizgen.sass.alu import SINCE_HOPPER
from swizgen.sass.decoder import Instruction, OpcodeTable, Operands, SharedOp, parse_operand
from swizgen.sass.launch import WINDOW_MASK
from swizgen.sass.machine import Machine
from swizgen.sass.memory_ops import (
    PLAIN,
    count_bytes,
    explain_load,
    load_words,
    plain_op,
    store_words,
    widen_address,
)
from swizgen.sass.value import Cause, Causes, Value, add_dependences, derive, list_distinct, select

TABLE = OpcodeTable()
declare = TABLE.declare
op = partial(TABLE.define, stateful=True)


def _async_copy_op(modifiers: Sequence[str]) -> SharedOp:
    return plain_op("cp.async.cg" if "BYPASS" in modifiers else "cp.async.ca", modifiers)


def _expand_async_copy(instr: Instruction) -> tuple[Operands, Operands]:
    target, source, *reads = instr.inputs
    return (), (target, widen_address(source), *(reads or [parse_operand("PT")]))


@op(
    "LDGSTS",
    dst="",
    src="R R P?",
    modifiers=f"{PLAIN} ZFILL",
    expand=_expand_async_copy,
    uses=["global"],
    defines=["shared"],
    shared=_async_copy_op,
)
def _copy_async(
    instr: Instruction, machine: Machine, active: Array, target: Value, source: Value, reads: Value
) -> list[Value]:
    """With .ZFILL, the source's low bits say how many bytes at the end are zeros."""
    size, words = count_bytes(instr.modifiers), []
    kept = np.where(reads.data, size - source.data % size, 0)
    for k, word in enumerate(load_words(instr, machine, active, source, ["global"])):
        mask = (1 << 8 * (kept - WORD * k).clip(0, WORD)) - 1
        word = select(reads.data & active, word._replace(data=word.data & mask), Value.known(0))
        words.append(derive(word.data, [word, reads]) if reads.causes else word)
    words = [add_dependences(each, reads.depends_on) for each in words]
    store_words(machine, active, target, ["shared"], size, words)
    return []


def has_miscompiled_copies(code: Sequence[Instruction]) -> bool:
    """Return whether a cp.async adds UR0 to its target, and nothing writes that.

    From sm_90 on, ptxas before 13.4 can omit the register's number where there is a cache hint.
    """
    copies = (x for x in code if x.opcode.execute is _copy_async and x.fits_signature)
    reads = any("UR0" in each.inputs[0].registers for each in copies)
    return reads and not any("UR0" in each.writes for each in code)


def _expand_bulk_copy(instr: Instruction) -> tuple[Operands, Operands]:
    target, source, vectors, *_ = instr.inputs
    return (), (target, widen_address(source), vectors)


@op(
    "UBLKCP",
    dst="",
    src="R R R R?",
    modifiers="S G",
    expand=_expand_bulk_copy,
    uses=["global"],
    defines=["shared"],
    unit="TMA",
    arch=SINCE_HOPPER,
)
def _copy_in_bulk(
    instr: Instruction, machine: Machine, active: Array, target: Value, source: Value, count: Value
) -> list[Value]:
    shared, loaded = machine.memories["shared"], Cause(f"what TMA writes at {instr.location}")
    if instr.modifiers[0] != "S":
        return []
    if causes := target.causes_in(active) | count.causes_in(active):
        shared.invalidate_all(causes)
        return []
    for to, start, vectors in list_distinct(active, target, source, count):
        offsets = VECTOR_BYTES * np.arange(min(vectors, MAX_SHARED_BYTES // VECTOR_BYTES))
        every, causes = np.ones(len(offsets), bool), source.causes_in(active)
        if causes or instr.modifiers[1] != "G":
            words = [Value.unknown(explain_load(instr, machine, causes) or [loaded])] * 4
        else:
            place = f"at {instr.location}"
            words = machine.memories["global"].load(start + offsets, VECTOR_BYTES, every, place)
        shared.depends_on |= target.dependences_in(active) | count.dependences_in(active)
        words = [add_dependences(each, source.dependences_in(active)) for each in words]
        shared.store((to & WINDOW_MASK) + offsets, VECTOR_BYTES, words, every)
    return []


def _expand_tensor_copy(instr: Instruction) -> tuple[Operands, Operands]:
    """The register after the target's has the address of the mbarrier."""
    target = instr.inputs[0]
    return (), (target, parse_operand(widen_address(target).registers[-1]))


@op(
    "UTMALDG",
    dst="",
    src="R R R? R?",
    modifiers="1D 2D 3D 4D 5D IM2COL MULTICAST",
    expand=_expand_tensor_copy,
    uses=["barrier"],
    defines=["shared"],
    unit="TMA",
    arch=SINCE_HOPPER,
)
def _copy_tensor(
    instr: Instruction, machine: Machine, active: Array, target: Value, mbarrier: Value
) -> list[Value]:
    """Make a TMA load's target unknown.

    Its size is in a tensor map, which is not known. But it is at most the bytes that its mbarrier
    expects, and it does not reach that mbarrier.
    """
    shared, loaded = machine.memories["shared"], Cause(f"what TMA writes at {instr.location}")
    is_known = not (target.causes_in(active) or mbarrier.causes_in(active))
    for to, at in list_distinct(active, target, mbarrier):
        found = machine.barriers.mbarriers.get(at & WINDOW_MASK)
        if is_known and found and found.expected_bytes:
            size = min(found.expected_bytes, (at - to) & WINDOW_MASK)
            shared.invalidate(to & WINDOW_MASK, size, Causes([loaded]))
        else:
            shared.invalidate_all(Causes([loaded]))
    return []


declare("UTMASTG UTMAREDG", unit="TMA", arch=SINCE_HOPPER)
declare("UBLKRED", unit="TMA", defines=["shared"], arch=SINCE_HOPPER)
declare("UTCHMMA UTCIMMA UTCQMMA UTCOMMA UTCCP", dst="", unit="tcgen05", arch=WITH_TCGEN05)
declare("UGETNEXTWORKID", dst="", unit="clusterlaunchcontrol", defines=["shared"])
declare("STAS", unit="st.async", defines=["shared"], arch=SINCE_HOPPER)
declare("REDAS", unit="red.async", defines=["shared"], arch=SINCE_HOPPER)
