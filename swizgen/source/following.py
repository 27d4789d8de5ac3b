"""This module follows every pointer into a shared variable to the accesses that it makes.

It goes through casts, variables, references, calls and returns, whether they run or not. Whatever
it has no rule for is an obstacle.
"""

from collections.abc import Sequence
from dataclasses import replace

from swizgen.source.escapes import (
    deduces_size,
    is_declaration,
    is_misparsed_cast,
    list_arguments,
    require_copied,
    require_local_holder,
    require_member_copied,
)
from swizgen.source.integers import STEPS, Frame, Step, strip_conversion
from swizgen.source.intrinsics import ATOMIC, Footprint, find_converted, read_asm, read_call
from swizgen.source.ranges import ONE, ZERO, Range, exactly
from swizgen.source.scopes import Function, Variable, name_callee, read_declarator
from swizgen.source.sizes import Type, Types, find_pitch
from swizgen.source.syntax import Node, ObstacleError
from swizgen.source.uses import Access, AccessPath, Offset, Region, Uses

_MAX_STEPS = 100_000
_UNEVALUATED = "sizeof_expression", "decltype", "alignof_expression"
_DISCARDED = "expression_statement", "for_statement", "lambda_capture_specifier"
_ZERO_HERE = Range(0, 0, 2**20)  # it may not be 0 in another call, instance or build
_TRANSPARENT = "parenthesized_expression", "qualified_identifier"


