"""This runs one block of a traced kernel under Nsight Compute.

`python -m tests.profiler` records the count of each in tests/data. It needs a GPU.
"""

import csv
import hashlib
import json
import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from swizgen.trace.arguments import bind_arguments
from tests.support import ROOT, profiled
from tests.traces import CASES, RECORDED, load_case

METRICS = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"


def make_job(kernel, launch):
    """Return what `launch` needs for one kernel. Each pointer is left as None."""
    parameters, symbol = kernel.entry.parameters, kernel.entry.symbol
    fields = kernel.fields
    spans, values = bind_arguments(parameters, fields, launch.get("args", {})), []
    given = {each.start: each for each in spans}
    for each in fields:
        span = given[each.offset]
        value = None if each.may_be_pointer else span.contents(np.arange(each.size)).tobytes()
        values.append((each.offset, value))
    return (
        kernel.cubin.content,
        symbol,
        launch["block"],
        launch.get("shared", 0),
        parameters,
        values,
    )


def profile_jobs(jobs):
    """Return for each job its wavefronts, their ideal, and a digest of its arrays afterwards."""
    with TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        launcher = sys.executable, "-c", f"import tests.profiler as t; t.launch({folder!r})"
        output = profiled(METRICS, "--page=raw", *launcher, cwd=ROOT)
        rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
        counts = [[int(row[m].replace(",", "")) for m in METRICS] for row in rows if row["ID"]]
        assert len(counts) == len(jobs), output[-3000:]
        return [
            (*pair, digest)
            for pair, digest in zip(
                counts, json.loads(Path(folder, "digests").read_text()), strict=True
            )
        ]


def launch(folder):
    import cupy

    data, digests = np.random.default_rng(0).standard_normal(2**22).astype("f2"), []
    for cubin, symbol, block, shared, parameters, values in pickle.loads(
        Path(folder, "jobs").read_bytes()
    ):
        bank, arrays = bytearray(4096), []
        for offset, value in values:
            if value is None:
                arrays.append(cupy.asarray(np.roll(data, 64 * len(arrays))))
                value = arrays[-1].data.ptr.to_bytes(8, "little")
            bank[offset : offset + len(value)] = value
        module = cupy.cuda.Module()
        module.load(cubin)
        arguments = [np.frombuffer(bank[at : at + size], f"V{size}") for at, size in parameters]
        module.get_function(symbol)((1,), tuple(block), tuple(arguments), shared_mem=shared)
        digests.append(
            hashlib.sha256(b"".join(each.get().tobytes() for each in arrays)).hexdigest()
        )
    Path(folder, "digests").write_text(json.dumps(digests))


if __name__ == "__main__":
    found = profile_jobs([make_job(load_case(case), each) for case, each in CASES.items()])
    counts = {case: each[0] for case, each in zip(CASES, found, strict=True)}
    RECORDED.write_text(json.dumps(counts, indent=1) + "\n")
