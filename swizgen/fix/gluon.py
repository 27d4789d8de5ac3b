"""This module proposes new parameters for each `SwizzledSharedLayout` of a Gluon kernel."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from swizgen.arch import LINE, VECTOR_BYTES
from swizgen.arithmetic import ceil_log2
from swizgen.errors import InputError
from swizgen.fix.candidates import Candidate, Pattern
from swizgen.fix.library_swizzles import rank_options, require_plain_accesses
from swizgen.fix.python_source import PythonSource, bind_call, read_integers
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.gluon import SWIZZLED
from swizgen.trace.tracing import Run

_PARAMETERS = "vec per_phase max_phase order"
_ALIAS = re.compile(
    r"(#\w+) = #ttg\.swizzled_shared<\{vec = (\d+), perPhase = (\d+), maxPhase = (\d+), "
    r"order = \[(\d+)"
)
_ALLOCATION = re.compile(r"ttg\.local_alloc.*-> !ttg\.memdesc<((?:\d+x)+)[a-z]+(\d+)\w*, (#\w+)")
_MAX_WINDOWS = 16

Parameters = tuple[int, ...]  # vec, per_phase and max_phase


class _Buffer(NamedTuple):
    parameters: Parameters
    element_bytes: int
    row_bytes: int
    bytes: int

    def to_swizzle(self, vec: int, per_phase: int, max_phase: int) -> Swizzle:
        """Return a layout's effect on byte offsets."""
        base, row = ceil_log2(vec * self.element_bytes), ceil_log2(self.row_bytes)
        bits = max(min(ceil_log2(max_phase), row - base), 0)
        return Swizzle(bits, base, row + ceil_log2(per_phase) - base)


def list_gluon_candidates(
    run: Run, source: PythonSource | None, args: Mapping[str, object]
) -> list[list[Candidate]]:
    """Return the candidates for each layout that the file writes, or that is an argument."""
    ttgir = run.kernel.build.ttgir
    require_plain_accesses(run)
    if "memdesc_reinterpret" in ttgir or (source and "reinterpret(" in source.file.text):
        raise InputError("the kernel reinterprets shared memory, which exposes its layout.")
    buffers, found = [*_list_buffers(ttgir)], []
    for parameters, apply in (*_list_arguments(args), *(_list_literals(source) if source else ())):
        own = dict.fromkeys(each for each in buffers if each.parameters == parameters)
        found += [[apply(*x) for buffer in own for x in _rank(run, buffer)]] if own else []
    if not found:
        raise InputError(
            f"it has no {SWIZZLED} that is written in numbers or given as an argument. "
            "Triton picks its own layouts; Gluon lets you."
        )
    return found


def _list_buffers(ttgir: str) -> Iterator[_Buffer]:
    layouts = {name: [*map(int, numbers)] for name, *numbers in _ALIAS.findall(ttgir)}
    for shape, bits, alias in _ALLOCATION.findall(ttgir):
        if alias in layouts and (size := int(bits) // 8):
            (*parameters, fastest), dims = layouts[alias], [*map(int, shape.split("x")[:-1])]
            columns = dims[-2:][fastest] if fastest < len(dims[-2:]) else dims[-1]
            yield _Buffer(tuple(parameters), size, columns * size, prod(dims) * size)


def _rank(run: Run, buffer: _Buffer) -> Iterator[tuple[Parameters, int]]:
    """The IR does not say where a buffer is, so each place of its size is a pattern."""
    groups, start = run.log.list_groups(), run.kernel.entry.shared.stop
    starts = range(start, start + (run.launch.geometry.shared_bytes or 1), buffer.bytes)
    patterns = [
        Pattern(groups, at, at + buffer.bytes).without_matrices() for at in starts[:_MAX_WINDOWS]
    ]
    powers = [1 << k for k in range(ceil_log2(LINE) + 1)]
    options = {
        (vec, per_phase, max_phase): buffer.to_swizzle(vec, per_phase, max_phase)
        for vec, per_phase, max_phase in product(powers, powers[:5], powers[1:])
        if vec * buffer.element_bytes <= 2 * VECTOR_BYTES
        and vec * max_phase * buffer.element_bytes <= min(buffer.row_bytes, LINE)
    }
    return rank_options(buffer.to_swizzle(*buffer.parameters), options, patterns)


Site = tuple[Parameters, Callable[[Parameters, int], Candidate]]


def _describe(new: Parameters, saved: int, order: str) -> Candidate:
    return Candidate("layout", f"{SWIZZLED}({', '.join(map(str, new))}, {order})", saved, (), None)


def _list_literals(source: PythonSource) -> Iterator[Site]:
    for given in source.list_calls(SWIZZLED, _PARAMETERS):
        nodes = [given.get(name) for name in _PARAMETERS.split()[:3]]
        if (numbers := read_integers(nodes)) and "order" in given:

            def apply(new: Parameters, saved: int, given: dict[str, ast.expr] = given) -> Candidate:
                edits = source.replace_numbers([given[x] for x in _PARAMETERS.split()[:3]], new)
                return replace(_describe(new, saved, ast.unparse(given["order"])), edits=edits)

            yield tuple(numbers), apply


def _list_arguments(args: Mapping[str, object]) -> Iterator[Site]:
    for name, value in args.items():
        text = (value if isinstance(value, str) else repr(value)).strip()
        with suppress(SyntaxError):
            call = ast.parse(text, mode="eval").body if SWIZZLED in text else None
            given = bind_call(call, _PARAMETERS) if isinstance(call, ast.Call) else {}
            numbers = read_integers([given.get(each) for each in _PARAMETERS.split()[:3]])
            if numbers and "order" in given:
                order = ast.unparse(given["order"])

                def apply(
                    new: Parameters, saved: int, name: str = name, order: str = order
                ) -> Candidate:
                    candidate = _describe(new, saved, order)
                    return replace(candidate, arguments={name: candidate.layout})

                yield tuple(numbers), apply
