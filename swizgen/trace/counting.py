"""This module groups a block's requests by source line and array, and counts their wavefronts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, MAX_SHARED_BYTES
from swizgen.banks.report import explain_request, find_accuracy, request_wavefronts
from swizgen.banks.requests import Requests, concatenate
from swizgen.layout.layout import row_major
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import SharedAccess
from swizgen.sass.lines import SourceLine
from swizgen.sass.log import AccessLog
from swizgen.trace.arrays import SharedArray
from swizgen.trace.report import TracedAccess


class AccessGroup(NamedTuple):
    """A group is the instructions of one kind, on one source line, that access the same arrays."""

    instr: Instruction  # the first
    access: SharedAccess
    arrays: tuple[SharedArray, ...]
    requests: Requests | None
    unknown: str | None = None  # why there are no requests


def reported_lines(instr: Instruction) -> tuple[SourceLine, ...]:
    """Return its own line, and if that was inlined, the kernel's line that called it."""
    return *instr.user_lines[:1], *instr.user_lines[1:][-1:]


def format_lines(instr: Instruction) -> str:
    return " < ".join(line.short for line in reported_lines(instr)) or instr.location


def group_accesses(log: AccessLog, arrays: Sequence[SharedArray]) -> list[AccessGroup]:
    """Return the groups in source order."""
    by_key: dict[object, list[AccessGroup]] = {}
    for instr, access in log.accesses.items():
        line = reported_lines(instr) or instr.address
        for part in _split_by_array(log, instr, arrays):
            has_sources = part.requests is not None and part.requests.sources is not None
            key = line, access.op, access.bytes, part.arrays, part.unknown, has_sources
            by_key.setdefault(key, []).append(part)
    groups = []
    for parts in by_key.values():
        known = [part.requests for part in parts if part.requests]
        requests = concatenate(known) if known else None
        groups.append(parts[0]._replace(requests=requests))
    return sorted(groups, key=lambda group: (group.instr.user_lines[::-1], group.instr.address))


def count_group(group: AccessGroup) -> TracedAccess:
    lines, op, size = group.instr.user_lines, group.access.op, group.access.bytes
    array = group.arrays[0] if len(group.arrays) == 1 else None
    file, line = lines[0] if lines else (None, None)
    name = format_lines(group.instr)
    found = TracedAccess(name, op, size, array.name if array else None, file, line, lines[1:])
    if (requests := group.requests) is None:
        return replace(found, unknown=group.unknown)
    as_compiled = row_major(requests.tile)
    wavefronts = request_wavefronts(as_compiled, requests)
    worst = explain_request(as_compiled, requests, int((wavefronts - requests.ideals).argmax()))
    elements = tuple(array.subscripts(address) for (address,) in worst.elements) if array else ()
    total = int(wavefronts @ requests.repeats)
    return replace(
        found,
        requests=int(requests.repeats.sum()),
        wavefronts=total,
        accuracy=find_accuracy(as_compiled, requests, total),
        ideal=requests.ideal,
        worst=replace(worst, request=None, elements=elements),
    )


def _split_by_array(
    log: AccessLog, instr: Instruction, arrays: Sequence[SharedArray]
) -> Iterator[AccessGroup]:
    access = log.accesses[instr]
    last_array = max(arrays, key=lambda array: (array.end, -array.start))
    if unknown := _explain_unknown(log, instr, last_array):
        yield AccessGroup(instr, access, (), None, unknown)
        return
    if not len(log.addresses(instr)):
        return
    requests = log.requests(instr)
    firsts = requests.indices
    ends = np.hstack([firsts, np.where(firsts == INACTIVE, INACTIVE, firsts + access.bytes - 1)])
    unclaimed, reached = ends != INACTIVE, []
    for array in arrays:
        inside = unclaimed & (array.start <= ends) & (ends < array.end)
        unclaimed &= ~inside
        reached.append(inside.any(axis=1))
    patterns = np.transpose(reached)
    for pattern in sorted(set(map(tuple, patterns.tolist()))):
        which = (patterns == pattern).all(axis=1)
        accessed = tuple(array for array, is_in in zip(arrays, pattern, strict=True) if is_in)
        yield AccessGroup(instr, access, accessed, requests.select(which))


def _explain_unknown(log: AccessLog, instr: Instruction, last_array: SharedArray) -> str | None:
    """Return why an instruction's wavefronts cannot be counted, or None if they can."""
    access, addresses = log.accesses[instr], log.addresses(instr)
    if access.op == "call" and (instr in log.unknown or len(addresses)):
        return "this call is not followed. It is through a pointer, or is due to -G or -rdc=true"
    if instr in log.unknown:
        return log.unknown[instr]
    if len(addresses) and access.model is None:
        return f"the bank model has no rule for {instr.mnemonic}"
    if (addresses % access.bytes).any():
        return f"an address is not a multiple of {access.bytes}, so the GPU would fault"
    if (addresses >= MAX_SHARED_BYTES).any():
        return "an address is outside this block's shared memory"
    # The compiler may widen a load past the end, as it does to read three floats.
    if (addresses + (1 if access.op == "ld" else access.bytes) > last_array.end).any():
        return f"it runs past the end of {last_array.name}. Check --block"
    return None
