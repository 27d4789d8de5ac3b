"""The orders in which a tile's elements may lie before a linear map is applied."""

from collections.abc import Iterator
from dataclasses import dataclass

from swizgen.arch import LINE
from swizgen.arithmetic import ceil_log2, is_power_of_two, round_up
from swizgen.layout.layout import MAX_BYTES, Layout, Tile, padded, slabs
from swizgen.layout.swizzle import OFFSET_BITS

# Address instructions: a multiply-add; or two of them, a shift and a mask.
_PITCHED, _SLABBED = 1, 4


@dataclass(frozen=True)
class Placement:
    layout: Layout
    instructions: int
    novel: bool  # it is no linear map of an earlier one, so it may allow fewer wavefronts
    span: int = OFFSET_BITS  # how many low bits of its offsets a map may read and move


def placements(tile: Tile, vector: int, flat: bool, allowance: int) -> Iterator[Placement]:
    """Those that keep `vector` elements of a row whole, the likeliest first.

    Vectors that are `flat`, running across the ends of rows, leave only row-major.
    """
    if tile.cols % vector == 0 or tile.rows == 1:
        yield Placement(padded(tile, 0), _PITCHED, novel=True)
    if flat or tile.rows == 1:
        return
    widest = min(tile.cols & -tile.cols, tile.cols // 2)
    widths = [1 << k for k in reversed(range(ceil_log2(vector), widest.bit_length()))]
    for columns in dict.fromkeys([*widths[:1], *widths[-1:], *widths]):
        linear = is_power_of_two(tile.rows) and (is_power_of_two(tile.cols) or columns < widest)
        yield Placement(slabs(tile, columns), _SLABBED if columns > 1 else _PITCHED, not linear)
    longest = max(tile.dtype.elements_in(LINE), vector)
    pitches = {
        round_up(tile.cols, 1 << k) for k in range(ceil_log2(vector), ceil_log2(longest) + 1)
    }
    for pad in sorted(pitch - tile.cols for pitch in pitches - {tile.cols}):
        if tile.dtype.bytes_in(pad * tile.rows) <= min(allowance, MAX_BYTES - tile.bytes):
            yield Placement(padded(tile, pad), _PITCHED, novel=True)
