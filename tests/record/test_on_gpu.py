"""`record` on real programs. The comments in program.cu give each kernel's wavefronts."""

import json
import signal
import struct
import subprocess
import sys

import pytest

import swizgen
from swizgen.record.recorder import find_gpus, find_sanitizer_api
from swizgen.runtime.device import current_device
from tests.record.support import build_program, by_name
from tests.support import ROOT, profiled

pytestmark = pytest.mark.gpu

KERNELS = {"transpose": 1056, "strided<0>": 2, "generic": 4, "no_shared_memory": 0}


@pytest.fixture(autouse=True)
def _needs_the_sanitizer_api():
    try:
        find_sanitizer_api(find_gpus().cuda)
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def program(tmp_path):
    if current_device().arch.number != 90:
        pytest.skip("it has kernels for sm_90a")
    return build_program(tmp_path, "-arch=sm_90a")


def counts(recording, names):
    found = by_name(recording)
    return {name: found[name].wavefronts for name in names}


def test_every_block_takes_what_nsight_compute_counts(program):
    recording = swizgen.record([program, "kernels"], blocks="all")
    metric, flags = (
        "memory_l1_wavefronts_shared",
        ["--kernel-id=:::1", "--print-kernel-base=mangled"],
    )
    rows = profiled([metric], *flags, program, "kernels").splitlines()
    cells = [row.strip('"').split('","') for row in rows if metric in row]
    measured = {row[4]: int(row[-1].replace(",", "")) for row in cells}
    assert {x.symbol: x.wavefronts for x in recording.kernels} == measured
    assert by_name(recording)["transpose"].wavefronts == 6 * 1056


def test_the_first_launch_is_kept_with_its_arguments_and_the_rest_are_counted(program, capfd):
    recording = swizgen.record([program, "kernels"], blocks=2, kernel="^trans|strided<0>")
    assert capfd.readouterr() == ("right\n", "")
    transpose, strided = recording.kernels
    assert (transpose.wavefronts, transpose.launches, transpose.launched_blocks) == (2112, 5, 30)
    assert transpose.arguments == (struct.pack("ihh", 7, 8, 9).hex(), struct.pack("d", 0.5).hex())
    assert (strided.wavefronts, strided.launches, strided.shared_bytes) == (2, 2, 4096)


def test_each_node_of_a_graph_is_recorded_apart_from_the_others(program):
    found = by_name(swizgen.record([program, "graph"]))
    seen = {k: (x.wavefronts, x.launches, x.arguments) for k, x in found.items()}
    assert seen == {
        "strided<1>": (4, 6, ("02000000",)),
        "strided<2>": (8, 3, ("04000000",)),
        "strided<3>": (32, 1, ("10000000",)),
        "strided<4>": (64, 1, ("20000000",)),
    }


def test_every_branch_of_a_graph_is_recorded_and_so_is_a_kernel_that_an_update_brings(program):
    found = by_name(swizgen.record([program, "branches"]))
    assert {k: (x.wavefronts, x.launches, x.arguments) for k, x in found.items()} == {
        "strided<5>": (4, 2, ("02000000",)),
        "strided<6>": (8, 2, ("04000000",)),
        "strided<7>": (16, 1, ("08000000",)),
        "strided<8>": (32, 1, None),
    }


def test_threads_on_their_own_streams_do_not_mix(program):
    found = by_name(swizgen.record([program, "threads"]))
    expected = {f"strided<{k}>": (2 << k % 4, 50) for k in range(10, 14)} | {"strided<9>": (4, 200)}
    assert {name: (each.wavefronts, each.launches) for name, each in found.items()} == expected


@pytest.mark.parametrize(
    ("parts", "launches", "status"),
    [
        ("child", 10, 0),
        ("fork kernels", 10, 0),
        ("reset kernels", 10, 0),
        ("fault", 5, 9),
        ("kill", 5, -signal.SIGKILL),
    ],
)
def test_a_recording_outlasts_whatever_the_program_does_next(program, parts, launches, status):
    recording = swizgen.record(["timeout", "-sKILL", "60", program, "kernels", *parts.split()])
    assert (counts(recording, KERNELS), recording.returncode) == (KERNELS, status)
    assert by_name(recording)["transpose"].launches == launches


def test_a_kernel_that_waits_for_the_host_does_not_deadlock(program):
    recording = swizgen.record(["timeout", "60", program, "wait"])
    assert (recording.returncode, recording.kernels[0].wavefronts) == (0, 2)


def test_a_full_buffer_is_reported_and_loses_no_request_unnoticed(program):
    [cut], [whole] = (swizgen.record([program, "scattered"], buffer=x).kernels for x in (1, 2))
    assert (cut.wavefronts, cut.dropped > 0, whole.complete) == (None, True, True)
    requests = [sum(each.requests for each in x.accesses) + x.dropped for x in (cut, whole)]
    assert requests == [5000, 5000]


@pytest.mark.parametrize("flags", ["-arch=sm_90a -rdc=true", "-arch=sm_90a -G", "-arch=compute_90"])
def test_separate_debug_and_just_in_time_builds_are_recorded(flags, program, tmp_path):
    recording = swizgen.record([build_program(tmp_path, *flags.split()), "kernels"])
    assert counts(recording, KERNELS) == KERNELS


def test_eagerly_loaded_modules_are_recorded(program):
    recording = swizgen.record(["env", "CUDA_MODULE_LOADING=EAGER", program, "kernels"])
    assert counts(recording, KERNELS) == KERNELS


PYTORCH = """
import torch
torch.manual_seed(0)
x, graph = torch.randn(256, 512, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = torch.nn.functional.layer_norm(x, [512]).cumsum(1)
for _ in range(5):
    graph.replay()
print(y.sort().values[3, 7].item())
"""
JAX = """
import os
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax
transpose = jax.jit(lambda x: x.T + 1)
for _ in range(5):
    y = transpose(jax.numpy.arange(2**18).reshape(512, 512))
print(y[3, 7])
"""
CUPY = """
import cupy
for _ in range(5):
    y = cupy.arange(2**16).reshape(64, -1).cumsum(1)
print(y[3, 7])
"""


@pytest.mark.parametrize(
    ("module", "script", "kernel"),
    [("torch", PYTORCH, "layer_norm"), ("jax", JAX, "transpose"), ("cupy", CUPY, "scan")],
    ids=["PyTorch", "JAX", "CuPy"],
)
def test_a_python_program_prints_what_it_would_have(module, script, kernel, tmp_path):
    pytest.importorskip(module)
    plain = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    command = (
        "-m",
        "swizgen",
        "record",
        "-o",
        tmp_path / "r.json",
        "--",
        sys.executable,
        "-c",
        script,
    )
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stdout) == (0, plain), done.stderr
    kernels = json.loads((tmp_path / "r.json").read_text())["kernels"]
    found = [each for each in kernels if kernel in each["kernel"] and each["wavefronts"]]
    assert any(each["launches"] >= 5 and each["arguments"] for each in found), done.stderr
