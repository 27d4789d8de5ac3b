"""This module bounds a kernel's integer expressions, for any arguments and any data."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce
from math import ceil, gcd, inf
from operator import or_
from typing import NamedTuple

from swizgen.arch import MAX_THREADS, WARP, WORD, Threads
from swizgen.source.ranges import ONE, UNKNOWN, ZERO, Range, exactly
from swizgen.source.scopes import (
    FUNCTIONS,
    PARAMETERS,
    TranslationUnit,
    Variable,
    name_callee,
    read_declarator,
)
from swizgen.source.syntax import Node

STEPS = "++", "--", "+=", "-="

_LOOPS = "for_statement", "for_range_loop", "while_statement", "do_statement"
_BRANCHES = "consequence", "alternative", "body"
_UNGUARDED = "do_statement", "switch_statement"  # their conditions need not hold in their bodies
_WIDE_INTEGER = re.compile(
    r"(const |unsigned |long |std :: )*(u?int(32_t|64_t)?|unsigned|long|size_t)"
)
_BY_VALUE = re.compile(  # the functions of libraries that change no argument, but for a fragment
    r"__\w+|u?min|u?max|abs|printf|assert|atomic\w+|make_\w+|mem(cpy|move|set|cpy_async)"
    r"|(load|store)_matrix_sync|u?int(\d+_t)?|size_t|tex\w+|f?(min|max|abs|sqrt|pow|exp|log)f?"
)
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "!=": "=="}


class Frame(NamedTuple):
    """A frame binds the parameters of a function or a template to a caller's expressions."""

    arguments: Mapping[Variable, "BoundExpr"]
    outer: "Frame | None" = None  # the caller's
    call: Node | None = None
    function: Node | None = None

    def __hash__(self) -> int:
        return hash((self.outer, self.call, self.function))

    def is_in(self, function: Node) -> bool:
        return self.function is function or bool(self.outer and self.outer.is_in(function))

    def find(self, variable: Variable) -> "BoundExpr | None":
        return self.arguments.get(variable) or (self.outer.find(variable) if self.outer else None)


class BoundExpr(NamedTuple):
    """This is an expression, with the frame that binds its names."""

    node: Node
    frame: Frame


class Step(NamedTuple):
    """A variable grows by `amount`, or by 1 if that is None, so many times before some use."""

    amount: Node | None
    times: Range  # negative if it shrinks


