"""The reports of `record`, on a capture of program.cu from an H100. They need no GPU."""

import json
import struct

import numpy as np
import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from swizgen.record.capture import REQUEST
from swizgen.trace.symbols import abbreviate
from tests.record.support import by_name, files_of, line_of, pretend_to_have_a_gpu, replay
from tests.support import DATA
from tests.test_public import PUBLIC, lacking, paths_in


@pytest.fixture(autouse=True)
def _no_gpu_is_needed(monkeypatch):
    pretend_to_have_a_gpu(monkeypatch.setattr)


def invoke(*words):
    return CliRunner().invoke(app, ["record", *map(str, words)], catch_exceptions=False)


def test_kernels_are_ranked_by_their_excess_over_all_launches(capture):
    names = ["transpose", "padded_copy", "strided<4>", "strided<2>", "strided<0>"]
    recording = swizgen.record(replay(capture, names))
    assert [(x.kernel, x.wavefronts, x.ideal, x.estimated_excess) for x in recording.kernels] == [
        ("transpose", 1056, 64, 992 * 6 * 5),
        ("padded_copy", 288 + 4, 96 + 4, 192),
        ("strided<4>", 64, 2, 62),
        ("strided<2>", 8, 2, 6 * 3 * 3),
        ("strided<0>", 2, 2, 0),
    ]


def test_a_recorded_kernel_has_the_accesses_that_trace_finds(capture):
    [recorded] = swizgen.record(replay(capture, ["transpose"]), solve=True).kernels
    [cubin] = capture.glob("*.cubin")
    traced = swizgen.trace(cubin, kernel="transpose", block=(32, 8), solve=True)
    assert recorded.accesses == traced.accesses
    assert [x.to_dict() for x in recorded.arrays] == [x.to_dict() for x in traced.arrays]
    assert any("There is no macro" in note for note in recorded.arrays[0].notes)


def test_atomics_take_what_nsight_compute_counted(capture):
    [kernel] = swizgen.record(replay(capture, ["atomics"])).kernels
    atomics = {x.op: (x.bytes, x.requests, x.wavefronts) for x in kernel.accesses if "." in x.op}
    assert atomics == {"atom.popc": (4, 1, 1), "atom.cas": (8, 1, 8), "atom.cast": (4, 4, 8)}


def test_the_layout_for_a_recorded_array_removes_its_conflicts_and_has_no_macro(capture):
    command = replay(capture, ["transpose"])
    [kernel] = swizgen.record(command, solve=True, arrays="tile=f32:32x32@static+0").kernels
    [array] = kernel.arrays
    assert (array.name, array.wavefronts, array.solved) == ("tile", 1056, 64)
    assert array.paste is None and "only the source" in array.notes[-1]
    offsets = array.layout.offsets()
    assert sorted(offsets.flat) == list(range(1024))
    assert all(len(set(lanes % 32)) == 32 for lanes in (*offsets, *offsets.T))


def test_the_saved_file_has_the_launch_and_the_released_keys(capture, tmp_path):
    path = tmp_path / "new folder" / "r.json"
    recording = swizgen.record(replay(capture, ["transpose"]), solve=True, out=path)
    saved = json.loads(path.read_text())
    [kernel] = saved["kernels"]
    assert (kernel["grid"], kernel["block"], kernel["blocks"]) == ([2, 3, 1], [32, 8, 1], 1)
    assert kernel["arguments"] == [struct.pack("ihh", 7, 8, 9).hex(), struct.pack("d", 0.5).hex()]
    assert kernel.keys() > swizgen.Trace.blank().keys()
    assert sorted(paths_in(saved)) == PUBLIC["record keys"]
    assert [*lacking(recording, saved)] == []


