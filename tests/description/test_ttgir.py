"""Buffers in Triton's IR. tests/layout/test_triton_threads.py holds them to compiled kernels."""

import time
from pathlib import Path

import pytest

import swizgen
from swizgen.description.reader import read_description, read_input
from tests.support import EXAMPLES

HERE = Path(__file__).parent
PIPELINE, LAYOUTS = EXAMPLES / "pipeline.ttgir", EXAMPLES / "f64-operand.ttgir"
OPERAND = ["st=#blocked", "ld=#ttg.dot_op<{opIdx = 1, parent = #mma, kWidth = 1}>"]


def counts(array):
    return [(each.name, each.op, each.bytes, each.wavefronts) for each in array.accesses]


def edited(tmp_path, old, new):
    text = PIPELINE.read_text()
    assert old in text
    (path := tmp_path / "edited.ttgir").write_text(text.replace(old, new))
    return path


def test_buffers_are_followed_through_stages_views_loops_and_partitions():
    memory = swizgen.analyze(PIPELINE)
    assert [(x.name, str(x.layout.tile), x.layout.stages) for x in memory.arrays] == [
        ("tile", "32x32 f32", 2),
        ("buffer0", "64x64 f16", 1),
        ("copy_tile", "32x32 f32", 1),
    ]
    assert counts(memory["tile"]) == [
        ("async_copy_global_to_local:19", "cp.async", 8, 64),
        ("local_load:22", "ld", 16, 256),  # a lane holds a whole row, and 8 lanes share a phase
        ("local_load:28", "ldmatrix.x4", 16, 16),
    ]
    assert read_description(PIPELINE, array="%tile").requests[2].indices.min() == 16 * 32
    assert [each.op for each in memory["buffer0"].accesses] == ["tma"]
    assert [each.wavefronts for each in memory["copy_tile"].accesses] == [32, 32]
    assert (memory.bytes, memory.fits, memory.conflict_free) == (None, None, False)


def test_solve_names_a_layout_for_gluon_or_says_to_keep_the_given_one():
    report = str(swizgen.solve(PIPELINE))
    assert "In Gluon, use SwizzledSharedLayout(vec=2, per_phase=1, max_phase=16" in report
    assert "Keep PaddedSharedLayout" in report


def test_emit_is_for_the_irs_target_unless_another_is_named(tmp_path):
    path = edited(tmp_path, '"cuda:90"', '"cuda:120"')
    assert swizgen.emit(path).arch == swizgen.solve(path).arch == "sm_120"
    assert swizgen.emit(path, arch="sm_100").arch == "sm_100"


def test_the_operands_lanes_are_those_that_were_derived_by_hand():
    flags = {"dtype": "f64", "tile": "4x16", "access": OPERAND}
    given = swizgen.analyze(LAYOUTS, **flags)
    derived = swizgen.analyze(HERE / "f64_operand.toml", layout=given.layout)
    assert (
        [x.wavefronts for x in given.accesses] == [x.wavefronts for x in derived.accesses] == [4, 8]
    )
    solution = swizgen.solve(LAYOUTS, **flags)
    assert solution.accesses[1].wavefronts == 4
    assert solution.proof.notations["triton"] == "vec=4, per_phase=1, max_phase=4, order=[1, 0]"


def test_a_file_of_layouts_alone_asks_for_the_tile():
    with pytest.raises(swizgen.InputError, match=r"f64-operand\.ttgir: .* --access 'st=#blocked'"):
        swizgen.analyze(LAYOUTS)


def test_a_use_that_is_not_counted_is_named_and_fails_the_check(tmp_path):
    flags = {"layout": "solved", "array": "buffer0"}
    assert swizgen.analyze(PIPELINE, **flags).conflict_free
    path = edited(tmp_path, "ttg.local_dealloc %tile", "ttng.tmem_copy %tile")
    memory = swizgen.analyze(path)
    assert "Line 37: tmem_copy also uses tile, and is not counted." in memory.notes
    assert memory.is_partial and not memory.conflict_free


