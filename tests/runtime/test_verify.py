import json

import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from swizgen.description.reader import read_description
from swizgen.kernels.plan import Case, load_family
from swizgen.runtime.device import current_device
from swizgen.validation.kernels import check_call, check_copy
from swizgen.validation.layouts import probe_cuda
from tests.support import CALLS, EXAMPLES, KERNELS, MOVES, ROOT, python

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_equals_numpy_on_edge_shapes(name):
    [check] = swizgen.verify(kernel="transpose", **KERNELS[name]).checks
    assert check.faults == ()
    assert check.cases > 30


@pytest.mark.parametrize("name", MOVES)
def test_every_emitted_copy_equals_numpy(name):
    [check] = swizgen.verify(**MOVES[name]).checks
    assert (check.faults, check.cases > 0) == ((), True)


ODD = "row * 64 + (col + row / 3 * 8) % 64"  # its rows do not repeat every 16
SUMS = [{"kernel": "sum", "dtype": dtype} for dtype in load_family("sum").dtypes]


@pytest.mark.parametrize(
    "flags",
    [
        *(flags for flags in CALLS.values() if flags not in SUMS),
        *SUMS,
        *({"kernel": "matmul", "dtype": d, "design": "wgmma"} for d in ("f16", "bf16")),
        *({"kernel": "matmul", "dtype": "f16", "layout": x} for x in ("row-major", "padded", ODD)),
        {"kernel": "matmul", "dtype": "bf16", "design": "mma", "target": "ptx"},
        {"kernel": "matmul", "dtype": "f16", "design": "wgmma", "target": "ptx"},
        {"kernel": "matmul", "dtype": "f32", "layout": "pad:500"},  # so large that it is dynamic
        *({"kernel": k, "dtype": "f32", "target": "ptx"} for k in ("matmul", "convolve2d", "sum")),
    ],
    ids=lambda flags: "-".join(flags.values()),
)
def test_every_family_that_computes_agrees_with_float64(flags):
    if flags.get("design") == "wgmma" and current_device().arch.number != 90:
        pytest.skip("wgmma needs sm_90a")
    for check in swizgen.verify(**flags).checks:
        assert (check.faults, check.cases > 20) == ((), True)


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda x, out: x[1:].sum(out=out) + x[0], "of the output is"),
        (lambda x, out: x.astype("float16").sum(dtype="float32", out=out), "of the output is"),
        (lambda x, out: None, "of the output is"),
        (lambda x, out: (x.sum(out=out), x.fill(0)), "it changed an input"),
    ],
)
def test_the_comparison_catches_a_lost_term_low_precision_and_no_result(kernel, fault):
    plan = load_family("sum").plan(read_description(dtype="f32"), None)
    checked = current_device(), kernel, plan.reference, plan.call
    assert fault in " ".join(check_call(*checked, Case((99,))) or "" for _ in range(5))


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ({"kernel": "matmul", "size": "300x200x100"}, ["simt padded", "CuPy"]),
        ({"kernel": "matmul", "size": "300x200x104", "dtype": "bf16"}, ["mma padded", "CuPy"]),
        ({"kernel": "convolve2d", "size": "3x64x100"}, ["7x7 swizzled", "15x15 CuPy"]),
        ({"kernel": "sum", "dtype": "i16", "size": "99x99"}, ["shuffle row-major", "CuPy"]),
    ],
)
def test_bench_times_a_family_that_computes_against_its_baselines(flags, names):
    timings = {timing.name: timing for timing in swizgen.bench(**flags).timings}
    assert timings[names[0]].shared_bytes and 0 < timings[names[1]].of_peer <= 1


def test_with_only_a_type_every_family_and_design_is_checked():
    verification = swizgen.verify(dtype="f32")
    assert (verification.passed, len(verification.checks)) == (True, 2 + 7 + 4 + 1 + 3 + 1)


def test_bench_times_each_width_of_copy_and_each_layout_of_a_permute():
    copies = swizgen.bench(kernel="copy", size=100_000).timings
    assert [each.name for each in copies[1:5]] == ["vector", "4-wide", "2-wide", "scalar"]
    permutes = swizgen.bench(kernel="permute", size="9x99x3", axes="0,2,1").timings
    assert [each.name for each in permutes[3:5]] == ["gather swizzled", "CuPy"]


@pytest.mark.parametrize(
    "arguments",
    [
        [str(EXAMPLES / "attention-80-padded.toml")],
        ["--dtype=u8", "--tile=400x500", "--chunk=16", "--swizzle-size=128"],
        ["--dtype=u4", "--tile=24x96", "--stages=3", "--access=fill,ldmatrix"],
        ["--dtype=f16", "--tile=24x20", "--stages=2"],
        ["--dtype=c128", "--tile=1024", "--layout=__brev(index) >> 22"],
    ],
)
def test_a_layout_alone_is_read_back(arguments):
    result = CliRunner().invoke(app, ["verify", *arguments, "--json"], catch_exceptions=False)
    assert (result.exit_code, json.loads(result.stdout)["passed"]) == (0, True)


def test_reading_back_notices_another_layout(tmp_path):
    [header] = swizgen.emit(dtype="u8", tile="32x32", layout="row-major", out=tmp_path).files
    claimed = swizgen.prove(dtype="u8", tile="32x32", layout="index ^ (index >> 1 & 256)").layout
    fault = probe_cuda(current_device(), "tile", header.read_text(), claimed)
    assert fault == "slot 512 holds (16, 0), and should hold (24, 0)"


def skips_an_element(x, out):
    out.ravel()[:-1] = x.T.ravel()[:-1]


def overruns(x, out):
    out[...] = x.T
    type(out)(out.size + 4, out.dtype, out.data)[-4:] = 0


def corrupts_its_input(x, out):
    out[...] = x.T
    x += 1


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (skips_an_element, "element (4, 2) of the output is wrong"),
        (overruns, "it wrote outside the arrays"),
        (corrupts_its_input, "it changed its input"),
    ],
)
def test_the_comparison_catches_a_faulty_kernel(kernel, fault):
    assert check_copy(current_device(), kernel, lambda x: x.T, Case((3, 5)), 4) == fault


def test_a_kernel_that_faults_is_reported_and_not_a_traceback():
    # In a process of its own, since an illegal address spoils the CUDA context.
    code = """
import cupy, swizgen, swizgen.api.verify
stray = cupy.RawKernel('extern "C" __global__ void k() { *(volatile int*)16 = 1; }', "k")
def run_stray(*_):
    stray((1,), (1,), ())
    cupy.cuda.Device().synchronize()
swizgen.api.verify.check_case = run_stray
print(swizgen.verify(kernel="transpose", dtype="f32", design="classic").checks[0].faults)
"""
    assert "CUDA failed, and the check stopped: cudaErrorIllegal" in python("-c", code, cwd=ROOT)


def test_bench_lists_every_layout_with_the_copy_and_the_baselines():
    benchmark = swizgen.bench(dtype="f16", size="512x255", swizzle_size=128)
    copy, *others = benchmark.timings
    assert (copy.name, copy.of_copy) == ("device copy", 1)
    layouts = ["row-major", "padded", "swizzled", "as given"]
    assert [timing.name for timing in others[:5]] == [*(f"vector {x}" for x in layouts), "CuPy"]
    assert "L2" in benchmark.notes[0]
    assert "runs `few_columns`" in benchmark.notes[1]


def test_bench_refuses_a_matrix_that_cannot_fit():
    with pytest.raises(swizgen.InputError, match="does not fit"):
        swizgen.bench(size="2000000x2000000")
