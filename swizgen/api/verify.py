"""`verify`: emitted layouts and kernels, checked on a GPU."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from swizgen.arch import DEFAULT_ARCH, WITH_TCGEN05
from swizgen.description.model import Description, MemoryDescription
from swizgen.description.reader import Flags, Source, read_input, takes_flags
from swizgen.emit.build import Build, build, build_solved, build_with_layout
from swizgen.emit.sources import render_cuda_files
from swizgen.emit.targets import has_kernel, keep_emittable, module_name, parse_target, render_files
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels import DESIGNS
from swizgen.kernels.plan import (
    ACCESSES_IGNORED,
    Case,
    Family,
    family_of,
    keep_supported,
    load_family,
)
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.layout.gluon import ELEMENT_BITS
from swizgen.results import Result
from swizgen.runtime.device import Device, current_arch, current_device
from swizgen.solver.solution import plain_layout
from swizgen.text import pluralize
from swizgen.validation.kernels import check_case
from swizgen.validation.launchers import import_launcher, why_refused
from swizgen.validation.layouts import (
    MBARRIER_BYTES,
    AccessTiming,
    probe_cuda,
    probe_gluon,
    probe_tma,
    replay_accesses,
)

_ONE_OF_EACH_SIZE = ("u8", "f16", "f32", "f64", "c128")


@dataclass(frozen=True)
class Check:
    """A check reads one layout back from the GPU, and runs its kernel on `cases` inputs."""

    name: str
    design: str | None
    notation: str | None
    cases: int
    faults: tuple[str, ...]
    filled_by: tuple[str, ...] = ()  # what wrote the layout that was read back: the target, "tma"


@dataclass(frozen=True)
class Replay:
    """A replay times a tile's accesses under one layout."""

    when: str  # "before" or "after" solving
    notation: str
    accesses: tuple[AccessTiming, ...]
    name: str


