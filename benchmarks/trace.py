"""Times `swizgen trace` from start to exit, on each kernel that it is tested on.

Run it from the checkout, as `python -m benchmarks.trace`.
"""

import subprocess
import sys
import time
from statistics import median

from tests.traces import CASES, KERNELS


def seconds(case: str, *flags: str) -> float:
    (file, kernel), launch = case.split(" ", 1), CASES[case]
    command = [sys.executable, "-m", "swizgen", "trace", str(KERNELS / file), f"--kernel={kernel}"]
    command += [f"--block={','.join(map(str, launch['block']))}", *flags]
    command += [f"--arg={name}={value}" for name, value in launch.get("args", {}).items()]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    for flags in ((), ("--solve",)):
        times = {case: seconds(case, *flags) for case in CASES}
        slowest = max(times, key=times.__getitem__)
        print(*flags, f"median {median(times.values()):.2f} s; {slowest} {times[slowest]:.2f} s")
