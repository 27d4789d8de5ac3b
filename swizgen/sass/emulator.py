"""This module runs one thread block: it schedules the warps, and follows their branches.

Warps run in lockstep for as long as they branch alike. Lanes that diverge stay diverged, as in the
hardware, until a convergence barrier or a warp sync. Barriers hold warps up only where a value that
matters passes through memory.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.sass.decoder import Control, Instruction
from swizgen.sass.flow import END, ControlFlowGraph
from swizgen.sass.launch import Launch
from swizgen.sass.log import AccessLog
from swizgen.sass.machine import Action, Machine, Reader
from swizgen.sass.probes import Probes
from swizgen.sass.slicing import Slice, find_backward_slice
from swizgen.sass.value import (
    TIMING,
    WORD_MASK,
    Cause,
    Causes,
    Value,
    any_in_warp,
    ballot,
    derive,
    sign_extend,
)

_LONG_LOOP_ITERATIONS = 100  # after this many, a loop is examined
_LONG_LOOP = Cause("a long loop")
_OTHER_BLOCKS = Cause("shared memory that other blocks of the cluster may write")
_INSTRUCTION_BYTES = 16

Log = TypeVar("Log", bound=AccessLog)


class WarpSplit(NamedTuple):
    """These threads are at the start of one basic block. Those of each warp are converged."""

    block: int
    call_stack: tuple[int, ...]  # the blocks to return to
    threads: Array


class _Wait(NamedTuple):
    barrier: str
    member_mask: Callable[[], Array]  # the lanes that each thread waits for
    split: WarpSplit


def run_block(
    graph: ControlFlowGraph, launch: Launch, max_steps: int, create_log: Callable[[], Log]
) -> "Emulator[Log]":
    """Emulate one block, or raise InputError if it takes more than `max_steps` instructions."""
    backward_slice = find_backward_slice(graph, launch.has_global_contents)

    def run(skip_long_loops: bool, contended: Iterable[int] = ()) -> "Emulator[Log]":
        emulator = Emulator(graph, backward_slice, launch, create_log(), max_steps, skip_long_loops)
        emulator.machine.contended.update(contended)
        with np.errstate(all="ignore"):
            emulator.run()
        return emulator

    last = run(skip_long_loops=True)
    if any(_LONG_LOOP in each for each in last.probes.causes.values()):  # a skipped loop matters
        last = run(False, last.machine.contended)
    elif any(_LONG_LOOP in each for each in last.probes.source_causes.values()):
        with suppress(InputError):  # a note then says that the copy's source is left out
            last = run(False, last.machine.contended)
    elif last.machine.contended:  # the first warp at each address did not know of the others
        last = run(True, last.machine.contended)
    return last


class Emulator(Generic[Log]):
    def __init__(
        self,
        graph: ControlFlowGraph,
        backward_slice: Slice,
        launch: Launch,
        log: Log,
        max_steps: int,
        skip_long_loops: bool,
    ) -> None:
        self.graph, self.log = graph, log
        self.backward_slice, self.opaque = backward_slice
        self.max_steps, self.skip_long_loops = max_steps, skip_long_loops
        self.machine = Machine(launch)
        self.probes = Probes(self.machine, log)
        self.reached = set[Instruction]()
        self.ready = [WarpSplit(0, (), self.machine.alive)]
        self.waiting = list[_Wait]()  # for lanes of their own warps
        self.parked = list[WarpSplit]()  # just after a barrier or an mbarrier
        self.actions: dict[int, list[Action]] = {}
        self.branch_readers: dict[Instruction, list[Reader]] = {}
        self.iterations = [0] * len(graph.blocks)
        self.loop_states: dict[int, list[bytes]] = {}  # by the block after the loop
        self.branch_dependences = [0] * len(graph.blocks)
        self.join_dependences: dict[int, tuple[set[str], int]] = {}  # registers, and their bits
        remote = (x.opcode for x in graph.code if x.opcode.generic or x.opcode.unit)
        if launch.geometry.cluster != (1, 1, 1) and any("shared" in x.defines for x in remote):
            self.machine.invalidate_memory(["shared"], Causes([_OTHER_BLOCKS]), permanent=True)

    def run(self) -> None:
        """Run the split with the lowest address first, so that splits can merge again."""
        steps = 0
        while self.ready or self.waiting or self.parked:
            if not self.ready:
                self.resume()
            self.ready.sort(key=lambda split: -split.block)
            split = self.ready.pop()
            actions, last = self.compile_block(split.block), self.graph.blocks[split.block].code[-1]
            if (steps := steps + len(actions) + 1) > self.max_steps:
                raise InputError(
                    f"the block is still running after {self.max_steps:,} steps, near "
                    f"{last.location}.\nGive it a smaller problem, or more --steps."
                )
            self.machine.converged = not (self.ready or self.waiting or self.parked)
            self.loop_states.pop(split.block, None)
            if split.block in self.join_dependences:
                self.machine.add_dependences(*self.join_dependences[split.block], split.threads)
            for action in actions:
                action(split.threads)
            self.branch(split, last)
            if self.waiting:
                self.release_barriers()
        self.probes.finish()

    def resume(self) -> None:
        """Make some split ready, when none is. Those that a barrier has released go together."""
        barriers, parked = self.machine.barriers, self.parked
        barriers.update(self.machine.alive)
        blocked = (split._replace(threads=split.threads & barriers.blocked) for split in parked)
        self.parked = [split for split in blocked if split.threads.any()]
        for split in parked:
            self.schedule(split._replace(threads=split.threads & ~barriers.blocked))
        if self.ready:
            return
        # These wait for lanes that an unknown branch took elsewhere.
        stuck = (
            x for x in self.waiting if not (any_in_warp(barriers.blocked) & x.split.threads).any()
        )
        if wait := next(stuck, None):
            self.waiting = [each for each in self.waiting if each is not wait]
            self.schedule(wait.split)
        else:  # these wait for another block, or for an arrival that was not followed
            split = self.parked.pop(0)
            barriers.blocked &= ~split.threads
            self.machine.memories["shared"].depends_on |= TIMING
            self.schedule(split)

    def compile_block(self, number: int) -> list[Action]:
        if number not in self.actions:
            self.actions[number] = actions = []
            for instr in self.graph.blocks[number].code:
                self.reached.add(instr)
                if access := self.graph.accesses.get(instr):  # a load may overwrite its address
                    actions.append(self.probes.compile_probe(instr))
                    if access.op == "call":
                        actions.append(partial(self.skip_call, instr))
                if instr.opcode.arrives and not instr.opcode.mbarrier:
                    actions.append(self.probes.count_barrier)
                if instr in self.opaque:
                    actions.append(self.machine.compile_opaque(instr))
                elif instr in self.backward_slice:
                    is_approximate = instr in self.graph.approximate
                    actions.append(self.machine.compile_instruction(instr, is_approximate))
        return self.actions[number]

    def skip_call(self, instr: Instruction, _threads: Array) -> None:
        causes = Causes([Cause(f"the call at {instr.location}")])
        self.machine.invalidate_memory(self.machine.memories, causes, permanent=False)

    def branch(self, split: WarpSplit, last: Instruction) -> None:
        """Send a split's threads on from the last instruction of their basic block."""
        number, stack, threads = split
        block, control = self.graph.blocks[number], last.control
        if control is None:
            if last.opcode.arrives and last in self.backward_slice:
                return self.parked.append(WarpSplit(number + 1, stack, threads))
            return self.schedule(WarpSplit(number + 1, stack, threads))
        condition, operands = self.read_branch(last, threads)
        causes = condition.causes_in(threads).union(*(x.causes_in(threads) for x in operands))
        if causes := causes or self.examine_loop(split):
            return self.skip_region(split, last, causes)
        if depends_on := derive(threads, [condition, *operands]).dependences_in(threads):
            self.add_control_dependences(split, depends_on)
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

    def examine_loop(self, split: WarpSplit) -> Causes:
        """Count an iteration, and return why to leave a long loop here, if there is a reason.

        One with no shared access may not matter. One that changes no register is polling memory.
        """
        number, block = split.block, self.graph.blocks[split.block]
        self.iterations[number] += 1
        # Two successive iterations of each period are examined, so that they can be compared.
        periods, phase = divmod(self.iterations[number], _LONG_LOOP_ITERATIONS)
        if not periods or phase > 1:
            return Causes()
        code, join = self.graph.find_region(number)
        emulated = [each for each in code if each in self.backward_slice]
        if block.code[-1] not in code or any(each.opcode.arrives for each in emulated):
            return Causes()
        if self.skip_long_loops and self.graph.accesses.keys().isdisjoint(code):
            self.iterations[number] -= 1
            return Causes([_LONG_LOOP])
        if any(each.opcode.uses for each in emulated):
            registers = (self.machine.read(name) for each in emulated for name in each.writes)
            state = [split.threads.tobytes(), *(each.data.tobytes() for each in registers)]
            if phase and state == self.loop_states.get(join):
                return Causes([Cause(f"how long the loop at {block.code[-1].location} waits")])
            self.loop_states[join] = state
        return Causes()

    def find_controlled(self, split: WarpSplit) -> tuple[tuple[Instruction, ...], int, bool]:
        """Return the code that a branch decides on, where its paths join, and if one may exit."""
        branch = self.graph.blocks[split.block].code[-1]
        code, join = self.graph.find_region(split.block)
        if branch.control is Control.SYNC_WARP:  # its mask decides the lanes' convergence
            code, join = self.graph.find_reachable([split.block + 1]), END
        may_exit = any(each.control is Control.EXIT for each in (branch, *code))
        if join == END and split.call_stack and may_exit:
            code += self.graph.find_reachable(split.call_stack)
        return code, split.call_stack[-1] if join == END and split.call_stack else join, may_exit

    def add_control_dependences(self, split: WarpSplit, depends_on: int) -> None:
        """Make what a branch decides depend on what the branch does."""
        if depends_on & ~self.branch_dependences[split.block]:
            self.branch_dependences[split.block] |= depends_on
            code, join, _ = self.find_controlled(split)
            names, bits = self.join_dependences.get(join, (set(), 0))
            for instr in code:
                if instr in self.graph.accesses:
                    self.probes.dependences[instr] |= depends_on
                if instr in self.backward_slice:
                    names.update(instr.writes)
                    self.machine.add_dependences(instr.opcode.defines, depends_on, split.threads)
            self.join_dependences[join] = names, bits | depends_on

    def skip_region(self, split: WarpSplit, branch: Instruction, causes: Causes) -> None:
        """Jump to a branch's post-dominator, and mark all that might run on the way as unknown."""
        number, stack, threads = split
        code, join, may_exit = self.find_controlled(split)
        self.reached.update(code)
        what = f"whether it runs, by the branch at {branch.location},"
        emulated = [each for each in code if each in self.backward_slice]
        names = {name for each in emulated for name in each.writes}
        for instr in code:
            if instr in self.graph.accesses:
                self.probes.mark_unknown(instr, what, causes)
            if instr.control in (Control.RECONVERGE, Control.LEAVE_BARRIER):
                self.leave_barrier(instr, threads)
        self.machine.invalidate((x for x in names if not x.startswith("B")), causes, threads)
        for instr in emulated:
            if instr.opcode.defines and instr not in self.opaque:
                self.machine.skip_effects(instr, causes, threads)
        returns = branch.control is Control.SYNC_WARP or self.graph.find_region(number).join == END
        if not returns:
            self.schedule(WarpSplit(join, stack, threads))
        elif stack and not may_exit:
            self.schedule(WarpSplit(join, stack[:-1], threads))
        else:
            self.machine.alive = self.machine.alive & ~threads

    def schedule(self, split: WarpSplit) -> None:
        """Make a split ready. It merges with one at the same place that has only other warps."""
        if not split.threads.any():
            return
        if split.block >= len(self.graph.blocks):
            raise InputError("this cubin is damaged: the block runs past the end of its code.")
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
