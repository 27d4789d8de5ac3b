"""The fp16 and bf16 matmul, with no GPU: which design is emitted, and how the result is tiled."""

import ctypes
import re
import runpy
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import swizgen
from swizgen.arch import parse_arch
from swizgen.description.reader import read_description
from swizgen.generated import matmul_bf16
from swizgen.kernels.plan import load_family
from tests.support import load_cpp, numbers_of, run, tool

H100 = {"sms": 132, "sm_90a": 1}
PLAN = load_family("matmul").plan(read_description(dtype="bf16"), None)


@pytest.fixture(scope="module")
def schedule(tmp_path_factory):
    """Run the kernel's own `TileScheduler` on the host, to list each block's block tiles."""
    source = matmul_bf16.source()
    scheduler = "template <int tiles_m, int cluster>\nstruct"
    starts = "template <class Integer>", "struct TileCoord", "struct BlockTile", scheduler
    parts = [re.search(rf"(?ms)^{start}.*?^}};?$", source)[0] for start in starts]
    [max_tiles_n, group_m] = re.search(
        r"max_tiles_n = (\d+);.*\n.* group_m = (\d+)", source
    ).groups()
    text = f"""
        #define __device__
        #define __forceinline__
        struct Arguments {{ long long m, n, batch; }};
        unsigned batch_size(const Arguments& p) {{ return p.batch; }}
        struct {{ unsigned x; }} blockIdx, gridDim;
        unsigned min(unsigned a, unsigned b) {{ return a < b ? a : b; }}
        constexpr int tile_dim = 64, max_tiles_n = {max_tiles_n}, group_m = {group_m};
        {chr(10).join(parts)}
        extern "C" int list(int batch, int m, int n, int blocks, int tiles_m, int cluster,
                            int* found) {{
          const Arguments p{{m, n, batch}};
          int* next = found;
          const auto note = [&](auto scheduler) {{
            for (BlockTile work = scheduler.next(); work.width; work = scheduler.next()) {{
              *next++ = blockIdx.x, *next++ = work.matrix, *next++ = work.top / tile_dim;
              *next++ = work.left / tile_dim, *next++ = work.width;
            }}
          }};
          for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {{
            if (tiles_m == 1) note(TileScheduler<1, 1>(p));
            if (tiles_m == 2 && cluster == 1) note(TileScheduler<2, 1>(p));
            if (cluster == 2) note(TileScheduler<2, 2>(p));
          }}
          return (next - found) / 5;
        }}
    """
    library = load_cpp(tmp_path_factory.mktemp("schedule"), text)

    def schedule(kernel, batch, m, n, sms):
        numbers = numbers_of(PLAN, (m, n, 64)) | H100 | {"batch": batch, "sms": sms}
        [(spec, launch)] = PLAN.call.launches_at(PLAN.call.with_terms(numbers) | _only(kernel))
        found, tiles_m = np.zeros((80_000, 5), np.int32), spec.block // 128 - 1
        pointer = ctypes.c_void_p(found.ctypes.data)
        count = library.list(batch, m, n, *launch.grid, tiles_m, spec.cluster, pointer)
        return spec, found[:count]

    return schedule


def _only(kernel):
    return {"kernel": [spec.kernel for spec in PLAN.call.launches].index(kernel) + 1, "parts": 1}


