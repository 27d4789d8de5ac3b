"""These follow addresses through memory and floating point, and check what `--input` gives."""

import tracemalloc

import numpy as np
import pytest

import swizgen
from swizgen.trace import counting
from swizgen.trace.tracing import run_kernel
from tests.dependent import DEPENDENT, SINCE_HOPPER, THREADS
from tests.traces import KERNELS, emulate, invoke, load_case, program

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("memory")]


def trace(name, **options):
    args = DEPENDENT[name][0]
    return run_kernel(load_case(f"memory.cu {name}", "sm_90"), THREADS, args, **options).trace


def trace_source(folder, source, **options):
    (folder / "k.cu").write_text(source)
    return swizgen.trace(folder / "k.cu", **{"block": 32} | options)


@pytest.mark.parametrize(
    ("name", "arch"),
    [(x, y) for y in (75, 80, 90, 100, 120) for x in DEPENDENT if y >= 90 or x not in SINCE_HOPPER],
)
def test_each_thread_has_the_index_that_numpy_gives(name, arch):
    kernel, (args, inputs, expected) = load_case(f"memory.cu {name}", f"sm_{arch}"), DEPENDENT[name]
    log, found = emulate(kernel, THREADS, args, inputs).log, np.full((THREADS // 32, 32), -1)
    assert log.unknown == {}
    for batch in (
        y for x, access in log.accesses.items() if access.bytes == 1 for y in log.batches[x]
    ):
        np.maximum.at(found, batch.warps, batch.addresses)
    [probe] = (each for each in kernel.arrays if each.name == "probe")
    assert (found.ravel() - probe.start).tolist() == (expected % 4096).tolist()


@pytest.mark.parametrize("name", ["named_barriers", "mbarriers"])
def test_barriers_leave_nothing_to_the_order_of_the_warps(name):
    assert "the order in which threads run" not in trace(name, inputs=DEPENDENT[name][1]).depends_on


def test_the_kernel_that_is_meant_to_spill_does():
    assert "STL" in {each.opcode.name for each in load_case("memory.cu spilled", "sm_90").code}


def test_a_count_names_the_inputs_that_it_depends_on_and_no_others():
    found = trace("counted", inputs={"bins": "random"})
    assert {x.op: x.depends_on for x in found.accesses if x.bytes == 4} == {
        "st": (),
        "atom.add": ("the input bins",),
        "ld": (),
    }
    assert trace("spilled").depends_on == ()
    assert "give --input for first" in " ".join(trace("gathered").notes)


def test_each_form_of_input_gives_the_same_contents(tmp_path):
    def count(first, second=np.arange(256, dtype=np.uint8), **options):  # noqa: B008
        return trace("gathered", inputs={"first": first, "second": second}, **options).wavefronts

    indices = np.arange(THREADS, dtype=np.int32) * 8 % 256
    np.save(tmp_path / "big endian.npy", indices.astype(">i4"))
    forms = indices, indices.tolist(), indices.tobytes(), tmp_path / "big endian.npy"
    assert [count(each) for each in forms] == [4 * 32] * 4
    assert count("zeros") == count(7) == count("random:9:10") == count(indices, "zeros") == 4
    assert count("random:256") == count("random:0:256") != count("random:256", seed=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("firts=zeros", "Did you mean 'first'"),
        ("first=1.5", "not a whole number"),
        ("first=random:5:5", "there is no number"),
        ("first=none.npy", "cannot be read"),
        ("first=i32:random:-5:4294967296", "has fewer values"),
        ("first={}/cut.npy", "not a .npy file of numbers"),
        ("first=lots", "expected FILE.npy, zeros"),
        ("first={}/wide.npy", "its elements are int64, and the kernel's are int32"),
        ("first={}/objects.npy", "not a .npy file of numbers"),
    ],
)
def test_a_bad_input_is_named_with_the_cause(tmp_path, given, message):
    np.save(tmp_path / "wide.npy", np.arange(THREADS))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "wide.npy").read_bytes().replace(b")", b" ", 1))
    np.save(tmp_path / "objects.npy", np.array([None]))
    flags = "--kernel=gathered", "--block=32", "--arch=sm_90", "--input", given.format(tmp_path)
    status, output = invoke(KERNELS / "memory.cu", *flags)
    assert status == 2 and message in output


