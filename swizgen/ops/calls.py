"""Running any family's Call on the arrays of either library."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress
from math import prod
from typing import Any, NamedTuple

from swizgen.arch import HOPPER, VECTOR_BYTES, Arch
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels import FAMILIES
from swizgen.kernels.launch import Call, Operand
from swizgen.kernels.move.problem import dense_strides
from swizgen.kernels.plan import Plan
from swizgen.layout.dtypes import ARRAY_NAMES, DType, parse_dtype
from swizgen.ops.kernels import bind_call
from swizgen.ops.memory import REMEMBERED, Form, may_overlap, require_like
from swizgen.runtime.arrays import Shape, bind_sizes, dtype_name, is_dense, pitch_of, shape_of
from swizgen.runtime.driver import BoundKernel, context_of

_Hazard = tuple[int, range, tuple[Form, Form]]  # an input's place, its danger zone, both forms


class View(NamedTuple):
    """All that a launch depends on, of one array. A library gives a plain tuple of these."""

    shape: Shape
    strides: Shape  # in bytes
    dtype: Any
    device: int | None  # None for an empty array that is on none
    skew: int  # its address modulo 16

    @property
    def form(self) -> Form:
        return Form(self.shape, self.strides, self.dtype.itemsize)

    @property
    def copy(self) -> "View":
        return self._replace(strides=dense_strides(self.shape, self.dtype.itemsize), skew=0)

    @property
    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides, self.dtype.itemsize)


@dataclass(frozen=True)
class Choice:
    """Which kernel a call takes, and why."""

    kernel: str | None  # its function in the emitted source; None if the result is empty
    blocks: int
    threads: int
    cluster: int  # blocks that share their loads
    reasons: tuple[str, ...]  # why a faster kernel cannot take the call
    copied: tuple[str, ...]  # arrays that go through a copy, for their strides

    def __str__(self) -> str:
        clusters = f", in clusters of {self.cluster}" * (self.cluster > 1)
        launch = f"{self.kernel}: {self.blocks:,} blocks of {self.threads} threads{clusters}."
        copies = (f"{name} goes through a copy." for name in self.copied)
        return "\n".join([launch if self.kernel else "Nothing runs.", *self.reasons, *copies])


def run(library: Any, family: str, inputs: Sequence[Any], options: Shape, out: Any) -> Any:
    """`library` is that of `for_cupy` or `tensors`. What the kernel cannot take is copied."""
    views = tuple([None if each is None else library.view(each) for each in inputs])
    bound = _bound(family, views, options)
    if any(bound.awkward):
        bound.check(library, inputs, out)
        pairs = zip(inputs, bound.awkward, strict=True)
        dense = [
            library.keep(library.copy(each, None)) if awkward else each for each, awkward in pairs
        ]
        return run(library, family, dense, options, out)
    call, first = bound.call, inputs[0]
    if out is None:
        out = library.empty(
            bound.shape, library.dtype_named(ARRAY_NAMES[call.out.dtype.name]), first
        )
    elif not bound.check(library, inputs, out):
        return library.copy(library.keep(run(library, family, inputs, options, None)), out)
    arrays = [*inputs, out]
    if scratch := call.scratch:
        kind = library.dtype_named(ARRAY_NAMES[scratch.dtype.name])
        arrays.append(library.keep(library.empty(scratch.shape, kind, first)))
    addresses = [0 if each is None else library.address(each) for each in arrays]
    device = library.device(out)
    bound.enqueue(addresses, device, library.stream(device))
    return out


def explain(library: Any, family: str, inputs: Sequence[Any], options: Shape, out: Any) -> Choice:
    """The one launch that `run` would make, on the copies that it would take. It runs nothing."""
    views = [None if each is None else View(*library.view(each)) for each in inputs]
    bound = _bound(family, tuple(views), options)
    in_place = bound.check(library, inputs, out)
    copied = list(compress((each.name for each in bound.call.inputs), bound.awkward))
    pairs = zip(views, bound.awkward, strict=True)
    views = [view.copy if view and awkward else view for view, awkward in pairs]
    bound = _bound(family, tuple(views), options)
    skews = [view.skew if view else 0 for view in views]
    skews.append(library.address(out) % VECTOR_BYTES if out is not None and in_place else 0)
    known = bound.known(skews, library.device(inputs[0] if out is None else out))
    copies = tuple(copied if in_place else [*copied, "out"])
    for spec, launch in bound.call.select_launches(known):
        terms = bound.call.with_terms(known)
        reasons = tuple(reason for name, reason in bound.call.reasons.items() if not terms[name])
        return Choice(spec.kernel, prod(launch.grid), spec.block, spec.cluster, reasons, copies)
    return Choice(None, 0, 0, 1, (), copies)


def plan_for(family: str, dtype: object, shapes: Sequence[Shape | None]) -> Plan:
    """For inputs of these shapes, of which the first has a library's type `dtype`."""
    design_for = FAMILIES[family].design_for
    return _plan(family, design_for(*shapes) if design_for else None, dtype_name(dtype))


