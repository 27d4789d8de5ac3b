"""This module finds and runs the CUDA toolkit's programs."""

import os
import re
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory

from swizgen.errors import InputError, missing_extra_error

_ERROR_LINES = 12


def start_disassembly(cubin: bytes, symbol_index: int | None = None) -> Future[str]:
    """Start nvdisasm on one function or on all. Its listing has source lines and inlining."""
    nvdisasm = find_nvdisasm()
    folder = TemporaryDirectory(prefix="swizgen-")
    Path(folder.name, "k.cubin").write_bytes(cubin)
    only = () if symbol_index is None else ("-fun", str(symbol_index))
    command = [nvdisasm, "-c", "-gi", *only, "k.cubin"]
    # Starting it in the worker thread would make it wait for the interpreter lock.
    process = Popen(command, cwd=folder.name, stdout=PIPE, stderr=PIPE)
    pool = ThreadPoolExecutor(1)
    listing = pool.submit(_read_output, nvdisasm, process)
    pool.submit(folder.cleanup)
    pool.shutdown(wait=False)
    return listing


def find_tool(name: str) -> str | None:
    """Return a program on PATH or under CUDA_HOME, which is how a user chooses a compiler."""
    home = os.environ.get("CUDA_HOME")
    return shutil.which(name) or (shutil.which(name, path=Path(home, "bin")) if home else None)


def find_nvdisasm() -> str:
    """Return nvdisasm. cuda-pathfinder prefers a wheel's, which is likely to be the newest."""
    try:
        from cuda.pathfinder import find_nvidia_binary_utility
    except ImportError:
        found = find_tool("nvdisasm")
    else:
        found = find_nvidia_binary_utility("nvdisasm") or find_tool("nvdisasm")
    if found is None:
        raise missing_extra_error("nvdisasm", "nvrtc")
    return found


def run_tool(program: str, *arguments: str, cwd: Path) -> str:
    """Return the program's output, or raise InputError with the start of its errors."""
    with Popen([program, *arguments], cwd=cwd, stdout=PIPE, stderr=PIPE) as process:
        return _read_output(program, process)


def _read_output(program: str, process: Popen[bytes]) -> str:
    output, errors = (each.decode(errors="replace") for each in process.communicate())
    if process.returncode:
        raise InputError(shorten_log(f"{Path(program).name} failed:\n{errors or output}"))
    return output


def shorten_log(log: str) -> str:
    """Keep a log's first line, and a few lines from its first error on."""
    head, *lines = [line for line in log.splitlines() if line.strip()]
    first = next((k for k, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    return "\n".join([head, *lines[first : first + _ERROR_LINES]])
