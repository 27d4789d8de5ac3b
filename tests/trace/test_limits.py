"""What depends on memory or on an argument is named, and never guessed."""

import pytest

import swizgen
from swizgen import InputError
from swizgen.trace.tracing import run_kernel
from tests.support import tool
from tests.traces import invoke, load_case

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("trace")]


def trace(name, block=32, args=None, arch=None, **options):
    return run_kernel(load_case(f"limits.cu {name}", arch), block, args, **options).trace


def by_line(found):
    return {each.line: each.unknown or each.wavefronts for each in found.accesses}


def test_an_address_from_memory_is_unknown_and_the_rest_is_counted():
    found = trace("histogram", 256)
    why = "its address depends on a value loaded from memory at limits.cu:8"
    assert by_line(found) == {6: 8, 8: why, 10: 16}
    assert (found.wavefronts, found.counted, found.conflict_free) == (None, (24, 16), False)


def test_counting_goes_on_after_a_branch_on_memory():
    lines = by_line(trace("swap_if", 256))
    assert (lines[15], lines[21]) == (16, 16)
    assert "depends on a value loaded from memory at limits.cu:17" in lines[18]


@pytest.mark.parametrize(
    ("name", "lines", "reason"),
    [
        ("early_exit", {27, 29}, "by the branch at limits.cu:26, depends on a value loaded"),
        ("by_bytes", {36}, "which is not emulated, at limits.cu:36"),
    ],
)
def test_what_cannot_be_followed_is_given_by_line(name, lines, reason):
    unknown = [each for each in trace(name).accesses if each.unknown]
    assert {each.line for each in unknown} == lines
    assert all(reason in each.unknown and each.wavefronts is None for each in unknown)


