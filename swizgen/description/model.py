"""What a kernel author has said about a tile, and the defaults for what they have not."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from swizgen.arch import VECTOR_BYTES, WARP, Threads
from swizgen.banks.access import Access, Requests, expand, request_count, row_vector
from swizgen.banks.walks import column_walk, row_walk
from swizgen.errors import InputError, located
from swizgen.layout.dtypes import DType
from swizgen.layout.formula import ChunkFormula, chunk_formula
from swizgen.layout.layout import Tile

MAX_WALKED = 2**16  # requests in the walks that are assumed where no access is given


@dataclass(frozen=True)
class Description:
    """Each field is checked by itself. A kernel's planner may still fill in those that are None."""

    dtype: DType | None = None
    shape: tuple[int, int] | None = None
    chunk: int | None = None  # bytes
    swizzle_size: int | None = None
    layout: str | None = None
    name: str | None = None
    stages: int = 1
    extra_memory: int = 0  # bytes that the solver may add
    threads: Threads = (WARP, 1, 1)
    constants: Mapping[str, int] = field(default_factory=dict)
    accesses: tuple[Access, ...] = ()
    kernel: str | None = None
    design: str | None = None
    size: tuple[int, ...] | None = None  # of the kernel's input
    axes: tuple[int, ...] | None = None
    path: str | None = None
    places: Mapping[str, str] = field(default_factory=dict)  # for keys that are a file's to give

    def at(self, key: str) -> AbstractContextManager[None]:
        """Blame any InputError raised inside on `key`."""
        return located(self.place(key))

    def place(self, key: str) -> str:
        return self.places.get(key, key)

    def refuse_size(self, reason: str) -> None:
        for key in ("size", "axes"):
            if getattr(self, key) is not None:
                with self.at(key):
                    raise InputError(f"{reason}. This is for --kernel permute; a tile has a shape.")

    @property
    def element(self) -> DType:
        if self.dtype is None:
            raise InputError(f"{self.place('dtype')} is missing. Give it, such as --dtype f16.")
        return self.dtype

    @property
    def chunk_bytes(self) -> int:
        size = self.element.bytes
        with self.at("chunk"):
            if self.chunk and self.chunk < size:
                raise InputError(f"{self.chunk} bytes is less than one {size}-byte element.")
        return self.chunk or size

    @cached_property
    def formula(self) -> ChunkFormula | None:
        if self.swizzle_size is None:
            return None
        dtype, chunk = self.element, self.chunk_bytes
        with self.at("swizzle_size"):
            return chunk_formula(dtype, chunk, self.swizzle_size)

    @cached_property
    def tile(self) -> Tile:
        """A swizzle size with no shape means rows of that size, enough for the whole pattern."""
        dtype, shape = self.element, self.shape
        if shape is None and self.formula:
            shape = max(WARP, self.formula.c), self.formula.nx
        if shape is None:
            raise InputError(f"{self.place('shape')} is missing. Give it, such as --tile 64x64.")
        with self.at("shape"):
            return Tile(dtype, *shape)

    @property
    def chunk_elements(self) -> int:
        """How many elements of a row `chunk` keeps together and aligned, whatever the accesses."""
        cols, chunk = self.tile.cols, self.element.elements_in(self.chunk_bytes)
        if self.formula and cols < self.formula.nx and cols % chunk:
            # These rows share a segment, and its chunks run across their ends.
            return self.element.elements_in(self.element.bytes)
        return chunk

    @property
    def vector(self) -> int:
        """How many elements of a row must stay together and aligned, for the accesses too."""
        if self.accesses:
            return row_vector(self.chunk_elements, self.requests)
        return self.chunk_elements

    @property
    def units(self) -> tuple[str, ...]:
        """Which of "tma" and "wgmma" touch the tile. They confine it to the hardware's modes."""
        ops = {access.instruction for access in self.accesses}
        return tuple(sorted(op.name for op in ops if not op.lanes))

    @cached_property
    def requests(self) -> tuple[Requests, ...]:
        """What one block asks of shared memory. Empty where the tile is too large to walk."""
        tile, accesses = self.tile, self.accesses or self._walks()
        with self.at("access"):
            return expand(accesses, tile, self.threads, self.constants)

    def _walks(self) -> tuple[Access, ...]:
        vector = min(self.vector, self.element.elements_in(VECTOR_BYTES))
        threads = prod(self.threads)
        walks = (
            row_walk("rows", "st", self.tile, vector, threads),
            column_walk("columns", "ld", self.tile, vector, threads),
        )
        total = sum(request_count(walk, self.threads) for walk in walks)
        return walks if 0 < total <= MAX_WALKED else ()
