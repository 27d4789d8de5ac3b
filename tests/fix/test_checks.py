"""A candidate that is wrong, or no better, is never offered, whatever proposed it."""

import ctypes
from dataclasses import replace
from pathlib import Path

import pytest

import swizgen
from swizgen.arch import count_resident_blocks
from swizgen.fix.cuda import CudaSubject
from swizgen.runtime.device import current_device
from swizgen.runtime.driver import query
from tests.fix.support import KERNELS, TRANSPOSE, fix_text
from tests.support import EXAMPLES
from tests.traces import CASES, load_case


def change_candidates(monkeypatch, change):
    propose = CudaSubject.list_targets

    def list_targets(subject):
        return [
            replace(x, candidates=[change(next(y for y in x.candidates if y.kind == "swizzle"))])
            for x in propose(subject)
        ]

    monkeypatch.setattr(CudaSubject, "list_targets", list_targets)


def retype(candidate, text):
    return tuple(each._replace(text=text) for each in candidate.edits)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: replace(x, edits=x.edits[:1]), "no longer accesses the same elements"),
        (lambda x: replace(x, edits=x.edits[1:]), "no longer accesses the same elements"),
        (lambda x: replace(x, edits=x.edits[1:], relocate=None), "no longer accesses the same"),
        (
            lambda x: replace(x, edits=retype(x, " ^ absent")),
            'does not compile: identifier "absent"',
        ),
        (lambda x: replace(x, edits=retype(x, ""), relocate=abs), "it takes 64 wavefronts"),
    ],
    ids=["only the store", "only the load", "with no map", "an error", "no better"],
)
def test_a_bad_candidate_is_rejected_with_the_reason(change, words, monkeypatch):
    Path("error cases").mkdir()  # which a compiler's message must not be cut at
    monkeypatch.chdir("error cases")
    change_candidates(monkeypatch, change)
    fix, patched = fix_text(TRANSPOSE)
    assert (fix.passed, fix.after, patched) == (False, 64, TRANSPOSE)
    assert words in fix.arrays[0].obstacles[-1]


@pytest.mark.gpu
def test_on_a_gpu_both_versions_are_compared_and_timed():
    options = {"block": (32, 8), "args": {"n": 4096}, "grid": (128, 128)}
    check = swizgen.fix(EXAMPLES / "transpose.cu", **options).gpu
    assert (check.identical, check.failure) == (True, None)
    assert check.seconds_before > 0 < check.seconds_after


@pytest.mark.gpu
@pytest.mark.parametrize("file", ["double4.cu", "float3.cu", "merged_loads.cu", "volatile.cu"])
def test_on_a_gpu_a_patch_changes_no_bit(file):
    assert swizgen.fix(KERNELS / file, block=32).gpu.identical


@pytest.mark.gpu
def test_variables_of_the_module_are_inputs_and_outputs_on_a_gpu():
    source = "namespace { __constant__ float scale[32]; __device__ float result[32]; }\n"
    source += TRANSPOSE.replace("out[threadIdx.x] =", "result[threadIdx.x] = scale[threadIdx.x] *")
    source += "__global__ void read(float* out) { *out = result[threadIdx.x]; }"
    assert fix_text(source, kernel="k", no_gpu=False)[0].gpu.identical


@pytest.mark.gpu
def test_a_patch_that_changes_an_output_on_the_gpu_is_withheld(monkeypatch):
    def spoil(candidate):
        last = candidate.edits[-1]
        wrong = last._replace(start=last.end + 1, end=last.end + 1, text=" + 1")
        return replace(candidate, edits=(*candidate.edits, wrong))

    change_candidates(monkeypatch, spoil)
    fix, patched = fix_text(TRANSPOSE, no_gpu=False)
    assert (fix.gpu.identical, fix.passed, patched) == (False, False, TRANSPOSE)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("in) {", "in, int n) {", "--arg n=VALUE"),
        ("out[threadIdx.x]", "out[threadIdx.x + (1ll << 42)]", "on made-up inputs"),
        ("out[threadIdx.x] =", "out[threadIdx.x] = clock() +", "differ from run to run"),
    ],
)
def test_a_launch_that_cannot_be_compared_says_why(old, new, words):
    fix, _ = fix_text(TRANSPOSE.replace(old, new), no_gpu=False)
    assert fix.passed and fix.gpu.identical is None and words in fix.gpu.failure


@pytest.mark.gpu
def test_blocks_per_sm_are_the_drivers():
    device = current_device()
    for case in [each for each in CASES if ".cu " in each][::4]:
        entry = (kernel := load_case(case, device.arch.name)).entry
        handle = device.context.load(kernel.cubin.content, entry.symbol).handle
        for threads, dynamic in (32, 0), (96, 7300), (256, 28672), (1024, 0):
            with device.context as driver:
                ask = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
                expected = query(ctypes.c_int, ask, handle, threads, ctypes.c_size_t(dynamic)).value
            sizes = threads, entry.registers, len(entry.shared) + dynamic
            if threads <= (entry.max_threads or threads):
                assert count_resident_blocks(device.arch.number, *sizes) == expected, (case, sizes)
