import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from swizgen.api.remedy import Remedy, remedy_for
from swizgen.banks.access import Threads
from swizgen.description import values
from swizgen.errors import InputError, located
from swizgen.kernels.arch import parse_arch
from swizgen.tracer.arrays import Shared, with_given
from swizgen.tracer.compiler import Options
from swizgen.tracer.effects import is_foreign_call
from swizgen.tracer.geometry import Sizes, block_of, grid_of, index_of
from swizgen.tracer.launch import GRID
from swizgen.tracer.log import Log
from swizgen.tracer.names import short_name
from swizgen.tracer.places import where
from swizgen.tracer.program import ARCHITECTURES, Kernel, program_in
from swizgen.tracer.runner import run_block
from swizgen.tracer.tally import Site, TracedAccess, counted, sites_in
from swizgen.tracer.touches import UNITS

STEPS = 1_000_000

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class TracedArray:
    name: str
    type: str | None  # as it is declared; None if that is not known, and its elements are bytes
    shape: tuple[int, ...] | None  # None for dynamic memory
    offset: int  # in bytes, from the kernel's first
    wavefronts: int
    ideal: int
    remedy: Remedy | None  # if it was asked for, and the array has conflicts

    def to_dict(self) -> dict[str, Any]:
        remedy = self.remedy or Remedy()
        padding = remedy.padding and dict(
            zip(("elements", "wavefronts"), remedy.padding, strict=True)
        )
        return {
            **{key: value for key, value in vars(self).items() if key != "remedy"},
            "layout": remedy.proof and remedy.proof.layout_dict(),
            "solved": remedy.wavefronts,
            "optimal": remedy.optimal,
            "family": remedy.family,
            "paste": remedy.paste,
            "padding": padding,
            "obstacle": remedy.obstacle,
        }


