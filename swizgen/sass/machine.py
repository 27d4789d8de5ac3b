"""This module holds a thread block's state, and compiles instructions into actions on it."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, reduce
from itertools import product
from math import prod

import numpy as np

from swizgen.arch import MAX_SHARED_BYTES, WARP
from swizgen.arithmetic import Array
from swizgen.description.access import thread_ids
from swizgen.sass.barriers import Barriers
from swizgen.sass.decoder import SUFFIXES, Instruction, Operand, can_emulate
from swizgen.sass.launch import Launch
from swizgen.sass.memory import Memory
from swizgen.sass.value import (
    APPROXIMATION,
    TIMING,
    WORD_MASK,
    Cause,
    Causes,
    Value,
    add_dependences,
    any_in_warp,
    depend_on_choice,
    derive,
    drop_pointers,
    is_assumed,
    select,
    sign_extend,
    spread_upward,
)

Reader = Callable[[], Value]
Action = Callable[[Array], None]  # it takes the mask of the threads that reach an instruction

HARDWIRED = {name: Value.known(0) for name in ("RZ", "URZ")}
HARDWIRED |= {name: Value.known(True) for name in ("PT", "UPT")}
LOADED = Cause("a value loaded from memory")
UNWRITTEN = Cause("a register that was never written")
_ABSORBING = {"AND": False, "OR": True}  # the predicate that decides a comparison by itself


class Machine:
    """A machine is a block's registers, memories and barriers.

    Each thread has its own copy of the uniform registers, since diverged lanes run in any order.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch, block = launch, launch.geometry.block
        self.registers = dict(HARDWIRED)
        self.alive = np.asarray(thread_ids(block)["tid"] < prod(block))
        self.converged = True  # every live thread is running
        self.barriers = Barriers(len(self.alive))
        self.memories = {
            "shared": Memory(launch.shared, Cause("uninitialized shared memory")),
            "local": Memory([], Cause("uninitialized local memory")),
            "global": Memory(launch.buffers, LOADED),
        }
        self.atomic_warps: dict[int, int] = {}  # the first to use each shared address atomically
        self.contended = set[int]()  # the shared addresses that several warps use atomically
        # Each byte's last store is kept as WARP times its barrier epoch, plus its warp's number.
        self._writers = np.full(MAX_SHARED_BYTES, -1)
        self._bank = cache(launch.create_bank)
        self._load_fixed_constant = cache(self._load_fixed_constant)  # type: ignore[method-assign]

    def read(self, name: str) -> Value:
        return self.registers.get(name) or Value.unknown([UNWRITTEN], name)

    def write(self, name: str, value: Value, threads: Array | None) -> None:
        """Write a register in some threads, or in all of them if `threads` is None."""
        if name not in HARDWIRED:
            whole = value if threads is None else select(threads, value, self.read(name))
            self.registers[name] = whole

    def invalidate(self, names: Iterable[str], causes: Causes, threads: Array | None) -> None:
        unknown = {kind: Value.unknown(drop_pointers(causes), kind) for kind in "RP"}
        for name in names:
            self.write(name, unknown["P" if "P" in name else "R"], threads)

    def invalidate_memory(self, spaces: Iterable[str], causes: Causes, permanent: bool) -> None:
        for space in self.memories.keys() & set(spaces):
            self.memories[space].invalidate_all(causes, permanent)

    def mark_races(
        self, addresses: Array, size: int, words: Sequence[Value], threads: Array
    ) -> Sequence[Value]:
        """Mark the words of a store that changes what another warp wrote since any barrier."""
        at, warps = addresses[threads] % MAX_SHARED_BYTES, np.flatnonzero(threads) // WARP
        before, now = self._writers[at], self.barriers.epoch * WARP + warps
        self._writers[at] = now
        if not ((before // WARP == self.barriers.epoch) & (before != now)).any():
            return words
        old, mask = self.memories["shared"].load(addresses, size, threads), 256 ** min(size, 4) - 1
        is_same = all(
            not ((x.data ^ y.data) & mask)[threads].any() for x, y in zip(old, words, strict=True)
        )
        return words if is_same else [add_dependences(each, TIMING) for each in words]

    def skip_effects(self, instr: Instruction, causes: Causes, threads: Array) -> None:
        """Allow for an instruction that writes memory or a barrier, and may or may not have run."""
        row = instr.opcode
        if row.arrives:  # the order of the other threads' stores is lost with it
            if any(each.kind == "predicate" and each.name != "PT" for each in instr.inputs):
                self.barriers.result = select(threads, Value.unknown(causes), self.barriers.result)
            if row.arrives(instr.modifiers) and not self.converged:
                self.invalidate_memory(row.defines, causes, permanent=True)
        elif row.execute and can_emulate(instr):
            data = (Value.unknown(causes, each.kind[0].upper()) for each in instr.inputs[1:])
            row.execute(instr, self, threads, self.compile_operand(instr.inputs[0])(), *data)
        else:
            self.invalidate_memory(row.defines, causes, permanent=False)

    def compile_opaque(self, instr: Instruction) -> Action:
        """Return an action that only makes the results unknown."""
        causes = Causes([Cause(f"{instr.mnemonic} at {instr.location}")])
        return lambda threads: self.invalidate(
            instr.writes, causes, None if self.converged else threads
        )

    def compile_instruction(self, instr: Instruction, is_approximate: bool = False) -> Action:
        """Return an action that writes the results, which are unknown unless it is emulated."""
        names, guard = instr.writes, self.compile_operand(instr.guard) if instr.guard else None
        compute = (
            self._compile_results(instr) if can_emulate(instr) else self._compile_unknown(instr)
        )

        def act_unguarded(threads: Array) -> None:
            for name, value in zip(names, compute(threads), strict=True):
                value = add_dependences(value, APPROXIMATION) if is_approximate else value
                self.write(name, value, None if self.converged else threads)

        def act(threads: Array) -> None:
            assert guard is not None
            condition = guard()
            active, depends_on = threads & condition.data, condition.dependences_in(threads)
            if causes := condition.causes_in(threads):
                active &= ~condition.unknown_mask
            if active.any():
                for name, value in zip(names, compute(active), strict=True):
                    value = add_dependences(value, APPROXIMATION) if is_approximate else value
                    writers = threads & any_in_warp(active) if "U" in name else active
                    self.write(name, value, writers)
            if depends_on:
                self.add_dependences([*names, *instr.opcode.defines], depends_on, threads)
            if causes:
                self.invalidate(names, causes, threads & condition.unknown_mask)
                if instr.opcode.defines:
                    self.skip_effects(instr, causes, threads & condition.unknown_mask)

        return act if guard else act_unguarded

    def add_dependences(self, names: Iterable[str], depends_on: int, threads: Array) -> None:
        """Mark registers and memories as having been written, or not, according to some data."""
        more = depends_on if self.converged else np.where(threads, depends_on, 0)
        for name in names:
            if name in self.memories:
                self.memories[name].depends_on |= depends_on
            elif name in self.registers:
                self.write(name, add_dependences(self.registers[name], more), None)

    def compile_operand(self, operand: Operand) -> Reader:
        read_plain, sign = self._compile_plain_operand(operand), operand.sign
        fields = [SUFFIXES[suffix] for suffix in operand.suffixes if suffix in SUFFIXES]
        apply_sign: Callable[[Array], Array] | None = None
        if sign == "!" or (sign and operand.size == 8):
            apply_sign = np.negative if sign == "-" else np.invert
        elif sign:
            apply_sign = partial(np.subtract, 2**32 if sign == "-" else WORD_MASK)

        def read() -> Value:
            data, bits, causes, depends_on = read_plain()
            for field in fields:
                data = field(data)
                bits = None if bits is None else field(bits & WORD_MASK).astype(np.int64)
            if bits is not None and sign == "-":
                bits = spread_upward(bits)
            return Value(apply_sign(data) if apply_sign else data, bits, causes, depends_on)

        return read if fields or sign else read_plain

    def compile_address(self, operand: Operand) -> Reader:
        terms = [self.compile_operand(term) for term in operand.terms]
        offset = np.array([operand.value], np.int64)

        def read() -> Value:
            values = [term() for term in terms]
            total = derive(sum((each.data for each in values), offset), values)
            if total.unknown_bits is None:
                return total
            bits = (spread_upward(x.unknown_bits) for x in values if x.unknown_bits is not None)
            return total._replace(unknown_bits=reduce(operator.or_, bits))

        return read

    def _compile_plain_operand(self, operand: Operand) -> Reader:
        if operand.kind in ("register", "predicate"):
            return partial(self._read_pair if operand.size == 8 else self.read, *operand.registers)
        if operand.kind == "memory":
            return self.compile_address(operand)
        if operand.kind == "constant":
            if any(term.name not in HARDWIRED for term in operand.terms):
                return partial(self._load_constant, operand, self.compile_address(operand))
            value = self._load_fixed_constant(operand.bank, operand.value, operand.size)
        elif operand.kind in ("integer", "float"):
            signed = (operand.value + 2**63) % 2**64 - 2**63
            value = Value.known(signed if operand.size == 8 else signed & WORD_MASK)
        else:
            special = self.launch.special_registers.get(operand.name)
            value = special or Value.unknown([Cause(operand.name)])
        return lambda: value

    def _read_pair(self, *names: str) -> Value:
        return merge_words([self.read(name) for name in names])

    def _load_fixed_constant(self, bank: int, offset: int, size: int) -> Value:
        return merge_words(self._bank(bank).load(np.array([offset]), size, np.ones(1, bool)))

    def _load_constant(self, operand: Operand, read_offset: Reader) -> Value:
        offset = read_offset()
        # Threads that do not run it may hold any offset, so each keeps its own unknown bits.
        words = self._bank(operand.bank).load(sign_extend(offset.data), operand.size, self.alive)
        return depend_on_choice(merge_words(words), offset)

    def _compile_results(self, instr: Instruction) -> Callable[[Array], list[Value]]:
        """Return a function that computes a value for each register that the instruction writes."""
        row, execute = instr.opcode, instr.opcode.execute
        readers = [
            self._compile_plain_operand(each)
            if row.floating and each.kind != "predicate"
            else self.compile_operand(each)
            for each in instr.inputs
        ]
        assert execute is not None
        if row.partial_inputs:
            for name in instr.reads:
                self.registers.setdefault(name, Value.known(0))

        def compute(active: Array) -> list[Value]:
            inputs, values = [read() for read in readers], list[Value]()
            if row.stateful:
                results = execute(instr, self, active, *inputs)
            elif row.masked:
                results = execute(instr, active, *inputs)
            else:
                results = _evaluate(instr, inputs)
            for output, result in zip(instr.outputs, results, strict=False):
                is_predicate = output.kind == "predicate"
                values += [result] if is_predicate else split_words(result, output.size)
            return values

        return compute

    def _compile_unknown(self, instr: Instruction) -> Callable[[Array], list[Value]]:
        row, source = instr.opcode, f"{instr.mnemonic}, which is not emulated,"
        causes = Causes([Cause(f"{source} at {instr.location}")])
        results = [Value.unknown(causes, name) for name in instr.writes]

        def compute(_: Array) -> list[Value]:
            self.invalidate_memory(row.defines, causes, permanent=row.arrives is not None)
            return results

        return compute


def merge_words(words: Sequence[Value]) -> Value:
    """Return one word as it is, or two as a value of 64 bits."""
    if len(words) == 1:
        return words[0]
    low, high = words
    both = derive(high.data << 32 | low.data, words)
    if both.unknown_bits is None:
        return both
    bits = [
        (word.unknown_bits & WORD_MASK) << shift
        for word, shift in ((low, 0), (high, 32))
        if word.unknown_bits is not None
    ]
    return both._replace(unknown_bits=reduce(operator.or_, bits))


def split_words(value: Value, size: int) -> list[Value]:
    data, bits = value[:2]
    if size <= 4:
        return [Value(data & WORD_MASK, None if bits is None else bits & WORD_MASK, *value[2:])]
    return [
        Value(data >> at & WORD_MASK, None if bits is None else bits >> at & WORD_MASK, *value[2:])
        for at in range(0, 8 * size, 32)
    ]


def _evaluate(instr: Instruction, inputs: list[Value]) -> list[Value]:
    """Execute an instruction that each thread does alone, and find its results' unknown bits."""
    row, execute = instr.opcode, instr.opcode.execute
    assert execute is not None
    data, unknown = [each.data for each in inputs], derive(inputs[0].data, inputs)
    if unknown.unknown_bits is None:
        return [Value(each, None, *unknown[2:]) for each in execute(instr, *data)]
    if is_assumed(unknown.causes):
        return [Value(each, *unknown[1:]) for each in execute(instr, *data)]
    is_polynomial = "HI" not in instr.modifiers
    followed = {*row.bitwise, *(row.polynomial if is_polynomial else ())}
    opaque = derive(unknown.data, (x for k, x in enumerate(inputs) if k not in followed))
    deciding = _find_deciding_predicate(instr, inputs)
    if opaque.unknown_mask.all() and deciding is None:
        return [Value.unknown(unknown.causes, each.name) for each in instr.outputs]

    results = execute(instr, *data)
    bits = _find_unknown_bits(instr, inputs, followed, results)
    if opaque.unknown_bits is not None:
        bits = [each | opaque.unknown_bits for each in bits]
    if deciding is not None:
        bits = [np.where(deciding, 0, each) for each in bits]
    return [
        Value(result, each, *unknown[2:])
        if each.any()
        else Value(result, depends_on=unknown.depends_on)
        for result, each in zip(results, bits, strict=True)
    ]


def _find_deciding_predicate(instr: Instruction, inputs: list[Value]) -> Array | None:
    """Return the threads in which a comparison is ANDed with false, or ORed with true."""
    absorbing = [_ABSORBING[each] for each in instr.modifiers if each in _ABSORBING]
    predicates = [
        x for x, each in zip(inputs, instr.inputs, strict=True) if each.kind == "predicate"
    ]
    if not absorbing or not predicates or any(x.kind != "predicate" for x in instr.outputs):
        return None
    deciding = (predicates[0].data == absorbing[0]) & ~predicates[0].unknown_mask
    return deciding if deciding.any() else None


def _find_unknown_bits(
    instr: Instruction, inputs: list[Value], followed: set[int], results: Sequence[Array]
) -> list[Array]:
    """Return the bits of each result that change when unknown bits of the followed inputs do.

    A bitwise result needs each input's unknown bits tried as zeros and as ones. A polynomial is
    linear in each input, so flipping their lowest unknown bits shows the lowest that can change.
    """
    row, choices = instr.opcode, []
    assert row.execute is not None
    for k, (data, bits, *_) in enumerate(inputs):
        if k not in followed or bits is None:
            choices.append([data])
        elif data.dtype == bool:
            choices.append([data, data ^ (bits != 0)])
        else:
            bits = bits & WORD_MASK if instr.inputs[k].size <= 4 else bits
            choices.append([data, data ^ (bits if k in row.bitwise else bits & -bits)])
    changed = [np.zeros(1, np.int64) for _ in results]
    for corner in list(product(*choices))[1:]:
        others = row.execute(instr, *corner)
        changed = [x | (a ^ b) for x, a, b in zip(changed, results, others, strict=True)]
    if results[0].dtype != bool:  # a carry or a test for zero depends on the whole of it
        is_unknown = derive(results[0], inputs).unknown_mask if row.polynomial else changed[0] != 0
        first = spread_upward(changed[0]) if row.polynomial else changed[0]
        first = first & WORD_MASK if instr.outputs[0].size <= 4 else first
        return [first, *(np.where(is_unknown, -1, 0) for _ in results[1:])]
    return changed
