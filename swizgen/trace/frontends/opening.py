"""This module opens whatever `trace` is given, and picks kernels from it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from swizgen.arch import HOPPER, parse_arch
from swizgen.description import values
from swizgen.errors import InputError, error_context
from swizgen.sass.binary import is_cubin
from swizgen.text import decode_file
from swizgen.trace.build import Build, Options
from swizgen.trace.compiling import assemble_ptx, compile_source
from swizgen.trace.frontends.python_files import (
    find_library,
    import_file,
    list_own_kernels,
    unwrap_kernel,
)
from swizgen.trace.frontends.traceable import (
    CudaKernels,
    Kernels,
    PreparedKernel,
    Traceable,
    Values,
)
from swizgen.trace.program import load_program, open_build
from swizgen.trace.symbols import find_symbol, match_symbols

_PTX_TARGET = re.compile(r"(?m)^\s*\.target\s+sm_\d")
_OTHER_LIBRARIES = "For Numba or CuTe DSL, give the kernel's PTX, or keep that in a variable."


@dataclass(frozen=True)
class _Uncompiled:
    """This stands for a kernel that did not compile, so that the others are still traced."""

    symbol: str
    error: InputError

    def has_name(self, name: object) -> bool:
        return True

    def bind(self, args: Values, inputs: Values) -> PreparedKernel:
        raise self.error


@dataclass(frozen=True)
class _PythonKernels:
    """A name is a variable's. `module.name` is a kernel of a CuPy RawModule."""

    variables: Mapping[str, Any]  # the file's globals
    options: Options

    def pick(self, name: str | None) -> Traceable:
        names = self._list_names() if not self._split(name) else []
        if len(names) == 1 and _is_module(self.variables[names[0]]):
            return _open_object(self.variables[names[0]], self.options, name).pick(name)
        variable, inner = self._split(name) or (find_symbol(names, name), None)
        given = self.variables[variable]
        with error_context(f"{variable}.NAME") if _is_module(given) else nullcontext():
            return _open_object(given, self.options, inner).pick(inner)

    def select(self, name: str | None) -> Sequence[Traceable]:
        exact, found = self._split(name), list[Traceable]()
        pairs = [exact] if exact else [(x, None) for x in match_symbols(self._list_names(), name)]
        for variable, inner in pairs:
            try:
                found += _open_object(self.variables[variable], self.options, inner).select(inner)
            except InputError as error:
                found.append(_Uncompiled(variable, error))
        return found

    def _split(self, name: str | None) -> tuple[str, str | None] | None:
        variable, _, inner = (name or "").partition(".")
        given = self.variables.get(variable)
        is_exact = (find_library(given) or _find_ptx(given)) and not inner.startswith("*")
        return (variable, inner or None) if is_exact else None

    def _list_names(self) -> list[str]:
        compiled = (name for name, each in self.variables.items() if _find_ptx(each))
        if names := list_own_kernels(self.variables) or [*compiled]:
            return names
        raise InputError(
            f"it has no Triton, Gluon or CuPy kernel at its top level. {_OTHER_LIBRARIES}"
        )


def open_kernels(given: Any, options: Options, name: str | None) -> tuple[str, Kernels]:
    """Return what errors call `given`, and its kernels. `name` may instantiate a template."""
    if find_library(given):
        inner = unwrap_kernel(given)
        place = getattr(inner, "name", None) or getattr(inner, "__name__", type(inner).__name__)
        with error_context(str(place)):
            return str(place), _open_object(given, options, name)
    if isinstance(given, bytes | bytearray | memoryview) and is_cubin(bytes(given[:64])):
        with error_context("cubin"):
            return "cubin", CudaKernels(open_build(Build(bytes(given)), options.arch))
    if ptx := _read_ptx(given) or _find_ptx(given):
        with error_context("PTX"):
            return "PTX", CudaKernels(open_build(assemble_ptx(ptx, options.arch)))
    if callable(given):
        raise InputError(
            f"file: a {type(given).__name__} is not a Triton, Gluon or CuPy kernel. "
            + _OTHER_LIBRARIES
        )
    path = values.input_path(given, "file", ".cu", ".py")
    with error_context(str(path)):
        if path.suffix.lower() == ".py":
            return str(path), open_python(path, options)
        return str(path), CudaKernels(load_program(path, options, name))


def open_python(path: Path, options: Options, copy: Path | None = None) -> Kernels:
    return _PythonKernels(import_file(path, _arch_number(options), copy), options)


def _open_object(given: Any, options: Options, name: str | None) -> Kernels:
    if find_library(given) == "cupy":
        return _open_cupy(given, options, name)
    if ptx := _find_ptx(given):
        return CudaKernels(open_build(assemble_ptx(ptx, options.arch)))
    from swizgen.trace.frontends.triton_kernels import open_triton

    if options.includes or options.defines or options.flags:
        raise InputError("-I, -D and -X are for CUDA source. Give a constexpr by --arg.")
    return open_triton(given, _arch_number(options) if options.arch else None)


def _is_module(given: object) -> bool:
    return find_library(given) == "cupy" and hasattr(given, "get_function")


def _open_cupy(raw: Any, options: Options, name: str | None) -> Kernels:
    """Compile a RawKernel or a RawModule as CuPy does. Its lines count from its code's first."""
    own = getattr(raw, "name", None)
    if raw.file_path:
        return CudaKernels(load_program(Path(raw.file_path), options), own)
    spec = find_spec("cupy")
    headers = [Path(spec.origin).parent / "_core" / "include"] if spec and spec.origin else []
    flags = ["-ftz=true", *raw.options, *options.flags]
    options = options._replace(includes=[*options.includes, *headers], flags=flags)
    path = Path.cwd() / (re.sub(r"\W.*", "", own or "") or "module")
    instances = enumerate(getattr(raw, "name_expressions", None) or ())
    code = raw.code + "".join(f"\n__device__ auto swizgen_named{k} = &{x};" for k, x in instances)
    build = compile_source(path, code.encode(), options, name or own, raw.backend == "nvcc")
    return CudaKernels(open_build(build), own)


def _read_ptx(given: object) -> str | None:
    """Return the text if it is PTX. NVRTC ends that with a null."""
    text = decode_file(bytes(given)) if isinstance(given, bytes | bytearray) else given
    is_ptx = isinstance(text, str) and "\n" in text and _PTX_TARGET.search(text)
    return str(text).rstrip("\0") if is_ptx else None


def _find_ptx(value: object) -> str | None:
    """Return the PTX that a variable holds. Numba returns it in a pair, and CuTe DSL keeps it."""
    if type(value).__module__.startswith("cutlass.") and hasattr(type(value), "__ptx__"):
        value = value.__ptx__  # type: ignore[attr-defined]
    value = value[0] if isinstance(value, tuple) and value else value
    return _read_ptx(value) if isinstance(value, str) else None


def _arch_number(options: Options) -> int:
    return parse_arch(options.arch or HOPPER.name).number
