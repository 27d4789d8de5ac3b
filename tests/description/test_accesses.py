"""Presets, constants, stages and the limits on accesses."""

import tracemalloc

import numpy as np
import pytest

import swizgen
from swizgen.description.reader import read_description
from tests.support import EXAMPLES


@pytest.mark.parametrize("threads", [32, 96, 256])
@pytest.mark.parametrize(("dtype", "tile"), [("f16", "16x96"), ("u8", "24x80"), ("u4", "8x64")])
@pytest.mark.parametrize("preset", ["rows", "columns:8", "fill", "ldmatrix", "stmatrix.x1.trans"])
def test_a_preset_touches_every_element_once(preset, dtype, tile, threads):
    description = read_description(dtype=dtype, tile=tile, access=preset, threads=threads)
    [requests] = description.requests
    touched = requests.indices[requests.indices >= 0][:, None] + np.arange(requests.vector)
    assert sorted(touched.ravel()) == list(range(description.tile.elements))


def test_presets_equal_the_accesses_that_people_write_out():
    path = EXAMPLES / "attention-96.toml"
    for sides in zip(
        read_description(path).requests,
        read_description(path, access="fill, ldmatrix").requests,
        strict=True,
    ):
        written, preset = ({tuple(request) for request in side.indices} for side in sides)
        assert written == preset
        assert sides[0].instruction == sides[1].instruction


def test_a_preset_takes_an_op_a_width_a_name_and_a_weight():
    table = {"Preset": "COLUMNS", "op": "ST", "bytes": "float2", "name": "out", "weight": 2}
    short, long = swizgen.analyze(
        dtype="f32", tile="32x32", access=["columns:st:8", table]
    ).accesses
    assert (short.op, short.bytes, short.wavefronts) == (long.op, long.bytes, 512) == ("st", 8, 512)
    assert (long.name, long.weight) == ("out", 2)


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ("colums", "Did you mean 'columns'"),
        ("rows:8:16", r"PRESET\[:OP\]\[:BYTES\]"),
        ("rows:ldmatrix.x4", "preset of its own"),
        ("fill:16", "16-byte vectors do not fill the rows"),
        ("ldmatrix", "matrices of 8x8 do not fill"),
        ({"preset": "rows", "row": "lane"}, "Leave out row"),
        ({"op": "ld", "index": "0", "wieght": 2}, "Did you mean 'weight'"),
        ({"op": "ld", "index": "0", "weight": -1}, "not negative"),
        ({"op": "ld", "index": "stpe", "loop": {"step": 2}}, "Did you mean 'step'"),
        ({"op": "ld", "index": "9 % (k - 4)", "loop": {"k": [1, 4]}}, "zero at .*lane = 0, k = 4"),
        ({"op": "ld", "bytes": 4, "row": "0", "col": "k", "loop": {"k": 2}}, "k = 1.*misaligned"),
    ],
)
def test_a_bad_access_names_the_cause(access, message):
    with pytest.raises(swizgen.InputError, match=message):
        swizgen.analyze(dtype="f16", tile="32x20", access=access)


def test_casts_suffixes_and_spaces_change_nothing():
    def report(index, layout):
        access = {"op": "ld", "index": index}
        return swizgen.analyze(dtype="f16", tile="64x64", layout=layout, access=access).to_dict()

    typed = report("static_cast<int>(threadIdx.x & 0x1Fu) * (unsigned)64", "Swizzle< 3, 3, 3 >")
    assert typed == report("lane * 64", "Swizzle<3,3,3>")


def test_a_constant_can_be_overridden_but_not_misspelt():
    path = EXAMPLES / "attention-96.toml"
    assert swizgen.analyze(path, constants={"D": "0x50"}).layout.tile.cols == 80
    with pytest.raises(swizgen.InputError, match="Did you mean 'D'"):
        swizgen.analyze(path, constants={"d": 80})


def test_stages_multiply_the_bytes_and_not_the_counts():
    one, three = (swizgen.solve(dtype="f32", tile="9x32", stages=n) for n in (1, 3))
    assert (three.layout.bytes, three.wavefronts) == (3 * 9 * 128, one.wavefronts)


def test_4_bit_elements_count_as_bytes_half_as_many():
    nibbles, octets = (
        swizgen.solve(dtype=dtype, tile=(64, cols), access="fill,ldmatrix")
        for dtype, cols in (("f4e2m1", 128), ("u8", 64))
    )
    assert (nibbles.proof.cute, octets.proof.cute) == ("Swizzle<2,5,3>", "Swizzle<2,4,3>")
    assert (nibbles.wavefronts, nibbles.layout.bytes) == (octets.wavefronts, 4096)
    with pytest.raises(swizgen.InputError, match=r"lane = 1.*misaligned"):
        swizgen.analyze(dtype="i4", tile=64, access={"op": "ld", "index": "lane"})


@pytest.mark.parametrize(
    "keys",
    [
        {"access": {"op": "ld", "index": "0", "loop": {"i": 2**31 - 1}}},
        {"access": {"op": "ld", "index": "0", "loop": {f"i{k}": 1 for k in range(17)}}},
        {"access": {"op": "ld", "index": "(" * 10_000 + "0" + ")" * 10_000}},
        {"access": {"op": "ld", "index": "0" + " + 0" * 10_000}},
        {"access": ["rows"] * 1025},
        {"access": "rows", "shape": [16384, 16384]},
        {"shape": [2**20, 2**20]},
        {"stages": 2**30},
    ],
    ids=lambda keys: str(keys)[:50],
)
def test_what_is_past_a_limit_is_refused_in_little_memory(keys):
    tracemalloc.start()
    try:
        with pytest.raises(swizgen.InputError, match="limit"):
            swizgen.analyze({"dtype": "f32", "shape": [32, 32], **keys})
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("index", ["lane // 4 * 64", "(lane // 4) * 64", "lane // 4  // quads"])
def test_pythons_division_is_not_taken_for_a_comment(index):
    with pytest.raises(swizgen.InputError, match="Write / to divide"):
        swizgen.analyze(dtype="f32", tile="32x32", access={"op": "ld", "index": index})


def test_spellings_from_ptx_and_cutlass():
    op = "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16"
    access = {"op": op, "row": "tid % warpSize  // 32 rows", "col": "0"}
    constants = {"BM": 64, "BK": 32, "then": 0}
    flags = {"dtype": "s8", "tile": "BMxBK", "layout": "index ^ then", "extra_memory": "1 KiB"}
    analysis = swizgen.analyze(access=access, constants=constants, **flags)
    assert (str(analysis.layout.tile), analysis.accesses[0].op) == ("64x32 i8", "ldmatrix.x4.trans")


def test_vectors_are_checked_a_part_at_a_time():
    tracemalloc.start()
    try:
        assert swizgen.analyze(dtype="u8", tile="2048x4096", access="fill").conflict_free
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
