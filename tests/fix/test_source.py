"""These hold the reading of CUDA source against a compiler, and against enumeration."""

import operator
import random
from itertools import product
from pathlib import Path

import pytest

from swizgen.source.files import SourceFile
from swizgen.source.integers import Frame
from swizgen.source.kernels import Sources
from swizgen.source.preprocessor import Preprocessor
from swizgen.source.ranges import Range
from swizgen.source.sizes import Types
from tests.support import run, tool

OPERATORS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"<<": operator.lshift, ">>": operator.rshift, "<": operator.lt, "==": operator.eq},
    **{"/": lambda a, b: int(a / b), "%": lambda a, b: a - b * int(a / b)},
}


@pytest.mark.parametrize("op", OPERATORS)
def test_a_range_holds_every_result_of_its_operands(op):
    rng = random.Random(op)

    def draw(least):
        step, first = rng.choice([1, 1, 2, 3, 4, 8]), rng.randint(least, 5)
        values = range(first * step, (first + rng.choice([1, 1, 2, 7])) * step, step)
        return values, Range(values[0], values[-1], step)

    for _ in range(300):
        (left, a), (right, b) = draw(-4), draw(1 if op in ("/", "%", "<<", ">>") else -4)
        found = a.apply(op, b)
        for value in {OPERATORS[op](*pair) for pair in product(left, right)}:
            assert found.low <= value <= found.high, (a, b)
            assert value % found.multiple == 0 if found.multiple else value == 0, (a, b)


MACROS = """\
#define N 4
#define AT(a, i) a[(i) * N]
#define CALL(f, ...) f(__VA_ARGS__)
#define JOIN(a, b) a##b
#define SELF SELF + 1
#define LATE AT
#if N * 2 > 7 && !defined(ABSENT)
#define PICKED 1
#elif 1
#define PICKED 2
#endif
CALL(AT, AT(s, N), g(1, 2)) JOIN(ti, le) SELF LATE(x, \\
  PICKED) /* AT(1, 2) */ AT
#undef N
AT(y, JOIN(1, 6))
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_macros_expand_as_the_compiler_expands_them(newline):
    Path("k.cpp").write_text(MACROS)
    preprocessor = Preprocessor({}, lambda name, includer: None)
    preprocessor.read("k.cpp", MACROS.replace("\n", newline))
    expected = "".join(run(tool("g++"), "-E", "-P", "k.cpp").split())
    assert "".join(each.text for each in preprocessor.tokens) == expected


def test_a_struct_has_the_size_and_the_offsets_that_the_compiler_gives_it():
    rng, types, lines = random.Random(0), ["char", "short", "float", "double", "unsigned long"], []
    for number in range(30):
        members = (
            f"{rng.choice(['', '', 'alignas(32) '])}{rng.choice(types)} m{k}"
            f"{rng.choice(['', '[3]', '[2][5]'])};"
            for k in range(rng.randint(1, 4))
        )
        lines.append(
            f"{rng.choice(['struct', 'struct', 'union'])} S{number} {{ {' '.join(members)} }};"
        )
        types += [f"S{number}"] if number < 8 else []
    unit = Sources(SourceFile(Path("k.cu"), "\n".join(lines), "utf-8"), [], {}).unit
    for number in range(30):
        found = Types(unit, None).read(
            unit.variables[name := f"S{number}"][0].declaration, Frame({})
        )
        lines.append(f"static_assert(sizeof({name}) == {found.size});")
        lines += [f"static_assert(offsetof({name}, {x}) == {y.offset});" for x, y in found.members]
    Path("k.cpp").write_text("\n".join(["#include <stddef.h>", *lines]))
    run(tool("g++"), "-fsyntax-only", "k.cpp")
