"""This module matches a traced kernel's arrays with their uses in its source."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import NamedTuple

from swizgen.arch import VECTOR_BYTES, Threads
from swizgen.errors import InputError
from swizgen.sass.decoder import Instruction
from swizgen.sass.lines import SourceLine
from swizgen.source.kernels import KernelSource, Sources
from swizgen.source.scopes import Variable
from swizgen.source.sizes import Type
from swizgen.source.subscripts import Subscripts, find_subscripts
from swizgen.source.syntax import Node, ObstacleError
from swizgen.source.uses import Region, Uses
from swizgen.trace.arrays import SharedArray
from swizgen.trace.build import Origin
from swizgen.trace.counting import AccessGroup
from swizgen.trace.kernel import Kernel
from swizgen.trace.symbols import short_name

DYNAMIC_MULTIPLE = "The launch's dynamic shared memory must be a multiple of {} bytes."
_MAX_INSTANCES = 64


class Part(NamedTuple):
    """A part has one layout. It is a traced array, or a member of a struct that is cast over it."""

    array: SharedArray
    start: int  # its address
    region: Region
    instances: list[Uses]  # in the traced instance of a template, and then in the file's others

    @property
    def name(self) -> str:
        is_named = self.array.name.endswith(self.region.name)
        return self.array.name if is_named else self.array.name + self.region.name

    @property
    def uses(self) -> Uses:
        return self.instances[0]

    @property
    def end(self) -> float:
        return min(self.start + self.region.size, self.array.end)

    def find_declaration(self, uses: Uses | None = None) -> tuple[Variable, Type]:
        if member := (uses or self.uses).members.get(self.region):
            return member.variable, member.type
        return next(iter((uses or self.uses).declared.items()))


class SourceReader:
    """This finds the uses of a kernel's arrays in its source.

    A method that cannot account for every use raises InputError, whose message follows "since".
    """

    def __init__(
        self, kernel: Kernel, origin: Origin, block: Threads, executed: Iterable[Instruction]
    ) -> None:
        self.kernel, self.origin, self.block = kernel, origin, block
        self._executed_lines = {line for each in executed for line in each.lines}

    def relax(self, unknown: Collection[str], has_block: bool) -> "SourceReader":
        """Return a reader that does not know these constants, and perhaps the block's size."""
        relaxed = copy(self)
        relaxed.instances = self._read_instances(self.block if has_block else None, unknown)
        return relaxed

    def has_run(self, node: Node) -> bool:
        """Return whether a node ran. An operand of `asm` may have no instruction on its line."""
        outer = node.enclosing("gnu_asm_expression", "conditional_expression", "binary_expression")
        whole = outer if outer and outer.kind == "gnu_asm_expression" else node
        return self.instances[0].has_lines(whole, self._executed_lines)

    @cached_property
    def sources(self) -> Sources:
        file, options = self.origin
        defines = {"__CUDACC__": "1", "__cplusplus": "201703L", "__NVCC__": "1"}
        defines["__CUDA_ARCH__"] = str(10 * self.kernel.cubin.arch)
        defines |= {"__CUDACC_RTC__": "1"} if self.kernel.build.compiler == "NVRTC" else {}
        flags = (re.fullmatch(r"-D(\w+)(?:=(.*))?", each) for each in options.flags)
        defines |= {x[1]: "1" if x[2] is None else x[2] for x in flags if x}
        return Sources(
            file, options.includes, defines | dict(options.defines or {}), options.headers
        )

    @cached_property
    def instances(self) -> list[KernelSource]:
        return self._read_instances(self.block, ())

    def _read_instances(
        self, block: Threads | None, unknown: Collection[str]
    ) -> list[KernelSource]:
        own = short_name(self.kernel.entry.symbol)
        lines = {line for instr in self.kernel.code for line in instr.lines}
        names = (short_name(each.symbol) for each in self.kernel.cubin.entries)
        others = sorted({x for x in names if x.partition("<")[0] == own.partition("<")[0]} - {own})
        if len(others) > _MAX_INSTANCES:
            raise InputError(f"the file has over {_MAX_INSTANCES} instances of the kernel.")
        blocks = {own: block, **dict.fromkeys(others)}  # the others' sizes are not known
        return [KernelSource(self.sources, name, x, lines, unknown) for name, x in blocks.items()]

    @contextmanager
    def explain_obstacles(self) -> Iterator[None]:
        try:
            yield
        except ObstacleError as error:
            raise InputError(self.sources.unit.explain(error)) from None
        except RecursionError:
            raise InputError("the source nests too deeply to be followed.") from None

    def list_parts(self, array: SharedArray, groups: Sequence[AccessGroup]) -> list[Part]:
        if not array.variable:
            raise InputError("it could not be told from the kernel's other variables.")
        whole = next((x for x in self.kernel.arrays if x.variable == array.variable), array)
        array = array if array.view_offset is None else whole
        name, dot, members = str(array.variable).partition(".")
        lines: Collection[SourceLine] = {x for each in groups for x in each.instr.lines}
        compiled = None
        if array.type and array.dims and not dot:
            size = array.element_bytes
            compiled = Type(size, min(size & -size, VECTOR_BYTES), None, array.dims)
        with self.explain_obstacles():
            variables = self.instances[0].list_variables(
                None if array.dims is None else name, lines
            )
            first, *others = self.instances
            instances = [
                first.find_uses(variables, compiled),
                *(x.find_uses(variables, None) for x in others),
            ]
        uses, prefix = instances[0], dot + members
        regions = {x.path.region for x in uses.accesses} | {where for where, _ in uses.obstacles}
        regions = {each for each in regions if f"{each.name}.".startswith(f"{prefix}.")}
        origin = next((each.start for each in uses.members if each.name == prefix), 0)
        return [
            Part(array, array.start + each.start - origin, each, instances)
            for each in sorted(regions or {Region(name=prefix)})
        ]

    def find_subscripts(self, part: Part) -> Subscripts:
        """Return what a swizzle must change, which must be the same in each instance."""
        with self.explain_obstacles():
            own, *others = (
                find_subscripts(x, x.find_region(part.region.name)) for x in part.instances
            )
            for each in own.found:
                if each.may_leave_row and not self.has_run(each.nodes[0]):
                    raise ObstacleError(each.nodes[0], "may run past the end of a row")
                if part.array.dims is None:
                    self.instances[0].require_private(each.nodes[0])
            for other in others:
                if differing := other.forms ^ own.forms:
                    raise ObstacleError(
                        differing.pop()[0], "accesses it otherwise in another instance"
                    )
        if not own.found:
            raise InputError("no subscript of it was found in your source.")
        if part.start % min(own.chunk, VECTOR_BYTES):
            raise InputError(f"it does not start on a multiple of its {own.chunk}-byte accesses.")
        # A swizzle is written in elements, so a chunk grows where another instance's are smaller.
        size = own.found[0].column.target.bytes
        chunks = (x.chunk * size // x.found[0].column.target.bytes for x in others)
        period = min(
            (x.period * size / x.found[0].column.target.bytes for x in others), default=own.period
        )
        return own._replace(chunk=max([own.chunk, *chunks]), period=min(own.period, period))
