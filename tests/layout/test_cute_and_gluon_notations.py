"""Reading CuTe's and Triton's notations, against formulas written out here."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import swizgen
from swizgen.layout.dtypes import parse_dtype
from swizgen.layout.notation import parse_layout
from swizgen.layout.tile import Tile


def layout(text, rows=64, cols=64, dtype="f16"):
    return parse_layout(text, Tile(parse_dtype(dtype), (rows, cols)), {"V": 8, "o": 1})


@pytest.mark.parametrize(
    "text",
    [
        "triton:8,1,8",
        "8, 1, 8",
        "vec=8, per_phase=1, max_phase=8",
        "Max_Phase = 8, VEC = V, per_phase = 1,",
        "ttgl.SwizzledSharedLayout(\n    8, 1, 8, order=[1, 0],\n)",
        "#shared = #ttg.swizzled_shared<{vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]}>",
        "#triton_gpu.shared<{vec = 8, perPhase = 1, maxPhase = 8, hasLeadingOffset = false}>",
        "#ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>",
        "Swizzle<3,4,3> bytes",
        "cute::Swizzle<3, 4, 3> (on bytes)",
        "bytes:Swizzle<3,4,3>",
        "slabs:64 then Swizzle<3,4,3> bytes",
        "Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)",
        "Sw<3,4,3>_smem_ptr[16b](0x7f00) o ((_8,_8),(_64,_1)):((_64,_512),(_1,_0))",
        "Sw<3,3,3> o _0 o (_64,_64):(_64,_1)",
        "Swizzle<1,5,3> o Swizzle<2,3,3>",
        "Layout_K_SW128_Atom<Element>",
        "S<3,3,3> o 0 o (8,64):(64,1)",
        "Swizzle< 2 + o , 3, 3>",
        "triton:8,1,8, CTAsPerCGA = [1, 1], CTASplitNum = [1, 1], CTAOrder = [1, 0]",
    ],
)
def test_the_128_byte_mode_as_people_write_it(text):
    row, col = np.mgrid[:64, :64]
    read = layout(text)
    assert np.array_equal(read.offsets(), row * 64 + (col ^ row % 8 * 8))
    again = layout(read.notation)
    assert (again.notation, again.size, again.address_alignment) == (
        read.notation,
        4096,
        read.address_alignment,
    )


@pytest.mark.parametrize(("dtype", "bits"), [("u4", 4), ("u8", 8), ("f32", 32), ("c128", 128)])
def test_a_swizzle_on_bytes_acts_on_the_address_and_asks_for_its_alignment(dtype, bits):
    read = layout("Swizzle<2,4,3> bytes", dtype=dtype)
    address = np.arange(4096).reshape(64, 64) * bits
    assert np.array_equal(read.offsets() * bits, address ^ (address >> 10 & 3) << 7)
    assert read.address_alignment == 512


def test_tritons_phases_run_on_down_any_number_of_rows_and_through_named_subtiles():
    row, col = np.mgrid[:48, :96]
    phased = row * 32 + (col % 32 ^ row // 2 % 4 * 8)
    assert np.array_equal(layout("triton:8,2,4", 48, 32).offsets(), phased[:, :32])
    assert np.array_equal(
        layout("triton:8,2,4 on 16x32", 48, 96).offsets(), col // 32 * 1536 + phased
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("triton:8,1", "max_phase is missing"),
        ("triton:6,1,8", "vec must be a power of two"),
        ("vec=8, phase=1", "unknown argument 'phase'"),
        ("triton:8,1,8,vec=4", "vec is given twice"),
        ("triton:8,1,8,[2, 1, 0]", "order is"),
        ("triton:[8],1,8", "vec cannot be"),
        ("triton:8,1,8 on 48x64", "powers of two, unlike 48x64"),
        ("NVMMASharedLayout(128, 32)", "element_bitwidth=16"),
        ("NVMMASharedLayout(48, 16)", "32, 64 or 128"),
        ("NVMMASharedLayout(128, 16, fp4_padded=True)", "f4e2m1_padded"),
        ("SharedLinearLayout([[0, 1], [0, 1]])", "needs 12 offset_bases"),
        ("SharedLinearLayout([1, 2])", "pairs"),
        ("Swizzle<3,0,3> bytes", "would split the 2-byte elements"),
        ("Sw<3,4,3> o smem_ptr[32b] o (8,32):(32,1)", "32-bit elements, not f16"),
        ("Sw<3,3,3> o (8,48):(48,1)", "8x48 layout cannot be repeated"),
        ("(128,128):(128,1)", "128x128 layout cannot be repeated"),
        ("Layout_K_SW128_Atom<float>", "32-bit elements, not f16"),
        ("composition(Swizzle<3,3,3>{}, Layout<Shape<_8,_64>>{})", "what cute::print shows"),
        ("#ttg.amd_rotating_shared<{vec = 8}>", "amd_rotating_shared is not read"),
        ("Sw<3,3,3> o (64,64,3):(192,3,1)", "takes 2 modes, and may have one more"),
        ("Sw<3,3,3> o (64,64,3):(64,1,4104)", "differ in their swizzle"),
        ("Sw<3,3,3> o (64,64):(64,(1,2))", "is not SHAPE:STRIDE"),
        ("Sw<3,3,3> o _4 o (64,64):(64,1)", "found '_4'"),
        ("Swizzle<1,4,3> bytes o Swizzle<1,3,3>", "stands alone"),
    ],
)
def test_bad_notations_name_the_cause(text, message):
    with pytest.raises(swizgen.InputError, match=message):
        layout(text)


WORDS = "0 1 2 8 64 -1 4096 1073741824 , , , ( ) [ ] : = vec order True _ bytes smem_ptr"
PIECES = [*WORDS.split(), " o ", " on ", "x", "Sw<3,3,3>", "Sw<1,0,-9>", "(64,64):(64,1)", "64:2"]
OPENINGS = ["triton:%s", "NVMMASharedLayout(%s)", "SharedLinearLayout(%s)", "Sw<2,3,3> o %s", "%s"]
OPENINGS += ["PaddedSharedLayout.with_identity_for(%s)", "64:1 o %s", "triton:8,1,8%s"]


@settings(max_examples=400)
@given(st.sampled_from(OPENINGS), st.lists(st.sampled_from(PIECES), max_size=9))
def test_any_text_gives_a_layout_that_reads_back_or_an_input_error(opening, pieces):
    try:
        read = layout(opening % "".join(pieces))
        offsets = read.offsets()
    except swizgen.InputError:
        return
    assert np.array_equal(layout(read.notation).offsets(), offsets)
