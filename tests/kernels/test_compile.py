"""Every kernel compiles, with no GPU."""

import re

import pytest

import swizgen
from swizgen.arch import parse_arch
from swizgen.banks.model import parse_op
from swizgen.description.access import Access
from swizgen.description.reader import read_description
from swizgen.kernels.plan import load_family
from swizgen.kernels.strided.designs import fastest_design
from swizgen.kernels.strided.problem import dense_problem
from swizgen.ops.loader import render_call, render_copy
from swizgen.ops.strided import conversion_types
from swizgen.runtime.compiler import compile_cubin, compile_portable_ptx, ptx_version
from swizgen.validation.launchers import import_emitted
from swizgen.validation.layouts import render_cuda_probe, render_replay, render_tma_probe
from tests.support import (
    CALLS,
    DTYPE_OF_SIZE,
    KERNELS,
    MOVES,
    TIMED_FORMS,
    disassemble,
    nvrtc_architectures,
    only_entries,
)

pytestmark = pytest.mark.usefixtures("nvrtc")


def known(*names):
    """Return the architectures that this NVRTC can compile for. That of CUDA 12.4 ends at sm_90."""
    return [name for name in names if int(name[3:]) in nvrtc_architectures()]


@pytest.mark.parametrize("name", KERNELS | MOVES)
def test_what_the_launcher_compiles_has_no_warning_on_any_architecture(tmp_path, name):
    flags = MOVES.get(name) or {"kernel": "transpose", **KERNELS[name]}
    paths = swizgen.emit(name=name, out=tmp_path, **flags).files
    # The entries of gather are the same with any layout, so one will do.
    is_repeat = name in KERNELS and "swizzled" not in name
    only = only_entries("vectors", "elements", "few_columns_0") if is_repeat else ""
    with import_emitted(name, {path.name: path.read_text() for path in paths}) as launcher:
        for arch in known("sm_80", "sm_90", "sm_100"):
            compiled = compile_cubin(only + launcher.source(), {}, arch)
            assert (compiled.cubin[:4], compiled.log) == (b"\x7fELF", "")


@pytest.mark.parametrize("dtype", DTYPE_OF_SIZE.values())
def test_the_probe_compiles(tmp_path, dtype):
    emission = swizgen.emit(dtype=dtype, tile="32x32", out=tmp_path)
    source = render_cuda_probe("tile", emission.proof.layout)
    assert compile_cubin(source, {"tile.cuh": emission.files[0].read_text()}, "sm_90").log == ""


@pytest.mark.parametrize("dtype", DTYPE_OF_SIZE.values())
def test_nothing_spills_and_the_vector_kernel_moves_16_bytes_at_a_time(tmp_path, dtype):
    source = getattr(swizgen.generated, f"transpose_{dtype}").source()
    sass = disassemble(tmp_path, source, {})
    assert not re.search(r"\b(LDL|STL)\b", sass)
    [vectors] = [part for part in sass.split("\n.text.") if re.match(r"\w+_vectors:", part)]
    moves = set(re.findall(r"\b(LD[GSL]|ST[GSL])\b(\S*)", vectors))
    assert {op for op, _ in moves} == {"LDG", "STS", "LDS", "STG"}
    assert all(".128" in modifiers for _, modifiers in moves), moves


@pytest.mark.parametrize(
    ("shape", "source", "target", "scale_first"),
    [
        ((512, 512), "uint8", "uint8", None),
        ((511, 513), "uint8", "uint8", None),
        ((512, 512), "float32", "bfloat16", False),
        ((511, 513), "float16", "float8_e4m3fn", True),
        ((3, 999), "float8_e5m2", "complex128", False),
        ((4096, 3), "uint8", "float16", False),
        ((3, 4096), "float32", "uint8", None),
        ((8192, 8192), "uint8", "uint8", None),
        ((1, 999), "float64", "bool", None),
    ],
)
def test_the_kernels_of_ops_compile_anywhere_and_never_spill(
    tmp_path, shape, source, target, scale_first
):
    types = conversion_types(source, target, scale_first) or 1
    _, plan = fastest_design(dense_problem(shape, (1, 0), types))
    text, headers, *_ = render_copy(plan.kernel, "swizzled")
    assert {compile_cubin(text, headers, arch).log for arch in known("sm_75", "sm_100")} == {""}
    assert not re.search(r"\b(LDL|STL)\b", disassemble(tmp_path, text, headers))


def test_the_timing_kernel_keeps_every_request_whole(tmp_path):
    emission = swizgen.emit(dtype="u8", tile="32x32", out=tmp_path)
    forms = [Access("", parse_op(op), size, {}) for op, size in TIMED_FORMS]
    source = render_replay("tile", emission.layout, emission.layout.tile, forms)
    sass = disassemble(tmp_path, source, {"tile.cuh": emission.files[0].read_text()})
    for number, (op, size) in enumerate(TIMED_FORMS):
        [kernel] = [p for p in sass.split("\n.text.") if p.startswith(f"swizgen_replay_{number}:")]
        moves = re.findall(r"\b(?:LDS|STS)\S*", kernel)
        width = (
            "M.16" if "matrix" in op else {1: ".U8", 2: ".U16", 4: "", 8: ".64", 16: ".128"}[size]
        )
        assert len(moves) == 16 and len(set(moves)) == 1, (op, moves)
        assert moves[0].startswith(f"{op[:2].upper()}S{width}")


