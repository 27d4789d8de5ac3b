"""This module compiles a user's CUDA source or PTX, with nvcc and ptxas or with their libraries."""

import os
import re
import sys
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from swizgen.arch import HOPPER
from swizgen.errors import InputError, SwizgenError, UnavailableError
from swizgen.resources import TEMPLATES
from swizgen.runtime.compiler import (
    assemble,
    compile_debug_ptx,
    compiler_version,
    load_nvrtc,
    run_nvrtc,
)
from swizgen.sass.tools import find_tool, run_tool, shorten_log
from swizgen.source.files import decode_source
from swizgen.text import decode_file
from swizgen.trace.arrays import list_variable_symbols, parse_variables
from swizgen.trace.build import Build, Options, Origin
from swizgen.trace.cache import describe_program, get_or_make
from swizgen.trace.dwarf import read_dwarf
from swizgen.trace.headers import add_pytorch, find_toolkit_headers, list_included, read_sources
from swizgen.trace.lowered import read_lowered
from swizgen.trace.symbols import qualify

_OLDEST_OWN_TARGET = 80  # compilers write an older one by default, for any GPU
_INSTANCE = "swizgen_instance"
_ALIAS = "/swizgen/traced.cu"  # the tools garble a name with quotes, backslashes or accents
_STEM = "swizgen_traced"  # of the copy that nvcc is given, which no header must take for its own
_OPTIONS_FILE = re.compile("-+(optf|options-file)|.*@")
_ENVIRONMENT = "NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN CPATH CPLUS_INCLUDE_PATH INCLUDE"
_STATIC_SHARED = re.compile(
    r"(?m)^((?:(?!\bextern\b(?!\s*\"C\")).)*?)(?:static\s+)?__shared__(?![^;\n]*\bextern\b)"
)
_INT64_CLASH = re.compile(r'error: (?=.*declar).*"(std::)?u?int(64|ptr)_t"')
_USE_NVCC = f"put nvcc {'and cl.exe ' if sys.platform == 'win32' else ''}on PATH"
_HOST_CODE = f"NVRTC takes no host code. Guard it with #ifndef __CUDACC_RTC__, or {_USE_NVCC}."
_NO_HEADERS = "This is NVRTC {0}. The extra cuda{0} brings the CUDA headers that go with it."
_NOT_ASCII = f"NVRTC takes only ASCII in names. Rename it, or {_USE_NVCC}."
# NVRTC has none of these headers. Device code needs little of them but their types.
_STUB_HEADERS = """assert.h cassert cmath cstddef cstdint cstdio cstdlib cuda.h cuda_runtime.h
    device_launch_parameters.h math.h stddef.h stdint.h stdio.h stdlib.h"""

_Made = tuple[Build, Collection[Path] | None]  # with the files that it read, if they are known


def assemble_ptx(ptx: str, arch: str | None) -> Build:
    """Assemble PTX for `arch`, which by default is its own target."""
    target = re.search(r"(?m)^\s*\.target\s+(sm_(\d+)[af]?)", ptx)
    if not target:
        raise InputError("it has no .target line, so it is not PTX.")
    arch = arch or (target[1] if int(target[2]) >= _OLDEST_OWN_TARGET else HOPPER.name)
    if ptxas := find_tool("ptxas"):
        with suppress(InputError):  # it may be older than the PTX
            identity = describe_program(ptxas), ptx, arch
            cubin = get_or_make(identity, lambda: (_run_ptxas(ptxas, ptx, arch), ()))
            return Build(cubin, "ptxas", ptx)
    # The linker orders static arrays in its own way, so the PTX locates them only if there is one.
    is_ordered = sum(each.size is not None for each in parse_variables(ptx)) <= 1
    try:
        return Build(assemble([ptx], arch, ["-lineinfo"]), "nvJitLink", ptx if is_ordered else "")
    except UnavailableError:
        raise
    except SwizgenError as error:
        raise InputError(str(error)) from None


