"""This launches kernels under the recorder, and compares each request with the emulator's.

As a program, it runs the launches that are pickled in a file.
"""

import pickle
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from swizgen.arch import INACTIVE, LINE
from swizgen.record import capture, counting, recorder, running
from swizgen.sass.emulator import run_block
from swizgen.sass.launch import Geometry
from swizgen.trace.arguments import bind_arguments
from swizgen.trace.inputs import prepare_launch
from tests.traces import KeepingLog

BUFFER_BYTES = 2**26  # of random bits, behind a pointer that has no input


def make_job(kernel, block, args=None, inputs=None, grid=(1,), shared_bytes=0):
    """Each input is an array. A pointer that is not among the arguments gets a buffer."""
    entry, args, inputs = kernel.entry, args or {}, inputs or {}
    zeros = [bytes(each.size) for each in entry.parameters]
    bank = np.zeros(2**15, np.uint8)
    for span in bind_arguments(entry.parameters, kernel.fields, args, zeros):
        bank[span.start : span.start + span.size] = span.contents(np.arange(span.size))
    pointers = [x for x in kernel.fields if x.kind == "pointer" and args.keys().isdisjoint(x.names)]
    buffers = {x.offset: next((inputs[y] for y in x.names if y in inputs), None) for x in pointers}
    variables = {x.symbol: inputs[x.symbol] for x in kernel.cubin.variables if x.symbol in inputs}
    sizes = tuple(grid), tuple(block), shared_bytes
    return kernel.cubin.content, entry, bank, buffers, variables, sizes


def run_job(cupy, cubin, entry, bank, buffers, variables, sizes):
    (module := cupy.cuda.Module()).load(cubin)
    function, (grid, block, shared_bytes) = module.get_function(entry.symbol), sizes
    cupy.cuda.driver.funcSetAttribute(function.ptr, 8, shared_bytes)  # the most that is dynamic
    noise = np.random.default_rng(0).integers(0, 256, BUFFER_BYTES, np.uint8)
    arrays = {at: cupy.asarray(noise if each is None else each) for at, each in buffers.items()}
    for at, array in arrays.items():
        bank[at : at + 8].view("<u8")[0] = array.data.ptr
    for symbol, array in variables.items():
        cupy.cuda.runtime.memcpy(module.get_global_var(symbol), array.ctypes.data, array.nbytes, 1)
    arguments = [bank[at : at + size].view(f"V{size}") for at, size in entry.parameters]
    function(grid, block, tuple(arguments), shared_mem=shared_bytes)
    cupy.cuda.Device().synchronize()


def record_command(command, folder, blocks=1):
    """Return the kernels that a command launched, by symbol."""
    library = recorder.install_recorder(folder, recorder.find_gpus())
    settings = running.Settings(blocks, 2**28, None)
    assert running.run_command([*map(str, command)], library, settings, lambda: None) == 0
    return {each.symbol: each for each in capture.read_kernels(folder)}


def record_jobs(jobs, folder):
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    return record_command([sys.executable, "-m", "tests.recorded", folder / "jobs"], folder)


def count_requests(batches):
    """Count each request by its warp, its addresses, and its sources within their lines."""
    found = Counter()
    for addresses, warps, repeats, sources, banks_only in batches:
        assert not banks_only
        for k, lanes in enumerate(addresses):
            own = [] if sources is None else sources[k][sources[k] != INACTIVE]
            relative = (own - own[0] // LINE * LINE) % 2**32 if len(own) else []
            found[int(warps[k]), tuple(lanes.tolist()), tuple(map(int, relative))] += int(
                repeats[k]
            )
    return found


def compare(kernel, captured, inputs=None):
    """Return the emulator's log of the first block, and the instructions whose requests differ."""
    first = captured.launch
    assert not (captured.failure or captured.dropped)
    cluster = tuple(max(each, 1) for each in first.cluster)
    geometry = Geometry(first.block, first.grid, (0, 0, 0), cluster, first.shared_bytes)
    launch = prepare_launch(kernel, geometry, {}, inputs, 0, [*map(bytes.fromhex, first.arguments)])
    ours = run_block(kernel.graph, launch, 10**7, lambda: KeepingLog(kernel.graph.accesses)).log
    theirs, starts = KeepingLog(kernel.graph.accesses), [x.start for x in captured.functions]
    at_pc = {start + each.address: each for start in starts for each in kernel.code}
    assert not counting._fill_log(theirs, captured.read_requests(), at_pc)
    known = (each for each in ours.accesses if each not in ours.unknown)
    differing = [
        x for x in known if count_requests(ours.batches[x]) != count_requests(theirs.batches[x])
    ]
    return ours, differing


if __name__ == "__main__":
    import cupy

    for job in pickle.loads(Path(sys.argv[1]).read_bytes()):
        run_job(cupy, *job)
