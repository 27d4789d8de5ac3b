"""Run matmul, or any other family's Call, on the arrays of either library."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

from swizgen.arch import HOPPER, VECTOR_BYTES, Arch
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels.call import Call
from swizgen.kernels.plan import Plan, load_family
from swizgen.kernels.strided.problem import dense_strides
from swizgen.layout.dtypes import ARRAY_NAMES, DType, parse_dtype
from swizgen.ops.loader import bind_call
from swizgen.ops.strided import CACHED_PROBLEMS, Footprint, may_overlap, require_like
from swizgen.runtime.arrays import Shape, bind_sizes, dtype_name, is_dense, shape_of
from swizgen.runtime.batches import Matrices, broadcast_batch, find_matrices, product_numbers
from swizgen.runtime.driver import BoundKernel, context_of

# An input's index, the offsets from it at which `out` might overlap it, and both footprints.
_Hazard = tuple[int, range, tuple[Footprint, Footprint]]


class View(NamedTuple):
    """A View holds all that a launch needs of one array. For speed, a library gives a tuple."""

    shape: Shape
    strides: Shape  # in bytes
    dtype: Any
    device: int | None  # None for an empty array that is on none
    skew: int  # its address modulo 16

    @property
    def footprint(self) -> Footprint:
        return Footprint(self.shape, self.strides, self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides, self.dtype.itemsize)


@dataclass(frozen=True)
class Choice:
    """A Choice says which kernel a call launches, and why."""

    kernel: str | None  # its function in the emitted source; None if the result is empty
    blocks: int
    threads: int
    cluster: int  # blocks in a cluster
    reasons: tuple[str, ...]  # why a faster kernel cannot take the call
    copied: tuple[str, ...]  # arrays that go through a copy, for their strides
    splits: int = 1  # blocks that share the K of one block tile
    workspace_bytes: int = 0  # for their partial sums, which a second kernel adds

    def __str__(self) -> str:
        clusters = f", in clusters of {self.cluster}" if self.cluster > 1 else ""
        launch = f"{self.kernel}: {self.blocks:,} blocks of {self.threads} threads{clusters}."
        copies = (f"{name} goes through a copy." for name in self.copied)
        lines = [launch if self.kernel else "Nothing runs."]
        if self.splits > 1:
            workspace = f"{self.workspace_bytes:,} bytes of workspace"
            where = workspace if self.workspace_bytes else "the clusters' shared memory"
            lines.append(f"K is split {self.splits} ways, and summed through {where}.")
        return "\n".join([*lines, *self.reasons, *copies])


def run_call(library: Any, family: str, inputs: Sequence[Any], options: Shape, out: Any) -> Any:
    """Launch a family's kernels. An array whose strides they cannot take goes through a copy."""
    views = tuple([None if each is None else library.view(each) for each in inputs])
    bound = _bind(family, views, options)
    if bound.copies:
        bound.check(library, inputs, out)
        dense = list(inputs)
        for index, shape in bound.copies.items():
            copy = library.copy(library.broadcast(inputs[index], shape), None)
            dense[index] = library.keep_alive(copy)
        return run_call(library, family, dense, options, out)
    call, first = bound.call, inputs[0]
    if out is None:
        kind = library.dtype_from_name(ARRAY_NAMES[call.out.dtype.name])
        out = library.empty(bound.shape, kind, first)
    elif not bound.check(library, inputs, out):
        temporary = run_call(library, family, inputs, options, None)
        return library.copy(library.keep_alive(temporary), out)
    arrays = [*inputs, out]
    if scratch := call.scratch:
        kind = library.dtype_from_name(ARRAY_NAMES[scratch.dtype.name])
        arrays.append(library.keep_alive(library.empty(scratch.shape, kind, first)))
    addresses = [0 if each is None else library.address(each) for each in arrays]
    device = library.device(out)
    kernels = bound.kernels(tuple([each % VECTOR_BYTES for each in addresses]), device)
    stream, workspace = library.stream(device), 0
    if kernels and (size := kernels[0].workspace_bytes):
        arrays.append(library.empty((size,), library.dtype_from_name("uint8"), out))
        workspace = library.address(library.keep_alive(arrays[-1]))
    for kernel in kernels:
        kernel(stream, *addresses, workspace=workspace)
    return out


