"""This module groups a block's requests by source line and array, and counts their wavefronts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from swizgen.arch import INACTIVE, MAX_SHARED_BYTES
from swizgen.banks.report import explain_request, find_accuracy, request_wavefronts
from swizgen.banks.requests import SHARED_BYTES, Requests, concatenate
from swizgen.layout.layout import row_major
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import SharedAccess
from swizgen.sass.lines import SourceLine
from swizgen.sass.log import AccessLog, Logged
from swizgen.text import format_first, join_words
from swizgen.trace.arrays import SharedArray
from swizgen.trace.report import TracedAccess

MAX_KEPT_REQUESTS = 2**19  # for the solver. Past that, they are counted and dropped as they come

_LINES_SHOWN = 6
_NOT_FOLLOWED = "this call is not followed. It is through a pointer, or to another file"


@dataclass
class AccessGroup:
    """A group is the instructions of one kind, on one source line, that access the same arrays."""

    instr: Instruction  # the first
    access: SharedAccess
    arrays: tuple[SharedArray, ...] = ()
    unknown: str | None = None  # why it has no requests
    parts: list[Requests] = field(default_factory=list)
    counted: TracedAccess | None = None  # the sum of those that are no longer kept
    depends_on: tuple[str, ...] = ()

    @property
    def requests(self) -> Requests | None:
        if len(self.parts) > 1:
            self.parts = [concatenate(self.parts)]
        return self.parts[0] if self.parts else None


class CountingLog(AccessLog):
    """This log sorts requests by array, in memory that does not grow with their number."""

    def __init__(
        self,
        accesses: Mapping[Instruction, SharedAccess],
        arrays: Sequence[SharedArray],
        reserved: range,
        end: int | None = None,
    ) -> None:
        """Addresses in `reserved` are valid, though in no array. Dynamic memory stops at `end`."""
        super().__init__(accesses)
        self.arrays, self._reserved = arrays, reserved
        self._first = min(arrays, key=lambda array: array.start)
        self._last = max(arrays, key=lambda array: (array.end, -array.start))
        self._end = self._last.end if end is None or self._last.dims is not None else end
        self.banks_only, self._out_of_bounds = set[Instruction](), set[Instruction]()
        self._groups: dict[Instruction, dict[object, AccessGroup]] = {}
        self._kept = 0
        callers = [instr.user_lines[::-1] for instr in accesses if instr.lines]
        frames = map(set, zip(*callers, strict=False))  # the lines at each depth of inlining
        self._common_frames = len([*takewhile(lambda lines: len(lines) == 1, frames)])

    def list_reported_lines(self, instr: Instruction) -> tuple[SourceLine, ...]:
        """Return an instruction's line and, if inlined, the outermost call that sets it apart."""
        own, *callers = instr.user_lines or [None]
        distinct = callers[: max(len(callers) - self._common_frames, 0)] or callers
        return tuple(filter(None, [own, *distinct[-1:]]))

    def format_lines(self, instr: Instruction) -> str:
        return " < ".join(line.short for line in self.list_reported_lines(instr)) or instr.location

    def list_lines(self, code: Iterable[Instruction]) -> str:
        """Return the end of a sentence that names the first few, or nothing if there are none."""
        wanted = set(code)
        names = dict.fromkeys(self.format_lines(each) for each in self.accesses if each in wanted)
        return format_first([*names], _LINES_SHOWN) if names else ""

    def consume(self, instr: Instruction, logged: Logged) -> None:
        access = self.accesses[instr]
        if instr not in self.unknown and (reason := self._explain_unknown(instr, logged)):
            self.unknown[instr] = reason
            if access.model:
                self._out_of_bounds.add(instr)
        if instr in self.unknown or access.model is None:
            return
        fields = access.op, access.model, access.bytes, SHARED_BYTES, *logged[:3]
        requests = Requests(*fields, sources=logged.sources)
        groups = self._groups.setdefault(instr, {})
        if logged.banks_only:
            self.banks_only.add(instr)
        for arrays, part in [((), requests)] if logged.banks_only else self._split(requests):
            key = arrays, logged.sources is not None
            groups.setdefault(key, AccessGroup(instr, access, arrays)).parts.append(part)
        self._kept += len(logged.addresses)
        if self._kept > MAX_KEPT_REQUESTS:
            for group in (x for each in self._groups.values() for x in each.values() if x.parts):
                group.counted, group.parts = self.count(group), []
            self._kept = 0

    def list_groups(self) -> list[AccessGroup]:
        """Merge the instructions of each line, and return the groups in source order."""
        merged: dict[object, AccessGroup] = {}
        for instr, access in self.accesses.items():
            parts = self._groups.get(instr, {})
            if reason := self.unknown.get(instr):
                reason = _NOT_FOLLOWED if access.op == "call" else self._add_advice(instr, reason)
                parts = {reason: AccessGroup(instr, access, unknown=reason)}
            for kind, part in parts.items():
                place = self.list_reported_lines(instr) or instr.address
                key = place, access.op, access.bytes, kind
                group = merged.setdefault(key, replace(part, parts=[], counted=None))
                group.parts += part.parts
                group.counted = _add_counts(group.counted, part.counted)
                more = () if reason else self.depends_on.get(instr, ())
                group.depends_on = tuple(dict.fromkeys(group.depends_on + more))
        return sorted(merged.values(), key=lambda x: (x.instr.user_lines[::-1], x.instr.address))

    def _add_advice(self, instr: Instruction, reason: str) -> str:
        """Say what may have put an address out of bounds."""
        if instr in self._out_of_bounds and (causes := self.depends_on.get(instr)):
            return f"{reason}. Check {join_words(causes)}"
        return f"{reason}. Check --block" if reason.startswith("it runs past") else reason

    def count(self, group: AccessGroup) -> TracedAccess:
        lines, op, size = group.instr.user_lines, group.access.op, group.access.bytes
        array = group.arrays[0] if len(group.arrays) == 1 else None
        file, line = lines[0] if lines else (None, None)
        name = self.format_lines(group.instr)
        found = TracedAccess(name, op, size, array.name if array else None, file, line, lines[1:])
        kept = _count_requests(found, group.requests, array) if group.requests else None
        total = _add_counts(group.counted, kept)
        return replace(total or found, unknown=group.unknown, depends_on=group.depends_on)

    def _split(self, requests: Requests) -> Iterator[tuple[tuple[SharedArray, ...], Requests]]:
        """Yield the requests that reach each set of arrays."""
        firsts = requests.indices
        lasts = np.where(firsts == INACTIVE, INACTIVE, firsts + requests.bytes - 1)
        ends = np.hstack([firsts, lasts])
        unclaimed, reached = ends != INACTIVE, []
        for array in self.arrays:
            inside = unclaimed & (array.start <= ends) & (ends < array.end)
            unclaimed &= ~inside
            reached.append(inside.any(axis=1))
        patterns, left = np.transpose(reached), np.ones(len(ends), bool)
        while left.any():
            which = (patterns == (pattern := patterns[left.argmax()])).all(axis=1)
            left &= ~which
            arrays = (array for array, is_in in zip(self.arrays, pattern, strict=True) if is_in)
            yield tuple(arrays), requests.select(which)

    def _explain_unknown(self, instr: Instruction, logged: Logged) -> str | None:
        """Return why these requests cannot be counted, or None if they can."""
        access, addresses = self.accesses[instr], logged.addresses[logged.addresses != INACTIVE]
        if access.model is None:
            return f"the bank model has no rule for {instr.mnemonic}"
        if (addresses % access.bytes).any():
            return f"an address is not a multiple of {access.bytes}, so the GPU would fault"
        lowest, highest = int(addresses.min()), int(addresses.max())
        if logged.banks_only or highest in self._reserved:
            return None
        if lowest < self._first.start or (not access.generic and highest >= 2**23):
            return f"it runs before the start of {self._first.name}"
        if highest >= MAX_SHARED_BYTES:
            return "an address is outside this block's shared memory"
        # The compiler may widen a load past the end, as it does to read three floats.
        if highest + (1 if access.op == "ld" else access.bytes) > self._end:
            return f"it runs past the end of {self._last.name}"
        return None


