"""This module checks a launch, runs one block of a kernel, and assembles the Trace."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from swizgen.arch import HOPPER, Threads
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.sass.decoder import Instruction
from swizgen.sass.emulator import Emulator, run_block
from swizgen.sass.flow import list_units, reads_constants
from swizgen.sass.launch import Launch
from swizgen.sass.probes import describe_causes
from swizgen.sass.slicing import find_deciding_code
from swizgen.sass.value import Cause, Causes
from swizgen.text import join_words
from swizgen.trace.arguments import assume_pointers
from swizgen.trace.arrays import add_views
from swizgen.trace.counting import AccessGroup, CountingLog
from swizgen.trace.geometry import parse_geometry
from swizgen.trace.inputs import prepare_launch
from swizgen.trace.kernel import Kernel
from swizgen.trace.report import MAX_STEPS, Sizes, Trace, TracedArray, sum_known
from swizgen.trace.solving import ArraySolver
from swizgen.trace.symbols import short_name


class Run(NamedTuple):
    """A run is one emulated block, with its report."""

    kernel: Kernel
    launch: Launch
    log: CountingLog
    trace: Trace


def run_kernel(
    kernel: Kernel,
    block: Sizes | None = None,
    args: Mapping[Any, object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
    solve: bool = False,
    arrays: Iterable[str] = (),
    steps: int | str = MAX_STEPS,
    *,
    inputs: Mapping[Any, object] | None = None,
    seed: int = 0,
    cluster: Sizes | None = None,
    shared_bytes: int | None = None,
    recorded_arguments: Sequence[bytes] | None = None,
    log_type: type[CountingLog] = CountingLog,
) -> Run:
    geometry = parse_geometry(kernel.entry, block, grid, block_index, cluster, shared_bytes)
    prepare = partial(prepare_launch, kernel, geometry, inputs=inputs, seed=seed)
    launch = prepare(args or {}, recorded_arguments=recorded_arguments)
    with error_context("steps"):
        max_steps = values.positive(steps, {})
    shared, static = add_views(kernel.arrays, arrays), kernel.entry.shared
    reserved = range(static.start if kernel.may_use_reserved_memory else 0)
    end = None if shared_bytes is None else static.stop + shared_bytes
    create_log = partial(log_type, kernel.graph.accesses, shared, reserved, end)
    run = run_block(kernel.graph, launch, max_steps, create_log)
    _require_arguments(kernel, run)
    assumed = assume_pointers(kernel.fields, args or {})
    may_assume = assumed != (args or {}) and recorded_arguments is None and not run.log.unknown
    if run.probes.source_causes and may_assume:
        # A register can mix an assumed pointer with what idle lanes hold, which hides the first.
        run = run_block(kernel.graph, prepare(assumed), max_steps, create_log)
        run.probes.assumes_pointers = True
    has_cluster = cluster is not None or kernel.entry.cluster is not None
    notes = _note_assumptions(kernel, run, grid is not None, has_cluster)
    trace = report_log(kernel, run.log, geometry.block, solve, run.reached, notes)
    return Run(kernel, launch, run.log, trace)


def report_log(
    kernel: Kernel,
    log: CountingLog,
    threads: Threads,
    solve: bool,
    reached: Collection[Instruction],
    assumptions: Iterable[str],
) -> Trace:
    """Count a log's requests by line and by array. An emulated block and a recording end here."""
    groups, units = log.list_groups(), list_units(reached, with_mbarriers=True)
    accesses = tuple(map(log.count, groups))
    solver = ArraySolver(kernel, log, groups, threads) if solve else None
    traced, notes = [], list(assumptions)
    if units:
        notes.append(f"These are not in the bank model, and are left out: {', '.join(units)}.")
    if accesses and kernel.cubin.arch != HOPPER.number:
        notes.append(f"sm_{kernel.cubin.arch} is assumed to have the bank rules of an H100.")
    if log.accesses and not any(instr.lines for instr in kernel.code):
        notes.append(
            "There is no line information, so accesses go by address. Compile with -lineinfo."
        )
    for array in sorted(log.arrays, key=lambda each: each.start):
        if any(array in group.arrays for group in groups):
            wavefronts, ideal = sum_known([each for each in accesses if each.array == array.name])
            offset = array.start - kernel.entry.shared.start
            found = TracedArray(array.name, array.type, array.dims, offset, wavefronts, ideal)
            traced.append(solver.solve(array, found) if solver and wavefronts > ideal else found)
        elif array.view_offset is not None:
            notes.append(f"No access reaches {array.name}, which --array gives.")
    notes += _note_coverage(log, groups)
    name, arch = short_name(kernel.entry.symbol), f"sm_{kernel.cubin.arch}"
    compiler, arrays = kernel.build.compiler, tuple(traced)
    return Trace(name, arch, compiler, threads, accesses, arrays, (*notes,), uncounted=(*units,))


