"""Address instructions, as they decide between swizzles with equal wavefronts."""

import pytest

import swizgen


def two_rows(step):
    """Each half of a warp reads every other float of one of two rows, and a loop moves along."""
    col = f"lane % 8 * 2 ^ i * {step}"
    return {"op": "ld", "bytes": 4, "row": "lane / 16", "col": col, "loop": {"i": 2}}


def addresses(layout, step):
    """Count the iterations' patterns from the offsets alone."""
    lanes = [(lane // 16, lane % 8 * 2) for lane in range(32)]
    iterations = ([layout.offset(row, col ^ i * step) for row, col in lanes] for i in range(2))
    return len({tuple(int(x - each[0]) for x in each) for each in iterations})


@pytest.mark.parametrize(("step", "other"), [(1, "Swizzle<1,0,5>"), (16, "Swizzle<1,4,1>")])
def test_the_swizzle_keeps_off_the_bit_that_a_loop_steps(step, other):
    flags = {"dtype": "f32", "tile": "2x32", "access": [two_rows(step)]}
    solution, passed_over = swizgen.solve(**flags), swizgen.analyze(**flags, layout=other)
    assert solution.conflict_free and passed_over.wavefronts == 2
    assert (addresses(solution.layout, step), addresses(passed_over.layout, step)) == (1, 2)
