from functools import partial
from itertools import product

import pytest

from swizgen import InputError, ops
from tests.support import ROOT, python

pytestmark = pytest.mark.gpu

FLOATS = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
OTHERS = ["bool", "uint8", "int8", "int16", "int32", "int64", "complex64", "complex128"]


def same_bits(torch, found, expected):
    """Assert that the bits are equal, except that any NaN matches any other."""
    assert (found.dtype, found.shape, found.is_contiguous()) == (
        expected.dtype,
        expected.shape,
        True,
    )
    a, b = (
        t.contiguous().view(-1).view(torch.uint8).view(-1, t.itemsize) for t in (found, expected)
    )
    equal = (a == b).all(dim=1)
    if found.is_floating_point():
        equal |= (found.double().isnan() & expected.double().isnan()).reshape(-1)
    assert equal.all(), (
        found.reshape(-1)[(~equal).nonzero()[0, 0]],
        expected.reshape(-1)[(~equal).nonzero()[0, 0]],
    )


def edge_case_floats(torch, dtype):
    """Return every 16-bit value; for wider types those, their neighbours and random bits."""
    words = torch.arange(-(2**15), 2**15, device="cuda").to(torch.int16)
    if dtype.itemsize <= 2:
        return words.view(dtype).reshape(256, -1)
    values = torch.cat([words.view(torch.float16).to(dtype), words.view(torch.bfloat16).to(dtype)])
    values = torch.cat([values, (values + values.roll(1)) / 2])  # the ties
    random = torch.randint(256, (len(values) * dtype.itemsize,), dtype=torch.uint8, device="cuda")
    near = [values.nextafter(values * 2), values.nextafter(values * 0)]
    return torch.cat([values, *near, random.view(dtype)]).reshape(256, -1)


@pytest.mark.parametrize("source", FLOATS)
def test_every_float_is_rounded_as_pytorch_rounds_it(torch, source):
    x = edge_case_floats(torch, getattr(torch, source))
    for target in (getattr(torch, name) for name in FLOATS):
        same_bits(torch, ops.transpose(x, dtype=target), x.T.to(target))
        if target.itemsize > 1:
            same_bits(torch, ops.transpose(x, dtype=target, scale=0.3), x.T.to(target) * 0.3)
        elif x.itemsize > 1:
            same_bits(torch, ops.transpose(x, dtype=target, scale=0.3), (x.T * 0.3).to(target))


def test_e4m3_saturates_from_pytorch_2_13_whichever_is_installed(torch):
    """Both versions share the cache on disk, so its key must tell their kernels apart."""
    code = """
import sys, torch
from swizgen import ops
from tests.ops.test_torch import edge_case_floats, same_bits
x, fp8 = edge_case_floats(torch, torch.float32), torch.float8_e4m3fn
expected = x.clamp(-448, 448)
if sys.argv[1] == "2.12.1":
    expected = expected.masked_fill(x.abs() > 464, torch.nan)
torch.__version__ = type(torch.__version__)(sys.argv[1])
same_bits(torch, ops.transpose(x, dtype=fp8), expected.T.to(fp8))
"""
    for version in ("2.12.1", "2.13.0+cu130"):
        python("-c", code, version, cwd=ROOT)


@pytest.mark.parametrize("source", OTHERS)
def test_the_other_types_convert_as_in_pytorch(torch, source):
    dtype = getattr(torch, source)
    x = (
        torch.randn(37, 50, device="cuda") * 2 ** torch.randint(40, (37, 50), device="cuda")
    ).long()
    x = (x + 1j * x.flip(0) if dtype.is_complex else x).to(dtype)
    for name in OTHERS[-2:] if dtype.is_complex else ["float16", "bfloat16", "float32", *OTHERS]:
        same_bits(torch, ops.copy(x, dtype=getattr(torch, name)), x.to(getattr(torch, name)))
    if not dtype.is_complex:
        y = torch.rand(37, 50, device="cuda") * 100
        same_bits(torch, ops.copy(y, dtype=dtype), y.to(dtype))


