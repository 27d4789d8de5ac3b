import gzip
import json

import numpy as np
import pytest

from swizgen import InputError, wavefronts
from tests.support import DATA


def test_every_request_recorded_on_an_h100_is_reproduced():
    with gzip.open(DATA / "h100-wavefronts.jsonl.gz") as lines:
        recorded = [json.loads(line) for line in lines]
    wrong = [
        r for r in recorded if wavefronts(r["op"], r["bytes"], r["addresses"]) != r["wavefronts"]
    ]
    assert (len(recorded), wrong) == (3482, [])


def test_missing_lanes_are_inactive_and_cost_nothing():
    assert wavefronts("st", 16, range(0, 128, 16)) == 1
    assert wavefronts("ld", 4, [None] * 32) == 0


def test_numpy_addresses_and_any_letter_case_will_do():
    assert wavefronts("LD", np.int64(4), np.arange(32) * 8) == 2


def test_lanes_that_a_matrix_load_ignores_are_not_checked():
    assert wavefronts("ldmatrix.x1", 16, [*range(0, 128, 16), *[3] * 24]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ldmatrix.x3", 16, [0]), "Did you mean"),
        (("ld", 3, [0]), "not 3"),
        (("ld", 8, [0, 4]), "lane 1: address 4 is not aligned"),
        (("ld", 4, [-4]), "lane 0"),
        (("ld", 4, [0.5]), "lane 0"),
        (("ld", 4, [0] * 33), "32 lanes"),
    ],
)
def test_impossible_requests_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        wavefronts(*arguments)
