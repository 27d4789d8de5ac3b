"""This module emulates one thread block, and logs the addresses of its shared accesses.

Warps run in lockstep for as long as they branch alike, since no value passes between them. Lanes
that diverge stay diverged, as in the hardware, until a convergence barrier or a warp sync.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from swizgen.arch import INACTIVE, LINE, WARP
from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.sass.decoder import Control, Instruction, parse_operand
from swizgen.sass.flow import END, ControlFlowGraph, SharedAccess
from swizgen.sass.log import SHARED_ADDRESS_MASK, AccessLog, Logged
from swizgen.sass.machine import (
    SHARED_WINDOW,
    WORD_MASK,
    Action,
    Cause,
    Causes,
    Launch,
    Machine,
    Reader,
    Value,
    any_in_warp,
    ballot,
    derive,
    sign_extend,
)

_LONG_LOOP_ITERATIONS = 100  # after this many, a loop with no shared access is skipped
_LONG_LOOP = Cause("a long loop")
_INSTRUCTION_BYTES = 16


class EmulatedLog(AccessLog):
    """This is the log of an emulated block, which also knows what each unknown depends on."""

    def __init__(self, accesses: Mapping[Instruction, SharedAccess], warps: int) -> None:
        super().__init__(accesses)
        self.warps = warps
        self.causes: dict[Instruction, Causes] = {}  # of each access that is unknown
        self.source_causes: dict[Instruction, Causes] = {}  # of each copy whose source is
        self.assumes_pointers = False  # some source rests on a pointer that was not given
        self._subjects: dict[Instruction, str] = {}
        self._counts: dict[Instruction, Counter[bytes]] = defaultdict(Counter)

    def mark_unknown(self, instr: Instruction, what: str, causes: Causes) -> None:
        self._subjects.setdefault(instr, what)
        self.causes[instr] = self.causes.get(instr, causes) | causes

    def compile_access(self, instr: Instruction, machine: Machine) -> Action:
        """Return an action that logs the instruction's addresses."""
        access = self.accesses[instr]
        guard = machine.compile_operand(instr.guard) if instr.guard else None
        read_address = machine.compile_address(access.address)
        read_source = access.source and machine.compile_address(access.source)
        read_reads = machine.compile_operand(access.reads or parse_operand("PT"))
        lanes = access.model.lanes if access.model else WARP
        gives_address = np.arange(self.warps * WARP) % WARP < lanes
        # Only a generic address can point into another block of the cluster.
        mask = WORD_MASK if access.generic else SHARED_ADDRESS_MASK

        def record(threads: Array) -> None:
            threads = threads & gives_address if lanes < WARP else threads
            if guard:
                condition = guard()
                if causes := condition.causes_in(threads):
                    return self.mark_unknown(instr, "whether it runs", causes)
                threads = threads & condition.data
            address = read_address()
            if causes := address.causes_in(threads):
                return self.mark_unknown(instr, "its address", causes)
            if access.generic:
                threads = threads & (address.data >> 32 == SHARED_WINDOW)
            offsets = np.minimum(address.data & mask, SHARED_ADDRESS_MASK + 1)
            key = np.where(threads, offsets, INACTIVE).astype(np.int32).tobytes()
            if read_source:
                key += self._reduce_sources(instr, read_source(), read_reads(), threads).tobytes()
            self._counts[instr][key] += 1
            return None

        return record

    def _reduce_sources(
        self, instr: Instruction, source: Value, reads: Value, threads: Array
    ) -> Array:
        """Count the sources from the first one's line, so that a loop's requests stay equal."""
        readers = threads & reads.data
        every = reads.causes_in(threads) | source.causes_in(readers)
        self.assumes_pointers |= any(each.is_assumed for each in every)
        if causes := {each for each in every if not each.is_assumed}:
            self.source_causes[instr] = self.source_causes.get(instr, Causes()) | causes
        if instr in self.source_causes:
            return np.zeros(len(threads), np.int32)
        sources = np.broadcast_to(source.data, threads.shape)
        origin = sources[readers.argmax()] // LINE * LINE
        return np.where(readers, (sources - origin) & ~3, INACTIVE).astype(np.int32)

    def finish(self) -> None:
        for instr, causes in self.causes.items():
            self.unknown[instr] = f"{self._subjects[instr]} depends on {describe_causes(causes)}"
        for instr, counts in self._counts.items():
            words = np.frombuffer(b"".join(counts), np.int32)
            words = words.reshape(len(counts), -1, self.warps, WARP)
            addresses, sources = words[:, 0].reshape(-1, WARP), None
            if self.accesses[instr].source and instr not in self.source_causes:
                signed = words[:, 1].reshape(-1, WARP).astype(np.int64)
                sources = np.where(signed == INACTIVE, INACTIVE, signed & WORD_MASK)
            warps = np.arange(len(addresses)) % self.warps
            repeats = np.array(list(counts.values()), np.int64).repeat(self.warps)
            self.add(instr, Logged(addresses, warps, repeats, sources))
        self._counts.clear()


