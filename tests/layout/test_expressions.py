import ctypes
import random

import numpy as np
import pytest

from swizgen import InputError
from swizgen.expr.evaluate import UndefinedError, evaluate, evaluate_constant
from swizgen.expr.parse import parse
from swizgen.expr.printers import to_c
from swizgen.expr.tree import C_TYPES, PRECEDENCE, Var
from tests.support import load_cpp

SCOPE = {"a": Var("a"), "u": Var("u")}
POINTS = [(0, 0), (5, 3), (-7, 31), (1000, 2**32 - 1), (2**31 - 1, 2), (-(2**31), 1)]
LEAVES = [
    "a",
    "a",
    "a",
    "u",
    "u",
    "0",
    "1",
    "2",
    "3",
    "31",
    "017",
    "0b101",
    "0x18",
    "7u",
    "0xffffffff",
    "3000000000",
    "5LL",
    "9ull",
    "1'000",
]


def random_text(rng, depth):
    """C with few parentheses, so that precedence decides."""
    if depth == 0:
        return rng.choice(LEAVES)
    x, y, z = (random_text(rng, rng.randrange(depth)) for _ in range(3))
    binary = f"{x} {rng.choice(list(PRECEDENCE))} {y}"
    cast = rng.choice(list(C_TYPES))
    return rng.choice(
        [
            *[binary] * 6,
            f"({binary})",
            f"{rng.choice('+-~!')} {x}",
            f"{x} ? {y} : {z}",
            f"({cast}) {x}",
            f"static_cast<{cast}>({x})",
        ]
    )


TEXTS = [random_text(random.Random(seed), 5) for seed in range(600)]


def test_values_equal_a_c_compilers(tmp_path):
    functions = (
        f"long long f{k}(int a, unsigned u) {{ return {t}; }}" for k, t in enumerate(TEXTS)
    )
    library = load_cpp(tmp_path, 'extern "C" {\n' + "\n".join(functions) + "\n}", "-w")
    compared = 0
    for k, text in enumerate(TEXTS):
        function = getattr(library, f"f{k}")
        function.argtypes, function.restype = [ctypes.c_int, ctypes.c_uint], ctypes.c_longlong
        for a, u in POINTS:
            try:
                ours = evaluate(parse(text, SCOPE), {"a": np.int32([a]), "u": np.uint32([u])})
            except UndefinedError:
                continue
            assert ours[0] == function(a, u), (text, a, u)
            compared += 1
    assert compared > 2500


def test_printing_then_parsing_gives_the_same_tree():
    for text in TEXTS:
        tree = parse(text, SCOPE)
        assert parse(to_c(tree), SCOPE) == tree, text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("__brev(1) >> 22", 512),
        ("__popc(-1)", 32),
        ("min(-1, 2)", -1),
        ("min(-1, 2u)", 2),
        ("max(3, 4) + int(2)", 6),
        ("(uint8_t)257", 1),
        ("0 && 1 / 0", 0),
        ("1 ? 2 : 1 / 0", 2),
        ("1 + /* two */ 2;  // three", 3),
    ],
)
def test_functions_casts_and_short_circuits(text, value):
    assert evaluate_constant(text, {}) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 / 0", "divides by zero"),
        ("1 << 32", "shifts by a count"),
        ("-1 << 1", "negative"),
        ("65536 * 65536", "overflows"),
        ("(-2147483647 - 1) / -1", "overflows"),
        ("0x7fffffffffffffff + 1", "overflows"),
        ("2 ** 3", "expected a number"),
        ("(1 + 2", r"expected '\)'"),
        ("1 2", "expected an operator"),
        ("1.5", "not a C integer"),
        ("1 + 08", "not a C integer"),
        ("wdth", "Did you mean 'width'"),
        ("__import__('os')", "unknown function"),
        ("min(1)", "takes 2"),
        ("(" * 60 + "1" + ")" * 60, "nests deeper"),
        ("1" + " + 1" * 300, "chains more than"),
        ("1" + "?1:1" * 490, "chains more than"),
        ("1?" * 490 + "1" + ":1" * 490, "chains more than"),
        ("1" + " + 1" * 3000, "longer than"),
        ("", "at the start"),
    ],
)
def test_bad_expressions_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        evaluate_constant(text, {"width": 3})
