"""Each opcode is declared once for an architecture, and nothing but the table names one."""

import ast
import random
from itertools import combinations

import pytest

from swizgen.sass.decoder import can_emulate, decode
from swizgen.sass.flow import describe_access
from swizgen.sass.opcodes import TABLE
from tests.support import ROOT

TABLE_MODULES = "alu", "floats", "opcodes"


def test_the_rows_of_one_opcode_have_no_architecture_in_common():
    pairs = ((a, b) for a, b in combinations(TABLE, 2) if a.name == b.name)
    assert [a.name for a, b in pairs if set(a.arch) & set(b.arch)] == []


def test_every_emulated_opcode_declares_its_operands():
    assert [x.name for x in TABLE if x.execute and (x.dst is None or x.src is None)] == []


def test_the_architecture_selects_the_row():
    turing, blackwell = "IMNMX R0, R1, R2, PT", "IMNMX.S64 PT, PT, R0, R2, R4, PT, !PT"

    def emulated(arch):
        return [x for x in (turing, blackwell) if can_emulate(decode(x, TABLE.select(arch)))]

    assert [emulated(arch) for arch in (75, 120)] == [[turing], [blackwell]]
    assert decode("VIMNMX R0, P0, P1, R1, R2, PT", TABLE.select(100)).writes == ("R0", "P0", "P1")


@pytest.mark.parametrize("text", ["HGMMA R24, gdesc[UR4], R24", "NEW R24, [R2]", "@P0 HMMA R24"])
def test_what_cannot_be_decoded_is_an_unknown_access(text):
    instr = decode(text, TABLE.select(90))
    assert describe_access(instr).model is None and "R24" in instr.writes


def test_no_mixture_of_opcodes_and_operands_makes_the_decoder_raise():
    rng, rows = random.Random(0), TABLE.select(90) | TABLE.select(100)
    operands = (
        "R0 UR4 P0 !PT 0x10 1.5 +QNAN [R2+0x4] desc[UR4][R2.64] c[0x0][R1] `(.L_x_0) PR [] B0"
    )
    for name, row in [*rows.items()] * 40:
        modifiers = rng.choices([*row.modifiers.split(), "NEW"], k=rng.randrange(3))
        listed = ", ".join(rng.choices(operands.split(), k=rng.randrange(6)))
        instr = decode(f"{'.'.join([name, *modifiers])} {listed}", rows)
        assert instr.mnemonic.startswith(name)
        describe_access(instr), can_emulate(instr)


@pytest.mark.parametrize(
    ("text", "emulated", "writes"),
    [
        ("IADD3 R0, P0, R1, -R2, RZ", True, ("R0", "P0")),
        ("IADD3.NEW R0, P0, R1, -R2, RZ", False, ("R0", "P0")),
        ("IADD3 R0, R1.NEW, R2, RZ", False, ("R0",)),
        ("IABS R0, P1, R1, R2", False, ("R0", "P1")),
        ("LDG.E.256 R4, R0, [R8.64]", False, ("R4", "R5", "R6", "R7", "R0", "R1", "R2", "R3")),
        ("NEW.64 R2, R4", False, ("R2", "R3")),
    ],
)
def test_an_unknown_opcode_modifier_or_operand_is_not_emulated(text, emulated, writes):
    instr = decode(text, TABLE.select(90))
    assert (can_emulate(instr), instr.writes) == (emulated, writes)


def test_no_module_but_the_table_names_an_opcode():
    names, package = {row.name for row in TABLE}, ROOT / "swizgen"
    for path in [*package.glob("sass/*.py"), *package.glob("trace/*.py")]:
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        strings = {node.value for node in nodes if isinstance(node, ast.Constant)}
        assert path.stem.endswith((*TABLE_MODULES, "_ops")) or not names & strings, path.name
