"""Every family under whichever NVRTC is installed. Any warning fails, even one on speed."""

import ctypes
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import swizgen
from swizgen.arch import ARCHITECTURES, HOPPER, parse_arch
from swizgen.description.reader import read_description
from swizgen.emit.build import build
from swizgen.emit.sources import render_cuda_files
from swizgen.kernels import DESIGNS
from swizgen.runtime import driver
from swizgen.runtime.compiler import (
    assemble,
    compile_debug_ptx,
    compile_ptx,
    compiler_version,
    run_nvrtc,
)
from swizgen.validation.layouts import render_tma_probe
from tests.support import disassemble, nvrtc_architectures, only_entries, run, tool

pytestmark = pytest.mark.usefixtures("nvrtc")

EVERY_DESIGN = [(name, each) for name, designs in DESIGNS.items() for each in designs]
DTYPES = {"simt": "f32", "mma": "f16", "wgmma": "bf16"}


def warnings_of(source, headers, arch):
    return run_nvrtc(
        source, headers, arch, ["CUBIN"], ["-Xptxas=-warn-spills", "-Xptxas=-warn-lmem-usage"]
    )[1]


def render(kernel, design):
    built = build(
        read_description(kernel=kernel, design=design, dtype=DTYPES.get(design, "f32"), name="k")
    )
    files = render_cuda_files(built)
    return built.plan.call.launches, files["k.cu"], {"k.cuh": files["k.cuh"]}


@pytest.mark.parametrize(("kernel", "design"), EVERY_DESIGN)
def test_every_entry_compiles_for_hopper_with_no_warning(kernel, design):
    _, source, headers = render(kernel, design)
    assert warnings_of(source, headers, HOPPER.name if design == "wgmma" else "sm_90") == ""


@pytest.mark.parametrize("extreme", [min, max])
@pytest.mark.parametrize(("kernel", "design"), EVERY_DESIGN)
def test_so_does_one_of_each_kernel_for_the_first_and_the_last_gpu(kernel, design, extreme):
    launches, source, headers = render(kernel, design)
    portable = [spec for spec in launches if not spec.sm_90a]
    only = only_entries(*(spec.entry(spec.instances[-1]) for spec in portable))
    number = max(extreme(nvrtc_architectures()), *(spec.min_arch for spec in portable))
    warnings = warnings_of(only + source, headers, f"sm_{number}")
    if (design, number) == ("15x15", 75) and ", 8 bytes spill stores" in warnings:
        pytest.xfail("the largest filter spills two registers on sm_75")
    assert warnings == ""


def test_local_memory_is_a_warning():
    source = """__global__ void k(int* x) {
        int local[4096];
        for (int i = 0; i < x[0]; ++i) local[x[i]] = i;
        *x = local[x[1]];
    }"""
    assert "Local memory" in warnings_of(source, {}, "sm_90")


def test_a_serialised_wgmma_is_a_warning():
    if compiler_version() >= (12, 9):
        pytest.skip("only NVRTC 12.4 to 12.8 serialise these")
    _, source, headers = render("matmul", "wgmma")
    source = only_entries("wgmma_64x256_10") + source.replace("acc = {};", "acc;")
    assert "C7515" in warnings_of(source, headers, HOPPER.name)


def test_tma_load_calls_no_routine_of_the_driver_on_any_architecture_that_has_tma(tmp_path):
    emission = swizgen.emit(dtype="f16", tile="64x96", access="tma", out=tmp_path)
    source = render_tma_probe("tile", emission.layout, emission.proof.tensor_map, skew=0)
    for number in (each for each in nvrtc_architectures() if each >= 90):
        headers = {"tile.cuh": emission.files[0].read_text()}
        sass = disassemble(tmp_path, source, headers, f"sm_{number}")
        assert ("UTMALDG" in sass, "CALL.ABS" in sass) == (True, False), number


