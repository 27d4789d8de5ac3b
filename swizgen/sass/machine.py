"""This module holds a thread block's state: registers, special registers and constant banks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

import numpy as np

from swizgen.arch import WARP, ConstantBank, Threads
from swizgen.arithmetic import Array
from swizgen.description.access import thread_ids
from swizgen.sass.decoder import SUFFIXES, Instruction, Operand

WORD_MASK = 2**32 - 1
SHARED_WINDOW = 0x7F00_5A5A  # the high word of a generic pointer to shared memory; any would do


class Cause(NamedTuple):
    """A cause says why a value is unknown."""

    description: str  # it completes "depends on ..."
    argument: str | None = None  # the kernel argument to give, if that would make it known
    # A pointer that was not given has a made-up aligned address, and what is computed from it is
    # right for that address. That is enough for the source of a copy, and for nothing else.
    is_assumed: bool = False


Causes = frozenset[Cause]


class Value(NamedTuple):
    """A value is a register's contents. Each array has one element per thread, or one for all."""

    data: Array
    unknown_mask: Array | None = None  # the threads in which `data` means nothing
    causes: Causes = frozenset()

    @staticmethod
    def known(number: int | bool) -> "Value":
        return Value(np.array([number], bool if isinstance(number, bool) else np.int64))

    @staticmethod
    def unknown(causes: Iterable[Cause], register: str = "R") -> "Value":
        data = np.zeros(1, bool if "P" in register else np.int64)
        return Value(data, np.ones(1, bool), Causes(x._replace(is_assumed=False) for x in causes))

    def causes_in(self, threads: Array) -> Causes:
        """Return why it is unknown in any of these threads: nothing, if it is known in all."""
        if self.unknown_mask is not None and (self.unknown_mask & threads).any():
            return self.causes
        return frozenset()


Reader = Callable[[], Value]
Action = Callable[[Array], None]  # it takes the mask of the threads that reach an instruction
BankContents = Mapping[int, bytes | tuple[bytes, Cause]]  # by offset; with a cause if unknown

HARDWIRED = {name: Value.known(0) for name in ("RZ", "URZ")}
HARDWIRED |= {name: Value.known(True) for name in ("PT", "UPT")}
_UNWRITTEN = Cause("a register that was never written")
_UNSET = Cause("a constant that the driver or the host sets")


def derive(data: Array, sources: Iterable[Value]) -> Value:
    """Return `data` as a value that is known only in the threads where all `sources` are."""
    mask, causes = None, frozenset[Cause]()
    for each in sources:
        if each.unknown_mask is not None:
            mask = each.unknown_mask if mask is None else mask | each.unknown_mask
            causes |= each.causes
    return Value(data, mask, causes)


def select(mask: Array, a: Value, b: Value) -> Value:
    """Return `a` in the threads of `mask`, and `b` in the rest."""
    data = np.where(mask, a.data, b.data)
    if a.unknown_mask is None and b.unknown_mask is None:
        return Value(data)
    parts = [
        Value(data, each.unknown_mask & threads, each.causes)
        for each, threads in ((a, mask), (b, ~mask))
        if each.unknown_mask is not None and each.causes_in(threads)
    ]
    return derive(data, parts)


def sign_extend(word: Array, bits: int = 32) -> Array:
    half = 1 << bits - 1
    return ((word & 2 * half - 1) ^ half) - half


def ballot(threads: Array) -> Array:
    """Return for each thread the bit mask of its warp's lanes that are among `threads`."""
    return np.packbits(threads, bitorder="little").view("<u4").astype(np.int64).repeat(WARP)


def any_in_warp(threads: Array) -> Array:
    return np.asarray(threads.reshape(-1, WARP).any(axis=1).repeat(WARP))


@dataclass(frozen=True)
class Launch:
    """A launch is what one block is given when it starts."""

    block: Threads
    grid: Threads
    block_index: Threads
    arguments: BankContents
    literals: bytes
    offsets: ConstantBank

    @cached_property
    def special_registers(self) -> dict[str, Value]:
        ids = {name: each.astype(np.int64) for name, each in thread_ids(self.block).items()}
        bit = 1 << ids["lane"]
        masks = {"EQ": bit, "LT": bit - 1, "LE": 2 * bit - 1, "GE": 2**32 - bit}
        masks["GT"] = masks["GE"] - bit
        found = {f"SR_{name}MASK": Value(mask) for name, mask in masks.items()}
        for axis, index in zip("XYZ", self.block_index, strict=True):
            found[f"SR_TID.{axis}"] = Value(ids[f"threadIdx.{axis.lower()}"])
            found[f"SR_CTAID.{axis}"] = Value.known(index)
        found |= {"SR_LANEID": Value(ids["lane"]), "SR_SWINHI": Value.known(SHARED_WINDOW)}
        found["SR_SWINLO"] = Value.known(0)
        # The block is taken to be the first of its cluster.
        return found | {"SRZ": Value.known(0), "SR_CgaCtaId": Value.known(0)}

    def load_constant(self, bank: int, offsets: Array, size: int) -> Value:
        if bank not in self._banks:
            return Value.unknown([Cause("a value in constant memory") if bank == 3 else _UNSET])
        content, causes = self._banks[bank]
        at = (offsets[:, None] + np.arange(size)).clip(-1, len(content) - 1)
        data = (content[at] << 8 * np.arange(size)).sum(axis=1)
        found = frozenset(filter(None, causes[at].flat))
        return Value(data, causes[at].astype(bool).any(axis=1) if found else None, found)

    @cached_property
    def _banks(self) -> dict[int, tuple[Array, Array]]:
        words = {
            self.offsets.block_dim: self.block,
            self.offsets.grid_dim: self.grid,
            self.offsets.shared_window: (0, SHARED_WINDOW),
        }
        driver = {at: np.array(each, "<u4").tobytes() for at, each in words.items()}
        return {0: _fill_bank({**driver, **self.arguments}), 2: _fill_bank({0: self.literals})}


