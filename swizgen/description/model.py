"""A description: what a kernel author has said about a tile, with defaults for the rest."""

import operator
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple

from swizgen.arch import LINE, VECTOR_BYTES, WARP, Threads
from swizgen.banks.model import hardware_units
from swizgen.banks.requests import Requests, Workload
from swizgen.description.access import Access, expand_accesses, request_count
from swizgen.description.walks import column_walk, row_walk
from swizgen.errors import InputError, error_context
from swizgen.layout.dtypes import DType
from swizgen.layout.formula import ChunkFormula, chunk_formula
from swizgen.layout.layout import Layout
from swizgen.layout.tile import Tile
from swizgen.text import pluralize

MAX_WALKED = 2**16  # requests in the walks that are assumed where no access is given


@dataclass(frozen=True)
class Description:
    """A description holds checked values. A kernel's planner may fill in those that are None."""

    dtype: DType | None = None
    shape: tuple[int, ...] | None = None
    chunk: int | None = None  # bytes
    swizzle_size: int | None = None
    layout: str | None = None
    name: str | None = None
    stages: int = 1
    extra_memory: int = 0  # bytes that the solver may add
    alignment: int = 1  # the least that is asked of the tile's first byte
    threads: Threads = (WARP, 1, 1)
    constants: Mapping[str, int] = field(default_factory=dict)
    accesses: tuple[Access, ...] = ()
    vector_axis: int = -1  # the axis that vectors and chunks run along
    other_axes: tuple["Description", ...] = ()  # the same, with vectors along each that may serve
    is_shape_inferred: bool = False  # from a CuTe layout
    is_ir: bool = False  # it is a buffer in Triton's IR
    notes: tuple[str, ...] = ()  # on how it was read
    kernel: str | None = None
    design: str | None = None
    size: tuple[int, ...] | None = None  # of the kernel's input
    axes: tuple[int, ...] | None = None
    path: str | None = None
    places: Mapping[str, str] = field(default_factory=dict)  # "FILE: key", for keys from a file

    def at(self, key: str) -> AbstractContextManager[None]:
        """Name `key` as the cause of any InputError raised inside."""
        return error_context(self.place(key))

    def place(self, key: str) -> str:
        return self.places.get(key, key)

    def without_inferred_shape(self) -> "Description":
        """Return this for a kernel, which has its own tile and repeats a CuTe layout over it."""
        if not self.is_shape_inferred:
            return self
        return replace(self, shape=None, vector_axis=-1, is_shape_inferred=False)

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
        if self.element.packed_bits:  # 16 elements share their bytes
            return max(self.chunk or 0, VECTOR_BYTES)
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

    @cached_property
    def view(self) -> Tile:
        """Return the tile with its rows along the vectors, as requests and the solver take it."""
        return self.tile.swap(self.vector_axis)

    @property
    def block_threads(self) -> int:
        """Return the block's size, which a thread layout may raise above the default."""
        blocks = [self.threads, *(access.block(self.threads) for access in self.accesses)]
        return max(map(prod, blocks))

    @property
    def is_adaptive(self) -> bool:
        """Say whether some access takes its width from the layout, as a compiler's would."""
        return bool(self.other_axes) or any(access.narrower for access in self.accesses)

    def narrow(self, size: int) -> "Description":
        """Return this with at most `size` bytes a lane in the accesses that leave that open."""
        accesses = tuple(access.narrow(size) for access in self.accesses)
        is_same = all(map(operator.is_, accesses, self.accesses))
        return self if is_same else replace(self, accesses=accesses)

    @property
    def readings(self) -> list["Description"]:
        """Return this with its vectors along each axis that they may take, its own first."""
        return [self, *map(self._along, self.other_axes)]

    def _along(self, other: "Description") -> "Description":
        return replace(
            self,
            vector_axis=other.vector_axis,
            accesses=other.accesses,
            notes=other.notes,
            other_axes=(),
        )

    def under(self, layout: Layout) -> "Description":
        """Return this with the widest accesses that `layout` allows."""
        if not self.is_adaptive:
            return self
        with self.at("layout"):
            for other in self.other_axes:
                if other.vector_axis % len(self.tile.shape) == layout.contiguous_axis:
                    return self._along(other).under(layout)
            narrowed = self.narrow(size := layout.on(self.view).vector_bytes)
        if narrowed is self or self.is_ir:
            return narrowed
        note = (
            f"{layout.notation} keeps only {pluralize(size, 'byte')} together, so accesses that "
            "give no bytes are narrowed to that, as a compiler would."
        )
        return replace(narrowed, notes=(*self.notes, note))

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
    def least_alignment(self) -> int:
        """Return the alignment that is asked for. A copy's count assumes that of a line."""
        return LINE if any(each.source for each in self.accesses) else self.alignment

    @property
    def units(self) -> tuple[str, ...]:
        """Return the accesses' instructions that have no lanes, such as "tma" and "wgmma"."""
        return hardware_units(access.instruction for access in self.accesses)

    @cached_property
    def requests(self) -> tuple[Requests, ...]:
        """Return one block's requests. A very large tile has none by default."""
        view, accesses = self.view, self.accesses or self._default_walks()
        with self.at("access"):
            return expand_accesses(accesses, view, self.threads, self.constants)

    @cached_property
    def workload(self) -> Workload:
        return Workload(
            self.view, self.requests, self.chunk_elements, self.stages, self.extra_memory
        )

    @property
    def walks(self) -> tuple[Callable[..., Access], Callable[..., Access]]:
        """Return the walks of the view that go along the tile's rows, and down its columns."""
        return (row_walk, column_walk) if self.view.swapped is None else (column_walk, row_walk)

    def _default_walks(self) -> tuple[Access, ...]:
        vector = min(self.vector, self.element.elements_in(VECTOR_BYTES))
        threads, (along_rows, down_columns) = prod(self.threads), self.walks
        walks = (
            along_rows("rows", "st", self.view, vector, threads),
            down_columns("columns", "ld", self.view, vector, threads),
        )
        total = sum(request_count(walk, self.threads) for walk in walks)
        return walks if 0 < total <= MAX_WALKED else ()


class ArrayDescription(NamedTuple):
    name: str
    description: Description
    alias: tuple[str, ...]  # the arrays whose memory it shares


@dataclass(frozen=True)
class MemoryDescription:
    """A memory description lists all the arrays in a kernel's shared memory."""

    name: str
    arrays: tuple[ArrayDescription, ...]
    path: Path | None
    is_ir: bool = False  # then Triton places the arrays, and reuses their memory as it can
    arch: int | None = None  # that the IR is for
    is_partial: bool = False  # some use of an array is not counted
    notes: tuple[str, ...] = ()
