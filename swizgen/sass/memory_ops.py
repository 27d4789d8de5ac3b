"""This part of the opcode table has the instructions that access memory.

A function takes the machine, the active threads and an address. An input or output wider than a
word is split into words, since one may be known without the others.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from swizgen.arch import LINE, MAX_SHARED_BYTES, VECTOR_BYTES, WARP, WITH_TCGEN05, WORD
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
from swizgen.sass.machine import LOADED, Machine, join_words, split_words
from swizgen.sass.value import (
    TIMING,
    Cause,
    Causes,
    Value,
    add_dependences,
    derive,
    is_assumed,
    list_distinct,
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
_HINTS = """E U SYS GPU SM CTA STRONG PRIVATE CONSTANT MMIO EF EL EN LU EU NA LTC64B LTC128B LTC256B
    BYPASS"""
_PLAIN = f"{' '.join(_ACCESS_BYTES)} 32 {_HINTS}"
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
_ATOMIC = f"{' '.join([*_UPDATES, *_FLOATS])} CAS CAST SPIN 32 S32 64 S64 FTZ RN {_HINTS}"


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


def _widen_address(address: Operand) -> Operand:
    terms = (x if "U32" in x.suffixes else x._replace(size=8) for x in address.terms)
    return address._replace(terms=tuple(terms))


def _expand_address(instr: Instruction) -> Operands:
    """With .E, an address has 64 bits, though its registers are not always marked so."""
    first, *rest = instr.inputs
    return _widen_address(first) if "E" in instr.modifiers else first, *rest


def _expand_plain(instr: Instruction) -> tuple[Operands, Operands]:
    size = _size_of_load(instr.modifiers)
    return _split_words(instr.outputs, size), _split_words(_expand_address(instr), size)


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


def _route(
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


def _explain_load(instr: Instruction, machine: Machine, causes: Causes) -> Causes:
    """Return why a load from an unknown address is unknown. A pointer alone would not help."""
    loaded = LOADED._replace(description=f"{LOADED.description} at {instr.location}")
    found = {loaded._replace(input=x.input) if x.is_pointer else x for x in causes}
    has_nothing = "global" in instr.opcode.uses and not machine.launch.has_global_contents
    return Causes(found | {loaded} if has_nothing and found == causes else found)


def _load_words(
    instr: Instruction, machine: Machine, active: Array, address: Value, spaces: Sequence[str]
) -> list[Value]:
    size, place = count_bytes(instr.modifiers), f"at {instr.location}"
    causes = address.causes_in(active)
    unknown = Value.unknown(_explain_load(instr, machine, causes)) if causes else None
    words = [unknown] * max(size // WORD, 1)
    for space, at, threads in _route(spaces, address, active):
        loaded = machine.memories[space].load(at, size, threads, place, is_read_only(instr))
        if space == "global" and "STRONG" in instr.modifiers:  # another block may be writing it
            loaded = [add_dependences(each, TIMING) for each in loaded]
        words = [select(threads, x, y) if y else x for x, y in zip(loaded, words, strict=True)]
    return [add_dependences(each, address.depends_on) for each in words if each]


def _store_words(
    machine: Machine,
    active: Array,
    address: Value,
    spaces: Sequence[str],
    size: int,
    words: Sequence[Value],
) -> None:
    causes = address.causes_in(active)
    if causes and not ("global" in spaces and any(each.is_pointer for each in causes)):
        return machine.invalidate_memory(spaces, causes, for_good=False)
    for space, at, threads in _route(spaces, address, active):
        memory = machine.memories[space]
        memory.depends_on |= address.dependences_in(threads)
        # A block's output can be of any size, so global memory keeps only what changes an input.
        memory.store(at, size, words, threads & memory.holds(at) if space == "global" else threads)
    return None


def _plain_op(name: str, modifiers: Sequence[str]) -> SharedOp:
    return SharedOp(name, count_bytes(modifiers))


def _size_of_load(modifiers: Sequence[str]) -> int:
    return VECTOR_BYTES if "256" in modifiers else max(count_bytes(modifiers), WORD)


_load_op = partial(op, dst="R", src="R", modifiers=_PLAIN, expand=_expand_plain)
_store_op = partial(op, dst="", src="R R", modifiers=_PLAIN, expand=_expand_plain)


@_load_op("LDS", uses=["shared"], shared=partial(_plain_op, "ld"))
@_load_op("LD", uses=SPACES, shared=partial(_plain_op, "ld"), generic=True)
@_load_op("LDL", uses=["local"])
@_load_op("LDG", uses=["global"], dst="P? R R?", dst_size=_size_of_load)
def _load(instr: Instruction, machine: Machine, active: Array, address: Value) -> list[Value]:
    words = _load_words(instr, machine, active, address, instr.opcode.uses)
    status = Value.unknown([Cause(instr.mnemonic)], "P")
    return [*_extend_loaded(instr, active, *words), status]


@_store_op("STS", defines=["shared"], shared=partial(_plain_op, "st"))
@_store_op("ST", defines=SPACES, shared=partial(_plain_op, "st"), generic=True)
@_store_op("STL", defines=["local"])
@_store_op("STG", defines=["global"])
def _store(
    instr: Instruction, machine: Machine, active: Array, address: Value, *words: Value
) -> list[Value]:
    size = count_bytes(instr.modifiers)
    _store_words(machine, active, address, instr.opcode.defines, size, words)
    return []


@op(
    "QSPC",
    dst="P R",
    src="R",
    modifiers="E S L G D",
    expand=lambda instr: (instr.outputs, _expand_address(instr)),
)
def _query_space(instr: Instruction, machine: Machine, _: Array, address: Value) -> list[Value]:
    """Test a generic address: for shared, distributed shared, local or global memory."""
    shared, local = (address.data >> 32 == each for each in (SHARED_WINDOW, LOCAL_WINDOW))
    is_own = address.data >> RANK_SHIFT & 0xFF == machine.launch.geometry.cluster_rank
    spaces = {"S": shared & is_own, "D": shared, "L": local, "G": ~shared & ~local}
    found = spaces[instr.modifiers[-1]]
    verdict = Value(found) if is_assumed(address.causes) else derive(found, [address])
    return [Value.unknown([Cause(instr.mnemonic)]), verdict]


# Atomics.


def _atomic_op(modifiers: Sequence[str]) -> SharedOp:
    name = next((each for each in modifiers if each != "E"), "add")
    return _plain_op(f"atom.{name.lower()}", modifiers)


def _expand_atomic(instr: Instruction) -> tuple[Operands, Operands]:
    (address, *data), size = _expand_address(instr), max(count_bytes(instr.modifiers), WORD)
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
    old = join_words(_load_words(instr, machine, active, address, spaces))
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
    _store_words(machine, active, address, spaces, size, split_words(stored, size))
    results = {"register": returned, "predicate": Value.known(True)}
    return [results[each.kind] for each in instr.outputs]


def _find_contention(
    machine: Machine, active: Array, address: Value, spaces: Sequence[str]
) -> Array:
    """Return the threads whose address another warp, or another block, may update first."""
    contended = np.zeros_like(active)
    for space, at, threads in _route(spaces, address, active):
        if space == "shared":
            pairs = list(
                zip(at[threads].tolist(), (np.flatnonzero(threads) // WARP).tolist(), strict=True)
            )
            users = machine.atomic_warps
            shared = {each for each, warp in pairs if users.setdefault(each, warp) != warp}
            contended[threads] = [each in shared for each, _ in pairs]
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
    keys = threads // (LINE // size) * LINE + address.data % LINE
    served = _keep_first(
        _keep_first(active, keys), threads // WARP << 32 | address.data & WINDOW_MASK
    )
    succeeds = Value(served, depends_on=address.depends_on)
    if address.causes_in(active, LINE - 1):
        succeeds = derive(served, [Value.unknown(address.causes)])
    elif contended.any():
        succeeds = add_dependences(succeeds, TIMING)
        new = select(contended, Value.unknown([Cause(f"a race at {instr.location}")]), new)
    _store_words(
        machine, served | active & new.unknown_mask, address, spaces, size, split_words(new, size)
    )
    count = succeeds._replace(data=served.astype(np.int64))
    is_only_result = all(each.name in ("RZ", "PT") for each in instr.outputs[:-1])
    status = succeeds if is_only_result and not instr.opcode.generic else Value.known(True)
    return [count if each.kind == "register" else status for each in instr.outputs]


# Matrices and asynchronous copies. A copy is made at once, since no thread may look sooner.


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
    _store_words(machine, rows, address, ["shared"], VECTOR_BYTES, words)
    return []


def _async_copy_op(modifiers: Sequence[str]) -> SharedOp:
    return _plain_op("cp.async.cg" if "BYPASS" in modifiers else "cp.async.ca", modifiers)


def _expand_async_copy(instr: Instruction) -> tuple[Operands, Operands]:
    target, source, *reads = instr.inputs
    return (), (target, _widen_address(source), *(reads or [parse_operand("PT")]))


@op(
    "LDGSTS",
    dst="",
    src="R R P?",
    modifiers=f"{_PLAIN} ZFILL",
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
    for k, word in enumerate(_load_words(instr, machine, active, source, ["global"])):
        mask = (1 << 8 * (kept - WORD * k).clip(0, WORD)) - 1
        word = select(reads.data & active, word._replace(data=word.data & mask), Value.known(0))
        words.append(derive(word.data, [word, reads]) if reads.causes else word)
    words = [add_dependences(each, reads.depends_on) for each in words]
    _store_words(machine, active, target, ["shared"], size, words)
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
    return (), (target, _widen_address(source), vectors)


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
            words = [Value.unknown(_explain_load(instr, machine, causes) or [loaded])] * 4
        else:
            place = f"at {instr.location}"
            words = machine.memories["global"].load(start + offsets, VECTOR_BYTES, every, place)
        shared.store((to & WINDOW_MASK) + offsets, VECTOR_BYTES, words, every)
    return []


def _expand_tensor_copy(instr: Instruction) -> tuple[Operands, Operands]:
    """The register after the target's has the address of the mbarrier."""
    target = instr.inputs[0]
    return (), (target, parse_operand(_widen_address(target).registers[-1]))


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
    """The box is in a map, but is no larger than its mbarrier expects, nor reaches it."""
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


