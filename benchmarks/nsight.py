"""Runs a command under Nsight Compute, and reads its counts."""

import csv
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

WAVEFRONTS, IDEAL = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"
_METRICS = "inst_executed", WAVEFRONTS, IDEAL


class Counted(NamedTuple):
    """These are the counts of one instruction, over a whole launch."""

    offset: int
    sass: str
    requests: int
    wavefronts: int
    ideal: int


def profile(command: Sequence[str], metrics: Iterable[str], *flags: str) -> str:
    """Return the CSV of each kernel's first launch."""
    ncu = ["ncu", "--clock-control=none", "--csv", "--print-units=base", "--kernel-id=:::1"]
    ncu += ["--print-kernel-base=mangled", "--kernel-name-base=mangled"]
    ncu += [f"--metrics={','.join(metrics)}", *flags]
    return subprocess.run([*ncu, *command], check=True, capture_output=True, text=True).stdout


def profile_instructions(command: Sequence[str]) -> str:
    """It takes a second or two for each kernel, so PyTorch's elementwise ones are left out."""
    flags = "--page=source", "--print-source=sass", "--kernel-name=regex:^(?!.*elementwise)"
    return profile(command, _METRICS, *flags)


def read_instructions(output: str) -> dict[str, list[Counted]]:
    """Return each kernel's instructions, from what `profile_instructions` returned."""
    kernels: dict[str, list[Counted]] = {}
    for row in csv.reader(line for line in output.splitlines() if line.startswith('"')):
        if row[0] == "Kernel Name":
            code = kernels[row[1]] = []
            start = 0
        elif row[0] == "Address":
            header = row  # a kernel with no shared access has no column for them
        else:
            start = start or int(row[0], 16)
            cells = dict(zip(header, row, strict=True))
            counts = (int(cells.get(each, "0").replace(",", "")) for each in _METRICS)
            code.append(Counted(int(row[0], 16) - start, row[1].strip(), *counts))
    return kernels


def read_totals(output: str) -> dict[str, dict[str, int]]:
    """Return each kernel's metrics, from what `profile` returned with no other page."""
    kernels: dict[str, dict[str, int]] = {}
    for row in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        value = round(float(row["Metric Value"].replace(",", "")))
        kernels.setdefault(row["Kernel Name"], {})[row["Metric Name"]] = value
    return kernels
