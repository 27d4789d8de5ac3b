"""What TMA can write, stage modes, Blackwell's modes, and swizzles of bytes or of elements."""

import itertools

import numpy as np
import pytest

import swizgen
from swizgen.runtime.compiler import compile_cubin
from swizgen.validation.layouts import render_tma_probe
from tests.support import load_cpp
from tests.targets import ACROSS_FIRST, BOXES

IN_DSL = "S<3,4,3> o 0 o ((8,16),(64,1)):((64,512),(1,0))"
BLACKWELL = {
    "atoms": ({"dtype": "f32", "tile": "12x64", "layout": "tma:128_atom_32b"}, (12, 32)),
    "atoms_down": ({"dtype": "f32", "tile": "64x8", "layout": "Layout_MN_SW128_32B_Atom"}, (32, 4)),
    "fp6": ({"dtype": "float_e3m2_t", "tile": "16x256", "layout": "tma:128"}, (16, 128)),
}


@pytest.mark.parametrize("name", BOXES | BLACKWELL)
def test_the_boxes_of_the_header_written_as_tma_does_put_each_element_at_its_offset(tmp_path, name):
    flags, box_shape = (BOXES | BLACKWELL)[name]
    emission = swizgen.emit(**flags, access="tma", out=tmp_path)
    found, tile = emission.proof.tensor_map, emission.layout.tile
    assert found.box_shape == box_shape
    names = ["start", *"xyzwv"[: len(box_shape)]]
    functions = (f'extern "C" int {x}(int k) {{ return tile::tma::box_{x}(k); }}' for x in names)
    header = load_cpp(tmp_path, '#include "tile.cuh"\n' + "".join(functions), "-Wall", "-Werror")
    bits, chunk = tile.dtype.bits, 32 if "ATOM_32B" in found.swizzle else 16
    landed = np.full(tile.shape, -1)
    for box in range(found.boxes):
        start, *corner = (getattr(header, x)(box) for x in names)
        corner[0] = corner[0] * found.unit_bytes * 8 // bits
        assert start % 128 == 0
        sides = (range(box_shape[axis]) for axis in reversed(found.axes))
        for number, within in enumerate(itertools.product(*sides)):
            byte, bit = divmod(8 * start + number * bits, 8)
            byte ^= byte // 128 % ((found.mode or chunk) // chunk) * chunk
            element = np.add(corner, within[::-1])[np.argsort(found.axes)]
            if (element < tile.shape).all():
                landed[*element] = (8 * byte + bit) // bits
    assert np.array_equal(landed, emission.layout.offsets())


@pytest.mark.parametrize("name", ["across_first", "reversed", "rank_5"])
def test_their_loads_compile(nvrtc, name):
    emission = swizgen.emit(**BOXES[name][0], access="tma")
    source = render_tma_probe("tile", emission.layout, emission.proof.tensor_map, skew=0)
    assert compile_cubin(source, emission.sources, "sm_90").log == ""


def test_a_printed_layout_gives_the_shape_the_stages_and_the_major_order_of_the_solved_one():
    solution = swizgen.solve(dtype="f16", layout=ACROSS_FIRST, access="tma,ldmatrix.x4.trans")
    for each in solution, solution.given:
        assert (each.proof.shape, each.proof.stages, each.layout.bytes) == ((256, 64), 3, 98304)
        assert each.conflict_free and each.proof.tensor_map.axes == (0, 1)
    again = swizgen.prove(dtype="f16", layout=solution.given.proof.notations["cute_stages"])
    assert swizgen.prove(dtype="f16", layout=ACROSS_FIRST, against=again.layout)


def test_an_operand_as_blackwells_kernels_print_it_is_a_tile_of_rows_and_columns():
    text = (
        "Sw<3,4,3> o smem_ptr[16b](unset) o ((_128,_16),_1,_4,(_1,_5)):((_64,_1),_0,_16,(_0,_8192))"
    )
    proof = swizgen.prove(dtype="bf16", layout=text, access="tma,tcgen05", against="tma:128")
    assert proof and (proof.shape, proof.stages) == ((128, 64), 5)


@pytest.mark.parametrize(
    "text",
    [
        "Sw<3,4,3> o smem_ptr[16b](unset) o ((_128,_16),_1,_4):((_64,_1),_0,_16)",
        "SmemLayoutQ: Sw<3,4,3> o smem_ptr[16b](unset) o (_128,_64):(_64,_1)",
        "sA = smem_ptr[16b](0x7f0000000400) o Sw<3,3,3> o _0 o (_128,_64):(_64,_1)",
        '!cute.composed_layout<"S<3,4,3> o 0 o ((8,16),(64,1)):((64,512),(1,0))">',
        "tensor<ptr<f16, smem, align<1024>, S<3,4,3>> o ((8,16),(64,1)):((64,512),(1,0))>",
        "SW_3_3_3 o 0 o (128, 64):(64, 1)",
    ],
)
def test_a_layout_is_read_out_of_whatever_printed_it(text):
    proof = swizgen.prove(dtype="f16", layout=text)
    assert (proof.shape, proof.stages, proof.tma) == ((128, 64), 1, 128)