def test_a_load_past_the_end_of_an_input_is_unknown():
    [access] = trace("gathered", inputs={"first": [0] * 100, "second": "zeros"}).accesses
    assert "past the end of the input first" in access.unknown


def test_a_member_of_a_constant_is_an_input(tmp_path):
    source = """__constant__ struct { float* unused; int rows; } scene;
        __global__ void k() { volatile __shared__ int t[32][32];
          if (threadIdx.x < scene.rows) t[threadIdx.x][0] = 1; }"""
    assert "--input for scene.rows" in " ".join(trace_source(tmp_path, source).notes)
    assert trace_source(tmp_path, source, inputs={"scene.rows": 12}).wavefronts == 12


@pytest.mark.parametrize(("column", "is_clean"), [("lane", True), ("lane / 2", False)])
def test_known_banks_clear_an_access_only_if_no_data_could_make_it_conflict(
    tmp_path, column, is_clean
):
    source = f"""__global__ void k(const unsigned char* bins) {{ __shared__ int h[256][32];
        const int lane = threadIdx.x % 32; atomicAdd(&h[bins[threadIdx.x]][{column}], lane); }}"""
    found = trace_source(tmp_path, source, block=64)
    assert (found.conflict_free, found.complete) == (is_clean, is_clean)


def test_a_race_is_named_in_the_result(tmp_path):
    source = """__global__ void k() { __shared__ int next; volatile __shared__ int t[2048];
        next = 0; __syncthreads(); t[atomicAdd(&next, threadIdx.x % 3)] = 1; }"""
    assert trace_source(tmp_path, source, block=64).depends_on == (
        "the order in which threads run",
    )
    assert trace_source(tmp_path, source, block=32).depends_on == ()


def test_only_a_function_that_the_gpu_approximates_is_said_to_be(tmp_path):
    source = """__global__ void k() { volatile __shared__ int t[999];
        t[int(F(threadIdx.x + 1.f))] = 1; }"""
    for text, expected in ("__log2f", ("an approximate function",)), ("sqrtf", ()), ("99/", ()):
        assert trace_source(tmp_path, source, defines={"F": text}).depends_on == expected


@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_120"])
def test_a_blocks_rank_in_its_cluster_follows_from_its_index(tmp_path, arch):
    source = """#include <cooperative_groups.h>
        __global__ void k() { volatile __shared__ int t[1024];
          t[threadIdx.x << cooperative_groups::this_cluster().block_rank()] = 1; }"""
    options = {"arch": arch, "cluster": "2,3", "grid": "4,6"}
    found = [trace_source(tmp_path, source, block_index=x, **options) for x in ("2,3", "3,5")]
    assert [each.wavefronts for each in found] == [1, 32]


@pytest.mark.parametrize(
    "index", ["int(threadIdx.x) - 1", "threadIdx.x == 5 ? -27 : int(threadIdx.x)"]
)
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_an_address_before_its_array_is_reported_by_line(tmp_path, index, arch):
    source = f"__global__ void k() {{ volatile __shared__ int t[64];\n t[{index}] = 1; }}"
    [access] = trace_source(tmp_path, source, arch=arch).accesses
    assert (access.line, access.unknown) == (2, "it runs before the start of t")


