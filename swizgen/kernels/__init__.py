"""One planner for each kernel family. A planner declares accesses; it never chooses a swizzle."""

from swizgen.description.model import Description
from swizgen.errors import unknown_name_error
from swizgen.kernels import convolve2d, copy, matmul, permute, sum, transpose
from swizgen.kernels.plan import Family

_MODULES = (transpose, permute, copy, matmul, convolve2d, sum)

FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}


def family_of(description: Description) -> Family:
    """The one that it names. A command that needs a kernel takes the transpose by default."""
    name = (description.kernel or transpose.FAMILY.name).lower()
    with description.at("kernel"):
        if name not in FAMILIES:
            raise unknown_name_error("kernel", description.kernel, FAMILIES)
    return FAMILIES[name]
