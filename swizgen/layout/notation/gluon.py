"""Reading one of Triton's shared layouts: as a call of Gluon's, or as its IR prints it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.errors import InputError, located, unknown
from swizgen.expr.evaluate import constant
from swizgen.layout.gluon import NVMMA, PARAMETERS, SWIZZLED, GluonLayout
from swizgen.layout.layout import Layout, Tile
from swizgen.layout.tma import PATTERN_ROWS, tma

_KINDS = {kind.lower(): kind for kind in PARAMETERS}
_KINDS |= {"swizzled_shared": SWIZZLED, "shared": SWIZZLED, "nvmma_shared": NVMMA}
_ALIASES = {"swizzlingbytewidth": "swizzle_byte_width"}
# Other arguments, and the values at which they change nothing.
_IDLE: dict[str, list[Any]] = {"fp4padded": [False], "hasleadingoffset": [False], "cgalayout": [[]]}
_IDLE |= {"ctaspercga": [[1, 1]], "ctasplitnum": [[1, 1]], "ctaorder": [[1, 0], [0, 1]]}

_CALL = re.compile(
    rf"(?is)(?:#?\w+\s*=\s*)?#?(?:\w+\.)*?({'|'.join(map(re.escape, _KINDS))})"
    r"\s*(?:\((.*)\)|<\{(.*)\}>)"
)
_BARE = re.compile(
    r"(?is)(?:triton|gluon)\s*:(.*)|((?:vec|per_?phase|max_?phase)\s*[=:](?!=).*)"
    r"|(\d+\s*,\s*\d+\s*,\s*\d+)"
)
_PIECE = re.compile(r"(?is)(.*)\son\s+(\d{1,10})\s*x\s*(\d{1,10})")


def read_gluon(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout | None:
    """The layout that `text` gives in one of Triton's forms; None if it is in none."""
    named = _PIECE.fullmatch(text)
    head = named[1].strip() if named else text
    if bare := _BARE.fullmatch(head):
        head = bare[bare.lastindex or 0].strip()
    call = _CALL.fullmatch(head)
    if not (call or bare):
        if other := re.search(r"#(?:ttg|triton_gpu)\.(\w+)<|PaddedSharedLayout\(", head):
            raise InputError(
                f"{other[0][:-1]:.40} is not read. Give the IR's swizzled_shared or nvmma_shared, "
                f"or a call of one of: {', '.join(PARAMETERS)}."
            )
        return None
    kind = _KINDS[call[1].lower()] if call else SWIZZLED
    with located(kind):
        arguments = _arguments(kind, (call[2] or call[3] or "") if call else head, constants)
        piece = (int(named[2]), int(named[3])) if named else _piece(kind, arguments, tile)
        if not all(map(is_power_of_two, piece)):
            raise InputError(
                f"Triton's tiles have sides that are powers of two, unlike {piece[0]}x{piece[1]}.\n"
                "If yours is cut into pieces, name one after the layout: "
                f"... on {piece[0] & -piece[0] or 1}x{piece[1] & -piece[1] or 1}."
            )
        return GluonLayout(kind, arguments, piece).layout(tile)


def _piece(kind: str, arguments: Mapping[str, Any], tile: Tile) -> tuple[int, int]:
    """The tile itself; but a pattern along the rows runs on down any number of them."""
    if kind == NVMMA and not arguments["transposed"] and arguments["swizzle_byte_width"]:
        mode = arguments["swizzle_byte_width"]
        tma(tile, mode)  # for its errors
        if not is_power_of_two(tile.elements) and tile.rows % PATTERN_ROWS == 0:
            return tile.rows & -tile.rows, tile.dtype.elements_in(mode)
    if kind == SWIZZLED and arguments["order"] == [1, 0] and not is_power_of_two(tile.rows):
        period = arguments["per_phase"] * arguments["max_phase"]
        if is_power_of_two(period) and is_power_of_two(tile.cols):
            return min(period, 1 << ceil_log2(tile.rows)), tile.cols
    return tile.rows, tile.cols


def _arguments(kind: str, text: str, constants: Mapping[str, int]) -> dict[str, Any]:
    defaults = PARAMETERS[kind]
    names = {name.replace("_", ""): name for name in defaults} | _ALIASES
    given: dict[str, Any] = {}
    for position, part in enumerate(_split(text)):
        keyword = re.fullmatch(r"(?s)(\w+)\s*[=:](?!=)(.*)", part)
        value = _value((keyword[2] if keyword else part).strip(), constants)
        key = keyword[1].replace("_", "").lower() if keyword else ""
        if key in _IDLE and value in _IDLE[key]:
            continue
        if keyword and names.get(key) not in defaults:
            raise unknown("argument", keyword[1], defaults)
        if not keyword and position >= len(defaults):
            raise InputError(f"it takes {len(defaults)} arguments at most.")
        name = names[key] if keyword else [*defaults][position]
        if name in given:
            raise InputError(f"{name} is given twice.")
        if isinstance(value, list) != name.endswith(("order", "bases", "pairs", "shape")):
            raise InputError(f"{name} cannot be {value!r:.60}.")
        given[name] = value
    if missing := [name for name, value in (defaults | given).items() if value is None]:
        raise InputError(f"{missing[0]} is missing.")
    return defaults | given


def _split(text: str) -> list[str]:
    """At the commas that are outside any brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _value(text: str, constants: Mapping[str, int]) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not re.match(r"\[|\(.*,", text, re.DOTALL):
        return constant(text, constants)
    lists = re.sub(r",\s*\]", "]", text.replace("(", "[").replace(")", "]"))
    try:
        if re.fullmatch(r"[\d\s,\[\]]*", lists) and not re.search(r"(\[\s*){3}", lists):
            return json.loads(lists)
    except (ValueError, RecursionError):
        pass
    raise InputError(f"expected a list of numbers, found {text!r:.60}.")
