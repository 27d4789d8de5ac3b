"""A description: what a kernel author has said about a tile, with defaults for the rest."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from swizgen.arch import VECTOR_BYTES, WARP, Threads
from swizgen.banks.model import hardware_units
from swizgen.banks.requests import Requests, Workload
from swizgen.description.access import Access, column_walk, expand_accesses, request_count, row_walk
from swizgen.errors import InputError, error_context
from swizgen.layout.dtypes import DType
from swizgen.layout.formula import ChunkFormula, chunk_formula
from swizgen.layout.layout import Tile

MAX_WALKED = 2**16  # requests in the walks that are assumed where no access is given


@dataclass(frozen=True)
class Description:
    """Each field is checked by itself. A kernel's planner may still fill in those that are None."""

    dtype: DType | None = None
    shape: tuple[int, ...] | None = None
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
    places: Mapping[str, str] = field(
        default_factory=dict
    )  # "FILE: key", for each key read from a file

    def at(self, key: str) -> AbstractContextManager[None]:
        """Name `key` as the cause of any InputError raised inside."""
        return error_context(self.place(key))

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
        """With a swizzle size and no shape, the tile is one segment wide and one period tall."""
        dtype, shape = self.element, self.shape
        if shape is None and self.formula:
            shape = max(WARP, self.formula.c), self.formula.nx
        if shape is None:
            raise InputError(f"{self.place('shape')} is missing. Give it, such as --tile 64x64.")
        with self.at("shape"):
            return Tile(dtype, shape)

    @property
    def chunk_elements(self) -> int:
        """Return how many elements of a row stay together and aligned, whatever the accesses."""
        cols, chunk = self.tile.cols, self.element.elements_in(self.chunk_bytes)
        if self.formula and cols < self.formula.nx and cols % chunk:
            # These rows share a segment, and its chunks run across their ends.
            return self.element.elements_in(self.element.bytes)
        return chunk

    @property
    def vector(self) -> int:
        """Return how many elements of a row stay together and aligned, for the accesses too."""
        return self.workload.vector if self.accesses else self.chunk_elements

    @property
    def units(self) -> tuple[str, ...]:
        """Return "tma" and "wgmma", if an access uses them."""
        return hardware_units(access.instruction for access in self.accesses)

    @cached_property
    def requests(self) -> tuple[Requests, ...]:
        """Return one block's requests. A very large tile has none by default."""
        tile, accesses = self.tile, self.accesses or self._default_walks()
        with self.at("access"):
            return expand_accesses(accesses, tile, self.threads, self.constants)

    @cached_property
    def workload(self) -> Workload:
        return Workload(
            self.tile, self.requests, self.chunk_elements, self.stages, self.extra_memory
        )

    def _default_walks(self) -> tuple[Access, ...]:
        vector = min(self.vector, self.element.elements_in(VECTOR_BYTES))
        threads = prod(self.threads)
        walks = (
            row_walk("rows", "st", self.tile, vector, threads),
            column_walk("columns", "ld", self.tile, vector, threads),
        )
        total = sum(request_count(walk, self.threads) for walk in walks)
        return walks if 0 < total <= MAX_WALKED else ()
