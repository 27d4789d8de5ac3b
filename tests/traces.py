"""The kernels that `trace` is tested on, and running one block of each under Nsight Compute.

`python -m tests.traces` records their counts in tests/data. It needs a GPU.
"""

import csv
import json
import pickle
import random
import re
import sys
import tomllib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import swizgen
from swizgen.api.trace import trace_of
from swizgen.trace.arguments import bound, fields_of
from swizgen.trace.compiler import Options
from swizgen.trace.program import program_in
from tests.support import DATA, EXAMPLES, ROOT, profiled

KERNELS = ROOT / "tests" / "trace" / "kernels"
CASES = tomllib.loads((KERNELS.parent / "kernels.toml").read_text())
RECORDED = DATA / "h100-traces.json"
METRICS = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"

# Conflicted kernels that `--solve` cures.
CURABLE = {
    "transpose": (EXAMPLES / "transpose.cu", {"block": [32, 8], "args": {"n": 4096}}),
    "reduce_strided": (KERNELS / "reductions.cu", CASES["reductions.cu reduce_strided"]),
    "scores_mma": (KERNELS / "tensor_cores.cu", CASES["tensor_cores.cu scores_mma"]),
}


@cache
def program(path, arch=None):
    return program_in(path, Options(arch))


def kernel_of(case, arch=None):
    file, name = case.split(" ", 1)
    return program(KERNELS / file, arch).kernel(name)


def traced(kernel, launch, **options):
    return trace_of(kernel, launch["block"], launch.get("args"), **options)


def profilers_count(trace):
    """Its counter does not see `cp.async.cg`."""
    assert trace.complete, [each.unknown for each in trace.accesses]
    return sum(each.wavefronts for each in trace.accesses if each.op != "cp.async.cg")


def cured(name, folder):
    """The kernel's file as a person would edit it: each macro pasted in, and used throughout."""
    path, launch = CURABLE[name]
    source, pastes = path.read_text(), []
    trace = swizgen.trace(
        path, kernel=name, block=launch["block"], args=launch.get("args"), solve=True
    )
    for array in trace.arrays:
        pastes.append(array.remedy.paste)
        use = rf"(?<!float )(?<!int )\b{re.escape(array.name)}" + r"\[([^]]*)\]" * len(array.shape)
        macro = re.match(r"#define (\w+)", pastes[-1])[1]
        head, mark, rest = source.partition(f"void {name}(")
        body, end, tail = rest.partition("\n}\n")
        body = re.sub(use, lambda found, macro=macro: f"{macro}({', '.join(found.groups())})", body)
        source = head + mark + body + end + tail
    (folder / path.name).write_text("\n".join([*pastes, source]))
    return folder / path.name


def tangle(seed):
    """A kernel of random branches, loops and early exits, in which lanes part and meet again."""
    rng = random.Random(seed)

    def value(loops):
        terms = [f"t * {rng.randint(1, 9)}", f"t / {rng.choice([2, 3, 8, 32])}", "n", *loops]
        return f"({' + '.join(rng.sample(terms, 2))})"

    def statement(depth, loops):
        test = f"{value(loops)} % {rng.randint(2, 7)} < {rng.randint(1, 2)}"
        kinds = ["load", "store", *["if", "else", "for", "switch"] * (depth < 3)]
        match rng.choice(
            [*kinds, *["break", "continue"] * bool(loops), *["return"] * (depth == 2)]
        ):
            case "load":
                return f"sum = sum * 3 + s[{value(loops)} * {rng.choice([1, 2, 8])} % 1024];"
            case "store":
                return f"s[{value(loops)} * {rng.choice([1, 4, 32])} % 1024] = sum;"
            case "if":
                return f"if ({test}) {block(depth, loops)}"
            case "else":
                return f"if ({test}) {block(depth, loops)} else {block(depth, loops)}"
            case "for":
                i = f"i{depth}"
                return f"for (int {i} = 0; {i} < {value(loops)} % 6; ++{i}) {block(depth, [*loops, i])}"
            case "switch":
                cases = " ".join(f"case {k}: {block(2, loops)} break;" for k in range(5))
                return f"switch ({value(loops)} % 6) {{ {cases} }}"
            case "return":
                return f"if ({value(loops)} % 23 == 7) return;"
            case word:
                return f"if ({test}) {word};"

    def block(depth, loops):
        return f"{{ {' '.join(statement(depth + 1, loops) for _ in range(rng.randint(1, 3)))} }}"

    body = "\n  ".join(statement(0, []) for _ in range(4))
    return f"""extern "C" __global__ void tangle{seed}(int* out, int n) {{
  __shared__ int s[1024];
  const int t = threadIdx.x;
  int sum = t;
  s[t] = out[t];
  {body}
  out[t] = sum + s[t * 5 % 1024];
}}
"""


def job(kernel, launch):
    """What `_launch` needs. Each pointer is left as None."""
    slots, symbol = kernel.entry.parameters, kernel.entry.symbol
    fields = fields_of(slots, kernel.declarations.parameters.get(symbol, []))
    given, values = bound(slots, fields, launch.get("args", {})), []
    for each in fields:
        value = given[each.slot.offset]
        points = each.kind == "pointer" or (each.kind is None and each.slot.size == 8)
        value = None if points else value if isinstance(value, bytes) else bytes(each.slot.size)
        values.append((each.slot.offset, value))
    return (
        kernel.program.cubin.content,
        symbol,
        launch["block"],
        launch.get("shared", 0),
        slots,
        values,
    )


def on_the_gpu(jobs):
    """For one block of each: its wavefronts, their ideal, and a digest of all its arrays after it."""
    with TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        launcher = sys.executable, "-c", f"import tests.traces as t; t.launch({folder!r})"
        output = profiled(METRICS, "--page=raw", *launcher, cwd=ROOT)
        rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
        counts = [[int(row[m].replace(",", "")) for m in METRICS] for row in rows if row["ID"]]
        assert len(counts) == len(jobs), output[-3000:]
        return [
            (*pair, digest)
            for pair, digest in zip(
                counts, json.loads(Path(folder, "digests").read_text()), strict=True
            )
        ]


def launch(folder):
    import hashlib

    import cupy

    data, digests = np.random.default_rng(0).standard_normal(2**22).astype("f2"), []
    for cubin, symbol, block, shared, slots, values in pickle.loads(
        Path(folder, "jobs").read_bytes()
    ):
        bank, arrays = bytearray(4096), []
        for offset, value in values:
            if value is None:
                arrays.append(cupy.asarray(np.roll(data, 64 * len(arrays))))
                value = arrays[-1].data.ptr.to_bytes(8, "little")
            bank[offset : offset + len(value)] = value
        module = cupy.cuda.Module()
        module.load(cubin)
        arguments = [np.frombuffer(bank[at : at + size], f"V{size}") for at, size in slots]
        module.get_function(symbol)((1,), tuple(block), tuple(arguments), shared_mem=shared)
        digests.append(
            hashlib.sha256(b"".join(each.get().tobytes() for each in arrays)).hexdigest()
        )
    Path(folder, "digests").write_text(json.dumps(digests))


if __name__ == "__main__":
    found = on_the_gpu([job(kernel_of(case), each) for case, each in CASES.items()])
    counts = {case: each[0] for case, each in zip(CASES, found, strict=True)}
    RECORDED.write_text(json.dumps(counts, indent=1) + "\n")