def result_shape(call: Call, shapes: Sequence[Shape | None]) -> tuple[Shape, dict[Any, Shape]]:
    """With what each of the call's sizes turned out to be."""
    sizes: dict[Any, Shape] = {}
    for operand, shape in zip(call.inputs, shapes, strict=True):
        if shape is None and not operand.optional:
            raise InputError(f"{operand.name} must be an array, not None.")
        try:
            if shape is not None:
                bind_sizes(operand.name, tuple(shape), operand.shape, sizes)
        except ValueError as error:
            raise InputError(str(error)) from None
    return shape_of(call.out.shape, sizes), sizes


@cache
def _plan(family: str, design: str | None, dtype: str) -> Plan:
    names = [ARRAY_NAMES[each] for each in FAMILIES[family].dtypes]
    if dtype not in names:
        raise InputError(f"{family} takes {', '.join(names)}, not {dtype}.")
    return FAMILIES[family].plan(Description(parse_dtype(dtype)), design)


@cache
def _require_a_design(family: str, dtype: DType, arch: str) -> None:
    """The default design has the kernels of all the others for its type, so this only refuses."""
    if not FAMILIES[family].serves(Description(dtype), None, Arch(arch, 0)):
        raise InputError(f"{family} has no kernel for {ARRAY_NAMES[dtype.name]} on {arch}.")


class _Bound:
    """A call, on inputs of these shapes and strides."""

    def __init__(self, family: str, fields: tuple[Any, ...], options: tuple[int, ...]) -> None:
        self.views = [each and View(*each) for each in fields]
        shapes = [each and each.shape for each in self.views]
        self.plan = plan_for(family, self.views[0].dtype, shapes)
        self.call = self.plan.call
        self.shape, sizes = result_shape(self.call, shapes)
        self.numbers = {size.lstrip("*"): prod(sizes[size]) for size in self.call.sizes}
        self.numbers |= dict(zip(self.call.options, options, strict=True))
        self.awkward = list(map(self._is_awkward, self.call.inputs, self.views))
        self.devices = {v.device for v in self.views if v and v.device is not None}
        if len(self.devices) > 1:
            raise InputError(f"the inputs must be on one device, not {sorted(self.devices)}.")
        self.fit, self.kernels = cache(self._fit), cache(self._kernels)

    def _is_awkward(self, operand: Operand, view: View | None) -> bool:
        if view is None:
            return False
        if dtype_name(view.dtype) != (name := ARRAY_NAMES[operand.dtype.name]):
            raise InputError(f"{operand.name} must be {name}, not {dtype_name(view.dtype)}.")
        usable = view.is_dense
        if operand.pitched:
            pitch = pitch_of(view.shape, view.strides, operand.dtype.bytes)
            names = f"{operand.name}_pitch", f"{operand.name}_by_columns"
            self.numbers |= dict(zip(names, pitch or (0, 0), strict=True))
            usable = pitch is not None
        return not usable or view.skew % operand.dtype.bytes != 0

    def check(self, library: Any, inputs: Sequence[Any], out: Any) -> bool:
        """Raises if `out` will not do; and says whether the kernel can write it as it lies."""
        if out is None:
            return True
        is_direct, hazards = self.fit(library, library.view(out))
        target = library.address(out)
        for place, danger_zone, forms in hazards:
            source = library.address(inputs[place])
            if target - source in danger_zone and may_overlap(forms, (source, target)):
                name = self.call.inputs[place].name
                raise InputError(f"out overlaps {name}, and this cannot be done in place.")
        return is_direct

    def _fit(self, library: Any, fields: tuple[Any, ...]) -> tuple[bool, list[_Hazard]]:
        """The part of `check` that does not depend on addresses."""
        view, dtype = View(*fields), self.call.out.dtype
        require_like("shape", view.shape, self.shape)
        require_like("dtype", view.dtype, library.dtype_named(ARRAY_NAMES[dtype.name]))
        for device in self.devices if view.device is not None else ():
            require_like("device", view.device, device)
        hazards = [
            (place, other.form.danger_zone(view.form), (other.form, view.form))
            for place, other in enumerate(self.views)
            if other and 0 not in (*other.shape, *view.shape)
        ]
        return view.is_dense and view.skew % dtype.bytes == 0, hazards

    def enqueue(self, addresses: list[int], device: int, stream: int) -> None:
        for kernel in self.kernels(tuple([each % VECTOR_BYTES for each in addresses]), device):
            kernel(stream, *addresses)

    def known(self, skews: Sequence[int], device: int) -> dict[str, int]:
        """All that the call's expressions may name. Raises if the GPU has no kernel for it."""
        context, names = context_of(device), (f"{each.name}_skew" for each in self.call.arrays)
        _require_a_design(self.plan.family.name, self.plan.dtype, context.arch)
        machine = {"sms": context.sms, "sm_90a": int(f"{context.arch}a" == HOPPER.name)}
        return self.numbers | dict(zip(names, skews, strict=True)) | machine

    def _kernels(self, skews: tuple[int, ...], device: int) -> list[BoundKernel]:
        selected = self.call.select_launches(self.known(skews, device))
        return [bind_call(self.plan, spec, launch, device) for spec, launch in selected]


_bound = lru_cache(REMEMBERED)(_Bound)
