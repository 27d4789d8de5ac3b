"""Thread-value layouts, TiledCopys and fragments, held to CuTe's own headers."""

import random

import numpy as np
import pytest

import swizgen
from swizgen.description.reader import read_description
from tests.cute import NEEDS_CUTLASS, run_on_host

pytestmark = [NEEDS_CUTLASS, pytest.mark.xdist_group("cute_threads")]

SOURCE = r"""
#include <cute/tensor.hpp>
#include <cute/atom/copy_traits_sm100.hpp>
using namespace cute;

// Prints the copy, and then the row-major index of each thread's values on the shared side.
template <bool loads, int rows, int cols, class Copy> void show(Copy tiled) {
  using RowMajor = Layout<Shape<Int<rows>, Int<cols>>, Stride<Int<cols>, _1>>;
  auto tile = make_tensor(counting_iterator<int>(0), RowMajor{});
  print(tiled);
  printf("@");
  for (int thread = 0; thread < size(tiled); ++thread) {
    auto part = [&] {
      if constexpr (loads) return tiled.get_slice(thread).partition_S(tile);
      else return tiled.get_slice(thread).partition_D(tile);
    }();
    for (int i = 0; i < size(part); ++i) printf(" %d", int(part(i)));
    printf("\n");
  }
  printf("$");
}

template <class Op> void fragments() {
  using Traits = MMA_Traits<Op>;
  print(typename Traits::ALayout{}), printf("@"), print(typename Traits::BLayout{}), printf("@");
  print(typename Traits::CLayout{}), printf("$");
}
"""
TYPES = {"u8": "uint8_t", "f16": "half_t", "f32": "float"}
MMA = "make_tiled_mma(SM80_16x8x16_F16F16F16F16_TN{}, Layout<Shape<_2,_2>>{}, Tile<_32,_32,_16>{})"
PERMUTED = MMA.replace("Tile<_32,_32", "Tile<_32,Layout<Shape<_8,_2,_2>,Stride<_1,_16,_8>>")


def random_copy(seed):
    """The type, the op, the tile, the vectors' axis and width in elements, and the C++."""
    rng = random.Random(seed)
    dtype, axis = rng.choice(list(TYPES)), rng.randrange(2)
    size = rng.choice([4, 8, 16])
    vector = size * 8 // int(dtype[1:])
    inner, outer = rng.choice([(4, 8), (8, 8), (16, 4), (6, 16), (2, 32), (12, 8)])
    threads, values = [inner, outer], [vector * rng.choice([1, 2]), rng.choice([1, 2, 3])]
    if axis:
        threads, values = threads[::-1], values[::-1]
    shape = [t * v * rng.choice([1, 2]) for t, v in zip(threads, values, strict=True)]

    def layout(sides, by_rows):
        strides = [sides[1], 1] if by_rows else [1, sides[0]]
        return "Layout<Shape<Int<{}>,Int<{}>>,Stride<Int<{}>,Int<{}>>>{{}}".format(*sides, *strides)

    atom = f"Copy_Atom<UniversalCopy<uint_bit_t<{8 * size}>>, {TYPES[dtype]}>{{}}"
    code = f"make_tiled_copy({atom}, {layout(threads, rng.randrange(2))}, {layout(values, axis)})"
    return dtype, "st", shape, axis, vector, code


def matrix_copy(operand, atom, op, axis, mma=MMA):
    code = f"make_tiled_copy_{operand}(Copy_Atom<{atom}, half_t>{{}}, {mma})"
    return "f16", op, [64, 64], axis, 8, code


def byte_copy(name, op, lines):
    """The atom by itself, on columns of 16 bytes."""
    atom = f"Copy_Atom<{name}, uint8_t>"
    code = f"make_tiled_copy_impl({atom}{{}}, {atom}::ValLayoutRef{{}}, Shape<_16, _{lines}>{{}})"
    return "u8", op, [32, 64], 0, 16, code


