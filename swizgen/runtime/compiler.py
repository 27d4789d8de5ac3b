"""Compile CUDA with NVRTC and PTX with nvJitLink, with a cache on disk. It needs no GPU.

CuPy's own compiler is no substitute: it needs a driver, and adds `-ftz=true` and its own `-arch`.
Emitted launchers carry a copy of `run_nvrtc`, `get_or_compile` and the functions that they call,
so those use only the standard library and cuda-pathfinder.
"""

import ctypes
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from swizgen.arch import Arch
from swizgen.errors import SwizgenError, UnavailableError, missing_extra_error

OPTIONS = ("--std=c++17",)

_ZERO_FILL_PTX = "7.5"  # the first version in which cp.async takes an ignore-src predicate


class Compiled(NamedTuple):
    cubin: bytes
    log: str  # the compiler's warnings


def compile_cubin(source: str, headers: Mapping[str, str], arch: str) -> Compiled:
    """Compile `source`, which may include `headers` by name."""
    [cubin], log = run_nvrtc(source, headers, arch, ["CUBIN"])
    return Compiled(cubin, log)


def compile_ptx(
    source: str, headers: Mapping[str, str], arch: str, extra_options: Sequence[str] = ()
) -> str:
    [ptx], _ = run_nvrtc(source, headers, arch.replace("sm_", "compute_"), ["PTX"], extra_options)
    return ptx.rstrip(b"\0").decode(errors="replace")


def run_nvrtc(
    source: str,
    headers: Mapping[str, str],
    arch: str,
    outputs: Sequence[str],
    extra_options: Sequence[str] = (),
) -> tuple[list[bytes], str]:
    """Return the `outputs`, each "CUBIN" or "PTX", and the compiler's warnings."""
    nvrtc, program = load_nvrtc(), ctypes.c_void_p()

    def call(function: str, *arguments: object) -> None:
        if status := getattr(nvrtc, function)(*arguments):
            raise SwizgenError(f"{function} failed with status {status}.")

    def strings(*texts: str) -> object:
        return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))

    def read(output: str) -> bytes:
        call(f"nvrtcGet{output}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        call(f"nvrtcGet{output}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    included = len(headers), strings(*headers.values()), strings(*headers)
    call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), b"kernel.cu", *included)
    try:
        options = f"--gpu-architecture={arch}", *OPTIONS, *extra_options
        failed = nvrtc.nvrtcCompileProgram(program, len(options), strings(*options))
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
        if failed:
            raise SwizgenError(f"NVRTC could not compile for {arch}:\n{log}")
        return [read(output) for output in outputs], log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def compiler_version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    load_nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@cache
def load_nvrtc() -> ctypes.CDLL:
    """Load the library that CuPy would. Both find it through cuda-pathfinder."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except ImportError as error:
        raise missing_extra_error("cuda-pathfinder, which finds NVRTC,", "nvrtc") from error
    except RuntimeError as error:
        raise missing_extra_error("NVRTC", "nvrtc") from error


def compile_portable_ptx(source: str, headers: Mapping[str, str], arch: Arch) -> str:
    """Return PTX marked with the oldest version that accepts it, so that older drivers load it.

    NVRTC writes its own version. That is lowered only if nvJitLink is there to check the result.
    """
    ptx = compile_ptx(source, headers, arch.name)
    for version in sorted({arch.ptx_version, max(arch.ptx_version, _ZERO_FILL_PTX)}):
        lowered = re.sub(r"(?m)^\.version .*", f".version {version}", ptx, count=1)
        with suppress(SwizgenError):
            assemble([lowered], arch.name)
            return lowered
    return ptx


def is_portable_version(version: str, arch: Arch) -> bool:
    return version in (arch.ptx_version, _ZERO_FILL_PTX)


def ptx_version(ptx: str) -> str:
    return str(re.findall(r"(?m)^\.version (\S+)", ptx)[0])


def assemble(modules: list[str], arch: str, options: Sequence[str] = ()) -> bytes:
    """Assemble and link modules of PTX into a cubin."""
    try:
        from cuda.bindings import nvjitlink

        linker = nvjitlink.create(1 + len(options), [f"-arch={arch}", *options])
    except (ImportError, RuntimeError):
        raise missing_extra_error("nvJitLink", "nvrtc") from None
    except nvjitlink.nvJitLinkError:
        raise UnavailableError(f"this nvJitLink does not know {arch}.") from None
    try:
        for text in map(str.encode, modules):
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        reason = log.decode(errors="replace").strip("\0\n")
        raise SwizgenError(f"the PTX does not assemble for {arch}:\n{reason}") from None
    finally:
        nvjitlink.destroy(linker)


def get_or_compile(identity: str, arch: str, build: Callable[[], bytes]) -> bytes:
    """Return what `build` gives for `identity` on `arch` with this compiler, cached on disk.

    An entry is written atomically and has a checksum. With no writable folder, each process builds.
    """
    key = repr((identity, arch, OPTIONS, compiler_version())).encode()
    folder = cache_folder()
    if folder is None:
        return build()
    path = folder / f"{hashlib.sha256(key).hexdigest()}.bin"
    with suppress(OSError):
        entry = path.read_bytes()
        digest, content = entry[:32], entry[32:]
        if digest == hashlib.sha256(key + content).digest():
            return content
    content = build()
    with suppress(OSError):
        write_atomically(path, hashlib.sha256(key + content).digest() + content)
    return content


def cache_folder() -> Path | None:
    if given := os.environ.get("SWIZGEN_CACHE_DIR"):
        return Path(given).expanduser()
    with suppress(RuntimeError):  # there is no home
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "swizgen")
    return None


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".tmp", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
