"""Every form of macro can be parsed again, so that a second layout can be composed with it."""

from math import prod

import pytest

from swizgen.layout.notation import parse_layout
from swizgen.layout.tile import Tile
from swizgen.trace.arrays import SharedArray
from swizgen.trace.macros import Macro, compose_with_macro, format_macro

ARRAYS = {
    "matrix": (SharedArray("a", 0, "float", 4, (16, 24), "a"), (16, 24)),
    "stages": (SharedArray("a", 0, "float", 4, (3, 16, 32), "a"), (16, 32)),
    "cube": (SharedArray("a", 0, "float", 4, (2, 8, 32), "a"), (2, 8, 32)),
    "member": (SharedArray("s.row", 0, "float", 4, (16, 32), "s.row"), (16, 32)),
    "dynamic": (SharedArray("a", 0, "float", 4, None, "a"), (512,)),
    "given": (SharedArray("a", 64, "float", 4, (2, 16, 32), "raw", 64), (16, 32)),
}


@pytest.mark.parametrize("first", ["Swizzle<2,0,5>", "column-major"])
@pytest.mark.parametrize("form", ARRAYS)
def test_the_composition_is_the_one_layout_after_the_other(form, first):
    array, dims = ARRAYS[form]
    tile = Tile(array.dtype, (prod(dims[:-1]), dims[-1]))
    first, second = (parse_layout(text, tile, {}) for text in (first, "Swizzle<1,2,4>"))
    definition = format_macro("m", array, dims, first).removeprefix("#define m")
    both = compose_with_macro(Macro("m", True, definition), array, dims, second)
    assert (both.offsets() == second.offsets().ravel()[first.offsets()]).all()


@pytest.mark.parametrize(
    "definition",
    [
        "(byte) ((char*)&a + ((byte) ^ (((byte) >> 5) & 0xc)))",  # as 0.1 wrote it, with no type
        "(i) a[(((i) - ((i) & 3)) ^ ((((i) - ((i) & 3)) >> 5) & 0xc)) + ((i) & 3)]",
    ],
)
def test_an_address_and_a_macro_that_keeps_runs_are_read_too(definition):
    array = SharedArray("a", 0, None, 1, (512,), "a")
    first, second = (
        parse_layout(x, Tile(array.dtype, (1, 512)), {})
        for x in ("Swizzle<2,2,5>", "Swizzle<1,2,4>")
    )
    both = compose_with_macro(Macro("m", True, definition), array, (512,), second)
    assert (both.offsets() == second.offsets().ravel()[first.offsets()]).all()
