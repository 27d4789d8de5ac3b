"""The examples against counts from code that is independent of swizgen."""

import json

import pytest

import swizgen
from tests.support import DATA, EXAMPLES

EXPECTED = json.loads((DATA / "expected.json").read_text())


@pytest.mark.parametrize("case", EXPECTED)
def test_analyze_gives_the_independent_counts(case):
    report, expected = swizgen.analyze(EXAMPLES / f"{case}.toml").to_dict(), EXPECTED[case]
    keys = ("bijective", "wavefronts", "ideal")
    assert [report[key] for key in keys] == [expected[key] for key in keys]


@pytest.mark.parametrize("case", EXPECTED)
def test_solve_equals_the_best_known_and_proves_it(case):
    solution, expected = swizgen.solve(EXAMPLES / f"{case}.toml"), EXPECTED[case]
    assert solution.row_major.wavefronts == expected["row_major"]
    assert solution.wavefronts == expected["best_known"]
    assert (solution.optimal, solution.layout.extra_bytes) == (True, 0)
    assert (solution.clash is None) == (expected["best_known"] == expected["ideal"])
    if expected["row_major"] > expected["best_known"]:
        named = solution.proof.cute is not None
        assert named == (expected["best_single_swizzle"] == expected["best_known"])
    else:
        assert solution.layout.notation == "row-major"
