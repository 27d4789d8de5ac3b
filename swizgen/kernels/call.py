"""A family's signature, and the launches that compute it.

The emitted C++ and Python launchers and `ops` all follow a `Call`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from swizgen.arch import VECTOR_BYTES
from swizgen.expr.evaluate import evaluate_scalar
from swizgen.expr.parse import parse
from swizgen.expr.tree import Expr, Var, variables
from swizgen.kernels.search import Search
from swizgen.layout.dtypes import DType

# The number of SMs, whether the GPU can run sm_90a code, and whether its kernels can have clusters.
GPU_VARIABLES = ("sms", "sm_90a", "clusters")


@dataclass(frozen=True)
class Operand:
    """An operand's extents are numbers or names. A first `*name` matches any leading axes."""

    name: str
    dtype: DType
    shape: tuple[str | int, ...]
    optional: bool = False  # its pointer may be null
    pitched: bool = False  # a row- or column-major matrix of any pitch; otherwise it is dense
    batched: bool = False  # any leading axes are a batch of such matrices, and are broadcast
    aligned_to: int | None = None  # bytes, if more than the element's size
    skew_modulus: int = VECTOR_BYTES  # `NAME_skew` is its address modulo this

    @property
    def alignment(self) -> int:
        return self.aligned_to or self.dtype.bytes

    @property
    def pattern(self) -> tuple[str | int, ...]:
        """Return the shape of the whole array."""
        return (f"*{self.name}_batch", *self.shape) if self.batched else self.shape


class TensorMapSpec(NamedTuple):
    """A spec has C expressions for a batch of matrices in memory, and for its box, in elements.

    The box is of one matrix. It is swizzled in the mode that is as wide as its rows.
    """

    operand: str
    extents: tuple[str, str, str]  # from the outermost
    pitches: tuple[str, str]
    box: tuple[str, str]

    @property
    def expressions(self) -> tuple[str, ...]:
        return (*self.extents, *self.pitches, *self.box)


@dataclass(frozen=True)
class LaunchSpec:
    """A spec declares one launch of `kernel`, a `__device__` function of the family's template.

    Strings are C expressions in the call's numbers and terms, in `GPU_VARIABLES`, and in each
    array's `NAME_skew`. The launch is skipped where `grid[0]` is zero. With no grid at all, the
    entry is only for programs that launch it themselves.
    """

    kernel: str
    grid: tuple[str, ...]
    block: int
    template_args: Mapping[str, str] = field(default_factory=dict)  # each is a bool
    # The numbers that follow the pointers. By default the kernel takes the call's `Arguments`.
    arguments: tuple[str, ...] | None = None
    last_argument: str | None = None  # one more number, after `Arguments`
    shared_bytes: str | None = None  # dynamic. By default, whatever the header's tile needs
    stages: int | None = None  # of that tile, if it does not use them all
    cluster: int = 1  # blocks along x, if that is compiled in
    cluster_dims: tuple[str, ...] = ()  # along x, y and z, if each launch sets them
    workspace_bytes: str = "0"  # how much of the call's workspace it uses
    min_blocks_per_sm: int | None = None  # which limits the registers
    min_arch: int = 0  # the first architecture that it compiles for
    pdl: bool = False  # from sm_90 it executes griddepcontrol.wait, so its launch may overlap
    tensor_maps: tuple[TensorMapSpec, ...] = ()  # its last argument, in the order of `Call.mapped`

    @property
    def sm_90a(self) -> bool:
        """The kernels that take tensor maps are those that use sm_90a instructions."""
        return bool(self.tensor_maps)

    @property
    def expressions(self) -> Iterator[str]:
        yield from (*self.grid, *self.template_args.values(), *(self.arguments or ()))
        yield from filter(None, [self.shared_bytes, self.last_argument])
        yield from (*self.cluster_dims, self.workspace_bytes)
        yield from (text for each in self.tensor_maps for text in each.expressions)

    def entry(self, values: tuple[bool, ...]) -> str:
        """Return the suffix of the `__global__` function for these template arguments."""
        return f"{self.kernel}_{''.join(str(int(each)) for each in values)}".rstrip("_")

    @property
    def instances(self) -> list[tuple[bool, ...]]:
        return list(product((False, True), repeat=len(self.template_args)))


class Launch(NamedTuple):
    """A Launch holds a LaunchSpec's values for one problem."""

    entry: str  # the suffix of its `__global__` function
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int  # dynamic
    arguments: tuple[int, ...]  # 64 bits each, with zeros for the pointers, which come first
    as_struct: bool = False  # the arguments are passed as one struct
    pdl: bool = False
    # For each: the index of its pointer argument, and the values of its TensorMapSpec.
    tensor_maps: tuple[tuple[int, ...], ...] = ()
    last_argument: int | None = None
    cluster_dims: tuple[int, ...] = ()
    workspace_bytes: int = 0  # the address of as many is the next to last of `arguments`


