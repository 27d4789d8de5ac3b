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


def short(place: Place) -> str:
    return f"{PurePath(place.file).name}:{place.line}"


def ends(instr: Instr) -> tuple[Place, ...]:
    """Its own line, and if that was inlined, the kernel's line that led to it."""
    places = own_places(instr)
    return *places[:1], *places[1:][-1:]


def label(instr: Instr) -> str:
    return " < ".join(map(short, ends(instr))) or where(instr)


def where(instr: Instr) -> str:
    """Its line, or in code with no line information its address."""
    places = own_places(instr)
    return short(places[0]) if places else f"{instr.address:#06x}"
