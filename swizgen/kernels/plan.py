"""What a kernel family tells the rest of swizgen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from swizgen.arch import ROOMIEST, VECTOR_BYTES, Arch
from swizgen.description.access import Access
from swizgen.description.model import Description
from swizgen.errors import InputError, unknown_name_error
from swizgen.kernels.launch import Call
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.text import format_shape

IGNORED = "The kernel has its own threads and accesses; the description's are not used."


@dataclass(frozen=True)
class Case:
    """An input to verify on. The skews move an array that many elements off a 16-byte boundary.

    `shape` has the Call's sizes, or a move's input's. `extras` name the options that are on, the
    optional inputs that are there, and the matrices that are `NAME_by_columns` or have a
    `NAME_pitch` with gaps.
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
    family: "Family"
    design: str
    description: Description  # with the tile, the threads and the accesses, if it has a tile
    parameters: Mapping[str, object]  # for the templates
    cases: tuple[Case, ...]
    dtype: DType  # of the arrays
    # The same result, in NumPy, CuPy or PyTorch. Except for a move, it first takes that module.
    reference: Callable[..., Any]
    call: Call
    flags: Mapping[str, str] | None = None  # those that decide the tile, if the user does not
    notes: tuple[str, ...] = ()
    # Other accesses to choose the default layout for, where the exact ones would over-fit it.
    solved_for: tuple[Access, ...] = ()


def with_tile(given: Description, tile: Description | None, design: str) -> Description:
    """Return a move's `tile`, if it has one, with the layout and the name that were `given`."""
    if tile is None:
        if given.layout or given.chunk or given.swizzle_size:
            raise InputError(f"the {design} design has no shared tile to give a layout.")
        tile = Description()
    elif given.swizzle_size:
        given = replace(given, chunk=given.chunk or VECTOR_BYTES)
    planned = {key: getattr(tile, key) for key in ("dtype", "shape", "threads", "accesses")}
    return replace(given, **planned)


@dataclass(frozen=True)
class Family:
    """Its kernel is the template `cuda/NAME.cu`."""

    name: str  # also that of the function in its Python launcher
    designs: tuple[str, ...]  # the default first
    planner: Callable[[Description, str | None], Plan]
    sized: bool = False  # it is planned for one size of array
    rank: int | None = None  # of the arrays that it moves, if that is fixed
    dtypes: tuple[str, ...] = ()  # those that it computes on; none if it moves the bits of any
    standard: tuple[tuple[str, str | None], ...] = ()  # each type and design in `generated/`
    # The design for inputs of these shapes. `designs` are then examples; the planner checks others.
    design_for: Callable[..., str] | None = None
    # What to say about timing a size with a target.
    caveat: Callable[[Plan, tuple[int, ...], str], str | None] | None = None
    usual: str | None = None  # of several types, the one to take where none is given
    # Why a design cannot serve, as words that follow its name. The first that can is the default.
    obstacle: Callable[[str, Description, Arch], str | None] | None = None

    def takes(self, dtype: DType) -> bool:
        return dtype.name in self.dtypes if self.dtypes else dtype.bits >= 8

    def designs_for(self, description: Description) -> tuple[str | None, ...]:
        """All of them, unless one is named. For a given tile, layout or size: the default."""
        if description.design:
            return (description.design,)
        given = description.shape, description.layout, description.chunk, description.swizzle_size
        return (None,) if any(given) or description.size else self.designs

    def serves(self, description: Description, design: str | None, arch: Arch) -> bool:
        """Whether that design, or with None any, is for this type, layout and architecture."""
        designs = [design.lower()] if design else self.designs
        obstacle = self.obstacle if set(designs) <= set(self.designs) else None
        return not obstacle or any(not obstacle(each, description, arch) for each in designs)

    def plan(self, description: Description, design: str | None, arch: Arch = ROOMIEST) -> Plan:
        design = design and design.lower()
        if design and design not in self.designs and not self.design_for:
            with description.at("design"):
                raise unknown_name_error("design", design, self.designs)
        if not self.sized:
            description.refuse_size(f"the {self.name} kernel takes any size")
        if (self.usual or len(self.dtypes) == 1) and description.dtype is None:
            description = replace(description, dtype=parse_dtype(self.usual or self.dtypes[0]))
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
        if self.obstacle:
            serving = (each for each in self.designs if self.serves(description, each, arch))
            design = design or next(serving, self.designs[-1])
            if obstacle := self.obstacle(design, description, arch):
                fixes = (f"\nThe {each} design would serve." for each in serving)
                raise InputError(f"the {design} design of {self.name} {obstacle}{next(fixes, '')}")
        plan = self.planner(description, design)
        name = plan.description.name or f"{self.name}_{dtype.name}"
        ignored = description.accesses or description.threads != Description.threads
        notes = *plan.notes, *[IGNORED] * bool(ignored)
        return replace(plan, description=replace(plan.description, name=name), notes=notes)
