"""Triton's distributed layouts, from its IR or as Gluon writes them."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import WARP
from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.expr.evaluate import evaluate_constant
from swizgen.expr.parse import check_length
from swizgen.layout.gf2 import all_xors, echelon_basis
from swizgen.layout.gluon import CLUSTER_ARGUMENTS, require_one_block
from swizgen.layout.strides import Strides
from swizgen.layout.threads import Factor, ThreadLayout, check_size, fragment
from swizgen.text import format_shape

_MAX_DEPTH = 8  # of layouts inside layouts
_MAX_RANK = 8  # of a slice's parent
_MAX_NUMBER = 2**20

_BLOCKED, _SLICE, _LINEAR = "BlockedLayout", "SliceLayout", "DistributedLinearLayout"
_MMA, _OPERAND = "NVMMADistributedLayout", "DotOperandLayout"

# Gluon's parameters, in order, each with its name in the IR.
_PARAMETERS = {
    _BLOCKED: {
        "size_per_thread": "sizePerThread",
        "threads_per_warp": "threadsPerWarp",
        "warps_per_cta": "warpsPerCTA",
        "order": "order",
    },
    _SLICE: {"dim": "dim", "parent": "parent"},
    _LINEAR: {
        "reg_bases": "register",
        "lane_bases": "lane",
        "warp_bases": "warp",
        "block_bases": "block",
        "shape": "shape",
    },
    _MMA: {"version": "versionMajor", "warps_per_cta": "warpsPerCTA", "instr_shape": "instrShape"},
    _OPERAND: {"operand_index": "opIdx", "parent": "parent", "k_width": "kWidth"},
}
_DEFAULTS: dict[str, Any] = {"k_width": 0, "shape": [], "block_bases": []}
_KINDS = {kind: kind for kind in _PARAMETERS}
_KINDS |= {"blocked": _BLOCKED, "slice": _SLICE, "linear": _LINEAR}
_KINDS |= {"nvidia_mma": _MMA, "dot_op": _OPERAND}

_DEFINITION = re.compile(r"(?m)^[ \t]*#(\w+)[ \t]*=[ \t]*(#[\w.]+(?:<[^\n]*>)?)[ \t\r]*$")


class _Call(NamedTuple):
    kind: str
    arguments: dict[str, Any]


def find_aliases(text: str) -> dict[str, str]:
    """Return what each `#name = #attribute` line of some IR stands for."""
    aliases: dict[str, str] = {}
    for name, attribute in _DEFINITION.findall(text):
        if aliases.setdefault(name, attribute) != attribute:
            raise InputError(f"#{name:.40} has two definitions. Give one module's IR at a time.")
    return aliases


def read_distributed(
    text: str, shape: Sequence[int], constants: Mapping[str, int], aliases: Mapping[str, str]
) -> ThreadLayout:
    """Return a layout on a tile. `text` may define aliases first, and its last is then the layout.

    >>> text = "#ttg.blocked<{sizePerThread = [2], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]}>"
    >>> read_distributed(text, [128], {}, {}).coordinates[1].tolist()
    [[2], [3], [66], [67]]
    """  # noqa: E501
    check_length(text)
    own = find_aliases(text)
    rest = re.sub(r"#\s.*", "", _DEFINITION.sub("", text)).strip()  # without Python's comments
    if own and not rest:
        rest = f"#{[*own][-1]}"
    rest = re.sub(r"^#?\w+\s*(:\s*[\w.]+\s*)?=\s*", "", rest)  # as in `L: gl.constexpr = `
    call = _Reader(constants, {**aliases, **own}).read(rest, _MAX_DEPTH)
    rank = _rank(call)
    if rank != len(shape) and (rank > len(shape) or prod(shape[:-rank]) > 1):
        raise InputError(f"this layout has rank {rank}, and the tile is {format_shape(shape)}.")
    return _convert(call, tuple(shape[-rank:])).with_rank(len(shape))


class _Reader:
    """An attribute is rewritten as a call, and Python's parser reads both. Nothing is executed."""

    def __init__(self, constants: Mapping[str, int], aliases: Mapping[str, str]) -> None:
        self.constants, self.aliases = constants, aliases

    def read(self, text: str, depth: int) -> _Call:
        if stray := re.search(r"[^\s!-~]", text):
            raise InputError(f"{stray[0]!a} has no meaning here. Type the layout in plain ASCII.")
        if number := re.search(r"\b\d\w{70}", text):  # Python may refuse even to print it
            raise InputError(f"{number[0]:.20}... does not fit in 64 bits.")
        python = re.sub(r"\}\s*>", ")", re.sub(r"<\s*\{", "(", text))
        python = re.sub(r"#(\w+)\b(?!\.)", r'"\1"', python).replace("#", "")
        try:
            return self._read_call(ast.parse(f"({python})", mode="eval").body, depth)
        except (SyntaxError, RecursionError, MemoryError):
            raise InputError(
                f"{text!r:.60} is neither a layout of Triton's, such as #ttg.blocked<{{...}}> or "
                "BlockedLayout(...), nor one of CuTe's, such as (32,4):(4,1)."
            ) from None

    def _read_call(self, node: ast.expr, depth: int) -> _Call:
        if not depth:
            raise InputError(f"layouts nest deeper than the limit of {_MAX_DEPTH}.")
        match node:
            case ast.Constant(str(name)) | ast.Name(name):
                if name not in self.aliases:
                    raise InputError(f"{name!r:.60} is not defined. Paste its definition too.")
                return self.read(self.aliases[name], depth - 1)
            case ast.Call(ast.Name("constexpr") | ast.Attribute(attr="constexpr"), [inner]):
                return self._read_call(inner, depth - 1)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
                if name not in _KINDS:
                    raise unknown_name_error("distributed layout", name, _KINDS)
                with error_context(name):
                    return _Call(_KINDS[name], self._read_arguments(_KINDS[name], node, depth))
        raise SyntaxError

    def _read_arguments(self, kind: str, call: ast.Call, depth: int) -> dict[str, Any]:
        parameters = _PARAMETERS[kind]
        names = {spelling: name for name, ir in parameters.items() for spelling in (name, ir)}
        if len(call.args) > len(parameters):
            raise InputError(f"give any argument after the first {len(parameters)} by name.")
        nodes = dict(zip(parameters, call.args, strict=False))
        for keyword in call.keywords:
            key = str(keyword.arg).replace("_", "").lower()
            if key in CLUSTER_ARGUMENTS:
                if ast.unparse(keyword.value) != "None":
                    with error_context(str(keyword.arg)):
                        value = self._read_nested(keyword.value, 2 if key == "cgalayout" else 1)
                    require_one_block(key, str(keyword.arg), value)
            elif key != "versionminor":
                if keyword.arg not in names:
                    raise unknown_name_error("argument", keyword.arg, names)
                if nodes.setdefault(names[keyword.arg], keyword.value) is not keyword.value:
                    raise InputError(f"{keyword.arg} is given twice.")
        arguments = {name: value for name, value in _DEFAULTS.items() if name in parameters}
        for name, node in nodes.items():
            with error_context(name):
                if name == "parent":
                    arguments[name] = self._read_call(node, depth - 1)
                else:
                    arguments[name] = self._read_value(name, node)
        if missing := [name for name in parameters if name not in arguments]:
            raise InputError(f"{missing[0]} is missing.")
        return arguments

    def _read_value(self, name: str, node: ast.expr) -> Any:
        if name == "version" and isinstance(node, ast.List | ast.Tuple) and node.elts:
            node = node.elts[0]
        is_number = name in ("dim", "version", "operand_index", "k_width")
        return self._read_nested(node, 0 if is_number else 2 if name.endswith("bases") else 1)

    def _read_nested(self, node: ast.expr, levels: int) -> Any:
        if isinstance(node, ast.List | ast.Tuple) != bool(levels):
            wanted = ("a number", "a list of numbers", "a list of lists")[levels]
            raise InputError(f"expected {wanted}, found {ast.unparse(node):.60}.")
        if isinstance(node, ast.List | ast.Tuple):
            return [self._read_nested(each, levels - 1) for each in node.elts]
        number = evaluate_constant(ast.unparse(node).replace("//", "/"), self.constants)
        if not 0 <= number <= _MAX_NUMBER:
            raise InputError(f"expected a number from 0 to {_MAX_NUMBER:,}, found {number}.")
        return number