def _require_arguments(kernel: Kernel, run: Emulator[CountingLog]) -> None:
    """Ask for the arguments that would make an access known, and any that those would expose."""
    missing, locations = set[str](), []
    for instr, causes in run.probes.causes.items():
        if all(cause.argument for cause in causes):
            missing |= {cause.argument for cause in causes if cause.argument}
            locations.append(instr.location)
    if not missing:
        return
    code, more = find_deciding_code(kernel.graph), set[str]()
    for operand in (x for instr in code for x in instr.inputs if x.kind == "constant"):
        causes = run.machine.compile_operand(operand._replace(terms=()))().causes
        more |= {each.argument for each in causes if each.argument}
    flags = " ".join(f"--arg {name}=VALUE" for name in sorted(missing | more))
    noun = "argument" if len(missing) == 1 else "arguments"
    later = f", and may depend on {', '.join(sorted(more - missing))}" if more - missing else ""
    has_pointer = any(x.kind == "pointer" and x.names[0] in missing | more for x in kernel.fields)
    hint = " For a pointer, give 0 if it is null, or else 4096." if has_pointer else ""
    raise InputError(
        f"the shared accesses depend on {noun} {', '.join(sorted(missing))}, "
        f"first at {locations[0]}{later}.\nGive {flags}.{hint}"
    )


def _note_assumptions(
    kernel: Kernel, run: Emulator[CountingLog], has_grid: bool, has_cluster: bool
) -> Iterator[str]:
    build, bank, executed = kernel.build, kernel.constant_bank, run.reached & run.backward_slice
    if not has_grid and reads_constants(executed, bank.grid_dim, 12):
        yield "The kernel reads gridDim, and this block is taken to be the last. Give --grid."
    if not has_cluster and any(reads_constants(executed, at, 4) for at in bank.cluster or ()):
        yield "The kernel reads its cluster's size, which is taken to be 1. Give --cluster."
    causes = Causes().union(*run.probes.causes.values())
    if names := sorted({each.input for each in causes if each.input}):
        is_untyped = any(x.names[0] in names and not x.ctype for x in kernel.fields)
        otherwise = ", or --arg for any that is not a pointer" if is_untyped else ""
        yield f"To follow what is in memory, give --input for {join_words(names)}{otherwise}."
    if run.log.banks_only:
        lines = run.log.list_lines(run.log.banks_only)
        yield f"Only the banks are known, and no data makes them conflict, at {lines}"
    yield from _note_sources(run, any(each.ctype for each in kernel.fields))
    if build.compiler in ("nvcc", "NVRTC") and not all(each.ctype for each in kernel.fields):
        yield f"{build.compiler} gave no types for its parameters, so they go by position."
    yield from build.notes


def _note_sources(run: Emulator[CountingLog], has_types: bool) -> Iterator[str]:
    log, source_causes = run.log, run.probes.source_causes
    copies = [x for x, each in log.accesses.items() if each.source and x in log.executed]
    if unknown := [each for each in copies if each in source_causes]:
        causes = Causes().union(*(source_causes[each] for each in unknown))
        causes = Causes(x for x in causes if not (has_types and x.is_pointer)) or causes
        flags = set(map(_suggest_flag, causes))
        fix = f"Give {' '.join(sorted(flags))}; for a pointer, 0 will do."
        yield (
            f"Only the shared side of cp.async is counted at {log.format_lines(unknown[0])}, since "
            f"its source depends on {describe_causes(causes)}. "
            + (fix if all(flags) else "`swizgen record` finds it.")
        )
    if len(unknown) < len(copies) and run.probes.assumes_pointers:
        yield "For cp.async, a pointer that is not given is taken to be a multiple of 128 bytes."


def _suggest_flag(cause: Cause) -> str:
    """Return the flag that would remove a cause, or an empty string if none would."""
    if cause.argument:
        return f"--arg {cause.argument}=VALUE"
    return f"--input {cause.input}=FILE.npy" if cause.input else ""


def _note_coverage(log: CountingLog, groups: Sequence[AccessGroup]) -> Iterator[str]:
    """Yield the signs of a wrong block size or argument, which `--check` would pass."""
    for group in groups:
        if len(group.arrays) > 1:
            names = join_words(array.name for array in group.arrays)
            lines = log.format_lines(group.instr)
            yield f"{lines} reaches {names} in one request, so it has no array."
    covered = {log.list_reported_lines(group.instr) for group in groups}
    certain = (
        x for x, access in log.accesses.items() if not (access.generic or access.op == "call")
    )
    missed = (x for x in certain if x.lines and log.list_reported_lines(x) not in covered)
    if lines := log.list_lines(missed):
        yield f"With these arguments, the shared accesses never run at {lines}"
