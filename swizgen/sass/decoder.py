"""This module decodes a line of SASS into an instruction, by the rows of an opcode table."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from swizgen.arithmetic import Array
from swizgen.sass.lines import SourceLine, find_user_lines

_REGISTER = re.compile(r"(U?[RP](?:\d+|Z|T)|B\d+)((?:\.\w+)*)")
_ADDRESS = re.compile(r"(?:c\[(0x\w+)\]|\w*desc\[\w+\])?\[([^]]*)\]((?:\.\w+)*)")
_FLOAT = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?|[-+]INF")
_INTEGER = re.compile(r"-?0x[0-9a-f]+")
# Most instructions write their leading predicates, one register, and any carry after it.
_USUAL_OUTPUTS = re.compile("(P{0,2}(?:RP{0,2}(?!P*$)|R)?).*")

NAN_PREFIX = "NAN_"  # and then its bits, which nvdisasm does not print
_MOST_BYTES = 512  # that an instruction writes from one register on, as a wgmma does

# These say what an integer operand's suffix does to its word.
SUFFIXES: dict[str, Callable[[Array], Array]] = {
    **{f"B{k}": partial(lambda k, word: word >> 8 * k & 0xFF, k) for k in range(4)},
    **{f"X{k}": partial(np.multiply, k) for k in (4, 8, 16)},
    "H1": lambda word: word >> 16,
    "SIGN": lambda word: word >> 31 != 0,
}

Operands = tuple["Operand", ...]
Handler = TypeVar("Handler", bound=Callable[..., Any])

Control = Enum(
    "Control",
    "BRANCH INDIRECT_BRANCH CALL RETURN EXIT KILL TRAP RECONVERGE SYNC_WARP LEAVE_BARRIER JUMP",
)


class Operand(NamedTuple):
    kind: str  # register, predicate, integer, float, constant, memory, label or other
    name: str = ""
    sign: str = ""  # "-", "~", "!", or "|" for an absolute value
    suffixes: tuple[str, ...] = ()
    value: int = 0  # an integer, a float's bits, or an address's immediate offset
    terms: Operands = ()  # the registers of an address
    bank: int = 0
    size: int = 4  # in bytes

    @property
    def registers(self) -> tuple[str, ...]:
        """These are the registers that hold it, or that make up its address."""
        if self.kind not in ("register", "predicate"):
            return tuple(name for term in self.terms for name in term.registers)
        prefix, count = self.name.rstrip("0123456789"), self.size // 4
        if prefix == self.name:
            return (self.name,) * count
        return tuple(f"{prefix}{int(self.name[len(prefix) :]) + k}" for k in range(count))


def _usual_result_size(modifiers: Sequence[str]) -> int:
    if "128" in modifiers:
        return 16
    return 8 if {"64", "WIDE", "F64", "S64", "U64"} & set(modifiers) else 4


class SharedOp(NamedTuple):
    """An opcode accesses shared memory as this PTX instruction does."""

    name: str
    bytes: int  # for each lane


@dataclass(frozen=True)
class Opcode:
    """An opcode is one row of the table. The defaults describe one that has no row.

    In `dst` and `src`, P is a predicate and `?` marks an optional operand. R is a register, or
    in `src` anything but a predicate. Only an instruction that fits both is emulated.
    """

    name: str
    arch: range = range(1000)
    dst: str | None = None
    src: str | None = None
    modifiers: str = ""  # an instruction with any other is not emulated: it may mean something else
    dst_size: Callable[[Sequence[str]], int] = _usual_result_size  # in bytes, from the modifiers
    # This gives the outputs and inputs, where they are wider than a word or are implicit.
    expand: Callable[["Instruction"], tuple[Operands, Operands]] | None = None

    execute: Callable[..., Any] | None = None  # takes the instruction and its inputs' data
    masked: bool = False  # `execute` takes the active mask and Values, and tracks unknowns itself
    stateful: bool = False  # `execute` takes the machine, the active mask and Values
    floating: bool = False  # `execute` gets raw bits, and applies its operands' signs and suffixes
    suffixes: str = ""  # those that a `floating` one applies
    accepts: Callable[["Instruction"], bool] | None = None  # a further check of its operands
    numeric: bool = False  # kernels do most of their arithmetic by it, and none of their indexing
    approximate: bool = False  # `execute` may differ from the hardware in the last bit
    partial_inputs: bool = False  # it may be given a register that has not been written yet
    # These are positions of inputs that may be known only in part. Each bit of a result depends on
    # at most one bit of each `bitwise` input. Without .HI, its register is a sum of products of the
    # `polynomial` inputs, so that its low bits depend only on theirs.
    bitwise: Sequence[int] = ()
    polynomial: Sequence[int] = ()

    control: Control | None = None
    shared: Callable[[Sequence[str]], SharedOp] | None = None  # from the modifiers
    generic: bool = False  # it takes a generic address, which may point to shared memory
    unit: str | None = None  # what accesses shared memory for it, with no address for each lane
    mbarrier: bool = False
    # These are the state besides registers that it reads and that it writes: "shared", "local",
    # "global" or "barrier".
    uses: Sequence[str] = ()
    defines: Sequence[str] = ()
    # An instruction that synchronizes threads has this. It says from the modifiers whether the
    # instruction signals other threads, rather than only waits for them.
    arrives: Callable[[Sequence[str]], bool] | None = None

    @cached_property
    def signature(self) -> re.Pattern[str]:
        if self.dst is None:
            return _USUAL_OUTPUTS
        src = ".*" if self.src is None else self.src.replace("R", "[^P]")
        return re.compile(f"({self.dst}){src}".replace(" ", ""))


class OpcodeTable(list[Opcode]):
    def declare(self, names: str, **fields: Any) -> None:
        """Add a row for each name, with these fields of Opcode."""
        self.extend(Opcode(name, **fields) for name in names.split())

    def define(self, names: str, **fields: Any) -> Callable[[Handler], Handler]:
        """Return a decorator that declares rows, with the decorated function as their meaning."""

        def decorate(execute: Handler) -> Handler:
            self.declare(names, execute=execute, **fields)
            return execute

        return decorate

    def select(self, arch: int) -> dict[str, Opcode]:
        """Return the rows for one architecture, by name."""
        return {row.name: row for row in self if arch in row.arch}


@dataclass(frozen=True, eq=False)
class Instruction:
    """An instruction is one decoded line of SASS.

    >>> instr = decode("@!P0 LDS.64 R2, [R4.X8+UR5+0x10]", {})
    >>> instr.modifiers, instr.guard.sign, instr.writes, instr.reads, instr.inputs[0].value
    (('64',), '!', ('R2', 'R3'), ('R4', 'UR5'), 16)
    """

    address: int
    opcode: Opcode
    modifiers: tuple[str, ...]
    guard: Operand | None
    outputs: Operands  # registers come before predicates
    inputs: Operands
    fits_signature: bool
    lines: tuple[SourceLine, ...]  # its own, and then each line that it was inlined at
    labels: tuple[str, ...]  # its branch targets

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode.name, *self.modifiers))

    @cached_property
    def writes(self) -> tuple[str, ...]:
        return tuple(name for each in self.outputs for name in each.registers)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for each in self.inputs for name in each.registers)

    @property
    def is_external_call(self) -> bool:
        """This is true of a call to code outside the listing, such as printf."""
        is_call = self.opcode.control is Control.CALL
        return is_call and ("ABS" in self.modifiers or self.inputs[0].kind != "label")

    @property
    def control(self) -> Control | None:
        """This is how it ends its basic block, or None if it does not."""
        return None if self.is_external_call else self.opcode.control

    @cached_property
    def user_lines(self) -> tuple[SourceLine, ...]:
        """These are its lines outside the toolkit's headers, the innermost first."""
        return find_user_lines(self.lines)

    @property
    def location(self) -> str:
        """This is its source line, or its address in code with no line information."""
        return self.user_lines[0].short if self.lines else f"{self.address:#06x}"


