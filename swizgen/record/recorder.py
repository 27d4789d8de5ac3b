"""This module builds the recorder from templates/recorder: a library, and patches for each GPU."""

import ctypes
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from swizgen.arch import ARCHITECTURES
from swizgen.errors import InputError, UnavailableError, missing_extra_error
from swizgen.resources import TEMPLATES
from swizgen.runtime.compiler import get_or_compile, run_nvrtc
from swizgen.runtime.driver import CudaError, check_status, load_driver, query
from swizgen.sass.tools import find_tool, run_tool

SOURCES = TEMPLATES / "recorder"

_SANITIZER = "libsanitizer-public.so"
# Where the API is, in NVIDIA's wheels for each CUDA: its library, and its headers.
_IN_WHEELS = {
    13: [
        ("cu13/compute-sanitizer", "cu13/compute-sanitizer/include"),
        ("cu13/lib", "cu13/include"),
    ],
    12: [("cuda_sanitizer_api/lib", "cuda_sanitizer_api/include")],
}
_HOST_FLAGS = "-std=c++17 -O1 -shared -fPIC -fvisibility=hidden -pthread"


class Gpus(NamedTuple):
    cuda: int  # the latest major version of CUDA that the driver runs
    architectures: frozenset[str]


class SanitizerApi(NamedTuple):
    library: Path
    headers: Path


def find_gpus() -> Gpus:
    """Ask the driver what there is. This creates no context, so it takes no memory on a GPU."""
    if sys.platform != "linux":
        raise UnavailableError("record runs only on Linux. `swizgen trace` needs no GPU.")
    try:
        driver = load_driver()
        check_status(driver.cuInit(0))
    except (OSError, CudaError) as error:
        cause = error if isinstance(error, CudaError) else "NVIDIA's driver is not installed."
        raise UnavailableError(
            f"there is no GPU to record on. {cause}\n`swizgen trace` needs none."
        ) from None
    numbers = set()
    for ordinal in range(query(ctypes.c_int, driver.cuDeviceGetCount).value):
        device = query(ctypes.c_int, driver.cuDeviceGet, ordinal)
        major, minor = (
            query(ctypes.c_int, driver.cuDeviceGetAttribute, attribute, device).value
            for attribute in (75, 76)  # the compute capability, as CUdevice_attribute numbers it
        )
        numbers.add(10 * major + minor)
    if not (names := {f"sm_{each}" for each in numbers if each >= min(ARCHITECTURES)}):
        raise UnavailableError(f"record needs a GPU of sm_{min(ARCHITECTURES)} or later.")
    return Gpus(query(ctypes.c_int, driver.cuDriverGetVersion).value // 1000, frozenset(names))


def install_recorder(folder: Path, gpus: Gpus) -> Path:
    """Put the recorder in a capture's folder, and return the path of its library."""
    library = folder / "recorder.so"
    library.write_bytes(build_library(find_sanitizer_api(gpus.cuda)))
    for arch in gpus.architectures:
        (folder / f"{arch}.patches").write_bytes(build_patches(arch))
    return library


def find_sanitizer_api(cuda: int) -> SanitizerApi:
    """Return the Compute Sanitizer API from a wheel that the driver can run, or else a toolkit."""
    wheels = [place for major, places in _IN_WHEELS.items() if major <= cuda for place in places]
    places = [(root / lib, root / include) for lib, include in wheels for root in _wheel_folders()]
    for toolkit in _toolkit_folders():
        places.append((toolkit / "compute-sanitizer", toolkit / "compute-sanitizer/include"))
    for folder, headers in places:
        if (folder / _SANITIZER).is_file() and (headers / "sanitizer.h").is_file():
            return SanitizerApi(folder / _SANITIZER, headers)
    raise missing_extra_error("NVIDIA's Compute Sanitizer API")


def build_library(api: SanitizerApi) -> bytes:
    compiler = _find_host_compiler()
    flags = [*_HOST_FLAGS.split(), f"-I{api.headers}", f"-I{_find_driver_headers()}"]
    links = [str(api.library), "-Xlinker", f"-rpath={api.library.parent}", "-ldl"]

    def build() -> bytes:
        with TemporaryDirectory(prefix="swizgen-") as name:
            arguments = *flags, str(SOURCES / "recorder.cpp"), *links, "-o", "recorder.so"
            try:
                run_tool(*compiler, *arguments, cwd=Path(name))
            except InputError as error:
                advice = "It needs C++17, as in g++ 8 or later. Set CXX to choose the compiler."
                raise UnavailableError(f"the recorder did not build. {error}\n{advice}") from None
            return Path(name, "recorder.so").read_bytes()

    # A home folder may be shared by machines with different systems.
    system = platform.libc_ver(), api.library.stat().st_size
    identity = repr((_read_sources(), compiler, flags, links, system))
    return get_or_compile(identity, platform.machine(), build)


def build_patches(arch: str) -> bytes:
    sources, options = _read_sources(), ["-Xptxas=--compile-as-tools-patch"]

    def build() -> bytes:
        [cubin], _ = run_nvrtc(sources["patches.cu"], sources, arch, ["CUBIN"], options)
        return cubin

    return get_or_compile(repr((sources, options)), arch, build)


def _read_sources() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted(SOURCES.iterdir())}


def _find_host_compiler() -> list[str]:
    if given := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(given[0]):
            raise UnavailableError(f"CXX is {given[0]!r}, and there is no such compiler.")
        return given
    if found := _first(map(shutil.which, ("c++", "g++", "clang++"))):
        return [found]
    raise UnavailableError(
        "the recorder is built once from source, and there is no C++ compiler.\n"
        "Install g++, as with `apt install g++`, or set CXX."
    )


def _find_driver_headers() -> str:
    folders = [x / each for x in _wheel_folders() for each in ("cu13", "cuda_runtime")]
    headers = (folder / "include" for folder in (*folders, *_toolkit_folders()))
    if found := _first(str(each) for each in headers if (each / "cuda.h").is_file()):
        return found
    raise missing_extra_error("cuda.h")


def _wheel_folders() -> list[Path]:
    package = find_spec("nvidia")
    return [Path(each) for each in package.submodule_search_locations or ()] if package else []


def _toolkit_folders() -> Iterator[Path]:
    if home := os.environ.get("CUDA_HOME"):
        yield Path(home).resolve()
    if nvcc := find_tool("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield Path("/usr/local/cuda")


def _first(found: Iterable[str | None]) -> str | None:
    return next(filter(None, found), None)
