"""This module opens a user's file, and loads its kernels for the emulator."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from swizgen.arch import TRACED, parse_arch
from swizgen.errors import InputError
from swizgen.sass.binary import Cubin, is_cubin, read_cubin
from swizgen.sass.copy_ops import has_miscompiled_copies
from swizgen.sass.tools import disassemble, require_tool
from swizgen.text import decode_file
from swizgen.trace.build import Build, Options
from swizgen.trace.cache import describe_program, get_or_make
from swizgen.trace.compile_commands import apply_compile_commands
from swizgen.trace.compiling import assemble_ptx, compile_source, restore_path
from swizgen.trace.fat_binaries import FatBinary, is_fat_binary
from swizgen.trace.kernel import Kernel, decode_kernel
from swizgen.trace.linking import is_relocatable, link_cubin, read_shared_addresses
from swizgen.trace.symbols import find_symbol

_SMALL_CUBIN_BYTES = 2**19  # disassembling all of it takes little longer than starting nvdisasm
_HEADER_BYTES = 64
_OTHER_FILES = {
    ".toml": "For a description, use `swizgen analyze`.",
    ".json": "Give a recording by --launch, and a build's flags by --compile-commands.",
}
_CACHE_HINT = re.compile(r"(cp\.async\.c[ag]\S*)\.L2::cache_hint([^;]*),[^;,]*;")
_MISCOMPILED = (
    "This ptxas miscompiles a cp.async with an L2 cache hint: it reads uniform registers that are "
    "never written, and the GPU faults. These counts are for the kernel without the hints. "
    "Remove them, or build with CUDA 13.4 or later."
)


@dataclass(frozen=True)
class Program:
    """A program is one cubin."""

    build: Build
    cubin: Cubin

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(each.symbol for each in self.cubin.entries)

    def find_symbol(self, name: str | None) -> str:
        try:
            return find_symbol(self.symbols, self.build.instance or name, self.build.source)
        except InputError as error:
            messages = filter(None, [str(error), self.build.instantiation_error])
            raise InputError("\n".join(messages)) from None

    def load_kernel(self, name: str | None) -> Kernel:
        build, cubin = self.build, self.cubin
        symbol = name if name in self.symbols else self.find_symbol(name)
        entry = cubin.entries[self.symbols.index(symbol)]
        rename_file = partial(restore_path, build.aliases)
        kernel = decode_kernel(build, cubin, entry, self._disassemble, rename_file)
        if has_miscompiled_copies(kernel.code) and _CACHE_HINT.search(build.ptx):
            ptx = _CACHE_HINT.sub(r"\1\2;", build.ptx)
            rebuilt = assemble_ptx(ptx, f"sm_{cubin.arch}a")
            fixed = replace(build, cubin=rebuilt.cubin, ptx=ptx, notes=[*build.notes, _MISCOMPILED])
            return open_build(fixed).load_kernel(symbol)
        return kernel

    def _disassemble(self, symbol: str) -> str:
        if len(self.cubin.content) < _SMALL_CUBIN_BYTES:
            return self._whole_listing
        return self._load_listing(self.cubin.functions[symbol].number)

    @cached_property
    def _whole_listing(self) -> str:
        return self._load_listing(None)

    def _load_listing(self, symbol_index: int | None) -> str:
        def make() -> tuple[bytes, tuple[()]]:
            return disassemble(self.cubin.content, symbol_index).encode(), ()

        identity = describe_program(require_tool("nvdisasm")), self.cubin.digest, symbol_index
        return get_or_make(identity, make).decode()


@dataclass
class Library:
    """A library is a file of many cubins. Each is read when a kernel of it is loaded."""

    modules: FatBinary
    _last: tuple[Build, Program] | None = None  # the next kernel is often in the same module

    @property
    def symbols(self) -> tuple[str, ...]:
        return self.modules.symbols

    def find_symbol(self, name: str | None) -> str:
        return find_symbol(self.symbols, name, "")

    def load_kernel(self, name: str | None) -> Kernel:
        symbol = name if name and name in self.symbols else self.find_symbol(name)
        build = self.modules.load(symbol)
        if self._last is None or self._last[0] != build:
            self._last = build, open_build(build)
        return self._last[1].load_kernel(symbol)


def load_program(path: Path, options: Options, kernel: str | None = None) -> Program | Library:
    """Compile or read a file. If `kernel` names a template instance, that is instantiated."""
    try:
        with path.open("rb") as file:
            start = file.read(_HEADER_BYTES)
            holds_cubin = is_cubin(start) or path.suffix.lower() == ".cubin"
            is_library = not holds_cubin and is_fat_binary(path, start)
            content = b"" if is_library else start + file.read()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if hint := _OTHER_FILES.get(path.suffix.lower()):
        raise InputError(f"trace takes a kernel. {hint}")
    if is_library:
        return Library(FatBinary(path, options.arch))
    if holds_cubin:
        return open_build(Build(content), options.arch)
    if path.suffix.lower() == ".ptx":
        return open_build(assemble_ptx(decode_file(content), options.arch))
    path, notes = path.resolve(), list[str]()
    if options.compile_commands:
        options, notes = apply_compile_commands(path, options)
    return open_build(replace(compile_source(path, content, options, kernel), notes=notes))


def open_build(build: Build, arch: str | None = None) -> Program:
    """Read a build's cubin, which must be for `arch` if that is given."""
    if is_relocatable(build.cubin):
        linked = link_cubin(build.cubin, is_trusted=build.compiler is not None)
        declarations = build.declarations._replace(addresses=read_shared_addresses(linked))
        build = replace(build, cubin=linked, declarations=declarations)
    cubin = read_cubin(build.cubin)
    if cubin.arch not in TRACED:
        traced = f"sm_{TRACED[0]} to sm_{TRACED[-1]}"
        raise InputError(f"it is for sm_{cubin.arch}, and only {traced} can be traced.")
    if arch and cubin.arch != parse_arch(arch).number:
        raise InputError(f"it is for sm_{cubin.arch}, so leave out --arch.")
    return Program(build, cubin)
