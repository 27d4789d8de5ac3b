"""A capture that is damaged, or that a killed program left, loses only the kernel concerned."""

import json
from itertools import combinations

import pytest
from hypothesis import given, settings

import swizgen
from swizgen.record.capture import read_kernels
from tests.record.support import files_of, pretend_to_have_a_gpu, replay
from tests.trace.damage import HOSTILE, assert_plain, damaged_json


@pytest.fixture
def files(capture):
    """This gives the path of each of transpose's files. One more kernel is in the capture."""
    replay(capture, ["transpose", "strided<4>"])
    return files_of(capture, "transpose")


def read_transpose(files):
    """Return that kernel, after checking that the other is unharmed."""
    found = {each.symbol: each for each in read_kernels(files(".symbol").parent)}
    kernel = found.pop(files(".symbol").read_text())
    assert [(each.failure, each.launch.block) for each in found.values()] == [(None, (32, 1, 1))]
    return kernel


@pytest.mark.parametrize("suffix", [".launch", ".result"])
def test_damaged_json_fails_its_kernel_or_has_the_right_types(files, suffix):
    @settings(max_examples=60)
    @given(damaged_json(json.loads(files(suffix).read_text())))
    def check(text):
        files(suffix).write_text(text)
        kernel = read_transpose(files)
        if kernel.failure:
            assert kernel.failure.startswith(f"its capture is damaged: {files(suffix).name}: ")
        else:
            numbers = [*kernel.launch.grid, *kernel.launch.block, kernel.dropped]
            numbers += (each.start for each in kernel.functions)
            assert {*map(type, numbers)} == {int}

    check()


def test_a_kernel_that_lacks_any_of_its_files_is_not_counted(files):
    contents = {x: files(x).read_bytes() for x in (".counts", ".launch", ".requests", ".result")}
    for lost in (each for count in range(1, 5) for each in combinations(contents, count)):
        for suffix, content in contents.items():
            files(suffix).write_bytes(content)
        for suffix in lost:
            files(suffix).unlink()
        is_unfinished = ".launch" in lost or ".result" in lost
        cause = "the program ended" if is_unfinished else "its capture is damaged"
        assert read_transpose(files).failure.startswith(cause)


@pytest.mark.parametrize("length", [0, 100, 1000])
def test_truncated_requests_are_not_counted_as_fewer(files, length):
    files(".requests").write_bytes(files(".requests").read_bytes()[:length])
    assert read_transpose(files).failure.endswith(".requests is truncated")


def test_a_symbol_a_failure_and_an_error_are_shown_as_plain_text(capture, monkeypatch):
    pretend_to_have_a_gpu(monkeypatch.setattr)
    command, files = replay(capture, ["transpose"]), files_of(capture, "transpose")
    files(".result").write_text(json.dumps({"failure": HOSTILE}))
    files(".symbol").write_text(HOSTILE)
    (capture / "errors").write_text("\x1b[2J<b>")
    recording = swizgen.record(command)
    assert recording.kernels[0].symbol == HOSTILE and r"error: \x1b[2J<b>" in str(recording)
    assert_plain(recording, times=3)  # the table's row, and the kernel's heading and cause
