"""This module says which bytes a library function or inline PTX accesses through a pointer."""

import re
from math import inf
from typing import NamedTuple

from swizgen.arch import VECTOR_BYTES
from swizgen.source.integers import BoundExpr, Frame, Integers
from swizgen.source.scopes import name_callee
from swizgen.source.syntax import Node, ObstacleError

_PLAIN = re.compile(r"(?:ld|st|atom|red)\.(?:[\w:]+\.)*?(?:v(\d)\.)?(?:[bsuf]|bf)(\d+)(?:x(2))?")
_COPY = re.compile(r"cp\.async\.c[ag]\.\S+\s*\[[^]]*\]\s*,\s*\[[^]]*\]\s*,\s*(%?)(\d+)")
_CONVERSION = re.compile(
    r"\{?\s*\.reg\s*\.u64\s+(\w+);\s*cvta\.to\.shared\.u64\s+\1,\s*%1;\s*cvt\.u32\.u64\s+%0,\s*\1;\s*\}?"
)
_SIZED = "memcpy", "memmove", "memset", "__builtin_memcpy", "__pipeline_memcpy_async"
ATOMIC = re.compile(r"atomic(Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)(_block|_system)?")
_WMMA = {"load_matrix_sync": 1, "store_matrix_sync": 0}  # the position of the pointer


class Footprint(NamedTuple):
    """These are the bytes that one access may reach, from its address on."""

    bytes: int
    alignment: int  # that its address must have
    ldm: BoundExpr | None = (
        None  # for `wmma`, whose `bytes` stand for each row: their distance apart
    )

    @property
    def is_aligned(self) -> bool:
        return self.alignment >= self.bytes


def read_call(call: Node, position: int, integers: Integers, frame: Frame) -> Footprint:
    callee, arguments = name_callee(call), call["arguments"].operands
    name = callee.text if callee else ""
    if _WMMA.get(name) == position and len(arguments) > 2:
        return Footprint(VECTOR_BYTES, VECTOR_BYTES, BoundExpr(arguments[2], frame))
    is_copy = name == "memcpy_async" and position == 0 and len(arguments) == 4  # with no group
    if not (is_copy or name in _SIZED) or len(arguments) < 3:
        raise ObstacleError(
            call, f"passes a pointer into it to {name}, which is not in your source"
        )
    given = arguments[2].bare
    is_aligned = given.kind == "call_expression" and "aligned_size_t" in given["function"].words
    count = given["arguments"] if is_aligned else given
    if not 0 < (size := integers.evaluate(count, frame).high) < inf:
        raise ObstacleError(call, f"gives {name} a size that is not known")
    alignment = size if name == "__pipeline_memcpy_async" else 1
    for each in given["function"].walk() if is_aligned else ():
        if each.kind == "template_argument_list":
            alignment = integers.evaluate(each.operand(0), frame).value or 1
            break
    return Footprint(int(size), int(alignment))


def read_asm(operand: Node, integers: Integers, frame: Frame) -> Footprint:
    code, operands = _split_asm(operand)
    name, sizes = rf"%{operands.index(operand)}\b", []
    for statement in re.split("[;{}](?![^[]*\\])", re.sub(r"\{[^{};]*\}", "v", code)):
        if not re.search(name, statement):
            continue
        text = re.sub(r"^\s*(@!?\w+\s+)?", "", statement)
        op, copy = text.split()[0], _COPY.match(text)
        is_address = not re.search(name, re.sub(rf"\[\s*{name}\s*\]", "", text))
        if is_address and re.match(r"(ld|st)matrix\.", op):
            sizes.append(VECTOR_BYTES)
        elif is_address and copy and not copy[1]:
            sizes.append(int(copy[2]))
        elif is_address and copy and int(copy[2]) < len(operands):
            size = integers.evaluate(operands[int(copy[2])]["value"], frame)
            sizes.append(size.value or VECTOR_BYTES)
        elif is_address and (plain := _PLAIN.fullmatch(op)):
            sizes.append(int(plain[1] or 1) * int(plain[2]) * int(plain[3] or 1) // 8)
        else:
            raise ObstacleError(operand, f"gives its address to {op}, which is not followed")
    return Footprint(max(sizes, default=1), max(sizes, default=1))


def find_converted(operand: Node) -> Node | None:
    """Return the output of PTX that only converts a generic address to a shared one."""
    code, operands = _split_asm(operand)
    return operands[0]["value"] if _CONVERSION.fullmatch(code.strip()) else None


def _split_asm(operand: Node) -> tuple[str, list[Node]]:
    asm = operand.enclosing("gnu_asm_expression")
    assert asm
    code = "".join(each[1:-1] for each in asm["assembly_code"].words)
    kinds = "gnu_asm_output_operand", "gnu_asm_input_operand"
    return re.sub(r"\\[nt]", " ", code), [each for each in asm.walk() if each.kind in kinds]
