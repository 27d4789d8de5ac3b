"""`ops.matmul` on the tensor cores, against float64 and beside cuBLAS."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

from swizgen import InputError, generated, ops
from swizgen.runtime.device import current_device

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _needs_sm_80():
    if current_device().arch.number < 80:
        pytest.skip("mma.sync of this shape needs sm_80")


@pytest.fixture(params=["float16", "bfloat16"])
def normal(torch, request):
    dtype = getattr(torch, request.param)
    return lambda *shape: torch.randn(shape, device="cuda").to(dtype)


@pytest.fixture
def hopper(torch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("wgmma needs sm_90a")


def error(found, exact):
    return (found.double() - exact).norm().item()


@pytest.mark.parametrize("transposed", list(product([False, True], repeat=2)))
def test_the_error_is_at_most_one_and_a_half_times_cublass(normal, transposed):
    sizes = [(4096, 4096, 4096), (3000, 1000, 520), (127, 129, 4099), (1, 4096, 4096), (999, 1, 77)]
    for m, n, k in [*sizes, (200, 264, 1), (64, 64, 8), (16, 4096, 14336), (128, 128, 65536)]:
        a = normal(k, m).T if transposed[0] else normal(m, k)
        b = normal(n, k).T if transposed[1] else normal(k, n)
        exact = a.double() @ b.double()
        assert error(ops.matmul(a, b), exact) <= 1.5 * error(a @ b, exact), (m, n, k)


def test_small_integers_are_exact_on_random_shapes_and_views(torch, normal):
    rng, kernels = np.random.default_rng(0), set()

    def view(rows, cols):
        transposed, skew, gap = rng.integers(2), rng.choice([0] * 9 + [3]), rng.choice([0, 8, 64])
        lines, length = (cols, rows) if transposed else (rows, cols)
        buffer = normal(lines, (length + 10) // 8 * 8 + gap).fill_(float("nan"))
        found = buffer[:, skew : skew + length].copy_(normal(lines, length).round())
        return found.T if transposed else found

    for _ in range(200):
        m, n, k = (int(2 ** rng.uniform(0, most)) for most in (13, 10, 12))
        n *= rng.choice([1, 8, 8, 8, 8])
        a, b, bias = view(m, k), view(k, n), view(1, n)[0]
        out = normal(m, n).fill_(float("nan"))
        kernels.add(ops.explain_matmul(a, b, out).kernel)
        ops.matmul(a, b, out, bias=bias, relu=True)
        assert torch.equal(out, (a.double() @ b.double() + bias).relu().to(a.dtype)), (m, n, k)
    assert (len(kernels) > 4) == (torch.cuda.get_device_capability() == (9, 0))


@pytest.mark.parametrize("n", [16, 15])
def test_nan_infinity_and_subnormals_go_where_arithmetic_takes_them(torch, normal, n):
    a, b = normal(8, 16).fill_(1), normal(16, n).fill_(1)
    a[4, 8], b[0, 5], b[:, 2] = float("nan"), -float("inf"), torch.finfo(a.dtype).tiny / 64
    for relu in (False, True):
        exact = a.double() @ b.double()
        expected = (exact.relu() if relu else exact).to(a.dtype)
        torch.testing.assert_close(
            ops.matmul(a, b, relu=relu), expected, rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("side", [128, 512, 4096])
def test_each_of_a_chain_waits_for_the_one_before_also_in_a_graph(torch, normal, side):
    """Hopper's launches overlap. Each reads the last result, and overwrites its input."""
    x, spare = normal(side, side), normal(side, side)
    shift, expected = torch.eye(side, device="cuda").roll(1, 1).to(x.dtype), x.roll(120, 1)

    def chain():
        for _ in range(20):
            ops.matmul(ops.matmul(x, shift, spare), shift, x)

    chain()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chain()
    graph.replay(), graph.replay()
    assert torch.equal(x, expected)


def test_two_streams_share_the_gpu_and_every_run_gives_the_same_bits(torch, normal):
    a, b = normal(4096, 2048), normal(2048, 4104)
    first, results = ops.matmul(a, b), []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 15:
        with torch.cuda.stream(stream):
            results.append(ops.matmul(a, b))
    torch.cuda.synchronize()
    assert all(torch.equal(first, each) for each in results)


@pytest.mark.parametrize("function", [ops.matmul, generated.matmul_f16.matmul])
def test_a_new_thread_can_call_it(cupy, function):
    arrays = [cupy.ones((64, 64), "float16") for _ in range(4)]
    for out in arrays[2:]:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(function, *arrays[:2], out).result()
        assert (out == 64).all()


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_are_as_close_as_pytorchs(torch, normal, compiled):
    def layer(x, w, bias):
        return ops.matmul(x, w.T, bias=bias, relu=True)

    inputs = [each.requires_grad_() for each in (normal(200, 72), normal(136, 72), normal(136))]
    layer = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    given = normal(200, 136)
    wide = [each.detach().double().requires_grad_() for each in inputs]
    exact, theirs = (
        torch.autograd.grad(torch.nn.functional.linear(*each).relu(), each, given.to(each[0].dtype))
        for each in (wide, inputs)
    )
    ours = torch.autograd.grad(layer(*inputs), inputs, given)
    assert all(
        error(x, z) <= 1.5 * error(y, z) for x, y, z in zip(ours, theirs, exact, strict=True)
    )


def test_the_choice_names_the_kernel_that_runs_and_the_reason(torch, hopper):
    x = torch.ones(4096, 4112, device="cuda", dtype=torch.float16)
    square, out = x[:, :4096], torch.zeros_like(x)[:, :4096]
    cases = [
        ((square, square), "wgmma_128x256", "", ()),
        ((square[:16], square), "wgmma_swapped", "", ()),
        ((x[:, 1:4097], square), "mma_128x128", "rows or columns of a", ()),
        ((square, square[:, :4095]), "mma_128x128", "rows of out", ()),
        ((x[:, 1:2049:2], square[:1024], out), "wgmma_128x256", "", ("a", "out")),
        ((square.float(), square.float()), "multiply", "", ()),
    ]
    for arrays, kernel, reason, copied in cases:
        choice = ops.explain_matmul(*arrays)
        assert choice.kernel.startswith(kernel) and choice.copied == copied
        assert len(choice.reasons) == bool(reason) and reason in str(choice)
        assert not out.any()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            ops.matmul(*arrays)
            out.zero_()
            torch.cuda.synchronize()
        ran, *reduce = [each.name for each in profile.events() if each.name.startswith("matmul_")]
        assert ran.split("_", 2)[2].rpartition("_")[0] == choice.kernel
        assert bool(reduce) == bool(choice.workspace_bytes)
    assert str(ops.explain_matmul(x[:0], x.T)) == "Nothing runs."
    with pytest.raises(InputError, match="must be on a GPU"):
        ops.explain_matmul(square.cpu(), square)


@pytest.mark.parametrize("n", [1024, 1023])
def test_indices_past_2_to_the_32(torch, n):
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("it takes 17 GB")
    a = torch.ones(2**22 + 8200, 1024, device="cuda", dtype=torch.float16)
    a[-1, -1] = 2
    out = ops.matmul(a, torch.ones(1024, n, device="cuda", dtype=torch.float16))
    assert out[-2:, -1].tolist() == [1024, 1025] and out[:-1].max() == out.min() == 1024
