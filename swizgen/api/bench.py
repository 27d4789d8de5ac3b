from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import prod
from typing import Any, Unpack

from swizgen.api.build import Build, build
from swizgen.api.targets import files_for, launcher, parse_target
from swizgen.banks.report import totals
from swizgen.description import Description, Flags, Source, describe, values
from swizgen.description.model import VECTOR_BYTES
from swizgen.errors import InputError, SwizgenError
from swizgen.gpu.arrays import CARRIERS, random_bytes
from swizgen.gpu.device import Device, current_device
from swizgen.gpu.peers import peer_launches
from swizgen.gpu.timing import median_seconds
from swizgen.kernels import family_named
from swizgen.kernels.arch import ROOMIEST
from swizgen.kernels.plan import Family
from swizgen.layout.dtypes import parse_dtype


@dataclass(frozen=True)
class Timing:
    """One contender. The last four fields are None where there is no tile of ours."""

    name: str
    seconds: float
    gb_per_s: float  # bytes read plus bytes written
    of_copy: float  # the share of a device copy's speed
    layout: str | None = None
    shared_bytes: int | None = None
    wavefronts: int | None = None  # predicted for one block, on aligned rows
    ideal: int | None = None


@dataclass(frozen=True)
class Benchmark:
    device: str
    kernel: str
    dtype: str
    size: tuple[int, ...]
    timings: tuple[Timing, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen bench --json` prints."""
        return asdict(self)


def bench(
    description: Source = None,
    *,
    kernel: str | None = None,
    design: str | None = None,
    target: str = "cuda",
    **flags: Unpack[Flags],
) -> Benchmark:
    """Time a kernel row-major, padded and swizzled, beside a device copy, CuPy and PyTorch.

    A layout that the description gives is timed as well. Each result is checked before it is
    timed. Raises UnavailableError if there is no GPU.
    """
    target, described = parse_target(target, to_run=True), describe(description, **flags)
    described = replace(described, dtype=described.dtype or parse_dtype("f32"))
    dtype, family = described.element, family_named(kernel or "transpose")
    side = 8192 if dtype.bytes >= 4 else 16384  # several times any L2 cache
    shape = described.size or (side, side)
    if family.name == "transpose":
        with described.at("size"):
            shape = values.shape(shape, {})
    builds = _contenders(replace(described, size=shape if family.sized else None), family, design)
    notes = list(_drop_inexpressible(builds, target))
    device = current_device()
    try:
        timings = _time(device, builds, shape, target)
    except (MemoryError, OverflowError):
        raise InputError(f"size: {'x'.join(map(str, shape))} does not fit in memory.") from None
    except device.failures as error:
        raise SwizgenError(f"CUDA failed, so nothing was timed: {error}") from None
    if prod(shape) * dtype.bytes < 2 * device.l2_bytes:
        notes.append("At this size the L2 cache and the cost of a launch weigh on every figure.")
    if family.name == "transpose" and any(side * dtype.bytes % VECTOR_BYTES for side in shape):
        notes.append("These rows are not aligned; the wavefronts are those of aligned rows.")
    if not any(timing.name == "PyTorch" for timing in timings):
        notes.append("PyTorch is left out: it is not installed with CUDA.")
    return Benchmark(device.name, family.name, dtype.name, shape, timings, tuple(notes))


def _contenders(description: Description, family: Family, design: str | None) -> dict[str, Build]:
    builds = {}
    for each in family.designs_for(description, design):
        plan = family.plan(description, each)
        for layout in ("row-major", "padded", "swizzled") if plan.description.shape else ():
            variant = replace(description, layout=layout, swizzle_size=None)
            builds[f"{plan.design} {layout}"] = build(variant, family.name, each)
        if description.layout or description.swizzle_size:
            builds[f"{plan.design} as given"] = build(description, family.name, each)
        elif not plan.description.shape:
            builds[plan.design] = build(description, family.name, each)
    for built in builds.values():
        built.require_proof()
    return builds


def _drop_inexpressible(builds: dict[str, Build], target: str) -> Iterator[str]:
    """Gluon may lack the best padding. Any other layout that it lacks is an error."""
    for name, built in list(builds.items()) if target == "triton" else ():
        if name.endswith(" padded") and not built.proof.names.gluon:
            del builds[name]
            yield f"{name} is left out: Gluon cannot express {built.layout.notation}."
        else:
            files_for(built, target, ROOMIEST)


def _time(
    device: Device, builds: dict[str, Build], shape: tuple[int, ...], target: str
) -> tuple[Timing, ...]:
    cupy, plan = device.cupy, next(iter(builds.values())).plan
    assert plan is not None
    x = cupy.empty(shape, CARRIERS[plan.dtype.bytes])
    x.set(random_bytes(x.nbytes).view(x.dtype).reshape(shape))
    expected = plan.reference(x).copy(order="C")
    out = cupy.empty_like(expected)
    with ExitStack() as stack:
        launches: dict[str, Callable[[], object]] = {}
        for name, built in builds.items():
            built.require_fit(device.arch)
            kernel = stack.enter_context(launcher(built, target, device.arch))
            launches[name] = partial(kernel, x, out=out)
        launches |= peer_launches(device, plan.reference, x, out)
        for name, launch in launches.items():
            cupy.invert(expected.view("uint8"), out=out.view("uint8"))
            launch()
            if not cupy.array_equal(out.view("uint8"), expected.view("uint8")):
                raise SwizgenError(f"{name} gave a wrong result, so nothing was timed.")
        copy = partial(out.data.copy_from_device_async, x.data, x.nbytes)
        launches = {"device copy": copy, **launches}
        seconds = median_seconds(device, list(launches.values()))
    return tuple(
        Timing(name, time, 2 * x.nbytes / time / 1e9, seconds[0] / time, *_facts(builds.get(name)))
        for name, time in zip(launches, seconds, strict=True)
    )


def _facts(built: Build | None) -> tuple[Any, ...]:
    if built is None or not built.checked:
        return ()
    return built.layout.notation, built.layout.bytes, *totals(built.costs)
