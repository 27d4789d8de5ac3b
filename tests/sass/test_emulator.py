"""These compare emulated instructions with g++, and the outputs of the rest with nvdisasm."""

import ctypes
import random
import re

import numpy as np
import pytest

from swizgen.sass.decoder import Control
from swizgen.sass.tools import require_tool, run_tool
from swizgen.trace.build import Options
from swizgen.trace.program import load_program
from tests.support import load_cpp
from tests.traces import KERNELS, emulate, program

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("trace")]

ARCHITECTURES = "sm_75", "sm_80", "sm_90", "sm_100", "sm_120"
THREADS, ARGUMENTS = 96, {"a": 0x9E3779B9, "b": -12345, "c": 0x1234_5678_9ABC_DEF1, "d": 37}
TYPES = [
    "unsigned",
    "int",
    "unsigned long long",
    "long long",
    "short",
    "unsigned short",
    "signed char",
]

# What CUDA has built in, for the host.
HOST = """
#define __device__
static int __popc(unsigned x) { return __builtin_popcount(x); }
static int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static int __ffs(int x) { return __builtin_ffs(x); }
static unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
static int __mulhi(int x, int y) { return (long long)x * y >> 32; }
static unsigned __brev(unsigned x) {
  unsigned y = 0;
  for (int k = 0; k < 32; ++k) y |= (x >> k & 1) << (31 - k);
  return y;
}
static unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) {
  return ((unsigned long long)high << 32 | low) << (n & 31) >> 32;
}
static unsigned __byte_perm(unsigned x, unsigned y, unsigned s) {
  unsigned z = 0;
  const auto both = (unsigned long long)y << 32 | x;
  for (int k = 0; k < 4; ++k) z |= (both >> 8 * (s >> 4 * k & 7) & 255) << 8 * k;
  return z;
}
"""
SHARED = """
template <class T> __device__ T least(T x, T y) { return x < y ? x : y; }
template <class T> __device__ T most(T x, T y) { return x > y ? x : y; }
template <class T> __device__ T divisor(T x) { return x == 0 || x == T(-1) ? T(7) : x; }
"""


def expression(rng, kind, depth):
    """Return a random C expression of the type `kind`, with no undefined behaviour."""
    if depth == 0:
        leaves = [
            "t",
            "t",
            "(t * 0x9e3779b1u)",
            "(t - 40)",
            *ARGUMENTS,
            str(rng.choice([1, 3, 8, 1000])),
        ]
        return f"({kind})({rng.choice(leaves)})"
    inner = kind if rng.random() < 0.7 else rng.choice(TYPES)
    x, y, z = (expression(rng, inner, rng.randint(max(depth - 2, 0), depth - 1)) for _ in range(3))
    wide, bits = ("unsigned long long", 64) if "long" in inner else ("unsigned", 32)
    forms = [f"({wide}){x} {op} ({wide}){y}" for op in "+-*&|^+-*"]
    forms += [
        f"{x} {op} {by}" for op in "/%" for by in (f"divisor({y})", rng.choice([3, 7, 16, 96]))
    ]
    for count in (rng.randrange(bits), f"({y} & {bits - 1})"):
        forms += [
            f"{x} >> {count}",
            f"(({wide}){x} << {count}) + {z}",
            f"{z} - (({wide}){x} << {count})",
        ]
    forms += [
        f"{x} {rng.choice(['<', '<=', '==', '!='])} {y} {op} {z} > 5 ? {y} : {z}"
        for op in ("&&", "||")
    ]
    forms += [
        f"least({x}, {y})",
        f"most({x}, {y})",
        f"~{x}",
        f"-({wide}){x}",
        f"{x} < 0 ? -({wide}){x} : {x}",
    ]
    forms += [f"{name}({x})" for name in ("__popc", "__clz", "__ffs", "__brev")]
    forms += [f"__umulhi({x}, {y})", f"__mulhi({x}, {y})", f"__funnelshift_l({x}, {y}, {z})"]
    forms += [f"__byte_perm({x}, {y}, {z} & 0x7777)", f"{x} & (1u << ({y} & 31)) - 1"]
    return f"({kind})({rng.choice(forms)})"


