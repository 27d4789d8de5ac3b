"""Every kernel of the matmul with every split, whether or not the cost model would choose it."""

import re
import sys

import pytest

from swizgen.runtime.device import current_device
from tests.runtime.candidates import plan_of, run_every_candidate
from tests.support import ROOT, run, tool

pytestmark = pytest.mark.gpu

KERNELS = [
    pytest.param(dtype, spec, id=name, marks=pytest.mark.xdist_group(name))
    for dtype in ("f32", "bf16", "f16")
    for spec in plan_of(dtype).call.launches[:-1]
    for name in [f"{dtype}_{spec.kernel}"]
]


@pytest.fixture(autouse=True)
def _needs_its_architecture(spec):
    number = current_device().arch.number
    if number < spec.min_arch or (spec.sm_90a and number != 90):
        pytest.skip(f"sm_{number} cannot run it")


@pytest.mark.parametrize(("dtype", "spec"), KERNELS)
def test_every_split_is_exact(dtype, spec):
    ran = run_every_candidate(dtype, spec.kernel)
    assert ran[0]["adapts_width"] or any(each["parts"] > 4 for each in ran)
    if spec.cluster_dims and current_device().arch.number >= 90:
        sizes = {1, 2, 4} if spec.kernel == "wgmma_swapped_32x256" else {1, 2, 4, 8}
        assert {each["cluster_k"] for each in ran} >= sizes


@pytest.mark.parametrize(("dtype", "spec"), [x for x in KERNELS if "f16_wgmma" in x.id])
def test_every_size_of_block_tile_is_exact(dtype, spec):
    [traits] = [
        row
        for row in plan_of(dtype).call.search.tables["kernel"]
        if plan_of(dtype).call.launches[row["kernel"] - 1].kernel == spec.kernel
    ]
    if traits["adapts_height"]:
        sizes = range(16, traits["max_height"] + 1, 16)
        ran = run_every_candidate(dtype, spec.kernel, [(1, m - 8, 64, 72, 1) for m in sizes])
        assert {each["height"] for each in ran} == set(sizes)
    else:
        sizes = range(64, traits["max_width"] + 1, 64)
        problems = [(1, 520, n - 8, 72, spec.cluster) for n in sizes]
        assert {x["width"] for x in run_every_candidate(dtype, spec.kernel, problems)} == set(sizes)


@pytest.mark.parametrize(("dtype", "spec"), [x for x in KERNELS if "bf16_wgmma_swapped_32" in x.id])
def test_no_block_exits_while_its_cluster_still_signals_it(dtype, spec):
    """Thousands of short blocks come and go, while memory is saturated."""
    ran = run_every_candidate(dtype, spec.kernel, [(20, 4, 14168, 352, 132)], 3000, [(0, 1)])
    assert any(each["cluster_m"] * each["cluster_n"] > 1 for each in ran)


@pytest.mark.parametrize("check", ["memcheck", "racecheck"])
@pytest.mark.parametrize(("dtype", "spec"), [x for x in KERNELS if not x.id.startswith("f16")])
def test_compute_sanitizer_is_clean(dtype, spec, check):
    command = sys.executable, "-m", "tests.runtime.candidates", dtype, spec.kernel
    output = run(
        tool("compute-sanitizer"), "--tool", check, "--error-exitcode=1", *command, cwd=ROOT
    )
    assert re.search(r"(?m)^[1-9]\d* ran", output) and re.search(": 0 (errors|hazards)", output)