def _run_ptxas(ptxas: str, ptx: str, arch: str) -> bytes:
    with TemporaryDirectory(prefix="swizgen-") as name:
        folder = Path(name)
        (folder / "k.ptx").write_text(ptx, "utf-8")
        run_tool(ptxas, f"-arch={arch}", "-lineinfo", "k.ptx", "-o", "k.cubin", cwd=folder)
        return (folder / "k.cubin").read_bytes()


def compile_source(
    path: Path, content: bytes, options: Options, kernel: str | None, may_use_nvcc: bool = True
) -> Build:
    """Compile a file's content. If `kernel` names a template instance, that is instantiated."""
    text, nvcc = decode_file(content), _find_nvcc() if may_use_nvcc else None
    options = options._replace(includes=[each.resolve() for each in options.includes])
    sources = read_sources(path, text, options.includes)
    # A header may include the file again, and `#pragma once` would not know a copy for it.
    is_once = re.search(rb"(?m)^\W*#\s*pragma\s+once", content) and '"' not in path.name
    body = f'#include "{path.name}"' if is_once else text
    options = add_pytorch(options, "\n".join(sources.values()), has_nvcc=bool(nvcc))
    origin = Origin(decode_source(path, content), options._replace(compile_commands=None))
    options = options._replace(includes=[path.parent, *options.includes])

    def build(instance: str | None) -> Build:
        built = _build_cached(path, body, options, nvcc, instance)
        return replace(built, sources=sources, origin=origin)

    if not (kernel and "<" in kernel and ".*" not in kernel):
        return build(None)
    try:  # the file itself may never instantiate it
        return build(qualify(kernel, text))
    except InputError as error:  # it is not C++ as it stands, but may still name a kernel
        return replace(build(None), instantiation_error=str(error))


def _build_cached(
    path: Path, body: str, options: Options, nvcc: str | None, instance: str | None
) -> Build:
    lines = [f"#define {macro} {value}" for macro, value in (options.defines or {}).items()]
    lines += [f'#include "{each.as_posix()}"' for each in options.headers]
    lines += [f'#line 1 "{_ALIAS}"', body, ""]
    if instance:
        lines.append(f'#line 1 "--kernel"\n__device__ auto {_INSTANCE} = &{instance};\n')
    source, options = "\n".join(lines), options._replace(arch=options.arch or HOPPER.name)

    def make() -> tuple[bytes, Collection[Path] | None]:
        run = partial(_run_nvcc, nvcc) if nvcc else _run_nvrtc
        build, files = run(source, options, {_ALIAS: str(path)})
        found = re.search(rf"{_INSTANCE}\S* = ([\w$]+)", build.ptx)
        if files is not None and not any(map(_OPTIONS_FILE.match, options.flags)):
            files = {*files, *filter(Path.is_file, [path])}
        else:
            files = None
        return replace(build, instance=found[1] if found else None).serialize(), files

    compiler = describe_program(nvcc or load_nvrtc()._name)
    environment = [*map(os.environ.get, _ENVIRONMENT.split())]
    identity = compiler, environment, path, source, options
    return Build.deserialize(get_or_make(identity, make, options.includes))


def _resolve_aliases(aliases: Mapping[str, str], text: str) -> str:
    for alias, path in aliases.items():
        text = text.replace(alias, path)
    return text


def restore_path(aliases: Mapping[str, str], listed: str) -> str:
    """Return a file's path from a listing, where on Windows its backslashes are still escaped."""
    if sys.platform == "win32":
        return str(Path(_resolve_aliases(aliases, listed.replace("\\\\", "\\"))))
    return _resolve_aliases(aliases, listed)


def _find_nvcc() -> str | None:
    """Return nvcc if it can run. On Windows it needs cl.exe, which is seldom on PATH."""
    return find_tool("nvcc") if sys.platform != "win32" or find_tool("cl") else None


def _include_flags(includes: Collection[Path], folder: Path) -> tuple[list[str], dict[str, str]]:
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