COPIES = [
    *map(random_copy, range(12)),
    matrix_copy("A", "SM75_U32x4_LDSM_N", "ldmatrix.x4", 1),
    matrix_copy("A", "SM75_U32x1_LDSM_N", "ldmatrix.x1", 1),
    matrix_copy("B", "SM75_U32x2_LDSM_N", "ldmatrix.x2", 1, PERMUTED),
    matrix_copy("B", "SM75_U16x8_LDSM_T", "ldmatrix.x4.trans", 0),
    matrix_copy("C", "SM90_U32x4_STSM_N", "stmatrix.x4", 1),
    matrix_copy("C", "SM90_U16x4_STSM_T", "stmatrix.x2.trans", 0),
    byte_copy("SM100_U8x8_LDSM_T", "ldmatrix.m16n16.x1.trans.b8", 16),
    byte_copy("SM100_U8x16_LDSM_T", "ldmatrix.m16n16.x2.trans.b8", 32),
    byte_copy("SM100_U8x4_STSM_T", "stmatrix.m16n8.x1.trans.b8", 8),
    byte_copy("SM100_U8x16_STSM_T", "stmatrix.m16n8.x4.trans.b8", 32),
]
FRAGMENTS = {
    "SM80_16x8x16_F16F16F16F16_TN": ("f16", 16, 16),
    "SM80_16x8x8_F16F16F16F16_TN": ("f16", 16, 8),
    "SM80_16x8x8_F32TF32TF32F32_TN": ("f32", 16, 8),
    "SM80_16x8x4_F32TF32TF32F32_TN": ("f32", 16, 4),
    "SM80_8x8x4_F64F64F64F64_TN": ("f64", 8, 4),
    "SM90_16x8x4_F64F64F64F64_TN": ("f64", 16, 4),
    "SM90_16x8x8_F64F64F64F64_TN": ("f64", 16, 8),
    "SM90_16x8x16_F64F64F64F64_TN": ("f64", 16, 16),
    "SM80_8x8x16_S32S8S8S32_TN": ("i8", 8, 16),
    "SM80_16x8x16_S32S8S8S32_TN": ("i8", 16, 16),
    "SM80_16x8x32_S32S8S8S32_TN": ("i8", 16, 32),
    "SM80_8x8x32_S32S4S4S32_TN": ("i4", 8, 32),
    # CUTLASS 4.2's B for m16n8k32 of 4-bit integers reaches only 160 of its 256 elements.
    "SM80_16x8x64_S32S4S4S32_TN": ("i4", 16, 64),
}
WGMMA = "SM90_64x32x16_F32F16F16_RS<GMMA::Major::K, GMMA::Major::K>"


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    calls = [
        f"show<{str(op.startswith('ld')).lower()}, {shape[0]}, {shape[1]}>({code});"
        for _, op, shape, _, _, code in COPIES
    ]
    calls += [f"fragments<{op}>();" for op in (*FRAGMENTS, WGMMA)]
    output = run_on_host(
        tmp_path_factory.mktemp("copies"), f"{SOURCE}int main() {{ {''.join(calls)} }}"
    )
    parts = [part.split("@") for part in output.split("$")[:-1]]
    return dict(zip([*range(len(COPIES)), *FRAGMENTS, WGMMA], parts, strict=True))


def requests_of(**flags):
    """Each request's warp, and the row-major index of the element that each lane starts at."""
    described = read_description(**flags)
    [requests] = described.requests
    shape, lanes = described.tile.shape, requests.instruction.lanes
    starts = [[requests.tile.element(x) for x in each[:lanes]] for each in requests.indices]
    indices = np.ravel_multi_index(np.moveaxis(starts, -1, 0), shape)
    return requests, sorted(zip(requests.warps.tolist(), indices.tolist(), strict=True))


@pytest.mark.parametrize("number", range(len(COPIES)))
def test_a_printed_tiled_copy_gives_the_addresses_of_its_partitions(printed, number):
    (dtype, op, shape, axis, vector, _), (text, table) = COPIES[number], printed[number]
    starts = np.array([line.split() for line in table.splitlines()], int)[:, ::vector]
    access = {"op": op.partition(".")[0], "thread_layout": text}
    requests, found = requests_of(dtype=dtype, tile=shape, access=[access], vector_axis=axis)
    warps = enumerate(starts.reshape(-1, 32, starts.shape[1])[:, : requests.instruction.lanes])
    expected = sorted((warp, each) for warp, lanes in warps for each in lanes.T.tolist())
    assert (requests.instruction.name, requests.vector) == (op, vector)
    assert found == expected


@pytest.mark.parametrize("number", range(12))
def test_so_does_its_thread_value_layout_and_the_vectors_axis_follows_from_it(printed, number):
    (dtype, op, shape, axis, vector, _), (text, _) = COPIES[number], printed[number]
    tiler, values = (line.partition(":")[2].replace("_", "") for line in text.splitlines()[1:3])
    whole = {"op": op, "thread_layout": text}
    bare = {"op": op, "thread_layout": values, "thread_tile": tiler}
    flags = {"dtype": dtype, "tile": shape}
    size = vector * int(dtype[1:]) // 8
    expected = requests_of(**flags, access=[whole], vector_axis=axis)[1]
    assert requests_of(**flags, access=[bare | {"bytes": size}], vector_axis=axis)[1] == expected
    assert swizgen.solve(**flags, access=[whole]).accesses[0].bytes == size or vector == 1


