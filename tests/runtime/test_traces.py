"""These compare `trace` with Nsight Compute and with the recorder, on the same cubins."""

import pytest

import swizgen
from swizgen.runtime.device import current_device
from tests import recorded
from tests.dependent import DEPENDENT, THREADS
from tests.divergence import generate_divergent_kernel
from tests.profiler import make_job, profile_jobs
from tests.traces import CASES, FIXABLE, count_total, load_case, paste_macros, program

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _needs_hopper_and_nvdisasm():
    if current_device().arch.number != 90:
        pytest.skip("these are compiled for sm_90a")
    try:
        load_case("sorts.cu bitonic")
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))


def assert_counts_agree(kernels):
    measured = profile_jobs([make_job(*each) for each in kernels.values()])
    counted = {name: count_total(*each) for name, each in kernels.items()}
    assert counted == {name: each[0] for name, each in zip(kernels, measured, strict=True)}


def test_every_kernels_total_equals_nsight_computes():
    assert_counts_agree({case: (load_case(case), CASES[case]) for case in CASES})


@pytest.mark.parametrize(
    "seeds", [range(first, first + 20) for first in range(0, 100, 20)], ids=str
)
def test_lanes_diverge_and_reconverge_as_in_the_hardware(tmp_path, seeds):
    (tmp_path / "k.cu").write_text("".join(map(generate_divergent_kernel, seeds)))
    launch, built = {"block": [80], "args": {"n": 5}}, program(tmp_path / "k.cu")
    assert_counts_agree({seed: (built.load_kernel(f"divergent{seed}"), launch) for seed in seeds})


@pytest.mark.parametrize("name", FIXABLE)
def test_the_pasted_layout_removes_the_excess_and_changes_no_result(name, tmp_path):
    path, launch = FIXABLE[name]
    kernels = [program(each).load_kernel(name) for each in (path, paste_macros(name, tmp_path))]
    before, after = profile_jobs([make_job(kernel, launch) for kernel in kernels])
    assert before[0] > before[1] >= after[0] == after[1]
    assert before[2] == after[2]


def test_requests_that_depend_on_data_are_those_that_the_gpu_makes(tmp_path):
    kernels = {name: load_case(f"memory.cu {name}") for name in DEPENDENT}
    jobs = [recorded.make_job(kernels[x], [THREADS], *DEPENDENT[x][:2], [2]) for x in DEPENDENT]
    captured = recorded.record_jobs(jobs, tmp_path)
    for name, kernel in kernels.items():
        log, differing = recorded.compare(kernel, captured[name], DEPENDENT[name][1])
        assert log.executed and (log.unknown, [x.location for x in differing]) == ({}, []), name
