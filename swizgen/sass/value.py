"""This module has the emulator's values, which track which of their bits are known, and why not."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from swizgen.arch import WARP
from swizgen.arithmetic import Array

WORD_MASK = 2**32 - 1

# A known value may still be one of several that the GPU could compute. Its dependences are a bit
# set, for all threads or for each: these two bits, and above them one for each input.
Dependences = Array | int
TIMING, APPROXIMATION, FIRST_INPUT = 1, 2, 4


class Cause(NamedTuple):
    """A cause says why a value is unknown."""

    description: str  # it completes "depends on ..."
    argument: str | None = None  # the kernel argument to give, if that would make it known
    # A pointer that was not given has a made-up aligned address, and what is computed from it is
    # right for that address. That is enough for the source of a copy, and for nothing else.
    is_assumed: bool = False
    input: str | None = None  # the input to give, if that would make it known
    is_pointer: bool = False  # the value points into global memory that has no input


Causes = frozenset[Cause]


class Value(NamedTuple):
    """A value is a register's contents. Each array has one element per thread, or one for all.

    >>> index = Value(np.array([4, 8]), np.array([0, 0xFF80]), Causes([Cause("a load")]))
    >>> index.causes_in(np.array([True, False])), index.unknown_mask
    (frozenset(), array([False,  True]))
    """

    data: Array
    unknown_bits: Array | None = None  # the bits of `data` that mean nothing
    causes: Causes = frozenset()
    depends_on: Dependences = 0

    @staticmethod
    def known(number: int | bool) -> "Value":
        return Value(np.array([number], bool if isinstance(number, bool) else np.int64))

    @staticmethod
    def unknown(causes: Iterable[Cause], register: str = "R") -> "Value":
        data = np.zeros(1, bool if "P" in register else np.int64)
        return Value(data, np.full(1, -1), drop_assumptions(causes))

    @property
    def unknown_mask(self) -> Array:
        """These are the threads in which any bit is unknown."""
        return np.zeros(1, bool) if self.unknown_bits is None else self.unknown_bits != 0

    @property
    def unknown_or_zero(self) -> Array | int:
        return 0 if self.unknown_bits is None else self.unknown_bits

    def causes_in(self, threads: Array, bits: int = -1) -> Causes:
        """Return why any of these bits is unknown in these threads: nothing, if all are known."""
        unknown = self.unknown_bits
        if unknown is not None and np.logical_and(unknown & bits, threads).any():
            return self.causes
        return frozenset()

    def dependences_in(self, threads: Array) -> int:
        if isinstance(self.depends_on, int):
            return self.depends_on
        return int(np.bitwise_or.reduce(np.where(threads, self.depends_on, 0)))


def drop_assumptions(causes: Iterable[Cause]) -> Causes:
    """Return the causes for a value that is not right even for the assumed pointers."""
    return Causes(each._replace(is_assumed=False) if each.is_assumed else each for each in causes)


def drop_pointers(causes: Iterable[Cause]) -> Causes:
    """Return the causes for what an unknown value chose, which may point anywhere."""
    return drop_assumptions(each._replace(is_pointer=False) for each in causes)


def is_assumed(causes: Causes) -> bool:
    return all(each.is_assumed for each in causes)


def derive(data: Array, sources: Iterable[Value]) -> Value:
    """Return `data` as a value that is known only in the threads where all `sources` are."""
    bits, causes = None, frozenset[Cause]()
    depends_on: Dependences = 0
    for each in sources:
        depends_on = depends_on | each.depends_on
        if each.unknown_bits is not None:
            bits = each.unknown_bits if bits is None else bits | each.unknown_bits
            causes |= each.causes
    return Value(data, None if bits is None else np.where(bits, -1, 0), causes, depends_on)


def add_dependences(value: Value, more: Dependences) -> Value:
    return Value(value.data, value.unknown_bits, value.causes, value.depends_on | more)


def select(mask: Array, a: Value, b: Value) -> Value:
    """Return `a` in the threads of `mask`, and `b` in the rest."""
    data, depends_on = np.where(mask, a.data, b.data), a.depends_on
    if depends_on is not b.depends_on:
        each = np.where(mask, a.depends_on, b.depends_on)
        depends_on = int(each[0]) if (each == each[0]).all() else each
    if a.unknown_bits is None and b.unknown_bits is None:
        return Value(data, None, a.causes, depends_on)
    causes = a.causes_in(mask) | b.causes_in(~mask)
    bits = np.where(mask, a.unknown_or_zero, b.unknown_or_zero) if causes else None
    return Value(data, bits, causes, depends_on)


def depend_on_choice(chosen: Value, choice: Value) -> Value:
    """Return what an address or a lane's number chose, with every bit unknown where that is."""
    if choice.unknown_bits is not None:
        chosen = select(choice.unknown_mask, Value.unknown(choice.causes), chosen)
    return add_dependences(chosen, choice.depends_on)


def list_distinct(threads: Array, *values: Value) -> list[tuple[int, ...]]:
    """Return each different tuple of these values that one of the threads has."""
    columns = (np.broadcast_to(each.data, threads.shape)[threads].tolist() for each in values)
    return list(dict.fromkeys(zip(*columns, strict=True)))


def spread_upward(bits: Array) -> Array:
    """Return the bits that a carry from any of these could reach."""
    return np.asarray(bits | -bits)


def sign_extend(word: Array, bits: int = 32) -> Array:
    half = 1 << bits - 1
    return ((word & 2 * half - 1) ^ half) - half


def ballot(threads: Array) -> Array:
    """Return for each thread the bit mask of its warp's lanes that are among `threads`."""
    return np.packbits(threads, bitorder="little").view("<u4").astype(np.int64).repeat(WARP)


def any_in_warp(threads: Array) -> Array:
    return np.asarray(threads.reshape(-1, WARP).any(axis=1).repeat(WARP))