def can_emulate(instr: Instruction) -> bool:
    """Return whether the opcode's row gives a meaning to these modifiers and operands."""
    row = instr.opcode
    has_known_modifiers = {*instr.modifiers} <= {*row.modifiers.split()}
    if not (row.execute and instr.fits_signature and has_known_modifiers):
        return False
    if row.accepts and not row.accepts(instr):
        return False
    if row.floating:
        return all(
            {*x.suffixes} <= {*row.suffixes.split()} and "~" not in x.sign for x in instr.inputs
        )
    signs = "", "-", "~", "!"
    return all(x.sign in signs and set(x.suffixes) <= SUFFIXES.keys() for x in instr.inputs)


def decode(
    text: str, rows: Mapping[str, Opcode], address: int = 0, lines: tuple[SourceLine, ...] = ()
) -> Instruction:
    """Decode a line. One that makes no sense to its row may do anything to what it names."""
    try:
        return _decode(text, rows, address, lines)
    except (LookupError, ValueError, StopIteration):
        named = (parse_operand(each[0]) for each in _REGISTER.finditer(text))
        outputs = tuple(x._replace(size=_MOST_BYTES) if x.kind == "register" else x for x in named)
        row = _undecoded(re.sub(r"^@\S+\s+|\s.*", "", text))
        return Instruction(address, row, (), None, outputs, (), False, lines, ())


