"""How a kernel is called and launched. Both emitted launchers, and `ops`, follow this."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from swizgen.arch import VECTOR_BYTES
from swizgen.expr.evaluate import evaluate_scalar
from swizgen.expr.parse import parse
from swizgen.expr.tree import Expr, Var, variables
from swizgen.layout.dtypes import DType

MACHINE = ("sms", "sm_90a")  # how many SMs the GPU has, and whether it runs Hopper's own code


@dataclass(frozen=True)
class Operand:
    """An array. Each side is a number or a size's name; a first `*size` stands for leading axes."""

    name: str
    dtype: DType
    shape: tuple[str | int, ...]
    optional: bool = False  # its pointer may be null
    pitched: bool = False  # a matrix by rows or by columns, at any pitch; otherwise it is dense
    aligned_to: int | None = None  # bytes, where that of one element is not enough
    skew_modulus: int = VECTOR_BYTES  # `NAME_skew` is its address modulo this

    @property
    def alignment(self) -> int:
        return self.aligned_to or self.dtype.bytes

    @property
    def lines(self) -> tuple[str, str, str]:
        """Expressions for a matrix as it lies: how many lines, how long, and how far apart."""
        rows, cols = map(str, self.shape)
        if not self.pitched:
            return rows, cols, cols
        flag = f"{self.name}_by_columns"
        return f"{flag} ? {cols} : {rows}", f"{flag} ? {rows} : {cols}", f"{self.name}_pitch"


@dataclass(frozen=True)
class LaunchSpec:
    """One launch of `kernel`, a `__device__` function of the family's template.

    Strings are C expressions in the call's numbers and terms, in `MACHINE`, and in each array's
    `NAME_skew`. The launch is left out where its grid's first side is zero. With no grid at all,
    the entry is only for programs that launch it themselves.
    """

    kernel: str
    grid: tuple[str, ...]
    block: int
    template_args: Mapping[str, str] = field(default_factory=dict)  # each is a bool
    # The numbers that follow the pointers. By default the kernel takes the call's `Arguments`.
    arguments: tuple[str, ...] | None = None
    shared_bytes: str | None = None  # dynamic. By default, whatever the header's tile needs
    stages: int | None = None  # of that tile, if it does not use them all
    cluster: int = 1
    min_blocks_per_sm: int | None = None  # which limits the registers
    min_arch: int = 0  # the first architecture that it compiles for
    pdl: bool = False  # from sm_90 it executes griddepcontrol.wait, so its launch may overlap
    sm_90a: bool = False  # it has Hopper's own instructions, and takes the call's tensor maps

    def entry(self, values: tuple[bool, ...]) -> str:
        """Return the suffix of the `__global__` function for these template arguments."""
        return f"{self.kernel}_{''.join(str(int(each)) for each in values)}".rstrip("_")

    @property
    def instances(self) -> list[tuple[bool, ...]]:
        return list(product((False, True), repeat=len(self.template_args)))


class Launch(NamedTuple):
    """A LaunchSpec's values for one problem."""

    entry: str  # the suffix of its `__global__` function
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int  # dynamic
    arguments: tuple[int, ...]  # 64 bits each, with zeros for the pointers, which come first
    as_struct: bool = False  # they are one parameter
    pdl: bool = False
    # For each: its pointer's place in the arguments, its lines, their length, their pitch in bytes.
    tensor_maps: tuple[tuple[int, int, int, int], ...] = ()


