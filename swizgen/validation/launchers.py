"""Import an emitted kernel's Python launcher, as a user would, and say which cases it refuses."""

import importlib.util
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from swizgen.arch import VECTOR_BYTES, Arch
from swizgen.emit.build import Build
from swizgen.emit.files import write_files
from swizgen.emit.targets import module_name, render_files
from swizgen.errors import SwizgenError, UnavailableError
from swizgen.kernels.plan import Case, Plan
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
    """Emit and import a kernel's launcher, to call on CuPy arrays and with `out`."""
    assert built.plan is not None
    name, files = module_name(built, target), render_files(built, target, arch)
    if target == "triton":
        with import_triton(name, files[f"{name}.py"]) as module:
            yield _adapt_to_cupy(getattr(module, built.plan.family.name))
    else:
        with import_emitted(name, files) as module:
            try:
                yield getattr(module, built.plan.family.name)
            except module.UnavailableError as error:  # its own copies of the classes
                raise UnavailableError(str(error)) from None
            except module.SwizgenError as error:
                raise CudaError(str(error)) from None


def _adapt_to_cupy(launcher: Callable[..., object]) -> Callable[..., object]:
    """Wrap a launcher of PyTorch tensors. Both libraries start out on the same stream."""
    from torch import from_dlpack

    # Each argument's last array and its tensor are kept, so that `bench` times no conversions.
    converted: dict[int | str, tuple[Any, Any]] = {}

    def convert(key: int | str, value: Any) -> Any:
        if not hasattr(value, "__dlpack__"):
            return value
        if key not in converted or converted[key][0] is not value:
            converted[key] = value, from_dlpack(value)
        return converted[key][1]

    def launch(*arguments: Any, **keywords: Any) -> object:
        positional = (convert(position, value) for position, value in enumerate(arguments))
        launcher(*positional, **{name: convert(name, value) for name, value in keywords.items()})
        return keywords["out"]

    return launch


def why_refused(plan: Plan, target: str, case: Case) -> str | None:
    """Return what the target's launcher refuses in a case, as a noun phrase, or None."""
    if (target, plan.family.name) != ("triton", "matmul"):
        return None
    if any("batch" in extra for extra in case.extras):
        return "batches"
    *_, m, n, k = case.shape
    if 0 in (m, n, k):
        return None
    if case.input_skew or case.output_skew:
        return "arrays that start off a 16-byte boundary"
    row_lengths = [n]
    for name, shape in ("a", (m, k)), ("b", (k, n)):
        if min(shape) > 1 and f"{name}_pitch" not in case.extras:  # a vector is a single row
            row_lengths.append(shape[0 if f"{name}_by_columns" in case.extras else 1])
    if any(plan.dtype.bytes_in(length) % VECTOR_BYTES for length in row_lengths):
        return "rows or columns that are not a multiple of 16 bytes apart"
    return None
