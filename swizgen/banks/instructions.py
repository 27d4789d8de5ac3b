"""The instructions that touch shared memory, and what the bank model needs to know of each."""

import re
from dataclasses import dataclass

from swizgen.arch import WARP
from swizgen.errors import InputError, unknown
from swizgen.words import listed

# Words of a pasted PTX instruction that make no difference to its cost.
_PTX_WORDS = re.compile(r"\.(sync|aligned|m8n8|shared(::cta)?|global|volatile)\b")


@dataclass(frozen=True)
class Instruction:
    name: str
    widths: tuple[int, ...]  # the bytes that a lane may move
    lanes: int = WARP  # how many lanes give an address; none, for a unit that has its own
    merges: bool = True  # lanes that touch one word share the cost
    pairs: bool = False  # lanes that agree in pairs double the size of a phase
    matrix: bool = False

    def check_width(self, size: int) -> None:
        if size not in self.widths:
            allowed = listed(self.widths, "or")
            raise InputError(f"{self.name} moves {allowed} bytes a lane, not {size}.")


_INSTRUCTIONS = {
    instruction.name: instruction
    for instruction in [
        Instruction("ld", (1, 2, 4, 8, 16), pairs=True),
        Instruction("st", (1, 2, 4, 8, 16)),
        Instruction("cp.async", (4, 8, 16), merges=False),
        Instruction("cp.async.ca", (4, 8, 16), merges=False),
        Instruction("cp.async.cg", (16,), merges=False),
        Instruction("atom.add", (4, 8), merges=False),
        Instruction("tma", (16,), lanes=0),
        Instruction("wgmma", (16,), lanes=0),
        *(
            Instruction(f"{kind}.x{count}{trans}", (16,), lanes=8 * count, matrix=True)
            for kind in ("ldmatrix", "stmatrix")
            for count in (1, 2, 4)
            for trans in ("", ".trans")
        ),
    ]
}


def parse_op(text: str) -> Instruction:
    """The instruction that `text` names, in any letter case."""
    name = str(text).strip().lower()
    name = _PTX_WORDS.sub("", name)
    if re.match(r"(ld|st)\.", name):
        raise InputError(f'{text!r:.60} has a type. Write op = "{name[:2]}", and give its bytes.')
    name = re.sub(r"^wgmma\..*", "wgmma", re.sub(r"^cp\.async\.bulk\.tensor\b.*", "tma", name))
    name = name.removesuffix(".b16")
    if name not in _INSTRUCTIONS:
        raise unknown("op", text, _INSTRUCTIONS)
    return _INSTRUCTIONS[name]
