"""Any text or value gives a result or one of swizgen's errors. Past findings are kept as cases."""

import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import swizgen
from swizgen import InputError
from swizgen.description.reader import read_description
from swizgen.expr.parse import parse
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Var
from swizgen.layout.dtypes import parse_dtype
from swizgen.layout.notation import parse_layout
from swizgen.layout.tile import Tile
from tests.support import EXAMPLES

TILE = Tile(parse_dtype("f16"), (16, 64))
SQUARE = {"dtype": "f32", "tile": "32x32"}

EXPRESSIONS = ["row * 33 + (col ^ row % 8 << 3)", "(unsigned)min(row, 0x1fu) ? ~col : __brev(1'0)"]
LAYOUTS = [
    *EXPRESSIONS,
    "slabs:16 then Swizzle<3,4,3> bytes",
    "pad:8 /* rows */",
    "tma:128",
    "Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)",
    "Layout_K_SW64_Atom<half>",
    "triton:8,2,4 on 16x32",
    "#ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>",
    "PaddedSharedLayout.with_identity_for([[64, 8]], [16, 64], [1, 0])",
]
PADDED = "#ttg.padded_shared<[32:+1] {{offset = {}, block = []}}>"
ODD = [*"()[]<>{},:;?*/\\-_^'\"#=.0 \n\r\0\xa0\u0131\u212a\u0663\u2028\ud800", "9" * 30, "//", "/*"]

VALUES = st.recursive(
    st.sampled_from([0, 1, -1, 4, 32, 2**31, 2**70, 1.5, float("nan"), True, "", "ld", "lane"])
    | st.sampled_from(["f16", "8x8", "N", "rows", "tma", "transpose", "any", *ODD]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["op", "index", "row", "loop", "when", "name", "weight", "preset", "N"]
            ),
            inner,
            max_size=4,
        )
    ),
    max_leaves=8,
)
KEYS = "dtype shape chunk swizzle_size layout name stages extra_memory threads constants access"
KEYS += " kernel design size axes vector_axis alignment let array"


@st.composite
def mutated(draw, seeds):
    """A few times, a run of tokens gives way to something odd, or to a token from elsewhere."""
    tokens = re.findall(r"(?s)\w+|.", draw(st.sampled_from(seeds)))
    others = ODD + re.findall(r"\w+", " ".join(seeds))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(tokens)))
        tokens[start : start + draw(st.integers(0, 2))] = [draw(st.sampled_from(others))]
    return "".join(tokens)


@settings(max_examples=300)
@given(mutated(EXPRESSIONS))
def test_an_expression_is_refused_or_reads_back_as_the_same_tree(text):
    scope = {name: Var(name) for name in ("row", "col")}
    try:
        tree = parse(text, scope)
    except InputError:
        return
    assert parse(to_c(tree), scope) == tree


@settings(max_examples=400)
@given(mutated(LAYOUTS))
def test_a_layout_is_refused_or_reads_back_as_the_same_map(text):
    try:
        layout = parse_layout(text, TILE, {})
        offsets = layout.offsets()
    except InputError:
        return
    assert np.array_equal(parse_layout(layout.notation, TILE, {}).offsets(), offsets)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2))
def test_any_values_are_refused_or_give_lanes_inside_the_tile(keys):
    with suppress(InputError):
        description = read_description({"dtype": "f32", "shape": [8, 8]} | keys)
        assert all((x.indices < description.tile.elements).all() for x in description.requests)


THREAD_LAYOUTS = [
    "#ttg.blocked<{sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], "
    "order = [1, 0]}>",
    "DotOperandLayout(1, NVMMADistributedLayout([2, 0], [2, 2], [16, 8]), 2)",
    "#p = #ttg.linear<{register = [[0, 0, 1]], lane = [[0, 0, 2], [0, 0, 4], [0, 1, 0], [1, 0, 0], "
    "[0, 2, 0]], warp = [], block = []}>\n#ttg.slice<{dim = 0, parent = #p}>",
    "TiledCopy Tiler_MN: (_4:_1,_64) TiledLayout_TV: ((_8,_4),_8):((_32,_1),_4) Copy_Atom "
    "ValLayoutSrc: (_1,_8):(_0,_1) ValLayoutDst: (_1,_8):(_0,_1) ValueType: 16b",
]


