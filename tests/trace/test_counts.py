"""These compare totals with Nsight Compute's on an H100, and check the layouts offered."""

import gzip
import json
import re

import numpy as np
import pytest

import swizgen
from tests.support import DATA, load_cpp
from tests.traces import (
    CASES,
    CP_ASYNC_MISMATCH,
    FIXABLE,
    RECORDED,
    XFAIL_CP_ASYNC,
    count_total,
    load_case,
    paste_macros,
    program,
    trace_launch,
)

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("trace")]

COUNTS = json.loads(RECORDED.read_text())
SOURCES = DATA / "h100-sources.jsonl.gz"


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=XFAIL_CP_ASYNC) if x == CP_ASYNC_MISMATCH else x for x in CASES]
)
def test_the_total_equals_nsight_computes(case):
    assert count_total(load_case(case), CASES[case]) == COUNTS[case]


@pytest.mark.parametrize("case", [case for case in CASES if re.match("scans|stencils", case)])
def test_these_kernels_cost_the_same_when_compiled_for_sm_80(case):
    assert trace_launch(load_case(case, "sm_80"), CASES[case]).wavefronts == COUNTS[case]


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
        ("transposes.cu transpose_small", [], None),
        ("ffts.cu fft_stockham", [], None),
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


def test_the_model_is_a_lower_bound_for_cp_async_and_exact_for_whole_lines_and_popc():
    exact = 0
    for request in map(json.loads, gzip.decompress(SOURCES.read_bytes()).splitlines()):
        op, size = request["op"], request["bytes"]
        modelled = swizgen.wavefronts(op.replace("atom.popc", "st"), size, request["dst"])
        sides = {"cp.async.ca": ["src"], "cp.async.cg": ["src", "dst"], "atom.popc": []}[op]
        lines = (np.reshape(request[side], (-1, 128 // size)) // 128 for side in sides)
        whole = all((each == each[:, :1]).all() for each in lines)
        assert modelled == request["wavefronts"] if whole else modelled <= request["wavefronts"]
        exact += whole
    assert exact > 100
