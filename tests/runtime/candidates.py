"""Runs one matmul kernel with every split that the cost model could give it, on exact allocations.

It is also a program, for compute-sanitizer: candidates.py DTYPE KERNEL
"""

import sys
from itertools import product

import numpy as np

from swizgen.description.reader import read_description
from swizgen.kernels.plan import load_family
from swizgen.ops.calls import device_variables
from swizgen.ops.loader import bind_call
from swizgen.runtime.batches import require_product
from swizgen.validation.kernels import numpy_dtype

# The batch, m, n and k, and how many SMs the model is told of. With few, block tiles are large and
# come in several waves. K wraps every pipeline, and the last shape is not aligned.
PROBLEMS = [(2, 296, 328, 1608, 132), (1, 24, 200, 584, 40), (1, 552, 456, 136, 10)]
PROBLEMS += [(1, 8, 8, 8, 132), (1, 67, 131, 301, 132)]
ORDERS = list(product((0, 1), repeat=2))  # whether A, and B, are column-major


def plan_of(dtype):
    return load_family("matmul").plan(read_description(dtype=dtype), None)


def run_every_candidate(dtype, kernel, problems=PROBLEMS, repeats=1, orders=ORDERS):
    """Check each against small integers, which are exact, and return their terms."""
    import cupy

    plan, rng, ran = plan_of(dtype), np.random.default_rng(0), []
    call, kind, gpu = plan.call, numpy_dtype(plan.dtype), device_variables(plan.call, 0)
    number = [spec.kernel for spec in call.launches].index(kernel) + 1
    gpu["sm_90a"] &= "wgmma" in kernel  # or the mma kernel would never be a candidate

    def operand(by_columns, batch, rows, cols):
        values = rng.integers(-4, 5, (batch, rows, cols)).astype(np.float32)
        stored = np.ascontiguousarray(values.swapaxes(1, 2) if by_columns else values)
        array = cupy.asarray(stored.astype(kind))
        return values, array.swapaxes(1, 2) if by_columns else array

    with cupy.cuda.using_allocator(lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)):
        for (batch, m, n, k, sms), order in product(problems, orders):
            (x, a), (y, b) = operand(order[0], batch, m, k), operand(order[1], batch, k, n)
            z, bias = operand(0, 1, 1, n)
            expected = np.maximum(x @ y + z, 0).astype(kind)
            _, numbers = require_product(a.shape, a.strides, b.shape, b.strides, kind.itemsize)
            numbers |= gpu | {"sms": sms, "relu": 1}
            for each in call.search.candidates(call.with_terms(numbers)):
                if each["kernel"] != number:
                    continue
                out = cupy.asarray(np.full(expected.shape, np.nan, kind))
                workspace = cupy.asarray(np.full(each["parts_bytes"] // 4, np.nan, np.float32))
                addresses = [array.data.ptr for array in (a, b, bias, out)]
                for bound in [bind_call(plan, *x, 0) for x in call.launches_at(each)] * repeats:
                    bound(0, *addresses, workspace=workspace.data.ptr)
                described = {name: each[name] for name in (*numbers, *call.search.results)}
                assert np.array_equal(out.get(), expected), described
                ran.append(each)
    return ran


if __name__ == "__main__":
    smaller = [(2, 72, 136, 584, 16), (1, 19, 67, 101, 16)]
    print(len(run_every_candidate(*sys.argv[1:], smaller)), "ran")
