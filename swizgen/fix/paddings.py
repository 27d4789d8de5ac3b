"""This module proposes padding for an array in CUDA source, after each row or each struct."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from swizgen.arch import LINE, VECTOR_BYTES, WORD
from swizgen.arithmetic import Array, ceil_div, ceil_log2, is_power_of_two, round_up
from swizgen.fix.candidates import Candidate, Edit, Pattern, Relocation
from swizgen.fix.editing import Change, Editor, wrap
from swizgen.fix.pitches import PaddingConstant, Pitch, PitchFinder, Split
from swizgen.fix.swizzles import propose_swizzles
from swizgen.source.integers import BoundExpr
from swizgen.source.preprocessor import Span
from swizgen.source.scopes import RECORDS
from swizgen.source.subscripts import Subscript, Subscripts, add_up
from swizgen.source.syntax import Node, ObstacleError
from swizgen.source.uses import Access, Uses
from swizgen.text import pluralize
from swizgen.trace.source_uses import Part

_TRIED = 2  # paddings of one period
_LOOSE = (  # a sum needs no parentheses in these
    *("array_declarator", "abstract_array_declarator", "argument_list", "init_declarator"),
    *("subscript_argument_list", "assignment_expression", "parenthesized_expression"),
)


class Growth(NamedTuple):
    """This limits the bytes that an array may grow by."""

    most: int
    multiple: int  # or what comes after it would lose an alignment that the code relies on


class Padder:
    """A padder proposes padding for one part. `has_run` says if the block ran a node's line."""

    def __init__(
        self,
        part: Part,
        pattern: Pattern,
        growth: Growth,
        editor: Editor,
        has_run: Callable[[Node], bool],
    ) -> None:
        self.part, self.pattern, self.growth = part, pattern, growth
        self.editor, self.has_run = editor, has_run
        self.variable, self.declared = part.find_declaration()
        self.unit = editor.unit
        self._strides: dict[int, set[Node]] = {}  # that grow, for each pitch that has been padded

    def propose(self) -> list[Candidate]:
        """Return the paddings, best first, or raise ObstacleError if a line prevents them all."""
        found, obstacles = list[Candidate](), list[ObstacleError]()
        self.part.uses.select(self.part.region)  # which raises unless all its uses are known
        ways = [*map(self._pad_best_rows, self._list_pitches())]
        ways += [self._pad_elements()] if self.declared.size > WORD and self.declared.dims else []
        for way in ways:
            try:
                found += way
            except ObstacleError as error:
                obstacles.append(error)
        if obstacles and not found:
            raise obstacles[0]
        return sorted(found, key=lambda each: -each.predicted)

    def is_like(self, other: "Padder") -> bool:
        """Return whether this would change the same strides as the other has."""
        strides = other._strides.items()
        return all({x.node for x in self._split_rows(k)[0].pitches} == own for k, own in strides)

    def _require_own_memory(self) -> None:
        """Raise ObstacleError if a larger array would change another's type, or another's place."""
        uses, declaration = self.part.uses, self.variable.declaration
        if len(uses.declared) > 1 or (
            self.declared.pitch and self.declared.pitch.node not in declaration
        ):
            raise ObstacleError(declaration, "shares its size with another declaration")
        holders = (holder for each in uses.accesses for holder, _ in each.path.holders)
        own = [each.declaration for each in (*uses.declared, *holders)]
        is_member = self.part.region in uses.members
        for record in self.variable.name.ancestors(*RECORDS) if is_member else ():
            name = record.get("name")
            for mention in self.unit.mentions[name.text] if name else ():
                if mention is not name and not any(mention in each for each in own):
                    raise ObstacleError(mention, "uses the struct that holds it for something else")
        if self.part.name != self.part.array.name or not self.part.array.type:
            raise ObstacleError(
                declaration, "declares it inside memory that holds other things too"
            )

    def _list_pitches(self) -> list[int]:
        """Return the bytes in a row. A flat array may have any factor of its written size."""
        declared, integers = self.declared, self.part.uses.types.integers
        if len(declared.dims) > 1:
            return [declared.dims[-1] * declared.size]
        if not declared.pitch:
            return []
        node, frame = declared.pitch
        while node.bare.kind == "identifier" and (
            found := integers.find_definition(node.bare, frame)
        ):
            node, frame = found[1]
        factors = (x for each in node.walk() if each.operator == "*" for x in each.operands)
        sizes = {integers.evaluate(each, frame).value or 0 for each in factors}
        return [
            x * declared.size
            for x in sorted(sizes)
            if 1 < x < declared.dims[0] and declared.dims[0] % x == 0
        ]

    def _find_alignment(self, uses: Uses) -> int:
        accesses = uses.select(uses.find_region(self.part.region.name))
        declared = self.part.find_declaration(uses)[1]
        return max([declared.alignment, *(each.footprint.alignment for each in accesses)])

    def _rank(self, period: int, step: int) -> Iterator[tuple[int, int]]:
        """Yield the best padding in bytes for each vector width, with what it saves."""
        pattern, rows = self.pattern, ceil_div(self.declared.bytes, period)
        best = dict[int, tuple[int, int]]()
        for pad in range(step, LINE + 1, step):
            if pad * rows > self.growth.most:
                if best:
                    break
                raise ObstacleError(self.variable.name, "leaves no room in shared memory")
            widest = min(pad & -pad, VECTOR_BYTES)
            if widest >= pattern.indivisible and pad * rows % self.growth.multiple == 0:
                saved = pattern.wavefronts - pattern.count(partial(_pad, period, pad), widest)
                key = min(widest, pattern.widest)
                best[key] = max(best.get(key, (0, 0)), (saved, -pad))
        ranked = sorted((x for x in best.values() if x[0] > 0), reverse=True)
        yield from ((-pad, saved) for saved, pad in ranked[:_TRIED])

    def _pad_best_rows(self, pitch: int) -> Iterator[Candidate]:
        _, step = self._split_rows(pitch)
        for pad, saved in self._rank(pitch, step):
            yield replace(self.pad_rows(pitch, pad), predicted=saved)

    def pad_rows(self, pitch: int, pad: int) -> Candidate:
        """Return the candidate that adds `pad` bytes after each row of `pitch` bytes."""
        (split, step), size, editor = self._split_rows(pitch), self.declared.size, self.editor
        if pad % step:
            raise ObstacleError(self.variable.name, "has accesses that padding would misalign")
        self._strides[pitch] = {each.node for each in split.pitches}
        constant = PitchFinder(self.part.uses, pitch, self.has_run).find_constant(split)
        edits = self._raise_constant(constant, pad // split.pitches[0].unit)
        edits = edits or editor.apply([self._grow(each, pad) for each in split.pitches])
        if step > size and (condition := editor.pin_element(self.variable, self.declared)):
            name = self.variable.name
            edits.append(editor.assert_after(name, condition, f"padding of {name.text}"))
        layout = f"{pluralize(pad // size, 'element')} of padding after each row"
        return Candidate("padding", layout, 0, tuple(edits), partial(_pad, pitch, pad))

    def _split_rows(self, pitch: int) -> tuple[Split, int]:
        """Return what must grow with the rows, and the bytes that padding must be a multiple of."""
        self._require_own_memory()
        splits, elements = list[Split](), 1
        for uses in self.part.instances:
            declared, region = self.part.find_declaration(uses)[1], self.part.region.name
            is_flat = len(declared.dims) == 1
            flat_pitch = self._find_pitch(splits, uses, declared.pitch, pitch)
            own = flat_pitch if is_flat else declared.dims[-1] * declared.size
            split = PitchFinder(uses, own, self.has_run).find(uses.find_region(region), declared)
            splits.append(split)
            unit = max(self._find_alignment(uses), *(each.unit for each in split.pitches))
            elements = max(elements, ceil_div(unit, declared.size))
            if differing := {x.node for x in split.pitches} ^ {x.node for x in splits[0].pitches}:
                raise ObstacleError(differing.pop(), "is a row's length only in some instances")
        return splits[0], elements * self.declared.size

    def _find_pitch(
        self, splits: list[Split], uses: Uses, size: BoundExpr | None, pitch: int
    ) -> int:
        """Return a flat array's pitch in another instance: what the same factor is there."""
        if not splits or not size:
            return pitch
        factor = uses.types.integers.evaluate(splits[0].pitches[0].node, size.frame).value
        return (factor or 1) * self.part.find_declaration(uses)[1].size

    def _raise_constant(self, constant: PaddingConstant | None, amount: int) -> list[Edit]:
        if not constant or not re.fullmatch(r"0|[1-9]\d*", constant.number.text):
            return []
        span, number = self.unit.tokens[constant.number.start].path[-1], constant.number.text
        with suppress(ObstacleError):  # each stride is then changed where it is used
            self.editor.require_editable(span.file, constant.number, constant.names)
            return [Edit(*span, str(int(number) + amount))]
        return []

    def _grow(self, pitch: Pitch, pad: int) -> Change:
        amount, node = pitch.rows * pad // pitch.unit, pitch.node
        is_loose = node.parent and node.parent.kind in _LOOSE

        def edit(span: Span) -> list[Edit]:
            if (text := self.unit.read(span)).isdecimal() and text[0] != "0":
                return [Edit(*span, str(int(text) + amount))]
            takes_addend = node.bare.operator in ("+", "*")  # with no parentheses around it
            is_wrapped = node.kind == "parenthesized_expression" and text[0] + text[-1] == "()"
            if is_wrapped and takes_addend:
                return [Edit(span.file, span.end - 1, span.end - 1, f" + {amount}")]
            is_compound = node.kind in ("binary_expression", "conditional_expression")
            opening, closing = "()" if is_compound and not takes_addend else ("", "")
            if is_loose:
                return wrap(span, opening, f"{closing} + {amount}")
            return wrap(span, f"({opening}", f"{closing} + {amount})")

        return [node], edit

    def _pad_elements(self) -> Iterator[Candidate]:
        """Wrap each element in a struct, since its own type may be used in other memory too."""
        self._require_own_memory()
        declaration, size, changes = self.variable.declaration, self.declared.size, list[Change]()
        self.part.uses.require_unmeasured()
        if sum(each.role == "declarator" for each in declaration.children) > 1:
            raise ObstacleError(declaration, "declares it together with another variable")
        for uses in self.part.instances:
            rank, own = len(self.declared.dims), self.part.find_declaration(uses)[1].size
            for access in uses.select(uses.find_region(self.part.region.name)):
                element = _find_element(uses, access, rank, own)
                changes.append(([element], partial(wrap, before="", after=".value")))
        step = max(WORD, *map(self._find_alignment, self.part.instances))
        for pad, saved in self._rank(size, round_up(step, WORD)):
            wrap_type = partial(wrap, before="struct { ", after=f" value; char padding[{pad}]; }}")
            edits = tuple(self.editor.apply([([declaration["type"]], wrap_type), *changes]))
            layout = f"{pad} bytes of padding after each element"
            yield Candidate("padding", layout, saved, edits, partial(_pad, size, pad))


def propose_padded_swizzles(padder: Padder, subscripts: Subscripts) -> list[Candidate]:
    """Pad rows of an odd length up to a power of two, so that they can be swizzled."""
    part, declared, pattern = padder.part, padder.declared, padder.pattern
    if len(declared.dims) < 2 or is_power_of_two(columns := declared.dims[-1]):
        return []
    pitch, wider = columns * declared.size, 1 << ceil_log2(columns)
    size = declared.bytes // columns * wider
    has_rows = all(x.row and x.row.target.dims == (columns,) for x in subscripts.found)
    added, (most, multiple) = size - declared.bytes, padder.growth
    if not has_rows or added > most or added % multiple:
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


def _find_element(uses: Uses, access: Access, rank: int, size: int) -> Node:
    """Return the subscript that names an access's element, if the access stays inside that."""
    chain, rest = access.path.offsets[:rank], add_up(access.path.offsets[rank:])
    last = chain[-1].expression if len(chain) == rank else None
    is_direct = (
        last
        and all(x.position >= rank for x in access.path.joins)
        and all(x.expression and x.expression.kind == "subscript_expression" for x in chain)
        and not any(x.split_cast() for x in last["argument"].walk() if x in uses.reached)
    )
    is_inside = rest.low >= 0 and rest.high + access.footprint.bytes <= size
    if not (last and is_direct and is_inside) or access.footprint.ldm:
        raise ObstacleError(access.node, "may reach from one element into the next")
    return last


def _widen(subscript: Subscript, columns: int) -> Subscript:
    assert subscript.row
    row = subscript.row._replace(target=subscript.row.target._replace(dims=(columns,)))
    return subscript._replace(row=row)


def _compose(first: Relocation, second: Relocation, offsets: Array) -> Array:
    return second(first(offsets))


def _pad(period: int, pad: int, offsets: Array) -> Array:
    return np.asarray(offsets + offsets // period * pad)
