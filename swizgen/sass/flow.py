"""This module analyses a kernel's code: its shared accesses and its control flow."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from swizgen.arch import ConstantBank
from swizgen.banks.model import INSTRUCTIONS
from swizgen.banks.model import Instruction as BankInstruction
from swizgen.sass.binary import DRIVER_FUNCTIONS
from swizgen.sass.decoder import Control, Instruction, Operand

END = -1  # the exit node of a kernel or of a subroutine

_FALLS_THROUGH = (None, Control.RECONVERGE, Control.SYNC_WARP, Control.LEAVE_BARRIER)
_EXACT_SUBROUTINE = re.compile(r"__cuda_sm\w+_d?(div|rem|rcp|sqrt)_([us]\d|r[nzdu])|dblrcp")
_HARD_CASES = re.compile(r"__cuda_sm\w+_(d?(div|rcp|sqrt)|dblrcp)_rn_")
_GUESS_DISTANCE = 64  # in instructions


class SharedAccess(NamedTuple):
    """A shared access describes an instruction in the bank model's terms."""

    op: str  # as in PTX; or "call", for an external call that may access shared memory
    model: BankInstruction | None  # None if its cost has not been measured, or its form is new
    bytes: int  # for each lane
    address: Operand
    generic: bool  # it accesses shared memory only if its address is in the shared window
    source: Operand | None = None  # a cp.async's global address
    reads: Operand | None = None  # a predicate, without which a cp.async's lane writes zeros


def describe_access(instr: Instruction) -> SharedAccess | None:
    """Return how an instruction may access shared memory, or None if it never does."""
    row = instr.opcode
    if not row.shared or instr.guard == Operand("predicate", "PT", "!"):
        return None
    op, size = row.shared(instr.modifiers or ("",))
    model, addresses = INSTRUCTIONS.get(op), [x for x in instr.inputs if x.kind == "memory"]
    if len(addresses) != (2 if model and model.is_copy else 1):
        return SharedAccess(op, None, size, Operand("memory"), row.generic)
    address, *others = addresses
    if not others:
        return SharedAccess(op, model, size, address, row.generic)
    reads = next((each for each in instr.inputs if each.kind == "predicate"), None)
    return SharedAccess(op, model, size, address, row.generic, others[0], reads)


def _find_generic_spaces(code: Sequence[Instruction], bank: ConstantBank) -> set[str]:
    """Return the spaces that a generic pointer can reach: global, and each window that is read."""
    names = {operand.name for instr in code for operand in instr.inputs}
    reads = {
        "shared": reads_constants(code, bank.shared_window, 8) or "SR_SWINHI" in names,
        "local": reads_constants(code, bank.local_window, 8) or "SR_LWINHI" in names,
    }
    return {"global", *(space for space in reads if reads[space])}


def _find_shared_accesses(
    code: Sequence[Instruction], reads_window: bool, has_external_functions: bool
) -> dict[Instruction, SharedAccess]:
    """Return the accesses, and then each external call that is not known to be to the driver."""
    found = {}
    for instr in code:
        if (access := describe_access(instr)) and (reads_window or not access.generic):
            found[instr] = access
    for instr in code:
        is_unknown = instr.is_external_call and DRIVER_FUNCTIONS.isdisjoint(instr.labels)
        if is_unknown and (has_external_functions or "ABS" not in instr.modifiers):
            found[instr] = SharedAccess("call", None, 1, Operand("memory"), False)
    return found


def reads_constants(code: Iterable[Instruction], start: int, size: int) -> bool:
    """Return whether any of the code reads these bytes of constant bank 0."""
    constants = (x for instr in code for x in instr.inputs if (x.kind, x.bank) == ("constant", 0))
    return any(start <= each.value < start + size for each in constants)


def list_units(code: Collection[Instruction], with_mbarriers: bool = False) -> list[str]:
    """Return the units, such as TMA, that access shared memory with no address for each lane."""
    units = sorted({instr.opcode.unit for instr in code if instr.opcode.unit})
    has_mbarriers = with_mbarriers and any(instr.opcode.mbarrier for instr in code)
    return [*units, "mbarriers"] if has_mbarriers else units


class BasicBlock(NamedTuple):
    code: tuple[Instruction, ...]
    targets: tuple[int, ...]  # the blocks that its last instruction may branch to
    callee: int | None


class Region(NamedTuple):
    """A region is the code that is control dependent on one branch."""

    code: tuple[Instruction, ...]
    join: int  # the branch's immediate post-dominator, which may be END


