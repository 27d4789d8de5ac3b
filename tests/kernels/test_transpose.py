import pytest

import swizgen
from tests.support import DTYPE_OF_SIZE, KERNELS, run, tool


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
    _, kernel, launcher = emit(tmp_path, dtype="f32", tile=tile).files
    assert ("cudaFuncAttributeMaxDynamicSharedMemorySize" in kernel.read_text()) == dynamic
    assert ("max_dynamic_shared_size_bytes" in launcher.read_text()) == dynamic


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


def test_nvcc_has_no_warning_for_any_kernel_even_in_one_file(tmp_path):
    for name, flags in KERNELS.items():
        emit(tmp_path, name=name, **flags)
    (tmp_path / "all.cu").write_text("".join(f'#include "{name}.cu"\n' for name in KERNELS))
    flags = ["-arch=sm_90", "-Xcompiler=-Wall,-Wextra", "-c"]
    assert run(tool("nvcc"), *flags, "all.cu", cwd=tmp_path) == ""
