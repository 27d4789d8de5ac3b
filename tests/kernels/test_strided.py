"""Planning a strided copy, with no GPU."""

import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import swizgen
from benchmarks.shapes import CASES
from swizgen.cli.commands import app
from swizgen.kernels.strided.box import boxes
from swizgen.kernels.strided.designs import default_design, fastest_design
from swizgen.kernels.strided.geometry import fast_divmod
from swizgen.kernels.strided.problem import Axis, dense_problem, make_problem
from tests.support import MOVES, run, tool
from tests.views import random_shape, random_view


def byte_pairs(axes, unit=1):
    """Return each byte's offset in the input and in the output, as a sorted list of pairs."""
    pairs = np.arange(unit)[:, None] * [1, 1]
    for extent, *strides in axes:
        pairs = (pairs[:, None] + np.arange(extent)[:, None] * strides * unit).reshape(-1, 2)
    return pairs[pairs[:, 1].argsort()]


def random_axes(rng, most):
    size, shape = int(rng.choice([1, 2, 3, 4, 8, 16])), random_shape(rng, most)
    order = rng.permutation(len(shape))
    source = random_view(rng, shape, size, repeats=True)
    target = random_view(rng, tuple(shape[axis] for axis in order), size)
    axes = list(map(Axis, target.shape, [source.strides[axis] for axis in order], target.strides))
    return axes, (source.offset, target.offset), size


def test_merging_and_widening_move_the_same_bytes():
    rng = np.random.default_rng(0)
    for _ in range(300):
        axes, addresses, size = random_axes(rng, 2000)
        merged = make_problem(axes, addresses, size)
        unit = merged.types.source.bytes
        assert np.array_equal(byte_pairs(merged.axes, unit), byte_pairs([(size, 1, 1), *axes]))
        assert addresses[0] % unit == addresses[1] % unit == 0


