"""Each target against the hardware."""

import os
import re
import sys

import numpy as np
import pytest

import swizgen
from swizgen.emit.ir import lower
from swizgen.emit.ptx import shortest_program
from swizgen.emit.triton import to_triton
from swizgen.runtime.compiler import assemble, compile_ptx
from swizgen.runtime.device import current_device
from swizgen.validation.launchers import import_triton
from swizgen.validation.layouts import probe_gluon, probe_tma
from tests import cute
from tests.runtime.gluon_matmul import emitted_source
from tests.support import KERNELS, MOVES, ROOT, run, tool
from tests.targets import BOXES, COMMON, CUTE_ONLY, EVERY, RANKED, random_layouts

pytestmark = pytest.mark.gpu

EACH_ELEMENT = "int i = blockIdx.x, row = i / cols, col = i % cols;"


@pytest.fixture
def torch():
    pytest.importorskip("triton", "3.6")
    return pytest.importorskip("torch")


@pytest.fixture
def _hopper():
    if current_device().arch.number < 90:
        pytest.skip("TMA needs sm_90")


def check_of(**flags):
    verification = swizgen.verify(**flags)
    [check] = verification.checks
    assert (check.faults, verification.passed) == ((), True)
    return check


def offsets_from(cubin, layout, entry="k"):
    cupy = current_device().cupy
    module, out = cupy.cuda.Module(), cupy.full((layout.tile.rows, layout.tile.cols), -1, "int32")
    module.load(cubin)
    module.get_function(entry)((out.size,), (1,), (out, np.int32(layout.tile.cols)))
    return out.get()


@pytest.mark.usefixtures("_hopper")
@pytest.mark.parametrize("mode", [32, 64, 128])
@pytest.mark.parametrize(
    ("dtype", "shape", "stages"),
    [
        ("u4", "8x512", 1),
        ("u8", "64x128", 2),
        ("f16", "64x96", 3),
        ("bf16", "520x128", 1),
        ("f16", "24x100", 2),
        ("f32", "16x64", 1),
        ("f64", "8x32", 1),
        ("c128", "16x24", 2),
    ],
)
def test_tma_puts_each_element_where_the_layout_does(dtype, shape, stages, mode):
    check = check_of(dtype=dtype, tile=shape, stages=stages, layout=f"tma:{mode}", access="tma")
    assert check.filled_by == ("cuda", "tma")


@pytest.mark.usefixtures("_hopper")
@pytest.mark.parametrize(
    "flags",
    [
        {"tile": "64x72", "access": "tma,ldmatrix"},
        {"tile": "64x72", "access": "wgmma,fill"},
        {"tile": "4096", "access": "tma"},
        {"tile": "5x32", "access": "tma", "stages": 3},
        {"tile": "64x32", "layout": "Swizzle<2,3,3>", "stages": 2},
        {"tile": "904x128", "access": "tma"},
    ],
    ids=str,
)
def test_so_it_does_unswizzled_and_under_other_names(flags):
    assert check_of(dtype="f16", **flags).filled_by == ("cuda", "tma")


@pytest.mark.usefixtures("_hopper")
@pytest.mark.parametrize("name", BOXES)
def test_so_it_does_in_either_major_order_any_order_of_boxes_and_any_rank(name):
    assert check_of(**BOXES[name][0], access="tma").filled_by == ("cuda", "tma")


@pytest.mark.parametrize("target", ["cuda", "ptx"])
@pytest.mark.parametrize("name", RANKED)
def test_offsets_hold_at_any_rank_and_in_every_stage(name, target):
    assert check_of(**RANKED[name], target=target).filled_by[0] == target


@cute.NEEDS_CUTLASS
@pytest.mark.parametrize("part", range(4))
def test_cute_puts_each_element_where_the_layout_does(tmp_path, part):
    cases = [*(COMMON | CUTE_ONLY | RANKED).values()][part::4]
    filled = cute.fill_on_gpu(tmp_path, cases)
    assert len(filled) > len(cases)  # some have a layout on addresses too
    for label, layout, slots in filled:
        offsets = cute.staged_offsets(layout)
        expected = np.zeros_like(slots)
        expected[offsets] = cute.label(np.arange(len(offsets)), layout.tile.dtype.bits)
        assert np.array_equal(slots, expected), (label, layout)


