"""Both arrays are dense and in the same order: one pass of vectors, and a tail of elements."""

from ctypes import Structure, c_longlong
from dataclasses import dataclass

from swizgen.arithmetic import pieces
from swizgen.kernels.move.launch import Kernel, Launch
from swizgen.kernels.move.problem import Problem, Types
from swizgen.layout.dtypes import BITS

THREADS = 1024


@dataclass(frozen=True)
class Copy(Kernel):
    design = "copy"
    vector: int  # elements


class Geometry(Structure):
    _fields_ = (("count", c_longlong),)


def plan(problem: Problem) -> Launch | None:
    types, count, vector = problem.types, problem.elements, min(problem.types.vectors)
    if problem.axes != ((count, 1, 1),) or (problem.source_skew | problem.target_skew) % vector:
        return None
    if not types.converts:  # so that one kernel serves every size
        count, vector = count * types.source.bytes, vector * types.source.bytes
        types = Types(BITS[1], BITS[1])
    kernel = Copy(types, THREADS, vector)
    return Launch(kernel, Geometry(count), pieces(count, THREADS * vector))
