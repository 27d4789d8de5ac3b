"""These trace what a build makes or describes: binaries, compilation databases and the cache."""

import json
import os
import shlex
import sys

import pytest

import swizgen
from swizgen.trace import cache, compiling, headers
from tests.support import run, tool
from tests.traces import invoke

pytestmark = pytest.mark.usefixtures("tools")

# A column of floats with this pitch takes gcd(pitch, 32) wavefronts.
COLUMN = """__global__ void NAME() {
  volatile __shared__ float tile[32][PITCH];
  tile[threadIdx.x][0] = 1;
}
"""
BY_ARCH = "#define PITCH (__CUDA_ARCH__ == 800 ? 2 : __CUDA_ARCH__ == 900 ? 4 : 8)\n"
BY_ARCH = f"#ifdef __CUDA_ARCH__\n{BY_ARCH}#else\n#define PITCH 1\n#endif\n"


def write(path, text):
    """Write a file as if some time ago, since nothing is cached from one that may be changing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    return path


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two files have the same name, and so do their modules."""
    folder, nvcc = tmp_path_factory.mktemp("built"), tool("nvcc")
    flags = "-lineinfo", "-Xcompiler=-fPIC", "-gencode=arch=compute_80,code=sm_80"
    flags += ("-gencode=arch=compute_90,code=sm_90", "-gencode=arch=compute_90,code=compute_90")
    for name, rest in ("first", "int main() {}"), ("second", ""):
        source = write(folder / name / "k.cu", BY_ARCH + COLUMN.replace("NAME", name) + rest)
        run(nvcc, *flags, "-c", source, "-o", folder / f"{name}.o")
    objects = folder / "first.o", folder / "second.o"
    run(nvcc, *objects, "-o", folder / "program")
    run(nvcc, "-shared", *objects, "-o", folder / "libk.so.1")
    run(nvcc, "-lib", *objects, "-o", folder / "libk.a")
    run(nvcc, "-fatbin", "-arch=sm_100", source, "-o", folder / "k.fatbin")
    run(nvcc, "-dc", "-arch=sm_90", source, "-o", folder / "rdc.o")
    return folder


@pytest.mark.xdist_group("built")
@pytest.mark.parametrize("file", ["program", "libk.so.1", "libk.a"])
def test_each_kernel_of_a_binary_is_found_with_its_array_and_line(built, file):
    found = swizgen.trace(built / file, block=32, all_kernels=True).kernels
    rows = {x.kernel: (x.arch, x.wavefronts, x.arrays[0].name, x.accesses[0].name) for x in found}
    assert rows == dict.fromkeys(["first", "second"], ("sm_90", 4, "tile", "k.cu:8"))


@pytest.mark.xdist_group("built")
@pytest.mark.parametrize(
    ("file", "arch", "expected", "note"),
    [
        ("second.o", "sm_80", ("sm_80", 2), "assumed"),
        ("second.o", "sm_86", ("sm_80", 2), "its code for sm_80, which sm_86 runs"),
        ("second.o", "sm_120", ("sm_120", 4), "only PTX for sm_120"),
        ("k.fatbin", None, ("sm_100", 8), "assumed"),
        ("rdc.o", None, ("sm_90", 4), "no line information"),
    ],
)
def test_a_binary_gives_the_code_that_the_gpu_would_run(built, file, arch, expected, note):
    found = swizgen.trace(built / file, block=32, arch=arch)
    assert (found.arch, found.wavefronts) == expected and note in " ".join(found.notes)


@pytest.mark.xdist_group("built")
def test_a_binary_with_no_such_code_is_refused(built, tmp_path):
    with pytest.raises(swizgen.InputError, match="no kernel that runs on sm_75"):
        swizgen.trace(built / "program", arch="sm_75")
    with pytest.raises(swizgen.InputError, match="no cubin or PTX"):
        swizgen.trace(sys.executable)
    (cut := tmp_path / "cut.fatbin").write_bytes((built / "k.fatbin").read_bytes()[:300])
    assert invoke(cut, "--block=32")[0] == 2


def test_a_database_gives_flags_and_nothing_in_it_is_run(tmp_path):
    source = "#include <a.h>\n#include <b.h>\nstatic_assert(__cplusplus > 202000 && sizeof TEXT);\n"
    path = write(
        tmp_path / "src" / "k.cu", f"{source}#define PITCH (A * B * C * D * E * F)\n{COLUMN}"
    )
    write(tmp_path / "one, two" / "a.h", "#define A 2")
    write(tmp_path / "build" / "made" / "b.h", "#define B 2")
    write(tmp_path / "build" / "first.h", "#define D 1")
    write(tmp_path / "build" / "includes.rsp", "-isystem made -include first.h")
    evil = write(tmp_path / "evil", f"#!/bin/sh\ntouch {tmp_path}/ran")
    evil.chmod(0o755)
    words = [evil, "-ccbin", evil, f"-Xcompiler=-wrapper,{evil}", f'-DTEXT="$({evil})"', "-G"]
    words += [f"-maxrregcount=`{evil}`", "-I../one, two", "--options-file", "includes.rsp"]
    words += [
        "-DC=(1+1),E=1",
        "-Xcompiler=-Wall,-DF=1",
        "-std=c++20",
        "--generate-code=arch=compute_86,code=[sm_86]",
        "-c",
        path,
    ]
    entry = {"directory": str(tmp_path / "build"), "file": "../src/k.cu"}
    others = [{"directory": "/", "file": "other.cu", "arguments": ["nvcc", "-DC=1"]}]
    entries = [*others, entry | {"command": shlex.join(map(str, words))}, entry]
    write(tmp_path / "build" / "compile_commands.json", json.dumps(entries))
    tool("nvcc")
    found = swizgen.trace(path, block=32, compile_commands=tmp_path / "build")
    assert (found.arch, found.wavefronts, (tmp_path / "ran").exists()) == ("sm_86", 8, False)
    assert "has -G" in " ".join(found.notes) and "has 2 commands" in " ".join(found.notes)
    header = write(path.with_name("k.cuh"), path.read_text())
    options = {"compile_commands": tmp_path / "build", "defines": {"C": 8}, "arch": "sm_90"}
    assert swizgen.trace(header, block=32, **options).wavefronts == 32


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[", "not a compilation database"),
        ('[{"file": 1}]', 'entry 1: "directory" is missing'),
        ("[]", "has no command for"),
        ('[{"directory": ".", "file": "k.cu", "command": "nvcc @none"}]', "cannot be read"),
        ('[{"directory": ".", "file": "k.cu", "command": "nvcc @loop"}]', "more than 16"),
    ],
)
def test_a_bad_database_is_named(tmp_path, content, message):
    write(tmp_path / "loop", "@loop")
    database = write(tmp_path / "compile_commands.json", content)
    status, output = invoke(write(tmp_path / "k.cu", COLUMN), "--compile-commands", database)
    assert status == 2 and str(database) in output and message in output