@pytest.mark.usefixtures("_hopper")
def test_a_tensor_map_in_another_mode_is_noticed(tmp_path):
    emission = swizgen.emit(dtype="f16", tile="64x32", layout="tma:64", out=tmp_path)
    unswizzled = swizgen.prove(dtype="f16", tile="64x32", layout="row-major").tensor_map
    loaded = "tile", emission.files[0].read_text(), emission.proof.layout, unswizzled
    fault = probe_tma(current_device(), *loaded)
    assert fault == "slot 64 holds (2, 0), and should hold (2, 8)"


@pytest.mark.usefixtures("_hopper")
def test_the_header_alone_works_in_a_cpp_program_and_traps_a_misaligned_tile(tmp_path):
    swizgen.emit(dtype="f32", tile="24x48", access="tma", out=tmp_path)
    source = ROOT / "tests" / "runtime" / "tma.cu"
    run(tool("nvcc"), "-arch=native", f"-I{tmp_path}", source, "-lcuda", cwd=tmp_path)
    assert run(tmp_path / "a.out").split() == ["wrong", "0", "misaligned", "trapped"]


@pytest.mark.parametrize("name", COMMON)
def test_gluon_puts_each_element_where_the_layout_does(torch, name):
    assert check_of(**COMMON[name], target="triton").filled_by[0] == "triton"


def test_another_gluon_layout_or_offset_is_noticed(torch, tmp_path):
    emission = swizgen.emit(**COMMON["phased"], target="triton", out=tmp_path)
    text, proof = emission.files[0].read_text(), emission.proof
    for old, new, fault in [
        ("per_phase=4", "per_phase=8", "slot 256 holds (4, 0) of stage 0, and should hold (4, 4)"),
        ("0x1c", "0xc", "offset(16, 0) gives 1024, and should give 1040"),
    ]:
        found = probe_gluon("t", text.replace(old, new), proof.layout, proof.gluon)
        assert found.startswith(fault)


@pytest.mark.parametrize("name", EVERY)
def test_both_forms_of_ptx_give_the_proved_offsets(tmp_path, name):
    assert check_of(**EVERY[name], target="ptx").filled_by[0] == "ptx"
    arch = current_device().arch.name
    emission = swizgen.emit(**EVERY[name], target="ptx", arch=arch, out=tmp_path)
    caller = f"""
        extern "C" __device__ int tile_offset(int row, int col);
        extern "C" __global__ void k(int* out, int cols) {{
          {EACH_ELEMENT} out[i] = tile_offset(row, col);
        }}"""
    cubin = assemble([emission.files[0].read_text(), compile_ptx(caller, {}, arch)], arch)
    assert np.array_equal(
        offsets_from(cubin, emission.proof.layout), emission.proof.layout.offsets()
    )


def test_any_expression_runs_as_ptx():
    layouts, source, arch = random_layouts(250), "", current_device().arch.name
    for number, layout in enumerate(layouts):
        lines = " ".join(shortest_program([layout]).lines(offset="%0", row="%1", col="%2"))
        source += f"""extern "C" __global__ void k{number}(int* out, int cols) {{
            {EACH_ELEMENT} asm("{{ {lines} }}" : "=r"(out[i]) : "r"(row), "r"(col)); }}"""
    cubin = assemble([compile_ptx(source, {}, arch)], arch)
    for number, layout in enumerate(layouts):
        found = offsets_from(cubin, layout, f"k{number}")
        assert np.array_equal(found, layout.offsets()), layout.expression


@pytest.mark.parametrize("part", range(5))
def test_any_expression_runs_as_triton(torch, part):
    layouts = random_layouts(250)[part::5]
    text, calls = "import triton\nimport triton.language as tl\n", ""
    for number, layout in enumerate(layouts):
        text += f"@triton.jit\ndef f{number}(row, col):\n    "
        text += "\n    ".join(to_triton(lower(layout))) + "\n"
        calls += f"    tl.store(out + {360 * number} + i, f{number}(i // 40, i % 40))\n"
    text += f"@triton.jit\ndef k(out):\n    i = tl.minimum(tl.arange(0, 512), 359)\n{calls}"
    out = torch.full((len(layouts), 9, 40), -1, device="cuda")
    with import_triton("offsets", text) as module:
        module.k[(1,)](out)
    for layout, found in zip(layouts, out.cpu().numpy(), strict=True):
        assert np.array_equal(found, layout.offsets()), layout.expression


@pytest.mark.parametrize(
    "name", [name for name in KERNELS | MOVES if "row_major" not in name and "padded" not in name]
)
def test_every_kernel_is_bit_exact_as_ptx(name):
    flags = MOVES.get(name) or {"kernel": "transpose", **KERNELS[name]}
    assert check_of(**flags, target="ptx").cases


