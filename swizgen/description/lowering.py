"""Turn the values that a thread layout gives each thread into the instructions that move them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from swizgen.arch import INACTIVE, VECTOR_BYTES, WARP, WORD
from swizgen.arithmetic import Array, round_up
from swizgen.banks.model import INSTRUCTIONS, Instruction, parse_op
from swizgen.description.access import Access
from swizgen.errors import InputError, error_context
from swizgen.layout.dtypes import DType
from swizgen.layout.threads import ThreadLayout
from swizgen.layout.tile import Tile

_QUAD = 4  # lanes that share a row of a matrix


@dataclass(frozen=True)
class Choice:
    """A choice lists the instructions that a compiler may use for an access, the widest first."""

    instructions: tuple[Instruction, ...]
    most_bytes: int = VECTOR_BYTES
    least_bytes: int = 1


def choose(op: str, size: int | None, dtype: DType) -> Choice:
    """Return an op at one width or at any. A bare ldmatrix or stmatrix may take any form."""
    kind, _, modifier = op.strip().lower().partition(".")
    if kind in ("ldmatrix", "stmatrix") and modifier in ("", "trans"):
        forms = matrix_forms(kind, dtype.bits, has_8_bit_forms=True)
        instructions = tuple(each for each in forms if each.transposed_bits or not modifier)
        if not instructions:
            raise InputError(f"{kind} transposes only 8- and 16-bit elements, not {dtype.name}.")
    else:
        instructions = (parse_op(op),)
    if not instructions[0].lanes:
        raise InputError(f"{instructions[0].name} has no lanes. Give it as a preset of its own.")
    if size is None:
        return Choice(instructions)
    with error_context("bytes"):
        instructions[0].check_width(size)
    return Choice(instructions, size, size)


def matrix_forms(kind: str, element_bits: int, has_8_bit_forms: bool) -> tuple[Instruction, ...]:
    """Return the forms of "ldmatrix" or "stmatrix" that can move such elements."""
    return tuple(
        each
        for each in sorted(INSTRUCTIONS.values(), key=lambda each: -each.lanes)
        if each.name.startswith(kind)
        and each.transposed_bits in (0, element_bits)
        and (not each.needs_blackwell or (has_8_bit_forms and each.name.endswith(".b8")))
    )


def lower(name: str, layout: ThreadLayout, view: Tile, choice: Choice) -> Access:
    """Return the widest access that moves each thread's values, followed by the narrower ones."""
    lowering = _Lowering(layout, view)
    found: dict[tuple[int, bool], Access] = {}
    for instruction in choice.instructions:
        for size, indices in lowering.list_widths(instruction, choice):
            access = Access(name, instruction, size, {}, indices=indices)
            found.setdefault((size, instruction.matrix), access)
    if not found:
        raise InputError(lowering.explain_failure(choice))
    best = None
    for access in reversed(found.values()):
        best = replace(access, narrower=best)
    assert best is not None
    return best


