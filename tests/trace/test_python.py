"""These trace kernels that are Python objects, and files that hold them."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import swizgen
from tests.support import EXAMPLES, ROOT, python
from tests.traces import KERNELS, invoke, load_case, program

pytestmark = pytest.mark.usefixtures("tools")

FILE = KERNELS / "triton_kernels.py"
TOTAL = {"x": "*fp16", "out": "*fp32", "n": 500, "stride": 1, "scale": 0.5}
LAYOUT = "SwizzledSharedLayout(1, 1, 1, [1, 0])"
ARGUMENTS = {
    "transpose": {"src": "*fp32", "dst": "*fp32", "repeats": 3, "LAYOUT": LAYOUT},
    "total": TOTAL,
    "tuned": {"x": "*fp32", "out": "*fp32", "n": 200},
    "annotated": {},
    "skip": {"flag": "*i32", "x": "*fp32", "out": "*fp32"},
    "described": {"tiles": "tensordesc<fp16[16,64]>", "pair": ("*fp32", 16)},
    "pipelined": dict.fromkeys("ab", "tensordesc<fp16[32,64]>")
    | {"c": "tensordesc<fp16[32,32]>", "depth": 128, "SPECIALIZE": False}
    | {"c.shape[0]": 32, "c.shape[1]": 32},
}
COLUMN = "{ volatile __shared__ Item t[32][PITCH]; t[threadIdx.x][0] = 1; }"


@pytest.fixture(scope="module")
def kernels():
    pytest.importorskip("triton")
    return runpy.run_path(str(FILE))


@pytest.mark.parametrize("phases", [1, 32])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_a_gluon_tile_costs_what_its_description_does(kernels, phases, arch):
    layout = f"SwizzledSharedLayout(1, 1, {phases}, [1, 0])"
    args = {"src": "*fp32", "dst": np.float32, "repeats": 3, "LAYOUT": layout}
    found = swizgen.trace(kernels["transpose"], args=args, arch=arch)
    loads = [each for each in found.accesses if each.op == "ld"]
    assert (found.compiler, found.arch, found.block) == ("Triton", arch, (128, 1, 1))
    assert sum(each.wavefronts for each in loads) == 3 * 32 * 32 // phases
    assert {each.file for each in found.accesses} == {str(FILE)}


@pytest.mark.parametrize("arch", ["sm_75", "sm_100", "sm_120"])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_every_kernel_is_complete_on_turing_and_blackwell(kernels, name, arch):
    inputs = {"flag": 1} if name == "skip" else {}
    found = swizgen.trace(kernels[name], args=ARGUMENTS[name], inputs=inputs, arch=arch)
    assert found.complete and found.wavefronts >= found.ideal > 0


def test_a_compiled_kernel_its_ptx_and_its_cubin_give_the_functions_count(kernels):
    from swizgen.trace.frontends.triton_launch import compile_launch

    expected = swizgen.trace(kernels["total"], args=tuple(TOTAL.values())).wavefronts
    compiled, *_ = compile_launch(kernels["total"], TOTAL, 90)
    forms = compiled, compiled.asm["ptx"], compiled.asm["cubin"]
    assert [swizgen.trace(each).wavefronts for each in forms] == [expected] * 3 and expected
    with pytest.raises(swizgen.InputError, match="compiled for 1"):
        swizgen.trace(compiled, args={"stride": 2})


@pytest.mark.parametrize(
    ("more", "threads"), [({}, 64), ({"config": 1}, 256), ({"BLOCK": 1024}, 256)]
)
def test_an_autotuned_kernel_says_which_config_it_took(kernels, more, threads):
    args = {"x": np.zeros(4, np.float32), "out": "*fp32", "n": 1000} | more
    found = swizgen.trace(kernels["tuned"], args=args)
    assert found.complete and found.block == (threads, 1, 1)
    assert f"num_warps={threads // 32}" in " ".join(found.notes)


def test_one_loaded_flag_is_given_as_an_input(kernels):
    args = ARGUMENTS["skip"]
    unknown = swizgen.trace(kernels["skip"], args=args)
    assert not unknown.complete and "give --input for flag" in " ".join(unknown.notes)
    off, on = (swizgen.trace(kernels["skip"], args=args, inputs={"flag": x}) for x in (0, 1))
    assert off.wavefronts == 0 < on.wavefronts and on.depends_on == ("the input flag",)


def test_annotations_descriptors_and_tuples_are_arguments_too(kernels):
    assert swizgen.trace(kernels["annotated"]).wavefronts > 0
    found = swizgen.trace(kernels["described"], args=ARGUMENTS["described"])
    assert found.complete and "TMA" in found.uncounted


@pytest.mark.parametrize(
    ("arch", "specialize", "unit"),
    [("sm_90", False, "wgmma"), ("sm_100", True, "tcgen05"), ("sm_120", True, "TMA")],
)
def test_a_pipeline_of_mbarriers_is_followed_to_its_epilogue(kernels, arch, specialize, unit):
    args = dict.fromkeys("ab", "tensordesc<fp16[128,64]>") | {"c": "tensordesc<fp16[128,128]>"}
    args |= {"depth": 512, "SPECIALIZE": specialize}
    found = swizgen.trace(kernels["pipelined"], args=args, arch=arch)
    stored = [each.wavefronts for each in found.accesses if each.bytes == 16 and "st" in each.op]
    assert found.complete and unit in found.uncounted and stored == [128 * 128 * 2 // 128]
    assert found.depends_on == ()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"x": "*fp16"}, "Triton needs out, n, stride and scale"),
        (TOTAL | {"x": "*fp17"}, "argument x: unknown Triton type"),
        (TOTAL | {"x": "i32"}, r"tl.load.*\n.*ptr.*\nx, n, .* as numbers.*'NAME=\*fp32'.$"),
        (TOTAL | {"out": 0}, r"tl.store.*\n.+\nout, n, .* as numbers.*'NAME=\*fp32'.$"),
        (TOTAL | {"BLOK": 64}, "Did you mean 'BLOCK'"),
        (TOTAL | {"BLOCK": 100}, r"triton_kernels.py:\d+: at = tl.arange"),
    ],
)
def test_bad_triton_arguments_are_named(kernels, args, message):
    with pytest.raises(swizgen.InputError, match=message):
        swizgen.trace(kernels["total"], args=args)


COPY = """from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

