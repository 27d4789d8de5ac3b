"""The instructions in which a warp's lanes see one another. `active` is the lanes that run one."""

from collections.abc import Callable

import numpy as np

from swizgen.arch import WARP
from swizgen.arithmetic import Array
from swizgen.tracer.alu import ALL_BITS, signed
from swizgen.tracer.sass import Instr
from swizgen.tracer.values import Cause, Value, chosen, derived

LANES = np.arange(WARP)


def ballot(threads: Array) -> Array:
    """For each thread, its warp's lanes among `threads`, as bits."""
    return np.packbits(threads, bitorder="little").view("<u4").astype(np.int64).repeat(WARP)


def whole_warps(threads: Array) -> Array:
    return np.asarray(threads.reshape(-1, WARP).any(axis=1).repeat(WARP))


def _by_warp(values: Array, active: Array) -> Array:
    return np.broadcast_to(values, active.shape).reshape(-1, WARP)


def _pooled(data: Array, source: Value, active: Array) -> Value:
    """One lane's doubt is its whole warp's."""
    if source.doubt is None or not source.doubted(active):
        return Value(data)
    return Value(data, whole_warps(source.doubt & active), source.causes)


def _shuffle(instr: Instr, active: Array, value: Value, step: Value, limit: Value) -> list[Value]:
    threads, mode = np.arange(len(active)), instr.mods[0]
    lane, by, segment = threads % WARP, step.data % WARP, limit.data >> 8 & WARP - 1
    first = lane & segment
    last = first | limit.data & WARP - 1 & ~segment
    source = {"UP": lane - by, "DOWN": lane + by, "BFLY": lane ^ by, "IDX": first | by & ~segment}
    valid = source[mode] >= last if mode == "UP" else source[mode] <= last
    origins = threads - lane + np.where(valid, source[mode], lane)
    data = np.broadcast_to(value.data, active.shape)[origins]
    doubts = [step, limit]
    if value.doubt is not None:
        doubts.append(
            Value(data, np.broadcast_to(value.doubt, active.shape)[origins], value.causes)
        )
    if (absent := active & ~active[origins]).any():
        doubts.append(Value(data, absent, frozenset([Cause("a shuffle from an inactive lane")])))
    return [derived(data, doubts), derived(valid, [step, limit])]


def _vote(instr: Instr, active: Array, value: Value) -> list[Value]:
    ayes, all_of_them = ballot(active & value.data), ballot(active)
    some, every = ayes != 0, ayes == all_of_them
    verdict = {"ANY": some, "ALL": every, "EQ": every | ~some}[instr.mods[0]]
    results = [ayes, verdict] if instr.operands[0].kind == "register" else [verdict]
    return [_pooled(each, value, active) for each in results]


def _to_uniform(_: Instr, active: Array, value: Value) -> list[Value]:
    first = active.reshape(-1, WARP).argmax(axis=1)[:, None]
    data = np.take_along_axis(_by_warp(value.data, active), first, axis=1).repeat(WARP)
    return [_pooled(data, value, active), Value(np.zeros(1, bool))]


def _elect(_: Instr, active: Array, willing: Value) -> list[Value]:
    """The lowest lane."""
    first = (active & willing.data).reshape(-1, WARP).argmax(axis=1).repeat(WARP)
    is_elected = (np.arange(len(active)) % WARP == first) & willing.data
    return [_pooled(each, willing, active) for each in (first, is_elected)]


def _reduce(instr: Instr, active: Array, value: Value) -> list[Value]:
    kinds: dict[str, tuple[np.ufunc, int]] = {"SUM": (np.add, 0), "OR": (np.bitwise_or, 0)}
    kinds |= {
        "XOR": (np.bitwise_xor, 0),
        "MIN": (np.minimum, ALL_BITS),
        "MAX": (np.maximum, -ALL_BITS),
    }
    function, neutral = kinds.get("".join(instr.mods[:1]), (np.bitwise_and, ALL_BITS))
    words = np.where(active, signed(value.data) if "S32" in instr.mods else value.data, neutral)
    return [_pooled(function.reduce(_by_warp(words, active), axis=1).repeat(WARP), value, active)]


def _match(_: Instr, active: Array, value: Value) -> list[Value]:
    words = _by_warp(value.data, active)
    same = (words[:, :, None] == words[:, None, :]) & active.reshape(-1, 1, WARP)
    return [_pooled((same << LANES).sum(axis=2).ravel(), value, active)]


def _select(_: Instr, _active: Array, a: Value, b: Value, first: Value) -> list[Value]:
    """It is here because what it passes over need not be known."""
    picked = chosen(first.data, a, b)
    return [derived(picked.data, [picked, first])]


FUNCTIONS: dict[str, tuple[Callable[..., list[Value]], set[str]]] = {
    "SHFL": (_shuffle, {"UP", "DOWN", "BFLY", "IDX"}),
    "VOTE": (_vote, {"ANY", "ALL", "EQ"}),
    "VOTEU": (_vote, {"ANY", "ALL", "EQ"}),
    "R2UR": (_to_uniform, set()),
    "ELECT": (_elect, set()),
    "REDUX": (_reduce, {"SUM", "OR", "XOR", "MIN", "MAX", "S32"}),
    "MATCH": (_match, {"ANY", "U64"}),
    "SEL": (_select, set()),
    "FSEL": (_select, set()),
    "USEL": (_select, set()),
    "BMOV": (lambda _, active, value: [value], {"32", "CLEAR"}),
    "BSSY": (lambda _, active, *label: [Value(ballot(active))], set()),
}
