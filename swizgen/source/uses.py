"""These are the uses of a shared variable: each access, and the path by which it gets there."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal, NamedTuple

from swizgen.source.integers import BoundExpr, Frame
from swizgen.source.intrinsics import Footprint
from swizgen.source.ranges import ONE, Range
from swizgen.source.scopes import Function, Variable
from swizgen.source.sizes import Member, Type, Types
from swizgen.source.syntax import Node, ObstacleError


class Region(NamedTuple):
    """A region is a variable, or an array that is a member of it. It is in bytes."""

    start: int = 0
    size: float = inf
    name: str = ""  # such as `.tile`

    def overlaps(self, other: "Region") -> bool:
        return self.start < other.start + other.size and other.start < self.start + self.size


WHOLE = Region()


class Offset(NamedTuple):
    """An offset is a subscript or an addend, which is applied `times` times."""

    amount: Node | None  # None for the 1 of `++`
    frame: Frame
    target: Type  # what the pointer points to
    bytes: Range
    expression: Node | None  # the subscript or the sum. A step has none, and neither has `p - i`
    times: Range = ONE


class Join(NamedTuple):
    """A join is where other pointers may come in: at `sources`, after `position` offsets."""

    position: int
    sources: tuple[Node, ...]


@dataclass(frozen=True)
class AccessPath:
    """An access path is how an expression is derived from the variable."""

    kind: Literal["object", "pointer", "integer"]
    type: Type | None  # of the object, or of what is pointed to
    frame: Frame
    region: Region = WHOLE
    offsets: tuple[Offset, ...] = ()
    joins: tuple[Join, ...] = ()
    pitches: tuple[BoundExpr, ...] = ()  # the last dimension of each array type on the way
    holders: tuple[tuple[Variable, int], ...] = ()  # each variable, and the offsets before it
    returns: tuple[Function, ...] = ()  # that have returned it to any caller

    def retype(self, new: Type | None) -> "AccessPath":
        pitches = (new.pitch,) if new and new.pitch else ()
        return replace(self, type=new, pitches=self.pitches + pitches)

    def decay(self) -> "AccessPath":
        """Turn an array into a pointer to its first element, as C does."""
        if self.kind != "object" or not self.type or not self.type.dims:
            return self
        return replace(self, kind="pointer", type=self.type._replace(dims=self.type.dims[1:]))

    def join(self, sources: Sequence[Node]) -> "AccessPath":
        return replace(self, joins=(*self.joins, Join(len(self.offsets), tuple(sources))))


class Access(NamedTuple):
    node: Node
    path: AccessPath
    footprint: Footprint


@dataclass
class Uses:
    """These are all the uses of a variable, in one instance of a kernel."""

    types: Types
    accesses: list[Access] = field(default_factory=list)
    obstacles: list[tuple[Region, ObstacleError]] = field(default_factory=list)
    # These are the expressions that are derived from it, each with the regions that it may be in.
    reached: dict[Node, set[Region]] = field(default_factory=dict)
    measured: list[Node] = field(default_factory=list)  # where its size or its type is taken
    declared: dict[Variable, Type] = field(default_factory=dict)
    members: dict[Region, Member] = field(default_factory=dict)

    def find_region(self, name: str) -> Region:
        return next((each for each in self.members if each.name == name), WHOLE)

    def select(self, region: Region) -> list[Access]:
        """Return a region's accesses, or raise ObstacleError if that might not be all."""
        for where, error in self.obstacles:
            if where.overlaps(region):
                raise error
        own = [each for each in self.accesses if each.path.region.overlaps(region)]
        for each in own:
            if each.path.region[:2] != region[:2]:
                raise ObstacleError(each.node, "accesses it as part of something else")
        return own

    def require_unmeasured(self) -> None:
        if self.measured:
            raise ObstacleError(self.measured[0], "takes its size or its type")

    def require_only_source(self, path: AccessPath, position: int) -> None:
        """Raise ObstacleError if the pointer that an offset applies to may be to other memory."""
        for source in (x for join in path.joins if join.position <= position for x in join.sources):
            if not any(each.overlaps(path.region) for each in self.reached.get(source, ())):
                raise ObstacleError(source, "gives another pointer to code that accesses it")
