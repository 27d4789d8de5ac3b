"""A kernel's control flow: its basic blocks, where branches meet again, and what need not run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from swizgen.tracer.effects import is_foreign_call, written
from swizgen.tracer.machine import FIXED, inputs_of, read_by, runnable
from swizgen.tracer.sass import Instr
from swizgen.tracer.touches import Touch

END = -1  # of the kernel, or of a subroutine

_ENDS_BLOCK = {"BRA", "BRX", "BRXU", "EXIT", "RET", "CALL", "BPT", "KILL", "BSYNC", "WARPSYNC"}
_ENDS_BLOCK |= {"BREAK", "JMP", "JMX", "JMXU"}


@dataclass(frozen=True)
class Block:
    body: tuple[Instr, ...]
    last: Instr | None  # the instruction that decides what comes next, if it does not just run on
    targets: tuple[int, ...]  # where that may jump to
    callee: int | None

    @property
    def code(self) -> tuple[Instr, ...]:
        return (*self.body, *filter(None, [self.last]))


@dataclass(frozen=True)
class Region:
    """All that may run, or not, depending on one branch."""

    code: tuple[Instr, ...]
    join: int  # the block where its ways meet, or END


class Flow:
    def __init__(
        self, code: Sequence[Instr], labels: Mapping[str, int], touches: Mapping[Instr, Touch]
    ) -> None:
        cuts = {0, len(code), *labels.values(), *(k + 1 for k, x in enumerate(code) if _ends(x))}
        starts = sorted(cuts)
        number = {label: starts.index(at) for label, at in labels.items()}
        self.blocks: list[Block] = []
        for start, stop in pairwise(starts):
            last = code[stop - 1] if _ends(code[stop - 1]) else None
            named = last.labels if last and last.op not in ("RET", "WARPSYNC") else ()
            targets = tuple(number[label] for label in named)
            # A call to a local label is only a long jump.
            calls = last and last.op == "CALL" and not named[0].startswith(".L_")
            body = tuple(code[start : stop - bool(last)])
            self.blocks.append(
                Block(body, last, () if calls else targets, targets[0] if calls else None)
            )
        self.touches = touches
        self.run = runnable(code, labels)
        self._regions: dict[int, Region] = {}

    def successors(self, number: int) -> tuple[int, ...]:
        """Within a function. A trap has none, since nothing is counted of a block that dies."""
        block = self.blocks[number]
        last, following = block.last, (number + 1,) * (number + 1 < len(self.blocks))
        if last is None or block.callee is not None or last.op in ("BSYNC", "WARPSYNC", "BREAK"):
            return following
        conditional = last.guard or (last.op == "BRA" and len(last.operands) > 1)
        taken = (END,) if last.op in ("EXIT", "RET", "KILL") else block.targets
        return (*taken, *(following if conditional else ()))

    def region(self, number: int) -> Region:
        """Of the branch that ends this block."""
        if number not in self._regions:
            later = self._post_dominators[number] & ~(1 << number)
            candidates = (k for k in range(len(self.blocks)) if later >> k & 1)
            join = next((k for k in candidates if self._post_dominators[k] == later), END)
            first = [*self.successors(number), self.blocks[number].callee]
            self._regions[number] = Region(self.reachable(first, join), join)
        return self._regions[number]

    def reachable(self, first: Iterable[int | None], short_of: int = END) -> tuple[Instr, ...]:
        found, waiting = set[int](), list(first)
        while waiting:
            number = waiting.pop()
            if number is not None and number not in found and number not in (END, short_of):
                found.add(number)
                waiting += [*self.successors(number), self.blocks[number].callee]
        return tuple(instr for number in sorted(found) for instr in self.blocks[number].code)

    @cached_property
    def needed(self) -> set[Instr]:
        """The instructions whose results some branch or shared address depends on."""
        returns = [k + 1 for k, block in enumerate(self.blocks) if block.callee is not None]
        effects = {x: self._effects(x) for block in self.blocks for x in block.code}
        live, needed, changed = [set[str]() for _ in self.blocks], set[Instr](), True
        while changed:
            changed = False
            for number, block in reversed(list(enumerate(self.blocks))):
                after = [*self.successors(number), block.callee]
                after += returns if block.last and block.last.op == "RET" else []
                names = set[str]().union(*(live[k] for k in after if k is not None and k != END))
                for instr in reversed(block.code):
                    writes, for_result, always = effects[instr]
                    if not writes.isdisjoint(names):
                        needed.add(instr)
                        names -= set() if instr.guard else writes
                        names |= for_result
                    names |= always
                changed |= names != live[number]
                live[number] = names
        return needed

    def _effects(self, instr: Instr) -> tuple[set[str], set[str], set[str]]:
        """What it writes, what it reads for that, and what it reads in any case."""
        guard, always = {instr.guard.name} if instr.guard else set(), set()
        if instr in self.touches:
            always = {*guard, *read_by(self.touches[instr].address)}
        elif _ends(instr):
            operands = instr.operands if instr.op != "RET" else ()
            always = {*guard, *(name for each in operands for name in read_by(each))}
        inputs = inputs_of(instr) if instr in self.run else ()
        return set(written(instr)) - FIXED.keys(), {*guard, *inputs}, always

    @cached_property
    def _post_dominators(self) -> list[int]:
        """For each block, as bits, those that every way from it to the end goes through."""
        count = len(self.blocks)
        found, changed = [2**count - 1] * count, True
        while changed:
            changed = False
            for number in reversed(range(count)):
                common = 2**count - 1
                for each in self.successors(number):
                    common &= 0 if each == END else found[each]
                changed |= found[number] != common | 1 << number
                found[number] = common | 1 << number
        return found


def _ends(instr: Instr) -> bool:
    """Whether it is the last of its basic block."""
    return instr.op in _ENDS_BLOCK and not is_foreign_call(instr)
