import pickle
import shlex

import pytest
from click.testing import CliRunner

import swizgen
from swizgen.api.emit import emit_standard
from swizgen.cli.commands import app
from tests.support import EXAMPLES, ROOT, load_cpp, python

STANDARD = [f"transpose_{dtype}" for dtype in ("u8", "f16", "bf16", "f32", "f64", "c128")]
STANDARD += ["matmul_f32", "convolve2d_3x3", "sum_f32"]


def test_generated_is_not_stale(tmp_path):
    emit_standard(tmp_path)
    fresh, kept = (
        {path.name: path.read_text() for path in folder.glob("*.*")}
        for folder in (tmp_path, ROOT / "generated")
    )
    assert kept == fresh, "run `make generated`"


def test_standard_kernels_import_without_cupy_or_sympy():
    imports = "; ".join(f"from swizgen.generated.{name} import source" for name in STANDARD)
    loaded = python("-c", f"{imports}; import sys; print(*sys.modules)", cwd=ROOT).split()
    assert "swizgen.generated.transpose_c128" in loaded
    assert not {"cupy", "sympy"} & set(loaded)


def test_a_launcher_imports_with_nothing_but_the_standard_library(tmp_path):
    swizgen.emit(kernel="transpose", dtype="f16", out=tmp_path)
    code = "import transpose_f16 as t; print(t.SHARED_BYTES)"
    assert python("-S", "-E", "-c", code, cwd=tmp_path) == "32768\n"


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (EXAMPLES / "gemm-64-byte-rows.toml", {}),
        (EXAMPLES / "bitonic-sort.toml", {}),
        (
            {"constants": {"N": 31}, "layout": "-col + N + row * 32", "shape": "4x32"},
            {"dtype": "u8"},
        ),
        (None, {"dtype": "f16", "tile": "10x100", "chunk": "half2", "swizzle_size": 64}),
        (None, {"dtype": "f16", "kernel": "transpose", "swizzle_size": 128}),
        (None, {"dtype": "u8", "kernel": "transpose", "design": "classic", "layout": "padded"}),
        (None, {"dtype": "f16", "tile": "64x64", "layout": "triton:8,1,8", "access": "wgmma"}),
        (None, {"dtype": "f16", "tile": "64x96", "target": "ptx", "arch": "sm_80"}),
        (None, {"dtype": "f32", "kernel": "transpose", "target": "triton"}),
        (None, {"kernel": "matmul"}),
        (None, {"kernel": "convolve2d", "design": "1x9", "layout": "pad:4"}),
        (None, {"kernel": "sum", "dtype": "u8"}),
        (None, {"dtype": "u8", "tile": "8x256", "layout": "Layout_K_SW64_Atom", "target": "cute"}),
        (None, {"dtype": "f16", "tile": "64x96", "access": "fill:source_pitch=96,ldmatrix"}),
        (None, {"dtype": "f32", "tile": "8x32", "alignment": 64, "target": "ptx"}),
        (None, {"dtype": "u8", "tile": 128, "access": "rows:16", "chunk": 8, "swizzle_size": 128}),
        (None, {"dtype": "f32", "tile": "3x12", "access": "fill", "chunk": 32, "swizzle_size": 64}),
    ],
)
def test_the_command_in_a_file_regenerates_it_byte_for_byte(tmp_path, monkeypatch, source, flags):
    first = swizgen.emit(source, out=tmp_path / "first", **flags).files
    program, *arguments = shlex.split(first[0].read_text().splitlines()[1].lstrip("/#"))
    monkeypatch.chdir(tmp_path)
    assert (program, CliRunner().invoke(app, arguments).exit_code) == ("swizgen", 0)
    assert [(tmp_path / path.name).read_bytes() for path in first] == [
        p.read_bytes() for p in first
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, 4),
        ({"alignment": 64}, 64),
        ({"alignment": 8, "chunk": 16}, 16),
        ({"alignment": 8, "access": "fill:source_pitch=32"}, 128),
        ({"alignment": 128, "access": "tma", "layout": "tma:128"}, 1024),
    ],
)
def test_a_tile_asks_for_the_largest_alignment_that_anything_needs(flags, expected):
    header = swizgen.emit(dtype="f32", tile="8x32", **flags).sources["tile.cuh"]
    assert f"constexpr int alignment = {expected};" in header


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"alignment": 48}, "a power of two up to 128, found 48"),
        ({"alignment": 1024}, "a tma access"),
        ({"alignment": 64, "kernel": "transpose"}, "aligns its own tile"),
    ],
)
def test_an_alignment_that_would_not_be_kept_is_refused(flags, cause):
    with pytest.raises(swizgen.InputError, match=f"^alignment: .*{cause}"):
        swizgen.emit(dtype="f32", tile="32x32", **flags)


