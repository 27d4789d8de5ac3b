"""Triton's layouts, held to Triton's own linear layouts."""

import random

import numpy as np
import pytest

import swizgen
from swizgen.layout.triton_threads import read_distributed

pytest.importorskip("triton", "3.6", reason="Triton is not installed")

from triton._C.libtriton import gluon_ir, ir
from triton.experimental.gluon import language as gl

from tests import distributed


@pytest.fixture(scope="module")
def builder():
    ir.load_dialects(context := ir.context())
    try:
        yield gluon_ir.GluonOpBuilder(context)
    except TypeError:  # later versions take the architecture
        yield gluon_ir.GluonOpBuilder(context, "sm90")


def as_ir(builder, layout, shape):
    """The attribute as Triton prints it."""
    kind = str(builder.get_distributed_ty(builder.get_float_ty(), shape, layout._to_ir(builder)))
    return kind.partition(", ")[2].removesuffix(">")


@pytest.mark.parametrize("seed", range(6))
def test_each_thread_holds_the_values_that_triton_gives_it_in_the_same_order(builder, seed):
    rng = random.Random(seed)
    for _ in range(100):
        rank = rng.choice([1, 2, 2, 2, 3, 4])
        shape = distributed.split(rng, 2 ** rng.randrange(2, 14), rank)
        layout = distributed.random_layout(rng, shape, rng.choice([1, 2, 4, 8]))
        expected = distributed.coordinates_in_triton(builder, layout, shape)
        for text in (repr(layout), as_ir(builder, layout, shape)):
            found = read_distributed(text, shape, {}, {}).coordinates
            assert np.array_equal(found, expected), (text, shape)


def offsets_in_triton(builder, layout, shape):
    pytest.importorskip("triton", "3.7", reason="3.6 aborts when it converts a shared layout")
    bases = builder.to_linear_layout(layout._to_ir(builder), shape).offset_bases
    elements = distributed.span(bases, len(shape))
    offsets = np.full(shape, len(elements))
    np.minimum.at(offsets, tuple(elements.T), np.arange(len(elements)))  # a gap repeats elements
    return offsets


def test_shared_layouts_of_any_rank_are_read_and_written_as_triton_has_them(builder):
    rng = random.Random(0)
    for _ in range(40):
        rank = rng.randrange(2, 6)
        shape = [*distributed.split(rng, 2 ** rng.randrange(4), rank - 2 or 1), 8, 64][-rank:]
        phases = gl.SwizzledSharedLayout(
            *rng.choices([1, 2, 4], k=3), rng.sample(range(rank), rank)
        )
        layout = rng.choice([phases, gl.NVMMASharedLayout(rng.choice([0, 32, 64, 128]), 16, rank)])
        expected = offsets_in_triton(builder, layout, shape)
        analysis = swizgen.analyze(dtype="f16", tile=shape, layout=layout, access="rows")
        assert np.array_equal(analysis.layout.offsets(), expected), layout
        for each in analysis.proof.equivalents.gluon:
            if "Padded" not in each.kind:
                again = getattr(gl, each.kind)(**each.arguments)
                assert np.array_equal(offsets_in_triton(builder, again, shape), expected), again


@pytest.mark.parametrize(("order", "same"), [([1, 0], "pad:8"), ([0, 1], "(64,64):(1,72)")])
def test_a_padded_layout_is_read_as_an_object(order, same):
    layout = gl.constexpr(gl.PaddedSharedLayout.with_identity_for([[64, 8]], [64, 64], order))
    assert swizgen.prove(dtype=gl.float8e4nv, tile="64x64", layout=layout, against=same)


@pytest.mark.parametrize("transposed", [False, True])
def test_padded_fp4_has_each_16_elements_where_triton_has_their_8_bytes(builder, transposed):
    layout = gl.NVMMASharedLayout(128, 8, transposed=transposed, fp4_padded=True)
    turn = np.transpose if transposed else np.asarray
    pairs = turn(offsets_in_triton(builder, layout, [128, 32] if transposed else [32, 128]))
    tile = "256x32" if transposed else "32x256"
    proof = swizgen.prove(dtype="f4e2m1_padded", tile=tile, layout=layout, access="tma,tcgen05")
    assert proof and np.array_equal(turn(proof.layout.offsets())[:, ::16], pairs[:, ::8])
    assert proof.tensor_map.data_type == "CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B"


# In seed 1 the compiler keeps some values in registers, as docs/reference/arrays.md allows.
@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5])
def test_the_counts_from_the_ir_are_those_of_the_compiled_kernel(tmp_path, seed, nvrtc):
    from_ir, traced = distributed.count_both_ways(distributed.random_copy(seed), tmp_path)
    assert from_ir == traced


@pytest.mark.parametrize(
    ("index", "phases", "ops"),
    [(0, 2, "stmatrix.x4 ldmatrix.x4"), (1, 8, "stmatrix.x4 ldmatrix.x4.trans")],
)
def test_matrix_instructions_are_expected_where_triton_uses_them(
    tmp_path, index, phases, ops, nvrtc
):
    mma = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
    layouts = mma, gl.SwizzledSharedLayout(8, 1, phases, [1, 0]), gl.DotOperandLayout(index, mma, 2)
    kernel = distributed.compile_copy("fp16", [64, 64], layouts, warps=4)
    from_ir, traced = distributed.count_both_ways(kernel, tmp_path)
    [tile] = swizgen.analyze(tmp_path / "kernel.ttgir").arrays
    assert from_ir == traced and [each.op for each in tile.accesses] == ops.split()


def test_the_layout_that_is_solved_from_the_ir_has_its_count_when_compiled(tmp_path, nvrtc):
    rows = gl.BlockedLayout([1, 4], [4, 8], [1, 1], [1, 0])
    columns = gl.BlockedLayout([1, 1], [32, 1], [1, 1], [0, 1])
    plain = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    kernel = distributed.compile_copy("fp32", [32, 32], (rows, plain, columns), warps=1)
    before = distributed.count_both_ways(kernel, tmp_path)[1].total()
    [tile] = swizgen.solve(tmp_path / "kernel.ttgir").arrays
    solved = getattr(gl, tile.proof.gluon.kind)(**tile.proof.gluon.arguments)
    kernel = distributed.compile_copy("fp32", [32, 32], (rows, solved, columns), warps=1)
    after = distributed.count_both_ways(kernel, tmp_path)[1].total()
    assert (tile.given.wavefronts, tile.wavefronts) == (before, after) and after < before
