"""This module traces one kernel, or each of several, with what a user and a recording give."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from swizgen.errors import InputError, error_context
from swizgen.text import format_first, pluralize
from swizgen.trace.counting import CountingLog
from swizgen.trace.frontends.traceable import Kernels, PreparedKernel, Traceable, Values
from swizgen.trace.recordings import RecordedLaunch, find_launch
from swizgen.trace.report import ListedTrace, Sizes, Trace, Traces
from swizgen.trace.symbols import abbreviate
from swizgen.trace.tracing import Run, run_kernel

_NAMES_SHOWN, _NAME_WIDTH = 5, 60


@dataclass(frozen=True)
class Request:
    """This is what a user asks for. It overrides a recording, which overrides the front end."""

    block: Sizes | None
    grid: Sizes | None
    block_index: Sizes
    cluster: Sizes | None
    args: Values
    inputs: Values
    seed: int
    launches: Sequence[RecordedLaunch] | None
    steps: int | str
    solve: bool = False
    arrays: Sequence[str] = ()


def pick_kernel(kernels: Kernels, name: str | None, request: Request) -> Traceable:
    recorded = [] if request.launches is None else _keep_recorded(kernels.select(name), request)
    return recorded[0] if len(recorded) == 1 else kernels.pick(name)


def trace_one(kernels: Kernels, name: str | None, request: Request) -> Trace:
    kernel = pick_kernel(kernels, name, request)
    return run_bound(kernel.bind(request.args, request.inputs), kernel.symbol, request).trace


def trace_all(kernels: Kernels, name: str | None, request: Request) -> Traces:
    """Trace each kernel with those of the arguments and inputs that it has."""
    selected, used, traces, notes = [*kernels.select(name)], set[object](), [], []
    pending = selected if request.launches is None else _keep_recorded(selected, request)
    if skipped := len(selected) - len(pending):
        notes.append(f"The recording has no launch of {pluralize(skipped, 'more kernel')}.")
    del selected
    while pending:  # so that each kernel's code is freed after it
        traces.append(_trace_listed(pending.pop(0), request, used))
    if unused := [str(x) for x in (*request.args, *request.inputs) if x not in used]:
        raise InputError(
            f"no kernel has an argument or a variable {format_first(unused, _NAMES_SHOWN)}\n"
            "Where parameters have no names, as in PTX, give a position from 0: --arg 2=VALUE."
        )
    traces.sort(key=lambda each: each.counted[1] - each.counted[0])
    return Traces(tuple(traces), tuple(notes))


def _keep_recorded(kernels: Sequence[Traceable], request: Request) -> list[Traceable]:
    launches = request.launches or ()
    if kept := [each for each in kernels if find_launch(launches, each.symbol)]:
        return kept
    wanted = abbreviate(kernels[0].symbol, _NAME_WIDTH) if len(kernels) == 1 else "these kernels"
    names = [abbreviate(each.symbol, _NAME_WIDTH) for each in launches] or ["none"]
    raise InputError(
        f"the recording has no launch of {wanted}. It has {format_first(names, _NAMES_SHOWN)}"
    )


def _trace_listed(kernel: Traceable, request: Request, used: set[object]) -> ListedTrace:
    def keep_own(given: Values) -> Mapping[object, object]:
        used.update(own := {key: x for key, x in given.items() if kernel.has_name(key)})
        return own

    failure, arch = None, "unknown"
    try:
        bound = kernel.bind(keep_own(request.args), keep_own(request.inputs))
        entry, arch = bound.kernel.entry, f"sm_{bound.kernel.cubin.arch}"
        if entry.required_block:
            request = replace(request, block=None)
        elif not (bound.kernel.graph.accesses or request.block or request.launches):
            request = replace(request, block=1)
        trace = run_bound(bound, kernel.symbol, request).trace
    except InputError as error:
        failure = " ".join(str(error).split())
        trace = Trace.empty(kernel.symbol, arch)
    return ListedTrace.from_trace(trace, symbol=kernel.symbol, failure=failure)


def run_bound(
    bound: PreparedKernel, symbol: str, request: Request, log_type: type[CountingLog] = CountingLog
) -> Run:
    launch = find_launch(request.launches or (), symbol) or RecordedLaunch()
    cluster = (launch.cluster or bound.cluster) if request.cluster is None else request.cluster
    with error_context(f"as launched in {launch.file}") if launch.file else nullcontext():
        run = run_kernel(
            bound.kernel,
            launch.block if request.block is None else request.block,
            bound.args,
            launch.grid if request.grid is None else request.grid,
            request.block_index,
            request.solve,
            request.arrays,
            request.steps,
            inputs=bound.inputs,
            seed=request.seed,
            cluster=cluster,
            shared_bytes=bound.shared_bytes if launch.shared_bytes is None else launch.shared_bytes,
            recorded_arguments=launch.arguments,
            log_type=log_type,
        )
    trace = run.trace
    notes = [*bound.notes, *trace.notes]
    if launch.arch not in (None, trace.arch):
        notes.append(
            f"The launch was recorded on {launch.arch}, and this code is for {trace.arch}."
        )
    return run._replace(trace=replace(trace, notes=tuple(notes)))
