"""In Gluon, an element of a matrix belongs to the thread whose register holds it."""

from types import SimpleNamespace

import numpy as np
import pytest

import swizgen
from swizgen.fix.footprints import Comparison, _BlockAccess, find_holders
from swizgen.fix.search import Search
from tests.fix.support import KERNELS, copy_kernel

LANES = np.arange(32, dtype=np.int32)


def make_log(op, rows):
    """Return a log in which each lane stores a row, and then names one of `rows` for ldmatrix."""
    store = _BlockAccess(True, 16, "", (LANES * 16).tobytes())
    load = _BlockAccess(False, 16, op, (rows * 16).tobytes())
    access = SimpleNamespace(op=op, bytes=16, model=SimpleNamespace(matrix=True))
    return SimpleNamespace(accesses=[access], executed=[0], intervals={0: [store], 1: [load]})


@pytest.mark.parametrize(
    ("op", "rows", "is_same"),
    [
        ("ldmatrix.x4", LANES ^ 8, True),  # the matrices go to other registers
        ("ldmatrix.x4", LANES ^ 1, False),
        ("ldmatrix.x4.trans", LANES ^ 1, True),  # the halves of each register are swapped
        ("ldmatrix.x4.trans", LANES ^ 2, False),
        ("ldmatrix.x4.trans", LANES & 15, False),
    ],
)
def test_rows_may_change_lanes_only_if_each_thread_gets_the_same_elements(op, rows, is_same):
    logs = make_log(op, LANES), make_log(op, rows)
    assert Comparison(*logs, by_fragment=True).has_same_dataflow() == is_same
    assert not Comparison(*logs, by_fragment=False).has_same_dataflow()


def test_the_holders_are_those_of_the_ptx_manual():
    thread, offsets = np.array(32 + 8 + 3), np.arange(0, 16, 2)  # row 3 of the second matrix
    assert [*find_holders(thread, offsets, False) - 32] == [12, 12, 13, 13, 14, 14, 15, 15]
    assert [*find_holders(thread, offsets, True) - 32] == [1, 5, 9, 13, 17, 21, 25, 29]


def test_an_operand_of_mma_gets_a_layout_with_no_conflicts():
    pytest.importorskip("triton")
    args = {"src": "*fp16", "dst": "*fp16", "L": "SwizzledSharedLayout(1, 1, 1, [1, 0])"}
    fix = swizgen.fix(KERNELS / "gluon_operand.py", args=args, arch="sm_120", no_gpu=True)
    assert fix.before > fix.after == fix.ideal


def test_a_layout_that_the_file_passes_is_not_tried_beside_the_argument(monkeypatch):
    pytest.importorskip("triton")
    layout, tried = "SwizzledSharedLayout(1, 1, 1, [1, 0])", []
    launcher = f"\n\ndef launch(a, b):\n    k[(1,)](a, b, gl.{layout})\n"
    (path := copy_kernel("gluon_operand.py")).write_text(path.read_text() + launcher)
    monkeypatch.setattr(Search, "find_best", lambda search: tried.extend(search._queues))
    swizgen.fix(path, args={"src": "*fp16", "dst": "*fp16", "L": layout}, no_gpu=True)
    [target] = tried
    assert all(each.arguments and not each.edits for each in target.candidates)