@dataclass(frozen=True)
class Call:
    """A family's function: its arrays and options, and the launches that compute it."""

    summary: str  # of the result, in the operands' names
    inputs: tuple[Operand, ...]
    out: Operand
    launches: tuple[LaunchSpec, ...]
    typical: tuple[int, ...] = ()  # the sizes that `bench` takes by default
    # "CuPy" (the reference, by default) and "PyTorch".
    baselines: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    options: tuple[str, ...] = ()  # each is true or false
    scratch: Operand | None = None  # passed from launch to launch; its sides are numbers
    flops: str = "0"
    terms: Mapping[str, str] = field(default_factory=dict)  # each may use those before it
    reasons: Mapping[str, str] = field(default_factory=dict)  # what it means that a name is zero
    mapped: tuple[str, ...] = ()  # matrices that get a tensor map, whose box is the tile
    inspectable: bool = False  # its launchers say which kernel they choose
    # It takes any type of its elements' size, and its C++ launcher takes no `Arguments`.
    moves_bits: bool = False

    @property
    def arrays(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.out, *filter(None, [self.scratch]))

    @property
    def maps(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.arrays if operand.name in self.mapped)

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """As the patterns have them: a move's in the order of its input, others' of the result."""
        operands = self.inputs if self.moves_bits else (self.out, *self.inputs)
        sides = (side for operand in operands for side in operand.shape)
        return tuple(dict.fromkeys(side for side in sides if isinstance(side, str)))

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """What a launcher is given after the pointers."""
        pitched = (operand.name for operand in self.inputs if operand.pitched)
        pitches = (f"{name}_{field}" for name in pitched for field in ("pitch", "by_columns"))
        return (*(size.lstrip("*") for size in self.sizes), *pitches, *self.options)

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The numbers, skews and facts about the GPU on which the launches depend."""
        used = set().union(*map(variables, self._expressions.values()))
        return tuple(name for name in self._scope if name in used and name not in self.terms)

    def parse(self, text: str) -> Expr:
        return self._expressions.get(text) or parse(text, self._scope)

    def evaluate(self, text: str, numbers: Mapping[str, int]) -> int:
        return evaluate_scalar(self.parse(text), numbers)

    def with_terms(self, numbers: Mapping[str, int]) -> dict[str, int]:
        known = dict(numbers)
        for name, text in self.terms.items():
            known[name] = self.evaluate(text, known)
        return known

    def select_launches(self, numbers: Mapping[str, int]) -> Iterator[tuple[LaunchSpec, Launch]]:
        """Yield each launch that has any blocks. The bytes of the header's tile are not counted."""
        known = dict.fromkeys(self.numbers, 0) | self.with_terms(numbers)

        def values(*texts: str) -> tuple[int, ...]:
            return tuple(self.evaluate(text, known) for text in texts)

        def tensor_map(operand: Operand) -> tuple[int, int, int, int]:
            lines, length, pitch = values(*operand.lines)
            return self.arrays.index(operand), lines, length, operand.dtype.bytes_in(pitch)

        for spec in self.launches:
            if not (spec.grid and self.evaluate(spec.grid[0], known)):
                continue
            arguments = self.numbers if spec.arguments is None else spec.arguments
            launch = Launch(
                entry=spec.entry(tuple(map(bool, values(*spec.template_args.values())))),
                grid=values(*spec.grid),
                threads=spec.block,
                shared_bytes=self.evaluate(spec.shared_bytes or "0", known),
                arguments=(0,) * len(self.arrays) + tuple(known[name] for name in arguments),
                as_struct=spec.arguments is None,
                pdl=spec.pdl,
                tensor_maps=tuple(map(tensor_map, self.maps)) if spec.sm_90a else (),
            )
            yield spec, launch

    @cached_property
    def _scope(self) -> dict[str, Expr]:
        skews = (f"{operand.name}_skew" for operand in self.arrays)
        return {name: Var(name) for name in (*self.numbers, *skews, *MACHINE, *self.terms)}

    @cached_property
    def _expressions(self) -> dict[str, Expr]:
        texts = [*self.terms.values(), *(text for operand in self.maps for text in operand.lines)]
        for spec in self.launches:
            texts += [*spec.grid, *spec.template_args.values(), *(spec.arguments or ())]
            texts += filter(None, [spec.shared_bytes])
        return {text: parse(text, self._scope) for text in texts}


def ceil_div_text(extent: str, size: int | str) -> str:
    """Return an expression for how many pieces of that size cover `extent`."""
    rounding = size - 1 if isinstance(size, int) else f"{size} - 1"
    return f"(({extent} + {rounding}) / {size})"
