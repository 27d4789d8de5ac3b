"""This module resolves names: which variable an identifier is, and which functions a call runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from swizgen.source.preprocessor import Preprocessor, Span
from swizgen.source.syntax import Node, ObstacleError, SyntaxTree

FUNCTIONS = "function_definition", "lambda_expression"
NAMESPACES = "translation_unit", "declaration_list"
PARAMETERS = "parameter_declaration", "optional_parameter_declaration"
RECORDS = "struct_specifier", "class_specifier", "union_specifier"

_NAMES = "identifier", "type_identifier", "field_identifier", "namespace_identifier"
_SCOPES = (
    *FUNCTIONS,
    *NAMESPACES,
    *("compound_statement", "for_statement", "for_range_loop", "if_statement", "while_statement"),
    *("switch_statement", "template_declaration", "field_declaration_list"),
)
_DECLARATIONS = *PARAMETERS, "declaration", "field_declaration", "for_range_loop", "type_definition"


class Declarator(NamedTuple):
    """This is what a declaration writes around a name."""

    name: Node | None
    dims: tuple[Node | None, ...]  # of the array that it is, or that it points to
    pointers: int
    is_reference: bool
    is_function: bool


def read_declarator(node: Node | None) -> Declarator:
    dims, kinds, name = list[Node | None](), list[str](), None
    while node and not name:
        kinds.append(node.kind.removeprefix("abstract_"))
        if kinds[-1] == "array_declarator":
            dims.insert(0, node.get("size"))
        if node.kind in _NAMES or node.kind == "primitive_type":
            name = node
        inner = [x for x in node.operands if x.role is None and x.kind != "type_qualifier"]
        node = node.get("declarator") or node.get("name") or next(iter(inner), None)
    pointers, is_reference = kinds.count("pointer_declarator"), "reference_declarator" in kinds
    return Declarator(name, tuple(dims), pointers, is_reference, "function_declarator" in kinds)


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable may also be a parameter, a member, an enumerator or the name of a type."""

    name: Node
    declaration: Node
    declarator: Declarator
    value: Node | None  # its initializer or its default; or the type that it is an alias of
    scope: Node

    @property
    def specifiers(self) -> set[str]:
        own = (x for x in self.declaration.children if x.role is None)
        return {word for each in own for word in each.words}

    @property
    def is_local(self) -> bool:
        return bool(self.name.enclosing(*FUNCTIONS))

    @property
    def is_constant(self) -> bool:
        is_enumerator = self.declaration.kind == "enumerator"
        return is_enumerator or bool({"const", "constexpr"} & self.specifiers)

    @property
    def is_template_parameter(self) -> bool:
        return self.scope.kind == "template_declaration"

    @property
    def namespaces(self) -> list[str]:
        owners = self.name.ancestors("namespace_definition", *RECORDS)
        return ["".join(name.words) for each in owners if (name := each.get("name"))][::-1]


@dataclass(frozen=True, eq=False)
class Function:
    node: Node
    name: str  # a lambda has its variable's, and a conversion operator its class's

    @property
    def parameters(self) -> list[Node]:
        declarator = self.node.get("declarator")
        lists = (x for x in (declarator.walk() if declarator else ()) if x.kind == "parameter_list")
        return listed.operands if (listed := next(lists, None)) else []

    @property
    def is_kernel(self) -> bool:
        return any("__global__" in x.words for x in self.node.children if x.role is None)

    @property
    def returns_reference(self) -> bool:
        declarator = self.node.get("declarator")
        trailing = (
            [x for x in declarator.walk() if x.kind == "trailing_return_type"] if declarator else []
        )
        types = [*trailing, *filter(None, [self.node.get("type")])]
        is_spelled = any({"&", "&&", "decltype"} & set(each.words) for each in types)
        return is_spelled or read_declarator(declarator).is_reference

    def accepts(self, count: int) -> bool:
        """Return whether a call may give it that many arguments."""
        parameters = self.parameters
        required = sum(
            x.kind == "parameter_declaration" and x.words != ["void"] for x in parameters
        )
        if count > len(parameters):
            return "..." in self.node["declarator"].words
        return count >= required


