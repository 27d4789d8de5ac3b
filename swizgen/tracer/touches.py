"""The instructions that touch shared memory, in the bank model's terms."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from swizgen.banks.model import Instruction, parse_op
from swizgen.tracer.effects import is_foreign_call
from swizgen.tracer.launch import WINDOW
from swizgen.tracer.sass import Instr, Operand

_OPS = {"LDS": "ld", "STS": "st", "LDSM": "ldmatrix", "STSM": "stmatrix", "LDGSTS": "cp.async"}
_OPS |= {"ATOMS": "atom"}
_GENERIC = {"LD": "ld", "ST": "st", "ATOM": "atom"}
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "128": 16}

# What each costs the same as. The compiler makes `popc` of adding 1, and it merges equal addresses.
_ATOMICS = {f"atom.{op}": "atom.add" for op in ("add", "min", "max", "and", "or", "xor", "exch")}
_ATOMICS["atom.popc"] = "st"

# These find their own addresses, so they have no lanes to count.
_UNITS = {"UTMALDG": "TMA", "UTMASTG": "TMA", "UTMAREDG": "TMA", "UBLKCP": "TMA", "UBLKRED": "TMA"}
_UNITS |= {f"{kind}GMMA": "wgmma" for kind in "HIQB"} | {"STAS": "st.async", "REDAS": "red.async"}


class Touch(NamedTuple):
    op: str
    model: Instruction | None  # None for one whose cost has not been measured
    bytes: int  # for each lane
    address: Operand
    generic: bool  # it goes to shared memory only if its address is there


def touches(code: Sequence[Instr], hides_code: bool) -> dict[Instr, Touch]:
    """With each call that cannot be followed, and is not known to be the driver's."""
    # A generic pointer can lead to shared memory only in a kernel that asks where that is.
    operands = (each for instr in code for each in instr.operands)
    asks = any(
        each.name == "SR_SWINHI"
        or (each.kind, each.bank, each.value & ~4) == ("constant", 0, WINDOW)
        for each in operands
    )
    ops = _OPS | (_GENERIC if asks else {})
    found = {x: _touch(x, ops[x.op]) for x in code if x.op in ops and not _never(x)}
    calls = (x for x in code if is_foreign_call(x) and (hides_code or "ABS" not in x.mods))
    return found | dict.fromkeys(calls, Touch("call", None, 1, Operand("memory"), False))


def units_in(code: Iterable[Instr]) -> list[str]:
    return sorted({_UNITS[each.op] for each in code if each.op in _UNITS})


def _never(instr: Instr) -> bool:
    return bool(instr.guard and (instr.guard.sign, instr.guard.name) == ("!", "PT"))


def _touch(instr: Instr, op: str) -> Touch:
    mods, address = instr.mods, next(each for each in instr.operands if each.kind == "memory")
    size = max([_SIZES[mod] for mod in mods if mod in _SIZES], default=4)
    if op.endswith("matrix"):
        op += f".x{mods[-1] if mods[-1] in ('2', '4') else 1}{'.trans' * ('MT88' in mods)}"
        size = 16
    elif op == "cp.async":
        op += ".cg" if "BYPASS" in mods else ".ca"
    elif op == "atom":
        op += "." + next(mod for mod in mods if mod != "E").lower()
        model = parse_op(_ATOMICS[op]) if op in _ATOMICS else None
        return Touch(op, model, size, address, instr.op in _GENERIC)
    return Touch(op, parse_op(op), size, address, instr.op in _GENERIC)
