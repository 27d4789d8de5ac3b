"""The report on several arrays: the totals and a row for each, and then each one's own report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from swizgen.banks.report import weighted_wavefronts
from swizgen.cli.lines import BLANK, Line, clean_verdict, last_notes, table, text, written
from swizgen.text import join_words, pluralize

if TYPE_CHECKING:
    from swizgen.api.memory import PlacedArray, SharedMemory

_MAX_NOTATION = 90  # characters, in the table


def lines(memory: SharedMemory) -> Iterator[Line]:
    verdict, colour = _verdict(memory)
    yield text(f"{memory.name}, {pluralize(len(memory.arrays), 'array')}: {verdict}", colour)
    if memory.bytes is not None:
        yield text(_describe_total(memory), "" if memory.fits else "bold red")
    yield BLANK
    yield _summary(memory)
    # A note that every array has is printed once.
    first, *others = (each.notes for each in memory.arrays)
    common = [note for note in first if all(note in notes for notes in others)]
    for array in memory.arrays:
        yield from (BLANK, text(f"== {array.name} ==", "bold"))
        if memory.bytes is None and getattr(array, "given", None):
            yield text(_advise_triton(array), "bold")
        own = tuple(note for note in array.notes if note not in common)
        yield from replace(array.result, notes=own).lines()
    yield from last_notes([*common, *memory.notes])
    if memory.files:
        yield from (BLANK, *written(memory.files, memory.unchanged))


def _verdict(memory: SharedMemory) -> tuple[str, str]:
    if broken := [each.name for each in memory.arrays if not each.proof.proved]:
        return f"BROKEN in {join_words(broken)}", "bold red"
    if memory.wavefronts is None:
        return "proved", "green"
    if memory.wavefronts != memory.ideal:
        return f"{memory.wavefronts} wavefronts, where {memory.ideal} would do", "yellow"
    if memory.is_partial:
        return "no conflicts in what was counted; some uses were not", "yellow"
    return clean_verdict(cost.accuracy for each in memory.arrays for cost in each.accesses)


def _describe_total(memory: SharedMemory) -> str:
    size = f"{memory.bytes:,} bytes of shared memory"
    if not memory.fits:
        return f"{size}: TOO MUCH for {memory.arch}, where a block can have {memory.max_bytes:,}"
    total = f"{size}, of the {memory.max_bytes:,} that a block can have on {memory.arch}"
    if memory.blocks_per_sm is None:
        return total
    blocks = pluralize(memory.blocks_per_sm, "block")
    return f"{total}; up to {blocks} of {memory.threads} threads per SM, if registers allow"


def _summary(memory: SharedMemory) -> Line:
    columns: dict[str, list[object]] = {
        "offset": [each.offset for each in memory.arrays],
        "bytes": [each.layout.bytes for each in memory.arrays],
        "given": [getattr(each, "given", None) and each.given.wavefronts for each in memory.arrays],
        "wavefronts": [getattr(each, "wavefronts", None) for each in memory.arrays],
        "ideal": [getattr(each, "ideal", None) for each in memory.arrays],
    }
    numbers = {key: cells for key, cells in columns.items() if set(cells) != {None}}
    rows = zip(map(_labels, memory.arrays), zip(*numbers.values(), strict=True), strict=True)
    return table(["array", "tile", "layout"], [*numbers], [(*a, *b) for a, b in rows])


def _labels(array: PlacedArray) -> tuple[str, str, str]:
    layout = array.layout
    name = f"{array.name}, over {join_words(array.alias)}" if array.alias else array.name
    stages = f", {layout.stages} stages" if layout.stages > 1 else ""
    is_long = len(layout.notation) > _MAX_NOTATION
    return name, f"{layout.tile}{stages}", "see below" if is_long else layout.notation


def _advise_triton(array: PlacedArray) -> str:
    if weighted_wavefronts(array.given.accesses) <= weighted_wavefronts(array.accesses):
        return f"Keep {array.given.layout.notation}: no better layout was found."
    proof = array.proof
    swizzled = None if proof.is_for_tma else proof.notations["triton"]
    layout = f"SwizzledSharedLayout({swizzled})" if swizzled else proof.gluon
    return f"In Gluon, use {layout}." if layout else "Gluon cannot express the best layout."