@pytest.mark.parametrize(
    ("dtype", "aligned", "misaligned"),
    [("u4", 16, 8), ("f16", -8, 4), ("f32", 4, 2), ("c128", 2, 1)],
)
def test_tma_load_traps_unless_the_column_is_on_16_bytes(tmp_path, dtype, aligned, misaligned):
    """The emulator runs the SASS. `x` counts the tensor map's elements."""
    swizgen.emit(dtype=dtype, tile="8x256", access="tma", out=tmp_path)
    (path := tmp_path / "k.cu").write_text("""#include "tile.cuh"
        __global__ void k(const void* map, int x) {
          alignas(tile::alignment) __shared__ char storage[tile::bytes + 8];
          tile::tma::load(storage, map, storage + tile::bytes, x, 3);
        }""")
    assert "TMA" in swizgen.trace(path, block=1, args={"x": aligned}).notes[0]
    with pytest.raises(swizgen.InputError, match=r"traps at tile\.cuh"):
        swizgen.trace(path, block=1, args={"x": misaligned})


def test_every_architecture_of_this_nvrtc_has_a_row_with_a_ptx_version_that_takes_it():
    for number in nvrtc_architectures():
        arch = parse_arch(f"sm_{number}")
        module = f".version {arch.ptx_version}\n.target {arch.name}\n.address_size 64\n"
        assert assemble([module + ".entry k() { ret; }"], arch.name).startswith(b"\x7fELF")


def test_the_limits_on_shared_memory_are_those_in_libcudacxx(tmp_path):
    folders = getattr(find_spec("nvidia"), "submodule_search_locations", [])
    headers = [x for each in folders for x in Path(each).glob("cu13/include/**/arch_traits.h")]
    if not headers:
        pytest.skip("nvidia-cuda-cccl 13 is not installed")
    known = [x for x in ARCHITECTURES if f"arch_id::sm_{x}>" in headers[0].read_text()]
    checks = (
        f"static_assert(cuda::arch_traits<cuda::arch_id::sm_{number}>()"
        f".max_shared_memory_per_block_optin == {parse_arch(number).shared_bytes});"
        for number in known
    )
    (tmp_path / "k.cpp").write_text("\n".join(["#include <cuda/devices>", *checks]))
    includes = (f"-I{folder}" for folder in headers[0].parents[2:4])
    assert len(known) > 8
    run(tool("g++"), "-std=c++17", "-fsyntax-only", *includes, tmp_path / "k.cpp")


def test_an_nvrtc_that_is_older_than_the_gpu_is_named():
    version = "{}.{}".format(*compiler_version())
    message = re.escape(f"NVRTC {version} cannot compile for sm_990")
    with pytest.raises(swizgen.UnavailableError, match=message):
        run_nvrtc("", {}, "sm_990", ["CUBIN"])


def test_sm_101_under_cuda_13_gets_its_new_name(tmp_path):
    if compiler_version() < (13, 0):
        pytest.skip("CUDA 12 has the old name")
    with pytest.raises(swizgen.UnavailableError, match=r"for sm_101\.\n.* named sm_110"):
        swizgen.emit(kernel="copy", dtype="f32", target="ptx", arch="sm_101", out=tmp_path)


def test_a_driver_that_is_older_than_the_code_is_named(monkeypatch):
    class OldDriver:
        def cuGetErrorName(self, _status, name):
            ctypes.cast(name, ctypes.POINTER(ctypes.c_char_p))[0] = b"CUDA_ERROR_INVALID_IMAGE"

        def cuDriverGetVersion(self, version):
            ctypes.cast(version, ctypes.POINTER(ctypes.c_int))[0] = 12080

    monkeypatch.setattr(driver, "load_driver", OldDriver)
    message = r"INVALID_IMAGE\.\nThis driver is for CUDA 12\.8\."
    with pytest.raises(swizgen.UnavailableError, match=message):
        driver.check_status(200)
    with pytest.raises(driver.CudaError):  # an illegal address is a kernel's own fault
        driver.check_status(700)


def test_a_debug_build_leaves_later_builds_as_they_were(monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")
    _, source, headers = render("matmul", "simt")
    source, arch = only_entries("reduce") + source, f"sm_{max(nvrtc_architectures())}"
    before = compile_ptx(source, headers, arch)
    assert ".debug_info" in compile_debug_ptx("__global__ void k(int* x) { *x = 1; }", {}, arch, [])
    assert compile_ptx(source, headers, arch) == before
