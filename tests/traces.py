"""These are the kernels that `trace` is tested on."""

import json
import re
import tomllib
from collections import defaultdict
from functools import cache

import pytest
from click.testing import CliRunner

import swizgen
from swizgen.cli.commands import app
from swizgen.sass.emulator import run_block
from swizgen.sass.log import AccessLog
from swizgen.trace.build import Options
from swizgen.trace.geometry import parse_geometry
from swizgen.trace.inputs import prepare_launch
from swizgen.trace.program import load_program
from swizgen.trace.tracing import run_kernel
from tests.support import DATA, EXAMPLES, ROOT

KERNELS = ROOT / "tests" / "trace" / "kernels"
CASES = tomllib.loads((KERNELS.parent / "kernels.toml").read_text())
RECORDED = DATA / "h100-traces.json"

# `--solve` removes all the conflicts of these kernels.
FIXABLE = {
    "transpose": (EXAMPLES / "transpose.cu", {"block": [32, 8], "args": {"n": 4096}}),
    "reduce_strided": (KERNELS / "reductions.cu", CASES["reductions.cu reduce_strided"]),
    "scores_mma<64>": (KERNELS / "tensor_cores.cu", CASES["tensor_cores.cu scores_mma<64>"]),
}


@cache
def program(path, arch=None):
    return load_program(path, Options(arch))


def invoke(*arguments):
    """Run `swizgen trace`, and return its status with its JSON or its text."""
    result = CliRunner().invoke(app, ["trace", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout) if "--json" in arguments else result.output


def load_case(case, arch=None):
    file, name = case.split(" ", 1)
    return program(KERNELS / file, arch).load_kernel(name)


class KeepingLog(AccessLog):
    def __init__(self, accesses):
        super().__init__(accesses)
        self.batches = defaultdict(list)

    def consume(self, instr, logged):
        self.batches[instr].append(logged)


def emulate(kernel, threads, args=None, inputs=None):
    launch = prepare_launch(
        kernel, parse_geometry(kernel.entry, threads, None, 0, None, None), args or {}, inputs
    )
    return run_block(kernel.graph, launch, 10**6, lambda: KeepingLog(kernel.graph.accesses))


def trace_launch(kernel, launch, **options):
    return run_kernel(kernel, launch["block"], launch.get("args"), **options).trace


def count_total(kernel, launch):
    trace = trace_launch(kernel, launch)
    assert trace.complete, [each.unknown for each in trace.accesses]
    return trace.wavefronts


def paste_macros(name, folder):
    """Edit the kernel's file as a person would: paste each macro in, and use it throughout."""
    path, launch = FIXABLE[name]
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


def skip_without_tools():
    try:
        load_case("reductions.cu reduce_strided")
    except swizgen.UnavailableError as error:
        pytest.skip(str(error))
