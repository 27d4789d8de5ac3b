"""This module reads functions, labels and source lines from nvdisasm's listing."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from swizgen.sass.binary import Function
from swizgen.sass.decoder import NAN_PREFIX, Instruction, Opcode, decode
from swizgen.sass.lines import SourceLine

_LINE = re.compile(
    r'(?m)^[ \t]*(?://## File "(?P<file>(?s:.*?))", line (?P<line>\d+)'  # a path may span lines
    r"|/\*(?P<address>[0-9a-f]+)\*/[ \t]+(?P<text>.*?)[ \t]*;|(?P<label>\S+):\r?$)"
)
# A path's characters are escaped as UTF-8 in octal. ptxas turns the last backslash into "/".
_MORE = r"(?:[\\/]2[0-7][0-7])"
_ESCAPED = re.compile(rf"\\3(?:[0-3][0-7]{_MORE}|[45][0-7]{_MORE}{{2}}|6[0-4]{_MORE}{{3}})")
_NAN = re.compile("[-+][QS]NAN")
_OPCODE = re.compile(r"^(?:@\S+\s+)?(\w+).*")


def decode_listing(
    listing: str,
    kernel: str,
    rows: Mapping[str, Opcode],
    rename_file: Callable[[str], str] = str,
    only_rows: bool = False,
    encoded: bytes = b"",
) -> tuple[list[Instruction], dict[str, int]]:
    """Return a kernel's code with its subroutines, and each label's index in that code.

    With `only_rows`, instructions that have no row are left out. `encoded` is the code's bytes.
    """
    body = listing.partition(f"\t.text.{kernel},")[2].partition("\n//-----")[0]
    resolve = cache(lambda file: rename_file(_ESCAPED.sub(_unescape, file)))
    code: list[Instruction] = []
    labels, lines, new_lines = {}, tuple[SourceLine, ...](), []
    for found in _LINE.finditer(body):
        if found["label"]:
            labels[found["label"]] = len(code)
        elif found["line"]:
            new_lines.append(SourceLine(resolve(found["file"]), int(found["line"])))
        else:
            lines, new_lines = tuple(new_lines) or lines, []
            if not only_rows or _OPCODE.sub(r"\1", found["text"]) in rows:
                text, at = found["text"], int(found["address"], 16)
                if "NAN" in text and (immediate := encoded[at + 4 : at + 8]):
                    text = _NAN.sub(NAN_PREFIX + immediate[::-1].hex(), text)
                code.append(decode(text, rows, at, lines))
    return code, labels


def decode_with_callees(
    kernel: str,
    functions: Mapping[str, Function],
    disassemble: Callable[[str], str],
    rows: Mapping[str, Opcode],
    rename_file: Callable[[str], str],
) -> tuple[list[Instruction], dict[str, int]]:
    """Decode a kernel, and then each of `functions` that it calls by name, as under -rdc."""
    code: list[Instruction] = []
    labels, symbols = dict[str, int](), [kernel]
    for number, symbol in enumerate(symbols):
        listing = disassemble(symbol).replace(".L_x_", f".L_{number}_")
        body, own_labels = decode_listing(
            listing, symbol, rows, rename_file, encoded=functions[symbol].code
        )
        labels |= {name: len(code) + at for name, at in own_labels.items()}
        for instr in body:
            is_linked = instr.is_external_call and instr.labels and instr.labels[0] in functions
            symbols += [x for x in instr.labels if is_linked and x not in symbols]
            code.append(replace(instr, modifiers=(), outputs=()) if is_linked else instr)
    return code, labels


def _unescape(character: re.Match[str]) -> str:
    octals = re.findall(r"\d+", character[0])
    return bytes(int(octal, 8) for octal in octals).decode(errors="replace")
