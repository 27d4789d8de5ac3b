"""From a user's file to a cubin."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from swizgen.arch import HOPPER
from swizgen.errors import InputError, SwizgenError, UnavailableError
from swizgen.resources import TEMPLATES
from swizgen.runtime.compiler import assemble, compile_ptx, run_nvrtc
from swizgen.text import decode_file
from swizgen.tracer.names import qualified
from swizgen.tracer.tools import abridged, find_tool, output_of, packaged

_OTHER_FILES = {
    ".toml": "For a description, use `swizgen analyze`.",
    ".py": 'For a Triton kernel, save the .asm["ptx"] of what its launch returns.',
}
_WANTED = "swizgen_wanted"
_ALIAS = "/swizgen/traced.cu"  # the tools garble a name with quotes, backslashes or accents
_STATIC_SHARED = re.compile(
    r"(?m)^((?:(?!\bextern\b).)*?)(?:static\s+)?__shared__(?![^;\n]*\bextern\b)"
)
_HOST_CODE = "NVRTC takes no host code. Put nvcc on the path, or that under #ifndef __CUDACC_RTC__."
_NOT_ASCII = "NVRTC takes only ASCII in names. Rename it, or put nvcc on the path."

# NVRTC has none of these. Device code needs little of them but their types.
_STOOD_IN = "assert.h cassert cmath cstddef cstdint cstdio cstdlib cuda.h cuda_runtime.h math.h"
_STOOD_IN += " device_launch_parameters.h stddef.h stdint.h stdio.h stdlib.h"


@dataclass(frozen=True)
class Options:
    arch: str | None = None  # by default Hopper, or for PTX its own target
    includes: Sequence[Path] = ()
    defines: Mapping[str, str] | None = None
    flags: Sequence[str] = ()


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    compiler: str | None = None
    ptx: str = ""  # that ptxas was given
    debug_ptx: str = ""  # of a second build, for its names and types
    aliases: Mapping[str, str] = field(default_factory=dict)  # paths as the compiler knew them
    instance: str | None = None  # the symbol of the template that was asked for
    not_instantiated: str | None = None  # or why there is none
    sources: Mapping[str, str] = field(default_factory=dict)  # the file and its headers, by path

    @property
    def source(self) -> str:
        return "\n".join(self.sources.values())


def compiled(path: Path, options: Options, kernel: str | None) -> Compiled:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if hint := _OTHER_FILES.get(path.suffix.lower()):
        raise InputError(f"trace takes a .cu, .ptx or .cubin file. {hint}")
    if content.startswith(b"\x7fELF") or path.suffix.lower() == ".cubin":
        return Compiled(content)
    with TemporaryDirectory(prefix="swizgen-") as name:
        folder, text = Path(name), decode_file(content)
        if path.suffix.lower() == ".ptx":
            return _from_ptx(text, options.arch, folder)
        build = partial(_from_source, path.resolve(), text, options, folder)
        if not (kernel and "<" in kernel):
            return build(None)
        try:  # the file itself may never instantiate it
            return build(qualified(kernel, text))
        except InputError as error:  # it is not C++ as it stands, but may still name a kernel
            return replace(build(None), not_instantiated=str(error))


def unaliased(text: str, aliases: Mapping[str, str]) -> str:
    for alias, path in aliases.items():
        text = text.replace(alias, path)
    return text


def _from_ptx(ptx: str, arch: str | None, folder: Path) -> Compiled:
    target = re.search(r"(?m)^\s*\.target\s+(sm_\d+[af]?)", ptx)
    if not target:
        raise InputError("it has no .target line, so it is not PTX.")
    arch = arch or (target[1] if int(target[1][3:].rstrip("af")) >= 80 else HOPPER.name)
    (folder / "k.ptx").write_text(ptx, "utf-8")
    if ptxas := find_tool("ptxas"):
        with suppress(InputError):  # it may be older than the PTX
            output_of(ptxas, f"-arch={arch}", "-lineinfo", "k.ptx", "-o", "k.cubin", cwd=folder)
            return Compiled((folder / "k.cubin").read_bytes(), "ptxas", ptx)
    try:
        return Compiled(assemble([ptx], arch, ["-lineinfo"]), "nvJitLink")
    except UnavailableError:
        raise
    except SwizgenError as error:
        raise InputError(str(error)) from None


def _from_source(
    path: Path, text: str, options: Options, folder: Path, template: str | None
) -> Compiled:
    lines = [f"#define {macro} {value}" for macro, value in (options.defines or {}).items()]
    lines += [f'#line 1 "{_ALIAS}"', text, ""]
    lines += [f'#line 1 "--kernel"\n__device__ auto {_WANTED} = &{template};\n'] if template else []
    source, arch = "\n".join(lines), options.arch or HOPPER.name
    includes = [each.resolve() for each in (path.parent, *options.includes)]
    links, nvcc = {}, find_tool("nvcc")
    aliases = {_ALIAS: str(path)}
    if nvcc:  # it passes names through a shell, so it is given only plain ones
        folder = Path(mkdtemp(dir=folder))
        (folder / "k.cu").write_text(source, "utf-8", "surrogateescape")
        links = {str(folder / f"include{k}"): str(each) for k, each in enumerate(includes)}
        for link, target in links.items():
            Path(link).symlink_to(target)
        aliases |= {f"{link}/": f"{target}/" for link, target in links.items()}

    def build(debug: bool) -> tuple[bytes, str]:
        flags = ["-G" if debug else "-lineinfo", *options.flags]
        try:
            if nvcc:
                return _by_nvcc(nvcc, arch, flags, [*links], folder, debug)
            return _by_nvrtc(source, arch, flags, includes, debug)
        except InputError as error:
            raise InputError(unaliased(str(error), aliases)) from None

    with ThreadPoolExecutor(1) as pool:
        debugging, debug_ptx = pool.submit(build, True), ""
        cubin, ptx = build(False)
        with suppress(InputError):  # some code compiles only when it is optimised
            _, debug_ptx = debugging.result()
    found = re.search(rf"{_WANTED}\S* = ([\w$]+)", ptx)
    return Compiled(
        cubin,
        "nvcc" if nvcc else "NVRTC",
        ptx,
        debug_ptx,
        aliases,
        found and found[1],
        sources=_with_headers(path, text, includes),
    )


def _with_headers(path: Path, text: str, folders: list[Path]) -> dict[str, str]:
    """The texts of a file, and of what it includes from beside it or from `folders`."""
    texts, waiting = {str(path): text}, [path]
    for file in waiting:
        for name in re.findall(r'(?m)^\s*#\s*include\s*"([^"\n]+)"', texts[str(file)]):
            with suppress(OSError, ValueError, StopIteration):
                header = next(x for f in (file.parent, *folders) if (x := f / name).is_file())
                if str(header := header.resolve()) not in texts:
                    texts[str(header)] = decode_file(header.read_bytes())
                    waiting.append(header)
    return texts


def _by_nvcc(
    nvcc: str, arch: str, flags: list[str], links: list[str], folder: Path, debug: bool
) -> tuple[bytes, str]:
    """The first link is to the file's own folder, which only a quoted name is looked for in."""
    own, *others = links
    command = [nvcc, f"-arch={arch}", f"-Xcompiler=-iquote,{own}", *(f"-I{x}" for x in others)]
    outputs = ["-ptx", "-o", "debug.ptx"] if debug else ["-cubin", "--keep", "-o", "k.cubin"]
    output_of(*command, *flags, "k.cu", *outputs, cwd=folder)
    if not (folder / outputs[-1]).exists():
        raise InputError(f"with these flags, nvcc writes no {outputs[0][1:]}.")
    if debug:
        return b"", decode_file((folder / "debug.ptx").read_bytes())
    return (folder / "k.cubin").read_bytes(), decode_file((folder / "k.ptx").read_bytes())


def _by_nvrtc(
    source: str, arch: str, flags: list[str], includes: list[Path], debug: bool
) -> tuple[bytes, str]:
    folders = [*includes, *packaged("include"), *packaged("include/cccl")]
    stand_in = (TEMPLATES / "cuda" / "stand_in.h").read_text("utf-8")
    headers = dict.fromkeys(_STOOD_IN.split(), stand_in)
    options = [*(f"-I{each}" for each in folders), "-default-device", *flags]
    try:
        if debug:
            # NVRTC describes no shared variable inside a function, so they are made plain ones.
            source = _STATIC_SHARED.sub(r"\1", source)
            return b"", compile_ptx(source, headers, arch, options)
        (cubin, ptx), _ = run_nvrtc(source, headers, arch, ["CUBIN", "PTX"], options)
    except UnavailableError:
        raise
    except SwizgenError as error:
        log = abridged(str(error))
        advice = _NOT_ASCII if re.search(r"unrecognized token\n.*[^\0-\x7f]", log) else _HOST_CODE
        raise InputError(f"{log}\n{advice}") from None
    return cubin, decode_file(ptx).rstrip("\0")
