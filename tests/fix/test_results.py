"""A patch, or a macro of `trace --solve`, has the count that it says and changes no result."""

import re
from pathlib import Path

import pytest

import swizgen
from tests.fix.oracle import check_generated, find_difference
from tests.fix.support import KERNELS, TRANSPOSE, copy_kernel, fix_text
from tests.support import tool
from tests.traces import program

# Each has its options, its call in the oracle, and its wavefronts before and after.
SQUARE, PLAIN = {"block": (32, 32)}, "k(result, in)"
CASES = {
    "double4.cu": ({}, "k((double4*)result, (double*)in)", 576, 192),
    "float3.cu": ({}, "k((float3*)result, in)", 816, 112),
    "narrowed.cu": ({}, PLAIN, 288, 64),
    "two_buffers.cu": ({"args": {"which": 0}}, "k((float4*)result, in, a)", 2052, 260),
    "retyped_pool.cu": (SQUARE, PLAIN, 1056, 64),
    "extern_2d.cu": (SQUARE, PLAIN, 1056, 64),
    "namespace.cu": ({}, "result[threadIdx.x] = in[threadIdx.x]; k(result)", 64, 2),
    "merged_loads.cu": ({}, PLAIN, 192, 96),
    "structs.cu member": ({"block": 256}, "member(in, result)", 32, 16),
    "structs.cu reverse<Eight>": (
        {"block": 256},
        "((Eight*)result)[threadIdx.x] = ((Eight*)in)[threadIdx.x]; reverse((Eight*)result)",
        256,
        128,
    ),
}


def run_on_cpu(before, after, launch, block):
    tool("g++")
    # The oracle calls dynamic memory `pool`.
    sources = (re.sub(r"\bt\[(?=\]|thread|row)", "pool[", each) for each in (before, after))
    return find_difference(*sources, launch, block, 4096)


@pytest.mark.parametrize("case", CASES)
def test_a_patch_has_its_count_and_changes_no_result(case):
    (file, _, kernel), (options, launch, before, after) = case.partition(" "), CASES[case]
    options, source = (
        {"block": 32, "kernel": kernel or None} | options,
        (KERNELS / file).read_text(),
    )
    fix, patched = fix_text(source, **options)
    assert (fix.before, fix.after, fix.written) == (before, after, True)
    assert swizgen.trace("k.cu", **options).wavefronts == after
    assert run_on_cpu(source, patched, launch, options["block"]) == ""


def paste(source, array):
    """Edit as a person would: define the macro, and use it for each subscript."""
    macro, parameters, body = re.match(r"#define (\w+)\((.*?)\) (.*)", array.paste).groups()
    name = re.search(r"[\w:]+(?=\[)", body)[0]
    use = rf"(?<![\w:]){name}" + r"\[([^]]+)\]" * (parameters.count(",") + 1)
    lines = [
        x if "__shared__" in x else re.sub(use, lambda y: f"{macro}({', '.join(y.groups())})", x)
        for x in source.split("\n")
    ]
    return "\n".join([array.paste, *lines])


@pytest.mark.parametrize("file", [x for x in CASES if not x.startswith(("structs", "float3"))])
def test_a_pasted_macro_has_its_count_and_changes_no_result(file):
    options, launch, _, after = CASES[file]
    options, source = {"block": 32} | options, (KERNELS / file).read_text()
    pasted = source
    for array in swizgen.trace(KERNELS / file, solve=True, **options).arrays:
        pasted = paste(pasted, array)
    Path("k.cu").write_text(pasted)
    assert swizgen.trace("k.cu", **options).wavefronts == after
    assert run_on_cpu(source, pasted, launch, options["block"]) == ""


def test_there_is_no_macro_where_a_vector_may_lie_in_two_chunks():
    [array] = swizgen.trace(KERNELS / "float3.cu", block=32, solve=True).arrays
    assert array.paste is None and "float3.cu:7 accesses 12 bytes" in array.obstacle


def test_volatile_is_kept():
    options = {"block": 32, "solve": True, "arrays": "s=f32:32x32"}
    assert "(volatile float*)" in swizgen.trace(KERNELS / "volatile.cu", **options).arrays[0].paste
    fix = swizgen.fix(path := copy_kernel("volatile.cu"), block=32, write=True, no_gpu=True)
    assert fix.after == 2 and "volatile __shared__ float s[1024]" in path.read_text()


def test_a_cubin_gets_a_layout_and_no_macro_or_patch():
    Path("k.cubin").write_bytes(program(KERNELS / "narrowed.cu").cubin.content)
    [array] = swizgen.trace("k.cubin", block=32, solve=True).arrays
    assert array.layout and array.paste is None
    with pytest.raises(swizgen.InputError, match="fix edits source"):
        swizgen.fix("k.cubin", block=32)


@pytest.mark.parametrize("seed", range(8))
def test_a_generated_kernel_keeps_its_results_for_other_arguments(seed):
    tool("g++")
    assert check_generated(seed)[1] == ""


@pytest.mark.parametrize(
    ("wrong", "found"), [("[5 ^ threadIdx.x]", "the outputs differ"), ("[37]", "AddressSanitizer")]
)
def test_the_oracle_finds_a_wrong_patch(wrong, found):
    assert found in run_on_cpu(TRANSPOSE, TRANSPOSE.replace("[5]", wrong), PLAIN, 32)
