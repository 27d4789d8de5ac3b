"""Makes random cp.async and atomic requests, one instruction each, and saves them as JSON lines.

    python -m benchmarks.programs.random_requests SEED FILE

Each kernel has one warp, and runs PER_KERNEL instructions of one form, in the file's order.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import cupy
import numpy as np

PER_KERNEL = 100
SHARED_BYTES, GLOBAL_BYTES = 32 * 1024, 2**22

COPIES = [("cp.async.cg", 16)] * 3 + [("cp.async.ca", size) for size in (4, 8, 16)]
# Each atomic's op and bytes, and its PTX. Those that compile to a loop have the op of its ATOMS.
ATOMICS = [
    ("atom.add", 4, "atom.shared.add.u32 r, [%0], v;"),
    ("atom.popc", 4, "red.shared.add.u32 [%0], 1;"),
    ("atom.min", 4, "atom.shared.min.u32 r, [%0], v;"),
    ("atom.inc", 4, "atom.shared.inc.u32 r, [%0], v;"),
    ("atom.dec", 4, "atom.shared.dec.u32 r, [%0], v;"),
    ("atom.exch", 4, "atom.shared.exch.b32 r, [%0], v;"),
    ("atom.exch", 8, "atom.shared.exch.b64 d, [%0], d;"),
    ("atom.exch", 16, "atom.shared.exch.b128 q, [%0], q;"),
    ("atom.cas", 4, "atom.shared.cas.b32 r, [%0], v, r;"),
    ("atom.cas", 8, "atom.shared.cas.b64 d, [%0], d, e;"),
    ("atom.cas", 16, "atom.shared.cas.b128 q, [%0], q, w;"),
    ("atom.cast", 4, "red.shared.add.f32 [%0], 0f3F800000;"),
    ("atom.cast", 8, "red.shared.add.f64 [%0], 0d3FF0000000000000;"),
    ("atom.cast", 8, "red.shared.add.u64 [%0], 3;"),
]

KERNEL = """
extern "C" __global__ void NAME(const int4* table, const char* matrix, unsigned* sink) {
  __shared__ __align__(128) unsigned words[SHARED_BYTES / 4];
  for (int k = threadIdx.x; k < SHARED_BYTES / 4; k += 32) words[k] = 0;
  unsigned sum = 0;
#pragma unroll
  for (int k = 0; k < PER_KERNEL; ++k) {
    const int4 lane = table[32 * k + threadIdx.x];  // the target, the source, and its bytes
    unsigned target = __cvta_generic_to_shared(words) + lane.x;
    unsigned result = 0;
    __syncwarp();
    if (lane.x >= 0) {
      asm volatile("{ .reg .b32 r, v; .reg .b64 d, e; .reg .b128 q, w; .reg .pred skip;"
                   "mov.b32 r, %1; mov.b32 v, %3; mov.b64 d, {r, v}; mov.b64 e, {v, r};"
                   "mov.b128 q, {d, e}; mov.b128 w, {e, d}; setp.eq.u32 skip, %3, 0;"
                   "INSTRUCTION }"
                   : "+r"(target), "+r"(result)
                   : "l"(matrix + lane.y), "r"(lane.z) : "memory");
    }
    sum += result;
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  sink[threadIdx.x] = sum + words[threadIdx.x];
}
"""

Lanes = list[int | None]


def draw_fill(random: Random, size: int) -> tuple[Lanes, list[int]]:
    """Return the targets and sources of a warp that copies a part of a tile, in vectors."""
    line = 128 // size
    width = random.choice([1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32])
    pitch = width + random.choice([0, 0, 1, 8, random.randrange(400)])
    first, skew = 32 * random.randrange(8), random.choice([0, 0, random.randrange(line)])
    padded, bits = width + random.choice([0, 0, 1, 2, 4]), random.choice([0, 1, 3, 7])
    slab = random.choice([width, width, *(x for x in (1, 2, 4, 8) if width % x == 0)])
    shift = random.choice([2, 3, 3, 4]) + (size < 16)
    targets, sources = [], []
    for row, col in (divmod(first + lane, width) for lane in range(32)):
        offset = (
            row * padded + col if slab == width else (col // slab * 320 + row) * slab + col % slab
        )
        offset ^= offset >> max(shift, bits.bit_length()) & bits
        targets.append(offset % (SHARED_BYTES // size))
        sources.append(row * pitch + col + skew)
    active = random.choice([32, 32, 32, random.randrange(1, 32)])
    return [*targets[:active], *[None] * (32 - active)], sources


def draw_irregular(random: Random, size: int, repeats: bool) -> list[int]:
    """Return runs of consecutive vectors at random places, which may be drawn more than once."""
    run, span = random.choice([1, 1, 2, 4]), random.choice([32, 64, 256, 1024])
    span = random.choice([4, 16, span]) if repeats else span
    places = range(span // run)
    starts = random.choices(places, k=32 // run) if repeats else random.sample(places, 32 // run)
    order = random.randrange(run)
    return [start * run + (k ^ order) for start in starts for k in range(run)]


def draw_request(random: Random, op: str, size: int, kind: str) -> dict[str, Any]:
    is_copy = op.startswith("cp.async")
    if kind == "fill":
        targets, sources = draw_fill(random, size)
    else:
        repeats = kind == "repeated targets" or (not is_copy and random.random() < 0.6)
        share = random.choice([1, 1, 0.8, 0.3])
        drawn = draw_irregular(random, size, repeats)
        targets = [x if not k or random.random() < share else None for k, x in enumerate(drawn)]
        sources = draw_irregular(random, size, kind == "repeated sources")
    request = {"op": op, "bytes": size, "kind": kind}
    request["dst"] = [None if each is None else each * size for each in targets]
    if is_copy:
        request["src"] = [each * size % GLOBAL_BYTES for each in sources]
    if "zeros" in kind:
        request["src"] = [None if random.random() < 0.4 else each for each in request["src"]]
    return request


def list_forms() -> Iterator[tuple[str, int, str, str]]:
    """Yield each kernel's op, bytes, kind of request and PTX."""
    for op, size in COPIES:
        ptx = f"{op}.shared.global [%0], [%2], {size}"
        for kind in "fill", "fill", "irregular", "repeated sources", "repeated targets":
            yield op, size, kind, f"{ptx};"
        yield op, size, "zeros by size", f"{ptx}, %3;"
        yield op, size, "zeros by predicate", f"{ptx}, skip;"
    for op, size, ptx in ATOMICS:
        result = {4: "", 8: "mov.b64 {r, v}, d;", 16: "mov.b128 {d, e}, q; mov.b64 {r, v}, d;"}[
            size
        ]
        yield op, size, "irregular", f"{ptx} {result} mov.b32 %1, r;"


def main(seed: int, path: Path) -> None:
    random, saved = Random(seed), []
    matrix, sink = cupy.zeros(GLOBAL_BYTES, "u1"), cupy.zeros(32, "u4")
    for number, (op, size, kind, ptx) in enumerate(list_forms()):
        name, requests = (
            f"requests_{number}",
            [draw_request(random, op, size, kind) for _ in range(PER_KERNEL)],
        )
        table = np.zeros((PER_KERNEL, 32, 4), "i4")
        for lanes, request in zip(table, requests, strict=True):
            lanes[:, 0] = [-1 if each is None else each for each in request["dst"]]
            sources = request.get("src", [0] * 32)
            lanes[:, 1:3] = [(0, 0) if each is None else (each, size) for each in sources]
        source = KERNEL.replace("NAME", name).replace("INSTRUCTION", ptx)
        options = f"-DPER_KERNEL={PER_KERNEL}", f"-DSHARED_BYTES={SHARED_BYTES}"
        cupy.RawKernel(source, name, options)((1,), (32,), (cupy.asarray(table), matrix, sink))
        saved += [json.dumps({"kernel": name, **each}) + "\n" for each in requests]
    cupy.cuda.Device().synchronize()
    path.write_text("".join(saved), "utf-8")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