class Follower:
    """A follower fills `uses` from a worklist of expressions that derive from the variable.

    `scope` has the functions whose calls matter, or is None if all do.
    """

    def __init__(self, types: Types, frame: Frame, scope: set[Function] | None) -> None:
        self.types, self.unit, self.integers = types, types.unit, types.integers
        self.frame, self.scope, self.uses = frame, scope, Uses(types)
        self._pending: list[tuple[Node, AccessPath]] = []

    def follow_variable(self, variable: Variable, declared: Type | None) -> None:
        self.unit.require_all_uses(variable)
        start = AccessPath("object", None, self.frame).retype(declared)
        self._pending += [(x, start) for x in self.unit.list_uses(variable) if self._is_in_scope(x)]
        for steps, (node, path) in enumerate(self._pending):
            if steps > _MAX_STEPS:
                raise ObstacleError(variable.name, "declares an array with too many uses to follow")
            self.uses.reached.setdefault(node, set()).add(path.region)
            try:
                self._follow(node, path)
            except ObstacleError as error:
                self.uses.obstacles.append((path.region, error))
        self._pending.clear()

    def _is_in_scope(self, node: Node) -> bool:
        return self.scope is None or self.unit.find_function(node) in self.scope

    def _enqueue(self, node: Node, path: AccessPath) -> None:
        self._pending.append((node, path))

    def _follow(self, node: Node, path: AccessPath) -> None:
        parent = node.parent
        assert parent
        written = (self.unit.read(span) for span in self.unit.tokens[node.start].path)
        if macros := {x.partition("(")[0].strip() for x in written} & self.unit.source.redefined:
            reason = f"uses it through {min(macros)}, which other builds define otherwise"
            raise ObstacleError(node, reason)
        if parent.kind in _TRANSPARENT or _is_binding(parent):
            self._enqueue(parent, path)
        elif parent.kind == "comma_expression":
            if node.role == "right":
                self._enqueue(parent, path)
        elif parent.kind in _UNEVALUATED:
            self.uses.measured.append(node)
        elif parent.kind == "conditional_expression" and node.role != "condition":
            self._enqueue(parent, path.join(parent.operands[1:]))
        elif (
            parent.kind == "init_declarator"
            and (name := read_declarator(parent).name) in self.unit.declared
        ):
            assert name
            self._bind(node, self.unit.declared[name], path)
        elif parent.kind == "return_statement":
            self._return(node, path)
        elif parent.kind in ("argument_list", "cast_expression"):
            if node.consumer.split_cast():
                self._cast(node.consumer, path)
            else:
                self._pass(node, node.consumer, path)
        elif path.kind == "object":
            self._use_object(node, parent, path)
        else:
            self._use_pointer(node, parent, path)

    def _access(self, node: Node, path: AccessPath, footprint: Footprint | None = None) -> None:
        if not footprint:
            known = _require_type(node, path)
            footprint = Footprint(known.size, known.alignment)
        self.uses.accesses.append(Access(node, path, footprint))

    def _use_object(self, node: Node, parent: Node, path: AccessPath) -> None:
        if parent.is_address_of:
            self._enqueue(parent, replace(path, kind="pointer"))
        elif _require_type(node, path).dims:
            self._use_pointer(node, parent, path.decay())
        elif parent.kind == "field_expression" and parent.operator == ".":
            self._use_member(parent, path)
        elif is_misparsed_cast(self.unit, parent):
            raise ObstacleError(node, "casts its address to a type that is not known")
        elif node.role == "function":
            raise ObstacleError(node, "calls a member function of it, which is not followed")
        else:
            require_copied(self.unit, node)
            self._access(node, path)

    def _use_member(self, node: Node, path: AccessPath) -> None:
        record, name = _require_type(node, path), node["field"].text
        member = dict(record.members).get(name)
        if member and record.holds_arrays and all(x.bytes == ZERO for x in path.offsets):
            region = path.region
            if record.record and record.record.kind != "union_specifier":
                region = Region(
                    region.start + member.offset, member.type.bytes, f"{region.name}.{name}"
                )
                self.uses.members[region] = member
            is_pointer = member.variable.declarator.pointers and not member.type.dims
            inner = replace(path, region=region, offsets=()).retype(member.type)
            inner = replace(inner, joins=tuple(x._replace(position=0) for x in path.joins))
            return self._access(node, inner) if is_pointer else self._enqueue(node, inner)
        if member and member.type.dims and node.role != "argument":
            raise ObstacleError(node, "takes the address of a member of an element")
        if node.role == "function" and record.holds_arrays:
            raise ObstacleError(node, "calls a member function of it, which is not followed")
        require_member_copied(node)
        return self._access(node, path)

    def _use_pointer(self, node: Node, parent: Node, path: AccessPath) -> None:
        op, is_pointer = parent.operator, path.kind == "pointer"
        if (
            parent.kind == "subscript_expression"
            and is_pointer
            and len(parent["indices"].operands) == 1
        ):
            moved = self._move(node, path, Step(parent["indices"].operands[0], ONE), parent)
            self._enqueue(parent, replace(moved, kind="object"))
        elif parent.kind == "pointer_expression" and op == "*" and is_pointer:
            self._enqueue(parent, replace(path, kind="object"))
        elif parent.kind == "field_expression" and op == "->":
            self._use_member(parent, replace(path, kind="object"))
        elif parent.kind == "binary_expression" and (op == "+" or (op, node.role) == ("-", "left")):
            amount = parent["right" if node.role == "left" else "left"]
            step = Step(amount, ONE if op == "+" else -ONE)
            self._enqueue(parent, self._move(node, path, step, parent if op == "+" else None))
        elif parent.kind == "assignment_expression" and node.role == "right" and op == "=":
            self._assign(node, parent["left"].bare, path)
            self._enqueue(parent, path)
        elif parent.kind in ("assignment_expression", "update_expression") and node.role != "right":
            if op != "=":  # the variable's steps include this one
                self._enqueue(parent, path)
        elif parent.kind == "gnu_asm_input_operand" and (target := find_converted(parent)):
            self.uses.reached.setdefault(target, set()).add(path.region)
            self._assign(node, target.bare, replace(path, kind="integer"))
        elif parent.kind == "gnu_asm_input_operand":
            self._access(node, path, read_asm(parent, self.integers, path.frame))
        elif parent.kind not in (*_DISCARDED, "gnu_asm_output_operand") or _is_result(parent):
            raise ObstacleError(node, "uses a pointer into it in a way that is not followed")

    def _move(
        self, node: Node, path: AccessPath, step: Step, expression: Node | None
    ) -> AccessPath:
        target = _require_type(node, path) if path.kind == "pointer" else Type(1, 1)
        if not target.bytes:
            raise ObstacleError(node, "takes its rows to have no length")
        amount = self.integers.evaluate(step.amount, path.frame) if step.amount else ONE
        distance = amount * step.times * exactly(target.bytes)
        if distance == ZERO and step.times != ZERO and not self.unit.is_written_zero(step.amount):
            distance = _ZERO_HERE
        offset = Offset(step.amount, path.frame, target, distance, expression, step.times)
        return replace(path, offsets=(*path.offsets, offset))

    def _cast(self, node: Node, path: AccessPath) -> None:
        descriptor, operand = node.split_cast() or (node, node)
        declarator = read_declarator(descriptor.get("declarator"))
        target = self.types.read(descriptor, path.frame)
        path = path if declarator.is_reference else path.decay()
        if path.kind == "object" and not declarator.is_reference:
            self._access(operand, path)
        elif path.kind == "object" and not declarator.pointers:
            self._enqueue(node, path.retype(target))
        elif declarator.pointers == 1 and not declarator.is_reference:
            self._enqueue(node, replace(path, kind="pointer").retype(target))
        elif strip_conversion(node) or descriptor.words[-1] == "uintptr_t":
            self._enqueue(node, replace(path, kind="integer"))
        elif descriptor.words != ["void"]:
            raise ObstacleError(node, "casts a pointer into it to a type that is not followed")

    def _pass(self, node: Node, call: Node, path: AccessPath) -> None:
        callee = name_callee(call) if call.kind == "call_expression" else None
        position = node.parent.operands.index(node) if node.parent else 0
        callees = self.unit.list_callees(call) if callee else []
        if callee and ATOMIC.fullmatch(callee.text) and position == 0:  # or its overload for a type
            return self._access(node, path.decay())
        for function in callees:
            listed = function.parameters[position : position + 1]
            name = read_declarator(listed[0].get("declarator")).name if listed else None
            if not listed or listed[0].kind.startswith("variadic"):
                raise ObstacleError(
                    node, f"passes it to {function.name}, which takes any arguments"
                )
            if path.frame.is_in(function.node):
                raise ObstacleError(node, f"passes it to {function.name}, which calls itself")
            if path.type and path.type.dims and deduces_size(self.unit, function, listed[0]):
                self.uses.measured.append(node)
            if name in self.unit.declared:
                assert name
                inner = replace(path, frame=self.integers.enter(call, function.node, path.frame))
                given = list_arguments(self.unit, function, position)
                self._bind(node, self.unit.declared[name], inner, given)
        if callees:
            return None
        if (path := path.decay()).kind == "object":
            require_copied(self.unit, node)
            self._access(node, path)
        elif callee and (callee.text == "__cvta_generic_to_shared" or strip_conversion(call)):
            self._enqueue(call, replace(path, kind="integer"))
        elif callee:
            self._access(node, path, read_call(call, position, self.integers, path.frame))
        else:
            raise ObstacleError(node, "passes a pointer into it to a constructor")

    def _assign(self, node: Node, target: Node, path: AccessPath) -> None:
        variables = self.unit.resolve(target) if target.kind == "identifier" else []
        if not variables or any(each.declarator.is_reference for each in variables):
            raise ObstacleError(node, "stores a pointer into it, where that is not followed")
        for variable in variables:
            is_declared = variable.declaration.kind == "declaration"  # and not a parameter
            self._bind(node, variable, path, None if is_declared else [variable.name])

    def _bind(
        self, node: Node, variable: Variable, path: AccessPath, given: Sequence[Node] | None = None
    ) -> None:
        """Follow the uses of a variable that gets this value. `given` is all that it starts as."""
        declarator = variable.declarator
        is_alias = declarator.is_reference and path.kind == "object" and not declarator.pointers
        if not is_alias and (path := path.decay()).kind == "object":
            return self._access(node, path)
        earlier = [position for holder, position in path.holders if holder is variable]
        if earlier and any(each.bytes != ZERO for each in path.offsets[earlier[-1] :]):
            raise ObstacleError(node, "moves a pointer into it an unknown number of times")
        if earlier:
            return None
        require_local_holder(self.unit, node, variable, path.kind == "integer")
        writes = [] if is_alias else self.integers.list_writes(variable)
        sources = [*filter(None, [variable.value])] if given is None else [*given]
        sources += [
            x["value"] if x.kind == "gnu_asm_output_operand" else x["right"]
            for x in writes
            if x.operator in ("=", "") and x.kind != "argument_list"
        ]
        path = self._apply_declaration(variable, path, is_alias).join(sources)
        for write in writes:
            is_output = write.kind == "gnu_asm_output_operand" and "=" in write["constraint"].text
            if write.operator not in ("=", *STEPS) and not is_output:
                raise ObstacleError(
                    write, "changes a pointer into it in a way that is not followed"
                )
        for use in self.unit.list_uses(variable):
            moved = path
            for step in [] if is_alias else self.integers.list_steps(variable, use, path.frame):
                moved = self._move(use, moved, step, None)
            self._enqueue(
                use, replace(moved, holders=(*path.holders, (variable, len(moved.offsets))))
            )
        return None

    def _apply_declaration(
        self, variable: Variable, path: AccessPath, is_alias: bool
    ) -> AccessPath:
        """Add the row length that a declaration spells, or the type where that was not known."""
        declarator = variable.declarator
        dims = declarator.dims if is_alias or declarator.pointers else declarator.dims[1:]
        element = self.types.read(variable.declaration["type"], path.frame)
        # A pointer of another type comes from a specialization or an overload that is not used.
        is_other = element and path.type and declarator.pointers and element.size != path.type.size
        if element and not is_alias and (path.type is None or is_other):
            return path.retype(self.types.make_array(element, dims, path.frame))
        pitch = find_pitch(dims, path.frame)
        return replace(path, pitches=(*path.pitches, pitch)) if pitch else path

    def _return(self, node: Node, path: AccessPath) -> None:
        function, frame = self.unit.find_function(node), path.frame
        assert function
        if not function.returns_reference and (path := path.decay()).kind == "object":
            return self._access(node, path)
        namesakes = [each for each in self.unit.functions.values() if each.name == function.name]
        returns = (
            x for each in namesakes for x in each.node.walk() if x.kind == "return_statement"
        )
        path = path.join([each.operands[0] for each in returns if each.operands])
        if frame.call and frame.outer and function in self.unit.list_callees(frame.call):
            holders = tuple(x for x in path.holders if x[0].name not in function.node)
            return self._enqueue(frame.call, replace(path, frame=frame.outer, holders=holders))
        if function in path.returns:
            raise ObstacleError(node, f"returns it from {function.name}, which calls itself")
        path = replace(path, returns=(*path.returns, function))
        if function.node.kind != "lambda_expression":
            path = replace(path, frame=self.frame)
        calls = self.unit.map_calls(function.name)
        for mention in self.unit.mentions[function.name] if function.name else [node]:
            if mention in calls and self._is_in_scope(mention):
                self._enqueue(calls[mention], path)
            elif self._is_in_scope(mention) and not is_declaration(mention):
                raise ObstacleError(mention, "gets a pointer into it in a way that is not followed")
        return None


def _is_binding(node: Node) -> bool:
    """Return whether this is the `{x}` or the `(x)` that a reference or a pointer starts as."""
    is_list = node.kind in ("initializer_list", "argument_list") and len(node.operands) == 1
    if not (is_list and node.parent and node.parent.kind == "init_declarator"):
        return False
    declarator = read_declarator(node.parent)
    return declarator.is_reference or bool(declarator.pointers and not declarator.dims)


def _is_result(statement: Node) -> bool:
    """Return whether a statement gives the value of `({ ... })`."""
    block = statement.parent
    return bool(block and block.parent and block.parent.kind == "parenthesized_expression")


def _require_type(node: Node, path: AccessPath) -> Type:
    if path.type is None:
        raise ObstacleError(node, "accesses it as a type whose size is not known")
    return path.type
