"""Each kernel has a use that is easy to miss, in code that the traced arguments do not run."""

import pytest

import swizgen
from tests.fix.oracle import find_difference
from tests.fix.support import fix_text
from tests.support import tool

KERNEL = """\
{outer}
__global__ void k(float* out, const float* in, int a, int b) {{
  int t = threadIdx.x;
  {declaration};
  for (int i = 0; i < 32; ++i) {filled} = in[i * 32 + t];
  __syncthreads();
  out[t] = {read};
  if (a) {{
{inner}
  }}
}}
"""
# Each has its declaration, the element that is filled, and what is read.
FLAT = "__shared__ float s[32 * 32]", "s[t * 32 + i]", "s[t * 32 + b]"
ROWS = "__shared__ float s[32][32]", "s[t][i]", "s[t][b]"
STEPPED = "__shared__ float s[32 * 32]", "s[t * 32 + i]", "(s + t * 32)[b & 31]"  # so it is padded
STRIDED = "__shared__ float s[32][LD]", "s[t][i]", "[&] { float* p = s[t]; return p[b & 31]; }()"
PADDED = "__shared__ float s[32][32]", *STRIDED[1:]
DYNAMIC = "", "pool[t * 32 + i]", "pool[t * 32 + b]"
MEMBERS = "__shared__ Two s", "s.x[t * 32 + i] = s.y[i * 32 + t]", "get(s.x, t * 32 + b)"
GET = "__device__ float get(const float* p, int i) { return p[i]; }\n"
OTHER = "#ifdef OTHER_BUILD\n#define {0}\n#else\n#define {1}\n#endif"

# Each has its tile, its file scope, what does not run, and whether a patch is expected.
TRAPS = {
    "an index that is 0 in one call": (FLAT, GET, "out[t] = get(s, t * 32) - get(s, 0);", True),
    "a row that is 0 in this build": (
        ROWS,
        OTHER.format("ROW 1", "ROW 0"),
        "out[t] = s[ROW][t];",
        True,
    ),
    "a template that calls itself": (
        FLAT,
        "template <int I> __device__ float sum(const float* p) {\n"
        "  if constexpr (I < 32) return p[I * 33] + sum<I + 1>(p); else return 0; }",
        "out[t] = sum<0>(s);",
        False,
    ),
    "a pointer by reference": (
        FLAT,
        "__device__ void next(const float*& p) { p += 32; }",
        "const float* p = s; next(p); out[t] = p[t];",
        False,
    ),
    "an index that a functor changes": (
        STEPPED,
        "struct Next { __device__ void operator()(int& i) { i += 33; } };",
        "int i = 0; Next next; next(i); out[t] = s[i];",
        True,
    ),
    "an index by forwarding reference": (
        STEPPED,
        "template <class T> __device__ void bump(T&& i) { i += 33; }",
        "int i = 0; bump(i); out[t] = s[i];",
        True,
    ),
    "a narrow index": (STEPPED, "", "unsigned char i = t % 8 * 32 + 31; out[t] = s[i];", True),
    "a helper of two members": (
        MEMBERS,
        GET + "struct Two { float x[1024], y[1024]; };",
        "out[t] = get(s.y, t * 32);",
        False,
    ),
    "a default argument": (
        FLAT,
        "__device__ float table[1024] = {1, 2};\n"
        "__device__ float get(int i, const float* p = table) { return p[i]; }",
        "out[t] = get(t * 32, s) + get(t * 32);",
        False,
    ),
    "a table of functions": (
        FLAT,
        GET + "__device__ float (*const table[])(const float*, int) = {get};",
        "out[t] = get(s, t * 32) + table[0](in, t * 32);",
        False,
    ),
    "a type that global memory has": (
        STEPPED,
        "typedef float Row[32];",
        "out[t] = ((Row*)s)[t][b & 7] + ((const Row*)in)[t][b];",
        True,
    ),
    "a size that is deduced": (
        PADDED,
        "template <class T, int N> __device__ int count(T (&)[N]) { return N; }",
        "out[t] /= count(s[0]);",
        True,
    ),
    "a constant that #if tests": (
        STRIDED,
        "#define LD 32",
        "#if LD == 32\nout[t] = 1;\n#endif",
        True,
    ),
    "an enumerator": (STRIDED, "enum { LD = 32, SLOT };", "out[t] = SLOT;", True),
    "a macro that is empty here": (
        ROWS,
        OTHER.format("DUMP(x) out[t] = x", "DUMP(x)"),
        "DUMP(s[t][1]);",
        False,
    ),
    "a macro in another build": (
        ROWS,
        "#define AT(c) s[t][c]",
        "#ifdef OTHER_BUILD\n#define COLUMN 1\nout[t] = AT(COLUMN);\n#endif",
        False,
    ),
    "a functor under an alias": (
        DYNAMIC,
        "extern __shared__ float pool[];\n"
        "struct Diagonal { __device__ float operator()(int t) { return pool[t * 33]; } };\n"
        "using Epilogue = Diagonal;",
        "out[t] = Epilogue()(t);",
        True,
    ),
    "a statement expression": (ROWS, "", "out[t] = ({ s[t]; })[b];", False),
    "a reference in braces": (ROWS, "", "float& x{s[t][0]}; out[t] = (&x)[b];", True),
    "a pointer that leaves its row": (ROWS, "", "out[t] = (&s[a][0])[t + b * 16];", True),
    "a column past its row": (ROWS, "", "out[t] = s[t & 15][t + 8];", True),
    "a first row that goes on": (ROWS, "", "out[t] = s[0][t + b * 32];", True),
    "an overload of an atomic": (
        STEPPED,
        "__device__ short atomicAdd(short* p, short x) { return *p += x; }",
        "::atomicAdd(&s[t * 32 + 1], 1.0f); out[t] = (s + t * 32)[b * 4 + 1] + sizeof s;",
        True,
    ),
    "a functor that casts": (
        FLAT,
        "struct Load { __device__ float4 operator()(float& x) { return (float4&)x; } };",
        "Load load; out[t] = load(s[t * 32]).y;",
        False,
    ),
    "a first user under #if": (
        ROWS,
        "#ifndef OTHER_BUILD\n__device__ float peek(float (*p)[32]) { return p[1][2]; }\n#endif",
        "#ifndef OTHER_BUILD\nout[t] = peek(s);\n#endif\nout[t] += s[t][1] + s[t][2] + s[t][3];",
        True,
    ),
    "a pointer to rows": (ROWS, "", "float (*v)[32] = s; out[t] = v[t][b];", True),
    "a conditional with no middle": (FLAT, "constexpr int N = 0;", "out[t] = s[N ?: 33];", True),
    "a subscript with an effect": (ROWS, "", "int r = 0; out[t] = s[r++][t]; out[t] += r;", True),
}


