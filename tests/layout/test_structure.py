"""Structured layouts of any rank, against CuTe's Python and against plain arithmetic."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swizgen.layout.cute import to_cute
from swizgen.layout.dtypes import parse_dtype
from swizgen.layout.gf2 import Swizzle
from swizgen.layout.layout import opaque, padded, row_major, slabs, strided
from swizgen.layout.notation import parse_layout
from swizgen.layout.strides import Strides
from swizgen.layout.tile import Tile

F16, F64 = parse_dtype("f16"), parse_dtype("f64")
SHAPES = st.lists(st.sampled_from([1, 2, 3, 4, 8]), min_size=1, max_size=5).map(tuple)
SWIZZLES = st.builds(Swizzle, st.integers(0, 2), st.integers(2, 3), st.sampled_from([-2, 2, 3]))


@st.composite
def nested_strides(draw):
    """Return one to four axes of one or two modes, in any order in memory, with some padding."""
    axis = st.lists(st.sampled_from([2, 3, 4]), min_size=1, max_size=2)
    extents = draw(st.lists(axis, min_size=1, max_size=4))
    modes = [(a, m) for a, each in enumerate(extents) for m in range(len(each))]
    stride, strides = 1, {}
    for a, m in draw(st.permutations(modes)):
        strides[a, m] = stride
        stride *= extents[a][m] + draw(st.sampled_from([0, 0, 0, 1]))
    return Strides(
        tuple(tuple((n, strides[a, m]) for m, n in enumerate(x)) for a, x in enumerate(extents))
    )


def swizzle_by_definition(swizzle, offsets):
    bits, base, shift = swizzle
    key = offsets & (2**bits - 1 << base + max(shift, 0))
    return offsets ^ (key >> shift if shift > 0 else key << -shift)


@settings(max_examples=40)
@given(nested_strides(), SWIZZLES)
def test_strides_and_a_swizzle_give_the_offsets_that_pycute_does(strides, swizzle):
    pycute = pytest.importorskip("pycute")
    shape, stride = (tuple(tuple(m[k] for m in axis) for axis in strides.axes) for k in (0, 1))
    plain, swizzled = pycute.Layout(shape, stride), pycute.Swizzle(*swizzle)
    expected = [swizzled(plain(coordinate)) for coordinate in np.ndindex(strides.shape)]
    layout = strided(Tile(F16, strides.shape), strides).with_swizzle(swizzle.to_map())
    assert layout.offsets().ravel().tolist() == expected


@given(SHAPES, SWIZZLES, st.sampled_from([0, 1, 4]))
def test_the_expression_and_the_bases_agree_with_the_structure_at_any_rank(shape, swizzle, pad):
    layout = padded(Tile(F16, shape), pad).with_swizzle(swizzle.to_map())
    pitched = np.arange(prod(shape[:-1]) * (shape[-1] + pad)).reshape(*shape[:-1], -1)
    expected = swizzle_by_definition(swizzle, pitched[..., : shape[-1]])
    assert np.array_equal(layout.offsets(), expected)
    assert layout.offsets_at(np.array([expected.size - 1])) == expected.flat[-1]
    for axis, bases in enumerate(layout.bases):
        along = np.moveaxis(expected, axis, 0).reshape(shape[axis], -1)[:, 0]
        assert list(bases) == [along[1 << k] for k in range((shape[axis] - 1).bit_length())]


@settings(max_examples=40)
@given(nested_strides(), SWIZZLES)
def test_cute_can_express_every_structured_layout(strides, swizzle):
    layout = strided(Tile(F16, strides.shape), strides).with_swizzle(swizzle.to_map())
    assert np.array_equal(to_cute(layout).to_layout(layout.tile).offsets(), layout.offsets())


@given(SHAPES, SWIZZLES, st.sampled_from(["row-major", "padded", "slabs"]), st.booleans())
def test_upcast_keeps_every_byte_where_it_was(shape, swizzle, placement, is_opaque):
    tile = Tile(F16, (*shape[:-1], 4 * shape[-1]))
    placed = {"row-major": row_major(tile), "padded": padded(tile, 4), "slabs": slabs(tile, 8)}
    narrow = placed[placement].with_swizzle(swizzle.to_map())
    if is_opaque:
        narrow = opaque(tile, narrow.tree, narrow.slots)
    wide = narrow.upcast(F64)
    assert (wide.tile.shape, wide.bytes, wide.strides is None) == (shape, narrow.bytes, is_opaque)
    assert np.array_equal(4 * wide.offsets(), narrow.offsets()[..., ::4])


def test_upcast_refuses_strides_that_split_the_wider_element():
    with pytest.raises(ValueError, match="does not keep 4 elements together"):
        padded(Tile(F16, (8, 8)), 2).upcast(F64)


@pytest.mark.parametrize(("shape", "slots"), [((16,), 16), ((2, 8, 16), 16 * 17)])
def test_an_expression_gets_its_storage_at_any_rank(shape, slots):
    assert parse_layout("(index + index / 16) ^ 1", Tile(F16, shape), {}).slots == slots


def test_offset_takes_coordinates_by_position_or_by_name():
    layout = row_major(Tile(F16, (2, 3, 5)))
    assert layout.offset(1, 2, 3) == layout.offset(1, col=3, row=2) == 28
    for coordinate, by_name in [((1, 2), {}), ((1, 2, 3, 4), {}), ((1, 2, 3), {"col": 3})]:
        with pytest.raises(TypeError, match="i0, row, col"):
            layout.offset(*coordinate, **by_name)
