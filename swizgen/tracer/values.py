"""What a register holds in each thread, and where that is not known, why."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import Array


class Cause(NamedTuple):
    what: str  # to follow "depends on"
    argument: str | None = None  # the one to give, if that would settle it


Causes = frozenset[Cause]

EVERYONE = np.ones(1, bool)


class Value(NamedTuple):
    """Each array has an element for each thread, or one for them all."""

    data: Array
    doubt: Array | None = None  # where `data` means nothing
    causes: Causes = frozenset()

    def doubted(self, threads: Array) -> Causes:
        return (
            self.causes if self.doubt is not None and (self.doubt & threads).any() else frozenset()
        )


def known(number: int | bool) -> Value:
    return Value(np.array([number], bool if isinstance(number, bool) else np.int64))


def unknown(causes: Iterable[Cause], predicate: bool = False) -> Value:
    return Value(np.zeros(1, bool if predicate else np.int64), EVERYONE, frozenset(causes))


def derived(data: Array, sources: Iterable[Value]) -> Value:
    """Known only in the threads where all of `sources` are."""
    doubt, causes = None, frozenset[Cause]()
    for each in sources:
        if each.doubt is not None:
            doubt, causes = (
                each.doubt if doubt is None else doubt | each.doubt,
                causes | each.causes,
            )
    return Value(data, doubt, causes)


def chosen(first: Array, a: Value, b: Value) -> Value:
    """`a` in the threads of `first`, and `b` in the rest."""
    data = np.where(first, a.data, b.data)
    if a.doubt is None and b.doubt is None:
        return Value(data)
    parts = [
        Value(data, each.doubt & threads, each.causes)
        for each, threads in ((a, first), (b, ~first))
        if each.doubt is not None and each.doubted(threads)
    ]
    return derived(data, parts)
