"""Running one block: who executes each instruction together, and which addresses they give.

Warps go in lockstep for as long as they agree, since no value passes between them. Lanes of a warp
that a branch has parted stay apart, as in the hardware, until a BSYNC or a WARPSYNC joins them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.tracer.alu import ALL_BITS, signed
from swizgen.tracer.effects import written
from swizgen.tracer.flow import END, Flow, Region
from swizgen.tracer.launch import Launch
from swizgen.tracer.log import Log
from swizgen.tracer.machine import Machine, Reader
from swizgen.tracer.places import where
from swizgen.tracer.sass import Instr
from swizgen.tracer.values import Cause, Causes, Value, derived, known
from swizgen.tracer.warps import ballot, whole_warps

_PATIENCE = 100  # turns of a loop that has no shared access, before it is passed over
_LONG_LOOP = Cause("a long loop")
_INSTRUCTION_BYTES = 16


class Strand(NamedTuple):
    """Threads at the start of one block. Those of a warp are converged."""

    block: int
    returns: tuple[int, ...]
    threads: Array


class Wait(NamedTuple):
    barrier: str
    company: Callable[[], Array]  # the lanes that each thread waits for, as bits
    then: Strand


def run_block(flow: Flow, launch: Launch, steps: int) -> Log:
    """Raises InputError if it takes more than `steps` instructions."""
    with np.errstate(all="ignore"):
        log = _Runner(flow, launch, steps, hasty=True).run()
        if _LONG_LOOP in log.causes:
            log = _Runner(flow, launch, steps, hasty=False).run()
    return log


class _Runner:
    def __init__(self, flow: Flow, launch: Launch, steps: int, hasty: bool) -> None:
        self.flow, self.machine, self.steps, self.hasty = flow, Machine(launch), steps, hasty
        self.log = Log(flow.touches)
        self.ready, self.waiting = [Strand(0, (), launch.present)], list[Wait]()
        self.bodies: dict[int, list[Callable[[Array], None]]] = {}
        self.readers: dict[Instr, list[Reader]] = {}
        self.turns = [0] * len(flow.blocks)

    def run(self) -> Log:
        """The strand that is furthest behind goes first, so that the others catch up with it."""
        taken = 0
        while self.ready or self.waiting:
            if not self.ready:  # they wait for lanes that an unknown branch took elsewhere
                self.push(self.waiting.pop(0).then)
            self.ready.sort(key=lambda strand: -strand.block)
            strand = self.ready.pop()
            body = self.body(strand.block)
            if (taken := taken + len(body) + 1) > self.steps:
                raise InputError(
                    f"the block is still running after {self.steps:,} steps, near "
                    f"{where(self.flow.blocks[strand.block].code[-1])}.\n"
                    "Give it a smaller problem, or more --steps."
                )
            self.machine.whole = not (self.ready or self.waiting)
            for action in body:
                action(strand.threads)
            self.leave(strand)
            if self.waiting:
                self.release()
        return self.log

    def body(self, number: int) -> list[Callable[[Array], None]]:
        if number not in self.bodies:
            self.bodies[number] = actions = []
            for instr in self.flow.blocks[number].body:
                self.log.reached.add(instr)
                if instr in self.flow.touches:  # first, since a load may overwrite its address
                    actions.append(self.log.recorder(instr, self.machine))
                if instr in self.flow.needed:
                    actions.append(self.machine.action(instr, instr in self.flow.run))
        return self.bodies[number]

    def leave(self, strand: Strand) -> None:
        """Send its threads on from the end of their block."""
        number, returns, threads = strand
        block, onward = self.flow.blocks[number], strand._replace(block=number + 1)
        if (last := block.last) is None:
            return self.push(onward)
        condition, operands = self.operands(last, threads)
        needs = condition.doubted(threads).union(*(each.doubted(threads) for each in operands))
        if needs := needs or self.boredom(number):
            return self.pass_over(strand, needs)
        taken = threads & condition.data
        if last.op == "BREAK":
            self.withdraw(last.operands[-1].name, taken)
            return self.push(onward)
        self.push(onward._replace(threads=threads & ~taken))
        if last.op in ("BSYNC", "WARPSYNC"):
            self.wait(last, operands, onward._replace(threads=taken))
        elif block.callee is not None:
            self.push(Strand(block.callee, (*returns, number + 1), taken))
        elif last.op == "RET" and returns:
            self.push(Strand(returns[-1], returns[:-1], taken))
        elif last.op in ("BRA", "CALL"):
            self.push(Strand(block.targets[0], returns, taken))
        elif last.op in ("BRX", "BRXU"):
            addresses = (
                last.address
                + _INSTRUCTION_BYTES
                + signed(sum((x.data for x in operands), known(0).data))
            )
            for target in set(block.targets):
                chosen = addresses == self.flow.blocks[target].code[0].address
                self.push(Strand(target, returns, taken & chosen))
        elif last.op == "EXIT":
            self.machine.alive = self.machine.alive & ~taken
        elif taken.any():
            what = "traps" if last.op == "BPT" else f"runs {last.mnemonic}, which is not supported,"
            raise InputError(f"with these arguments the block {what} at {where(last)}.")
        return None

    def operands(self, last: Instr, threads: Array) -> tuple[Value, list[Value]]:
        """Whether each thread acts on the instruction, and the numbers that it is given."""
        if last not in self.readers:
            given = [*filter(None, [last.guard]), *(last.operands if last.op != "RET" else ())]
            given = [each for each in given if each.kind != "label" and each.name[0] != "B"]
            self.readers[last] = [self.machine.reader(each) for each in given]
        values = [read() for read in self.readers[last]]
        tests = [each for each in values if each.data.dtype == bool]
        numbers = [each for each in values if each.data.dtype != bool]
        if last.op == "BRA" and {"DIV", "CONV"} & set(last.mods):
            absent = ballot(self.machine.alive & ~threads) & (
                numbers[0].data if numbers else ALL_BITS
            )
            tests.append(Value((absent != 0) == ("DIV" in last.mods)))
        holds = known(True).data
        for each in tests:
            holds = holds & each.data
        return derived(holds, tests), numbers

    def boredom(self, number: int) -> Causes:
        """A reason to leave a loop that only takes time. If that proves to matter, it is rerun."""
        self.turns[number] += 1
        block = self.flow.blocks[number]
        if (
            self.hasty
            and self.turns[number] > _PATIENCE
            and min(block.targets, default=number + 1) <= number
        ):
            if self.flow.touches.keys().isdisjoint(self.flow.region(number).code):
                return frozenset([_LONG_LOOP])
            self.turns[number] = -self.steps
        return frozenset()

    def pass_over(self, strand: Strand, causes: Causes) -> None:
        """Go to where the ways meet. All that might have happened in between is unknown."""
        number, returns, threads = strand
        branch, region = self.flow.blocks[number].last, self.flow.region(number)
        assert branch is not None
        if branch.op == "WARPSYNC":  # with an unknown mask, whatever follows may run in any company
            region = Region(self.flow.reachable([number + 1]), END)
        code = region.code
        exits = any(each.op == "EXIT" for each in (branch, *code))
        if region.join == END and returns and exits:
            code += self.flow.reachable(returns)
        self.log.reached.update(code)
        for instr in code:
            if instr in self.flow.touches:
                self.log.doubt(instr, f"whether it runs, by the branch at {where(branch)},", causes)
            if instr.op in ("BSYNC", "BREAK"):
                self.withdraw(instr.operands[-1].name, threads)
        names = {name for x in code if x in self.flow.needed for name in written(x)}
        self.machine.forget((name for name in names if name[0] != "B"), causes, threads)
        if region.join != END:
            self.push(Strand(region.join, returns, threads))
        elif returns and not exits:
            self.push(Strand(returns[-1], returns[:-1], threads))
        else:
            self.machine.alive = self.machine.alive & ~threads

    def push(self, strand: Strand) -> None:
        if not strand.threads.any():
            return
        for k, other in enumerate(self.ready):
            if other[:2] == strand[:2] and not (whole_warps(other.threads) & strand.threads).any():
                self.ready[k] = other._replace(threads=other.threads | strand.threads)
                return
        self.ready.append(strand)

    def withdraw(self, barrier: str, threads: Array) -> None:
        self.machine.registers[barrier] = Value(self.machine.get(barrier).data & ~ballot(threads))

    def wait(self, last: Instr, operands: Iterable[Value], then: Strand) -> None:
        if last.op == "BSYNC":
            barrier = last.operands[-1].name
            wait = Wait(barrier, lambda: self.machine.get(barrier).data, then)
        else:
            mask = next(iter(operands), known(ALL_BITS)).data
            wait = Wait("warp", lambda: mask, then)
        self.waiting += [wait] if then.threads.any() else []

    def release(self) -> None:
        """Those whose company has all come, or has exited, go on together."""
        absent = {}
        for barrier in {each.barrier for each in self.waiting}:
            there = np.any([x.then.threads for x in self.waiting if x.barrier == barrier], axis=0)
            absent[barrier] = ballot(self.machine.alive & ~there)
        freed: dict[tuple[int, tuple[int, ...]], Array] = {}
        waiting, self.waiting = self.waiting, []
        for wait in waiting:
            block, returns, threads = wait.then
            held = threads & (wait.company() & absent[wait.barrier] != 0)
            freed[block, returns] = threads & ~held | freed.get((block, returns), False)
            if held.any():
                self.waiting.append(wait._replace(then=Strand(block, returns, held)))
        for (block, returns), threads in freed.items():
            self.push(Strand(block, returns, threads))