def test_nothing_unproved_is_written(tmp_path):
    with pytest.raises(swizgen.ProofError, match=r"broken\.toml: layout: Two elements") as raised:
        swizgen.emit(EXAMPLES / "attention-96-broken.toml", out=tmp_path / "out", force=True)
    assert raised.value.proof.collision == ((4, 64), (5, 40))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("size", "gain"), [(32, True), (64, True), (128, False)])
def test_the_formula_is_emitted_as_asked_with_a_note_of_what_a_search_gains(tmp_path, size, gain):
    emission = swizgen.emit(dtype="f16", chunk=16, swizzle_size=size, out=tmp_path)
    assert f"{size}-byte swizzle" in emission.files[0].read_text()
    assert any("wavefronts instead of" in note for note in emission.notes) == gain


def test_a_files_name_becomes_a_usable_one(tmp_path):
    path = tmp_path / '9 "odd" *\\\nname.toml'
    path.write_text('dtype = "f32"\nshape = [32, 32]')
    assert [file.name for file in swizgen.emit(path, out=tmp_path).files] == ["tile_9_odd_name.cuh"]


@pytest.mark.parametrize(
    ("tile", "note"), [("64x12", "Chunks run across the ends"), ("7x100", "Conflicts remain")]
)
def test_rows_that_are_not_whole_chunks_get_a_note(tmp_path, tile, note):
    emission = swizgen.emit(dtype="f16", tile=tile, chunk=16, swizzle_size=128, out=tmp_path)
    assert any(text.startswith(note) for text in emission.notes)


def test_another_targets_file_of_the_same_name_is_noted_only_if_it_holds_another_map(tmp_path):
    def warned(**flags):
        notes = swizgen.emit({"dtype": "f16", "shape": "64x64"}, out=tmp_path, **flags).notes
        return [note.split()[0] for note in notes if "ANOTHER layout" in note]

    assert warned(chunk=16, swizzle_size=128) == warned(layout="tma:128", target="triton") == []
    assert warned(layout="tma:64", target="triton") == [str(tmp_path / "tile.cuh")]
    assert warned(layout="tma:64") == []
    staged = {"name": "low", "shape": "12x64", "stages": 2, "layout": "Swizzle<3,3,3>"}
    assert warned(**staged, access="tma") == warned(**staged, access="tma", target="ptx") == []


def test_a_failed_proof_can_come_back_from_another_process(tmp_path):
    with pytest.raises(swizgen.ProofError) as raised:
        swizgen.emit(dtype="f32", tile="8x8", layout="row", out=tmp_path)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.proof.collision) == (str(raised.value), ((0, 0), (0, 1)))


def test_a_layouts_sizes_are_the_headers_and_it_can_be_given_back(tmp_path):
    tile = {"dtype": "f16", "tile": "9x24", "stages": 3}
    layout = swizgen.solve(**tile, access="fill").layout
    emission = swizgen.emit(**tile, layout=layout, out=tmp_path)
    source = '#include "tile.cuh"\nextern "C" int size() { return tile::size; }'
    assert load_cpp(tmp_path, source).size() == layout.size == 3 * layout.stage_size == 768
    assert swizgen.prove(**tile, layout=emission.layout, against=layout)


def test_a_folder_that_is_named_like_a_file_is_refused(tmp_path):
    with pytest.raises(swizgen.InputError, match="is a file's name"):
        swizgen.emit(dtype="f32", tile="32x32", out=tmp_path / "tile.cuh")
