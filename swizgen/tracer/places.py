"""Where in its author's source an instruction comes from."""

import re
from pathlib import PurePath

from swizgen.tracer.sass import Instr, Place

# The CUDA toolkit's own headers, as installed by NVIDIA, conda or pip, NVRTC's; and Triton's.
_TOOLKIT = re.compile(
    r"/targets/[\w-]+/include/|/nvidia/\w+/include/|/cuda[\d.-]*/include/|^__nv_"
    r"|/triton/language/"
)


def own_places(instr: Instr) -> tuple[Place, ...]:
    """The innermost first, without those in the toolkit's headers."""
    return tuple(place for place in instr.places if not _TOOLKIT.search(place.file)) or instr.places


def where(instr: Instr) -> str:
    """Its line, or in code with no line information its address."""
    for file, line in own_places(instr):
        return f"{PurePath(file).name}:{line}"
    return f"{instr.address:#06x}"
