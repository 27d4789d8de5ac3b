"""These compare totals with Nsight Compute's on an H100, and check the layouts offered."""

import json
import re

import numpy as np
import pytest

import swizgen
from tests.support import load_cpp
from tests.traces import (
    CASES,
    FIXABLE,
    KERNELS,
    RECORDED,
    count_total,
    load_case,
    paste_macros,
    program,
    trace_launch,
)

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("trace")]

COUNTS = json.loads(RECORDED.read_text())


@pytest.mark.parametrize("case", CASES)
def test_the_total_equals_nsight_computes(case):
    assert count_total(load_case(case), CASES[case]) == COUNTS[case]


@pytest.mark.parametrize("case", [case for case in CASES if re.match("scans|stencils", case)])
def test_these_kernels_cost_the_same_when_compiled_for_sm_80(case):
    assert trace_launch(load_case(case, "sm_80"), CASES[case]).wavefronts == COUNTS[case]


@pytest.mark.parametrize("arch", ["sm_75", "sm_100", "sm_120"])
@pytest.mark.parametrize("file", sorted({case.split()[0] for case in CASES}))
def test_every_kernel_is_counted_on_turing_and_blackwell(file, arch):
    try:
        program(KERNELS / file, arch)
    except swizgen.InputError as error:
        assert file.endswith(".ptx") and ".target" in str(error)
        pytest.skip(f"it does not compile for {arch}")
    for case in (each for each in CASES if each.startswith(file)):
        if arch == "sm_75" and re.search("scores_mma|stmatrix", case):
            continue
        found = trace_launch(load_case(case, arch), CASES[case])
        assert found.complete and found.wavefronts, (case, [x.unknown for x in found.accesses])
        assert f"{arch} is assumed to have the bank rules of an H100." in found.notes


def test_loads_that_the_compiler_merged_are_counted_as_it_left_them():
    case = "multiplies.cu matmul_tiled<32>"
    loads = {
        x.array: x.bytes
        for x in trace_launch(load_case(case), CASES[case]).accesses
        if x.op == "ld"
    }
    assert loads == {"As": 16, "Bs": 4}


@pytest.mark.parametrize("name", FIXABLE)
def test_with_its_macro_pasted_in_a_kernel_has_no_conflicts(name, tmp_path):
    assert trace_launch(
        program(paste_macros(name, tmp_path)).load_kernel(name), FIXABLE[name][1]
    ).conflict_free


@pytest.mark.parametrize(
    ("case", "given", "holder"),
    [
        ("transposes.cu transpose<unsigned char, 1>", [], None),
        ("reductions.cu reduce_strided", [], None),
        ("ffts.cu hadamard", [], None),
        ("stencils.cu align_strings", [], None),
        ("tensor_cores.cu scores_mma<32>", [], None),
        ("multiplies.cu blas::matmul_blocked", ["As=float:2x4x128"], ("float As[1024]", 0)),
        ("multiplies.cu matvec", ["block=f32:64x48@384"], ("char raw[12672]", 96)),
    ],
)
def test_a_macro_gives_each_element_the_offset_that_its_layout_says(case, given, holder, tmp_path):
    trace = trace_launch(load_case(case), CASES[case], solve=True, arrays=given)
    array = next(each for each in trace.arrays if each.paste)
    layout, paste = array.layout, array.paste.replace("smem.", "")
    shape = array.shape or (layout.size,)
    own = f"float {array.name.removeprefix('smem.')}{''.join(f'[{side}]' for side in shape)}"
    declaration, skip = holder or (own, 0)
    # Each argument is a sum, which the macro must keep together.
    loops = "".join(f"for (int k{k} = 0; k{k} < {side}; ++k{k})" for k, side in enumerate(shape))
    arguments = ", ".join(f"k{k} - 1 + 1" for k in range(len(shape)))
    use = f"{array.name.replace('.', '_')}_at({arguments})"
    start = f"(float*)&{declaration.split()[1].partition('[')[0]} - {skip}"
    source = f"""{paste}
        {declaration};
        extern "C" void list(long* out) {{ {loops} *out++ = &{use} - {start}; }}"""
    found = np.zeros(np.prod(shape), np.int64)
    load_cpp(tmp_path, source).list(np.ctypeslib.as_ctypes(found))
    assert sorted(found) == list(range(found.size))
    assert (found.reshape(-1, layout.size) % layout.size == layout.offsets().ravel()).all()
    assert array.ideal <= array.solved < array.wavefronts


