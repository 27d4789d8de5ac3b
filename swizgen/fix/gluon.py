"""This module proposes new parameters for each `SwizzledSharedLayout` of a Gluon kernel."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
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


class _Site(NamedTuple):
    """A site is a layout that is written in numbers, in the file or in an argument."""

    parameters: Parameters
    nodes: list[ast.expr]  # of those parameters
    order: str
    argument: str | None  # its name, or None in the file


class _Buffer(NamedTuple):
    parameters: Parameters
    element_bytes: int
    row_bytes: int
    bytes: int

    @property
    def matrix_parameters(self) -> Parameters:
        """These put the same 16 bytes of 8 adjacent rows in different banks, as ldmatrix needs."""
        span = min(self.row_bytes, LINE)
        return VECTOR_BYTES // self.element_bytes, LINE // span, span // VECTOR_BYTES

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
    for site in _list_sites(source, args):
        if own := dict.fromkeys(each for each in buffers if each.parameters == site.parameters):
            savings = dict[Parameters, int]()  # two buffers may ask for the same parameters
            for new, saved in (each for buffer in own for each in _rank(run, buffer)):
                savings[new] = max(saved, savings.get(new, 0))
            found.append([_propose(source, site, *each) for each in savings.items()])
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
    """Rank new parameters for a buffer. The IR does not say where it is, so try each place."""
    groups, start = run.log.list_groups(), run.kernel.entry.shared.stop
    starts = range(start, start + (run.launch.geometry.shared_bytes or 1), buffer.bytes)
    windows = [Pattern(groups, at, at + buffer.bytes) for at in starts[:_MAX_WINDOWS]]
    patterns = [each.without_matrices() for each in windows]
    powers = [1 << k for k in range(ceil_log2(LINE) + 1)]
    options = {
        (vec, per_phase, max_phase): buffer.to_swizzle(vec, per_phase, max_phase)
        for vec, per_phase, max_phase in product(powers, powers[:5], powers[1:])
        if vec * buffer.element_bytes <= 2 * VECTOR_BYTES
        and vec * max_phase * buffer.element_bytes <= min(buffer.row_bytes, LINE)
    }
    yield from rank_options(buffer.to_swizzle(*buffer.parameters), options, patterns)
    # Triton groups the rows of a matrix anew for each layout, so the trace may hide this gain.
    usual = buffer.matrix_parameters
    excess = sum(
        x.wavefronts - x.least for x in windows if any(y.instruction.matrix for y in x.requests)
    )
    if excess > 0 and usual in options and usual != buffer.parameters:
        yield usual, excess


def _list_sites(source: PythonSource | None, args: Mapping[str, object]) -> Iterator[_Site]:
    calls: list[tuple[dict[str, ast.expr], str | None]] = []
    for name, value in args.items():
        text = (value if isinstance(value, str) else repr(value)).strip()
        with suppress(SyntaxError):
            if SWIZZLED in text and isinstance(call := ast.parse(text, mode="eval").body, ast.Call):
                calls.append((bind_call(call, _PARAMETERS), name))
    if source:
        passed = [_read_parameters(given) for given, _ in calls]
        in_launchers = _list_launcher_nodes(source)
        calls += (
            (given, None)
            for given in source.list_calls(SWIZZLED, _PARAMETERS)
            # An argument that is given takes the place of the one that the file's launch passes.
            if not (given.get("vec") in in_launchers and _read_parameters(given) in passed)
        )
    for given, argument in calls:
        *nodes, order = (given.get(each) for each in _PARAMETERS.split())
        if (numbers := read_integers(nodes)) and order:
            yield _Site(tuple(numbers), [*filter(None, nodes)], ast.unparse(order), argument)


def _read_parameters(given: Mapping[str, ast.expr]) -> list[int] | None:
    return read_integers([given.get(each) for each in _PARAMETERS.split()[:-1]])


def _list_launcher_nodes(source: PythonSource) -> set[ast.AST]:
    """Return the nodes of each function that launches a kernel, as `kernel[grid](...)`."""
    functions = (x for x in ast.walk(source.tree) if isinstance(x, ast.FunctionDef))
    bodies = ([*ast.walk(each)] for each in functions if not each.decorator_list)
    return {
        node
        for nodes in bodies
        if any(isinstance(x, ast.Call) and isinstance(x.func, ast.Subscript) for x in nodes)
        for node in nodes
    }


def _propose(source: PythonSource | None, site: _Site, new: Parameters, saved: int) -> Candidate:
    layout = f"{SWIZZLED}({', '.join(map(str, new))}, {site.order})"
    if site.argument is not None:
        return Candidate("layout", layout, saved, (), None, {site.argument: layout})
    assert source
    return Candidate("layout", layout, saved, source.replace_numbers(site.nodes, new), None)
