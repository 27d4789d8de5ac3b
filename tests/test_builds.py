"""swizgen's own Makefile, and the manual's recipes for other people's builds."""

import os
import re
import shlex
import sys
import time

import pytest

from tests.support import ROOT, run, tool

MANUAL = "".join(
    (ROOT / "docs" / page).read_text("utf-8")
    for page in ("swizzle-a-tile.md", "reference/commands.md")
)


def put_on_path(folder, monkeypatch, name, script):
    (path := folder / "my bin" / name).parent.mkdir()
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
    # These come from the make that runs the tests.
    for variable in ("MAKEFLAGS", "MAKELEVEL", "EXTRA", "ARGS", "VENV"):
        monkeypatch.delenv(variable, raising=False)
    return path


@pytest.mark.parametrize(
    ("banner", "extra"),
    [
        ("| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: 12.4   |", "cuda12"),
        ("| NVIDIA-SMI 580.65.06   Driver Version: 580.65.06   CUDA Version: 13.0   |", "cuda13"),
        ("| NVIDIA-SMI 610.43.02   KMD Version: 610.43.02   CUDA UMD Version: 13.3  |", "cuda13"),
        ("| NVIDIA-SMI 470.57.02   Driver Version: 470.57.02   CUDA Version: 11.4   |", "nvrtc"),
        ("NVIDIA-SMI has failed because it could not communicate with the driver.", "nvrtc"),
    ],
)
def test_make_installs_the_extra_for_the_driver(tmp_path, monkeypatch, banner, extra):
    put_on_path(tmp_path, monkeypatch, "nvidia-smi", f"echo '{banner}'")
    assert f',{extra}]"' in run(tool("make"), "--dry-run", f"VENV={tmp_path}", "demo", cwd=ROOT)


@pytest.mark.parametrize("generator", [None, "Unix Makefiles", "Ninja"])
def test_a_recipe_emits_and_compiles_only_when_it_must(tmp_path, monkeypatch, generator):
    python, log = shlex.quote(sys.executable), tmp_path / "emitted"
    script = f"echo >> '{log}'; PYTHONPATH='{ROOT}' exec {python} -m swizgen \"$@\""
    installed = put_on_path(tmp_path, monkeypatch, "swizgen", script)
    language, name = ("cmake", "CMakeLists.txt") if generator else ("make", "Makefile")
    (tmp_path / name).write_text(re.search(f"(?s)```{language}\n(.*?)```", MANUAL)[1])
    (tmp_path / "main.cpp").write_text(
        '#include <cstdio>\n#include "keys.cuh"\nint main() { printf("%d", keys::size); }'
    )
    tool("g++")
    command, folder = [tool("ninja" if generator == "Ninja" else "make")], tmp_path
    if generator:
        run(tool("cmake"), "-G", generator, "-S", tmp_path, "-B", folder := tmp_path / "build")

    def build(rows=None):
        """Return how often swizgen ran, whether main was compiled, and what that prints."""
        program = folder / "main"
        log.write_text("")
        before = program.exists() and program.stat().st_mtime_ns
        time.sleep(0.05)  # past the resolution of a file's time
        if rows:
            (tmp_path / "keys.toml").write_text(f'dtype = "f32"\nshape = [{rows}, 32]')
        run(*command, cwd=folder)
        return len(log.read_text()), program.stat().st_mtime_ns != before, run(program)

    assert [build(rows=8), build()] == [(1, True, "256"), (0, False, "256")]
    assert [build(rows=8), build()] == [(1, False, "256"), (0, False, "256")]
    assert [build(rows=16), build()] == [(1, True, "512"), (0, False, "512")]
    installed.touch()
    assert [build(), build()] == [(1, False, "512"), (0, False, "512")]
    (folder / "gen" / "keys.cuh").unlink()
    if generator == "Unix Makefiles":
        (folder / "gen" / "keys.stamp").unlink()
    assert [build(), build()] == [(1, True, "512"), (0, False, "512")]


def test_the_cmake_recipe_links_a_transpose_into_a_cpp_program(tmp_path, monkeypatch):
    tool("nvcc")
    script = f"PYTHONPATH='{ROOT}' exec {shlex.quote(sys.executable)} -m swizgen \"$@\""
    put_on_path(tmp_path, monkeypatch, "swizgen", script)
    (tmp_path / "CMakeLists.txt").write_text("".join(re.findall("(?s)```cmake\n(.*?)```", MANUAL)))
    (tmp_path / "transpose_f16.toml").write_text(re.search("(?s)```toml\n(.*?)```", MANUAL)[1])
    (tmp_path / "keys.toml").write_text('dtype = "f32"\nshape = [8, 32]')
    (tmp_path / "main.cpp").write_text(
        '#include <cstdio>\n#include "keys.cuh"\n#include "transpose_f16.cuh"\n'
        "int main(int count, char** words) {\n"
        "  if (count > 1) return transpose_f16::launch(words[0], words[1], 1, 1, nullptr);\n"
        '  printf("%d", keys::size);\n}'
    )
    run(tool("cmake"), "-S", tmp_path, "-B", build := tmp_path / "build")
    run(tool("cmake"), "--build", build)
    assert run(build / "main") == "256"
