"""What a kernel family declares: its operands, its launches, its tile and its test cases.

The emitted C++ and Python launchers and `ops` all follow a plan's `Call`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple

from swizgen.arch import DEFAULT_ARCH, VECTOR_BYTES, Arch
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.errors import InputError, unknown_name_error
from swizgen.expr.evaluate import evaluate_scalar
from swizgen.expr.parse import parse
from swizgen.expr.tree import Expr, Var, variables
from swizgen.kernels import DESIGNS
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.text import format_shape

GPU_VARIABLES = ("sms", "sm_90a")  # the number of SMs, and whether the GPU can run sm_90a code
ACCESSES_IGNORED = "The kernel has its own threads and accesses; the description's are not used."


@dataclass(frozen=True)
class Operand:
    """An operand's extents are numbers or names. A first `*name` matches any leading axes."""

    name: str
    dtype: DType
    shape: tuple[str | int, ...]
    optional: bool = False  # its pointer may be null
    pitched: bool = False  # a row- or column-major matrix of any pitch; otherwise it is dense
    aligned_to: int | None = None  # bytes, if more than the element's size
    skew_modulus: int = VECTOR_BYTES  # `NAME_skew` is its address modulo this

    @property
    def alignment(self) -> int:
        return self.aligned_to or self.dtype.bytes

    @property
    def storage(self) -> tuple[str, str, str]:
        """Return expressions for a matrix's outer extent, inner extent and pitch in memory."""
        rows, cols = map(str, self.shape)
        if not self.pitched:
            return rows, cols, cols
        flag = f"{self.name}_by_columns"
        return f"{flag} ? {cols} : {rows}", f"{flag} ? {rows} : {cols}", f"{self.name}_pitch"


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
    shared_bytes: str | None = None  # dynamic. By default, whatever the header's tile needs
    stages: int | None = None  # of that tile, if it does not use them all
    cluster: int = 1
    min_blocks_per_sm: int | None = None  # which limits the registers
    min_arch: int = 0  # the first architecture that it compiles for
    pdl: bool = False  # from sm_90 it executes griddepcontrol.wait, so its launch may overlap
    sm_90a: bool = False  # it uses sm_90a instructions, and takes the call's tensor maps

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
    # For each: the index of its pointer argument, its outer and inner extents, its pitch in bytes.
    tensor_maps: tuple[tuple[int, int, int, int], ...] = ()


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
    flops: str = "0"
    terms: Mapping[str, str] = field(default_factory=dict)  # named expressions, in order
    reasons: Mapping[str, str] = field(default_factory=dict)  # what it means that a term is zero
    mapped: tuple[str, ...] = ()  # matrices that get a tensor map, whose box is the tile
    inspectable: bool = False  # its launchers say which kernel they choose
    # It copies bits, so it takes any type of that size. Its C++ launcher has no `Arguments`.
    moves_bits: bool = False

    @property
    def arrays(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.out, *filter(None, [self.scratch]))

    @property
    def maps(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.arrays if operand.name in self.mapped)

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
        return (*(size.lstrip("*") for size in self.sizes), *pitches, *self.options)

    @cached_property
    def free_variables(self) -> tuple[str, ...]:
        """The launches depend on these numbers, skews and GPU variables."""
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
            outer, inner, pitch = values(*operand.storage)
            return self.arrays.index(operand), outer, inner, operand.dtype.bytes_in(pitch)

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
        return {name: Var(name) for name in (*self.numbers, *skews, *GPU_VARIABLES, *self.terms)}

    @cached_property
    def _expressions(self) -> dict[str, Expr]:
        texts = [*self.terms.values(), *(text for operand in self.maps for text in operand.storage)]
        for spec in self.launches:
            texts += [*spec.grid, *spec.template_args.values(), *(spec.arguments or ())]
            texts += filter(None, [spec.shared_bytes])
        return {text: parse(text, self._scope) for text in texts}


def ceil_div_text(extent: str, size: int | str) -> str:
    """Return a C expression for `extent` divided by `size`, rounded up."""
    rounding = size - 1 if isinstance(size, int) else f"{size} - 1"
    return f"(({extent} + {rounding}) / {size})"


@dataclass(frozen=True)
class Case:
    """A case is an input for `verify`. A skew counts elements from a 16-byte boundary.

    `shape` has the Call's sizes, or the shape of a copy's input. `extras` name the options that are
    on, the optional inputs that are present, and the matrices that are column-major
    (`NAME_by_columns`) or padded (`NAME_pitch`).
    """

    shape: tuple[int, ...]
    input_skew: int = 0
    output_skew: int = 0
    extras: tuple[str, ...] = ()

    def __str__(self) -> str:
        skewed = " off a 16-byte boundary" if self.input_skew or self.output_skew else ""
        return format_shape(self.shape) + skewed + "".join(f", {e}" for e in self.extras)


@dataclass(frozen=True)
class Plan:
    """A plan is one design of a family, for one element type."""

    family: "Family"
    design: str
    description: Description  # with the tile, the threads and the accesses, if it has a tile
    parameters: Mapping[str, object]  # for the templates
    cases: tuple[Case, ...]
    dtype: DType  # of the arrays
    # The same result, in NumPy, CuPy or PyTorch. Except for a copy, it first takes that module.
    reference: Callable[..., Any]
    call: Call
    flags: Mapping[str, str] | None = None  # those that decide the tile, if the user does not
    notes: tuple[str, ...] = ()
    # Other accesses to choose the default layout for, where the exact ones would over-fit it.
    solved_for: tuple[Access, ...] = ()


