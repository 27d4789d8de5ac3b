"""This module finds the headers that a file includes: its own, the toolkit's and PyTorch's."""

import re
import sysconfig
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from swizgen.errors import InputError, UnavailableError
from swizgen.runtime.compiler import load_nvrtc
from swizgen.text import decode_file
from swizgen.trace.build import Options

_INCLUDE = re.compile(r'(?m)^\s*#\s*include\s*(?:"([^"\n]+)"|<([^>\n]+)>|\w)')
_PYTORCH_INCLUDE = re.compile(r'(?m)^\s*#\s*include\s*[<"]((?:torch|ATen|c10)/[\w/.]+)')
# torch.utils.cpp_extension gives nvcc these. The last is for a PyTorch that has no CUDA.
_PYTORCH_FLAGS = """--expt-relaxed-constexpr -D__CUDA_NO_HALF_OPERATORS__
    -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__
    -DTORCH_API_INCLUDE_EXTENSION_H -DTORCH_EXTENSION_NAME=traced
    -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"""
# Each library as cuda-pathfinder names it, and its folder in the wheels of CUDA 12.
_TOOLKIT_LIBRARIES = {
    "cudart": "cuda_runtime",
    "nvcc": "cuda_nvcc",
    "cccl": "cuda_cccl",
    "curand": "curand",
}


def read_sources(path: Path, text: str, folders: Sequence[Path]) -> dict[str, str]:
    """Return the text of a file, and of the headers that it includes in quotes."""
    texts, worklist = {str(path): text}, [path]
    for file in worklist:
        for name, _ in _INCLUDE.findall(texts[str(file)]):
            for header in _find_files(name, [file.parent, path.parent, *folders])[:1]:
                if str(header) not in texts:
                    with suppress(OSError):
                        texts[str(header)] = decode_file(header.read_bytes())
                        worklist.append(header)
    return texts


def list_included(source: str, folders: Sequence[Path]) -> set[Path] | None:
    """Return every file in `folders` that it might include, or None if a macro names one."""
    found, worklist = set[Path](), [(folders[0], source)]
    for folder, text in worklist:
        for name in map("".join, _INCLUDE.findall(text)):
            if not name:
                return None
            new = set(_find_files(name, [folder, *folders])) - found
            worklist += [(each.parent, each.read_text("latin-1")) for each in new]
            found |= new
    return found


def _find_files(name: str, folders: Iterable[Path]) -> list[Path]:
    with suppress(OSError, ValueError):
        return [path.resolve() for each in folders if (path := each / name).is_file()]
    return []


def add_pytorch(options: Options, source: str, has_nvcc: bool) -> Options:
    """Add the folders and flags of an extension's build, if the source needs and lacks them."""
    wanted = _PYTORCH_INCLUDE.search(source)
    if not wanted or _find_files(wanted[1], options.includes):
        return options
    if not has_nvcc:
        raise InputError(f"it includes {wanted[1]}, which only nvcc can compile. Put that on PATH.")
    spec = find_spec("torch")  # which is not imported, since that takes seconds
    if not (spec and spec.origin):
        raise UnavailableError(
            f"the file includes {wanted[1]}, and PyTorch is not installed.\n"
            "Install it, or give the folders of its headers by -I."
        )
    root = Path(spec.origin).resolve().with_name("include")
    folders = [root, root / "torch/csrc/api/include", Path(sysconfig.get_path("include"))]
    flags = _PYTORCH_FLAGS.split()
    if not any(re.match("--?std", each) for each in options.flags):
        needed = re.search(r"__cplusplus < 20(\d\d)", (root / "ATen/ATen.h").read_text("utf-8"))
        flags.append(f"-std=c++{needed[1] if needed else 17}")
    includes = [*options.includes, *filter(Path.is_dir, folders)]
    return options._replace(includes=includes, flags=[*flags, *options.flags])


def find_toolkit_headers() -> list[Path]:
    """Return the folders of headers that go with this process's NVRTC."""
    package = Path(load_nvrtc()._name).parent.parent
    from cuda.pathfinder import find_nvidia_header_directory  # `load_nvrtc` says if it is missing

    found = [Path(x) for x in map(find_nvidia_header_directory, _TOOLKIT_LIBRARIES) if x]
    if package.name != "cuda_nvrtc":
        return found
    # This is CUDA 12's wheel, and cuda-pathfinder prefers the headers in the wheels of CUDA 13.
    beside = [package.with_name(each) / "include" for each in _TOOLKIT_LIBRARIES.values()]
    return beside + [each for each in found if "cu13" not in each.parts]
