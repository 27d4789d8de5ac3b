"""How a kernel is called. Its launchers, in C++, in Python and in `ops`, are all made from this."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from swizgen.kernels.binding import Pattern
from swizgen.layout.dtypes import DType
from swizgen.layout.evaluate import evaluate
from swizgen.layout.expr import Expr, Var
from swizgen.layout.parse import parse

MAX_BLOCKS = 2**31 - 1


@dataclass(frozen=True)
class Operand:
    """An array. Each side is a number or a size's name; a first `*size` stands for leading axes."""

    name: str
    dtype: DType
    shape: Pattern
    optional: bool = False  # its pointer may be null
    pitched: bool = False  # a matrix by rows or by columns, at any pitch; otherwise it is dense


@dataclass(frozen=True)
class Step:
    """One launch of a `__device__` function of the template, which takes the `Arguments`.

    `blocks` and the `switches` are C expressions in the call's numbers, and in each array's
    `NAME_skew`, its address modulo 16. The switches become the function's template arguments.
    """

    function: str
    blocks: str
    threads: int
    switches: Mapping[str, str] = field(default_factory=dict)
    resident: int = 1  # blocks that must fit on an SM, which limits the registers

    def entry(self, settings: tuple[bool, ...]) -> str:
        """What follows the kernel's name, in that of the `__global__` function for `settings`."""
        return f"{self.function}_{''.join(str(int(each)) for each in settings)}".rstrip("_")

    @property
    def settings(self) -> list[tuple[bool, ...]]:
        return list(product((False, True), repeat=len(self.switches)))


class Chosen(NamedTuple):
    entry: str
    blocks: int
    threads: int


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

    @property
    def arrays(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.out, *filter(None, [self.scratch]))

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

    def parsed(self, text: str) -> Expr:
        names = (*self.numbers, *(f"{operand.name}_skew" for operand in self.arrays))
        return parse(text, {name: Var(name) for name in names})

    def value(self, text: str, numbers: Mapping[str, int]) -> int:
        values = {name: np.array([number], np.int64) for name, number in numbers.items()}
        return int(evaluate(self.parsed(text), values)[0])

    def launches(self, numbers: Mapping[str, int]) -> Iterator[Chosen]:
        """Those of the steps that have any blocks."""
        for step in self.steps:
            if blocks := self.value(step.blocks, numbers):
                settings = tuple(bool(self.value(each, numbers)) for each in step.switches.values())
                yield Chosen(step.entry(settings), blocks, step.threads)
