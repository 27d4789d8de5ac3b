"""From a plan to a kernel that is loaded and bound. Only on a cache miss is anything solved."""

import hashlib
import json
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, partial
from threading import Lock
from typing import NamedTuple

from swizgen.arch import HOPPER
from swizgen.description.model import Description
from swizgen.emit.build import Build
from swizgen.emit.render import render_template
from swizgen.emit.sources import render_cuda_files
from swizgen.errors import InputError
from swizgen.kernels.launch import Launch, LaunchSpec
from swizgen.kernels.move.geometry import Kernel, Move
from swizgen.kernels.plan import Plan
from swizgen.proof.prover import prove_small_tile
from swizgen.resources import PACKAGE, TEMPLATES
from swizgen.runtime.cache import get_or_compile
from swizgen.runtime.driver import BoundKernel, Function, context_of
from swizgen.runtime.nvrtc import compile_cubin
from swizgen.solver.solution import choose_layout


class Source(NamedTuple):
    text: str
    headers: dict[str, str]
    entry: str
    shared_bytes: int  # of the header's tile, where that is dynamic
    encoding: tuple[int, ...] = ()  # of its tensor maps, if it is for sm_90a and takes any


class Loaded(NamedTuple):
    function: Function
    shared_bytes: int
    encoding: list[int]


_loaded: dict[tuple[Hashable, int], Loaded] = {}
_loading = Lock()


def bind_move(move: Move, device: int, layout: str = "swizzled", pdl: bool = True) -> BoundKernel:
    """Return a kernel to call with a stream, both addresses and a scale.

    Only benchmarks give another `layout` than the solver's, or turn `pdl` off.
    """
    spec, kernel = move.spec, move.kernel
    loaded = _load((kernel, layout), device, partial(move_source, kernel, layout))
    launch = Launch(spec.kernel, (move.blocks,), spec.block, 0, (0, 0, 0), pdl=spec.pdl and pdl)
    return _bind(loaded, launch, "QQd", bytes(move.geometry))


def bind_call(plan: Plan, spec: LaunchSpec, launch: Launch, device: int) -> BoundKernel:
    """Return a kernel to call with a stream, and the address of each of the call's arrays."""
    key = plan.family.name, plan.design, plan.dtype, launch.entry
    loaded = _load(key, device, partial(call_source, plan, spec, launch.entry))
    return _bind(loaded, launch, f"{len(plan.call.arrays)}Q")


def move_source(kernel: Kernel, layout: str) -> Source:
    """Return the source for a class of moves. It takes the geometry as an argument."""
    name, tile = f"swizgen_{kernel.design}", kernel.tile()
    text = render_template("cuda/move.cu", k=kernel, name=name, dynamic=True)
    if tile is None:
        return Source(text, {}, f"{name}_kernel", 0)
    built = _build(replace(tile, name=name, layout=layout), None)
    return Source(text, render_cuda_files(built), f"{name}_kernel", built.layout.bytes)


def call_source(plan: Plan, spec: LaunchSpec, entry: str) -> Source:
    """Return what `emit` writes, with only that entry compiled."""
    built = _build(plan.description, plan)
    name, only = built.name, f"#define SWIZGEN_ONLY\n#define SWIZGEN_ONLY_{entry}\n"
    files, shared = (
        render_cuda_files(built),
        0 if spec.shared_bytes else int(built.dynamic_bytes(spec)),
    )
    encoding = built.tensor_map.encoding if spec.sm_90a and built.tensor_map else ()
    return Source(only + files[f"{name}.cu"], files, f"{name}_{entry}", shared, encoding)


def _build(tile: Description, plan: Plan | None) -> Build:
    if tile.shape is None:
        return Build(tile, plan, None, None)
    chosen, solved = choose_layout(tile, tile.vector)
    return Build(tile, plan, prove_small_tile(chosen, tile.vector), solved)


def _bind(loaded: Loaded, launch: Launch, varying: str, last: bytes = b"") -> BoundKernel:
    launch = launch._replace(shared_bytes=launch.shared_bytes + loaded.shared_bytes)
    try:
        return BoundKernel(loaded.function, launch, varying, last, loaded.encoding)
    except ValueError as error:
        raise InputError(str(error)) from None


def _load(key: Hashable, device: int, write: Callable[[], Source]) -> Loaded:
    """The `repr` of `key` names the kernel in the cache."""
    context = context_of(device)

    def make() -> bytes:
        source = write()
        arch = HOPPER.name if source.encoding else context.arch
        cubin = compile_cubin(source.text, source.headers, arch).cubin
        head = json.dumps([source.entry, source.shared_bytes, source.encoding])
        return head.encode() + b"\n" + cubin

    if (key, device) not in _loaded:
        with _loading:
            if (key, device) not in _loaded:
                content = get_or_compile(repr((key, _fingerprint())), context.arch, make)
                head, _, cubin = content.partition(b"\n")
                entry, shared_bytes, encoding = json.loads(head)
                _loaded[key, device] = Loaded(context.load(cubin, entry), shared_bytes, encoding)
    return _loaded[key, device]


@cache
def _fingerprint() -> str:
    """Return a digest of all swizgen's code and templates."""
    digest = hashlib.sha256()
    for path in [*sorted(PACKAGE.rglob("*.py")), *sorted(TEMPLATES.rglob("*.j2"))]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