def _rank(call: _Call) -> int:
    if "parent" in call.arguments:
        rank = _rank(call.arguments["parent"]) - (call.kind == _SLICE)
    else:
        lanes = call.arguments.get("lane_bases")
        rank = len(lanes[0] if lanes else call.arguments.get("warps_per_cta", ()))
    if not 1 <= rank <= _MAX_RANK:
        raise InputError(f"{call.kind}: a layout has 1 to {_MAX_RANK} axes, not {rank}.")
    return rank


def _convert(call: _Call, shape: tuple[int, ...]) -> ThreadLayout:
    with error_context(call.kind):
        return _CONVERTERS[call.kind](shape, **call.arguments).broadcast(shape)


def _blocked(
    shape: tuple[int, ...],
    size_per_thread: list[int],
    threads_per_warp: list[int],
    warps_per_cta: list[int],
    order: list[int],
    k_axis: int | None = None,  # of a dot operand, along which every thread holds everything
) -> ThreadLayout:
    rank = len(shape)
    _check_sizes(rank, size_per_thread=size_per_thread, threads_per_warp=threads_per_warp)
    _check_sizes(rank, warps_per_cta=warps_per_cta)
    if sorted(order) != list(range(rank)):
        raise InputError(f"order must list each of {rank} axes once, unlike {order!r:.60}.")
    if (lanes := prod(threads_per_warp)) != WARP:
        raise InputError(f"threads_per_warp makes {lanes} lanes, and NVIDIA's warps have {WARP}.")
    factors = [Factor("value", shape[k] if k == k_axis else size_per_thread[k], k) for k in order]
    for counts in threads_per_warp, warps_per_cta:
        factors += [Factor("thread", counts[k], None if k == k_axis else k) for k in order]
    return ThreadLayout.from_factors(factors, rank).cover(shape, order)


