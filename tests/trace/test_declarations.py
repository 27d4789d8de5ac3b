"""These check the names, types and addresses that a build gives for a kernel's variables."""

import random

import numpy as np
import pytest

from swizgen.trace.build import Options
from swizgen.trace.program import load_program
from swizgen.trace.tracing import run_kernel
from tests.support import tool

pytestmark = pytest.mark.usefixtures("tools")

SOURCE = """struct Node { int count; Node* next; const double* weights; };
__constant__ Node scene;
namespace ns { __device__ short table[4]; }
static __device__ float hidden[3];
extern __constant__ int limit;
extern __device__ float elsewhere(float*);
__shared__ double common[33];
__global__ void k(Node* node, void* raw, float (*rows)[4], int (*call)(int)) {
  __shared__ char flags[40];
  __shared__ float tile[32][32];
  extern __shared__ int pool[];
  int t = threadIdx.x;
  flags[t] = common[t] = tile[t][0] = pool[2 * t] = scene.count + ns::table[t % 4] + limit;
  __syncthreads();
  hidden[t % 3] += flags[0] + common[0] + tile[0][0] + pool[0];
}
__global__ void calls(float* out) {
  __shared__ float s[1024];
  s[32 * threadIdx.x] = common[0];
  *out = elsewhere(s);
}"""


@pytest.fixture(scope="module", params=["sm_80", "sm_90"])
def relocatable(request, tmp_path_factory):
    (path := tmp_path_factory.mktemp("rdc") / "k.cu").write_text(SOURCE)
    return load_program(path, Options(request.param, flags=["-rdc=true"]))


def test_relocatable_code_has_its_arrays_where_the_linker_put_them(relocatable):
    found = run_kernel(relocatable.load_kernel("k"), 32).trace
    stores = {each.array: each.wavefronts for each in found.accesses if each.op == "st"}
    assert stores == {"flags": 1, "common": 2, "tile": 32, "pool": 2}


def test_a_call_to_another_file_is_unknown_and_the_rest_is_counted(relocatable):
    found = run_kernel(relocatable.load_kernel("calls"), 32).trace
    assert not found.complete and found.counted == (33, 2)


def test_pointers_have_their_pointees_even_in_a_type_that_points_to_itself(relocatable):
    node, raw, rows, call = (each.ctype.pointee for each in relocatable.load_kernel("k").fields)
    assert (raw, call, rows.name, rows.dims) == (None, None, "float", (4,))
    pointees = [ctype.pointee and ctype.pointee.name for *_, ctype in node.members]
    assert (node.size, pointees) == (24, [None, "Node", "double"])


def test_constant_and_global_variables_have_types(relocatable):
    declarations = relocatable.load_kernel("k").declarations
    names = "scene", "ns::table", "_ZN2ns5tableE", "hidden"
    assert [declarations.find_type(x, None).bytes for x in names] == [24, 8, 8, 12]


def write_structs(rng, count):
    """Return random structs, each made of scalars, vectors and earlier ones, and their members."""
    kinds, text, members = (
        ["char", "short", "double", "bool", "float3", "int4", "char2", "E"],
        "",
        [],
    )
    for k in range(count):
        names = [f"m{k}_{at}" for at in range(rng.randint(1, 4))]
        forms = "{} {};", "{} {}[3];", "{} (*{})[2];", "alignas(32) {} {};"
        body = [rng.choices(forms, [6, 2, 1, 1])[0].format(rng.choice(kinds), x) for x in names]
        body.insert(
            rng.randint(0, len(body)), rng.choice(["", "", "unsigned bits : 3;", "Empty e;"])
        )
        base = f": S{rng.randrange(k)}" if k and rng.random() < 0.3 else ""
        text += f"struct S{k} {base} {{ {' '.join(body)} }};\n"
        text += f"__global__ void k{k}(char, S{k} s) {{}}\n"
        kinds, members = [*kinds, f"S{k}"][:14], [*members, *((k, each) for each in names)]
    return f"struct Empty {{}}; enum class E : short {{}};\n{text}", members


def test_members_are_where_the_compiler_says(tmp_path):
    tool("nvcc")
    text, members = write_structs(random.Random(0), 40)
    offsets = ", ".join(f"offsetof(S{k}, {name})" for k, name in members)
    (tmp_path / "k.cu").write_text(
        f"#include <cstddef>\n{text}__device__ int at[] = {{{offsets}}};"
    )
    program = load_program(tmp_path / "k.cu", Options(flags=["-w"]))
    [expected] = (x.initial for x in program.cubin.variables if x.symbol == "at")
    found = {}
    for kernel in map(program.load_kernel, program.symbols):
        _, ctype = kernel.declarations.find_parameters(kernel.entry.symbol)[1]
        assert ctype.size == kernel.entry.parameters[1].size, ctype.name
        found |= {(ctype.name, name): at for name, at, _ in ctype.list_members()}
    assert [found[f"S{k}", name] for k, name in members] == np.frombuffer(expected, "<i4").tolist()
