"""Accesses in which a block's threads step through a whole tile."""

from swizgen.banks.access import Access
from swizgen.banks.ops import parse_op
from swizgen.layout.layout import Tile


def row_walk(name: str, op: str, tile: Tile, vector: int, threads: int) -> Access:
    """Consecutive threads take consecutive vectors of a row."""
    across = tile.cols // vector
    return _walk(name, op, tile, vector, threads, f"{{n}} / {across}", f"{{n}} % {across}")


def column_walk(name: str, op: str, tile: Tile, vector: int, threads: int) -> Access:
    """Consecutive threads take the same vector of consecutive rows."""
    return _walk(name, op, tile, vector, threads, f"{{n}} % {tile.rows}", f"{{n}} / {tile.rows}")


def _walk(name: str, op: str, tile: Tile, vector: int, threads: int, row: str, col: str) -> Access:
    """Vector `n` of the walk is at `row` and vector-column `col`."""
    count = tile.rows * (tile.cols // vector)
    n = f"(tid + {threads} * turn)"
    return Access(
        name,
        parse_op(op),
        vector * tile.dtype.bytes,
        {"row": row.format(n=n), "col": f"{col.format(n=n)} * {vector}"},
        loop={"turn": range(-(-count // threads))},
        when=f"{n} < {count}",
    )
