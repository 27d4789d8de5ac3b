import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from swizgen import InputError, ops
from swizgen.validation.kernels import random_bytes
from tests.support import ROOT, run, tool
from tests.views import check_random_move, on_device, random_shape, random_view

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_strides_offsets_and_types_equal_numpy_bit_for_bit(cupy, seed):
    rng = np.random.default_rng(seed)
    for _ in range(400):
        check_random_move(cupy, rng, ops.permute)


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [
        ("float32", "float16", None),
        ("uint8", "float32", 1 / 255),
        ("float16", "float16", 0.1),
        ("float64", "int8", 0.7),
        ("int16", "complex128", 3),
        ("float16", "bool", None),
    ],
)
def test_conversions_on_random_views_equal_cupys_own_steps(cupy, source, target, scale):
    rng = np.random.default_rng(0)
    for _ in range(80):
        shape = random_shape(rng)
        axes = tuple(map(int, rng.permutation(len(shape))))
        view = random_view(rng, shape, np.dtype(source).itemsize, repeats=True)
        values = rng.uniform(0, 120, view.length // np.dtype(source).itemsize).astype(source)
        _, x = on_device(cupy, view, values.view(np.uint8), source)
        if scale is None:
            expected = x.astype(target)
        else:
            expected = (x * scale).astype(target) if target == "int8" else x.astype(target) * scale
        found = ops.permute(x, axes, dtype=target, scale=scale)
        assert found.get().tobytes() == expected.get().transpose(axes).tobytes(), (view, axes)


def check_dense_copies(cupy, source, target):
    """Random views are seldom aligned, and these are the designs that need it."""
    shapes = [(3, 96, 160), (1, 4128, 2080), *((2, 1056, c) for c in (2, 3, 4))]
    for shape in shapes + [(batch, cols, rows) for batch, rows, cols in shapes[2:]]:
        x = np.random.default_rng(0).uniform(0, 120, shape).astype(source)
        found = ops.transpose(cupy.asarray(x), dtype=target)
        assert found.get().tobytes() == x.swapaxes(1, 2).astype(target).tobytes(), shape


@pytest.mark.parametrize("target", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("source", ["uint8", "float16", "float32", "float64"])
def test_aligned_matrices_and_few_channels_equal_numpy_between_any_sizes(cupy, source, target):
    check_dense_copies(cupy, source, target)


@pytest.mark.parametrize("check", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean_on_arrays_that_fill_their_allocations(check):
    code = f"""
import cupy, numpy
from swizgen import ops
from tests.ops.test_cupy import check_dense_copies
from tests.views import check_random_move
cupy.cuda.set_allocator(None)  # each buffer is an allocation of exactly its size
rng = numpy.random.default_rng(0)
for _ in range({400 if check == "memcheck" else 60}):
    check_random_move(cupy, rng, ops.permute, guard=0)
check_dense_copies(cupy, "uint8", "float16")
print("moved")
"""
    command = tool("compute-sanitizer"), "--tool", check, "--error-exitcode=1"
    output = run(*command, "--report-api-errors=no", sys.executable, "-c", code, cwd=ROOT)
    assert "moved" in output and (": 0 errors" in output or ": 0 hazards" in output)


@pytest.mark.parametrize(
    ("shape", "axes", "step"),
    [
        ((65568, 65600), (1, 0), 1),
        ((65537, 65539), (1, 0), 1),
        ((2**31 + 5, 2), (1, 0), 1),
        ((2, 2**31 + 5), (1, 0), 1),
        ((8193, 4100, 128), (1, 0, 2), 1),
        ((2**32 + 7,), (0,), 1),
        ((2**32 + 7,), (0,), -1),
    ],
)
def test_arrays_past_2_to_the_32_elements(cupy, shape, axes, step):
    count = int(np.prod(shape))
    if cupy.cuda.Device().mem_info[0] < 5 * count:
        pytest.skip("the GPU has too little memory")
    # Random data with an odd period, so that no power-of-two slip in an index goes unseen.
    period = cupy.asarray(random_bytes(1_000_003))
    x = cupy.tile(period, count // len(period) + 1)[:count].reshape(shape)[::step]
    out = cupy.invert(x.transpose(axes), out=cupy.empty([shape[a] for a in axes], "uint8"))
    assert cupy.array_equal(ops.permute(x, axes, out), x.transpose(axes))


def test_a_double_is_rounded_to_fp16_once_as_in_cupy(cupy):
    x = cupy.array([1 + 2**-11 + 2**-40])
    assert ops.copy(x, dtype="float16").item() == x.astype("float16").item() == 1 + 2**-10


def test_the_three_functions_return_new_contiguous_arrays(cupy):
    x = cupy.arange(24, dtype="float32").reshape(2, 3, 4)
    for found, expected in [
        (ops.transpose(x), x.swapaxes(1, 2)),
        (ops.permute(x, [-1, 0, 1]), x.transpose(2, 0, 1)),
        (ops.copy(x[:, ::2]), x[:, ::2]),
        (ops.copy(x[1, 2, 3]), x[1, 2, 3]),
        (ops.transpose(x[:0]), x[:0].swapaxes(1, 2)),
    ]:
        assert found.flags.c_contiguous and found.base is None
        assert (found.dtype, found.shape) == (x.dtype, expected.shape)
        assert cupy.array_equal(found, expected)


def test_it_takes_no_memory_beyond_its_output(cupy):
    x, pool = cupy.ones((1001, 513), "float32")[1:], cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        out = ops.transpose(x, dtype="float16")
    assert pool.total_bytes() == -(-out.nbytes // 512) * 512


def test_even_a_first_call_is_captured_from_the_current_stream(cupy):
    x = cupy.arange(65 * 129, dtype="int32").reshape(65, 129)
    out = cupy.zeros((129, 65), "uint16")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()  # fails on any synchronisation, and records only this stream
        ops.transpose(x, out=out, dtype="uint16")
        graph = stream.end_capture()
        x += 1
        graph.launch()
        assert cupy.array_equal(out, x.T)


def test_new_threads_may_all_make_the_first_call(cupy):
    xs = [cupy.arange(n * 77, dtype="int16").reshape(n, 77) for n in range(101, 117, 2)]
    outs, start = [cupy.zeros(x.T.shape, "float64") for x in xs], threading.Barrier(len(xs))

    def call(x, out):
        start.wait()
        ops.transpose(x, out=out, dtype="float64")

    with ThreadPoolExecutor(len(xs)) as pool:
        list(pool.map(call, xs, outs))
    assert all(cupy.array_equal(out, x.T) for x, out in zip(xs, outs, strict=True))


def test_interleaved_arrays_that_share_no_element_are_taken(cupy):
    both = cupy.arange(64 * 128, dtype="int32").reshape(64, 128)
    expected = both[:, :64].T.copy()
    assert cupy.array_equal(ops.transpose(both[:, :64], out=both[:, 64:]), expected)


def test_what_it_cannot_take_gets_a_clear_error_and_changes_nothing(cupy):
    x = cupy.arange(32, dtype="float32").reshape(8, 4)
    misaligned = cupy.ndarray((2, 2), "float32", x.data + 2)
    for arguments, keywords, message in [
        ((x[0],), {}, "two dimensions or more"),
        ((x, x.copy()), {}, r"shape \(4, 8\), not \(8, 4\)"),
        ((x, cupy.zeros((4, 8), "int32")), {}, "dtype float32, not int32"),
        ((x, np.zeros((4, 8), "float32")), {}, "out must be a CuPy array"),
        ((x[:4], x[3:7]), {}, "overlaps"),
        ((x, cupy.broadcast_to(cupy.zeros(8, "float32"), (4, 8))), {}, "share memory"),
        ((x,), {"dtype": "flaot"}, "dtype must be"),
        ((x,), {"dtype": ("f4", -1)}, "dtype must be"),
        ((x,), {"scale": 10**400}, "too large"),
        ((x,), {"scale": x[0, 0]}, "real number on the host"),
        ((misaligned,), {"dtype": "float16"}, "multiples of their size"),
    ]:
        with pytest.raises(InputError, match=message):
            ops.transpose(*arguments, **keywords)
    for axes in [(0,), (0, 0), (0, 2), (-3, 0), (0.0, 1), None, {0, 1}]:
        with pytest.raises(InputError, match="each of x's 2 axes once"):
            ops.permute(x, axes)
    assert x.ravel().tolist() == list(range(32))
