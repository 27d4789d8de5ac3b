"""This part of the opcode table has the atomics."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from swizgen.arch import LINE, WARP, WORD
from swizgen.arithmetic import Array
from swizgen.sass.decoder import Instruction, OpcodeTable, Operands, SharedOp, parse_operand
from swizgen.sass.launch import WINDOW_MASK
from swizgen.sass.machine import Machine, merge_words, split_words
from swizgen.sass.memory_ops import (
    HINTS,
    SPACES,
    count_bytes,
    expand_address,
    load_words,
    plain_op,
    split_by_space,
    store_words,
)
from swizgen.sass.value import TIMING, Cause, Value, add_dependences, derive, select

TABLE = OpcodeTable()
op = partial(TABLE.define, stateful=True)

_UPDATES: dict[str, Callable[[int, int], int]] = {
    "ADD": operator.add,
    "MIN": min,
    "MAX": max,
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "EXCH": lambda _, new: new,
    "POPC": lambda old, _: old + 1,
    "INC": lambda old, limit: 0 if old >= limit else old + 1,
    "DEC": lambda old, limit: limit if old == 0 or old > limit else old - 1,
}
_FLOATS = {"F32", "F64", "F16x2", "BF16x2"}
_ATOMIC = f"{' '.join([*_UPDATES, *_FLOATS])} CAS CAST SPIN 32 S32 64 S64 FTZ RN {HINTS}"


def _atomic_op(modifiers: Sequence[str]) -> SharedOp:
    name = next((each for each in modifiers if each != "E"), "add")
    return plain_op(f"atom.{name.lower()}", modifiers)


def _expand_atomic(instr: Instruction) -> tuple[Operands, Operands]:
    (address, *data), size = expand_address(instr), max(count_bytes(instr.modifiers), WORD)
    operands = [each._replace(size=size) for each in data] or [parse_operand("0x1")]
    return instr.outputs, (address, *operands)


_atomic_row = partial(op, src="R R? R?", modifiers=_ATOMIC, expand=_expand_atomic)


@_atomic_row("ATOMS", dst="P? R?", uses=["shared"], defines=["shared"], shared=_atomic_op)
@_atomic_row("ATOM", dst="P? R", uses=SPACES, defines=SPACES, shared=_atomic_op, generic=True)
@_atomic_row("ATOMG", dst="P? R", uses=["global"], defines=["global"])
@_atomic_row("RED REDG", dst="", uses=["global"], defines=["global"])
def _update_atomically(
    instr: Instruction, machine: Machine, active: Array, address: Value, *operands: Value
) -> list[Value]:
    spaces, size = instr.opcode.defines, count_bytes(instr.modifiers)
    contended = _find_contention(machine, active, address, spaces)
    if "CAST" in instr.modifiers:
        return _try_to_store(instr, machine, active, address, operands[1], contended)
    old = merge_words(load_words(instr, machine, active, address, spaces))
    if not _FLOATS.isdisjoint(instr.modifiers):  # its rounding depends on the order of all blocks
        old = Value.unknown([Cause(f"the floating-point atomic at {instr.location}")])
    apply = partial(_apply_in_order, instr, active & ~address.unknown_mask, address)
    returned, stored = apply(old, operands)
    if old.causes and {"AND", "OR"} & set(instr.modifiers) and not operands[0].causes_in(active):
        ends = old.data & ~old.unknown_or_zero, old.data | old.unknown_or_zero
        lows, highs = (apply(Value(each), operands) for each in ends)
        returned, stored = (  # the bits that it sets or clears become known
            each._replace(data=low.data, unknown_bits=low.data ^ high.data)
            for each, low, high in zip((returned, stored), lows, highs, strict=True)
        )
    if contended.any():
        returned = add_dependences(returned, TIMING)
        is_commutative = {"EXCH", "CAS"}.isdisjoint(instr.modifiers)
        stored = stored if is_commutative else add_dependences(stored, TIMING)
    store_words(machine, active, address, spaces, size, split_words(stored, size), is_atomic=True)
    results = {"register": returned, "predicate": Value.known(True)}
    return [results[each.kind] for each in instr.outputs]


def _find_contention(
    machine: Machine, active: Array, address: Value, spaces: Sequence[str]
) -> Array:
    """Return the threads whose address another warp, or another block, may update first."""
    contended = active & address.unknown_mask & (len(active) > WARP)
    for space, at, threads in split_by_space(spaces, address, active):
        if space == "shared":
            warps = np.flatnonzero(threads) // WARP
            pairs = list(zip(at[threads].tolist(), warps.tolist(), strict=True))
            users = machine.atomic_warps
            machine.contended |= {x for x, warp in pairs if users.setdefault(x, warp) != warp}
            contended[threads] = [each in machine.contended for each, _ in pairs]
        else:
            contended |= threads
    return contended


def _apply_in_order(
    instr: Instruction, threads: Array, address: Value, old: Value, operands: Sequence[Value]
) -> tuple[Value, Value]:
    """Return what each thread reads, and what is left at its address after the last of them."""
    bits, is_signed = 8 * count_bytes(instr.modifiers), {"S32", "S64"} & set(instr.modifiers)
    half = 1 << bits - 1 if is_signed else 0
    update = next((_UPDATES[each] for each in instr.modifiers if each in _UPDATES), None)

    def wrap(number: int) -> int:
        return (number + half) % (1 << bits) - half

    inputs = derive(old.data, [old, *operands])
    arrays = address.data, inputs.unknown_mask, old.data, *(each.data for each in operands)
    columns = [np.broadcast_to(each, threads.shape)[threads].tolist() for each in arrays]
    current, read = dict[int, int](), []
    for at, _, initial, *given in zip(*columns, strict=True):
        read.append(value := wrap(current.get(at, initial)))
        first, last = wrap(given[0]), given[-1]
        current[at] = update(value, first) if update else last if value == first else value
    lost = {at for at, is_unknown in zip(*columns[:2], strict=True) if is_unknown}
    data, unknown = np.zeros((2, len(threads)), np.uint64), np.where(threads, 0, -1)
    data[0, threads] = [each % 2**bits for each in read]
    data[1, threads] = [current[at] % 2**bits for at in columns[0]]
    unknown[threads] = [-(at in lost) for at in columns[0]]
    depends_on = inputs.dependences_in(threads)
    state = unknown if inputs.causes else None, inputs.causes, depends_on
    return Value(data[0].view(np.int64), *state), Value(data[1].view(np.int64), *state)


def _keep_first(threads: Array, keys: Array) -> Array:
    first = np.zeros_like(threads)
    first[np.flatnonzero(threads)[np.unique(keys[threads], return_index=True)[1]]] = True
    return first


def _try_to_store(
    instr: Instruction,
    machine: Machine,
    active: Array,
    address: Value,
    new: Value,
    contended: Array,
) -> list[Value]:
    """Do one pass of the loop that the compiler writes for a float or 64-bit atomic.

    The hardware serves one lane of each bank in each phase, and the others try again. A lane that
    it serves fails if an earlier phase wrote its address. Other warps are taken not to interfere.
    """
    size, spaces = count_bytes(instr.modifiers), instr.opcode.defines
    threads = np.arange(len(active))
    phase_and_bank = threads // (LINE // size) * LINE + address.data % LINE
    warp_and_address = threads // WARP << 32 | address.data & WINDOW_MASK
    served = _keep_first(_keep_first(active, phase_and_bank), warp_and_address)
    succeeds = Value(served, depends_on=address.depends_on)
    if address.causes_in(active, LINE - 1):
        succeeds = derive(served, [Value.unknown(address.causes)])
    elif contended.any():
        succeeds = add_dependences(succeeds, TIMING)
        new = select(contended, Value.unknown([Cause(f"a race at {instr.location}")]), new)
    writers = served | active & new.unknown_mask
    store_words(machine, writers, address, spaces, size, split_words(new, size), is_atomic=True)
    count = succeeds._replace(data=served.astype(np.int64))
    is_only_result = all(each.name in ("RZ", "PT") for each in instr.outputs[:-1])
    status = succeeds if is_only_result and not instr.opcode.generic else Value.known(True)
    return [count if each.kind == "register" else status for each in instr.outputs]
