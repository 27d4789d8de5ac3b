"""What `analyze`, `solve`, `prove` and `emit` return for several arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swizgen.arch import ARCHITECTURES, DEFAULT_ARCH, Arch, count_resident_blocks, parse_arch
from swizgen.description.model import Description, MemoryDescription
from swizgen.emit.storage import Group, place_arrays
from swizgen.proof.result import Proof
from swizgen.results import Result, json_fields


@dataclass(frozen=True)
class PlacedArray:
    """One array's result, and where it lies. It also has the attributes of that result."""

    name: str
    offset: int | None  # in bytes; None where Triton places it
    alias: tuple[str, ...]
    result: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "result":
            raise AttributeError(name)
        return getattr(self.result, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.result)})

    def __str__(self) -> str:
        return str(self.result)

    def _repr_html_(self) -> str:
        return str(self.result._repr_html_())

    @property
    def proof(self) -> Proof:
        proof: Proof = getattr(self.result, "proof", self.result)
        return proof

    def to_dict(self) -> dict[str, Any]:
        return json_fields(self, "name offset alias") | self.result.to_dict()  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False)
class SharedMemory(Result):
    """A kernel's arrays, and the memory that they take. `memory["q"]` is the array named q.

    It is true if every layout is proved and the total fits.
    """

    _KEYS = """name arrays bytes arch max_bytes fits threads blocks_per_sm proved wavefronts ideal
        conflict_free files unchanged notes"""
    _SHOWN = "name bytes wavefronts ideal"
    _REPORT = "memory:lines"

    name: str
    arrays: tuple[PlacedArray, ...]
    bytes: int | None  # None where Triton places the arrays
    arch: str
    max_bytes: int  # that a block can have
    threads: int
    is_partial: bool  # some use of an array is not counted
    notes: tuple[str, ...]
    files: tuple[Path, ...] = ()
    unchanged: tuple[Path, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> PlacedArray:
        return {each.name: each for each in self.arrays}[name]

    def __bool__(self) -> bool:
        return self.proved and self.fits is not False

    @property
    def fits(self) -> bool | None:
        return None if self.bytes is None else self.bytes <= self.max_bytes

    @property
    def blocks_per_sm(self) -> int | None:
        """Return the most that shared memory and threads allow. Registers may allow fewer."""
        if self.bytes is None:
            return None
        return count_resident_blocks(parse_arch(self.arch).number, self.threads, 0, self.bytes)

    @property
    def proved(self) -> bool:
        return all(each.proof.proved for each in self.arrays)

    @property
    def wavefronts(self) -> int | None:
        return self._add_up("wavefronts")

    @property
    def ideal(self) -> int | None:
        return self._add_up("ideal")

    @property
    def conflict_free(self) -> bool:
        """Say whether `--check` passes."""
        is_counted = self.wavefronts is not None and not self.is_partial
        return bool(self) and is_counted and self.wavefronts == self.ideal

    def _add_up(self, key: str) -> int | None:
        counts: list[Any] = [getattr(each, key, None) for each in self.arrays]
        return None if None in counts else int(sum(counts))


def for_each_array(
    memory: MemoryDescription, arch: str | None, command: Callable[[Description, Arch], Any]
) -> SharedMemory:
    """Run a command on each array, and place them in the layouts that it returns."""
    architecture = choose_arch(memory, arch)
    results = [command(array.description, architecture) for array in memory.arrays]
    return collect_results(memory, architecture, results)[0]


def choose_arch(described: Description | MemoryDescription, arch: str | None) -> Arch:
    """Return the architecture that is named, or else the IR's target, or else the default."""
    if arch is not None:
        return parse_arch(arch)
    target = described.arch if isinstance(described, MemoryDescription) else None
    return parse_arch(str(target)) if target in ARCHITECTURES else DEFAULT_ARCH


def collect_results(
    memory: MemoryDescription, arch: Arch, results: Sequence[Any]
) -> tuple[SharedMemory, Group | None]:
    """Return the results as one, and the struct that holds the arrays. Triton's IR has none."""
    storage = None if memory.is_ir else place_arrays(memory, [each.layout for each in results])
    offsets = storage.offsets() if storage else {}
    arrays = tuple(
        PlacedArray(array.name, offsets.get(array.name), array.alias, result)
        for array, result in zip(memory.arrays, results, strict=True)
    )
    result = SharedMemory(
        memory.name,
        arrays,
        storage.size if storage else None,
        arch.name,
        arch.shared_bytes,
        max(array.description.block_threads for array in memory.arrays),
        memory.is_partial,
        memory.notes,
    )
    return result, storage