@pytest.mark.parametrize(("order", "atom"), [("1, 0", "K"), ("0, 1", "MN")])
def test_older_irs_leading_offset_is_an_atom(order, atom):
    text = f"#triton_gpu.shared<{{vec = 8, perPhase = 2, maxPhase = 4, order = [{order}], "
    text += "hasLeadingOffset = true}>"
    assert swizgen.prove(dtype="f16", tile="32x32", layout=text, against=f"Layout_{atom}_SW64_Atom")


def test_a_named_architecture_says_what_it_lacks():
    notes = {
        arch: " ".join(
            swizgen.solve(dtype="f16", tile="64x64", access="tma,tcgen05", arch=arch).notes
        )
        for arch in ("sm_80", "sm_100", "sm_120")
    }
    assert [("no TMA" in x, "no tcgen05" in x) for x in notes.values()] == [(1, 1), (0, 0), (0, 1)]


def test_a_stage_mode_keeps_its_stride_which_must_keep_the_vectors_aligned():
    flags = {"dtype": "f32", "layout": "(8,32,3):(32,1,258)"}
    assert swizgen.prove(**flags, chunk=8).layout.stage_size == 258
    assert "misaligned" in swizgen.prove(**flags, chunk=16).failure.claim
    assert swizgen.prove(**flags, tile="8x32x3").stages == 1
    with pytest.raises(swizgen.InputError, match="3 stages, and stages is 2"):
        swizgen.prove(**flags, stages=2)


@pytest.mark.parametrize("command", ["analyze", "solve", "prove", "show", "emit"])
@pytest.mark.parametrize(
    ("layout", "reading", "other"),
    [
        (IN_DSL, "is read on bytes", "write Swizzle<3,4,3>."),
        (IN_DSL.replace("3,4,3", "3,3,3"), "is read on elements", "write `Swizzle<3,3,3> bytes`"),
        (IN_DSL.replace("S<", "Sw<"), "is read on elements", "write `Swizzle<3,4,3> bytes`"),
    ],
)
def test_every_command_names_the_other_reading_of_a_swizzle(command, layout, reading, other):
    notes = getattr(swizgen, command)(dtype="f16", layout=layout, access="ldmatrix").notes
    assert any(reading in note and other in note for note in notes)


def test_cute_dsls_print_of_a_hopper_atom_is_that_atom():
    flags = {"dtype": "f16", "tile": "128x64", "access": "wgmma,ldmatrix"}
    assert swizgen.analyze(**flags, layout=IN_DSL).conflict_free
    assert swizgen.prove(**flags, layout=IN_DSL, against="Layout_K_SW128_Atom")
    with pytest.raises(swizgen.ProofError, match="On bytes it is the 128-byte swizzle"):
        swizgen.emit(**flags, layout=IN_DSL.replace("S<", "Swizzle<"))


@pytest.mark.parametrize(
    ("dtype", "layout"), [("u8", "S<3,4,3>"), ("f16", "Swizzle<3,3,3>"), ("f16", "S<3,4,3> bytes")]
)
def test_a_swizzle_with_one_reading_gets_no_note(dtype, layout):
    assert swizgen.analyze(dtype=dtype, tile="64x128", layout=layout, access="rows").notes == ()


def test_the_swizzle_with_32_byte_atoms_is_for_tma_and_for_mn_major_tf32():
    flags = {"dtype": "tf32", "tile": "32x32"}
    proof = swizgen.prove(**flags, layout="Sw<2,5,2> bytes", access="tma,tcgen05")
    assert proof and proof.tensor_map.swizzle == "CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B"
    assert "Not run" in proof.notes[-1]
    assert swizgen.solve(**flags, access="tma,tcgen05.trans").layout.is_same_map(proof.layout)
    assert not swizgen.prove(**flags, layout="tma:128", access="tcgen05.trans")
    assert not swizgen.prove(**flags, layout="tma:128_atom_32b", access="wgmma")


@pytest.mark.parametrize(("dtype", "noted"), [("tf32", True), ("int8", True), ("bf16", False)])
def test_trans_on_elements_of_another_size_gets_a_note(dtype, noted):
    notes = swizgen.analyze(dtype=dtype, tile="32x32", access="ldmatrix.x4.trans").notes
    assert any("transposes only 16-bit elements" in note for note in notes) == noted


@pytest.mark.parametrize(
    "access",
    [
        "mma",
        "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32",
        "ldmatrix.m16n16.x1.trans.b8",
        "ldmatrix.sync.aligned.m8n16.x4.shared.b8x16.b6x16_p32",
        "stmatrix.m16n8.x4.trans.b8",
    ],
)
def test_the_names_that_people_have_are_accepted(access):
    flags = {"dtype": "float8_e8m0fnu", "tile": "32x128", "access": access}
    assert swizgen.analyze(**flags).wavefronts == 8 * 32
    assert swizgen.solve(**flags).wavefronts == 32 * 128 // 128
