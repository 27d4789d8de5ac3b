"""Each kernel in generated/ does to shared memory what its planner declared."""

from collections import Counter

import pytest

import swizgen
from swizgen.description.reader import read_description
from swizgen.kernels import DESIGNS
from swizgen.kernels.plan import load_family
from swizgen.trace.build import Options
from swizgen.trace.program import load_program
from tests.traces import trace_launch

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("own kernels")]

# Two cuts with a halo, one cut, a sheet, a block that has the array's end, and many short axes.
GATHERS = [
    "u8 3x481x735 0,2,1",
    "u8 5x3x97x61 0,2,3,1",
    "f32 19x23x29x31 3,2,1,0",
    "u8 37x41 1,0",
    "f16 3x5x7x3x5x7x9x11 0,7,5,3,1,6,4,2",
]
BUILDS = {
    f"{family.name}_{design or dtype}": {"kernel": family.name, "dtype": dtype, "design": design}
    for family in map(load_family, DESIGNS)
    for dtype, design in family.standard
} | {
    "classic": {"kernel": "transpose", "dtype": "f16", "design": "classic", "layout": "row-major"},
    "permute": {"kernel": "permute", "dtype": "u8", "design": "tile", "layout": "row-major"},
    **{
        f"gather_{number}": {"kernel": "permute", "design": "gather"}
        | dict(zip(("dtype", "size", "axes"), flags.split(), strict=True))
        for number, flags in enumerate(GATHERS)
    },
}
TENSOR_CORE_MATMULS = ["matmul_f16", "matmul_bf16"]
ENTRIES = [
    "vectors",
    "elements",
    "kernel",
    "unaligned_0",
    "unaligned_1",
    "multiply_101",
    "convolve_1",
    "add_elements",
    "mma_128x128_101",
    "wgmma_128x256_paired_10",
    "wgmma_swapped_128x64_10",
    "simt_32x32_10",
    "simt_16x128_01",
    "simt_128x32_11",
]
PLAIN = {"m": 128, "n": 128, "bias": 0, "relu": 0, "out": 4096}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Compile them all as one file, since most of the time goes in starting the tools."""
    folder = tmp_path_factory.mktemp("own")
    emitted = {name: swizgen.emit(**flags, name=name, out=folder) for name, flags in BUILDS.items()}
    (folder / "all.cu").write_text("".join(f'#include "{name}.cu"\n' for name in BUILDS))
    only = {f"SWIZGEN_ONLY{end}": "1" for end in ("", *(f"_{entry}" for entry in ENTRIES))}
    return load_program(folder / "all.cu", Options(defines=only)), emitted


def costs(accesses):
    found = Counter()
    for each in accesses:
        found.update(
            {(each.op, each.bytes, key): getattr(each, key) for key in ("wavefronts", "ideal")}
        )
    return +found


def threads_of(name):
    flags = BUILDS[name]
    description = read_description(**{key: flags.get(key) for key in ("dtype", "size", "axes")})
    return load_family(flags["kernel"]).plan(description, flags["design"]).description.threads


@pytest.mark.parametrize("name", [name for name in BUILDS if name not in TENSOR_CORE_MATMULS])
def test_one_block_takes_the_planned_wavefronts(built, name):
    program, emitted = built
    entry, args = {
        "transpose": ("elements" if name == "classic" else "vectors", {"m": 4096, "n": 4096}),
        "permute": ("kernel", {"in": 4096, "out": 2**30}),
        "matmul": ("multiply_101", {"k": 8}),
        "convolve2d": ("convolve_1", {"height": 4096, "width": 4096}),
        "sum": ("add_elements", {}),
    }[BUILDS[name]["kernel"]]
    trace = trace_launch(
        program.load_kernel(f"{name}_{entry}"), {"block": threads_of(name), "args": args}
    )
    assert costs(trace.accesses) == costs(emitted[name].accesses)


@pytest.mark.parametrize("n", [8194, 8192])
def test_an_unaligned_transpose_of_even_rows_needs_its_swizzle(built, n):
    numbers = {"m": 8191, "n": n, "x_skew": 0, "out_skew": 0}
    [(spec, launch)] = (
        load_family("transpose")
        .plan(read_description(dtype="f32"), None)
        .call.select_launches(numbers)
    )
    args = {"in": 4096, "out": 2**30} | dict(zip(spec.arguments, launch.arguments[2:], strict=True))
    plain, swizzled = (
        trace_launch(
            built[0].load_kernel(f"transpose_f32_unaligned_{k}"),
            {"block": spec.block, "args": args},
        )
        for k in (0, 1)
    )
    key = "ld", 4, "wavefronts"
    assert launch.entry == "unaligned_1"
    assert costs(plain.accesses)[key] > 1.9 * costs(swizzled.accesses)[key]


@pytest.mark.parametrize("name", TENSOR_CORE_MATMULS)
def test_each_slice_and_each_result_of_the_portable_matmul_takes_the_planned_wavefronts(
    built, name
):
    program, emitted = built
    kernel = program.load_kernel(f"{name}_mma_128x128_101")
    one, two = (
        costs(trace_launch(kernel, {"block": 128, "args": {"k": k, **PLAIN}}).accesses)
        for k in (64, 128)
    )
    planned = [each for each in emitted[name].accesses if each.name.startswith("mma")]
    assert two - one == costs(each for each in planned if "result" not in each.name)
    once = {key: count for key, count in one.items() if two[key] == count}
    assert once == costs(each for each in planned if "result" in each.name)


@pytest.mark.parametrize("name", TENSOR_CORE_MATMULS)
def test_each_tile_that_the_hopper_matmul_stores_takes_the_planned_wavefronts(built, name):
    program, emitted = built
    launch = {"block": 384, "args": {"m": 256, "n": 7 * 64, "k": 512, "batch": 0}}
    trace = trace_launch(program.load_kernel(f"{name}_wgmma_128x256_paired_10"), launch, grid=2)
    planned = [each for each in emitted[name].accesses if each.op == "stmatrix.x4"]
    assert costs(trace.accesses) == costs(planned * 2 * 7)
    assert any("TMA, wgmma, mbarriers" in note for note in trace.notes)


@pytest.mark.parametrize(
    ("entry", "block", "splits", "ops"),
    [
        ("f32_simt_32x32_10", 128, 1, {"ld", "st"}),
        ("f32_simt_16x128_01", 128, 1, {"ld", "st"}),
        ("f32_simt_128x32_11", 128, 1, {"ld", "st"}),
        ("bf16_wgmma_swapped_128x64_10", 160, 1, {"stmatrix.x4.trans"}),
        ("bf16_wgmma_swapped_128x64_10", 160, 2, {"ld", "st"}),
    ],
)
def test_the_matmuls_other_tiles_have_no_conflicts(built, entry, block, splits, ops):
    sizes = {"k": 128, "a_pitch": 128, "b_pitch": 128, "a": 8192, "b": 2**20, "batch": 0}
    launch = {"block": block, "args": PLAIN | sizes}
    trace = trace_launch(built[0].load_kernel(f"matmul_{entry}"), launch, grid=(1, splits))
    accesses = [each for each in trace.accesses if not each.op.startswith("cp.async")]
    assert {each.op for each in accesses} == ops
    assert all(each.wavefronts == each.ideal for each in accesses)
