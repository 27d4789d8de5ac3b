"""Running one block of a traced kernel under Nsight Compute.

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

from swizgen.tracer.arguments import bound, fields_of
from tests.support import ROOT, profiled
from tests.traces import CASES, RECORDED, kernel_of

METRICS = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"


def job(kernel, launch):
    """What `_launch` needs. Each pointer is left as None."""
    slots, symbol = kernel.entry.parameters, kernel.entry.symbol
    fields = fields_of(slots, kernel.declarations.parameters)
    given, values = bound(slots, fields, launch.get("args", {})), []
    for each in fields:
        value = given[each.slot.offset]
        points = each.kind == "pointer" or (each.kind is None and each.slot.size == 8)
        value = None if points else value if isinstance(value, bytes) else bytes(each.slot.size)
        values.append((each.slot.offset, value))
    return (
        kernel.program.cubin.content,
        symbol,
        launch["block"],
        launch.get("shared", 0),
        slots,
        values,
    )


def on_the_gpu(jobs):
    """For one block of each: its wavefronts, their ideal, and a digest of its arrays after it."""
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
    for cubin, symbol, block, shared, slots, values in pickle.loads(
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
        arguments = [np.frombuffer(bank[at : at + size], f"V{size}") for at, size in slots]
        module.get_function(symbol)((1,), tuple(block), tuple(arguments), shared_mem=shared)
        digests.append(
            hashlib.sha256(b"".join(each.get().tobytes() for each in arrays)).hexdigest()
        )
    Path(folder, "digests").write_text(json.dumps(digests))


if __name__ == "__main__":
    found = on_the_gpu([job(kernel_of(case), each) for case, each in CASES.items()])
    counts = {case: each[0] for case, each in zip(CASES, found, strict=True)}
    RECORDED.write_text(json.dumps(counts, indent=1) + "\n")