def name_callee(call: Node) -> Node | None:
    """Return the last name in what a call names, as the `f` of `a::f<1>` and of `x.f`."""
    node: Node | None = call["function"].bare
    while node and node.children:
        node = node.get("field") or node.get("name") or next(iter(node.operands[-1:]), None)
    return node


class TranslationUnit(SyntaxTree):
    """This is a syntax tree with its symbol tables. Most of them are keyed by name."""

    def __init__(self, source: Preprocessor) -> None:
        super().__init__(source)
        self.mentions: dict[str, list[Node]] = defaultdict(list)
        self.variables: dict[str, list[Variable]] = defaultdict(list)
        self.declared: dict[Node, Variable] = {}  # by the node of its name
        self._scoped: dict[tuple[Node, str], list[Variable]] = defaultdict(list)
        self.functions: dict[Node, Function] = {}
        self.calls: dict[str, list[Node]] = defaultdict(list)
        for node in self.root.walk():
            self._index(node)
        self.list_uses = cache(self.list_uses)  # type: ignore[method-assign]

    def _index(self, node: Node) -> None:
        if not node.children and (node.kind in _NAMES or node.kind == "primitive_type"):
            self.mentions[node.text].append(node)
        elif node.kind == "call_expression" and (callee := name_callee(node)):
            self.calls[callee.text].append(node)
        elif node.kind in FUNCTIONS:
            self.functions[node] = Function(node, _name_function(node))
        for variable in _declare(node):
            self.variables[variable.name.text].append(variable)
            self._scoped[variable.scope, variable.name.text].append(variable)
            self.declared[variable.name] = variable

    def resolve(self, name: Node) -> list[Variable]:
        """Return what a name may be. There are several if branches of `#if` each declare it."""
        named, whole = self.variables.get(name.text, []), name
        while (
            whole.parent
            and whole.role == "name"
            and whole.parent.kind.startswith(("qualified_", "template_"))
        ):
            whole = whole.parent
            if whole.kind == "qualified_identifier":
                owner = scope.words[:1] if (scope := whole.get("scope")) else []
                outer = [each for each in named if not each.is_local]
                return [each for each in outer if each.namespaces[-1:] == owner] or outer
        for scope in name.ancestors(*_SCOPES):
            is_class = scope.kind == "field_declaration_list"
            declared = self._scoped.get((scope, name.text), ())
            if own := [x for x in declared if is_class or x.name.start <= name.start]:
                return own
        return [each for each in named if each.scope.kind in NAMESPACES]

    def list_uses(self, variable: Variable) -> list[Node]:
        """Return each mention of a variable but its declaration, however it was parsed."""
        mentions = self.mentions[variable.name.text]
        return [
            each
            for each in mentions
            if each not in self.declared
            and each.role != "field"
            and (each in variable.scope or not variable.is_local)
            and variable in self.resolve(each)
        ]

    def find_skipped_use(self, variable: Variable) -> Span | None:
        """Return a place where code that only other builds have may use a variable."""
        scope = variable.scope if variable.is_local else self.root
        for position, span, names in self.source.skipped:
            is_in_scope = position is None or scope.start <= position <= scope.end
            if is_in_scope and variable.name.text in names:
                return span
        return None

    def list_dependents(self, names: Iterable[str]) -> set[str]:
        """Return these, and each macro, helper, constant or type that is defined by way of them."""
        words = {
            name: {word for each in nodes for word in each.words}
            for name, nodes in self._definitions.items()
            if name
        }
        definitions, found = [*words.items(), *self.source.macro_words.items()], set(names)
        while new := {name for name, used in definitions if used & found} - found:
            found |= new
        return found

    def require_all_uses(self, variable: Variable) -> None:
        """Raise ObstacleError if a use may be missed, or may be of something else."""
        name = variable.name.text
        if span := self.find_skipped_use(variable):
            line = self.find_line(span).short
            raise ObstacleError(variable.name, f"declares {name}, which other builds use at {line}")
        for use in self.list_uses(variable):
            if use.kind != "identifier" or use.enclosing("ERROR"):
                raise ObstacleError(use, "could not be parsed")
            if any(each.scope is not variable.scope for each in self.resolve(use)):
                raise ObstacleError(use, f"may mean another {name}")

    def find_function(self, node: Node) -> Function | None:
        """Return the innermost function or lambda around a node."""
        return self.functions[found] if (found := node.enclosing(*FUNCTIONS)) else None

    def list_callees(self, call: Node) -> list[Function]:
        """Return every overload that takes that many arguments."""
        name, count = name_callee(call), len(call["arguments"].operands)
        named = (each for each in self.functions.values() if name and each.name == name.text)
        return [each for each in named if each.accepts(count)]

    def map_calls(self, name: str) -> dict[Node | None, Node]:
        """Return each call of a name, by the mention of that name in it."""
        return {name_callee(each): each for each in self.calls[name]}

    def find_reachable(self, start: Function, names: Iterable[str] = ()) -> set[Function]:
        """Return a function, and all that it or these names may lead to, by name."""
        seen, found = {"", *names, *start.node.words}, {start}
        pending = [*seen]
        for name in pending:
            for node in self._definitions.get(name, ()):
                found |= {self.functions[each] for each in node.walk() if each in self.functions}
                pending += (new := set(node.words) - seen)
                seen |= new
        return found | {self.functions[x] for x in start.node.walk() if x in self.functions}

    @cached_property
    def _definitions(self) -> dict[str, list[Node]]:
        """These are the definitions outside functions, except kernels. An operator has no name."""
        found = defaultdict(list)
        for function in self.functions.values():
            is_named = function.name or not function.node.enclosing(*RECORDS)
            if is_named and not (function.is_kernel or self.find_function(function.node)):
                found[function.name].append(function.node)
        for variable in self.declared.values():
            if not variable.is_local and not variable.is_template_parameter:
                found[variable.name.text].append(variable.declaration)
        return found