@pytest.mark.parametrize(
    "flags",
    [
        *(
            {"dtype": d, "design": k}
            for d in ("u8", "f16", "f32", "f64")
            for k in ("vector", "classic")
        ),
        {"dtype": "f32", "layout": "padded"},
        {"dtype": "f32", "layout": "row-major", "tile": "4x4"},
        {"dtype": "f16", "layout": "tma:128", "tile": "32x256"},
        {"dtype": "f32", "tile": "256x128"},
    ],
    ids=str,
)
def test_the_gluon_transpose_is_bit_exact(torch, flags):
    assert check_of(kernel="transpose", target="triton", **flags).cases > 30


def test_the_gluon_launcher_takes_any_type_of_its_size_and_refuses_the_rest(torch, tmp_path):
    [path] = swizgen.emit(kernel="transpose", dtype="f16", target="triton", out=tmp_path).files
    x = torch.randn(100, 264, device="cuda", dtype=torch.bfloat16)
    square = x[:, :100].contiguous()
    with import_triton("launcher", path.read_text()) as module:
        assert torch.equal(module.transpose(x), x.T)
        assert torch.equal(module.transpose(x.clone().requires_grad_()), x.T)
        for arguments, error, message in [
            ((x.cpu(),), TypeError, "on a GPU"),
            ((x.float(),), TypeError, "2-byte"),
            ((x.T,), ValueError, "contiguous"),
            ((x[0],), ValueError, "matrix"),
            ((x, x.clone()), ValueError, "264 x 100"),
            ((square, square), ValueError, "overlaps"),
        ]:
            with pytest.raises(error, match=message):
                module.transpose(*arguments)


@pytest.mark.parametrize("target", ["ptx", "triton"])
def test_bench_times_another_target(torch, target):
    names = [each.name for each in swizgen.bench(size="512x256", target=target).timings]
    assert {"vector row-major", "vector swizzled", "classic padded"} <= set(names)


@pytest.fixture
def _wgmma(torch):
    if not current_device().arch.supports("wgmma"):
        pytest.skip("wgmma needs sm_90")


@pytest.mark.usefixtures("_wgmma")
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_gluon_matmul_agrees_with_float64(dtype):
    assert check_of(kernel="matmul", dtype=dtype, target="triton").cases > 30


@pytest.mark.usefixtures("_wgmma")
def test_the_gluon_matmul_is_repeatable_and_as_accurate_as_cublas(torch):
    [text] = swizgen.emit(kernel="matmul", dtype="bf16", target="triton").sources.values()
    a, b = torch.randn(2, 3000, 3000, device="cuda", dtype=torch.bfloat16)
    exact = a.double() @ b.double()
    with import_triton("gemm", text) as module:
        found = module.matmul(a, b)
        assert all(torch.equal(module.matmul(a, b), found) for _ in range(10))
    assert (found - exact).norm() <= 1.5 * (a @ b - exact).norm()


def sanitize_gluon_matmul(check):
    exact_allocations = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    program = sys.executable, "-m", "tests.runtime.gluon_matmul"
    sanitizer = tool("compute-sanitizer"), "--tool", check
    output = run(*sanitizer, *program, cwd=ROOT, env=exact_allocations)
    assert "6 are exact" in output
    return output


@pytest.mark.usefixtures("_wgmma")
def test_the_gluon_matmul_is_clean_under_memcheck():
    assert "ERROR SUMMARY: 0 errors" in sanitize_gluon_matmul("memcheck")


@pytest.mark.usefixtures("_wgmma")
def test_racecheck_names_no_line_of_the_gluon_matmul_but_where_triton_starts_its_warps():
    output = sanitize_gluon_matmul("racecheck")
    source = emitted_source().splitlines()
    named = [source[int(number) - 1] for number in re.findall(r"access at .*\.py:(\d+)", output)]
    assert "RACECHECK SUMMARY" in output and len(named) == output.count("access at ")
    assert all("def kernel(" in line or "gl.warp_specialize(" in line for line in named), output


@pytest.mark.usefixtures("_wgmma")
def test_bench_times_the_gluon_matmul():
    benchmark = swizgen.bench(kernel="matmul", dtype="f16", size="512x256x128", target="triton")
    assert [each.name for each in benchmark.timings if each.notation] == ["wgmma swizzled"]
