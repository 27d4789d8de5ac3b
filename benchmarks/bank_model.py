"""Holds the bank model against Nsight Compute, and rewrites docs/reference/bank-model.md.

    python -m benchmarks.bank_model [SEED]

It also stores the random requests with their counts, for the tests.
"""

import gzip
import json
import re
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import swizgen
from benchmarks import nsight
from benchmarks.markers import rewrite, table
from benchmarks.programs import metrics
from benchmarks.record import program

STORED = Path(__file__).parent.parent / "tests" / "data" / "h100-requests.jsonl.gz"
COLUMNS = {
    "Source page": nsight.WAVEFRONTS,
    "its ideal": nsight.IDEAL,
    "data pipe": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "bank conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
}

Request = dict[str, Any]


def profile_requests(seed: int) -> list[Request]:
    """Return fresh requests with the profiler's counts, except those that it miscounts."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "requests.jsonl")
        output = nsight.profile_instructions(program("random_requests", seed, path))
        requests = list(map(json.loads, path.read_text("utf-8").splitlines()))
    kernels = nsight.read_instructions(output).values()
    code = [each for kernel in kernels for each in kernel if re.search("LDGSTS|ATOMS", each.sass)]
    found = []
    for request, counted in zip(requests, code, strict=True):
        is_miscounted = "BYPASS" in counted.sass and re.search(r"\bP0\b", counted.sass)
        if not is_miscounted and counted.requests == 1:  # a loop's later tries are not known
            del request["kernel"]
            found.append(request | {"wavefronts": counted.wavefronts})
    return found


def compare_requests(requests: list[Request]) -> str:
    total, equal = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for each in requests:
        op = each["op"]
        key = ("atomics", "irregular") if op.startswith("atom") else (f"`{op}`", each["kind"])
        key = key[0], key[1].partition(" by ")[0]
        total[key] += 1
        equal[key] += (
            swizgen.wavefronts(op, each["bytes"], each["dst"], each.get("src"))
            == each["wavefronts"]
        )
    return table(["op", "kind", "requests", "equal"], ([*x, total[x], equal[x]] for x in total))


def compare_metrics() -> str:
    command = program("metrics")
    profiled = nsight.read_totals(
        nsight.profile(command, COLUMNS.values(), "--kernel-name=regex:case_")
    )
    recorded = {each.symbol: each for each in swizgen.record(command, kernel="case_").kernels}
    in_block, rows = metrics.ROUNDS * metrics.THREADS // 32, []
    for number, title in enumerate(metrics.CASES):
        ours = (each / in_block for each in recorded[f"case_{number}"].counted)
        theirs = (
            profiled[f"case_{number}"][x] / in_block / metrics.BLOCKS for x in COLUMNS.values()
        )
        rows.append([title, *(f"{round(each, 2):g}" for each in (*ours, *theirs))])
    return table(["each warp repeats", "swizgen", "its ideal", *COLUMNS], rows)


if __name__ == "__main__":
    fresh = profile_requests(int(sys.argv[1]) if sys.argv[1:] else 2)
    lines = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in fresh)
    STORED.write_bytes(gzip.compress(lines.encode(), mtime=0))
    rewrite({"requests": compare_requests(fresh), "metrics": compare_metrics()}, "bank-model.md")
