"""Read a shared layout as Gluon's call or as an attribute of Triton's IR."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.expr.evaluate import evaluate_constant
from swizgen.layout.gluon import (
    CLUSTER_ARGUMENTS,
    LINEAR,
    NVMMA,
    PADDED,
    PARAMETERS,
    SWIZZLED,
    GluonLayout,
    require_one_block,
)
from swizgen.layout.layout import Layout
from swizgen.layout.tile import Tile
from swizgen.layout.tma import PATTERN_ROWS, Mode, tma_layout
from swizgen.text import format_shape, split_outside_brackets

_KINDS = {kind.lower(): kind for kind in PARAMETERS}
_KINDS |= {"swizzled_shared": SWIZZLED, "shared": SWIZZLED, "nvmma_shared": NVMMA}
_KINDS |= {"shared_linear": LINEAR, "padded_shared": PADDED}
_ALIASES = {"swizzlingbytewidth": "swizzle_byte_width"}
_ALIASES |= {"offset": "offset_bases", "block": "block_bases"}

_CALL = re.compile(
    rf"(?is)(?:#?\w+\s*=\s*)?#?(?:\w+\.)*?({'|'.join(map(re.escape, _KINDS))})"
    r"\s*(?:\((.*)\)|<\{(.*)\}>)"
)
_BARE = re.compile(
    r"(?is)(?:triton|gluon)\s*:(.*)|((?:vec|per_?phase|max_?phase)\s*[=:](?!=).*)"
    r"|(\d+\s*,\s*\d+\s*,\s*\d+)"
)
_NUMBERS = r"\[[\d\s,]*\]"
_LIST = re.compile(rf"{_NUMBERS}|\[(?:[\s,]*{_NUMBERS})+\s*\]")  # of numbers, or of such lists
_ON_SUBTILE = re.compile(r"(?is)(.*)\son\s+(\d{1,10})\s*x\s*(\d{1,10})")


def read_gluon(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout | None:
    """Return the layout that `text` gives in one of Triton's forms, or None if it is in none."""
    named = _ON_SUBTILE.fullmatch(text)
    head = named[1].strip() if named else text
    if bare := _BARE.fullmatch(head):
        head = bare[bare.lastindex or 0].strip()
    call = _CALL.fullmatch(_rewrite_leading_offset(_name_order(_move_into_braces(head)), tile))
    if not (call or bare):
        if other := re.search(r"#(?:ttg|triton_gpu)\.(\w+)<|PaddedSharedLayout\(", head):
            raise InputError(
                f"{other[0][:-1]:.40} is not read. Give one of the IR's shared layouts for "
                f"NVIDIA's GPUs, or a call of one of: {', '.join(PARAMETERS)}."
            )
        return None
    kind = _KINDS[call[1].lower()] if call else SWIZZLED
    with error_context(kind):
        arguments = _read_arguments(kind, (call[2] or call[3] or "") if call else head, constants)
        if len(tile.shape) > 2 and (named or not is_power_of_two(tile.elements)):
            raise InputError(f"above rank 2, the sides must be powers of two, unlike {tile}.")
        subtile = (
            (int(named[2]), int(named[3])) if named else _default_subtile(kind, arguments, tile)
        )
        if not all(map(is_power_of_two, subtile)):
            raise InputError(
                f"Triton's tiles have sides that are powers of two, "
                f"unlike {format_shape(subtile)}.\n"
                "If yours is cut into subtiles, name one after the layout: "
                f"... on {subtile[0] & -subtile[0] or 1}x{subtile[1] & -subtile[1] or 1}."
            )
        return GluonLayout(kind, arguments, subtile).to_layout(tile)


def _move_into_braces(text: str) -> str:
    """Make an argument of what the IR prints outside an attribute's braces.

    >>> _move_into_braces("#ttg.padded_shared<[32:+4] {order = [1, 0]}>")
    '#ttg.padded_shared<{[[32,4]], order = [1, 0]}>'
    """
    if padded := re.search(r"<\s*\[([\d\s:+,]*)\]\s*\{", text):
        pairs = re.sub(r"\b(\d+)\s*:\s*\+(\d+)", r"[\1,\2]", padded[1])
        return text.replace(padded[0], f"<{{[{pairs}], ")
    return re.sub(r"\}(,\s*alignment\s*=\s*\d+)\s*>$", r"\1}>", text)


