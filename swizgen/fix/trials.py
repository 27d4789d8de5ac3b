"""A trial compiles and traces some candidates, and checks that the kernel still does the same."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from swizgen.arithmetic import Array, round_up
from swizgen.errors import InputError
from swizgen.fix.candidates import Candidate, Target
from swizgen.fix.footprints import Comparison, FootprintLog
from swizgen.fix.subjects import Subject, count_blocks_per_sm, find_dynamic_bytes, find_spare_bytes
from swizgen.trace.symbols import abbreviate, short_name
from swizgen.trace.tracing import Run

_DIAGNOSTIC = re.compile(r"(?m)(?:^| )error(?: #\S+)? *: (.*)")
_NAME_WIDTH = 80

Choice = Mapping[Target, Candidate]


@dataclass(frozen=True)
class Trial:
    choice: Choice
    run: Run

    @property
    def wavefronts(self) -> int:
        return self.run.trace.counted[0]


def run_trial(subject: Subject, choice: Choice) -> Trial:
    """Raise InputError, with the end of a sentence, unless the patch passes every check."""
    before = subject.before
    subject.make_patch([*choice.values()])  # which raises if two edits overlap
    try:
        after = _restore_names(before, subject.run_patched([*choice.values()]))
    except InputError as error:
        found = _DIAGNOSTIC.search(str(error))
        cause = found[1] if found else str(error).rpartition("\n")[2]
        raise InputError(f"it does not compile: {cause.strip(': .')}.") from None
    if not after.trace.complete or after.log.banks_only:
        raise InputError("its accesses could not all be followed.")
    grown = len(after.kernel.entry.shared) - len(before.kernel.entry.shared)
    block = max(each.block for each in choice.values())
    is_inside = find_dynamic_bytes(after) <= round_up(find_dynamic_bytes(before), block)
    if not is_inside or grown > max(find_spare_bytes(before), 0):
        raise InputError("it would outgrow the launch's shared memory.")
    if count_blocks_per_sm(after) == 0 != count_blocks_per_sm(before):
        raise InputError("it needs more registers than a block of this size can have.")
    assert isinstance(before.log, FootprintLog) and isinstance(after.log, FootprintLog)
    is_triton = before.kernel.build.compiler == "Triton"
    comparison = Comparison(before.log, after.log, by_fragment=is_triton)
    if all(each.relocate for each in choice.values()):
        is_same = comparison.has_same_elements(partial(_relocate, before, after, choice))
    elif others := list_changed_kernels(before, after):
        raise InputError(f"it would also change {abbreviate(others[0], _NAME_WIDTH)}.")
    else:
        is_same = comparison.has_same_dataflow()
    if not is_same:
        raise InputError("in the emulator, some thread no longer accesses the same elements.")
    return Trial(choice, after)


def _restore_names(before: Run, after: Run) -> Run:
    """Give the arrays their old names, by order, since Numba numbers them anew in each build."""
    pairs = zip(after.log.arrays, before.log.arrays, strict=False)
    names: dict[str | None, str] = {new.name: old.name for new, old in pairs}
    if {*names} == {*names.values()}:
        return after
    arrays = tuple(replace(x, name=names.get(x.name, x.name)) for x in after.trace.arrays)
    accesses = tuple(replace(x, array=names.get(x.array)) for x in after.trace.accesses)
    return after._replace(trace=replace(after.trace, arrays=arrays, accesses=accesses))


def list_changed_kernels(before: Run, after: Run) -> list[str]:
    """Name the other kernels whose machine code is not the same."""
    old, new = before.kernel.cubin, after.kernel.cubin
    return [
        short_name(x.symbol)
        for x in old.entries
        if x.symbol != before.kernel.entry.symbol
        and (
            x.symbol not in new.functions
            or old.functions[x.symbol].code != new.functions[x.symbol].code
        )
    ]


def _relocate(before: Run, after: Run, choice: Choice, addresses: Array) -> Array:
    """Return where the patch should have put what was at each address."""
    base, moved = after.kernel.entry.shared.start, addresses.copy()
    starts = {each.name: base + each.offset for each in after.trace.arrays}
    for array in before.log.arrays:
        inside = (array.start <= addresses) & (addresses < array.end)
        offsets = np.asarray(addresses[inside] - array.start)
        for target, candidate in choice.items():
            if candidate.relocate and array.name in target.arrays:
                offsets = candidate.relocate(offsets)
        moved[inside] = offsets + starts.get(array.name, array.start)
    return moved