def test_a_copy_with_a_cache_hint_is_counted_whichever_ptxas_builds_it(tmp_path):
    source = r"""__global__ void k(const int4* in) { extern __shared__ int4 t[];
        const unsigned to = __cvta_generic_to_shared(t + threadIdx.x); unsigned long long policy;
        asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
                     :: "r"(to), "l"(in + threadIdx.x), "l"(policy));
        __syncthreads(); *(int4*)in = t[threadIdx.x ^ 1]; }"""
    assert [each.wavefronts for each in trace_source(tmp_path, source).accesses] == [4, 4]


def test_a_long_loop_is_counted_alike_in_memory_that_does_not_grow(tmp_path, monkeypatch):
    source = """__global__ void k(int n) { volatile __shared__ int t[8192];
        unsigned x = threadIdx.x;
        for (int i = 0; i < n; ++i) t[(x = x * 1664525u + 1013904223u) >> 19] = i; }"""
    kept = trace_source(tmp_path, source, block=1024, args={"n": 1000})
    monkeypatch.setattr(counting, "MAX_KEPT_REQUESTS", 2**12)
    monkeypatch.setattr("swizgen.sass.probes._BUFFER_BYTES", 2**18)
    found, peaks = [], []
    for n in 1000, 4000:
        tracemalloc.start()
        found.append(swizgen.trace(tmp_path / "k.cu", block=1024, args={"n": n}, solve=True))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert found[0].counted == kept.counted and found[1].ideal == 4 * kept.ideal
    assert peaks[1] < 1.2 * peaks[0] and found[1].arrays[0].obstacle


def test_a_copy_by_some_lanes_has_the_sources_of_a_pointer_that_is_not_given(tmp_path):
    source = """#include <cuda_pipeline.h>
        __global__ void k(int4* in, int n) { __shared__ int4 t[32];
          #pragma unroll 1
          for (int i = 0; i < n; ++i) {
            if (threadIdx.x < 8 + i)
              __pipeline_memcpy_async(t + threadIdx.x, in + 9 * threadIdx.x + i, 16);
            __pipeline_commit(); __syncthreads(); in[threadIdx.x] = t[i]; } }"""
    given, assumed = (trace_source(tmp_path, source, args={"n": 3} | x) for x in ({"in": 0}, {}))
    assert assumed.accesses == given.accesses and "shared side" not in " ".join(assumed.notes)


def test_a_comparison_with_garbage_is_known_where_a_bound_decides_it(tmp_path):
    source = """__global__ void k() { __shared__ float keys[33]; volatile __shared__ int t[1024];
        const int x = threadIdx.x; keys[x] = x % 2; __syncthreads();
        t[((x < 31) & ((x == 0) | (keys[x + 1] < keys[x]))) ? 32 * x : 0] = 1; }"""
    assert trace_source(tmp_path, source).accesses[-1].wavefronts == 16


def test_an_inherited_member_is_named_as_in_the_source(tmp_path):
    source = """struct Root { long a; }; struct Base : Root { int rows; };
        struct Params : Base { int pitch; }; struct Empty {};
        __global__ void k(Params p, Empty) { extern volatile __shared__ int t[];
          if (threadIdx.x < p.rows) t[threadIdx.x * p.pitch] = 1; }"""
    assert trace_source(tmp_path, source, args={"p.rows": 5, "pitch": 32}).wavefronts == 5


def test_an_input_that_is_out_of_range_or_given_as_an_argument_is_named(tmp_path):
    source = """__constant__ int pitch;
        __global__ void k(const int* at) { volatile __shared__ int t[64]; t[*at * pitch] = 1; }"""
    [access] = trace_source(tmp_path, source, inputs={"at": 64, "pitch": 1}).accesses
    assert access.unknown == "it runs past the end of t. Check the input pitch and the input at"
    for args in {"at": "at.npy"}, {"pitch": 1}:
        with pytest.raises(swizgen.InputError, match="by --input"):
            trace_source(tmp_path, source, args=args)


PROBE = "volatile __shared__ int t[1024]; const int lane = threadIdx.x % 32;"


