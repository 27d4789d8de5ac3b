"""This module lists the named numbers that a kernel uses, which another build may change."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swizgen.source.kernels import KernelSource
from swizgen.source.syntax import Node


class Constant(NamedTuple):
    """A constant is a macro, a parameter of the kernel's template, or a variable like them."""

    name: str
    values: tuple[int, ...]  # in each instance
    declared: Node | None  # its name, if that may mean something else in the kernel

    @property
    def condition(self) -> str:
        tests = [f"{self.name} == {each}" for each in dict.fromkeys(self.values)]
        return f"({' || '.join(tests)})" if tests[1:] else tests[0]


def list_constants(instances: Sequence[KernelSource]) -> list[Constant]:
    """Return the constants that a kernel uses, except those that are computed from others."""
    found = dict[tuple[str, Node | None], Constant]()
    for name, node, declared in _list_names(instances[0]):
        if (name, declared) not in found:
            values = [each.types.integers.evaluate(node, each.frame).value for each in instances]
            if None not in values:
                found[name, declared] = Constant(
                    name, tuple(each or 0 for each in values), declared
                )
    return [*found.values()]


def _list_names(source: KernelSource) -> Iterator[tuple[str, Node, Node | None]]:
    unit = source.unit
    pending = [each.node for each in sorted(source.reachable, key=lambda each: each.node.start)]
    for node in (leaf for each in pending for leaf in each.walk() if not leaf.children):
        if node.kind == "number_literal" and (macro := unit.name_macro(node)):
            yield *macro, None
        for variable in unit.resolve(node) if node.kind.endswith("identifier") else ():
            value = variable.value
            if variable in source.frame.arguments:
                yield node.text, node, None
            elif value and variable.is_constant:
                is_macro = len(unit.tokens[value.start].path) > 1
                if not (is_macro or any(map(unit.resolve, value.walk()))):
                    is_hidden = len(unit.variables[node.text]) > 1
                    is_inner = is_hidden or variable.scope.kind != "translation_unit"
                    yield node.text, value, variable.name if is_inner else None
                elif not variable.is_local and value not in pending:
                    pending.append(value)
