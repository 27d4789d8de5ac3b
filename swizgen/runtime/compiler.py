"""Compile CUDA with NVRTC and PTX with nvJitLink, with a cache on disk. It needs no GPU.

CuPy's own compiler is no substitute: it needs a driver, and adds `-ftz=true` and its own `-arch`.
cuda-bindings is not used, since each release of PyTorch pins its own version of that.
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
from swizgen.runtime.child import call_in_child

OPTIONS = ("--std=c++17",)

_NVJITLINK_INPUT_CUBIN, _NVJITLINK_INPUT_PTX = 1, 2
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


def compile_debug_ptx(
    source: str, headers: Mapping[str, str], arch: str, extra_options: Sequence[str]
) -> str:
    """Compile with -G, in a process of its own.

    After one build with -G, NVRTC 13.5 optimises every later build in that process differently: it
    copies large parameters to local memory, for one.
    """
    return call_in_child(compile_ptx, source, headers, arch, ["-G", *extra_options])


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

    def strings(*texts: str, encoding: str = "utf-8") -> object:
        return (ctypes.c_char_p * len(texts))(*(x.encode(encoding, "replace") for x in texts))

    def read(output: str) -> bytes:
        call(f"nvrtcGet{output}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        call(f"nvrtcGet{output}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    included = len(headers), strings(*headers.values()), strings(*headers)
    call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), b"kernel.cu", *included)
    try:
        options = f"--gpu-architecture={arch}", *OPTIONS, *extra_options
        # Options name folders, which on Windows NVRTC opens in the system's code page.
        encoded = strings(*options, encoding="mbcs" if os.name == "nt" else "utf-8")
        failed = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
        if failed and "invalid value for --gpu-architecture" in log:
            version, name = compiler_version(), arch.replace("compute_", "sm_")
            fix = "Install a version that can. PyTorch pins NVRTC, so that may have to change too."
            if name == "sm_101" and version >= (13, 0):
                fix = "From CUDA 13 that GPU is named sm_110."
            raise UnavailableError(
                "NVRTC {}.{} cannot compile for {}.\n".format(*version, name) + fix
            )
        if failed:
            raise SwizgenError(f"NVRTC could not compile for {arch}:\n{log}")
        return [read(output) for output in outputs], log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def compiler_version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    load_nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def load_nvrtc() -> ctypes.CDLL:
    return load_library("nvrtc", "NVRTC", "nvrtc")


@cache
def load_library(name: str, title: str, extra: str | None = None) -> ctypes.CDLL:
    """Load the copy of an NVIDIA library that CuPy would. Both find it through cuda-pathfinder."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except ImportError as error:
        raise missing_extra_error(f"cuda-pathfinder, which finds {title},", extra) from error
    except RuntimeError as error:
        raise missing_extra_error(title, extra) from error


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


def assemble(modules: Sequence[str | bytes], arch: str, options: Sequence[str] = ()) -> bytes:
    """Link modules into a cubin. Each is the text of PTX, or a relocatable cubin."""
    nvjitlink, linker = load_library("nvJitLink", "nvJitLink", "nvrtc"), ctypes.c_void_p()

    def read(output: str) -> bytes:
        getattr(nvjitlink, f"nvJitLinkGet{output}Size")(
            linker, ctypes.byref(size := ctypes.c_size_t())
        )
        buffer = ctypes.create_string_buffer(size.value + 1)  # with room to terminate a log
        getattr(nvjitlink, f"nvJitLinkGet{output}")(linker, buffer)
        return buffer.raw[:-1]

    def add(module: str | bytes) -> object:
        kind, content, name = (
            (_NVJITLINK_INPUT_PTX, module.encode(), b"ptx")
            if isinstance(module, str)
            else (_NVJITLINK_INPUT_CUBIN, module, b"cubin")
        )
        size = ctypes.c_size_t(len(content))
        return nvjitlink.nvJitLinkAddData(linker, kind, content, size, name)

    flags = [each.encode() for each in (f"-arch={arch}", *options)]
    try:
        if nvjitlink.nvJitLinkCreate(
            ctypes.byref(linker), len(flags), (ctypes.c_char_p * len(flags))(*flags)
        ):
            raise UnavailableError(f"this nvJitLink does not know {arch}.")
        if any(map(add, modules)) or nvjitlink.nvJitLinkComplete(linker):
            reason = read("ErrorLog").decode(errors="replace").strip("\0\n")
            raise SwizgenError(f"the PTX does not assemble for {arch}:\n{reason}")
        return read("LinkedCubin")
    finally:
        if linker:
            nvjitlink.nvJitLinkDestroy(ctypes.byref(linker))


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
