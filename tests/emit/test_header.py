import ctypes

import numpy as np
import pytest

import swizgen
from tests.support import DTYPE_OF_SIZE, formula_offsets, formula_parameters, load_cpp, run, tool

STRICT = ["-std=c++14", "-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]


def compiled_offsets(folder, descriptions):
    """For each description, the layout swizgen proved and the offsets that its header gives g++."""
    layouts, source = [], ""
    for k, keys in enumerate(descriptions):
        layouts.append(swizgen.emit(keys, name=f"t{k}", out=folder).proof.layout)
        source += f"""
            #include "t{k}.cuh"
            static_assert(t{k}::offset(0, 0) < t{k}::size, "offset is constexpr");
            extern "C" void fill{k}(int* out) {{
              for (int r = 0; r < t{k}::rows; ++r)
                for (int c = 0; c < t{k}::cols; ++c) *out++ = t{k}::offset(r, c);
            }}"""
    library = load_cpp(folder, source, *STRICT)
    for k, layout in enumerate(layouts):
        offsets = np.full((layout.tile.rows, layout.tile.cols), -1, np.int32)
        getattr(library, f"fill{k}")(ctypes.c_void_p(offsets.ctypes.data))
        yield layout, offsets


def test_emitted_offsets_equal_the_chunk_formula_for_every_t_tc_and_size(tmp_path):
    cases = [(max(32, s // tc) + 3, s // t, t, tc, s) for t, tc, s in formula_parameters()]
    cases += [(12, 100, 2, 16, 128), (5, 24, 2, 16, 128), (7, 3, 4, 16, 32)]
    descriptions = [
        {"dtype": DTYPE_OF_SIZE[t], "shape": (rows, cols), "chunk": tc, "swizzle_size": s}
        for rows, cols, t, tc, s in cases
    ]
    for case, (_, offsets) in zip(cases, compiled_offsets(tmp_path, descriptions), strict=True):
        assert np.array_equal(offsets, formula_offsets(*case)), case


def test_every_kind_of_layout_compiles_to_the_offsets_that_were_proved(tmp_path):
    layouts = [
        ("32x32", "row-major"),
        ("32x32", "pad:3"),
        ("64x96", "Swizzle<2,3,3>"),
        ("16x96", "tma:128"),
        ("32x32", "Swizzle<2,1,-4>"),
        ("32x32", "row * 32 + (col + row) % 32"),
        ("32x32", "row % 2 ? index : row * 32 + 31 - col"),
        ("32x32", "min(row, 31u) * 32 + max(col, 0) ^ __popc(row) % 2"),
        ("1024", "__brev(index) >> 22"),
        ("1024", "col /* */ ^ 1 // \\"),
        ("32x1", "(size_t)row"),
        ("7x13", "column-major"),
        ("24x20", "slabs:2 then Swizzle<2,2,4>"),
        ("48x48", "swizzled"),
    ]
    descriptions = [{"dtype": "f16", "shape": shape, "layout": text} for shape, text in layouts]
    for layout, offsets in compiled_offsets(tmp_path, descriptions):
        assert np.array_equal(offsets, layout.offsets()), layout.notation


def test_each_stage_starts_in_bank_0_and_4_bit_tiles_count_half_bytes(tmp_path):
    swizgen.emit(dtype="f16", tile="5x20", layout="row-major", stages=3, name="a", out=tmp_path)
    swizgen.emit(dtype="u4", tile="9x64", layout="tma:32", stages=2, name="b", out=tmp_path)
    (tmp_path / "use.cpp").write_text("""
        #include "a.cuh"
        #include "b.cuh"
        static_assert(a::offset(2, 1, 3) == 2 * 128 + 23 && a::bytes == 3 * 256, "");
        static_assert(b::offset(1, 4, 1) == 1024 + 4 * 64 + 33 && b::bytes == 2 * 512, "");
    """)
    assert run(tool("g++"), *STRICT, "-fsyntax-only", "use.cpp", cwd=tmp_path) == ""


def test_the_use_shown_in_the_header_compiles_with_nvcc(tmp_path):
    [header] = swizgen.emit(dtype="f32", tile="32x32", chunk=16, out=tmp_path).files
    use = [line[2:] for line in header.read_text().splitlines() if "smem[" in line]
    (tmp_path / "use.cu").write_text(
        '#include "tile.cuh"\nusing T = float;\n'
        + "__global__ void k(int row, int col, T value, T* out) {"
        + "".join(use)
        + "*out = smem[threadIdx.x]; }"
    )
    assert run(tool("nvcc"), "-arch=sm_90", "-c", "use.cu", cwd=tmp_path) == ""


def test_a_kernels_header_is_plain_cpp_too(tmp_path):
    header, *_ = swizgen.emit(kernel="transpose", dtype="f16", out=tmp_path).files
    assert run(tool("g++"), *STRICT, "-fsyntax-only", "-x", "c++", header) == ""


@pytest.mark.parametrize(
    ("flags", "alignment"),
    [
        ({"tile": "64x64", "layout": "row-major"}, 4),
        ({"tile": "64x64", "chunk": 16}, 16),
        ({"tile": "64x12", "chunk": 16, "swizzle_size": 128}, 16),
        ({"tile": "64x64", "layout": "tma:32"}, 256),
        ({"tile": "64x64", "layout": "tma:128"}, 1024),
    ],
)
def test_alignment_covers_a_bank_the_chunk_and_tmas_pattern(tmp_path, flags, alignment):
    [header] = swizgen.emit(dtype="f16", out=tmp_path, **flags).files
    assert f"int alignment = {alignment};" in header.read_text()


def test_files_named_after_cudas_own_functions_still_compile(tmp_path):
    stems = ["fma", "exp2", "rsqrtf", "printf", "float4", "y1", "cudaMalloc", "norm", "llround"]
    source = ""
    for stem in stems:
        (tmp_path / f"{stem}.toml").write_text('dtype = "f32"\nshape = [4, 4]')
        [header] = swizgen.emit(tmp_path / f"{stem}.toml", out=tmp_path).files
        source += f'#include "{header.name}"\n'
    (tmp_path / "all.cu").write_text(source)
    assert run(tool("nvcc"), "-arch=sm_90", "-c", "all.cu", cwd=tmp_path) == ""
