"""This module proposes an XOR swizzle on every subscript of a Numba kernel's shared array."""

import ast
from collections.abc import Iterator
from math import inf, prod
from typing import NamedTuple

from swizgen.arithmetic import is_power_of_two
from swizgen.errors import InputError
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Var, fold, substitute, variables
from swizgen.fix.candidates import NO_GAIN, Candidate, Edit, Pattern, Target, list_conflicting
from swizgen.fix.editing import wrap
from swizgen.fix.python_source import PythonSource, bind_call
from swizgen.fix.xor import XorMap, find_maps
from swizgen.trace.arrays import SharedArray
from swizgen.trace.counting import AccessGroup
from swizgen.trace.tracing import Run

_NO_PTXAS = "only ptxas tells its arrays apart. Put one on PATH that is as new as the PTX."
_PRIMARY = ast.Name, ast.Attribute, ast.Constant, ast.Call, ast.Subscript
_IMPURE = ast.Call, ast.Subscript, ast.NamedExpr
_OPERATORS = {ast.Add: int.__add__, ast.Sub: int.__sub__, ast.Mult: int.__mul__}
_OPERATORS |= {ast.FloorDiv: int.__floordiv__, ast.LShift: int.__lshift__}


class _Allocation(NamedTuple):
    name: str
    shape: ast.expr
    function: ast.FunctionDef
    uses: list[ast.Name]


def list_numba_targets(run: Run, source: PythonSource) -> list[Target]:
    allocations, targets = [*_list_allocations(source)], []
    for array, groups, pattern in list_conflicting(run):
        try:
            if not array.variable:
                raise InputError(_NO_PTXAS)
            allocation = _match(source, allocations, groups)
            targets.append(Target((array.name,), _propose(source, allocation, array, pattern)))
        except InputError as error:
            targets.append(Target((array.name,), (), [f"There is no swizzle, since {error}"]))
    return targets


def _list_allocations(source: PythonSource) -> Iterator[_Allocation]:
    for function in (x for x in ast.walk(source.tree) if isinstance(x, ast.FunctionDef)):
        for node in function.body:
            match node:
                case ast.Assign([ast.Name(name) as target], ast.Call(callee) as call) if (
                    ast.unparse(callee).endswith("shared.array")
                    and "shape" in (given := bind_call(call, "shape"))
                ):
                    names = (x for x in ast.walk(function) if isinstance(x, ast.Name))
                    uses = [each for each in names if each.id == name and each is not target]
                    yield _Allocation(name, given["shape"], function, uses)


def _match(
    source: PythonSource, allocations: list[_Allocation], groups: list[AccessGroup]
) -> _Allocation:
    """Return the allocation whose lines make these accesses, since Numba names no array."""
    name = source.file.path.name
    lines = [{x.line for x in each.instr.lines if x.posix_path.endswith(name)} for each in groups]
    scores = [sum(any(x.lineno in own for x in each.uses) for own in lines) for each in allocations]
    if not any(scores) or scores.count(max(scores)) > 1:
        raise InputError("its cuda.shared.array was not found. Compile it with lineinfo=True.")
    return allocations[scores.index(max(scores))]


def _propose(
    source: PythonSource, allocation: _Allocation, array: SharedArray, pattern: Pattern
) -> list[Candidate]:
    written = (
        allocation.shape.elts if isinstance(allocation.shape, ast.Tuple) else [allocation.shape]
    )
    dims = [_evaluate(source, allocation.function, each) for each in written]
    # A negative index wraps around, and only then does it keep its low bits.
    if not all(map(is_power_of_two, dims[-2:])) or not array.dims:
        raise InputError("its last two sizes are not powers of two.")
    size = (array.end - array.start) // prod(dims)
    subscripts, row_bytes = _list_subscripts(source, allocation, len(dims)), dims[-1] * size
    period = prod(dims[-2:]) * size if len(dims) > 2 else inf
    shape = ", ".join(map(str, dims))
    notes = (f"The swizzle of {allocation.name} is for its present shape, ({shape}).",)
    found = []
    for saved, xor in find_maps(pattern, array.end - array.start, row_bytes, period, size):
        edits = (x for each in subscripts for x in _swizzle(source, each, xor, size))
        layout = f"{xor.describe(size)} on {allocation.name}"
        found.append(Candidate("swizzle", layout, saved, tuple(edits), xor.apply, notes=notes))
    if not found:
        raise InputError(NO_GAIN)
    return found


def _evaluate(source: PythonSource, function: ast.FunctionDef, node: ast.expr) -> int:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](*(_evaluate(source, function, x) for x in (left, right)))
        case ast.Name(name):
            stores = (x for x in ast.walk(source.tree) if isinstance(x, ast.Name) and x.id == name)
            plain = (x for x in (*source.tree.body, *function.body) if isinstance(x, ast.Assign))
            values = [x.value for x in plain if ast.unparse(x.targets[0]) == name]
            if len(values) == sum(isinstance(each.ctx, ast.Store) for each in stores) == 1:
                return _evaluate(source, function, values[0])
    raise InputError(f"{source.locate(node)} gives it a size that is not a plain constant.")


def _list_subscripts(
    source: PythonSource, allocation: _Allocation, rank: int
) -> list[list[ast.expr]]:
    """Return the indices of each use, which must name one element."""
    nodes = (x for x in ast.walk(allocation.function) if isinstance(x, ast.Subscript))
    by_value, found = {each.value: each for each in nodes}, []
    for use in allocation.uses:
        indices: list[ast.expr] = []
        node: ast.expr = use
        while len(indices) < rank and node in by_value:
            node = by_value[node]
            indices += node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(indices) != rank or any(isinstance(x, ast.Slice | ast.Starred) for x in indices):
            raise InputError(f"{source.locate(use)} uses it other than one element at a time.")
        found.append(indices)
    return found


def _swizzle(
    source: PythonSource, indices: list[ast.expr], xor: XorMap, size: int
) -> Iterator[Edit]:
    has_rows = len(indices) > 1
    nodes = {"row": indices[-2], "col": indices[-1]} if has_rows else {"index": indices[0]}
    texts = {
        x: ast.unparse(y) if isinstance(y, _PRIMARY) else f"({ast.unparse(y)})"
        for x, y in nodes.items()
    }
    for axis, terms in xor.list_terms(size, xor.pitch if has_rows else None).items():
        term = fold("^", terms)
        for node in (nodes[each] for each in variables(term)):
            if any(isinstance(each, _IMPURE) for each in ast.walk(node)):
                raise InputError(f"{source.locate(node)} has an index that cannot be read twice.")
        rest = to_c(substitute(term, {name: Var(text) for name, text in texts.items()}))
        opening, closing = ("", "") if isinstance(nodes[axis], _PRIMARY) else ("(", ")")
        yield from wrap(source.find_span(nodes[axis]), opening, f"{closing} ^ ({rest})")
