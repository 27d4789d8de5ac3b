"""nvdisasm's listing of a kernel, as instructions."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from swizgen.text import decode_file

_LINE = re.compile(
    r'\s*(?://## File "(?P<file>.*?)", line (?P<line>\d+)'
    r"|/\*(?P<address>[0-9a-f]+)\*/\s+(?P<text>.*?)\s*;|(?P<label>\S+):$)"
)
# A character of a path, as UTF-8 in octal. ptxas takes the last backslash for a separator, "/".
_MORE = r"(?:[\\/]2[0-7][0-7])"
_ESCAPED = re.compile(rf"\\3(?:[0-3][0-7]{_MORE}|[45][0-7]{_MORE}{{2}}|6[0-4]{_MORE}{{3}})")
_REGISTER = re.compile(r"(U?[RP](?:\d+|Z|T)|B\d+)((?:\.\w+)*)")
_FLOAT = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?|[-+]INF")
_NUMBER = re.compile(r"-?0x[0-9a-f]+")


class Place(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True)
class Operand:
    """`kind` is register, predicate, number, float, constant, memory, label or other."""

    kind: str
    name: str = ""
    sign: str = ""  # "-", "~" or "!"; or with "|", for an absolute value
    suffixes: tuple[str, ...] = ()
    value: int = 0  # a number or a float's bits; or of an address, the constant part
    terms: tuple["Operand", ...] = ()  # the registers of an address
    bank: int = 0

    @property
    def halves(self) -> tuple["Operand", "Operand"]:
        """The two words of a 64-bit constant."""
        return self, replace(self, value=self.value + 4)

    def registers(self, count: int) -> tuple[str, ...]:
        """This one, and those after it that hold a wider value."""
        prefix = self.name.rstrip("0123456789")
        if prefix == self.name:
            return (self.name,) * count
        return tuple(f"{prefix}{int(self.name[len(prefix) :]) + k}" for k in range(count))


@dataclass(frozen=True, eq=False)
class Instr:
    """
    >>> instr = instruction(0x40, "@!P0 LDS.64 R2, [R4.X8+UR5+0x10]", ())
    >>> instr.op, instr.mods, instr.guard.sign, instr.operands[1].value
    ('LDS', ('64',), '!', 16)
    """

    address: int
    op: str
    mods: tuple[str, ...]
    guard: Operand | None
    operands: tuple[Operand, ...]
    places: tuple[Place, ...]  # its source line, and then each that it was inlined at
    labels: tuple[str, ...]  # that it may go to

    @property
    def mnemonic(self) -> str:
        return ".".join((self.op, *self.mods))


def parse_listing(
    listing: str, kernel: str, file_named: Callable[[str], str] = str
) -> tuple[list[Instr], dict[str, int]]:
    """The kernel's code with its subroutines, and the position in that of each label."""
    body = listing.partition(f"\n.text.{kernel}:")[2].partition("\n//-----")[0]
    named = cache(lambda file: file_named(_unescaped(file)))
    code: list[Instr] = []
    labels, places, fresh = {}, list[Place](), True
    for found in filter(None, map(_LINE.match, body.splitlines())):
        if found["label"]:
            labels[found["label"]] = len(code)
        elif found["line"]:
            place = Place(named(found["file"]), int(found["line"]))
            places, fresh = [*([] if fresh else places), place], False
        else:
            code.append(instruction(int(found["address"], 16), found["text"], tuple(places)))
            fresh = True
    return code, labels


def _unescaped(path: str) -> str:
    def character(found: re.Match[str]) -> str:
        return decode_file(bytes(int(octal, 8) for octal in re.findall(r"\d+", found[0])))

    return _ESCAPED.sub(character, path)


def instruction(address: int, text: str, places: tuple[Place, ...]) -> Instr:
    text, _, remark = text.partition('(*"')
    guard = None
    if text.startswith("@"):
        word, text = text[1:].split(None, 1)
        guard = _operand(word)
    mnemonic, _, rest = text.partition(" ")
    operands = tuple(map(_operand, rest.replace(",", " ").split()))
    labels = [each.name for each in operands if each.kind == "label"]
    labels += re.findall(r"\.L_\w+", remark) if "BRANCH_TARGETS" in remark else []
    op, *mods = mnemonic.split(".")
    return Instr(address, op, tuple(mods), guard, operands, places, tuple(labels))


@cache
def _operand(word: str) -> Operand:
    word = word.replace(".reuse", "")
    if _NUMBER.fullmatch(word):
        return Operand("number", word, value=int(word, 16))
    if _FLOAT.fullmatch(word):
        with np.errstate(over="ignore"):  # a double's, which is never run
            return Operand("float", word, value=int(np.float32(word).view(np.uint32)))
    if word.startswith("`("):
        return Operand("label", word[2:-1])
    bare = word.lstrip("-~!|")
    sign, bare = word[: len(word) - len(bare)], bare.replace("|", "")
    if found := _REGISTER.fullmatch(bare):
        kind = "predicate" if "P" in found[1] else "register"
        return Operand(kind, found[1], sign, tuple(found[2].split(".")[1:]))
    if found := re.fullmatch(r"(?:c\[(0x\w+)\]|\w*desc\[\w+\])?\[([^]]*)\]((?:\.\w+)*)", bare):
        parts = list(map(_operand, found[2].split("+")))
        terms = tuple(each for each in parts if each.kind != "number")
        kind, suffixes = "constant" if found[1] else "memory", tuple(found[3].split(".")[1:])
        value, bank = sum(each.value for each in parts), int(found[1] or "0", 16)
        return Operand(kind, bare, sign, suffixes, value, terms, bank)
    return Operand("other", word)
