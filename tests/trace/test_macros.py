"""Every form of macro is read back, so that a second layout can go on top of the first."""

from math import prod

import pytest

from swizgen.layout.layout import Tile
from swizgen.layout.notation import parse_layout
from swizgen.tracer.arrays import Shared
from swizgen.tracer.macro import macro_for
from swizgen.tracer.pasted import Macro, on_top

ARRAYS = {
    "matrix": (Shared("a", 0, "float", 4, (16, 24), "a"), (16, 24)),
    "stages": (Shared("a", 0, "float", 4, (3, 16, 32), "a"), (16, 32)),
    "cube": (Shared("a", 0, "float", 4, (2, 8, 32), "a"), (2, 8, 32)),
    "member": (Shared("s.row", 0, "float", 4, (16, 32), "s.row"), (16, 32)),
    "dynamic": (Shared("a", 0, "float", 4, None, "a"), (512,)),
    "given": (Shared("a", 64, "float", 4, (2, 16, 32), "raw", 64), (16, 32)),
    "bytes": (Shared("a", 0, None, 1, (512,), "a"), (512,)),
}


@pytest.mark.parametrize("first", ["Swizzle<2,0,5>", "column-major"])
@pytest.mark.parametrize("form", ARRAYS)
def test_the_composition_is_the_one_layout_after_the_other(form, first):
    array, sides = ARRAYS[form]
    tile = Tile(array.dtype, prod(sides[:-1]), sides[-1])
    first, second = (parse_layout(text, tile, {}) for text in (first, "Swizzle<1,2,4>"))
    definition = macro_for("m", array, sides, first).removeprefix("#define m")
    both = on_top(Macro("m", True, definition), array, sides, second)
    assert (both.offsets() == second.offsets().ravel()[first.offsets()]).all()
