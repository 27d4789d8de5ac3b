"""Emitted Gluon, compiled by Triton with no GPU."""

import ast
import re
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import swizgen
from swizgen.arch import DEFAULT_ARCH, HOPPER, parse_arch
from swizgen.validation.launchers import import_emitted
from swizgen.validation.layouts import GLUON_PROBE_WARPS, render_gluon_probe
from tests.targets import COMMON

triton = pytest.importorskip("triton", "3.6", reason="Triton is not installed")

# Reshaping makes Triton spell any layout out as bases, which are then in the IR.
SPELT_OUT = """
from triton.experimental import gluon

@gluon.jit
def spell_out(ELEMENTS: gl.constexpr):
    smem = gl.allocate_shared_memory(DTYPE, SHAPE, LAYOUT)
    if len(SHAPE) > 2:
        gl.static_print(smem.index(0).reshape([ELEMENTS]).layout)
    else:
        gl.static_print(smem.reshape([ELEMENTS]).layout)
"""


@pytest.fixture(autouse=True)
def _no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


def compiled(kernel, warps=4, aligned=(), **arguments):
    """`arguments` are the types of the parameters, or the values of those that are constexpr."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.experimental.gluon._runtime import GluonASTSource

    constants = {name: value for name, value in arguments.items() if not isinstance(value, str)}
    signature = arguments | dict.fromkeys(constants, "constexpr")
    attributes = {(position,): [["tt.divisibility", 16]] for position in aligned}
    kind = GluonASTSource if kernel.is_gluon() else ASTSource
    source = kind(kernel, signature, constants, attributes)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps})


def offsets_in_triton(module, subtile, capfd):
    """Where Triton itself says that each element of a subtile is."""
    compiled(module.spell_out, ELEMENTS=subtile[0] * subtile[1])
    bases = ast.literal_eval(re.search(r"offset_bases=(\[\[.*?\]\])", capfd.readouterr().out)[1])
    indices = np.zeros(1, int)
    for [basis] in bases:
        indices = np.concatenate([indices, indices ^ basis])
    return np.argsort(indices).reshape(subtile)


@pytest.mark.parametrize("name", [name for name in COMMON if "padded" not in name])
def test_triton_puts_each_element_where_it_was_proved_to_be(tmp_path, capfd, name):
    emission = swizgen.emit(**COMMON[name], target="triton", out=tmp_path)
    layout, text = emission.proof.layout, emission.files[0].read_text()
    with import_emitted("tile", {"tile.py": text + SPELT_OUT}) as module:
        *_, height, width = module.SHAPE.value
        within = offsets_in_triton(module, (height, width), capfd)
    row, col = np.mgrid[: layout.tile.rows, : layout.tile.cols]
    index = re.search(r"smem\.index\((.*)\)", text)  # as the module's docstring gives it
    subtile = eval(index[1], {"stage": 0, "row": row, "col": col}) if index else 0
    assert np.array_equal(
        subtile * height * width + within[row % height, col % width], layout.offsets()
    )


@pytest.mark.parametrize("layout", ["tma:128", "Swizzle<2,3,6>"])
def test_so_it_does_at_rank_3(capfd, layout):
    emission = swizgen.emit(dtype="f16", tile="4x8x128", layout=layout, stages=2, target="triton")
    text = emission.sources["tile_triton.py"] + SPELT_OUT
    with import_emitted("tile", {"tile.py": text}) as module:
        assert module.SHAPE.value == [2, 4, 8, 128]
        found = offsets_in_triton(module, (32, 128), capfd)
    assert np.array_equal(found.ravel(), emission.layout.offsets().ravel())


@pytest.mark.parametrize(
    ("shape", "text"),
    [
        ((16, 32), "SwizzledSharedLayout(8, 1, 8, [1, 0])"),
        ((32, 64), "SwizzledSharedLayout(vec=2, per_phase=4, max_phase=64, order=[0, 1])"),
        ((8, 8), "SwizzledSharedLayout(16, 1, 4, order=(1, 0))"),
        ((512, 128), "NVMMASharedLayout(128, 16)"),
        (
            (64, 256),
            "NVMMASharedLayout(swizzle_byte_width=32, element_bitwidth=16, transposed=True)",
        ),
        ((4, 512), "NVMMASharedLayout(0, 16, rank=2)"),
        ((2, 4), "SharedLinearLayout([[1, 1], [0, 3], [1, 0]])"),
    ],
)
def test_a_constructor_is_read_as_triton_reads_it(capfd, shape, text):
    source = "from triton.experimental.gluon import language as gl\n"
    for name, value in {
        "DTYPE": "gl.float16",
        "SHAPE": list(shape),
        "LAYOUT": f"gl.{text}",
    }.items():
        source += f"{name} = gl.constexpr({value})\n"
    with import_emitted("tile", {"tile.py": source + SPELT_OUT}) as module:
        theirs = offsets_in_triton(module, shape, capfd)
        for written in (f"gl.{text}", repr(module.LAYOUT.value)):
            ours = swizgen.prove(dtype="f16", tile=shape, layout=written).layout
            assert np.array_equal(ours.offsets(), theirs)


@pytest.mark.parametrize("name", ["slabs", "padded", "padded_line", "reversed"])
def test_a_layout_and_its_offset_compile_in_a_kernel(tmp_path, name):
    emission = swizgen.emit(**COMMON[name], target="triton", out=tmp_path)
    layout, gluon = emission.proof.layout, emission.proof.gluon
    text = emission.files[0].read_text() + render_gluon_probe(layout, gluon)
    with import_emitted("tile", {"tile.py": text}) as module:
        pointers = {"labels": f"*i{layout.tile.dtype.bits}", "slots": "*i64"}
        shared = compiled(module.swizgen_probe, GLUON_PROBE_WARPS, **pointers).metadata.shared
        assert layout.bytes - 16 <= shared <= layout.bytes  # less the last padding
        assert compiled(module.swizgen_offsets, offsets="*i64").asm["cubin"]


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_the_transpose_moves_16_bytes_at_a_time(tmp_path, dtype):
    [path] = swizgen.emit(kernel="transpose", dtype=dtype, target="triton", out=tmp_path).files
    with import_emitted("tile", {"tile.py": path.read_text()}) as module:
        types = {"x": f"*i{dtype[1:]}", "out": f"*i{dtype[1:]}", "m_units": "i32", "n_units": "i32"}
        kernel = compiled(module.kernel, module.WARPS, (0, 1), **types, UNIT=module.V.value)
    moves = re.findall(r"\b(?:ld|st)\.(?:global|shared)\S*", kernel.asm["ptx"])
    assert len(moves) == 4 * module.V.value
    assert all(move.endswith((".v4.b32", ".v2.b64")) for move in moves), moves


@pytest.mark.parametrize(("dtype", "store"), [("u8", "b32"), ("f16", "v4.b32"), ("f64", "v2.b64")])
def test_the_transpose_of_unaligned_rows_stores_whole_words_or_vectors(tmp_path, dtype, store):
    [path] = swizgen.emit(kernel="transpose", dtype=dtype, target="triton", out=tmp_path).files
    with import_emitted("tile", {"tile.py": path.read_text()}) as module:
        types = {"x": f"*i{dtype[1:]}", "out": f"*i{dtype[1:]}", "m": "i64", "n": "i64"}
        kernel = compiled(module.unaligned_kernel, module.UNALIGNED_WARPS, **types)
    assert f"st.global.{store} " in kernel.asm["ptx"]


def emit_matmul(dtype):
    emission = swizgen.emit(kernel="matmul", dtype=dtype, target="triton")
    return emission.layout, emission.sources[f"matmul_{dtype}_triton.py"]


def test_each_buffer_of_the_matmul_is_made_of_the_solved_tile(capfd):
    layout, text = emit_matmul("bf16")
    with import_emitted("gemm", {"gemm.py": text}) as module:
        m, n, k = module.BLOCK_M.value, module.BLOCK_N.value, module.BLOCK_K.value
        blocks = {(m, k), (k, m), (k, n), (n, k), (m, module.EPILOGUE_N.value)}
    rows, cols = layout.tile.shape
    for block in blocks:
        source = f"{text}\nSHAPE = gl.constexpr({list(block)})\n{SPELT_OUT}"
        with import_emitted("gemm", {"gemm.py": source}) as module:
            found = offsets_in_triton(module, block, capfd)
        row, col = np.indices(block)
        tile = col // cols * (block[0] // rows) + row // rows
        assert np.array_equal(found, tile * rows * cols + layout.offsets()[row % rows, col % cols])


@pytest.mark.parametrize(("dtype", "by_columns", "fused"), [("bf16", 0, False), ("f16", 1, True)])
def test_the_matmul_keeps_wgmma_in_flight_and_does_not_spill(dtype, by_columns, fused):
    element, order = "fp16" if dtype == "f16" else dtype, -1 if by_columns else 1
    with import_emitted("gemm", {"gemm.py": emit_matmul(dtype)[1]}) as module:
        m, n, k = module.BLOCK_M.value, module.BLOCK_N.value, module.BLOCK_K.value
        blocks = {"a": [m, k][::order], "b": [k, n][::order], "out": [m, module.EPILOGUE_N.value]}
        types = {x: f"tensordesc<{element}{blocks[x]},{module.LAYOUT.value!r}>" for x in blocks}
        flags = {"A_BY_COLUMNS": by_columns, "B_BY_COLUMNS": by_columns, "RELU": fused}
        bias = f"*{element}" if fused else None
        kernel = compiled(module.kernel, module.WARPS, **types, bias=bias, **flags)
    sass = kernel.asm["sass"]
    assert kernel.metadata.shared <= HOPPER.shared_bytes
    assert not re.search(r"\b(STL|LDL)\b", sass)
    # Where ptxas serializes wgmma, it waits after each one.
    steps = re.findall(r"HGMMA\.64x256x16|WARPGROUP\.DEPBAR\.LE gsb0, 0x\d", sass)
    assert [step[-3:] for step in steps] == ["x16"] * 4 + ["0x1", "0x0"]


@pytest.mark.parametrize("command", [swizgen.emit, swizgen.verify, swizgen.bench])
@pytest.mark.parametrize(
    "flags",
    [{"dtype": "f32"}, {"dtype": "f16", "design": "mma"}, {"dtype": "f16", "layout": "row-major"}],
    ids=str,
)
def test_another_design_of_the_matmul_is_refused_with_what_would_work(command, flags):
    with pytest.raises(swizgen.InputError, match=r"(?s)needs --dtype f16 or bf16.*--target cuda"):
        command(kernel="matmul", target="triton", **flags)


def test_bench_refuses_a_size_that_tma_cannot_take(monkeypatch):
    monkeypatch.setattr(import_module("swizgen.api.bench"), "current_arch", lambda: DEFAULT_ARCH)
    with pytest.raises(swizgen.InputError, match="Make n and k multiples of 8"):
        swizgen.bench(kernel="matmul", dtype="f16", size="64x64x63", target="triton")


@pytest.mark.parametrize(
    ("arch", "dtype", "matmuls"),
    [("sm_90", None, ["wgmma"]), ("sm_90", "f32", []), ("sm_80", None, [])],
)
def test_verify_includes_the_matmul_only_where_it_runs(monkeypatch, arch, dtype, matmuls):
    verify, arch = import_module("swizgen.api.verify"), parse_arch(arch)
    monkeypatch.setattr(verify, "current_arch", lambda: arch)
    monkeypatch.setattr(verify, "current_device", lambda: SimpleNamespace(name="GPU", arch=arch))
    monkeypatch.setattr(verify, "_check", lambda device, built, target: built)
    monkeypatch.setattr(verify, "_ONE_OF_EACH_SIZE", ("f32",))
    verification = swizgen.verify(dtype=dtype, target="triton")
    assert [built.plan.design for built in verification.checks] == ["vector", "classic", *matmuls]
    assert any("left out, since the Gluon" in note for note in verification.notes) == bool(matmuls)
