"""These run single PTX instructions in the emulator, on hard operands, for each architecture.

On sm_90 the results are held to the GPU's. The other architectures are held to those, so their
SASS must mean what the PTX does.
"""

from functools import cache

import numpy as np
import pytest

from swizgen.sass.emulator import Emulator
from swizgen.sass.launch import Geometry
from swizgen.sass.slicing import Slice
from swizgen.trace.compiling import assemble_ptx
from swizgen.trace.inputs import prepare_launch
from swizgen.trace.program import open_build
from tests.sass.ptx_cases import APPROXIMATE, EXACT, THREADS, count_bits, write_kernel
from tests.traces import KeepingLog

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("arithmetic")]

RESULTS = 2**40  # their address


@cache
def make_operands():
    """Mix special values, near neighbours, moderate numbers and random bits."""
    rng, rows = np.random.default_rng(0), []
    for size in 2, 4, 8:
        info = np.finfo(f"f{size}")
        special = [0, 1, 0.5, 1.5, 2.5, 255.5, 2**15, np.inf, np.nan, info.max, info.tiny]
        special += [info.smallest_subnormal, 3 * info.tiny / 4, 1 + info.eps, 2.0**31, 2.0**63]
        with np.errstate(over="ignore"):
            for _ in range(3):
                numbers = rng.choice(special, THREADS), rng.normal(0, 30, THREADS)
                signs = rng.choice([-1, 1], THREADS)
                floats = [(x * signs).astype(info.dtype).view(f"u{size}") for x in numbers]
                integers = [rng.integers(0, x, THREADS, f"u{size}") for x in (256**size, 70)]
                kinds = rng.choice(4, THREADS, p=[0.35, 0.3, 0.25, 0.1])
                rows.append(np.choose(kinds, floats + integers).astype(np.uint64))
    return np.array(rows)


def build(cases, arch):
    return assemble_ptx(write_kernel(cases).replace("TARGET", f"sm_{arch}"), f"sm_{arch}")


@cache
def emulate(cases, arch):
    """Return each case's results, and which of them are unknown."""
    kernel = open_build(build(cases, arch)).load_kernel(None)
    inputs = {0: make_operands(), 1: "zeros"}
    launch = prepare_launch(kernel, Geometry((THREADS, 1, 1)), {1: RESULTS}, inputs)
    run = Emulator(
        kernel.graph, Slice(set(kernel.code), set()), launch, KeepingLog({}), 10**6, False
    )
    with np.errstate(all="ignore"):
        run.run()
    at = RESULTS + 8 * np.arange(len(cases) * THREADS)
    low, high = run.machine.memories["global"].load(at, 8, np.ones(len(at), bool))
    words = (high.data << 32 | low.data).view(np.uint64).reshape(-1, THREADS)
    return words, np.broadcast_to(low.unknown_mask | high.unknown_mask, at.shape).reshape(
        words.shape
    )


def to_numbers(case, words):
    """Return a float result's values, with a column for each of a pair; or else None."""
    if "f" not in case.result:
        return None
    stored = words.astype(f"u{count_bits(case.result) // 8}")[:, None]
    with np.errstate(invalid="ignore"):
        if "bf16" in case.result:
            return (stored.view("u2").astype("u4") << 16).view("f4").astype(float)
        return stored.view(f"f{int(case.result[1:3]) // 8}").astype(float)


def list_differences(cases, emulated, expected, tolerance=0):
    """Any NaN will do for another."""
    found = []
    for case, ours, unknown, theirs in zip(cases, *emulated, expected, strict=True):
        agree = (ours == theirs) & ~unknown
        if (x := to_numbers(case, ours)) is not None:
            y = to_numbers(case, theirs)
            close = (x == y) & (np.signbit(x) == np.signbit(y)) | np.isnan(x) & np.isnan(y)
            if bound := tolerance * (1000 if "16" in case.result else 1):
                close |= np.isclose(x, y, bound, bound)
            agree = close.all(axis=1) & ~unknown
        if not agree.all():
            at, row = agree.argmin(), 3 * (count_bits(case.source) // 32)
            operands = " ".join(f"{x:x}" for x in make_operands()[row : row + 3, at])
            result = "unknown" if unknown[at] else f"{ours[at]:x}"
            found.append(f"{case.text} {(~agree).sum()}x {operands}: {result}, not {theirs[at]:x}")
    return found


def run_on_gpu(cupy, cases):
    if cupy.cuda.Device().compute_capability != "90":
        pytest.skip("this needs sm_90")
    (module := cupy.cuda.Module()).load(build(cases, 90).cubin)
    results = cupy.zeros((len(cases), THREADS), np.uint64)
    module.get_function("cases")((1,), (THREADS,), (cupy.asarray(make_operands()), results))
    return results.get()


@pytest.mark.gpu
def test_each_instruction_gives_the_bits_of_the_gpu(cupy):
    cases = tuple(EXACT)
    assert list_differences(cases, emulate(cases, 90), run_on_gpu(cupy, cases)) == []


@pytest.mark.gpu
def test_each_approximate_function_is_near_that_of_the_gpu(cupy):
    cases = tuple(APPROXIMATE)
    assert list_differences(cases, emulate(cases, 90), run_on_gpu(cupy, cases), 1e-5) == []


@pytest.mark.parametrize("arch", [75, 80, 100, 120])
def test_each_architecture_gives_the_results_of_hopper(arch):
    which = [each.since <= arch for each in EXACT]
    cases, (expected, _) = tuple(x for x in EXACT if x.since <= arch), emulate(tuple(EXACT), 90)
    assert list_differences(cases, emulate(cases, arch), expected[which]) == []
