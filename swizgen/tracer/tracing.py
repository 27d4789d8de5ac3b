"""From a compiled kernel and a launch to a Trace."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.text import format_first, join_words
from swizgen.tracer.arrays import with_given
from swizgen.tracer.geometry import STEPS, Sizes, block_of, grid_of, index_of
from swizgen.tracer.launch import GRID
from swizgen.tracer.log import Log
from swizgen.tracer.names import short_name
from swizgen.tracer.places import ends, label, where
from swizgen.tracer.program import Kernel
from swizgen.tracer.remedy import Remedies
from swizgen.tracer.report import Trace, TracedArray, known_totals
from swizgen.tracer.runner import run_block
from swizgen.tracer.tally import Site, counted, sites_in
from swizgen.tracer.touches import units_in


def trace_of(
    kernel: Kernel,
    block: Sizes | None = None,
    args: Mapping[Any, object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
    solve: bool = False,
    arrays: Iterable[str] = (),
    steps: int | str = STEPS,
) -> Trace:
    threads, index = (
        block_of(block, kernel.entry.block, kernel.entry.most_threads),
        index_of(block_index),
    )
    launch = kernel.launch(threads, grid_of(grid, index), index, args or {})
    shared = with_given(kernel.arrays, arrays)
    with error_context("steps"):
        most = values.positive(steps, {})
    log = run_block(kernel.flow, launch, most)
    _require_arguments(log)
    sites = sites_in(log, shared)
    accesses = tuple(map(counted, sites))
    remedies = Remedies(kernel, log, shared, sites) if solve else None
    traced, notes = [], list(_notes(kernel, log, grid is None))
    for array in sorted(shared, key=lambda each: each.start):
        if any(array in site.arrays for site in sites):
            sums = known_totals([each for each in accesses if each.array == array.name])
            offset = array.start - kernel.entry.shared.start
            found = TracedArray(array.name, array.type, array.dims, offset, *sums)
            traced.append(remedies.of(array, found) if remedies and sums[0] > sums[1] else found)
        elif array.skip is not None:
            notes.append(f"No access reaches {array.name}, which --array gives.")
    notes += _coverage_notes(log, sites)
    program = kernel.program
    named = short_name(kernel.entry.symbol), f"sm_{program.cubin.arch}", program.built.compiler
    return Trace(*named, threads, accesses, tuple(traced), tuple(notes))


def _require_arguments(log: Log) -> None:
    """An access that also depends on memory would stay unknown, so it asks for none."""
    missing, places = set[str](), []
    for instr, (_, causes) in log.doubts.items():
        if all(cause.argument for cause in causes):
            missing |= {cause.argument for cause in causes if cause.argument}
            places.append(where(instr))
    if missing:
        flags = " ".join(f"--arg {name}=VALUE" for name in sorted(missing))
        kind = "argument" if len(missing) == 1 else "arguments"
        raise InputError(
            f"the shared accesses depend on {kind} {', '.join(sorted(missing))}, "
            f"first at {places[0]}.\nGive {flags}."
        )


def _coverage_notes(log: Log, sites: Sequence[Site]) -> Iterator[str]:
    """What a wrong block or argument may lead to, and `--check` would pass."""
    for site in sites:
        if len(site.arrays) > 1:
            names = join_words(array.name for array in site.arrays)
            yield f"{label(site.instr)} reaches {names} in one request, so it has no array."
    seen = {ends(site.instr) for site in sites}
    certain = (x for x, touch in log.touches.items() if not (touch.generic or touch.op == "call"))
    if idle := dict.fromkeys(label(x) for x in certain if x.places and ends(x) not in seen):
        yield f"With these arguments, the shared accesses never run at {format_first([*idle], 6)}"


def _notes(kernel: Kernel, log: Log, has_no_grid: bool) -> Iterator[str]:
    reads = (x for instr in log.reached & kernel.flow.needed for x in instr.operands)
    if has_no_grid and any(
        (x.kind, x.bank) == ("constant", 0) and GRID <= x.value < GRID + 12 for x in reads
    ):
        yield "The kernel reads gridDim, and this block is taken to be the last. Give --grid."
    if units := units_in(log.reached) + ["mbarriers"] * any(x.op == "SYNCS" for x in log.reached):
        yield f"These are not in the bank model, and are left out: {', '.join(units)}."
    if any(each.op == "LDGSTS" for each in log.reached):
        yield "cp.async may take more than this, where a phase copies more than one 128-byte line."
    if kernel.program.built.compiler in ("nvcc", "NVRTC") and not kernel.program.built.debug_ptx:
        yield "It does not compile with -G, so arguments have no names and arrays no types."
    if log.touches and not any(each.places for each in kernel.code):
        yield "There is no line information, so accesses go by address. Compile with -lineinfo."