def test_the_vectors_that_cover_a_boxs_runs_fit_the_tile_and_never_overlap():
    rng, seen = np.random.default_rng(1), 0
    for _ in range(60):
        merged = make_problem(*random_axes(rng, 10**6))
        vector = merged.types.vectors[0]
        for box in boxes(merged, 256 * vector):
            flattened, seen = type(box).__name__ == "FlattenedBox", seen + 1
            extents = [axis.extent for axis in box.read_runs]
            count = box.write_size + box.halo
            if not flattened:
                if box.write_split in box.read_runs:
                    extents[-1] = count
                count = int(np.prod(extents))
            runs = np.arange(count) + (rng.integers(box.write_split.extent) if flattened else 0)
            places, sources = np.zeros((2, count), int)
            for axis, extent in zip(box.read_runs, extents, strict=True):
                runs, index = (0, runs) if axis == box.read_runs[-1] else np.divmod(runs, extent)
                places, sources = (
                    places + index * box.tile_layout[0][axis],
                    sources + index * axis.source,
                )
            assert ((places - sources) % vector == 0).all()
            for skew in (0, vector // 2, vector - 1):
                starts = places - places[0] + skew
                first, last = starts // vector, (starts + box.read_length - 1) // vector
                assert (first[1:] > last[:-1]).all() and last[-1] < 256
    assert seen > 100


def test_division_by_multiplication_is_exact():
    rng = np.random.default_rng(2)
    for value in [1, 2, 3, 641, 2**16, 2**31 - 1, *map(int, rng.integers(1, 2**31, 50))]:
        by = fast_divmod(value)
        for index in [0, value - 1, value, 2**31 - 1, (2**31 - 1) // value * value - 1]:
            assert ((index * by.multiplier >> 32) + index) >> by.shift == index // value


def test_each_kind_of_problem_gets_its_design():
    designs = [fastest_design(dense_problem(c.shape, c.axes, c.size))[0] for c in CASES]
    assert "".join(design[0] for design in designs) == "tttttggggcctgcrttt"
    assert fastest_design(dense_problem((5, 1, 7), (1, 0, 2), 2))[0] == "copy"


@pytest.mark.parametrize("size", [1, 2, 4])
def test_small_arrays_of_short_runs_are_never_left_to_the_untuned_design(size):
    rng = np.random.default_rng(size)
    problems = [((1, 77, 8, 64), (0, 2, 1, 3)), ((128, 24, 8), (0, 2, 1))]
    problems += [(rng.integers(2, 130, 3).tolist(), rng.permutation(3).tolist()) for _ in range(60)]
    for shape, axes in problems:
        assert default_design(dense_problem(shape, axes, size))[0] != "elements", (shape, axes)


@pytest.mark.parametrize("size", ["8191x8193", "1023x1025", "99999x3"])
def test_gathers_layout_is_called_optimal_just_when_it_has_no_conflict(tmp_path, size):
    report = swizgen.emit(kernel="permute", dtype="f32", size=size, out=tmp_path).to_dict()
    assert report["optimal"] is report["conflict_free"] and isinstance(report["family"], str)


def test_emit_keeps_a_tile_where_it_had_one_and_names_the_faster_design(tmp_path):
    flags = {"dtype": "u8", "size": "8x1080x1920x3", "axes": "0,3,1,2"}
    emission = swizgen.emit(kernel="permute", **flags, out=tmp_path)
    assert emission.layout.bytes and any("--design channels" in note for note in emission.notes)


@pytest.mark.parametrize(
    ("axes", "shapes"),
    [
        ((1, 0), [(8192, 8192), (4096, 12288), (1024, 20480)]),
        ((1, 0), [(8191, 8193), (6001, 9999), (12345, 7777)]),
        ((0, 3, 1, 2), [(8, 1080, 960, 3), (100, 224, 224, 3)]),
        ((0, 2, 1, 3), [(2, 4096, 32, 128), (9, 1000, 12, 256)]),
        ((0,), [(5,), (10**9,)]),
    ],
)
def test_other_sizes_of_a_class_share_one_kernel(axes, shapes):
    assert len({fastest_design(dense_problem(shape, axes, 4))[1].kernel for shape in shapes}) == 1


def test_each_copy_is_regenerated_by_its_command_and_nvcc_takes_them_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, flags in MOVES.items():
        emission = swizgen.emit(name=name, out="first", **flags)
        command = shlex.split(emission.files[0].read_text().splitlines()[1].removeprefix("//"))
        assert CliRunner().invoke(app, command[1:]).exit_code == 0
        assert all(
            path.read_text() == (tmp_path / path.name).read_text() for path in emission.files
        )
        report = emission.to_dict()
        if "--design gather" not in " ".join(command):
            assert report["wavefronts"] == report["ideal"]
    (tmp_path / "all.cu").write_text("".join(f'#include "{name}.cu"\n' for name in MOVES))
    assert run(tool("nvcc"), "-arch=sm_90", "-c", "all.cu", cwd=tmp_path) == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"kernel": "permute", "size": "4x5x6", "axes": "0,1"}, "each of the size's 3 axes once"),
        ({"kernel": "permute", "axes": "1,0"}, "axes need a size"),
        ({"kernel": "permute", "tile": "64x64"}, "shape as --size"),
        ({"kernel": "permute", "size": "33x35", "design": "tile"}, "cannot take 33x35"),
        ({"kernel": "permute", "size": "2x" * 8 + "2"}, "1 to 8 sizes"),
        ({"kernel": "permute", "size": "2000000000x2000000000x8"}, "more than one launch"),
        ({"kernel": "copy", "layout": "padded"}, "no shared tile"),
        ({"kernel": "transpose", "size": "8x8"}, "takes any size"),
        ({"size": "8x8"}, "a tile has a shape"),
    ],
)
def test_flags_that_do_not_suit_the_kernel_are_refused(tmp_path, flags, message):
    with pytest.raises(swizgen.InputError, match=message):
        swizgen.emit(dtype="f32", out=tmp_path, **flags)


@pytest.mark.parametrize("function", [swizgen.prove, swizgen.analyze, swizgen.solve, swizgen.show])
def test_a_kernel_with_no_tile_has_no_layout(function):
    with pytest.raises(swizgen.InputError, match="no shared memory"):
        function(kernel="copy", dtype="f32")
