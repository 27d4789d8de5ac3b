"""Runs every benchmark, each in a process of its own. Together they write docs/performance.md."""

import subprocess
import sys

for name in (
    "transpose",
    "permute",
    "small",
    "model",
    "tensor_cores",
    "random_matmuls",
    "compute",
    "emitted",
    "copies",
    "record counts",
    "record cost",
    "solver",
    "trace",
):
    subprocess.run([sys.executable, "-m", *f"benchmarks.{name}".split()], check=True)
