"""Each kernel in generated/ does to shared memory what its planner declared."""

from collections import Counter

import pytest

import swizgen
from swizgen.description.reader import describe
from swizgen.kernels import FAMILIES
from swizgen.tracer.compiler import Options
from swizgen.tracer.program import program_in
from tests.traces import traced

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("own kernels")]

BUILDS = {
    f"{family.name}_{design or dtype}": {"kernel": family.name, "dtype": dtype, "design": design}
    for family in FAMILIES.values()
    for dtype, design in family.standard
} | {
    "classic": {"kernel": "transpose", "dtype": "f16", "design": "classic", "layout": "row-major"},
    "permute": {"kernel": "permute", "dtype": "u8", "design": "tile", "layout": "row-major"},
}
HALVES = ["matmul_f16", "matmul_bf16"]
ENTRIES = [
    "multiply_101",
    "convolve_1",
    "add_elements",
    "mma_128x128_101",
    "wgmma_128x256_paired_10",
]
PLAIN = {"m": 128, "n": 128, "bias": 0, "relu": 0, "out": 4096}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """All in one file, since most of the time goes in starting the tools."""
    folder = tmp_path_factory.mktemp("own")
    emitted = {name: swizgen.emit(**flags, name=name, out=folder) for name, flags in BUILDS.items()}
    (folder / "all.cu").write_text("".join(f'#include "{name}.cu"\n' for name in BUILDS))
    only = {f"SWIZGEN_ONLY{end}": "1" for end in ("", *(f"_{entry}" for entry in ENTRIES))}
    return program_in(folder / "all.cu", Options(defines=only)), emitted


def costs(accesses):
    found = Counter()
    for each in accesses:
        found.update(
            {(each.op, each.bytes, key): getattr(each, key) for key in ("wavefronts", "ideal")}
        )
    return +found


def threads_of(name):
    flags = BUILDS[name]
    description = describe(dtype=flags["dtype"])
    return FAMILIES[flags["kernel"]].plan(description, flags["design"]).description.threads


@pytest.mark.parametrize("name", [name for name in BUILDS if name not in HALVES])
def test_one_block_takes_the_planned_wavefronts(built, name):
    program, emitted = built
    entry, args = {
        "transpose": ("elements" if name == "classic" else "vectors", {"m": 4096, "n": 4096}),
        "permute": ("kernel", {}),
        "matmul": ("multiply_101", {"k": 8}),
        "convolve2d": ("convolve_1", {"height": 4096, "width": 4096}),
        "sum": ("add_elements", {}),
    }[BUILDS[name]["kernel"]]
    trace = traced(program.kernel(f"{name}_{entry}"), {"block": threads_of(name), "args": args})
    assert costs(trace.accesses) == costs(emitted[name].accesses)


@pytest.mark.parametrize("name", HALVES)
def test_each_slice_and_each_result_of_the_portable_matmul_takes_them(built, name):
    program, emitted = built
    kernel = program.kernel(f"{name}_mma_128x128_101")
    one, two = (
        costs(traced(kernel, {"block": 128, "args": {"k": k, **PLAIN}}).accesses) for k in (64, 128)
    )
    planned = [each for each in emitted[name].accesses if each.name.startswith("mma")]
    assert two - one == costs(each for each in planned if "result" not in each.name)
    once = {key: count for key, count in one.items() if two[key] == count}
    assert once == costs(each for each in planned if "result" in each.name)


@pytest.mark.parametrize("name", HALVES)
def test_each_tile_that_the_hopper_matmul_stores_takes_them(built, name):
    program, emitted = built
    launch = {"block": 384, "args": {"m": 256, "n": 7 * 64, "k": 512}}
    trace = traced(program.kernel(f"{name}_wgmma_128x256_paired_10"), launch, grid=2)
    planned = [each for each in emitted[name].accesses if each.op == "stmatrix.x4"]
    assert costs(trace.accesses) == costs(planned * 2 * 7)
    assert any("TMA, wgmma, mbarriers" in note for note in trace.notes)
