"""What `analyze` says of each access."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import swizgen
from tests.support import EXAMPLES


def analyzed(access, **flags):
    return swizgen.analyze({"dtype": "f32", "shape": [32, 32], "access": access}, **flags)


def test_the_worst_request_has_its_warp_iteration_phase_bank_and_lanes():
    # Only the second warp's last iteration has a conflict: lanes 17 and 22, in their third phase.
    row = "warp == 1 && s == 9 && lane == 22 ? 5 : lane / 8"
    col = "warp == 1 && s == 9 && lane == 22 ? 4 : lane % 8 * 4"
    access = {"op": "st", "bytes": 16, "row": row, "col": col, "loop": {"s": [3, 9]}}
    assert analyzed(access, threads=64).to_dict()["accesses"][0]["worst"] == {
        "request": 3,
        "warp": 1,
        "loop": {"s": 9},
        "reason": None,
        "wavefronts": 5,
        "ideal": 4,
        "phase": 2,
        "bank": 4,
        "lanes": [17, 22],
        "elements": [[2, 4], [5, 4]],
    }


@settings(max_examples=40)
@given(
    st.sampled_from([("ld", 4), ("ld", 8), ("st", 16), ("atom.add", 4), ("ldmatrix.x2", 16)]),
    st.integers(0, 70),
    st.integers(1, 5),
    st.integers(1, 32),
)
def test_totals_equal_the_model_applied_to_each_request(instruction, stride, share, active):
    op, size = instruction
    index = f"(lane / {share} * {stride} + i) * {size // 4} % 1024"
    access = {"op": op, "bytes": size, "index": index, "loop": {"i": 3}, "when": f"lane < {active}"}
    requests = [
        [(lane // share * stride + i) * size % 4096 for lane in range(active)] for i in range(3)
    ]
    padded = [[address + address // 128 * 16 for address in request] for request in requests]
    expected = sum(swizgen.wavefronts(op, size, request) for request in padded)
    assert analyzed(access, layout="pad:4").wavefronts == expected


@pytest.mark.parametrize(
    ("layout", "fault"),
    [
        ("pad:1", "lane = 1, the 16-byte access at (1, 0) starts at offset 33 and is misaligned."),
        (
            "index ^ (col & 1) * 2",
            "lane = 0, the 16-byte access at (0, 0) starts at offset 0 and is split.",
        ),
    ],
)
def test_a_layout_that_breaks_one_access_names_the_lane_and_counts_the_others(layout, fault):
    vectors = {"op": "ld", "bytes": 16, "row": "lane", "col": "0"}
    analysis = analyzed([vectors, "rows"], layout=layout)
    assert analysis.accesses[0].fault.endswith(fault)
    assert [cost.wavefronts for cost in analysis.accesses] == [None, 32]
    assert (analysis.proof.bijective, analysis.proof.proved) == (True, False)


def test_a_layout_that_leaves_the_tile_is_out_of_bounds():
    report = swizgen.analyze(dtype="f32", tile="3x32", layout="index ^ 32", access="rows").to_dict()
    assert (report["in_bounds"], report["accesses"][0]["in_bounds"]) == (False, False)
    assert report["wavefronts"] is None


def test_a_layout_that_loses_data_is_not_counted():
    analysis = swizgen.analyze(EXAMPLES / "attention-96-broken.toml")
    assert [cost.wavefronts for cost in analysis.accesses] == [None, None]
    assert not analysis.conflict_free


def test_lanes_that_take_no_part_are_not_checked():
    idle = {"op": "ld", "index": "1024 / lane - 1", "when": "lane"}
    ignored = {"op": "ldmatrix.x1", "row": "lane * 4", "col": "0"}
    never = {"op": "st", "index": "-1", "when": False}
    assert [cost.requests for cost in analyzed([idle, ignored, never]).accesses] == [1, 1, 0]


@pytest.mark.parametrize(
    ("tile", "cause"), [("32x1", "rows narrower than a chunk"), ("8192x8192", "too large")]
)
def test_a_tile_that_the_default_accesses_do_not_suit_is_told_why(tile, cause):
    with pytest.raises(swizgen.InputError, match=cause):
        swizgen.analyze(dtype="f16", tile=tile, chunk=8, layout="row-major")
