"""Find the shared buffers of a kernel in Triton's GPU IR, each with its stores and loads."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from math import prod
from typing import Any, NamedTuple

import numpy as np

from swizgen.arch import VECTOR_BYTES, WITH_TCGEN05, find_spec
from swizgen.arithmetic import Array
from swizgen.banks.model import INSTRUCTIONS
from swizgen.description.access_table import MAX_ACCESSES, CompilerAccess
from swizgen.description.lowering import Choice, matrix_forms
from swizgen.description.values import sanitize_name
from swizgen.errors import InputError, error_context
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.layout.threads import MAX_VALUES, ThreadLayout
from swizgen.layout.tile import MAX_RANK
from swizgen.layout.triton_threads import find_aliases, read_distributed
from swizgen.text import format_first, format_shape, split_outside_brackets

MAX_BUFFERS = 256
_MAX_LAYOUTS = 256  # different thread layouts
_MAX_LINES = 2**18
_MAX_LINE = 2**16  # characters
_MAX_WRAPPED = 64  # lines of one operation
_MAX_ELEMENTS = 2**24  # in all buffers, reshapes and accesses

_VALUE = r"%[\w.$#-]+"
_OPERATION = re.compile(r"\s*+(?:(%[^=(]*+)=\s*+)?\"?([a-z_]\w*+\.[\w.]+)\"?(.*)")
_TYPE = re.compile(r"(memdesc|tensor|->\s*)<((?:\d{1,9}x)+)(!tt\.ptr<[^<>]*>|\w+),\s*")
_LOCATION = re.compile(r"(?:^#\w+ =)? loc\((?:[^()]++|\([^()]*+\))*+\)")
_BRACKET = re.compile("[<>]")
_TYPES = {"i1": "i8", "f8E4M3FNUZ": "f8e4m3", "f8E5M2FNUZ": "f8e5m2"}

_VIEWS = (
    "memdesc_index",
    "memdesc_subslice",
    "memdesc_subview",
    "memdesc_trans",
    "memdesc_reshape",
)
_LANE_OPS = {"local_load": "ld", "local_store": "st", "async_copy_global_to_local": "cp.async"}
_UNITS = {
    "async_tma_copy_global_to_local": "tma",
    "async_tma_copy_local_to_global": "tma",
    "async_tma_reduce": "tma",
    "async_tma_gather": "tma",
    "async_tma_scatter": "tma",
    "warp_group_dot": "wgmma",
    "tc_gen5_mma": "tcgen05",
    "tc_gen5_mma_scaled": "tcgen05",
}
_MOVES_NO_DATA = re.compile(r"local_dealloc|.*barrier.*|tc_gen5_commit|warp_yield|return")
_WITH_SCRATCH = ("convert_layout", "reduce", "scan", "gather", "histogram")


class _Type(NamedTuple):
    is_memory: bool
    shape: tuple[int, ...]
    element: str
    encoding: str
    is_shared: bool

    @property
    def dtype(self) -> DType:
        is_pointer = self.element.startswith("!")
        return parse_dtype("u64" if is_pointer else _TYPES.get(self.element, self.element))


@dataclass(eq=False)
class _Buffer:
    name: str
    dtype: DType
    shape: tuple[int, ...]  # of one stage
    stages: int
    layout: str
    accesses: list[Any] = field(default_factory=list)
    uses: set[object] = field(default_factory=set)

    @property
    def padded_axis(self) -> int | None:
        """Return the axis along which 8 bytes of fp4 are followed by 8 unused ones, if any."""
        if not re.search(r"fp4Padded\s*=\s*true", self.layout):
            return None
        return 0 if re.search(r"transposed\s*=\s*true", self.layout) else len(self.shape) - 1

    def to_table(self) -> dict[str, Any]:
        axis, dtype = self.padded_axis, self.dtype.name
        shape = [2 * n if k == axis else n for k, n in enumerate(self.shape)]
        return {
            "name": self.name,
            "dtype": dtype if axis is None else "f4e2m1_padded",
            "shape": shape,
            "stages": self.stages,
            "layout": self.layout,
            "access": self.accesses,
        }


class _View(NamedTuple):
    """A memory descriptor is a view of a buffer. Without a stage, it has one more axis in front."""

    buffer: _Buffer
    indices: Array  # of each of its elements, within a stage


class Module(NamedTuple):
    arrays: list[dict[str, Any]]  # as a description's [[array]] tables
    aliases: dict[str, str]
    arch: int | None
    left_out: list[str]  # a sentence on each use of a buffer that is not counted
    notes: list[str]


def read_ttgir(text: str) -> Module:
    if text.count("\n") > _MAX_LINES:
        raise InputError(f"is longer than the limit of {_MAX_LINES:,} lines.")
    statements = list(_list_statements(text))
    reader = _Reader("\n".join(line for _, line in statements))
    for number, line in statements:
        with error_context(f"line {number}"):
            reader.read_line(line, number)
    if reader.regions:
        reader.left_out.append("The file ends inside an operation, so a part of it is missing.")
    notes = [
        "Each operation is counted once, with the instructions that Triton is expected to choose. "
        "It may find better ones: `swizgen trace` counts those of the compiled kernel."
    ]
    if reader.scratch:
        kinds = [f"{count} {name}" for name, count in reader.scratch.items()]
        notes.append(
            "Triton may give some operations shared memory that the IR does not show, which is not "
            f"counted: {format_first(kinds, len(kinds))}"
        )
    arrays = [buffer.to_table() for buffer in reader.buffers if buffer.accesses]
    return Module(arrays, reader.aliases, reader.arch, [*dict.fromkeys(reader.left_out)], notes)


def _list_statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield each operation with its line's number, joined where it was wrapped by hand."""
    first, parts = 0, list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > _MAX_LINE:
            raise InputError(f"line {number}: it is past the limit of {_MAX_LINE:,} characters.")
        if not (line := _LOCATION.sub("", line).partition("//")[0].strip()):
            continue
        if 0 < len(parts) < _MAX_WRAPPED and _continues(parts, line):
            parts.append(line)
            continue
        yield first, " ".join(parts)
        first, parts = number, [line]
    yield first, " ".join(parts)


