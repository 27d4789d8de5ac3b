"""This module pads rows of an odd length up to a power of two, so that they can be swizzled."""

from dataclasses import replace
from functools import partial

from swizgen.arithmetic import Array, ceil_log2, is_power_of_two
from swizgen.fix.candidates import Candidate, Relocation
from swizgen.fix.paddings import Padder
from swizgen.fix.swizzles import propose_swizzles
from swizgen.source.subscripts import Subscript, Subscripts


def propose_padded_swizzles(padder: Padder, subscripts: Subscripts) -> list[Candidate]:
    part, declared, pattern = padder.part, padder.declared, padder.pattern
    if len(declared.dims) < 2 or is_power_of_two(columns := declared.dims[-1]):
        return []
    pitch, wider = columns * declared.size, 1 << ceil_log2(columns)
    size = declared.bytes // columns * wider
    has_rows = all(x.row and x.row.target.dims == (columns,) for x in subscripts.found)
    if not has_rows or size - declared.bytes > padder.spare:
        return []
    padding = padder.pad_rows(pitch, (wider - columns) * declared.size)
    assert padding.relocate
    padded = pattern.relocate(padding.relocate)
    widened = subscripts._replace(
        found=[_widen(each, wider) for each in subscripts.found],
        period=subscripts.period / columns * wider,
    )
    return [
        replace(
            padding,
            layout=f"{each.layout}, with {padding.layout}",
            predicted=each.predicted + pattern.wavefronts - padded.wavefronts,
            edits=padding.edits + each.edits,
            relocate=partial(_compose, padding.relocate, each.relocate),
        )
        for each in propose_swizzles(part, widened, padded, size, padder.editor, is_padded=True)
        if each.relocate
    ]


def _widen(subscript: Subscript, columns: int) -> Subscript:
    assert subscript.row
    row = subscript.row._replace(target=subscript.row.target._replace(dims=(columns,)))
    return subscript._replace(row=row)


def _compose(first: Relocation, second: Relocation, offsets: Array) -> Array:
    return second(first(offsets))
