"""Writes scores_triton.ptx. The counts in tests/data are for that file, whatever Triton is here."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def scores(q, k, out, depth):
    rows, cols, along = tl.arange(0, 32), tl.arange(0, 64), tl.arange(0, 64)
    total = tl.zeros((32, 64), tl.float32)
    for start in range(0, depth, 64):
        queries = tl.load(q + rows[:, None] * depth + start + along[None, :])
        keys = tl.load(k + (start + along[:, None]) * 64 + cols[None, :])
        total = tl.dot(queries, keys, total)
    weights = tl.exp(total - tl.max(total, 1)[:, None])
    tl.store(out + cols[:, None] * 32 + rows[None, :], (weights / tl.sum(weights, 1)[:, None]).T)


def compiled():
    signature = {"q": "*fp16", "k": "*fp16", "out": "*fp32", "depth": "i32"}
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(4)}
    source = triton.compiler.ASTSource(scores, signature, attrs=aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 4, "num_stages": 2})


if __name__ == "__main__":
    import re

    ptx = compiled().asm["ptx"].partition("\t.section\t.debug_abbrev")[0]
    ptx = re.sub(r'(\.file\s+\d+ ")[^"]*/', r"\1", re.sub(r"[ \t]*//.*", "", ptx))
    ptx = re.sub(r", function_name.*", "", re.sub(r"\n\s*\n", "\n", ptx))
    Path(__file__).with_suffix(".ptx").write_text(ptx)
