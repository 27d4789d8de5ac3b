"""This module decodes one kernel of a cubin for the emulator."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from swizgen.arch import ConstantBank, find_spec
from swizgen.errors import InputError
from swizgen.sass.binary import Cubin, Entry
from swizgen.sass.decoder import Control, Instruction
from swizgen.sass.flow import ControlFlowGraph
from swizgen.sass.listing import decode_with_callees
from swizgen.sass.opcodes import TABLE
from swizgen.trace.arguments import Field, list_fields
from swizgen.trace.arrays import SharedArray, locate_arrays
from swizgen.trace.build import Build
from swizgen.trace.declarations import Declarations

# The first shared addresses belong to the system. Cooperative groups and tcgen05 use them.
_USES_RESERVED = re.compile(r"%reserved_smem|tcgen05\.alloc")


@dataclass(frozen=True)
class Kernel:
    build: Build
    cubin: Cubin
    entry: Entry
    code: list[Instruction]
    labels: dict[str, int]

    @property
    def declarations(self) -> Declarations:
        return self.build.declarations

    @property
    def constant_bank(self) -> ConstantBank:
        return find_spec(self.cubin.arch).constant_bank

    @cached_property
    def graph(self) -> ControlFlowGraph:
        has_externals = self.cubin.has_external_functions
        return ControlFlowGraph(self.code, self.labels, self.constant_bank, has_externals)

    @property
    def arrays(self) -> list[SharedArray]:
        return locate_arrays(self.entry, self.build.ptx, self.declarations, self.build.source)

    @cached_property
    def fields(self) -> list[Field]:
        return list_fields(
            self.entry.parameters, self.declarations.find_parameters(self.entry.symbol)
        )

    @property
    def may_use_reserved_memory(self) -> bool:
        return not self.build.ptx or bool(_USES_RESERVED.search(self.build.ptx))


def decode_kernel(
    build: Build,
    cubin: Cubin,
    entry: Entry,
    disassemble: Callable[[str], str],
    rename_file: Callable[[str], str] = str,
) -> Kernel:
    """Decode a kernel. `disassemble` returns a listing that has the function with that symbol."""
    rows, symbol = TABLE.select(cubin.arch), entry.symbol
    code, labels = decode_with_callees(symbol, cubin.functions, disassemble, rows, rename_file)
    _check_branches(code, labels)
    return Kernel(build, cubin, entry, code, labels)


def _check_branches(code: list[Instruction], labels: dict[str, int]) -> None:
    """Raise InputError unless there is code, and each branch leads into it."""
    if not code:
        raise InputError("this cubin is damaged: the kernel has no code.")
    inside = {name for name, at in labels.items() if at < len(code)}
    for instr in code:
        is_direct = instr.control in (Control.BRANCH, Control.CALL)
        has_targets = is_direct or instr.control is Control.INDIRECT_BRANCH
        if (is_direct and not instr.labels) or (has_targets and not inside >= {*instr.labels}):
            raise InputError(f"this cubin is damaged: a branch at {instr.location} has no target.")
