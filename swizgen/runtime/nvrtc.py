"""CUDA source to a cubin or PTX through NVRTC, which needs no GPU.

CuPy's own compiler cannot serve: it needs a driver, and it adds `-ftz=true` and its own `-arch`.
Emitted launchers carry a copy of `run_nvrtc` and what it calls.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from swizgen.errors import SwizgenError, missing_extra_error

OPTIONS = ("--std=c++17",)


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    log: str  # the compiler's warnings


def compile_cubin(source: str, headers: Mapping[str, str], arch: str) -> Compiled:
    """Compile `source`, which may include `headers` by name."""
    [cubin], log = run_nvrtc(source, headers, arch, ["CUBIN"])
    return Compiled(cubin, log)


def compile_ptx(
    source: str, headers: Mapping[str, str], arch: str, more: Sequence[str] = ()
) -> str:
    [ptx], _ = run_nvrtc(source, headers, arch.replace("sm_", "compute_"), ["PTX"], more)
    return ptx.rstrip(b"\0").decode(errors="replace")


def run_nvrtc(
    source: str,
    headers: Mapping[str, str],
    arch: str,
    forms: Sequence[str],
    more: Sequence[str] = (),
) -> tuple[list[bytes], str]:
    """Return each of "CUBIN" and "PTX" that is asked for, and the warnings. `more` are options."""
    nvrtc, program = load_nvrtc(), ctypes.c_void_p()

    def call(function: str, *arguments: object) -> None:
        if status := getattr(nvrtc, function)(*arguments):
            raise SwizgenError(f"{function} failed with status {status}.")

    def strings(*texts: str) -> object:
        return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))

    def read(what: str) -> bytes:
        call(f"nvrtcGet{what}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        call(f"nvrtcGet{what}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    included = len(headers), strings(*headers.values()), strings(*headers)
    call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), b"kernel.cu", *included)
    try:
        options = f"--gpu-architecture={arch}", *OPTIONS, *more
        failed = nvrtc.nvrtcCompileProgram(program, len(options), strings(*options))
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
        if failed:
            raise SwizgenError(f"NVRTC could not compile for {arch}:\n{log}")
        return [read(form) for form in forms], log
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
