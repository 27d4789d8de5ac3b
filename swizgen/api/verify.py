from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

from swizgen.api.build import Build, build
from swizgen.description import Description, Flags, Source, describe
from swizgen.gpu.arrays import find_fault
from swizgen.gpu.device import Device, current_device
from swizgen.gpu.launcher import imported
from swizgen.gpu.probe import find_misplaced
from swizgen.kernels import FAMILIES, family_named
from swizgen.layout.dtypes import parse_dtype

_ONE_OF_EACH_SIZE = ("u8", "f16", "f32", "f64", "c128")


@dataclass(frozen=True)
class Check:
    """One layout read back from the GPU, and the kernel around it run on `cases` inputs."""

    name: str
    design: str | None
    layout: str
    cases: int
    faults: tuple[str, ...]


@dataclass(frozen=True)
class Verification:
    device: str
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return not any(check.faults for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        """What `swizgen verify --json` prints."""
        return {"passed": self.passed, **asdict(self)}


def verify(
    description: Source = None,
    *,
    kernel: str | None = None,
    design: str | None = None,
    **flags: Unpack[Flags],
) -> Verification:
    """Run what `emit` would write on the GPU, and compare it bit for bit with NumPy.

    A tile with no kernel has its layout read back. Otherwise every kernel, design and element
    size is checked that the arguments leave open. Raises UnavailableError if there is no GPU.
    """
    builds = list(_subjects(describe(description, **flags), kernel, design))
    for built in builds:
        built.require_proof()
    device = current_device()
    return Verification(device.name, tuple(_check(device, built) for built in builds))


def _subjects(description: Description, kernel: str | None, design: str | None) -> Iterator[Build]:
    if not (kernel or design) and (description.shape or description.swizzle_size):
        yield build(description, None, None)
        return
    dtypes = [description.dtype] if description.dtype else [*map(parse_dtype, _ONE_OF_EACH_SIZE)]
    for family in [family_named(kernel)] if kernel else FAMILIES.values():
        for each in family.designs_for(description, design):
            for dtype in dtypes:
                yield build(replace(description, dtype=dtype), family.name, each)


def _check(device: Device, built: Build) -> Check:
    built.require_fit(device.arch)
    faults = []
    try:
        for fault in _faults(device, built):
            faults.append(fault)
    except device.failures as error:
        faults.append(f"CUDA failed, and the check stopped: {error}")
    design, cases = (built.plan.design, len(built.plan.cases)) if built.plan else (None, 0)
    return Check(built.name, design, built.layout.notation, cases, tuple(faults))


def _faults(device: Device, built: Build) -> Iterator[str]:
    header, plan = built.files[f"{built.name}.cuh"], built.plan
    if fault := find_misplaced(device, built.name, header, built.layout):
        yield fault
    if plan is None:
        return
    itemsize = built.layout.tile.dtype.bytes
    with imported(built.name, built.files) as module:
        kernel = getattr(module, plan.family.name)
        for case in plan.cases:
            if fault := find_fault(device, kernel, plan.family.reference, case, itemsize):
                yield f"on {case}, {fault}"