def keep_keys(new, old):
    """Return `new` without the keys that `old` lacks, at any depth."""
    if isinstance(old, dict):
        return {key: keep_keys(new[key], each) for key, each in old.items()}
    if isinstance(old, list):
        return [keep_keys(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_a_recording_of_each_format_has_only_keys_that_are_still_written(capture):
    [path] = DATA.glob("stored/*/recording.json")
    [old] = json.loads(path.read_text())["kernels"]
    [new] = swizgen.record(replay(capture, ["transpose"])).to_dict()["kernels"]
    assert keep_keys(new, old) == old


def test_the_report_goes_to_standard_error_and_says_what_is_not_counted(capture):
    names = ["transpose", "bulk_copy", "neighbours", "fault", "no_shared_memory"]
    result = invoke("--", *replay(capture, names))
    assert (result.exit_code, result.stdout) == (0, "")
    for words in [
        "5 kernels in 9 launches. Of 4 that may use shared memory, 1 has conflicts. 3 are not",
        f"program.cu:{line_of('tile[threadIdx.x][y]')}: in warp 0, lanes 0-31 conflict in bank 0",
        "bulk_copy, 1 block of 1 on sm_90: no loads or stores; NOT COUNTED: TMA",
        "it accesses another block of the cluster",
        "fault: NOT RECORDED, since the GPU failed with CUDA_ERROR_ILLEGAL_ADDRESS",
        "~29,760",
    ]:
        assert words in result.stderr


@pytest.mark.parametrize(
    ("kernels", "then", "status"),
    [
        (["strided<0>", "no_shared_memory"], "true", 0),
        (["strided<4>"], "true", 1),
        (["fault"], "true", 1),
        ([], "true", 1),
        (["strided<4>"], "exit 7", 7),
        (["no_shared_memory"], 'echo lost > "$SWIZGEN_RECORD_FOLDER/errors"', 1),
    ],
)
def test_check_passes_only_if_everything_was_counted_and_is_clean(capture, kernels, then, status):
    assert invoke("--check", *replay(capture, kernels, then)).exit_code == status


def test_max_excess_allows_that_much_and_no_more(capture):
    command = replay(capture, ["strided<4>"])
    [kernel] = swizgen.record(command).kernels
    excess = kernel.wavefronts - kernel.ideal
    statuses = [invoke(f"--max-excess={n}", *command).exit_code for n in (excess - 1, excess)]
    assert statuses == [1, 0]


def test_a_full_buffer_leaves_no_total_and_no_layout(capture):
    result = files_of(capture, "transpose")(".result")
    result.write_text(json.dumps(json.loads(result.read_text()) | {"dropped": 1234}))
    [kernel] = swizgen.record(replay(capture, ["transpose"]), solve=True).kernels
    assert (kernel.wavefronts, kernel.complete, kernel.arrays[0].paste) == (None, False, None)
    assert "1,234 requests are left out" in kernel.notes[0]


@pytest.mark.parametrize("lost", [[".result"], [".result", ".requests", ".launch", ".counts"]])
def test_a_crash_between_two_files_loses_only_that_kernel(capture, lost):
    for suffix in lost:
        files_of(capture, "transpose")(suffix).unlink()
    found = by_name(swizgen.record(replay(capture, ["transpose", "strided<4>"])))
    assert "before its first launch was saved" in found["transpose"].failure
    assert (found["transpose"].wavefronts, found["strided<4>"].wavefronts) == (None, 64)


def test_a_damaged_module_is_reported(capture):
    [cubin] = capture.glob("*.cubin")
    cubin.write_bytes(cubin.read_bytes()[:3000])
    [kernel] = swizgen.record(replay(capture, ["transpose"])).kernels
    assert "damaged or truncated" in kernel.failure


def test_the_order_of_the_buffer_makes_no_difference_and_a_stray_request_is_not_hidden(capture):
    path, command = files_of(capture, "transpose")(".requests"), replay(capture, ["transpose"])
    before, requests = swizgen.record(command).kernels[0].to_dict(), np.fromfile(path, REQUEST)
    np.random.default_rng(0).permutation(requests).tofile(path)
    assert swizgen.record(command).kernels[0].to_dict() == before
    requests["pc"][0] += 16 * 10**6
    requests.tofile(path)
    assert swizgen.record(command).kernels[0].wavefronts is None


@pytest.mark.parametrize(
    ("blocks", "status", "words"),
    [(1, 1, "Give more --blocks"), ("all", 0, "none ran in its first")],
)
def test_accesses_that_never_ran_fail_the_check_if_other_blocks_may_have_run_them(
    capture, blocks, status, words
):
    files = files_of(capture, "transpose")
    files(".requests").write_bytes(b"")
    files(".result").write_text('{"dropped": 0, "functions": []}')
    result = invoke("--check", "--blocks", blocks, *replay(capture, ["transpose"]))
    assert (result.exit_code, words in result.stderr) == (status, True)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN3abc1kIfEEvT_", "abc::k<float>"),
        ("_ZN9namespace6kernelIN5other4TileILi64ELi128EEEEEvv", "kernel<Tile<...>>"),
        ("_ZN7cutlass6KernelI" + "N1a" * 700, "cutlass::Kernel<...>"),
        ("triton_poi_fused_add_mul_0", "triton_poi_fused_..."),
    ],
)
def test_a_long_name_keeps_its_start(symbol, name):
    assert abbreviate(symbol, 20) == name
