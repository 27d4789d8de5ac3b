"""This module reads a launch's sizes, and checks them against the kernel's."""

from math import prod

from swizgen.arch import Threads
from swizgen.arithmetic import round_up
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.sass.binary import Entry
from swizgen.sass.launch import Geometry
from swizgen.text import format_shape
from swizgen.trace.report import Sizes

_MAX_CLUSTER_BLOCKS = 16


def parse_geometry(
    entry: Entry,
    block: Sizes | None,
    grid: Sizes | None,
    block_index: Sizes,
    cluster: Sizes | None,
    shared_bytes: int | None,
) -> Geometry:
    threads, index = _parse_block(block, entry), _parse_block_index(block_index)
    blocks = _parse_cluster(cluster, entry)
    return Geometry(threads, _parse_grid(grid, index, blocks), index, blocks, shared_bytes)


def format_block(block: Threads) -> str:
    """Return a block's size without its trailing ones, as in `32x8`."""
    return format_shape(block).removesuffix("x1").removesuffix("x1")


def _parse_block(given: Sizes | None, entry: Entry) -> Threads:
    required = entry.required_block
    if given is None and required is None:
        raise InputError("the block's size is missing. Give it, such as --block 32,8.")
    with error_context("block"):
        threads = values.threads(required if given is None else given, {})
        if required and prod(required) != prod(threads):
            raise InputError(f"the kernel was compiled for {prod(required)} threads.")
        if entry.max_threads and prod(threads) > entry.max_threads:
            raise InputError(
                f"the kernel's launch bounds allow at most {entry.max_threads} threads."
            )
    return threads


def _parse_block_index(given: Sizes) -> Threads:
    with error_context("block_index"):
        x, y, z, *rest = *values.axes(given, {}), 0, 0, 0
        if len(rest) > 3 or min(x, y, z) < 0:
            raise InputError("expected X, X,Y or X,Y,Z, counting from 0.")
    return x, y, z


def _parse_cluster(given: Sizes | None, entry: Entry) -> Threads:
    if given is None:
        return entry.cluster or (1, 1, 1)
    with error_context("cluster"):
        x, y, z, *_ = *values.sizes(given, {}, most=3), 1, 1
        if entry.cluster not in (None, (x, y, z)):
            raise InputError(f"the kernel was compiled for {format_shape(entry.cluster or ())}.")
        if x * y * z > _MAX_CLUSTER_BLOCKS:
            raise InputError(f"it can have at most {_MAX_CLUSTER_BLOCKS} blocks.")
    return x, y, z


def _parse_grid(given: Sizes | None, index: Threads, cluster: Threads) -> Threads:
    """Return the grid's size, which by default is the smallest that contains the block."""
    if given is None:
        x, y, z = (round_up(at + 1, size) for at, size in zip(index, cluster, strict=True))
        return x, y, z
    with error_context("grid"):
        x, y, z, *_ = *values.sizes(given, {}, most=3), 1, 1
        if any(at >= size for at, size in zip(index, (x, y, z), strict=True)):
            raise InputError(f"it has no block {','.join(map(str, index))}.")
        if any(size % part for size, part in zip((x, y, z), cluster, strict=True)):
            raise InputError(f"it is not made of whole clusters of {format_shape(cluster)}.")
    return x, y, z