@given(
    st.sampled_from(["wgmma_64x256", "wgmma_128x256", "wgmma_128x256_paired"]),
    *(st.integers(1, most) for most in (3, 9000, 1100, 140)),
)
def test_the_schedule_covers_each_tile_once_and_a_cluster_stays_in_step(
    schedule, kernel, batch, m, eighths, sms
):
    n = 8 * eighths
    spec, found = schedule(kernel, batch, m, n, sms)
    covered = np.zeros((batch, m // 64 + 5, n // 64 + 5), int)
    for _, matrix, top, left, width in found:
        covered[matrix, top : top + spec.block // 128 - 1, left : left + width] += 1
    assert (covered[:, : -(-m // 64), : -(-n // 64)] == 1).all()
    assert set(found[:, 4]) <= {1, 2, 3, 4}
    first, last = (found[found[:, 0] % spec.cluster == rank] for rank in (0, spec.cluster - 1))
    assert np.array_equal(first[:, [1, 3, 4]], last[:, [1, 3, 4]])


def test_narrower_block_tiles_shorten_the_last_wave(schedule):
    _, found = schedule("wgmma_128x256", 1, 2048, 5120, 132)
    assert np.bincount(found[:, 0], found[:, 4]).max() == 10  # and not three waves of 4


@pytest.mark.parametrize(
    ("flags", "design", "layout"),
    [
        ({}, "wgmma", "tma:128"),
        ({"arch": "sm_90a", "layout": "Swizzle<3,3,3>"}, "wgmma", "'Swizzle<3,3,3>'"),
        ({"arch": "sm_86"}, "mma", "'Swizzle<3,3,3>'"),
        ({"arch": "sm_100"}, "mma", "'Swizzle<3,3,3>'"),
        ({"layout": "padded"}, "mma", "pad:8"),
        ({"layout": "tma:64"}, "mma", "tma:64"),
    ],
)
def test_the_default_design_goes_by_the_architecture_and_layout(tmp_path, flags, design, layout):
    emission = swizgen.emit(kernel="matmul", dtype="f16", out=tmp_path, **flags)
    source = emission.files[1].read_text()
    assert f"--design {design} --dtype f16 --chunk 16 --layout {layout} " in source
    assert "mma.sync" in source and ("wgmma.mma_async" in source) == (design == "wgmma")
    passed_over = design == "mma" and "arch" not in flags
    assert any("must equal tma:128" in note for note in emission.notes) == passed_over


def test_row_major_makes_every_matrix_load_eight_way():
    costs = swizgen.analyze(kernel="matmul", dtype="f16", layout="row-major").accesses
    assert [cost.wavefronts // cost.ideal for cost in costs if "matrix" in cost.op] == [8, 8]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"design": "mma"}, "takes --dtype f16 or bf16, not f32"),
        ({"design": "simt", "dtype": "f16"}, "takes --dtype f32, not f16"),
        ({"design": "wgmma", "dtype": "f16", "arch": "sm_80"}, "for sm_90a alone, not sm_80"),
        ({"design": "wgmma", "dtype": "f16", "layout": "row-major"}, "must equal tma:128"),
        ({"dtype": "bf16", "arch": "sm_75"}, "needs sm_80 or later, not sm_75"),
        ({"dtype": "f16", "arch": "sm_86", "layout": "padded"}, "can have 101,376"),
        ({"dtype": "f16", "layout": "tma:nonsense"}, "layout: "),
    ],
)
def test_a_design_that_is_unsupported_says_why(tmp_path, flags, message):
    with pytest.raises(swizgen.InputError, match=message):
        swizgen.emit(kernel="matmul", out=tmp_path, **flags)
    assert not any(tmp_path.iterdir())


def test_the_portable_design_answers_the_same_question(tmp_path):
    *_, launcher = swizgen.emit(kernel="matmul", dtype="f16", arch="sm_80", out=tmp_path).files
    numbers = dict.fromkeys(["m", "n", "k", "a_pitch", "b_pitch"], 256)
    found = runpy.run_path(launcher)["launches"](**numbers, out_skew=0, workspace_bytes=0, **H100)
    assert found == [("mma_128x128_101", 4, 128, 98304)]


def test_an_older_target_gets_a_warning_and_still_links(tmp_path):
    _, source, _ = swizgen.emit(kernel="matmul", dtype="f16", out=tmp_path).files
    log = run(tool("nvcc"), "-arch=sm_75", "-c", source, cwd=tmp_path)
    assert "needs sm_80 or later" in log and "error" not in log


class Reached(Exception):
    """A mock raises this to show that the command got as far as needing a GPU."""


def stop(*arguments):
    raise Reached(*arguments)


def test_bench_leaves_out_a_padding_that_does_not_fit_the_gpu(monkeypatch):
    bench = import_module("swizgen.api.bench")
    monkeypatch.setattr(bench, "current_arch", lambda: parse_arch("sm_89"))
    monkeypatch.setattr(bench, "current_device", lambda: SimpleNamespace(error_types=()))
    monkeypatch.setattr(bench, "_time_builds", stop)
    with pytest.raises(Reached) as reached:
        swizgen.bench(kernel="matmul", dtype="f16")
    assert list(reached.value.args[1]) == ["mma row-major", "mma swizzled"]


def test_verify_takes_a_layout_with_no_type_as_one_for_floats(monkeypatch):
    monkeypatch.setattr(import_module("swizgen.api.verify"), "current_device", stop)
    with pytest.raises(Reached):  # pad:4 would misalign vectors of fp16
        swizgen.verify(kernel="matmul", layout="pad:4")
