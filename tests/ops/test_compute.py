"""`ops.matmul`, `convolve2d` and `sum`, against float64 on the host."""

import numpy as np
import pytest

from swizgen import InputError, generated, ops
from swizgen.description.reader import read_description
from swizgen.kernels.plan import load_family
from swizgen.runtime.device import current_device
from swizgen.validation.kernels import check_call

pytestmark = pytest.mark.gpu


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_close(found, expected, terms):
    assert found.shape == expected.shape
    assert np.allclose(found, expected, rtol=0, atol=2e-6 * max(terms, 1))


@pytest.mark.parametrize(
    ("kernel", "design", "dtype"),
    [
        ("matmul", None, "f32"),
        ("matmul", None, "bf16"),
        ("convolve2d", "5x3", "f32"),
        ("sum", None, "f16"),
    ],
)
def test_each_passes_the_cases_of_verify_with_guards_and_poison(kernel, design, dtype):
    plan = load_family(kernel).plan(read_description(dtype=dtype), design)
    checked = current_device(), getattr(ops, kernel), plan.reference, plan.call
    assert [fault for case in plan.cases if (fault := check_call(*checked, case))] == []


def random_view_of(cupy, rng, values):
    """Return the same values as a view into a larger array, with random strides."""
    steps = rng.choice([1, 1, 1, 1, 2, -1], values.ndim)
    order, starts = rng.permutation(values.ndim), rng.choice([0, 0, 1, 4], values.ndim)
    sides = (np.array(values.shape) * abs(steps) + starts)[order]
    buffer = cupy.full(sides.tolist(), np.nan, values.dtype).transpose(*np.argsort(order))
    view = buffer[tuple(slice(int(start), None) for start in starts)]
    view = view[tuple(slice(None, None, int(step)) for step in steps)]
    view[...] = cupy.asarray(values)
    return view


def test_matmul_on_random_shapes_and_strides(cupy, rng):
    for _ in range(150):
        m, n, k = rng.integers(1, 100, 3) * rng.choice([1, 4])
        a, b, bias = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), n))
        out = random_view_of(cupy, rng, np.full((m, n), np.nan, np.float32))
        arrays = (random_view_of(cupy, rng, each) for each in (a, b))
        assert ops.matmul(*arrays, out, bias=random_view_of(cupy, rng, bias), relu=True) is out
        assert_close(out.get(), np.maximum(a.astype(float) @ b + bias, 0), k)


@pytest.mark.parametrize("tall", range(1, 16, 2))
def test_convolve2d_equals_scipy_for_every_filter(cupy, rng, tall):
    signal = pytest.importorskip("scipy.signal")
    for wide in range(1, 16, 2):
        shape = 2, rng.integers(1, 40), rng.integers(1, 70) * rng.choice([1, 4])
        x, w = rng.standard_normal(shape, np.float32), rng.standard_normal((tall, wide), np.float32)
        found = ops.convolve2d(random_view_of(cupy, rng, x), random_view_of(cupy, rng, w)).get()
        expected = [signal.convolve2d(each.astype(float), w, mode="same") for each in x]
        assert_close(found, np.array(expected), w.size)


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "bool", "int8", "uint8", "int64"]
)
def test_sum_has_pytorchs_type_and_value(torch, dtype):
    x = torch.randint(0, 3, (7, 33, 61), device="cuda").to(getattr(torch, dtype))
    for view in (x, x.transpose(0, 2), x[1:, ::2], x[0, 0, 0], x[:0]):
        found, expected = ops.sum(view), view.sum()
        assert (found.dtype, found.shape, found.item()) == (expected.dtype, (), expected.item())


def test_fp16_is_accumulated_in_fp32(cupy):
    x = cupy.concatenate([cupy.full(10**6, value, "float16") for value in (1000, 2**-10, -1000)])
    assert abs(float(ops.sum(x)) - 10**6 / 1024) < 70  # in fp16 it would overflow


def test_a_sum_is_the_same_on_every_run_and_stream(cupy):
    x = cupy.random.default_rng(0).standard_normal(50_000_001, "float32")
    cupy.cuda.Device().synchronize()
    results = []
    for _ in range(30):
        with cupy.cuda.Stream():
            results.append(float(ops.sum(x)))
    assert len(set(results)) == 1
    assert abs(results[0] - float(x.sum(dtype="float64"))) < 0.05


def test_nan_and_infinity_go_where_arithmetic_takes_them(cupy):
    a, b = cupy.ones((5, 9), "float32"), cupy.ones((9, 6), "float32")
    a[4, 8], b[0, 5] = np.nan, -np.inf
    expected = np.maximum(a.get().astype(float) @ b.get(), 0)
    assert np.array_equal(ops.matmul(a, b, relu=True).get(), expected, equal_nan=True)
    assert np.isnan(float(ops.sum(a))) and float(ops.sum(b)) == -np.inf


