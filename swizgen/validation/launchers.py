"""Import an emitted kernel's Python launcher, as a user would."""

import importlib.util
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from swizgen.arch import Arch
from swizgen.emit.build import Build
from swizgen.emit.files import write_files
from swizgen.emit.targets import module_name, render_files
from swizgen.errors import SwizgenError, UnavailableError
from swizgen.runtime.driver import CudaError


@contextmanager
def import_emitted(name: str, files: Mapping[str, str]) -> Iterator[ModuleType]:
    """Import the module `name` from among `files`, which stay on disk inside the `with`."""
    with tempfile.TemporaryDirectory(prefix="swizgen-") as folder:
        write_files(Path(folder), files)
        spec = importlib.util.spec_from_file_location(name, Path(folder, f"{name}.py"))
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield module


@contextmanager
def import_triton(name: str, text: str) -> Iterator[ModuleType]:
    try:
        import torch
        import triton.experimental.gluon
    except ImportError as error:
        raise UnavailableError(
            f"running Gluon needs PyTorch and Triton 3.6 or later: {error}."
        ) from None
    if not torch.cuda.is_available():
        raise UnavailableError("running Gluon needs PyTorch with CUDA, and this one has none.")
    try:
        with import_emitted(name, {f"{name}.py": text}) as module:
            yield module
    except triton.TritonError as error:
        raise SwizgenError(f"Triton {triton.__version__} failed on {name}:\n{error}") from None


@contextmanager
def import_launcher(built: Build, target: str, arch: Arch) -> Iterator[Callable[..., object]]:
    """Emit and import a kernel's launcher, to call as `f(x, out=out)` on CuPy arrays."""
    assert built.plan is not None
    name, files = module_name(built, target), render_files(built, target, arch)
    if target == "triton":
        with import_triton(name, files[f"{name}.py"]) as module:
            from torch import from_dlpack  # both libraries start out on the same stream

            function = getattr(module, built.plan.family.name)
            yield lambda x, out: function(from_dlpack(x), out=from_dlpack(out))
    else:
        with import_emitted(name, files) as module:
            try:
                yield getattr(module, built.plan.family.name)
            except module.UnavailableError as error:  # its own copies of the classes
                raise UnavailableError(str(error)) from None
            except module.SwizgenError as error:
                raise CudaError(str(error)) from None
