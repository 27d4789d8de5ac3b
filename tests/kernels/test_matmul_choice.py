"""What the matmul's cost model chooses, and that every candidate is a launch that can work."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swizgen import generated
from swizgen.expr.evaluate import evaluate
from tests.runtime.candidates import plan_of
from tests.support import numbers_of

H100 = {"sms": 132, "sm_90a": 1, "clusters": 1, "workspace_bytes": 2**26}
PLANS = {dtype: plan_of(dtype) for dtype in ("f32", "bf16")}


def choose(dtype, size, **changes):
    return PLANS[dtype].call.with_terms(numbers_of(PLANS[dtype], size) | H100 | changes)


def kernel_of(dtype, size, **changes):
    return PLANS[dtype].call.launches[choose(dtype, size, **changes)["kernel"] - 1].kernel


@st.composite
def problems(draw):
    """A type, and the variables of a call on some GPU."""
    dtype, scale = draw(st.sampled_from(list(PLANS))), draw(st.sampled_from([1, 8, 8]))
    size = [scale * int(2 ** draw(st.floats(0, 14))) for _ in "mnk"]
    numbers = numbers_of(PLANS[dtype], size) | {"sms": draw(st.integers(1, 150))}
    numbers["sm_90a"] = numbers["clusters"] = draw(st.sampled_from([1, 1, 0]))
    numbers["workspace_bytes"] = draw(st.sampled_from([0, 2**16, 2**26, 2**40]))
    batch = draw(st.sampled_from([0, 1, 3, 70_000 if prod(size) < 2**24 else 2]))
    return dtype, numbers | {"batch": batch, "b_batch_stride": batch and size[1] * size[2]}


@pytest.mark.parametrize(
    "changes",
    [
        {"sm_90a": 0},
        {"n": 50257, "b_by_columns": 1},
        {"k": 0},
        {"m": 2**31},
        {"batch": 2, "a_batch_stride": 4100},
        *({name: 8} for name in ("a_skew", "b_skew", "out_skew")),
        *({"a_pitch": pitch} for pitch in (0, 56, 68, 2**40)),
    ],
)
def test_what_tma_cannot_take_goes_to_the_mma_kernel(changes):
    assert kernel_of("bf16", (64, 64, 64)).startswith("wgmma")
    assert kernel_of("bf16", (64, 64, 64), **changes) == "mma_128x128"


@pytest.mark.parametrize("side", [4096, 8192, 32768])
def test_large_products_take_the_large_kernels_whole(side):
    assert kernel_of("bf16", [side] * 3).startswith("wgmma_128x256")
    assert (kernel_of("f32", [side] * 3), choose("f32", [side] * 3)["splits"]) == ("multiply", 1)


@pytest.mark.parametrize("dtype", PLANS)
def test_a_long_k_is_split_by_whatever_means_there_are(dtype):
    size = 64, 128, 65536
    assert choose(dtype, size)["splits"] > 16
    assert choose(dtype, size, workspace_bytes=0)["cluster_k"] == 8
    assert choose(dtype, size, sm_90a=0, clusters=0)["parts"] > 16
    assert choose(dtype, size, sm_90a=0, clusters=0, workspace_bytes=0)["splits"] == 1


@pytest.mark.parametrize("dtype", PLANS)
def test_few_rows_get_a_low_block_tile_and_a_small_gpu_gets_fewer_splits(dtype):
    assert choose(dtype, (8, 4096, 4096))["height"] <= 16
    assert choose(dtype, (64, 128, 65536), sms=8)["splits"] <= 24


@pytest.mark.parametrize("dtype", PLANS)
def test_a_batch_of_none_is_one_product_unless_it_has_strides(dtype):
    assert choose(dtype, (8, 8, 8), batch=0)["kernel"]
    assert not choose(dtype, (8, 8, 8), batch=0, a_batch_stride=64)["kernel"]


@settings(max_examples=30)
@given(problems())
def test_every_candidate_covers_the_result_with_a_launch_that_the_gpu_allows(problem):
    dtype, numbers = problem
    call, (m, n, k) = PLANS[dtype].call, (numbers[name] for name in "mnk")
    candidates = list(call.search.candidates(call.with_terms(numbers)))
    assert candidates
    for each in candidates:
        (spec, launch), *reduce = call.launches_at(each)
        assert each["count_m"] * each["height"] >= m and each["height"] <= each["max_height"]
        assert each["count_n"] * each["max_width"] >= n
        assert 1 <= each["splits"] <= -(-k // each["depth"])
        cluster = launch.cluster_dims or (spec.cluster,)
        assert not any(size % step for size, step in zip(launch.grid, cluster, strict=False))
        assert prod(cluster) <= (8 if numbers["clusters"] else 1)
        assert launch.grid[0] < 2**31 and max(launch.grid[1:], default=0) < 2**16
        assert all(rows % 8 == 0 and 0 < rows <= 256 for *_, rows, _ in launch.tensor_maps)
        needed = 4 * each["parts"] * each["matrices"] * m * n * len(reduce)
        assert needed <= launch.workspace_bytes <= min(numbers["workspace_bytes"], 2**26)
        assert bool(reduce) == (each["parts"] > 1)


@settings(max_examples=40)
@given(problems())
def test_the_launcher_ops_and_c_arithmetic_agree(problem):
    dtype, numbers = problem
    call = PLANS[dtype].call
    given = {name: numbers[name] for name in call.free_variables if name in numbers}
    found = getattr(generated, f"matmul_{dtype}").launches(**given)
    expected = [(x.entry, prod(x.grid), x.threads) for _, x in call.select_launches(numbers)]
    assert [each[:3] for each in found] == expected
    candidates = list(call.search.candidates(call.with_terms(numbers)))
    arrays = {name: np.int64([each[name] for each in candidates]) for name in candidates[0]}
    for name, text in call.search.terms.items():  # `evaluate` refuses what C leaves undefined
        assert np.array_equal(evaluate(call.parse(text), arrays), arrays[name])


@pytest.mark.parametrize("dtype", PLANS)
def test_verify_reaches_every_kernel_and_every_kind_of_split_on_an_h100(dtype):
    plan = PLANS[dtype]
    chosen = [plan.call.with_terms(numbers_of(plan, case) | H100) for case in plan.cases]
    assert {each["kernel"] for each in chosen} == set(range(len(plan.call.launches)))
    for name in ("cluster_k", "parts", *["cluster_m", "cluster_n"] * (dtype == "bf16")):
        assert any(each[name] > 1 for each in chosen)
    assert any(each["splits"] > 1 and each["matrices"] > 1 for each in chosen)