def _slice(shape: tuple[int, ...], dim: int, parent: _Call) -> ThreadLayout:
    if dim > len(shape):
        raise InputError(f"dim is {dim}, and the parent has rank {len(shape) + 1}.")
    whole = _convert(parent, (*shape[:dim], 1, *shape[dim:]))
    sides = whole.shape[:dim] + whole.shape[dim + 1 :]
    return ThreadLayout(np.delete(whole.coordinates, dim, axis=2), sides)


def _linear(
    tile_shape: tuple[int, ...],
    /,
    reg_bases: list[list[int]],
    lane_bases: list[list[int]],
    warp_bases: list[list[int]],
    block_bases: list[list[int]],
    shape: list[int],  # empty in the IR, since the bases also give it
) -> ThreadLayout:
    rank, every = len(tile_shape), [*reg_bases, *lane_bases, *warp_bases]
    if block_bases:
        raise InputError("block_bases are for a cluster, which is not supported.")
    if len(lane_bases) != ceil_log2(WARP):
        raise InputError(f"a warp of {WARP} lanes takes 5 lane_bases, not {len(lane_bases)}.")
    if any(len(basis) != rank for basis in every):
        raise InputError(f"each basis must have {rank} coordinates.")
    check_size(WARP << min(len(warp_bases), 32), 1 << min(len(reg_bases), 32))
    sides = tuple(1 << max(column).bit_length() for column in zip(*every, strict=True))
    held = 2 ** len(echelon_basis(map(Strides.row_major(sides).offset, every)))
    if held != prod(sides) or shape not in ([], [*sides]):
        raise InputError(
            f"the bases reach {held:,} elements of {format_shape(sides)}, "
            f"and must reach each element of {format_shape(shape or sides):.60}."
        )
    # More registers repeat the pattern, first along the axes that the registers already step along.
    stepped = (axis for basis in reg_bases for axis, step in enumerate(basis) if step)
    order = dict.fromkeys([*stepped, *reversed(range(rank))])
    threads = all_xors(np.array(lane_bases + warp_bases, np.int32))
    registers = all_xors(np.array(reg_bases, np.int32).reshape(-1, rank))
    return ThreadLayout(threads[:, None] ^ registers, sides).cover(tile_shape, order)


