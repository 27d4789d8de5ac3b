"""This module finds the instructions that shared addresses and branches depend on.

Only those are emulated. A memory is treated as one more register, which no store overwrites whole.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from swizgen.arch import WORD
from swizgen.sass.decoder import Control, Instruction, can_emulate
from swizgen.sass.flow import END, ControlFlowGraph
from swizgen.sass.machine import HARDWIRED
from swizgen.sass.memory_ops import STACK_POINTER, count_bytes, is_read_only

_ANY_SLOT = "any stack slot"
_FRAME_WRITES = 2  # the stack pointer is loaded, and then lowered by the kernel's frame


class _Effects(NamedTuple):
    """These are the registers and memories that an instruction writes and reads, as bit sets."""

    defines: int
    kills: int  # those that it is sure to overwrite
    uses: int  # to compute what it defines


class Slice(NamedTuple):
    code: set[Instruction]
    opaque: set[Instruction]  # those of them that are run only to make their results unknown


def find_backward_slice(graph: ControlFlowGraph, follows_global: bool) -> Slice:
    """Return what any branch or logged address depends on.

    A branch that decides no access still matters to convergence. It is followed through integers,
    but not through memory or the kernel's own arithmetic, which would cost far more.
    """
    roots: dict[Instruction, Iterable[str]] = {}
    for instr, access in graph.accesses.items():
        operands = filter(None, (access.address, access.source, access.reads))
        roots[instr] = tuple(name for each in operands for name in each.registers)
    spaces = {"shared", "local", "barrier", *(["global"] if follows_global else [])}
    slicer = _Slicer(graph, spaces)
    needed = _add_deciding_branches(slicer, roots)
    opaque = {x for x in graph.code if x not in needed and _is_costly(x)}
    slicer.make_opaque(opaque)
    code = slicer.slice(roots | {x: x.reads for x in graph.code if x.control})
    return Slice(code, opaque & code)


def find_deciding_code(graph: ControlFlowGraph) -> set[Instruction]:
    """Return what decides the shared addresses, and whether they run, without any memory."""
    roots = {instr: access.address.registers for instr, access in graph.accesses.items()}
    return _add_deciding_branches(_Slicer(graph, {"local"}), roots)


def _add_deciding_branches(
    slicer: "_Slicer", given: Mapping[Instruction, Iterable[str]]
) -> set[Instruction]:
    """Return the slice of the roots, with each branch that decides whether any of it runs."""
    graph, roots = slicer.graph, dict(given)
    branches = {k for k, successors in enumerate(graph.successors) if len(successors) > 1}
    while True:
        found = slicer.slice(roots)
        needed = found | graph.accesses.keys()
        new = {k for k in branches if not needed.isdisjoint(graph.find_region(k).code)}
        if not new:
            return found | roots.keys() - given.keys()
        branches -= new
        roots |= {(last := graph.blocks[k].code[-1]): last.reads for k in new}


def _is_costly(instr: Instruction) -> bool:
    row = instr.opcode
    is_constant = HARDWIRED.keys() >= set(instr.reads)
    return bool({*row.uses} - {"local"}) or (row.numeric and not is_constant)


class _Slicer:
    def __init__(self, graph: ControlFlowGraph, spaces: Collection[str]) -> None:
        self.graph, self.spaces = graph, spaces
        self.bits: defaultdict[str, int] = defaultdict((1 << k for k in count()).__next__)
        self.has_one_frame = sum(STACK_POINTER in x.writes for x in graph.code) <= _FRAME_WRITES
        self.effects = {instr: self._find_effects(instr) for instr in graph.code}
        stores = any(each.defines & self.bits["global"] for each in self.effects.values())
        self._released = self.bits["global"] if stores else 0

    def make_opaque(self, code: Iterable[Instruction]) -> None:
        for instr in code:
            written = self._to_bits(instr.writes)
            self.effects[instr] = _Effects(written, written, 0)

    def slice(self, roots: Mapping[Instruction, Iterable[str]]) -> set[Instruction]:
        needs = {x: self._to_bits([*names, *_list_guards(x)]) for x, names in roots.items()}
        found, everywhere = self._propagate(needs, 0), 0
        # Another warp may run any part of the code, so what it can see is live everywhere. It
        # sees global memory only through a barrier, which keeps a kernel's last stores out.
        while (wider := self._find_live_everywhere(found)) != everywhere:
            found, everywhere = self._propagate(needs, wider), wider
        return found

    def _find_live_everywhere(self, found: Iterable[Instruction]) -> int:
        used = 0
        for instr in found:
            used |= self.effects[instr].uses
        live = used & self._to_bits(["shared", "barrier", "global"])
        is_ordered = live & ~self.bits["global"] or live & self._released
        return live | self.bits["barrier"] if is_ordered else 0

    def _propagate(self, needs: Mapping[Instruction, int], everywhere: int) -> set[Instruction]:
        graph = self.graph
        returns = [k + 1 for k, block in enumerate(graph.blocks) if block.callee is not None]
        live_in, found, changed = [0] * len(graph.blocks), set[Instruction](), True
        while changed:
            changed = False
            for number, block in reversed(list(enumerate(graph.blocks))):
                after = [*graph.successors[number], block.callee]
                after += returns if block.code[-1].control is Control.RETURN else []
                live = everywhere & ~self.bits["global"]
                for each in after:
                    live |= 0 if each is None or each == END else live_in[each]
                for instr in reversed(block.code):
                    defines, kills, uses = self.effects[instr]
                    if defines & live:
                        found.add(instr)
                        live = live & ~kills | uses
                    live |= needs.get(instr, 0) | (everywhere if instr.opcode.arrives else 0)
                changed |= live != live_in[number]
                live_in[number] = live
        return found

    def _find_effects(self, instr: Instruction) -> _Effects:
        row, is_emulated = instr.opcode, can_emulate(instr)
        kills, reads = [*instr.writes], [*instr.reads] if is_emulated else []
        spaces = {x for x in self.spaces if not row.generic or x in self.graph.generic_spaces}
        defined = spaces.intersection(row.defines)
        used = spaces.intersection(row.uses if is_emulated and not is_read_only(instr) else ())
        if row.uses and "shared" not in self.spaces and not used:  # its result is a dead end
            reads = []
        if slots := self._find_stack_slots(instr):
            kills += slots if defined and count_bytes(instr.modifiers) >= WORD else []
            if defined:
                defined = {*slots, _ANY_SLOT}
            if used:
                used.update(slots)
        elif "local" in used:
            used.add(_ANY_SLOT)
        defines, uses = self._to_bits([*kills, *defined]), [*reads, *used, *_list_guards(instr)]
        return _Effects(defines, 0 if instr.guard else self._to_bits(kills), self._to_bits(uses))

    def _find_stack_slots(self, instr: Instruction) -> list[str]:
        """Return the words of the stack that a spill or a reload accesses, as if registers."""
        row = instr.opcode
        is_local = can_emulate(instr) and [*row.uses, *row.defines] == ["local"]
        if not (is_local and self.has_one_frame and instr.inputs[0].registers == (STACK_POINTER,)):
            return []
        start, size = instr.inputs[0].value, count_bytes(instr.modifiers)
        return [f"slot {at // WORD}" for at in range(start, start + size, WORD)]

    def _to_bits(self, names: Iterable[str]) -> int:
        return sum(self.bits[name] for name in set(names) - HARDWIRED.keys())


def _list_guards(instr: Instruction) -> list[str]:
    return [instr.guard.name] if instr.guard else []