def write_kernel(name):
    (declaration, filled, read), outer, inner, _ = TRAPS[name]
    return KERNEL.format(
        outer=outer, declaration=declaration, filled=filled, read=read, inner=inner
    )


@pytest.mark.parametrize("name", TRAPS)
def test_a_kernel_is_left_alone_or_keeps_its_results(name):
    tool("g++")
    if name in ("a statement expression", "a conditional with no middle"):
        tool("nvcc")  # NVRTC lacks these GNU extensions
    fix, patched = fix_text(source := write_kernel(name), args={"a": 0, "b": 0})
    assert bool(fix.patch) == TRAPS[name][-1], fix.arrays
    if fix.patch:
        assert find_difference(source, patched, "k(result, in, a, b)", 32, 4096) == ""
    else:
        assert "k.cu:" in fix.arrays[0].obstacles[0]


@pytest.mark.parametrize(
    "name", ["a subscript with an effect", "a column past its row", "a first row that goes on"]
)
def test_solve_offers_no_macro_that_would_change_results(name, tmp_path):
    (tmp_path / "k.cu").write_text(write_kernel(name))
    [array] = swizgen.trace("k.cu", block=32, args={"a": 0, "b": 0}, solve=True).arrays
    assert array.paste is None and "k.cu:9" in array.obstacle


def test_each_instance_of_a_template_and_each_kernel_that_shares_the_array_is_patched():
    source = write_kernel("a pointer to rows").replace("__shared__ float s[32][32]", "")
    source = "__shared__ float s[32][32];\ntemplate <int ROW>" + source.replace("v[t]", "v[ROW]")
    source += """template __global__ void k<5>(float*, const float*, int, int);
        __global__ void wide(float* out, const float* in, int b) {
          s[threadIdx.x / 32][threadIdx.x % 32] = in[threadIdx.x];
          __syncthreads();
          out[threadIdx.x] = s[b & 1][threadIdx.x % 32];
        }"""
    fix, patched = fix_text(source, kernel="k<0>", args={"a": 0, "b": 0})
    assert "were not traced" in fix.notes[0]
    assert find_difference(source, patched, "k<5>(result, in, a, b)") == ""
    assert find_difference(source, patched, "wide(result, in, b)", 64) == ""


def test_padding_keeps_the_next_member_aligned():
    source = """struct __align__(16) Both { float x[30][32], y[128]; };
        __global__ void k(float* out, const float* in, int a) {
          __shared__ Both s;
          int t = threadIdx.x;
          if (t < 30) for (int i = 0; i < 32; ++i) s.x[t][i] = in[i * 32 + t];
          for (int i = 0; i < 4; ++i) s.y[i * 32 + t] = in[t];
          __syncthreads();
          const float* row = s.x[t % 30];
          out[t] = row[a & 31];
          if (a) ((float4*)out)[8 + t] = ((float4*)s.y)[t];
        }"""
    fix, patched = fix_text(source, args={"a": 0})
    assert fix.patch and find_difference(source, patched, "k(result, in, a)") == ""
