"""These pick kernels by number or pattern, trace them all, and take launches from recordings."""

import json
import struct

import pytest

import swizgen
from tests.support import DATA
from tests.traces import invoke

pytestmark = [pytest.mark.usefixtures("tools"), pytest.mark.xdist_group("selection")]

SOURCE = """template <int PITCH, bool FLAG> __global__ void column(int rows) {
  volatile __shared__ float tile[32][PITCH];
  if (threadIdx.x < rows) tile[threadIdx.x][0] = 1;
}
__device__ void (*instances[])(int) = {column<32, true>, column<33, true>, column<8, false>};
__global__ void plain(float* out) { *out = 1; }
extern "C" __global__ void strided(float* out, int stride, int shift) {
  extern volatile __shared__ float pool[];
  pool[threadIdx.x * stride + (gridDim.x << shift)] = 1;
}"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("selection") / "k.cu").write_text(SOURCE)
    return path


def save_recording(folder, **changes):
    """This is a stored recording, with the launch of its one kernel changed."""
    saved = json.loads(next(DATA.glob("stored/*/recording.json")).read_text())
    arguments = [struct.pack(*each).hex() for each in (("Q", 2**40), ("i", 4), ("i", 1))]
    launch = {"symbol": "strided", "block": [64, 1, 1], "grid": [3, 1, 1], "shared_bytes": 2048}
    saved["kernels"][0] |= launch | {"arguments": arguments} | changes
    (folder / "r.json").write_text(json.dumps(saved), "utf-16")
    return folder / "r.json"


def test_the_list_numbers_the_kernels_and_a_pattern_keeps_their_numbers(path):
    status, output = invoke(path, "--kernel=column*true")
    assert status == 2 and output.endswith("1  column<32, true>\n  2  column<33, true>\n")
    assert "numbered from 1 to 5" in invoke(path, "--kernel=6")[1]


@pytest.mark.parametrize("name", [3, "3", "*false*", "column.*8,", "^col[u]mn<8"])
def test_a_kernel_is_picked_by_number_or_by_pattern(path, name):
    found = swizgen.trace(path, kernel=name, block=32, args={"rows": 32})
    assert (found.kernel, found.wavefronts) == ("column<8, false>", 8)


def test_all_missing_arguments_are_named_at_once(path):
    output = invoke(path, "--kernel=strided", "--block=32")[1]
    assert "Give --arg shift=VALUE --arg stride=VALUE." in output


@pytest.mark.parametrize(
    ("kernels", "allowed", "status"),
    [("column*", "15", 0), ("column*", "14", 1), ("*", "999", 1), ("*", "-1", 2), ("*", "x", 2)],
)
def test_max_excess_is_for_each_kernel_and_excuses_nothing_unknown(path, kernels, allowed, status):
    launch = "--all", f"--kernel={kernels}", "--block=32", "--arg=rows=16"
    assert invoke(path, *launch, f"--max-excess={allowed}")[0] == status


def test_all_gives_each_kernel_its_own_arguments_and_goes_on_after_a_failure(path):
    status, found = invoke(path, "--all", "--block=32", "--arg=rows=16", "--json", "--check")
    totals = [(each["kernel"], each["wavefronts"]) for each in found["kernels"]]
    assert totals[:2] == [("column<32, true>", 16), ("column<8, false>", 4)]
    assert dict(totals[2:]) == {"column<33, true>": 1, "plain": 0, "strided": None}
    assert (status, found["complete"]) == (1, False)
    assert found["kernels"][0].keys() == {*swizgen.Trace.blank(), "symbol", "failure"}
    output = invoke(path, "--all", "--block=32", "--arg=rows=16")[1]
    assert output.splitlines()[0] == (
        "swizgen traced 5 kernels. Of 4 that may use shared memory, 2 have conflicts. "
        "1 is not fully counted."
    )
    assert "strided: NOT TRACED: the shared accesses depend on arguments shift, stride" in output
    assert invoke(path, "--all", "--kernel=*33*", "--block=32", "--arg=rows=9", "--check")[0] == 0
    assert "no kernel has an argument or a variable row." in invoke(path, "--all", "--arg=row=1")[1]


def test_a_recording_picks_the_kernel_and_gives_its_launch_and_flags_win(path, tmp_path):
    launch = save_recording(tmp_path)
    found = swizgen.trace(path, launch=launch)
    assert (found.kernel, found.block, found.wavefronts) == ("strided", (64, 1, 1), 8)
    assert found.accesses[0].worst.elements[0] == (3 << 1,)
    assert swizgen.trace(path, launch=launch, args={"stride": 8}, block=32).wavefronts == 8
    [outside] = swizgen.trace(path, launch=launch, args={"stride": 16}).accesses
    assert "past the end of pool" in outside.unknown
    every = swizgen.trace(path, launch=launch, all_kernels=True)
    assert len(every.kernels) == 1 and "no launch of 4 more kernels" in every.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"symbol": "other"}, "no launch of these kernels. It has other."),
        ({"arguments": ["00"]}, "do not have the sizes"),
        ({"arguments": ["xyz"]}, "must be a list of bytes in hexadecimal"),
        ({"block": 7}, "must be three sizes"),
        ({"grid": [[]]}, "grid"),
    ],
)
def test_a_recording_that_does_not_fit_is_refused(path, tmp_path, changes, message):
    status, output = invoke(path, "--launch", save_recording(tmp_path, **changes))
    assert status == 2 and message in output
