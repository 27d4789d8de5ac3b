import runpy
import sys
from itertools import product

import numpy as np
import pytest

import swizgen
from swizgen.description.reader import read_description
from swizgen.generated import transpose_f16
from swizgen.kernels.plan import load_family
from tests.support import DTYPE_OF_SIZE, KERNELS, ROOT, run, tool


def emit(folder, **flags):
    return swizgen.emit(kernel="transpose", out=folder, **flags)


@pytest.mark.parametrize("design", ["vector", "classic"])
@pytest.mark.parametrize("dtype", DTYPE_OF_SIZE.values())
def test_the_default_layout_has_no_conflict_and_no_spare_byte(tmp_path, dtype, design):
    swizzled = emit(tmp_path, dtype=dtype, design=design).to_dict()
    plain = emit(tmp_path, dtype=dtype, design=design, layout="row-major").to_dict()
    assert swizzled["wavefronts"] == swizzled["ideal"] < plain["wavefronts"]
    assert swizzled["layout"]["bytes"] == plain["layout"]["bytes"]


def test_the_classic_tile_has_the_textbook_counts(tmp_path):
    counts = {
        layout: emit(tmp_path, dtype="f32", design="classic", layout=layout).to_dict()["wavefronts"]
        for layout in ("row-major", "pad:1", "row * 32 + (col ^ row)")
    }
    assert list(counts.values()) == [32 * 32 + 32, 64, 64]


@pytest.mark.parametrize(("tile", "dynamic"), [("96x128", False), ("100x128", True)])
def test_shared_memory_is_dynamic_just_past_48_kib(tmp_path, tile, dynamic):
    *_, launcher = emit(tmp_path, dtype="f32", tile=tile).files
    [(entry, *_, shared_bytes)] = runpy.run_path(launcher)["launches"](m=4096, n=4096)
    assert (entry, shared_bytes) == ("vectors", 100 * 128 * 4 * dynamic)


@pytest.mark.parametrize(
    ("m", "n", "skew", "entry"),
    [
        (8192, 8192, 0, "vectors"),
        (1000, 1000, 0, "vectors"),
        (8192, 8192, 2, "unaligned_1"),
        (8200, 8200, 0, "unaligned_1"),
        (8191, 8193, 0, "unaligned_0"),
        (2**26, 3, 0, "few_columns_0"),
        (2**26, 16, 0, "few_columns_1"),
        (6, 2**26, 0, "few_rows_0"),
        (16, 2**26, 0, "few_rows_1"),
    ],
)
def test_the_shape_and_the_addresses_choose_the_kernel(m, n, skew, entry):
    assert [found for found, *_ in transpose_f16.launches(m=m, n=n, x_skew=skew)] == [entry]


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_verify_reaches_every_entry_and_both_orders_of_blocks(size):
    plan, reached = (
        load_family("transpose").plan(read_description(dtype=DTYPE_OF_SIZE[size]), None),
        set(),
    )
    for case in plan.cases:
        numbers = dict(zip("mn", case.shape, strict=True))
        numbers |= {"x_skew": case.input_skew * size % 16, "out_skew": case.output_skew * size}
        for spec, launch in plan.call.select_launches(numbers):
            is_tall = spec.kernel == "unaligned" and launch.arguments[-1]
            reached.add("tall" if is_tall else launch.entry)
    assert len(reached) == 8, reached


@pytest.mark.parametrize("dtype", DTYPE_OF_SIZE.values())
def test_no_shape_needs_more_shared_memory_than_sm_75_has(dtype):
    launches = getattr(swizgen.generated, f"transpose_{dtype}").launches
    shapes = product([*range(1, 901), 40_001], [*range(385, 417), 100_007, 2**20])
    shapes = [*shapes, *product([4001, 2**20], range(1, 4200))]
    assert max(launches(m=m, n=n)[0][3] for m, n in shapes) <= 65536


@pytest.mark.parametrize(("size", "kernel"), [((4000, 4000), "unaligned"), ((4096, 4096), None)])
def test_bench_says_when_its_layouts_are_not_those_of_the_kernel_that_runs(size, kernel):
    family = load_family("transpose")
    vector, classic = (family.plan(read_description(dtype="f16"), each) for each in family.designs)
    note = family.bench_note(vector, size, "cuda")
    assert (note and note.split("`")[1], family.bench_note(classic, size, "cuda")) == (kernel, None)


def test_dir_lists_the_standard_kernels():
    launchers = {path.stem for path in (ROOT / "generated").glob("[!_]*.py")}
    assert len(launchers) > 10 and launchers <= set(dir(swizgen.generated))


def test_with_no_cupy_a_launcher_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r'pip install "cupy-cuda13x\[ctk\]"'):
        transpose_f16.transpose(np.zeros((2, 2), "float16"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"layout": "pad:1"}, "misalign the 16-byte vectors.\nUse pad:4"),
        ({"chunk": 4, "swizzle_size": 128}, "would split"),
        ({"tile": "30x64"}, "Use --tile 32x64"),
        ({"tile": "256x256"}, "262,144 bytes .* sm_90 can have 232,448"),
        ({"tile": "128x256", "arch": "sm_86"}, "sm_86 can have 101,376"),
        ({"tile": "4096x4096"}, "sm_90 can have"),
        ({"design": "fast"}, "unknown design"),
        ({"arch": "sm_91"}, "unknown architecture"),
        ({"layout": "Swizzle<5,0,6>"}, "chunk is misaligned"),
        ({"layout": "row * 65 + col"}, "chunk is misaligned"),
    ],
)
def test_a_kernel_that_could_not_run_is_refused(tmp_path, flags, message):
    with pytest.raises(swizgen.SwizgenError, match=message):
        emit(tmp_path / "out", dtype="f32", **flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kernel", ["transpose", "copy"])
def test_it_compiles_as_cpp_14_beside_a_projects_own_macros(tmp_path, kernel):
    _, source, _ = swizgen.emit(kernel=kernel, dtype="u8", out=tmp_path).files
    macros = "".join(f"#define {name} 1024\n" for name in "CKMNT")
    (tmp_path / "main.cu").write_text(
        f'#include <initializer_list>\n{macros}#include "{source.name}"\n'
    )
    assert run(tool("nvcc"), "-std=c++14", "-arch=sm_90", "-c", "main.cu", cwd=tmp_path) == ""


def test_nvcc_has_no_warning_for_any_kernel_even_in_one_file(tmp_path):
    for name, flags in KERNELS.items():
        emit(tmp_path, name=name, **flags)
    (tmp_path / "all.cu").write_text("".join(f'#include "{name}.cu"\n' for name in KERNELS))
    flags = ["-arch=sm_90", "-Xcompiler=-Wall,-Wextra", "-c"]
    assert run(tool("nvcc"), *flags, "all.cu", cwd=tmp_path) == ""
