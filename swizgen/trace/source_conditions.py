"""This module finds which constants, and whether the block's size, a swizzle's safety rests on.

It reads the source again with each of them taken as unknown, and sees whether that is enough.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from swizgen.arch import Threads
from swizgen.errors import InputError
from swizgen.source.constants import Constant, list_constants
from swizgen.source.subscripts import Subscripts
from swizgen.trace.counting import AccessGroup
from swizgen.trace.geometry import format_block
from swizgen.trace.source_uses import Part, SourceReader

# A check returns whether an edit is still safe, as this reader sees the source.
Check = Callable[[SourceReader, Part], bool]


class Conditions(NamedTuple):
    constants: Sequence[Constant]
    block: Threads | None

    def describe_block(self) -> list[str]:
        if not self.block:
            return []
        return [f"holds only for blocks of {format_block(self.block)} threads."]


def find_conditions(
    reader: SourceReader, part: Part, groups: Sequence[AccessGroup], check: Check
) -> Conditions:
    def holds(unknown: set[str], has_block: bool) -> bool:
        relaxed = reader.relax(unknown, has_block)
        try:
            parts = relaxed.list_parts(part.array, groups)
            return any(each.region == part.region and check(relaxed, each) for each in parts)
        except InputError:
            return False

    needs_block = not holds(set(), False)
    constants = list_constants(reader.instances)
    unknown = {each.name for each in constants}
    if not holds(unknown, needs_block):
        unknown = set()
        for each in constants:
            if holds(unknown | {each.name}, needs_block):
                unknown.add(each.name)
    needed = [each for each in constants if each.name not in unknown]
    return Conditions(needed, reader.block if needs_block else None)


def check_subscripts(known: Subscripts) -> Check:
    def check(reader: SourceReader, part: Part) -> bool:
        found = reader.find_subscripts(part)
        is_same = found.forms == known.forms
        return is_same and found.chunk <= known.chunk and found.period >= known.period

    return check
