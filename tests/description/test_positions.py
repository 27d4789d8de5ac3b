"""Positions by axis, by name and from Python; at any rank; and with vectors along any axis."""

import itertools
import random

import numpy as np
import pytest

import swizgen
from swizgen.description.reader import read_description
from tests.support import load_cpp

SQUARE = {"dtype": "f32", "tile": "32x32"}
BLOCKED = "BlockedLayout([1, 4], [4, 8], [1, 1], [1, 0])"


def costs(result):
    return [(each.requests, each.wavefronts, each.ideal) for each in result.accesses]


def test_a_let_a_function_and_an_array_all_mean_the_same_as_the_expression():
    loop, where = {"loop": {"i": 4}}, "lane < 30"
    rows, cols = np.arange(32) // 4 + 8 * np.arange(4)[:, None], np.arange(32) % 4 * 8
    indices = np.where(np.arange(32) < 30, rows * 32 + cols, -1)
    forms = [
        {"row": "lane / 4 + 8 * i", "col": "lane % 4 * 8", "when": where, **loop},
        {"at": ["top + g", "q * 8"], "when": "g * 4 + q < 30", "let": {"top": "8 * i"}, **loop},
        {"at": lambda lane, i: (lane // 4 + 8 * i, lane % 4 * 8) if lane < 30 else None, **loop},
        {"index": lambda tid, i: indices[i, tid] if tid < 30 else None, **loop},
        {"index": indices},
        {"addresses": [[4 * x if x >= 0 else None for x in row] for row in indices.tolist()]},
    ]
    lets = {"g": "lane / 4", "q": "lane - 4 * g", "unused": "j"}
    description = {"let": lets, "access": [{"op": "ld", **form} for form in forms]}
    expected = swizgen.wavefronts("ld", 4, 4 * indices[0, :30])
    assert costs(swizgen.analyze(description, **SQUARE)) == [(4, 4 * expected, 4)] * len(forms)


def test_lets_that_double_at_each_step_take_no_longer():
    lets = {"x0": "lane", **{f"x{k + 1}": f"(x{k} + x{k}) / 2" for k in range(60)}}
    assert (
        swizgen.analyze({"let": lets}, **SQUARE, access={"op": "ld", "index": "x60"}).wavefronts
        == 1
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_tile_of_any_rank_is_solved_and_its_header_has_the_counted_offsets(tmp_path, seed):
    rng = random.Random(seed)
    shape = [*rng.choices([2, 3, 4, 8], k=rng.randrange(2, 5)), rng.choice([8, 12, 32])]
    strides = [rng.randrange(4) for _ in shape]
    at = [f"lane * {step} % {n}" for step, n in zip(strides, shape, strict=True)]
    flags = {"dtype": "f32", "tile": shape, "access": ["rows", {"op": "ld", "at": at}], "stages": 2}
    emission = swizgen.emit(**flags, out=tmp_path)
    calls = (f"tile::offset(0, {str(x)[1:-1]})" for x in itertools.product(*map(range, shape)))
    source = f'#include "tile.cuh"\nint all[] = {{{", ".join(calls)}}};'
    source += 'extern "C" int at(int i) { return all[i]; }'
    library = load_cpp(tmp_path, source, "-Wall", "-Werror")
    offsets = np.array([library.at(i) for i in range(np.prod(shape))]).reshape(shape)
    assert sorted(offsets.flat) == list(range(offsets.size))
    lanes = offsets[*(np.arange(32) * step % n for step, n in zip(strides, shape, strict=True))]
    assert emission.accesses[1].wavefronts == swizgen.wavefronts("ld", 4, 4 * lanes)
    if inverse := emission.proof.inverse:
        found = [eval(text.replace("/", "//"), {"offset": offsets}) for text in inverse.values()]
        assert np.array_equal(np.broadcast_arrays(*found), np.indices(shape))
    assert len(swizgen.show(**flags).after.elements[0]) == len(shape)


@pytest.mark.parametrize(
    "text", ["index ^ i0 * 4", "i0 % 2 * 32 + row * 8 + col", "index / 2 * 2 + row % 2"]
)
def test_a_verdict_at_rank_3_is_that_of_brute_force(text):
    i0, row, col = np.indices((4, 4, 8))
    index = i0 * 32 + row * 8 + col
    offsets = eval(text.replace("/", "//"), {"i0": i0, "row": row, "col": col, "index": index})
    proof = swizgen.prove(dtype="f32", tile="4x4x8", layout=text)
    assert proof.bijective == (len(np.unique(offsets)) == offsets.size)
    assert proof.bijective or offsets[proof.collision[0]] == offsets[proof.collision[1]]


@pytest.mark.parametrize(
    "access", ["fill:source_pitch=256,ldmatrix.x4.trans", "tma,ldmatrix", "rows:st:16,columns:ld:4"]
)
@pytest.mark.parametrize("shape", [(64, 96), (24, 128)])
def test_vectors_down_columns_cost_what_they_do_along_the_rows_of_the_transpose(access, shape):
    rows = swizgen.solve(dtype="f16", tile=shape, access=access)
    swapped = access.replace("rows", "@").replace("columns", "rows").replace("@", "columns")
    flags = {"dtype": "f16", "tile": shape[::-1], "access": swapped, "vector_axis": 0}
    columns = swizgen.solve(**flags)
    assert costs(columns) == costs(rows) and costs(columns.row_major) == costs(rows.row_major)
    assert np.array_equal(columns.layout.offsets(), rows.layout.offsets().T)
    assert costs(swizgen.analyze(**flags, layout=columns.layout.notation)) == costs(rows)
    assert swizgen.show(**flags).before.elements == tuple(
        each[::-1] for each in swizgen.show(dtype="f16", tile=shape, access=access).before.elements
    )


def test_a_fill_down_columns_turns_the_vectors_and_says_so():
    solution = swizgen.solve(dtype="f16", tile="64x32", access="fill.columns,ldmatrix")
    assert solution.layout.offset(1, 0) == 1 and solution.conflict_free
    assert "run along axis 0" in solution.notes[0]


def test_a_vector_along_a_row_still_refutes_a_layout_by_columns():
    analysis = swizgen.analyze(dtype="f16", tile="64x64", layout="column-major", access="fill")
    assert not analysis.proof.proved and "--vector-axis 0" in analysis.notes[0]


def test_a_thread_layout_takes_the_width_that_the_layout_allows_unless_it_gives_one():
    widths = {
        layout: swizgen.analyze(**SQUARE, layout=layout, access=f"st={BLOCKED}").accesses[0].bytes
        for layout in ("row-major", "pad:2", "pad:1")
    }
    assert widths == {"row-major": 16, "pad:2": 8, "pad:1": 4}
    assert not swizgen.analyze(**SQUARE, layout="pad:1", access=f"st:16={BLOCKED}").proof.proved


@pytest.mark.parametrize("access", ["st={0},ld={0}", "mma.b,rows"])
def test_no_layout_by_columns_beats_one_that_is_called_optimal(access):
    flags = {"dtype": "f16", "tile": "64x64"}
    flags["access"] = access.format("BlockedLayout([8, 1], [8, 4], [1, 4], [0, 1])")
    solution = swizgen.solve(**flags)
    assert solution.optimal and swizgen.analyze(**flags).layout.notation == "row-major"
    assert solution.wavefronts == swizgen.solve(**flags, vector_axis=0).wavefronts
    assert solution.wavefronts < swizgen.solve(**flags, vector_axis=1).wavefronts
    assert costs(swizgen.analyze(**flags, layout=solution.layout)) == costs(solution)


@pytest.mark.parametrize("access", ["wgmma,rows", "tma,fill:4"])
def test_a_layout_by_columns_does_not_turn_accesses_that_were_along_rows(access):
    flags = {"dtype": "f32", "tile": "16x96", "access": access}
    assert costs(swizgen.solve(**flags, layout="column-major")) == costs(swizgen.solve(**flags))


def test_an_operand_of_rank_3_is_read_along_the_axis_that_it_was_solved_for():
    assert swizgen.prove(dtype="f16", tile="2x128x64", vector_axis=1, access="wgmma")


@pytest.mark.parametrize(
    ("op", "stride", "size"), [("ld", 1, 4), ("ld", 0, 16), ("cp.async", 1, 4), ("cp.async", 0, 4)]
)
def test_an_atom_of_one_value_is_widened_only_if_it_vectorizes_by_itself(op, stride, size):
    atom = f"(_1,_1):(_0,_{stride})"
    copy = "copy: TiledCopy\n Tiler_MN: (_4,_32)\n TiledLayout_TV: ((_8,_4),_4):((_16,_1),_4)\n"
    copy += f"Copy_Atom\n ValLayoutSrc: {atom}\n ValLayoutDst: {atom}\n ValueType: 32b\n"
    bare = f"{op}:{size}=((8,4),4):((16,1),4) on 4x32"
    printed, given = swizgen.analyze(**SQUARE, access=[f"{op}={copy}", bare]).accesses
    assert (printed.bytes, printed.wavefronts) == (size, given.wavefronts)


def test_a_thread_layout_is_repeated_over_any_tile_and_stores_each_element_once():
    text = "#b = #ttg.blocked<{sizePerThread = [1, V], threadsPerWarp = [4, 8], "
    text += "warpsPerCTA = [2, 1], order = [1, 0]}>"
    description = {"constants": {"V": 8}, "access": [{"op": "st", "thread_layout": text}]}
    [requests] = read_description(description, dtype="f16", tile="12x96").requests
    assert sorted(requests.indices[requests.indices >= 0]) == list(range(0, 12 * 96, 8))


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ({"at": ["lane"]}, "has 2 axes. Give at"),
        ({"at": ["0", "lane + 1"]}, r"lane = 31, the 4-byte access at \(0, 32\) leaves"),
        ({"at": ["0", "x"], "let": {"x": "1 / (lane - 3)"}}, "let: x: .*lane = 3"),
        ({"at": ["0", "x"], "let": {"x": "x"}}, "let: x: unknown name 'x'"),
        ({"index": "i", "let": {"i": "0"}, "loop": {"i": 2}}, "also a loop variable"),
        ({"index": "0", "let": {"lane": "0"}}, "already has a meaning"),
        ({"at": lambda thread: 0}, "unknown parameter 'thread'"),
        ({"at": lambda lane: (lane / 2, 0)}, "at: at warp = 0, lane = 0, .* whole numbers"),
        ({"row": lambda lane: 0, "col": 0}, "goes under at, index or addresses"),
        ({"addresses": [0, 6]}, "lane = 1, i = 0, address 6 is inside a 4-byte element"),
        ({"index": [np.zeros((2, 2), int), np.zeros((2, 3), int)]}, "rows differ in length"),
        ({"index": [range(10**12)]}, "past the limit"),
        ({"addresses": [4096]}, "4096 is not in the 32x32 tile"),
        ({"addresses": np.zeros((2**16, 32), int)}, "past the limit"),
        ({"thread_layout": "(32,4):(4,1)"}, "give its Tiler_MN as thread_tile"),
        ({"thread_layout": "(32,4):(4,1)", "thread_tile": [8, 8]}, "reaches 128 elements of 8x8"),
        ({"thread_layout": "(2048,1):(1,0)", "thread_tile": [64, 32]}, "at most 1024 threads"),
        ({"thread_layout": "TiledCopy Tiler_MN: (_8,_8)"}, "TiledLayout_TV is missing"),
        ({"thread_layout": BLOCKED, "row": "0"}, "Leave out row"),
        (
            {"thread_layout": BLOCKED.replace("[1, 4]", "[1, 3]")},
            "size_per_thread must be 2 powers",
        ),
        ({"thread_layout": BLOCKED.replace("1, 4", "1, 2"), "bytes": 16}, "not aligned runs"),
        ({"thread_layout": BLOCKED.replace("1, 4", "1024, 1024")}, "past the limit"),
        ({"thread_layout": BLOCKED, "op": "ldmatrix"}, "not whole matrices"),
        ({"thread_layout": f"SliceLayout(0, {BLOCKED})"}, "has rank 1, and the tile is 32x32"),
        ({"thread_layout": "#a = #ttg.slice<{dim = 0, parent = #a}>"}, "nest deeper"),
        ({"thread_layout": "#ttg.amd_mfma<{}>"}, "unknown distributed layout 'amd_mfma'"),
        ({"thread_layout": "__import__('os').getcwd()"}, "unknown distributed layout"),
        ({"preset": "mma.m16n8k8.e"}, "'e' is neither a shape nor an operand"),
        ({"preset": "wgmma.m64n32k8.d"}, "fragments of 64x32 .* do not fill"),
    ],
)
def test_a_bad_position_names_the_place_and_the_cause(access, message):
    with pytest.raises(swizgen.InputError, match=f"^access: .*{message}"):
        swizgen.analyze(**SQUARE, access=[{"op": "ld", **access}])
