"""A block's registers, and the instructions that change them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from swizgen.arithmetic import Array
from swizgen.tracer import alu, warps
from swizgen.tracer.alu import ALL_BITS
from swizgen.tracer.effects import result_words, source_words, split, written
from swizgen.tracer.launch import Launch
from swizgen.tracer.places import where
from swizgen.tracer.sass import Instr, Operand
from swizgen.tracer.values import Cause, Causes, Value, chosen, derived, known, unknown

Reader = Callable[[], Value]

FIXED = {"RZ": known(0), "URZ": known(0), "PT": known(True), "UPT": known(True)}
_UNWRITTEN = [Cause("a register that was never written")]
_ON_FLOATS = ("F2I", "FMUL", "FSEL", "FSETP", "MUFU")
_LOADS = ("LD", "ATOM", "TEX", "TLD", "SULD", "SYNCS")

# What follows a register's name, to pick a part of it.
_PARTS: dict[str, Callable[[Array], Array]] = {
    **{f"B{k}": partial(lambda k, word: word >> 8 * k & 0xFF, k) for k in range(4)},
    **{f"X{k}": partial(np.multiply, k) for k in (4, 8, 16)},
    "H1": lambda word: word >> 16,
    "SIGN": lambda word: word >> 31 != 0,
}


def runnable(code: Sequence[Instr], labels: Mapping[str, int]) -> set[Instr]:
    """The instructions whose results are computed. A reciprocal is, only in an integer division."""
    functions = sorted((at, name) for name, at in labels.items() if not name.startswith(".L_"))
    found, writers = set(), dict[str, Instr]()
    for at, instr in enumerate(code):
        if instr.op == "MUFU" and _is_known(instr):
            source = writers.get(instr.operands[1].name)
            inside = [name for start, name in functions if start <= at][-1:]
            if (source and "RP" in source.mods) or re.search("(div|rem)_[us]16", "".join(inside)):
                found.add(instr)
        elif _is_known(instr):
            found.add(instr)
        writers |= dict.fromkeys(written(instr), instr)
    return found


def _is_known(instr: Instr) -> bool:
    if instr.op == "HFMA2":
        return _halves(instr) is not None
    function = alu.FUNCTIONS.get(instr.op) or warps.FUNCTIONS.get(instr.op)
    if not function or not function[1].issuperset(instr.mods):
        return False
    signs = ("", "|", "!") if instr.op in _ON_FLOATS else ("", "-", "~", "!")
    return all(x.sign in signs and set(x.suffixes) <= set(_PARTS) for x in split(instr)[1])


def read_by(operand: Operand, words: int = 1) -> tuple[str, ...]:
    if operand.kind in ("register", "predicate"):
        return operand.registers(2 if "64" in operand.suffixes else words)
    return tuple(name for term in operand.terms for name in read_by(term))


def inputs_of(instr: Instr) -> tuple[str, ...]:
    """Of an instruction that is run."""
    operands = enumerate(split(instr)[1])
    return tuple(name for k, each in operands for name in read_by(each, source_words(instr, k)))


class Machine:
    """Each thread has its own copy of its warp's registers, since parted lanes run in any order."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.registers = dict(FIXED)
        self.alive = launch.present
        self.whole = True  # the threads that are running are all that are alive

    def reader(self, operand: Operand, words: int = 1, size: int | None = None) -> Reader:
        """`size` is in bytes, for a constant that is narrower than a word."""
        plain, sign = self._plain_reader(operand, words, size or 4 * words), operand.sign
        changes = [_PARTS[suffix] for suffix in operand.suffixes if suffix in _PARTS]
        if sign == "!" or (sign and words == 2):
            changes.append(np.negative if sign == "-" else np.invert)
        elif sign == "|":
            changes.append(partial(np.bitwise_and, ALL_BITS >> 1))
        elif sign:
            changes.append(partial(np.subtract, ALL_BITS + (sign == "-")))

        def changed() -> Value:
            data, doubt, causes = plain()
            for change in changes:
                data = change(data)
            return Value(data, doubt, causes)

        return changed if changes else plain

    def address_reader(self, operand: Operand) -> Reader:
        terms = [self.reader(each, 2 if "64" in each.suffixes else 1) for each in operand.terms]
        start = np.array([operand.value], np.int64)

        def read() -> Value:
            values = [term() for term in terms]
            return derived(sum((each.data for each in values), start), values)

        return read

    def action(self, instr: Instr, run: bool) -> Callable[[Array], None]:
        """What the instruction does to the registers of the threads that reach it."""
        names, guard = written(instr), instr.guard and self.reader(instr.guard)
        compute = self._computer(instr) if run else None
        loads = instr.op.startswith(_LOADS)
        what = "a value loaded from memory" if loads else f"{instr.mnemonic}, which is not run,"
        lost = [unknown([Cause(f"{what} at {where(instr)}")], "P" in name) for name in names]

        def act(threads: Array) -> None:
            condition = guard() if guard else None
            active = threads if condition is None else threads & condition.data
            for name, value in zip(names, compute(active) if compute else lost, strict=True):
                lanes = threads & warps.whole_warps(active) if guard and name[0] == "U" else active
                self.write(name, value, lanes, self.whole and condition is None)
            if condition and condition.doubt is not None and condition.doubted(threads):
                self.forget(names, condition.causes, threads & condition.doubt)

        return act

    def write(self, name: str, value: Value, threads: Array, everywhere: bool = False) -> None:
        if name in FIXED:
            return
        if not everywhere:
            value = chosen(threads, value, self.get(name))
        self.registers[name] = value

    def forget(self, names: Iterable[str], causes: Causes, threads: Array) -> None:
        for name in names:
            self.write(name, unknown(causes, "P" in name), threads)

    def get(self, name: str) -> Value:
        return self.registers.get(name) or unknown(_UNWRITTEN, "P" in name)

    def _plain_reader(self, operand: Operand, words: int, size: int) -> Reader:
        if operand.kind in ("register", "predicate"):
            low, high = (partial(self.get, name) for name in operand.registers(2))
            return low if words == 1 else lambda: _joined(low(), high())
        if operand.kind == "constant":
            offset = self.address_reader(operand)

            def load() -> Value:
                at = offset()
                found = self.launch.constant(operand.bank, alu.signed(at.data), size)
                return derived(found.data, [at, found])

            if any(term.name not in FIXED for term in operand.terms):
                return load
            value = load()
        elif operand.kind in ("number", "float"):
            value = known(operand.value & ALL_BITS)
        else:
            value = self.launch.specials.get(operand.name) or unknown([Cause(operand.name)])
        return lambda: value

    def _computer(self, instr: Instr) -> Callable[[Array], list[Value]]:
        """It gives a value for each name that the instruction writes."""
        (outputs, inputs), words = split(instr), result_words(instr)
        if instr.op == "HFMA2":
            return lambda _: [known(_halves(instr) or 0)]
        if instr.op in ("LDC", "ULDC") and words == 2:  # one word may be known without the other
            halves = [self.reader(each) for each in inputs[0].halves]
            return lambda _: [half() for half in halves]
        narrow = [int(mod[1:]) // 8 for mod in instr.mods if "LDC" in instr.op]
        readers = [self.reader(x, source_words(instr, k), *narrow) for k, x in enumerate(inputs)]
        results = _results(instr)
        if instr.op == "PRMT":  # it may fill half of a register that is not yet written
            self.registers = {
                x.name: known(0) for x in inputs if x.kind == "register"
            } | self.registers
        # A function gives its register first, and an instruction may name a predicate before it.
        order = sorted(range(len(outputs)), key=lambda k: outputs[k].kind != "register")
        places = [(order.index(k), each.kind == "register") for k, each in enumerate(outputs)]

        def compute(active: Array) -> list[Value]:
            found, values = results(active, [read() for read in readers]), []
            for place, is_register in places:
                data, doubt, causes = found[place]
                parts = [data >> 32 * k & ALL_BITS for k in range(words)] if is_register else [data]
                values += [Value(part, doubt, causes) for part in parts]
            return values

        return compute


def _results(instr: Instr) -> Callable[[Array, list[Value]], list[Value]]:
    if instr.op in warps.FUNCTIONS:
        return lambda active, values: warps.FUNCTIONS[instr.op][0](instr, active, *values)
    function = alu.FUNCTIONS[instr.op][0]
    return lambda _, values: [
        derived(data, values) for data in function(instr, *[each.data for each in values])
    ]


def _joined(low: Value, high: Value) -> Value:
    return derived(high.data << 32 | low.data, [low, high])


def _halves(instr: Instr) -> int | None:
    """The compiler loads some constants as two halves, added to a product of zeros."""
    _, *zeros, high, low = [each.name for each in instr.operands] + [""] * (len(instr.operands) < 5)
    if zeros != ["RZ", "RZ"] or instr.mods not in ((), ("MMA",)):
        return None
    try:
        halves = np.array([float(low), float(high)], "<f2")
    except ValueError:
        return None
    return int(halves.view("<u4")[0])
