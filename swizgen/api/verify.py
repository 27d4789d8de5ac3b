from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from swizgen.arch import ROOMIEST, TMA_SINCE
from swizgen.description.model import Description
from swizgen.description.reader import Flags, Source, read_description
from swizgen.emit.build import Build, build, build_solved
from swizgen.emit.sources import render_cuda_files
from swizgen.emit.targets import (
    has_kernel,
    import_launcher,
    module_name,
    parse_target,
    render_files,
)
from swizgen.errors import InputError, SwizgenError
from swizgen.kernels import FAMILIES, family_of
from swizgen.kernels.plan import IGNORED, Family
from swizgen.layout.dtypes import DType, parse_dtype
from swizgen.layout.gluon import ELEMENT_BITS
from swizgen.results import Result
from swizgen.runtime.checks import find_call_fault, find_move_fault
from swizgen.runtime.device import Device, current_device, present_arch
from swizgen.runtime.gluon import find_misplaced_by_gluon
from swizgen.runtime.probe import find_misplaced
from swizgen.runtime.replay import AccessTiming, replay
from swizgen.runtime.tma import BARRIER_BYTES, find_misplaced_by_tma

_ONE_OF_EACH_SIZE = ("u8", "f16", "f32", "f64", "c128")


@dataclass(frozen=True)
class Check:
    """One layout read back from the GPU, and the kernel around it run on `cases` inputs."""

    name: str
    design: str | None
    notation: str | None
    cases: int
    faults: tuple[str, ...]
    filled_by: tuple[str, ...] = ()  # what wrote the layout that was read back: the target, "tma"


@dataclass(frozen=True)
class Replay:
    """A tile's accesses, timed under one layout."""

    when: str  # "before" or "after" solving
    notation: str
    accesses: tuple[AccessTiming, ...]


@dataclass(frozen=True, repr=False)
class Verification(Result):
    """What ran on the GPU, and what it got wrong. It is true if `verify` exits 0."""

    _KEYS = "passed device checks replays notes"
    _SHOWN = "device passed"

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


def verify(
    description: Source = None,
    *,
    target: str = "cuda",
    **flags: Unpack[Flags],
) -> Verification:
    """Run what `emit` would write on the GPU, and compare it with NumPy.

    Moves must agree bit for bit, and arithmetic with float64 to within rounding.

    A tile with no kernel has its layout read back, and its accesses timed before and after solving.
    One that is for TMA is also loaded by TMA.
    Otherwise every kernel, design and element size is checked that the arguments leave open.
    Raises UnavailableError if there is no GPU.
    """
    target = parse_target(target, to_run=True)
    builds = list(_subjects(read_description(description, **flags), target))
    for built in builds:
        built.require_proof()
        if target == "triton":  # so that a refusal needs no GPU
            render_files(built, target, ROOMIEST)
    device, first = current_device(), builds[0]
    checks = tuple(_check(device, built, target) for built in builds)
    obstacle = _is_for_tma(first) and _tma_obstacle(device, first)
    notes = [note for note in first.notes if note == IGNORED or not first.plan]
    notes += [f"The tile was not loaded by TMA. {obstacle}"] if obstacle else []
    replays = () if first.plan or checks[0].faults else tuple(_replays(device, first))
    return Verification(device.name, checks, replays, tuple(notes))


def _subjects(description: Description, target: str) -> Iterator[Build]:
    named = description.kernel or description.design
    if not named and (description.shape or description.swizzle_size):
        yield build(description)
        return
    if named or description.layout or description.chunk:
        families = [family_of(description)]
    else:
        families = [family for family in FAMILIES.values() if has_kernel(target, family.name)]
        suited = [f for f in families if not description.dtype or f.takes(description.dtype)]
        families = suited or families  # whose refusal says why
    arch = present_arch()
    subjects = [
        replace(description, dtype=dtype, kernel=family.name, design=design)
        for family in families
        for design in family.designs_for(description)
        for dtype in _samples(description, family, target)
    ]
    served = [each for each in subjects if family_of(each).serves(each, each.design, arch)]
    yield from (build(each, arch) for each in served or subjects[-1:])  # whose refusal says why


def _samples(description: Description, family: Family, target: str) -> list[DType]:
    """With no type given: one of each size, for a move, and otherwise each that NumPy has."""
    if description.dtype:
        return [description.dtype]
    if family.usual and family.designs_for(description) == (None,):  # a layout is for one
        return [parse_dtype(family.usual)]
    names = [name for name in family.dtypes if name != "bf16"] or _ONE_OF_EACH_SIZE
    return [d for d in map(parse_dtype, names) if target != "triton" or d.bits in ELEMENT_BITS]