@pytest.mark.parametrize("by", ["nvcc", "NVRTC"])
def test_a_build_is_kept_until_a_header_changes_or_is_hidden(tmp_path, monkeypatch, by):
    monkeypatch.setattr(compiling, "find_tool", tool if by == "nvcc" else lambda name: None)
    name, calls = f"_run_{by.lower()}", []
    original = getattr(compiling, name)
    monkeypatch.setattr(compiling, name, lambda *given: calls.append(1) or original(*given))
    path = write(tmp_path / "k.cu", f'#include "outer.h"\n{COLUMN}')
    outer = "#if __has_include(<new.h>)\n#include <new.h>\n#else\n#include <sub/pitch.h>\n#endif"
    write(tmp_path / "b" / "outer.h", outer)
    write(tmp_path / "b" / "sub" / "pitch.h", "#define PITCH 2")
    (tmp_path / "a" / "sub").mkdir(parents=True)

    def trace():
        found = swizgen.trace(path, block=32, include=[tmp_path / "a", tmp_path / "b"])
        return found.wavefronts, found.arrays[0].shape[1], len(calls)

    assert trace() == trace() == (2, 2, 1)
    write(tmp_path / "unrelated.txt", "")
    assert trace() == (2, 2, 1)
    write(tmp_path / "b" / "sub" / "pitch.h", "#define PITCH 4")  # of the same size and time
    assert trace() == trace() == (4, 4, 2)
    write(tmp_path / "a" / "sub" / "pitch.h", "#define PITCH 8")
    assert trace() == (8, 8, 3)
    write(tmp_path / "a" / "new.h", "#define PITCH 16")
    assert trace() == (16, 16, 4)


def test_the_cache_replaces_a_damaged_entry_and_stays_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("SWIZGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    cache.get_or_make(0, lambda: (b"old" * 300, ()))
    [entry] = (tmp_path / "trace").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.get_or_make(0, lambda: (b"new", ())) == b"new"
    for number in range(1, 6):
        cache.get_or_make(number, lambda: (bytes(1000), ()))
    assert 2000 < sum(each.stat().st_size for each in entry.parent.iterdir()) <= 2500


@pytest.mark.parametrize("by", ["nvcc", "NVRTC"])
def test_a_header_that_its_own_headers_include_is_read_once(tmp_path, monkeypatch, by):
    monkeypatch.setattr(compiling, "find_tool", tool if by == "nvcc" else lambda name: None)
    write(tmp_path / "part.cuh", '#pragma once\n#include "k.cuh"\n#define PITCH 16')
    path = write(tmp_path / "k.cuh", f'#pragma once\n#include "part.cuh"\n{COLUMN}')
    [access] = swizgen.trace(path, block=32).accesses
    assert (access.file, access.line, access.wavefronts, access.array) == (str(path), 5, 16, "tile")


def test_an_extension_gets_the_headers_and_flags_of_pytorch(tmp_path, monkeypatch):
    tool("nvcc")
    root = tmp_path / "site" / "torch"
    write(root / "__init__.py", "raise SystemExit('it must not be imported')")
    write(root / "include" / "ATen" / "ATen.h", "#if __cplusplus < 202002L\n#error\n#endif")
    write(root / "include" / "torch" / "csrc" / "api" / "include" / "torch" / "all.h", "")
    extension = (
        "#include <torch/all.h>\n#include <ATen/ATen.h>\nconstexpr int pitch() { return 4; }"
    )
    write(root / "include" / "torch" / "extension.h", extension)
    monkeypatch.syspath_prepend(root.parent)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    kernel = COLUMN.replace("[threadIdx.x]", "[threadIdx.x / pitch()]").replace("PITCH", "32")
    source = f"#include <torch/extension.h>\n{kernel}int TORCH_EXTENSION_NAME;"
    assert swizgen.trace(write(tmp_path / "k.cu", source), block=32).wavefronts == 8
    monkeypatch.setattr(headers, "find_spec", lambda name: None)
    with pytest.raises(swizgen.UnavailableError, match="PyTorch is not installed"):
        swizgen.trace(tmp_path / "k.cu", block=32)