@settings(max_examples=400)
@given(mutated(THREAD_LAYOUTS), st.sampled_from(["ld", "ldmatrix"]))
def test_a_thread_layout_is_refused_or_gives_lanes_inside_the_tile(text, op):
    with suppress(InputError):
        access = {"op": op, "thread_layout": text}
        [requests] = read_description(dtype="f16", tile=TILE.shape, access=access).requests
        assert (requests.indices < TILE.elements).all()


@settings(max_examples=150)
@given(mutated([(EXAMPLES / "pipeline.ttgir").read_text()]))
def test_damaged_ir_is_analysed_or_is_named_in_the_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "damaged.ttgir"
    path.write_bytes(text.encode(errors="surrogatepass"))
    try:
        assert swizgen.analyze(path).arrays
    except InputError as error:
        assert str(error).startswith(f"{path}: ")


@settings(max_examples=200)
@given(mutated([(EXAMPLES / "attention-96.toml").read_text()]))
def test_a_damaged_file_is_read_or_is_named_in_the_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_bytes(text.encode(errors="surrogatepass"))
    try:
        assert read_description(path).requests
    except InputError as error:
        assert str(error).startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("index /* rows, then cols / 2 */", "row-major"),
        ("index /* Shape<a,b> */", "row-major"),
        ("index // #ttg.foo<", "row-major"),
        ("index // rows, then columns", "row-major"),
        ("Swizzle<5,0,5> // K", "swizzled /* the solver's */"),
        ("index // 32 rows and columns", "row-major"),
        ("pad:1 /* a\nb */", "pad:1"),
        ("row * 32 + \\\n col", "row-major"),
        ("index // a comment \\\n + 1", "row-major"),
        ("index // a comment\r ^ 1", "index ^ 1"),
        ("triton:1,1," + " " * 3988 + "16", "triton:1,1,16"),
        ("".join(f"row == {k + 99} ? 0 : " for k in range(64)) + "index", "row-major"),
    ],
    ids=lambda text: ascii(text)[:30],
)
def test_comments_and_long_lines_are_read_as_c_reads_them(text, same):
    proof = swizgen.prove(**SQUARE, layout=text, against=same)
    assert proof and swizgen.prove(**SQUARE, layout=proof.notation, against=same)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"layout": "index ^ row // N"}, "// starts a comment"),
        ({"layout": "row * 32 + (col ^ row // 2 % N)"}, "// starts a comment"),
        ({"layout": "Swizzle<6 // 2, 0, 5>"}, "// starts a comment"),
        ({"layout": "index // 2 ** 3"}, "// starts a comment"),
        ({"layout": "index // 4 == 0 and row == 0"}, "// starts a comment"),
        ({"layout": "index /* a"}, "never closed"),
        ({"layout": "index + 0'"}, "not a C integer"),
        ({"layout": "index" + " >> 0" * 60}, "nests deeper"),
        ({"layout": "SharedL\u0131nearLayout(offset_bases=[])"}, "plain ASCII"),
        ({"layout": "1 o " * 20000}, "longer than the limit"),
        ({"layout": "(32,32):(-32,1)"}, "stride cannot be negative"),
        ({"layout": "(_32,_32):(_3_2,_1)"}, "is not SHAPE:STRIDE"),
        ({"layout": PADDED.format("[[0, [1]], 3]")}, "expected a list of numbers"),
        ({"layout": PADDED.format("[[0, 1], [1, 1]]")}, "only with the bases of with_identity_for"),
        ({"access": [{"op": "ld", "at": {"warp": 0, "lane": 0}}]}, r"at\[0\]: expected a number"),
        ({"layout": "pad:"}, "something must follow"),
        ({"layout": "pad:010"}, "octal"),
        ({"layout": "bogus"}, "Choose from: row-major"),
        ({"swizzle_size": "010k"}, "not a C integer"),
        ({"stages": "0xffffffffffffffff"}, "does not fit in an int"),
        ({"threads": "1,024"}, "commas separate the sizes"),
        ({"name": "EOF"}, "Try EOF_tile"),
        ({"name": 1 << 20000}, "more than 64 bits"),
        ({"kernel": 1}, "kernel: expected some text"),
        ({"access": [{"preset": "rows", "weight": 1e308}]}, "past the limit"),
        ({"access": [{"preset": "rows", "name": [1]}]}, "name: expected some text"),
        ({"access": [{"preset": "rows", "op": np.array([8, 8])}]}, "op: expected some text"),
        ({"access": [{"op": "ld", "index": 0, "loop": {"i": range(10**30)}}]}, "a loop takes"),
        ({"access": [{"op": "ld", "index": 0, "loop": {"i": []}}]}, "a loop takes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_was_once_misread_or_crashed_is_refused_with_its_cause(flags, cause):
    with pytest.raises(InputError, match=cause):
        swizgen.analyze(**SQUARE, **flags)


BLOCKED, COPY = THREAD_LAYOUTS[0], THREAD_LAYOUTS[-1]
LINEAR = "DistributedLinearLayout([], [[0, 1], [0, 2], [0, 4], [0, 8], {}], [], [], {})"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BLOCKED.replace("8]", "0x" + "f" * 5000 + "]"), "does not fit in 64 bits"),
        (BLOCKED.replace(",", "\ud800"), "plain ASCII"),
        (BLOCKED.replace("}", ", CTAsPerCGA = [11, 1]}"), "CTAsPerCGA is for a cluster"),
        (f"#a = {BLOCKED}\n#a = {BLOCKED.replace('1, 8', '1, 4')}", "#a has two definitions"),
        (LINEAR.format([2, 0], []), "reach 32 elements of 4x16"),
        (LINEAR.format([1, 0], [4, 16]), "must reach each element of 4x16"),
        ("NVMMADistributedLayout([2, 0], [1, 1], [16, 8, 16])", "instr_shape has no K"),
        ("SliceLayout(0, SliceLayout(0, BlockedLayout([1], [32], [1], [0])))", "axes, not 0"),
        (f"{COPY} {COPY}", "Tiler_MN is given twice"),
        (COPY.replace("_64)", "_64x2)"), "Tiler_MN: expected a size"),
        (COPY.replace("_64)", "_64,?)"), "Tiler_MN: .* is not SHAPE:STRIDE"),
        (COPY.replace("_64)", "_64,_1)"), "it is over 3 axes"),
    ],
    ids=lambda text: ascii(text)[1:25],
)
def test_a_thread_layout_that_means_nothing_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_description(dtype="f16", tile=TILE.shape, access={"op": "st", "thread_layout": text})