@dataclass(frozen=True)
class Call:
    """A Call is a family's signature, with the launches that compute it."""

    summary: str  # of the result, in the operands' names
    inputs: tuple[Operand, ...]
    out: Operand
    launches: tuple[LaunchSpec, ...]
    bench_sizes: tuple[int, ...] = ()  # the sizes that `bench` takes by default
    # What `bench` compares with: "CuPy" (the reference, by default) and "PyTorch".
    baselines: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    uses_cublas: bool = False  # its reference does, in CuPy
    options: tuple[str, ...] = ()  # each is true or false
    scratch: Operand | None = None  # passed from launch to launch; its extents are numbers
    max_workspace_bytes: int = 0  # of memory that a caller may lend, for the call to run faster
    flops: str = "0"
    # Named expressions, in order. One with a number's name replaces it, for the kernels too.
    terms: Mapping[str, str] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict)  # what it means that a term is zero
    search: Search | None = None  # after the terms
    mapped: tuple[str, ...] = ()  # matrices that get a tensor map
    inspectable: bool = False  # its launchers say which kernel they choose
    # It copies bits, so it takes any type of that size. Its C++ launcher has no `Arguments`.
    moves_bits: bool = False

    @property
    def arrays(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.out, *filter(None, [self.scratch]))

    def index(self, name: str) -> int:
        return [operand.name for operand in self.arrays].index(name)

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """The named extents are in the order of the input for a copy, and else of the result."""
        operands = self.inputs if self.moves_bits else (self.out, *self.inputs)
        extents = (extent for operand in operands for extent in operand.shape)
        return tuple(dict.fromkeys(each for each in extents if isinstance(each, str)))

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """These scalar arguments follow the pointers."""
        pitched = (operand.name for operand in self.inputs if operand.pitched)
        pitches = (f"{name}_{field}" for name in pitched for field in ("pitch", "by_columns"))
        sizes = (size.lstrip("*") for size in self.sizes)
        return (*sizes, *pitches, *self.options, *self.optional_numbers)

    @cached_property
    def batch_numbers(self) -> tuple[str, ...]:
        strides = [f"{operand.name}_batch_stride" for operand in self.inputs if operand.batched]
        return ("batch", *strides) if strides else ()

    @cached_property
    def optional_numbers(self) -> tuple[str, ...]:
        """These come last, and a program that leaves them zero has no batch and no workspace."""
        workspace = ("workspace", "workspace_bytes") if self.max_workspace_bytes else ()
        return (*self.batch_numbers, *workspace)

    @cached_property
    def free_variables(self) -> tuple[str, ...]:
        """The launches depend on these numbers, skews and GPU variables."""
        used = set().union(*map(variables, self._expressions.values()))
        return tuple(name for name in self._given if name in used)

    def parse(self, text: str) -> Expr:
        return self._expressions.get(text) or parse(text, self._scope)

    def evaluate(self, text: str, numbers: Mapping[str, int]) -> int:
        return evaluate_scalar(self.parse(text), numbers)

    def with_terms(self, numbers: Mapping[str, int]) -> dict[str, int]:
        known = dict.fromkeys(self.numbers, 0) | dict(numbers)
        for name, text in self.terms.items():
            known[name] = self.evaluate(text, known)
        return known | (self.search.run(known) if self.search else {})

    def select_launches(self, numbers: Mapping[str, int]) -> Iterator[tuple[LaunchSpec, Launch]]:
        """Yield each launch that has any blocks. The bytes of the header's tile are not counted."""
        return self.launches_at(self.with_terms(numbers))

    def launches_at(self, known: Mapping[str, int]) -> Iterator[tuple[LaunchSpec, Launch]]:
        """Yield the launches for these values of the terms, and of any candidate of the search."""

        def values(*texts: str) -> tuple[int, ...]:
            return tuple(self.evaluate(text, known) for text in texts)

        for spec in self.launches:
            if not (spec.grid and self.evaluate(spec.grid[0], known)):
                continue
            arguments = self.numbers if spec.arguments is None else spec.arguments
            maps = ((self.index(x.operand), *values(*x.expressions)) for x in spec.tensor_maps)
            launch = Launch(
                entry=spec.entry(tuple(map(bool, values(*spec.template_args.values())))),
                grid=values(*spec.grid),
                threads=spec.block,
                shared_bytes=self.evaluate(spec.shared_bytes or "0", known),
                arguments=(0,) * len(self.arrays) + tuple(known[name] for name in arguments),
                as_struct=spec.arguments is None,
                pdl=spec.pdl,
                tensor_maps=tuple(maps),
                last_argument=known[spec.last_argument] if spec.last_argument else None,
                cluster_dims=values(*spec.cluster_dims),
                workspace_bytes=self.evaluate(spec.workspace_bytes, known),
            )
            yield spec, launch

    @cached_property
    def _given(self) -> tuple[str, ...]:
        return (*self.numbers, *(f"{each.name}_skew" for each in self.arrays), *GPU_VARIABLES)

    @cached_property
    def _scope(self) -> dict[str, Expr]:
        searched = self.search.names if self.search else ()
        return {name: Var(name) for name in (*self._given, *self.terms, *searched)}

    @cached_property
    def _expressions(self) -> dict[str, Expr]:
        texts = [*self.terms.values(), *(self.search.terms.values() if self.search else ())]
        texts += (text for spec in self.launches for text in spec.expressions)
        return {text: parse(text, self._scope) for text in set(texts)}


def ceil_div_text(extent: str, size: int | str) -> str:
    """Return a C expression for `extent` divided by `size`, rounded up."""
    rounding = size - 1 if isinstance(size, int) else f"{size} - 1"
    return f"(({extent} + {rounding}) / {size})"