class Integers:
    """This is a range analysis of integer expressions.

    `size_of` gives the bytes of a type, or None. With no `block`, a block may have any size. The
    constants that `unknown` names are taken to have any value that is not negative.
    """

    def __init__(
        self,
        unit: TranslationUnit,
        block: Threads | None,
        size_of: Callable[[Node, Frame], int | None],
        unknown: Collection[str] = (),
    ) -> None:
        self.unit, self.block, self.size_of = unit, block, size_of
        self.unknown = unknown
        self._known: dict[tuple[Node, Frame], Range] = {}
        self._writes: dict[Variable, list[Node]] = {}

    def bind(
        self, parameters: Sequence[Node], given: Sequence[Node], frame: Frame
    ) -> dict[Variable, BoundExpr]:
        """Pair parameters with the arguments that are given for them in a caller's frame."""
        names = (
            read_declarator(x.get("declarator") or x.get("name") or x).name for x in parameters
        )
        pairs = zip(names, given, strict=False)
        return {
            self.unit.declared[x]: BoundExpr(y, frame) for x, y in pairs if x in self.unit.declared
        }

    def enter(self, call: Node, function: Node, frame: Frame) -> Frame:
        """Return the frame of a function that a call runs."""
        parameters = self.unit.functions[function].parameters
        arguments = self.bind(parameters, call["arguments"].operands, frame)
        callee, template = name_callee(call), function.parent
        instance = callee and callee.parent  # such as `f<1>`
        given = instance.get("arguments") if instance and instance is not call else None
        if given and template and template.kind == "template_declaration":
            arguments |= self.bind(template["parameters"].operands, given.operands, frame)
        return Frame(arguments, frame, call, function)

    def evaluate(self, node: Node, frame: Frame) -> Range:
        if (node, frame) not in self._known:
            self._known[node, frame] = UNKNOWN  # in case it depends on itself
            self._known[node, frame] = self._evaluate(node.bare, frame)
        return self._known[node, frame]

    def _evaluate(self, node: Node, frame: Frame) -> Range:
        operands, words = node.operands, node.words
        if inner := strip_conversion(node):
            return self.evaluate(inner, frame)
        match node.kind:
            case "number_literal":
                macro = self.unit.name_macro(node) if self.unknown else None
                return Range(0) if macro and macro[0] in self.unknown else _read_literal(node.text)
            case "true" | "false":
                return exactly(node.kind == "true")
            case "identifier" | "type_identifier" | "qualified_identifier":
                return self._evaluate_name(node.last_leaf, frame)
            case "field_expression" if len(words) == 3 and words[2] in "xyz":
                axis = "xyz".index(words[2])
                size = exactly(self.block[axis]) if self.block else Range(1, MAX_THREADS)
                known = {"threadIdx": Range(0, size.high - 1), "blockDim": size}
                return known.get(words[0], Range(0) if words[0] == "blockIdx" else UNKNOWN)
            case "binary_expression":
                left, right = (self.evaluate(node[x], frame) for x in ("left", "right"))
                return left.apply(node.operator, right)
            case "unary_expression" if node.operator in "-~":
                negated = -self.evaluate(node.operand(0), frame)
                return negated if node.operator == "-" else negated + -ONE
            case "conditional_expression" if len(operands) == 3:
                taken, *branches = (self.evaluate(each, frame) for each in operands)
                return reduce(or_, branches) if taken.value is None else branches[not taken.value]
            case "sizeof_expression" if measured := self.size_of(node.operand(0).bare, frame):
                return exactly(measured)
            case "call_expression" if words[0] in ("min", "max") and node["arguments"].operands:
                pick = min if words[0] == "min" else max
                each = [self.evaluate(x, frame) for x in node["arguments"].operands]
                low, high = pick(x.low for x in each), pick(x.high for x in each)
                low = min([low, *(x.low for x in each if x.low < 0)])  # it may be unsigned
                return Range(low, high, gcd(*(x.multiple for x in each)))
        return UNKNOWN

    def find_definition(self, name: Node, frame: Frame) -> tuple[Variable, BoundExpr] | None:
        """Return a name's variable, and the expression that it starts as."""
        if len(found := self.unit.resolve(name)) != 1:
            return None
        variable = found[0]
        if given := frame.find(variable):
            return variable, given
        is_member = variable.declaration.kind == "field_declaration"
        is_open = variable.declaration.kind in PARAMETERS or (
            is_member and "static" not in variable.specifiers
        )
        is_fixed = variable.is_local or variable.is_constant
        if variable.value and is_fixed and not is_open and not variable.declarator.is_reference:
            return variable, BoundExpr(variable.value, frame)
        return None

    def _evaluate_name(self, name: Node, frame: Frame) -> Range:
        if len(found := self.unit.resolve(name)) != 1:
            return exactly(WARP) if name.text == "warpSize" and not found else UNKNOWN
        variable, definition = found[0], self.find_definition(name, frame)
        is_named = variable.is_constant or variable.is_template_parameter
        if is_named and name.text in self.unknown:
            return Range(0)
        values = [self.evaluate(*definition[1])] if definition else []
        is_set_later = (
            variable.is_local and variable.declaration.kind == "declaration" and not variable.value
        )
        is_static = {"static", "__shared__"} & variable.specifiers
        if not (values or is_set_later) or (is_static and not variable.is_constant):
            values = [UNKNOWN]
        if not variable.is_constant and self.unit.find_skipped_use(variable):
            return UNKNOWN
        for write in self.list_writes(variable):
            if write.operator == "=":
                values.append(self.evaluate(write["right"], frame))
            elif write.operator not in STEPS:
                values.append(UNKNOWN)
        total = reduce(or_, values or [UNKNOWN])
        for amount, times in self.list_steps(variable, name, frame):
            total += (self.evaluate(amount, frame) if amount else ONE) * times
        limit = self.find_limit(variable, frame)
        if limit < inf and not 0 <= total.low <= total.high <= limit:
            total = UNKNOWN  # it may wrap around
        return self._apply_guards(total, variable, name, frame)

    def find_limit(self, variable: Variable, frame: Frame) -> float:
        """Return the most that a variable holds: infinity from `int` up, and -1 for a float."""
        specifier = variable.declaration.get("type")
        if not specifier or specifier.words == ["auto"]:
            return inf
        if {"bool", "float", "double", "half"} & set(specifier.words):
            return 1 if "bool" in specifier.words else -1
        size = self.size_of(specifier, frame) or 1
        return 2 ** (8 * size - 1) - 1 if size < WORD else inf

    def list_writes(self, variable: Variable) -> list[Node]:
        """Return the expressions that may change a variable."""
        if variable.is_constant and not variable.declarator.pointers:
            return []
        if variable not in self._writes:
            uses = self.unit.list_uses(variable)
            self._writes[variable] = [*filter(None, map(self._find_write, uses))]
        return self._writes[variable]

    def _find_write(self, use: Node) -> Node | None:
        while outer := _find_same_object(use):
            use = outer
        parent = use.parent
        assert parent and parent.parent
        if parent.kind in ("argument_list", "initializer_list"):
            return None if self._takes_value(parent.parent, parent.operands.index(use)) else parent
        is_written = (
            parent.kind in ("update_expression", "gnu_asm_output_operand")
            or (parent.kind == "assignment_expression" and use.role == "left")
            or parent.is_address_of
            or (parent.kind == "init_declarator" and read_declarator(parent).is_reference)
        )
        return parent if is_written else None

    def _takes_value(self, taker: Node, position: int) -> bool:
        """Return whether a call or an initializer is known to leave an argument as it is."""
        if taker.kind != "call_expression":
            declaration, declarator = taker.enclosing("declaration"), read_declarator(taker)
            specifier = declaration and declaration.get("type")
            is_plain = specifier and not any(map(self.unit.resolve, specifier.walk()))
            return bool(
                taker.kind == "init_declarator" and is_plain and not declarator.is_reference
            )
        if callees := self.unit.list_callees(taker):
            taking = [
                each.parameters[position : position + 1] or each.parameters for each in callees
            ]
            return not any(_is_mutable_reference(each[-1]) for each in taking if each)
        name = name_callee(taker)
        is_builtin = name and (name.kind == "primitive_type" or _BY_VALUE.fullmatch(name.text))
        return bool(is_builtin or taker.split_cast())

    def list_steps(self, variable: Variable, use: Node, frame: Frame) -> Iterator[Step]:
        """Yield what `++` and `+=` may have added to a variable by the time of a use."""
        for write in self.list_writes(variable):
            if write.operator not in STEPS:
                continue
            # These may repeat the write, and do not declare the variable anew each time.
            repeating = [
                x
                for x in write.ancestors(*_LOOPS, *FUNCTIONS)
                if (x.kind in _LOOPS if x is variable.scope else variable.name not in x)
            ]
            count = inf if "goto" in variable.scope.words else 1.0
            for each in repeating:
                count *= self._count_iterations(each, frame) if each.kind in _LOOPS else inf
            if _comes_first(use, write, repeating):
                count -= 1
            times = Range(0, count) if count > 0 else ZERO
            yield Step(write.get("right"), times if "+" in write.operator else -times)

    def _count_iterations(self, loop: Node, frame: Frame) -> float:
        """Return the most iterations of a loop that steps one counter towards a bound."""
        update, initializer = loop.get("update"), loop.get("initializer")
        for name, op, bound in _list_comparisons(loop.get("condition"), True):
            if not (update and initializer and len(found := self.unit.resolve(name)) == 1):
                continue
            writes = [each for each in self.list_writes(found[0]) if each in loop]
            starts = [x["right"] for x in writes if x in initializer and x.operator == "="]
            starts += [found[0].value] if found[0].name in initializer and found[0].value else []
            steps = [each for each in writes if each not in initializer]
            if len(starts) != 1 or len(steps) != 1 or steps[0] not in update or op == "==":
                continue
            sign, wanted = (ONE, ("++", "+=")) if "<" in op else (-ONE, ("--", "-="))
            step = self.evaluate(amount, frame) if (amount := steps[0].get("right")) else ONE
            distance = (self.evaluate(bound, frame) + -self.evaluate(starts[0], frame)) * sign
            if steps[0].operator in wanted and step.low > 0 and distance.high < inf:
                return max(ceil((distance.high + op.endswith("=")) / step.low), 1)
        return inf

    def _apply_guards(self, value: Range, variable: Variable, use: Node, frame: Frame) -> Range:
        """Narrow a variable by the conditions that a use is under."""
        writes, branch = self.list_writes(variable), use
        for parent in use.ancestors():
            if parent.kind in FUNCTIONS or any(
                x in branch or x.enclosing("lambda_expression") for x in writes
            ):
                break
            is_guarded = branch.role in _BRANCHES and parent.kind not in _UNGUARDED
            condition = parent.get("condition") if is_guarded else None
            if condition and not any(each in condition for each in writes):
                for name, op, bound in _list_comparisons(condition, branch.role != "alternative"):
                    is_own = self.unit.resolve(name) == [variable]
                    if is_own and (limit := self.evaluate(bound, frame)).low >= 0:
                        low = limit.low + (op == ">") if op in (">", ">=", "==") else -inf
                        high = limit.high - (op == "<") if op in ("<", "<=", "==") else inf
                        value = value.clip(low, high)
            branch = parent
        return value


