"""The C++ launch functions, under compute-sanitizer and Nsight Compute."""

import csv
import subprocess

import pytest

import swizgen
from tests.support import KERNELS, ROOT, run, tool

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The harness, and what swizgen predicts for each kernel in it."""
    folder = tmp_path_factory.mktemp("harness")
    predictions = [
        swizgen.emit(kernel="transpose", name=name, out=folder, **flags).to_dict()
        for name, flags in KERNELS.items()
    ]
    includes = "".join(f'#include "{name}.cu"\n' for name in KERNELS)
    calls = " ".join(f"X({name})" for name in KERNELS)
    (folder / "kernels.inc").write_text(f"{includes}#define FOR_EACH_KERNEL(X) {calls}\n")
    source = ROOT / "tests" / "gpu" / "harness.cu"
    run(tool("nvcc"), "-arch=native", "-O2", "-I.", source, "-o", "harness", cwd=folder)
    return folder / "harness", dict(zip(KERNELS, predictions, strict=True))


def test_the_cpp_launch_functions_transpose(built):
    assert run(built[0], "--long-grid").count(" ok\n") == len(KERNELS)


@pytest.mark.parametrize(
    ("check", "summary"), [("memcheck", ": 0 errors"), ("racecheck", ": 0 hazards")]
)
def test_compute_sanitizer_is_clean(built, check, summary):
    output = run(tool("compute-sanitizer"), "--tool", check, "--error-exitcode=1", built[0])
    assert output.count(" ok\n") == len(KERNELS)
    assert summary in output


def test_nsight_compute_counts_what_was_predicted_and_no_excess_when_swizzled(built):
    harness, predictions = built
    metrics = ["memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"]
    command = [tool("ncu"), "--clock-control=none", "--csv", "--page=raw", "--print-units=base"]
    command += [f"--metrics={','.join(metrics)}", harness, "--one-block"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    if "ERR_NVGPUCTRPERM" in output:
        pytest.skip("no permission to read the GPU's counters")
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    measured = {
        row["Kernel Name"].rpartition("_")[0]: [int(row[m].replace(",", "")) for m in metrics]
        for row in rows
        if row["Kernel Name"]
    }
    assert measured.keys() == predictions.keys(), output
    assert {name: counts[0] for name, counts in measured.items()} == {
        name: prediction["wavefronts"] for name, prediction in predictions.items()
    }
    swizzled = [counts for name, counts in measured.items() if name.endswith("swizzled")]
    assert [wavefronts - ideal for wavefronts, ideal in swizzled] == [0] * 10