@dataclass(frozen=True, repr=False)
class Verification(Result):
    """A verification lists what ran on the GPU, and any faults. It is true if `verify` exits 0."""

    _KEYS = "passed device checks replays notes"
    _SHOWN = "device passed"
    _REPORT = "report:verification_lines"

    device: str
    checks: tuple[Check, ...]
    replays: tuple[Replay, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        timings = (timing for each in self.replays for timing in each.accesses)
        return not any(check.faults for check in self.checks) and all(
            timing.agrees is not False for timing in timings
        )

    def __bool__(self) -> bool:
        return self.passed


@takes_flags
def verify(
    description: Source = None,
    *,
    target: str = "cuda",
    **flags: Unpack[Flags],
) -> Verification:
    """Run what `emit` would write on the GPU, and compare it with NumPy.

    Copies must agree bit for bit, and arithmetic with float64 to within rounding.

    A tile with no kernel has its layout read back, and its accesses timed before and after solving.
    One that is for TMA is also loaded by TMA.
    Otherwise every kernel, design and element size is checked that the arguments leave open.
    Raises UnavailableError if there is no GPU.
    """
    target = parse_target(target, to_run=True)
    described = read_input(description, **flags)
    if isinstance(described, MemoryDescription):
        builds = [build(array.description) for array in described.arrays]
    else:
        builds = list(_plan_builds(described, target))
    for built in builds:
        built.require_proof()
        if target == "triton":  # so that a refusal needs no GPU
            if len(built.description.shape or ()) > 2:
                raise InputError("target: only a tile of rank 2 is read back through Gluon.")
            render_files(built, target, DEFAULT_ARCH)
    device = current_device()
    checks = tuple(_check(device, built, target) for built in builds)
    notes, replays = list[str](), list[Replay]()
    for built, check in zip(builds, checks, strict=True):
        if built.plan:
            notes += [*built.description.notes, *(x for x in built.notes if x == ACCESSES_IGNORED)]
            notes += _refusal_notes(built, target)
            continue
        why_no_tma = _is_for_tma(built) and _why_no_tma(device, built)
        notes += built.notes
        notes += [f"The tile was not loaded by TMA. {why_no_tma}"] if why_no_tma else []
        replays += [] if check.faults else _replay_layouts(device, built)
    return Verification(device.name, checks, tuple(replays), tuple(dict.fromkeys(notes)))


def _plan_builds(description: Description, target: str) -> Iterator[Build]:
    if not description.accesses and description.stages == 1:
        description = description.without_inferred_shape()
    named = description.kernel or description.design
    if not named and (description.shape or description.swizzle_size):
        yield build(description)
        return
    if named or description.layout or description.chunk:
        families = [family_of(description)]
    else:
        families = [load_family(name) for name in DESIGNS if has_kernel(target, name)]
        matching = [f for f in families if not description.dtype or f.takes(description.dtype)]
        families = matching or families  # if none takes the type, planning one says so
    arch = current_arch()
    candidates = [
        replace(description, dtype=dtype, kernel=family.name, design=design)
        for family in families
        for design in family.designs_for(description)
        for dtype in _dtypes_to_check(description, family, target)
    ]
    for each in keep_emittable(keep_supported(candidates, arch), target):
        yield build(each, arch)


def _dtypes_to_check(description: Description, family: Family, target: str) -> list[DType]:
    """Return the given type; or one of each size for a copy, and else each that NumPy has."""
    if description.dtype:
        return [description.dtype]
    if family.default_dtype and family.designs_for(description) == (None,):  # a layout has one type
        return [parse_dtype(family.default_dtype)]
    names = [name for name in family.dtypes if name != "bf16"] or _ONE_OF_EACH_SIZE
    return [d for d in map(parse_dtype, names) if target != "triton" or d.bits in ELEMENT_BITS]


def _replay_layouts(device: Device, built: Build) -> Iterator[Replay]:
    """Time the layouts before and after solving. Either is skipped if it cannot be built."""
    description, builds = built.description, dict[str, Build]()
    if not any(len(requests.indices) for requests in description.requests) and description.units:
        return
    with suppress(InputError):
        before = (
            build_with_layout(description, plain_layout(description)) if built.solved else built
        )
        builds |= {"before": before} if before.proof.proved else {}  # wgmma cannot read row-major
    with suppress(InputError):
        builds["after"] = built if built.solved else build_solved(description)[0]
    for when, variant in builds.items():
        if description.requests and variant.layout.bytes <= device.arch.shared_bytes:
            header = render_cuda_files(variant)[f"{variant.name}.cuh"]
            try:
                timings = replay_accesses(
                    device, variant.name, header, variant.layout, variant.description.requests
                )
            except device.error_types as error:
                raise SwizgenError(f"CUDA failed, so nothing was timed: {error}") from None
            yield Replay(when, variant.layout.notation, timings, built.name)


def _check(device: Device, built: Build, target: str) -> Check:
    built.require_fit(device.arch)
    probes = _make_probes(device, built, target) if built.has_tile else {}
    faults = []
    try:
        for writer, probe in probes.items():
            if fault := probe():
                faults.append(fault if writer == target else f"loaded by TMA, {fault}")
        for fault in _check_cases(device, built, target):
            faults.append(fault)
    except device.error_types as error:
        faults.append(f"CUDA failed, and the check stopped: {error}")
    design, cases = built.plan.design if built.plan else None, len(_accepted_cases(built, target))
    layout = built.layout.notation if built.has_tile else None
    return Check(built.name, design, layout, cases, tuple(faults), tuple(probes))


def _make_probes(device: Device, built: Build, target: str) -> dict[str, Callable[[], str | None]]:
    """Return each way to fill the tile and read it back, under the name of what fills it."""
    name, layout, bare = module_name(built, target), built.layout, replace(built, plan=None)
    probes: dict[str, Callable[[], str | None]] = {}
    if target == "triton":
        module, gluon = render_files(bare, target, device.arch), built.proof.gluon
        assert gluon is not None
        probes[target] = partial(probe_gluon, name, module[f"{name}.py"], layout, gluon)
    else:
        files = render_files(built if target == "cuda" else bare, target, device.arch)
        probes[target] = partial(probe_cuda, device, name, files[f"{name}.cuh"], layout)
    if _is_for_tma(built) and not _why_no_tma(device, built):
        aligned = _align_for_tma(built)
        assert aligned.tensor_map is not None
        header = render_cuda_files(aligned)[f"{built.name}.cuh"]
        loaded = built.name, header, aligned.layout, aligned.tensor_map
        probes["tma"] = partial(probe_tma, device, *loaded)
    return probes


def _is_for_tma(built: Build) -> bool:
    return not built.plan and bool(built.tensor_map or built.proof.tma)


def _align_for_tma(built: Build) -> Build:
    """Return a build that is aligned for TMA, since only its header has the TMA functions."""
    if built.tensor_map:
        return built
    assert built.proof.tensor_map is not None
    layout = replace(built.layout, address_alignment=built.proof.tensor_map.alignment)
    return replace(built, tile_proof=replace(built.proof, layout=layout))


def _why_no_tma(device: Device, built: Build) -> str | None:
    if built.proof.tensor_map is None:
        return built.proof.inexpressible["tma"]
    if not device.arch.supports("tma"):
        return f"{device.arch.name} has no TMA."
    if built.proof.tensor_map.needs_blackwell and device.arch.number < WITH_TCGEN05.start:
        return f"{device.arch.name} does not have this tensor map."
    if built.layout.tile.dtype.packed_bits:
        return "There is no probe for packed elements."
    if _align_for_tma(built).layout.bytes + MBARRIER_BYTES > device.arch.shared_bytes:
        return "It leaves no shared memory for an mbarrier."
    return None


def _accepted_cases(built: Build, target: str) -> list[Case]:
    plan = built.plan
    return [case for case in plan.cases if not why_refused(plan, target, case)] if plan else []


def _refusal_notes(built: Build, target: str) -> Iterator[str]:
    assert built.plan is not None
    reasons = Counter(why_refused(built.plan, target, case) for case in built.plan.cases)
    for reason, count in reasons.items():
        if reason:
            left_out = f"{pluralize(count, 'case')} left out"
            yield f"{built.name}: {left_out}, since the Gluon kernel refuses {reason}."


def _check_cases(device: Device, built: Build, target: str) -> Iterator[str]:
    if plan := built.plan:
        with import_launcher(built, target, device.arch) as kernel:
            for case in _accepted_cases(built, target):
                if fault := check_case(device, kernel, plan, case):
                    yield f"on {case}, {fault}"
