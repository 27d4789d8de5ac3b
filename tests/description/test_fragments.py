"""Each fragment preset makes the requests of a kernel that multiplies with it."""

import numpy as np
import pytest

import swizgen
from swizgen.description.reader import read_description
from swizgen.runtime.device import current_device
from tests.fragments import COLS, DEPTH, ROWS, SHAPES, SOURCE
from tests.traces import emulate, program

pytestmark = pytest.mark.xdist_group("fragments")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    (path := tmp_path_factory.mktemp("fragments") / "fragments.cu").write_text(SOURCE)
    try:
        return program(path)
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))


def traced(kernel, threads):
    """The distinct requests of more than a byte a lane, by array, from the array's start."""
    log, found = emulate(kernel, threads).log, {}
    for instruction, batches in log.batches.items():
        size = log.accesses[instruction].bytes
        for lanes in np.concatenate([batch[0] for batch in batches]) if size > 1 else ():
            array = max((x for x in kernel.arrays if x.start <= lanes[0]), key=lambda x: x.start)
            found.setdefault(array.name, set()).add((size, *(lanes - array.start).tolist()))
    return found


def described(dtype, tile, preset, axis=1):
    [requests] = read_description(dtype=dtype, tile=tile, access=preset, vector_axis=axis).requests
    addresses = requests.indices * requests.tile.dtype.bits // 8
    return {(requests.bytes, *lanes) for lanes in addresses.tolist()}


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_the_fragments_of_mma_are_those_that_are_traced(compiled, shape):
    preset = f"mma.m{shape.m}n8k{shape.k}"
    assert traced(compiled.load_kernel(shape.name), 32) == {
        "a": described(shape.dtype, (ROWS, DEPTH), f"{preset}.a"),
        "b": described(shape.dtype, (DEPTH, COLS), f"{preset}.b", axis=0),
        "c": described(shape.accumulator, (ROWS, COLS), f"{preset}.c"),
    }


def test_so_are_those_of_wgmma(compiled):
    assert traced(compiled.load_kernel("warpgroup"), 128) == {
        "a": described("f16", (64, 16), "wgmma.m64n32k16.a"),
        "c": described("f32", (64, 32), "wgmma.m64n32k16.d"),
    }


def multiply(compiled, name, threads, sides, dtype, accumulator):
    """Small integers make every type's product exact."""
    if current_device().arch.number != 90:
        pytest.skip("these are compiled for sm_90a")
    cupy, (m, n, k) = current_device().cupy, sides
    left, right = (np.random.default_rng(rows).integers(-8, 8, (rows, k)) for rows in (m, n))

    def upload(matrix):
        if dtype == "i4":
            return cupy.asarray((matrix[:, ::2] & 15 | matrix[:, 1::2] << 4).astype("i1"))
        return cupy.asarray(matrix.astype(f"{dtype[0]}{int(dtype[1:]) // 8}"))

    kernel = compiled.load_kernel(name)
    (module := cupy.cuda.Module()).load(kernel.cubin.content)
    out = cupy.full((m, n), 12345, f"{accumulator[0]}{int(accumulator[1:]) // 8}")
    module.get_function(name)((1,), (threads,), (upload(left), upload(right), out))
    assert np.array_equal(out.get(), left @ right.T)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_those_kernels_multiply(compiled, shape):
    multiply(compiled, shape.name, 32, (ROWS, COLS, DEPTH), shape.dtype, shape.accumulator)


@pytest.mark.gpu
def test_the_warpgroups_kernel_multiplies(compiled):
    multiply(compiled, "warpgroup", 128, (64, 32, 16), "f16", "f32")