@pytest.mark.parametrize(
    "access",
    [["rows"] * 600, {"op": "ld", "index": "lane", "loop": {"i": 600_000}}],
    ids=["accesses", "requests"],
)
def test_arrays_share_the_limits_of_a_block(access):
    arrays = {"array": [{"name": name, "access": access} for name in "ab"], **SQUARE}
    assert read_description(arrays, array="b").accesses
    with pytest.raises(InputError, match="array b: the arrays so far pass the limit"):
        read_description(arrays)


@pytest.mark.parametrize(
    "text", ["a" + ".a" * 20_000 + " = 1", "name = " + "[" * 40 + "]" * 40], ids=["key", "list"]
)
def test_a_file_that_nests_deeply_is_refused(tmp_path, text):
    (path := tmp_path / "deep.toml").write_text(text)
    with pytest.raises(InputError, match="nest"):
        read_description(path)


def test_every_access_gets_a_name_of_its_own():
    accesses = [{"preset": "rows", "name": name} for name in ("a", "a (3)", "a")]
    names = [each.name for each in read_description(**SQUARE, access=accesses).accesses]
    assert names == ["a", "a (3)", "a (3) (3)"]


@pytest.mark.parametrize("path", [None, 1, "a\0b", "\ud800", "a" * 300], ids=lambda x: ascii(x)[:9])
def test_a_path_that_cannot_be_one_is_bad_input(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: swizgen.emit(**SQUARE, out=[None] if path is None else path),
        lambda: swizgen.analyze(path),
        lambda: swizgen.trace(path),
        lambda: swizgen.trace(EXAMPLES / "transpose.cu", include=[path]),
    ):
        with pytest.raises(InputError):
            call()
    assert not any(tmp_path.iterdir())


def test_a_picture_may_have_the_longest_name_that_a_file_can(tmp_path):
    [file] = swizgen.show(**SQUARE, out=tmp_path / f"{'a' * 251}.svg").files
    assert file.read_text().startswith("<svg")
