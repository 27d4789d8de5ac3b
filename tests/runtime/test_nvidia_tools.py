"""The C++ launch functions, under compute-sanitizer and Nsight Compute."""

import csv

import pytest

import swizgen
from tests.support import CALLS, KERNELS, ROOT, profiled, run, tool

pytestmark = pytest.mark.gpu


def harness(folder, source, kernels, macro):
    """Return the compiled program, and what swizgen predicts for each kernel in it."""
    predictions = {
        name: swizgen.emit(**flags, name=name, out=folder).to_dict()
        for name, flags in kernels.items()
    }
    includes = "".join(f'#include "{name}.cu"\n' for name in kernels)
    (folder / "kernels.inc").write_text(f"{includes}#define {macro}\n")
    path = ROOT / "tests" / "runtime" / source
    run(tool("nvcc"), "-arch=native", "-O2", "-I.", path, "-o", "harness", cwd=folder)
    return folder / "harness", predictions


@pytest.fixture(scope="module", params=["transposes", "calls"])
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "calls":
        runs = " ".join(f"{flags['kernel']}_RUN({name})" for name, flags in CALLS.items())
        return harness(folder, "calls.cu", CALLS, f"RUN_ALL {runs}")
    kernels = {name: {"kernel": "transpose", **flags} for name, flags in KERNELS.items()}
    runs = " ".join(f"X({name})" for name in kernels)
    return harness(folder, "harness.cu", kernels, f"FOR_EACH_KERNEL(X) {runs}")


def test_the_cpp_launch_functions_give_the_right_result(built):
    assert run(built[0], "--long-grid").count(" ok\n") == len(built[1])


@pytest.mark.parametrize(
    ("check", "summary"), [("memcheck", ": 0 errors"), ("racecheck", ": 0 hazards")]
)
def test_compute_sanitizer_is_clean(built, check, summary):
    output = run(tool("compute-sanitizer"), "--tool", check, "--error-exitcode=1", built[0])
    assert output.count(" ok\n") == len(built[1])
    assert summary in output


def test_nsight_compute_counts_what_was_predicted_and_no_excess_when_swizzled(built):
    program, predictions = built
    metrics = ["memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"]
    output = profiled(metrics, "--page=raw", program, "--one-block")
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    launches = [row for row in rows if row["Kernel Name"]]
    measured = {}
    for row in launches:  # a sum has two, and each is one block
        name = max((each for each in predictions if row["Kernel Name"].startswith(each)), key=len)
        measured[name] = wavefronts, ideal = [int(row[m].replace(",", "")) for m in metrics]
        assert wavefronts == predictions[name]["wavefronts"], row["Kernel Name"]
        assert wavefronts == ideal or not name.endswith("swizzled"), row["Kernel Name"]
    assert measured.keys() == predictions.keys(), output