def explain_call(
    library: Any, family: str, inputs: Sequence[Any], options: Shape, out: Any
) -> Choice:
    """Describe the launch that `run_call` would make, after its copies, and run nothing."""
    views = [None if each is None else View(*library.view(each)) for each in inputs]
    bound = _bind(family, tuple(views), options)
    is_direct = bound.check(library, inputs, out)
    copied = [bound.call.inputs[index].name for index in bound.copies]
    for index, view in enumerate(views):
        if view and (shape := bound.copies.get(index)) is not None:
            dense = dense_strides(shape, view.dtype.itemsize)
            views[index] = view._replace(shape=shape, strides=dense, skew=0)
    bound = _bind(family, tuple(views), options)
    skews = [view.skew if view else 0 for view in views]
    skews.append(library.address(out) % VECTOR_BYTES if out is not None and is_direct else 0)
    variables = bound.variables(skews, library.device(inputs[0] if out is None else out))
    copies = tuple(copied if is_direct else [*copied, "out"])
    terms = bound.call.with_terms(variables)
    for spec, launch in bound.call.launches_at(terms):
        reasons = tuple(reason for name, reason in bound.call.reasons.items() if not terms[name])
        sizes = prod(launch.grid), spec.block, spec.cluster * prod(launch.cluster_dims)
        split = prod(launch.grid[1:2]), launch.workspace_bytes
        return Choice(spec.kernel, *sizes, reasons, copies, *split)
    return Choice(None, 0, 0, 1, (), copies)


def plan_for(family: str, dtype: object, shapes: Sequence[Shape | None]) -> Plan:
    """Return the plan for inputs of these shapes, the first of which has the type `dtype`."""
    design_for = load_family(family).design_for
    return _plan(family, design_for(*shapes) if design_for else None, dtype_name(dtype))


def result_shape(call: Call, shapes: Sequence[Shape | None]) -> tuple[Shape, dict[Any, Shape]]:
    """Return the shape of the result, and the value of each of the call's sizes."""
    sizes: dict[Any, Shape] = {}
    try:
        for operand, shape in zip(call.inputs, shapes, strict=True):
            if shape is not None:
                bind_sizes(operand.name, tuple(shape), operand.pattern, sizes)
            elif not operand.optional:
                raise ValueError(f"{operand.name} must be an array, not None.")
        if call.out.batched:
            batches = (sizes[operand.pattern[0]] for operand in call.inputs if operand.batched)
            sizes[call.out.pattern[0]] = broadcast_batch(*batches)
    except ValueError as error:
        raise InputError(str(error)) from None
    return shape_of(call.out.pattern, sizes), sizes


def device_variables(call: Call, device: int, skews: Sequence[int] = ()) -> dict[str, int]:
    """Return a call's variables for the GPU and its memory. With no `skews`, arrays are aligned."""
    context, names = context_of(device), [f"{each.name}_skew" for each in call.arrays]
    return dict(zip(names, skews or [0] * len(names), strict=True)) | {
        "sms": context.sms,
        "sm_90a": int(f"{context.arch}a" == HOPPER.name),
        "clusters": context.has_clusters,
        "workspace_bytes": call.max_workspace_bytes,
    }


@cache
def _plan(family: str, design: str | None, dtype: str) -> Plan:
    names = [ARRAY_NAMES[each] for each in load_family(family).dtypes]
    if dtype not in names:
        raise InputError(f"{family} takes {', '.join(names)}, not {dtype}.")
    return load_family(family).plan(Description(parse_dtype(dtype)), design)


@cache
def _require_support(family: str, dtype: DType, arch: str) -> None:
    """Raise if no design runs on `arch`. The default design includes the others' kernels."""
    if not load_family(family).supports(Description(dtype), None, Arch(arch, 0)):
        raise InputError(f"{family} has no kernel for {ARRAY_NAMES[dtype.name]} on {arch}.")


