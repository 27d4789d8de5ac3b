"""Load and bind the kernel for a plan. Only a cache miss solves or renders anything."""

import hashlib
import json
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, partial
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from swizgen.arch import HOPPER
from swizgen.description.model import Description
from swizgen.errors import InputError
from swizgen.kernels.call import Launch, LaunchSpec
from swizgen.kernels.plan import Plan
from swizgen.kernels.strided.geometry import CopyKernel, CopyPlan
from swizgen.resources import PACKAGE, TEMPLATES
from swizgen.runtime.compiler import compile_cubin, get_or_compile
from swizgen.runtime.driver import BoundKernel, Function, context_of

if TYPE_CHECKING:
    from swizgen.emit.build import Build


class Source(NamedTuple):
    text: str
    headers: dict[str, str]
    entry: str
    shared_bytes: int  # of the header's tile, where that is dynamic
    sm_90a: bool = False


# For each key and device: the function, and its tile's dynamic bytes.
_loaded: dict[tuple[Hashable, int], tuple[Function, int]] = {}
_loading = Lock()

# What was emitted for each plan, by its identity. The build keeps the plan alive.
_emitted: dict[int, tuple["Build", dict[str, str]]] = {}


def bind_copy(
    plan: CopyPlan, device: int, layout: str = "swizzled", pdl: bool = True
) -> BoundKernel:
    """Return a kernel to call with a stream, both addresses and a scale.

    Only benchmarks give another `layout` than the solver's, or turn `pdl` off.
    """
    launch = Launch("kernel", (plan.blocks,), plan.kernel.threads, 0, (0, 0, 0), pdl=pdl)
    render = partial(render_copy, plan.kernel, layout)
    return _bind((plan.kernel, layout), device, render, launch, "QQd", bytes(plan.geometry))


def bind_call(plan: Plan, spec: LaunchSpec, launch: Launch, device: int) -> BoundKernel:
    """Return a kernel to call with a stream, and the address of each of the call's arrays."""
    key = plan.family.name, plan.design, plan.dtype, launch.entry
    render = partial(render_call, plan, spec, launch.entry)
    return _bind(key, device, render, launch, f"{len(plan.call.arrays)}Q")


def render_copy(kernel: CopyKernel, layout: str) -> Source:
    """Return the source for a class of copies. It takes the geometry as an argument."""
    from swizgen.emit.render import render_template

    name, tile = f"swizgen_{kernel.design}", kernel.tile()
    text = render_template("cuda/strided.cu", k=kernel, name=name, dynamic=True)
    if tile is None:
        return Source(text, {}, f"{name}_kernel", 0)
    built, files = _emit(replace(tile, name=name, layout=layout), None)
    return Source(text, files, f"{name}_kernel", built.layout.bytes)


def render_call(plan: Plan, spec: LaunchSpec, entry: str) -> Source:
    """Return what `emit` writes, with only that entry compiled."""
    if id(plan) not in _emitted:
        _emitted[id(plan)] = _emit(plan.description, plan)
    built, files = _emitted[id(plan)]
    name, only = built.name, f"#define SWIZGEN_ONLY\n#define SWIZGEN_ONLY_{entry}\n"
    shared = 0 if spec.shared_bytes else int(built.dynamic_bytes(spec))
    return Source(only + files[f"{name}.cu"], files, f"{name}_{entry}", shared, spec.sm_90a)


def _emit(tile: Description, plan: Plan | None) -> tuple["Build", dict[str, str]]:
    """Solve, prove and render. A cache hit needs none of the modules that are imported here."""
    from swizgen.emit.build import Build, build_small_tile
    from swizgen.emit.sources import render_cuda_files

    built = Build(tile, plan, None, None) if tile.shape is None else build_small_tile(tile, plan)
    return built, render_cuda_files(built)


def _bind(
    key: Hashable,
    device: int,
    render: Callable[[], Source],
    launch: Launch,
    varying: str,
    last: bytes = b"",
) -> BoundKernel:
    """Load a kernel, once, and bind a launch of it. The `repr` of `key` names it in the cache."""
    context = context_of(device)

    def build() -> bytes:
        source = render()
        arch = HOPPER.name if source.sm_90a else context.arch
        cubin = compile_cubin(source.text, source.headers, arch).cubin
        head = json.dumps([source.entry, source.shared_bytes])
        return head.encode() + b"\n" + cubin

    if (key, device) not in _loaded:
        with _loading:
            if (key, device) not in _loaded:
                content = get_or_compile(repr((key, _fingerprint())), context.arch, build)
                head, _, cubin = content.partition(b"\n")
                entry, shared_bytes = json.loads(head)
                _loaded[key, device] = context.load(cubin, entry), shared_bytes
    function, shared_bytes = _loaded[key, device]
    launch = launch._replace(shared_bytes=launch.shared_bytes + shared_bytes)
    try:
        return BoundKernel(function, launch, varying, last)
    except ValueError as error:
        raise InputError(str(error)) from None


@cache
def _fingerprint() -> str:
    """Return a digest of all swizgen's code and templates."""
    digest = hashlib.sha256()
    for path in [*sorted(PACKAGE.rglob("*.py")), *sorted(TEMPLATES.rglob("*.j2"))]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
