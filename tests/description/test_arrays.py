"""Several arrays in one description, and their struct."""

import ctypes
import json
import random
import shlex
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from swizgen.runtime.compiler import compile_cubin
from swizgen.runtime.device import current_device
from tests.support import EXAMPLES, load_cpp

ATTENTION = EXAMPLES / "flash-attention-96.toml"


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def random_arrays(rng):
    """Hosts of every alignment, under aliases that nest."""
    arrays = []
    for number in range(rng.randrange(1, 6)):
        for_tma = {"shape": [8, 128], "layout": f"tma:{rng.choice([32, 128])}"}
        odd = {"shape": [rng.randrange(1, 9), 2 * rng.randrange(1, 9)], "layout": "row-major"}
        dtype = rng.choice(["u8", "f16", "f32", "c128"])
        arrays.append({"name": f"h{number}", "dtype": dtype, **rng.choice([for_tma, odd])})
    hosts = rng.sample([each["name"] for each in arrays], len(arrays))
    for number in range(rng.randrange(3)):
        like = rng.choice(arrays) | {"stages": rng.randrange(1, 3)}
        arrays.append(like | {"name": f"a{number}", "alias": hosts[: rng.randrange(1, 4)]})
    return arrays


def test_arrays_are_aligned_and_overlap_only_as_aliases_and_gxx_places_them_alike(tmp_path):
    rng, source, placed = random.Random(0), "", []
    for number in range(25):
        memory = swizgen.emit({"name": f"k{number}", "array": random_arrays(rng)}, out=tmp_path)
        spans = {x.name: range(x.offset, x.offset + x.layout.bytes) for x in memory.arrays}
        hosts = {x.name: set(x.alias or [x.name]) for x in memory.arrays}
        for one in memory.arrays:
            assert one.offset % one.layout.address_alignment == 0
            for name, span in spans.items():
                overlaps = one.offset < span.stop and span.start < spans[one.name].stop
                assert hosts[name] & hosts[one.name] or not overlaps
            assert one.offset == min(spans[host].start for host in hosts[one.name])
        assert 0 <= memory.bytes - max(span.stop for span in spans.values()) < 1024
        source += f'#include "k{number}.cuh"\n'
        source += f'static_assert(sizeof(k{number}::SharedStorage) == {memory.bytes}, "");'
        source += f"k{number}::SharedStorage s{number};\n"
        placed += [(f"s{number}", name, span) for name, span in spans.items()]
    cells = (f"(char*)&{s}.{x} - (char*)&{s}, sizeof {s}.{x}" for s, x, _ in placed)
    source += f'extern "C" {{ long found[] = {{{", ".join(cells)}}}; }}'
    library = load_cpp(tmp_path, source, "-std=c++14", "-Wall", "-Wextra", "-Werror")
    found = (ctypes.c_long * (2 * len(placed))).in_dll(library, "found")
    assert list(found) == [n for _, _, span in placed for n in (span.start, len(span))]


@pytest.mark.parametrize("target", ["cuda", "ptx"])
def test_the_use_shown_in_the_header_compiles(nvrtc, target):
    sources = swizgen.emit(ATTENTION, name="fa", target=target).sources
    space = "fa" if target == "cuda" else "fa_ptx"
    use = "\n".join(line[2:] for line in sources[f"{space}.cuh"].splitlines()[5:7])
    body = f"{use}\nshared.k[{space}::k::offset(1, row, 8)] = shared.o[{space}::o::offset(row, 0)];"
    text = f'#include "{space}.cuh"\n__global__ void k(int row) {{ {body} }}'
    assert compile_cubin(text, sources, "sm_90").log == ""