class _BoundCall:
    """A bound call has inputs of known shapes and strides, and caches their kernels."""

    def __init__(self, family: str, fields: tuple[Any, ...], options: tuple[int, ...]) -> None:
        self.views = [each and View(*each) for each in fields]
        shapes = [each and each.shape for each in self.views]
        self.plan = plan_for(family, self.views[0].dtype, shapes)
        self.call = self.plan.call
        self.shape, sizes = result_shape(self.call, shapes)
        self.numbers = {size.lstrip("*"): prod(sizes[size]) for size in self.call.sizes}
        self.numbers |= dict(zip(self.call.options, options, strict=True))
        self.copies: dict[int, Shape] = {}  # the shape of each input's, if it needs one
        self._check_inputs()
        self.devices = {v.device for v in self.views if v and v.device is not None}
        if len(self.devices) > 1:
            raise InputError(f"the inputs must be on one device, not {sorted(self.devices)}.")
        self.check_out, self.kernels = cache(self._check_out), cache(self._kernels)

    def _check_inputs(self) -> None:
        """Find which inputs need a copy, and if none does, the numbers that describe them."""
        batch, matrices = self.shape[:-2], list[Matrices]()
        for index, (operand, view) in enumerate(zip(self.call.inputs, self.views, strict=True)):
            if view is None:
                continue
            if dtype_name(view.dtype) != (name := ARRAY_NAMES[operand.dtype.name]):
                raise InputError(f"{operand.name} must be {name}, not {dtype_name(view.dtype)}.")
            size = operand.dtype.bytes
            found = operand.batched and find_matrices(batch, view.shape, view.strides, size)
            if view.skew % size or not (found if operand.batched else view.is_dense):
                dense = dense_strides(view.shape, size)
                suffices = not operand.batched or find_matrices(batch, view.shape, dense, size)
                self.copies[index] = view.shape if suffices else batch + view.shape[-2:]
            elif found:
                matrices.append(found)
        if matrices and not self.copies:
            m, n, k = (self.numbers[size] for size in self.call.sizes)
            self.numbers |= product_numbers(prod(batch), m, n, k, *matrices)

    def check(self, library: Any, inputs: Sequence[Any], out: Any) -> bool:
        """Raise if `out` is invalid, and return whether the kernel can write it directly."""
        if out is None:
            return True
        is_direct, hazards = self.check_out(library, library.view(out))
        target = library.address(out)
        for index, overlap_range, footprints in hazards:
            source = library.address(inputs[index])
            if target - source in overlap_range and may_overlap(footprints, (source, target)):
                name = self.call.inputs[index].name
                raise InputError(f"out overlaps {name}, and this cannot be done in place.")
        return is_direct

    def _check_out(self, library: Any, fields: tuple[Any, ...]) -> tuple[bool, list[_Hazard]]:
        """Do the part of `check` that does not depend on addresses."""
        view, dtype = View(*fields), self.call.out.dtype
        require_like("shape", view.shape, self.shape)
        require_like("dtype", view.dtype, library.dtype_from_name(ARRAY_NAMES[dtype.name]))
        for device in self.devices if view.device is not None else ():
            require_like("device", view.device, device)
        hazards, written = [], view.footprint
        for index, each in enumerate(self.views):
            if each and 0 not in (*each.shape, *view.shape):
                read = each.footprint
                hazards.append((index, read.overlap_range(written), (read, written)))
        return view.is_dense and view.skew % dtype.bytes == 0, hazards

    def variables(self, skews: Sequence[int], device: int) -> dict[str, int]:
        """Return every variable of the call's expressions. Raise if the GPU has no kernel."""
        _require_support(self.plan.family.name, self.plan.dtype, context_of(device).arch)
        return self.numbers | device_variables(self.call, device, skews)

    def _kernels(self, skews: tuple[int, ...], device: int) -> list[BoundKernel]:
        selected = self.call.select_launches(self.variables(skews, device))
        return [bind_call(self.plan, spec, launch, device) for spec, launch in selected]


_bind = lru_cache(CACHED_PROBLEMS)(_BoundCall)
