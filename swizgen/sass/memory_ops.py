"""This part of the opcode table has the instructions that access memory.

A function takes the machine, the active threads and an address. An input or output wider than a
word is split into words, since one may be known without the others.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from swizgen.arch import VECTOR_BYTES, WARP, WITH_TCGEN05, WORD
from swizgen.arithmetic import Array
from swizgen.sass.alu import SINCE_HOPPER
from swizgen.sass.decoder import (
    Instruction,
    OpcodeTable,
    Operand,
    Operands,
    SharedOp,
    parse_operand,
)
from swizgen.sass.launch import LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW, WINDOW_MASK
from swizgen.sass.machine import LOADED, Machine
from swizgen.sass.value import (
    TIMING,
    Cause,
    Causes,
    Value,
    add_dependences,
    derive,
    is_assumed,
    select,
    sign_extend,
)

TABLE = OpcodeTable()
declare = TABLE.declare
op = partial(TABLE.define, stateful=True)

SPACES = "shared", "local", "global"
STACK_POINTER = "R1"

_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "128": 16}
# These say how an access is cached or ordered, and not what it moves.
HINTS = """E U SYS GPU SM CTA STRONG PRIVATE CONSTANT MMIO EF EL EN LU EU NA LTC64B LTC128B LTC256B
    BYPASS"""
PLAIN = f"{' '.join(_ACCESS_BYTES)} 32 {HINTS}"


def count_bytes(modifiers: Sequence[str]) -> int:
    return max((_ACCESS_BYTES[each] for each in modifiers if each in _ACCESS_BYTES), default=WORD)


def is_read_only(instr: Instruction) -> bool:
    """Return whether a load promises that nothing writes its address during the kernel."""
    return "CONSTANT" in instr.modifiers


def _split_words(operands: Operands, size: int) -> Operands:
    wide = (x._replace(size=max(size, WORD)) if x.kind == "register" else x for x in operands)
    return tuple(
        word
        for each in wide
        for word in (map(parse_operand, each.registers) if each.size > WORD else [each])
    )


def widen_address(address: Operand) -> Operand:
    terms = (x if "U32" in x.suffixes else x._replace(size=8) for x in address.terms)
    return address._replace(terms=tuple(terms))


def expand_address(instr: Instruction) -> Operands:
    """With .E, an address has 64 bits, though its registers are not always marked so."""
    first, *rest = instr.inputs
    return widen_address(first) if "E" in instr.modifiers else first, *rest


def _expand_plain(instr: Instruction) -> tuple[Operands, Operands]:
    size = _size_of_load(instr.modifiers)
    return _split_words(instr.outputs, size), _split_words(expand_address(instr), size)


# Constant memory.


def _expand_constant_load(instr: Instruction) -> tuple[Operands, Operands]:
    [source], size = instr.inputs, count_bytes(instr.modifiers)
    words = (source._replace(value=source.value + at) for at in range(0, size, WORD))
    return _split_words(instr.outputs, size), tuple(x._replace(size=min(size, WORD)) for x in words)


@TABLE.define(
    "LDC ULDC LDCU",
    dst="R",
    src="R",
    modifiers="64 128 U8 U16 S8 S16",
    expand=_expand_constant_load,
    masked=True,
)
def _extend_loaded(instr: Instruction, _active: Array, *words: Value) -> list[Value]:
    if {"S8", "S16"}.isdisjoint(instr.modifiers):
        return list(words)
    return [derive(sign_extend(words[0].data, 8 * count_bytes(instr.modifiers)), words)]


# Loads and stores.


def split_by_space(
    spaces: Sequence[str], address: Value, active: Array
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each space that known addresses reach, the addresses within it, and the threads."""
    known = active & ~address.unknown_mask
    masks = {spaces[0]: known}
    if len(spaces) > 1:
        shared, local = (address.data >> 32 == each for each in (SHARED_WINDOW, LOCAL_WINDOW))
        masks = {"shared": known & shared, "local": known & local}
        masks["global"] = known & ~shared & ~local
    for space, threads in masks.items():
        if threads.any():
            at = address.data if space == "global" else address.data & WINDOW_MASK
            at = at + (np.arange(len(active)) << RANK_SHIFT) if space == "local" else at
            yield space, np.broadcast_to(at, active.shape), threads


def explain_load(instr: Instruction, machine: Machine, causes: Causes) -> Causes:
    """Return why a load from an unknown address is unknown. A pointer alone would not help."""
    loaded = LOADED._replace(description=f"{LOADED.description} at {instr.location}")
    found = {
        loaded._replace(input=x.input) if x.is_pointer or (x.input and x.argument) else x
        for x in causes
    }
    has_nothing = "global" in instr.opcode.uses and not machine.launch.has_global_contents
    return Causes(found | {loaded} if has_nothing and found == causes else found)


