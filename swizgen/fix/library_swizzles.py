"""This module ranks new parameters for a swizzle that a library applies, such as CuTe or Gluon."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TypeVar

from swizgen.arch import LINE, VECTOR_BYTES
from swizgen.arithmetic import ceil_log2
from swizgen.errors import InputError
from swizgen.fix.candidates import Pattern
from swizgen.layout.gf2 import Swizzle
from swizgen.sass.flow import list_units
from swizgen.trace.tracing import Run

Option = TypeVar("Option")

_TRIED = 3
_MAX_SHIFT = 8
_UNKNOWN_SIZES = 2, 4  # of the elements that an array of bytes may hold


def require_plain_accesses(run: Run) -> None:
    """Raise InputError if TMA or a tensor core, which allow few layouts, may read an array."""
    if units := list_units(run.kernel.code):
        raise InputError(f"{units[0]} may access it. Use `swizgen solve --access tma,...`.")


def require_all_ran(run: Run) -> None:
    """Raise InputError unless the emulator has seen each access, since the source cannot tell."""
    missed = (x for x, y in run.log.accesses.items() if not (x in run.log.executed or y.generic))
    if lines := run.log.list_lines(missed):
        raise InputError(f"with these arguments, the accesses never run at {lines}")


def rank_cute_swizzles(run: Run, old: Swizzle) -> dict[Swizzle, int]:
    """Return the best replacements. None splits a vector that is whole now."""
    old.validate()
    groups, found = run.log.list_groups(), dict[Swizzle, int]()
    arrays = [x for x in run.log.arrays if any(x in each.arrays for each in groups)]
    patterns = [Pattern(groups, each.start, each.end) for each in arrays]
    sizes = {each.element_bytes for each in arrays}
    for size in sorted({*sizes, *(_UNKNOWN_SIZES if 1 in sizes else ())}):
        low, top = ceil_log2(size), ceil_log2(LINE // min(size, LINE))
        least = max(min(old.base if old.bits else top, ceil_log2(VECTOR_BYTES) - low), 0)
        triples = product(range(1, top + 1), range(least, top), range(1, _MAX_SHIFT))
        fitting = (Swizzle(b, m, s) for b, m, s in triples if b + m <= top and s >= b)
        options = {each: each._replace(base=each.base + low) for each in fitting}
        for new, saved in rank_options(old._replace(base=old.base + low), options, patterns):
            found[new] = max(saved, found.get(new, 0))
    return found


def rank_options(
    old: Swizzle, options: Mapping[Option, Swizzle], patterns: Sequence[Pattern]
) -> Iterator[tuple[Option, int]]:
    """Yield the best few, each with the wavefronts that it may save. The swizzles are of bytes.

    It is not known which of the patterns have this layout, so it is taken to be all or any one.
    """
    undo, saved = old.to_map(), dict[Option, tuple[int, int, int]]()
    for option, new in options.items():
        chunk, move = 1 << new.base, new.to_map()
        gains = [
            x.wavefronts - x.count(lambda offsets: move(undo(offsets)), chunk)  # noqa: B023
            for x in patterns
            if chunk >= x.indivisible
        ]
        if gains and (gain := max(sum(gains), *gains)) > 0:
            saved[option] = gain, -new.bits, -abs(new.base - old.base)
    for option in sorted(saved, key=saved.__getitem__, reverse=True)[:_TRIED]:
        yield option, saved[option][0]