def _continues(parts: list[str], line: str) -> bool:
    """Say whether `line` is more of the statement that `parts` begin."""
    if parts[-1].endswith("=") or line.startswith((":", "->", ")")):
        return True
    operation = _OPERATION.match(line)
    is_new = operation and not operation[3].lstrip().startswith("=")  # and not `tt.name = 1`
    is_block_label = parts[0].startswith("^")
    return parts[-1].endswith((",", "(", ":", "->")) and not (is_new or is_block_label)


class _Region(NamedTuple):
    """A region is an open brace, with the operation that it belongs to."""

    op: str
    results: list[str]
    carried: list[_View | None]  # by a loop, or out of the branches so far


class _Reader:
    """The reader follows each descriptor from its allocation, through views and control flow."""

    def __init__(self, text: str) -> None:
        self.aliases = find_aliases(text)
        target = re.search(r'target = "(\w+):(\w+)"', text)
        if target and not (target[1] == "cuda" and re.fullmatch(r"\d{2,3}", target[2])):
            raise InputError(f"is for {target[1]:.20}:{target[2]:.20}, not one of NVIDIA's GPUs.")
        self.arch = int(target[2]) if target else None
        self.buffers: list[_Buffer] = []
        self.views: dict[str, _View | None] = {}  # None for one that is not followed
        self.constants: dict[str, int] = {}
        self.captured: list[_View | None] = []  # by the last warp_specialize
        self.layouts: dict[tuple[str, tuple[int, ...]], ThreadLayout] = {}
        self.regions: list[_Region] = []
        self.elements = self.accesses = 0
        self.left_out: list[str] = []
        self.scratch = Counter[str]()

    def read_line(self, line: str, number: int) -> None:
        region = None
        for _ in range(min(len(line) - len(line.lstrip("}")), len(self.regions))):
            region = self.regions.pop()
        if re.match(r"partition\d+\(", line):
            self.views.update(zip(re.findall(f"({_VALUE}):", line), self.captured, strict=False))
        elif re.match(r"#\w+\s*=\s*#", line) and not find_aliases(line):
            raise InputError("this definition is cut short, or has other text after it.")
        elif match := _OPERATION.match(line):
            results = _list_results(match[1] or "", line.count(",") + 1)
            region = _Region(match[2].partition(".")[2], results, [])
            self._read_operation(region, match[3], number)
        elif "memdesc<" in line and not line.startswith(("}", "^")):
            self.left_out.append(f"Line {number}: no operation is recognized, so none is counted.")
        if line.endswith("{"):  # an `else` goes on with the region that it closes
            self.regions.append(region or _Region("", [], []))

    def _read_operation(self, operation: _Region, rest: str, number: int) -> None:
        op, results, carried = operation
        operands = re.findall(_VALUE, rest)
        views, types = [self.views.get(each) for each in operands], self._list_types(rest)
        for result in results:
            self.views.pop(result, None)
            self.constants.pop(result, None)
        if op == "constant" and (constant := re.match(r"\s*(-?\d{1,20}) : i\d+\s*$", rest)):
            self.constants.update(dict.fromkeys(results, int(constant[1])))
        elif op in _WITH_SCRATCH:
            self.scratch[op] += 1
        elif op == "func":
            self._read_parameters(rest)
        elif op in ("for", "while"):
            pairs = re.findall(f"({_VALUE}) = ({_VALUE})", rest.partition("(")[2])
            carried += [self.views.get(start) for _, start in pairs]
            self.views.update(zip((name for name, _ in pairs), carried, strict=True))
            self.views.update(zip(results, carried, strict=False))
        elif op == "yield" and self.regions:
            self._read_yield(self.regions[-1], views, number)
        elif op == "warp_specialize":
            self.captured = views
        elif op == "warp_group_dot_wait":
            self.views.update(zip(results, views, strict=False))
        elif op == "local_alloc":
            if not (results and types and types[-1].is_shared):
                raise InputError("expected a result, and a type as in !ttg.memdesc<8x8xf32, ...>.")
            view = self.views[results[0]] = self._allocate(results[0], types[-1])
            if operands:
                self._add_access("st", op, number, view, types, rest)
        elif op in _VIEWS and results and types and views and views[0]:
            self.views[results[0]] = self._derive(op, views[0], rest, types[-1], number)
        elif not _MOVES_NO_DATA.fullmatch(op):
            self._read_use(op, number, views, types, rest)

    def _read_yield(self, region: _Region, views: list[_View | None], number: int) -> None:
        """Follow a region's results, where each is a view of the same buffer on every path."""
        if region.op == "if" and not region.carried:
            region.carried.extend(views)
            self.views.update(zip(region.results, views, strict=False))
        for result, old, new in zip(region.results, region.carried, views, strict=False):
            buffers = [view.buffer if view else None for view in (old, new)]
            if buffers[0] is not buffers[1]:
                self.views[result] = None
                for buffer in filter(None, buffers):
                    if not _is_barrier(buffer):
                        self.left_out.append(
                            f"Line {number}: {buffer.name} changes places with another buffer, "
                            "so some of its uses are counted for that one or not at all."
                        )

    def _read_use(
        self, op: str, number: int, views: list[_View | None], types: list[_Type], rest: str
    ) -> None:
        found = [view for view in views if view]
        if op in _LANE_OPS and found:
            self._add_access(_LANE_OPS[op], op, number, found[0], types, rest)
            return
        # Barriers are arrays of i64, and do not have to be followed.
        typed = sum(each.is_shared and each.element != "i64" for each in types)
        followed = sum(view.buffer.dtype.name != "i64" for view in found)
        if op in _LANE_OPS or (op in _UNITS and followed < typed):
            self.left_out.append(f"Line {number}: {op} is of a buffer that was not followed.")
        if op in _UNITS:
            operands = views[:2] if _UNITS[op] != "tma" else views
            for view in filter(None, operands):
                if not _is_barrier(view.buffer) and _UNITS[op] not in view.buffer.uses:
                    view.buffer.uses.add(_UNITS[op])
                    view.buffer.accesses.append({"name": f"{op}:{number}", "op": _UNITS[op]})
            found = [view for view in views[len(operands) :] if view]
        for name in dict.fromkeys(x.buffer.name for x in found if not _is_barrier(x.buffer)):
            self.left_out.append(f"Line {number}: {op} also uses {name}, and is not counted.")

    def _list_types(self, text: str) -> list[_Type]:
        types, end = [], 0
        while match := _TYPE.search(text, end):
            depth = 1
            for bracket in _BRACKET.finditer(text, match.end()):
                end, depth = bracket.start(), depth + (1 if bracket[0] == "<" else -1)
                if not depth:
                    break
            else:
                raise InputError(f"the type {match[0]!r:.60} is never closed.")
            inner = text[match.end() : end].replace("<", "(<").replace(">", ">)")
            parts = [x.replace("(<", "<").replace(">)", ">") for x in split_outside_brackets(inner)]
            resolved = [self.aliases.get(each[1:], each) for each in parts] or [""]
            is_memory = match[1] != "tensor"
            is_shared = is_memory and not any("tensor_memory" in each for each in resolved)
            shape = tuple(map(int, match[2].split("x")[:-1]))
            types.append(_Type(is_memory, shape, match[3], resolved[0], is_shared))
        return types

    def _read_parameters(self, text: str) -> None:
        self.views.clear()
        for name, declared in re.findall(f"({_VALUE}): ([^%]*)", text):
            if (types := self._list_types(declared)) and types[0].is_shared:
                self.views[name] = self._allocate(name, types[0])

    def _allocate(self, value: str, kind: _Type) -> _View:
        if len(self.buffers) == MAX_BUFFERS:
            raise InputError(f"there are more than the limit of {MAX_BUFFERS} buffers.")
        if re.fullmatch(r"#\w+", kind.encoding):
            raise InputError(f"{kind.encoding:.60} is not defined. Paste its definition too.")
        has_stages = len(kind.shape) > _find_rank(kind.encoding)
        stages, shape = (kind.shape[0], kind.shape[1:]) if has_stages else (1, kind.shape)
        count = prod(shape)
        if not 0 < count <= MAX_VALUES or len(shape) > MAX_RANK or not 0 < stages <= MAX_VALUES:
            raise InputError(
                f"a buffer of {format_shape(kind.shape)} is past the limits of rank {MAX_RANK} and "
                f"{MAX_VALUES:,} elements, or has none."
            )
        self._spend(count)
        base = name = sanitize_name(re.sub(r"^%(?=\d)", "buffer", value))
        while any(each.name.lower() == name.lower() for each in self.buffers):
            name = f"{base}_{len(self.buffers)}" if name == base else f"{name}0"
        self.buffers.append(_Buffer(name, kind.dtype, shape, stages, kind.encoding))
        indices = np.arange(count, dtype=np.int32).reshape(shape)
        return _View(self.buffers[-1], np.broadcast_to(indices, kind.shape))

    def _derive(self, op: str, view: _View, rest: str, result: _Type, number: int) -> _View | None:
        """Return a view of a view. An index that is not a constant counts as 0."""
        if op == "memdesc_reshape":  # the only one that may copy the indices
            self._spend(view.indices.size)
        listed = re.search(r"\[([^][]*)\]|array<i32: ([^<>]*)>", rest)
        words = re.findall(r"[^\s,]+", listed[1] or listed[2] or "") if listed else []
        with suppress(IndexError, OverflowError, ValueError):
            numbers = [self.constants.get(x, 0) if x[0] == "%" else int(x) for x in words]
            indices = _apply_view(op, view.indices, numbers, result.shape)
            if indices.shape == result.shape:
                return _View(view.buffer, indices)
        self.left_out.append(f"Line {number}: this {op} of {view.buffer.name} is not followed.")
        return None

    def _add_access(
        self, kind: str, op: str, number: int, view: _View, types: list[_Type], rest: str
    ) -> None:
        self.accesses += 1
        if self.accesses > MAX_ACCESSES:
            raise InputError(f"there are more than the limit of {MAX_ACCESSES:,} accesses.")
        if not (tensor := next((each for each in types if not each.is_memory), None)):
            raise InputError(f"the tensor of this {op} has no layout, or no fixed shape.")
        buffer, key = view.buffer, (tensor.encoding, tensor.shape)
        if tensor.shape != view.indices.shape:
            shapes = format_shape(tensor.shape), format_shape(view.indices.shape)
            raise InputError(f"a tensor of {shapes[0]} does not match a buffer of {shapes[1]}.")
        if kind != "cp.async" and tensor.dtype.bits != buffer.dtype.bits:
            names = tensor.dtype.name, buffer.dtype.name
            raise InputError(f"a tensor of {names[0]} does not match a buffer of {names[1]}.")
        if key not in self.layouts:
            if len(self.layouts) == _MAX_LAYOUTS:
                raise InputError(f"there are more than the limit of {_MAX_LAYOUTS} thread layouts.")
            self.layouts[key] = read_distributed(tensor.encoding, tensor.shape, {}, self.aliases)
        held = self.layouts[key].coordinates
        self._spend(held.size // held.shape[-1])
        if (held >= tensor.shape).any():
            raise InputError(f"the sides of {format_shape(tensor.shape)} are not powers of two.")
        indices = view.indices[*np.moveaxis(held, -1, 0)]
        position = np.stack(np.unravel_index(indices, buffer.shape), axis=-1)
        most, shape = VECTOR_BYTES, list(buffer.shape)
        if (axis := buffer.padded_axis) is not None:
            position[..., axis] += position[..., axis] // 8 * 8
            shape[axis] *= 2
        if kind == "cp.async":
            # Where threads hold the same elements, only the first copies them.
            _, firsts = np.unique(position[:, 0], axis=0, return_index=True)
            position[np.setdiff1d(np.arange(len(position)), firsts), :, 0] += shape[0]
            shape[0] *= 2
            contiguity = re.search(r"contiguity = (\d{1,9})", rest)
            most = max(buffer.dtype.bytes_in(int(contiguity[1])), 4) if contiguity else most
        layout = ThreadLayout(position, tuple(shape)).with_rank(max(len(shape), 2))
        choice = replace(self._choose(kind, buffer.dtype), most_bytes=most)
        buffer.accesses.append(CompilerAccess(f"{op}:{number}", layout, choice))

    def _choose(self, kind: str, dtype: DType) -> Choice:
        """Triton takes ldmatrix and stmatrix wherever they fit, and else the widest vector."""
        arch = self.arch or 90
        has_matrices = kind == "ld" or (kind == "st" and "stmatrix" in find_spec(arch).features)
        forms = matrix_forms(f"{kind}matrix", dtype.bits, arch >= WITH_TCGEN05.start)
        return Choice((*(forms if has_matrices else ()), INSTRUCTIONS[kind]))

    def _spend(self, elements: int) -> None:
        self.elements += elements
        if self.elements > _MAX_ELEMENTS:
            raise InputError(f"buffers and accesses pass the limit of {_MAX_ELEMENTS:,} elements.")


def _apply_view(op: str, indices: Array, numbers: list[int], shape: tuple[int, ...]) -> Array:
    """Reshape, transpose, index or slice `indices`. `numbers` are the order or the offsets."""
    if op == "memdesc_reshape":
        return indices.reshape(shape)
    if len(numbers) != (1 if op == "memdesc_index" else indices.ndim) or min(numbers) < 0:
        raise IndexError
    if op == "memdesc_trans":
        return indices.transpose(numbers)
    dropped = indices.ndim - len(shape)
    kept = (slice(start, start + n) for start, n in zip(numbers[dropped:], shape, strict=False))
    key: tuple[Any, ...] = *numbers[:dropped], *kept
    return np.asarray(indices[key])


def _list_results(text: str, most: int) -> list[str]:
    """Return the names that an operation defines. `%x:2` defines `%x#0` and `%x#1`."""
    found = re.findall(rf"({_VALUE})(?::(\d{{1,9}}))?", text)
    each = ((f"{name}#{k}" for k in range(int(n))) if n else [name] for name, n in found)
    return list(islice(chain.from_iterable(each), most))


def _find_rank(encoding: str) -> int:
    """Return how many axes a shared layout has. A buffer with one more has stages."""
    if axes := re.search(r"\b(?:order = |offset = \[)\[([^][]*)\]", encoding):
        return axes[1].count(",") + 1
    return int(rank[1]) if (rank := re.search(r"\brank = (\d)", encoding)) else 2


def _is_barrier(buffer: _Buffer) -> bool:
    return buffer.dtype.name == "i64" and len(buffer.shape) == 1 and not buffer.accesses
