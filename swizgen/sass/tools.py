"""This module finds and runs the CUDA toolkit's programs."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from swizgen.errors import InputError, missing_extra_error

_ERROR_LINES = 12


def disassemble(cubin: bytes, symbol_index: int | None = None) -> str:
    """Return nvdisasm's listing of one function or of all, with source lines and inlining."""
    nvdisasm = require_tool("nvdisasm")
    only = () if symbol_index is None else ("-fun", str(symbol_index))
    with TemporaryDirectory(prefix="swizgen-") as name:
        Path(name, "k.cubin").write_bytes(cubin)
        return run_tool(nvdisasm, "-c", "-gi", *only, "k.cubin", cwd=Path(name))


def find_tool(name: str) -> str | None:
    """Return a program on PATH or under CUDA_HOME, which is how a user chooses a compiler."""
    home = os.environ.get("CUDA_HOME")
    return shutil.which(name) or (shutil.which(name, path=Path(home, "bin")) if home else None)


def require_tool(name: str) -> str:
    """Return a reader of binaries. cuda-pathfinder prefers a wheel's, likely to be the newest."""
    try:
        from cuda.pathfinder import find_nvidia_binary_utility
    except ImportError:
        found = find_tool(name)
    else:
        found = find_nvidia_binary_utility(name) or find_tool(name)
    if found is None:
        raise missing_extra_error(name, "nvrtc")
    return found


def run_tool(program: str, *arguments: str, cwd: Path) -> str:
    """Return the program's output, or raise InputError with the start of its errors."""
    process = subprocess.run([program, *arguments], cwd=cwd, capture_output=True, check=False)
    output, errors = (each.decode(errors="replace") for each in (process.stdout, process.stderr))
    if process.returncode < 0:
        raise InputError(f"{Path(program).name} died of signal {-process.returncode}.")
    if process.returncode:
        raise InputError(shorten_log(f"{Path(program).name} failed:\n{errors or output}"))
    return output


def shorten_log(log: str) -> str:
    """Keep a log's first line, and a few lines from its first error on."""
    head, *lines = [line for line in log.splitlines() if line.strip()]
    first = next((k for k, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    return "\n".join([head, *lines[first : first + _ERROR_LINES]])