def test_a_repeated_call_still_sees_all_that_changed(torch):
    memory = torch.randn(2 * 6 * 40 * 72 + 8, device="cuda")
    for start, axes, scale in product([0, 8, 1], [(2, 0, 1), [-1, 1, 0]], [None, 0.5, 2.0, 3]):
        x = memory[start:][: 6 * 40 * 72].view(6, 40, 72)
        for mode in (torch.enable_grad, torch.inference_mode):
            with mode():
                found = ops.permute(x, axes, scale=scale)
            same_bits(torch, found, x.permute(axes) * (scale or 1))
            assert found.is_inference() == (mode is torch.inference_mode)
    for axes in [(2.0, 0, 1), (2, 0), (2, 2, 1), {0, 1, 2}, {2: 0, 0: 1, 1: 2}, "201", None]:
        with pytest.raises(InputError, match="axes"):
            ops.permute(x, axes)


def test_views_of_every_kind(torch):
    x = torch.randn(6, 40, 70, dtype=torch.complex64, device="cuda")
    for view in [
        x[1:, ::3, 5:],
        x[:1].expand(4, -1, -1),
        x.conj(),
        x.conj().imag,
        x[:, :0],
        x.real,
    ]:
        expected = view.permute(2, 0, 1).resolve_conj().resolve_neg()
        assert torch.equal(ops.permute(view, (2, 0, 1)), expected)
    out = torch.zeros(6, 70, 50, dtype=x.dtype, device="cuda")
    assert ops.transpose(x, out=(part := out[..., 3:43])) is part
    assert torch.equal(out, torch.nn.functional.pad(x.mT, (3, 7)))


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [("float32", "float32", None), ("float32", "bfloat16", 0.3), ("float32", "complex64", 2.0)],
)
def test_gradients_equal_those_of_the_separate_operations(torch, source, target, scale):
    x = torch.randn(5, 6, 7, dtype=getattr(torch, source), device="cuda", requires_grad=True)
    fused = ops.permute(x, (2, 0, 1), dtype=getattr(torch, target), scale=scale)
    separate = x.permute(2, 0, 1).to(fused.dtype) * (scale or 1)
    gradient = torch.randn_like(fused)
    assert torch.equal(*(torch.autograd.grad(y, x, gradient)[0] for y in (fused, separate)))


def test_a_model_keeps_its_results_and_its_gradients(torch):
    from benchmarks.model import CHANNELS, SIDE, Block, contiguous

    x = torch.randn(3, CHANNELS, SIDE, SIDE, device="cuda", dtype=torch.float64, requires_grad=True)
    found = []
    for permute in (contiguous, ops.permute):
        model = Block(permute).cuda().double()
        found.append([y := model(x), *torch.autograd.grad(y, [x, *model.parameters()], x)])
    torch.testing.assert_close(*found)


def test_a_batch_of_gradients_flows_back(torch):
    x, batch = torch.randn(2, 3, device="cuda", requires_grad=True), torch.randn(4, 3, 2).cuda()
    back = partial(torch.autograd.grad, ops.transpose(x), x, retain_graph=True)
    assert torch.equal(back(batch, is_grads_batched=True)[0], batch.mT)
    assert torch.equal(torch.vmap(back)(batch)[0], batch.mT)


def test_a_gradient_needs_no_operator_and_so_does_not_import_the_compiler(torch):
    code = """
import sys, torch
from swizgen import ops
x = torch.ones(4, 8, device="cuda", requires_grad=True)
ops.sum(ops.transpose(x)).backward()
print(x.grad.sum().item(), "torch._dynamo" in sys.modules)
"""
    assert "32.0 False" in python("-c", code, cwd=ROOT)


def test_an_exported_program_loads_once_the_operators_are_imported(torch, tmp_path):
    class Transpose(torch.nn.Module):
        def forward(self, x):
            return ops.transpose(x)

    file = tmp_path / "program.pt2"
    torch.export.save(torch.export.export(Transpose(), (torch.ones(2, 3).cuda(),)), file)
    code = "import sys, torch, swizgen.ops.operators\n"
    code += "program = torch.export.load(sys.argv[1]).module()\n"
    code += "print(program(torch.arange(6.0).view(2, 3).cuda()).tolist())"
    assert "[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]" in python("-c", code, file, cwd=ROOT)


