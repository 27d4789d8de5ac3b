"""This module finds where an address may escape, or another come in, with no access in sight."""

from swizgen.source.intrinsics import ATOMIC
from swizgen.source.scopes import FUNCTIONS, Function, TranslationUnit, Variable
from swizgen.source.syntax import Node, ObstacleError

_SELECTORS = "parenthesized_expression", "field_expression", "subscript_expression"


def require_copied(unit: TranslationUnit, node: Node) -> None:
    """Raise ObstacleError if a functor or a constructor may reach past this argument."""
    listed = node.parent
    if not (listed and listed.parent and listed.kind in ("argument_list", "initializer_list")):
        return
    declaration = listed.parent.parent
    callee = listed.parent.get("function") or (declaration and declaration.get("type"))
    names = {x.name.text for each in (callee.walk() if callee else ()) for x in unit.resolve(each)}
    methods = (x for x in unit.functions.values() if names and x.name in ("", *names))
    if any(map(_takes_address, methods)):
        raise ObstacleError(node, "passes an element to a functor or a constructor by reference")


def _takes_address(function: Function) -> bool:
    """Return whether it has a reference parameter, and takes an address or casts to a reference."""
    has_reference = any("&" in "".join(each.words) for each in function.parameters)
    return has_reference and any(each.aliased for each in function.node.walk())


def require_member_copied(member: Node) -> None:
    """Raise ObstacleError if an element's member is given a pointer or a reference."""
    outer = member
    while outer.parent and outer.role != "field" and outer.parent.kind in _SELECTORS:
        outer = outer.parent
    if not (user := outer.parent):
        return
    if user.is_address_of:
        call = user.enclosing("call_expression")
        if not (call and user in call["arguments"].operands and ATOMIC.fullmatch(call.words[0])):
            raise ObstacleError(member, "takes the address of a member of an element")
    cast = user.split_cast() or (user.parent and user.parent.split_cast())
    if cast and {"*", "&"} & set(cast[0].words):
        raise ObstacleError(member, "casts a member of an element to another type")


def require_local_holder(
    unit: TranslationUnit, value: Node, variable: Variable, is_integer: bool
) -> None:
    """Raise ObstacleError unless an address goes to a local pointer, reference or integer."""
    declarator, specifier = variable.declarator, variable.declaration["type"]
    is_deduced = specifier.words == ["auto"] or any(
        each.declaration.kind.endswith("type_parameter_declaration")
        for each in unit.resolve(specifier)
    )
    is_simple = declarator.pointers or declarator.dims or declarator.is_reference or is_deduced
    is_outer = not variable.is_local or {"static", "__shared__"} & variable.specifiers
    if is_outer or not (is_simple or is_integer):
        reason = f"gives a pointer into it to {variable.name.text}, which is not followed"
        raise ObstacleError(value, reason)
    unit.require_all_uses(variable)


def is_misparsed_cast(unit: TranslationUnit, node: Node) -> bool:
    """Return whether this may be `(Pointer)&x`, which the parser takes for a bitwise and."""
    if node.operator != "&" or node["left"].kind != "parenthesized_expression":
        return False
    found = unit.resolve(name := node["left"].bare)
    is_type = not found or found[0].declaration.kind in ("type_definition", "alias_declaration")
    return name.kind == "identifier" and is_type


def deduces_size(unit: TranslationUnit, function: Function, parameter: Node) -> bool:
    """Return whether a function learns an array's size by deduction, and uses that."""
    found = (x for each in parameter.walk() if not each.children for x in unit.resolve(each))
    deduced = {each.name.text for each in found if each.is_template_parameter}
    is_reference = "&" in "".join(parameter.words)
    return is_reference and bool(deduced & set(function.node["body"].words))


def list_arguments(unit: TranslationUnit, function: Function, position: int) -> list[Node]:
    """Return what each call passes for a parameter, and any mention that might lead to a call."""
    found, calls = list[Node](), unit.map_calls(function.name)
    for mention in unit.mentions[function.name]:
        if call := calls.get(mention):
            given = call["arguments"].operands[position:] or function.parameters[position:]
            if function in unit.list_callees(call):
                found += given[:1]
        elif not is_declaration(mention):
            found.append(mention)
    if any(function.name in each.names for each in unit.source.skipped):
        found.append(function.node)
    return found


def is_declaration(name: Node) -> bool:
    """Return whether this mention of a function or a class declares it, or names it as a type."""
    while name.role == "name" and name.parent:
        if not name.parent.kind.startswith(("qualified_", "template_")):
            break
        name = name.parent
    return name.role == "declarator" or not name.enclosing(*FUNCTIONS, "init_declarator")
