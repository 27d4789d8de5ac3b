"""This module tells a user's own source lines from those of libraries."""

import re
from pathlib import PurePath
from typing import NamedTuple

from swizgen.text import escape_controls

# These are the headers of the CUDA toolkit (from NVIDIA, conda or pip) and of NVRTC; Triton's and
# Gluon's languages; and CuTe, CUTLASS, CUB and Thrust, wherever they are checked out.
_LIBRARY = re.compile(
    r"/targets/[\w-]+/include/|/nvidia/\w+/include/|/cuda[\d.-]*/include/|^__nv_"
    r"|/CUDA/v[\d.]+/|/Library/include/|/triton/(experimental/gluon/)?language/"
    r"|/include/(cute|cutlass|cub|thrust)/|/(cub/cub|thrust/thrust)/"
)


class SourceLine(NamedTuple):
    file: str
    line: int

    @property
    def short(self) -> str:
        """This is the place as messages give it, on one line whatever the file is called."""
        return f"{escape_controls(PurePath(self.file).name)}:{self.line}"

    @property
    def posix_path(self) -> str:
        """This is the file with forward slashes, even if the code was built on Windows."""
        return re.sub(r"\\+", "/", self.file)


def is_library(posix_path: str) -> bool:
    return bool(_LIBRARY.search(posix_path))


def find_user_lines(lines: tuple[SourceLine, ...]) -> tuple[SourceLine, ...]:
    return tuple(x for x in lines if not is_library(x.posix_path)) or lines
