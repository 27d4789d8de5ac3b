"""This module checks a launch, runs one block of a kernel, and assembles the Trace."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

from swizgen.arch import Threads
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.sass.binary import Entry
from swizgen.sass.emulator import EmulatedLog, describe_causes, run_block
from swizgen.sass.flow import list_units, reads_constants
from swizgen.sass.log import AccessLog
from swizgen.sass.machine import Causes
from swizgen.text import format_first, join_words
from swizgen.trace.arrays import SharedArray, add_views
from swizgen.trace.counting import (
    AccessGroup,
    count_group,
    format_lines,
    group_accesses,
    reported_lines,
)
from swizgen.trace.kernel import Kernel
from swizgen.trace.report import MAX_STEPS, Sizes, Trace, TracedArray, sum_known
from swizgen.trace.solving import ArraySolver
from swizgen.trace.symbols import short_name


def trace_kernel(
    kernel: Kernel,
    block: Sizes | None = None,
    args: Mapping[Any, object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
    solve: bool = False,
    arrays: Iterable[str] = (),
    steps: int | str = MAX_STEPS,
) -> Trace:
    threads, index = _parse_block(block, kernel.entry), _parse_block_index(block_index)
    launch = kernel.prepare_launch(threads, _parse_grid(grid, index), index, args or {})
    shared = add_views(kernel.arrays, arrays)
    with error_context("steps"):
        max_steps = values.positive(steps, {})
    log = run_block(kernel.graph, launch, max_steps)
    _require_arguments(log)
    return report_log(
        kernel, log, shared, threads, solve, _note_assumptions(kernel, log, grid is not None)
    )


def report_log(
    kernel: Kernel,
    log: AccessLog,
    shared: Sequence[SharedArray],
    threads: Threads,
    solve: bool,
    assumptions: Iterable[str],
) -> Trace:
    """Count a log's requests by line and by array. An emulated block and a recording end here."""
    groups = group_accesses(log, shared)
    accesses = tuple(map(count_group, groups))
    solver = ArraySolver(kernel, log, shared, groups) if solve else None
    traced, notes = [], list(assumptions)
    if log.accesses and not any(instr.lines for instr in kernel.code):
        notes.append(
            "There is no line information, so accesses go by address. Compile with -lineinfo."
        )
    for array in sorted(shared, key=lambda each: each.start):
        if any(array in group.arrays for group in groups):
            wavefronts, ideal = sum_known([each for each in accesses if each.array == array.name])
            offset = array.start - kernel.entry.shared.start
            found = TracedArray(array.name, array.type, array.dims, offset, wavefronts, ideal)
            traced.append(solver.solve(array, found) if solver and wavefronts > ideal else found)
        elif array.view_offset is not None:
            notes.append(f"No access reaches {array.name}, which --array gives.")
    notes += _note_coverage(log, groups)
    name, arch = short_name(kernel.entry.symbol), f"sm_{kernel.cubin.arch}"
    compiler = kernel.build.compiler
    return Trace(name, arch, compiler, threads, accesses, tuple(traced), tuple(notes))


def _parse_block(given: Sizes | None, entry: Entry) -> Threads:
    required = entry.required_block
    if given is None:
        if required is None:
            raise InputError("the block's size is missing. Give it, such as --block 32,8.")
        return required
    with error_context("block"):
        threads = values.threads(given, {})
        if required and prod(required) != prod(threads):
            raise InputError(f"the kernel was compiled for {prod(required)} threads.")
        if entry.max_threads and prod(threads) > entry.max_threads:
            raise InputError(
                f"the kernel's launch bounds allow at most {entry.max_threads} threads."
            )
    return threads


def _parse_block_index(given: Sizes) -> Threads:
    with error_context("block_index"):
        x, y, z, *rest = *values.axes(given, {}), 0, 0, 0
        if len(rest) > 3 or min(x, y, z) < 0:
            raise InputError("expected X, X,Y or X,Y,Z, counting from 0.")
    return x, y, z


def _parse_grid(given: Sizes | None, index: Threads) -> Threads:
    """Return the grid's size, which by default is the smallest that contains the block."""
    if given is None:
        return index[0] + 1, index[1] + 1, index[2] + 1
    with error_context("grid"):
        x, y, z, *_ = *values.sizes(given, {}, most=3), 1, 1
        if any(at >= size for at, size in zip(index, (x, y, z), strict=True)):
            raise InputError(f"it has no block {','.join(map(str, index))}.")
    return x, y, z


def _require_arguments(log: EmulatedLog) -> None:
    """Ask for the arguments that would make an access known. One that reads memory needs none."""
    missing, locations = set[str](), []
    for instr, causes in log.causes.items():
        if all(cause.argument for cause in causes):
            missing |= {cause.argument for cause in causes if cause.argument}
            locations.append(instr.location)
    if missing:
        flags = " ".join(f"--arg {name}=VALUE" for name in sorted(missing))
        noun = "argument" if len(missing) == 1 else "arguments"
        raise InputError(
            f"the shared accesses depend on {noun} {', '.join(sorted(missing))}, "
            f"first at {locations[0]}.\nGive {flags}."
        )


def _note_assumptions(kernel: Kernel, log: EmulatedLog, has_grid: bool) -> Iterator[str]:
    build, executed = kernel.build, log.reached & kernel.graph.backward_slice
    if not has_grid and reads_constants(executed, kernel.constant_bank.grid_dim, 12):
        yield "The kernel reads gridDim, and this block is taken to be the last. Give --grid."
    yield from note_uncounted(list_units(log.reached, with_mbarriers=True))
    yield from _note_sources(log)
    if build.compiler in ("nvcc", "NVRTC") and not build.debug_ptx:
        yield "It does not compile with -G, so arguments have no names and arrays no types."


def note_uncounted(units: Sequence[str]) -> Iterator[str]:
    if units:
        yield f"These are not in the bank model, and are left out: {', '.join(units)}."


def _note_sources(log: EmulatedLog) -> Iterator[str]:
    copies = [x for x, each in log.accesses.items() if each.source and len(log.addresses(x))]
    if unknown := [each for each in copies if each in log.source_causes]:
        causes = Causes().union(*(log.source_causes[each] for each in unknown))
        names = sorted({cause.argument or "" for cause in causes})
        flags = " ".join(f"--arg {name}=VALUE" for name in names)
        fix = (
            f"Give {flags}; for a pointer, 0 will do."
            if all(names)
            else "`swizgen record` finds it."
        )
        yield (
            f"Only the shared side of cp.async is counted at {format_lines(unknown[0])}, since its "
            f"source depends on {describe_causes(causes)}. {fix}"
        )
    if len(unknown) < len(copies) and log.assumes_pointers:
        yield "For cp.async, a pointer that is not given is taken to be a multiple of 128 bytes."


def _note_coverage(log: AccessLog, groups: Sequence[AccessGroup]) -> Iterator[str]:
    """Yield the signs of a wrong block size or argument, which `--check` would pass."""
    for group in groups:
        if len(group.arrays) > 1:
            names = join_words(array.name for array in group.arrays)
            yield f"{format_lines(group.instr)} reaches {names} in one request, so it has no array."
    covered = {reported_lines(group.instr) for group in groups}
    certain = (
        x for x, access in log.accesses.items() if not (access.generic or access.op == "call")
    )
    if missed := [format_lines(x) for x in certain if x.lines and reported_lines(x) not in covered]:
        lines = format_first([*dict.fromkeys(missed)], 6)
        yield f"With these arguments, the shared accesses never run at {lines}"