def _size_of_tensor_memory_load(modifiers: Sequence[str]) -> int:
    """Return a thread's bytes, from modifiers such as 16dp256bit.x4."""
    repeats = next((int(each[1:]) for each in modifiers if each[0] == "x"), 1)
    return repeats * WORD * {"16dp256bit": 4, "16dp128bit": 2}.get("".join(modifiers[:1]), 1)


declare("TEX TLD TLD4 TXD TXQ TMML", dst="P? R R", dst_size=lambda _: 8)
declare("SULD", dst_size=lambda _: 16)
declare("SUATOM LDGMC")
declare("SUST SURED CCTL CCTLL CCTLT UCCTL UTMACCTL UTMAPF UBLKPF", dst="")
declare("UTMASTG UTMAREDG", unit="TMA", arch=SINCE_HOPPER)
declare("UBLKRED", unit="TMA", defines=["shared"], arch=SINCE_HOPPER)
declare("UTCHMMA UTCIMMA UTCQMMA UTCOMMA UTCCP", dst="", unit="tcgen05", arch=WITH_TCGEN05)
declare("LDTM", dst="R", dst_size=_size_of_tensor_memory_load, arch=WITH_TCGEN05)
declare("UGETNEXTWORKID", dst="", unit="clusterlaunchcontrol", defines=["shared"])
declare("STAS", unit="st.async", defines=["shared"], arch=SINCE_HOPPER)
declare("REDAS", unit="red.async", defines=["shared"], arch=SINCE_HOPPER)