copy = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared

@gluon.jit
def k(x):
    tile = gl.allocate_shared_memory(gl.float32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    copy(tile, x + gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0])))
"""


@pytest.mark.parametrize("command", [swizgen.trace, swizgen.fix])
def test_a_number_for_a_pointer_is_named_after_one_line_of_mlirs(kernels, tmp_path, capfd, command):
    (path := tmp_path / "k.py").write_text(COPY)
    with pytest.raises(swizgen.InputError) as raised:
        command(path, args={"x": "i32"})
    _, place, cause, hint = str(raised.value).splitlines()
    assert place.startswith("  k.py:10: copy(tile, x + ") and capfd.readouterr() == ("", "")
    assert "ptr" in cause and hint.startswith("x is given as a number. For a pointer give its type")


def test_any_other_error_of_mlirs_is_in_the_message(kernels, tmp_path):
    (path := tmp_path / "k.py").write_text(COPY.replace("[4], [0]", "[2], [0]"))
    with pytest.raises(
        swizgen.InputError, match=r"k.py:10: copy.*\n(?s:.*)requires 4 warps per CTA.$"
    ):
        swizgen.trace(path, args={"x": "*fp32"})


def test_a_file_is_imported_and_what_it_prints_stays_out_of_the_json(kernels, tmp_path):
    (tmp_path / "sizes.py").write_text("print('imported')")
    main = "if __name__ == '__main__':\n    raise SystemExit('it ran as a script')\n"
    (tmp_path / "k.py").write_text(f"{FILE.read_text()}\nimport sizes\n{main}")
    flags = "--kernel=total", f"--arg={','.join(f'{k}={x}' for k, x in TOTAL.items())}", "--json"
    command = [sys.executable, "-m", "swizgen", "trace", tmp_path / "k.py", *flags]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["complete"] and result.stderr.startswith("imported\n")
    status, output = invoke(FILE)
    assert status == 2 and "7  tuned" in output and "add_up" not in output


FAILS_AT_EXIT = """
import triton

class Failing:
    def __del__(self):
        raise ValueError("an error at exit")