class _Lowering:
    def __init__(self, layout: ThreadLayout, view: Tile) -> None:
        self.view = view
        axes = view.reorder(list(np.moveaxis(layout.coordinates, -1, 0)))
        # Elements are numbered in a tile that also holds those past the edge, in whole vectors.
        *outer, cols = np.maximum(view.reorder(layout.shape), view.shape).tolist()
        self.shape = *outer, round_up(cols, view.dtype.elements_in(VECTOR_BYTES))
        self.values = np.ravel_multi_index(axes, self.shape)  # threads x values

    def list_widths(self, instruction: Instruction, choice: Choice) -> Iterator[tuple[int, Array]]:
        """Yield each width that works, with an index for each iteration and thread."""
        dtype = self.view.dtype
        for size in reversed(instruction.widths):
            vector = dtype.elements_in(size)
            if not choice.least_bytes <= size <= choice.most_bytes or not vector:
                continue
            starts = self._rows(instruction) if instruction.matrix else self._vectors(vector)
            if starts is not None and self.view.cols % vector == 0:
                indices = self._to_tile(starts).T
                if not instruction.matrix or _has_whole_warps(indices, instruction.lanes):
                    yield size, indices

    def explain_failure(self, choice: Choice) -> str:
        first, *others = choice.instructions
        axis = self.view.reorder(range(len(self.shape)))[-1]
        if first.matrix:
            return (
                f"{first.name.partition('.')[0] if others else first.name} cannot move these "
                f"values: they are not whole matrices of 16-byte rows along axis {axis}.\n"
                "Give the values that the registers hold, with transposed = true only if they are "
                "those of a transposed view."
            )
        least = max(choice.least_bytes, first.widths[0])
        return (
            f"{first.name} cannot move {least} bytes a lane: the threads' values are not aligned "
            f"runs of that many bytes along axis {axis} of a {self.view} tile."
        )

    @cached_property
    def _sorted(self) -> Array:
        return np.sort(self.values, axis=1)

    def _vectors(self, vector: int) -> Array | None:
        """Return where each thread's vectors start, if its values are all in such vectors."""
        starts = self.values[:, self.values[0] % vector == 0]
        if starts.size * vector != self.values.size or (starts % vector).any():
            return None
        covered = (starts[:, :, None] + np.arange(vector)).reshape(self.values.shape)
        return starts if (np.sort(covered, axis=1) == self._sorted).all() else None

    def _rows(self, instruction: Instruction) -> Array | None:
        """Return the row that each lane names, if the values are what the instruction moves."""
        dtype = self.view.dtype
        if len(self.values) % WARP or dtype.bytes > WORD:
            return None
        is_transposed = instruction.transposed_bits
        rows = self._transposed_rows(instruction) if is_transposed else self._plain_rows()
        if rows is None or rows.shape[1] % instruction.lanes:
            return None
        if (rows % dtype.elements_in(VECTOR_BYTES)).any():
            return None
        by_instruction = rows.reshape(len(rows), -1, instruction.lanes)
        lanes = by_instruction[:, :, np.arange(WARP) % instruction.lanes]
        return lanes.swapaxes(1, 2).reshape(len(self.values), -1)

    def _plain_rows(self) -> Array | None:
        """Return each warp's rows in order, if four lanes hold a row with one word each."""
        word = self.view.dtype.elements_in(WORD)
        if (words := self._vectors(word)) is None:
            return None
        quads = words.reshape(-1, WARP // _QUAD, _QUAD, words.shape[1])
        if (quads != quads[:, :, :1] + word * np.arange(_QUAD)[:, None]).any():
            return None
        return quads[:, :, 0].swapaxes(1, 2).reshape(len(quads), -1)

    def _transposed_rows(self, instruction: Instruction) -> Array | None:
        """Return each warp's rows in order, if eight lanes that are four apart hold a row.

        Each of them holds one 16-bit element of it, or two 8-bit ones.
        """
        dtype, groups = self.view.dtype, WARP // _QUAD
        if dtype.bits != instruction.transposed_bits:
            return None
        length = dtype.elements_in(VECTOR_BYTES)
        starts = self.values[:, self.values[0] % length == 0]
        # So many of a lane's values are in the rows of one matrix.
        each = _QUAD if instruction.name.startswith("ldmatrix.m16n16") else 2
        if starts.size * (length // groups) != self.values.size or starts.shape[1] % each:
            return None
        held = (starts[:, :, None] + np.arange(0, length, groups)).reshape(self.values.shape)
        quads = starts.reshape(-1, groups, _QUAD, starts.shape[1])
        is_row = quads == quads[:, :1] + np.arange(groups)[:, None, None]
        if not is_row.all() or (np.sort(held, axis=1) != self._sorted).any():
            return None
        by_matrix = quads[:, 0].reshape(len(quads), _QUAD, -1, each).swapaxes(1, 2)
        return np.asarray(by_matrix.reshape(len(quads), -1))

    def _to_tile(self, starts: Array) -> Array:
        coordinates = np.unravel_index(starts, self.shape)
        inside = np.all([x < n for x, n in zip(coordinates, self.view.shape, strict=True)], axis=0)
        indices = np.ravel_multi_index(coordinates, self.view.shape, mode="clip")
        return np.where(inside, indices, INACTIVE).astype(np.int32)


def _has_whole_warps(indices: Array, lanes: int) -> bool:
    """Say whether each warp has all of its rows or none, as a matrix instruction needs."""
    active = indices.reshape(-1, WARP)[:, :lanes] != INACTIVE
    return bool((active.all(axis=1) == active.any(axis=1)).all())