def test_wmma_is_offered_the_padding_that_the_profiler_confirms():
    before, after = (f"tensor_cores.cu matmul_wmma<{skew}>" for skew in (0, 8))
    first, second, _ = trace_launch(load_case(before), CASES[before], solve=True).arrays
    assert [(x.paste, x.padding.elements) for x in (first, second)] == [(None, 8)] * 2
    gain = sum(x.wavefronts - x.padding.wavefronts for x in (first, second))
    assert COUNTS[before] - gain == COUNTS[after]


def test_elements_of_12_bytes_get_no_layout_but_a_reason():
    case = "stencils.cu bodies"
    [array] = trace_launch(load_case(case), CASES[case], solve=True).arrays
    assert "12 bytes" in array.obstacle


COPY = """
__global__ void copy(const uint4* in, const int* rows, int pitch, uint4* out) {
  __shared__ uint4 before[BEFORE], tile[64][13];
  for (int k = threadIdx.x; k < 64 * 12; k += 128) {
    const unsigned target = __cvta_generic_to_shared(&tile[k / 12][k % 12]);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 ::"r"(target), "l"(SOURCE + k % 12), "r"(BYTES));
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  before[threadIdx.x % BEFORE] = tile[0][0];
  __syncthreads();
  *out = before[(threadIdx.x + 1) % BEFORE];
}"""


def trace_copy(folder, source, args, before=8, size=16, **options):
    (folder / "copy.cu").write_text(COPY)
    defines = {"SOURCE": source, "BEFORE": before, "BYTES": size}
    trace = swizgen.trace(folder / "copy.cu", block=128, args=args, defines=defines, **options)
    [copy] = (each for each in trace.accesses if each.op == "cp.async.cg")
    return trace, copy


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_copy_takes_what_an_h100_counted_for_its_source(arch, tmp_path):
    trace, copy = trace_copy(tmp_path, "in + k / 12 * pitch", {"pitch": 3072 // 8}, arch=arch)
    assert (copy.wavefronts, copy.accuracy) == (304, "exact")
    assert any("taken to be a multiple of 128" in note for note in trace.notes)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("in + k / 12 * pitch", "Give --arg pitch=VALUE"),
        ("in + rows[k / 12]", "Give --input rows=FILE.npy"),
    ],
)
def test_a_copy_from_an_unknown_source_is_counted_on_its_shared_side(source, advice, tmp_path):
    trace, copy = trace_copy(tmp_path, source, {})
    assert (copy.wavefronts, copy.accuracy, trace.complete) == (128, "lower bound", True)
    assert any(advice in note for note in trace.notes)


def test_lanes_that_write_zeros_take_the_wavefronts_of_a_store_besides(tmp_path):
    _, copy = trace_copy(tmp_path, "in + k / 12 * 12", {}, size="(k < 40) * 16")
    targets = [16 * (k // 12 * 13 + k % 12) for k in range(64 * 12)]
    sources = [16 * k if k < 40 else None for k in range(64 * 12)]
    warps = (np.s_[k : k + 32] for k in range(0, 64 * 12, 32))
    each = [swizgen.wavefronts("cp.async", 16, targets[warp], sources[warp]) for warp in warps]
    assert copy.wavefronts == sum(each) != 288


def test_a_copy_into_an_array_that_starts_in_the_middle_of_a_line_is_told_so(tmp_path):
    trace, _ = trace_copy(tmp_path, "in + k / 12 * 12", {}, before=3, solve=True)
    assert "alignas(128)" in trace.arrays[1].notes[0]
