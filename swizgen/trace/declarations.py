"""These are the types of a module's parameters and variables, whichever compiler gave them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

from swizgen.trace.symbols import demangle

_BASE_PREFIX = "__b_"
POINTER_DEPTH = 2  # the most pointers in a row to follow, since a type may point to itself


class CType(NamedTuple):
    name: str
    size: int  # of one element, if it is an array
    kind: str  # integer, float, pointer, struct or other
    dims: tuple[int, ...] = ()  # 0 for an unbounded dimension
    members: tuple[tuple[str, int, "CType"], ...] = ()  # each with its name and offset
    pointee: "CType | None" = None  # what a pointer points to, if that is known

    @property
    def bytes(self) -> int:
        return self.size * prod(self.dims)

    def list_members(self) -> Iterator[tuple[str, int, "CType"]]:
        """Yield its members as C++ names them: with those of base classes and unnamed structs."""
        for listed, offset, member in self.members:
            if name := strip_base_classes(listed):
                yield name, offset, member
            else:
                yield from ((x, offset + at, inner) for x, at, inner in member.list_members())


VOID, FUNCTION = CType("void", 1, "other"), CType("function", 0, "other")

Parameters = Sequence[tuple[str, CType]]


@cache
def strip_base_classes(member: str) -> str:
    """Return a member's name in C++, which is empty for a base class.

    The compiler lists a base class by its symbol; or if its padding is reused, each member of it.

    >>> strip_base_classes("__b_4Base"), strip_base_classes("__b_N1a3B_2E___b_1C_row_stride")
    ('', 'row_stride')
    """
    if not member.startswith(_BASE_PREFIX):
        return member
    rest = member.removeprefix(_BASE_PREFIX)
    ends = (k for k, c in enumerate(rest) if c == "_" and demangle(f"_Z{rest[:k]}")[:2] != "_Z")
    return strip_base_classes(rest[next(ends, len(rest)) + 1 :])


def point_to(target: CType | None) -> CType:
    is_known = target and target.size and target != VOID
    return CType("pointer", 8, "pointer", pointee=target if is_known else None)


class Declarations(NamedTuple):
    """These are the types that a compiler gave, of which any may be missing.

    Keys are demangled, since an anonymous namespace mangles anew in each build.
    """

    kernels: Mapping[str, Parameters] = {}
    variables: Mapping[str, Sequence[CType]] = {}  # shared, constant and global; also by symbol
    addresses: Mapping[str, int] = {}  # of the shared variables that a linker placed, by symbol

    def find_parameters(self, symbol: str) -> Parameters:
        return self.kernels.get(demangle(symbol), ())

    def find_type(self, symbol: str, size: int | None) -> CType | None:
        """Return a variable's type, if just one of that name has its size."""
        named = self.variables.get(symbol) or self.variables.get(demangle(symbol), ())
        matches = {each for each in named if size in (None, each.bytes)}
        return matches.pop() if len(matches) == 1 else None

    @staticmethod
    def from_json(kernels: Any, variables: Any, addresses: Any) -> "Declarations":
        return Declarations(
            {key: [(name, _load_type(*x)) for name, x in each] for key, each in kernels.items()},
            {key: [_load_type(*x) for x in each] for key, each in variables.items()},
            addresses,
        )


def _load_type(name: str, size: int, kind: str, dims: Any, members: Any, pointee: Any) -> CType:
    inner = tuple((member, at, _load_type(*each)) for member, at, each in members)
    return CType(name, size, kind, tuple(dims), inner, pointee and _load_type(*pointee))
