"""Instruction selection for PTX: sums become multiply-adds, and bitwise logic becomes `lop3`s."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product
from operator import and_, or_, xor

from swizgen.arithmetic import ceil_log2, is_power_of_two
from swizgen.emit.ir import INT, Node, Value, lower, type_of, walk_nodes
from swizgen.layout.layout import Layout

_LOGIC: dict[str, Callable[[int, int], int]] = {"&": and_, "|": or_, "^": xor}
_TRUTH_TABLES = (0xF0, 0xCC, 0xAA)  # of lop3's three operands by themselves
_TYPES = {"int32": "s32", "uint32": "u32", "int64": "s64", "uint64": "u64"}
_NAMES = {"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr", "/": "div", "%": "rem"}
_NAMES |= {"__brev": "brev", "__popc": "popc", "?:": "selp", "*": "mul.lo"}
_NAMES |= {"==": "setp.eq", "!=": "setp.ne", "<": "setp.lt", "<=": "setp.le"}
_NAMES |= {">": "setp.gt", ">=": "setp.ge"}
_UNTYPED = ("and", "or", "xor", "shl", "brev", "popc", "selp", "lop3", "mov")


@dataclass(frozen=True)
class Program:
    """Instructions that read the coordinates. Only the last writes `offset`."""

    registers: dict[str, list[str]]  # the temporaries of each type
    instructions: list[tuple[str, list[str]]]

    def lines(self, **names: str) -> list[str]:
        """Return the PTX, with the coordinates and `offset` under other `names`."""
        return [f".reg .{kind} {', '.join(each)};" for kind, each in self.registers.items()] + [
            f"{opcode} {', '.join(names.get(operand, operand) for operand in operands)};"
            for opcode, operands in self.instructions
        ]


def shortest_program(equivalents: Iterable[Layout]) -> Program:
    """Return the program with the fewest instructions, among some layouts that are the same map."""
    programs = (_InstructionSelector(lower(layout)).program() for layout in equivalents)
    return min(programs, key=lambda program: len(program.instructions))


class _InstructionSelector:
    def __init__(self, result: Value) -> None:
        self.result = result = _move_masks_last(result)
        self.uses = Counter(operand for node in walk_nodes(result) for operand in node.operands)
        self.registers: dict[str, list[str]] = {}
        self.instructions: list[tuple[str, list[str]]] = []
        self.operand = cache(self._operand)
        self.cuts = cache(self._cuts)

    def program(self) -> Program:
        last = self.operand(self.result)
        if not self.instructions or self.instructions[-1][1][0] != last:
            last = self.emit("mov", INT, last)
        self.instructions[-1][1][0] = "offset"
        used = {kind: [r for r in each if r != last] for kind, each in self.registers.items()}
        return Program({kind: each for kind, each in used.items() if each}, self.instructions)

    def emit(self, name: str, kind: str, *operands: str, source: str = "") -> str:
        suffix = "b" + kind[-2:] if name in _UNTYPED else _TYPES[kind]
        register = f"t{len(self.instructions)}"
        register_type = "pred" if "setp" in name else f"b{kind[-2:]}"
        self.registers.setdefault(register_type, []).append(register)
        self.instructions.append((f"{name}.{suffix}{source}", [register, *operands]))
        return register

    def _operand(self, value: Value) -> str:
        if not isinstance(value, Node):
            return str(value)
        if value.op == "cast":
            [inner] = value.operands
            if type_of(inner)[-2:] == value.type[-2:]:
                return self.operand(inner)
            return self.emit(
                "cvt", value.type, self.operand(inner), source=f".{_TYPES[type_of(inner)]}"
            )
        if value.op in "+-" or _constant_factor(value):
            return self.sum(value)
        if value.op in _LOGIC:
            return self.logic(value)
        operands = [*map(self.operand, value.operands)]
        if value.op == "?:":
            operands = [*operands[1:], operands[0]]
        return self.emit(_NAMES.get(value.op, value.op), value.type, *operands)

    def sum(self, node: Node) -> str:
        """Emit an instruction for each term, except a first that needs no multiply."""
        terms, kind = self.terms(node, top=True), node.type
        # x % n is x - x / n * n, which costs nothing where x / n is a term already.
        for low in list(terms):
            whole, high, size = _match_remainder(low)
            if high and high in terms:
                terms.update({whole: terms[low], high: -terms[low] * size, low: -terms[low]})
        constant = _wrap(terms.pop(1, 0), kind)
        total = str(constant) if constant else None
        wrapped = ((term, _wrap(factor, kind)) for term, factor in terms.items())
        for term, factor in sorted(wrapped, key=lambda pair: pair[1] != 1):
            if factor:
                total = self.add_term(total, term, factor, kind)
        return total or "0"

    def add_term(self, total: str | None, term: Value, factor: int, kind: str) -> str:
        match term:
            case Node("*", _, sides) if total and factor == 1 and self.has_one_use(term):
                return self.emit("mad.lo", kind, *map(self.operand, sides), total)
        operand = self.operand(term)
        if total and abs(factor) == 1:
            return self.emit("add" if factor == 1 else "sub", kind, total, operand)
        if total:
            return self.emit("mad.lo", kind, operand, str(factor), total)
        if factor == 1:
            return operand
        if is_power_of_two(factor):
            return self.emit("shl", kind, operand, str(ceil_log2(factor)))
        return self.emit("mul.lo", kind, operand, str(factor))

    def terms(self, value: Value, top: bool = False) -> Counter[Value]:
        """Return the factor of each term of a sum. The constant is the factor of 1."""
        if isinstance(value, int):
            return Counter({1: value})
        if isinstance(value, Node) and (top or self.has_one_use(value)):
            if value.op in "+-":
                left, right = map(self.terms, value.operands)
                (left.update if value.op == "+" else left.subtract)(right)
                return left
            if scaled := _constant_factor(value):
                return Counter({term: k * scaled[1] for term, k in self.terms(scaled[0]).items()})
        return Counter({value: 1})

    def logic(self, node: Node) -> str:
        cuts = self.cuts(node)
        inputs = min(cuts, key=cuts.__getitem__)
        operands = [f"{v:#x}" if isinstance(v, int) and v > 0 else self.operand(v) for v in inputs]
        if inputs == node.operands:
            return self.emit(_NAMES[node.op], node.type, *operands)

        def table(value: Value) -> int:
            if value in inputs:
                return _TRUTH_TABLES[inputs.index(value)]
            assert isinstance(value, Node)
            return _LOGIC[value.op](*map(table, value.operands))

        return self.emit("lop3", node.type, *(operands * 3)[:3], f"{table(node):#x}")

    def _cuts(self, node: Node) -> dict[tuple[Value, ...], int]:
        """Return each set of inputs from which one instruction gives `node`, with its cost."""
        sides = []
        for side in node.operands:
            options: dict[tuple[Value, ...], int] = {(side,): 0}
            if isinstance(side, Node) and side.op in _LOGIC and self.has_one_use(side):
                inner = self.cuts(side)
                options = {(side,): 1 + min(inner.values()), **(inner if "32" in node.type else {})}
            sides.append(options.items())
        joined = (((*dict.fromkeys(a + b),), x + y) for (a, x), (b, y) in product(*sides))
        return {inputs: cost for inputs, cost in joined if len(inputs) <= len(_TRUTH_TABLES)}

    def has_one_use(self, node: Node) -> bool:
        """Say whether `node` has one user, so that it may be folded into that instruction."""
        return self.uses[node] <= 1


def _move_masks_last(value: Value, in_logic: bool = False) -> Value:
    """Inside logic, `(x & m) << k` becomes `(x << k) & (m << k)`, whose mask a lop3 absorbs."""
    if not isinstance(value, Node):
        return value
    match _constant_factor(value) if in_logic else None:
        case Node("&", kind, (word, int(mask))), factor if is_power_of_two(factor):
            shifted = Node("<<", kind, (_move_masks_last(word), ceil_log2(factor)))
            return Node("&", kind, (shifted, _wrap(mask * factor, kind)))
    operands = (_move_masks_last(operand, value.op in _LOGIC) for operand in value.operands)
    return Node(value.op, value.type, tuple(operands))


def _constant_factor(node: Node) -> tuple[Value, int] | None:
    """If `node` is a product with a constant, return the other operand and the constant."""
    match node.op, node.operands:
        case "*", (term, int(factor)) | (int(factor), term):
            return term, factor
        case "<<", (term, int(count)):
            return term, 1 << count % 64
    return None


def _match_remainder(value: Value) -> tuple[Value, Value | None, int]:
    """If `value` is a remainder, return the dividend, the quotient and the divisor."""
    match value:
        case Node("%", kind, (whole, int(size))):
            return whole, Node("/", kind, (whole, size)), size
        case Node("&", kind, (whole, int(mask))) if is_power_of_two(mask + 1):
            return whole, Node(">>", kind, (whole, mask.bit_length())), mask + 1
    return value, None, 0


def _wrap(number: int, kind: str) -> int:
    half = 1 << int(kind[-2:]) - 1
    return (number + half) % (2 * half) - half
