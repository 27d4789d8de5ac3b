"""A file, compiled; and one of its kernels, ready to run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from swizgen.arch import TRACED, Threads
from swizgen.errors import InputError
from swizgen.tracer.arguments import bound, fields_of
from swizgen.tracer.arrays import Shared, declared_arrays
from swizgen.tracer.compiler import Compiled, Options, compiled, unaliased
from swizgen.tracer.cubin import Cubin, Entry, read_cubin
from swizgen.tracer.dwarf import Declarations, declarations_in
from swizgen.tracer.flow import Flow
from swizgen.tracer.launch import Launch
from swizgen.tracer.names import entry_named
from swizgen.tracer.ptx import variables_in
from swizgen.tracer.sass import Instr, parse_listing
from swizgen.tracer.tools import disassembled
from swizgen.tracer.touches import touches

_SMALL = 2**19  # bytes of a cubin that takes little longer to disassemble than nvdisasm to start


@dataclass(frozen=True)
class Program:
    built: Compiled
    cubin: Cubin

    def kernel(self, name: str | None) -> "Kernel":
        try:
            entry = entry_named(self.cubin.entries, self.built.instance or name, self.built.source)
        except InputError as error:
            raise InputError(
                "\n".join(filter(None, [str(error), self.built.not_instantiated]))
            ) from None
        content = self.cubin.content
        listing = self._listing if len(content) < _SMALL else disassembled(content, entry.number)
        named = partial(unaliased, aliases=self.built.aliases)
        return Kernel(self, entry, *parse_listing(listing, entry.symbol, named))

    @cached_property
    def _listing(self) -> str:
        return disassembled(self.cubin.content)


@dataclass(frozen=True)
class Kernel:
    program: Program
    entry: Entry
    code: list[Instr]
    labels: dict[str, int]

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.code, self.labels, touches(self.code, self.program.cubin.hides_code))

    @cached_property
    def declarations(self) -> Declarations:
        symbols = [each.symbol for each in variables_in(self.program.built.ptx)]
        with suppress(KeyError, ValueError):  # then everything goes by its position
            return declarations_in(self.program.built.debug_ptx, self.entry.symbol, symbols)
        return Declarations()

    @property
    def arrays(self) -> list[Shared]:
        built = self.program.built
        return declared_arrays(self.entry, built.ptx, self.declarations, built.source)

    def launch(
        self, block: Threads, grid: Threads, index: Threads, given: Mapping[str | int, object]
    ) -> Launch:
        slots = self.entry.parameters
        fields = fields_of(slots, self.declarations.parameters)
        return Launch(block, grid, index, bound(slots, fields, given), self.entry.literals)


def program_in(path: Path, options: Options, kernel: str | None = None) -> Program:
    """`kernel` matters only if it is a template, which is then instantiated."""
    built = compiled(path, options, kernel)
    cubin = read_cubin(built.cubin)
    if cubin.arch not in TRACED:
        raise InputError(f"it is for sm_{cubin.arch}, and only sm_80 to sm_90 can be traced.")
    return Program(built, cubin)
