"""The command runs as it would without swizgen, and bad input stops before it starts."""

import os
import pty
import signal
import subprocess
import sys

import pytest

import swizgen
from swizgen import InputError, UnavailableError
from swizgen.record import recorder
from swizgen.record.capture import REQUEST
from tests.record.support import pretend_to_have_a_gpu
from tests.support import ROOT, load_cpp, nvrtc_architectures, run, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="record runs only on Linux")

LAUNCHER = """
import signal
from tests.record.support import pretend_to_have_a_gpu
from swizgen.cli.commands import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
pretend_to_have_a_gpu()
main()
"""
RECORD = [sys.executable, "-c", LAUNCHER, "record"]
COUNT_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(signal.SIGINT, lambda number, _: seen.append(number))
print("ready", flush=True)
deadline = time.monotonic() + 20
while not seen and time.monotonic() < deadline:
    time.sleep(0.01)
time.sleep(0.6)
print(seen)
sys.exit(5)
"""


def test_streams_arguments_open_files_and_the_status_pass_through(capture, tmp_path):
    read, write = os.pipe()
    script = f'cat; printf "%s|" "$@"; echo err >&2; echo more >/dev/fd/{write}; exit 42'
    command = [*RECORD, "sh", "-c", script, "sh", "--json", "a b", "-o", os.fsdecode(b"\xff")]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    options = {"cwd": ROOT, "pass_fds": [write], "env": environment, "capture_output": True}
    done = subprocess.run(command, input=b"in\n", **options)
    assert (done.returncode, done.stdout) == (42, b"in\n--json|a b|-o|\xff|")
    assert done.stderr.startswith(b"err\n") and b"exited 42" in done.stderr
    assert os.read(read, 9) == b"more\n" and not [*tmp_path.glob("swizgen-*")]


def test_the_signal_that_ends_the_command_ends_swizgen_after_its_report(capture, tmp_path):
    command = [*RECORD, "-o", tmp_path / "r.json", "sh", "-c", "kill -KILL $$"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL and "died of signal 9" in done.stderr
    assert (tmp_path / "r.json").exists()


@pytest.mark.parametrize("sender", ["process", "group", "terminal"])
def test_the_command_gets_each_signal_once(sender, capture):
    terminal, its_end = pty.openpty()
    command = [tool("setsid"), "--ctty", *RECORD, sys.executable, "-c", COUNT_SIGNALS]
    streams = {"stdin": its_end, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=ROOT, text=True, **streams) as process:
        assert process.stdout.readline() == "ready\n"
        if sender == "terminal":
            os.write(terminal, b"\x03")
        else:
            (os.killpg if sender == "group" else os.kill)(process.pid, signal.SIGINT)
        assert process.stdout.read() == "[2]\n"
    assert process.returncode == 5


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ([], {}, "command is missing"),
        ("no-such-program x", {}, "'no-such-program' is not a program"),
        ("README.md", {}, "not a program that can be run"),
        ("echo 'a", {}, "expected a program and its arguments"),
        (["true", 3], {}, "expected a program and its arguments"),
        ("true", {"blocks": 0}, "positive number or all"),
        ("true", {"buffer": 10**6}, "past the limit"),
        ("true", {"kernel": "a("}, "not a regular expression"),
        ("true", {"kernel": r"k\d"}, r"write \[0-9\]"),
        ("true", {"arrays": "tile"}, "expected NAME=TYPE:SHAPE"),
        ("true", {"out": "README.md"}, "not a recording"),
        ("true", {"out": "docs"}, "not a file"),
        ("true", {"out": "README.md/r.json"}, "not a writable folder"),
    ],
)
def test_bad_input_is_refused_even_with_no_gpu(command, flags, message, monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(InputError, match=message):
        swizgen.record(command, **flags)


def test_a_recording_replaces_an_earlier_one(capture, tmp_path, monkeypatch):
    pretend_to_have_a_gpu(monkeypatch.setattr)
    for command in "true", "false":
        swizgen.record(command, out=tmp_path / "r.json")
    assert '"returncode": 1' in (tmp_path / "r.json").read_text()


def test_a_file_that_cannot_be_saved_loses_neither_the_report_nor_the_status(capture, tmp_path):
    for status, expected in (7, 7), (0, 1):
        path = tmp_path / f"{status}.json"
        command = [*RECORD, "-o", path, "sh", "-c", f'mkdir "$0"; exit {status}', path]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, "error: it was not saved" in done.stderr) == (expected, True)


def test_with_no_gpu_the_command_is_not_run(tmp_path):
    command = [sys.executable, "-m", "swizgen", "record", "touch", tmp_path / "ran"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=hidden, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "ran").exists()) == (3, False)
    assert "no GPU" in done.stderr


@pytest.fixture
def api():
    try:
        return recorder.find_sanitizer_api(13)
    except UnavailableError as error:
        pytest.skip(str(error))


def test_the_library_builds_once_with_no_warning_and_loads(api, tmp_path, monkeypatch):
    wrapper = tmp_path / "c++ wrapper"
    compiler = f'exec {tool("g++")} -Wall -Werror "$@"'
    wrapper.write_text(f'#!/bin/sh\necho >> "{tmp_path}/calls"\n{compiler}\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CXX", f'"{wrapper}"')
    for _ in range(2):
        (tmp_path / "recorder.so").write_bytes(recorder.build_library(api))
    assert (tmp_path / "calls").read_text() == "\n"
    call = (
        "import ctypes, os; print(ctypes.CDLL('./recorder.so', os.RTLD_NOW).InitializeInjection())"
    )
    assert run(sys.executable, "-c", call, cwd=tmp_path) == "1\n"


def test_the_patches_build_for_the_oldest_and_newest_gpu(nvrtc):
    oldest, *_, newest = nvrtc_architectures()
    for number in oldest, newest:
        assert b".text.swizgen_copy" in recorder.build_patches(f"sm_{number}")


def test_python_reads_requests_as_the_recorder_writes_them(tmp_path):
    offsets = ", ".join(f"offsetof(Request, {name})" for name in REQUEST.names)
    source = f"""#include <cstddef>\n#include "buffer.h"\nusing namespace swizgen;
        extern "C" int at(int k) {{ return (int[]){{{offsets}, sizeof(Request)}}[k]; }}"""
    at = load_cpp(tmp_path, source, f"-I{recorder.SOURCES}").at
    expected = [offset for _, offset in REQUEST.fields.values()] + [REQUEST.itemsize]
    assert list(map(at, range(len(expected)))) == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PATH": ""}, "Install g\\+\\+"),
        ({"CXX": "nope"}, "no such"),
        ({"CXX": "false"}, "not build"),
    ],
)
def test_a_missing_or_broken_compiler_is_named(variables, message, api, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UnavailableError, match=message):
        recorder.build_library(api)


def test_a_missing_sanitizer_api_names_the_extra(monkeypatch):
    for name in "_wheel_folders", "_toolkit_folders":
        monkeypatch.setattr(recorder, name, list)
    with pytest.raises(UnavailableError, match=r"Sanitizer API is not installed.\n.*cuda13"):
        recorder.find_sanitizer_api(13)
