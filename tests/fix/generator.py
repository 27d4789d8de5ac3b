"""This makes seeded kernels that reach a shared tile in many ways, some only for some arguments.

Each is `k(out, in, a, b)`, has no race, and stays in bounds for `a` up to 3 and `b` up to 7.
"""

import random

THREADS = 32

PRELUDE = """\
#define AT(r, c) {at}
#define FLOAT4(x) (reinterpret_cast<float4*>(&(x))[0])
#define TWICE(x) ((x) + (x))
struct View {{ const float* data; int pitch; }};
__device__ float get(const float* p, int r, int c, int pitch) {{ return p[r * pitch + c]; }}
template <int W> __device__ float get_fixed(const float* p, int r, int c) {{ return p[r * W + c]; }}
template <class A> __device__ float get_deduced(A& t, int r, int c) {{ return t[r][c]; }}
__device__ float& pick(float* p, int i) {{ return p[i]; }}
__device__ const float* skip(const float* p, int n) {{ return p + n; }}
__device__ float add_pair(const float* p) {{ return p[0] + 3 * p[1]; }}
__device__ void bump(float& x) {{ x += 1; }}
__device__ void advance(int& i) {{ i += 1; }}
"""
# `{e}` is an element, `{base}` points to the first, and `{p}` is the pitch. `{r}` and `{c}` are any
# row and column, `{c2}` and `{c4}` are multiples, and `{low}` leaves room for three more columns.
READS = [
    "s = mix(s, {e});",
    "s = mix(s, AT({r}, {c}));",
    "s = mix(s, TWICE({e}));",
    "s = mix(s, *({base} + {r} * {p} + {c}));",
    "s = mix(s, ({base})[{r} * {p} + {c}]);",
    "{{ const float* q = {base}; s = mix(s, q[{r} * {p} + {c}]); }}",
    "{{ const float* q = {base} + {r} * {p}; s = mix(s, q[{c}]); }}",
    "{{ const float* q = &{e_low}; s = mix(s, q[0] - q[b % 4]); }}",
    "{{ const float* q = &{e4}; s = mix(s, q[b % 4]); }}",
    "{{ const float* q = &{e4}; s = mix(s, q[1] + q[2]); }}",
    "{{ const float* q = &{e4} + 3; s = mix(s, q[-(b % 4)]); }}",
    "{{ const float& x = {e}; s = mix(s, x); }}",
    "{{ auto* q = &{e}; s = mix(s, *q); }}",
    "{{ int at = {r} * {p} + {c}; s = mix(s, ({base})[at]); }}",
    "{{ int at = {r} * {p} + {c}; s = mix(s, ({base})[at] + at); }}",
    "{{ int at = {r} * {p}; at += {c}; s = mix(s, ({base})[at]); }}",
    "{{ int at = {r} * {p} + {c4}; advance(at); s = mix(s, add_pair({base} + at)); }}",
    "{{ int at = {c4}; if (b > 2) at++; s = mix(s, add_pair(&{e_at})); }}",
    "{{ int at = {low}; s = mix(s, {e_step}); s = mix(s, at); }}",
    "{{ int at = {r} / 2; s = mix(s, {e_row_step}); s = mix(s, at); }}",
    "{{ const float* q = {base} + {c};\n"
    "    for (int i = 0; i < 4; ++i, q += {p}) s = mix(s, *q); }}",
    "{{ const float* q = &{e_low}; for (int i = 0; i < 3; ++i) s = mix(s, *q++); }}",
    "{{ const float* q = &{e4}; for (int i = 0; i <= b % 4; ++i) {{ s = mix(s, *q); ++q; }} }}",
    "{{ const float* q = {base}; for (int i = 0; i < b; ++i) q += {p}; s = mix(s, q[{c}]); }}",
    "{{ float2 v = *(float2*)&{e2}; s = mix(s, v.x - 2 * v.y); }}",
    "{{ float3 v = *reinterpret_cast<float3*>(&{e_low}); s = mix(s, v.x + 2 * v.y - v.z); }}",
    "{{ float4 v = FLOAT4({e4}); s = mix(s, v.x + 2 * v.y + 3 * v.z + 4 * v.w); }}",
    "s = mix(s, reinterpret_cast<const float4*>(&{e4})->w);",
    "s = mix(s, reinterpret_cast<float4&>({e4}).z);",
    "s = mix(s, ((float4*){base})[({r} * {p} + {c4}) / 4].y);",
    "s = mix(s, ((float2*){base})[{r} * ({p} / 2) + {c} / 2].y);",
    "{{ float v[3]; memcpy(v, &{e_low}, sizeof(v)); s = mix(s, v[0] + v[1] - v[2]); }}",
    "{{ float v[4]; memcpy(v, &{e4}, 16); s = mix(s, v[0] + v[3]); }}",
    "s = mix(s, *(float*)((char*){base} + 4 * ({r} * {p} + {c})));",
    "s = mix(s, ((unsigned char*)&{e})[2]);",
    "s = mix(s, get({base}, {r}, {c}, {p}));",
    "s = mix(s, get({base}, {r}, {c}, {p}) - get(in, {r}, {c}, {p}));",
    "s = mix(s, get_fixed<{p}>({base}, {r}, {c}));",
    "s = mix(s, pick({base}, {r} * {p} + {c}));",
    "s = mix(s, *skip({base}, {r} * {p} + {c}));",
    "s = mix(s, skip({base}, {r} * {p})[{c}]);",
    "s = mix(s, add_pair(&{e2}));",
    "s = mix(s, add_pair(&{e_low}));",
    "s = mix(s, (b & 1 ? {base} : in)[{r} * {p} + {c}]);",
    "s = mix(s, *(b & 1 ? &{e} : &other[{c}]));",
    "{{ const float* q = in; if (b & 1) q = {base}; s = mix(s, q[{r} * {p} + {c}]); }}",
    "{{ View v = {{{base}, {p}}}; s = mix(s, v.data[{r} * v.pitch + {c}]); }}",
    "{{ auto read = [&](int y, int x) {{ return AT(y, x); }}; s = mix(s, read({r}, {c})); }}",
    "s = mix(s, &{e} - {base});",
    "s = mix(s, {p});",
    "s = mix(s, in[{r} * {p} + {c}]);",
    "s = mix(s, ({base})[(t * 37 + b * 101) % (R * {p})]);",
    "s = mix(s, {e_indirect});",
    "{{ float tile[2] = {{1, 2}}; s = mix(s, tile[b & 1]); }}",
    "\n#ifdef OTHER_BUILD\n  s = mix(s, {e});\n#endif\n",
]
ROW_READS = [  # where `{name}` is an array of rows
    "s = mix(s, get_deduced({name}, {r}, {c}));",
    "{{ auto& same = {name}; s = mix(s, same[{r}][{c}]); }}",
    "{{ const float* row = {name}[{r}]; s = mix(s, row[{c}]); }}",
    "{{ float (*rows)[{p}] = {name}; s = mix(s, rows[{r}][{c}]); }}",
    "{{ float (*rows)[{p}] = {name} + 1; s = mix(s, rows[{r} / 2][{c}]); }}",
    "s = mix(s, *({name}[{r}] + {c}));",
    "s = mix(s, {name}[0][{r} * {p} + {c}]);",
    "s = mix(s, {name}[{r} / 2][{c} + {p}]);",
    "s = mix(s, sizeof({name}[0]));",
    "for (float x : {name}[{r}]) s = mix(s, x);",
]
WRITES = [  # each thread has its own row
    "{own} = s;",
    "bump({own});",
    "atomicAdd(&{own}, 2.0f);",
    "FLOAT4({own4}) = make_float4(s, 1, 2, 3);",
    "{{ float* q = &{own4}; q[1] = s; q[2] = 5; }}",
]
# Each has its file scope, its declaration, its name, and whether it has rows.
TILES = [
    ("", "__shared__ __align__(16) float tile[R][{p}];", "tile", True),
    ("", "__shared__ __align__(16) float tile[R][{p}];", "tile", True),
    ("", "__shared__ __align__(16) float tile[R * {p}];", "tile", False),
    ("", "__shared__ __align__(16) float tile[R * {p}];", "tile", False),
    ("", "__shared__ __align__(16) float tile[2][R][{p}];", "tile[a & 1]", True),
    ("", "__shared__ __align__(16) float tile[2][R * {p}];", "tile[a & 1]", False),
    ("", "extern __shared__ float pool[][{p}];", "pool", True),
    ("", "extern __shared__ int pool[];\n  float* tile = (float*)pool;", "tile", False),
    ("namespace ns {{ __shared__ __align__(16) float g[R][{p}]; }}", "", "ns::g", True),
    (
        "struct __align__(16) Storage {{ float head[4]; float tile[R][{p}]; }};",
        "__shared__ Storage smem;",
        "smem.tile",
        True,
    ),
    (
        "union Storage {{ float tile[R][{p}]; float4 wide[R * {p} / 4]; }};",
        "__shared__ Storage smem;",
        "smem.tile",
        True,
    ),
]


