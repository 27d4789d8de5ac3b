"""Tiles that TMA or wgmma touches."""

import pytest

import swizgen


def solve(tile, access, dtype="f16", **flags):
    return swizgen.solve(dtype=dtype, tile=tile, access=access, **flags)


@pytest.mark.parametrize("unit", [{"op": "TMA"}, {"op": "wgmma.mma_async.sync"}])
@pytest.mark.parametrize(
    ("width", "mode"), [(16, 32), (32, 64), (64, 128), (80, 32), (96, 64), (160, 64), (256, 128)]
)
def test_among_equals_the_widest_mode_that_divides_the_row_is_taken(unit, width, mode):
    for accesses in ([unit], [unit, "ldmatrix"]):
        solution = solve((64, width), accesses)
        assert (solution.proof.tma, solution.layout.address_alignment) == (mode, 8 * mode)
        assert solution.conflict_free and solution.optimal and not solution.layout.extra_bytes


def test_a_narrower_mode_wins_where_it_has_fewer_wavefronts():
    # Each phase takes 32 bytes from each of 4 rows.
    pairs = {"op": "ld", "bytes": 16, "row": "lane / 2", "col": "lane % 2 * 8"}
    costs = {
        mode: swizgen.analyze(dtype="f16", tile="16x64", access=[pairs], layout=f"tma:{mode}")
        for mode in (32, 64, 128)
    }
    assert [cost.wavefronts for cost in costs.values()] == [4, 8, 8]
    assert solve("16x64", ["tma", pairs]).proof.tma == 32


def test_rows_that_no_mode_divides_are_unswizzled_or_need_memory():
    assert solve("64x72", "tma").layout.notation == "row-major"
    assert solve("64x72", "wgmma").layout.notation == "slabs:8"
    with pytest.raises(swizgen.InputError, match="--extra-memory 1024"):
        solve("64x100", "tma", stages=2)
    assert solve("64x100", "tma", extra_memory="any").layout.notation == "tma:32"


def test_a_clash_with_the_hardware_names_the_access_and_the_layout_that_would_do():
    clash = solve("64x96", "tma,fill,ldmatrix").clash
    assert (clash.accesses, clash.proved) == (("tma", "fill"), True)
    assert clash.remedies[-1] == "Do without tma, and use Swizzle<2,3,3>."


@pytest.mark.parametrize(
    ("tile", "layout", "access", "reason"),
    [
        ("64x32", "Swizzle<3,3,3>", "tma", "tma:64, puts (8, 0) at 256 and not at 288"),
        ("64x64", "pad:8", "tma", "each starting on a multiple of 128 bytes"),
        ("64x64", "pad:8", "wgmma", "none of CuTe's Hopper atoms"),
        ("64x64", "row-major", "wgmma", "16 bytes long"),
        ("257x16", "tma:32", "tma", "No boxes of one size were found"),
    ],
)
def test_a_layout_that_the_hardware_cannot_use_is_refuted(tmp_path, tile, layout, access, reason):
    flags = {"dtype": "f16", "tile": tile, "layout": layout, "access": access}
    assert not swizgen.analyze(**flags).proof.proved
    with pytest.raises(swizgen.ProofError) as raised:
        swizgen.emit(**flags, out=tmp_path)
    assert reason in " ".join(raised.value.proof.steps[-1].reasons)


@pytest.mark.parametrize(
    ("layout", "alignment"),
    [
        ("Layout_MN_SW128_Atom", 1024),
        ("NVMMASharedLayout(64, 16, transposed=True)", 512),
        ("Sw<3,3,3> o ((8,16),(64,2)):((64,1024),(1,512))", 1024),
        ("((8,16),(8,16)):((8,1024),(1,64))", 128),
    ],
)
def test_wgmma_takes_any_tiling_of_a_hopper_atom(layout, alignment):
    proof = swizgen.prove(dtype="f16", tile="128x128", layout=layout, access="wgmma")
    assert (proof.proved, proof.layout.address_alignment) == (True, alignment)


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ({"tile": "257x16", "layout": "tma:32"}, "No tensor map was found"),
        ({"tile": "8x128", "layout": "Swizzle<3,4,3> bytes", "access": "tma"}, "a line at a time"),
        ({"tile": "4x64", "access": "tma", "target": "triton"}, "only an NVMMASharedLayout"),
        ({"tile": "8x64", "access": "tma", "arch": "sm_80"}, "sm_80 has no TMA"),
    ],
)
def test_what_cannot_be_loaded_by_tma_after_all_gets_a_note(tmp_path, flags, note):
    assert any(note in each for each in swizgen.emit(dtype="f16", **flags, out=tmp_path).notes)


def test_a_layout_under_another_name_takes_on_the_alignment_in_every_stage():
    flags = {"dtype": "f16", "tile": "4x64", "layout": "Swizzle<3,3,3>", "stages": 2}
    assert swizgen.prove(**flags).layout.bytes == 2 * 512
    assert swizgen.prove(**flags, access="tma").layout.bytes == 2 * 1024


def test_the_tensor_map_is_reported_in_its_own_units():
    assert solve("520x512", "tma", dtype="u4").to_dict()["tensor_map"] == {
        "swizzle": "CU_TENSOR_MAP_SWIZZLE_128B",
        "data_type": "CU_TENSOR_MAP_DATA_TYPE_UINT8",
        "box_dim": [128, 104],
        "box_shape": [104, 256],
        "axes": [1, 0],
        "boxes": 10,
        "box_bytes": 104 * 128,
        "alignment": 1024,
    }


@pytest.mark.parametrize(
    ("access", "dtype", "message"),
    [
        ([{"op": "tma", "row": "lane", "col": 0}], "f16", "Leave out row"),
        ("tma:8", "f16", "takes no op and no bytes"),
        ("rows:tma", "f16", "preset of its own"),
        ("wgmma", "f64", "8 to 32 bits"),
    ],
)
def test_they_take_no_lanes(access, dtype, message):
    with pytest.raises(swizgen.InputError, match=message):
        solve("64x64", access, dtype)
