"""The Gluon matmul's launcher, on CPU tensors. NumPy stands in for the kernel."""

from contextlib import nullcontext
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import swizgen
from swizgen.description.reader import read_description
from swizgen.emit.build import build
from swizgen.validation.launchers import _adapt_to_cupy, import_emitted, why_refused

pytest.importorskip("triton", "3.6", reason="Triton is not installed")
torch = pytest.importorskip("torch", reason="PyTorch is not installed")

FLAGS = {"kernel": "matmul", "dtype": "f16"}


def view(descriptor):
    return descriptor.base.as_strided(descriptor.shape, descriptor.strides)


class StandIn:
    def __getitem__(self, grid):
        return self.launch

    def launch(self, a, b, out, bias, a_by_columns, b_by_columns, relu, num_warps):
        assert a.block_shape == ([64, 128] if a_by_columns else [128, 64])
        assert b.block_shape == ([256, 64] if b_by_columns else [64, 256])
        a, b = view(a).double().numpy(), view(b).double().numpy()
        total = (a.T if a_by_columns else a) @ (b.T if b_by_columns else b)
        total += 0 if bias is None else bias.numpy()
        view(out)[:] = torch.from_numpy(np.maximum(total, 0) if relu else total)


@pytest.fixture(scope="module")
def module():
    [text] = swizgen.emit(**FLAGS, target="triton").sources.values()
    with import_emitted("gemm", {"gemm.py": text}) as imported:
        imported.kernel = StandIn()
        yield imported


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    properties = SimpleNamespace(name="This GPU", major=9, minor=0, multi_processor_count=132)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    return properties


def matrix(rows, cols, by_columns=False, pitched=False, skew=0):
    outer, inner = (cols, rows) if by_columns else (rows, cols)
    pitch = inner + 8 - inner % 8 if pitched else inner
    stored = torch.randint(-4, 5, (outer * pitch + skew,)).half()[skew:].view(outer, pitch)
    return stored[:, :inner].T if by_columns else stored[:, :inner]


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(24, 16, 40), (3, 8, 5), (1, 8, 7), (9, 8, 1), (5, 3, 0), (0, 3, 5), (3, 0, 5)],
)
def test_the_descriptors_give_the_product_in_every_order(module, m, n, k):
    for a_by_columns, b_by_columns, fused in product((False, True), repeat=3):
        a, b = matrix(m, k, a_by_columns, pitched=True), matrix(k, n, b_by_columns, pitched=True)
        bias, out = matrix(1, n)[0] if fused else None, matrix(m, n).fill_(np.nan)
        expected = (a.float() @ b.float() + bias).relu() if fused else a.float() @ b.float()
        assert module.matmul(a, b, out, bias=bias, relu=fused) is out
        assert torch.equal(out, expected.half())
        assert torch.equal(module.matmul(a, b, bias=bias, relu=fused), out)


def test_verify_leaves_out_just_the_cases_that_the_launcher_refuses(module):
    plan = build(read_description(FLAGS)).plan
    unbatched = (case for case in plan.cases if "batch" not in " ".join(case.extras))
    outcomes = set()
    for case in (case for case in unbatched if np.prod(case.shape) < 2**20):
        m, n, k = case.shape
        a, b = (
            matrix(*shape, f"{x}_by_columns" in case.extras, f"{x}_pitch" in case.extras, skew)
            for x, shape, skew in [("a", (m, k), case.input_skew), ("b", (k, n), case.input_skew)]
        )
        refused = why_refused(plan, "triton", case)
        with pytest.raises(ValueError, match="For TMA") if refused else nullcontext():
            module.matmul(a, b, matrix(m, n, skew=case.output_skew))
        outcomes.add(refused)
    assert len(outcomes) == 3


def test_each_refusal_names_its_cause(module, gpu):
    x, wide = matrix(16, 16), matrix(16, 32)
    for arguments, error, message in [
        ({"a": x.numpy()}, TypeError, "a must be a PyTorch tensor on a GPU"),
        ({"a": x.to_sparse()}, TypeError, "ordinary strided"),
        ({"b": x.bfloat16()}, TypeError, "b must be torch.float16, not torch.bfloat16"),
        ({"b": x.to("meta")}, ValueError, "b is on meta"),
        ({"a": x[None]}, ValueError, "takes no batches"),
        ({"b": x[:8]}, ValueError, "b must have 16 rows, not 8"),
        ({"b": x[:, :12]}, ValueError, "n is 12"),
        ({"a": wide[:, 1:17]}, ValueError, "a must be aligned to 16 bytes"),
        ({"a": matrix(16, 20)[:, :16]}, ValueError, "rows of a .* apart, and are 40"),
        ({"b": matrix(16, 20)[:, :16].T}, ValueError, "columns of b .* apart, and are 40"),
        ({"a": wide[:, ::2]}, ValueError, "row-major or column-major"),
        ({"a": x[:1].expand(16, 16)}, ValueError, "rows of a must not overlap"),
        ({"a": x.clone().requires_grad_()}, ValueError, "requires a gradient"),
        ({"bias": x[0, :8]}, ValueError, r"bias must have the shape \(16,\)"),
        ({"out": wide[:, :16]}, ValueError, "out must be contiguous"),
        ({"out": x}, ValueError, "out overlaps a"),
        ({"bias": wide[7, 16:], "out": wide.view(32, 16)[:16]}, ValueError, "out overlaps bias"),
    ]:
        with pytest.raises(error, match=message):
            module.matmul(**{"a": x, "b": x} | arguments)
    gpu.major = 10
    with pytest.raises(RuntimeError, match=r"needs a Hopper GPU.*This GPU is 10\.0"):
        module.matmul(x, x)


def test_adjacent_tensors_do_not_overlap(module):
    a, out, b = matrix(48, 16).view(3, 16, 16)
    assert torch.equal(module.matmul(a, b, out), (a.float() @ b.float()).half())


def test_another_librarys_arrays_are_converted_whenever_they_change(module):
    launch, out = _adapt_to_cupy(module.matmul), matrix(8, 8).numpy()
    for relu in (False, True):
        a, b = matrix(8, 8).numpy(), matrix(8, 8, by_columns=True).numpy()
        assert launch(a, b=b, out=out, relu=relu) is out
        assert np.array_equal(out, np.maximum(a @ b, 0) if relu else a @ b)
