import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from swizgen.cli.commands import app
from tests.support import EXAMPLES, ROOT, python

ATTENTION = EXAMPLES / "attention-96.toml"
BROKEN = EXAMPLES / "attention-96-broken.toml"
TILE = ["--dtype=f32", "--tile=32x32"]
PTX = (ROOT / "tests" / "trace" / "kernels" / "scores_triton.ptx").read_text()
NO_SPACE = os.strerror(errno.ENOSPC)


def swizgen(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_prove_leads_with_the_answer_and_shows_the_three_properties():
    result = swizgen("prove", "--dtype=f32", "--tile=32x32", "--swizzle-size=128")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1] == "offset = row * 32 + (col ^ row)"
    assert all(f"Property {number}" in result.stdout for number in (1, 2, 3))


def test_emit_reports_bytes_counts_and_files_in_json(tmp_path):
    result = swizgen("emit", "--dtype=f16", "--tile=64x96", "--chunk=16", "-o", tmp_path, "--json")
    report = json.loads(result.stdout)
    assert report["layout"] == {
        "offset": "(row * 96 + col) ^ (((row * 96 + col) >> 3) & 0x18)",
        "bytes": 12288,
        "cute": "Swizzle<2,3,3>",
        "tma": None,
    }
    assert (report["wavefronts"], report["ideal"]) == (192, 192)
    assert report["files"] == [str(tmp_path / "tile.cuh")]


@pytest.mark.parametrize("command", [["prove"], ["emit", "-o", "unused"], ["verify"]])
def test_a_failed_proof_exits_1_and_still_prints_json(command):
    result = swizgen(*command, BROKEN, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["bijective"], report.get("wavefronts")) == (1, False, None)
    assert report["collision"] == [[4, 64], [5, 40]]


