"""Source that is malformed or enormous gets an answer or a reason, and soon.

Code that only other builds have is read too, and no compiler has checked it.
"""

from pathlib import Path

import pytest

import swizgen
from swizgen.fix.pitches import PitchFinder
from swizgen.source import preprocessor
from swizgen.source.files import SourceFile
from swizgen.source.kernels import KernelSource, Sources
from swizgen.source.subscripts import find_subscripts
from swizgen.source.syntax import ObstacleError
from swizgen.source.uses import WHOLE
from tests.fix.support import TRANSPOSE, fix_text


def read(text):
    return Sources(SourceFile(Path("k.cu"), text, "utf-8"), [], {})


def follow(body, outer="", declared="float s[32][32]"):
    head = f"{outer} __global__ void k(float* out, int a) {{ __shared__ {declared};"
    source = KernelSource(read(f"{head} int t = threadIdx.x;\n{body} }}"), "k", (32, 1, 1), [])
    return source.find_uses(source.list_shared(), None)


def chain(template, count):
    return "".join(template.format(k + 1, k) for k in range(count))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s[t][static_cast<int>()] = 0;", "could not be parsed"),
        ("float (*p)[0] = (float (*)[0])s; p[t][t] = 0;", "takes its rows to have no length"),
        (
            'asm("cp.async.cg.shared.global [%0], [%1], %7;" :: "l"(s), "l"(out));',
            "gives its address to cp.async.cg.shared.global, which is not followed",
        ),
    ],
    ids=["an empty cast", "an empty row", "a missing operand"],
)
def test_a_malformed_use_is_an_obstacle_on_its_line(body, reason):
    uses = follow(body)
    with pytest.raises(ObstacleError) as caught:
        find_subscripts(uses, WHOLE)
    assert uses.types.unit.explain(caught.value) == f"k.cu:2 {reason}."


@pytest.mark.parametrize(
    "body",
    [
        f"s[0][a + {'9' * 5000}] = 0;",
        f"s[0][a + 0x{'f' * 400}] = 0;",
        f"int c0 = t + 2; {chain('int c{0} = c{1} * c{1};', 40)} s[0][a + c40] = 0;",
        f"int c0 = t * 2; {chain('int c{0} = c{1} * c{1};', 40)} s[0][a + c40] = 0;",
    ],
    ids=["decimal", "hexadecimal", "its bounds", "its multiple"],
)
def test_an_index_too_large_for_any_integer_may_be_any_element(body):
    [access] = follow(body).accesses
    column = access.path.offsets[1].bytes
    assert (column.high, column.multiple) == (float("inf"), 4)


def test_a_term_that_is_reached_in_many_ways_is_split_once():
    body = f"int c0 = t * 32; {chain('int c{0} = c{1} + c{1};', 30)} s[c30 + {'1 * ' * 25}t] = 0;"
    uses = follow(body, declared="float s[64 * 32]")
    split = PitchFinder(uses, 128, bool).find(WHOLE, *uses.declared.values())
    assert [each.node.text for each in split.pitches] == ["32", "32"]


def test_a_struct_that_is_reached_in_many_ways_is_laid_out_once():
    outer = "struct S0 { float x; };" + chain("struct S{0} {{ S{1} a; S{1} b; }};", 30)
    [declared] = follow("", outer, "S30 s").declared.values()
    assert (declared.size, declared.holds_arrays) == (4 << 30, False)


def test_rows_with_no_written_length_are_not_padded():
    uses = follow("", declared="float s[32][]")
    with pytest.raises(ObstacleError, match="declares it with no length for its rows"):
        PitchFinder(uses, 128, bool).find(WHOLE, *uses.declared.values())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a " + "/* " * 30_000, ["a"]),
        ('"' + "\\\n" * 60 + "a", ['"', "a"]),
        ('u8R"x( " // )x" a', ['u8R"x( " // )x"', "a"]),
        ("a // \f\u2028\x85 b\nc", ["a", "c"]),
    ],
    ids=["an open comment", "an open string", "a raw string", "no line end"],
)
def test_comments_and_strings_end_where_they_do_in_c(text, words):
    assert [each.text for each in read(text).unit.tokens] == words


def test_macros_that_expand_without_end_to_nothing_are_refused(monkeypatch):
    monkeypatch.setattr(preprocessor, "MAX_SUBSTITUTED", 1000)
    with pytest.raises(swizgen.InputError, match="its macros expand to over 1,000 tokens"):
        read("#define A0\n" + chain("#define A{0} A{1} A{1}\n", 40) + "A40")


def test_source_that_nests_too_deeply_is_left_as_it_is():
    fix, _ = fix_text("#if 1\n" * 600 + "#endif\n" * 600 + TRANSPOSE)
    expected = "It is left as it is, since the source nests too deeply to be followed."
    assert (fix.passed, fix.arrays[0].obstacles) == (False, (expected,))
