"""This is the front end: it compiles a user's file, and loads its kernels for the emulator."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from swizgen.arch import HOPPER, TRACED
from swizgen.errors import InputError, SwizgenError, UnavailableError
from swizgen.resources import TEMPLATES
from swizgen.runtime.compiler import assemble, compile_ptx, compiler_version, load_nvrtc, run_nvrtc
from swizgen.sass.binary import Cubin, read_cubin
from swizgen.sass.tools import find_tool, run_tool, shorten_log, start_disassembly
from swizgen.text import decode_file
from swizgen.trace.arrays import list_variable_symbols
from swizgen.trace.build import Build
from swizgen.trace.declarations import read_declarations
from swizgen.trace.kernel import Kernel, decode_kernel
from swizgen.trace.linking import is_relocatable, link_cubin, read_shared_addresses
from swizgen.trace.symbols import find_entry, qualify

_SMALL_CUBIN_BYTES = 2**19  # disassembling all of it takes little longer than starting nvdisasm
_OTHER_FILES = {
    ".toml": "For a description, use `swizgen analyze`.",
    ".py": 'For a Triton kernel, save the .asm["ptx"] of what its launch returns.',
}
_OLDEST_OWN_TARGET = 80  # compilers write an older one by default, for any GPU
_INSTANCE = "swizgen_instance"
_ALIAS = "/swizgen/traced.cu"  # the tools garble a name with quotes, backslashes or accents
_STATIC_SHARED = re.compile(
    r"(?m)^((?:(?!\bextern\b).)*?)(?:static\s+)?__shared__(?![^;\n]*\bextern\b)"
)
_USE_NVCC = f"put nvcc {'and cl.exe ' if sys.platform == 'win32' else ''}on PATH"
_HOST_CODE = f"NVRTC takes no host code. Guard it with #ifndef __CUDACC_RTC__, or {_USE_NVCC}."
_NO_HEADERS = "This is NVRTC {0}. The extra cuda{0} brings the CUDA headers that go with it."
_NOT_ASCII = f"NVRTC takes only ASCII in names. Rename it, or {_USE_NVCC}."
# Each library as cuda-pathfinder names it, and its folder in the wheels of CUDA 12.
_HEADER_LIBRARIES = {
    "cudart": "cuda_runtime",
    "nvcc": "cuda_nvcc",
    "cccl": "cuda_cccl",
    "curand": "curand",
}
# NVRTC has none of these headers. Device code needs little of them but their types.
_STUB_HEADERS = """assert.h cassert cmath cstddef cstdint cstdio cstdlib cuda.h cuda_runtime.h
    device_launch_parameters.h math.h stddef.h stdint.h stdio.h stdlib.h"""


class Options(NamedTuple):
    arch: str | None = None  # by default Hopper, or for PTX its own target
    includes: Sequence[Path] = ()
    defines: Mapping[str, str] | None = None
    flags: Sequence[str] = ()
    compile_commands: Path | None = None  # the file, or the folder that has it


@dataclass(frozen=True)
class Program:
    build: Build
    cubin: Cubin
    listing: Future[str] | None  # of all its kernels, if it is small
    addresses: Mapping[str, int]  # of its shared variables, if it had to be linked

    @property
    def symbols(self) -> tuple[str, ...]:
        """These are the mangled names of all its kernels."""
        return tuple(each.symbol for each in self.cubin.entries)

    def load_kernel(self, name: str | None) -> Kernel:
        build, cubin = self.build, self.cubin
        try:
            entry = find_entry(cubin.entries, build.instance or name, build.source)
        except InputError as error:
            messages = filter(None, [str(error), build.instantiation_error])
            raise InputError("\n".join(messages)) from None
        symbols = list_variable_symbols(build.ptx)
        declarations = build.declarations or read_declarations(
            build.debug_ptx, entry.symbol, symbols
        )
        declarations = declarations._replace(addresses=self.addresses)
        rename_file = partial(_restore_path, build.aliases)
        return decode_kernel(build, cubin, entry, declarations, self._disassemble, rename_file)

    def _disassemble(self, symbol: str) -> str:
        cubin = self.cubin
        return (self.listing or start_disassembly(cubin.content, cubin.functions[symbol])).result()


def load_program(path: Path, options: Options, kernel: str | None = None) -> Program:
    """Compile or read a file. If `kernel` names a template instance, that is instantiated."""
    return open_build(_compile_file(path, options, kernel))


def open_build(build: Build) -> Program:
    addresses = {}
    if is_relocatable(build.cubin):
        build = replace(build, cubin=link_cubin(build.cubin))
        addresses = read_shared_addresses(build.cubin)
    # nvdisasm is slow to start, so it runs while the ELF and DWARF are read.
    listing = start_disassembly(build.cubin) if len(build.cubin) < _SMALL_CUBIN_BYTES else None
    cubin = read_cubin(build.cubin)
    if cubin.arch not in TRACED:
        traced = f"sm_{TRACED[0]} to sm_{TRACED[-1]}"
        raise InputError(f"it is for sm_{cubin.arch}, and only {traced} can be traced.")
    return Program(build, cubin, listing, addresses)


def _compile_file(path: Path, options: Options, kernel: str | None) -> Build:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if hint := _OTHER_FILES.get(path.suffix.lower()):
        raise InputError(f"trace takes a .cu, .ptx or .cubin file. {hint}")
    if content.startswith(b"\x7fELF") or path.suffix.lower() == ".cubin":
        return Build(content)
    text = decode_file(content)
    if path.suffix.lower() == ".ptx":
        return assemble_ptx(text, options.arch)
    with TemporaryDirectory(prefix="swizgen-") as name:
        build = partial(_compile_source, path.resolve(), text, options, Path(name))
        if not (kernel and "<" in kernel):
            return build(None)
        try:  # the file itself may never instantiate it
            return build(qualify(kernel, text))
        except InputError as error:  # it is not C++ as it stands, but may still name a kernel
            return replace(build(None), instantiation_error=str(error))


def _resolve_aliases(aliases: Mapping[str, str], text: str) -> str:
    for alias, path in aliases.items():
        text = text.replace(alias, path)
    return text


def _restore_path(aliases: Mapping[str, str], listed: str) -> str:
    """Return a file's path from a listing, where on Windows its backslashes are still escaped."""
    if sys.platform == "win32":
        return str(Path(_resolve_aliases(aliases, listed.replace("\\\\", "\\"))))
    return _resolve_aliases(aliases, listed)


