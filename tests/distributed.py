"""Random layouts of Gluon's, and Triton's own view of them.

As a program, it compiles that many kernels, and compares `analyze` of their IR with `trace`.
"""

import random
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource

import swizgen


def split(rng, total, rank):
    """Random powers of two with this product."""
    sizes = [1] * rank
    for _ in range(total.bit_length() - 1):
        sizes[rng.randrange(rank)] *= 2
    return sizes


def blocked(rng, rank, warps):
    sizes = split(rng, 2 ** rng.randrange(5), rank), split(rng, 32, rank), split(rng, warps, rank)
    return gl.BlockedLayout(*sizes, rng.sample(range(rank), rank))


def accumulator(rng, rank, warps):
    if rank == 2 and warps >= 4 and rng.random() < 0.4:
        down, across = split(rng, warps // 4, 2)
        instruction = [16, 2 ** rng.randrange(3, 7), 16]
        return gl.NVMMADistributedLayout([3, 0], [4 * down, across], instruction)
    return gl.NVMMADistributedLayout([2, 0], split(rng, warps, rank), [1] * (rank - 2) + [16, 8])


def operand(rng, rank, warps):
    if rng.random() < 0.25:
        return gl.DotOperandLayout(rng.randrange(2), blocked(rng, rank, warps), 0)
    parent = accumulator(rng, rank, warps)
    index = rng.randrange(2) if parent.version[0] == 2 else 0
    return gl.DotOperandLayout(index, parent, 2 ** rng.randrange(4))


def linear(rng, shape, warps):
    rank = len(shape)
    bases = [
        [(1 << bit) * (k == axis) for k in range(rank)]
        for axis, side in enumerate(shape)
        for bit in range(side.bit_length() - 1)
    ]
    threads = 4 + warps.bit_length()
    bases += [[0] * rank] * max(threads - len(bases), rng.randrange(2))
    rng.shuffle(bases)
    registers = [basis for basis in bases[threads:] if any(basis)]
    return gl.DistributedLinearLayout(registers, bases[:5], bases[5:threads], [], list(shape))


def random_layout(rng, shape, warps):
    rank = len(shape)
    kinds = [blocked, *([accumulator, operand] if rank in (2, 3) else [])]
    kind = rng.choice([*kinds, *kinds, "slice", "linear"])
    if kind == "slice":
        parent = rng.choice([blocked, accumulator] if rank < 3 else [blocked])
        return gl.SliceLayout(rng.randrange(rank + 1), parent(rng, rank + 1, warps))
    return linear(rng, shape, warps) if kind == "linear" else kind(rng, rank, warps)


def span(bases, rank):
    points = np.zeros((1, rank), int)
    for basis in bases:
        points = np.concatenate([points, points ^ basis])
    return points


def coordinates_in_triton(builder, layout, shape):
    """threads x values x rank, from Triton's own conversion, with no register twice."""
    bases = builder.to_linear_layout(layout._to_ir(builder), list(shape))
    threads = span([*bases.lane_bases, *bases.warp_bases], len(shape))
    return threads[:, None] ^ span(filter(any, bases.reg_bases), len(shape))


@gluon.jit
def through_shared(source, target, SHAPE: gl.constexpr, LAYOUTS: gl.constexpr):
    STORED: gl.constexpr = LAYOUTS[0]
    LOADED: gl.constexpr = LAYOUTS[2]
    row = gl.arange(0, SHAPE[0], gl.SliceLayout(1, STORED))[:, None]
    col = gl.arange(0, SHAPE[1], gl.SliceLayout(0, STORED))[None, :]
    tile = gl.allocate_shared_memory(source.dtype.element_ty, SHAPE, LAYOUTS[1])
    tile.store(gl.load(source + row * SHAPE[1] + col))
    y = gl.arange(0, SHAPE[0], gl.SliceLayout(1, LOADED))[:, None]
    x = gl.arange(0, SHAPE[1], gl.SliceLayout(0, LOADED))[None, :]
    gl.store(target + y * SHAPE[1] + x, tile.load(LOADED))


def compile_copy(element, shape, layouts, warps, arch=90):
    constants = {"SHAPE": tuple(shape), "LAYOUTS": tuple(layouts)}
    types = {"source": f"*{element}", "target": f"*{element}"}
    source = GluonASTSource(
        through_shared, types | dict.fromkeys(constants, "constexpr"), constants
    )
    return triton.compile(source, GPUTarget("cuda", arch, 32), {"num_warps": warps})


def random_copy(seed):
    """A tile that goes through shared memory, from one thread layout to another."""
    rng = random.Random(seed)
    element, warps = rng.choice(["u8", "fp16", "fp16", "fp32", "fp64"]), rng.choice([1, 2, 4])
    shape, powers = [rng.choice([16, 32, 64]) for _ in range(2)], [1, 2, 4, 8]
    shared = gl.SwizzledSharedLayout(*rng.choices(powers, k=3), rng.sample(range(2), 2))
    stored, loaded = (rng.choice([blocked, accumulator, operand])(rng, 2, warps) for _ in range(2))
    return compile_copy(element, shape, (stored, shared, loaded), warps)


def count_both_ways(kernel, folder):
    """The wavefronts of the stores and of the loads: from the IR, and from the SASS."""
    (file := folder / "kernel.ttgir").write_text(kernel.asm["ttgir"])
    counts = Counter(), Counter()
    traced = swizgen.trace(kernel.asm["cubin"], block=32 * kernel.metadata.num_warps)
    sides = swizgen.analyze(file).arrays[0].accesses, traced.accesses
    for total, accesses in zip(counts, sides, strict=True):
        for access in accesses:
            total[access.op[:2]] += access.wavefronts
    return counts


if __name__ == "__main__":
    equal = 0
    with TemporaryDirectory() as scratch:
        for seed in range(int(sys.argv[1])):
            ours, traced = count_both_ways(random_copy(seed), Path(scratch))
            equal += sum(ours[op] == traced[op] for op in traced)
            if ours != traced:
                print(f"seed {seed}: {dict(ours)} from the IR, and {dict(traced)} traced")
    print(f"Triton {triton.__version__}: {equal} of {2 * int(sys.argv[1])} are equal")
