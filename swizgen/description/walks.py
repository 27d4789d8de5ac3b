"""A walk is an access in which a block's threads cover the whole tile once.

Its loop variable keeps the name `turn`, because that is a key of the released JSON, under
`worst.loop`. Its rows are those of the tile's view, numbered through all outer axes.
"""

from swizgen.arch import VECTOR_BYTES, WARP
from swizgen.arithmetic import ceil_div
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.errors import InputError
from swizgen.layout.dtypes import DType
from swizgen.layout.tile import Tile

_MATRIX_ROWS = 8
_MATRIX_BYTES = 16


def row_walk(name: str, op: str, tile: Tile, vector: int, threads: int) -> Access:
    """Return an access in which consecutive threads take consecutive vectors of a row."""
    across = tile.cols // vector
    return _walk(name, op, tile, vector, threads, f"{{n}} / {across}", f"{{n}} % {across}")


def column_walk(name: str, op: str, tile: Tile, vector: int, threads: int) -> Access:
    """Return an access in which consecutive threads take the same vector of consecutive rows."""
    return _walk(name, op, tile, vector, threads, f"{{n}} % {tile.rows}", f"{{n}} / {tile.rows}")


def count_matrices(tile: Tile) -> int:
    """Return how many of ldmatrix's matrices, 8 rows of 16 bytes, fill the tile."""
    columns = tile.dtype.elements_in(_MATRIX_BYTES)
    if tile.rows % _MATRIX_ROWS or tile.cols % columns:
        raise InputError(f"matrices of {_MATRIX_ROWS}x{columns} do not fill a {tile} tile.")
    return tile.elements // (_MATRIX_ROWS * columns)


def fragment_walk(name: str, op: str, tile: Tile, threads: int) -> Access:
    """Return an access that takes matrices along bands of 16 rows, in the order of mma's A."""
    instruction, vector = parse_op(op), tile.dtype.elements_in(_MATRIX_BYTES)
    each, warps = instruction.lanes // _MATRIX_ROWS, threads // WARP
    fragments, left = divmod(count_matrices(tile), each)
    if left:
        raise InputError(
            f"{op} takes {each} matrices at a time, and there are {count_matrices(tile)}."
        )
    if tile.rows % (rows := 16 if ".m16n16." in instruction.name else _MATRIX_ROWS):
        raise InputError(f"matrices of {rows} rows do not fill a {tile} tile.")
    if not warps:
        raise InputError(f"{op} needs a whole warp, and there are {threads} threads.")
    band = _MATRIX_ROWS if tile.rows % (2 * _MATRIX_ROWS) else 2 * _MATRIX_ROWS
    across = tile.cols // vector
    fragment = f"(warp + {warps} * turn)"
    n = f"({fragment} * {instruction.lanes} + lane)"
    return Access(
        name,
        instruction,
        _MATRIX_BYTES,
        {
            "row": f"{n} / {band * across} * {band} + {n} % {band}",
            "col": f"{n} / {band} % {across} * {vector}",
        },
        loop={"turn": range(ceil_div(fragments, warps))},
        when=f"warp < {warps} && {fragment} < {fragments}",
        is_walk=True,
    )


def unit_access(name: str, unit: str, dtype: DType) -> Access:
    """Return an access by TMA or a tensor core. Only TMA fixes which way its chunks run."""
    if unit == "wgmma" and not 8 <= dtype.bits <= 32:
        raise InputError(f"wgmma reads elements of 8 to 32 bits, not {dtype.name}.")
    if unit.startswith("tcgen05") and dtype.bits > 32:
        raise InputError(f"tcgen05 reads elements of 4 to 32 bits, not {dtype.name}.")
    size = VECTOR_BYTES if unit == "tma" else dtype.bytes
    return Access(name, parse_op(unit), size, {"index": "0"})


def _walk(name: str, op: str, tile: Tile, vector: int, threads: int, row: str, col: str) -> Access:
    """Return an access whose vector `n` is in row `row`, and is number `col` in it."""
    count = tile.rows * (tile.cols // vector)
    n = f"(tid + {threads} * turn)"
    return Access(
        name,
        parse_op(op),
        tile.dtype.bytes_in(vector),
        {"row": row.format(n=n), "col": f"{col.format(n=n)} * {vector}"},
        loop={"turn": range(ceil_div(count, threads))},
        when=f"{n} < {count}",
        is_walk=True,
    )
