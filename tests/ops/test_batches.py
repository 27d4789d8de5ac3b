"""`ops.matmul` on batches and vectors, against `torch.matmul`, and its workspace."""

from math import prod

import numpy as np
import pytest

from swizgen import InputError, generated, ops

pytestmark = pytest.mark.gpu

SHAPES = [
    ((3, 40, 72), (3, 72, 24)),
    ((2, 3, 40, 72), (72, 24)),
    ((40, 72), (2, 3, 72, 24)),
    ((2, 1, 5, 72), (3, 72, 24)),
    ((1, 3, 1, 1024), (2, 1, 1024, 7)),
    ((5, 1, 72), (1, 72, 24)),
    ((72,), (3, 72, 24)),
    ((3, 40, 72), (72,)),
    ((72,), (72,)),
    ((0, 40, 72), (72, 24)),
    ((2, 1, 4, 8), (0, 8, 8)),
    ((3, 4, 0), (3, 0, 8)),
]


@pytest.fixture(params=["float32", "bfloat16"])
def integers(torch, request):
    if request.param != "float32" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("bfloat16 needs sm_80")
    dtype = getattr(torch, request.param)
    return lambda *shape: torch.randint(-1, 2, shape, device="cuda").to(dtype)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_results_and_gradients_are_those_of_torch_matmul(torch, integers, shapes):
    a, b = (integers(*shape).requires_grad_() for shape in shapes)
    bias = integers(b.shape[-1] if b.ndim > 1 else 1).requires_grad_()
    wide = [each.detach().double().requires_grad_() for each in (a, b, bias)]
    expected = (wide[0] @ wide[1] + (wide[2] if b.ndim > 1 else wide[2][0])).relu()
    found, given = ops.matmul(a, b, bias=bias, relu=True), integers(*expected.shape)
    assert torch.equal(found.double(), expected)
    theirs = torch.autograd.grad(expected, wide, given.double())
    ours = torch.autograd.grad(found, (a, b, bias), given)
    assert all(torch.equal(x.double(), y) for x, y in zip(ours, theirs, strict=True))


def test_a_matrix_times_a_vector_is_computed_as_one_row(torch, integers):
    a, x = integers(3, 40, 72).requires_grad_(), integers(72).requires_grad_()
    assert ops.explain_matmul(a, x) == ops.explain_matmul(x, a.mT)
    found, expected = ops.matmul(a, x), a @ x
    gradients = (torch.autograd.grad(each.sum(), (a, x)) for each in (found, expected))
    assert torch.equal(found, expected) and all(map(torch.equal, *gradients))


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_cupy_writes_the_same_into_out(cupy, shapes):
    a, b = (np.arange(prod(shape), dtype="float32").reshape(shape) % 7 for shape in shapes)
    out = cupy.full(np.shape(a @ b), np.nan, "float32")
    assert ops.matmul(cupy.asarray(a), cupy.asarray(b), out) is out
    assert np.array_equal(out.get(), a @ b)
    assert np.array_equal(ops.matmul(cupy.asarray(a), cupy.asarray(b)).get(), a @ b)


def test_attention_heads_need_a_copy_only_where_no_one_stride_finds_them(torch, integers):
    for batch, copied in ((1, ()), (2, ("a", "b"))):
        q, k = (integers(batch, 50, 4, 64).transpose(1, 2) for _ in range(2))
        assert ops.explain_matmul(q, k.mT).copied == copied
        assert torch.equal(ops.matmul(q, k.mT), q @ k.mT)
    with pytest.raises(ValueError, match="no one stride steps through the leading axes of a"):
        generated.matmul_f32.matmul(q.float(), k.float().mT)
    with pytest.raises(InputError, match=r"\(2, 4\), and of b, \(3,\), do not broadcast"):
        ops.matmul(q, k[0, :3].mT)


def test_a_compiled_function_takes_batches_of_any_size(torch, integers):
    product = torch.compile(ops.matmul, fullgraph=True, dynamic=True, backend="aot_eager")
    for count in (2, 5):
        a, b = integers(count, 3, 8, 16), integers(3, 16, 24).requires_grad_()
        found, expected = product(a, b), a @ b
        assert torch.equal(found, expected)
        assert torch.equal(*(torch.autograd.grad(y.sum(), b)[0] for y in (found, expected)))


def test_a_batch_may_be_larger_than_a_grid_is_deep(torch, integers):
    a, b = integers(70_000, 2, 8), integers(70_000, 8, 8)
    assert torch.equal(ops.matmul(a, b), a @ b)


def test_the_workspace_is_safe_across_streams_and_graphs(torch, integers):
    pairs = [(integers(128, 65536).normal_(), integers(65536, 128).normal_()) for _ in range(4)]
    assert ops.explain_matmul(*pairs[0]).workspace_bytes
    expected, found, graphs = [ops.matmul(*pair) for pair in pairs], [], []
    for pair in pairs:
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            found.append([ops.matmul(*pair)])
    streams = [torch.cuda.Stream() for _ in pairs]
    torch.cuda.synchronize()
    for _ in range(25):
        for pair, graph, stream, results in zip(pairs, graphs, streams, found, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
                results += ops.matmul(*pair), results[0].clone()
    torch.cuda.synchronize()
    assert all(torch.equal(x, y) for x, each in zip(expected, found, strict=True) for y in each)


def test_a_cupy_graph_keeps_its_workspace(cupy):
    a, out = cupy.ones((64, 65536), "float32"), cupy.zeros((64, 64), "float32")
    assert ops.explain_matmul(a, a.T).workspace_bytes
    ops.matmul(a, a.T)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        ops.matmul(a, a.T, out)
        graph = stream.end_capture()
        others = [cupy.ones(2**size, "uint8") for size in range(10, 25)]
        graph.launch(stream)
        assert (out == 65536).all() and all(each.all() for each in others)