def test_bad_input_exits_2_with_the_cause_on_stderr():
    result = swizgen("prove", "--dtype=f17", "--tile=8x8", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("dtype: unknown element type 'f17'")


@pytest.mark.parametrize("command", ["verify", "bench"])
def test_with_no_gpu_they_say_so_and_exit_3(command):
    done = subprocess.run(
        [sys.executable, "-m", "swizgen", command, "--dtype=f32"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.startswith(("no GPU", "CuPy"))


def test_markup_and_control_codes_in_names_and_paths_stay_text(tmp_path):
    path = tmp_path / "tile.toml"
    path.write_text(
        'dtype = "f32"\nshape = 32\n[[access]]\nname = "[/red]\\u001b[2J"\nop = "ld"\nindex = "tid"'
    )
    result = swizgen("emit", path, "-o", tmp_path / "[bold]:smile:")
    assert "[/red]\\x1b[2J" in result.stdout
    assert "[bold]:smile:" in result.stdout


@pytest.mark.parametrize("flags", [[], ["--json"], ["--swizzle-size=64", "--chunk=16"]])
def test_analyze_loads_neither_sympy_nor_the_code_generator(flags):
    command = ["-X", "importtime", "-m", "swizgen", "analyze", EXAMPLES / "attention-96.toml"]
    output = python(*command, *flags, cwd=ROOT)
    assert "swizgen.proof.symbolic" in output
    assert [name for name in ("sympy", "jinja2", "swizgen.runtime") if name in output] == []


def test_help_does_not_wait_for_sympy():
    output = python("-X", "importtime", "-m", "swizgen", "emit", "--help", cwd=ROOT)
    assert "swizgen.cli.options" in output
    assert "sympy" not in output
    assert "Print one JSON object" in output


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([ATTENTION], 0),
        ([ATTENTION, "--check"], 1),
        ([ATTENTION, "--check", "--layout=Swizzle<2,3,3>"], 0),
        ([ATTENTION, "--check", "--layout=Swizzle<2,3,3>", "-D", "D=64"], 1),
        ([BROKEN], 1),
    ],
)
def test_analyze_fails_a_broken_layout_and_with_check_any_excess(arguments, status):
    result = swizgen("analyze", *arguments, "--json")
    assert (result.exit_code, len(json.loads(result.stdout)["accesses"])) == (status, 2)


def test_solve_fixes_a_broken_layout_and_says_that_it_was():
    result = swizgen("solve", BROKEN)
    assert result.exit_code == 0
    assert "The given layout is broken" in result.stdout


def test_show_without_colour_numbers_the_banks_and_stars_the_lanes():
    lines = swizgen("show", "--dtype=f32", "--tile=4x32", "--access=columns").stdout.splitlines()
    cells = ["3", *(f"{'*' * (bank < 8)}{bank}" for bank in range(32))]
    assert cells in [line.split() for line in lines]


@pytest.mark.parametrize("command", ["analyze", "solve", "show", "prove"])
def test_accesses_that_are_only_assumed_are_announced(command):
    def notes(*flags):
        report = json.loads(
            swizgen(command, "--dtype=f32", "--tile=32x32", "--json", *flags).stdout
        )
        return [note.split(",")[0] for note in report["notes"]]

    assert (notes(), notes("--access=rows")) == (["No access is given"], [])
    assert "not used" in notes("--access=rows", "--kernel=transpose")[0]


def test_commas_separate_assignments_and_block_is_threads():
    flags = "--tile=RxC", "-D", "R=4,C=min(32, 64)", "--block=32,4", "--access=cp.async"
    report = json.loads(swizgen("analyze", "--dtype=f32", *flags, "--json").stdout)
    assert (report["shape"], report["accesses"][0]["op"]) == ([4, 32], "cp.async")


def test_a_slip_in_the_flags_is_a_plain_error_like_any_other():
    command = [sys.executable, "-m", "swizgen", "solve", "--tiel\u202e=8x8"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--tiel\\u202e" in done.stderr and done.stderr.endswith("See `swizgen solve --help`.\n")


def test_a_flag_needs_its_value_and_the_value_may_start_with_a_dash():
    flags = ["prove", "--dtype", "f32", "--tile", "8x8", "--layout", "index", "--against"]
    assert CliRunner().invoke(app, [*flags, "-col + 2 * col + row * 8"]).exit_code == 0
    assert "requires an argument" in CliRunner().invoke(app, flags).stderr


def test_with_no_command_it_prints_the_help_and_exits_2():
    done = subprocess.run([sys.executable, "-m", "swizgen"], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stderr) == (2, b"")
    assert b"analyze" in done.stdout


def in_a_process(*arguments, **streams):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "swizgen", *map(str, arguments)]
    streams = {"stderr": subprocess.PIPE} | streams
    return subprocess.run(command, cwd=ROOT, env=environment, text=True, **streams)


@pytest.mark.skipif(not os.path.lexists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "arguments", [["analyze", *TILE], ["analyze", *TILE, "--json"], ["--help"], ["--version"], []]
)
def test_output_to_a_full_disk_is_an_error_of_one_line_and_no_failed_check(arguments):
    with Path("/dev/full").open("w") as full:
        done = in_a_process(*arguments, stdout=full)
        assert (done.returncode, done.stderr) == (2, f"cannot write the output: {NO_SPACE}.\n")
        assert in_a_process(*arguments, stdout=full, stderr=full).returncode == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGPIPE")
def test_a_closed_pipe_stops_it_quietly_and_is_no_failed_check():
    reader, writer = os.pipe()
    os.close(reader)
    done = in_a_process("analyze", *TILE, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, "")


@pytest.mark.parametrize("cause", [(errno.ENOSPC, NO_SPACE), (NO_SPACE,)])
def test_a_full_disk_under_the_temporary_files_is_one_line(monkeypatch, tmp_path, cause):
    def fail(*_):
        raise OSError(*cause)

    monkeypatch.setenv("SWIZGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Path, "write_text", fail)
    monkeypatch.setattr(Path, "write_bytes", fail)  # without ptxas, the first file is the cubin
    result = swizgen("trace", ROOT / "tests" / "trace" / "kernels" / "scores_triton.ptx")
    assert (result.exit_code, result.stderr) == (2, f"cannot read or write a file: {NO_SPACE}.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trace", "int a;\nint b;"], "file: expected a path, found contents. Save them as a .cu"),
        (["solve", ATTENTION.read_text()], "description: expected a path, found contents."),
        (["trace", PTX.replace("\n", " ")], "file: expected a path, found"),
        (["trace", "k.cu", "-I", PTX], "include: expected a path, found"),
        (["emit", *TILE, "-o", "a" * 256], "out: expected a path, found"),
        (["show", *TILE, "-o", "a/" * 3000], "out: expected a path, found"),
    ],
    ids=range(6),
)
def test_contents_in_place_of_a_path_get_a_short_error(arguments, message):
    result = swizgen(*arguments)
    assert (result.exit_code, result.stderr[: len(message)]) == (2, message)
    assert len(result.stderr) < 120


def test_a_file_that_did_not_change_is_reported_as_unchanged(tmp_path):
    def report(*arguments):
        return [line.split()[0] for line in swizgen(*arguments).stdout.splitlines()[-3:]]

    emit = "emit", "--kernel=transpose", "--dtype=f32", "--name=k", "-o", tmp_path
    assert [report(*emit), report(*emit)] == [["wrote"] * 3, ["unchanged"] * 3]
    (tmp_path / "k.cu").unlink()
    assert report(*emit) == ["unchanged", "wrote", "unchanged"]
    found = json.loads(swizgen(*emit, "--json").stdout)
    assert found["unchanged"] == found["files"] and len(found["files"]) == 3
    show = "show", *TILE, "-o", tmp_path / "tile.svg"
    assert [report(*show)[-1], report(*show)[-1]] == ["wrote", "unchanged"]
