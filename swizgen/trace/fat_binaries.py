"""This module finds the kernels in an object file, a library, an executable or a fat binary."""

import mmap
import re
import shutil
import struct
import weakref
from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import mkdtemp

from swizgen.arch import ARCHITECTURES, HOPPER, TRACED, parse_arch
from swizgen.errors import InputError
from swizgen.sass.binary import is_cubin
from swizgen.sass.tools import find_tool, require_tool, run_tool
from swizgen.text import join_words
from swizgen.trace.build import Build
from swizgen.trace.cache import describe_program, get_or_make
from swizgen.trace.compiling import assemble_ptx
from swizgen.trace.linking import is_relocatable, name_target

_CONTAINER = b"\x50\xed\x55\xba\x01\x00\x10\x00"  # and then the size of what follows this header
_MAGIC = b"\x7fELF", b"!<arch>\n", b"MZ", b"\x64\x86", _CONTAINER[:4]
_SUFFIXES = ".o", ".obj", ".a", ".lib", ".so", ".dll", ".pyd", ".exe", ".fatbin"
_LISTED = re.compile(r"(?m)^(?:ELF|PTX) file +\d+: (.*)")
_TARGET = re.compile(r"\.sm_(\d+)([af]?)\.(cubin|ptx)$")
_CUBIN_KERNEL = re.compile(rb"\.nv\.constant0\.([^\0]+)\0")  # only kernels have that section
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]+)")


def is_fat_binary(path: Path, start: bytes) -> bool:
    """Return whether a file that is not a cubin may hold some, from its name and first bytes."""
    return path.suffix.lower() in _SUFFIXES or (start.startswith(_MAGIC) and b"\0" in start)


class FatBinary:
    """A fat binary is unpacked only if the cache lacks a result, since a large one is slow."""

    def __init__(self, path: Path, arch: str | None) -> None:
        self._unpack = cache(partial(_Modules, path, arch))
        files = str(path.resolve()), require_tool("cuobjdump"), find_tool("ptxas")
        self._identity = [describe_program(each) for each in files if each], arch

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        text = get_or_make(self._identity, lambda: ("\0".join(self._unpack().symbols).encode(), ()))
        return tuple(text.decode().split("\0"))

    def load(self, symbol: str) -> Build:
        def make() -> tuple[bytes, tuple[()]]:
            return self._unpack().load(symbol).serialize(), ()

        return Build.deserialize(get_or_make((self._identity, symbol), make))


class _Modules:
    """These are the modules that one architecture would load, unpacked by cuobjdump."""

    def __init__(self, path: Path, arch: str | None) -> None:
        folder, self._cuobjdump = Path(mkdtemp(prefix="swizgen-")), require_tool("cuobjdump")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        names = self._list_modules(path := path.resolve())
        targets = {found.groups() for found in map(_TARGET.search, names) if found}
        # Modules take the names of their source files, and those that share one would overwrite.
        parts = [path] if len(set(names)) == len(names) else _split_containers(path, folder)
        self._modules: dict[str, list[Path]] = defaultdict(list)
        for tried in [arch] if arch else _rank_architectures(targets):
            self._arch, self._number = tried, parse_arch(tried).number
            usable = [each for each in targets if _can_run(each, self._number)]
            for part in parts:
                self._extract(part, usable, Path(mkdtemp(dir=folder)))
            if self._modules:  # a linker adds modules that have no kernel
                return
        has = join_words(f"sm_{x}" for x in sorted({int(each[0]) for each in targets}))
        gpu = arch or f"sm_{TRACED[0]} to sm_{TRACED[-1]}"
        raise InputError(f"it has no kernel that runs on {gpu}. Its modules are for {has}.")

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(self._modules)

    def load(self, symbol: str) -> Build:
        """Return the module that the driver would: the newest cubin, or else the newest PTX."""
        modules = sorted(self._modules[symbol], key=_read_target, reverse=True)
        _, number = _read_target(modules[0])
        newest = [x for x in modules if _read_target(x)[1] == number]
        ptx = [each.read_text("utf-8", "replace") for each in newest if each.suffix == ".ptx"]
        cubins = [each.read_bytes() for each in newest if each.suffix == ".cubin"]
        if not all(map(is_cubin, cubins)):
            raise InputError("the module that has this kernel is damaged.")
        cubins.sort(key=is_relocatable)
        if not cubins:
            note = f"It has only PTX for {self._arch}, which the driver may compile differently."
            return replace(assemble_ptx(ptx[0], name_target(self._number)), notes=[note])
        notes = []
        if number != self._number:
            notes.append(f"This is its code for sm_{number}, which {self._arch} runs.")
        if (count := sum(not is_relocatable(each) for each in cubins)) > 1:
            notes.append(f"{count} modules have a kernel of this name, and this is the first.")
        return Build(cubins[0], ptx=ptx[0] if ptx and count < 2 else "", notes=notes)

    def _list_modules(self, path: Path) -> list[str]:
        try:
            listing = run_tool(self._cuobjdump, "-lelf", "-lptx", str(path), cwd=path.parent)
        except InputError as error:
            if "does not contain device code" not in str(error):
                raise
            listing = ""
        if not (names := [*filter(_TARGET.search, _LISTED.findall(listing))]):
            raise InputError("it has no cubin or PTX in it, or it is damaged.")
        return names

    def _extract(self, path: Path, targets: list[tuple[str, ...]], folder: Path) -> None:
        for kind, flag, pattern in ("cubin", "-xelf", _CUBIN_KERNEL), ("ptx", "-xptx", _PTX_KERNEL):
            endings = [f".sm_{number}{x}.{kind}" for number, x, own in targets if own == kind]
            if endings:
                run_tool(self._cuobjdump, flag, ",".join(endings), str(path), cwd=folder)
            for module in sorted(folder.glob(f"*.{kind}")):
                for symbol in dict.fromkeys(pattern.findall(module.read_bytes())):
                    self._modules[symbol.decode(errors="replace")].append(module)


def _read_target(module: Path) -> tuple[bool, int]:
    found = _TARGET.search(module.name)
    assert found is not None
    return found[3] == "cubin", int(found[1])


def _rank_architectures(targets: set[tuple[str, ...]]) -> list[str]:
    """Put cubins before PTX; and then Hopper, which was measured, before the newest."""
    known = {(kind == "cubin", int(x)) for x, _, kind in targets if int(x) in ARCHITECTURES}
    ranked = sorted(known, key=lambda each: (each[0], each[1] == HOPPER.number, each), reverse=True)
    numbers = [x if is_sass else max(x, HOPPER.number) for is_sass, x in ranked]
    return [f"sm_{each}" for each in dict.fromkeys([*numbers, HOPPER.number])]


def _can_run(target: tuple[str, ...], arch: int) -> bool:
    number, suffix, kind = int(target[0]), *target[1:]
    if suffix == "a":
        return number == arch
    return number <= arch and (number // 10 == arch // 10 or (kind, suffix) == ("ptx", ""))


def _split_containers(path: Path, folder: Path) -> list[Path]:
    """Write the fat binary of each translation unit to a file of its own."""
    parts, end = list[Path](), 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        while 0 <= (start := content.find(_CONTAINER, end)) <= len(content) - 16:
            [size] = struct.unpack_from("<Q", content, start + 8)
            is_whole = 0 < size <= len(content) - start - 16
            end = start + 16 + (size if is_whole else 0)
            if is_whole:
                parts.append(folder / f"{len(parts)}.fatbin")
                parts[-1].write_bytes(content[start:end])
    return parts