def _find_same_object(node: Node) -> Node | None:
    """Return the expression around a name, if that still refers to its variable."""
    parent = node.parent
    assert parent
    if cast := node.consumer.split_cast():
        return node.consumer if read_declarator(cast[0].get("declarator")).is_reference else None
    is_choice = parent.kind == "conditional_expression" and node.role != "condition"
    is_last = parent.kind == "comma_expression" and node.role == "right"
    return parent if is_choice or is_last or parent.kind == "parenthesized_expression" else None


def _is_mutable_reference(parameter: Node) -> bool:
    """Return whether a callee can change this argument, as it can for `const float*& p`."""
    own = " ".join(parameter.words).partition("=")[0].rpartition("*")[2].rpartition(">")[2].split()
    return bool({"&", "&&"} & set(own)) and "const" not in own


def strip_conversion(node: Node) -> Node | None:
    """Return the operand of something that leaves an index as it is."""
    if cast := node.split_cast():
        return cast[1] if _WIDE_INTEGER.fullmatch(" ".join(cast[0].words)) else None
    function = node.get("function")
    if function and _WIDE_INTEGER.fullmatch(" ".join(function.bare.words)):
        node = node["arguments"]
    elif node.kind not in ("initializer_list", "argument_list", "type_descriptor"):
        return None
    return node.operands[0] if len(node.operands) == 1 else None