def _replays(device: Device, built: Build) -> Iterator[Replay]:
    """A side is left out if there is none, as where only padding would align the vectors."""
    description, sides = built.description, dict[str, Build]()
    if not any(len(requests.indices) for requests in description.requests) and description.units:
        return
    with suppress(InputError):
        plain = replace(description, layout="row-major")
        before = build(plain) if built.solved else built
        sides |= {"before": before} if before.proof.proved else {}  # wgmma cannot read row-major
    with suppress(InputError):
        sides["after"] = built if built.solved else build_solved(description)[0]
    for when, side in sides.items():
        if description.requests and side.layout.bytes <= device.arch.shared_bytes:
            header = render_cuda_files(side)[f"{side.name}.cuh"]
            try:
                timings = replay(device, side.name, header, side.layout, description.requests)
            except device.failures as error:
                raise SwizgenError(f"CUDA failed, so nothing was timed: {error}") from None
            yield Replay(when, side.layout.notation, timings)


def _check(device: Device, built: Build, target: str) -> Check:
    built.require_fit(device.arch)
    probes = _probes(device, built, target) if built.has_tile else {}
    faults = []
    try:
        for writer, probe in probes.items():
            if fault := probe():
                faults.append(fault if writer == target else f"loaded by TMA, {fault}")
        for fault in _kernel_faults(device, built, target):
            faults.append(fault)
    except device.failures as error:
        faults.append(f"CUDA failed, and the check stopped: {error}")
    design, cases = (built.plan.design, len(built.plan.cases)) if built.plan else (None, 0)
    layout = built.layout.notation if built.has_tile else None
    return Check(built.name, design, layout, cases, tuple(faults), tuple(probes))


def _probes(device: Device, built: Build, target: str) -> dict[str, Callable[[], str | None]]:
    """Each way to fill the tile and read it back, under the name of what fills it."""
    name, layout, bare = module_name(built, target), built.layout, replace(built, plan=None)
    probes: dict[str, Callable[[], str | None]] = {}
    if target == "triton":
        module, gluon = render_files(bare, target, device.arch), built.proof.gluon
        assert gluon is not None
        probes[target] = partial(find_misplaced_by_gluon, name, module[f"{name}.py"], layout, gluon)
    else:
        header = render_files(built if target == "cuda" else bare, target, device.arch)[
            f"{name}.cuh"
        ]
        probes[target] = partial(find_misplaced, device, name, header, layout)
    if _is_for_tma(built) and not _tma_obstacle(device, built):
        aligned = _aligned_for_tma(built)
        assert aligned.tensor_map is not None
        loaded = (
            built.name,
            render_cuda_files(aligned)[f"{built.name}.cuh"],
            aligned.layout,
            aligned.tensor_map,
        )
        probes["tma"] = partial(find_misplaced_by_tma, device, *loaded)
    return probes


def _is_for_tma(built: Build) -> bool:
    return not built.plan and bool(built.tensor_map or built.proof.tma)


def _aligned_for_tma(built: Build) -> Build:
    """The header has its TMA part only where the layout is aligned for it."""
    assert built.proof.tensor_map is not None
    layout = replace(built.layout, address_alignment=built.proof.tensor_map.alignment)
    return (
        built
        if built.tensor_map
        else replace(built, tile_proof=replace(built.proof, layout=layout))
    )


def _tma_obstacle(device: Device, built: Build) -> str | None:
    if built.proof.tensor_map is None:
        return built.proof.inexpressible["tma"]
    if device.arch.number < TMA_SINCE:
        return f"{device.arch.name} has no TMA."
    if _aligned_for_tma(built).layout.bytes + BARRIER_BYTES > device.arch.shared_bytes:
        return "It leaves no room for an mbarrier."
    return None


def _kernel_faults(device: Device, built: Build, target: str) -> Iterator[str]:
    if plan := built.plan:
        with import_launcher(built, target, device.arch) as kernel:
            for case in plan.cases:
                if plan.call.moves_bits:
                    fault = find_move_fault(device, kernel, plan.reference, case, plan.dtype.bytes)
                else:
                    fault = find_call_fault(device, kernel, plan.reference, plan.call, case)
                if fault:
                    yield f"on {case}, {fault}"
