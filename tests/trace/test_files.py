"""These trace files as people have them, through the command line."""

import pytest

import swizgen
from swizgen.trace import compiling as front_end
from tests.support import EXAMPLES, tool
from tests.traces import invoke, load_case

pytestmark = pytest.mark.usefixtures("tools")

SOURCE = """#include <cstdint>
#include "pitch.cuh"  // caf\N{LATIN SMALL LETTER E WITH ACUTE}
namespace {
template <class T, uint32_t SIDE> __global__ void turn(T* data) {
  __shared__ T tile[SIDE][SIDE + PAD];
  put(tile[threadIdx.x], data[threadIdx.x]);
  __syncthreads();
  data[threadIdx.x] = tile[0][threadIdx.x];
}
}"""


def hide_tool(monkeypatch, program):
    finder = front_end.find_tool
    monkeypatch.setattr(front_end, "find_tool", lambda name: name != program and finder(name))


def use_compiler(monkeypatch, by):
    if by == "nvcc":
        tool("nvcc")
    else:
        hide_tool(monkeypatch, "nvcc")


@pytest.mark.parametrize(
    ("by", "encoding", "pad"), [("nvcc", "utf-8-sig", 0), ("NVRTC", "utf-16", 1)]
)
def test_a_template_that_is_never_instantiated_with_headers_and_macros(
    tmp_path, monkeypatch, by, encoding, pad
):
    use_compiler(monkeypatch, by)
    (headers := tmp_path / "my $(headers)").mkdir()
    (headers / "pitch.cuh").write_text(
        "template <class T> __device__ void put(T* to, T x) { *to = x; }"
    )
    path = tmp_path / "it's [a] `file`.cu"
    path.write_text(SOURCE, encoding, newline="\r\n")
    options = "--block=32", f"-I{headers}", f"-DPAD=({pad}, {pad})", "--json", "--check"
    status, found = invoke(path, "--kernel=turn<float, 32>", *options)
    assert (status, found["compiler"], found["wavefronts"]) == (1 - pad, by, 2 if pad else 33)
    assert found["accesses"][0]["name"] == f"pitch.cuh:1 < {path.name}:6"
    assert found["accesses"][0]["file"] == str(headers / "pitch.cuh")
    [array] = found["arrays"]
    assert (array["name"], array["type"], array["shape"]) == ("tile", "float", [32, 32 + pad])


def test_a_cubin_alone_is_enough_and_can_be_told_its_arrays(tmp_path):
    (path := tmp_path / "k.cubin").write_bytes(
        load_case("transposes.cu deinterleave").cubin.content
    )
    options = "--kernel=transpose<float,0>", "--block=32x8", "--arg=2=64", "--arg=3=64", "--solve"
    status, found = invoke(path, *options, "--array=tile=f32:32x32@static+0", "--json")
    [array] = found["arrays"]
    assert (status, found["wavefronts"], array["solved"], array["optimal"]) == (0, 1056, 64, True)
    assert array["layout"] == swizgen.solve(dtype="f32", tile="32x32").to_dict()["layout"]


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("__global__ void k(int* gr\xf6\xdfe) {}", "only ASCII in names"),
        ("__global__ void k() {}\nint main() { k<<<1, 1>>>(); }  // \xf6", "no host code"),
    ],
)
def test_nvrtc_says_what_only_nvcc_takes(tmp_path, monkeypatch, source, advice):
    hide_tool(monkeypatch, "nvcc")
    (tmp_path / "k.cu").write_text(source, "utf-8")
    with pytest.raises(swizgen.InputError, match=advice):
        swizgen.trace(tmp_path / "k.cu", kernel="k", block=32)


@pytest.mark.parametrize("by", ["nvcc", "NVRTC"])
def test_headers_keep_their_names_in_any_script(tmp_path, monkeypatch, by):
    use_compiler(monkeypatch, by)
    (folder := tmp_path / "jos\xe9").mkdir()
    names = ["200.cuh", "gr\xf6\xdfe.cuh", "\u884c\u5217\U0001f642.cuh"]
    for k, name in enumerate(names):
        (folder / name).write_text(f"__device__ void put{k}(volatile int* to) {{ *to = 1; }}")
    kernel = "__global__ void k() { __shared__ int t[3]; put0(t); put1(t + 1); put2(t + 2); }"
    (folder / "k.cu").write_text("".join(f'#include "{x}"\n' for x in names) + kernel, "utf-8")
    found = swizgen.trace(folder / "k.cu", kernel="k", block=32)
    assert sorted(each.file for each in found.accesses) == [str(folder / x) for x in names]


