"""These test the command, the files that a patch may change, and how it is written."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from tests.fix.oracle import find_difference
from tests.fix.support import TRANSPOSE, fix_text
from tests.support import tool

FIXED = TRANSPOSE.replace("[i][threadIdx.x]", "[i][threadIdx.x ^ (i & 31)]").replace(
    "[5]", "[5 ^ (threadIdx.x & 31)]"
)


def invoke(*arguments):
    words = ["fix", "--block=32", "--no-gpu", *arguments]
    return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "encoding", "newline"),
    [("k.cu", "utf-8-sig", "\r\n"), ("my [k].cu", "cp1252", "\n"), ("k.cu", "utf-16", "\r\n")],
)
def test_a_file_keeps_its_encoding_and_its_line_ends(name, encoding, newline):
    def encode(text):
        return f"// größe\n{text.rstrip()}".replace("\n", newline).encode(encoding)

    (path := Path(name)).write_bytes(encode(TRANSPOSE))
    path.chmod(0o640)
    result = invoke(name, "--write")
    assert (result.exit_code, path.read_bytes()) == (0, encode(FIXED))
    assert path.stat().st_mode & 0o777 == 0o640 and [*Path().iterdir()] == [path]
    path.write_bytes(encode(TRANSPOSE))
    subprocess.run([tool("git"), "apply"], input=result.stdout_bytes, check=True)
    assert path.read_bytes() == encode(FIXED)


def test_without_write_nothing_changes_and_json_has_the_patch():
    Path("k.cu").write_text(TRANSPOSE)
    found = json.loads(invoke("k.cu", "--json").stdout)
    assert [found[key] for key in ("before", "after", "ideal", "written")] == [64, 33, 33, False]
    assert found["patch"].startswith("--- a/k.cu\n") and Path("k.cu").read_text() == TRANSPOSE


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        (FIXED, 0, "nothing to fix"),
        (
            TRANSPOSE.replace("[5];", "[5] + sizeof tile + (tile[1] < in);"),
            1,
            "k.cu:5 uses a pointer",
        ),
        (TRANSPOSE.replace("[threadIdx.x][5]", "[(int)in[threadIdx.x]][5]"), 1, "--input"),
    ],
    ids=["clean", "unsafe", "unknown"],
)
def test_with_no_patch_the_status_and_the_report_say_why(source, status, words):
    Path("k.cu").write_text(source)
    result = invoke("k.cu", "--write")
    assert (result.exit_code, result.stdout) == (status, "") and words in result.stderr
    assert Path("k.cu").read_text() == source


def test_a_file_that_changes_meanwhile_is_not_written():
    (path := Path("k.cu")).write_text(TRANSPOSE)
    steps = []

    def edit(step):
        steps.append(step)
        if "patch 1" in step:
            path.write_text("// saved just now\n")

    with pytest.raises(swizgen.InputError, match="changed while the patch was checked"):
        swizgen.fix(path, block=32, write=True, no_gpu=True, progress=edit)
    assert path.read_text() == "// saved just now\n" and len(steps) == 3


@pytest.mark.parametrize(
    ("folder", "other", "words"),
    [
        ("include", "", None),
        ("third_party", "", "not in your project"),
        ("include", '#include "get.cuh"\nvoid f() { get(0, 0); }', "other.cu may use it too"),
    ],
)
def test_only_a_header_of_the_project_that_no_other_file_uses_changes(folder, other, words):
    for each in "src", folder:
        Path(each).mkdir()
    header = "__device__ float get(float (*t)[32], int r) { return t[r][5]; }\n"
    Path(folder, "get.cuh").write_text(header)
    Path("src/other.cu").write_text(other)
    source = TRANSPOSE.replace("tile[threadIdx.x][5]", "get(tile, threadIdx.x)")
    Path("src/k.cu").write_text(f'#include "get.cuh"\n{source}')
    fix = swizgen.fix("src/k.cu", block=32, include=folder, write=True, no_gpu=True)
    if words:
        assert not fix.passed and words in fix.arrays[0].obstacles[0]
        assert Path(folder, "get.cuh").read_text() == header
    else:
        assert sorted(each.name for each in fix.files) == ["get.cuh", "k.cu"]
        assert swizgen.trace("src/k.cu", block=32, include=folder).conflict_free


STEPPING = """\
#define PAD 0
constexpr int STRIDE = 32 + PAD;
__device__ float add(const float* p, int stride) {
  float sum = 0;
  for (int i = 0; i < 4; ++i, p += stride) sum += *p;
  return sum;
}
__global__ void k(float* out, const float* in) {
  __shared__ float tile[ROWS * STRIDE];
  for (int i = 0; i < 128; ++i) tile[i * STRIDE + threadIdx.x] = in[i * 32 + threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = add(tile + threadIdx.x * STRIDE, STRIDE);
}
"""


def test_a_padding_constant_gets_a_new_value_and_the_memory_is_reported():
    fix, patched = fix_text(STEPPING, defines={"ROWS": 224})
    assert patched == STEPPING.replace("PAD 0", "PAD 1") and fix.after == fix.ideal
    old, new = fix.resources_before, fix.resources_after
    # An H100 has 228 KiB, and reserves 1 KiB for each block.
    assert (old.shared_bytes, new.shared_bytes) == (28 * 1024, 28 * 1024 + 4 * 224)
    assert (old.blocks_per_sm, new.blocks_per_sm) == (7, 7)


def test_with_no_room_for_padding_the_address_of_each_access_is_swizzled():
    fix, patched = fix_text(STEPPING, defines={"ROWS": 384})
    assert fix.after == fix.ideal and fix.resources_after.shared_bytes == 48 * 1024
    assert "sum += swizzle_tile(*p)" in patched and "__shared__ __align__(128) float" in patched
    assert (
        find_difference(
            f"#define ROWS 384\n{STEPPING}", f"#define ROWS 384\n{patched}", "k(result, in)"
        )
        == ""
    )


def test_wmma_gets_a_longer_row_and_a_new_ldm():
    source = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(half* out, const half* in) {
  __shared__ __align__(32) half a[16][64];
  for (int i = 0; i < 32; ++i) a[i / 2][i % 2 * 32 + threadIdx.x] = in[i * 32 + threadIdx.x];
  __syncthreads();
  fragment<matrix_a, 16, 16, 16, half, row_major> f;
  load_matrix_sync(f, &a[0][16], 64);
  for (int i = 0; i < 8; ++i) out[i * 32 + threadIdx.x] = f.x[i];
}"""
    fix, patched = fix_text(source)
    assert patched == source.replace("[64]", "[72]").replace(", 64)", ", 72)")
    assert fix.after == fix.ideal < fix.before


def test_a_size_that_the_swizzle_rests_on_no_longer_compiles_if_it_changes():
    source = TRANSPOSE.replace("[32][32]", "[32][WIDTH]")
    fix_text(source, defines={"WIDTH": 32})
    assert swizgen.trace("k.cu", block=32, defines={"WIDTH": 64}).conflict_free
    with pytest.raises(swizgen.InputError, match="the swizzle of tile needs this"):
        swizgen.trace("k.cu", block=32, defines={"WIDTH": 48})


def test_rows_of_an_odd_length_are_padded_and_then_swizzled():
    source = TRANSPOSE.replace("[32][32]", "[32][33]").replace(
        "tile[threadIdx.x][5]",
        "tile[threadIdx.x][5] + tile[threadIdx.x / 8][threadIdx.x % 8 * 4]"
        " + tile[threadIdx.x / 8][threadIdx.x % 8]",
    )
    fix, _ = fix_text(source)
    assert fix.after < fix.before and "with 31 elements of padding" in fix.arrays[0].changes[0]


RUNS = """\
__global__ void k(float* out, const float* in) {
  __shared__ float t[32 * 64];
  for (int c = 0; c < 32; c += VEC) {
    float* p = &t[threadIdx.x * PITCH + c];
    for (int i = 0; i < VEC; ++i) p[i] = in[threadIdx.x * 32 + c + i + UNUSED];
  }
  __syncthreads();
  for (int r = 0; r < 32; ++r) out[r * 32 + threadIdx.x] = t[r * PITCH + threadIdx.x];
}
"""


def test_the_constants_that_keep_a_run_in_its_chunk_are_asserted_and_no_others():
    _, patched = fix_text(RUNS, defines={"VEC": 4, "PITCH": 32, "UNUSED": 0})
    assert "static_assert(VEC == 4 && PITCH == 32, " in patched


ROW = """\
__global__ void k(float* out, const float* in) {
  extern __shared__ float t[];
  for (int i = 0; i < 32; ++i) t[i * 32 + threadIdx.x] = in[i * 32 + threadIdx.x];
  __syncthreads();
  const float* row = &t[threadIdx.x * 32];
  out[threadIdx.y * 32 + threadIdx.x] = row[threadIdx.y];
}
#ifndef __CUDACC_RTC__
void launch(float* a, int n) { k<<<1, dim3(32, 4), n * sizeof(float)>>>(a, a); OTHER }
#endif
"""


def test_a_launch_is_rounded_up_and_a_block_size_that_matters_is_named():
    fix, patched = fix_text(ROW.replace("OTHER", ""), block=(32, 4))
    assert "(n * sizeof(float) + 127) / 128 * 128>>>" in patched
    assert "only for blocks of 32x4" in fix.notes[0] and f"// {fix.notes[0]}" in patched
    fix, _ = fix_text(ROW.replace("OTHER", "k<<<1, dim3(32, 32), 4096>>>(a, a);"), block=(32, 4))
    assert "on addresses" in fix.arrays[0].changes[0] and "blocks" not in "".join(fix.notes)


def test_a_member_function_is_named_as_the_obstacle():
    source = "struct Tile { float d[32][32]; __device__ float* operator[](int r) { return d[r]; }\n"
    source += "__device__ float& at(int r, int c) { return d[r][c]; } };\n"
    source += TRANSPOSE.replace("float tile[32][32]", "Tile tile")
    fix, _ = fix_text(source.replace("[i][threadIdx.x]", ".at(i, threadIdx.x)"))
    assert "k.cu:5 calls a member function" in fix.arrays[0].obstacles[0]


@pytest.mark.parametrize(
    ("other", "newline", "is_patched"),
    [("", "\n", True), *(('#include "all.h"\nFIRST', each, False) for each in "\n\r")],
)
def test_a_macro_that_another_file_may_use_is_not_changed(other, newline, is_patched):
    if newline == "\r":
        tool("nvcc")  # NVRTC does not end a header's line at a lone CR
    header = "// loads\n#define LOAD(r) \\\n  tile[r][5]\n#define FIRST LOAD(0)\n"
    Path("load.h").write_text(header, newline=newline)
    Path("all.h").write_text('#include "load.h"\n')
    Path("other.cu").write_text(other)
    source = TRANSPOSE.replace("tile[threadIdx.x][5]", "LOAD(threadIdx.x)")
    fix, _ = fix_text(f'#include "load.h"\n{source}')
    assert ("b/load.h" in fix.patch) == is_patched


@pytest.mark.parametrize(
    ("source", "defines", "asserted"),
    [
        (STEPPING, {"ROWS": 384}, "sizeof(tile) % 128 == 0"),
        (
            TRANSPOSE.replace("= tile[", "= *(LOADED*)&tile["),
            {"LOADED": "float"},
            "sizeof(LOADED) == 4",
        ),
    ],
    ids=["the size", "a cast"],
)
def test_a_size_that_another_build_may_change_is_asserted(source, defines, asserted):
    assert f"static_assert({asserted}, " in fix_text(source, defines=defines)[1]


def test_a_swizzle_passes_the_end_of_dynamic_memory_only_if_the_launch_is_rounded_up():
    source = TRANSPOSE.replace(
        "__shared__ float tile[32][32]", "extern __shared__ float tile[][32]"
    )
    source = source.replace("  __syncthreads();", "  tile[32][0] = 1;\n  __syncthreads();")
    assert "4,100 bytes that it reaches" in fix_text(source)[0].arrays[0].obstacles[0]
    host = "#ifndef __CUDACC_RTC__\nvoid f(float* a) { k<<<1, 32, 4100>>>(a, a); }\n#endif\n"
    assert "(4100 + 127) / 128 * 128" in fix_text(source + host)[1]


def test_a_recording_gives_the_launch_and_its_dynamic_size():
    source = TRANSPOSE.replace(
        "__shared__ float tile[32][32]", "extern __shared__ float tile[][32]"
    )
    source = 'extern "C" ' + source.replace("  __syncthreads();", "  tile[32][0] = 1;")
    launch = {"symbol": "k", "block": [32, 1, 1], "grid": [4, 1, 1], "cluster": None}
    launch |= {"shared_bytes": 4224, "arguments": None, "arch": "sm_90"}
    Path("run.json").write_text(json.dumps({"format": 1, "kernels": [launch]}))
    fix, _ = fix_text(source, block=None, launch="run.json")
    assert fix.after == fix.ideal and fix.resources_after.shared_bytes == 4224
