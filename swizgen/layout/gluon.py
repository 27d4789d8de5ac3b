"""Triton's shared layouts: reading Gluon's calls and Triton's IR, and converting both ways."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

from swizgen.arch import LINE
from swizgen.arithmetic import ceil_div, ceil_log2, is_power_of_two, round_up
from swizgen.errors import InexpressibleError, InputError, error_context, unknown_name_error
from swizgen.expr.evaluate import evaluate_constant
from swizgen.expr.tree import Const, Named, Op, fold
from swizgen.layout.gf2 import IDENTITY, LinearMap
from swizgen.layout.layout import Layout, Tile, opaque, row_major, slabs, strided
from swizgen.layout.strides import Strides
from swizgen.layout.tma import MAX_BOX, PATTERN_ROWS, TMA_MODES, alignment_for, tma_layout
from swizgen.text import format_shape

SWIZZLED, NVMMA = "SwizzledSharedLayout", "NVMMASharedLayout"
LINEAR, PADDED = "SharedLinearLayout", "PaddedSharedLayout.with_identity_for"
ELEMENT_BITS = (8, 16, 32, 64)

# Each constructor's parameters, in order, with their defaults. None is for one that is required.
_PARAMETERS: dict[str, dict[str, Any]] = {
    SWIZZLED: {"vec": None, "per_phase": None, "max_phase": None, "order": [1, 0]},
    NVMMA: {"swizzle_byte_width": None, "element_bitwidth": None, "rank": 2, "transposed": False},
    LINEAR: {"offset_bases": None, "block_bases": [], "alignment": 16},
    PADDED: {"interval_padding_pairs": None, "shape": None, "order": None},
}
_MAX_PAIRS = 8

_KINDS = {kind.lower(): kind for kind in _PARAMETERS}
_KINDS |= {"swizzled_shared": SWIZZLED, "shared": SWIZZLED, "nvmma_shared": NVMMA}
_ALIASES = {"swizzlingbytewidth": "swizzle_byte_width"}
# Other arguments, and the values at which they change nothing.
_IGNORED: dict[str, list[Any]] = {"fp4padded": [False], "hasleadingoffset": [False]}
_IGNORED |= {"cgalayout": [[]], "ctaspercga": [[1, 1]], "ctasplitnum": [[1, 1]]}
_IGNORED |= {"ctaorder": [[1, 0], [0, 1]]}

_CALL = re.compile(
    rf"(?is)(?:#?\w+\s*=\s*)?#?(?:\w+\.)*?({'|'.join(map(re.escape, _KINDS))})"
    r"\s*(?:\((.*)\)|<\{(.*)\}>)"
)
_BARE = re.compile(
    r"(?is)(?:triton|gluon)\s*:(.*)|((?:vec|per_?phase|max_?phase)\s*[=:](?!=).*)"
    r"|(\d+\s*,\s*\d+\s*,\s*\d+)"
)
_ON_SUBTILE = re.compile(r"(?is)(.*)\son\s+(\d{1,10})\s*x\s*(\d{1,10})")


@dataclass(frozen=True)
class GluonLayout:
    """A constructor's call, and the shape of the subtile that it lays out.

    The sides of Triton's tiles are powers of two. Any other tile is covered with several subtiles,
    down it first and then across, which Gluon allocates along a leading dimension.

    >>> print(GluonLayout(SWIZZLED, {"vec": 8, "per_phase": 2, "max_phase": 4}, subtile=(64, 32)))
    SwizzledSharedLayout(vec=8, per_phase=2, max_phase=4)
    """

    kind: str
    arguments: Mapping[str, Any]
    subtile: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.kind}({self.arguments_text})"

    @property
    def arguments_text(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.arguments.items())

    def grid(self, tile: Tile) -> tuple[int, ...]:
        """Return how many subtiles go down `tile`, and how many across."""
        return tuple(map(ceil_div, tile.shape, self.subtile))

    def notation(self, tile: Tile, bare: bool = False) -> str:
        """Return text that `--layout` reads. If `bare`, the constructor's name is left out."""
        call = self.arguments_text if bare else str(self)
        return call if self.subtile == tile.shape else f"{call} on {format_shape(self.subtile)}"

    def to_layout(self, tile: Tile) -> Layout:
        subtile, arguments = (
            Tile(tile.dtype, self.subtile),
            {**_PARAMETERS[self.kind], **self.arguments},
        )
        if self.kind == PADDED:
            layout = _padded_layout(tile, subtile, **arguments)
        else:
            bases = _INDEX_BASES[self.kind](subtile, **arguments)
            placement = strided(tile, Strides.row_major(self.subtile).tile_to_shape(tile.shape))
            layout = placement.with_swizzle(LinearMap(bases + IDENTITY.bases[len(bases) :]))
        mode = arguments.get("swizzle_byte_width")
        alignment = 1 if mode is None else alignment_for(mode)
        notation = self.notation(tile)
        return replace(layout, notation=notation, address_alignment=alignment, swizzle_unit=None)


