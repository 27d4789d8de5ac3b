"""This is what every front end gives the tracer: kernels that can be bound to arguments."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

from swizgen.arch import Threads
from swizgen.errors import InputError
from swizgen.trace.arguments import find_field
from swizgen.trace.inputs import has_variable
from swizgen.trace.kernel import Kernel
from swizgen.trace.program import Library, Program
from swizgen.trace.symbols import match_symbols

Values = Mapping[Any, object]  # by name, or by position from 0


class PreparedKernel(NamedTuple):
    """This is a decoded kernel, with what its front end knows of the launch."""

    kernel: Kernel
    args: Values
    inputs: Values
    cluster: Threads | None = None
    shared_bytes: int | None = None  # dynamic
    notes: Sequence[str] = ()


class Traceable(Protocol):
    """This is one kernel. Nothing is compiled or decoded for it until a method needs that."""

    @property
    def symbol(self) -> str: ...

    def has_name(self, name: object) -> bool:
        """Return whether an argument or an input may be given by that name."""

    def bind(self, args: Values, inputs: Values) -> PreparedKernel: ...


class Kernels(Protocol):
    """These are the kernels of a file or of an object."""

    def pick(self, name: str | None) -> Traceable:
        """Return the one that `name` selects, or with no name the only one."""

    def select(self, name: str | None) -> Sequence[Traceable]:
        """Return all that `name` selects, which are at least one; or with no name, all."""


@dataclass
class _CudaKernel:
    """This is a kernel whose code does not depend on its arguments."""

    symbol: str
    load: Callable[[], Kernel]

    @cached_property
    def kernel(self) -> Kernel:
        return self.load()

    def has_name(self, name: object) -> bool:
        fields = self.kernel.fields
        with suppress(InputError):
            return bool(find_field(fields, str(name).strip()))
        return has_variable(self.kernel, str(name).strip())

    def bind(self, args: Values, inputs: Values) -> PreparedKernel:
        return PreparedKernel(self.kernel, args, inputs)


@dataclass(frozen=True)
class CudaKernels:
    program: Program | Library
    default: str | None = None  # the name to take if none is given

    def pick(self, name: str | None) -> Traceable:
        return self._open(self.program.find_symbol(name or self.default))

    def select(self, name: str | None) -> Sequence[Traceable]:
        with suppress(InputError):  # which `pick` explains better
            if len(symbols := match_symbols(self.program.symbols, name or self.default)) > 1:
                return [*map(self._open, symbols)]
        return [self.pick(name)]

    def _open(self, symbol: str) -> Traceable:
        return _CudaKernel(symbol, partial(self.program.load_kernel, symbol))