def _name_function(node: Node) -> str:
    declarator = node.get("declarator")
    if node.kind == "lambda_expression":
        declarator = node.parent.get("declarator") if node.parent else None
    elif declarator and declarator.kind == "operator_cast":
        owner = node.enclosing(*RECORDS)
        return name.words[0] if owner and (name := owner.get("name")) else ""
    return found.text if (found := read_declarator(declarator).name) else ""


def _declare(node: Node) -> Iterator[Variable]:
    """Yield the variables that a node itself declares."""
    plain = Declarator(None, (), 0, False, False)
    found: list[tuple[Declarator, Node | None]] = []
    if node.kind in _DECLARATIONS:
        for each in (x for x in node.children if x.role == "declarator"):
            following = node.children[node.children.index(each) + 1 :][:2]
            default = next((x for x in following if x.role in ("default_value", "value")), None)
            found.append((read_declarator(each), each.get("value") or default))
    elif node.kind in ("enumerator", "alias_declaration", "optional_type_parameter_declaration"):
        value = node.get("value") or node.get("type") or node.get("default_type")
        found.append((plain._replace(name=node.get("name")), value))
    elif node.kind == "type_parameter_declaration":
        found.append((plain._replace(name=next(iter(node.operands), None)), None))
    elif node.kind in RECORDS and node.get("body"):
        found.append((plain._replace(name=read_declarator(node.get("name")).name), None))
    owner = (
        node.enclosing(*_SCOPES, "declaration", "field_declaration")
        if node.kind in PARAMETERS
        else None
    )
    if owner and owner.kind not in _SCOPES:  # it is a parameter of a prototype
        return
    scope = node if node.kind == "for_range_loop" else node.enclosing(*_SCOPES)
    if scope and scope.kind == "template_declaration" and node.parent is scope:
        scope = scope.enclosing(*_SCOPES)
    for declarator, value in found:
        if declarator.name and scope and not declarator.is_function:
            yield Variable(declarator.name, node, declarator, value, scope)
