"""`--kernel copy` copies a dense array of any length, with one vector for each thread."""

from dataclasses import replace

from swizgen.arch import VECTOR_BYTES
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels.call import Call, LaunchSpec, Operand, ceil_div_text
from swizgen.kernels.plan import Case, Family, Plan, describe_copy_tile
from swizgen.kernels.strided.designs import COPY_THREADS, Copy
from swizgen.kernels.strided.problem import Types
from swizgen.layout.dtypes import BITS

# The elements that a thread copies, up to 16 bytes.
_WIDTHS = {"vector": VECTOR_BYTES, "4-wide": 4, "2-wide": 2, "scalar": 1}


def plan(description: Description, design: str | None) -> Plan:
    dtype, design = description.element, design or FAMILY.designs[0]
    if description.shape:
        with description.at("shape"):
            raise InputError("this kernel has no tile, and takes any length. Leave it out.")
    vector = min(_WIDTHS[design], dtype.elements_in(VECTOR_BYTES))
    kernel = Copy(Types(BITS[dtype.bytes], BITS[dtype.bytes]), COPY_THREADS, vector)
    block = COPY_THREADS * vector
    x = Operand("x", dtype, ("*count",), aligned_to=dtype.bytes_in(vector))
    grid = (ceil_div_text("count", block),)
    call = Call(
        f"out = a copy of x, whose elements are of any {dtype.bytes}-byte type",
        (x,),
        replace(x, name="out"),
        (LaunchSpec("kernel", grid, COPY_THREADS, arguments=("count",), pdl=True),),
        moves_bits=True,
    )
    lengths = {0, 1, vector - 1, vector, vector + 1, block - 1, block, block + 1, 70 * block - 1}
    cases = tuple(Case((length,)) for length in sorted(lengths))
    described = describe_copy_tile(description, None, kernel.design)
    return Plan(FAMILY, design, described, {"k": kernel}, cases, dtype, lambda x: x, call)


FAMILY = Family("copy", plan)