def test_indices_past_2_to_the_32(cupy):
    x = cupy.ones(2**32 + 2**20, "float32")
    x[-1] = 2**20 + 1
    assert float(ops.sum(x)) == 2**32 + 2**21
    tall = x.reshape(-1, 1024)
    assert ops.matmul(tall, cupy.ones((1024, 1), "float32"))[-2:, 0].tolist() == [
        1024,
        2**20 + 1024,
    ]
    assert ops.convolve2d(tall, cupy.ones((3, 3), "float32"))[-2:, -2].tolist() == [
        2**20 + 9,
        2**20 + 6,
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.matmul(x, x[:3]), r"b must have the shape \(4, 4\), not \(3, 4\)"),
        (lambda x: ops.matmul(x, x.astype("float16")), "b must be float32, not float16"),
        (lambda x: ops.matmul(x.astype("float64"), x), "bfloat16, not float64"),
        (lambda x: ops.matmul(x[0, 0], x), "a has 0 axes"),
        (lambda x: ops.matmul(x, None), "b must be an array"),
        (lambda x: ops.matmul(x, x.get()), "not a numpy.ndarray"),
        (lambda x: ops.matmul(x, x, bias=x), "bias has 2 axes"),
        (lambda x: ops.matmul(x.copy(), x, out=x), "out overlaps b"),
        (lambda x: ops.matmul(x, x, out=x[:2].copy()), "out must have shape"),
        (lambda x: ops.convolve2d(x, x), "odd and at most 15"),
        (lambda x: ops.convolve2d(x, x[0]), "w must be a matrix"),
        (lambda x: ops.sum(x, out=x[0, 0]), "out overlaps x"),
        (lambda x: ops.sum(x.astype("complex64")), "not complex64"),
        (lambda x: ops.sum(x, 0), "out must be a CuPy array"),
    ],
)
def test_what_cannot_be_taken_is_refused_before_anything_is_written(cupy, call, message):
    x = cupy.ones((4, 4), "float32")
    with pytest.raises(InputError, match=message):
        call(x)
    assert (x == 1).all()


def model(functions, x, w, b, bias):
    matmul, convolve2d, total = functions
    return total(matmul(convolve2d(x, w), b, bias=bias, relu=True) ** 2)


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_equal_pytorchs_own(torch, compiled):
    theirs = (
        lambda a, b, bias, relu: (a @ b + bias).relu(),
        lambda x, w: torch.conv2d(x[None], w.flip(0, 1)[None, None], padding="same")[0],
        torch.sum,
    )
    shapes = (20, 36), (3, 5), (36, 9), (9,)
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]
    wide = [each.detach().double().requires_grad_() for each in inputs]
    ours = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    ours((ops.matmul, ops.convolve2d, ops.sum), *inputs).backward()
    model(theirs, *wide).backward()
    for found, expected in zip(inputs, wide, strict=True):
        assert (found.grad - expected.grad).abs().max() < 1e-5 * expected.grad.abs().max()


def test_results_may_be_changed_in_place_before_backward(torch):
    x = torch.ones(4, 4, device="cuda", requires_grad=True)
    one = torch.ones(1, 1, device="cuda")
    y = ops.matmul(ops.convolve2d(x, one).relu_(), x.detach()).add_(1)
    loss = ops.sum(y).div_(2)
    y.zero_()
    loss.backward()
    assert (x.grad == 2).all()


def test_torch_compile_takes_dynamic_shapes_and_another_filter(torch):
    def both(x, w):
        return ops.matmul(ops.convolve2d(x, w), x.T)

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for side, taps in ((20, 3), (33, 5)):
        x, w = (torch.randn(n, n, device="cuda", requires_grad=True) for n in (side, taps))
        assert torch.equal(compiled(x, w), both(x, w))


@pytest.mark.parametrize("function", [ops.sum, generated.sum_f32.sum])
def test_a_cupy_graph_keeps_its_scratch_to_itself(cupy, function):
    x, out = cupy.ones(10**6, "float32"), cupy.empty((), "float32")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        function(x, out)
        stream.begin_capture()
        function(x, out)
        graph = stream.end_capture()
        later = cupy.zeros(4096, "float32")
        graph.launch()
        assert (float(out), float(later.sum())) == (10**6, 0)


def test_calls_go_on_the_current_stream_and_into_a_graph(torch):
    x = torch.ones(64, 64, device="cuda")
    ops.sum(ops.matmul(x, x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = ops.sum(ops.matmul(x, x))
    x.fill_(2)
    graph.replay()
    assert total.item() == 4 * 64**3


def test_a_lazily_negated_tensor_is_read_as_its_values(torch):
    x = torch.ones(8, 8, device="cuda")
    assert ops.sum(torch._neg_view(x)).item() == -64
