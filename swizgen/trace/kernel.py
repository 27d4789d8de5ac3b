"""This module decodes one kernel of a cubin for the emulator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from swizgen.arch import ConstantBank, Threads, find_spec
from swizgen.sass.binary import Cubin, Entry
from swizgen.sass.decoder import Instruction
from swizgen.sass.flow import ControlFlowGraph, find_shared_accesses
from swizgen.sass.listing import decode_listing
from swizgen.sass.machine import Launch
from swizgen.sass.opcodes import TABLE
from swizgen.trace.arguments import bind_arguments, list_fields
from swizgen.trace.arrays import SharedArray, locate_arrays
from swizgen.trace.build import Build
from swizgen.trace.declarations import Declarations


@dataclass(frozen=True)
class Kernel:
    build: Build
    cubin: Cubin
    entry: Entry
    declarations: Declarations
    code: list[Instruction]
    labels: dict[str, int]

    @property
    def constant_bank(self) -> ConstantBank:
        bank = find_spec(self.cubin.arch).constant_bank
        assert bank is not None  # every architecture that can be traced has one
        return bank

    @cached_property
    def graph(self) -> ControlFlowGraph:
        has_externals = self.cubin.has_external_functions
        accesses = find_shared_accesses(self.code, self.constant_bank, has_externals)
        return ControlFlowGraph(self.code, self.labels, accesses)

    @property
    def arrays(self) -> list[SharedArray]:
        return locate_arrays(self.entry, self.build.ptx, self.declarations, self.build.source)

    def prepare_launch(
        self, block: Threads, grid: Threads, index: Threads, args: Mapping[str | int, object]
    ) -> Launch:
        parameters = self.entry.parameters
        arguments = bind_arguments(parameters, list_fields(parameters, self.declarations), args)
        return Launch(block, grid, index, arguments, self.entry.literals, self.constant_bank)


def decode_kernel(
    build: Build,
    cubin: Cubin,
    entry: Entry,
    declarations: Declarations,
    disassemble: Callable[[str], str],
    rename_file: Callable[[str], str] = str,
) -> Kernel:
    """Decode a kernel. `disassemble` returns a listing that has the function with that symbol."""
    listing, rows = disassemble(entry.symbol), TABLE.select(cubin.arch)
    code, labels = decode_listing(listing, entry.symbol, rows, rename_file)
    return Kernel(build, cubin, entry, declarations, code, labels)