STAGE = "!ttg.memdesc<32x32xf32, #shared, #smem, mutable>"
BRANCH = """%chosen = scf.if %flag -> ({0}) {{
      scf.yield %first : {0}
    }} else {{
      scf.yield {1} : {0}
    }}
    %half = ttg.memdesc_subslice %chosen"""


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("yield %count, %stage", "yield %count, %copy", "tile changes places with another buffer"),
        ("%half = ttg.memdesc_subslice %last#1", BRANCH.format(STAGE, "%copy"), "not followed"),
        (
            "%arg1, %arg0, %true",
            "%other, %arg0, %true",
            "local is of a buffer that was not followed",
        ),
        ("    tt.return\n  }\n}", "", "a part of it is missing"),
        ("[16, 0]", "[-16, 0]", "this memdesc_subslice of tile is not followed"),
        ("[16, 0]", "[16000000000, 0]", "this memdesc_subslice of tile is not followed"),
        ("[16, 0]", "[16]", "this memdesc_subslice of tile is not followed"),
        ("constant 1 :", "constant -1 :", "this memdesc_index of tile is not followed"),
        ("%rows = ", "%rows ", "Line 28: no operation is recognized"),
        ("local_load %half :", "local_load %hal //", "Line 28: local_load is of a buffer that"),
        ("}>\n#down", "}> // along the rows\n#down", None),
        ("[1, 4], threads", "[1, 4],\n    threads", None),
        ("xf32, #", "xf32,#", None),
        ("32x32>\n    %rows", "32x32>,\n    %rows", None),
        ("{contiguity", "{a = 1,\n      tt.b = 1, contiguity", None),
        ("module ", '// target = "hip:gfx942"\nmodule ', None),
        ("    %rows = ", '#loc9 = loc("a.py":1:1)\n    %rows = ', None),
        ("%half = ttg.memdesc_subslice %last#1", BRANCH.format(STAGE, "%last#1"), None),
        (" : !ttg.memdesc<32x32xf32,", "\n        : !ttg.memdesc<32x32xf32,\n", None),
    ],
)
def test_a_buffer_is_followed_only_where_it_is_the_same_on_every_path(tmp_path, old, new, note):
    memory = swizgen.analyze(edited(tmp_path, old, new))
    assert memory.is_partial == bool(note)
    assert note in " ".join(memory.notes) if note else memory.wavefronts == 400


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cuda:90", "hip:gfx942", "not one of NVIDIA's GPUs"),
        ("#across = ", "#other = ", "line 22: 'across' is not defined"),
        ("[1, 32], warps", "[1, 64], warps", "line 22: BlockedLayout: threads_per_warp makes 64"),
        ("-> tensor<16x32xf32", "-> tensor<8x32xf32", "line 28: a tensor of 8x32 does not match"),
        ("memdesc<64x64xf16", "memdesc<65536x65536xf16", "line 15: .* past the limits"),
        ("vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]", "vec = 3", "array tile: layout: "),
        ("= 16}>", "= 16, CGALayout = [[1, 0]]}>", "array buffer0: layout: .* for a cluster"),
        ("16x32xf32, #across>", "16x32xf32, >", "line 28: '' is neither a layout"),
        ("16x32xf32, #across>", "16x32xf32, #across", "line 28: the type .* is never closed"),
        (
            "16x32xf32, #across>",
            "16x32xf32>",
            "line 28: the tensor of this local_load has no layout",
        ),
        ("ttg.local_", "ttg.other_", "has no shared buffer"),
        ("#smem = ", "#down = #ttg.blocked<{}>\n#smem = ", "#down has two definitions"),
        ("}>\n#down", "}> rows\n#down", "line 1: this definition is cut short"),
        ("#shared = ", "#other = ", "line 14: #shared is not defined"),
        ("64x64xf16", "?x64xf16", "line 15: expected a result, and a type"),
        ("(tensor<32x32xf32, #across>)", "(tensor<32x32xf32>)", "line 23: .* has no layout"),
        ("tensor<16x32xf32", "tensor<16x32xf16", "line 28: a tensor of f16 does not match"),
    ],
)
def test_bad_ir_names_the_place_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(swizgen.InputError, match=f"edited.ttgir: .*{message}"):
        swizgen.analyze(edited(tmp_path, old, new))


LARGE = "!ttg.memdesc<1024x2048xi8, #shared, #smem>"
LOAD = f"%x = ttg.local_load %first : {STAGE} -> tensor<32x32xf32, "
LAYOUTS_OF_ONE_KIND = (
    f"#ttg.nvidia_mma<{{2, [1, 1], [16, 8], versionMinor = {k}}}>" for k in range(300)
)


@pytest.mark.parametrize(
    ("lines", "limit"),
    [
        (
            [f"%a = ttg.local_alloc : {LARGE}", *[f"%b = ttg.memdesc_reshape %a : {LARGE}"] * 99],
            "16,777,216 elements",
        ),
        ([f"{LOAD}#across>"] * 2000, "1,024 accesses"),
        ([f"{LOAD}{layout}>" for layout in LAYOUTS_OF_ONE_KIND], "256 thread layouts"),
        ([""] * 300_000, "262,144 lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_work_that_a_file_can_ask_for_is_limited(tmp_path, lines, limit):
    with pytest.raises(swizgen.InputError, match=rf"edited\.ttgir: .*limit of {limit}"):
        swizgen.analyze(edited(tmp_path, "tt.return", "\n".join(lines)))


def test_brackets_that_are_never_closed_take_linear_time(tmp_path):
    junk = ["[" * 60_000, "tensor<1x!tt.ptr<" * 3500] * 4
    lines = [f"%x = ttg.memdesc_index %tile {each} : {STAGE}" for each in junk]
    path, start = edited(tmp_path, "tt.return", "\n".join(lines)), time.process_time()
    assert read_input(path).is_partial
    assert time.process_time() - start < 3


def test_line_ends_and_encodings_change_nothing(tmp_path):
    path = tmp_path / "pipeline.ttgir"
    path.write_bytes(PIPELINE.read_text().replace("\n", "  \r\n").encode("utf-16"))
    assert swizgen.analyze(path).to_dict() == swizgen.analyze(PIPELINE).to_dict()
