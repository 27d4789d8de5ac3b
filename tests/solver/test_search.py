"""What the solver chooses on tiles too large for brute force, and what it claims of it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import swizgen
from tests.support import EXAMPLES


def loads(*indices, **keys):
    return [{"op": "ld", "index": index, **keys} for index in indices]


@pytest.mark.parametrize("rows", [48, 64])
@pytest.mark.parametrize("width", [16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256])
def test_any_head_width_gets_one_swizzle_and_no_conflict(rows, width):
    solution = swizgen.solve(dtype="f16", tile=(rows, width), access="fill,ldmatrix", threads=128)
    assert solution.wavefronts == solution.ideal == 2 * rows * width * 2 // 128
    assert (solution.optimal, solution.family, solution.clash) == (True, "any layout", None)
    assert solution.proof.cute and solution.layout.bytes == rows * width * 2


@pytest.mark.parametrize(("width", "mode"), [(16, 32), (32, 64), (64, 128)])
def test_a_tma_mode_is_preferred_among_equals(width, mode):
    assert swizgen.solve(dtype="f16", tile=(64, width), access="fill,ldmatrix").proof.tma == mode


def test_an_odd_pitch_needs_no_swizzle():
    assert swizgen.solve(dtype="f32", tile="32x33").layout.notation == "row-major"


def test_slabs_reach_the_ideal_where_rows_cannot():
    solution = swizgen.solve(dtype="f16", tile="30x30")
    assert solution.layout.notation == "slabs:2"
    assert solution.wavefronts == solution.ideal < solution.row_major.wavefronts


def test_two_shifts_are_used_where_one_is_not_enough_and_no_more():
    solution = swizgen.solve(EXAMPLES / "rows-columns-blocks.toml")
    assert (solution.conflict_free, len(solution.layout.swizzle.xor_terms)) == (True, 2)


def test_weights_decide_between_accesses_that_clash():
    def costs(*weights):
        accesses = zip(loads("lane * 16", "lane * 5", "lane * 7"), weights, strict=True)
        tile = {"dtype": "f32", "shape": 512, "access": [a | {"weight": w} for a, w in accesses]}
        return [access.wavefronts for access in swizgen.solve(tile).accesses]

    assert costs(10, 1, 1)[0] == 1 < costs(0.01, 1, 1)[0]
    assert costs(0, 1, 1) == [16, 1, 1]


@pytest.mark.parametrize(("dtype", "chunk", "pad"), [("f32", 4, 1), ("f32", 16, 4), ("f16", 16, 8)])
def test_the_best_padding_is_the_textbook_one_and_is_not_chosen(dtype, chunk, pad):
    solution = swizgen.solve(dtype=dtype, tile="64x64", chunk=chunk, extra_memory="any")
    padding = solution.to_dict()["padding"]
    assert (padding["notation"], padding["extra_bytes"]) == (f"pad:{pad}", 64 * chunk)
    assert (solution.wavefronts, solution.layout.extra_bytes) == (padding["wavefronts"], 0)


@pytest.mark.parametrize("flags", [{"tile": "48x48"}, {"tile": "20x36", "chunk": 8}])
def test_no_padding_beats_the_one_shown(flags):
    step = flags.get("chunk", 4) // 4
    each = {
        pad: swizgen.analyze(dtype="f32", layout=f"pad:{pad}", **flags).wavefronts
        for pad in range(step, 33, step)
    }
    shown = swizgen.solve(dtype="f32", **flags).padding
    assert shown.layout.notation == f"pad:{min(each, key=each.get)}"


def test_padding_is_chosen_only_within_the_memory_allowed():
    flags = {"dtype": "u8", "tile": "33x33"}
    none, some = swizgen.solve(**flags), swizgen.solve(**flags, extra_memory="any")
    assert none.layout.extra_bytes == 0 < some.layout.extra_bytes
    assert some.wavefronts == some.ideal < none.wavefronts
    less = some.layout.extra_bytes - 1
    assert swizgen.solve(**flags, extra_memory=less).layout.extra_bytes <= less


def test_rows_that_misalign_the_vectors_ask_for_memory():
    access = {"op": "ld", "bytes": 16, "row": "lane", "col": "0"}
    tile = {"dtype": "f32", "shape": [32, 30], "access": access}
    with pytest.raises(swizgen.InputError, match=r"pad:2: .* --extra-memory 256"):
        swizgen.solve(tile)
    assert swizgen.solve(tile, extra_memory=256).conflict_free


def test_vectors_may_run_across_the_ends_of_rows():
    fill = {"op": "st", "bytes": 16, "index": "4 * (lane + 32 * i)", "loop": {"i": 7}}
    column = {"op": "ld", "bytes": 4, "row": "lane", "col": "0"}
    solution = swizgen.solve({"dtype": "f32", "shape": [32, 30], "access": [fill, column]})
    vectors = solution.layout.offsets().reshape(-1, 4)
    assert (vectors[:, 0] % 4 == 0).all() and (np.diff(vectors) == 1).all()
    assert solution.padding is None


def test_a_search_that_was_cut_short_claims_nothing():
    scattered = loads("(tid + 32 * i) * (tid + 32 * i) * 2654435761u >> 20", loop={"i": 200})
    tile = {"dtype": "f32", "shape": [64, 64], "access": scattered}
    solution = swizgen.solve(tile)
    assert not (solution.optimal or solution.clash.proved)
    assert solution.lower_bound < solution.wavefronts <= solution.row_major.wavefronts
    assert swizgen.solve(tile).to_dict() == solution.to_dict()


def test_phases_left_out_of_the_bounds_still_count(monkeypatch):
    monkeypatch.setattr("swizgen.solver.cost.MAX_PAIRED", 1)
    access = loads("i < 3 ? lane : lane * 2", loop={"i": 4})
    assert swizgen.solve({"dtype": "f32", "shape": 64, "access": access}).conflict_free


def test_a_tile_too_large_to_walk_needs_a_layout():
    with pytest.raises(swizgen.InputError, match="Give a layout"):
        swizgen.solve(dtype="f32", tile="8192x8192")


@settings(max_examples=30)
@given(
    st.sampled_from(["u4", "u8", "f16", "f32", "f64"]),
    st.integers(1, 40),
    st.integers(1, 20),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([0, 0, 200]),
)
def test_any_answer_is_a_permutation_and_reads_back_from_its_notation(
    dtype, rows, across, vector, extra
):
    size = max(int(dtype[1:]) // 8, 1) * vector
    elements = size * 8 // int(dtype[1:])
    flags = {"dtype": dtype, "tile": (rows, across * elements), "chunk": size}
    solution = swizgen.solve(**flags, extra_memory=extra)
    chunks = solution.layout.offsets().reshape(-1, elements)
    assert len(np.unique(chunks)) == chunks.size and chunks.max() < solution.layout.size
    assert (chunks[:, 0] % elements == 0).all() and (np.diff(chunks) == 1).all()
    assert solution.layout.extra_bytes <= extra
    assert solution.lower_bound <= solution.wavefronts <= solution.row_major.wavefronts

    again = swizgen.analyze(**flags, layout=solution.layout.notation)
    assert again.to_dict()["layout"] == solution.to_dict()["layout"]
    assert again.wavefronts == solution.wavefronts
