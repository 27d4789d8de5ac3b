"""These test the layouts that CuTe, Gluon and CuTe DSL apply, and Numba's indices."""

import runpy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import swizgen
from tests.fix.support import KERNELS, copy_kernel
from tests.support import tool

POINTERS = {"src": "*fp32", "dst": "*fp32"}
PLAIN = "SwizzledSharedLayout(1, 1, 1, [1, 0])"


def require(module):
    if not (spec := find_spec(module)):
        pytest.skip(f"{module} is not installed")
    return Path(spec.origin).parent


@pytest.mark.xdist_group("cute")
def test_a_cute_swizzle_is_replaced_where_it_is_written():
    tool("nvcc")  # for NVRTC, CuTe 4.2 and recent libcu++ declare std::tuple_size differently
    options = {
        "block": 128,
        "arch": "sm_80",
        "include": require("cutlass_library") / "source/include",
    }
    source = (path := copy_kernel("cute_swizzle.cu")).read_text()
    [array] = swizgen.trace(path, solve=True, **options).arrays
    assert array.paste is None and "CuTe" in array.obstacle
    fix = swizgen.fix(path, write=True, no_gpu=True, **options)
    assert path.read_text() == source.replace("3,2,3", "2,3,2")
    assert (fix.before, fix.after) == (128 + 512, 128 + 256)


def test_a_gluon_layout_that_is_an_argument_gets_a_new_value():
    require("triton")
    path, args = KERNELS / "gluon_transpose.py", POINTERS | {"L": PLAIN}
    assert swizgen.trace(path, args=args, solve=True).arrays[0].paste is None
    fix = swizgen.fix(path, args=args)
    assert fix.arguments == {"L": "SwizzledSharedLayout(1, 1, 32, [1, 0])"}
    assert (fix.before, fix.after, fix.patch, fix.passed) == (4224, 256, "", True)
    assert fix.gpu is None or fix.gpu.identical


FLIP = """from triton.experimental import gluon
from triton.experimental.gluon import language as gl

@gluon.jit
def flip(src, dst):
    A: gl.constexpr = gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0])
    B: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
    tile = gl.allocate_shared_memory(gl.float32, [64, 64], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    rows, cols = gl.arange(0, 64, gl.SliceLayout(1, A)), gl.arange(0, 64, gl.SliceLayout(0, A))
    tile.store(gl.load(src + rows[:, None] * 64 + cols[None, :]))
    rows, cols = gl.arange(0, 64, gl.SliceLayout(1, B)), gl.arange(0, 64, gl.SliceLayout(0, B))
    gl.store(dst + cols[None, :] * 64 + rows[:, None], tile.load(B))
"""


def test_conflicts_that_need_another_order_are_referred_to_solve():
    require("triton")
    (path := Path("k.py")).write_text(FLIP)
    for _ in ("with a patch", "with none"):
        fix = swizgen.fix(path, args=POINTERS, write=True, no_gpu=True)
        assert fix.after > fix.ideal and "`order` is kept" in fix.arrays[0].obstacles[-1]
    assert not fix.patch


def test_a_gluon_function_is_taken_with_its_layout_as_an_object():
    require("triton")
    kernel = runpy.run_path(KERNELS / "gluon_transpose.py")
    layout = kernel["gl"].SwizzledSharedLayout(1, 1, 1, [1, 0])
    fix = swizgen.fix(kernel["k"], args=["*fp32", "*fp32", layout], no_gpu=True)
    assert (fix.after, *fix.arguments.values()) == (256, "SwizzledSharedLayout(1, 1, 32, [1, 0])")


def test_a_gluon_layout_in_the_file_is_patched():
    require("triton")
    literal = "gl.SwizzledSharedLayout(vec=1, per_phase=1, max_phase=1, order=[1, 0])"
    source = (KERNELS / "gluon_transpose.py").read_text().replace(", L: gl.constexpr", "")
    source = "\ufeff" + source.replace("[64, 64], L)", f"[64, 64], {literal})  # größe")
    (path := Path("k.py")).write_text(source, "utf-8", newline="\r\n")
    fix = swizgen.fix(path, args=POINTERS, write=True, no_gpu=True)
    assert path.read_text("utf-8") == source.replace("max_phase=1", "max_phase=32")
    assert fix.after == 256 and b"\r\n" in path.read_bytes()


NUMBA = """\
from numba import cuda, float32, void

TILE = 32


def transpose(src, dst):
    tile = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    tile[y, x] = src[y * 32 + x]
    cuda.syncthreads()
    dst[y * 32 + x] = tile[x, y]


ptx, _ = cuda.compile_ptx(transpose, void(float32[::1], float32[::1]), cc=(9, 0), lineinfo=True)
"""


def test_a_numba_array_gets_a_swizzle_on_each_index():
    require("numba_cuda")
    try:
        import_module("numba.cuda.np.arrayobj")
    except AttributeError as error:
        pytest.skip(f"this Numba does not work with this NumPy: {error}")
    (path := Path("k.py")).write_text(NUMBA)
    fix = swizgen.fix(path, block=(32, 32), write=True, no_gpu=True)
    expected = NUMBA.replace("[y, x]", "[y, x ^ (y & 31)]").replace("[x, y]", "[x, y ^ (x & 31)]")
    assert (path.read_text(), fix.before, fix.arrays[0].after) == (expected, 1056, 64)
    path.write_text(NUMBA.replace("tile[x, y]", "tile[x, :][y]"))
    [array] = swizgen.fix(path, block=(32, 32), no_gpu=True).arrays
    assert "k.py:11 uses it other than one element at a time" in array.obstacles[0]


DSL = """\
import cutlass
from cutlass import cute
from cutlass.cute.runtime import make_ptr


@cute.kernel
def kernel(src: cute.Tensor, dst: cute.Tensor):
    x, y, _ = cute.arch.thread_idx()
    layout = cute.make_composed_layout(cute.make_swizzle(2, 0, 5), 0, src.layout)
    tile = cutlass.utils.SmemAllocator().allocate_tensor(cutlass.Float32, layout, 16)
    tile[y, x] = src[y, x]
    cute.arch.sync_threads()
    dst[y, x] = tile[x, y]


@cute.jit
def launch(a: cute.Pointer, b: cute.Pointer):
    tensors = [cute.make_tensor(x, cute.make_layout((32, 32), stride=(32, 1))) for x in (a, b)]
    kernel(*tensors).launch(grid=(1, 1, 1), block=(32, 32, 1))


p = make_ptr(cutlass.Float32, 0, cute.AddressSpace.gmem, assumed_align=16)
compiled = cute.compile(launch, p, p, options="--gpu-arch sm_90a --keep-ptx --generate-line-info")
"""


def test_a_swizzle_of_cute_dsl_is_replaced():
    require("cutlass.cute" if find_spec("cutlass") else "cutlass")
    (path := Path("k.py")).write_text(DSL)
    fix = swizgen.fix(path, write=True, no_gpu=True)
    assert (path.read_text(), fix.after) == (DSL.replace("(2, 0, 5)", "(5, 0, 5)"), 64)
