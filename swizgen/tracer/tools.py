"""Finding and running NVIDIA's programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from swizgen.errors import InputError, missing_extra_error
from swizgen.text import decode_file

_ERROR_LINES = 12


def disassembled(cubin: bytes, symbol_number: int | None = None) -> str:
    """One function or all, with line information, inlining included."""
    program = find_tool("nvdisasm", packaged_first=True)
    if program is None:
        raise missing_extra_error("nvdisasm", "nvrtc")
    with TemporaryDirectory(prefix="swizgen-") as folder:
        Path(folder, "k.cubin").write_bytes(cubin)
        only = () if symbol_number is None else ("-fun", str(symbol_number))
        return output_of(program, "-c", "-gi", *only, "k.cubin", cwd=Path(folder))


def packaged(name: str) -> list[Path]:
    """In NVIDIA's wheels."""
    return [found for root in sys.path for found in sorted(Path(root).glob(f"nvidia/*/{name}"))]


def find_tool(name: str, packaged_first: bool = False) -> str | None:
    """A wheel's nvdisasm is likely the newest, and so reads the most cubins."""
    home = os.environ.get("CUDA_HOME")
    installed = [shutil.which(name), home and shutil.which(name, path=Path(home, "bin"))]
    wheels = [*map(str, packaged(f"bin/{name}"))] if packaged_first else []
    return next(filter(None, [*wheels, *installed]), None)


def output_of(program: str, *arguments: str, cwd: Path) -> str:
    done = subprocess.run([program, *arguments], cwd=cwd, capture_output=True, check=False)
    if done.returncode:
        raise InputError(
            abridged(f"{Path(program).name} failed:\n{decode_file(done.stderr or done.stdout)}")
        )
    return decode_file(done.stdout)


def abridged(log: str) -> str:
    """Its first line, and some from its first error on."""
    head, *lines = [line for line in log.splitlines() if line.strip()]
    first = next((k for k, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    return "\n".join([head, *lines[first : first + _ERROR_LINES]])