def load_words(
    instr: Instruction, machine: Machine, active: Array, address: Value, spaces: Sequence[str]
) -> list[Value]:
    size, place = count_bytes(instr.modifiers), f"at {instr.location}"
    causes = address.causes_in(active)
    unknown = Value.unknown(explain_load(instr, machine, causes)) if causes else None
    words = [unknown] * max(size // WORD, 1)
    for space, at, threads in split_by_space(spaces, address, active):
        loaded = machine.memories[space].load(at, size, threads, place, is_read_only(instr))
        if space == "global" and "STRONG" in instr.modifiers:  # another block may be writing it
            loaded = [add_dependences(each, TIMING) for each in loaded]
        words = [select(threads, x, y) if y else x for x, y in zip(loaded, words, strict=True)]
    return [add_dependences(each, address.depends_on) for each in words if each]


def store_words(
    machine: Machine,
    active: Array,
    address: Value,
    spaces: Sequence[str],
    size: int,
    words: Sequence[Value],
    is_atomic: bool = False,
) -> None:
    causes = address.causes_in(active)
    if causes and not ("global" in spaces and any(each.is_pointer for each in causes)):
        return machine.invalidate_memory(spaces, causes, permanent=False)
    for space, at, threads in split_by_space(spaces, address, active):
        memory = machine.memories[space]
        memory.depends_on |= address.dependences_in(threads)
        if space == "shared" and not is_atomic:
            words = machine.mark_races(at, size, words, threads)
        # A block's output can be of any size, so global memory keeps only what changes an input.
        memory.store(at, size, words, threads & memory.holds(at) if space == "global" else threads)
    return None


def plain_op(name: str, modifiers: Sequence[str]) -> SharedOp:
    return SharedOp(name, count_bytes(modifiers))


def _size_of_load(modifiers: Sequence[str]) -> int:
    return VECTOR_BYTES if "256" in modifiers else max(count_bytes(modifiers), WORD)


_load_op = partial(op, dst="R", src="R", modifiers=PLAIN, expand=_expand_plain)
_store_op = partial(op, dst="", src="R R", modifiers=PLAIN, expand=_expand_plain)


@_load_op("LDS", uses=["shared"], shared=partial(plain_op, "ld"))
@_load_op("LD", uses=SPACES, shared=partial(plain_op, "ld"), generic=True)
@_load_op("LDL", uses=["local"])
@_load_op("LDG", uses=["global"], dst="P? R R?", dst_size=_size_of_load)
def _load(instr: Instruction, machine: Machine, active: Array, address: Value) -> list[Value]:
    words = load_words(instr, machine, active, address, instr.opcode.uses)
    status = Value.unknown([Cause(instr.mnemonic)], "P")
    return [*_extend_loaded(instr, active, *words), status]


@_store_op("STS", defines=["shared"], shared=partial(plain_op, "st"))
@_store_op("ST", defines=SPACES, shared=partial(plain_op, "st"), generic=True)
@_store_op("STL", defines=["local"])
@_store_op("STG", defines=["global"])
def _store(
    instr: Instruction, machine: Machine, active: Array, address: Value, *words: Value
) -> list[Value]:
    size = count_bytes(instr.modifiers)
    store_words(machine, active, address, instr.opcode.defines, size, words)
    return []


@op(
    "QSPC",
    dst="P R",
    src="R",
    modifiers="E S L G D",
    expand=lambda instr: (instr.outputs, expand_address(instr)),
)
def _query_space(instr: Instruction, machine: Machine, _: Array, address: Value) -> list[Value]:
    """Test a generic address: for shared, distributed shared, local or global memory."""
    shared, local = (address.data >> 32 == each for each in (SHARED_WINDOW, LOCAL_WINDOW))
    is_own = address.data >> RANK_SHIFT & 0xFF == machine.launch.geometry.cluster_rank
    spaces = {"S": shared & is_own, "D": shared, "L": local, "G": ~shared & ~local}
    found = spaces[instr.modifiers[-1]]
    verdict = Value(found) if is_assumed(address.causes) else derive(found, [address])
    return [Value.unknown([Cause(instr.mnemonic)]), verdict]


# Matrices, textures and tensor memory.


def _count_matrices(modifiers: Sequence[str]) -> int:
    return int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1


def _matrix_op(name: str, modifiers: Sequence[str]) -> SharedOp:
    shape = "" if {"M88", "MT88"} & set(modifiers) else f".{'.'.join(modifiers[:2]).lower()}"
    name += f"{shape}.x{_count_matrices(modifiers)}{'.trans' if 'MT88' in modifiers else ''}"
    return SharedOp(name, VECTOR_BYTES)


declare(
    "LDSM",
    shared=partial(_matrix_op, "ldmatrix"),
    dst_size=lambda mods: WORD * _count_matrices(mods) * (2 if "MT1616" in mods else 1),
)


@op(
    "STSM",
    dst="",
    src="R R",
    modifiers="16 M88 MT88 2 4",
    expand=lambda instr: ((), instr.inputs[:1]),
    defines=["shared"],
    shared=partial(_matrix_op, "stmatrix"),
    arch=SINCE_HOPPER,
)
def _store_matrix(
    instr: Instruction, machine: Machine, active: Array, address: Value
) -> list[Value]:
    rows = active & (np.arange(len(active)) % WARP < 8 * _count_matrices(instr.modifiers))
    words = [Value.unknown([Cause(f"what stmatrix writes at {instr.location}")])] * 4
    store_words(machine, rows, address, ["shared"], VECTOR_BYTES, words)
    return []


def _size_of_tensor_memory_load(modifiers: Sequence[str]) -> int:
    """Return a thread's bytes, from modifiers such as 16dp256bit.x4."""
    repeats = next((int(each[1:]) for each in modifiers if each[0] == "x"), 1)
    return repeats * WORD * {"16dp256bit": 4, "16dp128bit": 2}.get("".join(modifiers[:1]), 1)


declare("TEX TLD TLD4 TXD TXQ TMML", dst="P? R R", dst_size=lambda _: 8)
declare("SULD", dst_size=lambda _: 16)
declare("SUATOM LDGMC")
declare("SUST SURED CCTL CCTLL CCTLT UCCTL UTMACCTL UTMAPF UBLKPF", dst="")
declare("LDTM", dst="R", dst_size=_size_of_tensor_memory_load, arch=WITH_TCGEN05)
