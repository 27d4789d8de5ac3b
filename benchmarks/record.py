"""Compares `record` with Nsight Compute on library kernels, and measures what it costs a program.

python -m benchmarks.record counts FOLDER    # FOLDER keeps the profiles, which take minutes
python -m benchmarks.record cost
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import swizgen
from benchmarks import nsight
from benchmarks.markers import rewrite, table
from swizgen.record.report import RecordedKernel

GROUPS = "pytorch", "others"
LOAD_COUNTER = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"
UNCOUNTED = re.compile(r"\b(\wGMMA|UTMA|UBLK|SYNCS)")
TIMED_RUNS = 3

EQUAL, VARIES, P0, OTHER = (
    "Equal",
    "The accesses differ between two recordings",
    "Only `cp.async.cg` instructions that use the predicate `P0` differ",
    "Other",
)
WIDE = "Only 8- or 16-byte loads differ, and the hardware's own counter equals `record`"


def program(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.programs.{name}", *map(str, arguments)]


def cached(path: Path, profile: Callable[[], str]) -> str:
    if not path.exists():
        path.write_text(profile(), "utf-8")
    return path.read_text("utf-8")


def list_differences(kernel: RecordedKernel, code: Sequence[nsight.Counted]) -> list[str]:
    """Return the instructions that differ. With line information, any might."""
    ours = Counter[str]()
    for access in kernel.accesses:
        ours[access.name] += access.wavefronts or 0
    return [each.sass for each in code if each.wavefronts != ours[f"{each.offset:#06x}"]]


def classify(kernel: RecordedKernel, again: RecordedKernel, code: Sequence[nsight.Counted]) -> str:
    differences = list_differences(kernel, code)
    if kernel.wavefronts == sum(each.wavefronts for each in code):
        return EQUAL
    if kernel.wavefronts != again.wavefronts:
        return VARIES
    if all(re.search(r"BYPASS", each) and re.search(r"\bP0\b", each) for each in differences):
        return P0
    return WIDE if all(re.search(r"LDS\.(64|128)", each) for each in differences) else OTHER


def record_all_blocks(command: Sequence[str]) -> Sequence[RecordedKernel]:
    return swizgen.record(command, blocks="all", buffer=256).kernels


def compare_group(group: str, folder: Path) -> Iterator[tuple[str, RecordedKernel, int]]:
    """Yield each kernel after its verdict, and the profiler's wavefronts that it leaves out."""
    command = program("libraries", group)
    profile = cached(folder / f"{group}.csv", partial(nsight.profile_instructions, command))
    profiled = nsight.read_instructions(profile)
    with ProcessPoolExecutor(2) as pool:
        first, second = pool.map(record_all_blocks, [command] * 2)
    again, symbols, found = {x.symbol: x for x in second}, Counter(x.symbol for x in first), []
    # The profiler tells kernels apart only by name, so those that share one are left out.
    for kernel in (each for each in first if symbols[each.symbol] == 1 and each.symbol in profiled):
        code = [each for each in profiled[kernel.symbol] if not UNCOUNTED.search(each.sass)]
        uncounted = sum(each.wavefronts for each in {*profiled[kernel.symbol]} - {*code})
        if kernel.accesses or any(each.wavefronts for each in code):
            found.append((classify(kernel, again[kernel.symbol], code), kernel, uncounted))

    names = "|".join(kernel.symbol for verdict, kernel, _ in found if verdict == WIDE)
    count_loads = partial(
        nsight.profile, command, [LOAD_COUNTER], f"--kernel-name=regex:^({names})$"
    )
    counters = (
        nsight.read_totals(cached(folder / f"{group}-loads.csv", count_loads)) if names else {}
    )
    for verdict, kernel, uncounted in found:
        loads = sum(each.wavefronts or 0 for each in kernel.accesses if each.op.startswith("ld"))
        is_refuted = verdict == WIDE and counters[kernel.symbol][LOAD_COUNTER] != loads
        yield OTHER if is_refuted else verdict, kernel, uncounted


def compare_counts(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    results = [each for group in GROUPS for each in compare_group(group, folder)]
    names = defaultdict[str, list[str]](list)
    for verdict, kernel, _ in results:
        names[verdict].append(
            re.sub(r".*::(?!Kernel)|_f16_.*", "", kernel.kernel.partition("<")[0])
        )
    rows = [
        [verdict, len(names[verdict]), "" if verdict == EQUAL else format_names(names[verdict])]
        for verdict in (EQUAL, P0, WIDE, VARIES, OTHER)
    ]
    partial_counts = [kernel for _, kernel, uncounted in results if uncounted]
    marked = sum(bool(each.uncounted) for each in partial_counts)
    summary = (
        f"That is {len(results)} kernels. In {len(partial_counts)} the profiler also counts "
        "`wgmma`, TMA or mbarriers, which the comparison leaves out. "
        f"The report marks {marked} of them."
    )
    rewrite({"record counts": f"{table(['totals', 'kernels', 'which'], rows)}\n\n{summary}"})


def format_names(names: Sequence[str]) -> str:
    return ", ".join(f"`{each}`" for each in dict.fromkeys(names))


class Run(NamedTuple):
    seconds: float
    loss: str
    step_seconds: float
    memory: int  # the most that any one process had resident
    disk: int  # the most that was in the temporary folder


def train(steps: int, recorded: bool) -> Run:
    command = [sys.executable, "-m", "swizgen", "record", "--"] if recorded else []
    with TemporaryDirectory() as folder:
        start, disk, environment = time.perf_counter(), 0, os.environ | {"TMPDIR": folder}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            command + program("transformer", steps), env=environment, **streams
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(FileNotFoundError):  # the capture, without nvdisasm's copies
                files = (
                    x
                    for library in Path(folder).glob("*/recorder.so")
                    for x in library.parent.iterdir()
                )
                disk = max(disk, sum(each.stat().st_size for each in files))
            time.sleep(0.05)
        loss, step_seconds = process.communicate()[0].decode().split()
    return Run(
        time.perf_counter() - start, loss, float(step_seconds), ended[2].ru_maxrss * 1024, disk
    )


def measure_cost() -> None:
    swizgen.record(["true"])  # builds the recorder
    cases = [(10, False), (10, True)] * TIMED_RUNS + [(100, False), (100, True)]
    runs = defaultdict[tuple[int, bool], list[Run]](list)
    for case in cases:
        runs[case].append(train(*case))
    rows = []
    for (steps, recorded), found in runs.items():
        [loss] = {each.loss for each in found}
        seconds, step = median(x.seconds for x in found), median(x.step_seconds for x in found)
        sizes = (f"{max(getattr(x, key) for x in found) / 1e6:,.0f}" for key in ("memory", "disk"))
        name = "recorded" if recorded else "plain"
        rows.append(
            [steps, name, f"{seconds:.1f}", f"{1e3 * step:.0f}", *sizes, repr(float.fromhex(loss))]
        )
    header = ["steps", "", "seconds", "last step, ms", "memory, MB", "disk, MB", "last loss"]
    rewrite({"record cost": table(header, rows)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("step", choices=["counts", "cost"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("out/profiles"))
    arguments = parser.parse_args()
    compare_counts(arguments.folder) if arguments.step == "counts" else measure_cost()
