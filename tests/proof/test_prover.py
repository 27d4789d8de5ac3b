import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import swizgen
from swizgen.expr.evaluate import evaluate
from swizgen.expr.parse import parse
from swizgen.expr.tree import Var
from swizgen.layout.layout import Layout
from swizgen.proof import sympy_gf2
from swizgen.proof.prover import prove_layout
from tests.support import DTYPE_OF_SIZE, EXAMPLES, formula_offsets


def check_against_brute_force(proof, chunk):
    """Each verdict, counterexample and inverse, from the offsets alone."""
    offsets, claims = proof.layout.offsets(), proof.claims
    rows, cols = offsets.shape
    assert proof.bijective == (len(set(offsets.flat)) == offsets.size)
    assert claims.in_bounds.holds == (offsets.min() >= 0 and offsets.max() < proof.layout.size)
    runs = [row[col : col + chunk] for row in offsets.tolist() for col in range(0, cols, chunk)]
    whole = all(r[0] % chunk == 0 and r == list(range(r[0], r[0] + len(r))) for r in runs)
    assert claims.whole_chunks.holds == whole
    if proof.collision:
        one, other = proof.collision
        assert one != other
        assert offsets[one] == offsets[other]
    for name, text in (proof.inverse or {}).items():
        back = evaluate(parse(text, {"offset": Var("offset")}), {"offset": np.int32(offsets)})
        assert np.array_equal(back, np.mgrid[:rows, :cols][int(name == "col")]), text


def random_layout(rng, rows, cols):
    """Swizzles as people write them, right and wrong."""

    def key(word):
        k, mask = rng.randrange(4), rng.choice([1, 3, 4, 6, 7, 12])
        return rng.choice(
            [
                f"(({word} >> {k}) & {mask})",
                f"(({word} & {mask}) << {k})",
                f"({word} % {2**k} * {rng.choice([1, 2, 4])})",
                f"({word} & ~{mask})",
                f"({word} - {word} % {2**k})",
                f"({word} / {rng.choice([2, 3, 4])})",
                str(mask),
            ]
        )

    pitch = cols + rng.choice([0, 0, 0, 1, 4, -1])
    col = rng.choice(["col", f"(col ^ {key('row')})", f"(col ^ {key('col')})", key("col")])
    row = rng.choice(["row", "row", "row", f"(row ^ {key('col')})", key("row")])
    i = rng.choice(
        [
            "index",
            f"({row} * {pitch} + {col})",
            f"({row} * {pitch} | {col})",
            f"({col} * {rows} + {row})",
            f"(col / 4 * {4 * rows} + {row} * 4 + col % 4 + {rng.choice([0, 0, 4])})",
        ]
    )
    return rng.choice(
        [i, i, f"{i} ^ {key(i)}", f"{i} ^ {key(i)} ^ {key(i)}", f"{i} + {key('row')}"]
    )


def test_verdicts_equal_brute_force_on_random_expressions():
    seen = Counter()
    for seed in range(700):
        rng = random.Random(seed)
        rows, cols = rng.choice([1, 2, 3, 8, 12, 16]), rng.choice([1, 4, 6, 8, 16, 24])
        chunk, text = rng.choice([1, 1, 2, 4]), random_layout(rng, rows, cols)
        proof = swizgen.prove(dtype="u8", tile=(rows, cols), chunk=chunk, layout=text)
        check_against_brute_force(proof, chunk)
        assert prove_layout(proof.layout, chunk, with_sympy=False).steps == proof.steps
        seen[proof.method, proof.proved] += 1
    assert min(seen[m, p] for m in ("symbolic", "enumeration") for p in (True, False)) > 10, seen


