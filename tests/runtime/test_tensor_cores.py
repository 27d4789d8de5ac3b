"""The fp16 and bf16 matmul from C++, under compute-sanitizer and Nsight Compute."""

import csv
import re
import runpy
from collections import Counter

import pytest

import swizgen
from swizgen.runtime.device import current_device
from tests.support import ROOT, profiled, run, tool

pytestmark = pytest.mark.gpu

# What to emit, and what to compile it for.
BUILDS = {
    "hopper": ({"dtype": "bf16"}, "90a"),
    "without_the_a": ({"dtype": "f16"}, "90"),
    "row_major": ({"dtype": "f16", "layout": "row-major"}, None),
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in BUILDS],
)
def built(request, tmp_path_factory):
    (flags, target), number = BUILDS[request.param], current_device().arch.number
    if number < 80 or (target and number != 90):
        pytest.skip(f"sm_{number} cannot run it")
    folder, half = tmp_path_factory.mktemp("k"), {"f16": "__half", "bf16": "__nv_bfloat16"}
    emission = swizgen.emit(kernel="matmul", name="k", out=folder, **flags)
    options = [f"-gencode=arch=compute_{target or number},code=sm_{target or number}", "-O2", "-I."]
    options += [f"-DHALF={half[flags['dtype']]}", "-Xptxas=-v"]
    log = run(tool("nvcc"), *options, ROOT / "tests/runtime/tensor_cores.cu", "-o", "k", cwd=folder)
    return folder / "k", emission, target == "90a", log


def test_no_entry_spills_or_has_its_wgmma_serialized(built):
    *_, log = built
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}
    assert not re.search("warning|Performance Loss", log)


@pytest.mark.parametrize("check", ["memcheck", "racecheck"])
def test_every_result_is_right_and_compute_sanitizer_is_clean(built, check):
    program, *_ = built
    output = run(tool("compute-sanitizer"), "--tool", check, "--error-exitcode=1", program)
    assert output.count("ran ") == 40 and re.search(": 0 (errors|hazards)", output)


def test_cpp_and_python_choose_the_same_kernels(built):
    program, emission, sm_90a, _ = built
    launches, kernels = runpy.run_path(emission.files[2])["launches"], set()
    for _, kernel, *given in map(str.split, run(program).splitlines()):
        numbers = {name: int(value) for name, value in (each.split("=") for each in given)}
        found = launches(**numbers, sms=current_device().context.sms, sm_90a=sm_90a)
        assert found[0][0].rpartition("_")[0] == kernel
        kernels |= {entry.partition("_")[0] for entry, *_ in found}
    assert kernels == {"mma", "reduce", *["wgmma"] * sm_90a}


def test_each_ldmatrix_and_stmatrix_takes_the_wavefronts_that_were_planned(built):
    program, emission, sm_90a, _ = built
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
    if sm_90a:
        names = {("STSM", "M"): "stmatrix.x4", ("STSM", "MT"): "stmatrix.x4.trans"}
    assert measured.keys() == names.keys(), output
    for op, counts in measured.items():
        [cost] = [each for each in emission.accesses if each.op == names[op]]
        requests, wavefronts, ideal = (counts[name] for name in metrics)
        assert wavefronts * cost.requests == cost.wavefronts * requests > 0
        assert (wavefronts == ideal) == (emission.proof.layout.notation != "row-major")
