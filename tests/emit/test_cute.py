"""Emitted CuTe, compiled against NVIDIA's headers."""

import random

import numpy as np
import pytest

import swizgen
from tests.cute import CUTLASS, NEEDS_CUTLASS, run_on_host, staged_offsets, whole_layout
from tests.support import run, tool
from tests.targets import COMMON, CUTE_ONLY, RANKED

pytestmark = [
    NEEDS_CUTLASS,
    pytest.mark.xdist_group("cute"),  # so that the program is compiled once
]


def shuffled(seed):
    """A random linear map of an 8x16 tile, with no structure for a factoring to lean on."""
    rng, bases = random.Random(seed), [1 << bit for bit in range(7)]
    for _ in range(30):
        one, other = rng.sample(range(7), 2)
        bases[one] ^= bases[other]
    return f"SharedLinearLayout({[list(divmod(basis, 16)) for basis in bases]})"


CASES = COMMON | CUTE_ONLY
CASES |= {f"random_{k}": {"dtype": "f32", "tile": "8x16", "layout": shuffled(k)} for k in range(3)}
KINDS = "K_INTER", "K_SW128", "MN_SW32", "MN_SW64", "MN_SW128_32B"
ATOMS = {f"Layout_{kind}_Atom" for kind in KINDS}

SOURCE = """
#include <cute/atom/mma_atom.hpp>
#include <cute/atom/mma_traits_sm100.hpp>
#include <vector>
using namespace cute;

template <class L> void offsets(const char* name, int rows, int cols, L layout) {
  printf("%s", name);
  for (int i = 0; i < rows * cols; ++i) printf(" %d", int(layout(i / cols, i % cols)));
  printf("\\n");
}

// Each element's offset, with the first mode fastest.
template <class Extents, class L> void by_index(const char* name, Extents extents, L layout) {
  printf("%s", name);
  for (int i = 0; i < size(extents); ++i) printf(" %d", int(layout(idx2crd(i, extents))));
  printf("\\n");
}

// Through a pointer that swizzles addresses, from an aligned start.
template <class L> auto on_addresses(L layout) {
  return [=](int row, int col) {
    auto* const base = reinterpret_cast<uint16_t*>(1 << 20);
    return &make_tensor(make_smem_ptr(base), layout)(row, col) - base;
  };
}

// Copies each 16x16 piece out in vectors, and then the whole back into a second tile.
template <class L> auto copied(L layout) {
  std::vector<uint16_t> in(size(layout)), again(size(layout)), out(size(layout));
  for (size_t i = 0; i < in.size(); ++i) in[i] = i;
  auto plain = make_tensor(out.data(), product_each(shape(layout)), LayoutRight{});
  for (int piece = 0; piece < size(layout) / 256; ++piece) {
    auto part = [&](auto tensor) {
      const int down = size<0>(layout) / 16;
      return local_tile(tensor, Shape<_16, _16>{}, make_coord(piece % down, piece / down));
    };
    copy_aligned(part(make_tensor(in.data(), layout)), part(plain));
  }
  copy(plain, make_tensor(again.data(), layout));
  if (again != in) abort();

  auto warp = make_tiled_mma(SM80_16x8x16_F16F16F16F16_TN{}).get_slice(0);
  auto fragment = warp.partition_fragment_A(make_tensor(in.data(), layout));
  static_assert(size(fragment) * 32 == size(L{}));
  return [out, cols = int(size<1>(layout))](int row, int col) { return out[row * cols + col]; };
}
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """What the program printed under each label, and the layout that was proved for each case."""
    folder, layouts, includes, calls = tmp_path_factory.mktemp("cute"), {}, "", []
    for name, flags in CASES.items():
        emission = swizgen.emit(**flags, name=f"t_{name}", target="cute", out=folder)
        layouts[name], space = emission.proof.layout, f"t_{name}_cute"
        includes += f'#include "{emission.files[0].name}"\n'
        forms = {name: f"{space}::Layout{{}}"}
        if name in ("tall", "slabs", "wide"):
            forms[f"{name}_addresses"] = f"on_addresses({space}::AddressLayout{{}})"
        if name in ("two_swizzles", "pitched", "wide", "grid"):
            forms[f"{name}_copied"] = f"copied({space}::Layout{{}})"
        calls += [f'offsets("{k}", {space}::rows, {space}::cols, {v});' for k, v in forms.items()]
    for atom in ATOMS:
        tiled = f"tile_to_shape(UMMA::{atom}<uint16_t>{{}}, Shape<_128, _128>{{}})"
        calls.append(f'offsets("{atom}", 128, 128, on_addresses({tiled}));')
        calls.append(f'printf("{atom}_text "); print({tiled}); printf("\\n");')
    for name, flags in RANKED.items():
        emission = swizgen.emit(**flags, name=f"t_{name}", target="cute", out=folder)
        layouts[name] = emission.layout
        includes += f'#include "{emission.files[0].name}"\n'
        calls.append(f'by_index("{name}", {whole_layout(f"t_{name}", emission.layout)});')
    printed = run_on_host(folder, f"{includes}{SOURCE}\nint main() {{ {' '.join(calls)} }}")
    return dict(line.split(" ", 1) for line in printed.splitlines()), layouts


def numbers(text):
    return np.array(text.split(), int)


@pytest.mark.parametrize("name", CASES)
def test_cute_gives_the_proved_offsets(compiled, name):
    printed, layouts = compiled
    for label in printed.keys() & {name, f"{name}_addresses", f"{name}_copied"}:
        assert np.array_equal(numbers(printed[label]), layouts[name].offsets().ravel()), label
    assert name in printed


@pytest.mark.parametrize("name", RANKED)
def test_so_it_does_at_any_rank_and_in_every_stage(compiled, name):
    printed, layouts = compiled
    assert np.array_equal(numbers(printed[name]), staged_offsets(layouts[name]))


@pytest.mark.parametrize("atom", sorted(ATOMS))
def test_an_atom_is_read_by_name_and_as_cute_prints_it(compiled, atom):
    printed, _ = compiled
    for text in (f"GMMA::{atom}<half_t>", printed[f"{atom}_text"]):
        layout = swizgen.prove(dtype="f16", tile="128x128", layout=text).layout
        assert np.array_equal(numbers(printed[atom]), layout.offsets().ravel())


def test_the_use_shown_in_the_header_compiles_with_nvcc_and_copies_16_bytes(tmp_path):
    [header] = swizgen.emit(**COMMON["two_swizzles"], chunk=16, target="cute", out=tmp_path).files
    use = [line[2:] for line in header.read_text().splitlines()[5:8]]
    (tmp_path / "use.cu").write_text(
        '#include "tile_cute.cuh"\nusing T = cute::half_t;\n'
        + "__global__ void k(int row, int col, T value, T* out) {"
        + "".join(use)
        + "__syncthreads(); auto all = cute::make_tensor(out, cute::Layout<cute::_64>{});"
        + "cute::copy_aligned(tile(row, cute::_), all); }"
    )
    run(tool("nvcc"), "-std=c++17", "-arch=sm_90", f"-I{CUTLASS}", "-ptx", "use.cu", cwd=tmp_path)
    assert (tmp_path / "use.ptx").read_text().count("ld.shared.v") == 8