@dataclass(frozen=True)
class Trace:
    """What one block of a compiled kernel asks of shared memory."""

    kernel: str
    arch: str
    compiler: str | None  # None for a cubin
    block: Threads
    accesses: tuple[TracedAccess, ...]
    arrays: tuple[TracedArray, ...]
    notes: tuple[str, ...]

    @property
    def complete(self) -> bool:
        return not any(each.unknown for each in self.accesses)

    @property
    def counted(self) -> tuple[int, int]:
        """The wavefronts and their ideal, of the accesses that are not unknown."""
        pairs = [(each.wavefronts or 0, each.ideal or 0) for each in self.accesses]
        return sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)

    @property
    def wavefronts(self) -> int | None:
        """None if any access is unknown."""
        return self.counted[0] if self.complete else None

    @property
    def ideal(self) -> int | None:
        return self.counted[1] if self.complete else None

    @property
    def conflict_free(self) -> bool:
        """What `--check` requires. An access that is unknown fails it."""
        return self.complete and self.wavefronts == self.ideal

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen trace --json` prints."""
        return {
            **{key: getattr(self, key) for key in ("kernel", "arch", "compiler", "block")},
            **{key: getattr(self, key) for key in ("complete", "wavefronts", "ideal", "notes")},
            "accesses": [asdict(each) for each in self.accesses],
            "arrays": [each.to_dict() for each in self.arrays],
        }


def trace(
    file: str | os.PathLike[str],
    *,
    kernel: str | None = None,
    block: Sizes | None = None,
    args: Mapping[Any, object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
    solve: bool = False,
    arrays: str | Iterable[str] = (),
    arch: str | None = None,
    include: Paths = (),
    defines: Mapping[str, object] | None = None,
    compiler_flags: str | Iterable[str] = (),
    steps: int | str = STEPS,
) -> Trace:
    """Count the wavefronts of one block of a `.cu`, `.ptx` or `.cubin` kernel, line by line.

    `args` are by name, or by position from 0. Only those that shared accesses depend on are needed.
    An access that depends on memory does not raise: look at `.complete`. It needs no GPU.
    """
    folders = [Path(each) for each in _listed(include)]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"include: {folder} is not a folder.")
    macros = {_macro_name(name): str(value) for name, value in (defines or {}).items()}
    options = Options(arch and _arch(arch), folders, macros, _listed(compiler_flags))
    with located(os.fspath(file)):
        found = program_in(Path(file), options, kernel).kernel(kernel)
        if arch and found.program.cubin.arch != parse_arch(arch).number:
            raise InputError(f"it is for sm_{found.program.cubin.arch}, so leave out --arch.")
        return trace_of(found, block, args, grid, block_index, solve, _listed(arrays), steps)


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
    threads, index = block_of(kernel.entry.block, block), index_of(block_index)
    launch = kernel.launch(threads, grid_of(grid, index), index, args or {})
    shared = with_given(kernel.arrays, arrays)
    with located("steps"):
        most = values.positive(steps, {})
    log = run_block(kernel.flow, launch, most)
    _require_arguments(log)
    sites = sites_in(log, shared)
    accesses = tuple(map(counted, sites))
    units = sorted({UNITS[each.op] for each in log.reached if each.op in UNITS})
    traced = []
    for array in sorted(shared, key=lambda each: each.start):
        own = [each for each in accesses if each.array == array.name]
        sums = sum(x.wavefronts or 0 for x in own), sum(x.ideal or 0 for x in own)
        remedy = _remedy(array, sites, units) if solve and sums[0] > sums[1] else None
        if any(array in site.arrays for site in sites):
            offset = array.start - kernel.entry.shared.start
            traced.append(TracedArray(array.name, array.type, array.dims, offset, *sums, remedy))
    program, notes = kernel.program, tuple(_notes(kernel, log, units, grid is None))
    named = short_name(kernel.entry.symbol), f"sm_{program.cubin.arch}", program.built.compiler
    return Trace(*named, threads, accesses, tuple(traced), notes)


def _remedy(array: Shared, sites: list[Site], units: list[str]) -> Remedy:
    own = [site for site in sites if array in site.arrays]
    if units:
        return Remedy(obstacle=f"{units[0]} may touch it. Use `swizgen solve --access tma,...`.")
    if others := {each.name for site in own for each in site.arrays} - {array.name}:
        return Remedy(obstacle=f"one request reaches both it and {min(others)}.")
    return remedy_for(array, own, max([x.touch.bytes for x in sites if x.unknown], default=1))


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


def _notes(kernel: Kernel, log: Log, units: list[str], has_no_grid: bool) -> Iterator[str]:
    reads = (x for instr in log.reached & kernel.flow.needed for x in instr.operands)
    if has_no_grid and any(
        (x.kind, x.bank) == ("constant", 0) and GRID <= x.value < GRID + 12 for x in reads
    ):
        yield "The kernel reads gridDim, and this block is taken to be the last. Give --grid."
    if units:
        yield f"There are no lanes to count in {' and '.join(units)}, and mbarriers are left out."
    if any(each.op == "LDGSTS" for each in log.reached):
        yield "cp.async may take more than this, where a phase copies more than one 128-byte line."
    for place in sorted({where(each) for each in log.reached if is_foreign_call(each)}):
        yield f"The call at {place} leaves the cubin. Any shared accesses in it are left out."
    if log.touches and not any(each.places for each in kernel.code):
        yield "There is no line information, so accesses go by address. Compile with -lineinfo."


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _macro_name(name: str) -> str:
    if not name.partition("(")[0].isidentifier():
        raise InputError(f"-D: {name!r:.60} is not a C name.")
    return name


def _arch(text: str) -> str:
    number = parse_arch(text).number
    if number not in ARCHITECTURES:
        raise InputError(f"arch: only sm_80 to sm_90 can be traced, not sm_{number}.")
    return f"sm_{number}{'a' * (number == 90 and str(text).strip().lower().endswith('a'))}"
