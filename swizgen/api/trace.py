"""`trace`: the conflicts of an existing kernel, with no GPU."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

from swizgen.api.launches import File, parse_name, parse_options, parse_request
from swizgen.description import values
from swizgen.errors import error_context
from swizgen.trace.frontends.opening import open_kernels
from swizgen.trace.report import MAX_STEPS, Sizes, Trace, Traces
from swizgen.trace.request import trace_all, trace_one


@overload
def trace(file: object, *, all_kernels: Literal[False] = False, **options: Any) -> Trace: ...
@overload
def trace(file: object, *, all_kernels: Literal[True], **options: Any) -> Traces: ...
@overload
def trace(file: object, *, all_kernels: bool, **options: Any) -> Trace | Traces: ...
def trace(  # type: ignore[misc]  # the overloads do not repeat its options
    file: object,
    *,
    kernel: str | int | None = None,
    block: Sizes | None = None,
    args: Mapping[Any, object] | Sequence[object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
    solve: bool = False,
    arrays: str | Iterable[str] = (),
    arch: str | None = None,
    include: File | Iterable[File] = (),
    defines: Mapping[str, object] | None = None,
    compiler_flags: str | Iterable[str] = (),
    steps: int | str = MAX_STEPS,
    inputs: Mapping[Any, object] | None = None,
    seed: int | str = 0,
    cluster: Sizes | None = None,
    launch: File | None = None,
    compile_commands: File | None = None,
    all_kernels: bool = False,
) -> Trace | Traces:
    """Count the wavefronts of one block of a kernel, line by line. It needs no GPU.

    `file` is the path of CUDA source, PTX, a binary, or a Python file, which is imported. Or it is
    a Triton or Gluon function, a compiled Triton kernel, a CuPy RawKernel, PTX or a cubin's bytes.

    `args` are by name, or by position from 0. Triton needs them all, and CUDA only those that
    shared accesses depend on. `inputs` are the contents behind pointers, and of variables. An
    unknown access does not raise: look at `.complete`. It returns a `Trace`, or with
    `all_kernels` their list as `Traces`.
    """
    options = parse_options(arch, include, defines, compiler_flags, compile_commands)
    request = parse_request(block, grid, block_index, cluster, args, inputs, seed, launch, steps)
    request = replace(request, solve=solve, arrays=[*map(str, values.as_list(arrays))])
    name = parse_name(kernel)
    place, kernels = open_kernels(file, options, name)
    with error_context(place):
        return (
            trace_all(kernels, name, request) if all_kernels else trace_one(kernels, name, request)
        )