@pytest.mark.parametrize("name", ["matmul_swizzled", "filter3_swizzled", "filter15x15"])
def test_the_families_that_compute_never_spill_and_load_16_bytes_at_a_time(tmp_path, name):
    header, source, _ = swizgen.emit(**CALLS[name], name="k", out=tmp_path).files
    only = only_entries("multiply_101", "multiply_110", "convolve_0", "convolve_1")
    sass = disassemble(tmp_path, only + source.read_text(), {"k.cuh": header.read_text()})
    assert not re.search(r"\b(LDL|STL)\b", sass)
    assert set(re.findall(r"\bLDS\S*", sass)) == {"LDS.128"}
    aligned = [part for part in sass.split("\n.text.") if re.match(r"\w+1:", part)]
    assert aligned and all("LDG.E.128" in part for part in aligned)


@pytest.mark.parametrize(
    ("flags", "entry"),
    [
        ({"kernel": "matmul"}, "multiply_100"),
        ({"kernel": "convolve2d", "design": "1x3"}, "convolve_0"),
        *(({"kernel": "sum", "dtype": d}, "add_elements") for d in ("f16", "bf16", "bool", "u64")),
    ],
)
def test_one_entry_alone_compiles_anywhere_with_no_warning(flags, entry):
    plan = load_family(flags["kernel"]).plan(
        read_description(dtype=flags.get("dtype")), flags.get("design")
    )
    source = render_call(plan, plan.call.launches[0], entry)
    for arch in known("sm_75", "sm_100"):
        compiled = compile_cubin(source.text, source.headers, arch)
        assert (source.entry.encode() in compiled.cubin, compiled.log) == (True, "")


@pytest.mark.parametrize(
    ("dtype", "entry", "arch", "instructions"),
    [
        ("bf16", "wgmma_128x256_paired_10", "sm_90a", "HGMMA.64x256x16.F32.BF16 MULTICAST STSM"),
        ("f16", "wgmma_64x256_01", "sm_90a", "HGMMA.64x64x16.F32 UTMALDG UTMASTG"),
        ("bf16", "mma_128x128_101", "sm_80", "HMMA.16816.F32.BF16 LDGSTS LDSM.16.MT88.4"),
        ("f16", "mma_128x128_000", "sm_90", "HMMA.16816.F32 LDSM.16.MT88.4"),
    ],
)
def test_fp16_and_bf16_reach_the_tensor_cores_and_never_spill(
    tmp_path, dtype, entry, arch, instructions
):
    plan = load_family("matmul").plan(read_description(dtype=dtype), None)
    [spec] = [each for each in plan.call.launches if each.kernel == entry.rpartition("_")[0]]
    sass = disassemble(tmp_path, *render_call(plan, spec, entry)[:2], arch)
    assert all(each in sass for each in instructions.split())
    assert not re.search(r"\b(LDL|STL)\b", sass)


def test_ptx_that_fills_with_zeros_is_marked_with_the_first_version_that_can():
    plan = load_family("matmul").plan(read_description(dtype="f16"), "mma")
    source = render_call(plan, plan.call.launches[0], "mma_128x128_111")
    assert (
        ptx_version(compile_portable_ptx(source.text, source.headers, parse_arch("sm_80"))) == "7.5"
    )


def test_a_compile_error_carries_the_compilers_message():
    with pytest.raises(swizgen.SwizgenError, match='"nonsense" is undefined'):
        compile_cubin("__global__ void k() { nonsense; }", {}, "sm_90")


@pytest.mark.parametrize(
    "flags",
    [
        {"dtype": "f16", "tile": "520x100", "layout": "tma:64", "stages": 2},
        {"dtype": "u4", "tile": "8x512", "access": "tma"},
        {"dtype": "c128", "tile": "5x3", "access": "tma"},
    ],
)
def test_a_header_for_tma_passes_its_own_assertions_and_loads_by_tma(tmp_path, flags):
    emission = swizgen.emit(**flags, out=tmp_path)
    header = emission.files[0].read_text()
    source = render_tma_probe("tile", emission.layout, emission.proof.tensor_map, skew=0)
    assert "UTMALDG" in disassemble(tmp_path, source, {"tile.cuh": header})
    assert compile_cubin('#include "tile.cuh"', {"tile.cuh": header}, "sm_80").log == ""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alignment = 512", "alignment = 128", "where the swizzle's pattern does"),
        ("mode = 64", "mode = 128", "exactly as wide as the swizzle"),
        ("& 0x18", "& 0x38", "where TMA puts it"),
    ],
)
def test_a_header_edited_out_of_step_with_tma_does_not_compile(tmp_path, old, new, message):
    [header] = swizgen.emit(dtype="f16", tile="64x96", access="tma", out=tmp_path).files
    with pytest.raises(swizgen.SwizgenError, match=message):
        compile_cubin(header.read_text().replace(old, new), {}, "sm_90")
