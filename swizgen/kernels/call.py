"""How a kernel is called. Its launchers, in C++, in Python and in `ops`, are all made from this."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from swizgen.expression.parse import parse
from swizgen.expression.scalar import scalar
from swizgen.expression.tree import Expr, Var, variables
from swizgen.kernels.binding import Pattern
from swizgen.layout.dtypes import DType

MACHINE = ("sms", "sm_90a")  # how many SMs the GPU has, and whether it runs Hopper's own code


@dataclass(frozen=True)
class Operand:
    """An array. Each side is a number or a size's name; a first `*size` stands for leading axes."""

    name: str
    dtype: DType
    shape: Pattern
    optional: bool = False  # its pointer may be null
    pitched: bool = False  # a matrix by rows or by columns, at any pitch; otherwise it is dense

    @property
    def lines(self) -> tuple[str, str, str]:
        """Of a matrix as it lies, as expressions: how many lines, how long, and how far apart."""
        rows, cols = map(str, self.shape)
        if not self.pitched:
            return rows, cols, cols
        turned = f"{self.name}_by_columns"
        return f"{turned} ? {cols} : {rows}", f"{turned} ? {rows} : {cols}", f"{self.name}_pitch"


@dataclass(frozen=True)
class Step:
    """One launch of a `__device__` function of the template, which takes the `Arguments`.

    `blocks` and the `switches` are C expressions in the call's numbers and terms, in `MACHINE`,
    and in each array's `NAME_skew`, its address modulo 16. The switches become the function's
    template arguments. A step with no blocks is left out.
    """

    function: str
    blocks: str
    threads: int
    switches: Mapping[str, str] = field(default_factory=dict)
    resident: int = 1  # blocks that must fit on an SM, which limits the registers
    stages: int | None = None  # of the tile, if it does not use them all
    cluster: int = 1
    since: int = 0  # the first architecture that it compiles for
    hopper: bool = False  # it is for sm_90a, takes the `Maps`, and waits for earlier kernels itself

    def entry(self, settings: tuple[bool, ...]) -> str:
        """What follows the kernel's name, in that of the `__global__` function for `settings`."""
        return f"{self.function}_{''.join(str(int(each)) for each in settings)}".rstrip("_")

    @property
    def settings(self) -> list[tuple[bool, ...]]:
        return list(product((False, True), repeat=len(self.switches)))


class Chosen(NamedTuple):
    step: Step
    entry: str
    blocks: int


@dataclass(frozen=True)
class Call:
    summary: str  # of the result, in the operands' names
    inputs: tuple[Operand, ...]
    out: Operand
    steps: tuple[Step, ...]
    typical: tuple[int, ...]  # the sizes that `bench` takes by default
    peers: Mapping[str, Callable[..., Any]]  # "CuPy" (the reference, by default) and "PyTorch"
    options: tuple[str, ...] = ()  # each is true or false
    scratch: Operand | None = None  # passed from step to step; its sides are numbers
    flops: str = "0"
    terms: Mapping[str, str] = field(default_factory=dict)  # each may use those before it
    reasons: Mapping[str, str] = field(default_factory=dict)  # what it means that a name is zero
    mapped: tuple[str, ...] = ()  # matrices that get a tensor map, whose box is the tile
    inspectable: bool = False  # its launchers say which kernel they choose

    @property
    def arrays(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.out, *filter(None, [self.scratch]))

    @property
    def maps(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.arrays if operand.name in self.mapped)

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """As the patterns have them: those of the result first, and then any others."""
        sides = (side for operand in (self.out, *self.inputs) for side in operand.shape)
        return tuple(dict.fromkeys(side for side in sides if isinstance(side, str)))

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """The fields of `Arguments` that follow the pointers."""
        pitched = (operand.name for operand in self.inputs if operand.pitched)
        pitches = (f"{name}_{field}" for name in pitched for field in ("pitch", "by_columns"))
        return (*(size.lstrip("*") for size in self.sizes), *pitches, *self.options)

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The numbers, skews and facts about the GPU on which the launches depend."""
        used = set().union(*map(variables, self._expressions.values()))
        return tuple(name for name in self._scope if name in used and name not in self.terms)

    def parsed(self, text: str) -> Expr:
        return self._expressions.get(text) or parse(text, self._scope)

    def value(self, text: str, numbers: Mapping[str, int]) -> int:
        return scalar(self.parsed(text), numbers)

    def with_terms(self, numbers: Mapping[str, int]) -> dict[str, int]:
        known = dict(numbers)
        for name, text in self.terms.items():
            known[name] = self.value(text, known)
        return known

    def launches(self, numbers: Mapping[str, int]) -> Iterator[Chosen]:
        """Those of the steps that have any blocks."""
        known = self.with_terms(numbers)
        for step in self.steps:
            if blocks := self.value(step.blocks, known):
                settings = tuple(bool(self.value(each, known)) for each in step.switches.values())
                yield Chosen(step, step.entry(settings), blocks)

    @cached_property
    def _scope(self) -> dict[str, Expr]:
        skews = (f"{operand.name}_skew" for operand in self.arrays)
        return {name: Var(name) for name in (*self.numbers, *skews, *MACHINE, *self.terms)}

    @cached_property
    def _expressions(self) -> dict[str, Expr]:
        steps = (text for step in self.steps for text in (step.blocks, *step.switches.values()))
        maps = (text for operand in self.maps for text in operand.lines)
        return {text: parse(text, self._scope) for text in (*self.terms.values(), *steps, *maps)}