def assemble_ptx(ptx: str, arch: str | None) -> Build:
    """Assemble PTX for `arch`, which by default is its own target."""
    target = re.search(r"(?m)^\s*\.target\s+(sm_(\d+)[af]?)", ptx)
    if not target:
        raise InputError("it has no .target line, so it is not PTX.")
    arch = arch or (target[1] if int(target[2]) >= _OLDEST_OWN_TARGET else HOPPER.name)
    if ptxas := find_tool("ptxas"):
        # It may be older than the PTX.
        with suppress(InputError), TemporaryDirectory(prefix="swizgen-") as name:
            ((folder := Path(name)) / "k.ptx").write_text(ptx, "utf-8")
            run_tool(ptxas, f"-arch={arch}", "-lineinfo", "k.ptx", "-o", "k.cubin", cwd=folder)
            return Build((folder / "k.cubin").read_bytes(), "ptxas", ptx)
    try:
        return Build(assemble([ptx], arch, ["-lineinfo"]), "nvJitLink")
    except UnavailableError:
        raise
    except SwizgenError as error:
        raise InputError(str(error)) from None


def _compile_source(
    path: Path, text: str, options: Options, folder: Path, instance: str | None
) -> Build:
    lines = [f"#define {macro} {value}" for macro, value in (options.defines or {}).items()]
    lines += [f'#line 1 "{_ALIAS}"', text, ""]
    if instance:
        lines.append(f'#line 1 "--kernel"\n__device__ auto {_INSTANCE} = &{instance};\n')
    source, arch = "\n".join(lines), options.arch or HOPPER.name
    includes = [each.resolve() for each in (path.parent, *options.includes)]
    aliases = {_ALIAS: str(path)}
    run: Callable[[list[str], bool], tuple[bytes, str]]
    if nvcc := _find_nvcc():
        folder = Path(mkdtemp(dir=folder))
        (folder / "k.cu").write_text(source, "utf-8", "surrogateescape")
        include_flags, links = _include_flags(includes, folder)
        aliases |= links
        run = partial(_run_nvcc, nvcc, arch, include_flags, folder)
    else:
        run = partial(_run_nvrtc, source, arch, [*includes, *_find_toolkit_headers()])
    with ThreadPoolExecutor(1) as pool:
        debug_build, debug_ptx = pool.submit(run, ["-G", *options.flags], True), ""
        try:
            cubin, ptx = run(["-lineinfo", *options.flags], False)
        except InputError as error:
            raise InputError(_resolve_aliases(aliases, str(error))) from None
        with suppress(InputError):  # some code compiles only when it is optimised
            _, debug_ptx = debug_build.result()
    found, sources = (
        re.search(rf"{_INSTANCE}\S* = ([\w$]+)", ptx),
        _read_sources(path, text, includes),
    )
    compiler, symbol = "nvcc" if nvcc else "NVRTC", found[1] if found else None
    return Build(cubin, compiler, ptx, debug_ptx, aliases, symbol, sources=sources)


