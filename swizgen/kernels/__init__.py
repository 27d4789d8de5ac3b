"""One planner for each kernel family. A planner declares accesses; it never chooses a swizzle."""

from swizgen.errors import unknown
from swizgen.kernels import convolve2d, copy, matmul, permute, sum, transpose
from swizgen.kernels.plan import Family

_MODULES = (transpose, permute, copy, matmul, convolve2d, sum)

FAMILIES: dict[str, Family] = {module.FAMILY.name: module.FAMILY for module in _MODULES}


def family_named(name: str) -> Family:
    if name.lower() not in FAMILIES:
        raise unknown("kernel", name, FAMILIES)
    return FAMILIES[name.lower()]
