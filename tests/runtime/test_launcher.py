import numpy as np
import pytest

import swizgen
from swizgen import generated, ops
from swizgen.generated import transpose_f32
from swizgen.validation.kernels import BITS_DTYPES, random_bytes
from swizgen.validation.launchers import import_emitted
from tests.support import python

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("dtype", "size"), [("u8", 1), ("f16", 2), ("bf16", 2), ("f32", 4), ("f64", 8), ("c128", 16)]
)
def test_standard_kernels_equal_numpy_on_random_shapes(cupy, dtype, size):
    kernel = getattr(swizgen.generated, f"transpose_{dtype}").transpose
    rng = np.random.default_rng(size)
    for m, n in rng.integers(1, 60, (40, 2)) * rng.choice([1, 7, 16], (40, 1)):
        x = random_bytes(m * n * size).view(BITS_DTYPES[size]).reshape(m, n)
        assert kernel(cupy.asarray(x)).get().tobytes() == x.T.tobytes(), (m, n)


@pytest.mark.parametrize(
    ("dtype", "design", "shape", "entry"),
    [
        ("u8", "vector", (65664, 65792), "vectors"),
        ("f32", "vector", (46368, 46400), "vectors"),
        ("f32", "vector", (64, 64 * 65539), "vectors"),
        ("u8", "vector", (65537, 65539), "unaligned_0"),
        ("f32", "vector", (46344, 46348), "unaligned_1"),
        ("u8", "vector", (1, 2**31 + 5), "few_rows_0"),
        ("u8", "vector", (3, 2**31 + 6), "few_rows_0"),
        ("u8", "vector", (2**31 + 5, 1), "few_columns_0"),
        ("u8", "vector", (2**31 + 6, 3), "few_columns_0"),
        ("u8", "classic", (65537, 65539), "elements"),
    ],
)
def test_matrices_past_2_to_the_31_elements_or_65535_tiles(
    cupy, tmp_path, dtype, design, shape, entry
):
    carrier = np.dtype("uint8" if dtype == "u8" else "uint32")
    count = shape[0] * shape[1]
    if cupy.cuda.Device().mem_info[0] < 4 * count * carrier.itemsize:
        pytest.skip("the GPU has too little memory")
    # Random data with an odd period, so that no power-of-two slip in an index goes unseen.
    period = cupy.asarray(random_bytes(1_000_003 * carrier.itemsize).view(carrier))
    x = cupy.tile(period, count // len(period) + 1)[:count].reshape(shape)
    out = cupy.empty(shape[::-1], carrier)
    cupy.invert(x.T, out=out)
    paths = swizgen.emit(
        kernel="transpose", dtype=dtype, design=design, name="k", out=tmp_path
    ).files
    with import_emitted("k", {path.name: path.read_text() for path in paths}) as launcher:
        launcher.transpose(x, out=out)
    assert cupy.array_equal(out, x.T)
    assert launcher.launches(m=shape[0], n=shape[1])[0][0] == entry


@pytest.mark.parametrize(("entry", "m", "n"), [("vectors", 200, 132), ("elements", 201, 133)])
def test_a_program_that_launches_an_entry_itself_still_can(cupy, entry, m, n):
    kernel = cupy.RawKernel(transpose_f32.source(), f"transpose_f32_{entry}", ("--std=c++17",))
    x = cupy.random.rand(m, n, dtype="float32")
    out = -x.T.copy()
    kernel((-(-m // 64), -(-n // 64)), (256,), (x, out, np.int64(m), np.int64(n)))
    assert cupy.array_equal(out, x.T)


def test_it_runs_on_the_current_stream(cupy):
    x = cupy.arange(64 * 128, dtype="float32").reshape(64, 128)
    out = transpose_f32.transpose(x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()  # records only what is sent to this stream
        transpose_f32.transpose(x, out=out)
        graph = stream.end_capture()
        x += 1
        graph.launch()
        assert cupy.array_equal(out, x.T)


def test_arrays_that_it_cannot_take_get_a_clear_error(cupy):
    x = cupy.zeros((8, 4), "float32")
    misaligned = cupy.ndarray((2, 2), "float32", x.data + 2)
    for arguments, error, message in [
        ((x.get(),), TypeError, "CuPy array or a CUDA tensor, not numpy.ndarray"),
        ((x.astype("float64"),), TypeError, "4-byte types"),
        ((x[0],), ValueError, "has 1 axes, and must have 2"),
        ((x[:, :2],), ValueError, "C-contiguous"),
        ((misaligned,), ValueError, "multiple of 4 bytes"),
        ((x, x.copy()), ValueError, r"shape \(4, 8\)"),
        ((x, cupy.zeros((4, 8), "int32")), TypeError, "must be float32"),
        ((x[:4], x[3:7]), ValueError, "overlaps"),
    ]:
        with pytest.raises(error, match=message):
            transpose_f32.transpose(*arguments)


def test_an_emitted_launcher_runs_without_swizgen(tmp_path):
    swizgen.emit(kernel="transpose", dtype="f16", out=tmp_path)
    code = """
import sys; sys.modules["swizgen"] = None
import cupy, transpose_f16
print(transpose_f16.transpose(cupy.arange(6, dtype="float16").reshape(2, 3)).tolist())
"""
    assert python("-c", code, cwd=tmp_path) == "[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]\n"


def test_a_launcher_takes_tensors_with_no_cupy(torch, tmp_path):
    swizgen.emit(kernel="transpose", dtype="f16", out=tmp_path)
    code = """
import sys; sys.modules["swizgen"] = sys.modules["cupy"] = None
import torch, transpose_f16
print(transpose_f16.transpose(torch.arange(6).cuda().bfloat16().reshape(2, 3)).tolist())
"""
    assert python("-c", code, cwd=tmp_path) == "[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]\n"


def test_every_family_gives_tensors_the_bits_that_ops_does_even_subnormals(torch):
    a, b, w = (torch.randn(shape, device="cuda") for shape in ((131, 70), (70, 99), (3, 3)))
    a *= 1e-40
    bf16 = (a * 1e20).bfloat16(), (b * 1e-19).bfloat16()
    for found, expected in [
        (transpose_f32.transpose(a), ops.transpose(a)),
        (generated.matmul_f32.matmul(a, b), ops.matmul(a, b)),
        (generated.matmul_bf16.matmul(*bf16), ops.matmul(*bf16)),
        (generated.convolve2d_3x3.convolve2d(a, w), ops.convolve2d(a, w)),
        (generated.sum_f32.sum(a), ops.sum(a)),
    ]:
        assert torch.equal(found, expected) and 0 < found.double().abs().max() < 1e-36


def test_tensors_go_on_pytorchs_stream_and_into_its_graphs(torch):
    x = torch.randn(999, 1001, device="cuda")
    transpose_f32.transpose(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # records only its own stream
        out = transpose_f32.transpose(x)
    x += 1
    graph.replay()
    assert torch.equal(out, x.T)


@pytest.mark.parametrize("shape", [(2048, 1024), (2047, 1025), (500_000, 3), (4096, 8192)])
@pytest.mark.parametrize("transpose", [transpose_f32.transpose, ops.transpose])
def test_launches_that_overlap_still_see_each_others_results(torch, transpose, shape):
    x = torch.randn(shape, device="cuda")
    start, out = x.clone(), transpose(x)
    transpose(out, out=x)

    def chain():
        for _ in range(20):
            x.neg_()
            for _ in range(3):
                transpose(x, out=out)
                transpose(out, out=x)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        chain()
    for each in (chain, graph.replay):
        each()
        assert torch.equal(x, start) and torch.equal(out, start.T)


def test_tensors_that_it_cannot_take_get_a_clear_error(torch, cupy):
    x = torch.zeros(8, 4, device="cuda")
    for arguments, error, message in [
        ((x.cpu(),), TypeError, "must be on a GPU"),
        ((x.T,), ValueError, r"Use x.contiguous\(\)"),
        ((x.clone().requires_grad_(),), ValueError, "records none"),
        ((x._neg_view(),), ValueError, "lazy view"),
        ((x, cupy.zeros((4, 8), "float32")), TypeError, "must be a CUDA tensor"),
    ]:
        with pytest.raises(error, match=message):
            transpose_f32.transpose(*arguments)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(ValueError, match="forward-mode"):
        transpose_f32.transpose(forward.make_dual(x, x))