class ControlFlowGraph:
    def __init__(
        self,
        code: Sequence[Instruction],
        labels: Mapping[str, int],
        bank: ConstantBank,
        has_external_functions: bool,
    ) -> None:
        ends = (k + 1 for k, instr in enumerate(code) if instr.control or instr.opcode.arrives)
        leaders = sorted({0, len(code), *labels.values(), *ends})
        numbers = {leader: number for number, leader in enumerate(leaders)}
        self.blocks: list[BasicBlock] = []
        for start, stop in pairwise(leaders):
            last, body = code[stop - 1], tuple(code[start:stop])
            names = () if last.control in (*_FALLS_THROUGH, Control.RETURN) else last.labels
            targets = tuple(numbers[labels[name]] for name in names)
            # With .NOINC, a call to a local label is only a long jump.
            is_jump = "NOINC" in last.modifiers and "".join(names).startswith(".L_")
            if last.control is Control.CALL and not is_jump:
                self.blocks.append(BasicBlock(body, (), targets[0]))
            else:
                self.blocks.append(BasicBlock(body, targets, None))
        self.successors = [self._find_successors(k) for k in range(len(self.blocks))]
        self.code, self.generic_spaces = code, _find_generic_spaces(code, bank)
        reads_window = "shared" in self.generic_spaces
        self.accesses = _find_shared_accesses(code, reads_window, has_external_functions)
        self.approximate = _find_approximate(code, labels)
        self._regions: dict[int, Region] = {}

    def _find_successors(self, number: int) -> tuple[int, ...]:
        """Return a block's successors within its function. A trap has none."""
        block = self.blocks[number]
        last, following = block.code[-1], (number + 1,) if number + 1 < len(self.blocks) else ()
        if last.control in _FALLS_THROUGH or block.callee is not None:
            return following
        leaves = last.control in (Control.EXIT, Control.RETURN, Control.KILL)
        taken = (END,) if leaves else block.targets
        is_conditional = last.guard or (last.control is Control.BRANCH and len(last.inputs) > 1)
        return taken + following if is_conditional else taken

    def find_region(self, number: int) -> Region:
        """Return the region of the branch that ends this block."""
        if number not in self._regions:
            later = self._post_dominators[number] & ~(1 << number)
            candidates = (k for k in range(len(self.blocks)) if later >> k & 1)
            join = next((k for k in candidates if self._post_dominators[k] == later), END)
            first = [*self.successors[number], self.blocks[number].callee]
            self._regions[number] = Region(self.find_reachable(first, join), join)
        return self._regions[number]

    def find_reachable(
        self, first: Iterable[int | None], stop: int = END
    ) -> tuple[Instruction, ...]:
        """Return the code that can run from these blocks on, short of the block `stop`."""
        found, worklist = set[int](), list(first)
        while worklist:
            number = worklist.pop()
            if number is not None and number not in found and number not in (END, stop):
                found.add(number)
                worklist += [*self.successors[number], self.blocks[number].callee]
        return tuple(instr for number in sorted(found) for instr in self.blocks[number].code)

    @cached_property
    def _post_dominators(self) -> list[int]:
        """These are each block's post-dominators, as a bit set."""
        count = len(self.blocks)
        found, changed = [2**count - 1] * count, True
        while changed:
            changed = False
            for number in reversed(range(count)):
                common = 2**count - 1
                for each in self.successors[number]:
                    common &= 0 if each == END else found[each]
                changed |= found[number] != common | 1 << number
                found[number] = common | 1 << number
        return found


def _find_approximate(code: Sequence[Instruction], labels: Mapping[str, int]) -> set[Instruction]:
    """Return the instructions whose results may differ from the hardware's in their last bits.

    Division and square root correct their first guess. There the input was rounded up; or it is in
    one of the compiler's subroutines, or is the nearest to a call of one for the hard cases.
    """
    functions = sorted((at, name) for name, at in labels.items() if not name.startswith(".L_"))
    found, writers = dict[int, Instruction](), dict[str, Instruction]()
    for at, instr in enumerate(code):
        if instr.opcode.approximate and instr.inputs:
            source = writers.get(instr.inputs[0].name)
            function = "".join([name for start, name in functions if start <= at][-1:])
            is_rounded_up = source is not None and "RP" in source.modifiers
            if not is_rounded_up and not _EXACT_SUBROUTINE.search(function):
                found[at] = instr
        writers |= dict.fromkeys(instr.writes, instr)
    for at, instr in enumerate(code):
        if instr.control is Control.CALL and _HARD_CASES.search(instr.labels[0]):
            near = (at + side * k for k in range(_GUESS_DISTANCE) for side in (-1, 1))
            guesses = (
                k for k in near if k in found and found[k].modifiers[0][:3] in ("RCP", "RSQ")
            )
            found.pop(next(guesses, -1), None)
    return set(found.values())
