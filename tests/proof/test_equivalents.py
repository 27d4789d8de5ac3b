"""A layout's equivalents in other notations, and the comparison of two layouts."""

import json
import re
import shlex

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import swizgen
from swizgen.cli.commands import app
from swizgen.layout.cute import factor_into_swizzles
from swizgen.layout.notation import parse_layout
from tests.support import MATRIX_EXAMPLES
from tests.targets import COMMON, CUTE_ONLY, EVERY, NEITHER


@pytest.mark.parametrize("name", EVERY)
def test_every_notation_listed_reads_back_as_the_same_map(name):
    proof = swizgen.prove(**EVERY[name])
    for text in filter(None, proof.notations.values()):
        read = parse_layout(text, proof.layout.tile, {})
        assert np.array_equal(read.offsets(), proof.layout.offsets()), text
    assert bool(proof.notations["gluon"]) == (name in COMMON)
    assert bool(proof.notations["cute"]) == (name not in NEITHER or name == "single")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("tma_64_f32", "NVMMASharedLayout(swizzle_byte_width=64, element_bitwidth=32)"),
        ("turned", "NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, transposed"),
        ("phased", "SwizzledSharedLayout(vec=4, per_phase=4, max_phase=8, order=[1, 0])"),
        ("columns", "SwizzledSharedLayout(vec=1, per_phase=1, max_phase=1, order=[0, 1])"),
        ("padded", "PaddedSharedLayout.with_identity_for(interval_padding_pairs=[[64, 8]]"),
        ("two_swizzles", "SharedLinearLayout("),
    ],
)
def test_gluon_gets_the_most_particular_layout_that_fits(name, start):
    assert swizgen.prove(**COMMON[name]).notations["gluon"].startswith(start)


def test_cute_gets_no_more_swizzles_than_were_written():
    cute = swizgen.prove(**COMMON["two_swizzles"]).notations["cute"]
    assert cute == "Swizzle<2,3,3> o Swizzle<1,5,5> o (64,64):(64,1)"


@settings(max_examples=60)
@given(st.lists(st.permutations(range(9)), max_size=25))
def test_any_invertible_map_is_a_reordering_and_then_swizzles(moves):
    bases = [1 << bit for bit in range(9)]
    for one, other, *_ in moves:
        bases[one] ^= bases[other]
    found, swizzles = factor_into_swizzles(bases)
    assert sorted(found) == [1 << bit for bit in range(9)]
    for bits, base, shift in swizzles:
        read = [(image >> base + max(shift, 0)) % 2**bits for image in found]
        found = [x ^ key << base + max(-shift, 0) for x, key in zip(found, read, strict=True)]
    assert found == bases


@pytest.mark.parametrize("path", MATRIX_EXAMPLES, ids=lambda path: path.stem)
def test_each_example_is_emitted_for_gluon_and_cute_or_offered_what_is(tmp_path, path):
    for target in ("triton", "cute"):
        try:
            assert swizgen.emit(path, layout="swizzled", target=target, out=tmp_path).files
        except swizgen.InputError as error:
            assert_offers_hold(error, path, target=target, out=tmp_path)


def assert_offers_hold(error, *source, **flags):
    offers = re.findall(r"--layout (.*?)   \((\d+) wavefronts", str(error))
    assert offers, error
    for quoted, wavefronts in offers:
        emission = swizgen.emit(*source, **flags | {"layout": shlex.split(quoted)[0]})
        assert emission.to_dict()["wavefronts"] == int(wavefronts)


