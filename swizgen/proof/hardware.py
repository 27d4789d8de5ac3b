"""Whether TMA can write a layout, and whether the tensor cores can read it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from swizgen.errors import InputError
from swizgen.layout.cute import operand_atom
from swizgen.layout.layout import Layout
from swizgen.layout.tma import ATOM_32B, UNSWIZZLED, Mode, operand_modes
from swizgen.proof.claims import Step
from swizgen.proof.result import Proof


def with_hardware_steps(proof: Proof, units: Sequence[str], axis: int) -> Proof:
    """Add a step for each unit, and give the layout the alignment that they need."""
    verdicts = [
        _check_tma(proof) if unit == "tma" else _check_operand(proof.layout, unit, axis)
        for unit in units
    ]
    alignment = max(proof.layout.address_alignment, *(needed for _, needed in verdicts))
    steps = (*proof.steps, *(step for step, _ in verdicts))
    return replace(proof, layout=replace(proof.layout, address_alignment=alignment), steps=steps)


def _check_tma(proof: Proof) -> tuple[Step, int]:
    if found := proof.tensor_map:
        return Step("TMA can fill this layout.", True, (f"It is {found}.",)), found.alignment
    reasons = tuple(filter(None, [proof.inexpressible.get("tma")]))
    return Step("No tensor map was found for this layout.", False, reasons), 1


def _check_operand(layout: Layout, unit: str, axis: int) -> tuple[Step, int]:
    """Say whether a tensor core can read `layout`, and return the alignment that it needs.

    Each atom is tried tiled either way, since a descriptor has a stride for each direction.
    """
    # Above rank 2, the lines along the vectors' `axis` are numbered through all the others.
    view = layout.tile.swap(axis if len(layout.tile.shape) > 2 else -1)
    flat, name = layout.on(view).flatten(), unit.partition(".")[0]
    modes = operand_modes(unit, layout.tile.dtype)
    if unit == "tcgen05":  # which of the operand's axes is K has not been said
        modes += (ATOM_32B,)
    for major, mode, order in product(("K", "MN"), modes, ((0, 1), (1, 0))):
        if _is_tiled_from(flat, major, mode, order):
            reasons = _name_atom(major, mode), *_list_conditions(layout, unit, mode)
            return Step(f"{name} can read this layout.", True, reasons), mode.alignment
    family = "Hopper" if unit == "wgmma" else "Blackwell"
    rule = "It reads whole groups of 8 lines: in a swizzle mode, or else 16 bytes long."
    if modes == (ATOM_32B,):
        rule = "A 32-bit operand that is MN-major needs tma:128_atom_32b."
    tried = "Tilings with no gaps were tried, down first and across first."
    reasons = f"It is tiled from none of CuTe's {family} atoms.", rule, tried
    return Step(f"{name} cannot read this layout.", False, reasons), 1


def _is_tiled_from(layout: Layout, major: str, mode: Mode, order: tuple[int, int]) -> bool:
    tile, lines = layout.tile, 0 if major == "K" else 1
    atom = operand_atom(major, mode, tile.dtype)
    if tile.shape[lines] % atom.strides.shape[lines]:
        return False
    with suppress(InputError):  # rounded up, it is too large
        tiled = replace(atom, strides=atom.strides.tile_to_shape(tile.shape, order)).to_layout(tile)
        return tiled.slots <= layout.slots and layout.is_same_map(tiled)
    return False


def _name_atom(major: str, mode: Mode) -> str:
    if mode == ATOM_32B:
        return "It is tiled from Layout_MN_SW128_32B_Atom."
    size = "INTER" if mode == UNSWIZZLED else f"SW{mode.span}"
    return f"It is tiled from Layout_{major}_{size}_Atom."


def _list_conditions(layout: Layout, unit: str, mode: Mode) -> list[str]:
    """Return any condition on which axis is K, since a tile does not say."""
    bits = layout.tile.dtype.bits
    if mode == ATOM_32B:
        return ["Its contiguous axis must be M or N."]
    needs_k_major = bits != 16 if unit == "wgmma" else bits not in (8, 16)
    return [f"With {bits}-bit elements, its contiguous axis must be K."] if needs_k_major else []
