"""This module imports a user's Python file, and finds the kernels in it."""

import ast
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

from swizgen.errors import InputError, UnavailableError

_KERNEL_CLASSES = {
    "triton": {"KernelInterface", "CompiledKernel", "InterpretedFunction"},
    "cupy": {"RawKernel", "RawModule"},
}
_GUARD = 'The file is imported, so put what runs or launches under if __name__ == "__main__".'


def find_library(value: object) -> str | None:
    """Return "triton" or "cupy" for a kernel of that library, without importing either."""
    for kind in type(value).__mro__:
        library = str(kind.__module__).partition(".")[0]
        if kind.__name__ in _KERNEL_CLASSES.get(library, ()):
            return library
    return None


def unwrap_kernel(kernel: Any) -> Any:
    """Return the JIT function inside Triton's wrappers. Any other kernel is returned as it is."""
    while find_library(getattr(kernel, "fn", None)):
        kernel = kernel.fn
    return kernel


def import_file(path: Path, arch: int, copy: Path | None = None) -> dict[str, Any]:
    """Run a file as an import would, and return its globals. Triton's GPU is taken to be `arch`.

    With a `copy`, that is run in its place.
    """
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    path = path.resolve()
    packages = [*takewhile(lambda each: (each / "__init__.py").is_file(), path.parents)]
    package = ".".join(each.name for each in reversed(packages))
    with _assume_gpu(arch), _make_importable(path, packages[-1].parent if packages else None):
        try:
            name = path.stem.replace(".", "_")
            name = f"{import_module(package).__name__}.{name}" if package else name
            while name in sys.modules:
                name += "_"
            return runpy.run_path(str(copy or path), run_name=name)
        except (Exception, SystemExit) as error:
            raise _explain_failure(error, path) from None


def list_own_kernels(variables: Mapping[str, Any]) -> list[str]:
    """Return the names of a file's kernels, without the JIT functions that only kernels call.

    The kernels that it imports count only if it defines none.
    """
    module = variables["__name__"]
    found = {name: unwrap_kernel(x) for name, x in variables.items() if find_library(x)}
    functions = {name: x for name, x in found.items() if hasattr(x, "parse")}
    homes = {name: x.__module__ if name in functions else module for name, x in found.items()}
    own = [name for name, home in homes.items() if home == module]
    own = own or [name for name, home in homes.items() if not home.startswith("triton.")]
    device_functions = set()
    for name in functions.keys() & own:
        for node in ast.walk(functions[name].parse()):
            if isinstance(node, ast.Return) and node.value:
                device_functions.add(name)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                device_functions.add(node.func.id)
    return [name for name in own if name not in device_functions]


def _assume_gpu(arch: int) -> Any:
    if not find_spec("triton"):
        return nullcontext()
    from swizgen.trace.frontends.triton_launch import assume_gpu

    return assume_gpu(arch)


@contextmanager
def _make_importable(path: Path, root: Path | None) -> Iterator[None]:
    """Let the file import its neighbours and its package, and hide swizgen's own flags from it."""
    before, search, argv = set(sys.modules), sys.path[:], sys.argv
    sys.path[:] = [str(root or path.parent), *search, str(path.parent)]
    sys.argv = [str(path)]
    try:
        yield
    finally:
        sys.path[:], sys.argv = search, argv
        # A file in another folder may have neighbours with the same names.
        for name in {each for each in sys.modules if "." not in each} - before:
            if Path(getattr(sys.modules[name], "__file__", None) or "").parent == path.parent:
                del sys.modules[name]


def _explain_failure(error: BaseException, path: Path) -> Exception:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    place = f"on import, line {lines[-1]}" if lines else "importing it"
    if isinstance(error, SystemExit):
        return InputError(f"{place} called sys.exit({error.code!r:.200}).\n{_GUARD}")
    message = f"{place} raised {type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        message += "\nInstall it in the environment that swizgen runs in."
        is_library = error.name in _KERNEL_CLASSES
        return UnavailableError(f"{path}: {message}") if is_library else InputError(message)
    return InputError(f"{message}\n{_GUARD}" if lines else message)
