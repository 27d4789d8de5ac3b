"""Programs that use CuTe's own headers, on the host and on a GPU."""

import sysconfig
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import swizgen
from tests.support import run, tool

PACKAGES = Path(sysconfig.get_path("purelib"))
CUTLASS = (found := find_spec("cutlass_library")) and Path(found.origin).parent / "source/include"
NEEDS_CUTLASS = pytest.mark.skipif(not CUTLASS, reason="nvidia-cutlass is not installed")

FILL = r"""
#include <cstdio>
#include <vector>

// Writes each element's label through a tensor in shared memory, and copies that out by address.
template <class T, class Extents, class L>
__global__ void fill(Extents extents, L layout, int bytes, int skew, unsigned char* out) {
  extern __shared__ __align__(1024) unsigned char storage[];
  unsigned char* const smem = storage + skew;
  for (int i = 0; i < bytes; ++i) smem[i] = 0;
  auto tile = cute::make_tensor(cute::make_smem_ptr<T>(smem), layout);
  constexpr int bits = cute::sizeof_bits_v<T>;
  constexpr unsigned most = bits < 16 ? (1 << bits % 16) - 1 : 65521;
  for (int i = 0; i < cute::size(extents); ++i) tile(cute::idx2crd(i, extents)) = T(i % most + 1);
  for (int i = 0; i < bytes; ++i) out[i] = smem[i];
}

template <class T, class Extents, class L>
void save(const char* name, int bytes, int skew, Extents extents, L layout) {
  unsigned char* out;
  cudaMallocManaged(&out, bytes);
  memset(out, 0xff, bytes);
  const auto kernel = fill<T, Extents, L>;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes + skew);
  fill<T><<<1, 1, bytes + skew>>>(extents, layout, bytes, skew, out);
  if (cudaGetLastError() || cudaDeviceSynchronize()) exit(1);
  FILE* const file = fopen(name, "wb");
  fwrite(out, 1, bytes, file);
  fclose(file);
}
"""


def run_on_host(folder, source):
    """What a program prints."""
    (folder / "main.cpp").write_text(source)
    paths = [CUTLASS, *PACKAGES.glob("nvidia/*/include"), *PACKAGES.glob("nvidia/*/include/cccl")]
    includes = [f"-isystem{path}" for path in paths]
    assert run(tool("g++"), "-std=c++17", "-Wall", *includes, "main.cpp", cwd=folder) == ""
    return run(folder / "a.out")


def whole_layout(name, layout, kind="Layout"):
    """The extents and the emitted layout as two arguments, with any stages as the last mode."""
    extents = [*layout.tile.shape, *[layout.stages] * (layout.stages > 1)]
    prefix = "Staged" * (layout.stages > 1)
    return f"cute::make_shape({', '.join(map(str, extents))}), {name}_cute::{prefix}{kind}{{}}"


def staged_offsets(layout):
    """The proved offsets, in CuTe's order: the first mode is the fastest, and the stage last."""
    starts = np.arange(layout.stages) * layout.stage_size
    return np.add.outer(starts, layout.offsets().ravel("F")).ravel()


def label(indices, bits):
    return indices % (2**bits - 1 if bits < 16 else 65521) + 1


def write_fill_program(folder, cases):
    """Each tile starts on the least alignment that its layout is said to need."""
    includes, calls, filled = "", [], []
    for number, flags in enumerate(cases):
        emission = swizgen.emit(**flags, name=f"t{number}", target="cute", out=folder)
        layout, [(file, text)] = emission.layout, emission.sources.items()
        includes += f'#include "{file}"\n'
        forms = {"Layout": "alignment"}
        if f"using {'Staged' * (layout.stages > 1)}AddressLayout" in text:
            forms["AddressLayout"] = "address_alignment"
        for kind, alignment in forms.items():
            space, element = f"t{number}_cute", f"cute::uint_bit_t<{layout.tile.dtype.bits}>"
            sizes = f"{space}::bytes, {space}::{alignment}"
            whole = whole_layout(f"t{number}", layout, kind)
            if kind == "Layout" or _period(text) <= 1024:
                calls.append(f'save<{element}>("{kind}{number}", {sizes}, {whole});')
                filled.append((f"{kind}{number}", layout))
    (folder / "fill.cu").write_text(f"{includes}{FILL}\nint main() {{ {' '.join(calls)} }}")
    return filled


def _period(header):
    """Dynamic shared memory is not aligned to more than 1,024 bytes."""
    return int(header.partition("address_alignment = ")[2].partition(";")[0])


def fill_on_gpu(folder, cases):
    """The name, the layout and the contents of each slot, for each of the cases' types."""
    filled = write_fill_program(folder, cases)
    run(tool("nvcc"), "-std=c++17", "-arch=native", f"-I{CUTLASS}", "fill.cu", cwd=folder)
    run(folder / "a.out", cwd=folder)
    found = []
    for name, layout in filled:
        slots = np.fromfile(folder / name, f"u{layout.tile.dtype.bytes}")
        if layout.tile.dtype.bits == 4:
            slots = np.stack([slots & 15, slots >> 4], axis=1).ravel()
        found.append((name, layout, slots))
    return found
