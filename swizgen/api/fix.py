"""`fix`: a patch for an existing kernel, which is compiled, measured and checked."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from swizgen.api.launches import File, parse_name, parse_options, parse_request
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.fix.cuda import CudaSubject
from swizgen.fix.fixing import fix_subject
from swizgen.fix.python import PythonSubject
from swizgen.fix.report import Fix
from swizgen.fix.subjects import Subject, run_logged
from swizgen.trace.frontends.opening import open_kernels
from swizgen.trace.report import MAX_STEPS, Sizes
from swizgen.trace.request import pick_kernel


def fix(
    file: object,
    *,
    kernel: str | int | None = None,
    block: Sizes | None = None,
    args: Mapping[Any, object] | Sequence[object] | None = None,
    grid: Sizes | None = None,
    block_index: Sizes = 0,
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
    write: bool = False,
    no_gpu: bool = False,
    progress: Callable[[str], object] | None = None,
) -> Fix:
    """Find a patch that removes a kernel's conflicts. It needs no GPU, and uses one if it can.

    `file` is the path of CUDA source or of a Python file; or it is a Gluon function that takes its
    shared layout as an argument. The launch is given as for `trace`. Nothing is changed unless
    `write` is true. `progress` is told of each step. A kernel that cannot be fixed does not raise:
    look at `.passed`.
    """
    options = parse_options(arch, include, defines, compiler_flags, compile_commands)
    request = parse_request(block, grid, block_index, cluster, args, inputs, seed, launch, steps)
    name, progress = parse_name(kernel), progress or (lambda step: None)
    progress("Compiling and tracing the kernel")
    place, kernels = open_kernels(file, options, name)
    with error_context(place):
        picked = pick_kernel(kernels, name, request)
        before = run_logged(picked, picked.symbol, request)
        is_file = isinstance(file, str | os.PathLike) and place != "PTX"
        path = values.path(file, "file").resolve() if is_file else None
        is_python = path and path.suffix.lower() == ".py"
        build, traced = before.kernel.build, (before, name, picked.symbol, request)
        subject: Subject
        if build.origin and build.origin.file.path == path:
            subject = CudaSubject(*traced)
        elif build.compiler == "Triton" or (is_python and not build.origin):
            subject = PythonSubject(*traced, path, picked, options)
        else:
            raise InputError("fix edits source, so give the .cu file that this was compiled from.")
        return fix_subject(subject, write, not no_gpu, progress)