def test_ptx_is_assembled_by_the_linker_where_there_is_no_ptxas(tmp_path, monkeypatch):
    kernel = load_case("reductions.cu reduce_strided")
    hide_tool(monkeypatch, "ptxas")
    (tmp_path / "k.ptx").write_text(kernel.build.ptx)
    found = swizgen.trace(tmp_path / "k.ptx", kernel="reduce_strided", block=512)
    assert (found.compiler, found.wavefronts) == ("nvJitLink", 302)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("k.cu", b"__global__ void k() {\n  oops;\n}", 'k.cu(2): error: identifier "oops"'),
        ("k.cu", b"template <int> __global__ void k() {}", "give its arguments"),
        ("k.ptx", b"hello", "no .target line"),
        ("k.cubin", b"", "not a cubin"),
        ("k.cubin", b"\x7fELF\x02" + bytes(13) + b"\xbe" + bytes(9), "damaged or truncated"),
        ("k.cu", None, "cannot be read"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, output = invoke(tmp_path / name, "--block=32")
    assert status == 2 and output.startswith(str(tmp_path / name)) and message in output


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--arch=sm_70", "unknown architecture"),
        ("--arg=n", "takes NAME=VALUE"),
        ("-Inowhere", "nowhere is not a folder"),
        ("-D1x", "not a C name"),
    ],
)
def test_a_bad_flag_is_named(flag, message):
    status, output = invoke(EXAMPLES / "transpose.cu", flag)
    assert status == 2 and message in output


@pytest.mark.parametrize("flags", [["-X", "-rdc=true"], ["-DTARGET=(which ? put : skip)"]])
def test_a_call_that_is_not_followed_fails_the_check(tmp_path, flags):
    (tmp_path / "k.cu").write_text("""
        #ifndef TARGET
        #define TARGET put
        #endif
        __noinline__ __device__ void put(float* s) { s[32 * threadIdx.x] = 1; }
        __noinline__ __device__ void skip(float* s) { s[1] = 2; }
        __global__ void k(float* out, int which) {
          __shared__ float s[1024];
          void (*volatile chosen)(float*) = TARGET;
          chosen(s);
          *out = s[5];
        }""")
    status, output = invoke(tmp_path / "k.cu", "--block=32", "--arg=which=1", "--check", *flags)
    assert status == 1 and "k.cu:10: this call is not followed" in output


@pytest.mark.parametrize(("by", "name"), [("nvcc", "gr\xf6\xdfe"), ("NVRTC", "size")])
def test_a_second_macro_replaces_the_first_in_a_file_and_a_namespace_of_any_name(
    tmp_path, monkeypatch, by, name
):
    use_compiler(monkeypatch, by)
    path = tmp_path / 'gr\xf6\xdfe "a\\b??".cu'
    kernel = f"""#include "macro.h"  /*
    #define {name}_at(row, col) {name}[col][row]
    */
    namespace outer {{ template <int N> __global__ void turn(float* data) {{
      __shared__ float {name}[N][N];
      {name}_at(threadIdx.y, threadIdx.x) = data[threadIdx.x];
      __syncthreads();
      data[threadIdx.x] = {name}_at(threadIdx.x, threadIdx.y);
    }} }}
    __global__ void other(float* data) {{
      __shared__ float {name}[32][32];
      {name}[threadIdx.x][threadIdx.y] = data[threadIdx.x];
      __syncthreads();
      data[threadIdx.x] = {name}[threadIdx.y][threadIdx.x];
    }}"""
    path.write_text(kernel, "utf-8")

    def traced(macro, kernel="turn<32>"):
        (tmp_path / "macro.h").write_text(macro, "utf-8")
        return swizgen.trace(path, kernel=kernel, block="32,32", solve=True)

    half = traced(f"#define {name}_at(row, col) {name}[row][(col) ^ (((row) & 0x7) << 2)]")
    [array] = half.arrays
    assert (half.accesses[0].file, array.name, array.wavefronts) == (str(path), name, 32 + 128)
    assert traced(array.paste).wavefronts == array.solved == 64
    [apart] = traced(array.paste, "other").arrays
    assert apart.paste == f"#define {name}_at2(row, col) {name}[row][(col) ^ (row)]"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([EXAMPLES / "attention-96.toml"], "use `swizgen analyze`"),
        ([EXAMPLES / "transpose.cu", "-X", "-G"], "-G cannot be traced"),
        ([EXAMPLES / "transpose.cu", "-D", "A=1\\"], "in one whole line"),
    ],
)
def test_what_cannot_be_traced_is_refused_before_it_is_compiled(arguments, cause):
    status, output = invoke(*arguments)
    assert status == 2 and cause in output


def test_a_load_and_a_store_that_conflict_alike_are_explained_once(tmp_path):
    (path := tmp_path / "k.cu").write_text("""__global__ void k(float x) {
      volatile __shared__ float tile[32][32];
      tile[threadIdx.x][0] += x;
      tile[threadIdx.x][1] += x;
      tile[threadIdx.x][2] += x;
    }""")
    _, output = invoke(path, "--block=32")
    explained = [line.partition(": ")[0] for line in output.splitlines() if "in bank" in line]
    assert explained == ["k.cu:3", "k.cu:4", "k.cu:5"]
