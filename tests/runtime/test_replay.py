"""Measured cycles against predicted wavefronts. Both are counts, so no test here is of a speed."""

import pytest

import swizgen
from swizgen.validation import layouts
from tests.support import EXAMPLES, MATRIX_EXAMPLES, TIMED_FORMS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "path", sorted({*EXAMPLES.glob("*.toml")} - {*MATRIX_EXAMPLES}), ids=lambda path: path.stem
)
def test_each_array_is_read_back_and_timed_at_any_rank_and_along_any_axis(path):
    verification, solution = swizgen.verify(path), swizgen.solve(path)
    arrays = getattr(solution, "arrays", [solution])
    assert verification.passed and len(verification.checks) == len(arrays)
    timings = [x for each in verification.replays if each.when == "after" for x in each.accesses]
    counted = [x for each in arrays for x in each.accesses if x.op[:2] in ("ld", "st")]
    whole = [x for x in timings if x.compared == x.requests > 0]
    assert whole and {(x.name, x.predicted) for x in whole} <= {
        (x.name, x.wavefronts) for x in counted
    }


@pytest.mark.parametrize("path", MATRIX_EXAMPLES, ids=lambda path: path.stem)
def test_every_example_agrees_before_and_after_solving(path):
    analysis, solution = swizgen.analyze(path), swizgen.solve(path)
    if not analysis.proof.proved:
        analysis = swizgen.analyze(path, layout="row-major")
    verification = swizgen.verify(path, **({"layout": "swizzled"} if "broken" in path.stem else {}))
    assert verification.passed
    assert [each.when for each in verification.replays] == ["before", "after"]
    for side, counted in zip(verification.replays, (analysis, solution), strict=True):
        assert any(timing.compared for timing in side.accesses)
        for timing, cost in zip(side.accesses, counted.accesses, strict=True):
            if not timing.not_comparable:
                assert timing.measured == pytest.approx(cost.wavefronts, rel=0.1)


@pytest.mark.parametrize(("op", "size"), TIMED_FORMS)
def test_every_instruction_agrees_at_every_degree_of_conflict(op, size):
    access = {"op": op, "bytes": size, "index": f"lane / share * stride * {size}"}
    access["loop"] = {"stride": [1, 2, 3, 4, 8, 16, 32], "share": [1, 2, 4]}
    verification = swizgen.verify(dtype="u8", tile=16384, layout="row-major", access=access)
    assert [
        (each.accesses[0].compared, each.accesses[0].agrees) for each in verification.replays
    ] == [(21, True)] * 2


def test_other_requests_are_marked_and_not_compared():
    some = {"op": "ld", "index": "lane", "loop": {"i": 3}, "when": "lane < 16 * i"}
    verification = swizgen.verify(dtype="f32", tile="32x32", access=["fill", "rows:atom.add", some])
    timings = verification.replays[0].accesses
    assert all(timing.not_comparable for timing in timings)
    assert [(each.compared, each.agrees) for each in timings] == [(0, None), (0, None), (1, True)]


def test_a_wrong_prediction_fails(monkeypatch):
    true = layouts.request_wavefronts
    monkeypatch.setattr(layouts, "request_wavefronts", lambda *arguments: true(*arguments) + 1)
    assert not swizgen.verify(dtype="f32", tile="32x32").passed
