"""Place a kernel's arrays in its shared memory, and write them as one struct."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from swizgen.arch import STATIC_SHARED_BYTES, VECTOR_BYTES
from swizgen.arithmetic import round_up
from swizgen.description.model import ArrayDescription, MemoryDescription
from swizgen.emit.build import find_alignment
from swizgen.emit.files import stamp
from swizgen.emit.render import BITS_TYPES, render_template
from swizgen.layout.dtypes import C_NAMES
from swizgen.layout.layout import Layout
from swizgen.text import escape_controls


class Member(NamedTuple):
    name: str
    layout: Layout
    alignment: int

    @property
    def bytes(self) -> int:
        return self.layout.bytes

    @property
    def c_type(self) -> str:
        dtype = self.layout.tile.dtype
        return C_NAMES.get(dtype.name) or BITS_TYPES[min(dtype.bytes, 8)]


@dataclass(frozen=True)
class Group:
    """The members of a struct follow one another, each aligned. Those of a union overlap."""

    kind: Literal["struct", "union"]
    members: tuple["Member | Group", ...]

    @property
    def alignment(self) -> int:
        return max(each.alignment for each in self.members)

    @property
    def bytes(self) -> int:
        return max(start + each.bytes for _, start, each in self.place())

    @property
    def size(self) -> int:
        """Return the outermost struct's sizeof, which is a multiple of its alignment."""
        return round_up(self.bytes, self.alignment)

    def place(self) -> Iterator[tuple[int, int, "Member | Group"]]:
        """Yield each member after its padding and its offset. C++ itself pads to 16 bytes."""
        end = 0
        for member in self.members:
            start = round_up(end, member.alignment)
            yield start - round_up(end, VECTOR_BYTES), start, member
            end = start + member.bytes if self.kind == "struct" else 0

    def offsets(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for _, start, member in self.place():
            inner = member.offsets() if isinstance(member, Group) else {member.name: 0}
            found |= {name: start + offset for name, offset in inner.items()}
        return found


def place_arrays(memory: MemoryDescription, layouts: Sequence[Layout]) -> Group:
    """Return the arrays with the most aligned first. An alias shares a union with its hosts."""
    members = {
        array.name: Member(
            array.name, layout, max(find_alignment(array.description, layout), VECTOR_BYTES)
        )
        for array, layout in zip(memory.arrays, layouts, strict=True)
    }
    aliases = [array for array in memory.arrays if array.alias]
    return _place([x.name for x in memory.arrays if not x.alias], aliases, members)


def _place(
    hosts: Sequence[str], aliases: Sequence[ArrayDescription], members: Mapping[str, Member]
) -> Group:
    parts: list[Member | Group] = []
    left = list(hosts)
    while left:
        # The sets of hosts that have an array in common are nested, so their union is the widest.
        if not (widest := {x for array in aliases if left[0] in array.alias for x in array.alias}):
            parts.append(members[left.pop(0)])
            continue
        inner = [array for array in aliases if set(array.alias) < widest]
        below = _place([name for name in left if name in widest], inner, members)
        above = (members[array.name] for array in aliases if set(array.alias) == widest)
        parts.append(Group("union", (below if below.members[1:] else below.members[0], *above)))
        left = [name for name in left if name not in widest]
    return Group("struct", tuple(sorted(parts, key=lambda part: -part.alignment)))


def render_struct(
    memory: MemoryDescription, storage: Group, suffix: str, arguments: Sequence[str]
) -> dict[str, str]:
    """Return the header of the struct, which includes each array's. `suffix` is their target's."""
    file = f"{memory.name}{suffix}.cuh"
    body = render_template(
        "cuda/header/storage.cuh",
        name=memory.name + suffix,
        headers={array.name: f"{array.description.name}{suffix}" for array in memory.arrays},
        storage=storage,
        dynamic=storage.size > STATIC_SHARED_BYTES,
    )
    command = shlex.join(
        ["swizgen", "emit", *map(escape_controls, arguments), "--name", memory.name, "-o", "."]
    )
    return {file: stamp(file, body, command)}
