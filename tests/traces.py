"""The kernels that `trace` is tested on."""

import re
import tomllib
from functools import cache

import swizgen
from swizgen.tracer.compiler import Options
from swizgen.tracer.program import program_in
from swizgen.tracer.tracing import trace_of
from tests.support import DATA, EXAMPLES, ROOT

KERNELS = ROOT / "tests" / "trace" / "kernels"
CASES = tomllib.loads((KERNELS.parent / "kernels.toml").read_text())
RECORDED = DATA / "h100-traces.json"

# Conflicted kernels that `--solve` cures.
CURABLE = {
    "transpose": (EXAMPLES / "transpose.cu", {"block": [32, 8], "args": {"n": 4096}}),
    "reduce_strided": (KERNELS / "reductions.cu", CASES["reductions.cu reduce_strided"]),
    "scores_mma<64>": (KERNELS / "tensor_cores.cu", CASES["tensor_cores.cu scores_mma<64>"]),
}


@cache
def program(path, arch=None):
    return program_in(path, Options(arch))


def kernel_of(case, arch=None):
    file, name = case.split(" ", 1)
    return program(KERNELS / file, arch).kernel(name)


def traced(kernel, launch, **options):
    return trace_of(kernel, launch["block"], launch.get("args"), **options)


def profilers_count(case, trace):
    """Rows of 64 bytes put two global lines in each phase of a cp.async, which doubles it."""
    assert trace.complete, [each.unknown for each in trace.accesses]
    copies = sum(each.wavefronts for each in trace.accesses if each.op.startswith("cp.async"))
    return trace.wavefronts + copies * (case == "tensor_cores.cu scores_mma<32>")


def cured(name, folder):
    """The kernel's file as a person would edit it: each macro pasted in, and used throughout."""
    path, launch = CURABLE[name]
    source, pastes = path.read_text(), []
    trace = swizgen.trace(
        path, kernel=name, block=launch["block"], args=launch.get("args"), solve=True
    )
    for array in trace.arrays:
        pastes.append(array.paste)
        use = rf"(?<!float )(?<!int )\b{re.escape(array.name)}" + r"\[([^]]*)\]" * len(
            array.shape or [0]
        )
        macro = re.match(r"#define (\w+)", pastes[-1])[1]
        head, mark, rest = source.partition(f"void {name.partition('<')[0]}(")
        body, end, tail = rest.partition("\n}\n")
        body = re.sub(use, lambda found, macro=macro: f"{macro}({', '.join(found.groups())})", body)
        source = head + mark + body + end + tail
    (folder / path.name).write_text("\n".join([*pastes, source]))
    return folder / path.name
