"""The CUDA source for a class of moves or for a call, with its tile solved and proved."""

from dataclasses import replace
from typing import NamedTuple

from swizgen.codegen.render import fill
from swizgen.description.model import Description
from swizgen.kernels.call import Step
from swizgen.kernels.move.launch import Kernel
from swizgen.kernels.plan import Plan
from swizgen.layout.tma import Encoding
from swizgen.pipeline.build import Build
from swizgen.pipeline.sources import cuda_files
from swizgen.proof.enumeration import prove_quickly
from swizgen.solver.choice import layout_for


class Source(NamedTuple):
    text: str
    headers: dict[str, str]
    entry: str
    shared_bytes: int
    encoding: Encoding | None = None  # of its tensor maps, if it is for sm_90a and takes any


def source_of(kernel: Kernel, layout: str) -> Source:
    name, tile = f"swizgen_{kernel.design}", kernel.tile()
    text = fill("cuda/move.cu", k=kernel, name=name, dynamic=True)
    if tile is None:
        return Source(text, {}, f"{name}_kernel", 0)
    built = _built(replace(tile, name=name, layout=layout), None)
    return Source(text, cuda_files(built), f"{name}_kernel", built.layout.bytes)


def call_source(plan: Plan, step: Step, entry: str) -> Source:
    """What `emit` writes, with only that entry compiled."""
    built = _built(plan.description, plan)
    name, only = built.name, f"#define SWIZGEN_ONLY\n#define SWIZGEN_ONLY_{entry}\n"
    files, shared = cuda_files(built), built.dynamic_bytes(step)
    encoding = built.tensor_map.encoding if step.hopper and built.tensor_map else None
    return Source(only + files[f"{name}.cu"], files, f"{name}_{entry}", shared, encoding)


def _built(tile: Description, plan: Plan | None) -> Build:
    if tile.shape is None:
        return Build(tile, plan, None, None)
    chosen, solved = layout_for(tile, tile.vector)
    return Build(tile, plan, prove_quickly(chosen, tile.vector), solved)