def emulate_stores(kernel, block, arguments):
    """Return each store's addresses, in order, as offsets in the kernel's shared memory."""
    log = emulate(kernel, block, arguments).log
    assert not log.unknown
    stores = [each for each in log.accesses if each.opcode.name == "STS"]
    found = np.full((len(stores), block // 32, 32), -1)
    for lanes, store in zip(found, stores, strict=True):
        for batch in log.batches[store]:
            np.maximum.at(lanes, batch.warps, batch.addresses)
    return found.reshape(-1, block) - kernel.entry.shared.start


def check_expressions(folder, arch, seed, count):
    rng = random.Random(seed)
    texts = [expression(rng, rng.choice(TYPES[:4]), rng.randint(1, 3)) for _ in range(count)]
    parameters = "unsigned a, int b, unsigned long long c, short d"
    functions = SHARED + "".join(
        f"__device__ unsigned f{k}(unsigned t, {parameters}) {{ unsigned long long x = {text};"
        " return (x ^ x >> 13 ^ x >> 26 ^ x >> 39 ^ x >> 52) & 8191; }\n"
        for k, text in enumerate(texts)
    )
    calls = [f"f{k}(t, a, b, c, d)" for k in range(count)]
    stores = "".join(f"s[{call}] = 0;" for call in calls)
    (folder / "k.cu").write_text(
        f"{functions} __global__ void k({parameters}) {{ volatile __shared__ char s[8192];"
        f" const unsigned t = threadIdx.x; {stores} }}"
    )
    found = emulate_stores(
        load_program(folder / "k.cu", Options(arch)).load_kernel("k"), THREADS, ARGUMENTS
    )

    values = ", ".join(f"{value}ll" for value in ARGUMENTS.values())
    loop = "".join(f"for (unsigned t = 0; t < {THREADS}; ++t) *out++ = {call};" for call in calls)
    host = f"static void all(int* out, {parameters}) {{ {loop} }}"
    host += f'extern "C" void run(int* out) {{ all(out, {values}); }}'
    expected = np.zeros((count, THREADS), np.int32)
    load_cpp(folder, HOST + functions + host, "-w").run(ctypes.c_void_p(expected.ctypes.data))
    assert [text for text, x, y in zip(texts, found, expected, strict=True) if (x != y).any()] == []


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_random_integer_expressions_have_the_values_that_gcc_gives(tmp_path, arch):
    check_expressions(tmp_path, arch, seed=0, count=120)


LANES = np.arange(64) % 32
T = np.arange(64)
V = T * T % 101


@pytest.mark.parametrize("arch", ARCHITECTURES[1:])
def test_lanes_exchange_values_as_the_programming_guide_says(tmp_path, arch):
    def by_warp(function):
        return np.repeat(function(V.reshape(2, 32), axis=1), 32)

    cases = {
        "__shfl_sync(~0u, v, 5)": V[T - LANES + 5],
        "__shfl_sync(~0u, v, t * 3, 8)": V[T - T % 8 + T * 3 % 8],
        "__shfl_up_sync(~0u, v, 3, 16)": V[np.where(T % 16 >= 3, T - 3, T)],
        "__shfl_down_sync(~0u, v, 5, 8)": V[np.where(T % 8 < 3, T + 5, T)],
        "__shfl_xor_sync(~0u, v, 9)": V[T ^ 9],
        "__popc(__ballot_sync(~0u, v > 50))": np.repeat((V > 50).reshape(2, 32).sum(axis=1), 32),
        "__any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 50)": np.where(T < 32, 2, 1),
        "__reduce_add_sync(~0u, v)": by_warp(np.sum),
        "__reduce_max_sync(~0u, v - 99) + 99": by_warp(np.max),
        "__reduce_or_sync(~0u, v)": by_warp(np.bitwise_or.reduce),
        "__ffs(__match_any_sync(~0u, t / 4))": LANES // 4 * 4 + 1,
        "__ffs(__match_any_sync(~0u, t / 8 * (1ll << 40)))": LANES // 8 * 8 + 1,
    }
    stores = "".join(f"s[{text}] = 0;" for text in cases)
    (tmp_path / "k.cu").write_text(
        "__global__ void k() { volatile __shared__ char s[8192];"
        f" const int t = threadIdx.x, v = t * t % 101; {stores} }}"
    )
    found = emulate_stores(load_program(tmp_path / "k.cu", Options(arch)).load_kernel("k"), 64, {})
    assert [each.tolist() for each in found] == [each.tolist() for each in cases.values()]


def parse_life_ranges(listing):
    """Return for each address the registers that nvdisasm's life ranges mark as assigned."""
    columns, found, header = [], {}, []
    for line in listing.splitlines():
        code, _, chart = line.partition("// |")
        if (address := re.search(r"/\*([0-9a-f]{4,})\*/", code)) and chart:
            marked = (name for name, mark in zip(columns, chart, strict=False) if mark in "^x")
            found[int(address[1], 16)] = set(marked)
        elif "GPR" in chart:
            header = [chart]
        elif header and chart:
            header.append(chart)
            if "#" in chart:
                kinds = [word.strip() for word in header[0].split("|") for _ in f"{word}|"]
                prefixes = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
                digits = ["".join(each).strip() for each in zip(*header[1:], strict=True)]
                columns = [
                    x.isdigit() and f"{prefixes[k]}{int(x)}"
                    for k, x in zip(kinds, digits, strict=False)
                ]
                header = []
    return found


def check_writes(kernel, folder):
    (folder / "k.cubin").write_bytes(kernel.cubin.content)
    index = kernel.cubin.functions[kernel.entry.symbol].number
    options = "-c", "-plr", "-lrm", "narrow", "-fun", str(index), "k.cubin"
    listing = run_tool(require_tool("nvdisasm"), *options, cwd=folder)
    theirs = parse_life_ranges(
        listing.partition(f"{kernel.entry.symbol} ---")[2].partition("\n//-----")[0]
    )
    assert sum(map(len, theirs.values())) > 50
    for each in kernel.code:
        ours = {name for name in each.writes if name[-1].isdigit() and name[0] != "B"}
        if each.opcode.control is not Control.CALL and each.address in theirs:
            assert ours == theirs[each.address], (hex(each.address), each.mnemonic)


@pytest.mark.parametrize(
    ("file", "name"), [("ffts.cu", "fft_radix2"), ("tensor_cores.cu", "matmul_wmma<8>")]
)
def test_each_instruction_writes_the_registers_that_nvdisasm_says(tmp_path, file, name):
    check_writes(program(KERNELS / file).load_kernel(name), tmp_path)
