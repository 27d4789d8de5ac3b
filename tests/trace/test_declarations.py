"""These check the names, types and addresses that a build gives for a kernel's variables."""

import pytest

from swizgen.trace.build import Options
from swizgen.trace.program import load_program
from swizgen.trace.tracing import trace_kernel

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
    found = trace_kernel(relocatable.load_kernel("k"), 32)
    stores = {each.array: each.wavefronts for each in found.accesses if each.op == "st"}
    assert stores == {"flags": 1, "common": 2, "tile": 32, "pool": 2}


def test_a_call_to_another_file_is_unknown_and_the_rest_is_counted(relocatable):
    found = trace_kernel(relocatable.load_kernel("calls"), 32)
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
