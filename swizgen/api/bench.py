"""`bench`: a kernel's time in each layout, beside its baselines."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, Unpack

from swizgen.arch import DEFAULT_ARCH, Arch
from swizgen.banks.report import total_wavefronts
from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, read_description, takes_flags
from swizgen.emit.build import Build, build
from swizgen.emit.targets import keep_emittable, parse_target, render_files, why_inexpressible
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels.plan import Case, Family, family_of, keep_supported
from swizgen.layout.dtypes import parse_dtype
from swizgen.results import Result
from swizgen.runtime.device import Device, current_arch, current_device, median_seconds
from swizgen.text import format_shape
from swizgen.validation.baselines import Thunk, make_benchmark_case, make_device_copy
from swizgen.validation.launchers import import_launcher, why_refused


@dataclass(frozen=True)
class Timing:
    """A timing is of one kernel or baseline. With no tile, its layout and counts are None."""

    name: str
    seconds: float
    gb_per_s: float  # bytes read plus bytes written
    of_copy: float  # throughput, relative to a device copy's
    notation: str | None = None
    shared_bytes: int | None = None
    wavefronts: int | None = None  # predicted for one block, on aligned rows
    ideal: int | None = None
    of_peer: float | None = None  # throughput, relative to the faster of CuPy and PyTorch
    tflops: float | None = None  # where arithmetic is counted


@dataclass(frozen=True, repr=False)
class Benchmark(Result):
    """A benchmark holds one kernel's timings in each layout, with those of its baselines."""

    _KEYS = "device kernel dtype size timings notes"
    _SHOWN = "device kernel dtype size"
    _REPORT = "report:benchmark_lines"

    device: str
    kernel: str
    dtype: str
    size: tuple[int, ...]
    timings: tuple[Timing, ...]
    notes: tuple[str, ...]


@takes_flags
def bench(
    description: Source = None,
    *,
    target: str = "cuda",
    **flags: Unpack[Flags],
) -> Benchmark:
    """Time a kernel row-major, padded and swizzled, beside a device copy, CuPy and PyTorch.

    A layout that the description gives is timed as well. Each result is checked before it is
    timed. Raises UnavailableError if there is no GPU.
    """
    target, described = parse_target(target, to_run=True), read_description(description, **flags)
    described = described.without_inferred_shape()
    described = replace(described, dtype=described.dtype or parse_dtype("f32"))
    dtype, family = described.element, family_of(described)
    shape = _problem_size(described, family)
    described, arch = replace(described, size=shape if family.sized else None), current_arch()
    builds = _build_variants(replace(described, kernel=family.name), family, target, arch)
    notes = [*dict.fromkeys(note for built in builds.values() for note in built.notes)]
    notes += _drop_paddings(builds, target, arch)
    _require_accepted(builds, target, shape)
    device, timings = current_device(), list[Timing]()
    try:
        for prefix, group in _group_by_problem(builds, family).items():
            timings += _time_builds(device, group, shape, target, prefix)
    except (MemoryError, OverflowError):
        raise InputError(f"size: {format_shape(shape)} does not fit in memory.") from None
    except device.error_types as error:
        raise SwizgenError(f"CUDA failed, so nothing was timed: {error}") from None
    moved = timings[0].gb_per_s * 1e9 * timings[0].seconds
    if moved < 4 * device.l2_bytes and not timings[-1].tflops:
        notes.append("At this size the L2 cache and the launch overhead affect every figure.")
    if bench_note := family.bench_note:
        plans = (built.plan for built in builds.values() if built.plan)
        notes += filter(None, dict.fromkeys(bench_note(plan, shape, target) for plan in plans))
    if not any(timing.name.endswith("PyTorch") for timing in timings):
        notes.append(
            "PyTorch is left out: it is not installed with CUDA, or has no such operation."
        )
    return Benchmark(device.name, family.name, dtype.name, shape, tuple(timings), tuple(notes))


def _problem_size(description: Description, family: Family) -> tuple[int, ...]:
    """Return the sizes to time, by default several times any L2 cache. A missing batch is 1."""
    size, design = description.size, description.design
    if (
        family.sized
        or (call := family.plan(replace(description, size=None), design).call).moves_bits
    ):
        dim = 8192 if description.element.bytes >= 4 else 16384
        rank, min_rank, size = family.rank, 1, size or (dim, dim)
    else:
        rank, size = len(call.sizes), size or call.bench_sizes
        min_rank = sum(not name.startswith("*") for name in call.sizes)
        size = (prod(size),) if rank == 1 else size
    if rank and not min_rank <= len(size) <= rank:
        with description.at("size"):
            raise InputError(f"the {family.name} kernel has {rank} sizes, not {len(size)}.")
    return (1,) * ((rank or 0) - len(size)) + size


