"""The shared variables that PTX declares."""

import re
from math import prod
from typing import NamedTuple

_VARIABLE = re.compile(
    r"(?m)^[ \t]*(\.extern\s+)?(?:\.\w+\s+)?\.shared\s+(?:\.align\s+(\d+)\s+)?"
    r"\.[a-z]+(\d+)\s+([\w$]+)((?:\[\d*\])*)\s*;"
)
_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^{;]*\{")
_BRACE = re.compile("[{}]")
_NAME = re.compile(r"(?<![.%\w$])[\w$]+")


class Variable(NamedTuple):
    symbol: str
    size: int | None  # None for dynamic memory
    alignment: int


def variables_in(text: str) -> list[Variable]:
    found = []
    for extern, alignment, bits, symbol, sides in _VARIABLE.findall(text):
        size = int(bits) // 8 * prod(map(int, re.findall(r"\d+", sides)))
        found.append(Variable(symbol, None if extern else size, int(alignment or 1)))
    return found


def variables_of(kernel: str, ptx: str) -> list[Variable]:
    """Those that it uses, in the order in which ptxas places them.

    That is its own, then the module's, and then those of the functions that it calls.
    """
    bodies, module = _scopes(ptx, kernel)
    reached, mentioned = [kernel], set[str]()
    for function in reached:
        names = set(_NAME.findall(_VARIABLE.sub("", bodies.get(function, ""))))
        mentioned |= names
        reached += [each for each in bodies if each in names and each not in reached]
    callees = [body for function, body in bodies.items() if function in reached[1:]]
    declared = variables_in("\n".join([bodies.get(kernel, ""), module, *callees]))
    return [each for each in declared if each.symbol in mentioned]


def _scopes(ptx: str, kernel: str) -> tuple[dict[str, str], str]:
    """The bodies of that kernel and of the device functions, and all that is outside any body."""
    ptx, bodies, outside, end = re.sub("//.*", "", ptx), {}, [], 0
    while head := _FUNCTION.search(ptx, end):
        outside.append(ptx[end : head.start()])
        depth, end = 1, len(ptx)
        for brace in _BRACE.finditer(ptx, head.end()):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                end = brace.end()
                break
        if head[1] == "func" or head[2] == kernel:
            bodies[head[2]] = ptx[head.end() : end]
    return bodies, "".join([*outside, ptx[end:]])
