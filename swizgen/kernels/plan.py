"""What a kernel family declares: its call, its tiles and its test cases."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from swizgen.arch import DEFAULT_ARCH, VECTOR_BYTES, Arch
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.errors import InputError, unknown_name_error
from swizgen.kernels import DESIGNS
from swizgen.kernels.call import Call
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.text import format_shape

ACCESSES_IGNORED = "The kernel has its own threads and accesses; the description's are not used."


@dataclass(frozen=True)
class Case:
    """A case is an input for `verify`. A skew counts elements from a 16-byte boundary.

    `shape` has the Call's sizes, or the shape of a copy's input. `extras` name the options that are
    on, the optional inputs that are present, and the matrices that are column-major
    (`NAME_by_columns`), padded (`NAME_pitch`) or a batch (`NAME_batch`).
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
    # More tiles that some of its kernels use, by their C++ names. Their layouts are the solver's.
    other_tiles: Mapping[str, Description] = field(default_factory=dict)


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
