"""The usual accesses by name: each is a block's walk over the whole tile."""

import re
from math import prod

from swizgen.arch import VECTOR_BYTES, WORD
from swizgen.banks.access import Access
from swizgen.banks.instructions import parse_op
from swizgen.banks.walks import column_walk, fragment_walk, matrices, row_walk, unit_access
from swizgen.description.model import Description
from swizgen.errors import InputError, located, unknown

_WALKS = {"rows": (row_walk, "st"), "columns": (column_walk, "ld"), "fill": (row_walk, "cp.async")}
_FRAGMENTS = ("ldmatrix", "stmatrix")
_UNITS = ("tma", "wgmma")
_ALIASES = {"row": "rows", "col": "columns", "cols": "columns", "column": "columns"}


def shorthand(text: str) -> dict[str, str]:
    """The keys that `PRESET[:OP][:BYTES]` stands for.

    >>> shorthand("columns:st:8")
    {'preset': 'columns', 'op': 'st', 'bytes': '8'}
    """
    name, *options = (part.strip() for part in text.split(":"))
    keys = {"preset": name} | {"bytes" if part[:1].isdigit() else "op": part for part in options}
    if len(keys) <= len(options):
        raise InputError(f"expected PRESET[:OP][:BYTES], found {text!r:.60}.")
    return keys


def preset(text: str, op: str | None, size: int | None, description: Description) -> Access:
    """The access that `text` names, with another instruction or width if one is given."""
    name = _ALIASES.get(text.lower(), text.lower())
    if name.startswith("cp.async"):
        name, op = "fill", op or name
    if name.partition(".")[0] in _FRAGMENTS:
        if op:
            raise InputError(f"the preset is its own op. Write {name.partition('.')[0]}.x2 or so.")
        access = _fragments(name, description)
        access.instruction.check_width(size or access.bytes)
        return access
    if name in _UNITS:
        if op or size:
            raise InputError(f"{name} has no lanes, so it takes no op and no bytes.")
        return unit_access(name, name, description.element)
    if name not in _WALKS:
        raise unknown("preset", text, [*_WALKS, *_FRAGMENTS, *_UNITS])
    walk, usual = _WALKS[name]
    tile, instruction = description.tile, parse_op(op or usual)
    if instruction.matrix or not instruction.lanes:
        raise InputError(f"{instruction.name} has a preset of its own. Give it as the preset.")
    if size is None:
        size = min(description.chunk_bytes, VECTOR_BYTES)
        if name == "fill":  # the widest vector that the rows are made of
            size = VECTOR_BYTES
            while size > max(WORD, tile.dtype.bytes) and tile.cols % tile.dtype.elements_in(size):
                size //= 2
    with located("bytes"):
        instruction.check_width(size)
        vector = tile.dtype.elements_in(size)
        if not vector or tile.cols % vector:
            raise InputError(f"{size}-byte vectors do not fill the rows of a {tile} tile.")
    return walk(name, instruction.name, tile, vector, prod(description.threads))


def _fragments(name: str, description: Description) -> Access:
    """With no count in its name, the instruction takes as many matrices as go evenly."""
    tile, op = description.tile, name
    if not re.search(r"\.x\d", name):
        kind, dot, suffix = name.partition(".")
        count = next(count for count in (4, 2, 1) if matrices(tile) % count == 0)
        op = f"{kind}.x{count}{dot}{suffix}"
    return fragment_walk(name, op, tile, prod(description.threads))
