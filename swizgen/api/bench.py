from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Unpack

from swizgen.arch import ROOMIEST, Arch
from swizgen.banks.report import total_wavefronts
from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, read_description
from swizgen.emit.build import Build, build
from swizgen.emit.targets import import_launcher, parse_target, render_files, why_inexpressible
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels import family_of
from swizgen.kernels.plan import Family
from swizgen.layout.dtypes import parse_dtype
from swizgen.results import Result
from swizgen.runtime.baselines import benchmark_case, device_copy
from swizgen.runtime.device import Device, current_device, present_arch
from swizgen.runtime.timing import median_seconds
from swizgen.text import format_shape


@dataclass(frozen=True)
class Timing:
    """One contender. The notation and the counts are None where there is no tile of ours."""

    name: str
    seconds: float
    gb_per_s: float  # bytes read plus bytes written
    of_copy: float  # the share of a device copy's speed
    notation: str | None = None
    shared_bytes: int | None = None
    wavefronts: int | None = None  # predicted for one block, on aligned rows
    ideal: int | None = None
    of_peer: float | None = None  # the share of the speed of the faster of CuPy and PyTorch
    tflops: float | None = None  # where arithmetic is counted


@dataclass(frozen=True, repr=False)
class Benchmark(Result):
    """One kernel's timings in each layout, with its baselines'."""

    _KEYS = "device kernel dtype size timings notes"
    _SHOWN = "device kernel dtype size"

    device: str
    kernel: str
    dtype: str
    size: tuple[int, ...]
    timings: tuple[Timing, ...]
    notes: tuple[str, ...]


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
    described = replace(described, dtype=described.dtype or parse_dtype("f32"))
    dtype, family = described.element, family_of(described)
    shape = _size(described, family)
    described, arch = replace(described, size=shape if family.sized else None), present_arch()
    builds = _contenders(replace(described, kernel=family.name), family, arch)
    notes = [*dict.fromkeys(note for built in builds.values() for note in built.notes)]
    notes += _drop_paddings(builds, target, arch)
    device, timings = current_device(), list[Timing]()
    try:
        for prefix, group in _problems(builds, family).items():
            timings += _time(device, group, shape, target, prefix)
    except (MemoryError, OverflowError):
        raise InputError(f"size: {format_shape(shape)} does not fit in memory.") from None
    except device.failures as error:
        raise SwizgenError(f"CUDA failed, so nothing was timed: {error}") from None
    moved = timings[0].gb_per_s * 1e9 * timings[0].seconds
    if moved < 4 * device.l2_bytes and not timings[-1].tflops:
        notes.append("At this size the L2 cache and the cost of a launch weigh on every figure.")
    if caveat := family.caveat:
        plans = (built.plan for built in builds.values() if built.plan)
        notes += filter(None, dict.fromkeys(caveat(plan, shape, target) for plan in plans))
    if not any(timing.name.endswith("PyTorch") for timing in timings):
        notes.append(
            "PyTorch is left out: it is not installed with CUDA, or has no such operation."
        )
    return Benchmark(device.name, family.name, dtype.name, shape, tuple(timings), tuple(notes))


def _size(description: Description, family: Family) -> tuple[int, ...]:
    """A batch that is left out is 1. By default it is several times any L2 cache."""
    size, design = description.size, description.design
    if (
        family.sized
        or (call := family.plan(replace(description, size=None), design).call).moves_bits
    ):
        side = 8192 if description.element.bytes >= 4 else 16384
        rank, least, size = family.rank, 1, size or (side, side)
    else:
        rank, size = len(call.sizes), size or call.typical
        least = sum(not name.startswith("*") for name in call.sizes)
        size = (prod(size),) if rank == 1 else size
    if rank and not least <= len(size) <= rank:
        with description.at("size"):
            raise InputError(f"the {family.name} kernel has {rank} sizes, not {len(size)}.")
    return (1,) * ((rank or 0) - len(size)) + size


def _problems(builds: dict[str, Build], family: Family) -> dict[str, dict[str, Build]]:
    """The builds, under a prefix for their baselines' names. Designs may be different problems."""
    groups: dict[str, dict[str, Build]] = {}
    for name, built in builds.items():
        prefix = f"{built.plan.design} " if built.plan and family.design_for else ""
        groups.setdefault(prefix, {})[name] = built
    return groups


def _contenders(description: Description, family: Family, arch: Arch) -> dict[str, Build]:
    builds = {}
    designs = family.designs_for(description)
    served = [each for each in designs if family.serves(description, each, arch)]
    for each in served or designs[-1:]:  # whose refusal says why
        plan = family.plan(description, each, arch)
        each = plan.design if family.obstacle else each  # or the default would go by the layout
        given = replace(description, design=each)
        for layout in ("row-major", "padded", "swizzled") if plan.description.shape else ():
            variant = replace(given, layout=layout, swizzle_size=None)
            if family.serves(variant, each, arch):
                builds[f"{plan.design} {layout}"] = build(variant)
        if description.layout or description.swizzle_size:
            builds[f"{plan.design} as given"] = build(given)
        elif not plan.description.shape:
            builds[plan.design] = build(given)
    for built in builds.values():
        built.require_proof()
    return builds


def _drop_paddings(builds: dict[str, Build], target: str, arch: Arch) -> Iterator[str]:
    """A padding that swizgen chose is passed over if it cannot run. Any other layout must."""
    for name, built in list(builds.items()):
        if name.endswith(" padded") and built.shared_bytes > arch.shared_bytes:
            del builds[name]
            yield f"{name} is left out: {arch.name} has no room for {built.shared_bytes:,} bytes."
        elif name.endswith(" padded") and why_inexpressible(built, target):
            del builds[name]
            yield f"{name} is left out: Gluon cannot express {built.layout.notation}."
        elif target == "triton":  # so that a refusal needs no GPU
            render_files(built, target, ROOMIEST)


def _time(
    device: Device, builds: dict[str, Build], shape: tuple[int, ...], target: str, prefix: str
) -> Iterator[Timing]:
    plan = next(iter(builds.values())).plan
    assert plan is not None
    case, launches = benchmark_case(device, plan, shape), {}
    with ExitStack() as stack:
        for name, built in builds.items():
            built.require_fit(device.arch)
            kernel = stack.enter_context(import_launcher(built, target, device.arch))
            launches[name] = case.bind(kernel)
        launches |= {prefix + name: launch for name, launch in case.baselines.items()}
        for name, launch in launches.items():
            if not case.is_right(launch):
                raise SwizgenError(f"{name} gave a wrong result, so nothing was timed.")
        launches = {f"{prefix}device copy": device_copy(device, case.moved), **launches}
        seconds = median_seconds(device, list(launches.values()))
    best_baseline = min(seconds[-len(case.baselines) :])
    for position, (name, time) in enumerate(zip(launches, seconds, strict=True)):
        speeds = time, case.moved / time / 1e9, seconds[0] / time
        yield replace(
            Timing(name, *speeds, *_facts(builds.get(name))),
            of_peer=best_baseline / time if position else None,
            tflops=case.flops / time / 1e12 if position and case.flops else None,
        )


def _facts(built: Build | None) -> tuple[Any, ...]:
    if built is None or not built.has_tile:
        return ()
    return built.layout.notation, built.layout.bytes, *total_wavefronts(built.costs)
