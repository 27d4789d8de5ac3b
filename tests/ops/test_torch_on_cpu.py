"""The PyTorch operators under whichever PyTorch is installed, with no GPU.

PyTorch's own CPU operations stand in for the launches. All above them is real: the schemas, the
fake kernels, autograd, and the private functions of PyTorch that the operators call.
"""

import ctypes

import pytest

from swizgen import InputError, ops
from swizgen.emit.render import render_template
from swizgen.ops.strided import Request, conversion_types
from tests.support import load_cpp

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def tensor_at(address, shape, strides, dtype):
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def copy_on_cpu(fields, source, target, scale, _stream):
    request = Request(*fields)
    x = tensor_at(source, request.shape, request.strides, request.source).permute(request.axes)
    out = tensor_at(target, x.shape, request.out_strides, request.target)
    x = x if request.scale_first else x.to(out.dtype)
    out.copy_(x if scale is None else x * scale)


def matmul(a, b, bias=None, relu=False):
    product = a @ b if bias is None else a @ b + bias
    return product.relu() if relu else product


def convolve2d(x, w):
    return torch.conv2d(x[:, None], w.flip(0, 1)[None, None], padding="same")[:, 0]


REFERENCES = {"sum": torch.sum, "matmul": matmul, "convolve2d": convolve2d}


@pytest.fixture
def operators(monkeypatch):
    from swizgen.ops import operators

    def call_on_cpu(_library, family, inputs, options, _out):
        return REFERENCES[family](*inputs, *options).contiguous()

    monkeypatch.setattr(operators, "_require_on_gpu", lambda name, tensor: None)
    monkeypatch.setattr(operators._Library, "stream", lambda self, device: 0)
    monkeypatch.setattr(operators, "launch_copy", copy_on_cpu)
    monkeypatch.setattr(operators, "run_call", call_on_cpu)
    torch.manual_seed(0)
    return torch.ops.swizgen


def random(*shape):
    return torch.randn(shape, requires_grad=True)


class Model(torch.nn.Module):
    def forward(self, x, w, b, bias):
        planes = ops.convolve2d(ops.permute(x, (2, 0, 1), scale=0.5), w)
        return ops.sum(ops.matmul(planes[0], ops.transpose(b), bias=bias, relu=True))


def plain_model(x, w, b, bias):
    return matmul(convolve2d(x.permute(2, 0, 1) * 0.5, w)[0], b.T, bias, relu=True).sum()


def inputs_of(rows):
    return random(rows, 6, 2), random(3, 3), random(4, 6), random(4)


def test_the_schemas_are_those_that_exported_programs_have_stored(operators):
    names = "call", "permute", "permute_into"
    assert [str(getattr(operators, name).default._schema) for name in names] == [
        "swizgen::call(str family, Tensor[] inputs, SymInt[] flags, SymInt count) -> Tensor",
        "swizgen::permute(Tensor x, SymInt[] axes, ScalarType dtype, float? scale, bool first)"
        " -> Tensor",
        "swizgen::permute_into(Tensor x, SymInt[] axes, Tensor(a2!) out, float? scale, bool first)"
        " -> ()",
    ]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("permute", lambda: (random(3, 4, 2), [1, 2, 0], torch.float64, 2.0, False)),
        ("permute_into", lambda: (torch.randn(3, 4), [1, 0], torch.zeros(4, 3), None, False)),
        ("call", lambda: ("sum", [random(3, 4)], [1], 1)),
        ("call", lambda: ("matmul", [random(3, 4), random(4, 5)], [1, 1, 0, 1], 3)),
        ("call", lambda: ("convolve2d", [random(2, 5, 6), random(3, 3)], [1, 1], 2)),
    ],
)
def test_each_operator_passes_pytorchs_own_checks(operators, name, arguments):
    results = torch.library.opcheck(getattr(operators, name).default, arguments())
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.usefixtures("operators")
@pytest.mark.filterwarnings("error:Dynamo detected")
@pytest.mark.parametrize("compiled", [False, True])
def test_results_and_gradients_equal_pytorchs_at_any_size(compiled):
    options = {"fullgraph": True, "dynamic": True, "backend": "aot_eager"}
    model = torch.compile(Model(), **options) if compiled else Model()
    for inputs in map(inputs_of, (5, 9)):
        found, expected = model(*inputs), plain_model(*inputs)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, inputs) for y in (found, expected)))


@pytest.mark.usefixtures("operators")
def test_an_exported_program_has_the_operators_and_loads_again(tmp_path):
    inputs = tuple(each.detach() for each in inputs_of(5))
    torch.export.save(torch.export.export(Model(), inputs), tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2")
    assert all(f"swizgen.{name}" in str(program.graph) for name in ("permute", "call"))
    torch.testing.assert_close(program.module()(*inputs), plain_model(*inputs))


@pytest.mark.usefixtures("operators")
def test_autograd_notices_a_write_and_what_it_cannot_follow_is_refused():
    x, saved = random(4, 4), torch.ones(4, 4)
    loss = (x * saved).sum()
    ops.transpose(x.detach(), out=saved)
    assert torch.equal(saved, x.T)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
    with pytest.raises(InputError, match="not supported"):
        torch.vmap(ops.copy)(x)


def test_a_tensor_on_the_cpu_is_refused():
    with pytest.raises(InputError, match="must be on a GPU, and is on cpu"):
        ops.transpose(torch.ones(2, 2))


def test_the_private_functions_of_the_fast_path_are_there():
    # This one shares its argument parser with the one for CUDA.
    empty = torch._C._dynamo.guards._empty_strided_cpu((2, 3), (3, 1), torch.int8)
    assert (empty.shape, empty.stride(), empty.dtype) == ((2, 3), (3, 1), torch.int8)
    if torch.version.cuda:
        assert callable(torch._C._cuda_getDevice) and callable(torch._C._cuda_getCurrentRawStream)


ON_THE_HOST = """
#include <algorithm>
#include <bit>
#include <cmath>
#define __device__
#define __float_as_uint std::bit_cast<unsigned, float>
#define __uint_as_float std::bit_cast<float, unsigned>
using std::min;
%s
extern "C" void convert(const In* x, Out* out, int count) {
  std::transform(x, x + count, out, Convert{});
}
"""


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_fp8_is_rounded_and_overflows_as_in_this_pytorch(tmp_path, dtype):
    """This runs the code for GPUs before sm_89. Later ones have an instruction."""
    types = conversion_types(torch.float32, dtype, None)
    source = ON_THE_HOST % render_template("cuda/strided/convert.cu", types=types)
    x = (torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16).view(torch.float32)
    x = torch.cat([x, x.nextafter(2 * x), x.nextafter(0 * x), torch.tensor([465.0, 1000.0])])
    found, expected = torch.zeros_like(x, dtype=dtype), x.to(dtype)
    pointers = (ctypes.c_void_p(each.data_ptr()) for each in (x, found))
    load_cpp(tmp_path, source, "-std=c++20").convert(*pointers, len(x))
    assert torch.equal(found.view(torch.uint8), expected.view(torch.uint8))
