import json

import pytest

import swizgen
from swizgen.banks.report import count
from swizgen.description import describe
from swizgen.solve import layout_for
from tests.support import DATA

EXPECTED = json.loads((DATA / "cases" / "expected.json").read_text())


def totals(source=None, **flags):
    description = describe(source, **flags)
    costs = count(layout_for(description), description.requests)
    return sum(cost.wavefronts for cost in costs), sum(cost.ideal for cost in costs)


@pytest.mark.parametrize("case", EXPECTED)
def test_counts_and_the_best_swizzle_equal_an_independent_models(case):
    path, expected = DATA / "cases" / f"{case}.toml", EXPECTED[case]
    assert totals(path, layout="row-major") == (expected["row_major"], expected["ideal"])
    assert totals(path, layout="swizzled")[0] == expected["best_single_swizzle"]
    assert swizgen.prove(path, layout="swizzled").proved
    assert swizgen.prove(path).bijective == expected["bijective"]
    if describe(path).layout and expected["bijective"]:
        assert totals(path)[0] == expected["wavefronts"]


def test_row_major_is_kept_where_no_swizzle_helps():
    assert layout_for(describe(DATA / "cases" / "contiguous-float4.toml")).notation == "row-major"


@pytest.mark.parametrize(("dtype", "chunk", "pad"), [("f32", 4, 1), ("f32", 16, 4), ("f16", 16, 8)])
def test_the_best_padding_is_the_textbook_one(dtype, chunk, pad):
    description = describe(dtype=dtype, tile="64x64", chunk=chunk, layout="padded")
    assert layout_for(description).notation == f"pad:{pad}"


def test_weights_decide_between_accesses_that_clash():
    def chosen(*weights):
        strides = zip((2, 256), weights, strict=True)
        accesses = [{"op": "ld", "index": f"lane * {s}", "weight": w} for s, w in strides]
        return layout_for(describe({"dtype": "f32", "shape": 8192, "access": accesses})).notation

    assert (chosen(1, 0), chosen(0, 1)) == ("Swizzle<1,0,5>", "Swizzle<5,0,8>")


def test_a_tile_too_large_to_walk_needs_a_layout():
    with pytest.raises(swizgen.InputError, match="Give a layout"):
        layout_for(describe(dtype="f32", tile="8192x8192"))