def gives_layout(description: Description) -> bool:
    return bool(description.layout or description.chunk or description.swizzle_size)


def describe_copy_tile(given: Description, tile: Description | None, design: str) -> Description:
    """Return a copy kernel's `tile`, if it has one, with the `given` layout and name."""
    if tile is None:
        if gives_layout(given):
            raise InputError(f"the {design} design has no shared tile to give a layout.")
        tile = Description()
    elif given.swizzle_size:
        given = replace(given, chunk=given.chunk or VECTOR_BYTES)
    planned = {key: getattr(tile, key) for key in ("dtype", "shape", "threads", "accesses")}
    return replace(given, **planned)


@dataclass(frozen=True)
class Family:
    """A family is a planner and the template `cuda/NAME.cu.j2`."""

    name: str  # also that of the function in its Python launcher
    planner: Callable[[Description, str | None], Plan]
    sized: bool = False  # it is planned for one size of array
    rank: int | None = None  # of the arrays that it copies, if that is fixed
    dtypes: tuple[str, ...] = ()  # those that it computes on; none if it copies the bits of any
    default_dtype: str | None = None  # if there are several
    standard: tuple[tuple[str, str | None], ...] = ()  # each type and design in `generated/`
    # The design for inputs of these shapes. `designs` are then examples; the planner checks others.
    design_for: Callable[..., str] | None = None
    # A note for `bench` to print, given the plan, the size and the target.
    bench_note: Callable[[Plan, tuple[int, ...], str], str | None] | None = None
    # Why a design cannot take a description on an architecture, as words that follow its name.
    why_unsupported: Callable[[str, Description, Arch], str | None] | None = None

    @property
    def designs(self) -> tuple[str, ...]:
        return DESIGNS[self.name]

    def takes(self, dtype: DType) -> bool:
        return dtype.name in self.dtypes if self.dtypes else dtype.bits >= 8

    def designs_for(self, description: Description) -> tuple[str | None, ...]:
        """Return the named design; None, the default, for a given tile, layout or size; or all."""
        if description.design:
            return (description.design,)
        is_specific = description.shape or description.size or gives_layout(description)
        return (None,) if is_specific else self.designs

    def supports(self, description: Description, design: str | None, arch: Arch) -> bool:
        """Return whether that design, or with None any, takes this type, layout and GPU."""
        designs = [design.lower()] if design else self.designs
        why = self.why_unsupported if set(designs) <= set(self.designs) else None
        return not why or any(not why(each, description, arch) for each in designs)

    def plan(self, description: Description, design: str | None, arch: Arch = DEFAULT_ARCH) -> Plan:
        design = design and design.lower()
        if design and design not in self.designs and not self.design_for:
            with description.at("design"):
                raise unknown_name_error("design", design, self.designs)
        if not self.sized:
            description.refuse_size(f"the {self.name} kernel takes any size")
        if (self.default_dtype or len(self.dtypes) == 1) and description.dtype is None:
            dtype = parse_dtype(self.default_dtype or self.dtypes[0])
            description = replace(description, dtype=dtype)
        if not self.takes(dtype := description.element):
            what = f"takes {', '.join(self.dtypes)}" if self.dtypes else "moves whole bytes"
            other = dtype.name if self.dtypes else "4-bit elements"
            with description.at("dtype"):
                raise InputError(f"the {self.name} kernel {what}, not {other}.")
        if self.dtypes and description.shape:
            with description.at("shape"):
                raise InputError(f"the {self.name} kernel chooses its own tile. Leave it out.")
        if description.stages > 1:
            with description.at("stages"):
                raise InputError(f"the {self.name} kernel sets its own stages.")
        if self.why_unsupported:
            supported = (each for each in self.designs if self.supports(description, each, arch))
            design = design or next(supported, self.designs[-1])
            if why := self.why_unsupported(design, description, arch):
                fixes = (f"\nThe {each} design would work." for each in supported)
                raise InputError(f"the {design} design of {self.name} {why}{next(fixes, '')}")
        plan = self.planner(description, design)
        name = plan.description.name or f"{self.name}_{dtype.name}"
        ignored = description.accesses or description.threads != Description.threads
        notes = (*plan.notes, ACCESSES_IGNORED) if ignored else plan.notes
        return replace(plan, description=replace(plan.description, name=name), notes=notes)


def load_family(name: str) -> Family:
    family: Family = import_module(f"swizgen.kernels.{name}").FAMILY
    return family


def family_of(description: Description) -> Family:
    """Return the family that a description names, or by default the transpose."""
    name = (description.kernel or "transpose").lower()
    if name not in DESIGNS:
        with description.at("kernel"):
            raise unknown_name_error("kernel", description.kernel, DESIGNS)
    if len(description.shape or ()) > 2:
        with description.at("shape"):
            raise InputError(f"the {name} kernel's tile has one or two sizes.")
    if description.vector_axis != -1:
        with description.at("vector_axis"):
            raise InputError(f"the {name} kernel's vectors run along rows.")
    if description.alignment != 1:
        with description.at("alignment"):
            raise InputError(f"the {name} kernel aligns its own tile. Leave this out.")
    return load_family(name)


def keep_supported(candidates: list[Description], arch: Arch) -> list[Description]:
    """Return those that their design supports; if none, the last, whose plan will say why not."""
    supported = [each for each in candidates if family_of(each).supports(each, each.design, arch)]
    return supported or candidates[-1:]