def _read_sources(path: Path, text: str, folders: list[Path]) -> dict[str, str]:
    """Return the text of a file, and of the headers that it includes from its own or `folders`."""
    texts, worklist = {str(path): text}, [path]
    for file in worklist:
        for name in re.findall(r'(?m)^\s*#\s*include\s*"([^"\n]+)"', texts[str(file)]):
            with suppress(OSError, ValueError, StopIteration):
                header = next(x for f in (file.parent, *folders) if (x := f / name).is_file())
                if str(header := header.resolve()) not in texts:
                    texts[str(header)] = decode_file(header.read_bytes())
                    worklist.append(header)
    return texts


def _find_nvcc() -> str | None:
    """On Windows the toolkit puts nvcc on PATH, but it needs cl.exe, which seldom is."""
    return find_tool("nvcc") if sys.platform != "win32" or find_tool("cl") else None


def _include_flags(includes: list[Path], folder: Path) -> tuple[list[str], dict[str, str]]:
    """Return nvcc's flags for the file's own folder and the others, and the aliases that they use.

    nvcc passes names through a shell, so it gets links in `folder` that have plain names. Windows
    lets few users make links, but allows no quotes in a name. MSVC has no -iquote.
    """
    if sys.platform == "win32":
        names = (each.as_posix() for each in includes)
        return [f'-I"{name}"' if "," in name else f"-I{name}" for name in names], {}
    links = {folder / f"include{k}": target for k, target in enumerate(includes)}
    for link, target in links.items():
        link.symlink_to(target)
    own, *others = links
    flags = [f"-Xcompiler=-iquote,{own}", *(f"-I{each}" for each in others)]
    return flags, {f"{link}/": f"{target}/" for link, target in links.items()}


def _run_nvcc(
    nvcc: str, arch: str, include_flags: list[str], folder: Path, flags: list[str], debug: bool
) -> tuple[bytes, str]:
    """Return a cubin and its PTX."""
    command = [nvcc, f"-arch={arch}", *include_flags]
    outputs = ["-ptx", "-o", "debug.ptx"] if debug else ["-cubin", "--keep", "-o", "k.cubin"]
    run_tool(*command, *flags, "k.cu", *outputs, cwd=folder)
    if not (folder / outputs[-1]).exists():
        raise InputError(f"with these flags, nvcc writes no {outputs[0][1:]}.")
    ptx = (folder / ("debug.ptx" if debug else "k.ptx")).read_text("utf-8", "replace")
    return b"" if debug else (folder / "k.cubin").read_bytes(), ptx


def _find_toolkit_headers() -> list[Path]:
    """Return the folders of headers that go with this process's NVRTC."""
    package = Path(load_nvrtc()._name).parent.parent
    from cuda.pathfinder import find_nvidia_header_directory  # `load_nvrtc` says if it is missing

    found = [Path(x) for x in map(find_nvidia_header_directory, _HEADER_LIBRARIES) if x]
    if package.name != "cuda_nvrtc":
        return found
    # This is CUDA 12's wheel, and cuda-pathfinder prefers the headers in the wheels of CUDA 13.
    beside = [package.with_name(each) / "include" for each in _HEADER_LIBRARIES.values()]
    return beside + [each for each in found if "cu13" not in each.parts]


def _run_nvrtc(
    source: str, arch: str, includes: list[Path], flags: list[str], debug: bool
) -> tuple[bytes, str]:
    stub = (TEMPLATES / "cuda" / "stand_in.h").read_text("utf-8")
    headers = dict.fromkeys(_STUB_HEADERS.split(), stub)
    options = [*(f"-I{each}" for each in includes), "-default-device", *flags]
    try:
        if debug:  # NVRTC describes no shared variable inside a function, so they become locals
            return b"", compile_ptx(_STATIC_SHARED.sub(r"\1", source), headers, arch, options)
        (cubin, ptx), _ = run_nvrtc(source, headers, arch, ["CUBIN", "PTX"], options)
    except UnavailableError:
        raise
    except SwizgenError as error:
        log = shorten_log(str(error))
        advice = _NOT_ASCII if re.search(r"unrecognized token\n.*[^\0-\x7f]", log) else _HOST_CODE
        if re.search(r'open source file "((crt|cub|cuda|nv|thrust)/|cuda_[bf]|mma\.h)', log):
            advice = _NO_HEADERS.format(compiler_version()[0])
        raise InputError(f"{log}\n{advice}") from None
    return cubin, ptx.decode(errors="replace").rstrip("\0")