def _accumulator(
    shape: tuple[int, ...], version: int, warps_per_cta: list[int], instr_shape: list[int]
) -> ThreadLayout:
    rank = len(shape)
    lines, length, warp_order = _read_mma(rank, version, warps_per_cta, instr_shape)
    factors = fragment(rank - 1, rank - 2, 2, length, lines)
    factors += [Factor("thread", warps_per_cta[k], k) for k in warp_order]
    return ThreadLayout.from_factors(factors, rank).cover(shape, reversed(range(rank)))


def _operand(
    shape: tuple[int, ...], operand_index: int, parent: _Call, k_width: int
) -> ThreadLayout:
    rank = len(shape)
    if operand_index > 1 or rank < 2:
        raise InputError("operand_index is 0 for A or 1 for B, and each has at least two axes.")
    k_axis, other = (rank - 2, rank - 1) if operand_index else (rank - 1, rank - 2)
    if parent.kind == _BLOCKED:
        return _blocked(shape, **parent.arguments, k_axis=k_axis)
    if parent.kind != _MMA:
        raise InputError(f"the parent must be a {_MMA} or a {_BLOCKED}, not a {parent.kind}.")
    _check_sizes(1, k_width=[k_width])
    lines, _, warp_order = _read_mma(rank, **parent.arguments)
    factors = fragment(k_axis, other, k_width, 4 * k_width, 8 if operand_index else lines)
    warps = parent.arguments["warps_per_cta"]
    factors += [Factor("thread", warps[k], None if k == k_axis else k) for k in warp_order]
    order = [k_axis, other, *reversed(range(rank - 2))]
    return ThreadLayout.from_factors(factors, rank).cover(shape, order)


def _read_mma(
    rank: int, version: int, warps_per_cta: list[int], instr_shape: list[int]
) -> tuple[int, int, Sequence[int]]:
    """Return the M and the N of one warp's accumulator, and the order of the warps' axes."""
    _check_sizes(rank, warps_per_cta=warps_per_cta)
    if version not in (2, 3):
        raise InputError(f"the version is 2 for mma.sync or 3 for wgmma, not {version}.")
    if version == 2 and prod(instr_shape[:-2]) != 1:
        raise InputError(
            f"in version 2, instr_shape has no K, as in [16, 8], unlike {instr_shape!r:.60}."
        )
    sides = instr_shape[:2] if version == 3 else instr_shape[-2:]
    if rank < 2 or len(sides) < 2 or sides[0] not in (8, 16) or sides[1] % 8 or not sides[1]:
        raise InputError(
            f"instr_shape has M = 8 or 16 and N a multiple of 8, unlike {instr_shape!r:.60}."
        )
    return sides[0], sides[1], range(rank) if version == 3 else range(rank)[::-1]


def _check_sizes(rank: int, **lists: list[int]) -> None:
    for name, sizes in lists.items():
        if len(sizes) != rank or not all(map(is_power_of_two, sizes)):
            wanted = f"{rank} powers of two" if rank > 1 else "a power of two"
            raise InputError(f"{name} must be {wanted}, unlike {sizes!r:.60}.")


_CONVERTERS: dict[str, Callable[..., ThreadLayout]] = {
    _BLOCKED: _blocked,
    _SLICE: _slice,
    _LINEAR: _linear,
    _MMA: _accumulator,
    _OPERAND: _operand,
}