@pytest.mark.parametrize(
    ("flags", "target", "reason"),
    [
        (NEITHER["rotated"], "cute", "no composition"),
        (NEITHER["flipped"], "cute", r"puts \(0, 0\) at offset 5"),
        (NEITHER["rotated"], "triton", "None was found"),
        (CUTE_ONLY["odd_pad"], "triton", "padding by powers of two"),
        (CUTE_ONLY["wide"], "triton", "does not cut 64x96"),
        ({"dtype": "f16", "tile": "7x13"}, "triton", "the solver's layout"),
        ({"dtype": "u8", "tile": "4x16", "layout": "row-major", "stages": 2}, "triton", "apart"),
    ],
)
def test_a_refusal_says_why_writes_nothing_and_offers_what_works(tmp_path, flags, target, reason):
    flags = flags | {"target": target, "out": tmp_path / "out"}
    with pytest.raises(swizgen.InputError, match=reason) as raised:
        swizgen.emit(**flags)
    assert not flags["out"].exists()
    assert_offers_hold(raised.value, **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (CUTE_ONLY["packed"], "no 4-bit elements.\nDescribe its bits as --dtype u8 --tile 16x128"),
        ({"dtype": "c128", "kernel": "transpose"}, "Use --target cuda"),
        ({"dtype": "u8", "tile": "1x32", "stages": 3}, "--tile 1x128"),
        ({"dtype": "f32", "kernel": "transpose", "tile": "48x64"}, "--tile 64x64"),
        ({"dtype": "f32", "kernel": "copy"}, "no copy kernel. Its kernels are: transpose"),
    ],
)
def test_where_no_layout_would_do_the_refusal_names_what_else_to_change(tmp_path, flags, message):
    with pytest.raises(swizgen.InputError, match=message):
        swizgen.emit(**flags, target="triton", out=tmp_path)


@pytest.mark.parametrize(
    ("tile", "one", "other", "element", "note"),
    [
        ("64x64", "tma:128", "triton:8,1,8", None, "multiple of 1,024 bytes"),
        ("64x64", "Swizzle<3,3,3>", "row * 64 + (col ^ row % 8 * 8)", None, None),
        ("64x64", "Swizzle<3,4,3>", "tma:128", [1, 0], "If it counted bytes"),
        ("64x64", "tma:128", "Swizzle<3,3,3> bytes", [0, 32], "If it counted elements"),
        ("64x64", "Sw<3,4,3> o (8,64):(64,1)", "tma:128", [1, 0], "If it counted bytes"),
        ("64x64", "Sw<3,3,3> o smem_ptr o (8,64):(64,1)", "tma:128", [0, 32], "counted elements"),
        ("64x32", "Swizzle<3,3,3>", "tma:64", [8, 0], None),
        ("64x128", "Swizzle<3,4,3> bytes", "tma:128", [0, 64], None),
        ("900x100", "row-major", "index + (index == 89998)", [899, 98], None),
        ("16384x16384", "Swizzle<3,3,3>", "index ^ index / 64 % 8 * 8", None, None),
    ],
)
def test_two_layouts_are_the_same_map_or_differ_at_a_first_element(tile, one, other, element, note):
    arguments = ["prove", "--dtype=f16", f"--tile={tile}", "--layout", one, "--against", other]
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    against = json.loads(result.stdout)["against"]
    assert (against["same"], against["element"]) == (not element, element)
    assert result.exit_code == bool(element)
    assert [note in text for text in against["notes"]] == [True] * bool(note)


def test_layouts_that_space_their_stages_differently_are_not_the_same():
    flags = {"dtype": "f16", "tile": "4x64", "stages": 3, "layout": "tma:128"}
    against = swizgen.prove(**flags, against="Swizzle<3,3,3>").against
    assert (against.same, against.stage, against.offsets) == (False, 1, (512, 256))


def test_rows_that_subtiles_do_not_divide_are_offered_a_swizzle_too(tmp_path):
    flags = {"dtype": "f32", "tile": "36x96", "target": "triton", "out": tmp_path}
    with pytest.raises(swizgen.InputError) as raised:
        swizgen.emit(**flags)
    assert_offers_hold(raised.value, **flags)
    by_hand = swizgen.emit(**flags, layout="triton:1,1,32 on 64x32").to_dict()["wavefronts"]
    assert min(map(int, re.findall(r"\((\d+) wavefronts", str(raised.value)))) <= by_hand


def test_a_tile_for_tma_gets_the_one_layout_that_gluons_tma_takes(tmp_path):
    [path] = swizgen.emit(**COMMON["unswizzled"], target="triton", out=tmp_path).files
    assert "gl.NVMMASharedLayout(" in path.read_text()


def test_a_bad_second_layout_is_blamed_on_its_own_flag():
    with pytest.raises(swizgen.InputError, match=r"(?s)^against: tma:128 needs.*Use tma:64"):
        swizgen.prove(dtype="f16", tile="64x32", against="tma:128")
