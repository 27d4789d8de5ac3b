"""GF(2) elimination, against brute force and against SymPy."""

from functools import reduce
from operator import xor

from hypothesis import given
from hypothesis import strategies as st

from swizgen.layout import gf2
from swizgen.proof import sympy_gf2

MATRICES = st.lists(st.integers(0, 127), max_size=7)


def apply(bases, vector):
    return reduce(xor, (image for bit, image in enumerate(bases) if vector >> bit & 1), 0)


def span(vectors):
    return {apply(vectors, subset) for subset in range(1 << len(vectors))}


@given(MATRICES)
def test_an_echelon_basis_spans_the_same_space_with_no_vector_to_spare(vectors):
    basis = gf2.echelon_basis(vectors)
    assert span(basis) == span(vectors)
    assert len(span(vectors)) == 2 ** len(basis)


@given(MATRICES)
def test_the_nullspace_is_every_input_that_maps_to_zero(bases):
    null = gf2.nullspace(bases)
    assert span(null) == {x for x in range(1 << len(bases)) if apply(bases, x) == 0}
    assert null == sympy_gf2.nullspace(bases)


@given(MATRICES)
def test_a_bit_is_independent_if_its_image_is_outside_the_span_of_lower_ones(bases):
    expected = [bit for bit, image in enumerate(bases) if image not in span(bases[:bit])]
    assert gf2.independent_bits(bases) == expected


@given(MATRICES)
def test_a_left_inverse_undoes_a_one_to_one_map(vectors):
    bases = [image for bit, image in enumerate(vectors) if image not in span(vectors[:bit])]
    inverse = gf2.left_inverse(bases, 7)
    assert all(apply(inverse, apply(bases, x)) == x for x in range(1 << len(bases)))
    assert gf2.left_inverse(vectors, 7) == sympy_gf2.left_inverse(vectors, 7)


@given(st.lists(st.integers(0, 17), min_size=4, max_size=4))
def test_a_map_has_an_inverse_only_if_it_permutes_its_domain(bases):
    inverse = gf2.LinearMap(tuple(bases)).inverse()
    assert (inverse is not None) == (span(bases) == set(range(16)))
    assert inverse is None or [inverse(apply(bases, x)) for x in range(16)] == list(range(16))


@given(st.integers(0, 255), MATRICES)
def test_max_xor_is_the_largest_of_all_subsets(start, vectors):
    assert gf2.max_xor(start, vectors) == max(start ^ each for each in span(vectors))
