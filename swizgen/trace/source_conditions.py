"""This module finds which constants, and whether the block's size, a swizzle's safety rests on.

It reads the source again with each of them taken as unknown, and sees whether that is enough.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from swizgen.arch import Threads
from swizgen.errors import InputError
from swizgen.source.constants import Constant, list_constants
from swizgen.source.subscripts import Subscripts
from swizgen.text import format_shape
from swizgen.trace.counting import AccessGroup
from swizgen.trace.source_uses import Part, SourceReader

Check = Callable[
    [SourceReader, Part], bool
]  # whether an edit is still safe, as this reader sees it


class Conditions(NamedTuple):
    constants: Sequence[Constant]
    block: Threads | None

    def describe_block(self) -> list[str]:
        size = format_shape(self.block or ()).removesuffix("x1").removesuffix("x1")
        return [f"holds only for blocks of {size} threads."] if self.block else []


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
    if holds({each.name for each in constants}, needs_block):
        return Conditions([], reader.block if needs_block else None)
    unknown = set[str]()
    for each in constants:
        unknown |= {each.name} if holds(unknown | {each.name}, needs_block) else set()
    needed = [each for each in constants if each.name not in unknown]
    return Conditions(needed, reader.block if needs_block else None)


def check_subscripts(known: Subscripts) -> Check:
    def check(reader: SourceReader, part: Part) -> bool:
        found = reader.find_subscripts(part)
        is_same = found.forms == known.forms
        return is_same and found.chunk <= known.chunk and found.period >= known.period

    return check