def describe_causes(causes: Iterable[Cause]) -> str:
    """Return the words that follow "depends on"."""
    first, *others = sorted({cause.description for cause in causes})
    return first + (f", and on {len(others)} more" if others else "")


class WarpSplit(NamedTuple):
    """These threads are at the start of one basic block. Those of each warp are converged."""

    block: int
    call_stack: tuple[int, ...]  # the blocks to return to
    threads: Array


class _Wait(NamedTuple):
    barrier: str
    member_mask: Callable[[], Array]  # the lanes that each thread waits for
    split: WarpSplit


def run_block(graph: ControlFlowGraph, launch: Launch, max_steps: int) -> EmulatedLog:
    """Emulate one block, or raise InputError if it takes more than `max_steps` instructions."""
    with np.errstate(all="ignore"):
        log = _Emulator(graph, launch, max_steps, skip_long_loops=True).run()
        if any(_LONG_LOOP in each for each in log.causes.values()):  # a skipped loop matters
            log = _Emulator(graph, launch, max_steps, skip_long_loops=False).run()
    return log


class _Emulator:
    def __init__(
        self, graph: ControlFlowGraph, launch: Launch, max_steps: int, skip_long_loops: bool
    ) -> None:
        self.graph, self.max_steps, self.skip_long_loops = graph, max_steps, skip_long_loops
        self.machine = Machine(launch)
        self.log = EmulatedLog(graph.accesses, len(self.machine.alive) // WARP)
        self.ready, self.waiting = [WarpSplit(0, (), self.machine.alive)], list[_Wait]()
        self.actions: dict[int, list[Action]] = {}
        self.branch_readers: dict[Instruction, list[Reader]] = {}
        self.iterations = [0] * len(graph.blocks)

    def run(self) -> EmulatedLog:
        """Run the split with the lowest address first, so that splits can merge again."""
        steps = 0
        while self.ready or self.waiting:
            if not self.ready:  # they wait for lanes that an unknown branch took elsewhere
                self.schedule(self.waiting.pop(0).split)
            self.ready.sort(key=lambda split: -split.block)
            split = self.ready.pop()
            actions, last = self.compile_block(split.block), self.graph.blocks[split.block].code[-1]
            if (steps := steps + len(actions) + 1) > self.max_steps:
                raise InputError(
                    f"the block is still running after {self.max_steps:,} steps, near "
                    f"{last.location}.\nGive it a smaller problem, or more --steps."
                )
            self.machine.converged = not (self.ready or self.waiting)
            for action in actions:
                action(split.threads)
            self.branch(split, last)
            if self.waiting:
                self.release_barriers()
        self.log.finish()
        return self.log

    def compile_block(self, number: int) -> list[Action]:
        if number not in self.actions:
            self.actions[number] = actions = []
            for instr in self.graph.blocks[number].code:
                self.log.reached.add(instr)
                if instr in self.graph.accesses:  # first, since a load may overwrite its address
                    actions.append(self.log.compile_access(instr, self.machine))
                if instr in self.graph.backward_slice:
                    emulated = instr in self.graph.emulated
                    actions.append(self.machine.compile_instruction(instr, emulated))
        return self.actions[number]

    def branch(self, split: WarpSplit, last: Instruction) -> None:
        """Send a split's threads on from the last instruction of their basic block."""
        number, stack, threads = split
        block, control = self.graph.blocks[number], last.control
        if control is None:
            return self.schedule(WarpSplit(number + 1, stack, threads))
        condition, operands = self.read_branch(last, threads)
        causes = condition.causes_in(threads).union(*(x.causes_in(threads) for x in operands))
        if causes or self.should_skip_loop(number):
            return self.skip_region(split, last, causes or frozenset([_LONG_LOOP]))
        taken = threads & condition.data
        if control is Control.LEAVE_BARRIER:
            self.leave_barrier(last, taken)
            return self.schedule(WarpSplit(number + 1, stack, threads))
        self.schedule(WarpSplit(number + 1, stack, threads & ~taken))
        if control in (Control.RECONVERGE, Control.SYNC_WARP):
            self.wait(last, operands, WarpSplit(number + 1, stack, taken))
        elif block.callee is not None:
            self.schedule(WarpSplit(block.callee, (*stack, number + 1), taken))
        elif control is Control.RETURN and stack:
            self.schedule(WarpSplit(stack[-1], stack[:-1], taken))
        elif control in (Control.BRANCH, Control.CALL):
            self.schedule(WarpSplit(block.targets[0], stack, taken))
        elif control is Control.INDIRECT_BRANCH:
            offsets = sign_extend(sum((x.data for x in operands), np.zeros(1, np.int64)))
            addresses = last.address + _INSTRUCTION_BYTES + offsets
            for target in set(block.targets):
                goes_there = addresses == self.graph.blocks[target].code[0].address
                self.schedule(WarpSplit(target, stack, taken & goes_there))
        elif control is Control.EXIT:
            self.machine.alive = self.machine.alive & ~taken
        elif taken.any():
            unsupported = f"runs {last.mnemonic}, which is not supported,"
            event = "traps" if control is Control.TRAP else unsupported
            raise InputError(f"with these arguments the block {event} at {last.location}.")
        return None

    def read_branch(self, last: Instruction, threads: Array) -> tuple[Value, list[Value]]:
        """Return whether each thread takes a control instruction, and its integer operands."""
        if last not in self.branch_readers:
            given = [x for x in (last.guard, *last.inputs) if x and x.kind != "label"]
            given = [x for x in given if not x.name.startswith("B")]  # barriers are read later
            self.branch_readers[last] = [self.machine.compile_operand(x) for x in given]
        values = [read() for read in self.branch_readers[last]]
        predicates = [each for each in values if each.data.dtype == bool]
        integers = [each for each in values if each.data.dtype != bool]
        if last.control is Control.BRANCH and {"DIV", "CONV"} & set(last.modifiers):
            member_mask = integers[0].data if integers else WORD_MASK
            is_diverged = ballot(self.machine.alive & ~threads) & member_mask != 0
            predicates.append(Value(is_diverged == ("DIV" in last.modifiers)))
        taken = np.ones(1, bool)
        for each in predicates:
            taken = taken & each.data
        return derive(taken, predicates), integers

    def should_skip_loop(self, number: int) -> bool:
        """Count an iteration, and return whether this ends a long loop with no shared access."""
        self.iterations[number] += 1
        is_long = self.skip_long_loops and self.iterations[number] > _LONG_LOOP_ITERATIONS
        if is_long and any(target <= number for target in self.graph.blocks[number].targets):
            if self.graph.accesses.keys().isdisjoint(self.graph.find_region(number).code):
                return True
            self.iterations[number] = -self.max_steps  # so that it is not examined again
        return False

    def skip_region(self, split: WarpSplit, branch: Instruction, causes: Causes) -> None:
        """Jump to a branch's post-dominator, and mark all that might run on the way as unknown."""
        number, stack, threads = split
        code, join = self.graph.find_region(number)
        if branch.control is Control.SYNC_WARP:  # with an unknown mask, convergence is unknown
            code, join = self.graph.find_reachable([number + 1]), END
        may_exit = any(each.control is Control.EXIT for each in (branch, *code))
        if join == END and stack and may_exit:
            code += self.graph.find_reachable(stack)
        self.log.reached.update(code)
        what = f"whether it runs, by the branch at {branch.location},"
        for instr in code:
            if instr in self.graph.accesses:
                self.log.mark_unknown(instr, what, causes)
            if instr.control in (Control.RECONVERGE, Control.LEAVE_BARRIER):
                self.leave_barrier(instr, threads)
        names = {name for x in code if x in self.graph.backward_slice for name in x.writes}
        self.machine.invalidate((x for x in names if not x.startswith("B")), causes, threads)
        if join != END:
            self.schedule(WarpSplit(join, stack, threads))
        elif stack and not may_exit:
            self.schedule(WarpSplit(stack[-1], stack[:-1], threads))
        else:
            self.machine.alive = self.machine.alive & ~threads

    def schedule(self, split: WarpSplit) -> None:
        """Make a split ready. It merges with one at the same place that has only other warps."""
        if not split.threads.any():
            return
        for k, other in enumerate(self.ready):
            if other[:2] == split[:2] and not (any_in_warp(other.threads) & split.threads).any():
                self.ready[k] = other._replace(threads=other.threads | split.threads)
                return
        self.ready.append(split)

    def leave_barrier(self, instr: Instruction, threads: Array) -> None:
        barrier = instr.inputs[-1].name
        self.machine.write(barrier, Value(self.machine.read(barrier).data & ~ballot(threads)), None)

    def wait(self, last: Instruction, operands: list[Value], split: WarpSplit) -> None:
        if not split.threads.any():
            return
        if last.control is Control.RECONVERGE:
            barrier = last.inputs[-1].name
            self.waiting.append(_Wait(barrier, lambda: self.machine.read(barrier).data, split))
        else:
            mask = operands[0] if operands else Value.known(WORD_MASK)
            self.waiting.append(_Wait("warp", lambda: mask.data, split))

    def release_barriers(self) -> None:
        """Reconverge the threads whose member lanes have all arrived or exited."""
        absent = {}
        for barrier in {each.barrier for each in self.waiting}:
            arrived = [each.split.threads for each in self.waiting if each.barrier == barrier]
            absent[barrier] = ballot(self.machine.alive & ~np.any(arrived, axis=0))
        released: dict[tuple[int, tuple[int, ...]], Array] = {}
        waiting, self.waiting = self.waiting, []
        for wait in waiting:
            block, stack, threads = wait.split
            held = threads & (wait.member_mask() & absent[wait.barrier] != 0)
            released[block, stack] = threads & ~held | released.get((block, stack), False)
            if held.any():
                self.waiting.append(wait._replace(split=WarpSplit(block, stack, held)))
        for (block, stack), threads in released.items():
            self.schedule(WarpSplit(block, stack, threads))