class _Kernel:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.rows, self.columns = 32, rng.choice([8, 16, 32, 32, 48, 64])
        self.pitch = rng.choice(["C", "C", "PITCH", "(C + PAD)", str(self.columns)])
        self.outer, self.declaration, self.name, self.has_rows = rng.choice(TILES)

    def element(self, row, column):
        if self.has_rows:
            return f"{self.name}[{row}][{column}]"
        return f"{self.name}[{row} * {self.pitch} + {column}]"

    def fill_in(self, statement):
        choose, at = self.random.choice, self.element
        r = choose(["t", "t", "((t + b) % R)", "(t / 2)", "(R - 1 - t)", "b", "0"])
        c = choose(["b", "(t % C)", "((t * 5 + b) % C)", "3", "(C - 1 - b)"])
        c2, c4 = (choose([f"({c} / {n} * {n})", f"(b % 2 * {n})"]) for n in (2, 4))
        low = choose(["(b % 5)", f"({c} % (C - 3))"])
        columns = {"e": c, "e2": c2, "e4": c4, "e_low": low, "e_at": "at", "e_step": "at++"}
        words = {name: at(r, column) for name, column in columns.items()}
        words |= {"e_row_step": at("at++", c), "e_indirect": at(f"((int)other[{c}] % R)", c)}
        words |= {"own": at("t", c), "own4": at("t", c4), "name": self.name}
        base = f"(&{self.name}[0][0])" if self.has_rows else self.name
        return statement.format(r=r, c=c, c4=c4, low=low, p=self.pitch, base=base, **words)

    def make_statement(self):
        rng, reads = self.random, READS + ROW_READS * self.has_rows
        if self.outer.startswith("union"):
            reads = reads + ["s = mix(s, smem.wide[({r} * {p} + {c4}) / 4].z);"] * 20
        is_write = rng.random() < 0.15
        statement = self.fill_in(rng.choice(WRITES if is_write else reads))
        guard = rng.choice(["", "", "if (a == 1) ", "if (a > 1) ", "if (b & 2) "])
        guarded = f"{guard}{{ {statement} }}" if guard else statement
        return f"__syncthreads();\n  {guarded}\n  __syncthreads();" if is_write else guarded

    def write(self):
        rng, pitch = self.random, self.pitch
        sizes = {"R": self.rows, "C": self.columns, "PAD": 0, "PITCH": "(C + PAD)"}
        form = rng.choice(["#define {} {}", "constexpr int {} = {};"])
        is_template = not self.outer and rng.random() < 0.25
        named = {x: y for x, y in sizes.items() if not (is_template and x == "R")}
        body = [
            self.declaration.format(p=pitch),
            "__shared__ float other[C];",
            "int t = threadIdx.x;",
            "float s = 0;",
            "for (int i = t; i < C; i += 32) other[i] = in[i];",
            f"for (int j = 0; j < {pitch}; ++j) {self.element('t', 'j')} = in[t + 32 * j];",
            "__syncthreads();",
            f"for (int j = 0; j < 4; ++j) s = mix(s, {self.element('t', '(j + b) % C')});",
            *(self.make_statement() for _ in range(rng.randint(1, 3))),
            f"out[t] = mix(s, {self.element('(t ^ 1)', 'b')});",
        ]
        lines = [
            *(form.format(*each) for each in named.items()),
            PRELUDE.format(at=self.element("(r)", "(c)")),
            "__device__ float mix(float s, float x) { return (int)(s * 3 + x) % 8191; }",
            self.outer.format(p=pitch),
            "template <int R>" if is_template else "",
            "__global__ void k(float* out, const float* in, int a, int b) {",
            *(f"  {each}" for each in body),
            "}\n",
        ]
        return "\n".join(lines), f"k<{self.rows}>" if is_template else "k"


def generate(seed):
    """Return a kernel's source and its name."""
    return _Kernel(seed).write()