def test_a_store_to_an_input_reaches_another_warp_through_a_barrier(tmp_path):
    source = f"""__global__ void k(int* at) {{ {PROBE}
        if (threadIdx.x < 32) {{ at[lane] = 32 * lane;
          asm volatile("bar.arrive 1, 64;" ::: "memory"); }}
        else {{ asm volatile("bar.sync 1, 64;" ::: "memory"); t[at[lane]] = 1; }} }}"""
    assert trace_source(tmp_path, source, block=64, inputs={"at": "zeros"}).wavefronts == 32


def test_a_store_that_may_be_to_an_input_asks_for_what_decides_that(tmp_path):
    source = f"""__global__ void k(int* at, int* other, long shift) {{ {PROBE}
        TARGET[lane] = 32 * lane; __syncthreads(); t[at[lane]] = 1; }}"""

    def count(target, **options):
        options |= {"defines": {"TARGET": target}, "inputs": {"at": "zeros"}}
        return trace_source(tmp_path, source, **options).wavefronts

    assert (count("other"), count("(other ? other : at)", args={"other": 0})) == (1, 32)
    with pytest.raises(swizgen.InputError, match="--arg other="):
        count("(other ? other : at)")
    (tmp_path / "k.cu").write_text(source.replace("TARGET", "(at + shift)"))
    with pytest.raises(swizgen.InputError, match="--arg 2="):
        swizgen.trace(program(tmp_path / "k.cu").cubin.content, block=32, inputs={0: "zeros"})


def test_tma_may_write_all_the_bytes_that_its_mbarrier_expects(tmp_path):
    source = f"""__global__ void k(const char* map) {{ {PROBE}
        __shared__ alignas(128) int at[256]; __shared__ long barrier;
        const unsigned b = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(at);
        at[128 + lane] = lane;
        if (lane == 0) asm volatile("mbarrier.init.shared.b64 [%0], 2;"
          "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 896;"
          "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;"
          "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
          "[%1], [%2, {{0}}], [%0];" :: "r"(b), "r"(to), "l"(map) : "memory");
        __syncthreads(); t[at[128 + lane]] = 1; }}"""
    assert "what TMA writes" in trace_source(tmp_path, source).accesses[-1].unknown


@pytest.mark.parametrize(
    "body",
    [
        "if (threadIdx.x == 0) *v = 32; if (threadIdx.x == 32) *v = 1; __syncthreads(); x = *v;",
        "if (threadIdx.x == 0) x = atomicExch(&s, 1); __syncwarp();"
        "if (threadIdx.x == 32) *out = atomicExch(&s, 2);",
        "atomicAdd((float*)t + 32 * (*out & 31) + lane, 1);",
    ],
)
def test_what_warps_do_in_either_order_is_named(tmp_path, body):
    source = f"""__global__ void k(int* out) {{ {PROBE} __shared__ int s; volatile int* v = &s;
        int x = 0; *v = 0; __syncthreads(); {body} t[lane * x] = 1; }}"""
    found = trace_source(tmp_path, source, block=64)
    assert found.complete and found.depends_on == ("the order in which threads run",)


def test_arithmetic_that_decides_no_access_is_not_run(tmp_path):
    source = f"""__global__ void k(float* out, int n) {{ {PROBE} float x = out[lane];
        for (int i = 0; i < n; ++i) {{
          for (int j = 0; j < 64; ++j) x = x * x + 0.25f;
          t[lane] = x; __syncthreads(); x = t[lane ^ 1]; }}
        if (x > 1) printf("%f", x); }}"""
    found = trace_source(tmp_path, f"#include <cstdio>\n{source}", args={"n": 200}, steps=3000)
    assert found.wavefronts == 400


def test_an_address_does_not_wrap_around_into_its_array(tmp_path):
    source = f"__global__ void k(int n) {{ {PROBE} t[n + lane] = 1; }}"
    assert "outside" in trace_source(tmp_path, source, args={"n": 2**22}).accesses[0].unknown
