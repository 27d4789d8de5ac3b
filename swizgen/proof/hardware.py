"""Whether TMA and wgmma can use a layout, and the alignment that they then ask of it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from swizgen.errors import InputError
from swizgen.layout.cute import CuteLayout, hopper_atom
from swizgen.layout.layout import Tile
from swizgen.layout.strides import repeated
from swizgen.layout.tma import CHUNK_BYTES, PATTERN_ROWS, TMA_MODES, alignment_for
from swizgen.proof.equality import same_map
from swizgen.proof.result import Proof
from swizgen.proof.steps import Step

_WGMMA_RULE = "It reads whole groups of 8 lines: in a swizzle mode, or else 16 bytes long."


def with_hardware(proof: Proof, units: Sequence[str]) -> Proof:
    """`proof` with a step for each of "tma" and "wgmma" in `units`."""
    verdicts = [(_tma if unit == "tma" else _wgmma)(proof) for unit in units]
    alignment = max(proof.layout.address_alignment, *(needed for _, needed in verdicts))
    steps = (*proof.steps, *(step for step, _ in verdicts))
    return replace(proof, layout=replace(proof.layout, address_alignment=alignment), steps=steps)


def _tma(proof: Proof) -> tuple[Step, int]:
    if found := proof.tensor_map:
        return Step("TMA can fill this layout.", True, (f"It is {found}.",)), found.alignment
    reasons = tuple(filter(None, [proof.inexpressible.get("tma")]))
    return Step("There is no tensor map for this layout.", False, reasons), 1


def _wgmma(proof: Proof) -> tuple[Step, int]:
    layout = proof.layout
    for name, size, tiled in _tiled_atoms(layout.tile):
        with suppress(InputError):  # rounded up, it is too large
            other = tiled.layout(layout.tile)
            if other.slots <= layout.slots and same_map(layout, other):
                step = Step("wgmma can read this layout.", True, (f"It is tiled from {name}.",))
                return step, alignment_for(size)
    reasons = "It is tiled from none of CuTe's Hopper atoms.", _WGMMA_RULE
    return Step("wgmma cannot read this layout.", False, reasons), 1


def _tiled_atoms(tile: Tile) -> Iterator[tuple[str, int, CuteLayout]]:
    """A descriptor has a stride for each direction, so the atoms may go down first or across."""
    for major, size in product(("K", "MN"), (*TMA_MODES, CHUNK_BYTES)):
        if (tile.rows if major == "K" else tile.cols) % PATTERN_ROWS:
            continue
        atom = hopper_atom(major, size, tile.dtype)
        name = f"Layout_{major}_{f'SW{size}' if size > CHUNK_BYTES else 'INTER'}_Atom"
        for down_first in (True, False):
            modes = repeated(tile, atom.rows, atom.cols, down_first)
            yield name, size, CuteLayout(*modes, atom.steps)
