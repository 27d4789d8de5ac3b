"""Runs the benchmarks that write docs/reference/performance.md: all, or the named parts."""

import argparse
import subprocess
import sys
import time

PARTS = (
    *("transpose", "permute", "small", "model", "tensor_cores", "random_matmuls", "compute"),
    *("emitted", "copies", "record.counts", "record.cost", "solver", "trace"),
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART", help=", ".join(PARTS))
parts = parser.parse_args().parts
if unknown := [part for part in parts if part not in PARTS]:
    parser.error(f"there is no part {unknown[0]}. Choose from: {', '.join(PARTS)}.")

failed = []
for part in parts:  # each in a process of its own, and one that fails does not stop the rest
    start, (module, *step) = time.perf_counter(), part.split(".")
    if subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *step]).returncode:
        failed.append(part)
    print(f"== {part} took {time.perf_counter() - start:.0f} s", flush=True)
sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)
