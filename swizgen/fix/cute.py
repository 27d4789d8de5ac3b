"""This module proposes new parameters for each `Swizzle<B,M,S>` in a CuTe kernel's source."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from swizgen.errors import InputError
from swizgen.fix.candidates import Candidate, Edit, Target
from swizgen.fix.editing import Editor, overwrite
from swizgen.fix.library_swizzles import rank_cute_swizzles, require_all_ran, require_plain_accesses
from swizgen.layout.gf2 import Swizzle
from swizgen.source.kernels import KernelSource
from swizgen.source.preprocessor import PREDEFINED
from swizgen.source.scopes import Variable, name_callee, read_declarator
from swizgen.source.syntax import Node, ObstacleError
from swizgen.trace.kernel import Kernel
from swizgen.trace.source_uses import SourceReader
from swizgen.trace.tracing import Run


def is_cute(kernel: Kernel) -> bool:
    return any("/cute/" in line.posix_path for instr in kernel.code for line in instr.lines)


def list_cute_targets(run: Run, reader: SourceReader) -> list[Target]:
    names = tuple(each.name for each in run.trace.arrays)
    try:
        require_plain_accesses(run)
        require_all_ran(run)
        with reader.explain_obstacles():
            source = reader.instances[0]
            _require_only_tensors(source)
            sites = _list_swizzles(source, run.kernel.entry.symbol)
            found = [[*_propose(run, Editor(source), *each)] for each in sites.items()]
        if not found:
            raise InputError("it has no Swizzle<B,M,S> that your source writes in constants.")
        if not any(found):
            raise InputError("no other Swizzle<B,M,S> would save a wavefront.")
    except InputError as error:
        return [Target(names, obstacles=[f"CuTe's layout is left as it is, since {error}"])]
    return [Target(names, each) for each in found if each]


def _list_swizzles(source: KernelSource, symbol: str) -> dict[Swizzle, list[list[Node]]]:
    """Return where each swizzle's parameters are written. A writer and a reader may each do so."""
    found, mentions = defaultdict(list), source.unit.mentions
    lists = (x.parent and x.parent.get("arguments") for x in mentions["Swizzle"])
    for listed in filter(None, lists):
        numbers = [source.types.integers.evaluate(x, source.frame).value for x in listed.operands]
        function = source.unit.find_function(listed)
        mangled = "SwizzleI" + "".join(f"Li{each}E" for each in numbers)
        if function and function not in source.reachable and mangled not in symbol:
            continue  # it is for another kernel
        if len(known := [each for each in numbers if each is not None]) != 3:
            raise ObstacleError(listed, "has a Swizzle whose parameters are not three constants")
        found[Swizzle(*known)].append(listed.operands)
    calls = [x for x in source.unit.calls["make_smem_ptr"] if x in source.function.node]
    is_viewed_twice = len({tuple(each.words) for each in calls}) < len(calls) or mentions["data"]
    if len(found) > 1 and is_viewed_twice:
        raise ObstacleError(mentions["Swizzle"][-1], "may view the same memory as another Swizzle")
    return found


def _propose(
    run: Run, editor: Editor, old: Swizzle, sites: list[list[Node]]
) -> Iterator[Candidate]:
    for new, saved in rank_cute_swizzles(run, old).items():
        triples = (each for nodes in sites for each in zip(nodes, old, new, strict=True))
        edits = tuple(
            edit for node, a, b in triples if a != b for edit in _replace(editor, node, b)
        )
        yield Candidate("layout", f"{new} in place of {old}", saved, edits, None)


def _replace(editor: Editor, node: Node, number: int) -> list[Edit]:
    """Change a number where it is written, as in a macro, if it is only ever this parameter."""
    tokens = editor.unit.tokens
    span = tokens[node.start].path[-1]
    if node.kind == "number_literal" and sum(each.path[-1] == span for each in tokens) == 1:
        if span.file == PREDEFINED:
            raise ObstacleError(node, "takes its swizzle from -D, and not from a file")
        editor.require_editable(span.file, node)
        return [Edit(*span, str(number))]
    return editor.apply([([node], partial(overwrite, text=str(number)))])


def _require_only_tensors(source: KernelSource) -> None:
    """Raise ObstacleError if shared memory is reached other than through `make_smem_ptr`."""
    unit = source.unit
    pending: list[Variable] = source.list_shared()
    for variable in pending:
        unit.require_all_uses(variable)
        for use in unit.list_uses(variable):
            if _is_in_tensor(use) or unit.find_function(use) not in source.reachable:
                continue
            declarator = use.enclosing("init_declarator")
            declared = read_declarator(declarator)
            if not (
                declared.name in unit.declared and (declared.pointers or declared.is_reference)
            ):
                raise ObstacleError(use, f"uses {use.text} other than through make_smem_ptr")
            assert declared.name
            pending += {unit.declared[declared.name]} - set(pending)
    for use in (*unit.mentions["raw_pointer_cast"], *unit.mentions["data"]):
        is_call = use.parent and "function" in (use.role, use.parent.role)
        if is_call and unit.find_function(use) in source.reachable and not _is_in_tensor(use):
            raise ObstacleError(use, "takes a plain pointer from a tensor")
    for node in (each for function in source.reachable for each in function.node.walk()):
        if _is_element_address(source, node):
            raise ObstacleError(node, "takes the address of a tensor's element")


def _is_element_address(source: KernelSource, node: Node) -> bool:
    element = node.aliased and node.aliased.bare
    if not element or element.kind not in ("call_expression", "subscript_expression"):
        return False
    declarators = [each.declarator for each in source.unit.resolve(element.operand(0))]
    return not (declarators and all(each.pointers or each.dims for each in declarators))


def _is_in_tensor(node: Node) -> bool:
    callees = map(name_callee, node.ancestors("call_expression"))
    return any(each and each.text in ("make_smem_ptr", "make_tensor") for each in callees)