def _name_order(text: str) -> str:
    """Rewrite a padded layout that has bases by its order, if each axis has its bits in turn."""
    bases = re.search(r"\boffset(?:_bases)? ?= ?(\[[\d\[\], ]*\]),", text)
    if not bases or not re.search(r"PaddedSharedLayout\(|padded_shared", text):
        return text
    listed = _read_value(bases[1], {})
    vectors = [basis for basis in listed if isinstance(basis, list) and any(basis)]
    steps = [(axis, step) for basis in vectors for axis, step in enumerate(basis) if step]
    order = [*dict.fromkeys(axis for axis, _ in steps)]
    bits = {axis: sum(axis == each for each, _ in steps) for axis in sorted(order)}
    identity = [(axis, 1 << bit) for axis in order for bit in range(bits[axis])]
    if steps != identity or not len(steps) == len(vectors) == len(listed):
        raise InputError("a padded layout is read only with the bases of with_identity_for.")
    shape = "" if "shape" in text else f" shape={[1 << count for count in bits.values()]},"
    text = re.sub(
        r"\b(block|block_bases) ?= ?\[\],?", "", text.replace(bases[0], f"order={order},{shape}")
    )
    return text.replace("PaddedSharedLayout(", f"{PADDED}(")


def _rewrite_leading_offset(text: str, tile: Tile) -> str:
    """Rewrite the hasLeadingOffset of older IR as the NVMMASharedLayout that replaced it."""
    phases = re.search(r"maxPhase = ([248]), order = \[(\d).*hasLeadingOffset = true", text)
    if not phases:
        return text
    return f"{NVMMA}({16 * int(phases[1])}, {tile.dtype.bits}, transposed={phases[2] == '0'})"


def _default_subtile(kind: str, arguments: Mapping[str, Any], tile: Tile) -> tuple[int, ...]:
    """Return the whole tile, or one period of a pattern that repeats down the rows."""
    if kind == NVMMA and not arguments["transposed"] and arguments["swizzle_byte_width"]:
        mode = arguments["swizzle_byte_width"]
        tma_layout(tile, Mode(mode))  # for its errors
        if not is_power_of_two(tile.elements) and tile.rows % PATTERN_ROWS == 0:
            return tile.rows & -tile.rows, tile.dtype.elements_in(mode)
    if kind == SWIZZLED and arguments["order"] == [1, 0] and not is_power_of_two(tile.rows):
        period = arguments["per_phase"] * arguments["max_phase"]
        if is_power_of_two(period) and is_power_of_two(tile.cols):
            return min(period, 1 << ceil_log2(tile.rows)), tile.cols
    return tile.shape


def _read_arguments(kind: str, text: str, constants: Mapping[str, int]) -> dict[str, Any]:
    defaults = PARAMETERS[kind]
    names = {name.replace("_", ""): name for name in defaults} | _ALIASES
    given: dict[str, Any] = {}
    for position, part in enumerate(split_outside_brackets(text)):
        keyword = re.fullmatch(r"(?s)(\w+)\s*[=:](?!=)(.*)", part)
        value = _read_value((keyword[2] if keyword else part).strip(), constants)
        key = keyword[1].replace("_", "").lower() if keyword else ""
        if keyword and key in CLUSTER_ARGUMENTS:
            require_one_block(key, keyword[1], value)
            continue
        if key == "hasleadingoffset" and not value:
            continue
        if keyword and names.get(key) not in defaults:
            raise unknown_name_error("argument", keyword[1], defaults)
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


def _read_value(text: str, constants: Mapping[str, int]) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not re.match(r"\[|\(.*,", text, re.DOTALL):
        return evaluate_constant(text, constants)
    lists = re.sub(r",\s*\]", "]", text.replace("(", "[").replace(")", "]"))
    if _LIST.fullmatch(lists):
        with suppress(ValueError):
            return json.loads(lists)
    raise InputError(f"expected a list of numbers, found {text!r:.60}.")
