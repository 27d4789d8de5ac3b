"""Each opcode is declared once for an architecture, and nothing but the table names one."""

import ast
from itertools import combinations

import pytest

from swizgen.sass.decoder import OpcodeTable, can_emulate, decode
from swizgen.sass.opcodes import TABLE
from tests.support import ROOT

TABLE_MODULES = "alu", "barrier_ops", "floats", "memory_ops", "opcodes", "warp_ops"


def test_the_rows_of_one_opcode_have_no_architecture_in_common():
    pairs = ((a, b) for a, b in combinations(TABLE, 2) if a.name == b.name)
    assert [a.name for a, b in pairs if set(a.arch) & set(b.arch)] == []


def test_every_emulated_opcode_declares_its_operands():
    assert [x.name for x in TABLE if x.execute and (x.dst is None or x.src is None)] == []


def test_the_architecture_selects_the_row():
    table = OpcodeTable(TABLE)
    table.define("VIMNMX", dst="P P R", src="R R P P", arch=range(100, 130))(lambda *_: ())
    hopper, blackwell = "VIMNMX R0, R1, R2, PT", "VIMNMX P0, P1, R0, R1, R2, PT, !PT"

    def emulated(arch):
        return [x for x in (hopper, blackwell) if can_emulate(decode(x, table.select(arch)))]

    assert [emulated(arch) for arch in (80, 90, 100)] == [[], [hopper], [blackwell]]
    assert decode(blackwell, table.select(100)).writes == ("R0", "P0", "P1")


@pytest.mark.parametrize(
    ("text", "emulated", "writes"),
    [
        ("IADD3 R0, P0, R1, -R2, RZ", True, ("R0", "P0")),
        ("IADD3.NEW R0, P0, R1, -R2, RZ", False, ("R0", "P0")),
        ("IADD3 R0, R1.NEW, R2, RZ", False, ("R0",)),
        ("IABS R0, P1, R1, R2", False, ("R0", "P1")),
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
        assert path.stem in TABLE_MODULES or not names & strings, path.name
