"""No layout in the family named beats one called optimal, on tiles and accesses of any kind."""

from contextlib import suppress

import pytest
from hypothesis import Phase, example, given, reject, settings
from hypothesis import strategies as st

import swizgen
from swizgen.banks.report import weighted_wavefronts

FLAT_FILL = {"op": "st", "bytes": 16, "index": "4 * (lane + 32 * i)", "loop": {"i": 33}}
RIVALS = [f"pad:{pad}" for pad in (0, 1, 2, 4, 6, 12, 14)]
RIVALS += ["column-major", "slabs:4", "Swizzle<1,2,3>", "Swizzle<3,2,3>", "Swizzle<5,0,5>"]


def load(row, col, size=4, **keys):
    return {"op": "ld", "bytes": size, "row": row, "col": col, **keys}


def floats(shape, *accesses, **keys):
    return {"dtype": "f32", "shape": shape, "access": list(accesses), **keys}


@st.composite
def tiles(draw):
    rows, cols = draw(st.sampled_from([8, 32, 24])), draw(st.sampled_from([8, 30, 32, 33, 34]))
    accesses = []
    for number in range(draw(st.integers(1, 3))):
        vector, a, b = (draw(st.sampled_from(x)) for x in ([1, 1, 2, 4], range(1, 9), range(1, 9)))
        row = draw(st.sampled_from([f"lane / {a}", f"lane * {a}", f"lane % {a} * 2"]))
        access = load(f"({row}) % {rows}", f"lane % {b} % {cols // vector} * {vector}", 4 * vector)
        if draw(st.integers(0, 4)) == 0:
            index = f"lane * {a} % {rows * cols // vector} * {vector}"
            access = {"op": "st", "bytes": 4 * vector, "index": index}
        accesses.append(access | {"name": f"a{number}", "weight": draw(st.sampled_from([1, 2, 0]))})
    return floats([rows, cols], *accesses, extra_memory=draw(st.booleans()))


@settings(max_examples=25, phases=[Phase.explicit, Phase.generate])
@given(tiles())
@example(floats([128, 33], FLAT_FILL, load("lane", "0"), load("lane * 8 % 128", "0")))
@example(floats([32, 32], {"preset": "fill", "weight": 0}, load("lane", "0")))
@example(floats([32, 34], load("lane % 5 * 2", "lane % 8 * 4", 16), extra_memory=True))
@example(
    floats([32, 32], load("0", "lane % 8 * 4", 16), load("lane / 3", "0"), load("lane / 5", "lane"))
)
def test_no_rival_beats_a_bound_or_an_optimal_answer(tile):
    try:
        solution = swizgen.solve(tile)
    except swizgen.InputError:
        reject()
    assert solution.lower_bound <= solution.wavefronts
    assert solution.padding is None or solution.padding.proof.proved
    for layout in RIVALS:
        with suppress(swizgen.InputError):
            rival = swizgen.analyze(tile, layout=layout)
            if rival.proof.proved:
                assert rival.wavefronts >= solution.lower_bound
                if solution.optimal and is_in(solution.family, tile, rival):
                    assert weighted_wavefronts(rival.accesses) >= weighted_wavefronts(
                        solution.accesses
                    ), layout


def is_in(family, tile, rival):
    notation = rival.layout.notation
    if "whole" in family and not swizgen.prove(tile, layout=notation).proved:
        return False
    if family.startswith("any layout") or notation.startswith(("row-major", "Swizzle")):
        return True
    return (
        "padding" in family
        if "pad" in notation
        else "slabs" in family and not rival.layout.extra_bytes
    )


def test_a_clash_is_not_one_that_the_padding_allowed_would_free():
    sparse = load("lane / 3", "lane % 3 * 4", 16)
    others = [
        load("lane % 5", "(31 - lane + j) % 8 * 4", 16, loop={"j": 4}),
        load("(lane / 8 + i) % 32", "(lane + j) % 8 * 4", 16, loop={"i": 8, "j": 4}),
    ]
    assert swizgen.solve(floats([32, 32], sparse, extra_memory=True)).conflict_free
    clash = swizgen.solve(floats([32, 32], sparse, *others, extra_memory=True)).clash
    assert clash.accesses != ("access 1",)


@pytest.mark.parametrize(
    ("tile", "notation"),
    [
        (floats([32, 34], load("2 * (lane / 8)", "lane % 8 * 4", 16)), "pad:2"),
        ({"dtype": "c128", "shape": 1536, "access": "rows"}, "pad:1"),
        ({"dtype": "u8", "shape": 256, "chunk": 256, "access": "rows:8"}, "pad:256"),
    ],
)
def test_padding_is_the_least_that_keeps_the_chunks_whole(tile, notation):
    proof = swizgen.prove(tile | {"layout": "padded"})
    assert (proof.proved, proof.layout.notation) == (True, notation)
