"""`--kernel copy`: a dense array of any length, a vector of some width for each thread."""

from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.hardware import VECTOR_BYTES
from swizgen.kernels.move.copy import THREADS, Copy
from swizgen.kernels.move.problem import Types
from swizgen.kernels.plan import Case, Family, Plan
from swizgen.layout.dtypes import BITS

_WIDTHS = {"vector": VECTOR_BYTES, "4-wide": 4, "2-wide": 2, "scalar": 1}  # up to 16 bytes


def plan(description: Description, design: str | None) -> Plan:
    dtype, design = description.element, design or FAMILY.designs[0]
    if description.shape:
        with description.at("shape"):
            raise InputError("this kernel has no tile, and takes any length. Leave it out.")
    vector = min(_WIDTHS[design], dtype.elements_in(VECTOR_BYTES))
    kernel = Copy(Types(BITS[dtype.bytes], BITS[dtype.bytes]), THREADS, vector)
    block = THREADS * vector
    lengths = {0, 1, vector - 1, vector, vector + 1, block - 1, block, block + 1, 70 * block - 1}
    cases = tuple(Case((length,)) for length in sorted(lengths))
    described = kernel.described(description)
    return Plan(FAMILY, design, described, {"k": kernel}, cases, dtype, lambda x: x)


FAMILY = Family("copy", tuple(_WIDTHS), plan)
