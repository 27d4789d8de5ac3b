"""Which of an instruction's operands it writes, and how many registers each one covers."""

import re

from swizgen.tracer.sass import Instr, Operand

_WRITES_NOTHING = {"BAR", "BRA", "BREAK", "BRX", "BRXU", "BSYNC", "CALL", "JMX", "NANOSLEEP"}
_WRITES_NOTHING |= {"RET", "WARPSYNC", "USETSHMSZ", "SETCTAID", "SETLMEMBASE", "R2B"}
_ONLY_PREDICATES = re.compile(r".*SETP2?|U?PLOP3|FCHK")
_DOUBLES = {"DADD", "DMUL", "DFMA", "LEPC"}
_TEXTURES = {"TEX", "TLD", "TLD4", "TXD", "TXQ", "TMML"}
_LONG = {"64", "WIDE", "F64", "S64", "U64"}

_SCRATCH = (  # what the calling convention lets a function change
    *(f"R{k}" for k in (0, *range(3, 16), 20, 21)),
    *(f"UR{k}" for k in range(63)),
    *(f"{kind}{k}" for kind in ("P", "UP") for k in range(7)),
)


def split(instr: Instr) -> tuple[tuple[Operand, ...], tuple[Operand, ...]]:
    """Its outputs, which come first, and its inputs."""
    operands = instr.operands
    if instr.op in _WRITES_NOTHING:
        return (), operands
    if instr.op == "R2P":
        return _predicates("P", operands[2]), operands[1:]
    if instr.op in ("P2R", "UP2UR"):
        bits = _predicates(operands[1].name.removesuffix("R"), operands[3])
        return operands[:1], (*operands[2:], *bits)
    kinds = "".join(each.kind[0] for each in operands)
    pattern = "p{0,2}(rp{0,2}(?!p*$)|r)?"
    if _ONLY_PREDICATES.fullmatch(instr.op):
        pattern = "p{0,2}"
    elif instr.op in ("VOTE", "VOTEU"):
        pattern = "r?p"
    elif instr.op in _TEXTURES:
        pattern = "p?rr"
    count = found.end() if (found := re.match(pattern, kinds)) else 0
    return operands[:count], operands[count:]


def written(instr: Instr) -> tuple[str, ...]:
    """Its predicates and registers, in the order of its outputs."""
    if is_foreign_call(instr):
        return _SCRATCH
    outputs, count = split(instr)[0], result_words(instr)
    return tuple(
        name for each in outputs for name in each.registers(count if each.kind == "register" else 1)
    )


def is_foreign_call(instr: Instr) -> bool:
    """To code that is not in the listing, such as printf."""
    return instr.op == "CALL" and ("ABS" in instr.mods or instr.operands[0].kind != "label")


def result_words(instr: Instr) -> int:
    op, mods = instr.op, instr.mods
    if op.endswith("MMA"):
        return _accumulators(instr)
    if op == "LDSM":
        return int(mods[-1]) if mods[-1] in ("2", "4") else 1
    if op in ("I2F", "F2I", "F2F"):  # each names the type of its source too
        types = [mod for mod in mods if re.fullmatch("[SU].*" if op == "F2I" else "B?F\\d+", mod)]
        return 2 if types and types[0] in _LONG else 1
    if op in ("SHF", "USHF", "MATCH"):
        return 1
    if "128" in mods or op == "SULD":
        return 4
    long = op in _DOUBLES | _TEXTURES or (op == "CS2R" and "32" not in mods)
    return 2 if long or _LONG & set(mods) or (op == "SYNCS" and "TRANS64" in mods) else 1


def source_words(instr: Instr, position: int) -> int:
    """Of the input at that position, for the instructions that are run."""
    mods = set(instr.mods)
    if instr.op in ("IMAD", "UIMAD"):
        return 2 if position == 2 and mods & {"WIDE", "HI"} else 1
    if instr.op in ("I2F", "MATCH"):
        return 2 if mods & {"S64", "U64"} else 1
    return result_words(instr) if instr.op in ("LDC", "ULDC") else 1


def _accumulators(instr: Instr) -> int:
    shape, half = instr.mods[0], instr.mods[1:2] == ("F16",)
    if instr.op.endswith("GMMA"):  # as in HGMMA.64x256x16.F32, or with SP first
        shape, kind = instr.mods["x" not in shape :][:2]
        return int(shape.split("x")[1]) // (4 if kind == "F16" else 2)
    if instr.op == "DMMA":
        return 8 if shape.startswith("16") else 4
    return 2 if half or shape.startswith("88") else 4


def _predicates(prefix: str, mask: Operand) -> tuple[Operand, ...]:
    bits = mask.value if mask.kind == "number" else 0x7F
    return tuple(Operand("predicate", f"{prefix}{k}") for k in range(7) if bits >> k & 1)