def test_arguments_go_by_name_by_member_or_by_position():
    named = {
        "on": True,
        "settings.strides[1]": 4,
        "inner.count": "2 * 3",
        "count": -0,
        "scale": "0.75f",
    }
    placed = {"1.on": "true", "1.strides[1]": "0x4", "1.inner.count": 6, 2: 0, "3": 1}
    assert [by_line(trace("strided", args=each)) for each in (named, placed)] == [
        {58: 4, 61: 6}
    ] * 2
    assert by_line(trace("strided", args=named | {"scale": 0.25})) == {61: 6}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"args": {"on": 0, "scale": 1, "inner.count": 1}},
            "argument count, first at limits.cu:61",
        ),
        (
            {},
            r"may depend on count, .*\nGive --arg count=VALUE --arg scale=VALUE --arg settings.in",
        ),
        ({"args": {"cuont": 1}}, "Did you mean 'count'"),
        ({"args": {4: 1}}, "unknown argument '4'"),
        ({"args": {"settings": 1}}, "more than one number. Give any of settings.on, "),
        ({"args": {"count": 1, 2: 1}}, "count is given twice"),
        ({"args": {"strides[0]": 70000}}, "70000 does not fit in its 2 bytes"),
        ({"args": {"count": 1.5}}, "expected a whole number"),
        ({"args": {"scale": "big"}}, "expected a number"),
        (
            {"args": {"on": 0, "scale": 0, "count": 0, "inner.count": 10**6}, "steps": 999},
            "999 steps",
        ),
        ({"block": None}, "the block's size is missing"),
        ({"block": "64,64"}, "at most 1024 threads"),
        ({"block_index": "2", "grid": "2"}, "has no block 2,0,0"),
        ({"arrays": ["s=float"]}, "expected NAME=TYPE:SHAPE"),
        ({"arrays": ["a=f32:8", "b=f32:8"]}, "overlaps a. .* @32"),
        ({"arrays": ["a=f32:8@2"]}, "multiple of 4 bytes"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        trace("strided", **options)


def test_a_long_loop_is_run_only_if_an_address_depends_on_it():
    assert trace("long_loops", args={"first": 2**30, "second": 2}, steps=20_000).wavefronts == 3
    state = pow(3, 1000, 7)
    found = trace("long_loops", args={"first": 0, "second": 1000}, block_index="0,8")
    assert (state, by_line(found)) == (4, {73: 4, 75: 8})


def test_the_default_grid_is_mentioned_only_where_it_was_read():
    args = {"first": 64, "second": 0}
    assert "Give --grid" in trace("long_loops", args=args).notes[0]
    assert trace("long_loops", args=args, grid=4).notes == trace("overruns", 128).notes == ()


def test_printf_and_traps_are_skipped_unless_one_is_sure_to_be_reached():
    found = trace("talkative", args={"n": 4})
    assert found.wavefronts == 3
    assert "not a multiple of 4" in by_line(trace("talkative", args={"n": 2}))[85]
    with pytest.raises(InputError, match=r"traps at limits\.cu:8"):
        trace("talkative", args={"n": -4})


@pytest.mark.parametrize("arch", [None, "sm_80"])
def test_each_array_is_found_where_the_compiler_put_it(arch):
    found = {x.array: x.worst.elements for x in trace("many_arrays", 1, arch=arch).accesses}
    places = {"a": (12,), "b": (2, 1), "c": (2,), "d": (), "outside": (6,), "inner": (4,)}
    assert {name: each for name, (each,) in found.items() if name in places} == places
    assert len(found) == 7


def test_a_kernel_may_be_named_in_any_way_that_fits_only_one():
    for name in ("one::twin", "twin(float*)", "two::twin( float * )", "_ZN3two4twinEPi"):
        assert trace(name).accesses == ()
    with pytest.raises(InputError, match=r"several kernels(.|\n)*two::twin\(float\*\)"):
        trace("twin")
    with pytest.raises(InputError, match="Did you mean 'histogram'"):
        trace("histgram")


def test_each_of_two_arrays_of_one_name_has_its_own_shape_and_a_macro_that_compiles():
    tool("nvcc")  # NVRTC cannot tell them apart, so there they have no types
    arrays = trace("namesakes", (32, 16), solve=True).arrays
    found = {each.name: each for each in arrays}
    assert {found[name].shape for name in ("s", "s_2")} == {(64, 16), (32, 32)}
    assert "s_2[" not in found["s_2"].paste
    assert found["col"].paste.startswith("#define col_at(row, col_) col[row][")


def test_a_layout_keeps_the_vectors_of_an_access_that_did_not_run():
    [array] = trace("sometimes_vectors", args={"beta": 0}, solve=True).arrays
    offsets = array.layout.offsets()
    assert (offsets[:, :4] == offsets[:, :1] // 4 * 4 + range(4)).all()
    with pytest.raises(InputError, match="at most 64 threads"):
        trace("sometimes_vectors", 128)


def test_a_part_of_dynamic_memory_is_reached_through_its_variable():
    args = {"on": 1, "strides[1]": 32, "inner.count": 0, "count": 0, "scale": 1}
    given = ["top=tf32:64x32@8192", "far=float3:1@30000"]
    found = trace("strided", 128, args, solve=True, arrays=given)
    rest, top = found.arrays
    assert "No access reaches far" in found.notes[0] and "Name the rest" in rest.obstacle
    assert top.paste.startswith("#define top_at(row, col) ((float*)((char*)&s + 8192))[")


def test_an_access_past_the_last_array_is_named_and_fails_the_check():
    assert trace("overruns", 128).conflict_free
    found = trace("overruns", 256)
    assert set(by_line(found).values()) == {"it runs past the end of t. Check --block"}
    assert not found.conflict_free


def test_a_line_that_never_runs_is_named_and_still_constrains_the_layout():
    found = trace("only_if_long", args={"n": 64}, solve=True)
    [array] = found.arrays
    assert found.notes == ("With these arguments, the shared accesses never run at limits.cu:158.",)
    assert (array.solved, array.ideal) == (4, 1)
    assert "16 bytes stay whole" in array.notes[0] and "limits.cu:158" in array.notes[0]
    assert trace("only_if_long", args={"n": 65}).notes == ()


def test_a_load_that_the_compiler_widened_past_the_end_is_not_out_of_bounds():
    found = trace("three_taps")
    assert found.conflict_free and [each.bytes for each in found.accesses] == [4, 16]


def test_nothing_is_called_optimal_while_an_access_is_unknown(tmp_path):
    (tmp_path / "k.cu").write_text("""__global__ void k(int* at) {
        volatile __shared__ int t[32][32]; t[threadIdx.x][0] = 1; t[0][at[threadIdx.x]] = 2; }""")
    status, output = invoke(tmp_path / "k.cu", "--block=32", "--solve", "--check")
    assert status == 1 and "UNKNOWN" in output and "optimal over" not in output
    assert not swizgen.trace(tmp_path / "k.cu", block=32, solve=True).arrays[0].optimal


def test_rows_name_the_users_lines_and_not_those_of_cutlass(tmp_path):
    (header := tmp_path / "third_party" / "include" / "cute" / "copy.hpp").parent.mkdir(
        parents=True
    )
    header.write_text("__device__ inline void copy(volatile int* to) { *to = 1; }")
    (tmp_path / "k.cu").write_text("""#include <cute/copy.hpp>
        __global__ void k() { __shared__ int q[32], v[32];
          copy(q + threadIdx.x); __syncthreads();
          copy(v + threadIdx.x); }""")
    found = swizgen.trace(tmp_path / "k.cu", block=32, include=header.parent.parent)
    assert [(x.name, x.array) for x in found.accesses] == [("k.cu:3", "q"), ("k.cu:4", "v")]


def test_a_float_atomic_is_tried_again_by_each_lane_that_loses():
    assert {x.op: x.requests for x in trace("float_atomics").accesses}["atom.cast"] == 32


def test_an_address_in_a_uniform_register_survives_printf(tmp_path):
    (path := tmp_path / "k.cu").write_text(
        """#include <cstdio>
        __global__ void k(const float* in, float* out, int n) {
          __shared__ float t[32][32];
          for (int r = 0; r < 32; ++r) t[r][threadIdx.x] = in[r * 32 + threadIdx.x];
          if (threadIdx.x == 0 && blockIdx.x == 0) printf("%d", n);
          __syncthreads();
          out[threadIdx.x] = t[threadIdx.x][0];
        }"""
    )
    assert swizgen.trace(path, block=32).wavefronts == 32 + 32
