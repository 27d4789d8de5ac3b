"""Times `swizgen trace` from start to exit, on each kernel that it is tested on."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.markers import rewrite, table
from tests.traces import CASES, KERNELS


def seconds(case: str, *flags: str) -> float:
    (file, kernel), launch = case.split(" ", 1), CASES[case]
    command = [sys.executable, "-m", "swizgen", "trace", str(KERNELS / file), f"--kernel={kernel}"]
    command += [f"--block={','.join(map(str, launch['block']))}", *flags]
    command += [f"--arg={name}={value}" for name, value in launch.get("args", {}).items()]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    rows = []
    for flags in ((), ("--solve",)):
        times = [seconds(case, *flags) for case in CASES]
        figures = (f"{each:.1f} s" for each in (median(times), max(times)))
        rows.append([f"`{' '.join(['trace', *flags])}`", len(times), *figures])
    rewrite({"trace": table(["", "kernels", "median", "slowest"], rows)})


if __name__ == "__main__":
    main()