@pytest.mark.gpu
def test_on_a_gpu_each_member_holds_its_elements_where_they_were_placed():
    memory, device = swizgen.emit(ATTENTION, name="fa"), current_device()
    rng, expected = np.random.default_rng(0), np.zeros(memory.bytes // 2, np.uint16)
    inputs, body = [], ""
    for array in memory.arrays:  # o comes after q, and overwrites it
        layout, name = array.layout, array.name
        inputs.append(rng.integers(1, 2**16, (layout.stages, *layout.tile.shape), np.uint16))
        starts = array.offset // 2 + layout.stage_size * np.arange(layout.stages)
        expected[np.add.outer(starts, layout.offsets())] = inputs[-1]
        stage = f"i / {layout.tile.elements}, " if layout.stages > 1 else ""
        at = f"fa::{name}::offset({stage}i / 96 % fa::{name}::rows, i % 96)"
        body += f"for (int i = 0; i < fa::{name}::size; ++i) shared.{name}[{at}] = *in++;"
    source = f"""#include "fa.cuh"
        extern "C" __global__ void k(const unsigned short* in, unsigned char* out) {{
          extern __shared__ __align__(fa::alignment) unsigned char smem[];
          auto& shared = *reinterpret_cast<fa::SharedStorage*>(smem);
          {body}
          for (int i = 0; i < fa::bytes; ++i) out[i] = smem[i];
        }}"""
    [kernel] = device.load_kernels(source, memory.sources, ["k"], memory.bytes)
    out = device.cupy.asarray(np.full(memory.bytes, 0xFF, np.uint8))
    kernel(1, 1, device.cupy.asarray(np.concatenate([each.ravel() for each in inputs])), out)
    assert np.array_equal(out.get().view(np.uint16), expected)


def test_each_array_is_solved_as_it_would_be_alone_and_the_output_lies_over_q():
    memory = swizgen.solve(ATTENTION)
    alone = swizgen.solve(
        dtype="f16", tile="64x96", stages=2, access="fill:source_pitch=96,ldmatrix"
    )
    assert memory["k"].layout.expression == alone.layout.expression
    assert swizgen.solve(ATTENTION, array="k").wavefronts == alone.wavefronts
    assert memory["o"].offset == memory["q"].offset
    assert memory.bytes == 2 * 96 * (128 + 2 * 2 * 64) and memory.conflict_free


@pytest.mark.parametrize(
    ("arch", "depth", "blocks"),
    [("sm_90", 96, 3), ("sm_80", 96, 2), ("sm_80", 192, 1), ("sm_89", 192, 0)],
)
def test_the_total_is_checked_against_the_architecture(tmp_path, arch, depth, blocks):
    flags = ATTENTION, "--arch", arch, "-D", f"D={depth}"
    solved = invoke("solve", *flags, "--json")
    report = json.loads(solved.stdout)
    assert (report["blocks_per_sm"], report["fits"]) == (blocks, blocks > 0)
    assert solved.exit_code == invoke("analyze", *flags).exit_code == int(not blocks)
    assert invoke("emit", *flags, "-o", tmp_path).exit_code == 2 * (not blocks)
    assert any(tmp_path.iterdir()) == (blocks > 0)


@pytest.mark.parametrize("name", ["flash-attention-96", "flash-attention-192", "gemm-fp8-scales"])
@pytest.mark.parametrize("target", ["cuda", "cute"])
def test_every_file_is_regenerated_by_its_own_command(tmp_path, monkeypatch, name, target):
    path, flags = shutil.copy(EXAMPLES / f"{name}.toml", tmp_path), {"constants": {"M": 64}}
    sources = swizgen.emit(
        path, target=target, threads=(256, 1), **flags, out=tmp_path / "out"
    ).sources
    monkeypatch.chdir(tmp_path / "out")
    for text in sources.values():
        report = json.loads(invoke(*shlex.split(text.split("\n")[1])[2:], "--json").stdout)
        assert report["files"] == report["unchanged"]


def test_one_broken_array_fails_the_whole_and_nothing_is_written(tmp_path):
    arrays = [{"name": "a"}, {"name": "b", "layout": "index / 2"}]
    description = {"dtype": "f32", "shape": [8, 8], "array": arrays}
    assert not swizgen.prove(description) and "BROKEN in b" in str(swizgen.analyze(description))
    with pytest.raises(swizgen.ProofError, match="array b: layout: Two elements share"):
        swizgen.emit(description, out=tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([{}], "number 1: name is missing"),
        ([{"name": "a"}, {"name": "A"}], "number 2: name: 'A' is taken"),
        ([{"name": "bytes"}], "'bytes' is taken"),
        ([{"name": "a b"}], "cannot name a C"),
        ([{"name": "a", "alias": "b"}], "a: alias: unknown array 'b'"),
        ([{"name": "a", "alias": "a"}], "a is an alias too"),
        ([{"name": "a", "shape": [0]}], "array a: shape: expected a positive"),
        ([{"name": "a", "constants": {}}], "Move it above the first"),
        (
            [{"name": "a", "access": "mma.m16n8k16.a"}],
            "array a: access: .* shapes of mma are m16n8k8",
        ),
        ([{"name": f"a{k}"} for k in range(65)], "expected 1 to 64 arrays"),
        (
            [
                *({"name": x} for x in "abc"),
                {"name": "d", "alias": [*"ab"]},
                {"name": "e", "alias": [*"bc"]},
            ],
            "d and e share only some",
        ),
    ],
)
def test_a_bad_array_names_the_place_and_the_cause(arrays, message):
    with pytest.raises(swizgen.InputError, match=message):
        swizgen.solve({"dtype": "f32", "shape": [16, 16], "array": arrays})


def test_an_access_that_is_not_an_arrays_is_refused():
    with pytest.raises(swizgen.InputError, match=r"Write \[\[array.access\]\]"):
        swizgen.solve({"dtype": "f32", "access": "rows", "array": [{"name": "a", "shape": 8}]})