def _group_by_problem(builds: dict[str, Build], family: Family) -> dict[str, dict[str, Build]]:
    """Group builds under a prefix for their baselines' names, since each filter has its own."""
    groups: dict[str, dict[str, Build]] = {}
    for name, built in builds.items():
        prefix = f"{built.plan.design} " if built.plan and family.design_for else ""
        groups.setdefault(prefix, {})[name] = built
    return groups


def _build_variants(
    description: Description, family: Family, target: str, arch: Arch
) -> dict[str, Build]:
    builds = {}
    candidates = [replace(description, design=each) for each in family.designs_for(description)]
    for given in keep_emittable(keep_supported(candidates, arch), target):
        plan = family.plan(given, given.design, arch)
        if family.why_unsupported:  # or the default design would change with the layout
            given = replace(given, design=plan.design)
        for layout in ("row-major", "padded", "swizzled") if plan.description.shape else ():
            variant = replace(given, layout=layout, swizzle_size=None)
            if family.supports(variant, given.design, arch):
                builds[f"{plan.design} {layout}"] = build(variant)
        if description.layout or description.swizzle_size:
            builds[f"{plan.design} as given"] = build(given)
        elif not plan.description.shape:
            builds[plan.design] = build(given)
    for built in builds.values():
        built.require_proof()
    return builds


def _drop_paddings(builds: dict[str, Build], target: str, arch: Arch) -> Iterator[str]:
    """Remove each padded layout of swizgen's choosing that cannot run, and yield a note on it."""
    for name, built in list(builds.items()):
        if name.endswith(" padded") and built.shared_bytes > arch.shared_bytes:
            del builds[name]
            yield f"{name} is left out: {built.shared_bytes:,} bytes do not fit on {arch.name}."
        elif name.endswith(" padded") and why_inexpressible(built, target):
            del builds[name]
            yield f"{name} is left out: Gluon cannot express {built.layout.notation}."
        elif target == "triton":  # so that a refusal needs no GPU
            render_files(built, target, DEFAULT_ARCH)


def _require_accepted(builds: dict[str, Build], target: str, shape: tuple[int, ...]) -> None:
    for built in builds.values():
        if built.plan and (reason := why_refused(built.plan, target, Case(shape))):
            raise InputError(
                f"size: {format_shape(shape)} has {reason}, which the Gluon kernel refuses. "
                "Make n and k multiples of 8, or use --target cuda."
            )


def _time_builds(
    device: Device, builds: dict[str, Build], shape: tuple[int, ...], target: str, prefix: str
) -> Iterator[Timing]:
    plan = next(iter(builds.values())).plan
    assert plan is not None
    case, launches = make_benchmark_case(device, plan, shape), dict[str, Thunk]()
    with ExitStack() as stack:
        for name, built in builds.items():
            built.require_fit(device.arch)
            kernel = stack.enter_context(import_launcher(built, target, device.arch))
            launches[name] = partial(kernel, **case.arguments)
        launches |= {prefix + name: launch for name, launch in case.baselines.items()}
        for name, launch in launches.items():
            if not case.is_correct(launch):
                raise SwizgenError(f"{name} gave a wrong result, so nothing was timed.")
        launches = {f"{prefix}device copy": make_device_copy(device, case.bytes_moved), **launches}
        seconds = median_seconds(device, list(launches.values()))
    best_baseline = min(seconds[-len(case.baselines) :])
    for position, (name, time) in enumerate(zip(launches, seconds, strict=True)):
        speeds = time, case.bytes_moved / time / 1e9, seconds[0] / time
        yield replace(
            Timing(name, *speeds, *_layout_fields(builds.get(name))),
            of_peer=best_baseline / time if position else None,
            tflops=case.flops / time / 1e12 if position and case.flops else None,
        )


def _layout_fields(built: Build | None) -> tuple[Any, ...]:
    if built is None or not built.has_tile:
        return ()
    return built.layout.notation, built.layout.bytes, *total_wavefronts(built.costs)
