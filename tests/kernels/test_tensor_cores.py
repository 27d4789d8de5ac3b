"""The fp16 and bf16 matmul, with no GPU: which kernel a call takes, and how the result is tiled."""

import ctypes
import re
import runpy
import sys
from itertools import product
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


def launch_of(numbers):
    [(spec, launch)] = PLAN.call.select_launches(numbers)
    return spec, launch.entry, *launch.grid


@pytest.mark.parametrize(
    ("size", "changes", "kernel"),
    [
        ((4096, 4096, 4096), {}, "wgmma_128x256_paired"),
        ((4096, 4096, 768), {}, "wgmma_128x256"),
        ((384, 65536, 4096), {}, "wgmma_128x256"),
        ((1024, 1024, 1032), {}, "wgmma_128x256_paired"),
        ((16, 32768, 4096), {}, "wgmma_64x256"),
        ((512, 512, 512), {}, "wgmma_64x256"),
        ((512, 512, 512), {"sms": 16}, "wgmma_128x256"),
        ((511, 512, 509), {"a_pitch": 512}, "wgmma_64x256"),
        ((4096, 4096, 4096), {"sm_90a": 0}, "mma_128x128"),
        ((4096, 50257, 768), {"b_by_columns": 1, "b_pitch": 768}, "mma_128x128"),
        ((64, 64, 0), {}, "mma_128x128"),
        ((2**31, 8, 8), {}, "mma_128x128"),
        *(((64, 64, 64), {name: 8}, "mma_128x128") for name in ("a_skew", "b_skew", "out_skew")),
        *(((64, 64, 64), {"a_pitch": pitch}, "mma_128x128") for pitch in (0, 56, 68, 2**40)),
    ],
)
def test_the_device_and_the_shape_choose_the_kernel(size, changes, kernel):
    m, n, k = size
    numbers = {"m": m, "n": n, "k": k, "a_pitch": k, "b_pitch": n, **H100, **changes}
    [(entry, *_)] = matmul_bf16.launches(**numbers)
    assert entry.rpartition("_")[0] == kernel


@given(st.data())
def test_the_launcher_and_ops_agree_on_one_launch(data):
    sizes = st.sampled_from([1, 8, 64, 72, 128, 1000, 4096, 4104, 2**20])
    flags = dict.fromkeys(["a_by_columns", "b_by_columns"], st.integers(0, 1))
    flags |= dict.fromkeys(["a_skew", "b_skew", "out_skew"], st.sampled_from([0, 0, 0, 0, 2]))
    flags |= {"sms": st.integers(1, 150), "sm_90a": st.sampled_from([1, 1, 1, 0])}
    numbers = {name: data.draw(flags.get(name, sizes)) for name in PLAN.call.free_variables}
    spec, entry, blocks = launch_of(numbers)
    assert [each[:3] for each in matmul_bf16.launches(**numbers)] == [(entry, blocks, spec.block)]
    assert blocks % spec.cluster == 0