def _count_requests(
    access: TracedAccess, requests: Requests, array: SharedArray | None
) -> TracedAccess:
    as_compiled = row_major(requests.tile)
    wavefronts = request_wavefronts(as_compiled, requests)
    worst = explain_request(as_compiled, requests, int((wavefronts - requests.ideals).argmax()))
    elements = tuple(array.subscripts(address) for (address,) in worst.elements) if array else ()
    total = int(wavefronts @ requests.repeats)
    return replace(
        access,
        requests=int(requests.repeats.sum()),
        wavefronts=total,
        accuracy=find_accuracy(as_compiled, requests, total),
        ideal=requests.ideal,
        worst=replace(worst, request=None, elements=elements),
    )


def _add_counts(a: TracedAccess | None, b: TracedAccess | None) -> TracedAccess | None:
    if not (a and b and a.worst and b.worst):
        return a or b
    return replace(
        a,
        requests=(a.requests or 0) + (b.requests or 0),
        wavefronts=(a.wavefronts or 0) + (b.wavefronts or 0),
        ideal=(a.ideal or 0) + (b.ideal or 0),
        accuracy=a.accuracy if a.accuracy == b.accuracy else "estimate",
        worst=max(a.worst, b.worst, key=lambda each: each.wavefronts - each.ideal),
    )