def test_second_derivatives_and_pytorchs_checks_of_an_operator(torch):
    x = torch.randn(3, 4, 2, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: ops.permute(x, (1, 2, 0), scale=3) ** 2, x)
    results = torch.library.opcheck(torch.ops.swizgen.permute, (x, [1, 2, 0], x.dtype, 2.0, False))
    assert set(results.values()) == {"SUCCESS"}


def test_torch_compile_takes_the_calls_whole_even_before_any_other(torch):
    code = """
import torch
from swizgen import ops

@torch.compile(fullgraph=True, dynamic=True)
def model(x, out):
    ops.transpose(x.detach(), out=out)
    return ops.copy(ops.permute(x.sin(), (-1, 0, 1), dtype=torch.float64, scale=2)) + 1

for n in (5, 9):
    x = torch.randn(n, 6, 7, device="cuda", requires_grad=True)
    out = torch.empty(n, 7, 6, device="cuda")
    (y := model(x, out)).sum().backward()
    torch.testing.assert_close(y, x.sin().permute(2, 0, 1).double() * 2 + 1, atol=1e-5, rtol=0)
    torch.testing.assert_close(x.grad, 2 * x.cos())
    assert torch.equal(out, x.mT)
print("compiled")
"""
    assert "compiled" in python("-c", code, cwd=ROOT)


def test_it_is_captured_in_a_graph_and_takes_no_memory_beyond_its_output(torch):
    x, graph = torch.randn(300, 201, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ops.transpose(x, dtype=torch.float64)
    x += 1
    graph.replay()
    assert torch.equal(y, x.T.double())

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y = ops.transpose(x[1:])
    assert torch.cuda.max_memory_allocated() - before == -(-y.nbytes // 512) * 512


def test_tracers_record_the_call_and_a_lazy_zero_is_taken(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, y = torch.randn(2, 5, 7, device="cuda")
    for traced in (
        make_fx(lambda x: ops.transpose(x))(x),
        torch.jit.trace(lambda x: ops.transpose(x), x),
    ):
        assert torch.equal(traced(y), y.T)
    [zero] = torch.autograd.grad(x.requires_grad_().sgn().sum(), x)
    assert torch.equal(ops.transpose(zero), torch.zeros_like(x.T))


def test_derivatives_that_it_cannot_give_are_refused(torch):
    x, forward = torch.randn(2, 5, 7, device="cuda"), torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(InputError, match="forward-mode"):
        ops.copy(forward.make_dual(x, x))
    with pytest.raises(InputError, match="not supported"):
        torch.vmap(ops.transpose)(x)


def test_complex_numbers_are_scaled_as_in_pytorch(torch):
    x = torch.randn(9, 11, device="cuda")
    same_bits(torch, ops.copy(x, dtype=torch.cfloat, scale=-0.3), x.cfloat() * -0.3)


def test_autograd_notices_that_out_was_overwritten(torch):
    weight, saved = torch.ones(4, 4, device="cuda", requires_grad=True), torch.ones(4, 4).cuda()
    loss = (weight * saved).sum()
    ops.copy(torch.zeros_like(saved), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_what_it_cannot_take_gets_a_clear_error(torch):
    x = torch.ones(4, 4, device="cuda")
    for arguments, keywords, message in [
        ((x.cpu(),), {}, "x must be on a GPU, and is on cpu"),
        ((x, x.cpu()), {}, "out must be on a GPU"),
        ((x, x), {}, "overlaps"),
        ((x, x[:3].clone()), {}, r"shape \(4, 4\), not \(3, 4\)"),
        ((x, x.half()), {}, "dtype torch.float32, not torch.float16"),
        ((x.cfloat(), x.cfloat().conj()), {}, "conjugated"),
        ((x.to_sparse(),), {}, "strided"),
        ((x.clone().requires_grad_(), x), {}, "gradients cannot flow"),
        ((x,), {"dtype": "float16"}, "one of PyTorch's"),
    ]:
        with pytest.raises(InputError, match=message):
            ops.transpose(*arguments, **keywords)