def _read_literal(text: str) -> Range:
    digits = text.lower().replace("'", "").replace(" ", "").rstrip("ul")
    if re.fullmatch(r"-?0[0-7]*", digits):
        return exactly(int(digits, 8))
    is_integer = re.fullmatch(r"-?([1-9]\d{0,19}|0x[\da-f]+|0b[01]+)", digits)
    return exactly(int(digits, 0)) if is_integer else UNKNOWN


def _comes_first(use: Node, write: Node, loops: Sequence[Node]) -> bool:
    """Return whether a use comes before a write, in each iteration of the innermost loop."""
    if use in write:
        return write.children[0].role != "operator" and write.kind == "update_expression"
    if use.enclosing("lambda_expression") is not write.enclosing("lambda_expression"):
        return False
    if not loops:
        first, second = (each.enclosing("expression_statement") for each in (use, write))
        return use.end <= write.start and first is not second
    body, update = loops[0].get("body"), loops[0].get("update")
    return bool(body and use in body and (use.end <= write.start or (update and write in update)))


def _list_comparisons(condition: Node | None, holds: bool) -> Iterator[tuple[Node, str, Node]]:
    """Yield each comparison of a name that is certain, if the condition is true or is false."""
    if not condition or (node := condition.bare).kind != "binary_expression":
        return
    left, right = node["left"].bare, node["right"].bare
    op = node.operator if holds else _NEGATED.get(node.operator, "")
    if node.operator == ("&&" if holds else "||"):
        yield from (*_list_comparisons(left, holds), *_list_comparisons(right, holds))
    elif op in _MIRRORED:
        pairs = (left, op, right), (right, _MIRRORED[op], left)
        yield from (each for each in pairs if each[0].kind == "identifier")
