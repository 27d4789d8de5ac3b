"""This module confirms in the emulator that a patch leaves each thread the same elements."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, MAX_SHARED_BYTES, WARP, WORD
from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.sass.decoder import Instruction
from swizgen.trace.counting import CountingLog

MAX_BYTES = 2**28  # of different addresses, for one block

_THREAD = 2**24  # a thread's number is above the bits of an address
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing
_M8N8 = re.compile(r"(ld|st)matrix\.x\d(\.trans)?")  # 8 rows of 8 elements, of 2 bytes each
_ROWS, _ELEMENT_BYTES = 8, 2


class _BlockAccess(NamedTuple):
    writes: bool
    size: int
    matrix: str  # the op if it is an ldmatrix or an stmatrix, or else empty
    addresses: bytes  # one for each thread


Interval = tuple[_BlockAccess, ...]  # all that the threads do between two barriers, in order


class FootprintLog(CountingLog):
    """This log also keeps what each thread reads and writes between each pair of barriers."""

    @cached_property
    def intervals(self) -> dict[int, dict[_BlockAccess, None]]:
        return defaultdict(dict)

    @cached_property
    def _distinct(self) -> dict[_BlockAccess, _BlockAccess]:
        return {}

    def observe(self, instr: Instruction, addresses: Array, barriers: Array) -> None:
        access, passed = self.accesses[instr], barriers[addresses != INACTIVE]
        is_uniform = not len(passed) or passed.min() == passed.max()
        writes = not access.op.startswith("ld")
        matrix = access.op if access.model and access.model.matrix else ""
        for number in passed[:1] if is_uniform else np.unique(passed):
            own = (
                addresses
                if is_uniform
                else np.where(barriers == number, addresses, INACTIVE).astype(np.int32)
            )
            made = _BlockAccess(writes, access.bytes, matrix, own.tobytes())
            self.intervals[int(number)][self._distinct.setdefault(made, made)] = None
        if len(self._distinct) * addresses.nbytes > MAX_BYTES:
            raise InputError(
                "it makes too many different requests to check a patch. Give it a smaller problem."
            )


class Comparison:
    """This compares what each thread accesses before a patch and after it.

    A lane of ldmatrix names other lanes' data, so if that comes or goes, warps are compared.
    Triton also chooses which lane names which row, anew for each layout. So with `by_fragment`, an
    element of a matrix belongs to the thread whose register holds it, whichever lane names its row.
    """

    def __init__(self, before: FootprintLog, after: FootprintLog, by_fragment: bool) -> None:
        logs = before, after
        ran = [[log.accesses[each] for each in log.executed] for log in logs]
        old, new = ({x.op for x in each if x.model and x.model.matrix} for each in ran)
        is_by_thread = old == new and (not by_fragment or all(map(_M8N8.fullmatch, old)))
        self.group_size = 1 if is_by_thread else WARP
        self.fragment_ops = old if by_fragment and is_by_thread else set()
        widest = _ELEMENT_BYTES if any(x.endswith(".trans") for x in self.fragment_ops) else WORD
        self.unit = min(widest, *(x.bytes for each in ran for x in each))
        numbers = sorted(before.intervals.keys() | after.intervals.keys())
        self.pairs = [[tuple(log.intervals[number]) for log in logs] for number in numbers]

    def _expand(self, interval: Interval, writes: bool) -> Iterator[Array]:
        """Yield each access of each thread as a row of its bytes, each with the thread's number."""
        for kind in {each[:3] for each in interval if each.writes == writes}:
            rows = np.array(
                [np.frombuffer(x.addresses, np.int32) for x in interval if x[:3] == kind]
            )
            _, size, matrix = kind
            tagged = rows + np.arange(rows.shape[1]) // self.group_size * _THREAD
            found = np.unique(tagged[rows != INACTIVE])[:, None] + np.arange(0, size, self.unit)
            if matrix in self.fragment_ops:
                threads, addresses = np.divmod(found, _THREAD)
                holders = find_holders(threads, addresses % size, matrix.endswith(".trans"))
                found = (holders * _THREAD + addresses).reshape(-1, 1)
            yield found

    def has_same_elements(self, relocate: Callable[[Array], Array]) -> bool:
        """Return whether each thread does what it did, at the addresses that `relocate` gives.

        Writes must be the same. A compiler may widen a load, or take what a thread has just written
        from a register, so each load must only overlap what the thread touches in the other one.
        """
        for old, new in set(map(tuple, self.pairs)):
            reads, writes = (
                (
                    [x - x % _THREAD + relocate(x % _THREAD) for x in self._expand(old, kind)],
                    [*self._expand(new, kind)],
                )
                for kind in (False, True)
            )
            written = [*map(_flatten, writes)]
            if not np.array_equal(written[0], written[1]):
                return False
            for own, other in (0, 1), (1, 0):
                touched = np.union1d(_flatten(reads[other]), written[other])
                if not all(np.isin(each, touched).any(axis=1).all() for each in reads[own]):
                    return False
        return True

    def has_same_dataflow(self) -> bool:
        """Compare who writes each value and who then reads it, for when the map is not known."""
        old, new = (self._list_values([pair[k] for pair in self.pairs]) for k in (0, 1))
        return np.array_equal(old, new)

    def _list_values(self, intervals: Sequence[Interval]) -> Array:
        """Return a hash for each value that is stored: of its writers and readers, and when."""
        expand = cache(lambda run: _flatten([*self._expand(run, run[0].writes)]))
        live, stored = np.zeros(MAX_SHARED_BYTES, np.int64), 0  # the number of each address's value
        hashes = np.zeros(1, np.uint64)
        for number, interval in enumerate(intervals):
            events = [np.zeros(0, np.int64)]
            for writes, run in groupby(interval, key=lambda each: each.writes):
                threads, addresses = np.divmod(expand(tuple(run)), _THREAD)
                if writes:
                    written = np.unique(addresses)
                    live[written] = stored + 1 + np.arange(len(written))
                    stored += len(written)
                events.append(live[addresses] * _THREAD + 2 * threads + writes)
            values, tags = np.divmod(_flatten(events), _THREAD)
            if stored >= len(hashes):
                hashes = np.pad(hashes, (0, stored + 1))
            mixed = (tags + 1 + number * _THREAD).astype(np.uint64) * _GOLDEN
            np.add.at(hashes, values, (mixed ^ mixed >> np.uint64(31)) * _GOLDEN)
        return np.sort(hashes[1 : stored + 1])  # number 0 is what nothing has written


def find_holders(threads: Array, offsets: Array, transposed: bool) -> Array:
    """Return whose register holds the byte at each offset, in the m8n8 row that a thread names."""
    row, column = threads % _ROWS, offsets // _ELEMENT_BYTES
    if transposed:
        row, column = column, row
    return np.asarray(threads // WARP * WARP + (row * _ROWS + column) // 2)


def _flatten(accesses: Sequence[Array]) -> Array:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *(each.ravel() for each in accesses)]))
