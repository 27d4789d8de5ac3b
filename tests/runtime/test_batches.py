"""How batches of matrices are described to a kernel, against NumPy's broadcasting."""

from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from swizgen.runtime.batches import broadcast_batch, require_product
from tests.runtime.candidates import plan_of

CALL = plan_of("f32").call
SHAPES = mutually_broadcastable_shapes(signature="(m,k),(k,n)->(m,n)", max_dims=3, max_side=3)


def describe(a, b):
    """Return the result's leading axes, and the numbers as the launcher passes them on."""
    batch, numbers = require_product(a.shape, a.strides, b.shape, b.strides, a.itemsize)
    return batch, CALL.with_terms(numbers | {"a_skew": 0, "b_skew": 0, "sms": 1, "clusters": 0})


def as_the_kernel_reads(array, name, numbers, rows, cols):
    steps = [numbers[f"{name}_pitch"], 1][:: -1 if numbers[f"{name}_by_columns"] else 1]
    strides = [step * array.itemsize for step in (numbers[f"{name}_batch_stride"], *steps)]
    shape = numbers["matrices"], numbers[rows], numbers[cols]
    return np.lib.stride_tricks.as_strided(array, shape, strides)


@given(SHAPES, st.randoms())
def test_the_numbers_give_numpys_product_or_are_refused(shapes, rng):
    def view(shape):
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else None
        order = order or list(range(len(shape)))
        stored = [shape[axis] + (rng.random() < 0.2) for axis in order]
        array = np.arange(prod(stored)).reshape(stored).transpose(np.argsort(order))
        return array[tuple(map(slice, shape))]

    a, b = map(view, shapes.input_shapes)
    assert broadcast_batch(a.shape[:-2], b.shape[:-2]) == shapes.result_shape[:-2]
    try:
        batch, numbers = describe(a, b)
    except ValueError:
        a, b = (np.broadcast_to(x, shapes.result_shape[:-2] + x.shape[-2:]).copy() for x in (a, b))
        batch, numbers = describe(a, b)
    x, y = as_the_kernel_reads(a, "a", numbers, *"mk"), as_the_kernel_reads(b, "b", numbers, *"kn")
    assert np.array_equal((x @ y).reshape(*batch, a.shape[-2], -1), a @ b)


@pytest.mark.parametrize(
    ("a", "batch", "m"),
    [
        (np.ones((2, 3, 5, 8)), 1, 30),
        (np.ones((6, 4, 8))[:, :1], 1, 6),
        (np.ones((6, 5, 8))[:, :4], 6, 4),
        (np.ones((0, 5, 8)), 1, 0),
    ],
)
def test_rows_that_run_on_under_one_b_are_one_product(a, batch, m):
    _, numbers = describe(a, np.ones((8, 2)))
    assert (numbers["matrices"], numbers["m"]) == (batch, m)


def test_axes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"a, \(2, 3\), and of b, \(2,\), do not broadcast"):
        broadcast_batch((2, 3), (2,))
