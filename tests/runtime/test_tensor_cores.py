"""The fp16 and bf16 matmul from C++, under compute-sanitizer and Nsight Compute."""

import csv
import re
from collections import Counter

import pytest

import swizgen
from swizgen.runtime.device import current_device
from tests.support import ROOT, profiled, run, tool

pytestmark = pytest.mark.gpu

WGMMA_KERNELS = {"wgmma_64x256", "wgmma_128x256", "wgmma_128x256_paired"}

# What to emit, what to compile it for, and the kernels that its calls then take.
BUILDS = {
    "hopper": ({"dtype": "bf16"}, "90a", {*WGMMA_KERNELS, "mma_128x128"}),
    "without_the_a": ({"dtype": "f16"}, "90", {"mma_128x128"}),
    "row_major": ({"dtype": "f16", "layout": "row-major"}, None, {"mma_128x128"}),
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in BUILDS],
)
def built(request, tmp_path_factory):
    (flags, target, kernels), number = BUILDS[request.param], current_device().arch.number
    if number < 80 or (target and number != 90):
        pytest.skip(f"sm_{number} cannot run it")
    folder, half = tmp_path_factory.mktemp("k"), {"f16": "__half", "bf16": "__nv_bfloat16"}
    emission = swizgen.emit(kernel="matmul", name="k", out=folder, **flags)
    options = [f"-gencode=arch=compute_{target or number},code=sm_{target or number}", "-O2", "-I."]
    options += [f"-DHALF={half[flags['dtype']]}", "-Xptxas=-v"]
    log = run(tool("nvcc"), *options, ROOT / "tests/runtime/tensor_cores.cu", "-o", "k", cwd=folder)
    return folder / "k", emission, kernels, log


def test_no_entry_spills_or_has_its_wgmma_serialized(built):
    *_, log = built
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}
    assert not re.search("warning|Performance Loss", log)


@pytest.mark.parametrize("check", ["memcheck", "racecheck"])
def test_every_result_is_right_and_compute_sanitizer_is_clean(built, check):
    program, _, kernels, _ = built
    output = run(tool("compute-sanitizer"), "--tool", check, "--error-exitcode=1", program)
    assert set(re.findall(r"(?m)^ran (\w+)", output)) == kernels
    assert re.search(": 0 (errors|hazards)", output)


def test_each_ldmatrix_and_stmatrix_takes_the_wavefronts_that_were_planned(built):
    program, emission, kernels, _ = built
    metrics = "inst_executed", "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"
    output = profiled(metrics, "--page=source", program, "--profile")
    measured, header = {}, []
    for row in csv.reader(output.splitlines()):
        header = row if "Source" in row else header
        fields = dict(zip(header, row, strict=False))
        if op := re.search(r"\b(LDSM|STSM)\.16\.(MT?)88\.4", fields.get("Source", "")):
            counts = Counter({name: int(fields[name].replace(",", "")) for name in metrics})
            measured.setdefault(op.groups(), Counter()).update(counts)

    names = {("LDSM", "M"): "ldmatrix.x4", ("LDSM", "MT"): "ldmatrix.x4.trans"}
    names = {("STSM", "M"): "stmatrix.x4"} if kernels >= WGMMA_KERNELS else names
    assert measured.keys() == names.keys(), output
    for op, counts in measured.items():
        [cost] = [each for each in emission.accesses if each.op == names[op]]
        requests, wavefronts, ideal = (counts[name] for name in metrics)
        assert wavefronts * cost.requests == cost.wavefronts * requests > 0
        assert (wavefronts == ideal) == (emission.proof.layout.notation != "row-major")
