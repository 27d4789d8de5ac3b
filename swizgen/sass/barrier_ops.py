"""This part of the opcode table has the barriers, which order the warps' accesses to memory."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from swizgen.arch import MAX_SHARED_BYTES, WARP, WITH_TCGEN05
from swizgen.arithmetic import Array
from swizgen.sass.alu import SINCE_HOPPER
from swizgen.sass.barriers import Reduction
from swizgen.sass.decoder import Instruction, OpcodeTable, Operands, parse_operand
from swizgen.sass.launch import WINDOW_MASK
from swizgen.sass.machine import Machine
from swizgen.sass.value import (
    TIMING,
    Cause,
    Causes,
    Value,
    add_dependences,
    any_in_warp,
    derive,
    list_distinct,
)

TABLE = OpcodeTable()
op = partial(TABLE.define, stateful=True, defines=["barrier", "shared"])

_CLUSTER_BARRIER = 16  # after the named ones
_MAX_ARRIVALS = 2**20
_REDUCTIONS: dict[str, Reduction] = {
    "POPC": lambda votes: int(votes.sum()),
    "AND": lambda votes: int(votes.all()),
    "OR": lambda votes: int(votes.any()),
}


def _always(_modifiers: Sequence[str]) -> bool:
    return True


def _check_known(machine: Machine, active: Array, *operands: Value) -> Causes:
    """Return why any operand is unknown. Shared memory then is too, if the warps have diverged."""
    causes = Causes().union(*(each.causes_in(active) for each in operands))
    if causes and not machine.converged:
        machine.invalidate_memory(["shared"], causes, permanent=True)
    return causes


def _expand_named_barrier(instr: Instruction) -> tuple[Operands, Operands]:
    """Return BAR's number, thread count and vote. One register may hold the first two."""
    number, *counts = (each for each in instr.inputs if each.kind != "predicate")
    count = counts[0] if counts else parse_operand("0x0")
    count = count._replace(suffixes=("H1",)) if count == number and count.registers else count
    vote = next((each for each in instr.inputs if each.kind == "predicate"), parse_operand("PT"))
    return (), (number, count, vote)


@op(
    "BAR",
    dst="",
    src="R R? P?",
    modifiers="SYNC ARV RED POPC AND OR DEFER_BLOCKING",
    expand=_expand_named_barrier,
    arrives=_always,
)
def _arrive_on_named_barrier(
    instr: Instruction, machine: Machine, active: Array, number: Value, count: Value, vote: Value
) -> list[Value]:
    barriers, waits = machine.barriers, "ARV" not in instr.modifiers
    if causes := _check_known(machine, active, number, count):
        barriers.result = Value.unknown(causes)
        return []
    reduction = next(((_REDUCTIONS[x], vote) for x in instr.modifiers if x in _REDUCTIONS), None)
    for own, expected in list_distinct(active, number, count):
        threads = active & (number.data == own) & (count.data == expected)
        barriers.arrive(own & 0xF, expected & 0xFFF, threads, machine.alive, waits, reduction)
    return []


@op("B2R", dst="R P?", src="", modifiers="RESULT", uses=["barrier"], defines=[])
def _read_reduction(_: Instruction, machine: Machine, _active: Array) -> list[Value]:
    result = machine.barriers.result
    return [result, derive(result.data != 0, [result])]


@op("UCGABAR_WAIT", dst="", src="", arrives=_always, arch=SINCE_HOPPER)
def _wait_for_cluster(_: Instruction, machine: Machine, active: Array) -> list[Value]:
    """Only this block is run, and each of its threads is taken to arrive where it waits."""
    machine.barriers.arrive(_CLUSTER_BARRIER, None, active, machine.alive, waits=True)
    return []


def _for_each_mbarrier(
    machine: Machine, active: Array, address: Value, act: Callable[[int, Array], None]
) -> None:
    """Act on each mbarrier. A cluster's blocks act alike, so a remote one stands for its own."""
    for (at,) in list_distinct(active, address):
        if at & WINDOW_MASK in machine.barriers.mbarriers:
            act(at & WINDOW_MASK, active & (address.data == at))
        elif not machine.converged:
            cause = Cause("an mbarrier whose initialization was not followed")
            machine.invalidate_memory(["shared"], Causes([cause]), permanent=True)