@pytest.fixture(scope="module")
def schedule(tmp_path_factory):
    """Run the kernel's own `TileScheduler` on the host, to list each block's block tiles."""
    source = matmul_bf16.source()
    scheduler = "template <int tiles_m, int cluster>\nstruct"
    starts = "template <class Integer>", "struct TileCoord", scheduler
    parts = [re.search(rf"(?ms)^{start}.*?^}};?$", source)[0] for start in starts]
    [max_tiles_n, group_m] = re.search(
        r"max_tiles_n = (\d+);.*\n.* group_m = (\d+)", source
    ).groups()
    text = f"""
        #define __device__
        #define __forceinline__
        struct Arguments {{ long long m, n; }};
        struct {{ unsigned x; }} blockIdx, gridDim;
        unsigned min(unsigned a, unsigned b) {{ return a < b ? a : b; }}
        constexpr int tile_dim = 64, max_tiles_n = {max_tiles_n}, group_m = {group_m};
        {chr(10).join(parts)}
        extern "C" int list(int m, int n, int blocks, int tiles_m, int cluster, int* found) {{
          int* next = found;
          const auto note = [&](int top, int left, int width) {{
            *next++ = blockIdx.x, *next++ = top / tile_dim;
            *next++ = left / tile_dim, *next++ = width;
          }};
          for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {{
            if (tiles_m == 1) TileScheduler<1, 1>({{m, n}}).for_each(note);
            if (tiles_m == 2 && cluster == 1) TileScheduler<2, 1>({{m, n}}).for_each(note);
            if (cluster == 2) TileScheduler<2, 2>({{m, n}}).for_each(note);
          }}
          return (next - found) / 4;
        }}
    """
    library = load_cpp(tmp_path_factory.mktemp("schedule"), text)

    def schedule(m, n, spec, blocks):
        found, tiles_m = np.zeros((40_000, 4), np.int32), spec.block // 128 - 1
        pointer = ctypes.c_void_p(found.ctypes.data)
        return tiles_m, found[: library.list(m, n, blocks, tiles_m, spec.cluster, pointer)]

    return schedule


@given(st.integers(1, 9000), st.integers(1, 1100), st.sampled_from([8, 16]), st.integers(1, 140))
def test_the_schedule_covers_each_tile_once_and_a_cluster_stays_in_step(
    schedule, m, eighths, k, sms
):
    n = 8 * eighths
    numbers = numbers_of(PLAN, (m, n, k)) | H100 | {"sms": sms}
    spec, _, blocks = launch_of(numbers)
    tiles_m, found = schedule(m, n, spec, blocks)
    covered = np.zeros((m // 64 + 5, n // 64 + 5), int)
    for _, top, left, width in found:
        covered[top : top + tiles_m, left : left + width] += 1
    assert (covered[: -(-m // 64), : -(-n // 64)] == 1).all() and set(found[:, 3]) <= {1, 2, 3, 4}
    first, last = (found[found[:, 0] % spec.cluster == rank] for rank in (0, spec.cluster - 1))
    assert np.array_equal(first[:, 2:], last[:, 2:])


def test_narrower_block_tiles_shorten_the_last_wave(schedule):
    spec, _, blocks = launch_of(numbers_of(PLAN, (2048, 5120, 64)) | H100)
    _, found = schedule(2048, 5120, spec, blocks)
    assert np.bincount(found[:, 0], found[:, 3]).max() == 10  # and not three waves of 4


def test_verify_reaches_every_entry_and_every_width_of_block_tile(schedule):
    entries, widths, repeated = set(), set(), set()
    for case in PLAN.cases:
        for spec, (entry, [blocks], *_) in PLAN.call.select_launches(numbers_of(PLAN, case) | H100):
            entries.add(entry)
            if spec.sm_90a:
                _, found = schedule(*case.shape[:2], spec, blocks)
                widths |= set(product([entry], found[:, 3]))
                repeated |= {entry} if len(found) > blocks else set()
    assert (len(entries), len(widths), len(repeated)) == (20, 12 * 4, 12)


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
    found = runpy.run_path(launcher)["launches"](**numbers, out_skew=0, **H100)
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
    bench = sys.modules["swizgen.api.bench"]
    monkeypatch.setattr(bench, "current_arch", lambda: parse_arch("sm_89"))
    monkeypatch.setattr(bench, "current_device", lambda: SimpleNamespace(error_types=()))
    monkeypatch.setattr(bench, "_time_builds", stop)
    with pytest.raises(Reached) as reached:
        swizgen.bench(kernel="matmul", dtype="f16")
    assert list(reached.value.args[1]) == ["mma row-major", "mma swizzled"]


def test_verify_takes_a_layout_with_no_type_as_one_for_floats(monkeypatch):
    monkeypatch.setattr(sys.modules["swizgen.api.verify"], "current_device", stop)
    with pytest.raises(Reached):  # pad:4 would misalign vectors of fp16
        swizgen.verify(kernel="matmul", layout="pad:4")