triton.failing = Failing()
"""


def test_an_error_at_exit_is_shown_and_tritons_leaks_are_not(kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")  # a build from its cache leaks nothing
    source = (EXAMPLES / "gluon_transpose.py").read_text()
    (path := tmp_path / "k.py").write_text(source + FAILS_AT_EXIT)
    output = python("-m", "swizgen", "trace", path, "--arg=x=*fp32,out=*fp32,n=64", cwd=ROOT)
    assert "ValueError: an error at exit" in output and "nanobind" not in output


def test_a_file_that_fails_on_import_names_its_line(tmp_path):
    (tmp_path / "k.py").write_text("x = 1\nx /= 0\n")
    with pytest.raises(swizgen.InputError, match="line 2 raised ZeroDivisionError"):
        swizgen.trace(tmp_path / "k.py")


def test_ptx_text_and_cubin_bytes_need_no_file():
    kernel = load_case("reductions.cu reduce_strided")
    for given in kernel.build.ptx, kernel.build.ptx.encode() + b"\0", kernel.cubin.content:
        assert swizgen.trace(given, kernel="reduce_strided", block=512).wavefronts == 302


@pytest.mark.parametrize("suffix", ["ptx", "cubin"])
def test_a_name_for_a_kernel_that_has_none_is_answered_with_its_positions(tmp_path, suffix):
    kernel = program(EXAMPLES / "transpose.cu").load_kernel(None)
    content = kernel.build.ptx.encode() if suffix == "ptx" else kernel.cubin.content
    (path := tmp_path / f"k.{suffix}").write_bytes(content)
    status, output = invoke(path, "--block=32,8", "--arg=n=64")
    assert status == 2 and "no parameter names" in output
    assert "as in --arg 2=VALUE. It has 0 (8 bytes), 1 (8 bytes), 2 (4 bytes)." in output
    assert "give a position" in invoke(path, "--block=32,8", "--arg=n=64", "--all")[1]
    assert "1056 wavefronts" in invoke(path, "--block=32,8", "--arg=2=64")[1]


def test_cupy_kernels_are_compiled_with_their_options():
    cupy = pytest.importorskip("cupy")
    options = "-DItem=float", "-DPITCH=8"
    raw = cupy.RawKernel(f'extern "C" __global__ void k() {COLUMN}', "k", options)
    found = swizgen.trace(raw, block=32)
    assert (found.wavefronts, found.compiler, found.accesses[0].name) == (8, "NVRTC", "k:1")
    code = f"#include <cupy/complex.cuh>\ntemplate <class Item> __global__ void k() {COLUMN}"
    module = cupy.RawModule(code=code, options=("-DPITCH=8",), name_expressions=["k<short>"])
    assert swizgen.trace(module, block=32).wavefronts == 4


def test_a_cupy_kernel_that_does_not_compile_leaves_the_rest_to_be_traced(tmp_path):
    pytest.importorskip("cupy")
    kernel = f'extern "C" __global__ void k() {COLUMN}'
    (tmp_path / "k.py").write_text(
        f"import cupy\nbad = cupy.RawKernel({kernel!r}, 'k')\n"
        f"good = cupy.RawKernel({kernel!r}, 'k', ('-DItem=int', '-DPITCH=2'))"
    )
    good, bad = swizgen.trace(tmp_path / "k.py", block=32, all_kernels=True).kernels
    assert (good.wavefronts, good.arrays[0].type, bad.kernel) == (2, "int", "bad")
    assert "undefined" in bad.failure and "host code" not in bad.failure


@pytest.mark.gpu
def test_a_launchs_own_arguments_and_what_it_returns_give_the_same_count(kernels, torch):
    x, out = torch.randn(1000, device="cuda"), torch.full([1], torch.nan, device="cuda")
    compiled = kernels["tuned"][(1,)](x, out, 200)
    torch.testing.assert_close(out[0], x[:200].sum())
    arch = f"sm_{compiled.metadata.target.arch}"
    found = swizgen.trace(kernels["tuned"], args={"x": x, "out": out, "n": 200}, arch=arch)
    assert found.accesses == swizgen.trace(compiled).accesses != ()
    assert "which it chose for these arguments" in " ".join(found.notes)


@pytest.mark.gpu
def test_the_kernels_that_are_traced_compute_what_they_say(kernels, torch):
    from triton.experimental.gluon.language import SwizzledSharedLayout
    from triton.tools.tensor_descriptor import TensorDescriptor

    def check(name, expected, make_arguments):
        out = torch.full_like(expected, torch.nan)
        kernels[name][(1,)](*make_arguments(out))
        torch.testing.assert_close(out, expected, rtol=2e-3, atol=1e-2)

    describe = TensorDescriptor.from_tensor
    x, flag = torch.randn(3, 32, 32, device="cuda"), torch.ones(1, dtype=torch.int32, device="cuda")
    a, b = torch.randn(2, 128, 512, device="cuda", dtype=torch.float16)
    check(
        "transpose", x.mT.contiguous(), lambda y: (x, y, 3, SwizzledSharedLayout(1, 1, 1, [1, 0]))
    )
    check("total", a[0, :500].float().sum() / 2, lambda y: (a, y, 500, 1, 0.5))
    check("annotated", a[0, :500].float().sum(), lambda y: (a, y, 500))
    check("skip", x[0, :16].sum(), lambda y: (flag, x, y))
    check("described", a[16:32, :64].float().sum(), lambda y: (describe(a, [16, 64]), (y, 16)))
    tiles = [describe(each, [128, 64]) for each in (a, b)]
    check("pipelined", a @ b.T, lambda y: (*tiles, describe(y, [128, 128]), 512, False))
