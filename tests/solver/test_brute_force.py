"""On small tiles the solver equals a walk through every linear map, each costed by the model."""

from functools import cache
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import swizgen
from swizgen.banks.model import count_wavefronts
from swizgen.description.reader import read_description


def echelon_matrices(rows, columns):
    """One matrix for each subspace of that many dimensions, and its pivots. A row is a mask."""
    for pivots in combinations(range(columns), rows):
        free = [[c for c in range(p + 1, columns) if c not in pivots] for p in pivots]
        choices = [
            [1 << p | sum(bits) for bits in product(*([0, 1 << c] for c in later))]
            for p, later in zip(pivots, free, strict=True)
        ]
        yield from ((matrix, pivots) for matrix in product(*choices))


def permutations(rows, columns):
    """For each subspace, a table of a one-to-one map whose low `rows` bits span it."""
    matrices = [
        [*matrix, *(1 << c for c in range(columns) if c not in pivots)]
        for matrix, pivots in echelon_matrices(rows, columns)
    ]
    bits = np.bitwise_count(np.array(matrices)[:, None] & np.arange(1 << columns)[:, None]) & 1
    return bits @ (1 << np.arange(columns))


@cache
def every_layout(chunk_bytes, bits):
    """Where each of 2^bits chunks goes, under linear maps that cover every way to conflict."""
    if chunk_bytes >= 4:
        return permutations((128 // chunk_bytes).bit_length() - 1, bits)
    packings = permutations(bits - 1, bits)  # the top bit of each tells a word's two elements apart
    words, positions = packings % (1 << bits - 1), packings >> bits - 1
    return (2 * permutations(5, bits - 1)[:, words] + positions).reshape(-1, 1 << bits)


def brute_force(description):
    """The wavefronts of each access under each layout."""
    size, chunk = description.element.bytes, description.vector
    chunks, line = description.tile.elements // chunk, 128 // (size * chunk)
    layouts = every_layout(size * chunk, (chunks - 1).bit_length())[:, :chunks]
    # In the tile's own bytes, every bank holds the same number of chunks.
    layouts = layouts[
        (np.sort(layouts % line) == np.arange(chunks) // (chunks // line)).all(axis=1)
    ]
    totals = []
    for requests in description.requests:
        indices = requests.indices
        addresses = (layouts[:, indices // chunk] * chunk + indices % chunk) * size
        addresses = np.where(indices < 0, -1, addresses).reshape(-1, 32)
        each = count_wavefronts(requests.instruction, requests.bytes, addresses)
        totals.append(each.reshape(len(layouts), -1).sum(axis=1))
    return np.array(totals)


@st.composite
def small_tiles(draw, dtype, chunk, chunks):
    """Strided, XORed, scattered and partly idle lanes, of every width up to the chunk's."""
    size = int(dtype[1:]) // 8
    elements = chunk // size * chunks
    rows = draw(st.sampled_from([1, 4, 8] if chunks.bit_count() == 1 else [1]))
    number = st.integers(0, 63)
    accesses = []
    for _ in range(draw(st.integers(2, 4))):
        width = draw(st.sampled_from([chunk, *(w for w in (2, 4, 8) if size <= w < chunk)]))
        ops = ["ld", "st"] + ["cp.async"] * (width >= 4) + ["ldmatrix.x2"] * (width == 16)
        a, b, c, d = (draw(number) for _ in range(4))
        vector = draw(
            st.sampled_from(
                [
                    f"lane * {a} + {b} * i",
                    f"(lane % 4 << {a % 6}) ^ (lane / 4 << {b % 5}) ^ {c} * i",
                    f"(lane + {d} * i) * (lane + {a}) * {2 * b + 1} / {c % 7 + 1}",
                ]
            )
        )
        accesses.append(
            {
                "op": draw(st.sampled_from(ops)),
                "bytes": width,
                "index": f"({vector}) * {width // size} % {elements}",
                "loop": {"i": 2},
                "when": draw(st.sampled_from(["1", "1", "lane < 20", "lane % 3"])),
                "weight": draw(st.sampled_from([1, 1, 3, 0.5])),
            }
        )
    return {"dtype": dtype, "shape": [rows, elements // rows], "chunk": chunk, "access": accesses}


@pytest.mark.parametrize(
    ("dtype", "chunk", "chunks"),
    [
        ("f32", 4, 128),
        ("f32", 4, 96),
        ("f64", 8, 64),
        ("f32", 8, 64),
        ("f16", 16, 64),
        ("f16", 16, 48),
        ("f32", 16, 40),
        ("f16", 2, 128),
    ],
)
@settings(max_examples=15, phases=[Phase.generate])
@given(st.data())
def test_the_solver_equals_brute_force(dtype, chunk, chunks, data):
    tile = data.draw(small_tiles(dtype, chunk, chunks))
    solution, table = swizgen.solve(tile), brute_force(read_description(tile))
    weights = np.array([access.weight for access in solution.accesses])
    assert weights @ [a.wavefronts for a in solution.accesses] == (weights @ table).min()
    # With 127 ways to pack two elements into a word, the budget can end before the proof does.
    assert solution.optimal or chunk < 4
    assert solution.lower_bound <= table.sum(axis=0).min()

    def clashes(names):
        served = [row == a.ideal for row, a in zip(table, solution.accesses, strict=True)]
        chosen = [row for row, a in zip(served, solution.accesses, strict=True) if a.name in names]
        return not np.all(chosen, axis=0).any()

    names, clash = [access.name for access in solution.accesses], solution.clash
    assert (clash is not None) == clashes(names)
    if clash:
        assert (clash.proved and clash.smallest) or chunk < 4
    if clash and clash.proved:
        assert clashes(clash.accesses)
    if clash and clash.smallest:
        assert not any(map(clashes, combinations(names, len(clash.accesses) - 1)))


def test_brute_force_lists_every_subspace_once():
    # Gaussian binomial coefficients.
    assert [len(every_layout(size, bits)) for size, bits in ((4, 7), (16, 6))] == [2667, 1395]
    assert (np.sort(every_layout(2, 7), axis=1) == np.arange(128)).all()
