"""The compile cache. Only the last two tests need a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import swizgen
from swizgen.ops import loader
from swizgen.runtime import compiler
from tests.support import ROOT, python


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, request):
    monkeypatch.setenv("SWIZGEN_CACHE_DIR", str(tmp_path / "cache"))
    if not request.node.get_closest_marker("gpu"):  # the others need no NVRTC
        monkeypatch.setattr(compiler, "compiler_version", lambda: (13, 0))
    return tmp_path / "cache"


def get(content, what="a class", arch="sm_90"):
    return compiler.get_or_compile(what, arch, lambda: content)


def test_an_entry_is_kept_for_its_class_architecture_compiler_and_flags(monkeypatch):
    assert [get(b"first"), get(b"again")] == [b"first", b"first"]
    assert [get(b"class", what="another"), get(b"arch", arch="sm_80")] == [b"class", b"arch"]
    changes = {"compiler_version": lambda: (13, 1), "OPTIONS": ("-G",)}
    for name, value in changes.items():
        monkeypatch.setattr(compiler, name, value)
        assert get(name.encode()) == name.encode()


def test_the_fingerprint_follows_the_code_and_the_templates(tmp_path, monkeypatch):
    for name in ("PACKAGE", "TEMPLATES"):
        monkeypatch.setattr(loader, name, tmp_path)
    seen = set()
    for name, text in [("a.py", "1"), ("a.py", "2"), ("a.cu.j2", "1"), ("a.cu.j2", "2")]:
        (tmp_path / name).write_text(text)
        seen.add(loader._fingerprint.__wrapped__())
    assert len(seen) == 4


@pytest.mark.parametrize("damage", [lambda _: b"", lambda e: e[:-1], lambda e: e[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(folder, damage):
    get(b"cubin")
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [get(b"rebuilt"), get(b"again")] == [b"rebuilt", b"rebuilt"]


def test_it_works_with_nowhere_to_write(folder, monkeypatch):
    folder.write_text("a file is in the way")
    assert [get(b"first"), get(b"again")] == [b"first", b"again"]

    def no_home():
        raise RuntimeError

    monkeypatch.setattr(Path, "home", no_home)
    for name in ("SWIZGEN_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert get(b"homeless") == b"homeless"


def test_processes_that_race_each_get_a_whole_entry_and_leave_one(folder):
    code = """
from swizgen.runtime import compiler
compiler.compiler_version = lambda: (13, 0)
for i in range(30):
    content = bytes([i]) * 10**5
    assert compiler.get_or_compile(str(i), "sm_90", lambda: content) == content
"""
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: python("-c", code, cwd=ROOT), range(3)))
    assert [path.suffix for path in folder.iterdir()] == [".bin"] * 30


@pytest.mark.gpu
def test_a_new_process_and_a_new_size_neither_prove_nor_compile(folder):
    code = """
import cupy
from swizgen import ops
from swizgen.ops import loader
solve, solved = loader.render_copy, []
loader.render_copy = lambda *key: solved.append(key) or solve(*key)
x = cupy.arange({0} * 512, dtype="int32").reshape({0}, 512)
assert ops.transpose(x).get().tobytes() == x.get().T.tobytes()
print(bool(solved))
"""
    proved = [python("-c", code.format(rows), cwd=ROOT, env=os.environ) for rows in (256, 1024)]
    assert (proved, len(list(folder.iterdir()))) == (["True\n", "False\n"], 1)


@pytest.mark.gpu
def test_a_launcher_compiles_once_for_all_processes_and_again_when_it_is_edited(folder, tmp_path):
    header, *_ = swizgen.emit(kernel="transpose", dtype="f32", name="k", out=tmp_path).files
    code = """
import cupy, k
run_nvrtc, compiled = k.run_nvrtc, []
k.run_nvrtc = lambda *arguments: compiled.append(1) or run_nvrtc(*arguments)
x = cupy.arange(99 * 101, dtype="int32").reshape(99, 101)
assert k.transpose(x).get().tobytes() == x.get().T.tobytes()
print(len(compiled), end="")
"""
    counts = [python("-c", code, cwd=tmp_path, env=os.environ) for _ in range(2)]
    header.write_text(header.read_text() + "// edited\n")
    assert [*counts, python("-c", code, cwd=tmp_path, env=os.environ)] == ["1", "0", "1"]