@op(
    "SYNCS",
    dst="P? R?",
    src="R? R?",
    modifiers="""EXCH 64 ARRIVE TRANS64 RED OPTOUT A1T0 A1TR A0T1 A0TR A0TX ART0 PHASECHK TRYWAIT
        CCTL IV IVALL""",
    dst_size=lambda modifiers: 8 if {"64", "TRANS64"} & set(modifiers) else 4,
    arrives=lambda modifiers: modifiers[0] in ("ARRIVE", "EXCH"),
    mbarrier=True,
    arch=SINCE_HOPPER,
)
def _use_mbarrier(
    instr: Instruction, machine: Machine, active: Array, *inputs: Value
) -> list[Value]:
    """A wait blocks its threads, and then succeeds. So does a test, which on the GPU may fail."""
    if (kind := instr.modifiers[0]) == "CCTL":
        return []
    barriers, (address, *operands) = machine.barriers, inputs
    operand = operands[0] if operands else Value.known(0)
    numbers, token = np.broadcast_to(operand.data, active.shape), np.zeros(len(active), np.int64)
    counts = next((each for each in instr.modifiers[1:] if each[:2] in ("A0", "A1", "AR")), "A1TR")

    def arrive(at: int, threads: Array) -> None:
        barrier, total = barriers.mbarriers[at], int(numbers[threads].sum())
        token[threads] = barrier.parity
        if kind == "ARRIVE" and counts.endswith("TR"):
            barrier.phase_bytes += MAX_SHARED_BYTES if operand.causes_in(threads) else total
            barrier.expected_bytes = max(barrier.expected_bytes, barrier.phase_bytes)
        arrivals = {"0": 0, "1": int(threads.sum()), "R": total}.get(counts[1], total)
        barriers.arrive_on_mbarrier(at, arrivals, "OPTOUT" in instr.modifiers)

    def wait(at: int, threads: Array) -> None:
        barriers.wait_on_mbarrier(at, numbers >> 31 & 1, threads)

    needed = _mask_parity(operand) if kind == "PHASECHK" else operand
    is_counted = kind != "ARRIVE" or counts[1] == "R"
    causes = _check_known(machine, active, address, *([needed] if is_counted else []))
    if not causes and kind == "EXCH":
        for at, word in list_distinct(active, address, operand):
            barriers.initialize_mbarrier(at & WINDOW_MASK, -(word >> 1) % _MAX_ARRIVALS)
    elif not causes:
        _for_each_mbarrier(machine, active, address, arrive if kind == "ARRIVE" else wait)
    state = Causes([Cause(f"the state of an mbarrier at {instr.location}")])
    # Only the top bit of an arrival's token is known: the parity of the phase.
    known = Value(token << 63, np.array([2**63 - 1]), state)
    register = known if kind == "ARRIVE" and not causes else Value.unknown(state)
    succeeds = add_dependences(Value.known(True), 0 if "TRYWAIT" in instr.modifiers else TIMING)
    return [register if each.kind == "register" else succeeds for each in instr.outputs]


def _mask_parity(value: Value) -> Value:
    return value._replace(unknown_bits=np.atleast_1d(value.unknown_or_zero) & 2**31)


@op(
    "ARRIVES",
    dst="",
    src="R",
    modifiers="LDGSTSBAR 64 ARVCNT TRANSCNT",
    arrives=lambda modifiers: "ARVCNT" in modifiers,
    arch=SINCE_HOPPER,
)
def _arrive_after_copies(
    instr: Instruction, machine: Machine, active: Array, address: Value
) -> list[Value]:
    def arrive(at: int, threads: Array) -> None:
        machine.barriers.arrive_on_mbarrier(at, int(threads.sum()))

    if "ARVCNT" in instr.modifiers and not _check_known(machine, active, address):
        _for_each_mbarrier(machine, active, address, arrive)
    return []


@op(
    "UTCBAR",
    dst="",
    src="R R? R?",
    modifiers="2CTA MULTICAST",
    arrives=_always,
    mbarrier=True,
    arch=WITH_TCGEN05,
)
def _commit_tensor_cores(
    _: Instruction, machine: Machine, active: Array, address: Value, *_blocks: Value
) -> list[Value]:
    """Each warp arrives once, when its tcgen05 operations are done."""

    def arrive(at: int, threads: Array) -> None:
        machine.barriers.arrive_on_mbarrier(at, int(any_in_warp(threads).sum()) // WARP)

    if not _check_known(machine, active, address):
        _for_each_mbarrier(machine, active, address, arrive)
    return []