@given(
    t=st.sampled_from([1, 2, 4, 8, 16]),
    v=st.sampled_from([1, 2, 4, 8]),
    size=st.sampled_from([32, 64, 128, 256]),
    rows=st.integers(1, 40),
    cols=st.integers(1, 200),
)
def test_the_formula_is_proved_symbolically_on_any_tile(t, v, size, rows, cols):
    tc = min(t * v, size)
    proof = swizgen.prove(dtype=DTYPE_OF_SIZE[t], tile=(rows, cols), chunk=tc, swizzle_size=size)
    assert (proof.proved, proof.method) == (True, "symbolic")
    assert np.array_equal(proof.layout.offsets(), formula_offsets(rows, cols, t, tc, size))
    assert proof.layout.bytes % size == 0
    check_against_brute_force(proof, tc // t if cols % (tc // t) == 0 else 1)


@given(
    b=st.integers(0, 3),
    m=st.integers(0, 3),
    s=st.sampled_from([-4, -3, 3, 4, 5]),
    rows=st.integers(1, 20),
    chunks=st.integers(1, 12),
)
def test_a_cute_swizzle_never_needs_enumeration(b, m, s, rows, chunks):
    text = f"Swizzle<{b},{m},{s}>"
    proof = swizgen.prove(dtype="u8", tile=(rows, 2 * chunks), chunk=2, layout=text)
    assert proof.method == "symbolic"
    check_against_brute_force(proof, 2)


@pytest.mark.parametrize(
    "flags",
    [
        {"tile": "16384x16384", "chunk": 16, "swizzle_size": 128},
        {"tile": "12345x6000", "chunk": 16, "swizzle_size": 64},
        {"tile": "16000x12000", "layout": "index ^ ((index >> 3) & 0x18)"},
        {"tile": "16001x12345", "layout": "pad:7"},
    ],
)
def test_a_proof_never_visits_the_elements(flags, monkeypatch):
    monkeypatch.delattr(Layout, "offsets")
    proof = swizgen.prove(dtype="f16", **flags)
    assert (proof.proved, proof.method) == (True, "symbolic")


@pytest.mark.parametrize("command", [swizgen.prove, swizgen.solve])
def test_the_verdict_is_sympys(command, monkeypatch):
    flags = {"dtype": "f16", "tile": "64x96", "access": "fill,ldmatrix"}
    monkeypatch.setattr(sympy_gf2, "nullspace", lambda bases: [1])
    result = command(**flags)
    assert getattr(result, "proof", result).method == "enumeration"  # its counterexample is false


def test_a_collision_on_a_huge_tile_comes_from_the_null_space():
    proof = swizgen.prove(dtype="u8", tile="16384x16384", layout="index & ~(1 << 20)")
    assert (proof.method, proof.collision) == ("symbolic", ((0, 0), (64, 0)))


def test_a_huge_tile_is_not_enumerated():
    with pytest.raises(swizgen.InputError, match=r"not linear.*past the limit"):
        swizgen.prove(dtype="u8", tile="8192x8192", layout="row * 8192 + (row + col) % 8192")


def test_a_failure_names_two_elements_and_the_cause():
    step = swizgen.prove(EXAMPLES / "attention-96-broken.toml").claims.one_to_one
    assert step.claim == "Two elements share a slot: (4, 64) and (5, 40) both map to 480."
    assert "multiple of 64 wide, and these are 96" in step.reasons[0]


def test_the_derivation_rejects_an_expression_that_is_not_the_formula():
    right = swizgen.prove(dtype="f16", tile="64x32", chunk=16, swizzle_size=64).layout
    other = swizgen.prove(dtype="f16", tile="64x32", layout="tma:64").layout
    proof = prove_layout(replace(right, swizzle=other.swizzle), 8)
    assert [s.claim for s in proof.steps if not s.holds] == [
        "The emitted expression is that formula."
    ]


@pytest.mark.parametrize(("tc", "size"), [(4, 32), (16, 128), (4, 128), (4, 256)])
def test_property_3_counts_what_any_32_rows_give(tc, size):
    x_swz = formula_offsets(200, size // 4, 4, tc, size) % (size // 4)
    [distinct] = {len(set(column)) for y in range(168) for column in x_swz[y : y + 32].T}
    steps = swizgen.prove(dtype="f32", chunk=tc, swizzle_size=size).steps
    assert any(f"give {distinct} different" in step.claim and step.holds for step in steps)


@pytest.mark.parametrize(
    ("tile", "text", "cute", "tma"),
    [
        ("64x64", "row * 64 + (col ^ (row % 8 * 8))", "Swizzle<3,3,3>", 128),
        ("64x32", "row * 32 + (col ^ (row / 2 % 4 * 8))", "Swizzle<2,3,3>", 64),
        ("64x32", "row * 32 + (col ^ (row % 4 * 8))", "Swizzle<2,3,2>", None),
        ("64x96", "index ^ (index >> 3 & 24)", "Swizzle<2,3,3>", None),
        ("64x128", "tma:128", None, 128),
        ("64x64", "row * 64 + (col + row * 8) % 64", None, None),
        ("64x64", "pad:8", None, None),
        ("64x64", "row-major", None, None),
    ],
)
def test_a_layout_is_recognised_under_its_other_names(tile, text, cute, tma):
    proof = swizgen.prove(dtype="f16", tile=tile, layout=text)
    assert (proof.cute, proof.tma) == (cute, tma)


def test_a_proof_is_false_if_it_is_refuted_or_differs_from_the_other_layout():
    tile = {"dtype": "f32", "tile": "8x8"}
    assert swizgen.prove(**tile, layout="index", against="row-major")
    assert not swizgen.prove(**tile, layout="index", against="pad:1")
    assert not swizgen.prove(**tile, layout="row")
