"""This module turns a traced launch into a real one, and has another process run both versions.

A kernel that faults or hangs on made-up inputs would take this process's context with it.
"""

import json
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np

from swizgen.arithmetic import Array
from swizgen.errors import InputError
from swizgen.fix.gpu_runner import Buffer, Job, Variable
from swizgen.fix.report import GpuCheck
from swizgen.fix.subjects import find_dynamic_bytes
from swizgen.runtime.driver import load_driver
from swizgen.sass.memory import Span
from swizgen.trace.arguments import Field
from swizgen.trace.contents import find_element_type, parse_input
from swizgen.trace.declarations import CType
from swizgen.trace.tracing import Run

TIMEOUT_SECONDS = 120
_PERIOD = 3 * 5 * 2**16  # the bytes of made-up contents, which repeat
_SMALL_INTEGERS = "random:64"  # they may be indices
_FLOAT = 0.75  # for a scalar that was not given
_ALIGNMENT = 256


def compare_on_gpu(before: Run, after: Run) -> GpuCheck | None:
    """Compare and time both versions, or return None where there is no driver."""
    try:
        load_driver()
    except OSError:
        return None
    try:
        return run_job(make_job(before, after))
    except InputError as error:
        return GpuCheck(failure=str(error))


def run_job(job: Job) -> GpuCheck:
    root = str(Path(__file__).parents[2])
    script = (
        f"import sys; sys.path.append({root!r}); from swizgen.fix.gpu_runner import main; main()"
    )
    command, pipe = [sys.executable, "-P", "-c", script], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            printed, errors = process.communicate(pickle.dumps(job), TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            printed, errors = process.communicate()
    if results := [each for each in printed.splitlines() if each.startswith(b'{"device"')]:
        return GpuCheck(**json.loads(results[-1]))
    cause = re.findall(r"(?m)^[\w.]*Error: (.*)", errors.decode(errors="replace"))
    return GpuCheck(failure=f"the GPU could not be used: {cause[-1] if cause else 'it hung.'}")


def make_job(before: Run, after: Run) -> Job:
    """Return the launch of both versions, or raise InputError if too little of it is known."""
    kernel, geometry = before.kernel, before.launch.geometry
    if prod(geometry.cluster) > 1 and not kernel.entry.cluster:
        raise InputError("its clusters are given at launch, and only fixed ones can be run.")
    if not kernel.entry.parameters:
        raise InputError("it has no parameters, so its outputs are not known.")
    spans = before.launch.banks[0]
    first, last = kernel.entry.parameters[0], kernel.entry.parameters[-1]
    arguments = _overlay(spans, first.offset, np.zeros(sum(last) - first.offset, np.uint8))
    missing, buffers = list[str](), dict[int, Buffer]()
    for field in kernel.fields:
        at, span = field.offset - first.offset, _find_span(spans, field)
        if field.kind == "pointer":
            _add_pointer(buffers, before, field, at, int.from_bytes(_read(span, field), "little"))
        elif span.cause and field.kind == "float" and field.size in (2, 4, 8):
            arguments[at : at + field.size] = np.array([_FLOAT], f"f{field.size}").view(np.uint8)
        elif field.kind is None or (span.cause and field.kind != "integer" and field.size > 1):
            raise InputError(f"no value can be made up for its parameter {field.names[0]}.")
        elif span.cause and field.kind == "integer":
            missing.append(f"--arg {field.names[0]}=VALUE")
    if missing:
        raise InputError(f"a launch needs every integer. Give {' '.join(missing)}.")
    versions = [(each.kernel.cubin.content, each.kernel.entry.symbol) for each in (before, after)]
    offsets = [each.offset - first.offset for each in kernel.entry.parameters]
    sizes = geometry.grid, geometry.block, max(map(find_dynamic_bytes, (before, after)))
    return Job(
        versions,
        kernel.cubin.arch,
        *sizes,
        arguments,
        offsets,
        [*buffers.values()],
        [*_list_variables(before, after)],
    )


def _find_span(spans: Sequence[Span], field: Field) -> Span:
    return next(x for x in reversed(spans) if x.start <= field.offset < x.start + x.size)


def _read(span: Span, field: Field) -> bytes:
    assert span.contents
    return span.contents(np.arange(field.size) + field.offset - span.start).tobytes()


def _add_pointer(buffers: dict[int, Buffer], run: Run, field: Field, at: int, address: int) -> None:
    """Give a pointer its buffer. Equal pointers share one, and a null pointer has none."""
    if address and address not in buffers:
        given = [x for x in run.launch.buffers if x.start == address and x.contents][-1:]
        size = given[0].size if given and given[0].size < 2**32 else _PERIOD
        made_up = _make_up(field.ctype.pointee if field.ctype else None, field.names[0], _PERIOD)
        contents = _overlay(given, address, np.resize(made_up, size))
        buffers[address] = Buffer(contents, address % _ALIGNMENT, [])
    if address:
        buffers[address].pointers.append(at)


def _make_up(element: CType | None, name: str, size: int) -> Array:
    """Return random bytes of a type. fp16 serves for any other, as it also reads as sane floats."""
    kind = find_element_type(element) if element else None
    with suppress(InputError):
        if kind and kind != "bool":
            rule = "random" if "f" in kind else _SMALL_INTEGERS
            return parse_input(f"{kind}:{rule}", None, name, 0).contents(np.arange(size))
    return parse_input("f16:random", None, name, 0).contents(np.arange(size))


def _list_variables(run: Run, after: Run) -> Iterator[Variable]:
    """Yield the module's variables, with random floats, and the symbol in each of the builds."""
    launch, (old, new) = run.launch, (each.kernel.cubin.variables for each in (run, after))
    if [x.size for x in old if x.bank != 4] != [x.size for x in new if x.bank != 4]:
        raise InputError("the two versions do not have the same variables.")
    for each, patched in zip(*([x for x in y if x.bank != 4] for y in (old, new)), strict=True):
        if each.pointers or each.symbol.startswith("$"):
            continue
        ctype = run.kernel.declarations.find_type(each.symbol, each.size)
        is_float = ctype and "f" in (find_element_type(ctype) or "")
        contents = (
            _make_up(ctype, each.symbol, each.size) if is_float else np.zeros(each.size, np.uint8)
        )
        spans = launch.buffers if each.bank is None else launch.banks[each.bank]
        start = launch.symbols.get(each.symbol, each.offset)
        yield Variable((each.symbol, patched.symbol), _overlay(spans, start, contents))


def _overlay(spans: Sequence[Span], start: int, data: Array) -> Array:
    """Write over `data` what is known of the memory from `start` on."""
    for span in spans:
        low, high = max(span.start, start), min(span.start + span.size, start + len(data))
        if span.contents and not span.cause and low < high:
            data[low - start : high - start] = span.contents(np.arange(low, high) - span.start)
    return data