def _undecoded(name: str) -> Opcode:
    return Opcode(
        name, shared=lambda _: SharedOp("unknown", 1), defines=("shared", "local", "global")
    )


def _decode(
    text: str, rows: Mapping[str, Opcode], address: int, lines: tuple[SourceLine, ...]
) -> Instruction:
    text, _, remark = text.partition('(*"')
    words = text.replace(",", " ").split()
    guard = parse_operand(words.pop(0)[1:]) if words[0].startswith("@") else None
    name, *modifiers = words[0].split(".")
    operands = tuple(map(parse_operand, words[1:]))
    labels = [each.name for each in operands if each.kind == "label"]
    labels += re.findall(r"\.L_\w+", remark) if "BRANCH_TARGETS" in remark else []

    has_address = any(each.kind == "memory" for each in operands)
    row = rows.get(name) or (_undecoded if has_address else Opcode)(name)
    kinds = "".join(map(_signature_letter, operands))
    fit = row.signature.fullmatch(kinds)
    found = fit or _USUAL_OUTPUTS.fullmatch(kinds)
    count, size = found.end(1) if found else 0, row.dst_size(modifiers)
    registers = [x._replace(size=size) for x in operands[:count] if x.kind == "register"]
    outputs = (*registers, *(x for x in operands[:count] if x.kind == "predicate"))
    instr = Instruction(
        address, row, (*modifiers,), guard, outputs, operands[count:], bool(fit), lines, (*labels,)
    )
    if fit and row.expand:
        outputs, inputs = row.expand(instr)
        return replace(instr, outputs=outputs, inputs=inputs)
    return instr


def _signature_letter(operand: Operand) -> str:
    if operand.kind == "predicate" or "SIGN" in operand.suffixes:  # `R4.SIGN` is read as one
        return "P"
    return "R" if operand.kind == "register" else "-"


@cache
def parse_operand(word: str) -> Operand:
    word = word.replace(".reuse", "")
    if _INTEGER.fullmatch(word):
        return Operand("integer", word, value=int(word, 16))
    if _FLOAT.fullmatch(word):
        with np.errstate(over="ignore"):  # it may be a double, which its row reads again
            return Operand("float", word, value=int(np.float32(word).view(np.uint32)))
    if word.startswith(NAN_PREFIX):
        return Operand("float", "nan", value=int(word.removeprefix(NAN_PREFIX), 16))
    if word.startswith("`("):
        return Operand("label", word[2:-1])
    bare = word.lstrip("-~!|")
    sign, bare = word[: len(word) - len(bare)], bare.replace("|", "")
    if found := _REGISTER.fullmatch(bare):
        kind, suffixes = "predicate" if "P" in found[1] else "register", found[2].split(".")[1:]
        return Operand(kind, found[1], sign, tuple(suffixes), size=8 if "64" in suffixes else 4)
    if found := _ADDRESS.fullmatch(bare):
        parts = list(map(parse_operand, found[2].split("+")))
        terms = tuple(each for each in parts if each.kind != "integer")
        kind, suffixes = "constant" if found[1] else "memory", found[3].split(".")[1:]
        offset, bank = sum(each.value for each in parts), int(found[1] or "0", 16)
        return Operand(kind, bare, sign, tuple(suffixes), offset, terms, bank)
    return Operand("other", word)