@pytest.mark.parametrize("op", FRAGMENTS)
def test_each_fragment_is_that_of_cutes_atom(printed, op):
    (dtype, m, k), (a, b, c) = FRAGMENTS[op], printed[op]
    for operand, text, sides in ("a", a, (m, k)), ("b", b, (8, k)), ("c", c, (m, 8)):
        flags = {"dtype": "f32" if operand == "c" else dtype, "tile": sides}
        _, expected = requests_of(
            **flags,
            access=[{"op": "ld", "thread_layout": text, "bytes": width(flags["dtype"], operand)}],
        )
        if operand == "b":  # CuTe's B is N x K
            flags |= {"tile": sides[::-1], "vector_axis": 0}
            expected = [(w, [x % k * 8 + x // k for x in each]) for w, each in expected]
        preset = {"preset": f"mma.m{m}n8k{k}.{operand}"}
        assert requests_of(**flags, access=[preset])[1] == sorted(expected), operand


def width(dtype, operand):
    return 8 if operand == "c" or dtype == "f64" else 4


def test_so_are_those_of_wgmma(printed):
    a, _, d = printed[WGMMA]
    for operand, text, tile in ("a", a, "64x16"), ("d", d, "64x32"):
        flags = {"dtype": "f16", "tile": tile}
        _, expected = requests_of(**flags, access=[{"op": "ld", "thread_layout": text}])
        assert requests_of(**flags, access=f"wgmma.m64n32k16.{operand}")[1] == expected


@pytest.mark.parametrize("number", range(12))
def test_a_transposed_copy_takes_the_same_elements_of_the_transposed_tile(printed, number):
    (dtype, op, (rows, cols), axis, _, _), (text, _) = COPIES[number], printed[number]
    access = {"op": op, "thread_layout": text}
    _, plain = requests_of(dtype=dtype, tile=(rows, cols), access=[access], vector_axis=axis)
    expected = sorted((warp, [x % cols * rows + x // cols for x in each]) for warp, each in plain)
    turned = {"dtype": dtype, "tile": (cols, rows), "vector_axis": 1 - axis}
    for given in (access | {"transposed": True}, f"{op}:transposed={text}"):
        assert requests_of(**turned, access=[given])[1] == expected


def test_a_flag_gives_a_thread_layout_its_source_pitch():
    layout, tile = "((4,8),8):((64,1),8)", {"dtype": "f16", "tile": "8x32"}
    table = {"op": "cp.async", "thread_layout": layout, "source_pitch": 4096}
    flag, whole, packed = (
        swizgen.analyze(**tile, access=[each]).wavefronts
        for each in (
            f"cp.async:16:source_pitch=(2*2048)={layout}",
            table,
            table | {"source_pitch": 32},
        )
    )
    assert flag == whole > packed
    assert swizgen.analyze(**tile, access="fill:source_pitch=(16+16)").conflict_free


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        ({"preset": "rows", "transposed": True}, "of a thread_layout"),
        ({"op": "ld", "thread_layout": "(32,8):(8,1)", "transposed": "no"}, "true or false"),
        ("cp.async=Layout<Shape<_16,_8>,Stride<_8,_1>>", "types are not read"),
    ],
)
def test_what_is_no_thread_layout_is_refused_with_the_cause(access, cause):
    with pytest.raises(swizgen.InputError, match=cause):
        swizgen.analyze(dtype="f16", tile="8x32", access=[access])


@pytest.mark.parametrize(
    "number", [n for n, each in enumerate(COPIES) if each[0] == "f16" and "matrix" in each[1]]
)
def test_a_matrix_copy_across_the_rows_is_refused_and_not_given_another_atom(printed, number):
    (dtype, op, shape, axis, _, _), (text, _) = COPIES[number], printed[number]
    access = {"op": op.partition(".")[0], "thread_layout": text}
    for given in (access, access | {"bytes": 16}):
        with pytest.raises(swizgen.InputError, match="transposed = true"):
            requests_of(dtype=dtype, tile=shape, access=[given], vector_axis=1 - axis)


def test_transposed_is_refused_where_the_tiler_leaves_out_an_axis():
    access = {"op": "ld", "thread_layout": "(32,8):(8,1)", "transposed": True}
    flat = swizgen.analyze(dtype="f16", tile="32x64", access=[access | {"thread_tile": "16x16"}])
    deep = {"dtype": "f16", "tile": "1x32x64"}
    whole = swizgen.analyze(**deep, access=[access | {"thread_tile": "1x16x16"}])
    assert (whole.wavefronts, whole.ideal) == (flat.wavefronts, flat.ideal)
    with pytest.raises(swizgen.InputError, match="covers the first axes"):
        swizgen.analyze(**deep, access=[access | {"thread_tile": "16x16"}])