def _swizzled_bases(
    subtile: Tile, vec: int, per_phase: int, max_phase: int, order: list[int]
) -> tuple[int, ...]:
    _require_powers_of_two(vec=vec, per_phase=per_phase, max_phase=max_phase)
    outer, inner = subtile.shape if _is_row_order(order) else reversed(subtile.shape)
    along = [1 << bit for bit in range(ceil_log2(inner))]
    lines = [1 << bit for bit in range(ceil_log2(outer))]
    across = [line * inner + vec * (line // per_phase % max_phase) % inner for line in lines]
    return (*along, *across) if _is_row_order(order) else (*across, *along)


def _nvmma_bases(
    subtile: Tile, swizzle_byte_width: int, element_bitwidth: int, rank: int, transposed: bool
) -> tuple[int, ...]:
    if (element_bitwidth, rank) != (subtile.dtype.bits, 2):
        raise InputError(f"a {subtile} tile has element_bitwidth={subtile.dtype.bits} and rank=2.")
    if transposed and (not swizzle_byte_width or subtile.cols > MAX_BOX):
        raise InputError(f"transposed, it is read only with a swizzle and up to {MAX_BOX} columns.")
    stored = Tile(subtile.dtype, subtile.shape[::-1]) if transposed else subtile
    if not swizzle_byte_width:
        return slabs(stored, min(stored.cols, MAX_BOX)).index_bases
    if stored.rows < PATTERN_ROWS:
        raise InputError(f"it needs at least {PATTERN_ROWS} {'columns' if transposed else 'rows'}.")
    outer, inner = tma_layout(stored, swizzle_byte_width).bases
    return outer + inner if transposed else inner + outer


def _linear_bases(
    subtile: Tile, offset_bases: list[Any], block_bases: list[Any], alignment: int
) -> tuple[int, ...]:
    """Invert Triton's bases, which give the element that each bit of the offset holds."""
    _require_powers_of_two(alignment=alignment)
    if block_bases:
        raise InputError("block_bases spread a tile over a cluster. Give one block's part.")
    bases = _require_pairs("offset_bases", offset_bases)
    inside = all(row < subtile.rows and col < subtile.cols for row, col in bases)
    if len(bases) == ceil_log2(subtile.elements) and inside:
        indices = tuple(row * subtile.cols + col for row, col in bases)
        if inverse := LinearMap(indices).inverse():
            return inverse.bases
    raise InputError(
        f"a {subtile} tile needs {ceil_log2(subtile.elements)} offset_bases that lie inside it, "
        "with none the XOR of others."
    )


# Each gives the offset of every bit of a subtile's row-major index.
_INDEX_BASES: dict[str, Callable[..., tuple[int, ...]]] = {
    SWIZZLED: _swizzled_bases,
    NVMMA: _nvmma_bases,
    LINEAR: _linear_bases,
}


def _padded_layout(
    tile: Tile, subtile: Tile, interval_padding_pairs: list[Any], shape: list[int], order: list[int]
) -> Layout:
    if shape != list(subtile.shape) or subtile.cols != tile.cols or subtile.rows < tile.rows:
        raise InputError(f"the shape {shape!r:.60} is not that of a {tile} tile.")
    pairs = _require_pairs("interval_padding_pairs", interval_padding_pairs)
    if not 0 < len(dict(pairs)) == len(pairs) <= _MAX_PAIRS:
        raise InputError(f"it takes 1 to {_MAX_PAIRS} pairs, with different intervals.")
    for interval, padding in pairs:
        _require_powers_of_two(interval=interval, padding=padding)
    index = Named("index", (row_major(subtile) if _is_row_order(order) else slabs(subtile, 1)).tree)
    pairs = [(interval, padding) for interval, padding in pairs if interval <= subtile.elements]
    slots = subtile.elements + sum(subtile.elements // interval * pad for interval, pad in pairs)
    gaps = (Op("*", (Op(">>", (index, Const(ceil_log2(n)))), Const(pad))) for n, pad in pairs)
    return opaque(tile, fold("+", [index, *gaps]), slots)


def _is_row_order(order: list[int]) -> bool:
    if order not in ([1, 0], [0, 1]):
        raise InputError(f"order is [1, 0] for rows or [0, 1] for columns, not {order!r:.60}.")
    return order == [1, 0]


def _require_pairs(name: str, lists: list[Any]) -> list[tuple[int, int]]:
    if not all(isinstance(pair, list) and [*map(type, pair)] == [int, int] for pair in lists):
        raise InputError(f"{name} must be a list of pairs of numbers.")
    return [(first, second) for first, second in lists]


def _require_powers_of_two(**numbers: int) -> None:
    for name, number in numbers.items():
        if not is_power_of_two(number):
            raise InputError(f"{name} must be a power of two, and {number} is not.")


# From a Layout


def to_gluon(layout: Layout) -> tuple[GluonLayout, ...]:
    """Return each Gluon layout that is checked to be the same map, the most specific first.

    They are all for the best subtile that has any. Raise InexpressibleError if none has.
    """
    tile = layout.tile
    if tile.dtype.bits not in ELEMENT_BITS:
        raise InexpressibleError(f"Gluon has no {tile.dtype.bits}-bit elements.")
    for subtile in candidate_subtiles(tile):
        found = []
        for kind, arguments in _candidate_calls(layout, subtile):
            candidate = GluonLayout(kind, arguments, subtile.shape)
            with suppress(InputError):  # the arguments do not suit the subtile
                if layout.is_same_map(candidate.to_layout(tile)):
                    found.append(candidate)
        if found:
            return tuple(found)
    if is_power_of_two(tile.elements):
        raise InexpressibleError(
            "Gluon has XORs of the bits of row and col, and padding by powers of two. "
            "None was found that equals it."
        )
    raise InexpressibleError(
        "The sides of Gluon's tiles are powers of two, and this layout does not cut "
        f"{format_shape(tile.shape)} into such subtiles with the same XOR map in each."
    )


def candidate_subtiles(tile: Tile) -> list[Tile]:
    """Return the subtiles worth cutting `tile` into: by the memory needed, then largest first."""

    def rank(shape: tuple[int, int]) -> tuple[int, int]:
        rows, cols = shape
        return round_up(tile.rows, rows) * round_up(tile.cols, cols), -rows * cols

    tallest, widest = 1 << ceil_log2(tile.rows), 1 << ceil_log2(tile.cols)
    heights = {tallest, *(1 << k for k in range(ceil_log2(PATTERN_ROWS), ceil_log2(tile.rows)))}
    widths = [1 << k for k in range(ceil_log2(tile.cols) + 1)]
    found = []
    for rows, cols in sorted(product(sorted(heights), widths), key=rank):
        if tile.dtype.bytes_in(rows * cols) >= LINE or (rows, cols) == (tallest, widest):
            with suppress(InputError):  # rounded up, it is too large
                found.append(Tile(tile.dtype, (rows, cols)))
    return found


def _candidate_calls(layout: Layout, subtile: Tile) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each constructor with the arguments that the layout's bases call for."""
    down, along = (
        each[: ceil_log2(n)] for each, n in zip(layout.bases, subtile.shape, strict=True)
    )
    if subtile.rows >= layout.tile.rows and subtile.cols == layout.tile.cols:
        for bases, order in (along + down, [1, 0]), (down + along, [0, 1]):
            # Each bit of the index is worth twice the last, plus any padding that starts there.
            gaps = (image - 2 * previous for previous, image in pairwise(bases))
            pairs = [[2 << bit, gap] for bit, gap in enumerate(gaps) if gap]
            yield (
                PADDED,
                {"interval_padding_pairs": pairs, "shape": [*subtile.shape], "order": order},
            )
    if (inverse := LinearMap(along + down).inverse()) is None:
        return
    bits = {"element_bitwidth": subtile.dtype.bits}
    for transposed, mode in product(({}, {"transposed": True}), TMA_MODES):
        yield NVMMA, {"swizzle_byte_width": mode, **bits, **transposed}
    yield SWIZZLED, {**_infer_phases([offset % subtile.cols for offset in down]), "order": [1, 0]}
    yield SWIZZLED, {**_infer_phases([offset % subtile.rows for offset in along]), "order": [0, 1]}
    yield NVMMA, {"swizzle_byte_width": 0, **bits}
    yield LINEAR, {"offset_bases": [list(divmod(index, subtile.cols)) for index in inverse.bases]}


def _infer_phases(xors: Sequence[int]) -> dict[str, int]:
    """Return SwizzledSharedLayout's arguments, given what each row bit XORs into the column."""
    first = next((bit for bit, xor in enumerate(xors) if xor), None)
    if first is None:
        return {"vec": 1, "per_phase": 1, "max_phase": 1}
    return {"vec": xors[first], "per_phase": 1 << first, "max_phase": 1 << sum(map(bool, xors))}


# From text


def read_gluon(text: str, tile: Tile, constants: Mapping[str, int]) -> Layout | None:
    """Return the layout that `text` gives in one of Triton's forms, or None if it is in none."""
    named = _ON_SUBTILE.fullmatch(text)
    head = named[1].strip() if named else text
    if bare := _BARE.fullmatch(head):
        head = bare[bare.lastindex or 0].strip()
    call = _CALL.fullmatch(head)
    if not (call or bare):
        if other := re.search(r"#(?:ttg|triton_gpu)\.(\w+)<|PaddedSharedLayout\(", head):
            raise InputError(
                f"{other[0][:-1]:.40} is not read. Give the IR's swizzled_shared or nvmma_shared, "
                f"or a call of one of: {', '.join(_PARAMETERS)}."
            )
        return None
    kind = _KINDS[call[1].lower()] if call else SWIZZLED
    with error_context(kind):
        arguments = _read_arguments(kind, (call[2] or call[3] or "") if call else head, constants)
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


def _default_subtile(kind: str, arguments: Mapping[str, Any], tile: Tile) -> tuple[int, int]:
    """Return the whole tile, or one period of a pattern that repeats down the rows."""
    if kind == NVMMA and not arguments["transposed"] and arguments["swizzle_byte_width"]:
        mode = arguments["swizzle_byte_width"]
        tma_layout(tile, mode)  # for its errors
        if not is_power_of_two(tile.elements) and tile.rows % PATTERN_ROWS == 0:
            return tile.rows & -tile.rows, tile.dtype.elements_in(mode)
    if kind == SWIZZLED and arguments["order"] == [1, 0] and not is_power_of_two(tile.rows):
        period = arguments["per_phase"] * arguments["max_phase"]
        if is_power_of_two(period) and is_power_of_two(tile.cols):
            return min(period, 1 << ceil_log2(tile.rows)), tile.cols
    return tile.rows, tile.cols


def _read_arguments(kind: str, text: str, constants: Mapping[str, int]) -> dict[str, Any]:
    defaults = _PARAMETERS[kind]
    names = {name.replace("_", ""): name for name in defaults} | _ALIASES
    given: dict[str, Any] = {}
    for position, part in enumerate(_split_arguments(text)):
        keyword = re.fullmatch(r"(?s)(\w+)\s*[=:](?!=)(.*)", part)
        value = _read_value((keyword[2] if keyword else part).strip(), constants)
        key = keyword[1].replace("_", "").lower() if keyword else ""
        if key in _IGNORED and value in _IGNORED[key]:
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


def _split_arguments(text: str) -> list[str]:
    """Split `text` at the commas that are outside any brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _read_value(text: str, constants: Mapping[str, int]) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not re.match(r"\[|\(.*,", text, re.DOTALL):
        return evaluate_constant(text, constants)
    lists = re.sub(r",\s*\]", "]", text.replace("(", "[").replace(")", "]"))
    try:
        if re.fullmatch(r"[\d\s,\[\]]*", lists) and not re.search(r"(\[\s*){3}", lists):
            return json.loads(lists)
    except (ValueError, RecursionError):
        pass
    raise InputError(f"expected a list of numbers, found {text!r:.60}.")
