"""Times `swizgen trace` from start to exit: on each kernel that it is tested on, and a long one."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.markers import rewrite, table
from tests.traces import CASES, KERNELS

# No two of its requests are alike, and a block of 1,024 makes 32 in each iteration.
SCATTER = """__global__ void scatter(int n) {
  volatile __shared__ float tile[8192];
  unsigned x = threadIdx.x;
  for (int i = 0; i < n; ++i) tile[(x = x * 1664525u + 1013904223u) >> 19] = i;
}"""


def measure(cache: Path, *arguments: str) -> tuple[float, float]:
    """Return the seconds, and the most megabytes that any of its processes held."""
    command, start = [sys.executable, "-m", "swizgen", "trace", *arguments], time.perf_counter()
    environment = os.environ | {"SWIZGEN_CACHE_DIR": str(cache)}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def list_arguments(case: str) -> list[str]:
    (file, kernel), launch = case.split(" ", 1), CASES[case]
    block = ",".join(map(str, launch["block"]))
    given = (f"--arg={name}={value}" for name, value in launch.get("args", {}).items())
    return [str(KERNELS / file), f"--kernel={kernel}", f"--block={block}", *given]


def summarize(title: str, runs: list[tuple[float, float]]) -> list[object]:
    times, sizes = zip(*runs, strict=True)
    return [title, len(runs), f"{median(times):.1f} s", f"{max(times):.1f} s", round(max(sizes))]


def main() -> None:
    with TemporaryDirectory() as name:
        (scatter := Path(name, "scatter.cu")).write_text(SCATTER)
        cases = [(Path(name, str(k)), *list_arguments(x)) for k, x in enumerate(CASES)]
        rows = [
            summarize(title, [measure(*each, *flags) for each in cases])
            for title, *flags in (["The first time"], ["Cached"], ["Cached, `--solve`", "--solve"])
        ]
        long = Path(name), str(scatter), "--block=1024"
        measure(*long, "--arg=n=1")
        for millions in 1, 3:
            run = measure(*long, f"--arg=n={millions * 10**6 // 32}")
            rows.append(summarize(f"Cached, {millions} million different requests", [run]))
    rewrite({"trace": table(["", "kernels", "median", "slowest", "most MB"], rows)})


if __name__ == "__main__":
    main()