def _run_nvcc(nvcc: str, source: str, options: Options, aliases: dict[str, str]) -> _Made:
    with TemporaryDirectory(prefix="swizgen-") as name:
        stem = (folder := Path(name)) / _STEM
        stem.with_suffix(".cu").write_text(source, "utf-8", "surrogateescape")
        includes, links = _include_flags(options.includes, folder)
        aliases |= links
        flags = f"-arch={options.arch}", *includes, "-lineinfo", *options.flags, "-cubin", "--keep"
        try:
            run_tool(nvcc, *flags, f"{_STEM}.cu", "-o", "k.cubin", cwd=folder)
        except InputError as error:
            raise InputError(_resolve_aliases(aliases, str(error))) from None
        if not ((folder / "k.cubin").exists() and stem.with_suffix(".ptx").exists()):
            raise InputError("with these flags, nvcc writes no cubin.")
        kept = map(stem.with_suffix, (".ptx", ".cudafe1.gpu", ".cpp1.ii"))
        ptx, lowered, preprocessed = (
            each.read_text("utf-8", "surrogateescape") if each.exists() else "" for each in kept
        )
        cubin = (folder / "k.cubin").read_bytes()
    build = Build(cubin, "nvcc", ptx, read_lowered(lowered), aliases)
    marked = set(re.findall(r'(?m)^(?:# \d+ "(.*)" 1|#line 1 "(.*)")', preprocessed))
    files = {restore_path(aliases, "".join(each)) for each in marked}
    return build, [Path(each) for each in files if each[0] != "<"] if files else None


def _run_nvrtc(source: str, options: Options, aliases: dict[str, str]) -> _Made:
    """Compile with int64_t as Linux declares it, or if that clashes, as libcu++ does for NVRTC."""
    try:
        return _run_nvrtc_once(source, options, aliases)
    except InputError as error:
        if not _INT64_CLASH.search(str(error)):
            raise
    flags = [*options.flags, "-DSWIZGEN_INT64=long long"]
    return _run_nvrtc_once(source, options._replace(flags=flags), aliases)


def _run_nvrtc_once(source: str, options: Options, aliases: dict[str, str]) -> _Made:
    stub, arch = (TEMPLATES / "cuda" / "stand_in.h").read_text("utf-8"), str(options.arch)
    headers = dict.fromkeys(_STUB_HEADERS.split(), stub)
    # NVRTC looks first in the working folder for what its main source includes, where a header
    # would hide the one beside the file. So the source is given as a header, and that folder last.
    main, includes = f'#include "{_ALIAS}"\n', [*options.includes, *find_toolkit_headers()]
    flags = [*(f"-I{each}" for each in includes), "-default-device", *options.flags, "-I."]
    with ThreadPoolExecutor(1) as pool:
        # Types come from the DWARF of a second build, with -G. That omits a function's shared
        # variables, so it is given them as locals.
        with_locals = headers | {_ALIAS: _STATIC_SHARED.sub(r"\1", source)}
        debug_build = pool.submit(compile_debug_ptx, main, with_locals, arch, flags)
        try:
            (cubin, output), _ = run_nvrtc(
                main, headers | {_ALIAS: source}, arch, ["CUBIN", "PTX"], ["-lineinfo", *flags]
            )
        except UnavailableError:
            raise
        except SwizgenError as error:
            raise InputError(_resolve_aliases(aliases, _explain_nvrtc(str(error)))) from None
        debug_ptx = ""
        with suppress(SwizgenError):  # some code compiles only when it is optimised
            debug_ptx = debug_build.result()
    ptx = output.decode(errors="replace").rstrip("\0")
    declarations = read_dwarf(debug_ptx, list_variable_symbols(ptx))
    adds_files = any(re.match("-I|-+(pre-)?include", each) for each in options.flags)
    files = None if adds_files else list_included(source, options.includes)
    return Build(cubin, "NVRTC", ptx, declarations, aliases), files


def _explain_nvrtc(whole_log: str) -> str:
    log = shorten_log(whole_log)
    advice = _NOT_ASCII if re.search(r"unrecognized token\n.*[^\0-\x7f]", log) else _HOST_CODE
    if re.search(r'open source file "((crt|cub|cuda|nv|thrust)/|cuda_[bf]|mma\.h)', log):
        advice = _NO_HEADERS.format(compiler_version()[0])
    return log if advice == _HOST_CODE and _find_nvcc() else f"{log}\n{advice}"