def _fill_bank(parts: BankContents) -> tuple[Array, Array]:
    """Return a bank's bytes, and why each is unknown. The last stands for all outside the bank."""
    pairs = {at: (part, None) if isinstance(part, bytes) else part for at, part in parts.items()}
    total = max(at + len(data) for at, (data, _) in pairs.items()) + 1
    content, causes = np.zeros(total, np.int64), np.empty(total, object)
    causes.fill(_UNSET)
    for at, (data, cause) in pairs.items():
        causes[at : at + len(data)].fill(cause)
        content[at : at + len(data)] = list(data)
    return content, causes


class Machine:
    """A machine holds a block's registers, and compiles instructions into actions on them.

    Each thread has its own copy of the uniform registers, since diverged lanes run in any order.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.registers = dict(HARDWIRED)
        self.alive = np.asarray(thread_ids(launch.block)["tid"] < prod(launch.block))
        self.converged = True  # every live thread is running

    def read(self, name: str) -> Value:
        return self.registers.get(name) or Value.unknown([_UNWRITTEN], name)

    def write(self, name: str, value: Value, threads: Array | None) -> None:
        """Write a register in some threads, or in all of them if `threads` is None."""
        if name not in HARDWIRED:
            whole = value if threads is None else select(threads, value, self.read(name))
            self.registers[name] = whole

    def invalidate(self, names: Iterable[str], causes: Causes, threads: Array) -> None:
        for name in names:
            self.write(name, Value.unknown(causes, name), threads)

    def compile_instruction(self, instr: Instruction, emulated: bool) -> Action:
        """Return an action that writes the results, which are unknown unless it is `emulated`."""
        names, guard = instr.writes, self.compile_operand(instr.guard) if instr.guard else None
        compute = self._compile_results(instr) if emulated else _compile_unknown_results(instr)

        def act(threads: Array) -> None:
            if guard is None:
                for name, value in zip(names, compute(threads), strict=True):
                    self.write(name, value, None if self.converged else threads)
                return
            condition = guard()
            active = threads & condition.data
            for name, value in zip(names, compute(active), strict=True):
                self.write(name, value, threads & any_in_warp(active) if name[0] == "U" else active)
            if condition.unknown_mask is not None and condition.causes_in(threads):
                self.invalidate(names, condition.causes, threads & condition.unknown_mask)

        return act

    def compile_operand(self, operand: Operand) -> Reader:
        read_plain, sign = self._compile_plain_operand(operand), operand.sign
        steps = [SUFFIXES[suffix] for suffix in operand.suffixes if suffix in SUFFIXES]
        if sign == "!" or (sign and operand.size == 8):
            steps.append(np.negative if sign == "-" else np.invert)
        elif sign:
            steps.append(partial(np.subtract, 2**32 if sign == "-" else WORD_MASK))

        def read() -> Value:
            data, unknown_mask, causes = read_plain()
            for step in steps:
                data = step(data)
            return Value(data, unknown_mask, causes)

        return read if steps else read_plain

    def compile_address(self, operand: Operand) -> Reader:
        terms = [self.compile_operand(term) for term in operand.terms]
        offset = np.array([operand.value], np.int64)

        def read() -> Value:
            values = [term() for term in terms]
            return derive(sum((each.data for each in values), offset), values)

        return read

    def _compile_plain_operand(self, operand: Operand) -> Reader:
        if operand.kind in ("register", "predicate"):
            return partial(self._read_pair if operand.size == 8 else self.read, *operand.registers)
        if operand.kind == "constant":
            load = partial(self._load_constant, operand, self.compile_address(operand))
            if any(term.name not in HARDWIRED for term in operand.terms):
                return load
            value = load()
        elif operand.kind in ("integer", "float"):
            value = Value.known(operand.value & WORD_MASK)
        else:
            special = self.launch.special_registers.get(operand.name)
            value = special or Value.unknown([Cause(operand.name)])
        return lambda: value

    def _read_pair(self, *names: str) -> Value:
        low, high = map(self.read, names)
        return derive(high.data << 32 | low.data, [low, high])

    def _load_constant(self, operand: Operand, read_offset: Reader) -> Value:
        offset = read_offset()
        found = self.launch.load_constant(operand.bank, sign_extend(offset.data), operand.size)
        return derive(found.data, [offset, found])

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
            inputs, values = [read() for read in readers], []
            if row.masked:
                results = execute(instr, active, *inputs)
            else:
                results = [derive(x, inputs) for x in execute(instr, *[x.data for x in inputs])]
            for output, (data, mask, causes) in zip(instr.outputs, results, strict=False):
                if output.kind == "predicate":
                    values.append(Value(data, mask, causes))
                else:
                    for shift in range(0, 8 * output.size, 32):
                        values.append(Value(data >> shift & WORD_MASK, mask, causes))
            return values

        return compute


def _compile_unknown_results(instr: Instruction) -> Callable[[Array], list[Value]]:
    source = f"{instr.mnemonic}, which is not emulated,"
    source = "a value loaded from memory" if instr.opcode.loads else source
    results = [Value.unknown([Cause(f"{source} at {instr.location}")], x) for x in instr.writes]
    return lambda _: results
